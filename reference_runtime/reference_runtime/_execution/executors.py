"""Executors, and which one each thread of a context uses."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.options import count, switch
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._core.waiting import stall_timeout
from reference_runtime._execution.deferred import close_during
from reference_runtime._execution.op_queue import OpQueue
from reference_runtime._execution.outstanding import Outstanding
from reference_runtime._execution.plan import Plan

DEFAULT_IN_FLIGHT_LIMIT = 10_000


class Sink(Protocol):
    """Takes a thread's ops instead of their running at once: an executor's queue, or a trace."""

    def submit(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]: ...

    def constant(self, array: NDArray[Any], device: Device) -> Tensor:
        """A tensor for a Python or NumPy operand."""


class Executor:
    """Runs ops in order: each before its call returns, or afterwards on a thread of its own.

    `Context.new_executor` makes them. Any thread may call one.
    """

    def __init__(self, queue: OpQueue | None = None) -> None:
        self._queue = queue
        if queue is not None:
            weakref.finalize(self, queue.stop).atexit = False  # others' exit handlers may run ops
            queue.start()

    @property
    def asynchronous(self) -> bool:
        """Whether it runs ops on a thread of its own."""
        return self._queue is not None

    def wait(self) -> None:
        """Return when every op so far has finished. Raise the error that stopped it, until cleared."""
        if self._queue is not None:
            self._queue.wait()

    def clear_error(self) -> None:
        """Accept ops again. Failed outputs stay failed, and the context still raises an unseen error."""
        if self._queue is not None:
            self._queue.clear_error()

    def close(self) -> None:
        """Let the queued ops finish, and end the thread. It raises if one is stuck, but no op's error."""
        if self._queue is None:
            return
        try:
            stuck = self._queue.close(time.monotonic())
        except BaseException:
            self._queue.skip_the_rest()
            raise
        if stuck:
            raise stuck.deliver()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if exception is None:
            self.close()
        else:
            close_during(exception, self.close)

    def __repr__(self) -> str:
        return f"<Executor, {'asynchronous' if self.asynchronous else 'synchronous'}>"


class ThreadState(threading.local):
    """Where the calling thread's ops go. Without a sink they run at once."""

    serves_a_queue = False
    """Whether this is an asynchronous executor's own thread."""

    def __init__(self, executors: Executors) -> None:
        self.use(executors._default)

    def use(self, executor: Executor) -> None:
        self.executor = executor
        self.sink: Sink | None = executor._queue

    @contextmanager
    def diverted(self, sink: Sink | None) -> Iterator[None]:
        outer = self.sink
        try:
            self.sink = sink
            yield
        finally:
            self.sink = outer


class Executors:
    """All the executors of one context."""

    def __init__(self, timeout: float, asynchronous: bool, in_flight_limit: int) -> None:
        self._stall_timeout = stall_timeout(timeout)
        self.outstanding = Outstanding()
        self._default = Executor()
        self.thread = ThreadState(self)
        self._default = self.new(asynchronous, in_flight_limit)
        self.thread.use(self._default)

    def new(self, asynchronous: bool, in_flight_limit: int) -> Executor:
        limit = count("in_flight_limit", in_flight_limit, 0, 2**31)
        if not switch("asynchronous", asynchronous):
            return Executor()
        on_start = partial(_run_ops_at_once, weakref.ref(self.thread))
        return Executor(self.outstanding.new_queue(limit, self._stall_timeout, on_start))

    def use(self, executor: Executor | None) -> None:
        if executor is not None and not isinstance(executor, Executor):
            raise InvalidArgumentError(f"expected an executor or None, not {type(executor).__name__}")
        if executor is not None and executor._queue not in (None, *self.outstanding.queues):
            raise InvalidArgumentError("the executor belongs to another context")
        self.thread.use(executor or self._default)


def _run_ops_at_once(reference: weakref.ref[ThreadState]) -> None:
    """For an executor's own thread, where a hook may start ops. It must not keep the context alive."""
    if (state := reference()) is not None:
        state.use(Executor())
        state.serves_a_queue = True
