"""The threads of a parallel device.

- A round is one task for each thread, and starts only when the last has finished on them all. Otherwise a
  collective of a cancelled round could meet one of the next, and mix their values.
- The first failure of a round cancels its other tasks, and is the one reported. The caller still waits for
  them all, so nothing of a round runs after its error has been raised.
- An idle thread holds nothing of its last round, and so nothing of the context.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from reference_runtime._core.cancellation import CancellationManager, on_cancel
from reference_runtime._core.errors import (
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    attributed,
    detached,
)
from reference_runtime._execution.progress import Progress


class _Round:
    def __init__(self, task: Callable[[int], Any], size: int) -> None:
        self.task = task
        self.results: list[Any] = [None] * size
        self.unstarted = set(range(size))
        self.unfinished = size
        self.finished: SimpleQueue[None] = SimpleQueue()
        self.error: Error | None = None
        self.manager = CancellationManager()

    def wait(self, timeout: float) -> bool:
        with suppress(Empty):
            self.finished.get(timeout=timeout)
            return True
        return False


class ComponentThreads:
    def __init__(self, name: str, size: int, stall_timeout: float) -> None:
        self._name = name
        self._progress = Progress(stall_timeout)
        self._lock = threading.RLock()  # guards the queue, `_stopping`, and each round's progress and error
        self._changed = threading.Condition(self._lock)
        self._rounds: deque[_Round] = deque()
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._serve, args=[index], name=f"rr-component-{index}", daemon=True)
            for index in range(size)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def _check_caller(self) -> None:
        """Refuse one who would wait for the threads for ever."""
        if threading.current_thread() in self._threads:
            raise InvalidArgumentError(f"a component of {self._name} cannot run an op on that device itself")
        if self._progress.forked:
            raise FailedPreconditionError(f"{self._name} did not survive a fork; make a new context")

    def run(self, task: Callable[[int], Any]) -> list[Any]:
        """`task(index)` on every thread at once."""
        self._check_caller()
        round = _Round(task, len(self._threads))
        try:
            with on_cancel(round.manager.cancel):
                with self._lock:
                    if self._stopping:
                        raise FailedPreconditionError(f"{self._name} is closed")
                    self._rounds.append(round)
                    self._changed.notify_all()
                if not self._progress.wait(round.wait):
                    raise round.error or DeadlineExceededError(
                        f"{self._name} has finished no op for {self._progress.stall_timeout:g} s; "
                        "if one kernel waits that long, raise the context's timeout"
                    )
        except BaseException:  # Ctrl-C too: free the threads for the next round
            round.manager.cancel()
            raise
        # A thread may hold the round a moment longer, and must not keep its inputs or outputs alive.
        results = round.results
        del round.task, round.results
        if round.error is not None:
            raise detached(round.error)
        return results

    def stop(self) -> None:
        """Have the threads end after the queued rounds."""
        with self._lock:
            self._stopping = True
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        self._progress.wait(self._join, closing_since=time.monotonic())

    def _join(self, timeout: float) -> bool:
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout)
                if thread.is_alive():
                    return False
        return True

    def _serve(self, index: int) -> None:
        self._progress.enter()
        rounds = self._rounds
        while True:
            with self._lock:
                self._changed.wait_for(lambda: index in rounds[0].unstarted if rounds else self._stopping)
                if not rounds:
                    return
                rounds[0].unstarted.remove(index)
            self._take_part(rounds[0], index)

    def _take_part(self, round: _Round, index: int) -> None:
        try:
            with round.manager.scope():
                round.results[index] = round.task(index)
        except BaseException as error:  # the thread must outlive it
            with self._lock:
                round.error = round.error or detached(attributed(error, f"component {index} of {self._name}"))
            round.manager.cancel()
        self._progress.step()
        with self._lock:
            round.unfinished -= 1
            if not round.unfinished:
                self._rounds.popleft().finished.put(None)
                if self._rounds or self._stopping:
                    self._changed.notify_all()
