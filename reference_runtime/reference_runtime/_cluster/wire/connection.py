"""Notices, questions and answers, both ways over one channel.

- What is posted or asked arrives in that order, and one thread handles it in that order. So an answer also
  confirms all that went before its question.
- A caller never touches the socket: it appends to a queue, which a thread writes in batches. Neither a
  deadline nor Ctrl-C can cut a frame short, and the connection outlives both.
- Once this side is closing, a wait that runs out ends the connection.
- A connection that is lost stays lost, and every call then raises the reason.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._cluster.wire.confirmations import Confirmations
from reference_runtime._cluster.wire.deadlines import Deadlines
from reference_runtime._cluster.wire.messages import Cancel, Done, Failure, Notice, Question, Reply
from reference_runtime._cluster.wire.responder import Outcome, Responder
from reference_runtime._cluster.wire.send_queue import Call, SendQueue
from reference_runtime._cluster.wire.stream import ProtocolError
from reference_runtime._core import cancellation
from reference_runtime._core.errors import (
    CancelledError,
    Error,
    FailedPreconditionError,
    UnavailableError,
    detached,
)
from reference_runtime._core.waiting import stall_timeout
from reference_runtime._execution.progress import on_thread

STALL_GRACE = 60.0
"""A transfer may stand still this much longer than the timeout before the connection is given up."""

_MAX_BACKLOG = 4096
_CANCEL_GRACE = 3.0
_HEARTBEAT_IN_FLIGHT = 0.1

_A = TypeVar("_A")


def unexpected(message: object) -> NoReturn:
    raise ProtocolError(f"{type(message).__name__} is out of place")


class Connection:
    """The thread that reads calls `answer` and `notice`. An exception from either ends the connection.

    A failure that `notice` returns is sent back as a notice.
    """

    def __init__(
        self,
        channel: Channel,
        peer: str,
        timeout: float,
        answer: Callable[[Question], Outcome] = unexpected,
        notice: Callable[[Notice], Failure | None] = unexpected,
    ) -> None:
        self.peer = peer
        self.lost: Error | None = None
        self.remedy = ""  # what to do about the loss
        self.deadlines = Deadlines(channel, peer, timeout)
        self.notices = Confirmations()
        self.queue = SendQueue()
        self.channel = channel
        self._notice = notice
        self._advanced = self._waits_refused = False
        self._last_call: Call | None = None
        self._afterwards: list[Callable[[], None]] = []
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._responder = Responder(answer, self._reply, self.queue, self._calls)
        self._reader = threading.Thread(target=self.serve, name="rr-reader", daemon=True)
        channel.end_handshake(timeout + STALL_GRACE)

    def start(self) -> Connection:
        self._reader.start()
        return self

    def post(self, notice: Notice) -> None:
        if len(self.queue) > _MAX_BACKLOG:
            self.flush()
        self.check()
        self.queue.put(notice)
        self.notices.posted += 1

    def post_update(self, notice: Notice) -> None:
        """A notice whose loss nothing else would show."""
        self.post(notice)
        self.notices.last_update = self.notices.posted
        self.check()  # whoever ended the connection just now has not seen it

    def flush(self) -> None:
        """Wait until all that was posted has been written."""
        call = self._new_call()
        self.queue.put(call)
        self.wait(call, Done)

    def ask(self, question: Question, *, waits: bool = False, into: messages.Array | None = None) -> Call:
        """`waits` marks a question that `refuse_waits` cancels. A large `Value` is read `into` that."""
        call = self._new_call(waits)
        if into is not None:
            self.channel.targets[call.id] = into
        self.queue.put(messages.Request(call.id, question, self._responder.current.request))
        if waits and self._waits_refused:
            self.queue.put(Cancel(call.id))
        return call

    def call(self, question: Question, expected: type[_A], *, waits: bool = False) -> _A:
        return self.wait(self.ask(question, waits=waits), expected)

    def wait(self, call: Call, expected: type[_A], deadline: float = math.inf) -> _A:
        self.wait_until_done(call, deadline)
        answer = call.answer
        if isinstance(answer, expected):
            return answer
        if isinstance(answer, Failure):
            self.notices.failures.pop(answer.serial, None)
            raise answer.error()
        self.end(UnavailableError(f"{self.peer} gave an answer of the wrong kind"))
        raise self.reason()

    def wait_until_done(self, call: Call, deadline: float) -> None:
        """Wait until it has its answer, or the connection is lost."""
        try:
            self._await(call, deadline)
        except CancelledError:
            # It may have finished meanwhile, and what is said to be cancelled should have stopped.
            self.queue.put(Cancel(call.id))
            with cancellation.CancellationManager().scope():
                now = time.monotonic()
                if not call.wait(
                    max(0.0, min(self.deadlines.for_wait(call.started, now) - now, _CANCEL_GRACE))
                ):
                    raise CancelledError(f"cancelled while waiting for {self.peer}") from None
        finally:
            self.abandon(call)

    def abandon(self, call: Call) -> None:
        """Its answer is no longer wanted, if it has none yet."""
        self.channel.targets.pop(call.id, None)
        if not call.is_set:
            self._calls.pop(call.id, None)
            self.queue.put(Cancel(call.id))
            self._responder.cancel_each(parent=call.id)

    @property
    def unanswered(self) -> bool:
        return bool(self._calls)

    def probe(self, deadline: float) -> None:
        """Wait for an answer or a heartbeat, or for the loss. A side that is busy need not finish first."""
        call = self.ask(messages.Ping())
        call.probe = True
        self.wait_until_done(call, deadline)

    def check(self) -> None:
        if self.lost is not None:
            raise self.reason()

    def reason(self) -> Error:
        assert self.lost is not None
        # Under a manager, as in a parallel op, another part's error may be raised in place of this one.
        loss = self.notices.take_loss(self.lost) if cancellation.current.manager is None else None
        return loss or detached(self.lost, self.remedy)

    def refuse_waits(self) -> None:
        self._waits_refused = True
        for call in self._calls.copy().values():
            if call.waits:
                self.queue.put(Cancel(call.id))

    def end_when_confirmed(self, then: Callable[[], None]) -> None:
        """Or when the other side is silent. It never waits. `then` is called afterwards, perhaps twice."""
        self._afterwards.append(then)
        self._last_call = self.ask(messages.Ping())
        if self.lost is not None:
            then()

    def end(self, reason: Error) -> None:
        """It never waits, so a finalizer may call it. The first reason stands."""
        self.lost = self.lost or reason
        self.channel.shut_down()

    def close(self, reason: Error) -> None:
        self.end(reason)
        if self._reader.is_alive() and self._reader is not threading.current_thread():
            self._reader.join(stall_timeout(self.deadlines.timeout))

    def serve(self) -> None:
        """Read and handle until it is lost, then end the other threads and close the channel."""
        writer = threading.Thread(target=self._write, name="rr-writer", daemon=True)
        try:
            writer.start()
            while self.lost is None:
                self._handle(self.channel.receive())
        except Exception as error:
            self._lose(error)
        finally:
            self.queue.close()
            self._responder.cancel_each()
            while self._calls:
                with suppress(KeyError):
                    self._calls.popitem()[1].set()
            self.channel.close()
            self._responder.join(stall_timeout(self.deadlines.timeout))
            if writer.is_alive():
                writer.join(stall_timeout(self.deadlines.timeout))
            self.queue.clear()
            while self._afterwards:
                self._afterwards.pop()()

    def _new_call(self, waits: bool = False) -> Call:
        call = Call(next(self._ids), self.notices.posted, waits)
        self._calls[call.id] = call
        if self.lost is not None:  # tested afterwards, so that the reader sees the call or this sees the loss
            self._calls.pop(call.id, None)
            call.set()
        return call

    def _finish(self, id: int, answer: messages.Answer) -> None:
        if call := self._calls.pop(id, None):
            call.answer = answer
            call.set()

    def _await(self, call: Call, deadline: float) -> None:
        if self.channel.forked:
            raise FailedPreconditionError(
                f"the session on {self.peer} did not survive a fork; make a new context"
            )
        while not call.is_set:
            now = time.monotonic()
            until = min(self.deadlines.for_wait(call.started, now), deadline)
            if now >= until:
                if not self.deadlines.closing_since:
                    raise self.deadlines.expire(call.started, now, deadline)
                self.end(self.deadlines.expire(call.started, now))
                return
            if not call.wait(min(until - now, 1.0)) and on_thread.progress:  # this wait has its own deadline
                on_thread.progress.awaiting_worker(self.deadlines.peer_advanced)

    def _handle(self, items: list[messages.Item]) -> None:
        for item in items:
            if type(item) is Reply:
                if call := self._calls.get(item.id):
                    self.notices.confirmed = max(self.notices.confirmed, call.posted)
                    self._finish(call.id, item.answer)
            elif type(item) is Failure:
                if len(self.notices.failures) < _MAX_BACKLOG:
                    self.notices.failures.setdefault(item.serial, item)
            elif type(item) is Cancel:
                self._responder.cancel(item.request)
            elif type(item) is messages.Heartbeat:
                if item.advanced:
                    self.deadlines.peer_advanced = time.monotonic()
                self._answer_probes()
            elif self.lost is None:  # or the rest of a batch could run long after its client gave up
                self.deadlines.handling = True
                if type(item) is messages.Request:
                    self._responder.respond(item)
                elif failure := self._notice(item):  # type: ignore[arg-type]
                    self.channel.send([failure])
                self._advanced = True
        if self.deadlines.handling:
            self.deadlines.reading_since = time.monotonic()
            self.deadlines.handling = False

    def _answer_probes(self) -> None:
        for call in self._calls.copy().values():
            # An earlier heartbeat may be the last of a process that had ended before the question.
            if call.probe and time.monotonic() > call.started + _HEARTBEAT_IN_FLIGHT:
                self._finish(call.id, Done())

    def _reply(self, reply: Reply) -> None:
        try:
            self.channel.send([reply])
        except Exception as error:
            self._lose(error)

    def _write(self) -> None:
        tick, ticked = min(max(self.deadlines.timeout / 4, 0.01), 1.0), time.monotonic()
        try:
            while self.lost is None:
                batch, flushing = self.queue.take()
                if batch:
                    self.channel.send(batch)
                if flushing is not None:
                    self._finish(flushing.id, Done())
                if time.monotonic() >= ticked + tick:
                    ticked = time.monotonic()
                    self._tick(ticked)
                self.queue.wait(tick)
        except Exception as error:
            self._lose(error)

    def _tick(self, now: float) -> None:
        handling = self.deadlines.handling  # read first, so that an op which finishes meanwhile is seen
        advanced, self._advanced = self._advanced, False
        if advanced or handling or self._responder.running:
            self.channel.send([messages.Heartbeat(advanced)])
        if (call := self._last_call) and call.is_set:
            self.end(CancelledError("its context is gone"))
        elif call and now >= self.deadlines.for_wait(call.started, now):
            self.end(self.deadlines.expire(call.started, now))

    def _lose(self, error: Exception) -> None:
        known = isinstance(error, OSError) and not isinstance(error, ProtocolError)
        self.end(UnavailableError(f"{self.peer} is gone: {error if known else repr(error)}"))
