"""Choosing between two tensors."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, BOOL, FLOAT32

OPS_511 = Clause(
    "OPS-511",
    """Select takes its second input where the condition is true and its third elsewhere; what it does not
    take, NaN included, has no effect. The condition has their shape, is a scalar, or is a vector that picks
    rows.""",
)
OPS_513 = Clause(
    "OPS-513",
    """SelectV2 takes its second input where the condition is true and its third elsewhere, broadcasting all
    three; what it does not take, NaN included, has no effect.""",
)


def operands(condition, chosen, other, dtype=FLOAT32):
    return [sample(condition, BOOL), mixed_sample(chosen, dtype), mixed_sample(other, dtype, seed=1)]


@OPS_511
@each_dtype(ALL)
@sampled
@runs("Select")
def test_select(runtime, dtype):
    inputs = operands(*[(5, 13)] * 3, dtype)
    runtime.check("Select", inputs, np.where(*inputs))


@OPS_511
@cases(
    "condition, shape",
    {
        "scalars": ((), ()),
        "vectors": ((5,), (5,)),
        "rows_of_square": ((4,), (4, 4)),
        "rows_of_rank3": ((3,), (3, 2, 4)),
        "empty": ((0, 3), (0, 3)),
        "large": ((257, 389), (257, 389)),
    },
)
@runs("Select")
def test_select_shapes(runtime, condition, shape):
    mask, chosen, other = inputs = operands(condition, shape, shape)
    rows = mask.reshape(condition + (1,) * (len(shape) - len(condition)))
    runtime.check("Select", inputs, np.where(rows, chosen, other))


@OPS_511
@cases("condition", {"true": True, "false": False})
@runs("Select")
def test_select_by_scalar(runtime, condition):
    chosen, other = sample((2, 3)), sample((2, 3), seed=1)
    runtime.check("Select", [np.array(condition), chosen, other], chosen if condition else other)


@Clause(
    "OPS-512",
    """Select does not broadcast. It is INVALID_ARGUMENT if its branches differ in shape, or if the condition
    is not of that shape, a scalar, or a vector as long as their first axis.""",
)
@cases(
    "shapes",
    {
        "branches": ((2, 3), (2, 3), (3, 2)),
        "scalar_branch": ((2, 3), (2, 3), ()),
        "branches_under_scalar": ((), (2, 3), (3,)),
        "columns": ((3,), (2, 3), (2, 3)),
        "stretched_condition": ((2, 1), (2, 3), (2, 3)),
    },
)
@runs("Select")
def test_select_bad_shapes(runtime, shapes):
    runtime.refuses("Select", operands(*shapes))


@OPS_513
@each_dtype(ALL)
@sampled
@runs("SelectV2")
def test_select_v2(runtime, dtype):
    inputs = operands(*[(5, 13)] * 3, dtype)
    runtime.check("SelectV2", inputs, np.where(*inputs))


@OPS_513
@cases(
    "shapes",
    {
        "scalars": ((), (), ()),
        "scalar_condition": ((), (3,), (2, 3)),
        "scalar_branches": ((2, 3), (), ()),
        "columns_of_square": ((4,), (4, 4), (4, 4)),
        "all_stretched": ((2, 1, 1), (3, 1), (4,)),
        "empty": ((0, 1), (3,), ()),
        "large": ((257, 389), (389,), (257, 1)),
    },
)
@runs("SelectV2")
def test_select_v2_shapes(runtime, shapes):
    inputs = operands(*shapes)
    runtime.check("SelectV2", inputs, np.where(*inputs))


@Clause("OPS-514", "SelectV2 is INVALID_ARGUMENT if its three shapes do not broadcast together.")
@cases("shapes", {"branches": ((), (2, 3), (3, 2)), "rows": ((2,), (2, 3), (2, 3))})
@runs("SelectV2")
def test_select_v2_bad_shapes(runtime, shapes):
    runtime.refuses("SelectV2", operands(*shapes))
