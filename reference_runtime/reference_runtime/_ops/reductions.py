"""Reductions, running sums, searches, and the softmax."""

import math
from collections.abc import Callable

import numpy as np

from reference_runtime._core.dtypes import (
    BOOL,
    FLOATS,
    INDICES,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    Array,
    DType,
    Shape,
    group,
)
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs, Kernel
from reference_runtime._ops import overflow, shapes
from reference_runtime._ops.attributes import INDEX_TYPE, flag, type_in
from reference_runtime._ops.definition import Call, define, in_float32, widened

_TERMS_IN_TURN = 1024
_WIDER: dict[DType, str] = {np.dtype("float32"): "float64", np.dtype("complex64"): "complex128"}


def _reduced_shape(attrs: Attrs, shape: Shape, axes: Shape) -> Shape:
    reduced = shapes.distinct_axes(len(shape), axes)
    if attrs["keep_dims"]:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def _reduction(name: str, allowed: frozenset[DType] | None, reduce: Kernel) -> None:
    """`allowed` is None for the ops on bool, which have no attribute T."""

    def kernel(call: Call, x: Array, axes: Shape) -> Array:
        if not axes:
            return x
        result = reduce(call, x, axes)
        return result.reshape(call.shape) if call.attrs["keep_dims"] else result

    element: str | DType = "T" if allowed else BOOL
    define(
        name,
        [Arg("input", element), Arg("reduction_indices", "Tidx", read=shapes.scalar_or_vector)],
        [Arg("output", element)],
        {**({"T": type_in(allowed)} if allowed else {}), "Tidx": INDEX_TYPE, "keep_dims": flag()},
        _reduced_shape,
        in_float32(kernel),
    )


def sum_over(call: Call, x: Array, axes: Shape) -> Array:
    return overflow.without_overflow(call.xp, lambda x: _total(x, axes), x)


def _total(x: Array, axes: Shape) -> Array:
    """NumPy adds pairwise only along memory. Across it, a float32 count of ones stops growing at 2**24."""
    if x.size > _TERMS_IN_TURN and (wide := _WIDER.get(x.dtype)):
        trailing = min(axis % x.ndim for axis in axes) == x.ndim - len(axes)
        along_memory = trailing and isinstance(x, np.ndarray) and x.flags.c_contiguous
        if not along_memory and math.prod(x.shape[axis] for axis in axes) > _TERMS_IN_TURN:
            return x.sum(axes, wide).astype(x.dtype)
    return x.sum(axes, x.dtype)


def _prod(call: Call, x: Array, axes: Shape) -> Array:
    if x.dtype in INTEGERS:
        return x.prod(axes, x.dtype)
    return overflow.within_range(call.xp, type(x).prod, overflow.scaled_product, x, axes)


def mean_over(call: Call, x: Array, axes: Shape) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype not in INTEGERS:
        return overflow.without_overflow(call.xp, lambda x: _total(x, axes) / count, x)
    # The sum may overflow though the mean cannot, so divide first and add up the remainders apart.
    whole, rest = call.xp.divmod(x.astype("int64" if x.dtype in SIGNED else "uint64"), max(count, 1))
    carried, rest = call.xp.divmod(rest.sum(axes), max(count, 1))
    floor = whole.sum(axes) + carried
    return (floor + ((floor < 0) & (rest != 0))).astype(x.dtype)


def limits(dtype: DType) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else (-math.inf, math.inf)


def _max(call: Call, x: Array, axes: Shape) -> Array:
    return x.max(axes) if x.size else call.xp.full(call.shape, limits(x.dtype)[0], x.dtype)


def _min(call: Call, x: Array, axes: Shape) -> Array:
    return x.min(axes) if x.size else call.xp.full(call.shape, limits(x.dtype)[1], x.dtype)


_reduction("Sum", NUMBERS, sum_over)
_reduction("Prod", NUMBERS, _prod)
_reduction("Mean", NUMBERS, mean_over)
_reduction("Max", REALS, _max)
_reduction("Min", REALS, _min)
_reduction("All", None, lambda call, x, axes: x.all(axes))
_reduction("Any", None, lambda call, x, axes: x.any(axes))


def _running_shape(attrs: Attrs, shape: Shape, axis: int) -> Shape:
    shapes.axis_in(len(shape), axis)
    return shape


def _cumsum(call: Call, x: Array, axis: int) -> Array:
    xp, order = call.xp, slice(None, None, -1 if call.attrs["reverse"] else 1)
    totals = xp.cumsum(xp.moveaxis(x, axis, 0)[order], 0, x.dtype)
    if call.attrs["exclusive"]:
        totals = xp.concatenate([xp.zeros(totals[:1].shape, x.dtype), totals[:-1]])
    return xp.moveaxis(totals[order], 0, axis)


define(
    "Cumsum",
    [Arg("x"), Arg("axis", "Tidx", read=shapes.scalar)],
    [Arg("out")],
    {"T": type_in(NUMBERS), "Tidx": INDEX_TYPE, "exclusive": flag(), "reverse": flag()},
    _running_shape,
    in_float32(_cumsum),
)


def _search_shape(attrs: Attrs, shape: Shape, axis: int) -> Shape:
    axis = shapes.axis_in(len(shape), axis)
    if shape[axis] == 0:
        raise InvalidArgumentError(f"axis {axis} of shape {shape} is empty")
    if shape[axis] - 1 > np.iinfo(attrs["output_type"]).max:
        raise InvalidArgumentError(f"{attrs['output_type']} cannot index an axis of size {shape[axis]}")
    return shapes.replaced(shape, axis)


def _search(
    name: str,
    find: Callable[[Array, int], Array],
    worst: float,
    axes: frozenset[DType],
    results: frozenset[DType],
) -> None:
    def kernel(call: Call, x: Array, axis: int) -> Array:
        if x.dtype in FLOATS:  # NaN is passed over, where NumPy picks it
            x = call.xp.where(call.xp.isnan(x), x.dtype.type(worst), x)
        return find(x, axis).astype(call.attrs["output_type"])

    define(
        name,
        [Arg("input"), Arg("dimension", "Tidx", read=shapes.scalar)],
        [Arg("output", "output_type")],
        {"T": type_in(REALS | {BOOL}), "Tidx": type_in(axes, INT32), "output_type": type_in(results, INT64)},
        _search_shape,
        kernel,
    )


_search(
    "ArgMax",
    lambda x, axis: x.argmax(axis),
    -math.inf,
    INDICES | group("int16"),
    INDICES | group("int16", "uint16"),
)
_search("ArgMin", lambda x, axis: x.argmin(axis), math.inf, INDICES, INDICES)


def _top_shapes(attrs: Attrs, shape: Shape, k: int) -> list[Shape]:
    if not shape or not 0 <= k <= shape[-1]:
        raise InvalidArgumentError(f"cannot take the {k} greatest along the last axis of shape {shape}")
    if shape[-1] - 1 > np.iinfo(attrs["index_type"]).max:
        raise InvalidArgumentError(f"{attrs['index_type']} cannot index an axis of size {shape[-1]}")
    return [(*shape[:-1], k)] * 2


def _top(call: Call, x: Array, k: int) -> list[Array]:
    """A stable sort of the reversed rows, read from its end, has the first of equal values first."""
    order = call.xp.argsort(widened(x)[..., ::-1], -1, kind="stable")
    indices = x.shape[-1] - 1 - order[..., ::-1][..., :k]
    return [call.xp.take_along_axis(x, indices, -1), indices.astype(call.attrs["index_type"])]


_COUNT_TYPE = type_in(INDICES | group("int16"), INT32)
define(
    "TopKV2",
    [Arg("input"), Arg("k", "Tk", read=shapes.scalar)],
    [Arg("values"), Arg("indices", "index_type")],
    {"T": type_in(REALS), "Tk": _COUNT_TYPE, "sorted": flag(True), "index_type": _COUNT_TYPE},
    _top_shapes,
    _top,
)


def _softmax_shape(attrs: Attrs, logits: Shape) -> Shape:
    if not logits:
        raise InvalidArgumentError("the logits must have rank 1 or more, but are a scalar")
    return logits


def _softmax(call: Call, logits: Array) -> Array:
    if not logits.size:
        return logits
    powers = call.xp.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def log_softmax(call: Call, logits: Array) -> Array:
    if not logits.size:
        return logits
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - call.xp.log(call.xp.exp(shifted).sum(-1, keepdims=True))


_FLOAT = {"T": type_in(FLOATS)}
define("Softmax", [Arg("logits")], [Arg("softmax")], _FLOAT, _softmax_shape, in_float32(_softmax))
define("LogSoftmax", [Arg("logits")], [Arg("logsoftmax")], _FLOAT, _softmax_shape, in_float32(log_softmax))
