"""Arrays as attribute values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.host import as_array


@dataclass(frozen=True, slots=True)
class Literal:
    """An array that cannot change, and is equal to another of the same bits."""

    dtype: DType
    shape: Shape
    data: bytes = field(repr=False)

    # As part of a plan's key it would outlive its use, whatever its size.
    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def of(cls, value: object) -> Literal:
        if isinstance(value, Literal):
            return value
        array = as_array(value)
        return cls(array.dtype, array.shape, array.tobytes())

    @property
    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype, copy=copy)
