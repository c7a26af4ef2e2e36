"""A simulated accelerator, so that the code for GPUs runs on every machine. It computes with NumPy.

Its arrays offer only what CuPy's do, of what the kernels use. They never turn into host arrays by themselves,
mix with no host array and no other accelerator's, and count against a memory of fixed size.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core.dtypes import DType, Shape

# A kernel that needs another adds it here, once it is known to work in CuPy.
_FUNCTIONS = """
    add arange arctan2 argsort argwhere ascontiguousarray broadcast_to ceil clip concatenate cos count_nonzero
    cumsum divmod empty exp floor fmod frexp full isfinite isinf isnan ldexp log log1p maximum minimum
    moveaxis multiply negative ones power reciprocal rint sign sin split sqrt stack subtract take
    take_along_axis tanh tile where zeros
"""
_METHODS = "all any argmax argmin astype conj copy max min prod ravel reshape sum swapaxes transpose view"
_OPERATORS = "abs eq ge getitem gt iadd imul invert le lt ne neg setitem"
_REFLECTED_OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_ATOMIC_DTYPES = "int32 int64 uint32 uint64 float16 float32 float64"


class _Memory:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.lock = threading.RLock()  # guards `used`; re-entrant, as a block may be collected at any point
        self.used = 0

    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call NumPy on the data of arrays in this memory, and bring its results here."""
        operands: list[SimulatedArray] = []
        named = {name: self._data(value, operands) for name, value in kwargs.items()}
        return self.hold(function(*self._data(args, operands), **named), operands)

    def hold(self, result: Any, operands: list[SimulatedArray]) -> Any:
        if result is None:  # the call wrote to its operand
            return None
        if isinstance(result, list | tuple):
            return type(result)(self.hold(each, operands) for each in result)
        data = np.asarray(result)  # as in CuPy, there are no scalars
        owner = _owner(data)
        shared = next((each._block for each in operands if _owner(each._data) is owner), None)
        return SimulatedArray(data, shared or _Block(self, owner.nbytes))

    def _data(self, value: Any, operands: list[SimulatedArray]) -> Any:
        if isinstance(value, SimulatedArray):
            if value._block.memory is not self:
                raise TypeError("the array is on another simulated accelerator")
            operands.append(value)
            return value._data
        if isinstance(value, np.ndarray):
            raise TypeError("a host array cannot be mixed with a simulated accelerator's; use xp.asarray")
        if isinstance(value, list | tuple):
            return type(value)(self._data(each, operands) for each in value)
        return value


def _owner(data: NDArray[Any]) -> NDArray[Any]:
    return data.base if isinstance(data.base, np.ndarray) else data


class _Block:
    """An allocation, which lasts as long as any view of it."""

    size = 0

    def __init__(self, memory: _Memory, size: int) -> None:
        self.memory = memory
        with memory.lock:
            if memory.used + size > memory.capacity:
                raise MemoryError(
                    f"{size:,} bytes are needed; {memory.used:,} of {memory.capacity:,} are in use"
                )
            memory.used += size
            self.size = size

    def __del__(self) -> None:
        with self.memory.lock:
            self.memory.used -= self.size


class SimulatedArray:
    __slots__ = ("__weakref__", "_block", "_data")

    # Has NumPy's operators defer to ours, and its functions refuse.
    __array_ufunc__ = None

    def __init__(self, data: NDArray[Any], block: _Block) -> None:
        self._data = data
        self._block = block

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    def item(self) -> Any:
        return self._data.item()

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a simulated accelerator's array does not become a host array implicitly")

    def __bool__(self) -> bool:
        return bool(self._data)

    def __iter__(self) -> Iterator[SimulatedArray]:
        return (self._block.memory.apply(operator.getitem, self, row) for row in range(len(self._data)))

    def __str__(self) -> str:
        return str(self._data)

    def __repr__(self) -> str:
        return f"SimulatedArray({self._data!r})"


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._block.memory.apply(function, self, *args, **kwargs)


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return _method(lambda mine, other: function(other, mine))


for _name in _METHODS.split():
    setattr(SimulatedArray, _name, _method(getattr(np.ndarray, _name)))
for _name in "T", "real", "imag":
    setattr(SimulatedArray, _name, property(_method(operator.attrgetter(_name))))
for _name in _OPERATORS.split() + _REFLECTED_OPERATORS.split():
    setattr(SimulatedArray, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in _REFLECTED_OPERATORS.split():
    setattr(SimulatedArray, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__")))


def _add_at(totals: NDArray[Any], indices: NDArray[Any], values: NDArray[Any]) -> None:
    if totals.dtype.name not in _ATOMIC_DTYPES.split():
        raise TypeError(f"add.at takes {_ATOMIC_DTYPES}, not {totals.dtype}")
    np.add.at(totals, indices, values)


class _Namespace:
    """`array` and `asarray` are the only ways in."""

    add: Any

    def __init__(self, memory: _Memory) -> None:
        self._memory = memory
        for name in _FUNCTIONS.split():
            setattr(self, name, partial(memory.apply, getattr(np, name)))
        self.add.at = partial(memory.apply, _add_at)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the simulated accelerator has no xp.{name}, only {', '.join(_FUNCTIONS.split())}"
        )

    def array(self, value: object, dtype: Any = None, order: Any = "K") -> Any:
        if isinstance(value, SimulatedArray):
            return self._memory.apply(np.array, value, dtype, order=order)
        return self._memory.hold(np.array(value, dtype, order=order), [])

    def asarray(self, value: object, dtype: Any = None) -> Any:
        if isinstance(value, SimulatedArray):
            return self._memory.apply(np.asarray, value, dtype)
        return self.array(value, dtype)


class SimulatedDriver:
    lacks: frozenset[DType] = frozenset()
    dlpack_device: tuple[int, int] | None = None

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.xp: Any = _Namespace(_Memory(capacity))

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def download(self, value: SimulatedArray) -> NDArray[Any]:
        return value._data.copy()

    def synchronize(self) -> None:
        """Its kernels finish before they return."""

    def release_unused(self) -> None:
        """It keeps no pool."""
