"""The dtypes that clauses range over, in a fixed order."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = SIGNED = tuple(np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = UNSIGNED = tuple(np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = FLOATS = tuple(
    np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
)
COMPLEX64, COMPLEX128 = COMPLEX = tuple(np.dtype(f"complex{bits}") for bits in (64, 128))
RESOURCE: DType = np.dtype(object)

INDICES = (INT32, INT64)
INTEGERS = SIGNED + UNSIGNED
INEXACT = FLOATS + COMPLEX
REALS = INTEGERS + FLOATS
NUMBERS = INTEGERS + INEXACT
ALL = (BOOL, *NUMBERS)


def limits(dtype: DType) -> Any:
    """`iinfo` or `finfo`, bfloat16 included."""
    if dtype in INTEGERS:
        return np.iinfo(dtype)
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def widen(values: Array) -> Array:
    """Floats in double precision, in which expected values are worked out; other dtypes as they are."""
    if values.dtype in FLOATS:
        return values.astype(FLOAT64)
    return values.astype(COMPLEX128) if values.dtype in COMPLEX else values


def narrow(values: ArrayLike, dtype: DType) -> Array:
    """Round to `dtype`. Overflow gives an infinity, and no warning."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def f32(values: ArrayLike) -> Array:
    return np.array(values, FLOAT32)


def i32(values: ArrayLike) -> Array:
    return np.array(values, INT32)
