"""The subject as a case sees it: paths are relative to the case's folder, and every call is noted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from tensorproof import Unsupported
from tensorproof.checks import Action, note_call, note_circumstance, noted_on_error, show
from tensorproof_suite.filesystem._support.actions import file_action, filesystem_action

CHANGED_BY_ANOTHER = "after another client's change"
_LONGEST_SHOWN_BYTES = 40

# Which positional arguments are paths in the subject, where that is not just the first.
_PATH_POSITIONS = {
    **dict.fromkeys(["copy", "cp", "cp_file", "move", "mv", "rename", "symlink"], (0, 1)),
    **dict.fromkeys(["put", "put_file", "upload"], (1,)),
}


def brief(value: object) -> str:
    """A repr without bulk data."""
    if isinstance(value, bytes | bytearray) and len(value) > _LONGEST_SHOWN_BYTES:
        return f"<{len(value):,} bytes>"
    if isinstance(value, memoryview):
        return f"<memoryview of {value.nbytes:,} bytes>"
    if isinstance(value, dict) and len(value) <= 8:
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    return show(value)


def _shown(function: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> str:
    # Rendered at once: a buffer may change afterwards, and a note must not keep it alive.
    shown = [*map(brief, args), *(f"{name}={brief(value)}" for name, value in kwargs.items())]
    return f"{function}({', '.join(shown)})"


class LocalPath(str):
    """A path on this machine's disk. Reports show it without the temporary folder that it is in."""

    _shown: str

    def __new__(cls, base: Path, name: str) -> LocalPath:
        path = super().__new__(cls, f"{base.as_posix()}/{name}")
        path._shown = f"<local>/{name}"
        return path

    def __repr__(self) -> str:
        return repr(self._shown)


class Client:
    """Forwards any method to a filesystem. Pass paths by position; `""` is the case's folder."""

    def __init__(self, fs: AbstractFileSystem, folder: str, label: str = "fs") -> None:
        self.raw = fs
        self._folder = folder
        self._label = label

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            positions = _PATH_POSITIONS.get(method.removeprefix("_"), (0,))
            action = self._action(method, positions, args, kwargs)
            note_call(f"{self._label}.{action.shown}", action)
            full = [self._full(arg) if at in positions else arg for at, arg in enumerate(args)]
            return getattr(self.raw, method)(*full, **kwargs)

        return call

    def open(self, name: str, *args: Any, label: str = "file", **kwargs: Any) -> File:
        action = self._action("open", (0,), (name, *args), kwargs)
        if label != "file":
            note_circumstance("with another file open")
        note_call(f"{label} = {self._label}.{action.shown}", action)
        return File(self.raw.open(self._full(name), *args, **kwargs), label, action)

    def with_protocol(self) -> Client:
        """The same folder, with every path spelt as a URL."""
        return Client(self.raw, self.raw.unstrip_protocol(self._folder), f"{self._label}_by_url")

    def _action(
        self, method: str, positions: tuple[int, ...], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Action:
        paths = [arg for at, arg in enumerate(args) if at in positions]
        rest = [arg for at, arg in enumerate(args) if at not in positions]
        action = filesystem_action(self.raw, method, _shown(method, args, kwargs), paths, rest, kwargs)
        if action.changes and self._label == "other_client":
            note_circumstance(CHANGED_BY_ANOTHER)
        elif self._label.endswith("_by_url"):
            note_circumstance("with paths as URLs")
        return action

    def _full(self, name: Any) -> Any:
        if isinstance(name, list):
            return [self._full(each) for each in name]
        if isinstance(name, dict):
            return {self._full(each): value for each, value in name.items()}
        if "?" in name and "://" in self._folder and not self._label.endswith("_by_url"):
            raise Unsupported("the subject's paths are URLs, in which `?` begins a query")
        return f"{self._folder}/{name}" if name else self._folder


class File:
    """Forwards to an open file."""

    def __init__(self, file: Any, label: str, opened: Action | None = None) -> None:
        self.raw = file
        self._label = label
        self._opened = opened or Action("open", label)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.raw, name)
        if not callable(attribute):
            note_call(f"{self._label}.{name}", self._action(name, name)._replace(shown=f"file.{name}"))
            return attribute

        def call(*args: Any, **kwargs: Any) -> Any:
            action = self._action(name, shown := _shown(name, args, kwargs), args)
            note_call(f"{self._label}.{shown}", action)
            return attribute(*args, **kwargs)

        return call

    def __iter__(self) -> Iterator[Any]:
        note_call(f"iter({self._label})")
        lines: Iterator[Any] = iter(self.raw)
        return lines

    def __enter__(self) -> File:
        return File(self.raw.__enter__(), self._label, self._opened)

    def __exit__(self, *exception: object) -> Any:
        # Noted only if it fails, so that the last note stays the call whose result is judged.
        with noted_on_error(f"{self._label}.close()", self._action("close", "close()")):
            return self.raw.__exit__(*exception)

    def _action(self, method: str, shown: str, args: tuple[object, ...] = ()) -> Action:
        return file_action(self._opened, self.raw, method, shown, args)
