"""A context's session on one worker, and the values that it has there."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping
from functools import partial

from reference_runtime._cluster.client.announcer import Announcer
from reference_runtime._cluster.client.collectives import ClientCollectives
from reference_runtime._cluster.client.pipeline import Pipeline
from reference_runtime._cluster.spec import ClusterSpec
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.connect import connect
from reference_runtime._cluster.wire.connection import Connection, unexpected
from reference_runtime._cluster.wire.messages import Answer, Question
from reference_runtime._cluster.wire.peeking import answer_peek
from reference_runtime._core.errors import Error
from reference_runtime._execution.outstanding import Outstanding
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

    def __init__(
        self, sent: Rendezvous, collectives: ClientCollectives, isolated: bool, timeout: float
    ) -> None:
        self._sent = sent
        self.collectives = collectives
        self.isolated = isolated
        self.timeout = min(timeout, messages.MAX_TIMEOUT)
        self.incarnations: Mapping[str, int] = {}

    def answer(self, question: Question, asker: Announcer) -> Callable[[], Answer]:
        match question:
            case messages.Peek():
                return partial(answer_peek, question, self._sent, self.incarnations)
            case messages.Exchange():
                return partial(self.collectives.answer_exchange, question, asker)
            case messages.ReadValue() | messages.ReadMerged() | messages.CheckOffer():
                return partial(self.collectives.offers.answer, question)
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
        self.connection = Connection(
            channel,
            f"{name} at {address}",
            client.timeout,
            lambda question: client.answer(question, announcer),
        )
        self.announcer = announcer = Announcer(self.connection)
        self.pipeline = Pipeline(self.connection, name, outstanding)
        weakref.finalize(self, self.pipeline.abandon).atexit = False
        self.connection.start()

    def is_alive(self, deadline: float) -> bool:
        """False if the session is lost. A worker that is silent is an error."""
        try:
            self.connection.probe(deadline)
        except Error:
            if self.connection.lost is None:
                raise
        return self.connection.lost is None
