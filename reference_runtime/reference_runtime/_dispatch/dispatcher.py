"""The one road that every op takes: validate, place, hand to the executor, run on the device.

The first two steps depend only on the op, its attributes, the requested device and the specs of its inputs,
so their outcome is kept as a plan under that key. Only a call that passed every check leaves a plan, and
whatever could make one wrong (closing, a change of devices, a removed function) drops them all: a hit has
nothing left to check.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from numpy.typing import NDArray

from reference_runtime._base.caches import remember
from reference_runtime._base.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    attributed,
    detached,
)
from reference_runtime._devices.base import Device
from reference_runtime._devices.names import DeviceName
from reference_runtime._dispatch.arguments import Inputs, as_tensors, flatten, is_tensor_list
from reference_runtime._dispatch.keys import attrs_key, specs_in
from reference_runtime._dispatch.library import Library
from reference_runtime._dispatch.placement import Placer
from reference_runtime._dispatch.plans import Plan, plan_copy, plan_op
from reference_runtime._execution.deferred import combined
from reference_runtime._execution.executors import Executors
from reference_runtime._execution.progress import on_thread
from reference_runtime._execution.steps import StepGate
from reference_runtime._ops.binding import validate
from reference_runtime._state.collectives import Collectives
from reference_runtime._state.rendezvous import Rendezvous
from reference_runtime._values.dtypes import DType
from reference_runtime._values.tensor import Tensor

# A plan's size grows with its inputs and outputs, so the cache is bounded only if these are.
_MAX_CACHED_TENSORS = 256


class Dispatcher:
    """The road, and all that a context's devices share."""

    def __init__(self, placer: Placer, executors: Executors, timeout: float) -> None:
        self.placer = placer
        self.executors = executors
        self.thread = executors.thread
        self.timeout = timeout
        self.library = Library(on_removal=self.forget_plans)
        self.rendezvous = Rendezvous()
        self.collectives = Collectives()
        self.outstanding = executors.outstanding
        self.steps = StepGate(timeout)
        self.closed = False
        self._finishing = False  # whether `close` is waiting for queued ops, whose hooks may start more
        self._plans: dict[Hashable, Plan] = {}  # replaced to drop them, so that a late one is dropped too
        self._lock = threading.Lock()  # the devices do not change after `closed` is set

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
            plan = self._plans.get(key)
        except TypeError:  # it has an array, or something that validation will refuse
            key = plan = None
        if plan is None:
            plan = self._plan(key, op, inputs, attrs or {}, device)
        if max_outputs is not None and len(plan.node.output_dtypes) > max_outputs:
            count = len(plan.node.output_dtypes)
            raise InvalidArgumentError(f"{op}: it needs room for {count} output(s), but has {max_outputs}")
        sink = self.thread.sink
        return plan.run(*tensors) if sink is None else sink.submit(plan, tensors)

    def unary(self, op: str, x: Tensor) -> Tensor:
        """`execute` for an operator, which runs where `x` is: the same road, with a shorter key."""
        key = op, x._spec
        plan = self._plans.get(key) or self._plan(key, op, [x], {}, x.device)
        sink = self.thread.sink
        return plan.run(x)[0] if sink is None else sink.submit(plan, (x,))[0]

    def binary(self, op: str, x: Tensor, y: Tensor) -> Tensor:
        key = op, x._spec, y._spec
        plan = self._plans.get(key) or self._plan(key, op, [x, y], {}, x.device)
        sink = self.thread.sink
        return plan.run(x, y)[0] if sink is None else sink.submit(plan, (x, y))[0]

    def read(self, handle: Tensor, dtype: DType) -> Tensor:
        """`unary` for reading a variable."""
        op = "ReadVariableOp"
        key = op, handle._spec, dtype
        plan = self._plans.get(key) or self._plan(key, op, [handle], {"dtype": dtype}, handle.device)
        sink = self.thread.sink
        return plan.run(handle)[0] if sink is None else sink.submit(plan, (handle,))[0]

    def copy(self, tensor: Tensor, device: str) -> Tensor:
        plans, spec = self._plans, tensor._spec
        key = (spec, device) if isinstance(device, str) else None
        plan = plans.get(key)
        if plan is None:
            self.check_open()
            self.check_owns(tensor, "the tensor")
            plan = plan_copy(spec, self.placer.find(device))
            if key is not None:
                remember(plans, key, plan)
        return self.hand_over(plan, [tensor])[0]

    def constant(self, array: NDArray[Any], device: Device) -> Tensor:
        """A Python or NumPy operand as a tensor."""
        sink = self.thread.sink
        return device.constant(array) if sink is None else sink.constant(array, device)

    def hand_over(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        sink = self.thread.sink
        return plan.run(*inputs) if sink is None else sink.submit(plan, inputs)

    @property
    def tracing(self) -> bool:
        sink = self.thread.sink
        return sink is not None and sink is not self.thread.executor._queue

    def change_devices(
        self, add: Sequence[Device] = (), remove: Sequence[Device] = (), task: DeviceName | None = None
    ) -> None:
        """In one step. A removed device is closed, and ops refuse its tensors even if its name is reused.

        `task` is a new name for this process.
        """
        with self._lock:
            if self.closed:
                raise FailedPreconditionError("the context is closed")
            self.placer.change(add, remove, task)
        self.forget_plans()
        for device in remove:
            device.close()

    def forget_plans(self) -> None:
        self._plans = {}

    def check_open(self) -> None:
        if self.closed and not (self._finishing and on_thread.progress):
            raise FailedPreconditionError("the context is closed")

    def check_owns(self, tensor: object, what: str) -> None:
        if not isinstance(tensor, Tensor):
            raise InvalidArgumentError(f"{what} must be a tensor, not {type(tensor).__name__}")
        device = tensor._spec.device
        if device.dispatcher is not self:
            raise InvalidArgumentError(f"{what} belongs to another context; copy it with Context.tensor")
        if not self.placer.has(device):
            raise InvalidArgumentError(f"{what} is on a {device.full_name} that has left the context")

    def sync(self) -> None:
        self.check_open()
        if error := self.outstanding.sync([device.sync for device in self.placer.named.values()]):
            raise detached(error)

    def close(self, *, finish_effects: bool = True) -> None:
        """Each step is taken even if another is interrupted, and is harmless to take again."""
        with self._lock:
            self._finishing = self.closed = True
        with self.outstanding.ending_pipelines(), ExitStack() as rest:
            for device in self.placer.named.values():  # closed in reverse: each before those that it uses
                rest.callback(device.close)
            rest.callback(self._refuse_ops)
            self.forget_plans()
            self.outstanding.end_queues(self._cancel_waits, finish_effects=finish_effects)
        if error := combined(self.outstanding.unraised.take()):
            raise detached(error)

    def _cancel_waits(self) -> None:
        self.rendezvous.close()
        self.collectives.close()

    def _refuse_ops(self) -> None:
        self._finishing = False
        self.forget_plans()

    def _as_tensors(
        self, name: str, given: Sequence[Any], attrs: Mapping[str, object] | None, requested: str | None
    ) -> Inputs:
        op = self.library.find(name)
        try:
            self.check_open()
            return as_tensors(op, given, attrs or {}, self.placer, requested)
        except Error as error:
            raise attributed(error, name) from None

    def _plan(
        self, key: Hashable, name: str, inputs: Inputs, attrs: Mapping[str, object], requested: str | None
    ) -> Plan:
        plans = self._plans
        op = self.library.find(name)
        tensors = flatten(inputs)
        try:
            self.check_open()
            for index, tensor in enumerate(tensors):
                self.check_owns(tensor, f"input #{index}")
            types = [item.dtype if isinstance(item, Tensor) else [t.dtype for t in item] for item in inputs]
            plan = plan_op(self.placer, validate(op, types, attrs, requested), tensors)
        except Error as error:
            raise attributed(error, op.name) from None
        size = len(tensors) + len(plan.node.output_dtypes)
        if plan.reusable and size <= _MAX_CACHED_TENSORS and key is not None and specs_in(key) == plan.inputs:
            remember(plans, key, plan)
        return plan
