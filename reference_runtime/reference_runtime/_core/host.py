"""Python and NumPy values on their way to becoming tensors."""

import contextvars
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import InvalidArgumentError, attributed

# NumPy keeps its floating-point error state in a context variable. `QUIET.copy().run(f)` runs f with those
# errors ignored, on any thread, at a small part of the cost of `np.errstate`, and leaves the caller's alone.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

# A value may become a dtype of its own kind or of a later one.
_KINDS = ({dtypes.BOOL}, dtypes.INTEGERS, dtypes.FLOATS, dtypes.COMPLEX)
_KIND = {dtype: rank for rank, kind in enumerate(_KINDS) for dtype in kind}

_RANGE: dict[DType, tuple[float, float]] = {
    **{dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in dtypes.INTEGERS},
    **{
        dtype: (float(dtypes.float_info(dtype).min), float(dtypes.float_info(dtype).max))
        for dtype in dtypes.INEXACT
    },
}


def as_array(value: object, dtype: DType | None = None) -> NDArray[Any]:
    """`value` as an array of a supported dtype, which may share its memory.

    Conversion to `dtype` may round. It never drops a fraction or an imaginary part, wraps or overflows.
    """
    try:
        return QUIET.copy().run(_as_array, value, dtype)
    except MemoryError as error:
        raise attributed(error, "making a tensor") from None


def _as_array(value: Any, dtype: DType | None) -> NDArray[Any]:
    if dtype in _RANGE and (type(value) is int or (type(value) is float and dtype in dtypes.INEXACT)):
        low, high = _RANGE[dtype]
        if low <= value <= high:
            return np.array(value if dtype in dtypes.INTEGERS else float(value), dtype)
    array = _numeric_array(value)
    source = dtypes.as_dtype(array.dtype)
    if dtype is None or dtype == source:
        return array.astype(source, copy=False)
    if dtype == dtypes.RESOURCE:
        raise InvalidArgumentError(f"expected a variable or its handle, got {_shown(value)}")
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if _KIND[source] > _KIND[dtype]:
        raise InvalidArgumentError(f"{_shown(value)} cannot become {dtype} without loss; cast explicitly")
    converted = array.astype(dtype)
    if not _fits(array, converted):
        raise InvalidArgumentError(f"{_shown(value)} is out of the range of {dtype}")
    return converted


def _numeric_array(value: object) -> NDArray[Any]:
    if hasattr(value, "_mask") and np.ma.is_masked(value):  # the first test spares importing `numpy.ma`
        raise InvalidArgumentError("a tensor cannot hold masked values; fill them first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"cannot make a tensor of {_shown(value)}: {error}") from None
    if array.dtype == object:
        problem = "it is out of range" if isinstance(value, int) else "it is not made of fixed-size numbers"
        raise InvalidArgumentError(f"cannot make a tensor of {_shown(value)}: {problem}")
    # NumPy makes floats of integers that lie on both sides of 2**63, and so rounds them.
    if isinstance(value, list | tuple) and array.dtype == float and array.size and array.max() >= 2**63:
        exact = np.array(value, object)
        if all(isinstance(each, int | np.integer) for each in exact.flat):
            if exact.min() < 0:
                raise InvalidArgumentError(
                    f"cannot make a tensor of {_shown(value)}: no integer dtype holds it"
                )
            return exact.astype("uint64")
    return array


def _fits(array: NDArray[Any], converted: NDArray[Any]) -> bool:
    if converted.dtype in dtypes.INTEGERS:
        low, high = _RANGE[converted.dtype]
        return low <= int(array.min()) and int(array.max()) <= high
    return not np.any(np.isinf(converted) & np.isfinite(array))


def _shown(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge integer"
