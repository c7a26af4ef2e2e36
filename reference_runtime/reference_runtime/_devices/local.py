"""The physical devices of this process."""

from __future__ import annotations

import sys
from typing import TypeAlias

from reference_runtime._core.errors import NotFoundError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.options import count
from reference_runtime._devices.accelerator import AcceleratorDevice, Driver
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._devices.cpu import CpuDevice, physical_memory
from reference_runtime._devices.cuda import CudaDriver, find_gpus
from reference_runtime._devices.simulated import SimulatedDriver
from reference_runtime._dispatch.dispatcher import Dispatcher

MAX_DEVICES = 1024


Drivers: TypeAlias = dict[tuple[str, int], Driver]
"""By the type and index of their devices."""


def local_drivers(gpus: int | None, simulated: int, memory: int | None) -> Drivers:
    """Of the GPUs (None for all that there are), then of the simulated accelerators."""
    simulated = count("simulated_accelerators", simulated, 0, MAX_DEVICES)
    memory = None if memory is None else count("accelerator_memory", memory, 1, sys.maxsize)
    gpus = len(find_gpus()[0]) if gpus is None else count("gpus", gpus, 0, MAX_DEVICES)
    if gpus and gpus > len(find_gpus()[0]):
        raise NotFoundError(f"gpus is {gpus}, but {find_gpus()[1]}")
    drivers: Drivers = {("GPU", index): CudaDriver(index, memory) for index in range(gpus)}
    for index in range(simulated):
        drivers["SIMULATED", index] = SimulatedDriver(memory or physical_memory())
    return drivers


def local_devices(dispatcher: Dispatcher, task: DeviceName, cpus: int, drivers: Drivers) -> list[ArrayDevice]:
    """The CPUs, then an accelerator for each driver."""
    cpus = count("cpus", cpus, 1, MAX_DEVICES)
    hosts = [CpuDevice(task.on_task("CPU", index), dispatcher) for index in range(cpus)]
    return [*hosts, *(AcceleratorDevice(task.on_task(*at), hosts[0], each) for at, each in drivers.items())]
