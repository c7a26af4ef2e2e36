"""Calls on many files in which one file could harm another."""

from tensorproof import Clause, Severity
from tensorproof.checks import expect
from tensorproof.evidence import KeptBytes
from tensorproof_suite.filesystem._support.data import attempt, cases, labelled
from tensorproof_suite.filesystem._support.folder import expect_tree

METHODS = cases("method", {"mv": "mv", "copy": "copy"})
REFUSALS = (OSError, ValueError)

FSY_47a = Clause(
    "FSY-47a",
    """If one file of a recursive `mv` or `copy` goes to where another of its sources is, each target gets
    what its source held before the call. Or else the call raises OSError or ValueError, and changes no
    file.""",
)


@FSY_47a
@METHODS
def test_tree_goes_up_over_itself(fs, folder, method):
    folder.create(before := labelled("t/d/x", "t/d/d/x"))
    refused = attempt(lambda: getattr(fs, method)("t/d/*", "t/", recursive=True), *REFUSALS)
    after = {**(before if method == "copy" else {}), "t/x": b"t/d/x", "t/d/x": b"t/d/d/x"}
    files = folder.files()
    # A call that raised half way has done harm only if some bytes are gone.
    severity = Severity.MAJOR if refused and set(before.values()) <= set(files.values()) else None
    expect_tree(files, before if refused else after, before=before, severity=severity)


FSY_47b = Clause(
    "FSY-47b",
    """Given two files of one name for one directory, `mv`, `copy`, `get` and `put` do not silently keep just
    one. They store both, or raise OSError or ValueError; `mv` loses neither.""",
)
TWINS = labelled("a/x", "b/x")


def expect_both(files, sources=TWINS, in_subject=True):
    """Nothing is lost for as long as the sources remain."""
    lost = set(TWINS.values()) - {*files.values(), *sources.values()}
    severity = Severity.CRITICAL if lost else Severity.MAJOR
    wanted = sorted(TWINS.values())
    kept = len(set(files.values()) & set(wanted))  # Which one is kept can be a race, so it is not named.
    evidence = [KeptBytes(wanted, "" if lost else "out")] * in_subject
    expect(kept == 2, expected="both files", got=f"{kept} of them", severity=severity, evidence=evidence)


@FSY_47b
@METHODS
def test_two_files_do_not_become_one(fs, folder, method):
    folder.create(TWINS, directories=["out"])
    refused = attempt(lambda: getattr(fs, method)(list(TWINS), "out/"), *REFUSALS)
    files = folder.files()
    expect_both({name: data for name, data in files.items() if refused or name.startswith("out/")}, files)


@FSY_47b
def test_two_downloads_do_not_become_one(fs, folder, local):
    folder.create(TWINS)
    if not attempt(lambda: fs.get(list(TWINS), local("out/")), *REFUSALS):
        expect_both(local.files(), in_subject=False)


@FSY_47b
def test_two_uploads_do_not_become_one(fs, folder, local):
    folder.create(directories=["out"])
    local.create(TWINS)
    if not attempt(lambda: fs.put([local(name) for name in TWINS], "out/"), *REFUSALS):
        expect_both(folder.files())


FSY_48 = Clause(
    "FSY-48",
    """The name of a file that exists is not taken for a pattern that means another file. Given `r[1].csv`
    beside `r1.csv`, `rm`, `mv`, `copy` and `get` act on the first, or raise OSError or ValueError and change
    no file.""",
)
NAMED, BESIDE = "r[1].csv", "r1.csv"


@FSY_48
@cases(
    "method, target, after",
    {
        "rm": ("rm", [], labelled(BESIDE)),
        "mv": ("mv", ["n"], {**labelled(BESIDE), "n": NAMED.encode()}),
        "copy": ("copy", ["n"], {**labelled(NAMED, BESIDE), "n": NAMED.encode()}),
    },
)
def test_existing_name_is_not_a_pattern(fs, folder, method, target, after):
    folder.create(before := labelled(NAMED, BESIDE))
    refused = attempt(lambda: getattr(fs, method)(NAMED, *target), *REFUSALS)
    folder.expect(before if refused else after)


@FSY_48
def test_existing_name_is_downloaded(fs, folder, local):
    folder.create(labelled(NAMED, BESIDE))
    refused = attempt(lambda: fs.get(NAMED, local("n")), *REFUSALS)
    expect_tree(local.files(), {} if refused else {"n": NAMED.encode()}, safe=[NAMED.encode()])
