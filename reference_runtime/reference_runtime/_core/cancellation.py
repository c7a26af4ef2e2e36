"""Cancellation of ops that wait, and of function calls."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

_NOTHING = nullcontext()


class _Current(threading.local):
    manager: CancellationManager | None = None


current = _Current()
"""The manager of the calling thread's ops. Whoever runs an op on another thread carries it there."""


class CancellationManager:
    """A switch that any thread may throw, once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # guards the flag and the callbacks; never held while one runs
        self._cancelled = False
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._tokens = itertools.count()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Run each registered callback, even if another raises. Cancelling again does nothing."""
        with ExitStack() as callbacks, self._lock:
            self._cancelled = True
            while self._callbacks:
                callbacks.callback(self._callbacks.popitem()[1])

    def register(self, callback: Callable[[], object]) -> int | None:
        """A token for `deregister`; or None if it is too late, and then the callback never runs."""
        with self._lock:
            if self._cancelled:
                return None
            token = next(self._tokens)
            self._callbacks[token] = callback
            return token

    def deregister(self, token: int) -> bool:
        """True if the callback will never run; False if the manager was cancelled first."""
        with self._lock:
            self._callbacks.pop(token, None)
            return not self._cancelled

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Govern the ops that this thread starts inside the block, whenever and wherever they run."""
        outer = current.manager
        try:
            current.manager = self
            yield
        finally:
            current.manager = outer


def is_cancelled() -> bool:
    manager = current.manager
    return manager is not None and manager.cancelled


def on_cancel(callback: Callable[[], object]) -> AbstractContextManager[None]:
    """Call back if the current manager is cancelled before the block ends, or was already."""
    manager = current.manager
    return _NOTHING if manager is None else _registered(manager, callback)


@contextmanager
def _registered(manager: CancellationManager, callback: Callable[[], object]) -> Iterator[None]:
    token = manager.register(callback)
    if token is None:
        callback()
    try:
        yield
    finally:
        if token is not None:
            manager.deregister(token)
