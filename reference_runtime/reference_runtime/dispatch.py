"""The one road that every op takes: validate, place, prepare on the device, run.

All but the last step depend only on the op, its attributes, the requested device and the specs of its inputs,
so their outcome is kept as a plan under that key. Only a call that passed every check leaves a plan, and
closing the context drops them all: a hit has nothing left to check.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reference_runtime.arguments import Inputs, as_tensors, flatten
from reference_runtime.caches import remember
from reference_runtime.devices.base import Runner
from reference_runtime.errors import Error, FailedPreconditionError, InvalidArgumentError, attributed
from reference_runtime.ops import find_op
from reference_runtime.ops.binding import Binding, Node
from reference_runtime.ops.definition import OpDef
from reference_runtime.placement import Placer
from reference_runtime.tensor import Tensor

# A plan's size grows with its inputs and outputs, so the cache is bounded only if these are.
_MAX_CACHED_TENSORS = 256


@dataclass(frozen=True, slots=True)
class Plan:
    node: Node
    run: Runner


class Dispatcher:
    def __init__(self, placer: Placer, timeout: float) -> None:
        self.placer = placer
        self.timeout = timeout
        self.closed = False
        self._plans: dict[Hashable, Plan] = {}
        self._lock = threading.Lock()  # no plan is added after `closed` is set

    def execute(
        self,
        op: str,
        inputs: Sequence[Any] = (),
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
        max_outputs: int | None = None,
    ) -> list[Tensor]:
        plan = None
        if type(inputs) is list or type(inputs) is tuple:
            try:
                key = [op, device, None if attrs is None else _frozen(attrs)]
                values = []
                for tensor in inputs:
                    key.append(tensor._spec)
                    values.append(tensor._value)
                plan = self._plans.get(tuple(key))
            except (AttributeError, TypeError):
                pass  # an input is not a tensor, or an attribute cannot be part of a key
        if plan is None:
            plan, values = self._look_closer(op, inputs, attrs, device)
        if max_outputs is not None and len(plan.node.output_dtypes) > max_outputs:
            count = len(plan.node.output_dtypes)
            raise InvalidArgumentError(f"{op}: it has {count} outputs, but there is room for {max_outputs}")
        return plan.run(*values)

    def binary(self, op: str, x: Tensor, y: Tensor) -> Tensor:
        """`execute` for an operator, which runs where `x` is: the same road with a shorter key."""
        key = op, x._spec, y._spec
        plan = self._plans.get(key) or self._keep(key, self._plan(find_op(op), [x, y], {}, x.device))
        return plan.run(x._value, y._value)[0]

    def check_open(self) -> None:
        if self.closed:
            raise FailedPreconditionError("the context is closed")

    def check_owns(self, tensor: object, what: str) -> None:
        if not isinstance(tensor, Tensor):
            raise InvalidArgumentError(f"{what} must be a tensor, not {type(tensor).__name__}")
        if tensor._spec.device.dispatcher is not self:
            raise InvalidArgumentError(f"{what} belongs to another context; copy it with Context.tensor")

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._plans.clear()
        for device in self.placer.devices:
            device.close()

    def _look_closer(
        self, name: str, given: Sequence[Any], attrs: Mapping[str, object] | None, device: str | None
    ) -> tuple[Plan, list[Any]]:
        """The plan and values of a first call, or of one with lists, variables or host values."""
        op = find_op(name)
        try:
            self.check_open()
            if attrs is not None and not isinstance(attrs, Mapping):
                raise InvalidArgumentError(f"attrs must be a mapping, not {type(attrs).__name__}")
            inputs = as_tensors(op, given, attrs or {}, self.placer, device)
        except Error as error:
            raise attributed(error, name) from None
        specs = [tuple([t._spec for t in item]) if isinstance(item, list) else item._spec for item in inputs]
        key: Hashable
        try:
            key = (name, device, None if attrs is None else _frozen(attrs), *specs)
            plan = self._plans.get(key)
        except TypeError:
            key = plan = None
        if plan is None:
            plan = self._keep(key, self._plan(op, inputs, attrs or {}, device))
        return plan, [tensor._value for tensor in flatten(inputs)]

    def _plan(self, op: OpDef, inputs: Inputs, attrs: Mapping[str, object], requested: str | None) -> Plan:
        tensors = flatten(inputs)
        specs = [tensor._spec for tensor in tensors]
        try:
            self.check_open()
            for index, tensor in enumerate(tensors):
                self.check_owns(tensor, f"input #{index}")
            node = _validate(op, inputs, attrs)
            device = self.placer.choose(requested, specs)
        except Error as error:
            raise attributed(error, op.name) from None
        run = device.prepare(node, [spec.shape for spec in specs])
        return Plan(node, self.placer.with_copies(run, op, specs, device))

    def _keep(self, key: Hashable, plan: Plan) -> Plan:
        if key is not None and len(plan.node.inputs) + len(plan.node.output_dtypes) <= _MAX_CACHED_TENSORS:
            with self._lock:
                if not self.closed:
                    remember(self._plans, key, plan)
        return plan


def _validate(op: OpDef, inputs: Inputs, attrs: Mapping[str, object]) -> Node:
    binding = Binding(op)
    for name, value in attrs.items():
        binding.set_attr(name, value)
    for item in inputs:
        if isinstance(item, list):
            binding.add_input_list([tensor.dtype for tensor in item])
        else:
            binding.add_input(item.dtype)
    return binding.finish()


def _frozen(attrs: Mapping[str, object]) -> Hashable:
    """Attributes as part of a key. Their types count: 1, 1.0 and True are equal, but not equally valid."""
    parts: list[object] = []
    for name, value in attrs.items():
        if isinstance(value, (list, tuple)):
            parts += name, tuple(map(type, value)), tuple(value)
        else:
            parts += name, type(value), value
    return tuple(parts)
