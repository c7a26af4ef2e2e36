"""The questions of Recv and of collectives, which cross between processes.

The members of a collective exchange their values in the client, the one process that can reach them all.
"""

from __future__ import annotations

from collections.abc import Mapping

from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._core import dtypes
from reference_runtime._core.errors import AbortedError
from reference_runtime._core.names import full_name
from reference_runtime._resources.collectives import Collectives, Contribution
from reference_runtime._resources.rendezvous import Key, Rendezvous


def peek(question: messages.Peek, local: Rendezvous) -> messages.Sent:
    dtype = dtypes.as_dtype(question.dtype)
    return messages.Sent(*local.peek(Key(*question.key), dtype, question.taken, question.timeout))


def answer_peek(question: messages.Peek, local: Rendezvous, incarnations: Mapping[str, int]) -> messages.Sent:
    """The sender's side of a Recv in another process."""
    key = Key(*question.key)
    present = incarnations.get(key.send_device)
    if present != key.incarnation:
        now = "there is no such device" if present is None else f"that device's is {present}"
        raise AbortedError(f"{key} will never come: {now}")
    return peek(question, local)


def answer_exchange(question: messages.Exchange, collectives: Collectives) -> messages.Exchanged:
    contributions = collectives.exchange(question.key, _unpacked(question.contribution), question.timeout)
    return messages.Exchanged([_packed(contribution) for contribution in contributions])


class RemoteCollectives(Collectives):
    """The client's, as a worker uses them."""

    def __init__(self, client: Connection) -> None:
        self._client = client

    def exchange(
        self, key: tuple[int, int], contribution: Contribution, timeout: float
    ) -> list[Contribution]:
        question = messages.Exchange(key, _packed(contribution), min(timeout, messages.MAX_TIMEOUT))
        return [_unpacked(each) for each in self._client.call(question, messages.Exchanged).contributions]

    def close(self) -> None:
        """The waits end with the connection."""


def _packed(contribution: Contribution) -> messages.Contribution:
    return messages.Contribution(
        str(contribution.device), contribution.group_size, contribution.description, contribution.value
    )


def _unpacked(contribution: messages.Contribution) -> Contribution:
    return Contribution(
        full_name(contribution.device), contribution.group_size, contribution.description, contribution.value
    )
