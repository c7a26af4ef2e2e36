"""What an unknown filesystem can really do. It may be a wrapper, and promise more than what it wraps."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.cached import CachingFileSystem


def layers(fs: AbstractFileSystem) -> list[AbstractFileSystem]:
    """The filesystem, and those under it. fsspec's wrappers keep theirs as `fs`."""
    found = [fs]
    while isinstance(wrapped := getattr(found[-1], "fs", None), AbstractFileSystem) and len(found) < 16:
        found.append(wrapped)
    return found


def is_async(fs: AbstractFileSystem) -> bool:
    return all(layer.async_impl for layer in layers(fs))


def has_own_cache(fs: AbstractFileSystem) -> bool:
    """Such a filesystem describes the latest version of a file, but may give the bytes of an older one."""
    return any(isinstance(layer, CachingFileSystem) for layer in layers(fs))


def has_own_files(fs: AbstractFileSystem) -> bool:
    """fsspec's default file takes any bytes, and stores none."""
    return _overrides(fs, "_open") or _overrides(fs, "open")


def open_uncommitted(fs: AbstractFileSystem, path: str, mode: str, options: dict[str, Any]) -> Any:
    """A file to write that is left for the caller to commit, and belongs to no transaction."""
    if _overrides(fs, "_open"):
        return fs._open(path, mode=mode, autocommit=False, **options)
    file = fs.open(path, mode=mode, autocommit=False, **options)
    for layer in layers(fs):
        with contextlib.suppress(ValueError):
            layer.transaction.files.remove(file)
    return file


def _overrides(fs: AbstractFileSystem, name: str) -> bool:
    return getattr(type(fs), name) is not getattr(AbstractFileSystem, name)


def as_text(value: Any) -> str | None:
    """Options as they would read in any process. None if they hold an object whose contents are unknown."""
    if value is None or isinstance(value, str | bytes | int | float | os.PathLike):
        return repr(value)
    if isinstance(value, AbstractFileSystem):
        value = [type(value).__name__, value.storage_args, value.storage_options]
    if isinstance(value, dict):
        ignored = ("asynchronous", "loop", "skip_instance_cache")
        value = sorted((str(name), each) for name, each in value.items() if name not in ignored)
    if not isinstance(value, list | tuple):
        return None
    parts = list(map(as_text, value))
    return None if None in parts else repr(parts)
