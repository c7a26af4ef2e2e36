"""Runs the parts of one call side by side, in a way that Ctrl-C can end."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Pair = tuple[str, str]

_THREADS = 16
_interruption: ContextVar[threading.Event | None] = ContextVar("blockfs interruption", default=None)


def stop_if_interrupted() -> None:
    """Called between steps, so that a part does not run on once its caller has gone."""
    if (interruption := _interruption.get()) and interruption.is_set():
        raise InterruptedError("the call that this is part of was interrupted")


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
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

    threads = [threading.Thread(target=run, name="blockfs-bulk", daemon=True) for _ in items[:_THREADS]]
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


def for_pairs(work: Callable[[str, str], object], pairs: Sequence[Pair]) -> None:
    """Side by side, unless a path comes up twice as a target, or as both, so that order matters."""
    targets = {target for _, target in pairs}
    if len(targets) == len(pairs) and targets.isdisjoint(source for source, _ in pairs):
        side_by_side(lambda pair: work(*pair), pairs)
    else:
        for pair in pairs:
            work(*pair)
