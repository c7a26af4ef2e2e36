"""Where Send leaves a value and Recv collects it."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.waiting import ALREADY, Latch, Monitor
from reference_runtime._resources.receiving import Receivers

_T = TypeVar("_T")


class Key(NamedTuple):
    """The incarnation keeps what a device sent from being taken for its successor's."""

    send_device: str
    incarnation: int
    recv_device: str
    name: str

    def __str__(self) -> str:
        return f"{self.name!r} from {self.send_device} (incarnation {self.incarnation}) to {self.recv_device}"


class Rendezvous:
    """A queue of host arrays for each key. Each is received once, in the order sent."""

    def __init__(self) -> None:
        self._monitor = Monitor()  # guards the queues, none of which is empty
        self._queues: dict[Key, OrderedDict[int, NDArray[Any]]] = {}  # the values go by serial numbers
        self._serials = itertools.count()
        self.receivers = Receivers()

    def send(self, key: Key, value: NDArray[Any]) -> None:
        with self._monitor.lock:
            self._queues.setdefault(key, OrderedDict())[next(self._serials)] = value
            self._monitor.notify()

    def receive(self, key: Key, dtype: DType, timeout: float, place: Callable[[NDArray[Any]], _T]) -> _T:
        """The oldest value, as `place` has put it on its device. A receiver that fails takes nothing."""

        def peek(taken: list[int], timeout: float) -> tuple[int, _T]:
            serial, value = self.peek(key, dtype, taken, timeout)
            return serial, place(value)

        return self.receivers.take(key, timeout, peek, self.drop)

    def peek(
        self, key: Key, dtype: DType, taken: Collection[int], timeout: float
    ) -> tuple[int, NDArray[Any]]:
        """The oldest value whose serial number is not among `taken`, with that number. It stays."""
        passed = set(taken)

        def oldest() -> tuple[int, NDArray[Any]] | None:
            queue = self._queues.get(key)
            return next((each for each in queue.items() if each[0] not in passed), None) if queue else None

        with self._monitor.lock:
            self._monitor.wait_until(oldest, timeout, key.__str__)
            found = oldest()
        assert found is not None
        if found[1].dtype != dtype:
            raise InvalidArgumentError(f"{key} is {found[1].dtype}, not {dtype}")
        return found

    def drop(self, key: Key, serial: int) -> Latch:
        with self._monitor.lock:
            queue = self._queues.get(key, OrderedDict())
            queue.pop(serial, None)
            if not queue:
                self._queues.pop(key, None)
        return ALREADY

    def values(self) -> list[NDArray[Any]]:
        """Those that were sent, and not yet dropped."""
        with self._monitor.lock:
            return [value for queue in self._queues.values() for value in queue.values()]

    def clear(self) -> None:
        with self._monitor.lock:
            self._queues.clear()

    def close(self) -> None:
        self._monitor.close()
