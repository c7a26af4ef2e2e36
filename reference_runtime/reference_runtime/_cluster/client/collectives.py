"""The client's part in collectives: it brings the members together, and its own devices may be among them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from reference_runtime._cluster.client.announcer import Announcer
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.collectives import ClusterCollectives, as_contribution, as_member
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._resources.collectives import Collectives, Contribution


class ClientCollectives(ClusterCollectives):
    def __init__(self, local: Collectives) -> None:
        super().__init__()
        self._local = local
        self.connections: Mapping[str, Connection] = {}
        local.suspects = self._busy_or_lost

    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]:
        return self._local.exchange(key, mine, timeout)

    def answer_exchange(self, question: messages.Exchange, asker: Announcer) -> messages.Exchanged:
        theirs = as_contribution(question.member, question.group_size, question.description)
        members = self.exchange(question.key, theirs, question.timeout)
        if theirs.offer:  # a mere barrier reads nothing
            asker.announce_at_once({str(each.device.address_space) for each in members})
        return messages.Exchanged([as_member(each) for each in members])

    def connection_to(self, task: str, deadline: float) -> Connection | None:
        return self.connections.get(task)

    def close(self) -> None:
        self._local.close()
        super().close()

    def _busy_or_lost(self) -> Iterator[str]:
        return (task for task, each in self.connections.items() if each.unanswered or each.lost is not None)
