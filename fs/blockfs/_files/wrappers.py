"""Text and compression on top of a writer, which pass `close`, `commit` and `discard` on to it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from typing import Any

from fsspec.compression import compr, register_compression

from blockfs._files.writer import Writer


class _Wrapper(io.IOBase):
    _writer: Writer

    def commit(self) -> None:
        """Closes the file and publishes it, whatever exception is being handled."""
        self._writer._excuse_close()
        self.close()
        self._writer.commit()

    def discard(self) -> None:
        """Closes the file, and publishes nothing."""
        self._writer._abandon()
        self.close()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error_type is not None and not self.closed:
            self._writer._abandon(error)
        self.close()


class TextWriter(_Wrapper, io.TextIOWrapper):
    def __init__(self, buffer: Any, writer: Writer, **options: Any) -> None:
        super().__init__(buffer, **options)
        self._writer = writer


class CompressingWriter(_Wrapper, io.BufferedIOBase):
    """A compressor that, unlike the usual ones, closes the file under it."""

    def __init__(self, writer: Writer, compress: Callable[[Any], Any]) -> None:
        self.mode = writer.mode
        self._writer = writer
        self._position = writer.tell()  # Not 0 when appending, so that text gets no second byte-order mark.
        self._compressor: Any = None  # For the finaliser, should the next line raise.
        self._compressor = compress(_KeptOpen(writer))

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._writer.seekable()

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        self._compressor.write(data)
        self._position += (size := memoryview(data).nbytes)
        return size

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._writer:
                if self._compressor is not None:
                    self._compressor.close()

    def _dealloc_warn(self, wrapper: object) -> None:
        self._writer._dealloc_warn(wrapper)

    def __del__(self) -> None:
        self._dealloc_warn(self)
        with contextlib.suppress(ValueError, OSError):  # The collector may have closed the writer first.
            self.close()


class _KeptOpen(io.RawIOBase):
    """Some compressors do close their file, even from a finaliser. That must not publish it."""

    mode = "wb"

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return memoryview(data).nbytes if self._writer.closed else self._writer.write(data)


class _Codec:
    """One of fsspec's codecs. It is as it was for any file but ours."""

    def __init__(self, name: str, codec: Callable[..., Any]) -> None:
        self._name, self._codec = name, codec

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not args or not isinstance(writer := args[0], Writer):
            return self._codec(*args, **options)
        if self._name == "zip" and writer.tell():
            writer.discard()
            raise ValueError(f"{writer!r} cannot append a zip archive, which would hide the earlier one")
        return CompressingWriter(writer, lambda file: self._codec(file, **{**options, "mode": "w"}))


def adapt_codecs() -> None:
    """Makes fsspec's compressors close our writers.

    `fsspec.open(..., compression=...).open()` returns a bare compressor, and the usual ones leave their file
    open. Closing one would then look just like dropping it.
    """
    for name, codec in list(compr.items()):
        if name is not None and not isinstance(codec, _Codec):
            register_compression(name, _Codec(name, codec), [], force=True)
