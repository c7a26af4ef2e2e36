"""A file that is open for reading."""

from __future__ import annotations

import hashlib
import io
import operator
from typing import TYPE_CHECKING, Any, NoReturn

import google_crc32c

from blockfs._ahead import ReadAhead
from blockfs._errors import Corrupt, ObjectChanged
from blockfs._store import Version

if TYPE_CHECKING:
    from blockfs._filesystem import BlockFileSystem

_FIRST_LINE_GUESS = 256
_LONGEST_LINE_GUESS = 2**20


class Seekable(io.BufferedIOBase):
    """What readers have in common: a position, which may be past the end."""

    mode = "rb"
    size: int
    details: dict[str, Any]

    def __init__(self, fs: BlockFileSystem, path: str) -> None:
        self.fs = fs
        self.path = path
        self._position = 0

    def read1(self, size: int | None = -1) -> bytes:
        return self.read(io.DEFAULT_BUFFER_SIZE if size is None or size < 0 else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if self.closed:
            self._refuse()
        position = operator.index(offset)
        if whence == io.SEEK_CUR:
            position += self._position
        elif whence == io.SEEK_END:
            position += self.size
        elif whence != io.SEEK_SET:
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        if position < 0:
            raise ValueError(f"cannot seek to {position}, before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        if self.closed:
            self._refuse()
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def info(self) -> dict[str, Any]:
        return self.details

    def _refuse(self) -> NoReturn:
        raise ValueError("I/O operation on closed file")

    def __repr__(self) -> str:
        return f"<blockfs reader of {self.fs._driver.describe(self.path)}>"


class Reader(Seekable):
    """Reads the stored bytes of one version of a file through the shared cache. It holds no block itself."""

    _version: Version | None = None  # None once closed.

    def __init__(self, fs: BlockFileSystem, version: Version, selector: dict[str, Any]) -> None:
        super().__init__(fs, version.stat.path)
        self._store = store = fs._store
        self.size = version.size
        self.blocksize = store.settings.block_size
        self.details = {**version.info, "size": version.size}
        self._version = version
        self._selector = selector
        self._hit = store.cache._hit
        self._ahead = ReadAhead(store, version)
        # Reads have followed one another from _run_start to _run_end. _ahead is to hear of any past _due.
        self._run_start = self._run_end = self._due = -1
        # With caching off there are no blocks to check, so this sums what has been read from the start.
        self._summed = self._crc = 0

    def read(self, size: int | None = -1) -> bytes:
        version = self._version or self._refuse()
        start = self._position
        left = self.size - start
        size = max(left, 0) if size is None or not 0 <= size <= left else operator.index(size)
        end = start + size
        if start != self._run_end:
            self._run_start = self._due = start
        elif end > self._due:
            self._due = self._ahead.follow(self._run_start, start, end)
        data = self._hit(version.body, start, size) or self._read_slowly(version, start, size)
        self._position = self._run_end = end
        return data

    def readline(self, size: int | None = -1) -> bytes:
        version = self._version or self._refuse()
        start = end = self._position
        limit = self.size if size is None or size < 0 else min(start + size, self.size)
        pieces, guess = [], _FIRST_LINE_GUESS
        while end < limit:
            piece, newline, _ = self._store.read(version, end, min(guess, limit - end)).partition(b"\n")
            pieces += [piece, newline]
            end += len(piece) + len(newline)
            if newline:
                break
            guess = min(guess * 4, _LONGEST_LINE_GUESS)
        if start != self._run_end:
            self._run_start = self._due = start
        elif end > self._due:
            self._due = self._ahead.follow(self._run_start, start, end)
        line = self._checked(version, start, b"".join(pieces))
        self._position = self._run_end = end
        return line

    def close(self) -> None:
        if self._version is not None:
            self._version = None
            self._ahead.close()
        super().close()

    def forget(self) -> None:
        """Drops what is cached of this version."""
        self._store.retire(self._version or self._refuse())

    def copy_to(self, target: Any, progress: Any) -> None:
        progress.set_size(self.size)
        self._position = self._run_end = self._due = 0
        self._run_start = -self.size  # The whole file is wanted, so there is no call to start slowly.
        while chunk := self.read(
            self.blocksize if self._store.cache.enabled and self.blocksize > 2**16 else 2**22
        ):
            target.write(chunk)
            progress.relative_update(len(chunk))

    def _read_slowly(self, version: Version, start: int, size: int) -> bytes:
        if size and start == self._run_start:
            self._ahead.land(start, size)
        return self._checked(version, start, self._store.read(version, start, size))

    def _checked(self, version: Version, start: int, data: bytes) -> bytes:
        if self._store.cache.enabled or version.stat.crc32c is None or start not in (0, self._summed):
            return data
        crc, end = google_crc32c.extend(self._crc if start else 0, data), start + len(data)
        if end == self.size and crc != version.stat.crc32c:
            raise Corrupt(f"the bytes of {version.body.label} do not match its CRC-32C")
        self._summed, self._crc = end, crc
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        version = self._version or self._refuse()
        return _reopen, (self.fs, self.path, self._selector, _identity(version), self._position)


def _identity(version: Version) -> object:
    if version.copy is None:
        return version.stat.token, version.size
    return hashlib.sha256(version.copy).digest()


def _reopen(
    fs: BlockFileSystem, path: str, selector: dict[str, Any], identity: object, position: int
) -> Reader:
    version = fs._store.latest(path, **selector)
    reader = Reader(fs, version, selector)
    if _identity(version) != identity:
        raise ObjectChanged(f"{reader!r} cannot be unpickled: the file has been replaced since")
    reader.seek(position)
    return reader
