"""All requests are made on fsspec's event loop. These are the ways to get there, and to work side by side.

With one loop, a store has one client and one pool of connections, whichever threads and loops call it, and
no download depends on a loop that its owner may block or close.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from fsspec.asyn import get_loop

from blockfs._base.errors import FetchTimeout

T = TypeVar("T")
R = TypeVar("R")

CLEANUP_SECONDS = 1.0  # How long one who was interrupted waits for the work to be wound up.
_LEAST_PATIENCE = 5.0
_FIRST_AT_ONCE, _MOST_AT_ONCE = 16, 128
_QUICK_SECONDS = 1.0
_tasks: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


class Outcome(Generic[T]):
    """What a call returned or raised."""

    value: T
    error: BaseException | None = None

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self.value


class Job(Outcome[T]):
    """A coroutine on the loop, in the context of the thread that started it.

    It always takes its first step, so its `finally` blocks always run. Then `on_end` is called, on the loop.
    """

    def __init__(self, call: Callable[[], Awaitable[T]], on_end: Callable[[Outcome[T]], object]) -> None:
        self._loop = get_loop()
        self._task: asyncio.Task[None] | None = None
        self.has_ended = False
        if is_running():
            self._start(call, on_end)
        else:
            self._loop.call_soon_threadsafe(self._start, call, on_end)

    def cancel(self) -> None:
        """It comes two turns of the loop later, and so after the first step."""
        self._loop.call_soon_threadsafe(self._loop.call_soon, lambda: self._task and self._task.cancel())

    def _start(self, call: Callable[[], Awaitable[T]], on_end: Callable[[Outcome[T]], object]) -> None:
        self._task = self._loop.create_task(self._run(call, on_end))
        _tasks.add(self._task)

    async def _run(self, call: Callable[[], Awaitable[T]], on_end: Callable[[Outcome[T]], object]) -> None:
        try:
            self.value = await call()
        except GeneratorExit:
            raise
        except BaseException as error:  # A KeyboardInterrupt that left a task would stop the loop.
            self.error = error
        _tasks.discard(self._task)
        self._task, self.has_ended = None, True
        on_end(self)


def is_running() -> bool:
    """Whether the caller is on the loop."""
    return asyncio._get_running_loop() is get_loop()


def refuse_to_block() -> None:
    if is_running():
        raise RuntimeError(
            "a synchronous call of blockfs would block fsspec's own event loop: "
            "await its coroutine, such as _cat_file, or use asyncio.to_thread"
        )


def run(call: Callable[[], Awaitable[T]], timeout: float) -> T:
    """Waits for a coroutine whose steps have deadlines. Ctrl-C cancels it."""
    refuse_to_block()
    ended = threading.Lock()
    ended.acquire()
    job = Job(call, lambda _: ended.release())
    patience = max(timeout, _LEAST_PATIENCE)
    try:
        while not ended.acquire(timeout=patience):  # Those deadlines hold only while the loop turns.
            turned = threading.Event()
            get_loop().call_soon_threadsafe(turned.set)
            if not turned.wait(patience):
                raise FetchTimeout(f"waited {patience:g} s for fsspec's event loop, which something blocks")
    except BaseException:
        job.cancel()
        ended.acquire(timeout=CLEANUP_SECONDS)
        raise
    return job.result()


async def on_loop(call: Callable[[], Awaitable[T]]) -> T:
    """Awaits a coroutine on the loop, from any loop. Cancelling the caller cancels it."""
    if is_running():
        return await call()
    ended = asyncio.get_running_loop().create_future()
    job = Job(call, lambda _: wake(ended))
    try:
        await ended
    except asyncio.CancelledError:
        job.cancel()
        ended = asyncio.get_running_loop().create_future()
        if not job.has_ended:
            await asyncio.wait([ended], timeout=CLEANUP_SECONDS)
        raise
    return job.result()


def wake(future: asyncio.Future[None]) -> None:
    """Ends the wait for a future, from any thread."""
    if future.get_loop() is not asyncio._get_running_loop():
        with contextlib.suppress(RuntimeError):  # Its loop has been closed.
            future.get_loop().call_soon_threadsafe(wake, future)
    elif not future.done():
        future.set_result(None)


async def side_by_side(
    work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int | None = None
) -> list[R]:
    """Results in order. After a failure no more work starts, and what has started is waited for.

    By default it starts with a few items at once, and takes on more only while they end quickly. Many large
    transfers on a slow link would starve one another past their deadlines.
    """
    if len(items) <= 1:
        return [await work(item) for item in items]
    most = len(items) if at_once and at_once < 0 else at_once or _MOST_AT_ONCE  # As fsspec's `batch_size`.
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    runners: list[asyncio.Task[None]] = []

    def add_runners(count: int) -> None:
        count = min(count, most - len(runners), len(waiting))
        runners.extend(asyncio.create_task(run_items()) for _ in range(count))

    async def run_items() -> None:
        while waiting and not errors:
            place, item = waiting.popleft()
            began = time.monotonic()
            try:
                results[place] = await work(item)
            except (Exception, KeyboardInterrupt, SystemExit) as error:
                errors[place] = error
            if time.monotonic() - began < _QUICK_SECONDS:
                add_runners(7)

    add_runners(most if at_once else _FIRST_AT_ONCE)
    try:
        for runner in runners:  # The list grows meanwhile.
            await asyncio.wait([runner])
            runner.result()
    except asyncio.CancelledError:
        waiting.clear()
        for runner in runners:
            runner.cancel()
        await asyncio.wait(runners)
        raise
    if errors:
        raise errors[min(errors)]
    return results
