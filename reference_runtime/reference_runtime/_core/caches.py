"""A cache whose hits cost one dictionary look-up."""

from collections.abc import Hashable
from typing import TypeVar

CAPACITY = 4096

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, capacity: int | None = None) -> V:
    """Add an entry. A full cache starts afresh: tracking use would tax every hit, and a miss is cheap."""
    if len(cache) >= (capacity or CAPACITY):
        cache.clear()
    return cache.setdefault(key, value)
