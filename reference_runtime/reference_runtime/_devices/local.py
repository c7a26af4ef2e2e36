"""The physical devices of this process."""

from __future__ import annotations

import sys

from reference_runtime._core.errors import NotFoundError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.options import count
from reference_runtime._core.tensor import Device
from reference_runtime._devices.accelerator import AcceleratorDevice
from reference_runtime._devices.cpu import CpuDevice
from reference_runtime._devices.cuda import CudaDriver, find_gpus
from reference_runtime._devices.simulated import SimulatedDriver
from reference_runtime._dispatch.dispatcher import Dispatcher

MAX_DEVICES = 1024


def local_devices(
    dispatcher: Dispatcher, task: DeviceName, cpus: int, gpus: int | None, simulated: int, memory: int | None
) -> list[Device]:
    """CPUs, then GPUs (None for all that there are), then simulated accelerators."""
    cpus = count("cpus", cpus, 1, MAX_DEVICES)
    simulated = count("simulated_accelerators", simulated, 0, MAX_DEVICES)
    memory = None if memory is None else count("accelerator_memory", memory, 1, sys.maxsize)
    gpus = len(find_gpus()[0]) if gpus is None else count("gpus", gpus, 0, MAX_DEVICES)
    if gpus and gpus > len(find_gpus()[0]):
        raise NotFoundError(f"gpus is {gpus}, but {find_gpus()[1]}")

    hosts = [CpuDevice(task.on_task("CPU", index), dispatcher) for index in range(cpus)]
    devices: list[Device] = [*hosts]
    for index in range(gpus):
        devices.append(AcceleratorDevice(task.on_task("GPU", index), hosts[0], CudaDriver(index, memory)))
    for index in range(simulated):
        driver = SimulatedDriver(memory or hosts[0].memory)
        devices.append(AcceleratorDevice(task.on_task("SIMULATED", index), hosts[0], driver))
    return devices
