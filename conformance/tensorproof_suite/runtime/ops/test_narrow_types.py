"""Results that fit their dtype, though a sum or a counter on the way to them does not."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs
from tensorproof_suite.runtime._support.compare import CLOSE, WITHIN
from tensorproof_suite.runtime._support.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UINT8,
    f32,
    i32,
    limits,
    narrow,
)


@Clause("OPS-926", f"Mean of float16 is {WITHIN} even if the sum or the count is too large for a float16.")
@cases("value, count", {"large_values": (49152, 4), "many_values": (0.5, 70000)})
@runs("Mean")
def test_mean_of_halves(runtime, value, count):
    x = np.full(count, value, FLOAT16)

    runtime.check("Mean", [x, i32([0])], x[0], tolerance=CLOSE)


OPS_927 = Clause(
    "OPS-927",
    """Range of a 16-bit float is exact wherever the dtype holds every element, even if it cannot hold their
    number or limit - start.""",
)


@OPS_927
@cases(
    "dtype, bounds",
    {
        "float16-many": (FLOAT16, (-2048, 2047, 1)),
        "float16-wide": (FLOAT16, (-49152, 49152, 16384)),
        "bfloat16-many": (BFLOAT16, (-256, 255, 1)),
    },
)
@runs("Range")
def test_range_of_halves(runtime, dtype, bounds):
    runtime.check("Range", [narrow(bound, dtype) for bound in bounds], narrow(np.arange(*bounds), dtype))


@Clause("OPS-928", "OneHot's depth may exceed the greatest value of its indices' dtype.")
@runs("OneHot")
def test_one_hot_deeper_than_its_indices(runtime):
    indices = np.array([0, 44, 255], UINT8)

    runtime.check("OneHot", [indices, i32(300), f32(1), f32(0)], f32(np.eye(300)[indices]))


@Clause(
    "OPS-929",
    f"Mean of the other floats too is {WITHIN} even if the sum is too large for the dtype.",
    convention=True,
)
@each_dtype([BFLOAT16, FLOAT32, FLOAT64])
@runs("Mean")
def test_mean_of_huge_floats(runtime, dtype):
    huge = 2.0 ** (limits(dtype).maxexp - 1)
    x = narrow([[1.75 * huge, 1.25 * huge] * 2, [1, 2, 3, 6]], dtype)

    runtime.check("Mean", [x, i32([1])], narrow([1.5 * huge, 3], dtype), tolerance=CLOSE)
