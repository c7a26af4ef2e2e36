"""What `LocalCluster` and `RayCluster` have in common: their interface."""

from __future__ import annotations

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol, Self

from msgspec.structs import asdict

from reference_runtime._cluster.launch.processes import TIMEOUT, Action
from reference_runtime._cluster.spec import MAX_WORKERS, ClusterSpec, checked_job, checked_secret, known_task
from reference_runtime._cluster.wire.connect import ask_status
from reference_runtime._cluster.worker.options import WorkerOptions
from reference_runtime._core.errors import FailedPreconditionError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.options import count, seconds, switch


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    """From `Cluster.status`: the worker's `pid`, its clients' `sessions`, its `threads`, and the `held_bytes`
    of all its values.
    """

    pid: int
    sessions: int
    threads: int
    held_bytes: int


class Slot(Protocol):
    """The place of one worker, and of each that replaces it."""

    def where(self) -> tuple[str, int]:
        """The address and the process ID of its latest worker, running or not."""

    def signal(self, action: Action) -> object: ...

    def replace(self, same_address: bool) -> None: ...

    def close(self) -> None: ...


class Cluster(ABC):
    """Worker processes, numbered from 0 within their `job`. Each call returns once it has taken effect.

    A context learns of a change from `Context.update_cluster`.
    """

    def __init__(self, workers: int, job: str, secret: str | None, options: WorkerOptions) -> None:
        self._initial = count("workers", workers, 0, MAX_WORKERS)
        self._options = options
        self.job = checked_job(job)
        self._secret = secrets.token_hex(32) if secret is None else checked_secret(secret)
        self._lock = threading.RLock()  # one change at a time
        self._slots: dict[int, Slot] = {}
        self._added = 0
        self._closed = False
        self._resources = ExitStack()

    @abstractmethod
    def _new_slot(self) -> Slot: ...

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """For a subclass to acquire what its slots need. If anything fails, nothing is left running."""
        try:
            yield
            for _ in range(self._initial):
                self._add()
            self.spec()  # which waits for them all
            for number in self._slots:
                self._check_started(number)
        except BaseException:
            self.close()
            raise

    def spec(self) -> ClusterSpec:
        """The addresses and the secret, for a client in another process."""
        with self._lock:
            self._check_open()
            tasks = {number: slot.where()[0] for number, slot in self._slots.items()}
        client_job = "client" if self.job == "localhost" else "localhost"
        return ClusterSpec(tasks, secret=self._secret, job=self.job, client_job=client_job)

    def numbers(self) -> list[int]:
        """The numbers of its workers, running or not, in order."""
        return list(self._slots)

    def task(self, number: int) -> str:
        """Its name, such as `/job:worker/replica:0/task:1`."""
        return str(DeviceName(self.job, 0, known_task(number, self._slots)))

    def device(self, number: int, cpu: int = 0) -> str:
        """The full name of one of its CPUs."""
        return f"{self.task(number)}/device:CPU:{count('cpu', cpu, 0, self._options.cpus - 1)}"

    def address(self, number: int) -> str:
        """Where it listens, as `host:port`."""
        with self._slot(number) as slot:
            return slot.where()[0]

    def pid(self, number: int) -> int:
        """The process ID of its latest worker, running or not."""
        with self._slot(number) as slot:
            return slot.where()[1]

    def status(self, number: int, timeout: float = TIMEOUT) -> WorkerStatus:
        """Ask a running worker what it holds, and wait up to `timeout` seconds for the answer."""
        told = ask_status(self.task(number), self.address(number), self._secret, seconds("timeout", timeout))
        return WorkerStatus(**asdict(told))

    def add(self) -> int:
        """Start one more worker, and give its number. No number is used twice."""
        with self._lock, ExitStack() as on_failure:
            number = self._add()
            on_failure.callback(self.remove, number)
            self._check_started(number)
            on_failure.pop_all()
            return number

    def _add(self) -> int:
        with self._lock:
            self._check_open()
            count("the number of workers", len(self._slots) + 1, 1, MAX_WORKERS)
            self._slots[self._added] = self._new_slot()
            self._added += 1
            return self._added - 1

    def remove(self, number: int) -> None:
        """End it, and leave it out of the cluster."""
        with self._slot(number) as slot:
            del self._slots[number]
            slot.close()

    def replace(self, number: int, *, same_address: bool = False) -> None:
        """Kill it, if it is running, and start an empty one under its number."""
        with self._slot(number) as slot:
            slot.replace(switch("same_address", same_address))
            self._check_started(number)

    def kill(self, number: int) -> None:
        """Send the worker SIGKILL, unless it has ended."""
        self._signal(number, "kill")

    def stop(self, number: int) -> None:
        """Send the worker SIGTERM, unless it has ended."""
        self._signal(number, "stop")

    def freeze(self, number: int) -> None:
        """Send the worker SIGSTOP: its sockets stay open, and nothing answers."""
        self._signal(number, "freeze")

    def thaw(self, number: int) -> None:
        """Send the worker SIGCONT, which undoes `freeze`."""
        self._signal(number, "thaw")

    def close(self) -> None:
        """End every worker, frozen ones too. Closing again does nothing."""
        with self._lock, self._resources as closing:
            self._closed = True
            while self._slots:
                closing.callback(self._slots.popitem()[1].close)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"{len(self._slots)} worker(s) of job {self.job!r}"
        return f"<{type(self).__name__}, {state}>"

    def _check_started(self, number: int) -> None:
        """Only the worker can tell whether it has the GPUs and the modules that were asked for."""
        if self._options.gpus or self._options.ops:
            self.status(number)

    def _signal(self, number: int, action: Action) -> None:
        with self._slot(number) as slot:
            slot.signal(action)

    @contextmanager
    def _slot(self, number: int) -> Iterator[Slot]:
        with self._lock:
            self._check_open()
            yield self._slots[known_task(number, self._slots)]

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError("the cluster is closed")
