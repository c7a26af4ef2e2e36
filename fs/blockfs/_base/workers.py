"""Threads for calls that may never return."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from blockfs._base import fork
from blockfs._base.loop import Outcome, wake

T = TypeVar("T")

_IDLE_SECONDS = 2.0
_JOIN_SECONDS = 0.5


class Workers:
    """A pool that grows on demand and shrinks to nothing when idle.

    Unlike those of a ThreadPoolExecutor, its threads are daemons, so a stuck call cannot hold up the
    interpreter's exit. An idle thread refers to no job, and so keeps no job's owner alive. Past
    `most` threads, jobs queue.
    """

    def __init__(self, name: str, most: int = 256) -> None:
        self._name, self._most = name, most
        self._after_fork()
        fork.watch(self)

    def _after_fork(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards _threads and _spare.
        self._threads: set[threading.Thread] = set()
        self._spare = 0  # Idle threads less queued jobs.

    def start(self, call: Callable[[], T], on_end: Callable[[Outcome[T]], object]) -> None:
        """Calls both on one of the threads."""

        def job() -> None:
            outcome: Outcome[T] = Outcome()
            try:
                outcome.value = call()
            except BaseException as error:
                outcome.error = error
            on_end(outcome)

        self._submit(job)

    async def run(self, call: Callable[[], T]) -> T:
        """As `asyncio.to_thread`. If the caller is cancelled, a call that has begun runs on."""
        ended, outcomes = asyncio.get_running_loop().create_future(), []

        def unless_cancelled() -> T:
            if ended.cancelled():
                raise asyncio.CancelledError
            return call()

        def on_end(outcome: Outcome[T]) -> None:
            outcomes.append(outcome)
            wake(ended)

        self.start(partial(copy_context().run, unless_cancelled), on_end)
        await ended
        return outcomes.pop().result()

    def stop(self) -> None:
        """Tells the threads to end. It takes no lock, so a finaliser may call it."""
        self._jobs.put(None)

    def join(self) -> None:
        """Waits a moment for stopped threads. One that is stuck in a job ends when that returns."""
        deadline = time.monotonic() + _JOIN_SECONDS
        with self._lock:
            threads = self._threads - {threading.current_thread()}
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._spare <= 0 and len(self._threads) < self._most:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
                self._spare += 1
            self._spare -= 1
            self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._threads.discard(threading.current_thread())
                        return
                continue
            if job is None:
                self.stop()  # Passes the word on to the next thread.
                return
            job()
            del job
            with self._lock:
                self._spare += 1


in_thread = Workers("blockfs-local").run  # For the local disk, and other work that would hold up the loop.
