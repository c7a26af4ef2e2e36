"""Threads for the answers that may have to wait."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Container
from typing import NamedTuple

from reference_runtime._base.errors import Error, ResourceExhaustedError, attributed
from reference_runtime._cluster.wire.messages import Answer, Failure, Request
from reference_runtime._execution.cancellation import CancellationManager

MAX_WAITING = 1024


class _Answerer(NamedTuple):
    thread: threading.Thread
    manager: CancellationManager
    parent: int


class _Current(threading.local):
    request = 0


class Answerers:
    """Those of one link. Only the thread that reads adds any."""

    def __init__(self, reply: Callable[[int, Answer], None], refuse: Callable[[int, Error], None]) -> None:
        self._reply = reply
        self._refuse = refuse
        self._running: dict[int, _Answerer] = {}
        self._current = _Current()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def current(self) -> int:
        """The request that the calling thread is answering, or 0."""
        return self._current.request

    def start(self, request: Request, work: Callable[[], Answer], awaited: Container[int]) -> None:
        """`awaited` has this side's requests that have not been given up."""
        if len(self._running) >= MAX_WAITING:
            refusal = ResourceExhaustedError(f"{MAX_WAITING} ops of one client are waiting already")
            return self._refuse(request.id, refusal)
        manager = CancellationManager()
        arguments = request.id, work, manager
        thread = threading.Thread(target=self._answer, args=arguments, name="rr-link-answer", daemon=True)
        self._running[request.id] = _Answerer(thread, manager, request.parent)
        if request.parent and request.parent not in awaited:  # `cancel_children` has just missed it
            manager.cancel()
        return thread.start()

    def cancel(self, request: int) -> None:
        if answerer := self._running.get(request):
            answerer.manager.cancel()

    def cancel_children(self, parent: int) -> None:
        for answerer in self._running.copy().values():
            if answerer.parent == parent:
                answerer.manager.cancel()

    def cancel_all(self) -> None:
        for answerer in self._running.copy().values():
            answerer.manager.cancel()

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for answerer in self._running.copy().values():
            if answerer.thread.is_alive():
                answerer.thread.join(max(0.0, deadline - time.monotonic()))

    def _answer(self, id: int, work: Callable[[], Answer], manager: CancellationManager) -> None:
        self._current.request = id
        try:
            with manager.scope():
                answer = work()
        except Exception as error:
            answer = Failure.of(error if isinstance(error, Error) else attributed(error, "answering"))
        self._reply(id, answer)
        self._running.pop(id, None)
