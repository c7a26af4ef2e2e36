"""The kinds of attribute, and the values that each takes."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.literals import Literal
from reference_runtime._core.nodes import REQUIRED, Attr
from reference_runtime._ops.shapes import MAX_RANK


def type_in(allowed: frozenset[DType], default: object = REQUIRED) -> Attr:
    return Attr(dtypes.as_dtype, default, allowed)


def types_in(allowed: frozenset[DType], least: int = 1) -> Attr:
    return Attr(_list_of(dtypes.as_dtype), allowed=allowed, min_length=least)


def choice(*options: str, default: object = REQUIRED) -> Attr:
    def convert(value: object) -> str:
        if _as_str(value) not in options:
            raise _wrong_kind(f"one of {', '.join(filter(None, options))}", value)
        return str(value)

    return Attr(convert, default, options=options)


def real(default: float) -> Attr:
    return Attr(_as_float, default)


def flag(default: bool = False) -> Attr:
    return Attr(_as_bool, default)


def integer(default: object = REQUIRED) -> Attr:
    return Attr(_as_int, default)


def integers(default: object = REQUIRED) -> Attr:
    return Attr(_list_of(_as_int), default)


def length(minimum: int) -> Attr:
    return Attr(_as_int, min_length=minimum)


def _wrong_kind(kind: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"expected {kind}, got {reprlib.repr(value)}")


def _as_bool(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _wrong_kind("a bool", value)
    return bool(value)


def _as_int(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise _wrong_kind("an integer", value)
    if not -(2**63) <= int(value) < 2**63:
        raise InvalidArgumentError("the integer does not fit in 64 bits")
    return int(value)


def _as_float(value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise _wrong_kind("a number", value)
    return float(value if isinstance(value, float | np.floating) else _as_int(value))


def _as_str(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong_kind("a string", value)
    return str(value)


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    def as_tuple(value: object) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise _wrong_kind("a list", value)
        return tuple(map(convert, value))

    return as_tuple


def _as_shape(value: object) -> tuple[int, ...] | None:
    """None is an unknown rank. An unknown dimension is -1, and may be given as None."""
    if value is None:
        return None
    shape = _list_of(lambda size: -1 if size is None else _as_int(size))(value)
    if len(shape) > MAX_RANK or any(size < -1 for size in shape):
        raise _wrong_kind("a shape", value)
    return shape


ANY_TYPE = type_in(dtypes.VALUES)
INDEX_TYPE = type_in(dtypes.INDICES, dtypes.INT32)
STRING = Attr(_as_str, "")
REQUIRED_STRING = Attr(_as_str)
STRINGS = Attr(_list_of(_as_str), ())
INTEGERS = integers(())
DATA_FORMAT = choice("NHWC", "NCHW", default="NHWC")
FUNCTION = Attr(_as_str)
"""The name of a function in the context's library."""
SHAPE = Attr(_as_shape)
TENSOR = Attr(Literal.of)
