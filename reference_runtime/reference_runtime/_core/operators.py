"""Python's operators and conversions, for tensors and variables alike. `_T` is always `Tensor`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.indexing import indexing_ops

_T = TypeVar("_T", bound="Operand[Any]")


def _unary(op: str) -> Callable[[Operand[_T]], _T]:
    def method(self: Operand[_T]) -> Any:
        x = self._as_tensor()
        return x._spec.device.dispatcher.operate(op, (x,))

    return method


def _binary(op: str, reflected: bool = False) -> Callable[[Operand[_T], object], _T]:
    def method(self: Operand[_T], other: object) -> Any:
        x = self._as_tensor()
        if type(other) is type(x):  # the usual case, and the fastest test for it
            y = other
        elif isinstance(other, _OPERANDS):
            y = x._as_operand(other, x._spec.dtype, op)
        else:
            return NotImplemented
        name = op
        if op == "MatMul":
            left, right = x._spec.shape, y._spec.shape
            if left is None or right is None or len(left) < 2 or len(right) < 2:
                name = "NumpyMatMul"
            elif len(left) > 2 or len(right) > 2:
                name = "BatchMatMulV2"
        return x._spec.device.dispatcher.operate(name, (y, x) if reflected else (x, y))

    return method


def _float_for(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype.itemsize < 4 else dtypes.FLOAT64


def _true_division(reflected: bool) -> Callable[[Operand[_T], object], _T]:
    """Integers are divided as floats, as in Python and TensorFlow."""
    divide = _binary("RealDiv", reflected)

    def method(self: Operand[_T], other: object) -> _T:
        dtype = self.dtype
        if dtype in dtypes.INTEGERS:
            inexact = _float_for(dtype)
            if isinstance(other, Operand):
                if other.dtype != dtype:
                    raise InvalidArgumentError(f"cannot divide between {dtype} and {other.dtype}; cast one")
                other = other.astype(inexact)
            self = self.astype(inexact)
        return divide(self, other)

    return method


def _reduction(op: str, summary: str) -> Callable[..., Any]:
    name, searches = op.lower(), op.startswith("Arg")

    def method(
        self: Operand[Any], axis: int | Sequence[int] | None = None, *, keepdims: bool = False, **numpy: Any
    ) -> Any:
        if "out" in numpy:  # `np.sum(x)` and its like call the method, and must give NumPy's own answer
            return getattr(self.numpy(), name)(axis, keepdims=keepdims, **numpy)
        if numpy:
            raise TypeError(f"{name} takes axis and keepdims, not {', '.join(numpy)}")
        x = self._as_tensor()
        if op == "Mean" and x.dtype not in dtypes.INEXACT:
            x = x.astype(_float_for(x.dtype))
        elif op == "Sum" and x.dtype == dtypes.BOOL:
            x = x.astype(dtypes.INT64)
        if axis is None:  # without asking for the rank, which could mean to wait
            whole = x._execute(op, (x.reshape(-1), 0))[0]
            return whole.reshape([1] * x.ndim) if keepdims else whole
        if not searches:
            return x._execute(op, (x, axis), {"keep_dims": keepdims})[0]
        found = x._execute(op, (x, axis))[0]
        return x._execute("ExpandDims", (found, axis))[0] if keepdims else found

    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    method.__doc__ = (
        f"{summary}, along {'an axis' if searches else 'one axis or several'}, or among all elements."
    )
    return method


class Operand(Generic[_T]):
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

    def _as_tensor(self) -> _T:
        raise NotImplementedError

    # Only what `_as_tensor` gives has these four.

    _spec: Any  # A `Spec`, which is in tensor.py.

    def _execute(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, object] | None = None
    ) -> list[_T]:
        """Run an op on this tensor's device."""
        raise NotImplementedError

    def _as_operand(self, value: object, dtype: DType, op: str) -> _T:
        """Another operand as a tensor. A Python or NumPy value takes `dtype`, and this tensor's device."""
        raise NotImplementedError

    def _owned(self) -> _T:
        """This tensor or, if its memory is borrowed, one with its present values."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> _T:
        """The same values with the axes reversed."""
        x: Operand[_T] = self._as_tensor()
        return x._execute("Transpose", (x, list(reversed(range(x.ndim)))))[0]

    def astype(self, dtype: DTypeLike) -> _T:
        """The values converted to `dtype`, as the op Cast does it."""
        x: Operand[_T] = self._as_tensor()
        return x._execute("Cast", (x,), {"DstT": dtype})[0]

    def reshape(self, *shape: Any) -> _T:
        """The same elements in another shape, given as `2, 3` or as `(2, 3)`. One size may be -1."""
        x: Operand[_T] = self._as_tensor()
        return x._execute("Reshape", (x, shape[0] if len(shape) == 1 else shape))[0]

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.numpy().tolist()

    sum = _reduction("Sum", "The sum in the same dtype, or the count of true values")
    mean = _reduction("Mean", "The mean, which for integers and bools is a float")
    prod = _reduction("Prod", "The product")
    max = _reduction("Max", "The greatest value")
    min = _reduction("Min", "The least value")
    all = _reduction("All", "Whether every bool is true")
    any = _reduction("Any", "Whether any bool is true")
    argmax = _reduction("ArgMax", "The index of the first greatest value")
    argmin = _reduction("ArgMin", "The index of the first least value")

    __add__, __radd__ = _binary("AddV2"), _binary("AddV2", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", reflected=True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __and__, __rand__ = _binary("LogicalAnd"), _binary("LogicalAnd", reflected=True)
    __or__, __ror__ = _binary("LogicalOr"), _binary("LogicalOr", reflected=True)
    __truediv__, __rtruediv__ = _true_division(reflected=False), _true_division(reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __lt__ = _binary("Less")
    __le__ = _binary("LessEqual")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __ne__ = _binary("NotEqual")  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __xor__(self, other: object) -> _T:
        if self.dtype != dtypes.BOOL:
            raise InvalidArgumentError(f"^ takes bool operands, not {self.dtype}")
        return self.__ne__(other)

    __rxor__ = __xor__

    def __divmod__(self, other: object) -> tuple[_T, _T]:
        x = self._as_tensor()
        return x // other, x % other

    def __rdivmod__(self, other: object) -> tuple[_T, _T]:
        x = self._as_tensor()
        return other // x, other % x

    def __pos__(self) -> _T:
        x: Operand[_T] = self._as_tensor()
        return x._owned()

    __neg__ = _unary("Neg")
    __abs__ = _unary("Abs")
    __invert__ = _unary("LogicalNot")

    def __getitem__(self, key: object) -> _T:
        x = self._as_tensor()
        for op, inputs in indexing_ops(x.shape, key):
            (x,) = x._execute(op, (x, *inputs))
        return x

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[_T]:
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


_OPERANDS = (Operand, int, float, complex, np.ndarray, np.generic, list, tuple)
