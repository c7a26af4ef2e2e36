"""What the dispatcher asks of a device."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from reference_runtime.caches import remember
from reference_runtime.devices.names import DeviceName
from reference_runtime.dtypes import Array, DType, Shape

if TYPE_CHECKING:
    from reference_runtime.dispatch import Dispatcher
    from reference_runtime.ops.binding import Node
    from reference_runtime.tensor import Tensor

Runner: TypeAlias = Callable[..., "list[Tensor]"]
"""Runs one op on the values of its inputs, lists flattened."""


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """All that is known of a tensor but its values.

    Specs compare by identity, which makes them cheap keys for plans. `Device.spec` hands out the same one
    for like tensors; a duplicate costs another plan, and nothing else.
    """

    dtype: DType
    shape: Shape
    device: Device


class Device(ABC):
    """Holds values and runs ops on them. It belongs to one context, and any thread may call it."""

    def __init__(self, name: DeviceName, dispatcher: Dispatcher) -> None:
        self.name = name
        self.full_name = str(name)
        self.dispatcher = dispatcher
        self.incarnation = 1 + secrets.randbelow(2**63 - 1)
        self._specs: dict[tuple[DType, Shape], Spec] = {}

    def spec(self, dtype: DType, shape: Shape) -> Spec:
        key = dtype, shape
        return self._specs.get(key) or remember(self._specs, key, Spec(dtype, shape, self))

    @abstractmethod
    def from_host(self, array: NDArray[Any]) -> Tensor:
        """A tensor holding a copy of `array`."""

    @abstractmethod
    def to_host(self, value: Array) -> NDArray[Any]:
        """A value as a NumPy array, which may share its memory and must not be written to."""

    @abstractmethod
    def prepare(self, node: Node, shapes: Sequence[Shape]) -> Runner:
        """Do once all that does not depend on the values of the inputs."""

    @abstractmethod
    def close(self) -> None:
        """Drop the device's state. Values stay readable."""
