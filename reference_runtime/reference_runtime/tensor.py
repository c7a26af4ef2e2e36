"""Tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn, final

import numpy as np
from numpy.typing import NDArray

from reference_runtime import dtypes
from reference_runtime.devices.base import Spec
from reference_runtime.dtypes import Array, DType, Shape
from reference_runtime.errors import InvalidArgumentError, attributed
from reference_runtime.host import QUIET
from reference_runtime.operators import Operand


@dataclass(frozen=True)
class DebugInfo:
    """How a device holds a tensor."""

    on_device_shape: Shape


@final
class Tensor(Operand):
    """An immutable array on a device. `Context.tensor` and ops make them."""

    __slots__ = ("__weakref__", "_spec", "_value")

    def __init__(self, value: Array, spec: Spec) -> None:
        self._value = value
        self._spec = spec

    @property
    def dtype(self) -> DType:
        """`object` for a variable's handle."""
        return self._spec.dtype

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def device(self) -> str:
        """The full name of the device that made the tensor."""
        return self._spec.device.full_name

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds it."""
        return self._spec.device.full_name

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values. It works after the context is closed, too."""
        if self.dtype == dtypes.RESOURCE:
            raise InvalidArgumentError("a variable's handle has no values; read the variable")
        try:
            return np.array(self._spec.device.to_host(self._value), order="C")
        except MemoryError as error:
            raise attributed(error, f"copying from {self.device}") from None

    def to(self, device: str) -> Tensor:
        """The same values on another device of the context, whatever the placement policy."""
        source = self._spec.device
        source.dispatcher.check_open()
        target = source.dispatcher.placer.find(device)
        if target is source:
            return Tensor(self._value, self._spec)
        if self.dtype == dtypes.RESOURCE:
            raise InvalidArgumentError(f"a variable's handle cannot leave its device, {self.device}")
        return target.from_host(source.to_host(self._value))

    def debug_info(self) -> DebugInfo:
        return DebugInfo(on_device_shape=tuple(self._value.shape))

    def _as_tensor(self) -> Tensor:
        return self

    def __repr__(self) -> str:
        if self.dtype == dtypes.RESOURCE:
            return f"Tensor(handle of {self._value.item().cell}, device={self.device!r})"
        array = self._spec.device.to_host(self._value)
        values = QUIET.copy().run(np.array2string, array, separator=", ", prefix="Tensor(")
        return f"Tensor({values}, shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __deepcopy__(self, memo: object = None) -> Tensor:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor belongs to its context and cannot be pickled; pickle its numpy() instead")
