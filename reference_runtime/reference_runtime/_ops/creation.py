"""Ops that make a tensor from a description."""

import math
import sys
from fractions import Fraction
from typing import Any

from reference_runtime._core.dtypes import (
    FLOAT32,
    FLOAT64,
    HALVES,
    INDICES,
    INT32,
    INT64,
    INTEGERS,
    REALS,
    Array,
    DType,
    Shape,
    group,
)
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.literals import Literal
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, TENSOR, integer, type_in
from reference_runtime._ops.definition import Call, define

_LIKE = [Arg("x")], [Arg("y")], {"T": ANY_TYPE}, shapes.unchanged
define("ZerosLike", *_LIKE, lambda call, x: call.xp.zeros(x.shape, x.dtype))
define("OnesLike", *_LIKE, lambda call, x: call.xp.ones(x.shape, x.dtype))


def _constant_shape(attrs: Attrs) -> Shape:
    value: Literal = attrs["value"]
    if value.dtype != attrs["dtype"]:
        raise InvalidArgumentError(f"dtype is {attrs['dtype']}, but the value is {value.dtype}")
    return value.shape


define(
    "Const",
    [],
    [Arg("output", "dtype")],
    {"value": TENSOR, "dtype": ANY_TYPE},
    _constant_shape,
    lambda call: call.xp.asarray(call.attrs["value"].array),
)


def _filled(attrs: Attrs, dims: Shape, value: Shape) -> Shape:
    if value != (1,):  # which TensorFlow takes for a scalar here
        shapes.require_scalar("value", value)
    return shapes.sizes(dims)


define(
    "Fill",
    [Arg("dims", "index_type", read=shapes.scalar_or_vector), Arg("value")],
    [Arg("output")],
    {"T": ANY_TYPE, "index_type": INDEX_TYPE},
    _filled,
    lambda call, dims, value: call.xp.broadcast_to(value.reshape(()), dims).copy(),
)


def _range_shape(attrs: Attrs, start: Any, limit: Any, delta: Any) -> Shape:
    dtype = attrs["Tidx"]
    if not ((delta > 0 and start <= limit) or (delta < 0 and start >= limit)):
        raise InvalidArgumentError(f"steps of {delta} do not lead from {start} to {limit}")
    if dtype in INTEGERS:
        return (-((start - limit) // delta),)
    if not (math.isfinite(start) and math.isfinite(limit)):
        raise InvalidArgumentError(f"there are too many steps of {delta} from {start} to {limit}")
    return (int(start != limit) if math.isinf(delta) else _float_steps(dtype, start, limit, delta),)


def _float_steps(dtype: DType, start: float, limit: float, delta: float) -> int:
    exact = math.ceil((Fraction(limit) - Fraction(start)) / Fraction(delta))
    if exact > sys.maxsize:
        raise InvalidArgumentError(f"there are too many steps of {delta} from {start} to {limit}")
    # Rounded as the elements are: in float32, 0.3 is three steps of 0.1, and not a little more.
    number = (FLOAT32 if dtype in HALVES else dtype).type
    steps = (number(limit) - number(start)) / number(delta)
    if math.isinf(steps):
        steps = (number(limit / 2) - number(start / 2)) / number(delta / 2)
    rounded = math.ceil(steps)
    if abs(exact - rounded) != 1:
        return exact
    # An element that needs no rounding is short of the limit or is not, whatever the rounded count says.
    disputed = Fraction(start) + min(exact, rounded) * Fraction(delta)
    held = abs(disputed) <= sys.float_info.max and disputed == float(number(float(disputed)))
    return exact if held else rounded


def _range(call: Call, start: Any, limit: Any, delta: Any) -> Array:
    dtype, (count,) = call.attrs["Tidx"], call.shape
    if dtype in INTEGERS:  # they may wrap in the product, and then wrap back
        return call.xp.arange(count, dtype=dtype) * dtype.type(delta) + dtype.type(start)
    steps = call.xp.arange(count, dtype=FLOAT64)  # a narrower float may not hold the count
    if math.isinf(delta):
        values = steps + start
    elif math.isinf((count - 1) * delta):
        values = (steps * (delta / 2) + start / 2) * 2
    else:
        values = steps * delta + start
    return values.astype(dtype, copy=False)


define(
    "Range",
    [Arg(name, "Tidx", read=shapes.single) for name in ("start", "limit", "delta")],
    [Arg("output", "Tidx")],
    {"Tidx": type_in(REALS - group("uint8"), INT32)},
    _range_shape,
    _range,
)


def _one_hot_shape(attrs: Attrs, indices: Shape, depth: int, on: Shape, off: Shape) -> Shape:
    shapes.require_scalar("on_value", on)
    shapes.require_scalar("off_value", off)
    if depth < 0:
        raise InvalidArgumentError(f"depth {depth} is negative")
    if attrs["axis"] < -1:
        raise InvalidArgumentError(f"axis {attrs['axis']} is out of range: -1 is the only negative one")
    return shapes.inserted(indices, attrs["axis"], depth)


def _one_hot(call: Call, indices: Array, depth: int, on: Array, off: Array) -> Array:
    xp = call.xp
    if 0 in call.shape:
        return xp.empty(call.shape, on.dtype)
    return xp.moveaxis(xp.where(indices[..., None] == xp.arange(depth), on, off), -1, call.attrs["axis"])


define(
    "OneHot",
    [Arg("indices", "TI"), Arg("depth", INT32, read=shapes.scalar), Arg("on_value"), Arg("off_value")],
    [Arg("output")],
    {"T": ANY_TYPE, "TI": type_in(INDICES | group("int8", "uint8"), INT64), "axis": integer(-1)},
    _one_hot_shape,
    _one_hot,
)
