"""Judging an array against the expected one."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tensorproof import Severity
from tensorproof.checks import Effect, Harm, Mismatch, note_circumstance
from tensorproof.evidence import Answer, Element
from tensorproof_suite.runtime._support.dtypes import (
    COMPLEX,
    COMPLEX128,
    INEXACT,
    NUMBERS,
    Array,
    DType,
    limits,
    widen,
)

_MOST_VALUES_SHOWN = 24
_LONGEST_EXAMPLE = 50


@dataclass(frozen=True)
class Tolerance:
    """How far a float may be from the expected one. Integers, NaNs and infinities always match exactly.

    `close` allows the dtype's `epsilons`, relative to `scale`, which defaults to the expected value.
    """

    close: bool = False
    signed_zeros: bool = True
    scale: ArrayLike | None = None

    def relative_to(self, scale: ArrayLike) -> "Tolerance":
        return replace(self, scale=scale)


EXACT = Tolerance()
EXACT_ANY_ZERO = Tolerance(signed_zeros=False)
CLOSE = Tolerance(close=True)
CLOSE_ANY_ZERO = Tolerance(close=True, signed_zeros=False)

WITHIN = "within 2 machine epsilons for 16-bit floats, 8 for wider ones and 16 for complex numbers"
"""How a clause's text states `epsilons`."""


def epsilons(dtype: DType) -> int:
    if dtype in COMPLEX:
        return 16
    return 2 if dtype.itemsize == 2 else 8


def show_type(dtype: DType, shape: Sequence[int]) -> str:
    return f"{dtype}{list(shape)}"


def show_array(values: Array) -> str:
    """One line: `float32[2, 2] [[1.0, 2.0], [3.0, 4.0]]`."""
    text = np.array2string(
        values,
        separator=", ",
        threshold=_MOST_VALUES_SHOWN,
        edgeitems=3 if values.ndim < 2 else 2 if values.ndim == 2 else 1,
        max_line_width=sys.maxsize,
        formatter={"all": str},
    )
    return f"{show_type(values.dtype, values.shape)} {' '.join(text.split())}"


def agree(got: Array, expected: Array, tolerance: Tolerance) -> bool:
    alike = (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return alike and bool(_agrees(got, expected, tolerance).all())


def expect_array(
    got: Array,
    expected: Array,
    tolerance: Tolerance = EXACT,
    *,
    operands: Sequence[Array] = (),
    call: str | None = None,
) -> None:
    """Fail unless dtype, shape and values agree. The report has the worst element, and its `operands`."""
    if got.dtype != expected.dtype or got.shape != expected.shape:
        types = f"{show_type(got.dtype, got.shape)}, not {show_type(expected.dtype, expected.shape)}"
        words = "gives the wrong shape" if got.dtype == expected.dtype else "gives the wrong dtype"
        effect = Effect(Harm.WRONG_ANSWER, words, types)
        evidence = [Answer((got.dtype, got.shape), [(expected.dtype, expected.shape)])]
        raise Mismatch(
            expected=show_array(expected), got=show_array(got), call=call, effect=effect, evidence=evidence
        )
    if got.tobytes() == expected.tobytes():
        return
    wrong = ~_agrees(got, expected, tolerance)
    if not wrong.any():
        return
    wanted, came = show_array(expected), show_array(got)
    places = np.argwhere(wrong)
    first, index = (
        tuple(places[at].tolist()) for at in (0, _worst(got, expected, wrong, tolerance, operands))
    )
    if expected.size > 1:
        sources = " and ".join(str(np.broadcast_to(x, expected.shape)[index]) for x in operands)
        wanted = f"{expected[index]!s} at {list(index)}{sources and f', from {sources},'} in {wanted}"
        came = f"{got[first]!s} there ({wrong.sum():,} of {wrong.size:,} values are wrong) in {came}"
        if index != first:
            # The words on the first are what known-failure entries match.
            came = f"{got[index]!s} there. The first to differ is {list(first)}, with {came}"
    if tolerance.close and expected.dtype in INEXACT:
        wanted += f", to within {_show_allowance(expected, tolerance, index)}"
    if len({x.shape for x in operands}) > 1:
        note_circumstance("with a broadcast operand")
    effect = _wrong_values(got, expected, operands, index)
    element = Element(got, index, expected[index], _allowance(got, expected, tolerance, index))
    raise Mismatch(
        expected=wanted, got=came, call=call, severity=Severity.CRITICAL, effect=effect, evidence=[element]
    )


def _wrong_values(got: Array, expected: Array, operands: Sequence[Array], index: tuple[int, ...]) -> Effect:
    """Integers, floats and complex numbers have kernels of their own, and so faults of their own."""
    dtype = operands[0].dtype if operands else expected.dtype
    kind = "complex " if dtype in COMPLEX else "integer " if dtype.kind in "iu" else ""
    detail = f"{got[index]!s}, not {expected[index]!s}"
    sources = " and ".join(str(np.broadcast_to(x, expected.shape)[index]) for x in operands)
    if sources and len(sources + detail) <= _LONGEST_EXAMPLE:
        detail = f"{sources} give{'s' * (len(operands) == 1)} {detail}"
    with np.errstate(all="ignore"):
        is_near = expected.dtype in INEXACT and 0 < abs(widen(got)[index] / widen(expected)[index] - 1) < 0.01
    return Effect(
        Harm.IMPRECISE if is_near else Harm.WRONG_DATA,
        f"gives wrong {kind}values",
        f"{show_type(dtype, got.shape) if got.size > 1 else dtype} {detail}",
    )


def _worst(got: Array, expected: Array, wrong: Array, tolerance: Tolerance, operands: Sequence[Array]) -> int:
    """Which of the wrong elements has the greatest relative error, and of those the plainest operands."""
    dtype = expected.dtype
    if dtype not in NUMBERS:
        return 0
    scale = np.broadcast_to(0 if tolerance.scale is None else tolerance.scale, wrong.shape)[wrong]
    least = float(limits(dtype).smallest_normal) if dtype in INEXACT else 1
    with np.errstate(all="ignore"):
        # Quartered, so that neither a difference nor a magnitude overflows.
        came, wanted = (each[wrong].astype(COMPLEX128) / 4 for each in (got, expected))
        error = np.nan_to_num(abs(came - wanted), nan=0, posinf=0)
        relative = error / np.maximum(np.maximum(abs(came), abs(wanted)), np.maximum(abs(scale), least) / 4)
    # To miss a NaN or an infinity is as bad as to give 0 for a number. To give one for a number is worst.
    relative = np.where(np.isfinite(wanted), np.where(np.isfinite(came), relative, np.inf), 1)
    digits = np.zeros(error.shape)
    if operands:  # Any error as large as the value itself is as bad as another.
        relative = np.where(np.isfinite(relative), np.minimum(relative, 1), relative)
        for x in map(widen, operands):
            digits += np.char.str_len(np.broadcast_to(x, wrong.shape)[wrong].astype(str))
    return int(np.lexsort((-error, digits, -relative))[0])


def _allowance(got: Array, expected: Array, tolerance: Tolerance, index: tuple[int, ...]) -> float | None:
    """How far that element may be from the expected one. None if no distance tells right from wrong."""
    if expected.dtype not in INEXACT or not np.isfinite(expected[index]) or got[index] == expected[index]:
        return None
    if not tolerance.close:
        return None if tolerance.signed_zeros else 0.0
    scale = np.broadcast_to(widen(expected) if tolerance.scale is None else tolerance.scale, expected.shape)
    return epsilons(expected.dtype) * float(limits(expected.dtype).eps) * float(abs(scale[index]))


def _show_allowance(expected: Array, tolerance: Tolerance, index: tuple[int, ...]) -> str:
    count = epsilons(expected.dtype)
    if tolerance.scale is None:
        return f"{count} epsilons"
    scaled = count * float(np.abs(np.broadcast_to(tolerance.scale, expected.shape)[index]))
    return f"{scaled * float(limits(expected.dtype).eps):.3g}, which is {scaled:.4g} machine epsilons"


def _agrees(got: Array, expected: Array, tolerance: Tolerance) -> Array:
    dtype = expected.dtype
    if dtype not in INEXACT:
        return np.asarray(got == expected)
    with np.errstate(all="ignore"):
        got, expected = widen(got), widen(expected)
        agrees = _same(got.real, expected.real, tolerance) & _same(got.imag, expected.imag, tolerance)
        if tolerance.close:
            scale = np.abs(expected if tolerance.scale is None else tolerance.scale)
            near = np.abs(got - expected) <= epsilons(dtype) * float(limits(dtype).eps) * scale
            # Equal values were judged above, where the sign of a zero counts.
            agrees |= near & (got != expected) & np.isfinite(expected) & np.isfinite(got)
    return np.asarray(agrees)


def _same(got: Array, expected: Array, tolerance: Tolerance) -> Array:
    equal = got == expected
    if tolerance.signed_zeros:
        equal &= np.signbit(got) == np.signbit(expected)
    return np.asarray(equal | (np.isnan(got) & np.isnan(expected)))
