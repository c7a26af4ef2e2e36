"""The arguments and results of traced functions: lists, tuples and dicts, with anything else as a leaf."""

import copy
import operator
from collections.abc import Callable
from typing import Any

from reference_runtime._core.errors import InvalidArgumentError

_MAX_DEPTH = 32
NESTS = (list, tuple, dict)


def map_leaves(value: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """Lists, tuples and dicts of the same classes, with their other members changed."""
    if not isinstance(value, NESTS):
        return change(value)
    check_depth(depth)
    kind: Any = type(value)
    if isinstance(value, dict):
        changed = {key: map_leaves(member, change, depth + 1) for key, member in value.items()}
        return changed if kind is dict else _copy_with(value, changed)
    members = [map_leaves(member, change, depth + 1) for member in value]
    if isinstance(value, list):
        return members if kind is list else _copy_with(value, dict(enumerate(members)))
    if kind is tuple:
        return tuple(members)
    if all(map(operator.is_, members, value)):
        return value
    other = tuple.__new__(kind, members)
    if hasattr(value, "__dict__"):
        vars(other).update(vars(value))
    return other


def _copy_with(container: Any, members: dict[Any, Any]) -> Any:
    container = copy.copy(container)
    for key, member in members.items():
        if container[key] is not member:
            container[key] = member
    return container


def leaves_of(value: Any, kind: type) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(value, lambda leaf: leaves.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise InvalidArgumentError(
            f"a traced function's arguments and results nest at most {_MAX_DEPTH} deep"
        )
