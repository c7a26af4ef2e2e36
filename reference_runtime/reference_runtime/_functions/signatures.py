"""The keys of traces.

Two calls may share a trace only if Python code cannot tell their arguments apart, which is more than being
equal: 1, 1.0 and True differ, as do 0.0 and -0.0, at any depth, and an object may have changed since.
"""

import hashlib
import struct
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from reference_runtime._core.tensor import Symbolic, Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._functions.nests import NESTS, check_depth

SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
_CONSTANTS = (type, ModuleType, FunctionType, BuiltinFunctionType, Enum, np.ufunc, np.dtype)


class Signature:
    """Equal arguments have one `key`, and alike ones one `state` too. An unhashable one is a TypeError."""

    __slots__ = ("_parts", "_places", "_state", "key", "objects", "state", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        """Those among the arguments, which become parameters."""
        self.objects: list[object] = []
        """The other objects that were met, in order. Whoever keeps a key keeps these: it has addresses."""
        self._places: dict[int, int] = {}
        self._parts: list[object] = [tuple(kwargs)]
        self._state: list[object] = []
        self._add_arguments((*args, *kwargs.values()), depth=2)
        self.key: Hashable = tuple(self._parts)
        self.state: Hashable = tuple(self._state)

    @classmethod
    def objects_in(cls, value: object, but: Iterable[int]) -> list[object]:
        """The value and all the objects that it holds, without looking into those at these addresses."""
        signature = cls((), {})
        signature._places = dict.fromkeys(but, -1)
        signature._add_object(value, read_arrays=False)
        return signature.objects

    def _add_arguments(self, values: Iterable[Any], depth: int) -> None:
        parts = self._parts
        for value in values:
            kind = type(value)
            if kind is Tensor:
                spec = value._spec
                parts.append((spec.dtype, spec.shape, spec.device))
                self.tensors.append(value)
            elif kind in SCALARS:
                parts.append(_exactly(value))
            elif kind is Variable:
                parts.append((kind, id(value)))
                self.objects.append(value)
            elif isinstance(value, NESTS):
                check_depth(depth)
                parts.append((kind, len(value)))
                if kind not in NESTS:
                    self._add_object((object.__getstate__(value), getattr(value, "default_factory", None)))
                self._add_arguments(value, depth + 1)
                if isinstance(value, dict):
                    self._add_arguments(value.values(), depth + 1)
            else:
                hash(value)
                parts.append((kind, value))
                self._add_object(value)

    def _add_object(self, root: object, read_arrays: bool = True) -> None:
        """With all that it holds. A tensor in there is captured, so it counts as which one it is."""
        parts, waiting = self._state, [root]
        while waiting:
            value: Any = waiting.pop()
            kind = type(value)
            if kind in SCALARS:
                parts.append(_exactly(value))
            elif kind is tuple:
                parts.append((kind, len(value)))
                waiting += value
            elif id(value) in self._places:
                parts.append(self._places[id(value)])
            else:
                self._places[id(value)] = len(self.objects)
                self.objects.append(value)
                unread = not read_arrays and isinstance(value, np.ndarray) and not value.dtype.hasobject
                state = () if unread else _state_of(value)
                parts.append((kind, _identity(value, state is not None)))
                waiting.append(state)


def _exactly(scalar: Any) -> object:
    """By its bits, 0.0 differs from -0.0, and NaN equals itself."""
    kind = type(scalar)
    return kind, (struct.pack("dd", scalar.real, scalar.imag) if kind is float or kind is complex else scalar)


def _state_of(value: Any) -> tuple[Any, ...] | None:
    """All that an object holds. None for one that is not looked into, or that does not tell."""
    kind: Any = type(value)
    if is_opaque(value):
        return None
    if isinstance(value, (np.ndarray, np.generic)):
        flat = np.ascontiguousarray(value).reshape(-1)
        data = flat.tolist() if flat.dtype.hasobject else hashlib.sha256(flat.view(np.uint8).data).digest()
        return value.dtype, value.shape, data, object.__getstate__(value)
    if kind is dict or kind is MappingProxyType:
        return tuple(value.items())
    if kind in (list, set, frozenset):
        return tuple(value)
    with suppress(Exception):  # it cannot be pickled
        if kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__:
            recipe = value.__reduce_ex__(4)
            return tuple(tuple(part) if isinstance(part, Iterator) else part for part in recipe)
    # Not by its own __getstate__, which leaves out what a pickle cannot hold, such as variables.
    bases = [base for base in (int, float, complex, str, bytes, list, tuple, dict) if isinstance(value, base)]
    attributes = object.__getstate__(value)
    return (attributes, *[base(value) for base in bases]) if attributes or bases else None


def is_opaque(value: object) -> bool:
    """Whether it counts only as which one it is: code, a constant, or one of the runtime's own objects."""
    kind: Any = type(value)
    return _is_opaque_class(kind)


@lru_cache(maxsize=1024)
def _is_opaque_class(kind: type) -> bool:
    ours = any(str(base.__module__).startswith("reference_runtime._") for base in kind.__mro__)
    return ours or issubclass(kind, _CONSTANTS)


def _identity(value: object, has_state: bool) -> object:
    """What tells it from another of its class and state."""
    if isinstance(value, Tensor) and isinstance(value._value, Symbolic):
        return None  # an earlier trace left it there, and no code can use it
    compares_by_value = type(value).__eq__ is not object.__eq__
    if has_state:
        return None if compares_by_value else id(value)
    with suppress(TypeError):
        hash(value)
        return (value,)
    return id(value)
