"""Where `copy`, `get` and `put` place files, given directories, patterns and lists."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect, expect_equal, expect_raises, note_call
from tensorproof_suite.filesystem._support.capabilities import DIRS
from tensorproof_suite.filesystem._support.data import DIGITS, attempt, cases, deferring, labelled, without
from tensorproof_suite.filesystem._support.folder import expect_tree

SOURCE = labelled("s/a", "s/b.txt", "s/sub/c", "s/sub/deep/e.txt", "s2/a")
TARGET = {"t/keep": b"by the copies", "t/a": b"an older, longer a"}


def placed(prefix, *names):
    """Files of `s`, each at the same relative path under `prefix`."""
    return {f"{prefix}/{name}": f"s/{name}" for name in names}


TOP = ("a", "b.txt")
ALL = (*TOP, "sub/c", "sub/deep/e.txt")
RECURSIVE = {"recursive": True}

# Source, target, options, and where each copy then is. The rules are those of fsspec's page on copying.
LAYOUTS = cases(
    "source, target, options, copies",
    {
        "file_into_directory": ("s/b.txt", "t", {}, placed("t", "b.txt")),
        "file_into_slash": ("s/b.txt", "t/", {}, placed("t", "b.txt")),
        "file_to_new_name": ("s/a", "t/new", {}, {"t/new": "s/a"}),
        "file_over_file": ("s/b.txt", "t/a", {}, {"t/a": "s/b.txt"}),
        "directory_not_recursive": ("s", "t", {}, {}),
        "directory_into_directory": ("s", "t", RECURSIVE, placed("t/s", *ALL)),
        "contents_into_directory": ("s/", "t", RECURSIVE, placed("t", *ALL)),
        "directory_to_new_name": ("s", "t/new", RECURSIVE, placed("t/new", *ALL)),
        "contents_to_new_name": ("s/", "t/new/", RECURSIVE, placed("t/new", *ALL)),
        "maxdepth_1": ("s/", "t", {**RECURSIVE, "maxdepth": 1}, placed("t", *TOP)),
        "pattern": ("s/*", "t", {}, placed("t", *TOP)),
        "pattern_of_one": ("s/*.txt", "t", {}, placed("t", "b.txt")),
        "pattern_recursive": ("s/*", "t", RECURSIVE, placed("t", *ALL)),
        "list_into_directory": (["s/a", "s/sub/c"], "t/", {}, {"t/a": "s/a", "t/c": "s/sub/c"}),
        "list_to_list": (["s2/a", "s/a"], ["t/x", "t/y"], {}, {"t/x": "s2/a", "t/y": "s/a"}),
    },
)
RULES = """places files by fsspec's rules: a file or directory goes into an existing directory, or else takes
the target's name; a source ending in a slash, or a pattern, stands for what is in it; a directory needs
`recursive`, and `maxdepth` limits it; a list goes into a directory, or to another list pair by pair. Nothing
else changes."""


def after(copies):
    return {**TARGET, **{target: SOURCE[source] for target, source in copies.items()}}


def on_disk(local, names):
    return [local(name) for name in names] if isinstance(names, list) else local(names)


FSS_32 = Clause("FSS-32", f"`copy` {RULES}")


@FSS_32
@LAYOUTS
def test_copy_places_files(fs, folder, source, target, options, copies):
    folder.create({**SOURCE, **TARGET})
    with folder.ending_as({**SOURCE, **after(copies)}):
        fs.copy(source, target, **options)


FSS_33a = Clause("FSS-33a", f"`get` {RULES}")


@FSS_33a
@LAYOUTS
def test_get_places_files(fs, folder, local, source, target, options, copies):
    folder.create(SOURCE)
    local.create(TARGET)
    fs.get(source, on_disk(local, target), **options)
    with deferring():
        local.expect(after(copies), safe=SOURCE.values())
    folder.expect(SOURCE)


FSS_33b = Clause(
    "FSS-33b", "`get` or `get_file` of a missing file leaves an existing local target as it was."
)


@FSS_33b
@pytest.mark.parametrize("method", ["get", "get_file"])
def test_failed_download_spares_the_target(fs, folder, local, method):
    folder.create({"n2": DIGITS})
    local.create({"target": b"precious"})
    attempt(lambda: getattr(fs, method)("n", local("target")), Exception)
    local.expect({"target": b"precious"})


FSS_34a = Clause("FSS-34a", f"`put` {RULES}")


@FSS_34a
@LAYOUTS
def test_put_places_files(fs, folder, local, source, target, options, copies):
    local.create(SOURCE)
    folder.create(TARGET)
    with deferring(), folder.ending_as(after(copies), safe=SOURCE.values()):
        fs.put(on_disk(local, source), target, **options)
    local.expect(SOURCE)


FSS_34b = Clause(
    "FSS-34b", "`put` or `put_file` of a missing local file raises FileNotFoundError and changes no file."
)


@FSS_34b
@cases("target", {"to_new": "n", "to_existing": "f"})
@pytest.mark.parametrize("method", ["put", "put_file"])
def test_failed_upload_spares_the_target(fs, folder, local, method, target):
    folder.create({"f": DIGITS})
    with expect_raises(FileNotFoundError):
        getattr(fs, method)(local("missing"), target)
    folder.expect({"f": DIGITS})


FSS_45 = Clause(
    "FSS-45",
    """The mapping from `get_mapper` has a key for each file below its root and no other. Setting and
    deleting keys writes and removes those files, and a missing key raises KeyError.""",
)


@FSS_45
def test_mapper_reads_files(fs, folder):
    folder.create(SOURCE)
    mapper = fs.get_mapper("s")
    note_call("dict(mapper)")
    values = dict(mapper)
    expect(all(isinstance(value, bytes) for value in values.values()), expected="bytes as values", got=values)
    expect_tree(values, {name: SOURCE[f"s/{name}"] for name in ALL}, safe=SOURCE.values())
    note_call("mapper['n']")
    with expect_raises(KeyError):
        mapper["n"]


@FSS_45
def test_mapper_writes_files(fs, folder):
    folder.require_writing()
    folder.create(SOURCE)
    mapper = fs.get_mapper("s")
    note_call("mapper['sub/0.0'] = b'chunk'; del mapper['a']")
    mapper["sub/0.0"] = b"chunk"
    del mapper["a"]
    folder.expect({**without(SOURCE, "s/a"), "s/sub/0.0": b"chunk"})


@FSS_45
def test_mapper_answers_as_a_mapping(fs, folder):
    folder.create(SOURCE)
    mapper = fs.get_mapper("s")
    note_call("[key in mapper for key in ('a', 'sub/c', 'n')], len(mapper)")
    expect_equal(([key in mapper for key in ("a", "sub/c", "n")], len(mapper)), ([True, True, False], 4))
    note_call("mapper.getitems(['sub/c', 'n', 'a'], on_error='omit')")
    expect_equal(mapper.getitems(["sub/c", "n", "a"], on_error="omit"), {"sub/c": b"s/sub/c", "a": b"s/a"})


@FSS_45
def test_mapper_changes_many_files(fs, folder):
    folder.require_writing()
    folder.create(SOURCE)
    mapper = fs.get_mapper("s")
    note_call("mapper.setitems({'a': b'new', 'sub/n': b''}); mapper.delitems(['b.txt', 'sub/c'])")
    mapper.setitems({"a": b"new", "sub/n": b""})
    mapper.delitems(["b.txt", "sub/c"])
    folder.expect({**without(SOURCE, "s/b.txt", "s/sub/c"), "s/a": b"new", "s/sub/n": b""})
    note_call("mapper.clear()")
    mapper.clear()
    folder.expect({"s2/a": b"s2/a"})


FSY_58 = Clause(
    "FSY-58", "A recursive `copy`, `mv`, `get` or `put` carries empty directories along.", needs=[DIRS]
)


@FSY_58
@pytest.mark.parametrize("method", ["copy", "mv", "get", "put"])
def test_empty_directory_is_carried_along(fs, folder, local, method):
    folder.create({"s/a": DIGITS}, directories=["s/empty"])
    local.create({"s/a": DIGITS}, directories=["s/empty"])
    getattr(fs, method)(
        local("s") if method == "put" else "s", local("n") if method == "get" else "n", recursive=True
    )
    is_there = (local.path / "n/empty").is_dir() if method == "get" else "n/empty" in folder.directories()
    expect(is_there, expected="the directory 'n/empty'", got="none")
