"""blockfs over local files, memory, and a filesystem that it knows nothing about."""

import concurrent.futures
import os
import stat
import threading
import time

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from blockfs import BlockFileSystem, FetchTimeout, ObjectChanged
from blockfs._base.spool import CHUNK
from test_support.processes import run_python


def new_memory():
    return MemoryFileSystem(global_store=False, skip_instance_cache=True)


def over(inner, **options):
    return BlockFileSystem(inner, block_size=16, max_bytes=1024, **options)


@pytest.fixture(params=["local", "memory", "unknown"])
def inner(request, tmp_path):
    local = fsspec.filesystem("file")
    return {"local": local, "memory": new_memory(), "unknown": DirFileSystem("/", local)}[request.param]


@pytest.fixture
def path(tmp_path, inner):
    return str(tmp_path / "f").removeprefix("/" if isinstance(inner, DirFileSystem) else "")


@pytest.mark.parametrize("size", [1, 63, 100])
def test_a_handle_never_reads_on_into_another_version(inner, path, size):
    inner.pipe_file(path, b"A" * 64)
    fs = over(inner)
    with fs.open(path) as file:
        assert file.read(1) == b"A"
        inner.pipe_file(path, b"B" * size)
        with pytest.raises(ObjectChanged):
            file.read()

    assert fs.cat_file(path) == fs.cat_file(path) == b"B" * size
    assert fs.cache_stats().hits > 0


@pytest.mark.parametrize("size", [3, CHUNK + 1])
def test_a_write_appears_only_when_it_is_closed(inner, path, size):
    inner.pipe_file(path, b"old")
    with over(inner).open(path, "wb") as file:
        file.write(bytes(size))
        file.flush()
        assert inner.cat_file(path) == b"old"

    assert inner.cat_file(path) == bytes(size)


def test_append_appends_or_refuses(inner, path):
    inner.pipe_file(path, b"old")
    try:
        with over(inner).open(path, "ab") as file:
            file.write(b"new")
    except NotImplementedError:
        pass

    assert inner.cat_file(path) == (b"old" if isinstance(inner, DirFileSystem) else b"oldnew")


def test_quick_rewrites_in_place_at_one_size_are_all_seen(tmp_path):
    fs = over(fsspec.filesystem("file"))
    for number in range(30):
        (tmp_path / "f").write_bytes(data := bytes([number]))
        assert fs.cat_file(tmp_path / "f") == data


def test_rewrites_within_one_tick_of_a_coarse_clock_are_all_seen(tmp_path, monkeypatch):
    def on_fat(look):
        def rounded(*args, **kwargs):
            status = look(*args, **kwargs)
            times = dict.fromkeys(["st_mtime_ns", "st_ctime_ns"], second * 10**9)
            return os.stat_result((*status[:8], second, second), times)

        return rounded

    second = int(time.time()) + 1000  # The tick lasts for the whole test.
    fs = over(fsspec.filesystem("file"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", on_fat(os.stat))
        patch.setattr(os, "fstat", on_fat(os.fstat))
        for data in (b"A", b"B"):
            (tmp_path / "f").write_bytes(data)
            assert fs.cat_file(tmp_path / "f") == data


def test_an_edit_in_place_in_memory_is_seen():
    fs = over(inner := new_memory())
    inner.pipe_file("/f", b"A" * 32)
    with fs.open("/f") as file:
        assert file.read(1) == b"A"
        with inner.open("/f", "r+b") as editor:
            editor.write(b"B" * 32)
        with pytest.raises(ObjectChanged):
            file.read()

    assert fs.cat_file("/f") == b"B" * 32


def test_a_local_append_that_fails_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / "f").write_bytes(b"old")
    script = f"""
import resource, signal, fsspec
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
with fsspec.open("blockfs+file://{path}", "ab") as file:
    file.write(bytes(200))
"""
    run = run_python("-B", "-c", script)

    assert "File too large" in run.stderr
    assert path.read_bytes() == b"old"


def test_a_move_spares_a_source_that_was_replaced_while_it_was_copied(tmp_path):
    class Rivalled(DirFileSystem):
        def cp_file(self, source, target):
            super().cp_file(source, target)
            self.pipe_file(source, b"a rival's")

    (tmp_path / "f").write_bytes(b"old")
    with pytest.raises(ObjectChanged):
        over(Rivalled(str(tmp_path), fsspec.filesystem("file"))).mv("f", "g")

    assert (tmp_path / "f").read_bytes() == b"a rival's"


def test_a_local_write_keeps_the_mode_and_the_link_and_leaves_no_draft(tmp_path):
    (tmp_path / "f").write_bytes(b"old")
    (tmp_path / "f").chmod(0o640)
    (tmp_path / "link").symlink_to("f")
    over(fsspec.filesystem("file")).pipe_file(tmp_path / "link", b"new")

    assert (tmp_path / "f").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "f").stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["f", "link"]


def test_removing_a_tree_does_not_follow_a_link_out_of_it(tmp_path):
    for name in ("tree", "kept"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").touch()
    (tmp_path / "tree" / "link").symlink_to(tmp_path / "kept")
    over(fsspec.filesystem("file")).rm(tmp_path / "tree", recursive=True)

    assert [item.name for item in sorted(tmp_path.rglob("*"))] == ["kept", "f"]


def test_memory_directories_behave_like_real_ones():
    fs = over(new_memory())
    fs.pipe_file("/d/f", b"data")

    with pytest.raises(NotADirectoryError):
        fs.copy("/d/f", "/d/f/x")
    with pytest.raises(FileExistsError):
        fs.makedirs("/d/f", exist_ok=True)
    with pytest.raises(FileNotFoundError):
        fs.mkdir("/n/m", create_parents=False)
    fs.rm_file("/d/f")
    assert fs.isdir("/d")


def test_a_removal_in_memory_waits_for_a_listing(background):
    fs = over(inner := new_memory())
    fs.pipe({"/d/a": b"", "/d/b": b""})
    removals, ls = [], inner.ls

    def ls_beside_a_removal(path, **options):
        removals.append(background.submit(fs.rm_file, "/d/b"))
        concurrent.futures.wait(removals, 0.05)
        return ls(path, **options)

    inner.ls = ls_beside_a_removal
    assert fs.ls("/d") == ["/d/a", "/d/b"]
    removals[0].result(30)


def test_a_listing_cached_under_a_wrapper_does_not_hide_an_overwrite(server):
    server.put("bkt", "d/f", b"A" * 32)
    fs = over(DirFileSystem("bkt", server.filesystem()))
    assert fs.ls("d") == ["d/f"]
    with fs.open("d/f") as file:
        assert file.read(1) == b"A"
        server.put("bkt", "d/f", b"B" * 32)
        with pytest.raises(ObjectChanged):
            file.read()


class Bare(fsspec.AbstractFileSystem):
    """One file, and nothing that tells its versions apart."""

    cachable = False
    data = b"A" * 64

    def info(self, path, **kwargs):
        return {"name": path, "size": len(self.data), "type": "file"}

    def cat_file(self, path, start=None, end=None, **kwargs):
        return self.data[start:end]

    def pipe_file(self, path, value, **kwargs):
        self.data = value


def test_a_store_without_files_of_its_own_gets_a_large_write_in_one_piece():
    over(inner := Bare()).pipe_file("f", bytes(CHUNK + 1))

    assert inner.data == bytes(CHUNK + 1)


def test_a_store_without_versions_is_read_whole_at_each_open():
    fs = over(inner := Bare())
    with fs.open("f") as file:
        assert file.read(1) == b"A"
        inner.data = b"B" * 64
        assert file.read() == b"A" * 63

    assert fs.cat_file("f") == b"B" * 64


def test_a_blocking_call_that_never_returns_is_abandoned():
    released = threading.Event()
    inner = Bare()
    inner.info = lambda path: released.wait(30)
    try:
        with pytest.raises(FetchTimeout, match="info of f"):
            over(inner, timeout=0.05).exists("f")
    finally:
        released.set()
