"""Send and Recv across processes.

A sent value stays with its sender until the client has it dropped. The receiver's process asks for a copy, so
that goes straight from worker to worker.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from numpy.typing import NDArray

from reference_runtime._cluster.client.task import Task
from reference_runtime._cluster.wire import messages
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._resources.receiving import Peek
from reference_runtime._resources.rendezvous import Key, Rendezvous

MAX_NAME = 1 << 16

_T = TypeVar("_T")


class RoutedRendezvous(Rendezvous):
    """A client's. A Recv whose sender is no task of the cluster looks in its own process."""

    def __init__(self, local: Rendezvous, tasks: Callable[[], Mapping[str, Task]]) -> None:
        self._local = local
        self._tasks = tasks

    def send(self, key: Key, value: NDArray[Any]) -> None:
        self._local.send(key, value)

    def receive(self, key: Key, dtype: DType, timeout: float, place: Callable[[NDArray[Any]], _T]) -> _T:
        holder = self._tasks().get(_sender_of(key))
        if holder is None:
            return self._local.receive(key, dtype, timeout, place)

        def peek(taken: list[int], timeout: float) -> tuple[int, _T]:
            sent = holder.connection.call(_peek(key, dtype, taken, timeout), messages.Sent, waits=True)
            return sent.serial, place(sent.array)

        return _take_from(holder, key, timeout, peek)

    def receive_on(self, task: Task, device: int, id: int, key: Key, dtype: DType, timeout: float) -> Shape:
        """The value becomes the tensor of that number on a worker."""
        sender = _sender_of(key)
        holder = None if sender == task.announcer.client else self._tasks().get(sender, task)

        def peek(taken: list[int], timeout: float) -> tuple[int, Shape]:
            task.announcer.announce(sender)
            question = messages.CopySent(id, device, sender, _peek(key, dtype, taken, timeout))
            copied = task.connection.call(question, messages.Copied, waits=True)
            if holder is not None and holder is not task:
                holder.connection.check()  # or the value is from its next session, which would never drop it
            return copied.serial, copied.shape

        if holder is None:
            return self._local.receivers.take(key, timeout, peek, self._local.drop)
        return _take_from(holder, key, timeout, peek)

    def close(self) -> None:
        self._local.close()
        for task in self._tasks().values():
            task.connection.refuse_waits()


def _sender_of(key: Key) -> str:
    return str(DeviceName.parse(key.send_device).address_space)


def _peek(key: Key, dtype: DType, taken: list[int], timeout: float) -> messages.Peek:
    if len(key.name) > MAX_NAME or key.name.encode(errors="ignore").decode() != key.name:
        raise InvalidArgumentError(f"tensor_name must be valid Unicode, of at most {MAX_NAME} characters")
    return messages.Peek(key, dtype.name, taken, min(timeout, messages.MAX_TIMEOUT))


def _take_from(holder: Task, key: Key, timeout: float, peek: Peek[_T]) -> _T:
    ask = holder.connection.ask
    return holder.receivers.take(key, timeout, peek, lambda key, serial: ask(messages.Drop(key, serial)))
