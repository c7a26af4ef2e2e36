"""Which constructions of the filesystem give one instance, and which share one cache.

fsspec compares arguments by their repr, under which two secrets can look alike. Here plain values are
compared by value and anything else by identity. Instances with equal arguments share one store.
fsspec's configuration counts among the arguments, since it can hold credentials too.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.config import conf

from blockfs._cache.store import CachedStore
from blockfs._files.suffixes import names_a_format

# Each set of arguments that is remembered keeps a whole cache alive. Without a limit, a pool's worker would
# gain one with every task whose credentials, being unpickled anew, are a new object.
REMEMBERED_ARGUMENTS = 8

_stores: weakref.WeakValueDictionary[Hashable, CachedStore] = weakref.WeakValueDictionary()
_lock = threading.Lock()  # Guards _stores, and changes to the class's instance cache.
_private: ContextVar[bool] = ContextVar("blockfs private store", default=False)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _Identity:
    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def _frozen(value: Any) -> Hashable:
    if value is None or type(value) in (str, bytes, bool, int, float):
        return type(value).__name__, value
    if type(value) is dict:
        return frozenset((_frozen(key), _frozen(item)) for key, item in value.items())
    if type(value) in (list, tuple):
        return tuple(map(_frozen, value))
    return _Identity(value)


def shared_store(arguments: object, make: Callable[[], CachedStore]) -> CachedStore:
    if _private.get():
        return make()
    key = _frozen([arguments, conf])
    with _lock:
        store = _stores.get(key)
    if store is None:
        store = make()  # Outside the lock: finding credentials can take long.
        with _lock:
            store = _stores.setdefault(key, store)
    return store


class InstanceCache(type(AbstractFileSystem)):  # type: ignore[misc]
    def __call__(cls, *args: Any, skip_instance_cache: bool = False, **kwargs: Any) -> Any:
        if names_a_format(kwargs.pop("fo", None)):  # A chained URL's path, which has no other bearing.
            kwargs["_checks_formats"] = True
        key = _frozen([args, kwargs, conf])
        if not skip_instance_cache and (cached := cls._cache.get(key)) is not None:
            return cached
        token = _private.set(skip_instance_cache)
        try:
            fs = super().__call__(*args, skip_instance_cache=True, **kwargs)
        finally:
            _private.reset(token)
        if fs.cachable and not skip_instance_cache:
            with _lock:
                cls._cache[key], cls._latest = fs, key
                forgotten = [cls._cache.pop(old, None) for old in list(cls._cache)[:-REMEMBERED_ARGUMENTS]]
            del forgotten  # Only now, since freeing a client runs its finalisers.
        return fs
