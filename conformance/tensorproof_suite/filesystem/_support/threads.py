"""Running one action in several threads at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tensorproof import Severity
from tensorproof.checks import Effect, Harm, Mismatch, note_circumstance, show_error
from tensorproof_suite._waiting import Call

Result = TypeVar("Result")

THREADS = 8
_DEADLINE = 45.0  # Seconds; less than a case's own, so that the report can say what was stuck.


def in_threads(
    action: Callable[[int, Callable[[], object]], Result], deadline: float = _DEADLINE
) -> list[Result]:
    """Start `action(index, wait_for_all)` in every thread together. `wait_for_all()` is a barrier.

    Returns the results by index. It fails if a thread is stuck, or else raises the worst of their errors.
    """
    note_circumstance("with several threads")
    barrier = threading.Barrier(THREADS, timeout=deadline)

    def run(index: int) -> Result:
        try:
            barrier.wait()
            return action(index, barrier.wait)
        except BaseException:
            barrier.abort()
            raise

    calls = [Call(partial(run, index)) for index in range(THREADS)]
    end = time.monotonic() + deadline
    for call in calls:
        call.thread.join(max(0.0, end - time.monotonic()))
    stuck = not all(call.done for call in calls)
    barrier.abort()
    errors = [call.error for call in calls if not isinstance(call.error, threading.BrokenBarrierError | None)]
    error = min(errors, key=_rank, default=None)
    # With no other error, a broken barrier means that some thread did not reach it in time.
    if stuck or (error is None and any(call.error for call in calls)):
        got = f"some still waiting after {deadline:g} s" + (f"; one had {show_error(error)}" if error else "")
        expected, effect = f"all {THREADS} threads to finish", Effect(Harm.HANG, "hangs", got)
        raise Mismatch(expected=expected, got=got, severity=Severity.CRITICAL, effect=effect) from error
    if error is not None:
        raise error
    return [call.value for call in calls]


def _rank(error: BaseException) -> int:
    return (error.severity if isinstance(error, Mismatch) else Severity.MAJOR).rank
