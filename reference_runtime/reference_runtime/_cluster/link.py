"""Notices, questions and answers, both ways over one channel.

- What is posted or asked arrives in that order, and one thread handles it in that order. So an answer also
  confirms all that went before its question.
- A caller never touches the socket: it appends to the outbox, which a thread writes in batches. Neither a
  deadline nor Ctrl-C can cut a frame short, and the link outlives both.
- A question that may wait is answered on a thread of its own, which the asker can cancel.
- A wait ends when the other side has been silent for `timeout`. A side that is working sends pulses.
- A link that is lost stays lost, and every call then raises the reason.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from reference_runtime._base.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    UnavailableError,
    detached,
)
from reference_runtime._cluster import messages
from reference_runtime._cluster.answering import Answerers
from reference_runtime._cluster.messages import Answer, Cancel, Done, Failure, Item, Notice, Question, Reply
from reference_runtime._cluster.outbox import Call, Outbox
from reference_runtime._cluster.wire import Channel, ProtocolError
from reference_runtime._execution.cancellation import CancellationManager
from reference_runtime._execution.progress import on_thread
from reference_runtime._execution.waiting import patience

STALL_GRACE = 60.0
"""A transfer may stand still this much longer than the timeout before the connection is given up."""

_MAX_BACKLOG = 4096
_CANCEL_GRACE = 3.0
_PULSE_IN_FLIGHT = 0.1

_A = TypeVar("_A")


class Handler(Protocol):
    """Called on the thread that reads. An exception ends the link."""

    def notice(self, notice: Notice, /) -> Failure | None:
        """A failure is sent back as a notice."""

    def answer(self, question: Question, /) -> Answer | Callable[[], Answer]:
        """The answer or, if that may take a wait, a function that gives it."""


class Link:
    def __init__(self, channel: Channel, peer: str, timeout: float, handler: Handler) -> None:
        self.peer = peer
        self.timeout = timeout
        self.lost: Error | None = None
        self.posted = self.confirmed = 0
        """How many notices have been posted, releases aside, and how many are known to have been handled."""
        self.failures: dict[int, Failure] = {}
        """Those that came as notices, and have not been raised since, by serial number."""
        self.outbox = Outbox()
        self._channel = channel
        self._handler = handler
        self._handling = self._handled = self._waits_refused = False
        self._listening_since = 0.0
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._gave_up = 0.0
        self._answerers = Answerers(self._reply, self._refuse)
        self._reader = threading.Thread(target=self.serve, name="rr-link-reader", daemon=True)
        channel.admit(timeout + STALL_GRACE)

    def start(self) -> Link:
        self._reader.start()
        return self

    def post(self, notice: Notice) -> None:
        if len(self.outbox) > _MAX_BACKLOG:
            self.flush()
        self.check()
        self.outbox.put(notice)
        self.posted += 1

    def announce(self, notice: Notice) -> None:
        """A notice that needs no confirmation, and is no loss if the link is."""
        self.outbox.put(notice)

    def flush(self) -> None:
        """Wait until all that was posted has been written."""
        call = self._new_call()
        self.outbox.put(call)
        self.wait(call, Done)

    def ask(self, question: Question, *, waits: bool = False) -> Call:
        """`waits` marks a question that `refuse_waits` cancels."""
        call = self._new_call(waits)
        self.outbox.put(messages.Request(call.id, question, self._answerers.current))
        if waits and self._waits_refused:
            self.outbox.put(Cancel(call.id))
        return call

    def call(self, question: Question, expected: type[_A], *, waits: bool = False) -> _A:
        return self.wait(self.ask(question, waits=waits), expected)

    def wait(self, call: Call, expected: type[_A], deadline: float = math.inf) -> _A:
        try:
            self._await(call, deadline)
        except CancelledError:
            # It may have finished meanwhile, and what is said to be cancelled should have stopped.
            self.outbox.put(Cancel(call.id))
            with CancellationManager().scope():
                if not call.wait(min(self.timeout, _CANCEL_GRACE)):
                    raise CancelledError(f"cancelled while waiting for {self.peer}") from None
        finally:
            if not call.is_set:
                self._calls.pop(call.id, None)
                self.outbox.put(Cancel(call.id))
                self._answerers.cancel_children(call.id)
        answer = call.answer
        if isinstance(answer, expected):
            return answer
        if isinstance(answer, Failure):
            self.failures.pop(answer.serial, None)
            raise answer.error()
        self.end(UnavailableError(f"{self.peer} gave an answer of the wrong kind"))
        raise self.reason()

    def probe(self, deadline: float) -> None:
        """Wait for a sign of life. A side that is busy need not finish first."""
        call = self.ask(messages.Ping())
        call.probe = True
        self.wait(call, Done, deadline)

    def check(self) -> None:
        if self.lost is not None:
            raise self.reason()

    def reason(self) -> Error:
        assert self.lost is not None
        return detached(self.lost)

    def overdue(self, since: float = 0.0) -> bool:
        """Whether a wait has run out after that time, with nothing heard since."""
        return self._gave_up > max(since, self._channel.progressed)

    def refuse_waits(self) -> None:
        self._waits_refused = True
        for call in self._calls.copy().values():
            if call.waits:
                self.outbox.put(Cancel(call.id))

    def end(self, reason: Error) -> None:
        """It never waits, so a finalizer may call it. The first reason stands."""
        self.lost = self.lost or reason
        self._channel.shut_down()

    def close(self, reason: Error) -> None:
        self.end(reason)
        if self._reader.is_alive() and self._reader is not threading.current_thread():
            self._reader.join(patience(self.timeout))

    def serve(self) -> None:
        """Read and handle until the link is lost, then end its other threads and close the channel."""
        writer = threading.Thread(target=self._write, name="rr-link-writer", daemon=True)
        try:
            writer.start()
            while self.lost is None:
                self._handle(self._channel.receive())
        except Exception as error:
            self._lose(error)
        finally:
            self.outbox.close()
            self._answerers.cancel_all()
            while self._calls:
                with suppress(KeyError):
                    self._calls.popitem()[1].set()
            self._channel.close()
            self._answerers.join(patience(self.timeout))
            if writer.is_alive():
                writer.join(patience(self.timeout))
            self.outbox.clear()

    def _new_call(self, waits: bool = False) -> Call:
        call = Call(next(self._ids), self.posted, waits)
        self._calls[call.id] = call
        if self.lost is not None:  # tested afterwards, so that the reader sees the call or this sees the loss
            self._calls.pop(call.id, None)
            call.set()
        return call

    def _await(self, call: Call, deadline: float) -> None:
        if self._channel.forked:
            raise FailedPreconditionError(
                f"the session on {self.peer} did not survive a fork; make a new context"
            )
        while not call.is_set:
            now = time.monotonic()
            # While this side is too busy to read, the other is not the silent one.
            listening_since = now if self._handling else self._listening_since
            patient_until = max(call.started, self._channel.progressed, listening_since) + self.timeout
            if now >= min(patient_until, deadline):
                self._gave_up = now
                silence = now - self._channel.progressed if deadline < call.started else now - call.started
                raise DeadlineExceededError(f"{self.peer} has not answered for {silence:.3g} s")
            if not call.wait(min(patient_until - now, deadline - now, 1.0)) and on_thread.progress:
                on_thread.progress.step()  # this wait has its own deadline: those behind it need none

    def _handle(self, items: list[Item]) -> None:
        for item in items:
            if type(item) is Reply:
                if call := self._calls.pop(item.id, None):
                    self.confirmed = max(self.confirmed, call.mark)
                    call.answer = item.answer
                    call.set()
            elif type(item) is Failure:
                if len(self.failures) < _MAX_BACKLOG:
                    self.failures.setdefault(item.serial, item)
            elif type(item) is Cancel:
                self._answerers.cancel(item.request)
            elif type(item) is messages.Pulse:
                self._answer_probes()
            else:
                self._handling = self._handled = True
                if type(item) is messages.Request:
                    self._respond(item)
                elif failure := self._handler.notice(item):  # type: ignore[arg-type]
                    self._channel.send([failure])
        if self._handling:
            self._listening_since = time.monotonic()
            self._handling = False

    def _answer_probes(self) -> None:
        for call in self._calls.copy().values():
            # An earlier pulse may be the last of a process that had ended before the question.
            if call.probe and time.monotonic() > call.started + _PULSE_IN_FLIGHT:
                self._calls.pop(call.id, None)
                call.answer = Done()
                call.set()

    def _respond(self, request: messages.Request) -> None:
        if request.parent and request.parent not in self._calls:
            # A worker that thaws must not join a later collective with the share of an abandoned one.
            return self._refuse(request.id, CancelledError("the op was abandoned"))
        answer = self._handler.answer(request.question)
        if callable(answer):
            return self._answerers.start(request, answer, self._calls)
        return self._reply(request.id, answer)

    def _refuse(self, id: int, error: Error) -> None:
        """Not written here: a client that stopped reading to write could deadlock with its worker."""
        self.outbox.put(Reply(id, Failure.of(error)))

    def _reply(self, id: int, answer: Answer) -> None:
        try:
            self._channel.send([Reply(id, answer)])
        except Exception as error:
            self._lose(error)

    def _write(self) -> None:
        tick, pulsed = min(max(self.timeout / 4, 0.01), 1.0), time.monotonic()
        try:
            while self.lost is None:
                self._write_batch()
                if time.monotonic() >= pulsed + tick:
                    working, self._handled = self._handled or self._handling or self._answerers.busy, False
                    pulsed = time.monotonic()
                    if working:
                        self._channel.send([messages.Pulse()])
                self.outbox.wait(tick)
        except Exception as error:
            self._lose(error)

    def _write_batch(self) -> None:
        batch, flushing = self.outbox.take()
        if batch:
            self._channel.send(batch)
        if flushing is not None and self._calls.pop(flushing.id, None) is flushing:
            flushing.answer = Done()
            flushing.set()

    def _lose(self, error: Exception) -> None:
        known = isinstance(error, OSError) and not isinstance(error, ProtocolError)
        self.end(UnavailableError(f"{self.peer} is gone: {error if known else repr(error)}"))
