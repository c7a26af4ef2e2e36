"""Results that a float can hold, though a step on the way to them overflows or underflows.

The plain formula runs first, and nearly always that is all. Otherwise it runs again on operands that were
scaled by powers of two, which is exact. NumPy says at no cost whether a step left the range. An accelerator
does not, so there the result is looked at, or the operands are always scaled.
"""

import contextvars
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from reference_runtime._core.dtypes import COMPLEX, FLOAT64, INEXACT, Array, Shape, float_info

Formula: TypeAlias = Callable[..., Array]


def _raising(**errors: Any) -> Callable[[], contextvars.Context]:
    """As `QUIET.copy`, but these floating-point errors are raised."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore", **errors)
    return context.copy


_ON_OVERFLOW = _raising(over="raise")
_OUT_OF_RANGE = _raising(over="raise", under="raise")

# The product of any two doubles so scaled is far from overflowing. What it makes zero was too small to count.
_SCALE = 2.0**-540
# A product of so many factors of about 1 is far from both ends of float32.
_FACTORS_AT_ONCE = 64
# BLAS may share a product of more terms among threads, whose overflows NumPy does not see.
_TERMS_ON_ONE_THREAD = 8192


def without_overflow(xp: Any, formula: Formula, *operands: Array, degree: int = 1) -> Array:
    """For a formula whose result grows by `s ** degree` when every operand grows by `s`."""
    if xp is np:
        try:
            return _ON_OVERFLOW().run(formula, *operands)
        except FloatingPointError:
            pass
    return _checked(xp, formula, operands, degree)


def matrix_product(xp: Any, a: Array, b: Array) -> Array:
    if xp is np and a.size * b.shape[-1] <= _TERMS_ON_ONE_THREAD:
        try:
            return _ON_OVERFLOW().run(np.matmul, a, b)
        except FloatingPointError:
            pass
    return _checked(xp, operator.matmul, (a, b), degree=2)


def _checked(xp: Any, formula: Formula, operands: Sequence[Array], degree: int) -> Array:
    """The formula's result, with each element that is not finite worked out again."""
    plain = formula(*operands)
    if plain.dtype not in INEXACT or xp.count_nonzero(finite := xp.isfinite(plain)) == plain.size:
        return plain
    wide = np.dtype(complex) if plain.dtype in COMPLEX else FLOAT64
    scale = _SCALE if plain.dtype == wide else 1.0
    again = formula(*[each.astype(wide) * scale for each in operands])
    for _ in range(degree):
        again = again * (1 / scale)
    return xp.where(finite | xp.isnan(again), plain, again.astype(plain.dtype))


def within_range(xp: Any, plain: Formula, scaled: Formula, *operands: Any) -> Array:
    """`plain(*operands)` if no step of that leaves the range, and otherwise `scaled(xp, *operands)`."""
    if xp is np:
        try:
            return _OUT_OF_RANGE().run(plain, *operands)
        except FloatingPointError:
            pass
    return scaled(xp, *operands)


def split(xp: Any, x: Array, *, only_extremes: bool = False) -> tuple[Array, Array]:
    """`x` as values near 1, or only as values clear of the dtype's limits, and their exponents of two."""
    _, exponent = xp.frexp(xp.maximum(abs(x.real), abs(x.imag)) if x.dtype in COMPLEX else x)
    if only_extremes:
        most = int(float_info(x.dtype).maxexp) - 8
        exponent = exponent - xp.clip(exponent, -most, most)
    return joined(xp, x, -exponent), exponent


def joined(xp: Any, x: Array, exponent: Array) -> Array:
    """`x * 2 ** exponent`, rounded once."""
    if x.dtype not in COMPLEX:
        return xp.ldexp(x, exponent)
    parts = xp.stack([xp.ldexp(x.real, exponent), xp.ldexp(x.imag, exponent)], -1)
    return xp.ascontiguousarray(parts).view(x.dtype).reshape(parts.shape[:-1])


def scaled_quotient(xp: Any, x: Array, y: Array) -> Array:
    (x, up), (y, down) = split(xp, x, only_extremes=True), split(xp, y, only_extremes=True)
    return joined(xp, x / y, up - down)


def scaled_reciprocal(xp: Any, x: Array) -> Array:
    x, exponent = split(xp, x, only_extremes=True)
    return joined(xp, xp.reciprocal(x), -exponent)


def scaled_power(xp: Any, x: Array, y: Array) -> Array:
    """NumPy multiplies out a complex number's whole powers below 100. Others go by way of a logarithm."""
    whole = (y == xp.rint(y.real)) & (abs(y.real) < 100)
    near_one, exponent = split(xp, x)
    exponent = exponent * xp.where(whole, y.real, 0).astype(exponent.dtype)
    return joined(xp, xp.power(xp.where(whole, near_one, x), y), exponent)


def scaled_product(xp: Any, x: Array, axes: Shape) -> Array:
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes and axis - x.ndim not in axes]
    if not x.size:
        return xp.ones(kept, x.dtype)
    rows = xp.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(kept), -1)
    total = xp.zeros(rows.shape[0], "int64")
    while True:
        rows, exponents = split(xp, rows)
        total = total + exponents.sum(1, "int64")
        count, length = rows.shape
        if length <= _FACTORS_AT_ONCE:
            return joined(xp, rows.prod(1), xp.clip(total, -(2**20), 2**20).astype("int32")).reshape(kept)
        rows = xp.concatenate([rows, xp.ones((count, -length % _FACTORS_AT_ONCE), x.dtype)], 1)
        rows = rows.reshape(count, -1, _FACTORS_AT_ONCE).prod(2)


def merge_all(xp: Any, parts: Sequence[Array], merge: str, divisor: int = 1) -> Array:
    """The Add or the Mul of the parts, in order, over `divisor`."""

    def divided(total: Array) -> Array:
        return total if divisor == 1 else total / divisor

    if merge == "Add":
        return without_overflow(xp, lambda *terms: divided(functools.reduce(xp.add, terms)), *parts)
    multiplied = functools.partial(functools.reduce, xp.multiply)
    return divided(within_range(xp, multiplied, _multiplied_in_turn, parts))


def _multiplied_in_turn(xp: Any, parts: Sequence[Array]) -> Array:
    product, total = split(xp, parts[0])
    for part in parts[1:]:
        factor, exponent = split(xp, part)
        product, carried = split(xp, product * factor)
        total = total + exponent + carried
    return joined(xp, product, total)
