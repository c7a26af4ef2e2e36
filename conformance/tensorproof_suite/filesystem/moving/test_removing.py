"""Removing files and trees, and nothing else."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect_equal, expect_raises
from tensorproof_suite.filesystem._support.capabilities import DIRS
from tensorproof_suite.filesystem._support.data import DIGITS, TREE, attempt, cases, labelled, without
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import read, write

DEEP = {**TREE, **labelled("d/e/h", "d/e/k/i", "d/.hidden", "d.txt"), "d/empty": b""}
IN_D = [name for name in DEEP if name.startswith("d/")]

FSY_14a = Clause(
    "FSY-14a",
    """`rm_file` and `rm` remove the file named and no other, and its name can then be written again. Given a
    directory, and not `recursive`, they remove none of its files, whether or not they raise.""",
)


@FSY_14a
@cases("name", {"top": "f", "nested": "d/g"})
@pytest.mark.parametrize("method", ["rm_file", "rm"])
def test_removal_takes_one_file(fs, folder, method, name):
    folder.create(TREE)
    with folder.ending_as(without(TREE, name)):
        getattr(fs, method)(name)


@FSY_14a
@pytest.mark.parametrize("method", ["rm_file", "rm"])
def test_plain_removal_spares_a_directory(fs, folder, method):
    folder.create(TREE)
    attempt(lambda: getattr(fs, method)("d"), Exception)
    folder.expect(TREE)


@FSY_14a
def test_removed_name_can_be_written_again(fs, folder):
    folder.create({"f": DIGITS})
    read(fs, "f")
    fs.rm_file("f")
    write(fs, "f", b"new")
    folder.expect({"f": b"new"})


FSY_14b = Clause(
    "FSY-14b",
    """A removal that removes nothing says so. `rm_file` and `rm` raise FileNotFoundError for a missing file
    and OSError for a path below a file; `rm_file` raises OSError for a directory with files in it. No file
    changes.""",
)


@FSY_14b
@cases(
    "name, kind",
    {
        "missing": ("n", FileNotFoundError),
        "missing_parent": ("n/x", FileNotFoundError),
        "below_a_file": ("f/x", OSError),
    },
)
@pytest.mark.parametrize("method", ["rm_file", "rm"])
def test_removing_a_missing_file_fails(fs, folder, method, name, kind):
    folder.create(TREE)
    with expect_raises(kind):
        getattr(fs, method)(name)
    folder.expect(TREE)


@FSY_14b
def test_rm_file_of_a_directory_fails(fs, folder):
    folder.create(TREE)
    with expect_raises(OSError):
        fs.rm_file("d")
    folder.expect(TREE)


FSY_16a = Clause(
    "FSY-16a",
    """`rm(path, recursive=True)` removes a whole tree, or a single file, and nothing whose name merely
    starts the same way. For a missing path it raises FileNotFoundError.""",
)


@FSY_16a
@cases(
    "name, gone",
    {
        "tree": ("d", IN_D),
        "trailing_slash": ("d/", IN_D),
        "subtree": ("d/e", ["d/e/h", "d/e/k/i"]),
        "file": ("f", ["f"]),
    },
)
def test_recursive_rm_takes_the_tree(fs, folder, name, gone):
    folder.create(DEEP)
    with folder.ending_as(without(DEEP, *gone)):
        fs.rm(name, recursive=True)
    expect_equal(fs.exists(name), False)


@FSY_16a
def test_recursive_rm_of_a_missing_path_fails(fs, folder):
    folder.create(TREE)
    with expect_raises(FileNotFoundError):
        fs.rm("n", recursive=True)
    folder.expect(TREE)


FSY_16b = Clause(
    "FSY-16b",
    "A recursive `rm` takes empty directories with it. A directory that a removal leaves empty remains.",
    needs=[DIRS],
)


@FSY_16b
def test_recursive_rm_takes_empty_directories(fs, folder):
    folder.create({"d/e/g": DIGITS}, directories=["d/e/empty/too"])
    fs.rm("d/e", recursive=True)
    expect_equal(folder.directories(), ["d"])


@FSY_16b
def test_emptied_directory_remains(fs, folder):
    folder.create({"d/g": DIGITS})
    fs.rm_file("d/g")
    expect_equal(folder.directories(), ["d"])


FSS_36a = Clause("FSS-36a", "`rm` of a list removes each path in it and no other.")


@FSS_36a
@cases(
    "names, recursive, gone",
    {"files": (["f", "d/g"], False, ["f", "d/g"]), "file_and_tree": (["f", "d"], True, ["f", *IN_D])},
)
def test_rm_takes_a_list(fs, folder, names, recursive, gone):
    folder.create(DEEP)
    with folder.ending_as(without(DEEP, *gone)):
        fs.rm(names, recursive=recursive)


FSS_36b = Clause(
    "FSS-36b", "`rm` of a pattern removes what `glob` matches, and with `recursive` the trees below."
)


@FSS_36b
@cases(
    "pattern, recursive, gone",
    {
        "star": ("f*", False, ["f", "f2"]),
        "one_character": ("?2/g", False, ["d2/g"]),
        "trees": ("d/e*", True, ["d/e/h", "d/e/k/i", "d/empty"]),
    },
)
def test_rm_takes_a_pattern(fs, folder, pattern, recursive, gone):
    folder.create(DEEP)
    with folder.ending_as(without(DEEP, *gone)):
        fs.rm(pattern, recursive=recursive)


FSS_36c = Clause(
    "FSS-36c",
    """A recursive `rm` with `maxdepth` removes the files down to that depth, and none that lies deeper. It
    may raise OSError for the directories that it therefore cannot remove.""",
)


@FSS_36c
def test_rm_stops_at_maxdepth(fs, folder):
    folder.create(DEEP)
    refused = attempt(lambda: fs.rm("d", recursive=True, maxdepth=1), OSError)
    shallow = ["d/g", "d/.hidden", "d/empty"]
    files = folder.files()
    expect_tree(without(files, *shallow) if refused else files, without(DEEP, *shallow), before=DEEP)
