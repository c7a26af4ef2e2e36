"""Ops that make new values, and those that make none."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect
from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.data import awkward, edges, sample
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT32,
    INT64,
    UINT8,
    f32,
    i32,
    limits,
)
from tensorproof_suite.runtime._support.runtime import by_convention

OPS_801 = Clause("OPS-801", "ZerosLike gives zeros of its input's dtype and shape, whatever the input holds.")
OPS_802 = Clause("OPS-802", "OnesLike gives ones of its input's dtype and shape, whatever the input holds.")


@OPS_801
@each_dtype(ALL)
@sampled
@runs("ZerosLike")
def test_zeros_like(runtime, dtype):
    runtime.check("ZerosLike", [awkward(dtype)], np.zeros_like(awkward(dtype)))


@OPS_801
@each_shape
@runs("ZerosLike")
def test_zeros_like_shapes(runtime, shape):
    runtime.check("ZerosLike", [sample(shape)], np.zeros(shape, FLOAT32))


@OPS_802
@each_dtype(ALL)
@sampled
@runs("OnesLike")
def test_ones_like(runtime, dtype):
    runtime.check("OnesLike", [awkward(dtype)], np.ones_like(awkward(dtype)))


@OPS_802
@each_shape
@runs("OnesLike")
def test_ones_like_shapes(runtime, shape):
    runtime.check("OnesLike", [sample(shape)], np.ones(shape, FLOAT32))


OPS_803 = Clause("OPS-803", "Fill repeats a scalar over the shape that an int32 or int64 vector gives.")


@OPS_803
@each_dtype(ALL)
@sampled
@runs("Fill")
def test_fill(runtime, dtype):
    value = sample((), dtype)
    runtime.check("Fill", [i32([5, 13]), value], np.full((5, 13), value))


@OPS_803
@each_dtype(INDICES, "index")
@each_shape
@sampled
@runs("Fill")
def test_fill_shapes(runtime, shape, index):
    runtime.check("Fill", [np.array(shape, index), f32(-2.5)], np.full(shape, -2.5, FLOAT32))


@OPS_803
@cases("value", {"nan": np.nan, "infinity": np.inf, "negative_zero": -0.0})
@runs("Fill")
def test_fill_with_edge_value(runtime, value):
    runtime.check("Fill", [i32([67]), f32(value)], np.full(67, value, FLOAT32))


@Clause("OPS-804", "Fill is INVALID_ARGUMENT for a negative length, a matrix of lengths, or several values.")
@cases(
    "shape, value", {"negative": ([2, -1], 1), "matrix": ([[2, 3]], 1), "several_values": ([3, 2], [1, 2])}
)
@runs("Fill")
def test_fill_bad_arguments(runtime, shape, value):
    runtime.refuses("Fill", [i32(shape), f32(value)])


OPS_805 = Clause(
    "OPS-805",
    """Range counts from start in steps of delta, up or down, and stops short of limit. Where every step can
    be held exactly it is exact, even if limit - start overflows.""",
)


def check_range(runtime, dtype, bounds, expected):
    runtime.check("Range", [np.array(bound, dtype) for bound in bounds], np.array(expected, dtype))


@OPS_805
@cases(
    "bounds",
    {
        "unit_steps": (0, 67, 1),
        "onto_the_limit": (3, 18, 3),
        "over_the_limit": (-4, 7, 3),
        "down": (5, -4, -2),
        "one_step": (2, 3, 10),
        "empty": (4, 4, 1),
        "empty_down": (4, 4, -1),
    },
)
@each_dtype(INDICES + FLOATS)
@sampled
@runs("Range")
def test_range(runtime, dtype, bounds):
    check_range(runtime, dtype, bounds, range(*bounds))


@OPS_805
@each_dtype(FLOATS)
@runs("Range")
def test_range_of_fractions(runtime, dtype):
    check_range(runtime, dtype, (-0.625, 0.5, 0.25), [-0.625, -0.375, -0.125, 0.125, 0.375])


@OPS_805
@each("span", ["near_the_limit", "limit_to_limit"])
@each_dtype(INDICES)
@runs("Range")
def test_range_of_large_integers(runtime, dtype, span):
    low, high = limits(dtype).min, limits(dtype).max
    bounds = (high - 7, high, 2) if span == "near_the_limit" else (low, high, high // 2)
    check_range(runtime, dtype, bounds, list(range(*bounds)))


@OPS_805
@cases("steps", {"across_half": (-2, 2, 1), "across_most": (-3, 3, 1), "down_across_most": (3, -3, -1)})
@each_dtype([BFLOAT16, FLOAT32, FLOAT64])
@runs("Range")
def test_range_of_huge_floats(runtime, dtype, steps):
    huge = 2.0 ** (limits(dtype).maxexp - 2)
    # NumPy, TensorFlow and JAX all overflow here.
    with by_convention(values=True):
        check_range(runtime, dtype, [each * huge for each in steps], [each * huge for each in range(*steps)])


@OPS_805
@each_dtype([BFLOAT16, FLOAT32, FLOAT64])
@runs("Range")
def test_range_far_shorter_than_its_step(runtime, dtype):
    huge = 2.0 ** (limits(dtype).maxexp - 4)
    check_range(runtime, dtype, (0, 1 / huge, huge), [0])


@Clause(
    "OPS-806",
    """Range is INVALID_ARGUMENT if delta is zero or leads away from limit, or if an input holds several
    values.""",
)
@cases(
    "bounds",
    {
        "zero_step": (0, 5, 0),
        "up_from_above": (5, 0, 1),
        "down_from_below": (0, 5, -1),
        "vector": (0, [5, 6], 1),
    },
)
@each_dtype([INT32, FLOAT32])
@runs("Range")
def test_range_bad_arguments(runtime, dtype, bounds):
    runtime.refuses("Range", [np.array(bound, dtype) for bound in bounds])


OPS_807 = Clause(
    "OPS-807",
    """OneHot adds an axis of length depth, last unless axis says where, that holds on_value at each index and
    off_value elsewhere. An index out of range, a negative one included, gives only off_value.""",
)


def check_one_hot(runtime, indices, depth, on, off, attrs=None):
    hot = np.moveaxis(indices[..., None] == np.arange(depth), -1, (attrs or {}).get("axis", -1))
    runtime.check("OneHot", [indices, i32(depth), on, off], np.where(hot, on, off), attrs)


@OPS_807
@each_dtype(ALL)
@sampled
@runs("OneHot")
def test_one_hot(runtime, dtype):
    check_one_hot(runtime, i32([2, 0, 3, 2]), 4, *sample((2,), dtype))


@OPS_807
@cases(
    "indices, depth, axis",
    {
        "scalar": (1, 3, -1),
        "first_axis": ([2, 0, 1], 3, 0),
        "middle_axis": ([[0, 3, 1], [2, 2, 0]], 4, 1),
        "last_axis": ([[0, 3, 1], [2, 2, 0]], 4, 2),
        "no_indices": ([], 3, -1),
        "no_depth": ([0, 1], 0, -1),
    },
)
@runs("OneHot")
def test_one_hot_shapes(runtime, indices, depth, axis):
    check_one_hot(runtime, i32(indices), depth, f32(5), f32(-np.inf), {"axis": axis})


@OPS_807
@runs("OneHot")
def test_one_hot_axis_is_last_by_default(runtime):
    check_one_hot(runtime, i32([[0, 3, 1], [2, 2, 0]]), 4, f32(1), f32(0))


@OPS_807
@each_dtype([UINT8, INT32, INT64], "index")
@runs("OneHot")
def test_one_hot_out_of_range(runtime, index):
    check_one_hot(runtime, edges(index), 7, f32(1), f32(0))


@Clause(
    "OPS-808",
    """OneHot is INVALID_ARGUMENT for a negative depth, an axis below -1 or beyond the result's last, or a
    depth, on_value or off_value that holds several values.""",
)
@cases(
    "depth, on, off, axis",
    {
        "negative_depth": (-1, 1, 0, -1),
        "axis_too_high": (2, 1, 0, 2),
        "axis_too_low": (2, 1, 0, -2),
        "several_depths": ([2, 2], 1, 0, -1),
        "several_on_values": (2, [1, 2], 0, -1),
        "several_off_values": (2, 1, [3, 4], -1),
    },
)
@runs("OneHot")
def test_one_hot_bad_arguments(runtime, depth, on, off, axis):
    runtime.refuses("OneHot", [i32([0, 1]), i32(depth), f32(on), f32(off)], {"axis": axis})


@Clause(
    "OPS-809",
    """A shape whose number of elements overflows 64 bits is INVALID_ARGUMENT or RESOURCE_EXHAUSTED in Fill,
    BroadcastTo and Reshape. It does not wrap around to a small one.""",
)
@cases("shape", {"wraps_to_zero": [2**32, 2**32], "wraps_to_one": [2**63 - 1, 2**63 - 1]})
@each("op", ["Fill", "BroadcastTo", "Reshape"])
def test_overflowing_shape(runtime, op, shape):
    inputs = [np.array(shape, INT64), f32(1)] if op == "Fill" else [f32(1), np.array(shape, INT64)]
    runtime.refuses(op, inputs, codes=[Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED])


@Clause("OPS-811", "Assert of a true scalar succeeds and has no outputs, whatever data goes with it.")
@cases("dtypes", {"one": [FLOAT32], "mixed": [BOOL, FLOAT32, INT32]})
@runs("Assert")
def test_assert_true(runtime, dtypes):
    runtime.check("Assert", [np.array(True), [sample((2, 3), dtype) for dtype in dtypes]], [])


@Clause(
    "OPS-812",
    """Assert of a false scalar is INVALID_ARGUMENT, with a message that shows the first `summarize` values
    of the data, three by default.""",
)
@cases("attrs", {"default": {}, "summarize": {"summarize": 5}})
@runs("Assert")
def test_assert_false(runtime, attrs):
    numbers = [40213, 51324, 62435, 73546, 84657][: attrs.get("summarize", 3)]
    caught = runtime.refuses(
        "Assert", [np.array(False), [i32(numbers)]], attrs, room=0, if_accepted=Severity.MAJOR
    )
    shown = all(str(number) in caught.message for number in numbers)
    expect(shown, expected=f"a message that shows {numbers}", got=caught.message, severity=Severity.MINOR)


@Clause("OPS-813", "Assert is INVALID_ARGUMENT for a condition that holds several values or none.")
@cases("condition", {"several": [True, True], "none": []})
@runs("Assert")
def test_assert_bad_condition(runtime, condition):
    runtime.refuses("Assert", [np.array(condition, BOOL), [f32(1)]], room=0)


@Clause("OPS-814", "NoOp succeeds, with no inputs and no outputs.")
@runs("NoOp")
def test_no_op(runtime):
    runtime.check("NoOp", [], [])
