"""Send, Recv and collectives across processes.

A sent value stays with its sender until the client has it dropped. The receiver's process asks for a copy, so
that goes straight from worker to worker. The members of a collective meet in the client, the one process that
can reach them all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from numpy.typing import NDArray

from reference_runtime._base.errors import AbortedError, InvalidArgumentError
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.connection import Link
from reference_runtime._devices.names import DeviceName, full_name
from reference_runtime._state.collectives import Collectives, Share
from reference_runtime._state.receiving import Look
from reference_runtime._state.rendezvous import Key, Rendezvous
from reference_runtime._values import dtypes
from reference_runtime._values.dtypes import DType, Shape

if TYPE_CHECKING:
    from reference_runtime._cluster.client.task import Task

MAX_NAME = 1 << 16

_T = TypeVar("_T")


class Routes(Protocol):
    def task_named(self, name: str) -> Task | None:
        """None for this process, and for a task that is not in the cluster."""

    def refuse_waits(self) -> None: ...


class RoutedRendezvous(Rendezvous):
    """A client's. A Recv whose sender is no task of the cluster looks in its own process."""

    def __init__(self, local: Rendezvous, routes: Routes) -> None:
        self._local = local
        self._routes = routes

    def send(self, key: Key, value: NDArray[Any]) -> None:
        self._local.send(key, value)

    def receive(self, key: Key, dtype: DType, timeout: float, place: Callable[[NDArray[Any]], _T]) -> _T:
        holder = self._routes.task_named(_sender_of(key))
        if holder is None:
            return self._local.receive(key, dtype, timeout, place)

        def look(taken: list[int], timeout: float) -> tuple[int, _T]:
            sent = holder.link.call(_look(key, dtype, taken, timeout), messages.Sent, waits=True)
            return sent.serial, place(sent.array)

        return _take_from(holder, key, timeout, look)

    def receive_on(self, task: Task, device: int, id: int, key: Key, dtype: DType, timeout: float) -> Shape:
        """The value becomes the tensor of that number on a worker."""
        sender = _sender_of(key)
        holder = None if sender == task.client else self._routes.task_named(sender) or task

        def look(taken: list[int], timeout: float) -> tuple[int, Shape]:
            task.introduce(sender)
            question = messages.Collect(id, device, sender, _look(key, dtype, taken, timeout))
            collected = task.link.call(question, messages.Collected, waits=True)
            if holder is not None and holder is not task:
                holder.link.check()  # or the value is from its next session, which would never drop it
            return collected.serial, collected.shape

        if holder is None:
            return self._local.receivers.take(key, timeout, look, self._local.drop)
        return _take_from(holder, key, timeout, look)

    def close(self) -> None:
        self._local.close()
        self._routes.refuse_waits()


def _sender_of(key: Key) -> str:
    return str(DeviceName.parse(key.send_device).address_space)


def _look(key: Key, dtype: DType, taken: list[int], timeout: float) -> messages.Look:
    if len(key.name) > MAX_NAME or key.name.encode(errors="ignore").decode() != key.name:
        raise InvalidArgumentError(f"tensor_name must be valid Unicode, of at most {MAX_NAME} characters")
    return messages.Look(key, dtype.name, taken, min(timeout, messages.MAX_TIMEOUT))


def _take_from(holder: Task, key: Key, timeout: float, look: Look[_T]) -> _T:
    link = holder.link
    return holder.receivers.take(key, timeout, look, lambda key, serial: link.ask(messages.Drop(key, serial)))


def look_in(local: Rendezvous, question: messages.Look) -> messages.Sent:
    dtype = dtypes.as_dtype(question.dtype)
    return messages.Sent(*local.look(Key(*question.key), dtype, question.taken, question.timeout))


def hand_out(
    question: messages.Look, local: Rendezvous, incarnations: Mapping[str, int]
) -> Callable[[], messages.Sent]:
    """The sender's side of a Recv in another process."""
    key = Key(*question.key)

    def answer() -> messages.Sent:
        present = incarnations.get(key.send_device)
        if present != key.incarnation:
            now = "there is no such device" if present is None else f"that device's is {present}"
            raise AbortedError(f"{key} will never come: {now}")
        return look_in(local, question)

    return answer


class ClientCollectives(Collectives):
    """A worker's way to the meeting."""

    def __init__(self, client: Link) -> None:
        self._client = client

    def exchange(self, key: tuple[int, int], share: Share, timeout: float) -> list[Share]:
        question = messages.Exchange(key, _packed(share), min(timeout, messages.MAX_TIMEOUT))
        return [_unpacked(each) for each in self._client.call(question, messages.Shares).shares]

    def close(self) -> None:
        """The waits end with the link."""


def host(question: messages.Exchange, collectives: Collectives) -> Callable[[], messages.Shares]:
    """The client's side of a worker's part in a collective."""

    def answer() -> messages.Shares:
        shares = collectives.exchange(question.key, _unpacked(question.share), question.timeout)
        return messages.Shares([_packed(share) for share in shares])

    return answer


def _packed(share: Share) -> messages.Share:
    return messages.Share(str(share.device), share.group_size, share.terms, share.value)


def _unpacked(share: messages.Share) -> Share:
    return Share(full_name(share.device), share.group_size, share.terms, share.value)
