"""Erf, which NumPy lacks: a short Taylor series about the nearest of some evenly spaced points."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core.dtypes import FLOAT32, FLOATS, INT32, Array, DType
from reference_runtime._core.nodes import Arg
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import type_in
from reference_runtime._ops.definition import Call, define, in_float32

_POINTS_PER_UNIT = 128
_END = 6  # from here on, erf rounds to 1


@functools.cache
def _coefficients(dtype: DType) -> NDArray[Any]:
    """A row for each power, lowest first, and a column for each point. The next power would be lost."""
    x = np.arange(_END * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([math.erf(each) for each in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for n in range(2 if dtype == FLOAT32 else 6):  # since erf'' is -2x erf'
        rows.append(-2 * (x * (n + 1) * rows[-1] + n * rows[-2]) / ((n + 1) * (n + 2)))
    return np.array(rows, dtype)


def _erf(call: Call, x: Array) -> Array:
    xp, size = call.xp, abs(x)
    bounded = xp.where(size < _END, size, _END)
    nearest = xp.rint(bounded * _POINTS_PER_UNIT)
    index, offset, total = nearest.astype(INT32), bounded - nearest / _POINTS_PER_UNIT, 0
    for row in xp.asarray(_coefficients(x.dtype))[::-1]:
        total = total * offset + xp.take(row, index)
    return xp.where(size > 0, xp.sign(x) * total, x)  # zeros and NaN stay as they are


define("Erf", [Arg("x")], [Arg("y")], {"T": type_in(FLOATS)}, shapes.unchanged, in_float32(_erf))
