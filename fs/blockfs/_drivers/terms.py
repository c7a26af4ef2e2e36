"""What passes between the filesystem and its drivers."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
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
    """One version of a file. With no `token`, or if `encoded`, it cannot be read safely in parts."""

    path: str
    size: int
    token: object
    info: Info
    crc32c: int | None = None
    encoded: bool = False  # Then `size` and `crc32c` are those of the stored bytes, not of those read.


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

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            chunk = self.read(min(CHUNK, self.size - start))
            yield chunk
            self.progress(start + len(chunk))


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)
