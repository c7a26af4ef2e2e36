"""Packed handles: one tensor that stands for a component on each of several devices."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from numpy.typing import NDArray

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Spec, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher


class CompositeDevice(Device):
    """A value is a tuple of tensors. "Copying" it to a device picks the component that is there."""

    listed = False
    composite = True

    def send(self, tensor: Tensor, target: Device) -> Tensor:
        parts: tuple[Tensor, ...] = tensor._value
        for part in parts:
            if part._spec.device is target:
                part = part._ready()
                return part if part._spec.backing is target else part._spec.backing.send(part, target)
        homes = ", ".join(part.device for part in parts)
        raise InvalidArgumentError(
            f"the packed handle has no component on {target.full_name}, only on {homes}"
        )

    def summarize(self, tensor: Tensor) -> str:
        return f"packed from {', '.join(part.device for part in tensor._value)}"

    def check(self, node: Node) -> NoReturn:
        raise InvalidArgumentError(f"{self.full_name} runs no ops; place the op on one of its components")

    def prepare(self, node: Node, inputs: Sequence[Spec]) -> NoReturn:
        self.check(node)

    def from_host(self, array: NDArray[Any]) -> NoReturn:
        raise InvalidArgumentError(f"nothing can be copied to {self.full_name}; use Context.pack")

    def to_host(self, tensor: Tensor) -> NoReturn:
        raise InvalidArgumentError("a packed handle has no one value; copy it to a component's device")

    def close(self) -> None:
        """It has no state."""


class Packer:
    """One context's composite devices: one for each list of devices."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._lock = threading.Lock()  # guards the table
        self._devices: dict[tuple[str, ...], CompositeDevice] = {}

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not isinstance(tensors, list | tuple) or not tensors:
            raise InvalidArgumentError("pack takes a list of one or more tensors or variables")
        for index, tensor in enumerate(tensors):
            self._dispatcher.check_owns(tensor, f"component #{index}")
        tensors = [tensor._owned() for tensor in tensors]
        for tensor in tensors:
            packed: Tensor | None = tensor._spec.device.pack(tensors)
            if packed is not None:
                return packed
        dtype, shape = tensors[0].dtype, tensors[0].shape
        for index, tensor in enumerate(tensors):
            if tensor._spec.device.composite:
                raise InvalidArgumentError(f"component #{index} is a packed handle itself")
            if (tensor.dtype, tensor.shape) != (dtype, shape):
                raise InvalidArgumentError(
                    f"component #{index} is {tensor.dtype} {tensor.shape}, but #0 is {dtype} {shape}"
                )
        device = self._device(tuple(tensor.device for tensor in tensors))
        return Tensor(tuple(tensors), device.spec(dtype, shape))

    def _device(self, homes: tuple[str, ...]) -> CompositeDevice:
        with self._lock:
            if homes not in self._devices:
                device = CompositeDevice(
                    self._dispatcher.state.placer.unused_name("COMPOSITE"), self._dispatcher
                )
                self._dispatcher.state.change_devices(add=[device])
                self._devices[homes] = device
            return self._devices[homes]
