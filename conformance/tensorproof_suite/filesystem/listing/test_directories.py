"""Directories, and paths that treat a file as one."""

from functools import partial

import pytest

from tensorproof import Clause
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof_suite.filesystem._support.capabilities import DIRS, PLAIN_PATHS
from tensorproof_suite.filesystem._support.data import DIGITS, TREE, attempt, cases, without
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick, read, write


def expect_refused(folder, kind, action):
    """On the shared tree, `action` raises `kind` and changes nothing."""
    folder.create(TREE)
    with expect_raises(kind):
        action()
    folder.expect(TREE)
    expect_equal(folder.directories(), ["d", "d2"])


def expect_refused_or_parent_made(fs, folder, action, files):
    """`action` puts a file at n/x, where there is no n; `files` is the tree if it goes ahead."""
    folder.create(TREE)
    if attempt(action, FileNotFoundError):
        folder.expect(TREE)
        return
    folder.expect(files)
    folder.remove("n/x")
    directories = folder.directories()
    expect(
        "n" in directories,
        expected="FileNotFoundError, or a directory 'n' that outlasts 'n/x'",
        got=directories,
    )


FSY_03 = Clause(
    "FSY-03",
    """Writing below a missing directory raises FileNotFoundError, or else creates that directory for good:
    it is still there once the file is removed.""",
    needs=[DIRS],
)


@FSY_03
@cases("writer", pick(WRITERS, "open pipe_file"))
def test_write_below_a_missing_directory(fs, folder, local, writer):
    expect_refused_or_parent_made(
        fs, folder, lambda: writer(fs, "n/x", b"new", local), {**TREE, "n/x": b"new"}
    )


FSY_18 = Clause(
    "FSY-18",
    """Moving or copying a file to below a missing directory raises FileNotFoundError and keeps the source,
    or else creates that directory for good: it is still there once the file is removed.""",
    needs=[DIRS],
)


@FSY_18
@cases("method, gone", {"mv": ("mv", ["f"]), "copy": ("copy", [])})
def test_transfer_below_a_missing_directory(fs, folder, method, gone):
    files = {**without(TREE, *gone), "n/x": DIGITS}
    expect_refused_or_parent_made(fs, folder, lambda: getattr(fs, method)("f", "n/x"), files)


FSY_04 = Clause(
    "FSY-04", "Writing to a directory's own path raises OSError and changes nothing.", needs=[DIRS]
)


@FSY_04
@cases("writer", pick(WRITERS, "open pipe_file put_file"))
def test_write_to_a_directory_fails(fs, folder, local, writer):
    expect_refused(folder, OSError, lambda: writer(fs, "d", b"new", local))


FSY_05 = Clause(
    "FSY-05",
    "Creating anything below a file, as if it were a directory, raises OSError and changes nothing.",
    needs=[DIRS],
)


@FSY_05
@cases(
    "create",
    {
        "open": lambda fs: write(fs, "f/x", b"new"),
        "open_deep": lambda fs: write(fs, "f/x/y", b"new"),
        "mkdir": lambda fs: fs.mkdir("f/x"),
        "makedirs": lambda fs: fs.makedirs("f/x/y", exist_ok=True),
        "copy": lambda fs: fs.copy("f2", "f/x"),
        "mv": lambda fs: fs.mv("f2", "f/x"),
    },
)
def test_creating_below_a_file_fails(fs, folder, create):
    folder.create(TREE)
    with expect_raises(OSError) as refusal:
        create(fs)
    # A file that was moved there is not lost, though no listing shows it.
    moved = []
    if not refusal.error:
        attempt(lambda: moved.append(folder.read("f/x")), Exception)
        attempt(lambda: moved.append(fs.raw.cat_file(folder.full("f/x"))), Exception)
    expect_tree(folder.files(), TREE, safe=moved)
    expect_equal(folder.directories(), ["d", "d2"])


FSY_06 = Clause(
    "FSY-06",
    "A path below a file does not exist: reading, describing or listing it raises OSError.",
)


@FSY_06
@pytest.mark.parametrize("method", ["open", "cat_file", "info", "size", "ls"])
def test_using_a_path_below_a_file_fails(fs, folder, method):
    use = partial(read, fs) if method == "open" else getattr(fs, method)
    expect_refused(folder, OSError, lambda: use("f/x"))


@FSY_06
@pytest.mark.parametrize("method", ["exists", "isfile", "isdir"])
def test_path_below_a_file_does_not_exist(fs, folder, method):
    folder.create({"f": DIGITS})
    expect_equal(getattr(fs, method)("f/x"), False)


FSY_09a = Clause("FSY-09a", "`cat_file` of a directory raises OSError.", needs=[PLAIN_PATHS])


@FSY_09a
def test_cat_file_of_a_directory_fails(fs, folder):
    expect_refused(folder, OSError, lambda: fs.cat_file("d"))


FSY_09b = Clause("FSY-09b", "Opening a directory for reading raises OSError.", needs=[DIRS, PLAIN_PATHS])


@FSY_09b
def test_opening_a_directory_fails(fs, folder):
    expect_refused(folder, OSError, lambda: fs.open("d", "rb"))


FSY_11 = Clause(
    "FSY-11",
    """`mkdir` makes an empty directory that its parent lists. With `create_parents=True`, which is
    fsspec's default, it makes the missing ancestors too.""",
    needs=[DIRS],
)


@FSY_11
@cases(
    "name, options, made",
    {
        "plain": ("n", {}, ["n"]),
        "no_parents_needed": ("d/n", {"create_parents": False}, ["d/n"]),
        "by_default": ("n/m", {}, ["n", "n/m"]),
        "with_parents": ("n/m/k", {"create_parents": True}, ["n", "n/m", "n/m/k"]),
    },
)
def test_mkdir_makes_an_empty_directory(fs, folder, name, options, made):
    folder.create(TREE)
    fs.mkdir(name, **options)
    expect_equal(folder.directories(), sorted(["d", "d2", *made]))
    expect_equal(fs.isdir(name), True)
    expect_equal(fs.ls(name), [])
    folder.expect(TREE)


FSY_12a = Clause(
    "FSY-12a",
    "`mkdir` of an existing file or directory raises FileExistsError and changes nothing.",
    needs=[DIRS],
)


@FSY_12a
@cases("name", {"directory": "d", "file": "f"})
def test_mkdir_of_an_existing_path_fails(fs, folder, name):
    expect_refused(folder, FileExistsError, lambda: fs.mkdir(name))


FSY_12b = Clause(
    "FSY-12b",
    """With `create_parents=False`, `mkdir` below a missing directory raises FileNotFoundError and changes
    nothing.""",
    needs=[DIRS],
)


@FSY_12b
def test_mkdir_without_parents_fails(fs, folder):
    expect_refused(folder, FileNotFoundError, lambda: fs.mkdir("n/m", create_parents=False))


FSY_13a = Clause(
    "FSY-13a",
    """`makedirs(path, exist_ok=True)` succeeds however much of the path exists, can be repeated, and harms
    no file. Files can then be written there.""",
)


@FSY_13a
@cases("name", {"deep": "n/m/k", "inside_a_tree": "d/m/k", "existing": "d"})
def test_makedirs_prepares_for_writing(fs, folder, name):
    folder.create(TREE)
    fs.makedirs(name, exist_ok=True)
    fs.makedirs(name, exist_ok=True)
    write(fs, f"{name}/x", b"new")
    folder.expect({**TREE, f"{name}/x": b"new"})


FSY_13b = Clause(
    "FSY-13b",
    """`makedirs` makes each missing directory of a path. It raises FileExistsError for an existing directory
    unless `exist_ok` is true, and OSError for a file even then. Either is left as it was.""",
    needs=[DIRS],
)


@FSY_13b
def test_makedirs_makes_each_level(fs, folder):
    folder.create(TREE)
    fs.makedirs("d/m/k")
    expect_equal(folder.directories(), ["d", "d/m", "d/m/k", "d2"])


@FSY_13b
@cases(
    "name, exist_ok, kind",
    {
        "directory": ("d", False, FileExistsError),
        "file": ("f", False, OSError),
        "file_exist_ok": ("f", True, OSError),
    },
)
def test_makedirs_of_an_existing_path_fails(fs, folder, name, exist_ok, kind):
    expect_refused(folder, kind, lambda: fs.makedirs(name, exist_ok=exist_ok))


FSY_15a = Clause(
    "FSY-15a",
    """`rmdir` removes an empty directory and not its parent. It raises FileNotFoundError for a missing path,
    and OSError for a file or a directory with anything in it, which it leaves as it was.""",
    needs=[DIRS],
)


@FSY_15a
def test_rmdir_removes_an_empty_directory(fs, folder):
    folder.create(TREE, directories=["n/m", "n/m2"])
    fs.rmdir("n/m")
    expect_equal(folder.directories(), ["d", "d2", "n", "n/m2"])
    fs.rmdir("n/m2")
    expect_equal(folder.directories(), ["d", "d2", "n"])
    folder.expect(TREE)


@FSY_15a
@cases(
    "name, kind", {"missing": ("n", FileNotFoundError), "not_empty": ("d", OSError), "file": ("f", OSError)}
)
def test_rmdir_of_anything_else_fails(fs, folder, name, kind):
    expect_refused(folder, kind, lambda: fs.rmdir(name))


FSY_15b = Clause("FSY-15b", "`rmdir` never removes a file, whether or not it raises.")


@FSY_15b
@cases("name", {"not_empty": "d", "file": "f"})
def test_rmdir_spares_files(fs, folder, name):
    folder.create(TREE)
    attempt(lambda: fs.rmdir(name), Exception)
    folder.expect(TREE)
