"""The state behind variables, and the order in which it is locked.

- A variable's array is never written to: an update stores a new one. So a value that was read stays as it
  was, and reading one variable needs no lock, unless it is `restoring`.
- Every update holds the variable's lock from its read to its store.
- Locks are taken only by `locked`, in the order in which the variables were made, so they cannot deadlock.
"""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reference_runtime._core.dtypes import Array, DType
from reference_runtime._core.errors import DeadlineExceededError

_serials = itertools.count()


class Cell:
    """One variable. Its value is None before the first assignment, and once destroyed."""

    __slots__ = ("__weakref__", "container", "lock", "name", "restoring", "serial", "value")

    def __init__(self, container: str, name: str) -> None:
        self.container = container
        self.name = name
        self.serial = next(_serials)
        self.lock = threading.RLock()
        self.value: Array = None
        self.restoring = False
        """Whether other variables may have their restored values already, so that a read must wait."""

    def __str__(self) -> str:
        where = f" in container {self.container!r}" if self.container else ""
        return f"variable {self.name!r}{where}" if self.name else "the unnamed variable"


@dataclass(frozen=True, slots=True)
class Handle:
    """The one element of a resource tensor."""

    cell: Cell
    dtype: DType


def cell_of(resource: Array) -> Cell:
    """The variable behind the value of a resource tensor."""
    handle: Handle = resource.item()
    return handle.cell


class VariableStore:
    """One device's variables. A named one lives until it is destroyed, an unnamed one as its handles do."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()  # guards the two collections
        self._cells = weakref.WeakValueDictionary[tuple[str, str] | int, Cell]()
        self._kept: set[Cell] = set()

    def cell(self, container: str, name: str) -> Cell:
        """The variable of that name; a new one if the name is empty."""
        fresh = Cell(container, name)
        with self._lock:
            return self._cells.setdefault((container, name) if name else fresh.serial, fresh)

    def store(self, cell: Cell, value: Array) -> None:
        """Assign, or destroy with None. The caller holds the cell's lock."""
        if cell.name and (value is None or cell.value is None):
            with self._lock:
                (self._kept.discard if value is None else self._kept.add)(cell)
        cell.value = value

    @contextmanager
    def locked(self, *cells: Cell) -> Iterator[None]:
        """Hold the lock of each variable, however often it is given. One timeout covers all the waits."""
        deadline = time.monotonic() + self._timeout
        tried = []
        try:
            for cell in sorted(set(cells), key=lambda cell: cell.serial):
                tried.append(cell)  # first, since Ctrl-C can land just after the lock is taken
                if not cell.lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
                    raise DeadlineExceededError(f"{cell} was still locked after {self._timeout:g} s")
            yield
        finally:
            for cell in tried:
                with suppress(RuntimeError):  # this thread did not get it
                    cell.lock.release()

    def values(self) -> list[Array]:
        with self._lock:
            values = [cell.value for cell in self._cells.values()]
        return [value for value in values if value is not None]

    def close(self) -> None:
        with self._lock:
            for cell in list(self._cells.values()):
                cell.value = None
            self._kept.clear()
