"""Ops that join tensors or take parts of them."""

import math
from collections.abc import Sequence

from reference_runtime._core.dtypes import INDICES, INT32, Array, Shape, group
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, integer, length, type_in
from reference_runtime._ops.definition import Call, define

_VALUES, _OUTPUT = Arg("values", count="N"), Arg("output")


def _concatenated(parts: Sequence[Shape], axis: int) -> Shape:
    first = parts[0]
    axis = shapes.axis_in(len(first), axis)
    for part in parts:
        if len(part) != len(first) or shapes.replaced(part, axis) != shapes.replaced(first, axis):
            raise InvalidArgumentError(f"shapes {first} and {part} may differ only along axis {axis}")
    return shapes.replaced(first, axis, sum(part[axis] for part in parts))


define(
    "ConcatV2",
    [_VALUES, Arg("axis", "Tidx", read=shapes.single)],
    [_OUTPUT],
    {"N": length(2), "T": ANY_TYPE, "Tidx": INDEX_TYPE},
    lambda attrs, *inputs: _concatenated(inputs[:-1], inputs[-1]),
    lambda call, *inputs: call.xp.concatenate(inputs[:-1], inputs[-1]),
)
define(
    "Concat",
    [Arg("concat_dim", INT32, read=shapes.single), _VALUES],
    [_OUTPUT],
    {"N": length(2), "T": ANY_TYPE},
    lambda attrs, axis, *parts: _concatenated(parts, axis),
    lambda call, axis, *parts: call.xp.concatenate(parts, axis),
)


def _split_shapes(attrs: Attrs, axis: int, shape: Shape) -> list[Shape]:
    axis = shapes.axis_in(len(shape), axis)
    count: int = attrs["num_split"]
    if shape[axis] % count:
        raise InvalidArgumentError(f"axis {axis} of shape {shape} does not split evenly into {count}")
    return [shapes.replaced(shape, axis, shape[axis] // count)] * count


define(
    "Split",
    [Arg("split_dim", INT32, read=shapes.scalar), Arg("value")],
    [Arg("output", count="num_split")],
    {"num_split": length(1), "T": ANY_TYPE},
    _split_shapes,
    lambda call, axis, x: call.xp.split(x, call.attrs["num_split"], axis),
)
define(
    "Pack",
    [_VALUES],
    [_OUTPUT],
    {"N": length(1), "T": ANY_TYPE, "axis": integer(0)},
    lambda attrs, *parts: shapes.inserted(shapes.common(parts), attrs["axis"], len(parts)),
    lambda call, *parts: call.xp.stack(parts, call.attrs["axis"]),
)


def _unpacked_shapes(attrs: Attrs, shape: Shape) -> list[Shape]:
    axis = shapes.axis_in(len(shape), attrs["axis"])
    if shape[axis] != attrs["num"]:
        raise InvalidArgumentError(
            f"num is {attrs['num']}, but axis {axis} of shape {shape} is not that long"
        )
    return [shapes.replaced(shape, axis)] * shape[axis]


define(
    "Unpack",
    [Arg("value")],
    [Arg("output", count="num")],
    {"num": length(0), "T": ANY_TYPE, "axis": integer(0)},
    _unpacked_shapes,
    lambda call, x: list(call.xp.moveaxis(x, call.attrs["axis"], 0)),
)


def _sliced(attrs: Attrs, shape: Shape, begin: Shape, size: Shape) -> Shape:
    if not len(shape) == len(begin) == len(size):
        raise InvalidArgumentError(f"begin {begin} and size {size} need one entry for each axis of {shape}")
    result = []
    for whole, start, wanted in zip(shape, begin, size, strict=True):
        taken = whole - start if wanted == -1 else wanted
        if not 0 <= start <= start + taken <= whole:
            raise InvalidArgumentError(f"begin {begin} and size {size} do not lie within shape {shape}")
        result.append(taken)
    return tuple(result)


def _slice(call: Call, x: Array, begin: Shape, size: Shape) -> Array:
    return x[tuple(slice(start, start + taken) for start, taken in zip(begin, call.shape, strict=True))]


define(
    "Slice",
    [Arg("input"), Arg("begin", "Index", read=shapes.vector), Arg("size", "Index", read=shapes.vector)],
    [_OUTPUT],
    {"T": ANY_TYPE, "Index": type_in(INDICES)},
    _sliced,
    _slice,
)


def _batch_rank(attrs: Attrs, indices: Shape) -> int:
    batch: int = attrs["batch_dims"]
    if abs(batch) > len(indices):
        raise InvalidArgumentError(f"batch_dims {batch} is out of range for indices of shape {indices}")
    return batch + len(indices) if batch < 0 else batch


def gathered(attrs: Attrs, params: Shape, indices: Shape, axis: int) -> Shape:
    axis, batch = shapes.axis_in(len(params), axis), _batch_rank(attrs, indices)
    if batch > axis:
        raise InvalidArgumentError(f"axis {axis} is one of the {batch} batch dimensions")
    if params[:batch] != indices[:batch]:
        raise InvalidArgumentError(f"shapes {params} and {indices} differ in their {batch} batch dimensions")
    return shapes.replaced(params, axis, *indices[batch:])


def check_indices(indices: Array, size: int, what: str = "index") -> None:
    outside = (indices < 0) | (indices >= size)
    if outside.any():
        raise InvalidArgumentError(f"{what} {indices[outside][0]} is not in [0, {size})")


def gather(call: Call, params: Array, indices: Array, axis: int) -> Array:
    xp, size = call.xp, params.shape[axis]
    check_indices(indices, size)
    if 0 in call.shape:
        return xp.empty(call.shape, params.dtype)
    axis, batch = axis % params.ndim, _batch_rank(call.attrs, indices.shape)
    if batch == 0:
        return xp.take(params, indices, axis)
    count, inner = math.prod(params.shape[:batch]), math.prod(params.shape[axis + 1 :])
    picked = xp.take_along_axis(params.reshape(count, -1, size, inner), indices.reshape(count, 1, -1, 1), 2)
    return picked.reshape(call.shape)


define(
    "GatherV2",
    [Arg("params", "Tparams"), Arg("indices", "Tindices"), Arg("axis", "Taxis", read=shapes.scalar)],
    [Arg("output", "Tparams")],
    {
        "Tparams": ANY_TYPE,
        "Tindices": type_in(INDICES | group("int16")),
        "Taxis": type_in(INDICES),
        "batch_dims": integer(0),
    },
    gathered,
    gather,
)
