"""A session's part in collectives."""

from __future__ import annotations

from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.collectives import ClusterCollectives, as_contribution, as_member
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.worker.peers import Peers
from reference_runtime._resources.collectives import Contribution


class WorkerCollectives(ClusterCollectives):
    def __init__(self, client: Connection, peers: Peers) -> None:
        super().__init__()
        self._client = client
        self._peers = peers

    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]:
        agreed = mine.group_size, mine.description
        question = messages.Exchange(key, as_member(mine), *agreed, min(timeout, messages.MAX_TIMEOUT))
        members = self._client.call(question, messages.Exchanged).members
        return [as_contribution(each, *agreed) for each in members]

    def connection_to(self, task: str, deadline: float) -> Connection | None:
        return self._peers.connection_to(task, deadline)
