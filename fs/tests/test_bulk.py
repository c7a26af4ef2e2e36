"""Calls on many files, whose sources and targets may meet and whose names may look like patterns."""

from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from blockfs import BlockFileSystem


class Tree:
    def __init__(self, fs, root):
        self.fs, self.root = fs, root

    def __call__(self, names):
        return [self(name) for name in names] if isinstance(names, list) else f"{self.root}/{names}"

    def plant(self, *names):
        """Each file holds its first name."""
        self.fs.pipe({self(name): name.encode() for name in names})
        return {name: name for name in names}

    def files(self):
        found = self.fs.find(self.root)
        return {name.removeprefix(self("")): self.fs.cat_file(name).decode() for name in found}


@pytest.fixture(params=["gs", "file", "memory"])
def tree(request, tmp_path):
    if request.param == "gs":
        return Tree(request.getfixturevalue("fs"), "bkt")
    memory = MemoryFileSystem(global_store=False, skip_instance_cache=True)
    inner = fsspec.filesystem("file", auto_mkdir=True) if request.param == "file" else memory
    return Tree(BlockFileSystem(inner), str(tmp_path / "store"))


@pytest.fixture
def local(tmp_path):
    return Tree(fsspec.filesystem("file", auto_mkdir=True), str(tmp_path / "local"))


def test_a_tree_is_moved_up_over_itself(tree):
    tree.plant("d/x", "d/d/x", "d/d/d/x")
    tree.fs.mv(tree("d/*"), tree(""), recursive=True)

    assert tree.files() == {"x": "d/x", "d/x": "d/d/x", "d/d/x": "d/d/d/x"}
    assert not tree.fs.exists(tree("d/d/d"))


def test_a_tree_is_copied_up_over_itself(tree):
    tree.plant("d/x", "d/d/x")
    tree.fs.copy(tree("d/*"), tree(""), recursive=True)

    assert tree.files() == {"x": "d/x", "d/x": "d/d/x", "d/d/x": "d/d/x"}


@pytest.mark.parametrize("step", [1, -1])
def test_logs_are_rotated_in_whichever_order_they_are_named(tree, step):
    tree.plant("a", "b")
    tree.fs.mv(tree(["a", "b"][::step]), tree(["b", "c"][::step]))

    assert tree.files() == {"b": "a", "c": "b"}


@pytest.mark.parametrize("method", ["mv", "copy"])
@pytest.mark.parametrize(
    ("source", "target", "complaint"),
    [
        (["a/x", "b/x"], "out/", "would go to one file"),
        (["a/x", "b/x"], "b/", "would go to one file"),
        (["a/x", "b/x"], ["n", "n"], "would go to one file"),
        (["a/x", "b/x"], ["b/x", "a/x"], "circle"),
    ],
)
def test_a_call_that_would_lose_a_file_changes_nothing(tree, method, source, target, complaint):
    before = tree.plant("a/x", "b/x")
    with pytest.raises(OSError, match=complaint):
        getattr(tree.fs, method)(tree(source), tree(target))

    assert tree.files() == before


def test_one_file_is_not_moved_to_two_places(tree):
    before = tree.plant("a")
    with pytest.raises(OSError, match="two places"):
        tree.fs.mv(tree(["a", "a"]), tree(["b", "c"]))

    assert tree.files() == before


def test_two_files_are_not_downloaded_or_uploaded_to_one(tree, local):
    before = tree.plant("a/x", "b/x")
    local.plant("a/x", "b/x")
    for transfer, source, target in [(tree.fs.get, tree, local), (tree.fs.put, local, tree)]:
        with pytest.raises(OSError, match="would go to one file"):
            transfer(source(["a/x", "b/x"]), target("out/"))

    assert tree.files() == local.files() == before


def test_a_local_tree_is_moved_up_over_itself_by_another_name(local):
    local.plant("d/x", "d/d/x")
    Path(local("link")).symlink_to(local(""))
    BlockFileSystem(local.fs).mv(local("d/*"), local("link/"), recursive=True)
    Path(local("link")).unlink()

    assert local.files() == {"x": "d/x", "d/x": "d/d/x"}


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("name", ["r[1].csv", "r?.csv", "r*.csv"])
def test_a_name_that_exists_is_not_a_pattern(tree, local, name, recursive):
    fs, files = tree.fs, tree.plant(name, "r1.csv")
    assert fs.cat(tree(name)) == name.encode()
    assert fs.expand_path(tree(name), recursive) == [tree(name)]
    fs.get(tree(name), local(name), recursive)
    assert local.files() == {name: name}

    local.plant("r1.csv")
    fs.put(local(name), tree("put"), recursive)
    fs.copy(tree(name), tree("copied"), recursive)
    fs.rm(tree([name]), recursive)
    assert tree.files() == {"r1.csv": "r1.csv", "put": name, "copied": name}

    tree.plant(*files)
    fs.mv(tree(name), tree("moved"), recursive)
    assert tree.files() == {"r1.csv": "r1.csv", "put": name, "copied": name, "moved": name}


def test_a_folder_that_exists_is_no_part_of_a_pattern(tree):
    tree.plant("d[1]/a.csv", "d1/a.csv", "d1/b.txt")
    tree.fs.rm(tree("d[1]/*.csv"))
    assert sorted(tree.files()) == ["d1/a.csv", "d1/b.txt"]

    tree.plant("d[1]/kept")
    with pytest.raises(FileNotFoundError):
        tree.fs.rm(tree("d[1]/b.txt"))
    assert sorted(tree.files()) == ["d1/a.csv", "d1/b.txt", "d[1]/kept"]


def test_a_pattern_for_directories_spares_files(tree):
    tree.plant("f", "d/g")
    tree.fs.rm(tree("*/"), recursive=True)

    assert tree.files() == {"f": "f"}


def test_the_only_file_within_a_depth_keeps_its_place(tree):
    before = tree.plant("d/x", "d/deep/y")
    tree.fs.copy(tree("d"), tree("n"), recursive=True, maxdepth=1)

    assert tree.files() == {**before, "n/x": "d/x"}


def test_a_list_of_trees_is_copied_to_a_list(tree):
    before = tree.plant("d/x", "d/deep/y", "f")
    tree.fs.copy(tree(["d", "f"]), tree(["n", "g"]), recursive=True)

    assert tree.files() == {**before, "n/x": "d/x", "n/deep/y": "d/deep/y", "g": "f"}


def test_a_folder_that_is_the_only_match_keeps_its_name(tree):
    tree.plant("from/only/f", "to/f")
    tree.fs.mv(tree("from/*"), tree("to/"), recursive=True)

    assert tree.files() == {"to/f": "to/f", "to/only/f": "from/only/f"}


def test_a_directory_that_is_not_moved_is_reported(tree):
    tree.plant("d/f")
    with pytest.raises(IsADirectoryError, match="recursive=True"):
        tree.fs.mv(tree("d"), tree("n"))


def test_a_file_is_copied_before_it_is_overwritten_through_a_link(local):
    local.plant("new", "v1")
    Path(local("current")).symlink_to("v1")
    BlockFileSystem(local.fs).copy(local(["new", "v1"]), local(["current", "backup"]), batch_size=1)

    assert [Path(local(name)).read_text() for name in ("v1", "backup")] == ["new", "v1"]


@pytest.mark.parametrize("method", ["copy", "mv"])
def test_a_transfer_with_maxdepth_makes_the_directories_that_its_files_need(tmp_path, method):
    (tmp_path / "d/e/deep").mkdir(parents=True)
    for name in ("d/f", "d/e/g", "d/e/deep/h"):
        (tmp_path / name).write_text(name)
    fs = fsspec.filesystem("blockfs", target_protocol="file")

    getattr(fs, method)(f"{tmp_path}/d", f"{tmp_path}/n", recursive=True, maxdepth=2)

    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("n/**/*")) == [
        "n/e",
        "n/e/g",
        "n/f",
    ]
    assert (tmp_path / "n/e/g").read_text() == "d/e/g"
    assert (tmp_path / "d/e/deep/h").exists()
