"""A device that runs the kernels in this process, over NumPy or a namespace like it."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from reference_runtime.devices.base import Device, Runner
from reference_runtime.devices.names import DeviceName
from reference_runtime.dtypes import Array, DType, Shape
from reference_runtime.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError, attributed
from reference_runtime.host import QUIET
from reference_runtime.ops.binding import Node
from reference_runtime.ops.definition import Call
from reference_runtime.ops.shapes import MAX_RANK
from reference_runtime.resources import VariableStore
from reference_runtime.tensor import Tensor

if TYPE_CHECKING:
    from reference_runtime.dispatch import Dispatcher


class ArrayDevice(Device):
    """Values are arrays of `xp`. Nothing writes to one once it is made, so tensors may share memory."""

    def __init__(self, name: DeviceName, dispatcher: Dispatcher, xp: ModuleType, memory: int) -> None:
        super().__init__(name, dispatcher)
        self.xp = xp
        self.memory = memory
        self.variables = VariableStore(dispatcher.timeout)

    def from_host(self, array: NDArray[Any]) -> Tensor:
        try:
            self._check_room(array.dtype, array.shape)
            return self._wrap(self.xp.array(array, order="C"))
        except Exception as error:
            raise attributed(error, f"copying to {self.full_name}") from None

    def prepare(self, node: Node, shapes: Sequence[Shape]) -> Runner:
        source = f"{node.op.name} on {self.full_name}"
        if node.attrs.get("T") in node.op.no_kernel:
            raise NotFoundError(f"{source}: there is no kernel for {node.attrs['T']}")
        if node.op.reads_inputs:
            return self._reading_runner(node, shapes, source)
        return self._runner(node, shapes, source)

    def close(self) -> None:
        self.variables.close()

    def _runner(self, node: Node, known: Sequence[Any], source: str) -> Runner:
        """Apply the shape rule to what is known of the inputs, which leaves only the kernel to run."""
        try:
            call = QUIET.copy().run(self._call, node, known)
        except Exception as error:
            raise attributed(error, source) from None
        kernel, asarray, quiet = node.op.kernel, self.xp.asarray, QUIET.copy
        one_output = node.op.has_one_output

        def run(*values: Array) -> list[Tensor]:
            try:
                result = quiet().run(kernel, call, *values)
            except Exception as error:
                raise attributed(error, source) from None
            return [self._wrap(asarray(value)) for value in ([result] if one_output else result or ())]

        if not one_output or call.shapes[0] is None:
            return run
        # Most ops have one output, whose spec is known by now. `asarray` is for NumPy's 0-d results: scalars.
        spec = self.spec(node.output_dtypes[0], call.shape)

        def run_to_spec(*values: Array) -> list[Tensor]:
            try:
                return [Tensor(asarray(quiet().run(kernel, call, *values)), spec)]
            except Exception as error:
                raise attributed(error, source) from None

        return run_to_spec

    def _reading_runner(self, node: Node, shapes: Sequence[Shape], source: str) -> Runner:
        """For a shape rule that needs the values of some inputs: a runner for each of the latest few."""
        read = [(index, arg) for index, arg in enumerate(node.inputs) if arg.read]
        runner_for = lru_cache(maxsize=8)(lambda *known: self._runner(node, known, source))

        def run(*given: Array) -> list[Tensor]:
            known, values = list(shapes), list(given)
            try:
                for index, arg in read:
                    known[index] = values[index] = arg.read_from(self.to_host(values[index]))
            except Exception as error:
                raise attributed(error, source) from None
            return runner_for(*known)(*values)

        return run

    def _call(self, node: Node, known: Sequence[Any]) -> Call:
        shapes = node.output_shapes(known)
        for dtype, shape in zip(node.output_dtypes, shapes, strict=True):
            if shape is not None:
                self._check_room(dtype, shape)
        return Call(self.xp, self.variables, node.attrs, shapes)

    def _check_room(self, dtype: DType, shape: Shape) -> None:
        if len(shape) > MAX_RANK:
            raise InvalidArgumentError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        size = math.prod(shape) * dtype.itemsize
        if size > self.memory:
            raise ResourceExhaustedError(
                f"{dtype} of shape {shape} takes {size:,} bytes, and the device has {self.memory:,}"
            )
        if size == 0 and math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
            raise InvalidArgumentError(f"shape {shape} is too large, even for an empty tensor")

    def _wrap(self, value: Array) -> Tensor:
        return Tensor(value, self.spec(value.dtype, value.shape))
