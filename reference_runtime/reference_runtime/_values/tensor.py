"""Tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NoReturn, final

from numpy.typing import NDArray

from reference_runtime._base.errors import InvalidArgumentError, attributed
from reference_runtime._devices.base import Device, Spec
from reference_runtime._values import dlpack, dtypes
from reference_runtime._values.dtypes import Array, DType, Shape
from reference_runtime._values.operators import Operand


@dataclass(frozen=True)
class DebugInfo:
    """How a device holds a tensor: `on_device_shape` is its shape there."""

    on_device_shape: Shape


class Symbolic(ABC):
    """The value of a pending tensor that will never be ready."""

    @abstractmethod
    def shape_of(self, tensor: Tensor) -> Shape:
        """For a tensor whose spec has no shape."""


@final
class Tensor(Operand):
    """An array on a device, which no op changes. `Context.tensor` and ops make them."""

    # Only its device understands `_value`, and frees what that stands for when it is collected. A pending
    # tensor's value is a promise instead: `result()` gives the finished tensor, and `tensor` is that or None.
    __slots__ = ("__weakref__", "_mirrors", "_spec", "_value")

    _mirrors: dict[Device, Tensor]  # unset until there is one, since most tensors never have any

    def __init__(self, value: Array, spec: Spec) -> None:
        self._value = value
        self._spec = spec

    @property
    def dtype(self) -> DType:
        """`object` for a variable's handle."""
        return self._spec.dtype

    @property
    def shape(self) -> Shape:
        """It waits for a pending tensor only if the shape depends on values."""
        shape = self._spec.shape
        if shape is not None:
            return shape
        if not self._spec.pending:
            return self._spec.device.shape_of(self)
        return self._value.shape_of(self) if isinstance(self._value, Symbolic) else self._ready().shape

    @property
    def device(self) -> str:
        """The full name of the device that made the tensor."""
        return self._spec.device.full_name

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds it."""
        return self._spec.backing.full_name

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values. Unless a worker has them, it outlives the context."""
        if self.dtype == dtypes.RESOURCE:
            raise InvalidArgumentError("a variable's handle has no values; read the variable")
        try:
            tensor = self._ready()
            return tensor._spec.backing.copy_to_host(tensor)
        except MemoryError as error:
            raise attributed(error, f"copying from {self.device}") from None

    def to(self, device: str) -> Tensor:
        """The same values on another device of the context, whatever the placement policy."""
        return self._spec.device.dispatcher.copy(self, device)

    def mirrors(self) -> list[str]:
        """The devices on which ops have left a copy, which lives as long as this tensor."""
        placer = self._spec.device.dispatcher.placer
        devices: list[Device] = list(getattr(self._ready(), "_mirrors", ()))
        return [device.full_name for device in devices if placer.has(device)]

    def debug_info(self) -> DebugInfo:
        """How its device holds it. It waits for a pending tensor."""
        return DebugInfo(on_device_shape=self._ready().shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._ready()._spec)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule with a copy. It shares memory, read-only, if that was imported or `copy` is False."""
        tensor = self._ready()
        spec = tensor._spec
        if dl_device == dlpack.HOST != spec.backing.dlpack_device and copy is not False:
            return dlpack.export_array(tensor.numpy(), max_version=max_version)
        dlpack.device_of(spec)
        copy = dlpack.must_copy(spec, max_version, copy)
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        return spec.backing.export_dlpack(tensor, **options)

    def _as_tensor(self) -> Tensor:
        return self

    def _ready(self) -> Tensor:
        """This tensor or, if it is pending, the one that it turns out to be."""
        return self._value.result() if self._spec.pending else self

    def _owned(self) -> Tensor:
        """This tensor or, if its memory is borrowed, one with its present values."""
        return self._spec.backing.duplicate(self) if self._spec.borrowed else self

    def _on_host(self) -> NDArray[Any]:
        tensor = self._ready()
        return tensor._spec.backing.to_host(tensor)

    def __repr__(self) -> str:
        """It never waits or raises."""
        spec = self._spec
        if spec.pending and (ready := self._value.tensor) is not None:
            return repr(ready)
        shown = str(self._value) if spec.pending else spec.backing.summarize(self)
        if self.dtype == dtypes.RESOURCE:
            return f"Tensor({shown}, device={self.device!r})"
        return f"Tensor({shown}, shape={spec.shape}, dtype={self.dtype}, device={self.device!r})"

    def __deepcopy__(self, memo: object = None) -> Tensor:
        return self._owned()

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor belongs to its context and cannot be pickled; pickle its numpy() instead")
