"""A function as an op: its definition, validated against the ops of a context."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.function_def import FunctionDef, FunctionNode, Output, Parameter, Source
from reference_runtime._core.nodes import Arg, Attrs, Body, BodyNode, Node, OpDef
from reference_runtime._ops.binding import validate
from reference_runtime._ops.definition import no_kernel

MAX_NESTING = 64

_MEASURES: dict[str, Callable[[Shape], object]] = {"Shape": list, "Size": math.prod, "Rank": len}


class Known(NamedTuple):
    """What is known of a tensor before it exists."""

    shape: Shape | None
    value: NDArray[Any] | None = None


def infer(node: Node, inputs: Sequence[Known]) -> list[Known]:
    """The values of constants and of shapes are followed, since they give other ops' axes and sizes."""
    shapes = node.inferred_shapes([each.shape for each in inputs], [each.value for each in inputs])
    if node.op.name == "Const":
        return [Known(shapes[0], node.attrs["value"].array)]
    if node.op.name in _MEASURES and (shape := inputs[0].shape) is not None and -1 not in shape:
        return [Known(shapes[0], np.array(_MEASURES[node.op.name](shape)))]
    return list(inputs) if node.op.name == "Identity" else [Known(shape) for shape in shapes]


def function_op(definition: FunctionDef, find: Callable[[str], OpDef]) -> OpDef:
    """`find` gives the op that a node names."""
    values = _NumberedValues(definition)
    try:
        for position, given in enumerate(definition.nodes):
            where = f"node #{position} ({given.op})"
            values.add(given, find)
        where = "outputs"
        results = [values.number(source) for source in definition.outputs]
    except Error as error:
        raise attributed(error, f"function {definition.name!r}, {where}") from None
    depth = 1 + max((inner.depth for node in values.nodes for inner in node.op.bodies), default=0)
    if depth > MAX_NESTING:
        raise InvalidArgumentError(f"function {definition.name!r} nests over {MAX_NESTING} calls deep")
    body = Body(definition, values.body_nodes(results), results, len(values.dtypes), depth)

    def shapes(attrs: Attrs, *given: Shape | None) -> Any:
        known = body.walk([Known(shape) for shape in given], lambda _, node, inputs: infer(node, inputs))
        return known[0].shape if len(known) == 1 else [each.shape for each in known]

    inputs = [Arg(f"arg{index}", dtype) for index, dtype in enumerate(definition.parameters)]
    outputs = [Arg(f"output{index}", values.dtypes[at]) for index, at in enumerate(results)]
    return OpDef(definition.name, inputs, outputs, {}, shapes, no_kernel, body=body)


class _NumberedValues:
    """Validates a function's nodes in turn, and numbers the values that they read and make."""

    def __init__(self, definition: FunctionDef) -> None:
        self.nodes: list[Node] = []
        self.dtypes: list[DType] = list(definition.parameters)
        self._parameters = len(self.dtypes)
        self._starts: list[int] = []
        self._reads: list[list[int]] = []

    def add(self, given: FunctionNode, find: Callable[[str], OpDef]) -> None:
        op = find(given.op)
        inputs: Sequence[Any] = given.inputs
        groups = [[*map(self.number, item if isinstance(item, tuple) else [item])] for item in inputs]
        types = [
            [self.dtypes[number] for number in group] if isinstance(item, tuple) else self.dtypes[group[0]]
            for item, group in zip(inputs, groups, strict=True)
        ]
        node = validate(op, types, given.attrs, given.device, find)
        self.nodes.append(node)
        self._reads.append([number for group in groups for number in group])
        self._starts.append(len(self.dtypes))
        self.dtypes += node.output_dtypes

    def number(self, source: Source) -> int:
        match source:
            case Parameter(index) if index < self._parameters:
                return index
            case Output(node, index) if node < len(self.nodes) and index < len(
                self.nodes[node].output_dtypes
            ):
                return self._starts[node] + index
        raise InvalidArgumentError(f"{source} is no parameter, and no output of an earlier node")

    def body_nodes(self, results: Sequence[int]) -> list[BodyNode]:
        last: dict[int, int] = {}
        for position, (node, start) in enumerate(zip(self.nodes, self._starts, strict=True)):
            made = range(start, start + len(node.output_dtypes))
            last |= dict.fromkeys([*self._reads[position], *made], position)
        for number in results:
            last.pop(number, None)
        uses: list[list[int]] = [[] for _ in self.nodes]
        for number, position in last.items():
            uses[position].append(number)
        return list(map(BodyNode, count(), self.nodes, self._reads, self._starts, uses))
