"""Running parts of a case on threads of their own."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tensorproof import Severity, waits
from tensorproof.checks import Mismatch
from tensorproof_suite._waiting import Call
from tensorproof_suite.runtime._support.context import Context

# Well inside the deadline of a case, so that a deadlock is reported as one.
PATIENCE_SECONDS = 30.0
# What a call that should wait is given in which to return early. No sound backend depends on it.
GLANCE_SECONDS = 0.05


def together(context: Context, *tasks: Callable[[], object], patience: float = PATIENCE_SECONDS) -> None:
    """Start the tasks at the same moment, wait for them all, and raise the first error."""
    context.start()
    patience = waits.patience(patience)
    barrier = threading.Barrier(len(tasks), timeout=patience)
    errors: list[BaseException] = []

    def perform(task: Callable[[], object]) -> None:
        try:
            barrier.wait()
            task()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=perform, args=[task], daemon=True) for task in tasks]
    interval, deadline = sys.getswitchinterval(), time.monotonic() + patience
    # Frequent switches bring out the races of a backend written in Python.
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
    finally:
        sys.setswitchinterval(interval)
    if stuck := sum(thread.is_alive() for thread in threads):
        context.abandon()
        got = f"{stuck} of {len(threads)} still running after {patience:g} s, as in a deadlock"
        raise Mismatch(expected="every thread to finish", got=got, severity=Severity.CRITICAL) from next(
            iter(errors), None
        )
    if errors:
        raise errors[0]


class Background:
    """A call on a thread of its own, for one that waits until the case lets it go on."""

    def __init__(self, context: Context, what: str, action: Callable[[], object]) -> None:
        context.start()
        self._context = context
        self._what = what
        self._call = Call(action)
        context.on_close(self._abandon_if_stuck)

    def _abandon_if_stuck(self) -> None:
        if not self._call.done:
            self._context.abandon()

    def ends_within(self, seconds: float) -> bool:
        self._call.thread.join(seconds)
        return self._call.done

    def expect_waiting(self) -> None:
        if self.ends_within(waits.glance(GLANCE_SECONDS)):
            raise Mismatch(expected=f"{self._what} to wait", got=f"{self._call.result()!r} at once")

    def result(self) -> Any:
        """What the call returned, or its error."""
        patience = waits.patience(PATIENCE_SECONDS)
        if not self.ends_within(patience):
            raise Mismatch(
                expected=f"{self._what} to end",
                got=f"no answer in {patience:g} s",
                severity=Severity.CRITICAL,
            )
        return self._call.result()


def promptly(context: Context, what: str, action: Callable[[], object]) -> Any:
    """Make a call, on another thread, that a faulty backend would never return from."""
    return Background(context, what, action).result()
