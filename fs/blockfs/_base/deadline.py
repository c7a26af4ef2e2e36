"""The limit on one step of a call."""

from __future__ import annotations

import asyncio
import time
from contextvars import ContextVar
from typing import Self

from blockfs._base.errors import FetchTimeout

_CANCEL_AGAIN_SECONDS = 0.1


class Deadline:
    """A block of a coroutine that raises FetchTimeout once it has gone `timeout` seconds without progress.

    Unlike `asyncio.timeout`, it goes on cancelling a library that has swallowed the first cancellation, and a
    thread that works for the block can see it and renew it.
    """

    def __init__(self, timeout: float, what: str) -> None:
        self._timeout = timeout
        self._what = what
        self._end = time.monotonic() + timeout
        self._cancellations = 0

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0.0) if self._active else 0.0

    def renew(self) -> None:
        """Notes progress. It raises if the caller has gone, so that a thread takes no more steps for it."""
        if not self.left():
            raise self.error()
        self._end = time.monotonic() + self._timeout

    def error(self) -> FetchTimeout:
        return FetchTimeout(f"waited {self._timeout:g} s for {self._what}")

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._cancelled_before, self._active = task, task.cancelling(), True
        self._timer = task.get_loop().call_later(self._timeout, self._check)
        self._token = current.set(self)
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        self._active = False
        if error_type is GeneratorExit:  # The collector closes a coroutine in some other context.
            return
        self._timer.cancel()
        current.reset(self._token)
        for _ in range(self._cancellations):
            self._task.uncancel()
        only_by_us = self._cancellations and self._task.cancelling() <= self._cancelled_before
        if only_by_us and error_type is asyncio.CancelledError:
            raise self.error() from None

    def _check(self) -> None:
        if not (left := self.left()):
            self._cancellations += 1
            self._task.cancel()
        self._timer = self._task.get_loop().call_later(left or _CANCEL_AGAIN_SECONDS, self._check)


current: ContextVar[Deadline] = ContextVar("blockfs deadline")
