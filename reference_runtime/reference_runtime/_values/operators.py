"""Python's operators and conversions, for tensors and variables alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reference_runtime._base.errors import Error, InvalidArgumentError, attributed
from reference_runtime._values import dtypes
from reference_runtime._values.dtypes import DType, Shape
from reference_runtime._values.host import as_array
from reference_runtime._values.indexing import subscript

if TYPE_CHECKING:
    from reference_runtime._values.tensor import Tensor

_Method: TypeAlias = Callable[["Operand", object], "Tensor"]

_HOST_VALUES = (int, float, complex, np.ndarray, np.generic, list, tuple)


def beside(tensor: Tensor, value: object, dtype: DType, op: str) -> Tensor:
    """An operand as a tensor. A Python or NumPy value takes `dtype`, and the device of `tensor`."""
    if isinstance(value, Operand):
        return value._as_tensor()
    try:
        device = tensor._spec.device
        return device.dispatcher.constant(as_array(value, dtype), device)
    except Error as error:
        raise attributed(error, op) from None


def _unary(op: str) -> Callable[[Operand], Tensor]:
    def method(self: Operand) -> Tensor:
        x = self._as_tensor()
        return x._spec.device.dispatcher.unary(op, x)

    return method


def _binary(op: str, reflected: bool = False) -> _Method:
    def method(self: Operand, other: object) -> Tensor:
        x = self._as_tensor()
        if type(other) is type(x):  # the usual case, and the fastest test for it
            y = other
        elif isinstance(other, Operand):
            y = other._as_tensor()
        elif isinstance(other, _HOST_VALUES):
            y = beside(x, other, x._spec.dtype, op)
        else:
            return NotImplemented  # type: ignore[no-any-return]
        dispatcher = x._spec.device.dispatcher
        return dispatcher.binary(op, y, x) if reflected else dispatcher.binary(op, x, y)

    return method


def _both_ways(op: str) -> tuple[_Method, _Method]:
    return _binary(op), _binary(op, reflected=True)


def _true_division(reflected: bool) -> _Method:
    """Integers are divided as floats, as in Python and TensorFlow."""
    divide = _binary("RealDiv", reflected)

    def method(self: Operand, other: object) -> Tensor:
        dtype = self.dtype
        if dtype in dtypes.INTEGERS:
            inexact = dtypes.FLOAT32 if dtype.itemsize < 4 else dtypes.FLOAT64
            if isinstance(other, Operand):
                if other.dtype != dtype:
                    raise InvalidArgumentError(f"cannot divide between {dtype} and {other.dtype}; cast one")
                other = other.astype(inexact)
            self = self.astype(inexact)
        return divide(self, other)

    return method


def _matrix_product(reflected: bool) -> _Method:
    def method(self: Operand, other: object) -> Tensor:
        x = self._as_tensor()
        if type(other) is type(x):
            y = other
        elif isinstance(other, (Operand, *_HOST_VALUES)):
            y = beside(x, other, x._spec.dtype, "MatMul")
        else:
            return NotImplemented  # type: ignore[no-any-return]
        left, right = x._spec.shape, y._spec.shape
        batched = left is None or right is None or len(left) > 2 or len(right) > 2
        op = "BatchMatMulV2" if batched else "MatMul"
        dispatcher = x._spec.device.dispatcher
        return dispatcher.binary(op, y, x) if reflected else dispatcher.binary(op, x, y)

    return method


class Operand:
    """Operators run on the device of the left tensor, and never promote a tensor's dtype."""

    __slots__ = ()

    # Makes `array + tensor` our operator rather than NumPy's.
    __array_priority__ = 100

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        raise NotImplementedError

    def numpy(self) -> NDArray[Any]:
        """A new array with the values."""
        raise NotImplementedError

    def _as_tensor(self) -> Tensor:
        raise NotImplementedError

    def _apply(self, op: str, *inputs: object, **attrs: object) -> list[Tensor]:
        """Run an op on this value's device, with this value as its first input."""
        x = self._as_tensor()
        device = x._spec.device
        return device.dispatcher.execute(op, (x, *inputs), attrs or None, device.full_name)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """The same values with the axes reversed."""
        x = self._as_tensor()
        return x._apply("Transpose", list(reversed(range(x.ndim))))[0]

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The values converted to `dtype`, as the op Cast does it."""
        return self._apply("Cast", DstT=dtype)[0]

    __add__, __radd__ = _both_ways("AddV2")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __floordiv__, __rfloordiv__ = _both_ways("FloorDiv")
    __mod__, __rmod__ = _both_ways("FloorMod")
    __pow__, __rpow__ = _both_ways("Pow")
    __and__, __rand__ = _both_ways("LogicalAnd")
    __or__, __ror__ = _both_ways("LogicalOr")
    __truediv__, __rtruediv__ = _true_division(reflected=False), _true_division(reflected=True)
    __matmul__, __rmatmul__ = _matrix_product(reflected=False), _matrix_product(reflected=True)
    __lt__ = _binary("Less")
    __le__ = _binary("LessEqual")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __ne__ = _binary("NotEqual")  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __xor__(self, other: object) -> Tensor:
        if self.dtype != dtypes.BOOL:
            raise InvalidArgumentError(f"^ takes bool operands, not {self.dtype}")
        return self.__ne__(other)

    __rxor__ = __xor__

    def __divmod__(self, other: object) -> tuple[Tensor, Tensor]:
        x = self._as_tensor()
        return x // other, x % other

    def __rdivmod__(self, other: object) -> tuple[Tensor, Tensor]:
        x = self._as_tensor()
        return other // x, other % x

    def __pos__(self) -> Tensor:
        return self._as_tensor()._owned()

    __neg__ = _unary("Neg")
    __abs__ = _unary("Abs")
    __invert__ = _unary("LogicalNot")

    def __getitem__(self, key: object) -> Tensor:
        return subscript(self._as_tensor(), key)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        x = self._as_tensor()
        return (x[row] for row in range(len(x)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor is immutable, so it cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def item(self) -> Any:
        """The only element, as a Python number."""
        x = self._as_tensor()
        if x.size != 1:
            raise InvalidArgumentError(f"a tensor of shape {x.shape} is not one number or truth value")
        return x.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype not in dtypes.INTEGERS:
            raise TypeError(f"only an integer scalar is an index, not {self.dtype} of shape {self.shape}")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)
