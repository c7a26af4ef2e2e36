"""Reads from the GCS server: versions, requests, read-ahead and the budget."""

import logging
import random

import pytest
from fsspec.callbacks import Callback

from blockfs import FetchTimeout, ObjectChanged
from blockfs._store import TAIL
from tensorproof.gcs import CutBody, Disconnect, IgnoreRange, ShortBody, Stall, Status

MIB = 2**20


def operations(server):
    return [request.operation for request in server.requests]


def test_every_fetch_names_the_generation_that_was_opened(server, fs):
    generation = server.put("bkt", "f", bytes(64))

    assert fs.cat_file("bkt/f") == bytes(64)
    assert [r.query["generation"] for r in server.requests if r.operation == "read"] == [str(generation)] * 4


def test_a_handle_keeps_its_version_while_a_new_one_sees_the_latest(server, fs):
    server.put("bkt", "f", b"A" * 64)
    with fs.open("bkt/f") as old:
        assert old.read(4) == b"AAAA"
        server.put("bkt", "f", b"B" * 64)

        assert fs.cat_file("bkt/f") == b"B" * 64
        with pytest.raises(ObjectChanged, match="bkt/f"):
            old.read()
        assert old.tell() == 4
    assert fs.cat_file("bkt/f") == b"B" * 64


def test_a_generation_can_be_asked_for(server, fs):
    generation = server.put("bkt", "f", b"old")
    assert fs.cat_file("bkt/f", generation=generation) == b"old"

    server.put("bkt", "f", b"new")
    with pytest.raises(FileNotFoundError):
        fs.open("bkt/f", generation=generation)


def test_reopening_costs_one_request(server, fs):
    server.put("bkt", "f", b"data")
    for _ in range(3):
        with fs.open("bkt/f") as file:
            assert file.read() == b"data"

    assert operations(server) == ["stat", "read", "stat", "stat"]
    stats = fs.cache_stats()
    assert (stats.hits, stats.misses, stats.fetches, stats.bytes_cached) == (2, 1, 1, 4)


def test_a_footer_does_not_cost_a_whole_block(server, connect, noise, downloads):
    server.put("bkt", "f", data := noise(5 * MIB))
    fs = connect()

    assert fs.cat_file("bkt/f", -1000) == data[-1000:]
    assert downloads() == [(len(data) - TAIL, len(data))]
    assert fs.cat_file("bkt/f", 1) == data[1:]
    assert sum(end - start for start, end in downloads()) == len(data)


def test_read_ahead_grows_with_the_run_up_to_its_limit(server, connect, noise):
    server.put("bkt", "f", data := noise(1024))
    fs = connect(block_size=16, max_bytes=4096, read_ahead=128)
    ahead = []
    with fs.open("bkt/f") as file:
        for number in range(1, 65):
            assert file.read(16) == data[16 * number - 16 : 16 * number]
            ahead.append(fs.cache_stats().fetches - number)

    assert ahead[:4] == [0, 4, 8, 8]
    assert max(ahead) == 8
    assert fs.cache_stats().fetches == 64


def test_random_reads_fetch_only_their_own_blocks(server, fs, noise, downloads):
    server.put("bkt", "f", data := noise(4096))
    starts = random.Random(0).sample(range(0, 4096, 32), 30)
    with fs.open("bkt/f") as file:
        for start in starts:
            file.seek(start)
            assert file.read(16) == data[start : start + 16]

    assert downloads() == [(start, start + 16) for start in sorted(starts)]


@pytest.mark.parametrize(
    ("blocks", "size", "options", "fetches"),
    [
        pytest.param([9, 2, 14], 4, {}, 3, id="less than a quarter"),
        pytest.param([9, 2, 14, 6], 4, {}, 16, id="a quarter"),
        pytest.param([9, 2, 9, 2], 4, {}, 2, id="the same blocks"),
        pytest.param([9, 2, 14, 6], 5, {}, 4, id="larger reads"),
        pytest.param([9, 2, 14, 6], 4, {"read_ahead": 1023}, 4, id="beyond read_ahead"),
        pytest.param([9, 2, 14, 6], 4, {"max_bytes": 4095}, 4, id="beyond a quarter of the budget"),
    ],
)
def test_small_reads_all_over_a_small_file_fetch_the_rest(
    server, connect, noise, blocks, size, options, fetches
):
    server.put("bkt", "f", data := noise(1024))
    fs = connect(**{"block_size": 64, "max_bytes": 4096, **options})
    with fs.open("bkt/f") as file:
        for block in blocks:
            start = file.seek(64 * block)
            assert file.read(size) == data[start : start + size]

        assert fs.cache_stats().fetches == fetches
        file.seek(0)
        assert file.read() == data
    assert fs.cache_stats().fetches == 16


@pytest.mark.parametrize(("other", "size", "fetches"), [("f", 256, 16), ("g", 256, 12), ("f", 272, 12)])
def test_handles_share_the_room_to_read_ahead_unless_one_file_fits(server, connect, other, size, fetches):
    for name in "fg":
        server.put("bkt", name, bytes(size))
    fs = connect(block_size=16, max_bytes=1024)
    with fs.open(f"bkt/{other}") as first, fs.open("bkt/f") as second:
        first.read(1), first.read(1)
        before = fs.cache_stats().fetches if other == "g" else 0
        second.read(48), second.read(16)

        assert fs.cache_stats().fetches - before == fetches
    assert not fs._store.streams


def test_a_scan_larger_than_the_cache_fetches_each_block_once(server, connect, noise):
    server.put("bkt", "f", data := noise(2048))
    fs = connect(block_size=16, max_bytes=256)
    with fs.open("bkt/f") as file:
        for start in range(0, 2048, 8):
            assert file.read(8) == data[start : start + 8]
            stats = fs.cache_stats()
            assert stats.bytes_cached + stats.bytes_in_flight <= 256

    assert stats.fetches == 128
    assert stats.evictions == 112


@pytest.mark.parametrize("fault", [ShortBody(), IgnoreRange(), CutBody(), Disconnect()], ids=repr)
def test_a_bad_reply_is_an_error_and_is_not_cached(server, fs, noise, fault):
    server.put("bkt", "f", data := noise(64))
    with server.inject(fault, operation="read"), pytest.raises(OSError, match="bkt/f failed after"):
        fs.cat_file("bkt/f", 16, 20)

    assert fs.cache_stats().bytes_cached == 0
    assert fs.cat_file("bkt/f", 16, 20) == data[16:20]


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (429, 4), (403, 1), (400, 1)])
def test_one_layer_retries_and_only_what_may_pass(server, connect, status, tries):
    server.put("bkt", "f", b"data")
    fs = connect(retries=3)
    for operation, call in [("read", fs.cat_file), ("stat", fs.exists), ("list", fs.ls)]:
        with server.inject(Status(status), operation=operation) as rule:
            with pytest.raises(OSError, match=f"HTTP {status}"):
                call("bkt/f")
            assert rule.hits == tries


def test_a_retry_after_beyond_the_deadline_fails_at_once(server, fs):
    with server.inject(Status(429, retry_after=1000)), pytest.raises(OSError, match="after 1 try: HTTP 429"):
        fs.info("bkt/f")


def test_retries_are_logged(server, fs, caplog):
    server.put("bkt", "f", b"data")
    with caplog.at_level(logging.INFO, "blockfs"), server.inject(Status(503), operation="read", times=1):
        assert fs.cat_file("bkt/f") == b"data"

    (message,) = [record.getMessage() for record in caplog.records if record.name == "blockfs"]
    assert "Retrying GET bkt/f" in message
    assert "HTTP 503" in message


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("operation", [None, "list"])
@pytest.mark.parametrize("method", ["exists", "isdir", "isfile", "info", "ls", "find", "glob", "du"])
def test_a_failure_is_never_taken_for_a_missing_file(server, connect, method, operation, status):
    server.put("bkt", "d/f", b"data")
    fs = connect(retries=0)

    with server.inject(Status(status), operation=operation), pytest.raises(OSError, match=f"HTTP {status}"):
        getattr(fs, method)("bkt/d")


def test_an_empty_bucket_exists_for_those_who_may_only_list_it(server, fs):
    with server.inject(Status(403), operation="stat_bucket"):
        assert fs.isdir("bkt")
        assert not fs.exists("other")
    with server.inject(Status(503), operation="stat_bucket"), pytest.raises(OSError, match="HTTP 503"):
        fs.exists("bkt")


def test_a_stalled_read_times_out_and_releases_its_room(server, fs, monkeypatch):
    server.put("bkt", "f", b"data")
    with fs.open("bkt/f") as file:
        with server.inject(Stall(after=1), operation="read"), monkeypatch.context() as patch:
            patch.setattr(fs._store.cache, "timeout", 0.1)  # For this read alone, which cannot succeed.
            with pytest.raises(FetchTimeout, match="bkt/f"):
                file.read()

        assert (fs.cache_stats().timeouts, fs.cache_stats().bytes_in_flight) == (1, 0)
        assert file.read() == b"data"


def test_transfers_report_their_progress(server, connect, noise, tmp_path):
    class Steps(Callback):
        def call(self, *args, **kwargs):
            seen.append(self.value)

    (tmp_path / "up").write_bytes(data := noise(9 * MIB))
    fs = connect()
    for transfer, paths in [
        (fs.put_file, (tmp_path / "up", "bkt/f")),
        (fs.get_file, ("bkt/f", tmp_path / "down")),
    ]:
        seen = []
        transfer(*paths, callback=(steps := Steps()))
        assert steps.size == steps.value == len(data)
        assert seen == sorted(seen)
        assert any(0 < value < len(data) for value in seen)
    assert (tmp_path / "down").read_bytes() == data

    fs.get(["bkt/f", "bkt/f"], [tmp_path / "x", tmp_path / "y"], callback=(files := Callback()))
    assert files.size == files.value == 2
