"""The dtypes that a tensor can have, in the groups that op definitions name."""

import reprlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from reference_runtime._core.errors import InvalidArgumentError

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = Any
"""An array of some device's namespace."""


def group(*types: Any) -> frozenset[DType]:
    return frozenset(map(np.dtype, types))


BOOL: DType = np.dtype(bool)
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
RESOURCE: DType = np.dtype(object)
"""The dtype of a variable's handle."""

INDICES = group(INT32, INT64)
SIGNED = group("int8", "int16") | INDICES
UNSIGNED = group("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED | UNSIGNED
HALVES = group("float16", ml_dtypes.bfloat16)
FLOATS = HALVES | {FLOAT32, FLOAT64}
COMPLEX = group("complex64", "complex128")
INEXACT = FLOATS | COMPLEX
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
VALUES = NUMBERS | {BOOL}
EVERYTHING = VALUES | {RESOURCE}

# Equal dtypes need not be the same object: C's long and long long are both int64.
_CANONICAL = {dtype: dtype for dtype in EVERYTHING}


def as_dtype(value: object) -> DType:
    """The runtime's dtype for a NumPy dtype, a scalar type or the name of one, in either byte order."""
    try:
        if isinstance(value, np.dtype | type | str):
            dtype: DType = np.dtype(value)
            # NumPy answers `object` for any class that it does not know.
            if dtype != RESOURCE or value is object or not isinstance(value, type):
                return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder()]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise InvalidArgumentError(f"{reprlib.repr(value)} is not a supported dtype; those are {names(VALUES)}")


def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


def name(dtype: DType) -> str:
    return "resource" if dtype == RESOURCE else dtype.name


def names(dtypes: Iterable[DType]) -> str:
    ordered = sorted(dtypes, key=lambda dtype: (name(dtype).rstrip("0123456789"), dtype.itemsize))
    return ", ".join(map(name, ordered))
