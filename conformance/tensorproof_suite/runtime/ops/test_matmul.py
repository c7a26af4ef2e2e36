"""Matrix products."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    COMPLEX,
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INEXACT,
    INT32,
    narrow,
    widen,
)

DTYPES = INDICES + INEXACT
FLAGS = {"neither": (False, False), "left": (True, False), "right": (False, True), "both": (True, True)}
ACCURACY = (
    f"Integers are exact and wrap around; floats are {WITHIN}, relative to the product of the magnitudes."
)

OPS_401 = Clause(
    "OPS-401", f"MatMul is the product of two matrices; an empty inner axis gives zeros. {ACCURACY}"
)
OPS_404 = Clause(
    "OPS-404",
    f"BatchMatMulV2 multiplies the matrices in the last two axes, and broadcasts the other axes. {ACCURACY}",
)


def check_product(runtime, op, a, b, inputs=None, attrs=None):
    """The op, given `inputs` in place of `a` and `b` if there are any, yields a @ b."""
    a, b, dtype, inputs = widen(a), widen(b), a.dtype, inputs or [a, b]
    tolerance = CLOSE_ANY_ZERO.relative_to(np.abs(a) @ np.abs(b))
    runtime.check(op, inputs, narrow(a @ b, dtype), attrs, tolerance=tolerance)


@OPS_401
@cases(
    "rows, inner, columns",
    {
        "square": (3, 3, 3),
        "oblong": (2, 5, 3),
        "dot": (1, 7, 1),
        "outer": (4, 1, 3),
        "times_column": (5, 6, 1),
        "blocks": (35, 11, 19),
        "no_rows": (0, 3, 2),
        "no_columns": (2, 3, 0),
        "empty_inner": (2, 0, 3),
    },
)
@each_dtype(DTYPES)
@sampled
@runs("MatMul")
def test_matmul(runtime, dtype, rows, inner, columns):
    check_product(runtime, "MatMul", sample((rows, inner), dtype), sample((inner, columns), dtype, seed=1))


@OPS_401
@each_dtype([INT32, FLOAT32, FLOAT64, COMPLEX64])
@runs("MatMul")
def test_large_matmul(runtime, dtype):
    a, b = whole_numbers((131, 259), dtype), whole_numbers((259, 67), dtype, seed=1)
    check_product(runtime, "MatMul", a, b)


@Clause("OPS-402", "MatMul's transpose_a and transpose_b transpose that input first, without conjugating it.")
@cases("flags", FLAGS)
@cases("sizes", {"square": (3, 3, 3), "oblong": (2, 5, 3)})
@each_dtype([INT32, FLOAT32, COMPLEX64])
@sampled
@runs("MatMul")
def test_matmul_transposed(runtime, dtype, sizes, flags):
    a, b = sample(sizes[:2], dtype), sample(sizes[1:], dtype, seed=1)
    inputs = [x.T if flag else x for x, flag in zip([a, b], flags, strict=True)]
    check_product(runtime, "MatMul", a, b, inputs, {"transpose_a": flags[0], "transpose_b": flags[1]})


@Clause("OPS-403", "MatMul is INVALID_ARGUMENT unless both inputs are matrices whose inner lengths agree.")
@cases(
    "left, right, attrs",
    {
        "inner_lengths": ((2, 3), (2, 3), {}),
        "inner_length_one": ((2, 1), (3, 2), {}),
        "inner_length_zero": ((2, 0), (3, 2), {}),
        "once_transposed": ((2, 3), (3, 4), {"transpose_a": True}),
        "scalars": ((), (), {}),
        "vector_left": ((3,), (3, 2), {}),
        "vector_right": ((2, 3), (3,), {}),
        "rank3": ((2, 2, 2), (2, 2, 2), {}),
    },
)
@runs("MatMul")
def test_matmul_bad_shapes(runtime, left, right, attrs):
    runtime.refuses("MatMul", [sample(left), sample(right)], attrs)


@OPS_404
@each_dtype(DTYPES)
@runs("BatchMatMulV2")
def test_batch_matmul(runtime, dtype):
    check_product(runtime, "BatchMatMulV2", sample((3, 2, 5), dtype), sample((3, 5, 4), dtype, seed=1))


@OPS_404
@cases(
    "left, right",
    {
        "no_batch": ((2, 3), (3, 4)),
        "two_batch_axes": ((2, 3, 2, 4), (2, 3, 4, 5)),
        "matrix_left": ((2, 3), (4, 3, 2)),
        "matrix_right": ((4, 2, 3), (3, 2)),
        "both_stretched": ((2, 1, 2, 3), (3, 3, 4)),
        "empty_batch": ((0, 2, 3), (1, 3, 4)),
        "empty_inner": ((2, 3, 0), (2, 0, 4)),
    },
)
@runs("BatchMatMulV2")
def test_batch_matmul_shapes(runtime, left, right):
    check_product(runtime, "BatchMatMulV2", sample(left), sample(right, seed=1))


@Clause("OPS-405", "BatchMatMulV2's adj_x and adj_y transpose and conjugate that input's matrices first.")
@cases("flags", FLAGS)
@each_dtype([INT32, FLOAT32, *COMPLEX])
@sampled
@runs("BatchMatMulV2")
def test_batch_matmul_adjoint(runtime, dtype, flags):
    a, b = sample((2, 3, 5), dtype), sample((2, 5, 4), dtype, seed=1)
    inputs = [x.mT.conj() if flag else x for x, flag in zip([a, b], flags, strict=True)]
    check_product(runtime, "BatchMatMulV2", a, b, inputs, {"adj_x": flags[0], "adj_y": flags[1]})


@Clause(
    "OPS-406",
    """BatchMatMulV2 is INVALID_ARGUMENT for an input of rank below 2, inner lengths that differ, or batch
    axes that do not broadcast.""",
)
@cases(
    "left, right",
    {
        "vector_left": ((3,), (2, 3, 2)),
        "vector_right": ((2, 2, 3), (3,)),
        "inner_lengths": ((2, 2, 3), (2, 2, 3)),
        "batch_lengths": ((2, 2, 3), (3, 3, 2)),
    },
)
@runs("BatchMatMulV2")
def test_batch_matmul_bad_shapes(runtime, left, right):
    runtime.refuses("BatchMatMulV2", [sample(left), sample(right)])


@Clause("OPS-407", "A matrix product skips no term: NaN spreads along its row, and infinity times 0 is NaN.")
@each_dtype(FLOATS)
@each("op", ["MatMul", "BatchMatMulV2"])
def test_products_of_non_finite_values(runtime, op, dtype):
    a, b = [[np.nan, 1], [np.inf, 1], [2, 3]], [[0, -1], [1, 2]]
    expected = [[np.nan, np.nan], [np.nan, -np.inf], [3, 4]]
    runtime.check(op, [narrow(a, dtype), narrow(b, dtype)], narrow(expected, dtype))
