"""Element-wise comparison, logic and classification."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, sampled
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.elementwise import kernel_cases


@Clause("OPS-201", "Equal is x == y, as a bool. A comparison with NaN is false, and the two zeros are equal.")
@kernel_cases("Equal")
@sampled
def test_equal(runtime, case):
    case.check(runtime)


@Clause("OPS-202", "NotEqual is x != y, as a bool. NaN differs from everything, and the two zeros are equal.")
@kernel_cases("NotEqual")
@sampled
def test_not_equal(runtime, case):
    case.check(runtime)


@Clause("OPS-203", "Less is x < y, as a bool. A comparison with NaN is false, and the two zeros are equal.")
@kernel_cases("Less")
@sampled
def test_less(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-204",
    "LessEqual is x <= y, as a bool. A comparison with NaN is false, and the two zeros are equal.",
)
@kernel_cases("LessEqual")
@sampled
def test_less_equal(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-205",
    "Greater is x > y, as a bool. A comparison with NaN is false, and the two zeros are equal.",
)
@kernel_cases("Greater")
@sampled
def test_greater(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-206",
    "GreaterEqual is x >= y, as a bool. A comparison with NaN is false, and the two zeros are equal.",
)
@kernel_cases("GreaterEqual")
@sampled
def test_greater_equal(runtime, case):
    case.check(runtime)


@Clause("OPS-207", "LogicalAnd is true where both inputs are.")
@kernel_cases("LogicalAnd")
def test_logical_and(runtime, case):
    case.check(runtime)


@Clause("OPS-208", "LogicalOr is true where either input is.")
@kernel_cases("LogicalOr")
def test_logical_or(runtime, case):
    case.check(runtime)


@Clause("OPS-209", "LogicalNot is true where its input is false.")
@kernel_cases("LogicalNot")
def test_logical_not(runtime, case):
    case.check(runtime)


@Clause("OPS-210", "IsNan is true for NaN and for nothing else.")
@kernel_cases("IsNan")
@sampled
def test_is_nan(runtime, case):
    case.check(runtime)


@Clause("OPS-211", "IsInf is true for the two infinities and for nothing else.")
@kernel_cases("IsInf")
@sampled
def test_is_inf(runtime, case):
    case.check(runtime)


@Clause("OPS-212", "IsFinite is true for everything but NaN and the two infinities.")
@kernel_cases("IsFinite")
@sampled
def test_is_finite(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-213",
    """With incompatible_shape_error false, shapes that do not broadcast make Equal a scalar false and
    NotEqual a scalar true. Shapes that do are compared as usual.""",
)
@cases("size", {"compatible": 1, "incompatible": 3})
@each("op", ["Equal", "NotEqual"])
def test_equality_without_shape_error(runtime, op, size):
    equal = np.array([True, False] if size == 1 else False)
    expected = equal if op == "Equal" else ~equal
    runtime.check(op, [f32([1, 2]), f32([1] * size)], expected, {"incompatible_shape_error": False})
