"""Blocks, the fetches that fill them, and waiting for those. There is no I/O here.

Invariants:

1. A fetch moves only along TRANSITIONS, and a block's data never changes once it is there.
2. A block has a fetch until it has data. The late result of an abandoned fetch is dropped.
3. Leaving FETCHING wakes every waiter, thread or task, and every wait has a deadline.
4. An error is kept on its fetch, for the reader that began it. The cache does not remember it.
5. The cache has one lock, so there is no order to get wrong. It is released during a wait, and never held
   during a fetch.
"""

from __future__ import annotations

import asyncio
import enum
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from blockfs._base.loop import wake

tick = itertools.count(1).__next__  # Orders the uses of blocks.


class BlockState(enum.Enum):
    """The life of a block: CREATED, FETCHING, then FINISHED or ERROR. After ERROR, a reader starts anew."""

    CREATED = enum.auto()
    FETCHING = enum.auto()
    FINISHED = enum.auto()
    ERROR = enum.auto()


TRANSITIONS = {
    BlockState.CREATED: {BlockState.FETCHING},
    BlockState.FETCHING: {BlockState.FINISHED, BlockState.ERROR},
    BlockState.ERROR: set(),
    BlockState.FINISHED: set(),
}


class Signal:
    """A condition variable on which tasks can wait too. `count` tells a waiter what it has missed."""

    def __init__(self, lock: threading.RLock) -> None:
        self.count = 0
        self.condition = threading.Condition(lock)
        self.futures: set[asyncio.Future[None]] = set()

    def notify_all(self) -> None:
        """The caller holds the lock."""
        self.count += 1
        self.condition.notify_all()
        for future in self.futures:
            wake(future)


class Wait(NamedTuple):
    """A wait until the signal's count is no longer `seen`, or until `deadline`."""

    signal: Signal
    seen: int
    deadline: float

    def block(self) -> None:
        signal = self.signal
        with signal.condition:
            signal.condition.wait_for(lambda: signal.count != self.seen, self.deadline - time.monotonic())

    async def suspend(self) -> None:
        signal, loop = self.signal, asyncio.get_running_loop()
        future = loop.create_future()
        with signal.condition:
            if signal.count != self.seen:
                return
            signal.futures.add(future)
        timer = loop.call_later(self.deadline - time.monotonic(), wake, future)
        try:
            await future
        finally:
            timer.cancel()
            with signal.condition:
                signal.futures.discard(future)


class Block:
    __slots__ = (
        "added_at",
        "data",
        "fetch",
        "finished_at",
        "index",
        "key",
        "queued",
        "read_from",
        "reused",
        "used",
    )

    def __init__(self, key: Hashable, index: int, fetch: Fetch) -> None:
        self.key = key
        self.index = index
        self.fetch: Fetch | None = fetch
        self.data = b""
        self.finished_at = 0.0
        self.added_at = 0  # How many bytes had entered the cache before it.
        self.read_from = -1  # Where in the block the last read began.
        # Ticks: of the last use, of the one before bytes were last read again, and of its place in a queue.
        self.used = self.reused = self.queued = 0

    def use(self, start: int) -> None:
        """It needs no lock: a race can only spoil the choice of what to evict."""
        if start <= self.read_from:  # A reader that moves on through a block reads it only once.
            self.reused = self.used
        self.read_from, self.used = start, tick()


class Fetch:
    """One attempt at neighbouring blocks. If `exact`, too few bytes are an error, and not the file's end."""

    def __init__(
        self, key: Hashable, offset: int, length: int, exact: bool, deadline: float, lock: threading.RLock
    ) -> None:
        self.key, self.offset, self.length = key, offset, length
        self.exact, self.deadline = exact, deadline
        self.state = BlockState.CREATED
        self.blocks: list[Block] = []
        self.error: BaseException | None = None
        self.readers = 0
        self.cancel: Callable[[], object] | None = None  # A thread cannot be cancelled.
        self.ended = Signal(lock)

    @property
    def live(self) -> bool:
        return self.state is BlockState.FETCHING

    def move(self, state: BlockState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a block cannot go from {self.state.name} to {state.name}")
        self.state = state
        if not self.live:
            self.blocks, self.cancel = [], None
            self.ended.notify_all()
