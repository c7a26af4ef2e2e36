"""Threads for calls that may never return."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable

from blockfs import _fork

MAX_THREADS = 256
_IDLE_SECONDS = 2.0
_JOIN_SECONDS = 0.5


class Workers:
    """A pool that grows on demand and shrinks to nothing when idle.

    Unlike those of a ThreadPoolExecutor, its threads are daemons, so a stuck call cannot hold up the
    interpreter's exit. An idle thread refers to no job, and so keeps no job's owner alive. Past
    MAX_THREADS, jobs queue. A job must not raise.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._after_fork()
        _fork.watch(self)

    def _after_fork(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards _threads and _spare.
        self._threads: set[threading.Thread] = set()
        self._spare = 0  # Idle threads less queued jobs.

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._spare <= 0 and len(self._threads) < MAX_THREADS:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
                self._spare += 1
            self._spare -= 1
            self._jobs.put(job)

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
