"""Taking parts of a tensor."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, INDICES, INT32, INT64, i32

OPS_711 = Clause(
    "OPS-711",
    """Slice takes size[i] elements from begin[i] along each axis i, or all that remain if size[i] is -1. The
    two vectors are both int32 or both int64.""",
)


@OPS_711
@each_dtype(ALL)
@sampled
@runs("Slice")
def test_slice(runtime, dtype):
    x = mixed_sample((6, 9), dtype)
    runtime.check("Slice", [x, i32([1, 2]), i32([4, 5])], x[1:5, 2:7])


@OPS_711
@each_dtype(INDICES, "index")
@cases(
    "shape, begin, size, taken",
    {
        "whole": ((3, 4), [0, 0], [3, 4], np.s_[:]),
        "rows": ((5, 3), [1, 0], [2, 3], np.s_[1:3]),
        "rest": ((3, 4), [1, 2], [-1, -1], np.s_[1:, 2:]),
        "last_element": ((3, 4), [2, 3], [1, 1], np.s_[2:, 3:]),
        "rank4": ((3, 2, 4, 5), [1, 0, 1, 2], [2, -1, 2, 1], np.s_[1:, :, 1:3, 2:3]),
        "nothing": ((3, 4), [1, 1], [0, 2], np.s_[:0, 1:3]),
        "nothing_at_the_end": ((3, 4), [0, 4], [3, -1], np.s_[:, 4:]),
        "of_empty": ((0, 4), [0, 1], [0, 2], np.s_[:, 1:3]),
        "of_scalar": ((), [], [], np.s_[...]),
    },
)
@sampled
@runs("Slice")
def test_slice_ranges(runtime, shape, begin, size, taken, index):
    x = sample(shape)
    runtime.check("Slice", [x, np.array(begin, index), np.array(size, index)], x[taken])


@Clause(
    "OPS-712",
    """Slice neither clips nor wraps. It is INVALID_ARGUMENT for a range that is not within the input, and
    unless begin and size have one entry for each axis.""",
)
@cases(
    "begin, size",
    {
        "past_the_end": ([1, 0], [3, 4]),
        "begins_past_the_end": ([4, 0], [0, 4]),
        "rest_from_past_the_end": ([0, 5], [3, -1]),
        "negative_begin": ([-1, 0], [1, 4]),
        "negative_size": ([0, 0], [3, -2]),
        "end_overflows": ([1, 0], [2**31 - 1, 4]),
        "short_begin": ([0], [1, 1]),
        "short_both": ([0], [1]),
        "long_size": ([0, 0], [1, 1, 1]),
    },
)
@runs("Slice")
def test_slice_bad_ranges(runtime, begin, size):
    runtime.refuses("Slice", [sample((3, 4)), i32(begin), i32(size)])


OPS_713 = Clause(
    "OPS-713",
    """GatherV2 picks slices along an axis, counted from the end if negative, and puts the shape of the
    indices in that axis's place. Indices and axis are int32 or int64.""",
)


@OPS_713
@each_dtype(ALL)
@sampled
@runs("GatherV2")
def test_gather(runtime, dtype):
    x = mixed_sample((5, 7), dtype)
    runtime.check("GatherV2", [x, i32([4, 0, 2, 4]), i32(0)], x[[4, 0, 2, 4]])


@OPS_713
@each_dtype(INDICES, "index")
@cases(
    "shape, indices, axis",
    {
        "element": ((5,), 3, 0),
        "scalar_index": ((3, 4), 2, 1),
        "columns": ((3, 4), [3, 3, 0], 1),
        "matrix_in_the_middle": ((2, 4, 3), [[3, 0, 1], [1, 1, 2]], 1),
        "negative_axis": ((2, 3, 4), [1, 0], -1),
        "most_negative_axis": ((2, 3, 4), [1, 0], -3),
        "no_indices": ((3, 4), [], 1),
        "empty_slices": ((3, 0), [2, 1], 0),
        "large": ((70001,), range(70000, 0, -7), 0),
    },
)
@sampled
@runs("GatherV2")
def test_gather_shapes(runtime, shape, indices, axis, index):
    x, indices = sample(shape), np.array(indices, index)
    runtime.check("GatherV2", [x, indices, np.array(axis, index)], np.take(x, indices, axis))


@Clause(
    "OPS-714",
    """With batch_dims b, the first b axes of GatherV2's tensor and indices are shared: each batch picks from
    its own part of the tensor.""",
)
@cases(
    "shape, picks, axis, batch_dims",
    {
        "one_each": ((3, 4), (), 1, 1),
        "several_each": ((3, 4, 2), (5,), 1, 1),
        "later_axis": ((2, 3, 4), (5,), 2, 1),
        "two_batch_axes": ((2, 3, 4), (2,), 2, 2),
    },
)
@runs("GatherV2")
def test_gather_in_batches(runtime, shape, picks, axis, batch_dims):
    x, batch = sample(shape), shape[:batch_dims]
    indices = i32(np.random.RandomState(0).randint(shape[axis], size=batch + picks))
    parts = np.stack([np.take(x[at], indices[at], axis - batch_dims) for at in np.ndindex(batch)])
    expected = parts.reshape(batch + parts.shape[1:])
    runtime.check("GatherV2", [x, indices, i32(axis)], expected, {"batch_dims": batch_dims})


@Clause(
    "OPS-715", "On a CPU, GatherV2 is INVALID_ARGUMENT for an index out of range, a negative one included."
)
@cases(
    "indices, index",
    {
        "length": ([0, 3], INT32),
        "minus_one": ([-1, 0], INT32),
        "scalar": (3, INT32),
        "greatest": ([2**31 - 1], INT32),
        "valid_in_the_low_bits": ([2**32 + 1], INT64),
    },
)
@runs("GatherV2")
def test_gather_bad_index(runtime, indices, index):
    runtime.refuses("GatherV2", [sample((3, 4)), np.array(indices, index), i32(0)], device=runtime.cpu())


@Clause(
    "OPS-716",
    """GatherV2 is INVALID_ARGUMENT for an axis that is out of range or among the batch axes, and for batch
    axes that differ in length.""",
)
@cases(
    "shape, axis, attrs",
    {
        "too_high": ((2, 4), 2, {}),
        "too_low": ((2, 4), -3, {}),
        "of_scalar": ((), 0, {}),
        "among_batch_axes": ((2, 2, 4), 1, {"batch_dims": 2}),
        "batch_lengths": ((3, 4), 1, {"batch_dims": 1}),
    },
)
@runs("GatherV2")
def test_gather_bad_axis(runtime, shape, axis, attrs):
    runtime.refuses("GatherV2", [sample(shape), i32([[0, 0], [0, 0]]), i32(axis)], attrs)
