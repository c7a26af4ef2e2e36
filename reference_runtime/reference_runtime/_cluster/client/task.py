"""A context's session on one worker, and the values that it has there."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from reference_runtime._base.errors import Error
from reference_runtime._cluster.client.pipeline import Pipeline
from reference_runtime._cluster.client.rendezvous import hand_out, host
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import ProtocolError
from reference_runtime._cluster.wire.connect import dial
from reference_runtime._cluster.wire.connection import Link
from reference_runtime._cluster.wire.messages import Answer, Notice, Peer, Question, Roster
from reference_runtime._execution.outstanding import Outstanding
from reference_runtime._state.collectives import Collectives
from reference_runtime._state.receiving import Receivers
from reference_runtime._state.rendezvous import Rendezvous


class Remote:
    """A tensor or a program on a worker, which frees it when this is collected."""

    __slots__ = ("__weakref__", "id", "task")

    def __init__(self, task: Task, large: bool = False) -> None:
        self.task = task
        self.id = next(task.ids)
        task.link.outbox.release_after(self, self.id, promptly=large)


class Host:
    """What a worker may ask of its client. The link's threads hold it, so it must not hold the context."""

    def __init__(self, sent: Rendezvous, collectives: Collectives, timeout: float) -> None:
        self._sent = sent
        self._collectives = collectives
        self.timeout = min(timeout, messages.MAX_TIMEOUT)
        self.incarnations: Mapping[str, int] = {}

    def notice(self, notice: Notice) -> NoReturn:
        raise ProtocolError("a worker may only ask and answer")

    def answer(self, question: Question) -> Callable[[], Answer]:
        match question:
            case messages.Look():
                return hand_out(question, self._sent, self.incarnations)
            case messages.Exchange():
                return host(question, self._collectives)
        raise ProtocolError(f"{type(question).__name__} is out of place")


class Task:
    def __init__(
        self,
        name: str,
        address: str,
        secret: str,
        isolated: bool,
        host: Host,
        outstanding: Outstanding,
        timeout: float,
    ) -> None:
        """`timeout` is for joining. Later waits have the host's."""
        opening = messages.Open(name, isolated, host.timeout)
        channel, self.opened = dial(name, address, secret, opening, messages.Opened, timeout)
        self.name = name
        self.address = address
        self.ids = itertools.count(1)
        self.receivers = Receivers()
        self.link = Link(channel, f"{name} at {address}", host.timeout, host)
        self.pipeline = Pipeline(self.link, name, outstanding)
        self._telling = threading.Lock()  # guards the three below, and keeps their news in order
        self.client = ""
        self._peers: Mapping[str, Peer] = {}
        self._told: dict[str, Peer | None] = {}
        weakref.finalize(self, self.pipeline.abandon).atexit = False
        self.link.start()

    def follow(self, client: str, peers: Mapping[str, Peer]) -> None:
        """The cluster is now this. The worker hears only of the tasks that it was introduced to."""
        with self._telling:
            self.client, self._peers = client, peers
            self._tell(self._told)

    def introduce(self, task: str) -> None:
        """Before an op for which the worker may have to reach that task. Telling all of all is quadratic."""
        with self._telling:
            if task not in self._told:
                self._tell([task])

    def _tell(self, tasks: Iterable[str]) -> None:
        news = {task: self._peers.get(task) for task in tasks}
        self.link.announce(Roster(self.client, news))
        self._told |= news

    def answers(self, deadline: float) -> bool:
        """False if the session is lost. A worker that is silent is an error."""
        try:
            self.link.probe(deadline)
        except Error:
            if self.link.lost is None:
                raise
        return self.link.lost is None
