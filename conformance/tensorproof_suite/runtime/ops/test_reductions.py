"""Reductions along axes."""

import math

import numpy as np

from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_op_and_dtype,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    BOOL,
    COMPLEX64,
    FLOAT32,
    FLOATS,
    INEXACT,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    UNSIGNED,
    f32,
    i32,
    limits,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.runtime import by_convention

FORMULAS = {
    "Sum": np.sum,
    "Prod": np.prod,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "All": np.all,
    "Any": np.any,
}
each_reduction = each("op", FORMULAS)
each_direction = cases("axis", {"outer": 0, "inner": 1})


def operand(op, shape):
    """Data whose reductions differ from each other along any axes."""
    if op in ("All", "Any"):
        rare = np.arange(math.prod(shape)).reshape(shape) % 11 == 7
        return np.asarray(rare if op == "Any" else ~rare)
    return sample(shape)


def check_reduction(runtime, op, x, axes, attrs=None, index=INT32):
    along = {"axis": tuple(np.ravel(axes).tolist()), "keepdims": (attrs or {}).get("keep_dims", False)}
    with np.errstate(all="ignore"):
        expected = narrow(FORMULAS[op](widen(x), **along), x.dtype)
        tolerance = CLOSE_ANY_ZERO if op == "Prod" else EXACT_ANY_ZERO
        if op in ("Sum", "Mean"):
            tolerance = CLOSE_ANY_ZERO.relative_to(FORMULAS[op](np.abs(widen(x)), **along))
    runtime.check(op, [x, np.array(axes, index)], expected, attrs, tolerance=tolerance)


@Clause(
    "OPS-411",
    f"""Sum adds along axes and keeps the dtype. Integers wrap around; floats are {WITHIN}, relative to the
    sum of the magnitudes.""",
)
@each_direction
@each_dtype(NUMBERS)
@sampled
@runs("Sum")
def test_sum(runtime, dtype, axis):
    check_reduction(runtime, "Sum", sample((9, 19), dtype), [axis])


@Clause(
    "OPS-412", f"Prod multiplies along axes and keeps the dtype. Integers wrap around; floats are {WITHIN}."
)
@each_direction
@each_dtype(NUMBERS)
@sampled
@runs("Prod")
def test_prod(runtime, dtype, axis):
    check_reduction(runtime, "Prod", sample((4, 5), dtype), [axis])


@Clause("OPS-413", f"Mean of floats averages along axes, {WITHIN}, relative to the mean of the magnitudes.")
@each_direction
@each_dtype(INEXACT)
@sampled
@runs("Mean")
def test_mean(runtime, dtype, axis):
    check_reduction(runtime, "Mean", sample((9, 19), dtype), [axis])


OPS_414 = Clause(
    "OPS-414",
    """Mean of integers keeps the dtype and rounds towards zero. It is exact while the sum fits in 64 bits,
    even if that overflows the dtype.""",
)


@OPS_414
@each_dtype(INTEGERS)
@runs("Mean")
def test_integer_mean(runtime, dtype):
    rows, means = [[1, 2, 5], [7, 7, 7]], [2, 7]
    if dtype in SIGNED:
        rows, means = [*rows, [-1, -2, -5], [-9, 3, 4]], [*means, -2, 0]
    with by_convention():
        runtime.check("Mean", [np.array(rows, dtype), i32([1])], np.array(means, dtype))


@OPS_414
@each_dtype(INTEGERS)
@runs("Mean")
def test_integer_mean_of_large_values(runtime, dtype):
    large = min(limits(dtype).max, 2**61 + 3)
    with by_convention():
        runtime.check("Mean", [np.array([large, large - 4], dtype), i32([0])], np.array(large - 2, dtype))


def extremes(dtype):
    """A sample with one row below zero and one above, which a start from 0 would get wrong."""
    x = sample((9, 19), dtype)
    if dtype not in UNSIGNED:
        x[2], x[:, 3], x[5], x[:, 7] = -1 - abs(x[2] // 2), -2, 1 + abs(x[5] // 2), 2
        x[2, 7], x[5, 3] = -3, 3
    return x


OPS_415 = Clause("OPS-415", "Max gives the greatest value along axes.")
OPS_416 = Clause("OPS-416", "Min gives the least value along axes.")


@OPS_415
@each_direction
@each_dtype(REALS)
@sampled
@runs("Max")
def test_max(runtime, dtype, axis):
    check_reduction(runtime, "Max", extremes(dtype), [axis])


@OPS_415
@each_direction
@each_dtype(SIGNED + FLOATS)
@sampled
@runs("Max")
def test_max_below_zero(runtime, dtype, axis):
    check_reduction(runtime, "Max", narrow(whole_numbers((5, 7)) - 9, dtype), [axis])


@OPS_416
@each_direction
@each_dtype(REALS)
@sampled
@runs("Min")
def test_min_above_zero(runtime, dtype, axis):
    check_reduction(runtime, "Min", narrow(whole_numbers((5, 7)) + 9, dtype), [axis])


@OPS_416
@each_direction
@each_dtype(REALS)
@sampled
@runs("Min")
def test_min(runtime, dtype, axis):
    check_reduction(runtime, "Min", extremes(dtype), [axis])


@Clause("OPS-417", "All is true where every value along the axes is.")
@each_direction
@runs("All")
def test_all(runtime, axis):
    check_reduction(runtime, "All", np.triu(np.ones((9, 19), BOOL), -1), [axis])


@Clause("OPS-418", "Any is true where some value along the axes is.")
@each_direction
@runs("Any")
def test_any(runtime, axis):
    check_reduction(runtime, "Any", np.tril(np.ones((9, 19), BOOL), -2), [axis])


OPS_419 = Clause(
    "OPS-419",
    """A reduction's axes are an int32 or int64 scalar or vector, in any order; negative ones count from the
    end, and none leaves the input as it is. Reduced axes go, or stay with length 1 if keep_dims is true.""",
)


@OPS_419
@cases("attrs", {"default": {}, "keep_dims": {"keep_dims": True}})
@cases(
    "shape, axes",
    {
        "scalar_axis": ((2, 3, 4), 1),
        "negative": ((2, 3, 4), [-1]),
        "most_negative": ((2, 3, 4), [-3]),
        "apart": ((2, 3, 4), [2, 0]),
        "every": ((2, 3, 2), [0, -1, 1]),
        "none": ((2, 3, 4), []),
        "of_scalar": ((), []),
        "length_one": ((3, 1, 4), [1]),
        "alternating": ((2, 3, 2, 3, 2), [1, 3]),
        "other_axis_empty": ((0, 3), [1]),
    },
)
@each_reduction
@sampled
def test_axes(runtime, op, shape, axes, attrs):
    with by_convention(axes == []):
        check_reduction(runtime, op, operand(op, shape), axes, attrs)


@OPS_419
@each_reduction
def test_int64_axes(runtime, op):
    check_reduction(runtime, op, operand(op, (2, 3, 4)), [0, -1], index=INT64)


@OPS_419
@each_reduction
def test_axes_in_turn(runtime, op):
    """The axes are data: calls that agree in every dtype and shape may still differ in them."""
    for axis in (0, 2, 1):
        check_reduction(runtime, op, operand(op, (2, 3, 4)), [axis])


@Clause("OPS-420", "A reduction is INVALID_ARGUMENT for an axis that is out of range or given twice.")
@cases(
    "shape, axes",
    {
        "too_high": ((2, 3), [2]),
        "too_low": ((2, 3), [-3]),
        "of_scalar": ((), [0]),
        "twice": ((2, 3), [1, 1]),
        "twice_by_sign": ((2, 3), [1, -1]),
    },
)
@each_reduction
@sampled
def test_bad_axes(runtime, op, shape, axes):
    runtime.refuses(op, [operand(op, shape), i32(axes)])


@Clause(
    "OPS-421",
    """Reducing an empty axis gives the neutral value: 0 for Sum, 1 for Prod, true for All, false for Any, and
    for Max and Min the least and the greatest value, infinite for floats. Mean of floats gives NaN.""",
)
@each_op_and_dtype(
    {
        "Sum": [INT32, FLOAT32, COMPLEX64],
        "Prod": [INT32, FLOAT32, COMPLEX64],
        "Mean": FLOATS,
        "Max": REALS,
        "Min": REALS,
        "All": [BOOL],
        "Any": [BOOL],
    }
)
@sampled
def test_empty_axis(runtime, op, dtype):
    low, high = (limits(dtype).min, limits(dtype).max) if dtype in INTEGERS else (-np.inf, np.inf)
    neutral = {"Sum": 0, "Prod": 1, "Mean": np.nan, "Max": low, "Min": high, "All": True, "Any": False}[op]
    expected = np.full(2, neutral, dtype)
    with by_convention(op in ("Max", "Min")):
        runtime.check(op, [np.zeros((2, 0), dtype), i32([1])], expected, tolerance=EXACT_ANY_ZERO)


each_numeric_reduction = each_op_and_dtype(dict.fromkeys(["Sum", "Prod", "Mean", "Max", "Min"], FLOATS))


@Clause("OPS-422", "Sum, Prod, Mean, Max and Min are NaN if any value along the axes is, wherever it stands.")
@each_direction
@each_numeric_reduction
@sampled
def test_nan_spreads(runtime, op, dtype, axis):
    x = np.ones((38, 38), dtype)
    np.fill_diagonal(x[1:, 1:], np.nan)
    check_reduction(runtime, op, x, [axis])


@Clause(
    "OPS-423",
    """Sum, Prod, Mean, Max and Min treat infinities as IEEE 754 does: opposite ones add up to NaN, one times
    0 is NaN, and the greatest of only minus infinities is minus infinity.""",
)
@each_numeric_reduction
@sampled
def test_infinities(runtime, op, dtype):
    rows = [[np.inf, 2], [2, -np.inf], [np.inf, -np.inf], [0, np.inf], [-np.inf] * 2, [np.inf] * 2]
    check_reduction(runtime, op, narrow(rows, dtype), [1])


OPS_424 = Clause("OPS-424", "A reduction counts each value once in a tensor large enough to be split up.")


@OPS_424
@cases("axes", {"outer": [0], "inner": [1], "both": [0, 1]})
@each("op", ["Sum", "Max", "Min"])
def test_large_reduction(runtime, op, axes):
    x = whole_numbers((257, 389)) if op == "Sum" else sample((257, 389))
    runtime.check(op, [x, i32(axes)], f32(FORMULAS[op](x, tuple(axes))), tolerance=EXACT_ANY_ZERO)


@OPS_424
@runs("Mean")
def test_large_mean(runtime):
    # The values rise, so that a short last part shows if it counts for as much as the others.
    x = f32(np.arange(257 * 389) // 4000).reshape(257, 389)
    check_reduction(runtime, "Mean", x, [0, 1])


@OPS_424
@each("op", ["Prod", "All", "Any"])
def test_one_value_decides_a_large_reduction(runtime, op):
    usual, decisive = {"Prod": f32([1, -2]), "All": [True, False], "Any": [False, True]}[op]
    x = np.full((4, 25013), usual)
    x[[0, 1, 2], [0, 12345, -1]] = decisive
    check_reduction(runtime, op, x, [1])
