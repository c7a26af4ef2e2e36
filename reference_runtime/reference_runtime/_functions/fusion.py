"""Consecutive nodes that only compute, whose kernels can run back to back.

Between two such nodes nothing is left to decide: the spec of each output follows from those of its inputs. So
they are placed and prepared once for the specs that enter the group, and the values that stay inside it
never become tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import Array
from reference_runtime._core.errors import Error, attributed
from reference_runtime._core.host import QUIET
from reference_runtime._core.nodes import Body, BodyNode
from reference_runtime._core.tensor import BoundKernel, Device, Spec, Tensor
from reference_runtime._dispatch.planning import RUNNERS_KEPT

BeforeNode = Callable[[int], None]
"""Called with a node's position before it runs."""

_Instruction = tuple[int, Callable[..., Array], int | None, int | None, int, tuple[int, ...]]
"""Position, function, the slots of a first and a second input, `writes` and `clears`."""


def can_fuse(numbered: BodyNode) -> bool:
    """Whether the node only computes, wherever the function is called."""
    return numbered.node.only_computes and not numbered.node.device


class _Layout(NamedTuple):
    """Where a node finds and leaves its arrays. A slot is used again once its value has had its last use."""

    reads: tuple[int, ...]
    writes: int
    clears: tuple[int, ...]


class _Program(NamedTuple):
    """The nodes, prepared for inputs of certain specs."""

    kernels: list[BoundKernel]
    instructions: list[_Instruction]
    outputs: list[tuple[int, int, Spec]]
    """The number, slot and spec of each value that outlives the group."""


class FusedNodes:
    """Nodes that all `can_fuse`, for the device that the function is called on."""

    def __init__(self, body: Body, nodes: Sequence[BodyNode], device: Device) -> None:
        self._body, self._nodes, self._device = body, nodes, device
        first = nodes[0].first_output
        self._inputs = sorted({number for each in nodes for number in each.reads if number < first})
        self._last_used = [number for each in nodes for number in each.last_uses if number < first]
        self._layouts, self._final_slots = _lay_out(nodes, self._inputs)
        self._unset = [None] * (1 + max(layout.writes for layout in self._layouts) - len(self._inputs))
        self._programs: dict[tuple[Spec, ...], _Program | None] = {}

    def run(self, values: list[Any], before_node: BeforeNode | None) -> bool:
        """Run the nodes on the function's values. False, with nothing done, if they must go one by one."""
        specs = tuple([values[number]._spec for number in self._inputs])
        try:
            program = self._programs[specs]
        except KeyError:
            program = remember(self._programs, specs, self._prepare(specs), RUNNERS_KEPT)
        if program is None:
            return False
        slots = [values[number]._value for number in self._inputs] + self._unset
        for number in self._last_used:
            values[number] = None
        QUIET.copy().run(self._compute, program, slots, before_node)
        for number, slot, spec in program.outputs:
            values[number] = Tensor(slots[slot], spec)
        return True

    def _prepare(self, inputs: Sequence[Spec]) -> _Program | None:
        specs, kernels = dict(zip(self._inputs, inputs, strict=True)), []
        for each in self._nodes:
            try:
                kernel = self._device.bind(each.node, [specs[number] for number in each.reads])
            except Error:  # the node raises it in its turn
                return None
            if kernel is None:
                return None
            specs[each.first_output] = kernel.output
            kernels.append(kernel)
        instructions = [
            _instruction(each.position, kernel, layout)
            for each, kernel, layout in zip(self._nodes, kernels, self._layouts, strict=True)
        ]
        outputs = [(number, slot, specs[number]) for number, slot in self._final_slots.items()]
        return _Program(kernels, instructions, outputs)

    def _compute(self, program: _Program, slots: list[Array], before_node: BeforeNode | None) -> None:
        for position, compute, first, second, writes, clears in program.instructions:
            if before_node:
                before_node(position)
            try:
                if second is not None:
                    slots[writes] = compute(slots[first], slots[second])  # type: ignore[index]
                elif first is not None:
                    slots[writes] = compute(slots[first])
                else:
                    slots[writes] = compute(slots)
            except Exception as error:
                kernel = program.kernels[position - self._nodes[0].position]
                raise self._body.at_node(attributed(error, kernel.source), position) from None
            if clears:
                for slot in clears:
                    slots[slot] = None


def _instruction(position: int, kernel: BoundKernel, layout: _Layout) -> _Instruction:
    """A kernel of one or two inputs is called directly, unless it gives a scalar. Others get the slots."""
    compute, asarray, output, _ = kernel
    reads, writes, clears = layout
    if len(reads) in (1, 2) and output.shape:
        return position, compute, reads[0], reads[1] if len(reads) == 2 else None, writes, clears
    return (
        position,
        lambda slots: asarray(compute(*map(slots.__getitem__, reads))),
        None,
        None,
        writes,
        clears,
    )


def _lay_out(nodes: Sequence[BodyNode], inputs: Sequence[int]) -> tuple[list[_Layout], dict[int, int]]:
    """Each node's slots, and the slot of each new value that outlives the nodes. The inputs come first."""
    live = {number: slot for slot, number in enumerate(inputs)}
    layouts, free = [], list[int]()
    for each in nodes:
        reads = tuple(live[number] for number in each.reads)
        freed = [live.pop(number) for number in each.last_uses if number in live]
        free += freed
        writes = free.pop() if free else len(live)
        clears = [slot for slot in freed if slot != writes]
        if each.first_output in each.last_uses:
            clears.append(writes)
            free.append(writes)
        else:
            live[each.first_output] = writes
        layouts.append(_Layout(reads, writes, tuple(clears)))
    return layouts, {number: slot for number, slot in live.items() if number >= nodes[0].first_output}
