"""The CPU device."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core import dlpack
from reference_runtime._core.names import DeviceName
from reference_runtime._core.tensor import Tensor
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._dispatch.dispatcher import Dispatcher


class CpuDevice(ArrayDevice):
    """One of any number over the same processor and memory. Each has its own variables."""

    dlpack_device = dlpack.HOST
    xp = np

    def __init__(self, name: DeviceName, dispatcher: Dispatcher) -> None:
        super().__init__(name, dispatcher, physical_memory())

    def download(self, value: NDArray[Any]) -> NDArray[Any]:
        return value

    def to_host(self, tensor: Tensor) -> NDArray[Any]:
        return tensor._value  # type: ignore[no-any-return]

    def export_dlpack(self, tensor: Tensor, **options: Any) -> object:
        return dlpack.export_array(tensor._value, **options)

    def import_dlpack(self, producer: Any) -> Tensor:
        return self._borrow(dlpack.import_array(producer))


def physical_memory() -> int:
    """A system that overcommits would grant more, then kill the process as a kernel fills it."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return sys.maxsize
