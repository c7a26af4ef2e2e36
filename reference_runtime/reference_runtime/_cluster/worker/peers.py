"""A session's connections to the same client's sessions on other workers."""

from __future__ import annotations

import math
import threading
import time

from reference_runtime._cluster.wire.connect import connect
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Attach, Done, Peer, PeerUpdate
from reference_runtime._core.errors import DeadlineExceededError, UnavailableError


class Peers:
    """Each is made when it is first needed, and again if it was lost or has fallen silent."""

    def __init__(self, own_task: str, client: Connection, secret: str) -> None:
        self._own_task = own_task
        self._client = client
        self._secret = secret
        self._lock = threading.Lock()  # guards the three below; never held while connecting
        self._client_task = ""
        self._known: dict[str, Peer | None] = {}
        self._connections: dict[str, Connection] = {}

    def update(self, update: PeerUpdate) -> None:
        with self._lock:
            self._client_task = update.client
            for task, peer in update.peers.items():
                if task in self._connections and self._known[task] != peer:
                    self._connections.pop(task).end(_left(task))
            self._known |= update.peers

    def connection_to(self, task: str, deadline: float = math.inf) -> Connection | None:
        with self._lock:
            if task == self._client_task:
                return self._client
            peer, connection = self._known.get(task), self._live(task)
        if peer is None or task == self._own_task:
            return None
        return connection or self._connect(task, peer, deadline)

    def close(self) -> None:
        self.update(PeerUpdate("", dict.fromkeys(self._known.copy())))

    def _live(self, task: str) -> Connection | None:
        connection = self._connections.get(task)
        if connection is not None and connection.deadlines.silent():
            # After a partition TCP would retry ever more rarely, and a new connection need not wait for that.
            connection.end(DeadlineExceededError(f"{connection.peer} has stopped answering"))
        return connection if connection is not None and connection.lost is None else None

    def _connect(self, task: str, peer: Peer, deadline: float) -> Connection:
        timeout = self._client.deadlines.timeout
        left = max(0.001, min(timeout, deadline - time.monotonic()))
        channel, _ = connect(task, peer.address, self._secret, Attach(peer.session), Done, left)
        with self._lock:
            connection = self._live(task)
            if connection is None and self._known[task] == peer:
                connection = Connection(channel, f"{task} at {peer.address}", timeout).start()
                self._connections[task] = connection
                return connection
        channel.close()
        if connection is None:
            raise _left(task)
        return connection


def _left(task: str) -> UnavailableError:
    return UnavailableError(f"{task} was replaced, or has left the cluster")
