"""Telling a worker where the other tasks are. Telling each of all would be quadratic."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping

from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Peer, PeerUpdate


class Announcer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()  # guards the three below, and keeps their updates in order
        self.client = ""
        self._peers: Mapping[str, Peer] = {}
        self._announced: set[str] = set()
        self._written: set[str] = set()

    def set_peers(self, client: str, peers: Mapping[str, Peer]) -> None:
        """The cluster is now this. The worker is told only of the tasks that were announced to it."""
        with self._lock:
            self.client, self._peers = client, peers
            self._send(self._announced)

    def announce(self, *tasks: str) -> None:
        """Before an op for which the worker may have to reach those tasks."""
        with self._lock:
            if new := set(tasks) - self._announced:
                self._send(new)

    def announce_at_once(self, tasks: set[str]) -> None:
        """Before a reply, which does not wait its turn in the queue."""
        if not tasks <= self._written:
            self.announce(*tasks)
            self._connection.flush()
            self._written |= tasks

    def _send(self, tasks: Iterable[str]) -> None:
        peers = {task: self._peers.get(task) for task in tasks}
        self._connection.queue.put(PeerUpdate(self.client, peers))  # it needs no confirmation
        self._announced |= peers.keys()
