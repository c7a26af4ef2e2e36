"""Running one action in several threads at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tensorproof.checks import Mismatch

Result = TypeVar("Result")

THREADS = 8
_DEADLINE = 45.0  # Seconds; less than a case's own, so that the report can say what was stuck.


def in_threads(
    action: Callable[[int, Callable[[], object]], Result], deadline: float = _DEADLINE
) -> list[Result]:
    """Start `action(index, meet)` in every thread together. `meet()` waits until all have called it.

    Returns the results by index, or raises the error of the first thread that had one of its own.
    """
    barrier = threading.Barrier(THREADS, timeout=deadline)
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def run(index: int) -> None:
        try:
            barrier.wait()
            results[index] = action(index, barrier.wait)
        except threading.BrokenBarrierError:
            pass
        except BaseException as error:
            errors[index] = error
            barrier.abort()

    # Daemons, because a thread that is stuck inside the subject cannot be ended.
    threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(THREADS)]
    for thread in threads:
        thread.start()
    end = time.monotonic() + deadline
    for thread in threads:
        thread.join(max(0.0, end - time.monotonic()))
    barrier.abort()
    if errors:
        raise errors[min(errors)]
    if len(results) < THREADS:
        raise Mismatch(
            expected=f"all {THREADS} threads to finish", got=f"some still waiting after {deadline:g} s"
        )
    return [results[index] for index in range(THREADS)]
