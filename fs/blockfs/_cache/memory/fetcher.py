"""Gets blocks for readers: one fetch a block, within the budget, and by a deadline.

A reader never fetches for itself, where nothing could stop its wait. It claims blocks, which starts a fetch
or joins one, and then collects them. Whoever finds a fetch overdue abandons it, so no timer is needed.
A reader reserves no room but that of the fetches it starts, which end without its help, so readers cannot
deadlock over the budget, however large their reads.

What may have to wait is a generator of `Wait`s, which a thread blocks on and a task awaits.
"""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from blockfs._base.blocks import cut
from blockfs._base.errors import BadReply, FetchTimeout
from blockfs._base.loop import Job, Outcome
from blockfs._base.workers import Workers
from blockfs._cache.memory.bandwidth import Bandwidth
from blockfs._cache.memory.block import Block, BlockState, Fetch, Signal, Wait
from blockfs._cache.memory.table import BlockTable

T = TypeVar("T")
Steps = Generator[Wait, None, T]
FetchRange = Callable[[Any, int, int], Any]

logger = logging.getLogger("blockfs")


@dataclass(slots=True)
class Claim:
    """A reader's wish for a range. Claiming cuts it back to blocks that are finished, or share one fetch."""

    key: Hashable
    start: int
    end: int
    file_size: int | None
    deadline: float
    blocks: Sequence[Block] = ()
    fetch: Fetch | None = None
    began_it: bool = False  # Then the reader is owed the error of the fetch.


class Fetcher:
    def __init__(
        self,
        fetch: FetchRange,
        table: BlockTable,
        max_fetch_bytes: int,
        timeout: float,
        clock: Callable[[], float],
    ) -> None:
        """With a `max_fetch_bytes` of 0, each claim is one fetch of its own range, which is not stored."""
        self._fetch = fetch
        self._caching = max_fetch_bytes > 0
        self._blocks_per_fetch = max_fetch_bytes // (table.block_size or 1)
        self._timeout = timeout
        self._clock = clock
        self._bandwidth = Bandwidth(timeout)
        self.is_async = inspect.iscoroutinefunction(fetch)
        self.table = table
        self.workers = Workers("blockfs-fetch")
        self.closed = False
        self.hits = self.misses = self.fetches = self.timeouts = 0
        self._make_lock()

    def _make_lock(self) -> None:
        # Guards the table, its fetches, the counters, the bandwidth and the queue; a hit alone does without
        # it. It is an RLock only because a Condition takes one back without being interruptible, where Ctrl-C
        # could leave a Lock unowned.
        self.lock = threading.RLock()
        self._queue: deque[Signal] = deque()  # Readers that wait for room, served in order.

    def after_fork(self) -> None:
        was_at_rest = self.lock.acquire(blocking=False)
        self._make_lock()
        table = self.table
        inherited, table.fetches, table.bytes_in_flight = table.fetches, set(), 0
        if was_at_rest:
            for fetch in inherited:
                table.remove(fetch.key)
        else:
            table.reset()

    @contextmanager
    def updating(self) -> Iterator[BlockTable]:
        """The table, locked, for a change that Ctrl-C could cut short on the caller's thread."""
        with self.lock:
            try:
                yield self.table
            except BaseException:
                self.table.reset()
                raise

    def claim(self, claim: Claim, *, needed: bool, turn: Signal | None = None, counted: bool = True) -> bool:
        """Finds blocks or starts their fetch. False if the budget is full, or the link unless `needed`."""
        with self.lock:
            if not self._find(claim) and not ((needed or self._link_has_room()) and self._start(claim, turn)):
                return False
            start = claim.start % (self.table.block_size or 1)
            for block in claim.blocks:
                block.use(start)
                start = 0
            if claim.fetch:
                claim.fetch.readers += 1
                self.misses += len(claim.blocks) * counted
            else:
                self.hits += len(claim.blocks) * counted
            return True

    def prefetch(self, claim: Claim) -> bool:
        """Starts a fetch that nobody waits for, if it leaves half of the budget to those who do."""
        with self.lock:
            if self._find(claim):
                return True
            self.abandon_overdue()
            modest = 2 * (self.table.bytes_in_flight + self.span(claim)[1]) <= self.table.max_bytes
            return modest and self._link_has_room() and self._start(claim)

    def adopt(self, claim: Claim, fetch: FetchRange, patience: float) -> Steps[None]:
        """Starts the claim's fetch with another function. It waits for room for no longer than `patience`."""

        def start(turn: Signal | None) -> bool:
            claim.deadline = time.monotonic() + self._timeout
            return self._start(claim, turn, fetch)

        with self.lock:
            if start(None):
                return
        yield from self._in_turn(claim, start, time.monotonic() + patience)

    def cancel_unwanted(self, key: Hashable) -> None:
        with self.lock:
            for fetch in [each for each in self.table.fetches if each.key == key and not each.readers]:
                self._fail(fetch, InterruptedError("nobody waits for this fetch"))

    def first_missing(self, claim: Claim) -> bool:
        """Cuts the claim back to its first blocks that are not listed. False if it has none."""
        end = claim.end
        with self.lock:
            while claim.start < end and self._find(claim):
                claim.start, claim.end = claim.end, end
        return claim.start < end

    def queue_for_room(self, claim: Claim, *, counted: bool = True) -> Steps[None]:
        return self._in_turn(
            claim, lambda turn: self.claim(claim, needed=True, turn=turn, counted=counted), claim.deadline
        )

    def _in_turn(self, claim: Claim, start: Callable[[Signal], bool], deadline: float) -> Steps[None]:
        turn = Signal(self.lock)
        try:
            with self.lock:
                self._queue.append(turn)
            while True:
                with self.lock:
                    soonest = deadline
                    if self._queue[0] is turn:
                        self.abandon_overdue()
                        soonest = min([soonest, *(fetch.deadline for fetch in self.table.fetches)])
                    if time.monotonic() >= deadline:
                        raise self._timed_out(claim.key, claim.start, claim.end, "room in the cache for ")
                    if start(turn):
                        return
                    wait = Wait(turn, turn.count, soonest)
                yield wait
        finally:
            with self.lock:
                if turn in self._queue:
                    self._queue.remove(turn)
                self._offer_room()

    def collect(self, claim: Claim) -> Steps[None]:
        """Ends when the claim's blocks have their data. It may have been cut back further by then."""
        while True:
            if not claim.blocks and not self.claim(claim, needed=True, counted=False):
                yield from self.queue_for_room(claim, counted=False)
            if (fetch := claim.fetch) is None:
                return
            if fetch.live:
                yield Wait(fetch.ended, 0, min(claim.deadline, fetch.deadline))
            if fetch.state is BlockState.FINISHED:
                return
            with self.lock:
                self.abandon_overdue()
                if fetch.error and claim.began_it:
                    raise fetch.error
                if time.monotonic() >= claim.deadline:
                    raise self._timed_out(claim.key, claim.start, claim.end)
                if fetch.error:  # It was another reader's. The first of its waiters to get here takes over.
                    claim.blocks, claim.fetch = (), None

    def release(self, claim: Claim) -> None:
        """For a reader that leaves early. The last to leave a fetch cancels it."""
        with self.lock:
            if fetch := claim.fetch:
                fetch.readers -= 1
                if fetch.cancel and not fetch.readers:
                    self._fail(fetch, InterruptedError("the readers of this fetch have left"))

    def abandon_overdue(self) -> None:
        now = time.monotonic()
        for fetch in [fetch for fetch in self.table.fetches if fetch.deadline <= now]:
            error = self._timed_out(fetch.key, fetch.offset, fetch.offset + fetch.length)
            logger.info("Abandoning a fetch: %s", error)
            self._bandwidth.timed_out()
            self._fail(fetch, error)

    def close(self) -> None:
        with self.updating() as table:
            self.closed = True
            for fetch in list(table.fetches):
                self._fail(fetch, ValueError("the cache was closed during the read"))
            table.reset()
            self._offer_room()
        self.workers.stop()
        self.workers.join()

    def span(self, claim: Claim) -> tuple[int, int]:
        """The offset and length of the whole blocks of a claim."""
        if not self._caching:
            return claim.start, claim.end - claim.start
        size = self.table.block_size
        offset, end = claim.start - claim.start % size, claim.end + -claim.end % size
        return offset, (end if claim.file_size is None else min(end, claim.file_size)) - offset

    def _link_has_room(self) -> bool:
        return self.table.bytes_in_flight < self._bandwidth.allowance

    def _offer_room(self) -> None:
        if self._queue:
            self._queue[0].notify_all()

    def _find(self, claim: Claim) -> bool:
        """Cuts the claim back to blocks that are alike, and says whether they are listed."""
        if self.closed:
            raise ValueError("the cache is closed")
        if not self._caching:
            return False
        if self.table.max_staleness is not None:
            now = self._clock()
            with self.updating() as table:
                table.prune(now)
        size, listed = self.table.block_size, self.table.files.get(claim.key, {})
        index = claim.start // size
        # Without the file's size, a short answer would not show which block ends it.
        stop = min((claim.end - 1) // size + 1, index + (self._blocks_per_fetch if claim.file_size else 1))
        blocks = []
        if first := listed.get(index):
            while index < stop and (block := listed.get(index)) and block.fetch is first.fetch:
                blocks.append(block)
                index += 1
            claim.blocks, claim.fetch, claim.began_it = blocks, first.fetch, False
        else:
            index = next((each for each in range(index, stop) if each in listed), stop)
        claim.end = min(claim.end, index * size)
        return bool(blocks)

    def _start(self, claim: Claim, turn: Signal | None = None, fetch: FetchRange | None = None) -> bool:
        offset, length = self.span(claim)
        if self._caching and (
            (self._queue and self._queue[0] is not turn) or not self.table.has_room(length)
        ):
            return False
        begun = Fetch(claim.key, offset, length, claim.file_size is not None, claim.deadline, self.lock)
        call = partial(fetch or self._fetch, claim.key, offset, length)
        on_end = partial(self._end, begun, self._bandwidth.mark())
        try:
            self.table.begin(begun, listed=self._caching)
            claim.blocks, claim.fetch, claim.began_it = begun.blocks, begun, True
            if self.is_async:
                begun.cancel = Job(call, on_end).cancel
            else:  # It may be abandoned while it queues for a thread.
                self.workers.start(lambda: begun.live and call(), on_end)
        except BaseException as error:
            self.table.reset()
            self._fail(begun, error)
            raise
        self.fetches += 1
        return True

    def _end(self, fetch: Fetch, mark: tuple[float, int], outcome: Outcome[Any]) -> None:
        if not fetch.live:
            return
        try:
            pieces = _as_blocks(
                outcome.result(), fetch, self.table.block_size * self._caching or fetch.length
            )
            with self.lock:
                if not fetch.live:
                    return
                length = sum(map(len, pieces))
                if not fetch.exact and self.table.contradicts(fetch.blocks[0], length):
                    self.table.remove(fetch.key)
                    raise inconsistent(fetch.key)
                self.table.finish(fetch, pieces, self._clock())
                self._bandwidth.arrived(mark, length)
                self._offer_room()
        except BaseException as error:  # KeyboardInterrupt too: waiters must not be stranded.
            logger.debug("Fetching %r at %d failed: %r", fetch.key, fetch.offset, error)
            if isinstance(error, FetchTimeout):
                self._bandwidth.timed_out()
            self._fail(fetch, error)

    def _fail(self, fetch: Fetch, error: BaseException) -> None:
        with self.updating() as table:
            if fetch.cancel:
                fetch.cancel()
            table.fail(fetch, error)
            self._offer_room()

    def _timed_out(self, key: Hashable, start: int, end: int, what: str = "") -> FetchTimeout:
        return FetchTimeout(f"waited {self._timeout:g} s for {what}bytes {start}-{end} of {key!r}")


def inconsistent(key: Hashable) -> BadReply:
    return BadReply(f"the blocks of {key!r} disagree on where it ends: it changed, or a fetch was cut short")


def _as_blocks(result: Any, fetch: Fetch, block_size: int) -> list[bytes]:
    if type(result) is not list:
        # A copy, unless it is bytes already: the fetcher might reuse its buffer.
        result = cut(result if type(result) is bytes else memoryview(result).tobytes(), block_size)
    elif any(len(block) != block_size for block in result[:-1]) or not all(result):
        result = cut(b"".join(result), block_size)
    length = sum(map(len, result))
    if length > fetch.length or (fetch.exact and length < fetch.length):
        raise BadReply(f"asked for {fetch.length} bytes at {fetch.offset} of {fetch.key!r}, got {length}")
    return list(map(bytes, result))
