"""The thread behind an asynchronous executor.

- Jobs run one at a time, in order. A job stays in the deque until it has finished, and only the thread pops.
- Each job keeps the queue's status from when it was queued. Once that has a failure, the jobs that share it
  are skipped, and no more are accepted. Clearing the error makes a new status, so it cannot revive a job.
- A failure is also left with the context, which raises it if nothing else has. A cancellation, or the
  failure of an input, is left there only if it costs an effect that the user did not cancel.
- A finished job is its first output's promise, and lets go of all else: a chain of any length neither
  recurses nor keeps its history, and a result does not keep the constants of the function that made it.
- A caller changes the state by one append, so Ctrl-C leaves an op either queued or not.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from queue import SimpleQueue
from typing import Any

from numpy.typing import NDArray

from reference_runtime._core import cancellation
from reference_runtime._core.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    attributed,
)
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._core.waiting import Latch
from reference_runtime._execution.deferred import Failure
from reference_runtime._execution.plan import Plan
from reference_runtime._execution.progress import Progress


class Promise(Latch):
    """The value of a pending tensor."""

    __slots__ = ("_queue", "failure", "tensor")

    def __init__(self, queue: OpQueue) -> None:
        Latch.__init__(self)
        self._queue = queue
        self.tensor: Tensor | None = None
        self.failure: Failure | None = None

    def settle(self, *, cancellable: bool = False) -> Failure | None:
        if self.tensor is None and self.failure is None:
            self._queue.wait_for(self, cancellable=cancellable)
        return self.failure

    def result(self) -> Tensor:
        if self.tensor is None and (failure := self.settle()):
            raise failure.deliver()
        assert self.tensor is not None
        return self.tensor

    def __str__(self) -> str:
        return f"<failed: {self.failure.error}>" if self.failure else "<pending>"


class _Status:
    failure: Failure | None = None


class _Job(Promise):
    """It is also the promise of the op's first output, since most ops have no other."""

    __slots__ = ("inputs", "manager", "others", "plan", "status")

    def __init__(self, queue: OpQueue, plan: Plan, inputs: Sequence[Tensor], status: _Status) -> None:
        self.is_set = False  # calling the two base constructors would slow every op
        self._waiters = []
        self._queue = queue
        self.tensor = self.failure = None
        self.plan = plan
        self.inputs = inputs
        self.others: Sequence[Promise] = ()
        self.status = status
        self.manager = cancellation.current.manager


class OpQueue:
    def __init__(
        self, limit: int, stall_timeout: float, defer: Callable[[Failure], None], on_start: Callable[[], None]
    ) -> None:
        """`defer` leaves a failure with the context."""
        self._defer = defer
        self._limit = limit
        self._progress = Progress(stall_timeout)
        self._jobs: deque[_Job] = deque()
        self._status = _Status()
        self._lock = threading.RLock()  # no job is added after `stopping` is set
        self.stopping = False
        self._idle = False
        self._wakeups = SimpleQueue[None]()
        self._thread = threading.Thread(target=self._serve, args=[on_start], name="rr-executor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        status = self._status
        if status.failure:
            raise status.failure.deliver(" (an earlier op's error: no op runs until sync() or clear_error())")
        if plan.on_caller:
            return plan.run(*inputs)
        plan.permit()
        if plan.borrows:
            inputs = [tensor._owned() for tensor in inputs]
        specs = plan.promised
        job = _Job(self, plan, inputs, status)
        if len(specs) == 1:
            outputs = [Tensor(job, specs[0])]
        else:
            job.others = list(map(Promise, [self] * (len(specs) - 1)))
            outputs = list(map(Tensor, [job, *job.others], specs))
        with self._lock:
            if self.stopping:
                raise FailedPreconditionError(f"{plan.node.op.name}: the thread's executor is closed")
            try:
                self._jobs.append(job)
            finally:
                if self._idle:
                    self._idle = False
                    self._wakeups.put(None)
        if 0 < self._limit <= len(self._jobs):
            self._wait_for_job(-self._limit)
        return outputs

    def constant(self, array: NDArray[Any], device: Device) -> Tensor:
        return device.constant(array)

    def wait(self, *, clear: bool = False) -> None:
        """Wait for the jobs so far, and raise their error."""
        status = self._status
        self._wait_for_job(-1)
        if status.failure:
            if clear and self._status is status:
                self._status = _Status()
            raise status.failure.deliver()

    def drain(self, timeout: float, matters: Callable[[Plan], bool]) -> None:
        """Give the jobs up to the last that matters that long to finish. Their errors stay."""
        if job := self._last_job(matters):
            job.wait(timeout)

    def finish_effects(self, closing_since: float) -> None:
        """Wait up to the last job with an effect. If one is stuck, the rest are skipped."""
        if not self._status.failure:
            self._wait_or_skip(self._last_job(_has_effects), closing_since)

    def clear_error(self) -> None:
        if self._status.failure:
            self._status = _Status()

    def wait_for(
        self, latch: Latch, *, cancellable: bool = False, closing_since: float | None = None
    ) -> None:
        """As a rule cancellation does not end it, or a plain op's outcome would depend on its speed."""
        if self._progress.forked and not latch.is_set:
            raise FailedPreconditionError("the executor's thread did not survive a fork; make a new context")
        shielded = cancellation.current.manager is not None and not cancellable
        with cancellation.CancellationManager().scope() if shielded else nullcontext():
            if not self._progress.wait(latch.wait, closing_since):
                stalled = f"the executor has finished no op for {self._progress.stall_timeout:g} s"
                if closing_since:
                    raise DeadlineExceededError(f"{stalled}, so the ops behind that one will not run")
                raise DeadlineExceededError(f"{stalled}; if one kernel waits that long, raise the timeout")

    @property
    def finished(self) -> bool:
        """Whether it will run nothing more."""
        return self.stopping and not self._jobs

    def stop(self) -> None:
        """Have the thread end after the queued jobs. It never blocks for long, so a finalizer may call it."""
        with self._lock:
            self.stopping = True
        self._wakeups.put(None)

    def close(self, closing_since: float) -> Failure | None:
        """Let the jobs finish, and end the thread. If one is stuck, skip the rest and give the reason."""
        self.stop()
        stuck = self._wait_or_skip(self._last_job(lambda plan: True), closing_since)
        if not stuck and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(self._progress.stall_timeout)
        return stuck

    def skip_the_rest(self, reason: Error | None = None) -> Failure:
        failure = Failure(reason or CancelledError("the executor was closed before the op could run"))
        if self._jobs and not self._status.failure:
            self._status.failure = failure
            if reason or self._last_job(_has_effects):
                self._defer(failure)
        return failure

    def _wait_or_skip(self, job: _Job | None, closing_since: float) -> Failure | None:
        try:
            if job is not None:
                self._check_caller()
                self.wait_for(job, closing_since=closing_since)
        except Error as error:
            return self.skip_the_rest(error)
        return None

    def _last_job(self, matters: Callable[[Plan], bool]) -> _Job | None:
        for job in reversed(self._jobs.copy()):
            with suppress(AttributeError):  # it has just finished
                if matters(job.plan):
                    return job
        return None

    def _check_caller(self) -> None:
        if threading.current_thread() is self._thread:
            raise FailedPreconditionError("an op cannot wait for the executor that is running it")

    def _wait_for_job(self, position: int) -> None:
        self._check_caller()
        try:
            job = self._jobs[position]
        except IndexError:
            return
        self.wait_for(job)

    def _serve(self, on_start: Callable[[], None]) -> None:
        on_start()
        self._progress.enter()
        jobs = self._jobs
        while True:
            while jobs:
                self._finish(jobs[0])
                self._progress.step()
                jobs.popleft().set()
            self._idle = True
            stopping = self.stopping  # read first: a job may be added until it is set
            if not jobs:
                if stopping:
                    return
                self._wakeups.get()

    def _finish(self, job: _Job) -> None:
        failure = job.status.failure or self._run(job)
        if failure and not job.status.failure:
            job.status.failure = failure
        if failure and _must_be_raised(failure, job):
            self._defer(failure)
        del job.inputs, job.plan, job.manager, job.status
        job.failure = failure
        for promise in job.others:
            promise.failure = failure
            promise.set()
        job.others = ()

    def _run(self, job: _Job) -> Failure | None:
        cancellation.current.manager = job.manager
        try:
            for tensor in job.inputs:
                if tensor._spec.pending and isinstance(promise := tensor._value, Promise):
                    is_call = job.plan.node.op.runs_functions
                    if failure := promise.settle(cancellable=is_call):
                        return Failure(failure.error, origin=failure)
            outputs = job.plan.perform(*job.inputs)
            if job.others:
                outputs = [output._ready() for output in outputs]  # a failure must leave every promise empty
                for promise, output in zip(job.others, outputs[1:], strict=True):
                    promise.tensor = output
            if outputs:
                job.tensor = outputs[0]._ready()
        except Error as error:
            return Failure(error)
        except BaseException as error:  # such as a kernel's SystemExit: the thread must outlive it
            return Failure(attributed(error, job.plan.node.op.name))
        return None


def _has_effects(plan: Plan) -> bool:
    return plan.node.op.has_effects


def _must_be_raised(failure: Failure, job: _Job) -> bool:
    if failure.origin is None and not isinstance(failure.error, CancelledError):
        return True
    return _has_effects(job.plan) and not (job.manager and job.manager.cancelled)
