"""TensorFlow's dtype numbers, with their names and NumPy dtypes."""

import ml_dtypes  # noqa: F401  Registers bfloat16 and the narrow types with NumPy.
import numpy as np

from reference_runtime._core.dtypes import DType

STRING, RESOURCE, VARIANT = 7, 20, 21
OBJECT: DType = np.dtype(object)

_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    STRING: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "qint8",
    12: "quint8",
    13: "qint32",
    14: "bfloat16",
    15: "qint16",
    16: "quint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    RESOURCE: "resource",
    VARIANT: "variant",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    27: "float8_e4m3b11fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}

FIXED_WIDTH: dict[int, DType] = {
    number: np.dtype(name.removeprefix("q"))
    for number, name in _NAMES.items()
    if number not in (STRING, RESOURCE, VARIANT)
}

# TensorFlow marks a quantized array by wrapping its integers in a record with one field.
_NUMBERS: dict[DType, int] = {
    np.dtype([(_NAMES[number], dtype)]) if _NAMES[number].startswith("q") else dtype: number
    for number, dtype in FIXED_WIDTH.items()
}


def name_of(number: int) -> str:
    return _NAMES.get(number) or f"unknown({number})"


def number_of(dtype: DType) -> int | None:
    """None for a dtype that has no fixed-width counterpart."""
    return _NUMBERS.get(dtype if dtype.isnative else dtype.newbyteorder("="))
