"""What the cache does beyond the clauses of the cache suite, and the promises that it makes alone."""

import asyncio
import gc
import random
import sys
import threading
import weakref

import pytest

from blockfs import BlockCache, BlockState, FetchTimeout
from blockfs._cache.memory.block import Fetch
from test_support.waiting import eventually

WAIT = 30


@pytest.fixture
def cache(source):
    with BlockCache(source, block_size=16, max_bytes=64, timeout=WAIT) as made:
        yield made


def test_a_fetch_ends_once():
    lock = threading.RLock()
    fetch = Fetch("a", 0, 4, True, 0, lock)
    with lock:
        fetch.move(BlockState.FETCHING)
        fetch.move(BlockState.FINISHED)
        for state in BlockState:
            with pytest.raises(RuntimeError, match=f"from FINISHED to {state.name}"):
                fetch.move(state)


def test_sixteen_readers_share_one_fetch(source, cache, background):
    gate = source.hold()
    reads = [background.submit(cache.read, "a", start, 1) for start in range(16)]
    eventually(lambda: cache.stats().misses == 16)
    gate.set()

    assert b"".join(read.result(WAIT) for read in reads) == bytes(range(16))
    assert source.fetches == [("a", 0, 16)]


def test_the_blocks_of_one_read_are_fetched_together_within_the_budget(source, cache, background):
    gate = source.hold()
    read = background.submit(cache.read, "a", 0, 256, file_size=256)
    source.wait_for_held(4)

    assert cache.stats().bytes_in_flight == 64
    assert len(source.fetches) == 4
    gate.set()
    assert read.result(WAIT) == source.files["a"]
    assert len(source.fetches) == 16


def test_a_fetch_error_reaches_only_the_reader_that_began_it(source, cache, background):
    source.failures = [error := ConnectionError("lost")]
    gate = source.hold()
    first = background.submit(cache.read, "a", 0, 4)
    source.wait_for_held()
    others = [background.submit(cache.read, "a", 0, 4) for _ in range(3)]
    eventually(lambda: cache.stats().misses == 4)
    gate.set()

    assert first.exception(WAIT) is error
    assert [read.result(WAIT) for read in others] == [bytes(range(4))] * 3
    assert len(source.fetches) == 2


def test_a_timeout_releases_the_room_and_drops_the_late_result(source):
    with BlockCache(source, block_size=16, max_bytes=16, timeout=0.05) as cache:
        gate = source.hold()
        with pytest.raises(FetchTimeout, match=r"0\.05 s for bytes 0-16 of 'a'"):
            cache.read("a", 0, 4)
        assert (cache.stats().bytes_in_flight, cache.stats().timeouts) == (0, 1)

        gate.set()
        workers = cache._fetcher.workers
        eventually(lambda: workers._spare == len(workers._threads))
        assert cache.stats().bytes_cached == 0


@pytest.mark.parametrize(
    "drop",
    [BlockCache.flush, lambda cache: cache.remove("a"), lambda cache: cache.validate("a", "new")],
    ids=["flush", "remove", "validate"],
)
def test_a_fetch_from_before_an_invalidation_serves_only_its_own_reader(source, cache, background, drop):
    cache.validate("a", "old")
    gate = source.hold()
    early = background.submit(cache.read, "a", 0, 2)
    source.wait_for_held()
    source.files["a"] = b"new" * 20
    drop(cache)
    source.pass_later_fetches()

    assert cache.read("a", 0, 3) == b"new"
    gate.set()
    assert early.result(WAIT) == b"\0\1"
    assert cache.read("a", 0, 3) == b"new"
    assert cache.stats().bytes_cached == 16


def test_a_failed_prefetch_reaches_no_reader(source, cache, background):
    source.failures = [ConnectionError()]
    gate = source.hold()
    cache.prefetch("a", 0, 16)
    source.wait_for_held()
    read = background.submit(cache.read, "a", 0, 4)
    eventually(lambda: cache.stats().misses == 1)
    gate.set()

    assert read.result(WAIT) == bytes(range(4))


def test_prefetches_leave_half_of_the_budget_to_readers(source, cache):
    gate = source.hold()
    cache.prefetch("a", 0, 256)
    cache.prefetch("b", 0, 256)
    source.wait_for_held(2)
    source.pass_later_fetches()

    assert cache.stats().bytes_in_flight == 32
    assert cache.read("b", 0, 32) == source.files["b"][:32]
    gate.set()


def test_hits_that_race_with_evictions_keep_the_books_right(source, cache, background):
    def read(seed):
        for start in random.Random(seed).choices(range(0, 80, 4), k=500):
            assert cache.read("a", start, 4) == source.files["a"][start : start + 4]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        list(background.map(read, range(4), timeout=WAIT))
    finally:
        sys.setswitchinterval(interval)

    stats = cache.stats()
    assert stats.hits + stats.misses == 2000
    assert stats.bytes_cached == 16 * (stats.fetches - stats.evictions) == 64


def test_a_fetcher_may_reuse_its_buffer():
    buffer = bytearray(4)

    def fetch(key, offset, size):
        buffer[:] = key * 4
        return buffer

    with BlockCache(fetch, block_size=4, max_bytes=64) as cache:
        assert [cache.read(key, 0, 4) for key in (b"a", b"b", b"a")] == [b"aaaa", b"bbbb", b"aaaa"]


def test_closing_wakes_a_waiting_reader(source, cache, background):
    source.hold()
    read = background.submit(cache.read, "a", 0, 4)
    source.wait_for_held()
    cache.close()

    with pytest.raises(ValueError, match="closed"):
        read.result(WAIT)
    with pytest.raises(ValueError, match="closed"):
        cache.read("a", 0, 4)


def test_a_dropped_cache_is_freed_and_its_threads_end(source):
    before = set(threading.enumerate())
    cache = BlockCache(source, block_size=16, max_bytes=64, max_staleness=1000)
    cache.read("a", 0, 64)
    threads, reference = set(threading.enumerate()) - before, weakref.ref(cache)
    del cache
    gc.collect()

    assert {thread.name for thread in threads} >= {"blockfs-fetch", "blockfs-prune"}
    eventually(lambda: reference() is None and not any(thread.is_alive() for thread in threads))


def test_bookkeeping_does_not_grow_with_the_files_seen():
    with BlockCache(lambda key, offset, size: b"", block_size=16, max_bytes=64) as cache:
        for key in range(2500):
            cache.validate(key, "version")
            cache.read(key, 0, 1)

        assert len(cache._table.files) < 1100
        assert len(cache._table._signatures) < 2200


@pytest.mark.parametrize(("offset", "size"), [(-1, 1), (0, -1), (0.0, 1), (0, None)])
def test_a_senseless_range_is_refused(source, cache, offset, size):
    with pytest.raises((TypeError, ValueError), match=r"offset|size"):
        cache.read("a", offset, size)
    assert not source.fetches


def test_neighbours_share_a_fetch_up_to_its_limit_and_around_what_is_cached(source):
    with BlockCache(source, block_size=16, max_bytes=1024, max_fetch_bytes=70) as cache:
        cache.read("a", 100, 1, file_size=250)
        assert cache.read("a", 1, 300, file_size=250) == source.files["a"][1:250]

    assert sorted(each[1:] for each in source.fetches) == [
        (0, 64),
        (64, 32),
        (96, 16),
        (112, 64),
        (176, 64),
        (240, 10),
    ]


def test_a_waiter_takes_over_only_what_a_failed_fetch_has_left_missing(source, background):
    source.failures = [ConnectionError()]
    with BlockCache(source, block_size=16, max_bytes=1024, max_fetch_bytes=64) as cache:
        gate = source.hold()
        cache.prefetch("a", 0, 64, file_size=256)
        source.wait_for_held()
        source.pass_later_fetches()
        read = background.submit(cache.read, "a", 8, 100, file_size=256)
        eventually(lambda: cache.stats().misses == 7)
        cache.remove("a")
        cache.read("a", 16, 1, file_size=256)
        gate.set()

        assert read.result(WAIT) == source.files["a"][8:108]
    assert sorted(each[1:] for each in source.fetches) == [(0, 16), (0, 64), (16, 16), (32, 32), (64, 48)]


def test_peek_gives_only_what_is_all_there(source, cache):
    cache.read("a", 0, 48)

    assert [cache.peek("a", *span) for span in [(3, 2), (3, 40), (3, 46), (48, 1)]] == [
        source.files["a"][3:5],
        source.files["a"][3:43],
        None,
        None,
    ]
    assert len(source.fetches) == 3


def test_threads_and_tasks_share_one_fetch(source, cache, background):
    async def read():
        return await asyncio.gather(*(cache.read_async("a", start, 1) for start in range(8)))

    gate = source.hold()
    tasks, thread = background.submit(asyncio.run, read()), background.submit(cache.read, "a", 8, 1)
    eventually(lambda: cache.stats().misses == 9)
    gate.set()

    assert b"".join([*tasks.result(WAIT), thread.result(WAIT)]) == bytes(range(9))
    assert source.fetches == [("a", 0, 16)]


def test_a_coroutine_that_fetches_is_cancelled_with_its_last_reader():
    began, cancelled = threading.Event(), threading.Event()

    async def fetch(key, offset, size):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def main():
        readers = [asyncio.create_task(cache.read_async("a", 0, 1)) for _ in range(2)]
        assert await asyncio.to_thread(began.wait, WAIT)
        for reader, in_flight in zip(readers, [16, 0], strict=True):
            reader.cancel()
            await asyncio.wait([reader])
            assert cache.stats().bytes_in_flight == in_flight

    with BlockCache(fetch, block_size=16) as cache:
        asyncio.run(main())
        assert cancelled.wait(WAIT)


class Passes:
    """Reads keys of whole blocks through a cache of 30, in reads that are smaller than a block."""

    def __init__(self, scan_resistant):
        self.cache = BlockCache(
            lambda key, offset, size: bytes(size), block_size=8, max_bytes=240, scan_resistant=scan_resistant
        )

    def fetches(self, key, blocks):
        before = self.cache.stats().fetches
        for offset in range(0, 8 * blocks, 4):
            self.cache.read(key, offset, 4)
        return self.cache.stats().fetches - before


@pytest.mark.parametrize(("scan_resistant", "fetched_again"), [(False, 33), (True, 13)])
def test_a_loop_that_does_not_fit(scan_resistant, fetched_again):
    passes = Passes(scan_resistant)

    assert [passes.fetches("loop", 33) for _ in range(4)] == [33, *[fetched_again] * 3]


def test_a_scan_spares_what_is_read_again_even_if_that_came_to_a_full_cache():
    passes = Passes(True)
    passes.fetches("earlier", 50)

    assert [
        passes.fetches(key, size) for key, size in [("hot", 8), ("hot", 8), ("scan", 99), ("hot", 8)]
    ] == [8, 0, 99, 0]


def test_what_is_fetched_ahead_of_a_scan_stays_until_it_is_read():
    cache = Passes(True).cache
    for offset in range(0, 800, 8):
        cache.prefetch("scan", offset, 64, file_size=800)
        eventually(lambda: not cache.stats().bytes_in_flight)
        cache.read("scan", offset, 8, file_size=800)

    assert cache.stats().fetches == 100


def test_a_new_working_set_takes_the_place_of_the_old():
    passes = Passes(True)
    for _ in range(3):
        passes.fetches("old", 25)

    assert [passes.fetches("new", 25) for _ in range(4)] == [25, 25, 0, 0]
