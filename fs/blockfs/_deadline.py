"""Runs a call elsewhere, so that its caller can stop waiting for it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeVar

from blockfs._errors import FetchTimeout
from blockfs._workers import Workers

T = TypeVar("T")


class Deadline:
    """When a call's caller gives up. A call of many steps renews it after each."""

    def __init__(self, timeout: float, what: str) -> None:
        self._timeout = timeout
        self._what = what
        self._end = time.monotonic() + timeout
        self._abandoned = False

    def left(self) -> float:
        return 0.0 if self._abandoned else max(self._end - time.monotonic(), 0.0)

    def renew(self) -> None:
        """Notes progress. It raises if the caller has gone, so that an abandoned call takes no more steps."""
        if not self.left():
            raise self._error()
        self._end = time.monotonic() + self._timeout

    def wait(self, future: concurrent.futures.Future[T]) -> T:
        try:
            while not concurrent.futures.wait([future], self.left()).done:
                if not self.left():
                    raise self._error()
        except BaseException:
            self._abandoned = True
            future.cancel()
            raise
        return future.result()

    def _error(self) -> FetchTimeout:
        return FetchTimeout(f"waited {self._timeout:g} s for {self._what}")


current: ContextVar[Deadline] = ContextVar("blockfs deadline")


def on_loop(loop: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[T]], deadline: Deadline) -> T:
    """At the deadline the call is cancelled."""
    if asyncio._get_running_loop() is loop:
        raise RuntimeError("blockfs cannot be called on fsspec's own event loop: use asyncio.to_thread")

    async def run() -> T:
        current.set(deadline)
        return await call()

    return deadline.wait(asyncio.run_coroutine_threadsafe(run(), loop))


def on_thread(workers: Workers, call: Callable[[], T], deadline: Deadline) -> T:
    """At the deadline the call is abandoned: nothing can stop it but its own next `renew`."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            token = current.set(deadline)
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            finally:
                current.reset(token)

    workers.submit(run)
    return deadline.wait(future)
