"""Running If and While: their functions run on the op's device, and this process reads the condition."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import RESOURCE
from reference_runtime._core.errors import Error, attributed
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Runner, Tensor
from reference_runtime._execution.plan import Plan
from reference_runtime._ops.binding import validate


def control_flow(
    node: Node, device: Device, plan: Callable[[Node, Sequence[Tensor]], Plan], check_open: Callable[[], None]
) -> Runner:
    """Outputs end on `device`, since which function made them is not known beforehand. Handles stay put."""
    runners: dict[tuple[object, ...], Runner] = {}

    def call(which: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        key = which, *[tensor._spec for tensor in inputs]
        if (runner := runners.get(key)) is None:
            called = validate(node.op.callees[which], [x.dtype for x in inputs], {}, device.full_name)
            planned = plan(called, inputs)
            runner = planned.perform
            if planned.reusable and key[1:] == tuple(planned.inputs):
                remember(runners, key, runner)
        return runner(*inputs)

    def branch(condition: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        return call(0 if _holds(condition) else 1, inputs)

    def loop(*inputs: Tensor) -> Sequence[Tensor]:
        values: Sequence[Tensor] = inputs
        while _holds(call(0, values)[0]):
            check_open()  # so that an endless loop does not outlive its context
            values = call(1, values)
        return values

    def here(x: Tensor) -> Tensor:
        if x.dtype == RESOURCE:
            return x
        if x._spec.backing is device:
            return Tensor(x._value, device.spec(x.dtype, x._spec.shape))
        return x._spec.backing.send(x, device)

    def run(*inputs: Tensor) -> list[Tensor]:
        try:
            outputs = (branch if node.op.name == "If" else loop)(*[x._ready() for x in inputs])
            return [here(x._ready()) for x in outputs]
        except Error as error:
            raise attributed(error, node.op.name) from None

    return run


def _holds(condition: Tensor) -> bool:
    """As in TensorFlow, a scalar holds unless it is zero, and any other tensor unless it is empty."""
    values = condition._on_host()
    return bool(values.size if values.ndim else values)
