"""What passes between the filesystem and its drivers."""

from __future__ import annotations

import errno
import mimetypes
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

from fsspec import AbstractFileSystem

from blockfs._spool import CHUNK

Info = dict[str, Any]
WriteMode = Literal["overwrite", "create", "append"]


@dataclass(frozen=True)
class Recipe:
    """How to make the inner filesystem, and the instance itself if the user gave one."""

    cls: Any
    args: tuple[Any, ...]
    options: dict[str, Any] = field(repr=False)
    instance: AbstractFileSystem | None = None

    def build(self, **changes: Any) -> AbstractFileSystem:
        options = {**self.options, **changes}
        if self.cls.async_impl:  # blockfs needs a loop that runs on another thread of this process.
            options.pop("asynchronous", None)
            options.pop("loop", None)
        return self.cls(*self.args, **options)


@dataclass(frozen=True)
class Stat:
    """One version of a file. With no `token`, it cannot be read safely in parts."""

    path: str
    size: int
    token: object
    info: Info
    crc32c: int | None = None
    encoded: bool = False  # With gzip. All else here is about the stored bytes.


@dataclass(frozen=True)
class Upload:
    source: BinaryIO
    size: int
    mode: WriteMode = "overwrite"
    options: dict[str, Any] = field(default_factory=dict)
    progress: Callable[[int], object] = lambda sent: None

    def read(self, size: int) -> bytes:
        data = self.source.read(size)
        if len(data) != size:
            raise OSError(errno.EIO, "The file shrank while it was being copied", self.source.name)
        return data

    def guess_type(self, path: str) -> str | None:
        """From the object's name, or else from that of the local file."""
        names = [path, str(getattr(self.source, "name", ""))]
        return next(filter(None, (mimetypes.guess_type(name)[0] for name in names)), None)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            chunk = self.read(min(CHUNK, self.size - start))
            yield chunk
            self.progress(start + len(chunk))


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def refuse_unknown(options: dict[str, Any], known: Collection[str], what: str) -> None:
    if unknown := sorted(name for name, value in options.items() if name not in known and value is not None):
        raise TypeError(f"blockfs has no option {', '.join(unknown)} for {what} on this store")


def outcome_unknown(what: str) -> OSError:
    return OSError(
        errno.EIO,
        f"The answer to {what} was lost, and it may or may not have been made. "
        "It was not repeated, since that could undo another client's change",
    )
