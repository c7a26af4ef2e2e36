"""Operands at which a kernel's usual short cut goes wrong, though it is right for nearly all others."""

import math

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE, CLOSE_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import (
    BFLOAT16,
    COMPLEX,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    UINT32,
    UINT64,
    limits,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.runtime import by_convention

# A prime, so that a vector loop and its tail both run.
LENGTH = 67
INF, NAN = math.inf, math.nan

BASES = [-INF, -4, -1, -0.0, 0.0, 1, 4, INF, NAN]
POWERS = {
    "half": (0.5, [INF, NAN, NAN, 0.0, 0.0, 1, 2, INF, NAN]),
    "minus_half": (-0.5, [0.0, NAN, NAN, INF, INF, 1, 0.5, 0.0, NAN]),
    "zero": (0, [1] * len(BASES)),
    "minus_one": (-1, [-0.0, -0.25, -1, -INF, INF, 1, 0.25, 0.0, NAN]),
}


@Clause(
    "OPS-921",
    """Pow has the special cases of C's pow when one exponent is broadcast too. The power 0.5 is no square
    root: it is infinity for minus infinity, and 0.0 for -0.0.""",
)
@cases("exponent, powers", POWERS)
@each_dtype(FLOATS)
@sampled
@runs("Pow")
def test_pow_of_one_exponent(runtime, dtype, exponent, powers):
    x, y, expected = (
        narrow(each, dtype) for each in (np.resize(BASES, LENGTH), exponent, np.resize(powers, LENGTH))
    )

    runtime.check("Pow", [x, y], expected, tolerance=CLOSE, operands=[x, y])


@Clause("OPS-922", f"Reciprocal is {WITHIN} for the largest numbers whose reciprocals are normal.")
@each_dtype(FLOATS)
@runs("Reciprocal")
def test_reciprocal_of_huge_numbers(runtime, dtype):
    x = narrow(widen(sample((LENGTH,), dtype)) / float(limits(dtype).smallest_normal) / 8, dtype)

    runtime.check("Reciprocal", [x], narrow(1 / widen(x), dtype), tolerance=CLOSE, operands=[x])


def log1p_by_series(x):
    """For magnitudes below 0.01, at which the terms left out are far below a double's last digit."""
    return sum(-((-x) ** power) / power for power in range(12, 0, -1))


@Clause("OPS-923", "Log of a complex number near 1 is within 16 machine epsilons of its small result.")
@each_dtype(COMPLEX)
@runs("Log")
def test_complex_log_near_one(runtime, dtype):
    x = narrow(1 + sample((LENGTH,), dtype) / 4096, dtype)
    expected = narrow(log1p_by_series(widen(x) - 1), dtype)

    runtime.check("Log", [x], expected, tolerance=CLOSE_ANY_ZERO, operands=[x])


@Clause("OPS-924", "Log1p of a small complex number is within 16 machine epsilons of its small result.")
@each_dtype(COMPLEX)
@runs("Log1p")
def test_complex_log1p_near_zero(runtime, dtype):
    x = narrow(sample((LENGTH,), dtype) * np.logspace(-3, -12, LENGTH), dtype)
    expected = narrow(log1p_by_series(widen(x)), dtype)

    runtime.check("Log1p", [x], expected, tolerance=CLOSE_ANY_ZERO, operands=[x])


NARROWINGS = [
    *[(FLOAT64, FLOAT16), (FLOAT64, BFLOAT16), (INT64, FLOAT32), (UINT64, FLOAT32)],
    *[(source, BFLOAT16) for source in (INT32, INT64, UINT32, UINT64)],
]


@Clause(
    "OPS-925",
    """Cast rounds once. A number just beside a tie goes to the nearer value, though a float of middling
    width would take it for the tie. To bfloat16, for which no standard asks it, rounding twice is minor.""",
)
@cases("source, target", {f"{source}-{target}": (source, target) for source, target in NARROWINGS})
@runs("Cast")
def test_cast_beside_a_tie(runtime, source, target):
    base, nudge = (1, 2**-40) if source == FLOAT64 else (2 ** (8 * source.itemsize - 2), 1)
    step = type(nudge)(base * float(limits(target).eps))
    half = step / 2 if source == FLOAT64 else step // 2
    # At the ties themselves, these would go down and up to the even neighbours.
    beside = [base + half + nudge, base + step + half - nudge]
    signs = [1] if source in (UINT32, UINT64) else [1, -1]
    x = np.array([sign * each for sign in signs for each in beside], source)
    expected = narrow([float(sign * (base + step)) for sign in signs for _ in beside], target)

    x, expected = np.resize(x, LENGTH), np.resize(expected, LENGTH)
    with by_convention(target == BFLOAT16, values=True):
        runtime.check("Cast", [x], expected, {"DstT": target}, operands=[x])
