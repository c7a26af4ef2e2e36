"""Send, Recv and collectives across processes.

A sent value stays with its sender until the receiver's process asks for it, so it goes straight from worker
to worker. The members of a collective meet in the client, the one process that can reach them all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from reference_runtime import dtypes
from reference_runtime.cluster import messages
from reference_runtime.cluster.link import Link
from reference_runtime.collectives import Collectives, Share
from reference_runtime.devices.names import DeviceName, full_name
from reference_runtime.dtypes import DType
from reference_runtime.errors import AbortedError
from reference_runtime.rendezvous import Key, Rendezvous


class Routes(Protocol):
    def link_to(self, task: str) -> Link | None:
        """None for this process, and for a task that is not in the cluster."""

    def refuse_waits(self) -> None: ...


class RoutedRendezvous(Rendezvous):
    def __init__(self, local: Rendezvous, routes: Routes) -> None:
        self._local = local
        self._routes = routes

    def send(self, key: Key, value: NDArray[Any]) -> None:
        self._local.send(key, value)

    def receive(self, key: Key, dtype: DType, timeout: float) -> NDArray[Any]:
        link = self._routes.link_to(str(DeviceName.parse(key.send_device).address_space))
        if link is None:
            return self._local.receive(key, dtype, timeout)
        return link.call(messages.Receive(*key, dtype.name), messages.Value, waits=True).array

    def close(self) -> None:
        self._local.close()
        self._routes.refuse_waits()


def hand_out(
    question: messages.Receive, local: Rendezvous, incarnations: Mapping[str, int], timeout: float
) -> Callable[[], messages.Value]:
    """The sender's side of a Recv in another process."""
    key = Key(question.send_device, question.incarnation, question.recv_device, question.name)

    def answer() -> messages.Value:
        present = incarnations.get(key.send_device)
        if present != key.incarnation:
            now = "there is no such device" if present is None else f"that device's is {present}"
            raise AbortedError(f"{key} will never come: {now}")
        return messages.Value(local.receive(key, dtypes.as_dtype(question.dtype), timeout))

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
