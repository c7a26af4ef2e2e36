"""A valid op, placed: what is left to do, and on which thread."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from reference_runtime._base.caches import remember
from reference_runtime._base.errors import Error
from reference_runtime._devices.base import Device, Runner, Spec
from reference_runtime._dispatch.placement import Placer
from reference_runtime._execution.steps import is_step
from reference_runtime._ops.binding import Node, validate
from reference_runtime._ops.definition import OPS
from reference_runtime._values.dtypes import Shape
from reference_runtime._values.tensor import Tensor

RUNNERS_KEPT = 16
"""For one node whose inputs' shapes are known only when it runs."""


class Plan:
    """`permit` applies the caller's placement policy. `perform` does the rest, on any thread. `run` is both.

    Whatever needs no data was checked when the plan was made. Errors of shapes come from `perform`.
    """

    def __init__(self, node: Node, device: Device, inputs: Sequence[Spec], perform: Runner) -> None:
        self.node = node
        self.device = device
        self.inputs = inputs
        """The specs that it is for. A tensor's changes once, on any thread, if its shape is learnt."""
        self.on_caller = device.virtual or any(spec.device.virtual for spec in inputs)
        """Whether it calls hooks, which run on the caller's thread under any executor."""
        self.borrows = any(spec.borrowed for spec in inputs)
        """Whether an input is borrowed, so that whoever puts the op off must keep `_owned` inputs."""
        if self.borrows:
            perform = _without_views(perform) if node.is_pure and not self.on_caller else _on_copies(perform)
        self.perform = perform
        self.reusable = not any(spec.device.claims_each_op for spec in inputs)
        self._strays = [
            (index, spec)
            for index, spec in enumerate(inputs)
            if not (self.on_caller or node.op.may_copy or spec.device is device or spec.device.composite)
            and device.needs_copy(node, index, spec)
        ]
        self.run: Runner = self._permit_and_perform if self._strays else perform

    def permit(self) -> None:
        for index, spec in self._strays:
            self.device.dispatcher.placer.permit_copy(self.node.op, index, spec, self.device)

    @cached_property
    def promised(self) -> list[Spec]:
        """The specs of the outputs while they are pending."""
        shapes: Sequence[Shape | None] = [None] * len(self.node.output_dtypes)
        with suppress(Error):  # running the op will raise it
            shapes = self.node.inferred_shapes([spec.shape for spec in self.inputs])
        homes = output_homes(self.node, self.device, self.inputs)
        return [home.with_shape(shape) for home, shape in zip(homes, shapes, strict=True)]

    @cached_property
    def quick(self) -> bool:
        """Whether it only computes, and takes less time to run than to hand to another thread."""
        return self.device.quick_output(self.node, self.inputs) is not None

    def _permit_and_perform(self, *inputs: Tensor) -> list[Tensor]:
        self.permit()
        return self.perform(*inputs)


def plan_op(placer: Placer, node: Node, inputs: Sequence[Tensor]) -> Plan:
    specs = [tensor._spec for tensor in inputs]
    device = placer.choose(node.op, node.device, specs, lambda holder: holder.claims(node, inputs))
    device.check(node)
    output_homes(node, device, specs)  # a function with a node on an unknown device must not start
    if device.virtual:
        perform = device.prepare(node, specs)
    elif any(spec.device.virtual for spec in specs):
        perform = _off_virtual_devices(replace(node, device=device.full_name), device)
    elif any(spec.pending for spec in specs):
        perform = _once_ready(node, device)
    else:
        try:
            perform = _prepared(node, device, specs)
        except Error:  # it belongs to the op's run, which may be on an executor
            perform = _once_ready(node, device)
    return Plan(node, device, specs, perform)


def plan_copy(spec: Spec, target: Device) -> Plan:
    """A copy is ordered, and traced, as an Identity on the target would be."""
    node = validate(OPS["Identity"], [spec.dtype], {}, target.full_name)

    def perform(tensor: Tensor) -> list[Tensor]:
        tensor = tensor if target.virtual else tensor._ready()
        source = tensor._spec.backing
        if source is target:
            return [Tensor(tensor._value, target.spec(spec.dtype, tensor._spec.shape, tensor._spec.pending))]
        return [source.send(tensor, target)]

    return Plan(node, target, [spec], perform)


def output_homes(node: Node, device: Device, inputs: Sequence[Spec]) -> list[Spec]:
    """Where the outputs will be, as pending specs without shapes."""
    body = node.op.body
    if body is None or device.virtual:
        backing = device.backing_for(node)
        return [device.spec(dtype, None, True, backing) for dtype in node.output_dtypes]

    def place(position: int, inner: Node, specs: list[Spec]) -> list[Spec]:
        chosen = device.dispatcher.placer.choose(inner.op, inner.device or device.full_name, specs)
        return output_homes(inner, chosen, specs)

    return body.walk(inputs, place)


def mirrored(tensor: Tensor, target: Device) -> Tensor:
    """A silent copy. One between separate memories stays with the tensor, for the next op that needs it."""
    source = tensor._spec.backing
    if not (source.own_memory or target.own_memory) or source.composite or tensor._spec.borrowed:
        return source.send(tensor, target)
    if not hasattr(tensor, "_mirrors"):
        tensor._mirrors = {}
    mirror = tensor._mirrors.get(target)
    if mirror is None:
        mirror, placer = source.send(tensor, target), target.dispatcher.placer
        # A long-lived tensor must not keep a mirror for each worker that has ever been replaced.
        kept = {each: copy for each, copy in tensor._mirrors.copy().items() if placer.has(each)}
        tensor._mirrors = kept | {target: mirror}
    return mirror


def _on_copies(perform: Runner) -> Runner:
    """For an op that could store a borrowed input."""
    return lambda *inputs: perform(*[tensor._owned() for tensor in inputs])


def _without_views(perform: Runner) -> Runner:
    """For an op that reads a borrowed input in place: an output that is a view of it is copied."""

    def own(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        home = output._spec.backing
        lent = (x for x in inputs if x._spec.borrowed and x._spec.backing is home)
        return home.duplicate(output) if any(home.may_overlap(output, x) for x in lent) else output

    return lambda *inputs: [own(output, inputs) for output in perform(*inputs)]


def _prepared(node: Node, device: Device, specs: Sequence[Spec]) -> Runner:
    run = device.prepare(node, specs)
    if (node.op.body is not None or device.own_memory) and is_step(node):  # a CPU's op is whole by its locks
        run = device.dispatcher.steps.guarded(run)
    strays = [index for index, spec in enumerate(specs) if device.needs_copy(node, index, spec)]
    if not strays:
        return run

    def copy_then_run(*inputs: Tensor) -> list[Tensor]:
        moved = list(inputs)
        for index in strays:
            moved[index] = mirrored(inputs[index], device)
        return run(*moved)

    return copy_then_run


def _once_ready(node: Node, device: Device) -> Runner:
    runners: dict[tuple[Spec, ...], Runner] = {}

    def run(*inputs: Tensor) -> list[Tensor]:
        ready = [tensor._ready() for tensor in inputs]
        specs = tuple([tensor._spec for tensor in ready])
        runner = runners.get(specs) or remember(runners, specs, _prepared(node, device, specs), RUNNERS_KEPT)
        return runner(*ready)

    return run


def _off_virtual_devices(node: Node, device: Device) -> Runner:
    """The hooks make the copies, and then the op takes the road again."""

    def run(*inputs: Tensor) -> list[Tensor]:
        moved = [t._spec.device.send(t._ready(), device) if t._spec.device.virtual else t for t in inputs]
        return device.dispatcher.hand_over(plan_op(device.dispatcher.placer, node, moved), moved)

    return run
