"""The index of the greatest or least value."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import edges, sample
from tensorproof_suite.runtime._support.dtypes import BOOL, FLOATS, INDICES, INT32, INT64, REALS, i32, widen
from tensorproof_suite.runtime._support.runtime import by_convention

OPS_431 = Clause(
    "OPS-431", "ArgMax gives the int64 index of the greatest value on an axis, the first at a tie."
)
OPS_432 = Clause("OPS-432", "ArgMin gives the int64 index of the least value on an axis, the first at a tie.")
SEARCHES = {"ArgMax": np.argmax, "ArgMin": np.argmin}
each_search = each("op", SEARCHES)


def with_ties(dtype):
    """Each row holds its extremes several times. Neighbouring integers at the limits are among them."""
    values = edges(dtype)[1:] if dtype in FLOATS else edges(dtype)
    return values[np.random.RandomState(0).randint(len(values), size=(19, 41))]


each_search_data = cases("make", {"typical": lambda dtype: sample((9, 19), dtype), "ties": with_ties})


def check_search(runtime, op, x, axis, index=INT32, attrs=None):
    expected = np.array(SEARCHES[op](widen(x), axis), (attrs or {}).get("output_type", INT64))
    with by_convention(x.dtype == BOOL):
        runtime.check(op, [x, np.array(axis, index)], expected, attrs)


@OPS_431
@each_search_data
@each_dtype([BOOL, *REALS])
@sampled
@runs("ArgMax")
def test_arg_max(runtime, dtype, make):
    check_search(runtime, "ArgMax", make(dtype), 1)


@OPS_432
@each_search_data
@each_dtype([BOOL, *REALS])
@sampled
@runs("ArgMin")
def test_arg_min(runtime, dtype, make):
    check_search(runtime, "ArgMin", make(dtype), 1)


def long_rows(extreme):
    """Long enough to be split up. The extreme is at the start, at the end, and in two parts at once."""
    x = sample((3, 70001))
    x[[0, 1, 2, 2], [0, -1, 40000, 69000]] = extreme
    return x


@OPS_431
@runs("ArgMax")
def test_large_arg_max(runtime):
    check_search(runtime, "ArgMax", long_rows(9), 1)


@OPS_432
@runs("ArgMin")
def test_large_arg_min(runtime):
    check_search(runtime, "ArgMin", long_rows(-9), 1)


OPS_433 = Clause(
    "OPS-433",
    """ArgMax and ArgMin drop the axis that an int32 or int64 scalar names, counted from the end if negative.
    output_type makes the indices int32 or int64.""",
)


@OPS_433
@cases(
    "shape, axis",
    {
        "vector": ((7,), 0),
        "first": ((4, 3, 5), 0),
        "middle": ((4, 3, 5), 1),
        "negative": ((4, 3, 5), -1),
        "most_negative": ((4, 3, 5), -3),
        "length_one": ((3, 1), 1),
        "other_axis_empty": ((0, 3), 1),
    },
)
@each_search
@sampled
def test_search_axis(runtime, op, shape, axis):
    check_search(runtime, op, sample(shape), axis)


@OPS_433
@each_dtype(INDICES, "output")
@each_dtype(INDICES, "index")
@each_search
def test_search_index_types(runtime, op, index, output):
    check_search(runtime, op, sample((3, 5)), 1, index, {"output_type": output})


@Clause("OPS-434", "ArgMax and ArgMin are INVALID_ARGUMENT for an axis that is out of range or empty.")
@cases(
    "shape, axis",
    {"too_high": ((2, 3), 2), "too_low": ((2, 3), -3), "of_scalar": ((), 0), "empty": ((2, 0), 1)},
)
@each_search
def test_search_bad_axis(runtime, op, shape, axis):
    runtime.refuses(op, [sample(shape), i32(axis)])
