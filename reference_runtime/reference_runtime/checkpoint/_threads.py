"""Work on several threads that can still be done while the interpreter exits, as a last save must be."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(
    work: Callable[[T], R], items: Sequence[T], threads: int, on_failure: Callable[[], object] = lambda: None
) -> list[R]:
    """Results in order. After a failure or Ctrl-C no more work starts, and what has started is waited for.

    A ThreadPoolExecutor takes no work once the main thread has ended. The work must have its own deadlines.
    """
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        on_failure()

    def run() -> None:
        while not errors:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[place] = work(item)
            except BaseException as error:
                fail(error)

    pool = [threading.Thread(target=run, name="checkpoint", daemon=True) for _ in items[:threads]]
    try:
        for thread in pool:
            thread.start()
        for thread in pool:
            thread.join()
    except BaseException as error:
        fail(error)
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join()
        raise
    if errors:
        raise errors[0]
    return results
