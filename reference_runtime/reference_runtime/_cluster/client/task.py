"""A context's session on one worker, and the values that it has there."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from reference_runtime._cluster.client.pipeline import Pipeline
from reference_runtime._cluster.spec import ClusterSpec
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.communication import answer_exchange, answer_peek
from reference_runtime._cluster.wire.connect import connect
from reference_runtime._cluster.wire.connection import Connection, unexpected
from reference_runtime._cluster.wire.messages import Answer, Peer, PeerUpdate, Question
from reference_runtime._core.errors import Error
from reference_runtime._execution.outstanding import Outstanding
from reference_runtime._resources.collectives import Collectives
from reference_runtime._resources.receiving import Receivers
from reference_runtime._resources.rendezvous import Rendezvous


class RemoteValue:
    """A tensor or a defined op on a worker, which frees it when this is collected."""

    __slots__ = ("__weakref__", "id", "task")

    def __init__(self, task: Task) -> None:
        self.task = task
        self.id = next(task.ids)
        task.connection.queue.release_after(self, self.id)


class Client:
    """What a context's sessions have in common. Their threads hold it, so it must not hold the context."""

    def __init__(self, sent: Rendezvous, collectives: Collectives, isolated: bool, timeout: float) -> None:
        self._sent = sent
        self._collectives = collectives
        self.isolated = isolated
        self.timeout = min(timeout, messages.MAX_TIMEOUT)
        self.incarnations: Mapping[str, int] = {}

    def answer(self, question: Question) -> Callable[[], Answer]:
        match question:
            case messages.Peek():
                return partial(answer_peek, question, self._sent, self.incarnations)
            case messages.Exchange():
                return partial(answer_exchange, question, self._collectives)
        return unexpected(question)


class Task:
    def __init__(
        self, spec: ClusterSpec, number: int, client: Client, outstanding: Outstanding, timeout: float
    ) -> None:
        """`timeout` is for joining. Later waits have the client's."""
        self.name, self.address = name, address = spec.task(number), spec.tasks[number]
        opening = messages.Open(name, client.isolated, client.timeout)
        channel, self.opened = connect(name, address, spec.secret, opening, messages.Opened, timeout)
        self.ids = itertools.count(1)
        self.receivers = Receivers()
        self.connection = Connection(channel, f"{name} at {address}", client.timeout, client.answer)
        self.pipeline = Pipeline(self.connection, name, outstanding)
        self._peers_lock = threading.Lock()  # guards the three below, and keeps their updates in order
        self.client = ""
        self._peers: Mapping[str, Peer] = {}
        self._announced: dict[str, Peer | None] = {}
        weakref.finalize(self, self.pipeline.abandon).atexit = False
        self.connection.start()

    def set_peers(self, client: str, peers: Mapping[str, Peer]) -> None:
        """The cluster is now this. The worker is told only of the tasks that were announced to it."""
        with self._peers_lock:
            self.client, self._peers = client, peers
            self._announce(self._announced)

    def announce_peer(self, task: str) -> None:
        """Before an op for which the worker may have to reach that task. Announcing all is quadratic."""
        with self._peers_lock:
            if task not in self._announced:
                self._announce([task])

    def _announce(self, tasks: Iterable[str]) -> None:
        peers = {task: self._peers.get(task) for task in tasks}
        self.connection.queue.put(PeerUpdate(self.client, peers))  # it needs no confirmation
        self._announced |= peers

    def is_alive(self, deadline: float) -> bool:
        """False if the session is lost. A worker that is silent is an error."""
        try:
            self.connection.probe(deadline)
        except Error:
            if self.connection.lost is None:
                raise
        return self.connection.lost is None
