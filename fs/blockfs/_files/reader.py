"""A file that is open for reading."""

from __future__ import annotations

import contextlib
import hashlib
import io
import operator
from typing import Any, NoReturn

import google_crc32c
from fsspec import AbstractFileSystem

from blockfs._base.errors import Corrupt, ObjectChanged
from blockfs._cache.store import CachedStore
from blockfs._files.ahead import ReadAhead
from blockfs._versions.table import Version

_FIRST_LINE_GUESS = 256
_LONGEST_LINE_GUESS = 2**20


class Seekable(io.BufferedIOBase):
    """What readers have in common: a position, which may be past the end."""

    mode = "rb"
    size: int
    details: dict[str, Any]

    def __init__(self, fs: AbstractFileSystem, path: str, label: str) -> None:
        self.fs = fs
        self.path = path
        self._label = label
        self._position = 0

    @property
    def full_name(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    @property
    def loc(self) -> int:
        return self._position

    def readuntil(self, char: bytes = b"\n", blocks: Any = None) -> bytes:
        """Up to and with the next `char`, which may be several bytes, or else the rest of the file."""
        if not char:
            raise ValueError("char cannot be empty")
        found = bytearray()
        while not found.endswith(char) and (piece := self._read_to(char[-1:], -1)):
            found += piece
        return bytes(found)

    def readline(self, size: int | None = -1) -> bytes:
        return self._read_to(b"\n", -1 if size is None else size)

    def _read_to(self, byte: bytes, size: int) -> bytes:
        raise NotImplementedError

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
        return f"<blockfs reader of {self._label}>"


class Reader(Seekable):
    """Reads the stored bytes of one version of a file through the shared cache. It holds no block itself."""

    _version: Version | None = None  # None once closed.

    def __init__(
        self, fs: AbstractFileSystem, cached: CachedStore, version: Version, selector: dict[str, Any]
    ) -> None:
        super().__init__(fs, version.stat.path, version.label)
        self.size = version.stat.size
        self.blocksize = max(cached.cache.max_fetch_bytes, cached.settings.block_size)
        self._cached = cached
        self._stat = version.stat
        self._selector = selector
        self._peek = cached.cache.peek
        self._ahead = ReadAhead(cached, version)
        self._version = version
        # Reads have followed one another from _run_start to _run_end. _ahead is to hear of any past _due.
        self._run_start = self._run_end = self._due = -1
        # With caching off there are no blocks to check, so this sums what has been read from the start.
        self._summed = self._crc = 0

    @property
    def details(self) -> dict[str, Any]:  # type: ignore[override]
        """A reply with bytes does not say all that `info` does, so this may take a request."""
        if self._stat.info is None:
            with contextlib.suppress(FileNotFoundError):
                now = self._cached.run(lambda: self._cached.look_up(self.path, self._selector)).stat
                self._stat = now if now.identity == self._stat.identity else self._stat
        of_one_that_has_gone = {"name": self.path, "type": "file", "version": self._stat.token}
        return {**(self._stat.info or of_one_that_has_gone), "size": self.size}

    def read(self, size: int | None = -1) -> bytes:
        version = self._version or self._refuse()
        start, size = self._begin(size)
        data = self._peek(version, start, size)
        if data is None:
            self._missed(start, size)
            data = self._checked(start, self._cached.read(version, start, size))
        self._position = self._run_end = start + size
        return data

    async def read_async(self, size: int | None = -1) -> bytes:
        version = self._version or self._refuse()
        start, size = self._begin(size)
        data = self._peek(version, start, size)
        if data is None:
            self._missed(start, size)
            data = self._checked(start, await self._cached.read_async(version, start, size))
        self._position = self._run_end = start + size
        return data

    def expect_all(self) -> None:
        """The whole file is about to be read, so there is no call to start slowly."""
        self._position = self._run_end = self._due = 0
        self._run_start = -self.size

    def stop_fetching(self) -> None:
        """Cancels the fetches of this version that nobody waits for."""
        self._cached.cache._cancel_unwanted(self._version)

    def progress(self) -> tuple[int, int]:
        """How many of the stored bytes have been read, and of how many."""
        return self._position, self.size

    def close(self) -> None:
        if self._version is not None:
            self._version = None
            self._ahead.close(range(self._run_start, self._run_end))
        super().close()

    def forget(self) -> None:
        """Drops what is cached of this version."""
        version = self._version or self._refuse()
        self._cached.run(lambda: self._cached.discard(version))

    def _read_to(self, byte: bytes, size: int) -> bytes:
        version = self._version or self._refuse()
        start = end = self._position
        limit = self.size if size < 0 else min(start + size, self.size)
        pieces, guess, step = (
            [],
            _FIRST_LINE_GUESS,
            self._cached.cache.enabled and self._cached.cache.block_size,
        )
        while end < limit:
            # A look into the next block would pass for a second use of it.
            length = min(guess, limit - end, step - end % step if step else guess)
            if (data := self._peek(version, end, length)) is None:
                if start == self._run_end:
                    self._ahead.missed_in_a_run(end)
                data = self._cached.read(version, end, length)
            piece, found, _ = data.partition(byte)
            pieces += [piece, found]
            end += len(piece) + len(found)
            if found:
                break
            guess = min(guess * 4, _LONGEST_LINE_GUESS)
        self._begin(end - start)
        line = self._checked(start, b"".join(pieces))
        self._position = self._run_end = end
        return line

    def _begin(self, size: int | None) -> tuple[int, int]:
        """The start and length of a read, which is reported to `_ahead` if it continues a run."""
        start = self._position
        left = self.size - start
        size = max(left, 0) if size is None or not 0 <= size <= left else operator.index(size)
        if start != self._run_end:
            self._run_start = self._due = start
        elif start + size > self._due:
            self._due = self._ahead.follow(self._run_start, start, start + size)
        return start, size

    def _missed(self, start: int, size: int) -> None:
        if size and start == self._run_start:
            self._ahead.missed(start, size)
        elif size:
            self._ahead.missed_in_a_run(start)

    def _checked(self, start: int, data: bytes) -> bytes:
        if self._cached.cache.enabled or self._stat.crc32c is None or start not in (0, self._summed):
            return data
        crc, end = google_crc32c.extend(self._crc if start else 0, data), start + len(data)
        if end == self.size and crc != self._stat.crc32c:
            raise Corrupt(f"the bytes of {self._label} do not match its CRC-32C")
        self._summed, self._crc = end, crc
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        version = self._version or self._refuse()
        return _reopen, (self.fs, self.path, self._selector, _identity(version), self._position)


def _identity(version: Version) -> object:
    return version.stat.identity if version.copy is None else hashlib.sha256(version.copy).digest()


def _reopen(
    fs: AbstractFileSystem, path: str, selector: dict[str, Any], identity: object, position: int
) -> Reader:
    cached: CachedStore = fs._cached_store
    version = cached.run(lambda: cached.latest(path, selector))
    reader = Reader(fs, cached, version, selector)
    if _identity(version) != identity:
        raise ObjectChanged(f"{reader!r} cannot be unpickled: the file has been replaced since")
    reader.seek(position)
    return reader
