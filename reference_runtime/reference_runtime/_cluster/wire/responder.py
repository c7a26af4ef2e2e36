"""Answering the other side's requests. One that may have to wait gets a thread, and can be cancelled."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Container
from typing import NamedTuple, TypeAlias

from reference_runtime._cluster.wire.messages import Answer, Failure, Question, Reply, Request
from reference_runtime._cluster.wire.send_queue import SendQueue
from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.errors import CancelledError, Error, ResourceExhaustedError, attributed

MAX_WAITING = 1024

Outcome: TypeAlias = Answer | Callable[[], Answer]
"""The answer or, if that may take a wait, a function that gives it."""


class _Running(NamedTuple):
    thread: threading.Thread
    manager: CancellationManager
    parent: int


class _Current(threading.local):
    request = 0


class Responder:
    """`awaited` has this side's own requests that have not been given up."""

    def __init__(
        self,
        answer: Callable[[Question], Outcome],
        write: Callable[[Reply], None],
        queue: SendQueue,
        awaited: Container[int],
    ) -> None:
        self._answer = answer
        self._write = write
        self._queue = queue
        self._awaited = awaited
        self.running: dict[int, _Running] = {}  # only the thread that reads adds any
        self.current = _Current()  # what the calling thread is answering

    def respond(self, request: Request) -> None:
        if request.parent and request.parent not in self._awaited:
            # A worker that thaws must not join a later collective with the contribution of an abandoned one.
            return self._refuse(request, CancelledError("the op was abandoned"))
        outcome = self._answer(request.question)
        if not callable(outcome):
            return self._write(Reply(request.id, outcome))
        if len(self.running) >= MAX_WAITING:
            refusal = ResourceExhaustedError(f"{MAX_WAITING} ops of one client are waiting already")
            return self._refuse(request, refusal)
        manager = CancellationManager()
        arguments = request.id, outcome, manager
        thread = threading.Thread(target=self._run, args=arguments, name="rr-responder", daemon=True)
        self.running[request.id] = _Running(thread, manager, request.parent)
        if request.parent and request.parent not in self._awaited:  # `cancel_each` has just missed it
            manager.cancel()
        return thread.start()

    def cancel(self, request: int) -> None:
        if running := self.running.get(request):
            running.manager.cancel()

    def cancel_each(self, parent: int | None = None) -> None:
        for running in self.running.copy().values():
            if parent in (None, running.parent):
                running.manager.cancel()

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for running in self.running.copy().values():
            if running.thread.is_alive():
                running.thread.join(max(0.0, deadline - time.monotonic()))

    def _refuse(self, request: Request, error: Error) -> None:
        """Not written here: a client that stopped reading to write could deadlock with its worker."""
        self._queue.put(Reply(request.id, Failure.of(error)))

    def _run(self, id: int, work: Callable[[], Answer], manager: CancellationManager) -> None:
        self.current.request = id
        try:
            with manager.scope():
                answer = work()
        except Exception as error:
            answer = Failure.of(error if isinstance(error, Error) else attributed(error, "answering"))
        self._write(Reply(id, answer))
        self.running.pop(id, None)
