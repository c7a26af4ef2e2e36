"""What passes between the filesystem and its stores."""

from __future__ import annotations

import errno
import io
import mimetypes
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Literal, cast

from blockfs._base.spool import CHUNK
from blockfs._base.workers import in_thread

Info = dict[str, Any]
WriteMode = Literal["overwrite", "create", "append"]


@dataclass(frozen=True, slots=True)
class Stat:
    """One version of a file. With no `token`, it cannot be read safely in parts."""

    path: str
    size: int
    token: str | None
    info: Info | None = None  # A reply with bytes says less than `info` would, and then this is None.
    crc32c: int | None = None
    encoded: bool = False  # With gzip. All else here is about the stored bytes.
    shows_access: bool = True  # Whether a client that was told this may also read the bytes.

    @property
    def identity(self) -> tuple[str | None, int, bool]:
        return self.token, self.size, self.encoded

    def without_info(self) -> Stat:
        return replace(self, info=None)


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer whose headers have come. Its body is the bytes of `span`. Whoever holds it closes it."""

    stat: Stat | None  # None if the headers do not name a version.
    span: range
    read: Callable[[], Awaitable[bytes]]  # The next piece, or nothing at the end.
    close: Callable[[], object]


@dataclass(frozen=True)
class Write:
    """What is to be written where."""

    path: str
    mode: WriteMode = "overwrite"
    options: dict[str, Any] = field(default_factory=dict)
    local_name: str = ""
    progress: Callable[[int], object] = lambda sent: None

    def guess_type(self) -> str | None:
        """From the object's name, or else from that of the local file."""
        return next(
            filter(None, (mimetypes.guess_type(name)[0] for name in (self.path, self.local_name))), None
        )


@dataclass(frozen=True)
class Payload:
    """All the bytes of a write."""

    source: BinaryIO
    size: int

    @classmethod
    def of(cls, data: bytes) -> Payload:
        return cls(io.BytesIO(data), len(data))

    def after(self, start: bytes) -> Payload:
        """For a payload that has not been read from."""
        return Payload(cast(BinaryIO, _Joined(start, self.source)), len(start) + self.size)

    def read(self, size: int) -> bytes:
        data = self.source.read(size)
        if len(data) != size:
            raise OSError(errno.EIO, "The file shrank while it was being copied", self.source.name)
        return data

    async def read_async(self, size: int) -> bytes:
        return (
            self.read(size)
            if isinstance(self.source, io.BytesIO)
            else await in_thread(lambda: self.read(size))
        )

    def chunks(self, progress: Callable[[int], object] = lambda sent: None) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            chunk = self.read(min(CHUNK, self.size - start))
            yield chunk
            progress(start + len(chunk))


class _Joined:
    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def read(self, size: int) -> bytes:
        data = self._start.read(size)
        return data + self._rest.read(size - len(data))

    def seek(self, offset: Literal[0]) -> None:
        self._start.seek(0)
        self._rest.seek(0)
