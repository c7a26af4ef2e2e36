"""The two ways to wait. Each ends at a deadline, on cancellation and on Ctrl-C, and then holds no lock."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from reference_runtime._core.cancellation import is_cancelled, on_cancel
from reference_runtime._core.errors import CancelledError, DeadlineExceededError

_GRACE = 10.0


def stall_timeout(timeout: float) -> float:
    """How long to wait for a thread that runs ops: long enough for an op's own deadline to come first."""
    return min(timeout + _GRACE, threading.TIMEOUT_MAX)


class Latch:
    """An event that is set once. Unlike `threading.Event` it costs next to nothing until someone waits."""

    __slots__ = ("_waiters", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._waiters: list[SimpleQueue[None]] = []

    def set(self) -> None:
        self.is_set = True
        for waiter in self._waiters:
            waiter.put(None)

    def wait(self, timeout: float) -> bool:
        """Whether it was set in time."""
        if not self.is_set:
            waiter: SimpleQueue[None] = SimpleQueue()
            self._waiters.append(waiter)  # before looking again, so that `set` sees it or was seen
            if not self.is_set:
                with on_cancel(lambda: waiter.put(None)), suppress(Empty):
                    waiter.get(timeout=timeout)
        if not self.is_set and is_cancelled():
            raise CancelledError("the wait for an earlier op was cancelled")
        return self.is_set


ALREADY = Latch()
ALREADY.set()


class Monitor:
    """A lock and its condition, for state that ops wait on. Closing it cancels every wait, now and later."""

    def __init__(self) -> None:
        # Used directly: Ctrl-C can land inside a Condition's own `__enter__`, and leave the lock held.
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._closed = False

    def notify(self) -> None:
        with self.lock:
            self._changed.notify_all()

    def wait_until(self, ready: Callable[[], object], timeout: float, what: Callable[[], str]) -> None:
        """The caller holds the lock."""
        with on_cancel(self.notify):
            self._changed.wait_for(lambda: ready() or self._closed or is_cancelled(), timeout)
        if ready():
            return
        if self._closed:
            raise CancelledError(f"the context was closed while waiting for {what()}")
        if is_cancelled():
            raise CancelledError(f"cancelled while waiting for {what()}")
        raise DeadlineExceededError(f"waited {timeout:g} s for {what()}")

    def close(self) -> None:
        self._closed = True
        self.notify()
