"""The comparison behind every runtime clause rejects what is wrong, and nothing else."""

import numpy as np
import pytest

from tensorproof.checks import Mismatch
from tensorproof_suite.runtime._support.cases import each_dtype
from tensorproof_suite.runtime._support.compare import (
    CLOSE,
    CLOSE_ANY_ZERO,
    EXACT,
    EXACT_ANY_ZERO,
    expect_array,
)
from tensorproof_suite.runtime._support.data import matrix
from tensorproof_suite.runtime._support.dtypes import (
    BFLOAT16,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INEXACT,
    INT64,
    UINT64,
    f32,
    i32,
    limits,
    narrow,
)


def rejected(got, expected, tolerance=EXACT, **details):
    with pytest.raises(Mismatch) as caught:
        expect_array(got, expected, tolerance, **details)
    return caught.value


each_tolerance = pytest.mark.parametrize("tolerance", [EXACT, EXACT_ANY_ZERO, CLOSE, CLOSE_ANY_ZERO])


@each_tolerance
@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (np.array([1.0, 2.0]), f32([1, 2])),
        (i32([0]), f32([0])),
        (np.zeros(2, FLOAT16), np.zeros(2, BFLOAT16)),
        (f32([1, 2]).astype(">f4"), f32([1, 2])),
        (f32([1]), f32(1)),
        (f32([[1, 2]]), f32([1, 2])),
        (np.ones((0, 3), FLOAT32), np.ones((3, 0), FLOAT32)),
    ],
)
def test_wrong_dtype_or_shape_is_rejected(got, expected, tolerance):
    mismatch = rejected(got, expected, tolerance)
    assert mismatch.got.startswith(f"{got.dtype}{list(got.shape)}")
    assert mismatch.expected.startswith(f"{expected.dtype}{list(expected.shape)}")


@each_tolerance
@each_dtype(INEXACT)
@pytest.mark.parametrize(("one", "other"), [(np.nan, 1), (np.nan, np.inf), (np.inf, -np.inf), (np.inf, 6e4)])
def test_non_finite_values_match_only_themselves(one, other, dtype, tolerance):
    one, other, generous = narrow(one, dtype), narrow(other, dtype), tolerance.relative_to(np.inf)
    rejected(one, other, generous)
    rejected(other, one, generous)
    expect_array(one.copy(), one, tolerance)


@each_dtype(FLOATS)
def test_any_nan_will_do(dtype):
    expect_array(narrow([-np.nan, 1], dtype), narrow([np.nan, 1], dtype))


def test_complex_nan_does_not_hide_the_other_part():
    rejected(np.array(complex(np.nan, 1)), np.array(complex(np.nan, 2)), CLOSE)


@each_dtype(INEXACT)
def test_sign_of_zero_counts_unless_waived(dtype):
    negative, positive = narrow([-0.0], dtype), narrow([0.0], dtype)
    for tolerance in (EXACT, CLOSE, CLOSE.relative_to(1)):
        rejected(negative, positive, tolerance)
    for tolerance in (EXACT_ANY_ZERO, CLOSE_ANY_ZERO):
        expect_array(negative, positive, tolerance)


@pytest.mark.parametrize(
    ("dtype", "allowed"),
    [(FLOAT16, 2), (BFLOAT16, 2), (FLOAT32, 8), (FLOAT64, 8), (COMPLEX64, 16), (COMPLEX128, 16)],
)
@pytest.mark.parametrize("size", [1, -1024, 1 / 1024])
def test_tolerance_ends_where_it_is_stated(dtype, allowed, size):
    def off_by(steps):
        return narrow([size, size * (1 + steps * float(limits(dtype).eps))], dtype)

    expect_array(off_by(allowed), off_by(0), CLOSE)
    rejected(off_by(allowed + 1), off_by(0), CLOSE)
    rejected(off_by(1), off_by(0), EXACT)


def test_scale_replaces_the_expected_magnitude():
    got, expected = f32([1e-7, 1e-7]), f32([0, 0])
    rejected(got, expected, CLOSE)
    expect_array(got, expected, CLOSE.relative_to(1))
    assert "at [1]" in rejected(got, expected, CLOSE.relative_to([1, 0.01])).expected


def test_message_states_the_scaled_tolerance():
    got, expected = f32([0, 1]), f32([0, 0])
    assert rejected(got, expected, CLOSE).expected.endswith("to within 8 epsilons")
    scaled = rejected(got, expected, CLOSE.relative_to([1, 8])).expected
    assert scaled.endswith("to within 7.63e-06, which is 64 machine epsilons")


@each_tolerance
@each_dtype([INT64, UINT64])
def test_integers_have_no_tolerance(dtype, tolerance):
    rejected(np.array([2**62 + 1], dtype), np.array([2**62], dtype), tolerance)


def test_layout_does_not_matter_but_order_does():
    expect_array(np.asfortranarray(matrix()), matrix())
    rejected(matrix().T, matrix())


def test_message_finds_one_wrong_value_among_many():
    x = f32(np.arange(100_000).reshape(100, 1000))
    got = x + 1
    got[57, 301] = -5
    mismatch = rejected(got, x + 1, operands=[x, f32(1)])
    assert mismatch.expected.startswith("57302.0 at [57, 301], from 57301.0 and 1.0,")
    assert mismatch.got.startswith("-5.0 there (1 of 100,000 values are wrong)")
    assert len(str(mismatch)) < 600


@pytest.mark.parametrize(
    ("got", "expected", "worst"),
    [
        (f32([0.33333337, 0, 0, -0.0]), f32([1 / 3, 1e-40, 1, 0]), 2),
        (f32([0, np.nan, 1]), f32([1, 2, np.nan]), 1),
        (f32([-0.0, 1.001, 1]), f32([0, 1, np.inf]), 2),
        (np.array([1.6e308, -1.7e308]), np.array([1.7e308, 1.7e308]), 1),
        (i32([1001, 0, 0]), i32([1000, 1, 7]), 2),
        (np.array([1 + 1e-3j, 1j]), np.array([1 + 0j, 1]), 1),
    ],
)
def test_message_leads_with_the_worst_value_and_keeps_the_first(got, expected, worst):
    mismatch = rejected(got, expected)
    assert mismatch.expected.startswith(f"{expected[worst]!s} at [{worst}]")
    assert mismatch.got.startswith(
        f"{got[worst]!s} there. The first to differ is [0], with {got[0]!s} there ("
    )


def test_wrong_values_are_critical_and_a_wrong_type_is_major():
    pairs = [(f32([2]), f32([1])), (i32([1]), f32([1])), (f32(1), f32([1]))]
    assert [rejected(*pair).severity for pair in pairs] == ["critical", "major", "major"]
