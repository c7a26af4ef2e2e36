"""Joining tensors along an axis, and splitting them up."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, INDICES, i32

OPS_701 = Clause(
    "OPS-701",
    """ConcatV2 joins a list of tensors, in order, along the axis that its last input names: an int32 or int64
    scalar, counted from the end if negative.""",
)
OPS_702 = Clause("OPS-702", "Concat is ConcatV2 with the axis, an int32 scalar, as its first input.")

each_join = cases(
    "shapes, axis",
    {
        "vectors": ([(2,), (3,)], 0),
        "rows": ([(2, 3), (1, 3), (4, 3)], 0),
        "middle": ([(2, 1, 3), (2, 4, 3)], 1),
        "negative": ([(2, 3), (2, 1)], -1),
        "most_negative": ([(2, 3), (1, 3)], -2),
        "one_empty": ([(2, 0), (2, 3), (2, 0)], 1),
        "all_empty": ([(0, 2), (0, 3)], 1),
        "many": ([(2, 1)] * 40, 1),
        "large": ([(257, 131), (257, 259)], 1),
    },
)


def parts_of(shapes, dtype=FLOAT32):
    return [mixed_sample(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


@OPS_701
@each_dtype(ALL)
@sampled
@runs("ConcatV2")
def test_concat_v2(runtime, dtype):
    parts = parts_of([(3, 5), (3, 1), (3, 7)], dtype)
    runtime.check("ConcatV2", [parts, i32(1)], np.concatenate(parts, 1))


@OPS_701
@each_dtype(INDICES, "index")
@each_join
@sampled
@runs("ConcatV2")
def test_concat_v2_shapes(runtime, shapes, axis, index):
    parts = parts_of(shapes)
    runtime.check("ConcatV2", [parts, np.array(axis, index)], np.concatenate(parts, axis))


@OPS_702
@each_dtype(ALL)
@sampled
@runs("Concat")
def test_concat(runtime, dtype):
    parts = parts_of([(3, 5), (3, 1), (3, 7)], dtype)
    runtime.check("Concat", [i32(1), parts], np.concatenate(parts, 1))


@OPS_702
@each_join
@runs("Concat")
def test_concat_shapes(runtime, shapes, axis):
    parts = parts_of(shapes)
    runtime.check("Concat", [i32(axis), parts], np.concatenate(parts, axis))


@Clause(
    "OPS-703",
    """Concat and ConcatV2 are INVALID_ARGUMENT for an axis out of range, and for tensors that differ in rank
    or along another axis.""",
)
@cases(
    "shapes, axis",
    {
        "too_high": ([(2, 3), (2, 3)], 2),
        "too_low": ([(2, 3), (2, 3)], -3),
        "ranks": ([(2, 3), (3,)], 0),
        "other_axis": ([(2, 3), (2, 4)], 0),
        "other_axis_of_length_one": ([(2, 3), (2, 3), (2, 1)], 0),
    },
)
@each("op", ["Concat", "ConcatV2"])
def test_concat_bad_shapes(runtime, op, shapes, axis):
    runtime.refuses(op, [i32(axis), parts_of(shapes)] if op == "Concat" else [parts_of(shapes), i32(axis)])


OPS_704 = Clause(
    "OPS-704",
    """Split cuts its second input into num_split equal parts along the axis that its first names: an int32
    scalar, counted from the end if negative.""",
)


def check_split(runtime, x, axis, count):
    runtime.check("Split", [i32(axis), x], np.split(x, count, axis), {"num_split": count})


@OPS_704
@each_dtype(ALL)
@sampled
@runs("Split")
def test_split(runtime, dtype):
    check_split(runtime, mixed_sample((4, 6), dtype), 1, 3)


@OPS_704
@cases(
    "shape, axis, count",
    {
        "one_part": ((2, 3), 0, 1),
        "single_elements": ((5,), 0, 5),
        "rows": ((6, 3), 0, 2),
        "middle": ((2, 4, 3), 1, 2),
        "negative": ((2, 4), -1, 2),
        "empty_axis": ((0, 3), 0, 2),
        "other_axis_empty": ((0, 4), 1, 2),
    },
)
@runs("Split")
def test_split_shapes(runtime, shape, axis, count):
    check_split(runtime, sample(shape), axis, count)


@Clause(
    "OPS-705",
    """Split is INVALID_ARGUMENT for an axis out of range, or unless num_split is positive and divides its
    length.""",
)
@cases(
    "shape, axis, count",
    {
        "too_high": ((2, 4), 2, 2),
        "too_low": ((2, 4), -3, 2),
        "of_scalar": ((), 0, 1),
        "indivisible": ((2, 4), 1, 3),
        "more_parts_than_elements": ((2, 4), 0, 4),
        "no_parts": ((2, 4), 0, 0),
    },
)
@runs("Split")
def test_split_bad_arguments(runtime, shape, axis, count):
    runtime.refuses("Split", [i32(axis), sample(shape)], {"num_split": count}, room=4)


OPS_706 = Clause(
    "OPS-706",
    """Pack stacks a list of tensors of one shape along a new axis, which defaults to 0 and is counted from
    the result's end if negative.""",
)
OPS_708 = Clause(
    "OPS-708",
    """Unpack gives the num slices along an axis, without that axis, which defaults to 0 and is counted from
    the end if negative.""",
)
each_stack = cases(
    "count, shape, axis",
    {
        "scalars": (3, (), 0),
        "one": (1, (2, 3), 0),
        "middle": (4, (2, 3), 1),
        "last": (4, (2, 3), 2),
        "negative": (4, (2, 3), -1),
        "most_negative": (4, (2, 3), -3),
        "empty": (2, (0, 3), 1),
    },
)


@OPS_706
@each_dtype(ALL)
@sampled
@runs("Pack")
def test_pack(runtime, dtype):
    parts = parts_of([(3, 3)] * 3, dtype)
    runtime.check("Pack", [parts], np.stack(parts))


@OPS_706
@each_stack
@runs("Pack")
def test_pack_shapes(runtime, count, shape, axis):
    parts = parts_of([shape] * count)
    runtime.check("Pack", [parts], np.stack(parts, axis), {"axis": axis})


@Clause("OPS-707", "Pack is INVALID_ARGUMENT for an axis out of range, and for tensors that differ in shape.")
@cases(
    "shapes, axis",
    {
        "too_high": ([(2,), (2,)], 2),
        "too_low": ([(2,), (2,)], -3),
        "lengths": ([(2,), (2,), (1,)], 0),
        "ranks": ([(1,), ()], 0),
        "transposed": ([(2, 3), (3, 2)], 0),
    },
)
@runs("Pack")
def test_pack_bad_arguments(runtime, shapes, axis):
    runtime.refuses("Pack", [parts_of(shapes)], {"axis": axis})


@OPS_708
@each_dtype(ALL)
@sampled
@runs("Unpack")
def test_unpack(runtime, dtype):
    parts = parts_of([(3, 3)] * 3, dtype)
    runtime.check("Unpack", [np.stack(parts)], parts, {"num": 3})


@OPS_708
@each_stack
@runs("Unpack")
def test_unpack_shapes(runtime, count, shape, axis):
    parts = parts_of([shape] * count)
    runtime.check("Unpack", [np.stack(parts, axis)], parts, {"num": count, "axis": axis})


@OPS_708
@runs("Unpack")
def test_unpack_empty_axis(runtime):
    runtime.check("Unpack", [sample((0, 3))], [], {"num": 0})


@Clause("OPS-709", "Unpack is INVALID_ARGUMENT for an axis out of range, or if num is not its length.")
@cases(
    "shape, axis, count",
    {
        "too_high": ((2, 2), 2, 2),
        "too_low": ((2, 2), -3, 2),
        "of_scalar": ((), 0, 1),
        "too_few": ((4, 2), 0, 2),
        "too_many": ((2, 3), 0, 3),
    },
)
@runs("Unpack")
def test_unpack_bad_arguments(runtime, shape, axis, count):
    runtime.refuses("Unpack", [sample(shape)], {"num": count, "axis": axis}, room=4)
