"""Conversion between dtypes."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, each_shape, runs, sampled
from tensorproof_suite.runtime._support.data import edges, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INEXACT,
    INT32,
    INT64,
    INTEGERS,
    REALS,
    SIGNED,
    limits,
    narrow,
    widen,
)


def pairs(sources, targets, keep=lambda source, target: True):
    by_id = {f"{s.name}-{t.name}": (s, t) for s in sources for t in targets if keep(s, t)}
    return cases("source, target", by_id)


def check_cast(runtime, x, expected):
    runtime.check("Cast", [x], expected, {"DstT": expected.dtype}, operands=[x])


def holds(dtype, value):
    """Whether the dtype has exactly this value."""
    if dtype == BOOL:
        return value in (0, 1)
    if dtype in INTEGERS:
        return value == int(value) and limits(dtype).min <= value <= limits(dtype).max
    return complex(narrow(float(value), dtype)) == value


OPS_501 = Clause(
    "OPS-501",
    """Cast to DstT keeps the shape, and keeps every value that both dtypes can hold. False and true are 0
    and 1.""",
)
CANDIDATES = [0, 1, -1, 2, 0.375, -2.5, 3 * 2**40, -(2**63)] + [
    sign * (2**bits - 1) for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for sign in (1, -1)
]


@OPS_501
@pairs(ALL, ALL)
@sampled
@runs("Cast")
def test_cast_keeps_values(runtime, source, target):
    values = [value for value in CANDIDATES if holds(source, value) and holds(target, value)]
    x, expected = (
        np.resize(np.array([float(v) if dtype in INEXACT else v for v in values], dtype), 67)
        for dtype in (source, target)
    )
    check_cast(runtime, x, expected)


@OPS_501
@each_shape
@runs("Cast")
def test_cast_shapes(runtime, shape):
    x = whole_numbers(shape)
    check_cast(runtime, x, x.astype(INT32))


@OPS_501
@runs("Cast")
def test_large_cast(runtime):
    x = whole_numbers((257, 389))
    check_cast(runtime, x, x.astype(INT32))


@Clause("OPS-502", "Cast from a float to an integer that can hold the result rounds towards zero.")
@pairs(FLOATS, INTEGERS)
@sampled
@runs("Cast")
def test_cast_truncates(runtime, source, target):
    values, expected = [0.25, 0.5, 1.5, 1.96875, 2.5, 100.5], [0, 0, 1, 1, 2, 100]
    if target in SIGNED:
        values, expected = values + [-v for v in values], expected + [-v for v in expected]
    check_cast(runtime, np.resize(narrow(values, source), 67), np.resize(np.array(expected, target), 67))


@Clause("OPS-503", "Cast between integers keeps the low bits, in two's complement: 300 as uint8 is 44.")
@pairs(INTEGERS, INTEGERS, lambda source, target: not np.can_cast(source, target))
@sampled
@runs("Cast")
def test_cast_wraps(runtime, source, target):
    x = np.concatenate([edges(source), sample((59,), source)])
    check_cast(runtime, x, x.astype(target))


@Clause(
    "OPS-504", "Cast from a real number to bool is true for all but zero: for a fraction and for NaN too."
)
@each_dtype(REALS)
@sampled
@runs("Cast")
def test_cast_to_bool(runtime, dtype):
    x = np.tile(edges(dtype), 3)
    check_cast(runtime, x, widen(x) != 0)


@Clause(
    "OPS-505",
    """Cast between floats rounds to the nearest value, the even one at a tie, and overflows to infinity. It
    keeps NaN, the infinities and the sign of zero.""",
)
@pairs(FLOATS, FLOATS)
@sampled
@runs("Cast")
def test_cast_rounds_floats(runtime, source, target):
    step = float(limits(target).eps)
    between = [1 + step * fraction for fraction in (0.25, 0.5, 0.75, 1.5, 2.5)]
    positive = np.array([0, *between, float(limits(source).max), np.inf, np.nan])
    x = np.tile(narrow([*positive, *-positive], source), 3)
    check_cast(runtime, x, narrow(widen(x), target))


@Clause("OPS-506", "Cast from an integer to a float rounds to the nearest value, the even one at a tie.")
@pairs(INTEGERS, FLOATS, lambda source, target: limits(source).max > 2 ** (limits(target).nmant + 3))
@sampled
@runs("Cast")
def test_cast_rounds_integers(runtime, source, target):
    # From here on the target holds only every fourth integer.
    base = 2 ** (limits(target).nmant + 2)
    x = np.array([base + offset for offset in (1, 2, 3, 6, 10)], source)
    check_cast(runtime, x, narrow([float(base + offset) for offset in (0, 0, 4, 8, 8)], target))


@Clause(
    "OPS-507",
    "Cast from a complex number to a real one takes the real part; to a complex one it rounds both parts.",
)
@pairs(COMPLEX, (INT32, INT64, FLOAT32, FLOAT64, *COMPLEX))
@sampled
@runs("Cast")
def test_cast_complex(runtime, source, target):
    x = sample((67,), source)
    check_cast(runtime, x, narrow(x if target in COMPLEX else x.real, target))


@Clause("OPS-508", "With Truncate true, Cast to a narrower float rounds towards zero.")
@pairs([FLOAT32, FLOAT64], FLOATS, lambda source, target: target.itemsize < source.itemsize)
@runs("Cast")
def test_cast_with_truncate(runtime, source, target):
    step = float(limits(target).eps)
    # Each but the last two is nearer to the next value away from zero.
    x, cut = np.array([[1 + 0.75 * step, 1], [-2 - 3.5 * step, -2 - 2 * step], [1.5, 1.5], [-np.inf] * 2]).T
    attrs = {"DstT": target, "Truncate": True}
    runtime.check("Cast", [np.resize(narrow(x, source), 67)], np.resize(narrow(cut, target), 67), attrs)
