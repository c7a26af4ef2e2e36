"""Ops that pick, pad, repeat or reverse a tensor's elements along its axes."""

import itertools
from typing import Any

from numpy.typing import NDArray

from reference_runtime._core.dtypes import INDICES, INT32, INT64, Array, Shape, group
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import MAX_LIST_LENGTH, Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, integer, length, type_in
from reference_runtime._ops.definition import Call, define

_INPUT, _OUTPUT = Arg("input"), [Arg("output")]
_MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"


def _key(attrs: Attrs, shape: Shape, begin: Shape, end: Shape, strides: Shape) -> list[slice | int | None]:
    """StridedSlice as NumPy's key, with a part for every axis."""
    if not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError(f"begin {begin}, end {end} and strides {strides} must have one length")
    if attrs["ellipsis_mask"] & (attrs["ellipsis_mask"] - 1):
        raise InvalidArgumentError(f"ellipsis_mask {attrs['ellipsis_mask']} marks more than one ellipsis")
    parts: list[slice | int | None] = []
    ellipsis = len(begin)
    for at, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        from_start, to_end, is_ellipsis, is_new, shrinks = (attrs[name] >> at & 1 for name in _MASKS)
        if is_ellipsis:
            ellipsis = at
        elif is_new:
            parts.append(None)
        elif step == 0 or (shrinks and step < 0):
            raise InvalidArgumentError(f"strides {strides} cannot be 0, nor negative for a single index")
        else:
            parts.append(
                start if shrinks else slice(None if from_start else start, None if to_end else stop, step)
            )
    if (rest := len(shape) - len(parts) + parts.count(None)) < 0:
        raise InvalidArgumentError(f"begin {begin} has too many entries for shape {shape}")
    return [*parts[:ellipsis], *[slice(None)] * rest, *parts[ellipsis:]]


def _strided_shape(attrs: Attrs, shape: Shape, *ranges: Shape) -> Shape:
    result, sizes = [], iter(shape)
    for part in _key(attrs, shape, *ranges):
        size = 1 if part is None else next(sizes)
        if not isinstance(part, int):
            result.append(len(range(size)[part or slice(None)]))
        elif not -size <= part < size:
            raise InvalidArgumentError(f"index {part} is out of range for an axis of size {size}")
    return tuple(result)


define(
    "StridedSlice",
    [_INPUT, *[Arg(name, "Index", read=shapes.vector) for name in ("begin", "end", "strides")]],
    _OUTPUT,
    {"T": ANY_TYPE, "Index": type_in(INDICES | group("int16")), **dict.fromkeys(_MASKS, integer(0))},
    _strided_shape,
    lambda call, x, *ranges: x[tuple(_key(call.attrs, x.shape, *ranges))],
)


def _pairs(array: NDArray[Any]) -> tuple[Shape, ...]:
    if array.ndim != 2 or array.shape[1] != 2 or len(array) > shapes.MAX_RANK:
        raise InvalidArgumentError("must have a row for each axis, and two columns")
    return tuple(map(tuple, array.tolist()))


def _padded_shape(attrs: Attrs, shape: Shape, paddings: tuple[Shape, ...], value: Shape = ()) -> Shape:
    shapes.require_scalar("constant_values", value)
    if len(paddings) != len(shape) or any(min(pair) < 0 for pair in paddings):
        raise InvalidArgumentError(f"paddings {paddings} must be two sizes for each axis of shape {shape}")
    return tuple(size + sum(pair) for size, pair in zip(shape, paddings, strict=True))


def _pad(call: Call, x: Array, paddings: tuple[Shape, ...], value: Array = None) -> Array:
    if call.shape == x.shape:
        return x
    xp = call.xp
    padded = xp.zeros(call.shape, x.dtype) if value is None else xp.broadcast_to(value, call.shape).copy()
    padded[tuple(slice(start, start + size) for size, (start, _) in zip(x.shape, paddings, strict=True))] = x
    return padded


_PADDED, _PADDING = (
    [_INPUT, Arg("paddings", "Tpaddings", read=_pairs)],
    {"T": ANY_TYPE, "Tpaddings": INDEX_TYPE},
)
define("Pad", _PADDED, _OUTPUT, _PADDING, _padded_shape, _pad)
define("PadV2", [*_PADDED, Arg("constant_values")], _OUTPUT, _PADDING, _padded_shape, _pad)


def _tiled_shape(attrs: Attrs, shape: Shape, multiples: Shape) -> Shape:
    if len(multiples) != len(shape) or min(multiples, default=0) < 0:
        raise InvalidArgumentError(f"multiples {multiples} must be a count for each axis of shape {shape}")
    return tuple(size * count for size, count in zip(shape, multiples, strict=True))


define(
    "Tile",
    [_INPUT, Arg("multiples", "Tmultiples", read=shapes.vector)],
    _OUTPUT,
    {"T": ANY_TYPE, "Tmultiples": INDEX_TYPE},
    _tiled_shape,
    lambda call, x, multiples: (
        call.xp.empty(call.shape, x.dtype) if 0 in call.shape else call.xp.tile(x, multiples)
    ),
)


def _lengths(array: NDArray[Any]) -> Shape:
    if array.ndim != 1 or array.size > MAX_LIST_LENGTH:
        raise InvalidArgumentError("must be a vector with a size for each part")
    return tuple(array.tolist())


def _parts_shapes(attrs: Attrs, shape: Shape, sizes: Shape, axis: int) -> list[Shape]:
    axis = shapes.axis_in(len(shape), axis)
    rest = shape[axis] - sum(size for size in sizes if size != -1)
    parts = [rest if size == -1 else size for size in sizes]
    if len(sizes) != attrs["num_split"] or sizes.count(-1) > 1 or min(parts) < 0 or sum(parts) != shape[axis]:
        raise InvalidArgumentError(
            f"size_splits {sizes} must be {attrs['num_split']} sizes, or one -1, that make {shape[axis]}"
        )
    return [shapes.replaced(shape, axis, size) for size in parts]


def _split(call: Call, x: Array, sizes: Shape, axis: int) -> Any:
    ends = itertools.accumulate(shape[axis] for shape in call.shapes[:-1] if shape)
    return call.xp.split(x, list(ends), axis)


define(
    "SplitV",
    [Arg("value"), Arg("size_splits", "Tlen", read=_lengths), Arg("split_dim", INT32, read=shapes.single)],
    [Arg("output", count="num_split")],
    {"num_split": length(1), "T": ANY_TYPE, "Tlen": type_in(INDICES | group("int8"), INT64)},
    _parts_shapes,
    _split,
)


def _reversed_shape(attrs: Attrs, shape: Shape, axes: Shape) -> Shape:
    shapes.distinct_axes(len(shape), axes)
    return shape


def _reverse(call: Call, x: Array, axes: Shape) -> Array:
    chosen = shapes.distinct_axes(x.ndim, axes)
    return x[tuple(slice(None, None, -1 if axis in chosen else 1) for axis in range(x.ndim))]


define(
    "ReverseV2",
    [Arg("tensor"), Arg("axis", "Tidx", read=shapes.vector)],
    _OUTPUT,
    {"T": ANY_TYPE, "Tidx": INDEX_TYPE},
    _reversed_shape,
    _reverse,
)
