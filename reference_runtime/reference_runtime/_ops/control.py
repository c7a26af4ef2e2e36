"""Ops that compute nothing."""

from reference_runtime._core.dtypes import BOOL, EVERYTHING, VALUES, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import integer, type_in, types_in
from reference_runtime._ops.definition import Call, define

_MAX_SHOWN = 1000

define("NoOp", [], [], {}, shapes.no_outputs, lambda call: None)
define(
    "Identity",
    [Arg("input")],
    [Arg("output")],
    {"T": type_in(EVERYTHING)},
    shapes.unchanged,
    lambda call, x: x,
    may_copy=True,
)
define(
    "IdentityN",
    [Arg("input", mixed=True)],
    [Arg("output", mixed=True)],
    {"T": types_in(EVERYTHING)},
    lambda attrs, *inputs: inputs,
    lambda call, *inputs: inputs,
    may_copy=True,
)


def _assert_shapes(attrs: Attrs, condition: Shape, *data: Shape) -> list[Shape]:
    shapes.require_scalar("condition", condition)
    return []


def _summary(x: Array, count: int) -> str:
    shown = x.ravel()[: count if 0 <= count < _MAX_SHOWN else _MAX_SHOWN]
    return f"[{' '.join(map(str, shown))}{' ...' if shown.size < x.size else ''}]"


def _assert(call: Call, condition: Array, *data: Array) -> None:
    if not condition:
        summaries = " ".join(_summary(x, call.attrs["summarize"]) for x in data)
        raise InvalidArgumentError(f"assertion failed: {summaries}")


define(
    "Assert",
    [Arg("condition", BOOL), Arg("data", mixed=True)],
    [],
    {"T": types_in(VALUES), "summarize": integer(3)},
    _assert_shapes,
    _assert,
)
