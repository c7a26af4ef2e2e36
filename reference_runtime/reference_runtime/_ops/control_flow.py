"""If and While. They have no kernels: `_dispatch/control_flow.py` calls their functions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import EVERYTHING, VALUES, DType, Shape
from reference_runtime._core.errors import Error, InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attr, Attrs, Node, OpDef
from reference_runtime._ops.attributes import ANY_TYPE, FUNCTION, integer, types_in
from reference_runtime._ops.definition import OPS, no_kernel

_HINT = Attr(lambda shapes: (), ())  # for TensorFlow's shape inference


def _output_dtypes(function: OpDef) -> tuple[DType, ...]:
    return tuple(dtypes.as_dtype(arg.type) for arg in function.outputs)


def _check(function: OpDef, takes: Sequence[DType], gives: Sequence[DType] | None) -> None:
    assert function.body is not None
    found = {"take": (function.body.definition.parameters, takes), "give": (_output_dtypes(function), gives)}
    for verb, (own, wanted) in found.items():
        if wanted is not None and tuple(own) != tuple(wanted):
            kinds = (", ".join(map(dtypes.name, each)) for each in (wanted, own))
            raise InvalidArgumentError(
                "function {!r} must {} ({}), not ({})".format(function.name, verb, *kinds)
            )


def _common(
    function: OpDef, inputs: Sequence[Shape | None], others: Sequence[Shape | None]
) -> list[Shape | None]:
    """Those of the `others` that are the shapes of the function's outputs too, and None for the rest."""
    with suppress(Error):  # it is an error only if the function runs
        shapes = function.shape_rule({}, *inputs)
        pairs = zip([shapes] if function.has_one_output else shapes, others, strict=True)
        return [shape if shape == other else None for shape, other in pairs]
    return [None] * len(others)


def _link_if(node: Node, then: OpDef, otherwise: OpDef) -> Node:
    """`Tout` may be left out."""
    outputs = node.attrs["Tout"] or _output_dtypes(then)
    node.op.attrs["Tout"].check("Tout", outputs)
    for branch in then, otherwise:
        _check(branch, node.attrs["Tin"], outputs)

    def shapes(attrs: Attrs, condition: Shape, *inputs: Shape) -> Sequence[Shape | None]:
        with suppress(Error):
            first = then.shape_rule({}, *inputs)
            return _common(otherwise, inputs, [first] if then.has_one_output else first)
        return [None] * len(outputs)

    op = replace(node.op, shape_rule=shapes, callees=(then, otherwise))
    return replace(node, op=op, attrs={**node.attrs, "Tout": outputs}, output_dtypes=outputs)


def _link_while(node: Node, condition: OpDef, body: OpDef) -> Node:
    _check(condition, node.attrs["T"], None)
    _check(body, node.attrs["T"], node.attrs["T"])
    if not condition.has_one_output or _output_dtypes(condition)[0] not in VALUES:
        raise InvalidArgumentError(f"function {condition.name!r} must give one tensor, the condition")

    def shapes(attrs: Attrs, *inputs: Shape | None) -> Sequence[Shape | None]:
        kept = _common(body, inputs, inputs)
        return kept if kept == list(inputs) else shapes(attrs, *kept)

    return replace(node, op=replace(node.op, shape_rule=shapes, callees=(condition, body)))


OPS["If"] = OpDef(
    "If",
    [Arg("cond", "Tcond"), Arg("input", "Tin", mixed=True)],
    [Arg("output", "Tout", mixed=True)],
    {
        "Tcond": ANY_TYPE,
        "Tin": types_in(EVERYTHING, least=0),
        "then_branch": FUNCTION,
        "else_branch": FUNCTION,
        "Tout": replace(types_in(VALUES, least=0), default=()),
        "output_shapes": _HINT,
    },
    no_kernel,
    no_kernel,
    link=_link_if,
)
OPS["While"] = OpDef(
    "While",
    [Arg("input", mixed=True)],
    [Arg("output", mixed=True)],
    {
        "T": types_in(EVERYTHING, least=0),
        "cond": FUNCTION,
        "body": FUNCTION,
        "output_shapes": _HINT,
        "parallel_iterations": integer(10),
    },
    no_kernel,
    no_kernel,
    link=_link_while,
)
