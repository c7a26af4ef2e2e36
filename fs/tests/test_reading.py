"""Reads from the GCS server: versions, requests, read-ahead and the budget."""

import gzip
import logging
import random

import pytest
from fsspec.callbacks import Callback
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from blockfs import BlockFileSystem, FetchTimeout, ObjectChanged
from tensorproof.gcs import CutBody, Disconnect, IgnoreRange, ShortBody, Stall, Status
from test_support.waiting import eventually

KIB, MIB = 2**10, 2**20


def test_the_first_fetch_brings_the_generation_that_every_other_names(server, fs):
    generation = server.put("bkt", "f", bytes(512))

    assert fs.cat_file("bkt/f") == bytes(512)
    assert [each.query.get("generation") for each in server.requests] == [None] + [str(generation)] * 3


def test_a_first_fetch_has_a_url_that_no_cache_on_the_way_has_seen(server, connect):
    server.put("bkt", "f", b"data")
    connect().cat_file("bkt/f"), connect().cat_file("bkt/f")

    first, second = server.requests
    assert first.query != second.query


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


def test_opening_costs_one_request(server, fs, operations):
    server.put("bkt", "f", b"data")
    for _ in range(3):
        with fs.open("bkt/f") as file:
            assert file.read() == b"data"

    assert operations() == ["read", "stat", "stat"]
    stats = fs.cache_stats()
    assert (stats.hits + stats.misses, stats.fetches, stats.bytes_cached) == (3, 1, 4)


def test_an_open_brings_as_much_as_the_last_file_needed(server, connect, noise, operations, downloads):
    for name, size in [("a", 200 * KIB), ("b", 300 * KIB), ("c", 9 * MIB), ("d", 9 * MIB)]:
        server.put("bkt", name, noise(size))
    fs = connect()
    for name, size, requests in [("a", -1, 2), ("b", -1, 1), ("c", 1, 1)]:
        with fs.open(f"bkt/{name}") as file:
            file.read(size)
        assert operations() == ["read"] * requests

    fs.open("bkt/d").read(1)
    assert downloads() == [(0, 64 * KIB)]


@pytest.mark.parametrize(
    ("start", "end", "fetched"),
    [
        pytest.param(MIB + 5, MIB + 105, (MIB, MIB + 64 * KIB), id="the middle"),
        pytest.param(-1000, None, (5 * MIB - 1000 - 64 * KIB + 1, 5 * MIB), id="the end"),
    ],
)
def test_a_small_read_is_one_small_request(
    server, connect, noise, downloads, operations, start, end, fetched
):
    server.put("bkt", "f", data := noise(5 * MIB))
    fs = connect()

    assert fs.cat_file("bkt/f", start, end) == fs.cat_file("bkt/f", start, end) == data[start:end]
    assert downloads() == [fetched]
    assert operations() == ["read", "stat"]
    assert fs.cat_file("bkt/f") == data
    assert sum(end - start for start, end in downloads()) == len(data) - 64 * KIB


def test_a_range_that_is_partly_cached_is_one_request_and_never_joins_two_versions(server, fs, operations):
    server.put("bkt", "f", b"A" * 64)
    assert fs.cat_file("bkt/f", 0, 20) + fs.cat_file("bkt/f", 20, 40) == b"A" * 40
    assert operations() == ["read", "read"]

    server.put("bkt", "f", b"B" * 64)
    assert fs.cat_file("bkt/f") == b"B" * 64


def test_a_call_that_joins_an_earlier_one_still_sees_the_latest(server, fs, background):
    server.put("bkt", "f", b"old")
    with server.inject(Stall(after=0), operation="read", times=1):
        early = background.submit(fs.cat_file, "bkt/f")
        eventually(lambda: fs.cache_stats().bytes_in_flight)
        server.put("bkt", "f", b"new")

        assert fs.cat_file("bkt/f") == b"new"
    assert early.result(30) == b"old"


def test_a_handle_shares_the_download_of_a_call_that_does_not_know_the_version_yet(
    server, fs, noise, background, downloads
):
    server.put("bkt", "f", data := noise(64))
    with fs.open("bkt/f") as file:
        file.seek(32)
        with server.inject(Stall(), operation="read", times=1) as stall:
            call = background.submit(fs.cat_file, "bkt/f", 32, 48)
            stall.wait()
            read = background.submit(file.read)
            eventually(lambda: fs.cache_stats().misses == 2)

        assert (call.result(30), read.result(30)) == (data[32:48], data[32:])
    assert downloads() == [(0, 16), (32, 48), (48, 64)]


def test_a_readers_details_are_those_of_info_and_of_its_own_version(server, fs):
    fs.pipe_file("bkt/f", b"data", metadata={"owner": "me"})
    assert fs.open("bkt/f").details == fs.info("bkt/f")

    server.put("bkt", "g", b"old")
    file = fs.open("bkt/g")
    server.put("bkt", "g", b"newer")
    assert (file.info()["size"], "mtime" in file.info()) == (3, False)


def test_a_file_that_has_grown_takes_one_request(server, connect, operations):
    fs = connect()
    server.put("bkt", "f", b"old")
    fs._cached_store.run(lambda: fs._cached_store.look_up("bkt/f", {}))
    server.put("bkt", "f", b"a longer one")
    operations()

    assert (fs.cat_file("bkt/f"), operations()) == (b"a longer one", ["read"])


def test_replies_that_find_the_budget_full_wait_for_room(server, connect, noise, operations):
    files = {f"bkt/{number}": noise(128, number) for number in range(12)}
    (fs := connect(block_size=16, max_bytes=1024)).pipe(files)
    operations()

    assert (fs.cat(list(files)), operations()) == (files, ["read"] * 12)


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_reader_has_its_full_name_and_reads_up_to_a_mark(server, fs, encoding):
    data = b"one;two" + b"x" * 300 + b"\r|\r\nrest"
    server.put("bkt", "f", gzip.compress(data) if encoding else data, encoding)
    with fs.open("bkt/f") as file:
        assert file.full_name == "blockfs::gs://bkt/f"
        assert [file.readuntil(mark) for mark in (b";", b"\r\n", b";", b";")] == [
            data[:4],
            data[4:-4],
            b"rest",
            b"",
        ]


def fetched_by(fs, reads):
    """How much of the file has come after these reads, each an offset and a size."""
    with fs.open("bkt/f") as file:
        for start, size in reads:
            file.seek(start)
            file.read(size)
            eventually(lambda: not fs.cache_stats().bytes_in_flight)
    return fs.cache_stats().bytes_cached


SCATTERED = [(start, 4 * KIB) for start in random.Random(0).sample(range(0, 8 * MIB, 64 * KIB), 12)]


@pytest.mark.parametrize(
    ("reads", "options", "least", "most"),
    [
        pytest.param([(MIB, 4 * KIB), (5 * MIB, 4 * KIB)], {}, 0, 192 * KIB, id="two small reads"),
        pytest.param([(MIB, MIB), (2 * MIB, MIB)], {}, 0, 2 * MIB + 64 * KIB, id="two that touch by chance"),
        pytest.param([(0, 64 * KIB), (64 * KIB, 64 * KIB)], {}, MIB, 2 * MIB, id="two from the start"),
        pytest.param(
            [(MIB + n * 64 * KIB, 64 * KIB) for n in range(6)], {}, MIB, 4 * MIB, id="six in sequence"
        ),
        pytest.param([(0, MIB), (MIB, MIB)], {"read_ahead": MIB}, 3 * MIB, 3 * MIB, id="up to read_ahead"),
        pytest.param([(0, MIB), (MIB, MIB)], {"read_ahead": 0}, 0, 2 * MIB, id="without read_ahead"),
        pytest.param(
            [(0, MIB), (MIB, MIB)], {"max_bytes": 8 * MIB}, 3 * MIB, 4 * MIB, id="a quarter of the budget"
        ),
        pytest.param(SCATTERED, {}, 8 * MIB, 8 * MIB, id="dense"),
        pytest.param(
            [(start, 20 * KIB) for start, _ in SCATTERED], {}, 0, 13 * 64 * KIB, id="dense but not small"
        ),
        pytest.param(SCATTERED, {"read_ahead": 0}, 0, 12 * 64 * KIB, id="dense without read_ahead"),
    ],
)
def test_fetches_grow_only_with_the_evidence(server, connect, reads, options, least, most):
    server.put("bkt", "f", bytes(8 * MIB))

    assert least <= fetched_by(connect(**options), reads) <= most


def test_handles_share_the_room_to_read_ahead(server, connect):
    for name in "fg":
        server.put("bkt", name, bytes(8 * MIB))
    fs = connect(max_bytes=8 * MIB)
    with fs.open("bkt/g") as other:
        other.read(1), other.read(1)

        assert fetched_by(fs, [(0, MIB), (MIB, MIB)]) == 3 * MIB + 64 * KIB
    assert not fs._cached_store.streams


@pytest.mark.parametrize("by_line", [False, True])
def test_a_scan_larger_than_the_cache_fetches_each_block_once_and_spares_hot_files(
    server, connect, downloads, by_line
):
    server.put("bkt", "f", data := b"a line\n" * 1000), server.put("bkt", "hot", bytes(100))
    fs = connect(block_size=64, max_bytes=1024)
    fs.cat_file("bkt/hot")
    server.requests.clear()
    with fs.open("bkt/f") as file:
        for start in range(0, len(data), 7):
            assert (file.readline() if by_line else file.read(7)) == data[start : start + 7]
            stats = fs.cache_stats()
            assert stats.bytes_cached + stats.bytes_in_flight <= 1024
            if stats.bytes_in_flight:  # A slow reader, so that all that is fetched ahead must wait its turn.
                eventually(lambda: not fs.cache_stats().bytes_in_flight)

    fs.cat_file("bkt/hot")
    assert sum(end - start for start, end in downloads()) == len(data)


def test_what_was_fetched_ahead_and_lost_is_fetched_again_in_large_pieces(server, connect, operations):
    server.put("bkt", "f", bytes(4 * MIB))
    fs = connect()
    with fs.open("bkt/f") as file:
        file.read(MIB), file.read(MIB)
        eventually(lambda: not fs.cache_stats().bytes_in_flight)
        fs.invalidate_cache()
        operations()
        while file.read(64 * KIB):
            pass

    assert operations() == ["read"]


def test_more_files_are_kept_than_a_table_of_16384_would_hold():
    fs = BlockFileSystem(inner := MemoryFileSystem(global_store=False, skip_instance_cache=True))
    inner.store.update({f"/{number}": MemoryFile(inner, f"/{number}", b"x") for number in range(17_500)})
    inner.info = lambda path: {
        "name": path,
        "size": 1,
        "type": "file",
        "created": 1,
    }  # fsspec's looks at all.
    fs.cat(list(inner.store))

    assert fs.cache_stats().bytes_cached == 17_500


@pytest.mark.parametrize("fault", [ShortBody(), IgnoreRange(), CutBody(), Disconnect()], ids=repr)
def test_a_bad_reply_is_an_error_and_is_not_cached(server, fs, noise, fault):
    server.put("bkt", "f", data := noise(64))
    with server.inject(fault, operation="read"), pytest.raises(OSError, match="bkt/f failed after"):
        fs.cat_file("bkt/f", 16, 20)

    assert fs.cache_stats().bytes_cached == 0
    assert fs.cat_file("bkt/f", 16, 20) == data[16:20]


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (429, 4), (403, 1), (409, 1)])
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
    server.put("bkt", "f", bytes(16) + b"data")
    with fs.open("bkt/f") as file:
        file.read(16)
        with server.inject(Stall(after=1), operation="read"), monkeypatch.context() as patch:
            patch.setattr(
                fs._cached_store.cache, "timeout", 0.1
            )  # For this read alone, which cannot succeed.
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
