"""Runs the parts of one call side by side, in a way that Ctrl-C can end."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16
_interruption: ContextVar[threading.Event | None] = ContextVar("blockfs interruption", default=None)


def stop_if_interrupted() -> None:
    """Called between steps, so that a part does not run on once its caller has gone."""
    if (interruption := _interruption.get()) and interruption.is_set():
        raise InterruptedError("the call that this is part of was interrupted")


def side_by_side(work: Callable[[T], R], items: Sequence[T], at_once: int | None = None) -> list[R]:
    """Results in order. After a failure no more work starts, and what has started is waited for.

    A ThreadPoolExecutor would wait after Ctrl-C too, and takes no work once the main thread has ended.
    """
    if len(items) <= 1:
        return [work(item) for item in items]
    interruption = _interruption.get() or threading.Event()
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}

    def run() -> None:
        _interruption.set(interruption)
        while not errors:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            try:
                stop_if_interrupted()
                results[place] = work(item)
            except BaseException as error:
                errors[place] = error

    count = min(at_once if at_once and at_once > 0 else _THREADS, len(items))
    threads = [
        # In the caller's context, so that the parts belong to its transaction.
        threading.Thread(target=copy_context().run, args=[run], name="blockfs-bulk", daemon=True)
        for _ in range(count)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()  # Each step of the work has its own deadline.
    except BaseException:
        interruption.set()
        raise
    if errors:
        raise errors[min(errors)]
    return results
