"""A block cache in front of any function that fetches ranges."""

from __future__ import annotations

import io
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

from blockfs._base import fork, loop, options
from blockfs._base.errors import BadReply, FetchTimeout
from blockfs._cache.memory.fetcher import Claim, Fetcher, FetchRange, Steps, inconsistent
from blockfs._cache.memory.table import BlockTable

_FETCHES_PER_READ = 16
_PRUNE_SECONDS = 1.0


@dataclass(frozen=True)
class CacheStats:
    """`hits` and `misses` count blocks that reads wanted; sharing another reader's fetch is a miss.

    `fetches` counts fetches begun, `evictions` blocks dropped to make room, and `timeouts` reads that raised
    FetchTimeout.
    """

    hits: int
    misses: int
    fetches: int
    bytes_cached: int
    bytes_in_flight: int
    evictions: int
    timeouts: int


class BlockCache:
    """Caches `fetch(key, offset, size) -> bytes` in aligned blocks, for any number of threads and tasks.

    All keys share `max_bytes`, which counts fetches in flight too. Once a block is more than `max_staleness`
    seconds old by `clock`, its key's blocks are dropped; with None that never happens. No reader waits more
    than `timeout` seconds of real time for a block.

    `fetch` runs on the cache's own threads. A coroutine function runs on fsspec's event loop instead, and is
    cancelled once its readers have gone. It may return its bytes as a list of pieces.

    Where a read gives `file_size`, neighbouring blocks share a fetch of up to `max_fetch_bytes`. The least
    recently used block goes first. With `scan_resistant`, two thirds of the budget are kept from scans and
    from loops that do not fit.

    If `block_size`, `max_bytes` or `max_staleness` is 0, or a block is larger than `max_bytes`, nothing is
    cached: each read is one fetch, still under the timeout.

    The limits are attributes, and `enabled` says whether anything is cached. None may be changed.
    """

    def __init__(
        self,
        fetch: FetchRange,
        *,
        block_size: int | str = 4 * options.MIB,
        max_bytes: int | str = options.DEFAULT_MAX_BYTES,
        max_staleness: float | None = None,
        timeout: float = options.DEFAULT_TIMEOUT,
        clock: Callable[[], float] = time.monotonic,
        max_fetch_bytes: int | str = 0,
        scan_resistant: bool = False,
    ) -> None:
        for name, function in (("fetch", fetch), ("clock", clock)):
            if not callable(function):
                raise TypeError(f"{name} must be callable, not {function!r}")
        self.block_size = size = options.byte_size("block_size", block_size)
        self.max_bytes = options.byte_size("max_bytes", max_bytes)
        self.max_staleness = (
            None if max_staleness is None else options.seconds("max_staleness", max_staleness)
        )
        self.timeout = options.seconds("timeout", timeout, zero=False)
        self.enabled = 0 < size <= self.max_bytes and self.max_staleness != 0
        most = min(options.byte_size("max_fetch_bytes", max_fetch_bytes), self.max_bytes)
        self.max_fetch_bytes = max(most - most % size, size) if self.enabled else 0
        self._clock = clock
        protected = self.max_bytes * 2 // 3 if scan_resistant else 0
        self._table = BlockTable(size, self.max_bytes, self.max_staleness, protected)
        self._fetcher = Fetcher(fetch, self._table, self.max_fetch_bytes, self.timeout, clock)
        self._pruner: _Pruner | None = None
        weakref.finalize(self, self._fetcher.workers.stop).atexit = False
        fork.watch(self)

    def read(self, key: Hashable, offset: int, size: int, *, file_size: int | None = None) -> bytes:
        """Up to `size` bytes at `offset`: fewer only at the end of the file.

        Given `file_size`, a short fetch is an error. Without it, a short block is taken for the end.
        """
        start, end, file_size = _checked(offset, size, file_size)
        if data := self.peek(key, start, end - start):
            return data
        if self._fetcher.is_async:
            loop.refuse_to_block()
        result = io.BytesIO()  # Unlike a join, it needs no second copy of a large read.
        with closing(self._read(result, key, start, end, file_size)) as waits:
            for wait in waits:
                wait.block()
        return result.getvalue()

    async def read_async(
        self, key: Hashable, offset: int, size: int, *, file_size: int | None = None
    ) -> bytes:
        """As `read`, for a task on any event loop."""
        start, end, file_size = _checked(offset, size, file_size)
        if data := self.peek(key, start, end - start):
            return data
        result = io.BytesIO()
        with closing(self._read(result, key, start, end, file_size)) as waits:
            for wait in waits:
                await wait.suspend()
        return result.getvalue()

    def peek(self, key: Hashable, offset: int, size: int) -> bytes | None:
        """The range if all of it is cached, and otherwise None. It never waits or fetches."""
        # It takes no lock: busy readers of one lock hand it and the GIL to and fro at every read.
        if (listed := self._table.files.get(key)) is None or size <= 0:
            return None
        step = self.block_size
        index, start = offset // step, offset % step
        end = start + size
        block = listed.get(index)
        if block is None or (self.max_staleness and self._table.is_stale(block, self._clock())):
            return None
        if end <= len(block.data):
            block.use(start)
            self._fetcher.hits += 1
            return block.data[start:end]
        blocks, count = [block], -(-end // step)
        while len(blocks) < count and len(block.data) == step and (block := listed.get(index + len(blocks))):
            blocks.append(block)
        end -= (count - 1) * step
        if len(blocks) < count or len(blocks[-1].data) < end:
            return None
        if self.max_staleness and any(self._table.is_stale(each, self._clock()) for each in blocks):
            return None
        first, *middle, last = blocks
        first.use(start)
        for each in blocks[1:]:
            each.use(0)
        self._fetcher.hits += count
        inside = [each.data for each in middle]
        return b"".join([memoryview(first.data)[start:], *inside, memoryview(last.data)[:end]])

    def prefetch(self, key: Hashable, offset: int, size: int, *, file_size: int | None = None) -> int:
        """Starts to fetch as much of a range as there is room for, and returns the offset where that ends.

        Its errors reach no reader.
        """
        start, end, file_size = _checked(offset, size, file_size)
        end = min(end, start + self.max_bytes // 2)
        self._keep_pruning()
        while self.enabled and start < end:
            if not self._fetcher.prefetch(claim := self._claim(key, start, end, file_size)):
                break
            start = sum(self._fetcher.span(claim))
        return start

    def validate(self, key: Hashable, signature: object) -> bool:
        """Notes the version of `key`. If that differs from the last one noted, drops its blocks: False."""
        hash(key)
        with self._fetcher.updating() as table:
            return table.validate(key, signature)

    def remove(self, key: Hashable) -> None:
        """Drops the blocks of `key`. Fetches in flight serve their present readers, and are not kept."""
        hash(key)
        with self._fetcher.updating() as table:
            table.remove(key)

    def flush(self) -> None:
        """Does what `remove` does, for every key."""
        with self._fetcher.updating() as table:
            table.reset()

    def stats(self) -> CacheStats:
        """The counts so far. It can be called after `close` too."""
        fetcher, table = self._fetcher, self._table
        with fetcher.lock:
            fetcher.abandon_overdue()
            return CacheStats(
                hits=fetcher.hits,
                misses=fetcher.misses,
                fetches=fetcher.fetches,
                bytes_cached=table.bytes_cached,
                bytes_in_flight=table.bytes_in_flight,
                evictions=table.evictions,
                timeouts=fetcher.timeouts,
            )

    def close(self) -> None:
        """Drops every block and ends the cache's threads. Waiting and later reads raise ValueError."""
        self._fetcher.close()
        if self._pruner:
            self._pruner.stop()
            self._pruner.join(self.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def _max_files(self) -> int:
        return self._table.max_entries

    def _first_missing(self, key: Hashable, span: range, file_size: int) -> range:
        """The first fetch that a read would start. It is empty if there is none."""
        claim = self._claim(key, span.start, span.stop, file_size)
        if not self._fetcher.first_missing(claim):
            return range(0)
        offset, length = self._fetcher.span(claim)
        return range(offset, offset + length + -length % self.block_size)  # The file may have grown.

    async def _adopt(self, key: Hashable, span: range, file_size: int, fetch: FetchRange) -> bool:
        """Has `fetch`, which reads on in a reply, fill whole blocks. False if no room comes soon.

        That reply holds a connection, which the fetches that hold the room may be waiting for.
        """
        self._keep_pruning()
        claim, patience = self._claim(key, span.start, span.stop, file_size), min(self.timeout / 8, 1.0)
        with suppress(FetchTimeout), closing(self._fetcher.adopt(claim, fetch, patience)) as waits:
            for wait in waits:
                await wait.suspend()
            return True
        return False

    def _cancel_unwanted(self, key: Hashable) -> None:
        self._fetcher.cancel_unwanted(key)

    def _read(
        self, result: io.BytesIO, key: Hashable, start: int, end: int, file_size: int | None
    ) -> Steps[None]:
        fetcher = self._fetcher
        if fetcher.closed:
            raise ValueError("the cache is closed")
        self._keep_pruning()
        window = min(_FETCHES_PER_READ, self.max_bytes // self.max_fetch_bytes) if self.enabled else 1
        claims: deque[Claim] = deque()
        try:
            while start < end or claims:
                while start < end and len(claims) < window:
                    claim = self._claim(key, start, end, file_size)
                    if not fetcher.claim(claim, needed=not claims):
                        if claims:
                            break
                        yield from fetcher.queue_for_room(claim)
                    claims.append(claim)
                    start = claim.end
                    if file_size is None and not claim.fetch and len(claim.blocks[0].data) < self.block_size:
                        end = start
                claim, claimed_end = claims[0], claims[0].end
                yield from fetcher.collect(claim)
                claims.popleft()
                if claim.end < claimed_end:
                    claims.appendleft(Claim(key, claim.end, claimed_end, file_size, claim.deadline))
                if self._copy(claim, result) < claim.end - claim.start:
                    if file_size is not None or (yield from self._any_has_bytes(claims)):
                        self.remove(key)
                        raise inconsistent(key)
                    break
        except FetchTimeout:
            with fetcher.lock:
                fetcher.timeouts += 1
            raise
        finally:
            for claim in claims:
                fetcher.release(claim)

    def _copy(self, claim: Claim, result: io.BytesIO) -> int:
        offset, copied = self._fetcher.span(claim)[0], 0
        for block in claim.blocks:
            copied += result.write(memoryview(block.data)[max(claim.start - offset, 0) : claim.end - offset])
            offset += self.block_size
        return copied

    def _any_has_bytes(self, past_the_end: deque[Claim]) -> Steps[bool]:
        for claim in past_the_end:
            try:
                yield from self._fetcher.collect(claim)
            except BadReply:
                return True
            except Exception:  # A store may well refuse a range that lies past the end.
                continue
            if claim.blocks[0].data:
                return True
        return False

    def _claim(self, key: Hashable, start: int, end: int, file_size: int | None) -> Claim:
        return Claim(key, start, end, file_size, time.monotonic() + self.timeout)

    def _keep_pruning(self) -> None:
        if self.max_staleness and self._pruner is None and self.enabled:
            with self._fetcher.lock:
                if self._pruner is None and not self._fetcher.closed:
                    pruner = _Pruner(self)
                    pruner.start()
                    self._pruner = pruner

    def _prune(self) -> None:
        with self._fetcher.updating() as table:
            table.prune(self._clock())

    def _after_fork(self) -> None:
        self._fetcher.after_fork()
        self._pruner = None


def _checked(offset: int, size: int, file_size: int | None) -> tuple[int, int, int | None]:
    """The start and end of a range within the file, and the file's size, as integers."""
    if type(offset) is not int or type(size) is not int or offset < 0 or size < 0:
        offset, size = options.count("offset", offset), options.count("size", size)
    if file_size is None:
        return offset, offset + size, None
    if type(file_size) is not int or file_size < 0:
        file_size = options.count("file_size", file_size)
    return offset, min(offset + size, file_size), file_size


class _Pruner(threading.Thread):
    """Frees stale blocks that nobody reads, until its cache is closed or collected."""

    def __init__(self, cache: BlockCache) -> None:
        super().__init__(name="blockfs-prune", daemon=True)
        self._running = running = threading.Lock()  # Not an Event, which a finaliser cannot safely set.
        running.acquire()
        self._prune = weakref.WeakMethod(cache._prune)
        self.stop = weakref.finalize(cache, running.release)

    def run(self) -> None:
        while not self._running.acquire(timeout=_PRUNE_SECONDS):
            if prune := self._prune():
                prune()
            del prune
