"""Ops that report or change a tensor's shape."""

import math
from typing import Any

import numpy as np

from reference_runtime._core.dtypes import EVERYTHING, INT32, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, INTEGERS, SHAPE, type_in
from reference_runtime._ops.definition import Call, define

_INPUT, _OUTPUT = Arg("input"), Arg("output")


def measurement(call: Call, value: int | Shape) -> Array:
    """A size or a shape as an array of the op's `out_type`."""
    dtype = call.attrs["out_type"]
    if max(value if isinstance(value, tuple) else [value], default=0) > np.iinfo(dtype).max:
        raise InvalidArgumentError(f"{value} does not fit in {dtype}; set out_type to int64")
    return call.xp.asarray(value, dtype)


_MEASURE = [_INPUT], [Arg("output", "out_type")], {"T": type_in(EVERYTHING), "out_type": INDEX_TYPE}
define(
    "Shape",
    *_MEASURE,
    lambda attrs, shape: (len(shape),),
    lambda call, x: measurement(call, x.shape),
    host_output=True,
)
define("Size", *_MEASURE, shapes.scalar_output, lambda call, x: measurement(call, x.size), host_output=True)
define(
    "Rank",
    [_INPUT],
    [Arg("output", INT32)],
    {"T": type_in(EVERYTHING)},
    shapes.scalar_output,
    lambda call, x: call.xp.asarray(x.ndim, INT32),
    host_output=True,
)


def _ensured(attrs: Attrs, shape: Shape) -> Shape:
    wanted = attrs["shape"]
    if wanted is not None and (
        len(wanted) != len(shape)
        or any(size not in (-1, got) for size, got in zip(wanted, shape, strict=True))
    ):
        raise InvalidArgumentError(f"the shape is {shape}, not {wanted} as expected")
    return shape


define("EnsureShape", [_INPUT], [_OUTPUT], {"T": ANY_TYPE, "shape": SHAPE}, _ensured, lambda call, x: x)


def _reshape(call: Call, x: Array, *rest: Any) -> Array:
    return x.reshape(call.shape)


def _reshaped(attrs: Attrs, shape: Shape, wanted: Shape) -> Shape:
    if wanted.count(-1) > 1 or any(size < -1 for size in wanted):
        raise InvalidArgumentError(f"shape {wanted} may have one -1, and no other negative size")
    result = wanted
    if -1 in wanted:
        # Beside a 0 any size would do: the one that the other dimensions call for is taken.
        total = math.prod(filter(None, shape) if 0 in wanted else shape)
        missing = total // math.prod(size for size in wanted if size > 0)
        result = shapes.replaced(wanted, wanted.index(-1), missing)
    if math.prod(result) != math.prod(shape):
        raise InvalidArgumentError(f"the {math.prod(shape)} elements of shape {shape} do not make {wanted}")
    return result


define(
    "Reshape",
    [Arg("tensor"), Arg("shape", "Tshape", read=shapes.scalar_or_vector)],
    [_OUTPUT],
    {"T": ANY_TYPE, "Tshape": INDEX_TYPE},
    _reshaped,
    _reshape,
)
define(
    "ExpandDims",
    [_INPUT, Arg("dim", "Tdim", read=shapes.single)],
    [_OUTPUT],
    {"T": ANY_TYPE, "Tdim": INDEX_TYPE},
    lambda attrs, shape, axis: shapes.inserted(shape, axis, 1),
    _reshape,
)


def _squeezed(attrs: Attrs, shape: Shape) -> Shape:
    axes = {shapes.axis_in(len(shape), axis) for axis in attrs["squeeze_dims"]}
    for axis in axes:
        if shape[axis] != 1:
            raise InvalidArgumentError(f"axis {axis} of shape {shape} is not of size 1")
    return tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))


define("Squeeze", [_INPUT], [_OUTPUT], {"T": ANY_TYPE, "squeeze_dims": INTEGERS}, _squeezed, _reshape)


def _transposed(attrs: Attrs, shape: Shape, perm: Shape) -> Shape:
    if sorted(shapes.axis_in(len(shape), axis) for axis in perm) != list(range(len(shape))):
        raise InvalidArgumentError(f"{perm} is not a permutation of the axes of shape {shape}")
    return tuple(shape[axis] for axis in perm)


define(
    "Transpose",
    [Arg("x"), Arg("perm", "Tperm", read=shapes.vector)],
    [Arg("y")],
    {"T": ANY_TYPE, "Tperm": INDEX_TYPE},
    _transposed,
    lambda call, x, perm: x.transpose(perm),
)


def _broadcast_to(attrs: Attrs, shape: Shape, wanted: Shape) -> Shape:
    if shapes.broadcast(shape, shapes.sizes(wanted)) != wanted:
        raise InvalidArgumentError(f"shape {shape} does not broadcast to {wanted}")
    return wanted


define(
    "BroadcastTo",
    [_INPUT, Arg("shape", "Tidx", read=shapes.vector)],
    [_OUTPUT],
    {"T": ANY_TYPE, "Tidx": INDEX_TYPE},
    _broadcast_to,
    lambda call, x, shape: call.xp.broadcast_to(x, shape).copy(),
)
