"""Values by path, in two orders. There is no I/O here; the caller holds a lock."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class PathTable(Generic[T]):
    """Keeps the `limit` most recently used, and finds those with a prefix without looking at the rest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: OrderedDict[str, T] = OrderedDict()  # Least recently used first.
        # A name enters this first and leaves it last, so that Ctrl-C cannot hide a value from `pop_prefix`.
        self._sorted: list[str] = []

    def get(self, name: str) -> T | None:
        return self._values.get(name)

    def touch(self, name: str) -> None:
        self._values.move_to_end(name)

    def put(self, name: str, value: T) -> list[T]:
        """Returns the values that this displaces."""
        displaced = self.pop(name)
        insort(self._sorted, name)
        self._values[name] = value
        if len(self._values) > self._limit:
            displaced += self.pop(next(iter(self._values)))
        return displaced

    def pop(self, name: str) -> list[T]:
        """Returns its value, if it had one."""
        if name not in self._values:
            return []
        value = self._values.pop(name)
        del self._sorted[bisect_left(self._sorted, name)]
        return [value]

    def pop_prefix(self, prefix: str) -> list[T]:
        start = end = bisect_left(self._sorted, prefix)
        while end < len(self._sorted) and self._sorted[end].startswith(prefix):
            end += 1
        values = [self._values.pop(name) for name in self._sorted[start:end] if name in self._values]
        del self._sorted[start:end]
        return values
