"""Ops that find, read or write the elements at given indices."""

import math
from typing import Any

from reference_runtime._core.dtypes import (
    BOOL,
    COMPLEX,
    INDICES,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    VALUES,
    Array,
    Shape,
    group,
)
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, choice, type_in
from reference_runtime._ops.definition import Call, define, widened
from reference_runtime._ops.slicing import check_indices

_INDICES, _OUTPUT = Arg("indices", "Tindices"), [Arg("output")]
_INDEX_TYPE = type_in(INDICES | group("int16"))
_INDEXING = {
    "Tindices": _INDEX_TYPE,
    "bad_indices_policy": choice("", "DEFAULT", "ERROR", "IGNORE", default=""),
}

define(
    "Where",
    [Arg("input")],
    [Arg("index", INT64)],
    {"T": type_in(VALUES, BOOL)},
    lambda attrs, shape: None,
    lambda call, x: call.xp.argwhere(x != 0).astype(INT64),
)


def with_rows_added(xp: Any, matrix: Array, rows: Array, updates: Array) -> Array:
    """A copy of the matrix, with each row of `updates` added to the one that the vector `rows` names."""
    if matrix.dtype in COMPLEX:
        real = with_rows_added(xp, matrix.real, rows, updates.real)
        parts = xp.stack([real, with_rows_added(xp, matrix.imag, rows, updates.imag)], -1)
        return parts.view(matrix.dtype).reshape(matrix.shape)
    # CuPy cannot do this in narrow dtypes, and NumPy is quick only with a flat index.
    narrow = matrix.dtype == BOOL or (matrix.dtype in INTEGERS and matrix.dtype.itemsize < 4)
    totals, width = (matrix.astype(INT32) if narrow else widened(matrix)).copy().reshape(-1), matrix.shape[1]
    places = rows.astype(INT64)[:, None] * width + xp.arange(width)
    xp.add.at(totals, places.reshape(-1), updates.astype(totals.dtype, copy=False).reshape(-1))
    return totals.reshape(matrix.shape).astype(matrix.dtype, copy=False)


def as_rows(x: Array, axes: int) -> Array:
    """A matrix with a row for each index of the first axes."""
    return x.reshape(math.prod(x.shape[:axes]), math.prod(x.shape[axes:]))


def _picked_shape(attrs: Attrs, shape: Shape, indices: Shape) -> Shape:
    if not shape or not indices or indices[-1] > len(shape):
        raise InvalidArgumentError(
            f"indices of shape {indices} do not name parts of a tensor of shape {shape}"
        )
    return indices[:-1] + shape[indices[-1] :]


def _rows_named(call: Call, shape: Shape, indices: Array) -> tuple[Array, Array]:
    """Which of the indices lie within `shape`, and the rows that those name."""
    indices = as_rows(indices, indices.ndim - 1).astype(INT64)
    sizes = shape[: indices.shape[1]]
    inside = ((indices >= 0) & (indices < call.xp.asarray(sizes, INT64))).all(1)
    if call.attrs["bad_indices_policy"] != "IGNORE" and not inside.all():
        raise InvalidArgumentError(f"index {indices[~inside][0]} is not within shape {shape}")
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return inside, (indices[inside] * call.xp.asarray(steps, INT64)).sum(1)


def _gather(call: Call, params: Array, indices: Array) -> Array:
    inside, rows = _rows_named(call, params.shape, indices)
    picked = as_rows(params, indices.shape[-1])[rows]
    if rows.size < inside.size:
        found, picked = picked, call.xp.zeros((inside.size, picked.shape[1]), params.dtype)
        picked[inside] = found
    return picked.reshape(call.shape)


def _scattered_shape(attrs: Attrs, shape: Shape, indices: Shape, updates: Shape) -> Shape:
    if (wanted := _picked_shape(attrs, shapes.sizes(shape), indices)) != updates:
        raise InvalidArgumentError(
            f"updates must have shape {wanted} for indices of shape {indices}, not {updates}"
        )
    return shape


def _scatter(call: Call, indices: Array, updates: Array, shape: Shape) -> Array:
    inside, rows = _rows_named(call, shape, indices)
    zeros = as_rows(call.xp.zeros(shape, updates.dtype), indices.shape[-1])
    return with_rows_added(call.xp, zeros, rows, as_rows(updates, indices.ndim - 1)[inside]).reshape(shape)


def _update(call: Call, x: Array, indices: Array, updates: Array) -> Array:
    inside, rows = _rows_named(call, x.shape, indices)
    matrix = as_rows(x, indices.shape[-1]).copy()
    matrix[rows] = as_rows(updates, indices.ndim - 1)[inside]
    return matrix.reshape(x.shape)


define(
    "GatherNd",
    [Arg("params", "Tparams"), _INDICES],
    [Arg("output", "Tparams")],
    {"Tparams": ANY_TYPE, **_INDEXING},
    _picked_shape,
    _gather,
)
define(
    "ScatterNd",
    [_INDICES, Arg("updates"), Arg("shape", "Tindices", read=shapes.vector)],
    _OUTPUT,
    {"T": ANY_TYPE, **_INDEXING},
    lambda attrs, indices, updates, shape: _scattered_shape(attrs, shape, indices, updates),
    _scatter,
)
define(
    "TensorScatterUpdate",
    [Arg("tensor"), _INDICES, Arg("updates")],
    _OUTPUT,
    {"T": ANY_TYPE, **_INDEXING},
    _scattered_shape,
    _update,
)


def _segments_shape(attrs: Attrs, data: Shape, ids: Shape, count: int) -> Shape:
    if data[: len(ids)] != ids:
        raise InvalidArgumentError(f"the data's shape {data} does not begin with that of segment_ids, {ids}")
    return shapes.sizes((count, *data[len(ids) :]))


def _segment_sum(call: Call, data: Array, ids: Array, count: int) -> Array:
    rows = ids.reshape(-1)
    kept = rows >= 0
    check_indices(rows[kept], count, "segment ID")
    zeros = as_rows(call.xp.zeros(call.shape, data.dtype), 1)
    return with_rows_added(call.xp, zeros, rows[kept], as_rows(data, ids.ndim)[kept]).reshape(call.shape)


define(
    "UnsortedSegmentSum",
    [Arg("data"), Arg("segment_ids", "Tindices"), Arg("num_segments", "Tnumsegments", read=shapes.scalar)],
    _OUTPUT,
    {"T": type_in(NUMBERS), "Tindices": _INDEX_TYPE, "Tnumsegments": INDEX_TYPE},
    _segments_shape,
    _segment_sum,
)
