"""A gzip-encoded file that is open for reading. It is decoded only as far as it is read, and never stored."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Callable
from typing import Any

from blockfs._base.workers import in_thread
from blockfs._files.reader import Reader, Seekable

_STEP = 2**20


class DecodingReader(Seekable):
    """Going back starts the decoding again, and the first use of `size` decodes the rest of the file."""

    def __init__(self, stored: Reader, position: int = 0) -> None:
        super().__init__(stored.fs, stored.path, stored._label)
        self.blocksize = stored.blocksize
        self._stored = stored
        self._position = position
        self._decoder: gzip.GzipFile | None = None
        self._size: int | None = None

    @property
    def size(self) -> int:  # type: ignore[override]
        if self._size is None:
            self._size = self._decode(lambda decoder: decoder.seek(0, io.SEEK_END))
        return self._size

    @property
    def details(self) -> dict[str, Any]:  # type: ignore[override]
        return {**self._stored.details, "size": self.size}

    def read(self, size: int | None = -1) -> bytes:
        def read(decoder: gzip.GzipFile) -> bytes:
            if size is None or size < 0:
                return decoder.read()
            data = io.BytesIO()  # In steps, since the decoder sets aside all the room that it is asked for.
            while data.write(decoder.read(min(size - data.tell(), _STEP))):
                pass
            return data.getvalue()

        return self._advance(read)

    async def read_async(self, size: int | None = -1) -> bytes:
        return await in_thread(lambda: self.read(size))

    def _read_to(self, byte: bytes, size: int) -> bytes:
        def read(decoder: gzip.GzipFile) -> bytes:
            if byte == b"\n":
                return decoder.readline(size)
            found = bytearray()
            while not found.endswith(byte) and (ahead := decoder.peek(1)):
                found += decoder.read(ahead.find(byte) + 1 or len(ahead))
            return bytes(found)

        return self._advance(read)

    def read_slice(self, wanted: slice) -> bytes:
        from_end = any(bound is not None and bound < 0 for bound in (wanted.start, wanted.stop))
        start, end = wanted.indices(self.size)[:2] if from_end else (wanted.start or 0, wanted.stop)
        self.seek(start)
        return self.read(None if end is None else max(end - start, 0))

    def expect_all(self) -> None:
        self._stored.expect_all()

    def stop_fetching(self) -> None:
        self._stored.stop_fetching()

    def progress(self) -> tuple[int, int]:
        return self._stored.progress()

    def close(self) -> None:
        self._stored.close()
        super().close()

    def _advance(self, read: Callable[[gzip.GzipFile], bytes]) -> bytes:
        start = self._position
        data: bytes = self._decode(lambda decoder: read(decoder) if decoder.seek(start) == start else b"")
        self._position += len(data)
        return data

    def _decode(self, step: Callable[[gzip.GzipFile], Any]) -> Any:
        if self.closed:
            self._refuse()
        # A decoder that has met an error may be anywhere, so only one that has not is kept.
        decoder, self._decoder = self._decoder, None
        if decoder is None:
            self._stored.seek(0)
            decoder = gzip.GzipFile(fileobj=self._stored, mode="rb")
        try:
            result = step(decoder)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            self._stored.forget()  # A block may have been damaged on its way.
            raise OSError(f"the file of {self!r} is marked as gzip, but does not decode: {error}") from None
        self._decoder = decoder
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodingReader, (self._stored, self._position)
