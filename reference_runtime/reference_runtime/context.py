"""Contexts."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from reference_runtime import dtypes
from reference_runtime.builder import Op
from reference_runtime.devices.cpu import CpuDevice
from reference_runtime.dispatch import Dispatcher
from reference_runtime.errors import InvalidArgumentError
from reference_runtime.host import as_array
from reference_runtime.placement import Placement, Placer, as_placement
from reference_runtime.tensor import Tensor
from reference_runtime.variable import Variable

MAX_CPUS = 1024


class Context:
    """Devices, with the tensors and variables on them. Any number of threads may use one at once.

    `placement` says what becomes of an input that is not on its op's device. With `soft_placement`, an op
    aimed at an absent device runs on the first one of the same task. `timeout` bounds every wait, in seconds.
    """

    def __init__(
        self,
        cpus: int = 1,
        *,
        placement: Placement | str = Placement.SILENT,
        soft_placement: bool = False,
        timeout: float = 60.0,
    ) -> None:
        if isinstance(cpus, bool) or not isinstance(cpus, int | np.integer) or not 1 <= cpus <= MAX_CPUS:
            raise InvalidArgumentError(f"cpus must be an integer from 1 to {MAX_CPUS}, not {cpus!r}")
        if not isinstance(soft_placement, bool):
            raise InvalidArgumentError(f"soft_placement must be True or False, not {soft_placement!r}")
        if not isinstance(timeout, int | float) or not 0 < timeout <= threading.TIMEOUT_MAX:
            raise InvalidArgumentError(f"timeout must be a positive, finite time in seconds, not {timeout!r}")
        self._placer = Placer(as_placement(placement), soft_placement)
        self._dispatcher = Dispatcher(self._placer, float(timeout))
        self._placer.devices += [CpuDevice(index, self._dispatcher) for index in range(cpus)]

    def devices(self) -> list[str]:
        """Full names. The first is the default device."""
        return [device.full_name for device in self._placer.devices]

    def incarnation(self, device: str) -> int:
        """A random number that tells this device from any other, even one of the same name."""
        return self._placer.find(device).incarnation

    @property
    def placement(self) -> Placement:
        """The policy in force on the calling thread."""
        return self._placer.policy

    def set_thread_placement(self, placement: Placement | str | None) -> None:
        """Override the context's policy for the calling thread. None ends the override."""
        self._placer.thread.override = None if placement is None else as_placement(placement)

    def tensor(self, value: object, device: str | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
        """A copy of anything that NumPy can make a numeric array of, a tensor of any context included."""
        self._dispatcher.check_open()
        target = self._placer.find(device)
        return target.from_host(as_array(value, None if dtype is None else dtypes.as_dtype(dtype)))

    def execute(
        self,
        op: str,
        inputs: Sequence[Any] = (),
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
        *,
        max_outputs: int | None = None,
    ) -> list[Tensor]:
        """Run one op and return its outputs, lists flattened.

        An input is a tensor, a variable, a Python or NumPy value or, for a list argument, a list of those.
        The op runs where its variables are, else on the first device that matches `device`. If it has more
        outputs than `max_outputs`, it does not run.
        """
        return self._dispatcher.execute(op, inputs, attrs, device, max_outputs)

    def new_op(self, op: str) -> Op:
        return Op(self._dispatcher, op)

    def variable(
        self,
        value: object,
        name: str | None = None,
        device: str | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Variable:
        """A variable holding `value`, by default on the device that a tensor given as `value` is on.

        A name that is in use on that device means that variable, and assigns to it.
        """
        if device is None and isinstance(value, Tensor | Variable):
            device = value.device
        array = as_array(value, None if dtype is None else dtypes.as_dtype(dtype))
        variable = self.variable_handle(name, dtype=array.dtype, shape=array.shape, device=device)
        variable.assign(array)
        return variable

    def variable_handle(
        self, name: str | None, dtype: DTypeLike, shape: Sequence[int] = (), device: str | None = None
    ) -> Variable:
        """The variable of that name on that device, assigned or not. Without a name, a new one."""
        attrs = {"shared_name": "" if name is None else name, "dtype": dtype, "shape": shape}
        (handle,) = self.execute("VarHandleOp", (), attrs, device)
        return Variable(handle, name or None, dtypes.as_dtype(dtype), tuple(shape or ()))

    def sync(self) -> None:
        """Wait for every op so far. Ops finish before their calls return, so there is never a wait."""
        self._dispatcher.check_open()

    @property
    def closed(self) -> bool:
        return self._dispatcher.closed

    def close(self) -> None:
        """Drop the variables and refuse further ops. Tensors stay readable. Closing again does nothing."""
        self._dispatcher.close()

    def __enter__(self) -> Self:
        self._dispatcher.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open"
        return f"<Context, {state}, with {len(self._placer.devices)} device(s), placement '{self.placement}'>"
