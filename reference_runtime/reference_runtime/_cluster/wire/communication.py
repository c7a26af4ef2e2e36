"""The questions of Recv and of collectives, which cross between processes.

The members of a collective exchange their shares in the client, the one process that can reach them all.
"""

from __future__ import annotations

from collections.abc import Mapping

from reference_runtime._base.errors import AbortedError
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._devices.names import full_name
from reference_runtime._state.collectives import Collectives, Share
from reference_runtime._state.rendezvous import Key, Rendezvous
from reference_runtime._values import dtypes


def peek(question: messages.Peek, local: Rendezvous) -> messages.Sent:
    dtype = dtypes.as_dtype(question.dtype)
    return messages.Sent(*local.look(Key(*question.key), dtype, question.taken, question.timeout))


def answer_peek(question: messages.Peek, local: Rendezvous, incarnations: Mapping[str, int]) -> messages.Sent:
    """The sender's side of a Recv in another process."""
    key = Key(*question.key)
    present = incarnations.get(key.send_device)
    if present != key.incarnation:
        now = "there is no such device" if present is None else f"that device's is {present}"
        raise AbortedError(f"{key} will never come: {now}")
    return peek(question, local)


def answer_exchange(question: messages.Exchange, collectives: Collectives) -> messages.Shares:
    shares = collectives.exchange(question.key, _unpacked(question.share), question.timeout)
    return messages.Shares([_packed(share) for share in shares])


class RemoteCollectives(Collectives):
    """The client's, as a worker uses them."""

    def __init__(self, client: Connection) -> None:
        self._client = client

    def exchange(self, key: tuple[int, int], share: Share, timeout: float) -> list[Share]:
        question = messages.Exchange(key, _packed(share), min(timeout, messages.MAX_TIMEOUT))
        return [_unpacked(each) for each in self._client.call(question, messages.Shares).shares]

    def close(self) -> None:
        """The waits end with the connection."""


def _packed(share: Share) -> messages.Share:
    return messages.Share(str(share.device), share.group_size, share.terms, share.value)


def _unpacked(share: messages.Share) -> Share:
    return Share(full_name(share.device), share.group_size, share.description, share.value)
