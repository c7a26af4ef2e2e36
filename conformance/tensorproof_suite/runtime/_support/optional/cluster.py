"""The workers as one case has them, and the clauses that get them.

A frozen worker shows only when a deadline passes, so its cases want a short one; on a busy machine a healthy
worker misses a short one too. So a case that asked for `Cluster.deadline`, and fails with DEADLINE_EXCEEDED
where it expected something else, is run afresh with a longer one. No other failure gets a second chance.
"""

import inspect
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, cast
from uuid import uuid4

from tensorproof import Code, StatusError, Unsupported
from tensorproof.checks import note_call
from tensorproof.optional import ClusterDef
from tensorproof.waits import patience
from tensorproof_suite.runtime._support import threads
from tensorproof_suite.runtime._support.cases import Clause, Test
from tensorproof_suite.runtime._support.context import show_call
from tensorproof_suite.runtime._support.dtypes import FLOAT32, Array, DType
from tensorproof_suite.runtime._support.optional.pool import SIZE, WorkerPool
from tensorproof_suite.runtime._support.optional.relay import Relay, address_of
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime._support.variables import Variable

DEADLINES = (0.2, 2.0, 8.0)

EVERY_TASK = range(SIZE)
task, device = ClusterDef(tasks={}).task, ClusterDef(tasks={}).device
W0, W1, W2 = map(device, EVERY_TASK)


class Cluster:
    def __init__(self, runtime: Runtime, pool: WorkerPool, deadline: float) -> None:
        self.workers = pool.get()
        self.asynchronous = runtime.options.asynchronous
        self.used_deadline = False
        self._runtime = runtime
        self._pool = pool
        self._deadline = deadline
        self._suffix = uuid4().hex[:12]
        self._relays: dict[int, Relay] = {}
        self._unsound: set[int] = set()
        self._contexts = ExitStack()
        self._resources = ExitStack()

    @property
    def deadline(self) -> float:
        """Seconds for which to wait for a worker that will never answer."""
        self.used_deadline = True
        return self._deadline

    def on_close(self, action: Callable[[], object]) -> None:
        self._resources.callback(action)

    def close(self, *, passed: bool) -> None:
        """The workers are seen to first, so that no context closes against a frozen one."""
        with self._resources, self._contexts:
            if not passed:
                self._pool.close()
            for relay in self._relays.values():
                relay.cut()
            if passed:
                self._pool.reset(sorted(self._unsound))

    # Clients

    def definition(
        self, tasks: Iterable[int] = EVERY_TASK, others: Mapping[int, str] | None = None, **fields: Any
    ) -> ClusterDef:
        """Those workers, and tasks at `others`, which are addresses of the case's choosing."""
        addresses = {
            number: self._relays[number].address if number in self._relays else self.workers.address(number)
            for number in tasks
        }
        return ClusterDef(tasks={**addresses, **(others or {})}, credential=self.workers.credential, **fields)

    def context(self, **options: Any) -> Runtime:
        """A context that has not joined."""
        runtime = self._runtime.open(**options)
        self._contexts.callback(runtime.close)
        return runtime

    def join(self, tasks: Iterable[int] = EVERY_TASK, **options: Any) -> Runtime:
        runtime = self.context(**options)
        self.set(runtime, tasks)
        return runtime

    def set(self, runtime: Runtime, tasks: Iterable[int] = EVERY_TASK, **fields: Any) -> None:
        runtime.optional("set_cluster", self.definition(tasks, **fields), _join_timeout(runtime))

    def update(self, runtime: Runtime, tasks: Iterable[int] = EVERY_TASK, **fields: Any) -> None:
        runtime.optional("update_cluster", self.definition(tasks, **fields), _join_timeout(runtime))

    # Shared variables outlive a case, so each case has names of its own

    def unique(self, name: str) -> str:
        return f"{name}_{self._suffix}"

    def variable(self, runtime: Runtime, value: Array, on: str, name: str = "var") -> Variable:
        return Variable.holding(runtime, value, self.unique(name), device=on)

    def look_up(
        self,
        runtime: Runtime,
        on: str,
        name: str = "var",
        dtype: DType = FLOAT32,
        shape: tuple[int, ...] = (),
    ) -> Variable:
        return Variable.named(runtime, self.unique(name), dtype, shape, device=on)

    # Workers

    def add(self) -> int:
        number: int = self._call("add")
        self._unsound.add(number)
        return number

    def kill(self, number: int) -> None:
        self._end("kill", number)

    def stop(self, number: int) -> None:
        self._end("stop", number)

    def freeze(self, number: int) -> None:
        self._unsound.add(number)
        self._call("freeze", number)

    def thaw(self, number: int) -> None:
        self._call("thaw", number)
        self._unsound.discard(number)
        if number in self._relays:
            self._relays[number].resume()

    def restart(self, number: int, same_address: bool = False) -> None:
        self._end("restart", number, same_address)
        self._unsound.discard(number)
        if not same_address:
            self._relays.pop(number, None)

    def restart_unseen(self, number: int) -> None:
        """At its address, and behind its relay, through which no connection learns of that."""
        self._relays[number].silence_existing()
        self._call("restart", number, True)

    def held_bytes(self, number: int) -> int:
        if getattr(self.workers, "held_bytes", None) is None:
            raise Unsupported("the workers have no held_bytes()")
        return int(self._call("held_bytes", number))

    def _end(self, method: str, number: int, *arguments: object) -> None:
        self._unsound.add(number)
        self._call(method, number, *arguments)
        if number in self._relays:
            self._relays[number].cut()

    def _call(self, method: str, *arguments: object) -> Any:
        note_call(f"workers.{show_call(method, arguments)}")
        return getattr(self.workers, method)(*arguments)

    # Addresses

    def relay(self, number: int) -> Relay:
        """Definitions give its address for that worker from now on, until the worker has a new one."""
        relay = self._relays[number] = Relay(self.workers.address(number))
        self.on_close(relay.close)
        return relay

    def unreachable_address(self, *, listening: bool) -> str:
        """An address that refuses connections, or that takes them and never answers."""
        bound = self._resources.enter_context(socket.socket())
        bound.bind(("127.0.0.1", 0))
        if listening:
            bound.listen()
        address = address_of(bound)
        if not listening and sys.platform != "linux":  # elsewhere a port that is only bound may stay silent
            bound.close()
        return address


def _join_timeout(runtime: Runtime) -> float | None:
    """A context's short deadline is not meant for joining."""
    return None if runtime.options.timeout is None else threads.PATIENCE_SECONDS


@dataclass(frozen=True, kw_only=True)
class ClusterClause(Clause):
    """Its tests take a `Cluster` as their first argument."""

    def __call__(self, test: Test) -> Test:
        @wraps(test)
        def case(runtime: Runtime, worker_pool: WorkerPool, **arguments: object) -> None:
            run_case(runtime, worker_pool, lambda cluster: test(cluster, **arguments))

        # pytest takes the names of fixtures and parameters from the signature.
        names = ["runtime", "worker_pool", *list(inspect.signature(test).parameters)[1:]]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(case)["__signature__"] = inspect.Signature(parameters)
        return super().__call__(cast(Test, case))


def run_case(runtime: Runtime, pool: WorkerPool, test: Callable[[Cluster], object]) -> None:
    """After a failure nothing is known of the workers, so they are ended."""
    for deadline in DEADLINES:
        cluster = Cluster(runtime, pool, deadline)
        try:
            test(cluster)
        except Unsupported:
            _close_soundly(cluster, pool)
            raise
        except BaseException as error:
            with suppress(StatusError):
                cluster.close(passed=False)
            if not (cluster.used_deadline and _timed_out(error)) or deadline >= patience(DEADLINES[-1]):
                raise
        else:
            _close_soundly(cluster, pool)
            return


def _close_soundly(cluster: Cluster, pool: WorkerPool) -> None:
    with ExitStack() as unless_it_works:
        unless_it_works.callback(pool.close)
        cluster.close(passed=True)
        unless_it_works.pop_all()


def _timed_out(error: BaseException | None) -> bool:
    if isinstance(error, StatusError):
        return error.code is Code.DEADLINE_EXCEEDED
    return error is not None and _timed_out(error.__cause__)
