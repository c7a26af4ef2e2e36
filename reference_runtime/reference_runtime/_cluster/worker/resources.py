"""What all the sessions of a worker share: its devices' memory and variables, and its owner's ops."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reference_runtime._cluster.wire.connection import STALL_GRACE
from reference_runtime._cluster.worker.options import WorkerOptions
from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.tensor import new_incarnation
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._devices.local import local_devices, local_drivers
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.library import Library
from reference_runtime._ops.user import user_op
from reference_runtime._resources.variables import VariableStore


class _SharedVariables(VariableStore):
    def close(self) -> None:
        """They outlive each session."""


class Resources:
    def __init__(self, options: WorkerOptions, *, exposed: bool) -> None:
        """A worker is `exposed` if it listens beyond loopback."""
        self._cpus = options.cpus
        self._drivers = local_drivers(
            options.gpus, options.simulated_accelerators, options.accelerator_memory
        )
        self._incarnations = [new_incarnation() for _ in range(self._cpus + len(self._drivers))]
        self.variables = [_SharedVariables(STALL_GRACE) for _ in self._incarnations]
        self.ops = _OpRegistry(options.ops).library.added
        self.checkpoint_places = options.checkpoint_places or () if exposed else options.checkpoint_places

    def devices(self, dispatcher: Dispatcher, task: DeviceName, isolated: bool) -> list[ArrayDevice]:
        """For one session, under the names that its client has for them."""
        devices = local_devices(dispatcher, task, self._cpus, self._drivers)
        for device, incarnation, shared in zip(devices, self._incarnations, self.variables, strict=True):
            device.incarnation = incarnation
            if not isolated:
                device.variables = shared
        return devices


class _OpRegistry:
    """What a module's `register_ops` is given on a worker, in place of a context."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.library = Library(on_removal=lambda: None)
        for name in modules:
            try:
                importlib.import_module(name).register_ops(self)
            except (Exception, SystemExit) as error:
                raise InvalidArgumentError(
                    f"cannot call register_ops(ctx) of the module {name!r}: {type(error).__name__}: {error}"
                ) from None

    def register_op(
        self,
        name: str,
        kernel: Callable[..., Any],
        *,
        inputs: Mapping[str, object],
        outputs: Mapping[str, object],
        attrs: Mapping[str, object] | None = None,
        shapes: Callable[..., Sequence[Shape | None]] | None = None,
        communicates: bool = False,
    ) -> None:
        self.library.add_op(user_op(name, kernel, inputs, outputs, attrs or {}, shapes, communicates))
