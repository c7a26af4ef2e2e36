"""What a connection has yet to write, in order. Any thread adds to it, and one takes from it."""

from __future__ import annotations

import time
import weakref
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from reference_runtime._cluster.wire.messages import Answer, Item, Ping, Request
from reference_runtime._core.waiting import Latch

_MAX_BATCH = 256


class Call(Latch):
    """A question that was asked, or a place in the queue."""

    __slots__ = ("answer", "id", "posted", "probe", "started", "waits")

    def __init__(self, id: int, posted: int, waits: bool = False) -> None:
        Latch.__init__(self)
        self.id = id
        self.posted = posted  # how many notices went before it
        self.waits = waits
        self.started = time.monotonic()
        self.probe = False
        """Whether a heartbeat will do for an answer."""
        self.answer: Answer | None = None


class _Release(weakref.ref[object]):
    """It joins the queue when its object is collected."""

    __slots__ = ("id", "wakeup")

    wakeup: weakref.ref[object]
    id: int


class SendQueue:
    def __init__(self) -> None:
        self._items: deque[Item | Call | _Release] = deque()
        self._releases: dict[int, _Release] = {}  # a reference calls back only while it lives
        self._released = False  # whether one was written after the last ping
        self._wakeups = SimpleQueue[object]()
        self._closed = False

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item | Call) -> None:
        if not self._closed:
            self._items.append(item)
            self._wakeups.put(None)

    def release_after(self, owner: object, id: int) -> None:
        """Put the number once `owner` is collected.

        The callbacks are built-in methods: Python discards a Ctrl-C that lands in a finalizer's own code.
        """
        if not self._closed:
            release = _Release(owner, self._items.append)
            release.id = id
            release.wakeup = weakref.ref(owner, self._wakeups.put)
            self._releases[id] = release

    @property
    def releasing(self) -> bool:
        """Whether there are releases that no ping follows yet."""
        for item in reversed(self._items.copy()):
            if type(item) is _Release or _is_ping(item):
                return type(item) is _Release
        return self._released

    def take(self) -> tuple[list[Item], Call | None]:
        """A batch, and the call that marks its end, if one does."""
        items = self._items
        batch: list[Item] = []
        while items and len(batch) < _MAX_BATCH:
            item = items[0]  # it stays until `releasing` can do without it
            if isinstance(item, Call):
                items.popleft()
                return batch, item
            if isinstance(item, _Release):
                self._released, item = True, item.id
                self._releases.pop(item, None)
            elif _is_ping(item):
                self._released = False
            batch.append(item)
            items.popleft()
        return batch, None

    def wait(self, timeout: float) -> None:
        """Until there may be something to take."""
        while not self._wakeups.empty():
            self._wakeups.get_nowait()
        if not self._items and not self._closed:
            with suppress(Empty):
                self._wakeups.get(timeout=timeout)

    def close(self) -> None:
        """Accept no more, and end the wait."""
        self._closed = True
        self._releases.clear()
        self._wakeups.put(None)

    def clear(self) -> None:
        self._items.clear()


def _is_ping(item: object) -> bool:
    return type(item) is Request and type(item.question) is Ping
