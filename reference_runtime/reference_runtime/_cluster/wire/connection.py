"""Notices, questions and answers, both ways over one channel.

- What is posted or asked arrives in that order, and one thread handles it in that order. So an answer also
  confirms all that went before its question.
- A caller never touches the socket: it appends to the outbox, which a thread writes in batches. Neither a
  deadline nor Ctrl-C can cut a frame short, and the link outlives both.
- A question that may wait is answered on a thread of its own, which the asker can cancel.
- A wait ends when the other side has been silent for `timeout`. A side that is working sends pulses. Once
  this side is closing, only those count that tell of a finished op, and a wait that runs out ends the link.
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
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel, ProtocolError
from reference_runtime._cluster.wire.confirmations import Confirmations
from reference_runtime._cluster.wire.messages import (
    Answer,
    Cancel,
    Done,
    Failure,
    Item,
    Notice,
    Question,
    Reply,
)
from reference_runtime._cluster.wire.responder import Answerers
from reference_runtime._cluster.wire.send_queue import Call, Outbox
from reference_runtime._execution import cancellation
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
        self.notices = Confirmations()
        self.outbox = Outbox()
        self._channel = channel
        self._handler = handler
        self._handling = self._handled = self._waits_refused = False
        self._listening_since = self._advanced = self._closing_since = 0.0
        self._last_call: Call | None = None
        self._afterwards: list[Callable[[], None]] = []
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
        self.notices.posted += 1

    def post_update(self, notice: Notice) -> None:
        """A notice whose loss nothing else would show."""
        self.post(notice)
        self.notices.last_update = self.notices.posted
        self.check()  # whoever ended the link just now has not seen it

    @property
    def forked(self) -> bool:
        return self._channel.forked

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
        self.settle(call, deadline)
        answer = call.answer
        if isinstance(answer, expected):
            return answer
        if isinstance(answer, Failure):
            self.notices.failures.pop(answer.serial, None)
            raise answer.error()
        self.end(UnavailableError(f"{self.peer} gave an answer of the wrong kind"))
        raise self.reason()

    def settle(self, call: Call, deadline: float) -> None:
        """Wait until it has its answer, or the link is lost."""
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

    def probe(self, deadline: float) -> None:
        """Wait for a sign of life, or for the link's loss. A side that is busy need not finish first."""
        call = self.ask(messages.Ping())
        call.probe = True
        self.settle(call, deadline)

    def check(self) -> None:
        if self.lost is not None:
            raise self.reason()

    def reason(self) -> Error:
        assert self.lost is not None
        # Under a manager, as in a parallel op, another part's error may be raised in place of this one.
        loss = self.notices.take_loss(self.lost) if cancellation.current.manager is None else None
        return loss or detached(self.lost)

    def overdue(self, since: float = 0.0) -> bool:
        """Whether a wait has run out after that time, with nothing heard since."""
        return self._gave_up > max(since, self._channel.progressed)

    def refuse_waits(self) -> None:
        self._waits_refused = True
        for call in self._calls.copy().values():
            if call.waits:
                self.outbox.put(Cancel(call.id))

    def start_closing(self) -> None:
        self._closing_since = self._closing_since or time.monotonic()

    def stop_closing(self) -> None:
        self._closing_since = 0.0

    def end_when_confirmed(self, then: Callable[[], None]) -> None:
        """Or when the other side is silent. It never waits. `then` is called afterwards, perhaps twice."""
        self._afterwards.append(then)
        self._last_call = self.ask(messages.Ping())
        if self.lost is not None:
            then()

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
            while self._afterwards:
                self._afterwards.pop()()

    def _new_call(self, waits: bool = False) -> Call:
        call = Call(next(self._ids), self.notices.posted, waits)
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
            until = min(self._patient_until(call, now), deadline)
            if now >= until:
                self._gave_up = now
                if not self._closing_since:
                    raise self._silence(call, now, deadline)
                self.end(self._silence(call, now))
                return
            if not call.wait(min(until - now, 1.0)) and on_thread.progress:
                on_thread.progress.awaiting_worker(self._advanced)  # this wait has its own deadline

    def _patient_until(self, call: Call, now: float) -> float:
        if self._closing_since:
            return max(call.started, self._closing_since, self._advanced) + self.timeout
        # While this side is too busy to read, the other is not the silent one.
        listening_since = now if self._handling else self._listening_since
        return max(call.started, self._channel.progressed, listening_since) + self.timeout

    def _silence(self, call: Call, now: float, deadline: float = math.inf) -> Error:
        if self._closing_since:
            seconds = now - max(call.started, self._closing_since, self._advanced)
            return DeadlineExceededError(f"{self.peer} has finished no op for {seconds:.3g} s")
        since = self._channel.progressed if deadline < call.started else call.started
        return DeadlineExceededError(f"{self.peer} has not answered for {now - since:.3g} s")

    def _handle(self, items: list[Item]) -> None:
        for item in items:
            if type(item) is Reply:
                if call := self._calls.pop(item.id, None):
                    self.notices.confirmed = max(self.notices.confirmed, call.mark)
                    call.answer = item.answer
                    call.set()
            elif type(item) is Failure:
                if len(self.notices.failures) < _MAX_BACKLOG:
                    self.notices.failures.setdefault(item.serial, item)
            elif type(item) is Cancel:
                self._answerers.cancel(item.request)
            elif type(item) is messages.Pulse:
                if item.advanced:
                    self._advanced = time.monotonic()
                self._answer_probes()
            elif self.lost is None:  # or the rest of a batch could run long after its client gave up
                self._handling = True
                if type(item) is messages.Request:
                    self._respond(item)
                elif failure := self._handler.notice(item):  # type: ignore[arg-type]
                    self._channel.send([failure])
                self._handled = True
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
                    pulsed = time.monotonic()
                    self._tick(pulsed)
                self.outbox.wait(tick)
        except Exception as error:
            self._lose(error)

    def _tick(self, now: float) -> None:
        handling = self._handling  # read first, so that an op which finishes meanwhile is seen
        advanced, self._handled = self._handled, False
        if advanced or handling or self._answerers.busy:
            self._channel.send([messages.Pulse(advanced)])
        if (call := self._last_call) and call.is_set:
            self.end(CancelledError("its context is gone"))
        elif call and now >= self._patient_until(call, now):
            self.end(self._silence(call, now))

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
