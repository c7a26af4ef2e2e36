"""The one road that every op takes: it is validated and placed, and then `submit` hands it over.

Validation and placement depend only on the op, its attributes, the requested device and the specs of its
inputs, so their outcome is kept as a plan under that key. Only a call that passed every check leaves a plan,
so a hit has nothing left to check. `execute`, `operate` and `copy` differ only in how they make the key.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._dispatch.arguments import Inputs, as_tensors, flatten, is_tensor_list
from reference_runtime._dispatch.keys import attrs_key, specs_in
from reference_runtime._dispatch.planning import Planner
from reference_runtime._dispatch.state import ContextState
from reference_runtime._execution.plan import Plan
from reference_runtime._ops.binding import validate

# A plan's size grows with its inputs and outputs, so the cache is bounded only if these are.
_MAX_CACHED_TENSORS = 256

REMEDY = (
    ". Make the tensor again or, for a variable, call rr.checkpoint.restore, "
    "or get a new handle from Context.variable_handle"
)
"""For whoever uses a handle from a worker's earlier session."""


class Dispatcher:
    def __init__(self, state: ContextState) -> None:
        self.state = state
        self.planner = Planner(state, self.submit)
        self._thread = state.thread

    def execute(
        self,
        op: str,
        inputs: Sequence[Any] = (),
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
        max_outputs: int | None = None,
    ) -> list[Tensor]:
        if not isinstance(inputs, (list, tuple)):
            raise InvalidArgumentError(f"{op}: inputs must be a list, not {type(inputs).__name__}")
        parts: list[Hashable] = [op, device, None if attrs is None else attrs_key(op, attrs)]
        tensors = []
        for item in inputs:
            if isinstance(item, Tensor):
                parts.append(item._spec)
                tensors.append(item)
            elif is_tensor_list(item):
                parts.append(tuple([tensor._spec for tensor in item]))
                tensors += item
            else:
                return self.execute(
                    op, self._as_tensors(op, inputs, attrs, device), attrs, device, max_outputs
                )
        key: Hashable = tuple(parts)
        try:
            plan = self.state.plans.get(key)
        except TypeError:  # it has an array, or something that validation will refuse
            key = plan = None
        if plan is None:
            plan = self._plan(key, op, inputs, attrs or {}, device)
        if max_outputs is not None and len(plan.node.output_dtypes) > max_outputs:
            count = len(plan.node.output_dtypes)
            raise InvalidArgumentError(f"{op}: it needs room for {count} output(s), but has {max_outputs}")
        return self.submit(plan, tensors)

    def operate(self, op: str, inputs: Sequence[Tensor], dtype: DType | None = None) -> Tensor:
        """`execute` for an operator or a variable's read, whose one or two inputs make a cheaper key."""
        key = op, inputs[0]._spec, inputs[-1]._spec, dtype
        plan = self.state.plans.get(key)
        if plan is None:
            plan = self._plan(key, op, inputs, {} if dtype is None else {"dtype": dtype}, inputs[0].device)
        return self.submit(plan, inputs)[0]

    def submit(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run the plan now, or give it to the calling thread's queue or tracer."""
        sink = self._thread.sink
        return plan.run(*inputs) if sink is None else sink.submit(plan, inputs)

    def copy(self, tensor: Tensor, device: str) -> Tensor:
        plans, spec = self.state.plans, tensor._spec
        key = (spec, device) if isinstance(device, str) else None
        plan = plans.get(key)
        if plan is None:
            self.state.check_open()
            self.check_owns(tensor, "the tensor")
            plan = self.planner.plan_copy(spec, self.state.placer.find(device))
            if key is not None:
                remember(plans, key, plan)
        return self.submit(plan, [tensor])[0]

    def constant(self, array: NDArray[Any], device: Device) -> Tensor:
        """A Python or NumPy operand as a tensor."""
        sink = self._thread.sink
        return device.constant(array) if sink is None else sink.constant(array, device)

    @property
    def tracing(self) -> bool:
        sink = self._thread.sink
        return sink is not None and sink is not self._thread.executor._queue

    def has(self, device: Device) -> bool:
        return self.state.placer.has(device)

    def check_owns(self, tensor: object, what: str) -> None:
        if not isinstance(tensor, Tensor):
            raise InvalidArgumentError(f"{what} must be a tensor, not {type(tensor).__name__}")
        device = tensor._spec.device
        if device.dispatcher is not self:
            raise InvalidArgumentError(f"{what} belongs to another context; copy it with Context.tensor")
        if not self.has(device):
            raise InvalidArgumentError(f"{what} is on a {device.full_name} that has left the context{REMEDY}")

    def _as_tensors(
        self, name: str, given: Sequence[Any], attrs: Mapping[str, object] | None, requested: str | None
    ) -> Inputs:
        op = self.state.library.find(name)
        try:
            self.state.check_open()
            return as_tensors(op, given, attrs or {}, self.state.placer, requested)
        except Error as error:
            raise attributed(error, name) from None

    def _plan(
        self, key: Hashable, name: str, inputs: Inputs, attrs: Mapping[str, object], requested: str | None
    ) -> Plan:
        plans = self.state.plans
        op = self.state.library.find(name)
        tensors = flatten(inputs)
        try:
            self.state.check_open()
            for index, tensor in enumerate(tensors):
                self.check_owns(tensor, f"input #{index}")
            types = [item.dtype if isinstance(item, Tensor) else [t.dtype for t in item] for item in inputs]
            plan = self.planner.plan(validate(op, types, attrs, requested, self.state.library.find), tensors)
        except Error as error:
            raise attributed(error, op.name) from None
        size = len(tensors) + len(plan.node.output_dtypes)
        current = specs_in(key)[: len(tensors)] == plan.inputs  # another thread may have learnt a shape
        if plan.reusable and size <= _MAX_CACHED_TENSORS and key is not None and current:
            remember(plans, key, plan)
        return plan


def dispatcher_of(tensor: Tensor) -> Dispatcher:
    dispatcher = tensor._spec.device.dispatcher
    assert isinstance(dispatcher, Dispatcher)
    return dispatcher
