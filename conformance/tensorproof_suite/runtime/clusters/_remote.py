"""Checks on work that involves a worker, whose errors may come late in a synchronous context too."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from tensorproof import Code, Severity, StatusError
from tensorproof.checks import Caught, Mismatch, expect, expect_equal, expect_status, failing_at_once
from tensorproof.waits import patience
from tensorproof_suite.runtime._support.cases import cases
from tensorproof_suite.runtime._support.context import Tensor
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import INT32, Array, f32
from tensorproof_suite.runtime._support.optional.cluster import W2, Cluster, task
from tensorproof_suite.runtime._support.runtime import ANY_ERROR, Runtime
from tensorproof_suite.runtime._support.threads import PATIENCE_SECONDS, promptly
from tensorproof_suite.runtime._support.variables import Variable

Action: TypeAlias = Callable[[], Tensor | None]

UNREACHABLE = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
STALE = (Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.ABORTED, Code.UNAVAILABLE)
STALE_IN_WORDS = "INVALID_ARGUMENT, NOT_FOUND, FAILED_PRECONDITION, ABORTED or UNAVAILABLE"

each_isolation = cases("isolated", {"shared": False, "isolated": True})
each_address = cases("same_address", {"same_address": True, "new_address": False})

SOON_SECONDS = PATIENCE_SECONDS
_POLL_SECONDS = 0.01


@cache
def bulk() -> Array:
    """8 MiB that do not compress: more than a socket buffers, and plain to see in a worker's memory."""
    return np.frombuffer(np.random.RandomState(0).bytes(8 << 20), INT32)


def barrier(runtime: Runtime) -> None:
    runtime.optional("barrier")


def computed(runtime: Runtime, values: Array, on: str) -> Tensor:
    """A tensor that only that device has ever held, so that no copy elsewhere can stand in for it."""
    return runtime.run("Neg", [runtime.upload(np.asarray(-values), on)], device=on)


def expect_working(runtime: Runtime, *devices: str) -> None:
    """It makes no barrier, which may fail while any worker is down."""
    for device in devices:
        x = runtime.copy_to(runtime.upload(matrix()), device)
        runtime.expect(runtime.run("MatMul", [x, x], device=device), matrix_squared(), on=device)


def expect_tasks(runtime: Runtime, *tasks: str) -> None:
    """Just these have devices listed, and each has a first CPU."""
    names = runtime.devices()
    listed = {name.partition("/device:")[0] for name in names}
    expect_equal(sorted(listed), sorted(tasks), call="the tasks of devices()")
    for each in tasks:
        expect(names.count(f"{each}/device:CPU:0") == 1, expected=f"{each}/device:CPU:0, once", got=names)


def expect_workers(runtime: Runtime, *numbers: int) -> None:
    expect_tasks(runtime, "/job:localhost/replica:0/task:0", *map(task, numbers))


class Attempt:
    """An action, taken as far as it must go for its error to show."""

    def __init__(self, runtime: Runtime, action: Action) -> None:
        self.ended = False
        self._runtime = runtime
        self._action = action
        self._output: Tensor | None = None

    def perform(self) -> None:
        try:
            self._perform()
        finally:
            self.ended = True

    def _perform(self) -> None:
        self._output = self._action()
        # An asynchronous output may only say that it was cancelled. CLU-04b is about that.
        if self._runtime.options.asynchronous or self._output is None:
            barrier(self._runtime)
        if self._output is not None:
            output, self._output = self._output, None
            self._runtime.download(output)

    def expect_failure(
        self, codes: Sequence[Code], await_end: Callable[[], object], if_accepted: Severity | None = None
    ) -> Caught:
        """It ends with one of `codes`, and yields no value. The error is cleared."""
        with self._runtime.failure(*codes, if_accepted=if_accepted) as caught:
            await_end()
        if (output := self._output) is not None:
            with expect_status(*ANY_ERROR):
                promptly(self._runtime, "download", lambda: self._runtime.download(output))
        clear(self._runtime, codes)
        return caught


def fails(
    runtime: Runtime, codes: Sequence[Code], action: Action, if_accepted: Severity | None = None
) -> Caught:
    attempt = Attempt(runtime, action)
    return attempt.expect_failure(codes, lambda: promptly(runtime, "the call", attempt.perform), if_accepted)


def clear(runtime: Runtime, codes: Sequence[Code]) -> None:
    """A barrier, which may raise once more an error that has been seen."""
    try:
        promptly(runtime, "barrier", lambda: barrier(runtime))
    except StatusError as error:
        if error.code not in codes:
            raise


def expect_absent(variable: Variable, if_accepted: Severity = Severity.CRITICAL) -> None:
    """As a rule, a value would be another variable's, or stand in for one that is lost."""
    fails(variable.runtime, [Code.FAILED_PRECONDITION], variable.read, if_accepted)


def expect_named(caught: Caught, number: int) -> None:
    if task(number) not in caught.message:
        raise Mismatch(
            expected=f"a message that names {task(number)}", got=caught.message, severity=Severity.MINOR
        ) from caught.error


def eventually(check: Callable[[], object]) -> None:
    """For what another process does in its own time, and tells nobody of."""
    give_up = time.monotonic() + patience(SOON_SECONDS)
    while time.monotonic() < give_up:
        with suppress(Mismatch), failing_at_once():
            check()
            return
        time.sleep(_POLL_SECONDS)
    check()


class WorkerMemory:
    """A worker's memory, in units of `bulk`. It is restarted, so that no earlier client's is still to go."""

    def __init__(self, cluster: Cluster, number: int) -> None:
        cluster.held_bytes(number)
        cluster.restart(number)
        self._read = partial(cluster.held_bytes, number)
        self._empty = self._read()

    def expect_at_least(self, count: int) -> None:
        held, least = self._read() - self._empty, int((count - 0.5) * bulk().nbytes)
        expect(held > least, expected=f"more than {least:,} bytes above the first reading", got=held)

    def expect_at_most(self, count: int) -> None:
        held, most = self._read() - self._empty, int((count + 0.5) * bulk().nbytes)
        expect(held < most, expected=f"less than {most:,} bytes above the first reading", got=held)


class DeviceState:
    """Some tensors and a variable on one device, all finished. Their values follow from `mark`.

    Two sets are made by the same calls, so a backend that numbers its tensors afresh for a new worker gives
    both the same numbers.
    """

    def __init__(self, cluster: Cluster, runtime: Runtime, on: str, mark: int, name: str = "var") -> None:
        self._runtime = runtime
        self._on = on
        self._mark = mark
        self._values = [matrix() + 10 * mark + 100 * index for index in range(3)]
        self.tensors = [computed(runtime, values, on) for values in self._values]
        self.variable = cluster.variable(runtime, f32(mark), on, name)
        barrier(runtime)

    def expect_intact(self) -> None:
        for tensor, values in zip(self.tensors, self._values, strict=True):
            self._runtime.expect(tensor, values, on=self._on)
        self.variable.expect(f32(self._mark))

    def expect_stale(self, codes: Sequence[Code] = ANY_ERROR) -> None:
        """The tensors must never have been read, since a client may keep what it has read."""
        runtime, (read, used, copied) = self._runtime, self.tensors
        # The values ended with their worker, so any that come are wrong, and an assignment goes astray.
        refused = partial(fails, runtime, codes, if_accepted=Severity.CRITICAL)
        refused(lambda: read)
        refused(lambda: runtime.run("Neg", [used], device=self._on))
        refused(lambda: runtime.copy_to(copied, W2))
        refused(self.variable.read)
        refused(lambda: self.variable.assign(f32(-1)))

    def release(self) -> None:
        self._runtime.release(*self.tensors, self.variable.handle)
