"""A device with memory of its own: a GPU, or the simulated accelerator."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from reference_runtime._core import dlpack, dtypes
from reference_runtime._core.dtypes import Array, DType
from reference_runtime._core.errors import UnimplementedError, attributed
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Runner, Spec, Tensor
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._devices.cpu import CpuDevice


class Driver(Protocol):
    """All that differs from one kind of accelerator to another. A failed allocation is a `MemoryError`."""

    capacity: int
    lacks: frozenset[DType]
    dlpack_device: tuple[int, int] | None

    @property
    def xp(self) -> Any: ...

    def active(self) -> AbstractContextManager[object]:
        """Inside it, this thread's new arrays are in this accelerator's memory."""

    def download(self, value: Array) -> NDArray[Any]: ...

    def synchronize(self) -> None: ...

    def release_unused(self) -> None: ...


class AcceleratorDevice(ArrayDevice):
    """A kernel may run after its call has returned. So one that reads the caller's memory is waited for."""

    own_memory = True

    def __init__(self, name: DeviceName, host: CpuDevice, driver: Driver) -> None:
        super().__init__(name, host.dispatcher, driver.capacity)
        self.dlpack_device = driver.dlpack_device
        self._host = host
        self._driver = driver

    @property
    def xp(self) -> Any:
        return self._driver.xp

    def download(self, value: Array) -> NDArray[Any]:
        try:
            with self._driver.active():
                return self._driver.download(value)
        except Exception as error:
            raise attributed(error, f"copying from {self.full_name}") from None

    def from_host(self, array: NDArray[Any]) -> Tensor:
        self._check_dtypes([array.dtype])
        with self._driver.active():
            tensor = super().from_host(array)
        if array.ndim:  # CuPy reads pinned memory later, but takes a scalar by value
            self.sync()
        return tensor

    constant = from_host

    def duplicate(self, tensor: Tensor) -> Tensor:
        with self._driver.active():
            copy = super().duplicate(tensor)
        self.sync()
        return copy

    def check(self, node: Node) -> None:
        super().check(node)
        if node.op.body is None:
            self._check_dtypes(node.output_dtypes)

    def needs_copy(self, node: Node, index: int, spec: Spec) -> bool:
        """Axes and sizes are read on the host, so one that is there already stays."""
        stays = node.inputs[index].read is not None and spec.backing is self._host
        return not stays and super().needs_copy(node, index, spec)

    def backing_for(self, node: Node) -> ArrayDevice:
        return self._host if node.op.host_output else self

    def prepare(self, node: Node, inputs: Sequence[Spec]) -> Runner:
        run, active = super().prepare(node, inputs), self._driver.active
        borrows = any(spec.borrowed and spec.backing is self for spec in inputs)

        def run_here(*tensors: Tensor) -> list[Tensor]:
            with active():
                outputs = run(*tensors)
            if borrows:
                self.sync()
            return outputs

        return run_here

    def export_dlpack(self, tensor: Tensor, **options: Any) -> object:
        copied = bool(options.pop("copy"))  # CuPy refuses to make the copy, and marks nothing read-only
        value = (self.duplicate(tensor) if copied else tensor)._value
        with self._driver.active():
            return dlpack.flagged(value.__dlpack__(**options), copied)

    def import_dlpack(self, producer: Any) -> Tensor:
        with self._driver.active():
            value = self.xp.from_dlpack(producer)
        self._check_dtypes([dtypes.as_dtype(value.dtype)])
        return self._borrow(value)

    def sync(self) -> None:
        try:
            self._driver.synchronize()
        except Exception as error:
            raise attributed(error, self.full_name) from None

    def close(self) -> None:
        super().close()
        self._driver.release_unused()

    def _check_dtypes(self, used: Sequence[DType]) -> None:
        if missing := self._driver.lacks.intersection(used):
            raise UnimplementedError(f"{self.full_name} has no {dtypes.names(missing)}")
