"""Threads, processes and pickles: who shares a cache, and that it works for each."""

import gc
import operator
import os
import pickle
import threading
import weakref

import fsspec
import multiprocess
import pytest

from blockfs import BlockFileSystem, ObjectChanged
from blockfs._filesystem.instances import REMEMBERED_ARGUMENTS
from tensorproof.gcs import Stall

WAIT = 60
URL = "blockfs::gs://bkt/f"

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class Secret:
    def __repr__(self):
        return "<secret>"


def in_forked_child(function):
    """What it returns there, or the repr of what it raises."""
    context = multiprocess.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(repr(error))

    child = context.Process(target=run)
    with receiver, sender:
        child.start()
        try:
            assert receiver.poll(WAIT), "the child hangs"
            return receiver.recv()
        finally:
            child.kill()
            child.join(WAIT)


def test_threads_that_each_open_a_url_fetch_it_once(server, options, background, downloads):
    server.put("bkt", "f", b"data")
    together = threading.Barrier(8, timeout=WAIT)

    def read(_):
        together.wait()
        with fsspec.open(URL, **options) as file:
            return file.read()

    assert list(background.map(read, range(8), timeout=WAIT)) == [b"data"] * 8
    assert downloads() == [(0, 4)]


def test_a_transaction_belongs_to_its_thread(server, options, background):
    def connect():
        return fsspec.url_to_fs(URL, **options)[0]

    with connect().transaction:
        connect().pipe_file("bkt/mine", b"")
        background.submit(lambda: connect().pipe_file("bkt/theirs", b"")).result(WAIT)
        assert server.names("bkt") == ["theirs"]
    assert server.names("bkt") == ["mine", "theirs"]


@pytest.mark.parametrize("make", [lambda name: name, lambda name: Secret()], ids=["text", "alike in repr"])
def test_different_credentials_never_share_a_cache(tmp_path, make):
    (tmp_path / "f").write_bytes(b"data")
    alice, bob = make("alice"), make("bob")

    def connect(token):
        return BlockFileSystem(target_protocol="file", target_options={"token": token})

    connect(alice).cat_file(tmp_path / "f")
    assert [connect(token).cache_stats().bytes_cached for token in (alice, bob)] == [4, 0]


def test_credentials_in_fsspecs_configuration_count_too(tmp_path, monkeypatch):
    (tmp_path / "f").write_bytes(b"data")
    monkeypatch.setitem(fsspec.config.conf, "file", {"token": "alice"})
    BlockFileSystem(target_protocol="file").cat_file(tmp_path / "f")
    monkeypatch.setitem(fsspec.config.conf, "file", {"token": "bob"})

    assert BlockFileSystem(target_protocol="file").cache_stats().bytes_cached == 0


def test_caches_that_nobody_holds_do_not_pile_up():
    def connect():
        return BlockFileSystem(target_protocol="file", target_options={"token": Secret()})

    caches = [weakref.ref(connect()._cached_store.cache) for _ in range(3 * REMEMBERED_ARGUMENTS)]
    gc.collect()

    assert sum(cache() is not None for cache in caches) == REMEMBERED_ARGUMENTS


def test_a_pickle_carries_the_options_and_no_blocks(server, fs, noise):
    server.put("bkt", "f", data := noise(64))
    fs.cat_file("bkt/f")
    pickled = pickle.dumps(fs)
    twin = pickle.loads(pickled)

    assert data[:16] not in pickled
    assert twin.cat_file("bkt/f", 0, 1) == data[:1]
    assert twin.cache_stats().bytes_cached == 16


def test_a_pickled_handle_keeps_its_position_and_its_version(server, fs):
    server.put("bkt", "f", b"0123456789")
    with fs.open("bkt/f") as file:
        file.read(4)
        pickled = pickle.dumps(file)

    assert pickle.loads(pickled).read() == b"456789"
    server.put("bkt", "f", b"abcdefghij")
    with pytest.raises(ObjectChanged):
        pickle.loads(pickled)


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_a_pool_reads_through_filesystems_and_handles(server, fs, noise, method):
    files = {f"bkt/{number}": noise(40, number) for number in range(4)}
    fs.pipe(files)
    assert fs.cat(list(files)) == files

    with multiprocess.get_context(method).Pool(2 if method == "fork" else 1) as pool:
        by_path = pool.map_async(fs.cat_file, files).get(WAIT)
        by_handle = pool.map_async(operator.methodcaller("read"), map(fs.open, files)).get(WAIT)

    assert by_path == by_handle == list(files.values())


@needs_fork
def test_a_child_forked_mid_fetch_reads_through_the_inherited_handle(server, fs, noise, background):
    server.put("bkt", "f", data := noise(32))
    with fs.open("bkt/f") as file, server.inject(Stall(after=4), operation="read", times=1) as stall:
        in_parent = background.submit(fs.cat_file, "bkt/f")
        stall.wait(timeout=WAIT)

        assert in_forked_child(file.read) == data
        stall.release()
        assert in_parent.result(WAIT) == data


@needs_fork
def test_a_child_keeps_the_blocks_that_its_parent_had(server, fs, downloads):
    server.put("bkt", "f", b"data")
    fs.cat_file("bkt/f")

    assert in_forked_child(lambda: fs.cat_file("bkt/f")) == b"data"
    assert downloads() == [(0, 4)]


@needs_fork
def test_a_child_forked_while_the_locks_are_held_gets_its_own(server, fs, background):
    server.put("bkt", "f", b"data")
    fs.cat_file("bkt/f")
    held, forked = threading.Event(), threading.Event()

    def hold():
        with fs._cached_store.versions._lock, fs._cached_store.cache._fetcher.lock, fs._store._lock:
            held.set()
            forked.wait(WAIT)

    background.submit(hold)
    assert held.wait(WAIT)
    try:
        assert in_forked_child(lambda: fs.cat_file("bkt/f")) == b"data"
    finally:
        forked.set()


@needs_fork
def test_a_child_cannot_publish_its_parents_write(server, fs):
    with fs.open("bkt/f", "wb") as file:
        file.write(b"half")
        assert "after a fork" in in_forked_child(file.close)
        assert server.names("bkt") == []
        file.write(b" and half")

    assert server.get("bkt", "f") == b"half and half"
