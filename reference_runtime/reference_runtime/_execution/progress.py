"""Waiting for threads that run ops. Much work is no fault, so the deadline counts from their last op.

A wait for a result also lasts while they compute, or a worker does for them. Closing needs no result, and
gives no one op that long.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_CHECKS = 8  # of the threads' processor time, within one `stall_timeout`
_LEAST_WORK = 0.01  # the share of a processor that tells computing from polling


class Progress:
    """That of an executor's thread, or of all the threads of a parallel device."""

    def __init__(self, stall_timeout: float) -> None:
        self.stall_timeout = stall_timeout
        self._process = os.getpid()
        self._finished = self._busy = self._used = 0.0
        self._clocks: list[int] = []
        self._awaited: list[Progress] = []  # whom these threads are waiting for, whose ops count as theirs

    @property
    def forked(self) -> bool:
        """Not by `Thread.is_alive`: Ctrl-C inside that can mark a live thread as dead for good."""
        return os.getpid() != self._process

    def enter(self) -> None:
        """The calling thread is one of them."""
        on_thread.progress = self
        with suppress(AttributeError, OSError):  # not every system has it
            self._clocks.append(time.pthread_getcpuclockid(threading.get_ident()))

    def step(self) -> None:
        self._finished = time.monotonic()

    def awaiting_worker(self, finished: float) -> None:
        """One of them waits for a worker that is not silent, and that finished its last op at that time."""
        self._finished, self._busy = max(self._finished, finished), time.monotonic()

    def wait(self, finished: Callable[[float], bool], closing_since: float | None = None) -> bool:
        """Repeat `finished(timeout)` until true. False after `stall_timeout` with no progress."""
        waiter, since = on_thread.progress or Progress(0), closing_since or time.monotonic()
        left = 0.0 if closing_since else self.stall_timeout
        try:
            waiter._awaited.append(self)
            while not finished(min(left, self.stall_timeout / _CHECKS)):
                now = time.monotonic()  # first, so that an op which finishes meanwhile counts
                signs = (each._finished if closing_since else each._active(now) for each in self._reached())
                left = max(since, *signs) + self.stall_timeout - now
                if left <= 0:
                    return False
            return True
        finally:
            waiter.step()
            if self in waiter._awaited:
                waiter._awaited.remove(self)

    def _reached(self) -> list[Progress]:
        reached = [self]
        for each in reached:
            reached += set(each._awaited).difference(reached)
        return reached

    def _active(self, now: float) -> float:
        """When they last finished an op, or were seen at work on one."""
        with suppress(OSError):  # a thread has ended
            used = sum(map(time.clock_gettime, self._clocks)) if self._clocks else 0.0
            if used - self._used > self.stall_timeout * _LEAST_WORK:
                self._used, self._busy = used, now
        return max(self._finished, self._busy)


class _OnThread(threading.local):
    progress: Progress | None = None


on_thread = _OnThread()
"""The calling thread's progress, if it is one that others wait for."""
