"""A context's session on one worker, and the values that it has there."""

from __future__ import annotations

import itertools
import logging
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from reference_runtime._base.errors import CancelledError, Error, FailedPreconditionError
from reference_runtime._cluster import messages
from reference_runtime._cluster.dialing import dial
from reference_runtime._cluster.link import Link
from reference_runtime._cluster.meeting import hand_out, host
from reference_runtime._cluster.messages import Answer, Done, Notice, Peer, Ping, Question, Roster
from reference_runtime._cluster.wire import ProtocolError
from reference_runtime._state.collectives import Collectives
from reference_runtime._state.receiving import Receivers
from reference_runtime._state.rendezvous import Rendezvous

_log = logging.getLogger("reference_runtime")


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
        self, name: str, address: str, secret: str, isolated: bool, host: Host, timeout: float
    ) -> None:
        """`timeout` is for joining. Later waits have the host's."""
        opening = messages.Open(name, isolated, host.timeout)
        channel, self.opened = dial(name, address, secret, opening, messages.Opened, timeout)
        self.name = name
        self.address = address
        self.ids = itertools.count(1)
        self.receivers = Receivers()
        self.link = Link(channel, f"{name} at {address}", host.timeout, host)
        self._reported = 0  # `sync` has answered for the notices up to here, one way or the other
        self._telling = threading.Lock()  # guards the three below, and keeps their news in order
        self.client = ""
        self._peers: Mapping[str, Peer] = {}
        self._told: dict[str, Peer | None] = {}
        weakref.finalize(self, self.link.end, CancelledError("its context is gone")).atexit = False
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

    def begin_sync(self, began: float) -> Callable[[], Error | None]:
        """Ask the worker to confirm the ops so far. The result waits, and gives the error to raise."""
        link, posted, unconfirmed = self.link, self.link.posted, self.unconfirmed()
        ping = link.ask(Ping()) if unconfirmed or (link.outbox.releasing and not link.overdue()) else None

        def finish() -> Error | None:
            lost = None
            try:
                if ping is not None:
                    # If an executor has just waited out the deadline, the caller is not made to wait again.
                    link.wait(ping, Done, 0.0 if link.overdue(since=began) else math.inf)
            except CancelledError:
                raise
            except Error as error:
                lost = error if unconfirmed or link.lost is None else None
            self._reported = max(self._reported, posted)
            return self.take_error() or lost

        return finish

    def take_error(self) -> Error | None:
        """The first error of an op that nothing has raised. The others are forgotten with it."""
        taken = [self.link.failures.pop(serial, None) for serial in self.link.failures.copy()]
        return next((failure.error() for failure in taken if failure), None)

    def begin_close(self, deadline: float) -> Callable[[], None]:
        """The result lets the worker finish what it was sent, unless it is known to be silent."""
        link = self.link
        ping = link.ask(Ping()) if self.unconfirmed() and link.lost is None and not link.overdue() else None

        def finish() -> None:
            try:
                if ping is not None:
                    link.wait(ping, Done, deadline)
            except Error as error:
                _log.warning("the last ops may not have run: %s", error)
            finally:
                link.close(FailedPreconditionError(f"the session on {self.name} is over, with its tensors"))

        return finish

    def answers(self, deadline: float) -> bool:
        """False if the session is lost. A worker that is silent is an error."""
        try:
            self.link.probe(deadline)
        except Error:
            if self.link.lost is None:
                raise
        return self.link.lost is None

    def unconfirmed(self) -> bool:
        """Whether it was sent ops that may not have run, and `sync` has not said so."""
        return self.link.posted > max(self.link.confirmed, self._reported)
