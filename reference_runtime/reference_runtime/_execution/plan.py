"""A valid op, placed: what an executor is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import Error
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Runner, Spec, Tensor


class Plan:
    """`permit` applies the caller's placement policy. `perform` does the rest, on any thread. `run` is both.

    Whatever needs no data was checked when the plan was made. Errors of shapes come from `perform`.
    """

    def __init__(
        self,
        node: Node,
        device: Device,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        perform: Runner,
        permit: Callable[[], None] | None = None,
    ) -> None:
        """`outputs` have no shapes. There is a `permit` only if an input must be copied."""
        self.node = node
        self.device = device
        self.inputs = inputs
        """The specs that it is for. A tensor's changes once, on any thread, if its shape is learnt."""
        self.on_caller = device.virtual or any(spec.device.virtual for spec in inputs)
        """Whether it calls hooks, which run on the caller's thread under any executor."""
        self.borrows = any(spec.borrowed for spec in inputs)
        """Whether an input is borrowed, so that whoever puts the op off must keep `_owned` inputs."""
        self.reusable = not any(spec.device.claims_each_op for spec in inputs)
        if self.borrows:
            perform = _without_views(perform) if node.is_pure and not self.on_caller else _on_copies(perform)
        self.perform = perform
        self.permit = permit or (lambda: None)
        self.run: Runner = self._permit_and_perform if permit else perform
        self._outputs = outputs

    @cached_property
    def promised(self) -> list[Spec]:
        """The specs of the outputs while they are pending."""
        shapes: Sequence[Shape | None] = [None] * len(self._outputs)
        with suppress(Error):  # running the op will raise it
            shapes = self.node.inferred_shapes([spec.shape for spec in self.inputs])
        return [spec.with_shape(shape) for spec, shape in zip(self._outputs, shapes, strict=True)]

    def _permit_and_perform(self, *inputs: Tensor) -> list[Tensor]:
        self.permit()
        return self.perform(*inputs)


def _on_copies(perform: Runner) -> Runner:
    """For an op that could store a borrowed input."""
    return lambda *inputs: perform(*[tensor._owned() for tensor in inputs])


def _without_views(perform: Runner) -> Runner:
    """For an op that reads a borrowed input in place: an output that is a view of it is copied."""

    def own(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        home = output._spec.backing
        borrowed = (x for x in inputs if x._spec.borrowed and x._spec.backing is home)
        return home.duplicate(output) if any(home.may_overlap(output, x) for x in borrowed) else output

    return lambda *inputs: [own(output, inputs) for output in perform(*inputs)]
