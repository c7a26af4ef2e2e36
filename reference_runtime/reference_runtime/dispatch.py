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

from reference_runtime.arguments import Inputs, as_tensors, flatten, is_tensor_list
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
        if not isinstance(inputs, (list, tuple)):
            raise InvalidArgumentError(f"{op}: inputs must be a list, not {type(inputs).__name__}")
        parts: list[Hashable] = [op, device, None if attrs is None else _frozen(op, attrs)]
        values = []
        for item in inputs:
            if isinstance(item, Tensor):
                parts.append(item._spec)
                values.append(item._value)
            elif is_tensor_list(item):
                parts.append(tuple([tensor._spec for tensor in item]))
                values += [tensor._value for tensor in item]
            else:
                return self.execute(
                    op, self._as_tensors(op, inputs, attrs, device), attrs, device, max_outputs
                )
        key: Hashable = tuple(parts)
        try:
            plan = self._plans.get(key)
        except TypeError:  # something in it is unhashable, and validation will say what
            key = plan = None
        if plan is None:
            plan = self._plan(key, op, inputs, attrs or {}, device)
        if max_outputs is not None and len(plan.node.output_dtypes) > max_outputs:
            count = len(plan.node.output_dtypes)
            raise InvalidArgumentError(f"{op}: it needs room for {count} output(s), but has {max_outputs}")
        return plan.run(*values)

    def unary(self, op: str, x: Tensor) -> Tensor:
        """`execute` for an operator, which runs where `x` is: the same road, with a shorter key."""
        key = op, x._spec
        plan = self._plans.get(key) or self._plan(key, op, [x], {}, x.device)
        return plan.run(x._value)[0]

    def binary(self, op: str, x: Tensor, y: Tensor) -> Tensor:
        key = op, x._spec, y._spec
        plan = self._plans.get(key) or self._plan(key, op, [x, y], {}, x.device)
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

    def _as_tensors(
        self, name: str, given: Sequence[Any], attrs: Mapping[str, object] | None, requested: str | None
    ) -> Inputs:
        op = find_op(name)
        try:
            self.check_open()
            return as_tensors(op, given, attrs or {}, self.placer, requested)
        except Error as error:
            raise attributed(error, name) from None

    def _plan(
        self, key: Hashable, name: str, inputs: Inputs, attrs: Mapping[str, object], requested: str | None
    ) -> Plan:
        op = find_op(name)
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
        plan = Plan(node, self.placer.with_copies(run, op, specs, device))
        if key is not None and len(tensors) + len(node.output_dtypes) <= _MAX_CACHED_TENSORS:
            with self._lock:
                if not self.closed:
                    remember(self._plans, key, plan)
        return plan


def _validate(op: OpDef, inputs: Inputs, attrs: Mapping[str, object]) -> Node:
    binding = Binding(op)
    for name, value in attrs.items():
        binding.set_attr(name, value)
    for item in inputs:
        if isinstance(item, Tensor):
            binding.add_input(item.dtype)
        else:
            binding.add_input_list([tensor.dtype for tensor in item])
    return binding.finish()


def _frozen(op: str, attrs: Mapping[str, object]) -> Hashable:
    """Attributes as part of a key. Their types count: 1, 1.0 and True are equal, but not equally valid."""
    if not isinstance(attrs, (dict, Mapping)):  # the first test is much the faster
        raise InvalidArgumentError(f"{op}: attrs must be a mapping, not {type(attrs).__name__}")
    parts: list[object] = []
    for name, value in attrs.items():
        if isinstance(value, (list, tuple)):
            parts += name, tuple(map(type, value)), tuple(value)
        else:
            parts += name, type(value), value
    return tuple(parts)
