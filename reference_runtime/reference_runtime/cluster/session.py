"""What a worker keeps for one client: tensors, programs, sent values and, if it is isolated, variables.

The thread that reads the connection runs the client's ops, in order. One that may wait for another gets a
thread of its own; its caller waits for it, so nothing can refer to its outputs before they exist. An op that
fails leaves its failure in place of each output, and so fails whatever depends on it, and nothing else.
"""

from __future__ import annotations

import itertools
import secrets
import threading
from collections.abc import Sequence
from typing import Any

from reference_runtime.cluster import messages
from reference_runtime.cluster.messages import Failure
from reference_runtime.cluster.wire import Channel
from reference_runtime.devices.cpu import CpuDevice
from reference_runtime.devices.names import DeviceName, full_name
from reference_runtime.dispatch import Dispatcher
from reference_runtime.errors import InvalidArgumentError
from reference_runtime.executors import Executors
from reference_runtime.placement import Placement, Placer
from reference_runtime.resources import VariableStore


class _SessionCpu(CpuDevice):
    """One of the worker's CPUs, under the name that this client has for it."""

    def __init__(
        self, name: DeviceName, dispatcher: Dispatcher, incarnation: int, shared: VariableStore | None
    ) -> None:
        super().__init__(name, dispatcher)
        self.incarnation = incarnation
        self._own = self.variables
        self.variables = shared or self._own

    def close(self) -> None:
        self._own.close()


class Session:
    def __init__(
        self, channel: Channel, opening: messages.Open, secret: str, cpus: Sequence[tuple[int, VariableStore]]
    ) -> None:
        """`cpus` has each one's incarnation, and the variables that clients share on it."""
        task = full_name(f"{opening.task}/device:CPU:0").address_space
        self.id = secrets.token_hex(16)
        self.task = str(task)
        self.timeout = timeout = opening.timeout
        self._dispatcher = Dispatcher(Placer(Placement.SILENT, False), Executors(timeout, False, 0), timeout)
        self.devices = [
            _SessionCpu(task.on_task("CPU", i), self._dispatcher, life, None if opening.isolated else shared)
            for i, (life, shared) in enumerate(cpus)
        ]
        self._dispatcher.change_devices(self.devices)
        self._lock = threading.Lock()  # a release and a late output do not cross
        self._objects: dict[int, Any] = {}
        self._serials = itertools.count(1)
        self._unfinished = Failure.of(InvalidArgumentError(f"the tensor on {self.task} is not finished"))
        self._sent = self._dispatcher.rendezvous
        self._channel = channel

    def serve(self, secret: str) -> None:
        raise NotImplementedError
