"""How a Recv takes a value, so that one which raises has taken nothing.

- A Recv only peeks: it copies the oldest value that is not known to be taken. That changes nothing, so it
  does not matter when, or whether, a worker answers a peek that its caller has given up.
- Every Recv is started by the client, where those of one key take turns. So the client alone decides what is
  taken, once it has the copy, and then tells the value's holder to drop it.
- The Recvs of a function or a parallel op are one transaction, committed when the call ends or has an effect.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from reference_runtime._core.errors import CancelledError, DeadlineExceededError, UnavailableError
from reference_runtime._core.waiting import ALREADY, Latch, Monitor

_K = TypeVar("_K", bound=Hashable)
_T = TypeVar("_T")
_P = ParamSpec("_P")

Peek: TypeAlias = Callable[[list[int], float], tuple[int, _T]]
"""Given the serial numbers that are taken, and a timeout: that of the oldest other value, and its copy."""


class _Received(NamedTuple):
    reserve: Callable[[], object]
    commit: Callable[[], object]
    roll_back: Callable[[], object]


class _Transaction:
    """What one call has received, and may yet give back. The components of a parallel op share it."""

    def __init__(self) -> None:
        self.recv_failed = False
        self._lock = threading.RLock()  # guards the two below
        self._open: deque[_Received] = deque()
        self._abandoned = False

    def add(self, received: _Received) -> None:
        with self._lock:
            self._check()
            self._open.append(received)
            received.reserve()

    def commit(self) -> None:
        with self._lock:
            self._check()
            while self._open:
                self._open.popleft().commit()

    def roll_back(self) -> None:
        with self._lock:
            self._abandoned = True
            while self._open:
                self._open.popleft().roll_back()

    def _check(self) -> None:
        if self._abandoned:  # a component may outlast its caller's Ctrl-C
            raise CancelledError("the call was abandoned")


class _Current(threading.local):
    transaction: _Transaction | None = None


current = _Current()
"""That of the calling thread's outermost call. Whoever runs a part of it on another thread passes it on."""


def transactional(run: Callable[_P, _T]) -> Callable[_P, _T]:
    """`run`, which gives back what it has received if it is cut short, or if one of its Recvs fails.

    Any other error may be about the values, and a second call would only meet them again.
    """

    def call(*arguments: _P.args, **options: _P.kwargs) -> _T:
        if current.transaction is not None:
            return run(*arguments, **options)
        transaction = _Transaction()
        try:
            current.transaction = transaction
            result = run(*arguments, **options)
        except BaseException as error:
            cut_short = CancelledError, DeadlineExceededError, UnavailableError, KeyboardInterrupt
            if transaction.recv_failed or isinstance(error, cut_short):
                transaction.roll_back()
            else:
                transaction.commit()
            raise
        finally:
            current.transaction = None
        transaction.commit()
        return result

    return call


def committing(run: Callable[_P, _T], *, if_it_fails: bool) -> Callable[_P, _T]:
    """For a node with an effect: a value that was given back after it could have that effect twice."""

    def call(*arguments: _P.args, **options: _P.kwargs) -> _T:
        transaction = current.transaction
        assert transaction is not None
        try:
            current.transaction = None  # a user's kernel keeps what it receives
            if if_it_fails:
                transaction.commit()
            result = run(*arguments, **options)
        finally:
            current.transaction = transaction
        transaction.commit()
        return result

    return call


class Receivers:
    """The client's Recvs from one holder of values."""

    def __init__(self) -> None:
        self._monitor = Monitor()  # guards the two tables
        self._turns: dict[Hashable, object] = {}
        self._taken: dict[int, Latch] = {}  # by serial number: a peek passes over each until it is set

    @transactional
    def take(self, key: _K, timeout: float, peek: Peek[_T], drop: Callable[[_K, int], Latch]) -> _T:
        """`drop(key, serial)` tells the holder, and gives a latch that is set once the value is gone."""
        transaction, turn, deadline = current.transaction, object(), time.monotonic() + timeout
        assert transaction is not None
        try:
            with self._monitor.lock:
                if self._turns.setdefault(key, turn) is not turn:
                    self._monitor.wait_until(lambda: key not in self._turns, timeout, key.__str__)
                    self._turns[key] = turn
                    timeout = max(0.001, deadline - time.monotonic())
                self._taken = {serial: until for serial, until in self._taken.items() if not until.is_set}
                taken = list(self._taken)
            serial, copy = peek(taken, timeout)
            transaction.add(
                _Received(
                    reserve=lambda: self._mark(serial, Latch()),
                    commit=lambda: self._mark(serial, drop(key, serial)),
                    roll_back=lambda: self._mark(serial, ALREADY),
                )
            )
            return copy
        except BaseException:
            transaction.recv_failed = True
            raise
        finally:
            with self._monitor.lock:
                if self._turns.get(key) is turn:
                    del self._turns[key]
                    self._monitor.notify()

    def _mark(self, serial: int, until: Latch) -> None:
        with self._monitor.lock:
            self._taken[serial] = until
