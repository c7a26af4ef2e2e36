"""Workers on this machine."""

from __future__ import annotations

import itertools
import socket
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress

from reference_runtime._cluster.launch.cluster import Cluster
from reference_runtime._cluster.launch.fork_loop import Signal, Start
from reference_runtime._cluster.launch.fork_server import ForkServer
from reference_runtime._cluster.launch.processes import Action
from reference_runtime._cluster.spec import join_address
from reference_runtime._cluster.worker.options import Places, WorkerOptions
from reference_runtime._core.errors import Error, InvalidArgumentError, UnavailableError

_slot_numbers = itertools.count()


class LocalCluster(Cluster):
    """`workers` processes, which end when it closes, or when this process does.

    Each has the devices that a `Context` would, and the ops that `register_ops(ctx)` adds in each module that
    `ops` names. It keeps checkpoints only under `checkpoint_places`, which are folders or URLs: by default,
    anywhere if it listens on loopback, and otherwise nowhere.

    `host` is the interface that they listen on. `secret` is random unless it is given.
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
        host: str = "127.0.0.1",
        secret: str | None = None,
        fork_server: ForkServer | None = None,
    ) -> None:
        devices = cpus, gpus, simulated_accelerators, accelerator_memory
        super().__init__(workers, job, secret, WorkerOptions.checked(*devices, ops, checkpoint_places))
        if not isinstance(host, str) or not host.strip():
            raise InvalidArgumentError("host must be an address of this machine, such as '127.0.0.1'")
        self._host = host.strip("[] ")
        with self._starting():
            self._fork_server = fork_server or self._resources.enter_context(ForkServer())

    def _new_slot(self) -> LocalSlot:
        return LocalSlot(self._fork_server, self._host, self._options, self._secret)


class LocalSlot:
    def __init__(self, fork_server: ForkServer, host: str, options: WorkerOptions, secret: str) -> None:
        self._fork_server = fork_server
        self._host = host
        self._options = options
        self._secret = secret
        self._number = next(_slot_numbers)
        self._pid = 0
        self._starting = False
        self._reservation, self._port = _reserve(host)
        # A fork server that is shared outlives the cluster.
        self._finalizer = weakref.finalize(self, fork_server._kill_without_waiting, self._number)
        self._finalizer.atexit = False  # others' exit handlers may run ops
        try:
            self.replace(same_address=True)
        except BaseException:
            self.close()
            raise

    def where(self) -> tuple[str, int]:
        if self._starting:  # that was interrupted, and may have succeeded
            self._pid = self.signal("poll") or self._pid
            self._starting = False
        return join_address(self._host, self._port), self._pid

    def signal(self, action: Action) -> int:
        """The worker's process ID, or 0 if it is not running afterwards."""
        return self._fork_server._request(Signal(self._number, action))

    def replace(self, same_address: bool) -> None:
        old = self._reservation
        if not same_address:
            self._reservation, self._port = _reserve(self._host)  # while the old worker has its port
            old.close()
        self.signal("kill")
        self._starting = True
        start = Start(self._number, self._host, self._port, self._options, self._secret)
        self._pid = self._fork_server._request(start)
        self._starting = False

    def close(self) -> None:
        with self._reservation, suppress(Error):  # a fork server that has ended has no workers
            if self._fork_server._silent:
                self._finalizer()
            else:
                self.signal("kill")
        self._finalizer.detach()


def _reserve(host: str) -> tuple[socket.socket, int]:
    """A free port, and a socket that keeps others from being given it while its worker is down."""
    reservation = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host, 0))
    except (OSError, TypeError) as error:
        reservation.close()
        raise UnavailableError(f"cannot listen on {host!r}: {error}") from None
    port: int = reservation.getsockname()[1]
    if sys.platform != "linux":  # elsewhere it would keep the worker out too
        reservation.close()
    return reservation, port
