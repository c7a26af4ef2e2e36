"""The ops that a context has accepted and not finished, and the errors that it has not raised.

An op passes through an executor's queue and then, if it is for a worker, through that session's pipeline.
`sync`, closing and the end of the program wait for them in that order. The queues and pipelines keep this
object alive and it does not keep the context, so a context that is dropped still finishes and reports.
"""

from __future__ import annotations

import atexit
import math
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Generic, Protocol, TypeVar

from reference_runtime._core.errors import Error, detached
from reference_runtime._execution.deferred import Failure, Unraised, combined
from reference_runtime._execution.op_queue import OpQueue

_T = TypeVar("_T")


class Pipeline(Protocol):
    """The ops that were sent to one worker, and that it has not confirmed."""

    def begin_sync(self, began: float) -> Callable[[], list[Error]]: ...

    def start_closing(self) -> None: ...

    def ask(self) -> None: ...

    def finish(self, deadline: float) -> None: ...

    def finish_updates(self) -> None: ...

    def close(self) -> None: ...

    def report(self) -> None: ...

    def take_loss(self) -> Error | None: ...


class _WeakList(Generic[_T]):
    """Unlike a `WeakSet` it keeps its order, and needs no lock."""

    def __init__(self) -> None:
        self._members = weakref.WeakKeyDictionary[_T, None]()

    def add(self, member: _T) -> None:
        self._members[member] = None

    def __iter__(self) -> Iterator[_T]:
        return iter([member for reference in self._members.keyrefs() if (member := reference()) is not None])


class Outstanding:
    def __init__(self) -> None:
        self.queues: _WeakList[OpQueue] = _WeakList()
        self.pipelines: _WeakList[Pipeline] = _WeakList()
        self.unraised = Unraised()
        self._process = os.getpid()
        weakref.finalize(self, _log_unless_forked, self.unraised, self._process).atexit = False
        _everything.add(self)

    def new_queue(self, limit: int, stall_timeout: float, on_start: Callable[[], None]) -> OpQueue:
        # It refers to this object, and not only to `unraised`, so as to keep it alive.
        queue = OpQueue(limit, stall_timeout, lambda failure: self.unraised.add(failure), on_start)
        self.queues.add(queue)
        return queue

    def defer(self, *errors: Error) -> None:
        for error in errors:
            self.unraised.add(Failure(error))

    def sync(self, devices: Iterable[Callable[[], None]]) -> Error | None:
        """Wait for every op so far, and clear every error. `devices` are further waits."""
        began, errors = time.monotonic(), list[Error]()
        waits: list[Callable[[], None]] = [partial(q.wait, clear=True) for q in self.queues if not q.finished]
        try:
            for wait in *waits, *devices:
                try:
                    wait()
                except Error as error:
                    errors.append(detached(error))
            errors += self.unraised.take()
            for finish in [pipeline.begin_sync(began) for pipeline in self.pipelines]:
                errors += finish()
        except BaseException:  # Ctrl-C, or a cancellation: the next call raises what was cleared
            self.defer(*errors)
            raise
        return combined(errors)

    def end_queues(self, cancel_waits: Callable[[], None], *, finish_effects: bool) -> None:
        """With `finish_effects`, a wait is cancelled only once no op with an effect is behind it."""
        began, queues = time.monotonic(), list(self.queues)
        try:
            for queue in queues:
                queue.stop()
            if finish_effects:
                for queue in queues:
                    queue.finish_effects(began)
            cancel_waits()
            for queue in queues:
                queue.close(began)
        except BaseException:
            for queue in queues:
                queue.skip_the_rest()
            cancel_waits()
            raise

    @contextmanager
    def ending_pipelines(self) -> Iterator[None]:
        """Their deadlines start now, for the waits inside the block too. After Ctrl-C none is waited for."""
        deadline = math.inf
        try:
            for pipeline in self.pipelines:
                pipeline.start_closing()
            yield
        except KeyboardInterrupt:
            deadline = 0.0
            raise
        finally:
            self.defer(*self.end_pipelines(self.pipelines, deadline))

    def end_pipelines(self, pipelines: Iterable[Pipeline], deadline: float) -> list[Error]:
        """Wait for them all together. The errors are those for updates that may be lost."""
        pipelines = list(pipelines)
        try:
            with ExitStack() as closing:
                for pipeline in pipelines:
                    closing.callback(pipeline.close)
                for pipeline in pipelines:
                    pipeline.ask()
                for pipeline in pipelines:
                    pipeline.finish(deadline)
        except BaseException:
            for pipeline in pipelines:
                pipeline.report()
            raise
        return [error for pipeline in pipelines if (error := pipeline.take_loss())]


_everything = _WeakList[Outstanding]()


def _log_unless_forked(unraised: Unraised, process: int) -> None:
    if os.getpid() == process:
        unraised.log()


def _finish_effects() -> None:
    """Nothing is closed, since other exit handlers may still run ops."""
    began, contexts = time.monotonic(), [each for each in _everything if each._process == os.getpid()]
    pipelines = [pipeline for context in contexts for pipeline in context.pipelines]
    try:
        for pipeline in pipelines:
            pipeline.start_closing()
        for context in contexts:
            for queue in context.queues:
                queue.finish_effects(began)
        for pipeline in pipelines:
            pipeline.ask()
        for pipeline in pipelines:
            pipeline.finish_updates()
    finally:
        for context in contexts:
            context.unraised.log()


def _finish_effects_early() -> None:
    _finish_effects()


def finish_before_workers_end() -> None:
    """Exit handlers run last to first, and by now there may be one that ends the workers."""
    atexit.unregister(_finish_effects_early)
    atexit.register(_finish_effects_early)


atexit.register(_finish_effects)
