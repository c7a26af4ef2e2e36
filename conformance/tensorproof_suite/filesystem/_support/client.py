"""The subject as a case sees it: paths are relative to the case's folder, and every call is noted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from tensorproof.checks import note_call, show

_LONGEST_SHOWN_BYTES = 40

# Which positional arguments are paths in the subject, where that is not just the first.
_PATH_POSITIONS = {"copy": (0, 1), "cp_file": (0, 1), "mv": (0, 1), "put": (1,), "put_file": (1,)}


def brief(value: object) -> str:
    """A repr without bulk data."""
    if isinstance(value, bytes | bytearray) and len(value) > _LONGEST_SHOWN_BYTES:
        return f"<{len(value):,} bytes>"
    if isinstance(value, memoryview):
        return f"<memoryview of {value.nbytes:,} bytes>"
    if isinstance(value, dict) and len(value) <= 8:
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    return show(value)


def _note(function: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
    # Rendered at once: a buffer may change afterwards, and a note must not keep it alive.
    shown = [*map(brief, args), *(f"{name}={brief(value)}" for name, value in kwargs.items())]
    note_call(f"{function}({', '.join(shown)})")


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
            _note(f"{self._label}.{method}", args, kwargs)
            positions = _PATH_POSITIONS.get(method, (0,))
            full = [self._full(arg) if at in positions else arg for at, arg in enumerate(args)]
            return getattr(self.raw, method)(*full, **kwargs)

        return call

    def open(self, name: str, *args: Any, label: str = "file", **kwargs: Any) -> File:
        _note(f"{label} = {self._label}.open", (name, *args), kwargs)
        return File(self.raw.open(self._full(name), *args, **kwargs), label)

    def with_protocol(self) -> Client:
        """The same folder, with every path spelt as a URL."""
        return Client(self.raw, self.raw.unstrip_protocol(self._folder), f"{self._label}_by_url")

    def _full(self, name: Any) -> Any:
        if isinstance(name, list):
            return [self._full(each) for each in name]
        if isinstance(name, dict):
            return {self._full(each): value for each, value in name.items()}
        return f"{self._folder}/{name}" if name else self._folder


class File:
    """Forwards to an open file."""

    def __init__(self, file: Any, label: str) -> None:
        self.raw = file
        self._label = label

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.raw, name)
        if not callable(attribute):
            note_call(f"{self._label}.{name}")
            return attribute

        def call(*args: Any, **kwargs: Any) -> Any:
            _note(f"{self._label}.{name}", args, kwargs)
            return attribute(*args, **kwargs)

        return call

    def __iter__(self) -> Iterator[Any]:
        note_call(f"iter({self._label})")
        lines: Iterator[Any] = iter(self.raw)
        return lines

    def __enter__(self) -> File:
        return File(self.raw.__enter__(), self._label)

    def __exit__(self, *exception: object) -> Any:
        # Noted only if it fails, so that the last note stays the call whose result is judged.
        try:
            return self.raw.__exit__(*exception)
        except Exception:
            note_call(f"{self._label}.close()")
            raise
