"""The files that `open_async` gives. They work on any event loop."""

from __future__ import annotations

from typing import Any, Self

from blockfs._files.decoding import DecodingReader
from blockfs._files.reader import Reader
from blockfs._files.writer import Writer

# What needs no waiting is the ordinary file's.
_SHARED = {
    *("blocksize", "closed", "fs", "full_name", "loc", "mode", "path", "size"),
    *("readable", "seek", "seekable", "tell", "writable"),
}


class _Stream:
    _file: Any

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self._file, name)

    async def __aenter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self._file)


class AsyncReader(_Stream):
    def __init__(self, file: Reader | DecodingReader) -> None:
        self._file = file

    async def read(self, length: int | None = -1) -> bytes:
        data: bytes = await self._file.read_async(length)
        return data

    async def close(self) -> None:
        self._file.close()

    async def __aexit__(self, *exception: object) -> None:
        self._file.close()


class AsyncWriter(_Stream):
    """As a Writer: only a `close` outside an exception publishes."""

    def __init__(self, file: Writer) -> None:
        self._file = file

    async def write(self, data: Any) -> int:
        return int(await self._file.write_async(data))

    async def flush(self, force: bool = False) -> None:
        """It publishes nothing."""
        self._file.flush()

    async def close(self) -> None:
        await self._file.close_async()

    async def commit(self) -> None:
        """Closes the file and publishes it, whatever exception is being handled."""
        await self._file.commit_async()

    async def discard(self) -> None:
        """Closes the file, and publishes nothing."""
        await self._file.discard_async(None)

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        await (self.close() if error_type is None or self.closed else self._file.discard_async(error))
