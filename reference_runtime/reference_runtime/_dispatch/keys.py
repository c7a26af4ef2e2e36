"""The keys of plans.

Two calls may share a plan only if nothing can tell their attributes apart, which is more than being equal: 1,
1.0 and True are not equally valid, 0.0 and -0.0 give different results, and an object that is hashed by its
identity may have changed since.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from reference_runtime._core import dtypes
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.tensor import Spec

_SAME_IF_EQUAL = frozenset({bool, int, str, type, type(None), *map(type, dtypes.EVERYTHING)})
_UNHASHABLE: list[object] = []
_MAX_LIST = 256  # a longer one is a constant, which must not outlive its use


def attrs_key(op: str, attrs: Mapping[str, object]) -> Hashable:
    """It cannot be hashed if the call must leave no plan."""
    if not isinstance(attrs, (dict, Mapping)):  # the first test is much the faster
        raise InvalidArgumentError(f"{op}: attrs must be a mapping, not {type(attrs).__name__}")
    parts: list[object] = []
    for name, value in attrs.items():
        kind = type(value)
        if kind in _SAME_IF_EQUAL:
            parts += name, kind, value
        elif isinstance(value, (list, tuple)) and len(value) <= _MAX_LIST:
            parts += name, tuple(map(type, value)), tuple(map(_exactly, value))
        else:
            parts += name, kind, _exactly(value)
    return tuple(parts)


def specs_in(key: object) -> list[Spec]:
    """Those of the inputs, lists flattened."""
    if isinstance(key, tuple):
        return [spec for part in key for spec in specs_in(part)]
    return [key] if isinstance(key, Spec) else []


def _exactly(value: Any) -> object:
    if type(value) in _SAME_IF_EQUAL:
        return value
    return (
        np.asarray(value).tobytes()
        if isinstance(value, (float, complex, np.number, np.bool_))
        else _UNHASHABLE
    )
