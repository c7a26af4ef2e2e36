"""Workers wherever Ray has room.

Each has an actor, which starts it as a child process on the actor's node. The actor can signal a worker that
is frozen, and replace one without Ray scheduling anything. If the worker ends unasked, so does the actor, and
Ray restarts both, as it does when their node is lost. Tensors never pass through Ray.

Ray sends arguments in the clear. So each new actor, a restarted one too, makes a key, and starts its worker
once it has been sent the secret sealed to that.
"""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from reference_runtime._cluster.launch.cluster import Cluster
from reference_runtime._cluster.launch.fork_server import ForkServer
from reference_runtime._cluster.launch.local import LocalSlot
from reference_runtime._cluster.launch.processes import Action, watch
from reference_runtime._cluster.launch.ray_session import ray_session
from reference_runtime._cluster.launch.sealing import Recipient, Sealed, seal
from reference_runtime._cluster.worker.options import Places, WorkerOptions
from reference_runtime._core.errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    UnavailableError,
)
from reference_runtime._core.options import seconds

_MAX_STARTS = 5  # in one call


class RayCluster(Cluster):
    """`LocalCluster`'s interface, on the Ray that this process has joined with `ray.init`.

    Without one it joins `address` or, without that, starts a Ray on loopback; closing undoes either.
    `actor_options` are Ray's, for each worker. `timeout` bounds each wait for Ray, in seconds.
    """

    def __init__(
        self,
        workers: int = 1,
        *,
        cpus: int = 1,
        gpus: int = 0,
        simulated_accelerators: int = 0,
        accelerator_memory: int | None = None,
        ops: Sequence[str] = (),
        checkpoint_places: Places | None = None,
        job: str = "worker",
        secret: str | None = None,
        address: str | None = None,
        actor_options: Mapping[str, object] | None = None,
        timeout: float = 120.0,
    ) -> None:
        devices = cpus, gpus, simulated_accelerators, accelerator_memory
        super().__init__(workers, job, secret, WorkerOptions.checked(*devices, ops, checkpoint_places))
        self._timeout = seconds("timeout", timeout)
        self._actor_options = {
            "num_cpus": 0,
            "num_gpus": self._options.gpus,
            "scheduling_strategy": "SPREAD",
            "max_restarts": -1,
            "max_task_retries": -1,
            **(actor_options or {}),
        }
        with self._starting():
            self._ray = self._resources.enter_context(ray_session(address))

    def _new_slot(self) -> _RaySlot:
        try:
            kind = self._ray.remote(_WorkerActor).options(**self._actor_options)
            actor = kind.remote(self._options)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"actor_options: {error}") from None
        return _RaySlot(self._ray, actor, self._secret, f"worker {self._added}", self._timeout)


class _RaySlot:
    def __init__(self, ray: Any, actor: Any, secret: str, name: str, timeout: float) -> None:
        self._ray = ray
        self._actor = actor
        self._secret = secret
        self._name = name
        self._timeout = timeout

    def where(self) -> tuple[str, int]:
        address, pid = self._call("where")
        return address, pid

    def signal(self, action: Action) -> None:
        self._call("signal", action)

    def replace(self, same_address: bool) -> None:
        self._call("replace", same_address)

    def close(self) -> None:
        if self._ray.is_initialized():  # any call would start it again
            with suppress(Error):
                self._get(self._actor.close.remote(), min(self._timeout, 10.0))
            self._ray.kill(self._actor)

    def _call(self, method: str, *arguments: object) -> Any:
        sealed = None
        for _ in range(1 + _MAX_STARTS):
            recipient, result = self._get(self._actor.call.remote(sealed, method, *arguments))
            if recipient is None:
                return result
            sealed = seal(self._secret, recipient)
        raise UnavailableError(f"{self._name}, on Ray, ends each time that it is started")

    def _get(self, result: Any, timeout: float | None = None) -> Any:
        try:
            return self._ray.get(result, timeout=timeout or self._timeout)
        except self._ray.exceptions.GetTimeoutError:
            raise DeadlineExceededError(
                f"Ray has not placed {self._name}, or it did not answer, within {self._timeout:g} s"
            ) from None
        except self._ray.exceptions.RayError as error:
            raise UnavailableError(
                f"{self._name}, on Ray: {getattr(error, 'cause', None) or error}"
            ) from None


class _WorkerActor:
    def __init__(self, options: WorkerOptions) -> None:
        self._options = options
        self._recipient = Recipient()
        self._fork_server = ForkServer()
        self._lock = threading.RLock()  # no poll falls in the middle of a change
        self._started = self._should_run = False
        watch(self._end_if_crashed)

    def call(self, sealed: Sealed | None, method: str, *arguments: object) -> tuple[bytes | None, object]:
        """The key to seal the secret to, if it has yet to get that. Otherwise None, and the result."""
        if not self._started:
            if sealed is None or sealed.recipient != self._recipient.public:
                return self._recipient.public, None
            host = importlib.import_module("ray.util").get_node_ip_address()
            self._slot = LocalSlot(self._fork_server, host, self._options, self._recipient.unseal(sealed))
            self._started = self._should_run = True
        return None, getattr(self, method)(*arguments)

    def where(self) -> tuple[str, int]:
        self._end_if_crashed()  # then Ray asks the next actor
        return self._slot.where()

    def signal(self, action: Action) -> None:
        with self._lock:
            self._should_run &= action not in ("kill", "stop")
            self._slot.signal(action)

    def replace(self, same_address: bool) -> None:
        with self._lock:
            self._slot.replace(same_address)
            self._should_run = True

    def close(self) -> None:
        with self._lock:
            self._should_run = False
            self._fork_server.close()

    def _end_if_crashed(self) -> None:
        with self._lock:
            with suppress(Error):
                if not self._should_run or self._slot.signal("poll"):
                    return
            os._exit(1)
