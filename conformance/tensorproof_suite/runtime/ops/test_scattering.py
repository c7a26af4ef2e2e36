"""Ops that find, read or write the elements at given indices, and running sums."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_call, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import edges, mixed_sample, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INDICES,
    INEXACT,
    INT32,
    INT64,
    NUMBERS,
    REALS,
    f32,
    i32,
    narrow,
    widen,
)


def terms(shape, dtype):
    """Integers that wrap around, or floats that add up exactly."""
    return whole_numbers(shape, dtype) if dtype in INEXACT else sample(shape, dtype)


SHAPE, ROWS = (4, 3, 5), [[3, 0], [0, 2], [1, 1]]
PLACES = {
    "elements": [[3, 2, 4], [0, 0, 0], [1, 2, 3]],
    "matrices": [[2], [0]],
    "nested": [[[3, 0], [0, 2]], [[1, 1], [2, 2]]],
    "none": np.zeros((0, 2)),
}


def key_of(indices):
    return tuple(np.moveaxis(indices, -1, 0))


@Clause(
    "OPS-731",
    """GatherNd takes each vector along the last axis of its indices, which are int32 or int64, for a place in
    the first axes of a tensor, and gives the element or slice that is there.""",
)
@each_call(ALL, ROWS, {**PLACES, "repeated": [[1, 2], [1, 2]], "one_vector": [3, 1]})
@sampled
@runs("GatherNd")
def test_gather_nd(runtime, dtype, index, call):
    x, indices = mixed_sample(SHAPE, dtype), np.array(call, index)
    runtime.check("GatherNd", [x, indices], x[key_of(indices)])


@Clause(
    "OPS-732",
    """ScatterNd gives zeros of a shape, with the updates added at places that are named as for GatherNd.
    Those for one place add up.""",
)
@each_call(NUMBERS, [*ROWS, [3, 0], [3, 0]], PLACES)
@sampled
@runs("ScatterNd")
def test_scatter_nd(runtime, dtype, index, call):
    indices, total = np.array(call, index), widen(np.zeros(SHAPE, dtype))
    updates = terms(total[key_of(indices)].shape, dtype)
    np.add.at(total, key_of(indices), widen(updates))
    inputs = [indices, updates, np.array(SHAPE, index)]
    runtime.check("ScatterNd", inputs, narrow(total, dtype), tolerance=EXACT_ANY_ZERO)


@Clause(
    "OPS-733",
    """TensorScatterUpdate gives a copy of a tensor, with the updates in distinct places that are named as for
    GatherNd.""",
)
@each_call(ALL, ROWS, PLACES)
@sampled
@runs("TensorScatterUpdate")
def test_tensor_scatter_update(runtime, dtype, index, call):
    x, indices = mixed_sample(SHAPE, dtype), np.array(call, index)
    expected = x.copy()
    expected[key_of(indices)] = updates = mixed_sample(x[key_of(indices)].shape, dtype, seed=1)
    runtime.check("TensorScatterUpdate", [x, indices, updates], expected)


@Clause(
    "OPS-734",
    """UnsortedSegmentSum adds up the slices that have each ID from 0 to num_segments - 1. The IDs have the
    shape of the data's first axes. A segment with no slice is 0, and a slice with a negative ID is left
    out.""",
)
@each_call(
    NUMBERS,
    ([2, 0, 2, 2], 4),
    {
        "negative": ([1, -1, 0, -7], 2),
        "matrix": ([[0, 1, 0], [2, 2, 1], [0, 0, 0], [4, 1, 0]], 5),
        "no_segments": ([-1] * 4, 0),
    },
)
@sampled
@runs("UnsortedSegmentSum")
def test_segment_sum(runtime, dtype, index, call):
    x, ids, count = terms(SHAPE, dtype), np.array(call[0], index), call[1]
    total = widen(np.zeros((count, *SHAPE[ids.ndim :]), dtype))
    np.add.at(total, ids[ids >= 0], widen(x)[ids >= 0])
    inputs = [x, ids, np.array(count, index)]
    runtime.check("UnsortedSegmentSum", inputs, narrow(total, dtype), tolerance=EXACT_ANY_ZERO)


def indexed(op, indices):
    """The inputs for two places in a 3 by 4 matrix."""
    x, updates = np.arange(12, dtype=FLOAT32).reshape(3, 4), f32([20, 30])
    return {
        "GatherNd": [x, indices],
        "ScatterNd": [indices, updates, np.array(x.shape, indices.dtype)],
        "TensorScatterUpdate": [x, indices, updates],
    }[op]


BY_PLACES = ["GatherNd", "ScatterNd", "TensorScatterUpdate"]
OPS_735 = Clause(
    "OPS-735",
    """On a CPU, an index out of range, a negative one included, is INVALID_ARGUMENT for GatherNd, ScatterNd
    and TensorScatterUpdate, and as a label of SparseSoftmaxCrossEntropyWithLogits. So is too high an ID for
    UnsortedSegmentSum.""",
)


@OPS_735
@each("op", BY_PLACES)
@cases(
    "place",
    {
        "past_a_row": i32([0, 4]),
        "minus_one": i32([1, -1]),
        "valid_in_the_low_bits": np.array([2**32, 0], INT64),
    },
)
@sampled
def test_place_out_of_range(runtime, place, op):
    runtime.refuses(op, indexed(op, np.stack([0 * place, place])), device=runtime.cpu())


@OPS_735
@cases(
    "op, rest",
    {
        "label_too_high": ("SparseSoftmaxCrossEntropyWithLogits", [[0, 3]]),
        "negative_label": ("SparseSoftmaxCrossEntropyWithLogits", [[-1, 0]]),
        "segment": ("UnsortedSegmentSum", [[0, 2], 2]),
    },
)
def test_class_out_of_range(runtime, op, rest):
    runtime.refuses(op, [sample((2, 3)), *map(i32, rest)], device=runtime.cpu(), room=2)


@Clause(
    "OPS-736",
    """Where gives an int64 matrix with a row for each element that is not zero, in row-major order: its index
    along each axis. NaN is not zero, and -0 is.""",
)
@cases(
    "x",
    {
        **{dtype.name: np.resize(edges(dtype), (3, 2, 5)) for dtype in ALL if dtype != FLOAT16},
        "bool-vector": np.arange(300) % 7 == 3,
        "bool-rank5": sample((2, 1, 3, 2, 2)) > 0,
        "bool-none": np.zeros((2, 3), bool),
        "bool-empty": np.zeros((2, 0), bool),
    },
)
@sampled
@runs("Where")
def test_where(runtime, x):
    runtime.check("Where", [x], np.argwhere(widen(x) != 0).astype(INT64))


OPS_737 = Clause(
    "OPS-737",
    """TopKV2 gives the k greatest elements along the last axis, greatest first, and their indices in
    index_type, int32 by default. Of equal elements, the one with the lower index comes first.""",
)


def check_top(runtime, x, k, attrs=None):
    rows = widen(x).reshape(-1, x.shape[-1]).tolist()
    order = [sorted(range(len(row)), key=row.__getitem__, reverse=True)[:k] for row in rows]
    indices = np.array(order, (attrs or {}).get("index_type", INT32)).reshape(*x.shape[:-1], k)
    runtime.check("TopKV2", [x, i32(k)], [np.take_along_axis(x, indices, -1), indices], attrs)


@OPS_737
@each_dtype(REALS)
@sampled
@runs("TopKV2")
def test_top_k(runtime, dtype):
    extremes = [each for each in edges(dtype) if each == each and (each != 0 or dtype not in FLOATS)]
    check_top(
        runtime, np.concatenate([np.array([extremes] * 3), sample((3, 40), dtype)], 1), len(extremes) + 38
    )


@OPS_737
@cases(
    "shape, k",
    {
        "one": ((3, 50), 1),
        "few": ((2, 2, 300), 5),
        "all": ((40,), 40),
        "none": ((2, 3), 0),
        "no_rows": ((0, 3), 2),
    },
)
@each_dtype(INDICES, "index")
@sampled
@runs("TopKV2")
def test_top_k_with_ties(runtime, index, shape, k):
    check_top(runtime, whole_numbers(shape), k, {"index_type": index})


OPS_738 = Clause(
    "OPS-738",
    f"""Cumsum gives the running sum along an axis, counted from the end if negative, {WITHIN}, relative to
    the sum of the terms' magnitudes. With exclusive each sum leaves out its own element, and with reverse the
    sums run from the end. Integers wrap around.""",
)


@OPS_738
@each_call(NUMBERS, 1, {"first_axis": 0, "negative_axis": -1})
@sampled
@runs("Cumsum")
def test_cumsum(runtime, dtype, index, call):
    x = sample(SHAPE, dtype) if dtype.itemsize > 2 else terms(SHAPE, dtype)
    tolerance = CLOSE_ANY_ZERO.relative_to(abs(widen(x)).cumsum(call))
    runtime.check(
        "Cumsum", [x, np.array(call, index)], narrow(widen(x).cumsum(call), dtype), tolerance=tolerance
    )


@OPS_738
@cases(
    "attrs, expected",
    {
        "exclusive": ({"exclusive": True}, [[0, 1, 3, 2.0**30], [0, 1, 3, 7]]),
        "reverse": ({"reverse": True}, [[np.inf] * 4, [15, 14, 12, 8]]),
        "both": ({"exclusive": True, "reverse": True}, [[np.inf, np.inf, np.inf, 0], [14, 12, 8, 0]]),
    },
)
@runs("Cumsum")
def test_cumsum_flags(runtime, attrs, expected):
    """To subtract an element from its inclusive sum loses the small terms before a large one."""
    x = f32([[1, 2, 2.0**30, np.inf], [1, 2, 4, 8]])
    runtime.check("Cumsum", [x, i32(1)], f32(expected), attrs, tolerance=EXACT_ANY_ZERO)


@Clause(
    "OPS-739",
    """These are INVALID_ARGUMENT: places with more coordinates than the tensor has axes, updates or segment
    IDs whose shape does not fit, a k for TopKV2 that is negative or above the length, and an axis for Cumsum
    that is out of range.""",
)
@cases(
    "op, inputs",
    {
        **{f"{op}-three_coordinates": (op, indexed(op, i32([[0, 0, 0], [1, 1, 1]]))) for op in BY_PLACES},
        **{f"{op}-three_places": (op, indexed(op, i32([[0, 0], [1, 1], [2, 2]]))) for op in BY_PLACES[1:]},
        **{f"{op}-elements_for_rows": (op, indexed(op, i32([[0], [1]]))) for op in BY_PLACES[1:]},
        "too_few_ids": ("UnsortedSegmentSum", [sample((3, 2)), i32([0, 1]), i32(2)]),
        "k_too_high": ("TopKV2", [sample((2, 3)), i32(4)]),
        "negative_k": ("TopKV2", [sample((2, 3)), i32(-1)]),
        "top_of_scalar": ("TopKV2", [f32(1), i32(1)]),
        "cumsum_axis": ("Cumsum", [sample((2, 3)), i32(2)]),
    },
)
@sampled
def test_bad_indexing(runtime, op, inputs):
    runtime.refuses(op, inputs, room=2)
