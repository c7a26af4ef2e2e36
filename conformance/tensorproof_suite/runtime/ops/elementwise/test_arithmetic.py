"""Element-wise arithmetic. The formulas and operands are in `_support.elementwise`."""

import numpy as np

from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.compare import CLOSE, WITHIN
from tensorproof_suite.runtime._support.data import matrix, sample
from tensorproof_suite.runtime._support.dtypes import (
    COMPLEX,
    INTEGERS,
    NUMBERS,
    SIGNED,
    limits,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.elementwise import (
    check_complex_division,
    check_complex_extremes,
    kernel_cases,
)


@Clause(
    "OPS-101",
    """AddV2 is x + y. Integers wrap around; floats are correctly rounded, with IEEE 754's NaNs,
    infinities and signed zeros.""",
)
@kernel_cases("AddV2")
@sampled
def test_add(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-102",
    """Sub is x - y. Integers wrap around; floats are correctly rounded, with IEEE 754's NaNs, infinities
    and signed zeros.""",
)
@kernel_cases("Sub")
@sampled
def test_sub(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-103",
    """Mul is x * y. Integers wrap around; floats are correctly rounded, with IEEE 754's NaNs, infinities
    and signed zeros; complex products are within 16 machine epsilons.""",
)
@kernel_cases("Mul")
@sampled
def test_mul(runtime, case):
    case.check(runtime)


OPS_104 = Clause(
    "OPS-104",
    """Div is x / y. Integers round towards zero, so -7 / 2 is -3; floats are correctly rounded, with IEEE
    754's NaNs, infinities and signed zeros; complex quotients are within 16 machine epsilons.""",
)


@OPS_104
@kernel_cases("Div")
@sampled
def test_div(runtime, case):
    case.check(runtime)


@OPS_104
@each_dtype(COMPLEX)
@runs("Div")
def test_div_of_complex_extremes(runtime, dtype):
    check_complex_extremes(runtime, "Div", dtype)


@OPS_104
@each_dtype(COMPLEX)
@runs("Div")
def test_div_of_large_and_small_complex_numbers(runtime, dtype):
    check_complex_division(runtime, "Div", dtype)


OPS_105 = Clause(
    "OPS-105",
    """RealDiv is x / y: floats are correctly rounded, with IEEE 754's NaNs, infinities and signed zeros;
    complex quotients are within 16 machine epsilons.""",
)


@OPS_105
@kernel_cases("RealDiv")
@sampled
def test_real_div(runtime, case):
    case.check(runtime)


@OPS_105
@each_dtype(COMPLEX)
@runs("RealDiv")
def test_real_div_of_complex_extremes(runtime, dtype):
    check_complex_extremes(runtime, "RealDiv", dtype)


@OPS_105
@each_dtype(COMPLEX)
@runs("RealDiv")
def test_real_div_of_large_and_small_complex_numbers(runtime, dtype):
    check_complex_division(runtime, "RealDiv", dtype)


@Clause(
    "OPS-106",
    """FloorDiv is x / y rounded down, so -7 over 2 is -4. A float over zero is an infinity, or NaN if it
    is zero itself; NaN gives NaN.""",
)
@kernel_cases("FloorDiv")
@sampled
def test_floor_div(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-107",
    """FloorMod is the remainder of flooring division, correctly rounded, and has the sign of y unless it
    is zero: -7 mod 2 is 1. A float mod zero, and an infinity mod anything, is NaN. A finite x
    mod an infinity is x, or that infinity if their signs differ.""",
)
@kernel_cases("FloorMod")
@sampled
def test_floor_mod(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-108",
    f"""Pow is x to the power y. Integers are exact and wrap around. Floats have the special cases of C's
    pow, and are {WITHIN}.""",
)
@kernel_cases("Pow")
@sampled
def test_pow(runtime, case):
    case.check(runtime)


@Clause("OPS-109", "Maximum is the greater of x and y, and NaN if either is NaN.")
@kernel_cases("Maximum")
@sampled
def test_maximum(runtime, case):
    case.check(runtime)


@Clause("OPS-110", "Minimum is the lesser of x and y, and NaN if either is NaN.")
@kernel_cases("Minimum")
@sampled
def test_minimum(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-111",
    f"SquaredDifference is x - y times its conjugate. Integers wrap around; floats are {WITHIN}.",
)
@kernel_cases("SquaredDifference")
@sampled
def test_squared_difference(runtime, case):
    case.check(runtime)


@Clause("OPS-112", "Neg is -x. It flips the sign of a real zero, and leaves the least integer as it is.")
@kernel_cases("Neg")
@sampled
def test_neg(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-113",
    "Abs is the magnitude of x. It clears the sign of a zero, and leaves the least integer as it is.",
)
@kernel_cases("Abs")
@sampled
def test_abs(runtime, case):
    case.check(runtime)


OPS_114 = Clause(
    "OPS-114",
    """Sign is -1, 0 or 1, and NaN for NaN. For a complex x other than 0 it is x / |x|, within 16 machine
    epsilons.""",
)


@OPS_114
@kernel_cases("Sign")
@sampled
def test_sign(runtime, case):
    case.check(runtime)


@OPS_114
@each_dtype(COMPLEX)
@runs("Sign")
def test_sign_of_complex_extremes(runtime, dtype):
    check_complex_extremes(runtime, "Sign", dtype)


@Clause(
    "OPS-115",
    """Square is x * x. Integers wrap around; floats are correctly rounded, with IEEE 754's NaNs,
    infinities and signed zeros; complex squares are within 16 machine epsilons.""",
)
@kernel_cases("Square")
@sampled
def test_square(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-116",
    f"Reciprocal is 1 / x, {WITHIN}. Real zeros and infinities turn into each other and keep their sign.",
)
@kernel_cases("Reciprocal")
@sampled
def test_reciprocal(runtime, case):
    case.check(runtime)


DIVISIONS = ["Div", "FloorDiv", "FloorMod"]


@Clause("OPS-117", "Div, FloorDiv and FloorMod of integers are INVALID_ARGUMENT if any divisor is zero.")
@each_dtype(INTEGERS)
@each("op", DIVISIONS)
@sampled
def test_integer_division_by_zero(runtime, op, dtype):
    runtime.refuses(op, [np.array([6, 7, 8], dtype), np.array([3, 0, 2], dtype)])


@Clause(
    "OPS-118",
    """Dividing the least integer by -1 does not trap: Div and FloorDiv wrap around to the least integer, and
    FloorMod gives 0.""",
)
@each_dtype(SIGNED)
@each("op", DIVISIONS)
@sampled
def test_least_integer_over_minus_one(runtime, op, dtype):
    least = limits(dtype).min
    expected = [0, 0] if op == "FloorMod" else [least, -6]
    runtime.check(op, [np.array([least, 6], dtype), np.array([-1, -1], dtype)], np.array(expected, dtype))


OPS_119 = Clause("OPS-119", "Pow of integers is INVALID_ARGUMENT if any exponent is negative.")


@OPS_119
@cases(
    "base, exponent",
    {"scalars": ((), ()), "single": ((1,), (1,)), "one_exponent": ((1, 3), ()), "outer": ((3, 1), (2,))},
)
@runs("Pow")
def test_negative_power_of_any_shape(runtime, base, exponent):
    runtime.refuses("Pow", [np.full(base, 2, np.int32), np.full(exponent, -1, np.int32)])


@OPS_119
@each_dtype(SIGNED)
@runs("Pow")
def test_negative_integer_power(runtime, dtype):
    runtime.refuses("Pow", [np.array([2, 3, 4], dtype), np.array([2, -1, 0], dtype)])


OPS_120 = Clause(
    "OPS-120",
    f"""AddN adds a list of one or more tensors of one shape. Integers wrap around; floats are {WITHIN},
    relative to the sum of the magnitudes.""",
)


def check_add_n(runtime, terms):
    stacked = widen(np.stack(terms))
    expected = narrow(stacked.sum(axis=0), terms[0].dtype)
    runtime.check("AddN", [terms], expected, tolerance=CLOSE.relative_to(np.abs(stacked).sum(axis=0)))


@OPS_120
@each_dtype(NUMBERS)
@sampled
@runs("AddN")
def test_add_n(runtime, dtype):
    check_add_n(runtime, [sample((5, 13), dtype, seed=seed) for seed in range(3)])


@OPS_120
@each_shape
@runs("AddN")
def test_add_n_shapes(runtime, shape):
    check_add_n(runtime, [sample(shape, seed=seed) for seed in range(3)])


@OPS_120
@cases("count", {str(count): count for count in (1, 2, 7, 8, 9, 10, 17)})
@runs("AddN")
def test_add_n_counts(runtime, count):
    check_add_n(runtime, [sample((5,), seed=seed) for seed in range(count)])


@OPS_120
@runs("AddN")
def test_add_n_of_one_tensor_thrice(runtime):
    x = runtime.upload(matrix())
    runtime.check("AddN", [[x, x, x]], 3 * matrix())


@Clause("OPS-121", "AddN does not broadcast: terms of different shapes are INVALID_ARGUMENT.")
@cases("shape", {"scalar": (), "row": (1, 3), "vector": (3,), "transposed": (3, 2)})
@runs("AddN")
def test_add_n_of_different_shapes(runtime, shape):
    runtime.refuses("AddN", [[sample((2, 3)), sample((2, 3)), sample(shape)]])
