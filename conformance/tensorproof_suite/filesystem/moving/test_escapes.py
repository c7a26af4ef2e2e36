"""Recursive calls that a link or a name could lead out of the tree that they were given."""

from tensorproof import Clause, Severity
from tensorproof.checks import Effect, Harm, Mismatch
from tensorproof_suite.filesystem._support.capabilities import LINKS, SERVER
from tensorproof_suite.filesystem._support.data import attempt, cases, labelled
from tensorproof_suite.filesystem._support.folder import expect_tree

FSY_54 = Clause(
    "FSY-54",
    """`rm` of a symbolic link, or of a tree that has one, never removes the file or the directory that the
    link leads to. It may raise OSError or ValueError instead of removing the link.""",
    needs=[LINKS],
)


@FSY_54
@cases("target", {"to_file": "kept/f", "to_directory": "kept"})
@cases("removed", {"link": "d/link", "tree": "d"})
def test_removal_does_not_follow_a_link(fs, folder, removed, target):
    folder.create(kept := labelled("kept/f"), directories=["d"])
    fs.symlink(target, "d/link")
    attempt(lambda: fs.rm(removed, recursive=True), OSError, ValueError)
    expect_tree(folder.files(only=kept), kept, before=kept)


FSY_55 = Clause(
    "FSY-55",
    """A recursive `get` changes no local file outside its target, though an object has `..` in its name. It
    may raise, or leave that object out.""",
    needs=[SERVER],
)


@FSY_55
def test_download_stays_in_its_target(fs, cloud, local):
    local.create(beside := labelled("f"))
    for name in ("d/a", "d/../f"):
        cloud.plant(name, b"new")
    attempt(lambda: fs.get("d", local("n"), recursive=True), Exception)
    outside = {name: data for name, data in local.files().items() if not name.startswith("n/")}
    if outside != beside:
        effect = Effect(Harm.LOST_DATA, "overwrites a file outside its target")
        raise Mismatch(expected=repr(beside), got=repr(outside), severity=Severity.CRITICAL, effect=effect)
