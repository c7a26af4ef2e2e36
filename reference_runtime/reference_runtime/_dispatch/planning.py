"""From a valid op to a plan: choose its device, and prepare all that needs no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import RESOURCE
from reference_runtime._core.errors import Error
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Runner, Spec, Tensor
from reference_runtime._dispatch.control_flow import control_flow
from reference_runtime._dispatch.state import ContextState
from reference_runtime._execution.plan import Plan
from reference_runtime._execution.steps import is_step
from reference_runtime._ops.binding import validate
from reference_runtime._ops.definition import OPS

RUNNERS_KEPT = 16
"""For one node whose inputs' shapes are known only when it runs."""


class Planner:
    def __init__(self, state: ContextState, submit: Callable[[Plan, Sequence[Tensor]], list[Tensor]]) -> None:
        self._placer = state.placer
        self._steps = state.steps
        self._check_open = state.check_open
        self._submit = submit

    def plan(self, node: Node, inputs: Sequence[Tensor]) -> Plan:
        specs = [tensor._spec for tensor in inputs]
        device = self._placer.choose(node.op, node.device, specs, lambda holder: holder.claims(node, inputs))
        if not node.op.callees:
            device.check(node)
        outputs = self._place_outputs(
            node, device, specs
        )  # a function must not start if a node has no device
        if device.virtual:
            return Plan(node, device, specs, outputs, device.prepare(node, specs))
        if any(spec.device.virtual for spec in specs):
            return Plan(node, device, specs, outputs, self._off_virtual_devices(node, device))
        if node.op.callees:
            return Plan(node, device, specs, outputs, control_flow(node, device, self.plan, self._check_open))
        try:
            pending = any(spec.pending for spec in specs)
            perform = self._once_ready(node, device) if pending else self._prepared(node, device, specs)
        except Error:  # it belongs to the op's run, which may be on an executor
            perform = self._once_ready(node, device)
        return Plan(node, device, specs, outputs, perform, self._policy_check(node, device, specs))

    def plan_copy(self, spec: Spec, target: Device) -> Plan:
        """A copy is ordered, and traced, as an Identity on the target would be."""
        node = validate(OPS["Identity"], [spec.dtype], {}, target.full_name)

        def perform(tensor: Tensor) -> list[Tensor]:
            tensor = tensor if target.virtual else tensor._ready()
            source = tensor._spec.backing
            if source is target:
                return [
                    Tensor(tensor._value, target.spec(spec.dtype, tensor._spec.shape, tensor._spec.pending))
                ]
            return [source.send(tensor, target)]

        return Plan(node, target, [spec], self._place_outputs(node, target, [spec]), perform)

    def _place_outputs(self, node: Node, device: Device, inputs: Sequence[Spec]) -> list[Spec]:
        """Where they will be, as pending specs without shapes."""
        body = node.op.body
        if node.op.name == "While" and not device.virtual:  # handles pass through it
            homes = [spec.device if spec.dtype == RESOURCE else device for spec in inputs]
            return [home.spec(spec.dtype, None, True) for home, spec in zip(homes, inputs, strict=True)]
        if body is None or device.virtual:
            backing = device.backing_for(node)
            return [device.spec(dtype, None, True, backing) for dtype in node.output_dtypes]

        def place(position: int, inner: Node, specs: list[Spec]) -> list[Spec]:
            chosen = self._placer.choose(inner.op, inner.device or device.full_name, specs)
            return self._place_outputs(inner, chosen, specs)

        return body.walk(inputs, place)

    def _policy_check(self, node: Node, device: Device, specs: Sequence[Spec]) -> Callable[[], None] | None:
        elsewhere = [
            (index, spec)
            for index, spec in enumerate(specs)
            if not (node.op.may_copy or spec.device is device or spec.device.composite)
            and device.needs_copy(node, index, spec)
        ]

        def permit() -> None:
            for index, spec in elsewhere:
                self._placer.permit_copy(node.op, index, spec, device)

        return permit if elsewhere else None

    def _prepared(self, node: Node, device: Device, specs: Sequence[Spec]) -> Runner:
        run = device.prepare(node, specs)
        if (node.op.body is not None or device.own_memory) and is_step(
            node
        ):  # a CPU's op is whole by its locks
            run = self._steps.guarded(run)
        to_copy = [index for index, spec in enumerate(specs) if device.needs_copy(node, index, spec)]

        def copy_then_run(*inputs: Tensor) -> list[Tensor]:
            moved = list(inputs)
            for index in to_copy:
                moved[index] = mirrored(inputs[index], device)
            return run(*moved)

        return copy_then_run if to_copy else run

    def _once_ready(self, node: Node, device: Device) -> Runner:
        runners: dict[tuple[Spec, ...], Runner] = {}

        def run(*inputs: Tensor) -> list[Tensor]:
            ready = [tensor._ready() for tensor in inputs]
            specs = tuple([tensor._spec for tensor in ready])
            if (runner := runners.get(specs)) is None:
                runner = remember(runners, specs, self._prepared(node, device, specs), RUNNERS_KEPT)
            return runner(*ready)

        return run

    def _off_virtual_devices(self, node: Node, device: Device) -> Runner:
        """The hooks make the copies, and then the op is planned and submitted again."""
        node = replace(node, device=device.full_name)

        def run(*inputs: Tensor) -> list[Tensor]:
            moved = [t._spec.device.send(t._ready(), device) if t._spec.device.virtual else t for t in inputs]
            return self._submit(self.plan(node, moved), moved)

        return run


def mirrored(tensor: Tensor, target: Device) -> Tensor:
    """A silent copy. One between separate memories stays with the tensor, for the next op that needs it."""
    source = tensor._spec.backing
    if not (source.own_memory or target.own_memory) or source.composite or tensor._spec.borrowed:
        return source.send(tensor, target)
    if not hasattr(tensor, "_mirrors"):
        tensor._mirrors = {}
    mirror = tensor._mirrors.get(target)
    if mirror is None:
        mirror = source.send(tensor, target)
        # A long-lived tensor must not keep a mirror for each worker that has ever been replaced.
        kept = {each: copy for each, copy in tensor._mirrors.copy().items() if each.dispatcher.has(each)}
        tensor._mirrors = kept | {target: mirror}
    return mirror
