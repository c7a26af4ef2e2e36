"""The CPU device."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime.devices.arrays import ArrayDevice
from reference_runtime.devices.names import DeviceName

if TYPE_CHECKING:
    from reference_runtime.dispatch import Dispatcher


class CpuDevice(ArrayDevice):
    """One of any number over the same processor and memory. Each has its own variables."""

    def __init__(self, index: int, dispatcher: Dispatcher) -> None:
        super().__init__(DeviceName("localhost", 0, 0, "CPU", index), dispatcher, np, _physical_memory())

    def to_host(self, value: NDArray[Any]) -> NDArray[Any]:
        return value


def _physical_memory() -> int:
    """A system that overcommits would grant more, then kill the process as a kernel fills it."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return sys.maxsize
