"""Recording the ops that Python code starts.

A tracer takes the place of the thread's executor, so ops reach it validated and placed just as they would be
eagerly. Nodes that were placed on the device of the call are left without one: that is what lets each
component of a parallel device run them.

A variable may have another shape at the next call, so a shape that follows from a variable's is kept out of
the tensor's spec. If the Python code asks for it, the trace holds only while that variable keeps its shape.
"""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias

from numpy.typing import NDArray

from reference_runtime._core.dtypes import INDICES, Shape
from reference_runtime._core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from reference_runtime._core.function_def import FunctionDef
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Symbolic, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._execution.plan import Plan
from reference_runtime._functions.builder import FunctionBuilder, Symbol
from reference_runtime._ops.functions import Known
from reference_runtime._ops.shapes import MAX_RANK

_READ = "ReadVariableOp"
_serials = itertools.count()


class AddedFunction:
    """Keeps a function in the library for as long as this object lives."""

    def __init__(self, dispatcher: Dispatcher, definition: FunctionDef) -> None:
        dispatcher.state.library.add_function(definition)
        weakref.finalize(self, _abandon, weakref.ref(dispatcher), definition.name)


def _abandon(reference: weakref.ref[Dispatcher], name: str) -> None:
    if (dispatcher := reference()) is not None:
        dispatcher.state.library.abandon(name)


@dataclass(frozen=True, eq=False)
class CapturedVariable:
    """The handle of a variable from outside, and a node that reads it."""

    handle: Tensor
    read: Node

    def present_shape(self, dispatcher: Dispatcher) -> Shape | None:
        """After the calling thread's ops so far. None if it has no value, or no one shape."""
        dispatcher.state.thread.executor.wait()
        with dispatcher.state.thread.diverted(None):
            try:
                return dispatcher.execute(_READ, [self.handle], self.read.attrs, self.read.device)[0].shape
            except (FailedPreconditionError, InvalidArgumentError, UnimplementedError):
                return None


Sources: TypeAlias = frozenset[Symbol]
"""What a tensor's shape may follow from: the handles of variables, and values that were assigned to any."""


class _Traced(Symbolic):
    """The value of a traced tensor: a promise that is never kept."""

    tensor = None

    def __init__(self, tracer: Tracer, symbol: Symbol, sources: Sources = frozenset()) -> None:
        self._tracer = tracer
        self.symbol = symbol
        self.sources = sources

    def shape_of(self, tensor: Tensor) -> Shape:
        if self.symbol.shape is None:
            self.result()
        self._tracer.rely_on_shape(self, tensor._spec.device)
        tensor._spec = tensor._spec.with_shape(self.symbol.shape)
        return self.symbol.shape

    def result(self) -> NoReturn:
        function = self.symbol._builder.name
        raise InvalidArgumentError(
            f"a tensor traced in {function!r} has no values, nor a shape that depends on them: "
            "Python cannot branch on it or keep it. Return it instead, or use ops.cond"
        )

    def __str__(self) -> str:
        return "<traced>"


class Tracer:
    def __init__(self, dispatcher: Dispatcher, stem: str) -> None:
        self._dispatcher, self._stem = dispatcher, stem
        self._builder = FunctionBuilder(dispatcher.state.library, f"__traced_{stem}_{next(_serials)}")
        self._outer: tuple[Tracer, ...] = ()
        self.added: list[AddedFunction] = []
        """The functions that must live as long as the trace."""
        self._argument_devices: list[Device] = []
        self.captured: list[Tensor] = []
        """Tensors and handles from outside, which become the last parameters."""
        self._captures: dict[int, Symbol] = {}
        self.assumed: dict[CapturedVariable, Shape | None] = {}
        """The shapes that the Python code relied on, which variables must have at the start of a call."""
        self._at_start: dict[Symbol, tuple[CapturedVariable, Shape | None]] = {}
        self._variable_shapes: dict[Symbol, tuple[Shape | None, Sources]] = {}
        self._node_devices: set[Device] = set()
        self._handles_made: list[weakref.ref[Tensor]] = []

    def nested(self) -> Tracer:
        """For a branch or a loop, which may capture this function's tensors. What it relies on, this does."""
        inner = Tracer(self._dispatcher, self._stem)
        inner._outer, inner._node_devices = (*self._outer, self), self._node_devices
        inner.added, inner.assumed, inner._at_start = self.added, self.assumed, self._at_start
        return inner

    def recording(self) -> AbstractContextManager[object]:
        return self._dispatcher.state.thread.diverted(self)

    def add_function(self, definition: FunctionDef) -> str:
        self.added.append(AddedFunction(self._dispatcher, definition))
        return definition.name

    def parameter(self, like: Tensor) -> Tensor:
        spec = like._spec
        self._argument_devices.append(spec.device)
        return Tensor(
            _Traced(self, self._builder.add_parameter(spec.dtype, spec.shape)), spec.with_shape(spec.shape)
        )

    def submit(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        plan.permit()
        node, symbols = plan.node, [self.symbol(tensor) for tensor in inputs]
        outputs = self._builder.add_op(node.op.name, symbols, node.attrs, plan.device.full_name)
        traced = [tensor._value for tensor in inputs if isinstance(tensor._value, _Traced)]
        sources: Sources = frozenset().union(*[value.sources for value in traced])
        if node.op.name == _READ:
            shape, sources = self._variable_shape(symbols[0], CapturedVariable(inputs[0], node))
            outputs = [replace(outputs[0], _known=Known(shape))]
        elif node.op.name == "AssignVariableOp" and (
            symbols[1].shape is not None or not node.attrs["validate_shape"]
        ):
            self._variable_shapes[symbols[0]] = symbols[1].shape, sources | {symbols[1]}
        tensors = [
            Tensor(_Traced(self, symbol, sources), spec.with_shape(None if sources else symbol.shape))
            for symbol, spec in zip(outputs, plan.promised, strict=True)
        ]
        self._node_devices.add(plan.device)
        if node.op.name == "VarHandleOp":
            self._handles_made.append(weakref.ref(tensors[0]))
        return tensors

    def rely_on_shape(self, value: _Traced, device: Device) -> None:
        """A node checks it too, for a change that the tracer cannot see, such as one by another thread."""
        self.assumed |= [self._at_start[handle] for handle in value.sources if handle in self._at_start]
        self._builder.add_op("EnsureShape", [value.symbol], {"shape": value.symbol.shape}, device.full_name)

    def constant(self, array: NDArray[Any], device: Device) -> Tensor:
        attrs = {"value": array, "dtype": array.dtype}
        (symbol,) = self._builder.add_op("Const", (), attrs, device.full_name)
        self._node_devices.add(device)
        return Tensor(_Traced(self, symbol), device.spec(array.dtype, array.shape, pending=True))

    def finish(self, outputs: Sequence[Tensor], home: str | None = None) -> tuple[FunctionDef, str]:
        """The definition, and the device to call it on."""
        definition = self._builder.finish([self.symbol(tensor) for tensor in outputs])
        self._refuse_kept_variables(outputs)
        devices = self._argument_devices + [tensor._spec.device for tensor in self.captured]
        devices = sorted((each for each in devices if not each.composite), key=lambda each: not each.virtual)
        home = home or (devices or self._dispatcher.state.placer.devices)[0].full_name
        nodes = [replace(node, device=None) if node.device == home else node for node in definition.nodes]
        return replace(definition, nodes=nodes), home

    @property
    def spans_devices(self) -> bool:
        """Whether it uses a custom device and some other, so that no one device can take the whole call."""
        devices = {*self._argument_devices, *self._node_devices, *(x._spec.device for x in self.captured)}
        return len(devices) > 1 and any(device.virtual for device in devices)

    @property
    def replicas(self) -> int | None:
        """Those of the parallel device that its ops run on, if there is just one."""
        counts = [device.replicas for device in self._node_devices if device.replicas]
        return counts[0] if len(counts) == 1 else None

    def _refuse_kept_variables(self, outputs: Sequence[Tensor]) -> None:
        """Code that makes a variable on its first call only would have it made afresh by every call."""

        def any_kept() -> bool:
            allowed = {id(None), *map(id, outputs)}
            return any(id(handle()) not in allowed for handle in self._handles_made)

        if any_kept():
            gc.collect()
        if any_kept():
            raise InvalidArgumentError(
                f"{self._builder.name!r} made a variable and kept it, but each call would make it afresh; "
                "make it before the function is traced"
            )

    def symbol(self, tensor: Tensor) -> Symbol:
        """A tensor from outside is captured."""
        if isinstance(tensor._value, _Traced) and tensor._value._tracer not in self._outer:
            return tensor._value.symbol
        if id(tensor) not in self._captures:
            self._dispatcher.check_owns(tensor, "a tensor that the function uses")
            known = _known(tensor)
            self._captures[id(tensor)] = replace(self._builder.add_parameter(tensor.dtype), _known=known)
            self.captured.append(tensor)
        return self._captures[id(tensor)]

    def _variable_shape(self, handle: Symbol, variable: CapturedVariable) -> tuple[Shape | None, Sources]:
        if handle not in self._variable_shapes:
            shape = None
            if not isinstance(variable.handle._value, _Traced):
                shape = variable.present_shape(self._dispatcher)
                self._at_start[handle] = variable, shape
            self._variable_shapes[handle] = shape, frozenset([handle])
        return self._variable_shapes[handle]


def _known(captured: Tensor) -> Known:
    """With its values, if it could be an axis or a shape."""
    spec = captured._spec
    if isinstance(captured._value, _Traced):
        return captured._value.symbol._known
    if spec.device.virtual or spec.device.composite or spec.borrowed:
        return Known(spec.shape)
    small = captured.dtype in INDICES and captured.ndim <= 1 and captured.size <= MAX_RANK
    return Known(captured.shape, captured.numpy() if small else None)
