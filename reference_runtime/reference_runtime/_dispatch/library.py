"""What a name means in one context: a built-in op, a user's op or a function."""

from __future__ import annotations

import difflib
import re
import reprlib
import threading
from collections import Counter, deque
from collections.abc import Callable

from reference_runtime._core.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from reference_runtime._core.function_def import FunctionDef
from reference_runtime._core.nodes import OpDef
from reference_runtime._ops.definition import OPS
from reference_runtime._ops.functions import function_op

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.>/-]{0,255}")


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{reprlib.repr(name)} cannot name an op or function: use up to 256 ASCII letters, digits "
            "and _ . - / >, starting with a letter or _"
        )


class Library:
    def __init__(self, on_removal: Callable[[], None]) -> None:
        self._on_removal = on_removal
        self._lock = threading.RLock()  # guards the two tables
        self.added: dict[str, OpDef] = {}
        self._additions = Counter[str]()
        self._abandoned: deque[str] = deque()

    def find(self, name: str) -> OpDef:
        if isinstance(name, str) and (op := OPS.get(name) or self.added.get(name)):
            return op
        known = [*OPS, *self.added]
        close = difflib.get_close_matches(name[:80], known, n=1) if isinstance(name, str) else []
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise NotFoundError(f"there is no op or function named {reprlib.repr(name)}{hint}")

    def add_op(self, op: OpDef) -> None:
        check_name(op.name)
        with self._lock:
            if op.name in OPS or op.name in self.added:
                raise AlreadyExistsError(f"there is an op or function named {op.name!r} already")
            self.added[op.name] = op

    def add_function(self, definition: FunctionDef) -> None:
        if not isinstance(definition, FunctionDef):
            raise InvalidArgumentError(f"expected a FunctionDef, not {type(definition).__name__}")
        name = definition.name
        check_name(name)
        with self._lock:
            while self._abandoned:
                if self.has_function(abandoned := self._abandoned.popleft()):
                    self.remove_function(abandoned)
            present = OPS.get(name) or self.added.get(name)
            if present is None:
                self.added[name] = function_op(definition, self.find)
            elif present.body is None:
                raise InvalidArgumentError(f"{name!r} is the name of an op")
            elif present.body.definition.to_bytes() != definition.to_bytes():
                raise InvalidArgumentError(f"there is a different function named {name!r} already")
            self._additions[name] += 1

    def has_function(self, name: str) -> bool:
        return isinstance(name, str) and name in self._additions

    def remove_function(self, name: str) -> None:
        with self._lock:
            if not self.has_function(name):
                raise InvalidArgumentError(f"there is no function named {reprlib.repr(name)} to remove")
            self._additions[name] -= 1
            if not self._additions[name]:
                del self._additions[name], self.added[name]
                self._on_removal()

    def abandon(self, name: str) -> None:
        """Remove a function when the next is added. It takes no lock, so a finalizer may call it."""
        self._abandoned.append(name)
