"""Probes find what a filesystem claims, and do not mistake a fault for a missing feature."""

import functools
import io

import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

from tensorproof import Capability, FilesystemSubject, GcsServer, Scratch
from tensorproof.checks import Mismatch
from tensorproof_suite.filesystem._support import capabilities
from tensorproof_suite.filesystem._support.capabilities import (
    ABORT,
    APPEND,
    ATOMIC,
    CASE_SENSITIVE,
    DIRS,
    FRESH_OPENS,
    GZIP_RANGES,
    PICKLE,
    SERVER,
    TXN,
    UNVERSIONED_PATHS,
)
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.folder import Folder
from tensorproof_suite.filesystem.listing import test_objects
from tensorproof_suite.filesystem.writing import test_publishing


def scratch_of(fs, folder="/scratch", **extras):
    fs.mkdir(folder)
    return Scratch(FilesystemSubject(fs, folder, **extras), folder)


def private(kind=MemoryFileSystem):
    return scratch_of(kind(global_store=False, skip_instance_cache=True))


def run_case(test, scratch, *arguments):
    folder = Folder(scratch.fs, scratch.fresh_path())
    test(Client(scratch.fs, folder.path), folder, *arguments)


def offered(scratch):
    every = [each for each in vars(capabilities).values() if isinstance(each, Capability)]
    return {capability.name for capability in every if capability.probe(scratch)}


@pytest.fixture
def server():
    with GcsServer(buckets=["bucket"]) as server:
        yield server


def test_memory_offers_what_it_should():
    assert offered(private()) == {
        "dirs",
        "append",
        "txn",
        "case_sensitive",
        "unversioned_paths",
        "plain_paths",
        "pickle",
        "progress",
        "update",
    }


@pytest.mark.filterwarnings("ignore:Append mode")
def test_gcsfs_offers_what_it_should(server):
    scratch = scratch_of(
        server.filesystem(), "bucket/scratch", server=server, other_client=server.filesystem()
    )
    assert offered(scratch) == {
        "append",
        "atomic",
        "txn",
        "case_sensitive",
        "unversioned_paths",
        "plain_paths",
        "coroutines",
        "pickle",
        "progress",
        "other_client",
        "server",
        "faults",
        "fresh_opens",
    }
    assert all(name.startswith("scratch/") for name in server.names("bucket"))


def test_directories_are_claimed_even_if_mkdir_is_broken(tmp_path):
    class NoMkdirInside(LocalFileSystem):
        def mkdir(self, path, **kwargs):
            if not path.endswith(("/n", "/d")):
                super().mkdir(path, **kwargs)

    assert DIRS.probe(scratch_of(NoMkdirInside(), f"{tmp_path}/scratch"))


def test_implied_directories_are_not_real():
    class Flat(MemoryFileSystem):
        def mkdir(self, path, **kwargs):
            pass

    assert not DIRS.probe(private(Flat))


def test_store_that_takes_any_name_for_a_directory_has_none():
    class Flat(MemoryFileSystem):
        def mkdir(self, path, **kwargs):
            pass

        def exists(self, path, **kwargs):
            return True

    assert not DIRS.probe(private(Flat))


def test_directories_that_only_a_write_can_make_are_not_claimed(tmp_path):
    class NoMkdir(LocalFileSystem):
        def mkdir(self, path, **kwargs):
            pass

    assert not DIRS.probe(scratch_of(NoMkdir(auto_mkdir=True), f"{tmp_path}/scratch"))


@pytest.mark.parametrize("block", [2**16, 2**23])
@pytest.mark.parametrize("atomic", [False, True])
def test_bytes_that_are_merely_buffered_are_not_an_atomic_write(block, atomic):
    class Writer(AbstractBufferedFile):
        sent = b""

        def _upload_chunk(self, final=False):
            self.sent += self.buffer.getvalue()
            if final or not atomic:
                MemoryFile(self.fs, self.path, self.sent).commit()

    class Buffering(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            return Writer(self, path, mode, block) if mode == "wb" else super()._open(path, mode)

    assert ATOMIC.probe(private(Buffering)) == atomic


def test_append_to_new_files_only_is_claimed():
    class NewOnly(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            if "a" in mode and self.exists(path):
                raise OSError("not an appendable file")
            return super()._open(path, mode, **kwargs)

    assert APPEND.probe(private(NewOnly))


def test_append_that_truncates_is_still_claimed():
    class Truncating(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            return super()._open(path, mode.replace("a", "w"), **kwargs)

    assert APPEND.probe(private(Truncating))


def test_append_that_raises_is_not_claimed():
    class Refusing(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            if "a" in mode:
                raise ValueError(mode)
            return super()._open(path, mode, **kwargs)

    assert not APPEND.probe(private(Refusing))


def test_transaction_that_never_rolls_back_is_still_claimed():
    class Committing(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            file = super()._open(path, mode, **kwargs)
            file.discard = file.commit
            return file

    assert TXN.probe(private(Committing))


def test_ignored_transaction_is_claimed_and_fails():
    class Immediate(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            file = super()._open(path, mode, **kwargs)
            file.commit()
            return file

    scratch = private(Immediate)
    assert TXN.probe(scratch)
    assert not scratch.fs._intrans
    with pytest.raises(Mismatch, match="expected no 'n'"):
        run_case(test_publishing.test_failed_transaction_publishes_nothing, scratch, "n", 7)


def test_refused_transaction_is_not_claimed():
    class Refusing(MemoryFileSystem):
        def _open(self, path, mode="rb", autocommit=True, **kwargs):
            if not autocommit:
                raise NotImplementedError
            return super()._open(path, mode, **kwargs)

    assert not TXN.probe(private(Refusing))


@pytest.mark.parametrize(
    "spares", [lambda old, new: old, lambda old, new: len(new) > 2**20], ids=["old_files", "large_writes"]
)
def test_abort_of_only_some_writes_is_claimed_and_fails(spares):
    class Writer(MemoryFile):
        def __exit__(self, kind, *_):
            if kind is None or not spares(self.fs.exists(self.path), self.getvalue()):
                self.commit()

    class Partly(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            return Writer(self, path) if mode == "wb" else super()._open(path, mode)

    scratch = private(Partly)
    assert ABORT.probe(scratch)
    with pytest.raises(Mismatch, match="expected no 'n'"):
        run_case(test_publishing.test_interrupted_write_publishes_nothing, scratch, "n", 7)


def test_abort_is_claimed_by_a_writer_that_raises_its_own_error():
    class Writer(MemoryFile):
        def __exit__(self, kind, *_):
            if kind is not None:
                raise OSError("the upload was given up")
            self.commit()

    class GivingUp(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            return Writer(self, path) if mode == "wb" else super()._open(path, mode)

    assert ABORT.probe(private(GivingUp))


class Keeping:
    """gcsfs that never downloads an object twice. If it `asks`, it takes no notice of the answer."""

    def __init__(self, fs, asks):
        self.fs, self.asks, self.fetch = fs, asks, functools.cache(fs.cat_file)

    def __getattr__(self, name):
        return getattr(self.fs, name)

    def open(self, path, mode):
        if self.asks:
            self.fs.invalidate_cache()
            self.fs.info(path)
        return io.BytesIO(self.fetch(path))


@pytest.mark.parametrize("asks", [False, True])
def test_stale_cache_claims_fresh_opens_if_it_asks_the_store(server, asks):
    scratch = scratch_of(Keeping(server.filesystem(), asks), "bucket/scratch", server=server)
    assert FRESH_OPENS.probe(scratch) == asks


def test_abort_is_not_claimed_by_a_filesystem_that_cannot_write():
    class ReadOnly(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            raise PermissionError(path)

    assert not ABORT.probe(private(ReadOnly))


def test_folding_case_is_a_design_but_changing_it_is_a_fault():
    class Folding(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            stored = {name.lower(): name for name in self.store}
            return super()._open(stored.get(path.lower(), path), mode, **kwargs)

    class Lowering(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            return super()._open(path.lower(), mode, **kwargs)

    assert not CASE_SENSITIVE.probe(private(Folding))
    assert CASE_SENSITIVE.probe(private(Lowering))


def test_class_that_cannot_be_imported_cannot_be_pickled():
    class Nested(MemoryFileSystem):
        pass

    assert not PICKLE.probe(private(Nested))


def test_version_aware_paths_are_noticed(server):
    assert not UNVERSIONED_PATHS.probe(scratch_of(server.filesystem(version_aware=True), "bucket/scratch"))


def test_server_is_of_no_use_if_paths_are_not_its_own(server):
    rooted = DirFileSystem("bucket", server.filesystem())
    assert not SERVER.probe(scratch_of(rooted, "scratch", server=server))


class Decoding:
    """gcsfs with the decoded form of every object. With `slices` off it ignores ranges."""

    def __init__(self, fs, slices):
        self.fs, self.slices = fs, slices

    def __getattr__(self, name):
        return getattr(self.fs, name)

    def size(self, path):
        return len(self.fs.cat_file(path))

    def cat_file(self, path, start=None, end=None):
        return self.fs.cat_file(path)[slice(start, end) if self.slices else slice(None)]


def check_gzip_range(server, slices):
    scratch = scratch_of(Decoding(server.filesystem(), slices), "bucket/scratch", server=server)
    assert GZIP_RANGES.probe(scratch)
    run_case(test_objects.test_range_of_a_gzip_object_is_a_slice, scratch, scratch, 1, 3)


def test_one_form_of_a_gzip_object_claims_ranges_and_is_held_to_them(server):
    check_gzip_range(server, slices=True)
    with pytest.raises(Mismatch, match="expected 2 bytes"):
        check_gzip_range(server, slices=False)
