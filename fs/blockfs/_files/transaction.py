"""Transactions, each of which holds the writes of the thread or task that began it, and no others."""

from __future__ import annotations

import contextlib
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import fsspec.transaction

from blockfs._cache.store import CachedStore
from blockfs._files.writer import Writer


@dataclass(eq=False)
class Level:
    """One transaction. It belongs to a store, which filesystems with equal options share."""

    store: CachedStore | None  # None once it has ended.
    outer: Level | None
    files: deque[Any] = field(default_factory=deque)


_levels: ContextVar[tuple[Level, ...]] = ContextVar("blockfs transactions", default=())


def innermost(store: CachedStore) -> Level | None:
    levels = (*store.transactions_of_all_threads, *_levels.get())
    return next((level for level in reversed(levels) if level.store is store), None)


class Transaction(fsspec.transaction.Transaction):  # type: ignore[misc]
    """Stands for the transaction that it has started, or else for the caller's innermost one."""

    def __init__(self, fs: fsspec.AbstractFileSystem) -> None:
        self.fs = fs
        self._started: Level | None = None

    @property
    def files(self) -> deque[Any]:
        level = self._started or innermost(self.fs._cached_store)
        return level.files if level else deque()

    def start(self, *, all_threads: bool = False) -> None:
        store = self.fs._cached_store
        self._started = Level(store, innermost(store))
        _levels.set((*(level for level in _levels.get() if level.store), self._started))
        if all_threads:
            store.transactions_of_all_threads.append(self._started)

    def __enter__(self) -> Transaction:
        if not (self._started and self._started.store):  # Else it is `with fs.start_transaction():`.
            self.start()
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        self.complete(commit=error_type is None)

    def complete(self, commit: bool = True) -> None:
        """Publishes or discards the files. Inside another transaction, publishing is left to that one."""
        level = self._started or innermost(self.fs._cached_store)
        if level is None:
            raise RuntimeError("this thread or task has begun no transaction that it could end")
        level.store = None
        with contextlib.suppress(ValueError):
            self.fs._cached_store.transactions_of_all_threads.remove(level)
        files, level.files = list(level.files), deque()
        if commit and level.outer and level.outer.store:
            level.outer.files.extend(files)
        else:
            _settle(files, commit)


def _settle(files: list[Any], commit: bool) -> None:
    left = deque(file for file in files if not isinstance(file, Writer) or file.state == "pending")
    try:
        for file in left:
            if commit and isinstance(file, Writer) and not file.closed:
                raise ValueError(f"{file!r} is still open at the end of its transaction; nothing was written")
        while commit and left:
            left[0].commit()
            left.popleft()
    finally:
        for file in left:
            file.discard()
