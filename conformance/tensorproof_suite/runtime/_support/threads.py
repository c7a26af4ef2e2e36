"""Running parts of a case on threads of their own."""

import sys
import threading
import time
from collections.abc import Callable

from tensorproof.checks import Mismatch
from tensorproof_suite.runtime._support.context import Context

# Well inside the deadline of a case, so that a deadlock is reported as one.
PATIENCE_SECONDS = 30.0


def together(context: Context, *tasks: Callable[[], object], patience: float = PATIENCE_SECONDS) -> None:
    """Start the tasks at the same moment, wait for them all, and raise the first error."""
    context.start()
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
        raise Mismatch(expected="every thread to finish", got=got) from next(iter(errors), None)
    if errors:
        raise errors[0]
