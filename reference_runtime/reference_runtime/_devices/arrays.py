"""A device that runs the kernels in this process, over NumPy or a namespace like it."""

from __future__ import annotations

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import RESOURCE, Array, DType, Shape
from reference_runtime._core.errors import InvalidArgumentError, ResourceExhaustedError, attributed
from reference_runtime._core.host import QUIET
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import BoundKernel, Device, Runner, Spec, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._functions.interpreter import interpreter
from reference_runtime._ops.definition import Call, bind
from reference_runtime._ops.shapes import MAX_RANK
from reference_runtime._resources.variables import VariableStore, cell_of


class ArrayDevice(Device):
    """Values are arrays of `xp`, but a variable's handle is always NumPy's.

    Nothing writes to one once it is made, so tensors may share memory, unless it is borrowed.
    """

    dispatcher: Dispatcher

    def __init__(self, name: DeviceName, dispatcher: Dispatcher, memory: int) -> None:
        super().__init__(name, dispatcher)
        self.state = dispatcher.state
        self.memory = memory
        self.variables = VariableStore(dispatcher.state.timeout)
        self._borrowed_specs: dict[tuple[DType, Shape], Spec] = {}

    @property
    @abstractmethod
    def xp(self) -> Any:
        """The array namespace."""

    @abstractmethod
    def download(self, value: Array) -> NDArray[Any]:
        """An array of `xp` as NumPy's, which may share its memory."""

    def from_host(self, array: NDArray[Any]) -> Tensor:
        try:
            self._check_room(array.dtype, array.shape)
            return self._wrap(self.xp.array(array, order="C"))
        except Exception as error:
            raise attributed(error, f"copying to {self.full_name}") from None

    constant = from_host

    def to_host(self, tensor: Tensor) -> NDArray[Any]:
        return self.download(tensor._value)

    def duplicate(self, tensor: Tensor) -> Tensor:
        try:
            return self._wrap(self.xp.array(tensor._value))
        except Exception as error:
            raise attributed(error, f"copying on {self.full_name}") from None

    def may_overlap(self, first: Tensor, second: Tensor) -> bool:
        return bool(self.xp.may_share_memory(first._value, second._value))

    def summarize(self, tensor: Tensor) -> str:
        if tensor.dtype == RESOURCE:
            return f"handle of {cell_of(tensor._value)}"
        return QUIET.copy().run(np.array2string, self.to_host(tensor), separator=", ", prefix="Tensor(")

    def peek(self, handle: Tensor) -> Tensor | str:
        value = cell_of(handle._value).value
        return "<no value>" if value is None else self._wrap(value)

    def check(self, node: Node) -> None:
        node.require_kernel(self.full_name)

    def backing_for(self, node: Node) -> ArrayDevice:
        return self

    def prepare(self, node: Node, inputs: Sequence[Spec]) -> Runner:
        if node.op.body is not None:
            return interpreter(node.op.body, self, self.dispatcher)
        shapes = [spec.shape for spec in inputs]
        if None in shapes:  # such an input is on another device, and its copy will have a shape
            return lambda *copies: self.prepare(node, [each._spec for each in copies])(*copies)
        if node.op.reads_inputs:
            return self._reading_runner(node, inputs)
        call = self._call(node, shapes)
        if len(inputs) in (1, 2) and (kernel := self._bound(node, call, inputs)):
            return _fixed_arity_runner(kernel, len(inputs))
        on_values = self._value_runner(node, call, inputs)
        if len(inputs) == 1:
            return lambda x: on_values(x._value)
        return lambda *tensors: on_values(*[tensor._value for tensor in tensors])

    def bind(self, node: Node, inputs: Sequence[Spec]) -> BoundKernel | None:
        here = all(spec.backing is self and not (spec.pending or spec.borrowed) for spec in inputs)
        if not here or self.backing_for(node) is not self:
            return None
        self.check(node)
        return self._bound(node, self._call(node, [spec.shape for spec in inputs]), inputs)

    def close(self) -> None:
        self.variables.close()

    def _only_output(self, node: Node, call: Call) -> Spec | None:
        """Most ops have one output, whose spec is known before the kernel runs."""
        if not node.op.has_one_output or call.shapes[0] is None or node.output_dtypes[0] == RESOURCE:
            return None
        return self.spec(node.output_dtypes[0], call.shape, backing=self.backing_for(node))

    def _bound(self, node: Node, call: Call, inputs: Sequence[Spec]) -> BoundKernel | None:
        output = self._only_output(node, call)
        if output is None:
            return None
        return BoundKernel(_compute(node, call, inputs), call.xp.asarray, output, self._source(node))

    def _value_runner(self, node: Node, call: Call, inputs: Sequence[Spec]) -> Callable[..., list[Tensor]]:
        compute, one_output, quiet = _compute(node, call, inputs), node.op.has_one_output, QUIET.copy
        spec, backing, source = self._only_output(node, call), self.backing_for(node), self._source(node)
        asarray = call.xp.asarray
        if RESOURCE in node.output_dtypes:
            asarray = partial(_unless_handle, asarray)

        def wrap(result: Any) -> Tensor:
            array = asarray(result)
            return Tensor(array, spec or self.spec(array.dtype, array.shape, False, backing))

        def run(*values: Array) -> list[Tensor]:
            try:
                result = quiet().run(compute, *values)
                return [wrap(result)] if one_output else list(map(wrap, result or ()))
            except Exception as error:
                raise attributed(error, source) from None

        return run

    def _reading_runner(self, node: Node, specs: Sequence[Spec]) -> Runner:
        """For a shape rule that needs the values of some inputs: a runner for each of the latest few."""
        read = [(index, arg) for index, arg in enumerate(node.inputs) if arg.read]
        shapes = [spec.shape for spec in specs]

        @lru_cache(maxsize=8)
        def runner_for(*known: Any) -> Callable[..., list[Tensor]]:
            return self._value_runner(node, self._call(node, known), specs)

        def run(*inputs: Tensor) -> list[Tensor]:
            known, values = list(shapes), [tensor._value for tensor in inputs]
            try:
                for index, arg in read:
                    tensor = inputs[index]
                    known[index] = values[index] = arg.read_from(tensor._spec.backing.to_host(tensor))
            except Exception as error:
                raise attributed(error, self._source(node)) from None
            return runner_for(*known)(*values)

        return run

    def _call(self, node: Node, known: Sequence[Any]) -> Call:
        """Apply the shape rule to what is known of the inputs, which leaves only the kernel to run."""
        backing = self.backing_for(node)
        try:
            shapes = QUIET.copy().run(node.output_shapes, known)
            for dtype, shape in zip(node.output_dtypes, shapes, strict=True):
                if shape is not None and dtype != RESOURCE:
                    backing._check_room(dtype, shape)
        except Exception as error:
            raise attributed(error, self._source(node)) from None
        return Call(backing.xp, self, self.variables, node.attrs, shapes)

    def _source(self, node: Node) -> str:
        return f"{node.op.name} on {self.full_name}"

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

    def _borrow(self, value: Array) -> Tensor:
        spec = Spec(value.dtype, value.shape, self, self, pending=False, borrowed=True)
        return Tensor(value, remember(self._borrowed_specs, (value.dtype, value.shape), spec))


def _unless_handle(asarray: Callable[[Array], Array], value: Array) -> Array:
    return value if value.dtype == RESOURCE else asarray(value)


def _compute(node: Node, call: Call, inputs: Sequence[Spec]) -> Callable[..., Any]:
    return bind(node.op.kernel, call, [spec.dtype for spec in inputs])


def _fixed_arity_runner(kernel: BoundKernel, arity: int) -> Runner:
    """Most ops have one or two inputs, and gathering their values would cost as much as a small kernel."""
    (compute, asarray, spec, source), quiet = kernel, QUIET.copy

    def unary(x: Tensor) -> list[Tensor]:
        try:
            return [Tensor(asarray(quiet().run(compute, x._value)), spec)]
        except Exception as error:
            raise attributed(error, source) from None

    def binary(x: Tensor, y: Tensor) -> list[Tensor]:
        try:
            return [Tensor(asarray(quiet().run(compute, x._value, y._value)), spec)]
        except Exception as error:
            raise attributed(error, source) from None

    return unary if arity == 1 else binary
