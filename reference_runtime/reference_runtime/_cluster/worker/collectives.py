"""A session's part in collectives."""

from __future__ import annotations

from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.collectives import ClusterCollectives
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.worker.peers import Peers
from reference_runtime._core.names import full_name
from reference_runtime._resources.collectives import Contribution


class WorkerCollectives(ClusterCollectives):
    def __init__(self, client: Connection, peers: Peers) -> None:
        super().__init__()
        self._client = client
        self._peers = peers

    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]:
        member, agreed = (
            messages.Member(str(mine.device), mine.offer, mine.gives),
            (mine.group_size, mine.description),
        )
        question = messages.Exchange(key, member, *agreed, min(timeout, messages.MAX_TIMEOUT))
        return [
            Contribution(full_name(each.device), *agreed, None, each.gives, remote=True, offer=each.offer)
            for each in self._client.call(question, messages.Exchanged).members
        ]

    def connection_to(self, task: str, deadline: float) -> Connection | None:
        return self._peers.connection_to(task, deadline)
