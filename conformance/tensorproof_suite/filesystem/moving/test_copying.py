"""Copying and moving within the filesystem."""

import pytest

from tensorproof import Clause, Severity
from tensorproof.checks import expect, expect_equal, expect_raises, note_call
from tensorproof.evidence import KeptBytes
from tensorproof_suite.filesystem._support.actions import filesystem_action
from tensorproof_suite.filesystem._support.data import (
    DIGITS,
    KIB,
    MIB,
    TREE,
    attempt,
    cases,
    labelled,
    payload,
    without,
)
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import write

DEEP = {**TREE, **labelled("d/e/h", "d/.hidden"), "d/empty": b""}
D_AS_N = {f"n{name[1:]}": data for name, data in DEEP.items() if name.startswith("d/")}
WITHOUT_D = {name: data for name, data in DEEP.items() if not name.startswith("d/")}

TARGETS = cases("target", {"new": "n", "existing": "f2", "other_directory": "d/n", "longer_name": "f.bak"})
SIZES = cases("size", {"empty": 0, "256KiB+1": 256 * KIB + 1, "5MiB+1": 5 * MIB + 1})

FSY_17a = Clause(
    "FSY-17a",
    """After `mv` of a file the source is gone and the target, new or replaced, has its bytes. A missing
    source raises FileNotFoundError and changes nothing.""",
)


@FSY_17a
@TARGETS
def test_mv_renames_a_file(fs, folder, target):
    folder.create(TREE)
    with folder.ending_as({**without(TREE, "f"), target: DIGITS}):
        fs.mv("f", target)


@FSY_17a
@SIZES
def test_mv_keeps_every_byte(fs, folder, size):
    folder.create({"f": payload(size), "g": DIGITS})
    with folder.ending_as({"g": payload(size)}):
        fs.mv("f", "g")


@FSY_17a
@cases("target", {"to_new": "m", "to_existing": "f"})
def test_mv_of_a_missing_file_fails(fs, folder, target):
    folder.create(TREE)
    with expect_raises(FileNotFoundError):
        fs.mv("n", target)
    folder.expect(TREE)


FSY_17b = Clause(
    "FSY-17b",
    "Moving or copying a file onto itself, however the target is spelt, keeps it. It may raise OSError.",
)


@FSY_17b
@cases("target", {"same_path": "d/g", "own_directory": "d"})
@pytest.mark.parametrize("method", ["mv", "copy"])
def test_transfer_onto_itself_keeps_the_file(fs, folder, method, target):
    folder.create(TREE)
    attempt(lambda: getattr(fs, method)("d/g", target), OSError)
    folder.expect(TREE)


@FSY_17b
def test_mv_onto_its_own_url_keeps_the_file(fs, folder):
    folder.require_writing()
    folder.create(TREE)
    action = filesystem_action(fs.raw, "mv", "mv('f', fs.unstrip_protocol('f'))", ["f", "f"], [], {})
    note_call(f"fs.{action.shown}", action)
    attempt(lambda: fs.raw.mv(folder.full("f"), fs.raw.unstrip_protocol(folder.full("f"))), OSError)
    folder.expect(TREE)


@FSY_17b
@cases("source, target", {"on_the_source": ("d/g/", "d/g"), "on_the_target": ("d/g", "d/g/")})
def test_mv_onto_itself_with_a_slash_keeps_the_file(fs, folder, source, target):
    folder.create(TREE)
    attempt(lambda: fs.mv(source, target), OSError)
    files = folder.files()
    # A store without real directories may take the slash to name a new one.
    nested = target.endswith("/") and "d/g/g" in files
    expect_tree(files, {**without(TREE, "d/g"), "d/g/g": TREE["d/g"]} if nested else TREE)


FSY_19 = Clause(
    "FSY-19", "`mv` or `copy` of a file to an existing directory puts it there under its own name."
)


@FSY_19
@cases("target", {"plain": "d", "trailing_slash": "d/"})
@cases("method, gone", {"mv": ("mv", ["f"]), "copy": ("copy", [])})
def test_file_goes_into_a_directory(fs, folder, method, gone, target):
    folder.create(TREE)
    with folder.ending_as({**without(TREE, *gone), "d/f": DIGITS}):
        getattr(fs, method)("f", target)


FSY_20 = Clause(
    "FSY-20",
    """`mv` with `recursive=True` moves a whole tree: to a new name, or into an existing directory. Without
    the flag it may move the tree, do nothing or raise, but it loses no file.""",
)


@FSY_20
def test_mv_renames_a_tree(fs, folder):
    folder.create(DEEP)
    with folder.ending_as({**WITHOUT_D, **D_AS_N}):
        fs.mv("d", "n", recursive=True)
    expect_equal(fs.exists("d"), False)


@FSY_20
def test_mv_puts_a_tree_into_a_directory(fs, folder):
    folder.create(TREE)
    with folder.ending_as({**without(TREE, "d/g"), "d2/d/g": TREE["d/g"]}):
        fs.mv("d", "d2", recursive=True)


@FSY_20
def test_plain_mv_of_a_tree_loses_nothing(fs, folder):
    folder.create(DEEP)
    attempt(lambda: fs.mv("d", "n"), Exception)
    files = folder.files()
    expect_tree(files, DEEP if "d/g" in files else {**WITHOUT_D, **D_AS_N})


FSY_46 = Clause(
    "FSY-46",
    """A recursive `mv` that cannot be done as asked, because the target lies inside the source or `maxdepth`
    stops short of some files, may raise OSError or ValueError. It loses no file's content.""",
)


@FSY_46
@cases("target, options", {"into_itself": ("d/e/n", {}), "maxdepth": ("n", {"maxdepth": 1})})
def test_awkward_mv_loses_nothing(fs, folder, target, options):
    folder.create(DEEP)
    attempt(lambda: fs.mv("d", target, recursive=True, **options), OSError, ValueError)
    kept = folder.files().values()
    lost = sorted(name for name, data in DEEP.items() if data not in kept)
    expect(
        not lost,
        expected="every file's bytes somewhere",
        got={"lost": lost},
        severity=Severity.CRITICAL,
        evidence=[KeptBytes([DEEP[name]]) for name in lost],
    )


FSY_21 = Clause(
    "FSY-21",
    """`copy` and `cp_file` leave the source alone and give the target, new or replaced, its bytes; the two
    are then independent. A missing source raises FileNotFoundError and changes nothing. Without `recursive`,
    a directory is not copied.""",
)
COPIES = pytest.mark.parametrize("method", ["copy", "cp_file"])


@FSY_21
@TARGETS
@COPIES
def test_copy_duplicates_a_file(fs, folder, method, target):
    folder.create(TREE)
    with folder.ending_as({**TREE, target: DIGITS}):
        getattr(fs, method)("f", target)


@FSY_21
@SIZES
def test_copy_keeps_every_byte(fs, folder, size):
    folder.create({"f": payload(size), "g": DIGITS})
    with folder.ending_as({"f": payload(size), "g": payload(size)}):
        fs.copy("f", "g")


@FSY_21
@cases("changed, kept", {"source": ("f", "n"), "target": ("n", "f")})
def test_copies_are_independent(fs, folder, changed, kept):
    folder.create({"f": DIGITS})
    fs.copy("f", "n")
    folder.expect({"f": DIGITS, "n": DIGITS})
    write(fs, changed, b"new")
    folder.expect({changed: b"new", kept: DIGITS})


@FSY_21
@cases("target", {"to_new": "m", "to_existing": "f"})
@COPIES
def test_copy_of_a_missing_file_fails(fs, folder, method, target):
    folder.create(TREE)
    with expect_raises(FileNotFoundError):
        getattr(fs, method)("n", target)
    folder.expect(TREE)


@FSY_21
def test_plain_copy_skips_a_directory(fs, folder):
    folder.create(TREE)
    attempt(lambda: fs.copy("d", "n"), Exception)
    folder.expect(TREE)


FSS_35 = Clause(
    "FSS-35",
    "`mv` takes a pattern or a list into a directory, and a list to a list pair by pair, as `copy` does.",
)


@FSS_35
@cases(
    "source, target, moves",
    {
        "pattern": ("f*", "d/", {"f": "d/f", "f2": "d/f2"}),
        "list": (["f", "n2"], "d/", {"f": "d/f", "n2": "d/n2"}),
        "pairs": (["n2", "f"], ["a", "b"], {"n2": "a", "f": "b"}),
    },
)
def test_mv_takes_many_files(fs, folder, source, target, moves):
    folder.create(TREE)
    with folder.ending_as({**without(TREE, *moves), **{new: TREE[old] for old, new in moves.items()}}):
        fs.mv(source, target)
