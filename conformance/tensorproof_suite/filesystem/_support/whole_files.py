"""The calls that write a whole file, and those that read one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorproof import Severity
from tensorproof.checks import Mismatch, expect, show_error
from tensorproof_suite.filesystem._support.client import Client, File
from tensorproof_suite.filesystem._support.folder import LocalFolder

Writer = Callable[[Client, str, bytes, LocalFolder], object]
Reader = Callable[[Client, str, int, LocalFolder], Any]

# Latin-1 without newline translation carries any bytes through text mode.
_TRANSPARENT = {"encoding": "latin-1", "newline": ""}


def write(fs: Client, name: str, data: Any, mode: str = "wb", **options: Any) -> None:
    with fs.open(name, mode, **options) as file:
        file.write(data)


def open_exclusive(fs: Client, name: str, **options: Any) -> File:
    """To refuse the mode with ValueError, as `open` does, is only another way of declining it."""
    try:
        return fs.open(name, "xb", **options)
    except ValueError as error:
        expected = "a file, or NotImplementedError"
        raise Mismatch(expected=expected, got=show_error(error), severity=Severity.MINOR) from error


def write_exclusive(fs: Client, name: str, data: bytes) -> None:
    with open_exclusive(fs, name) as file:
        file.write(data)


def read(fs: Client, name: str, mode: str = "rb", **options: Any) -> Any:
    with fs.open(name, mode, **options) as file:
        return file.read()


def _write_in_pieces(fs: Client, name: str, data: bytes, _: LocalFolder) -> None:
    step = len(data) // 37 + 1
    with fs.open(name, "wb") as file:
        for start in range(0, len(data), step):
            file.write(data[start : start + step])


def _write_and_flush(fs: Client, name: str, data: bytes, _: LocalFolder) -> None:
    middle = len(data) // 2
    with fs.open(name, "wb") as file:
        for piece in (b"", data[:middle], b"", data[middle:]):
            file.write(piece)
            file.flush()


def _write_and_close(fs: Client, name: str, data: bytes, _: LocalFolder) -> None:
    file = fs.open(name, "wb")
    file.write(data)
    file.close()
    file.close()


def _upload(method: str) -> Writer:
    def upload(fs: Client, name: str, data: bytes, local: LocalFolder) -> None:
        local.create({"upload": data})
        getattr(fs, method)(local("upload"), name)

    return upload


WRITERS: dict[str, Writer] = {
    "open": lambda fs, name, data, _: write(fs, name, data),
    "pieces": _write_in_pieces,
    "flushed": _write_and_flush,
    "closed_twice": _write_and_close,
    "pipe": lambda fs, name, data, _: fs.pipe(name, data),
    "pipe_dict": lambda fs, name, data, _: fs.pipe({name: data}),
    "pipe_file": lambda fs, name, data, _: fs.pipe_file(name, data),
    "write_bytes": lambda fs, name, data, _: fs.write_bytes(name, data),
    "write_text": lambda fs, name, data, _: fs.write_text(name, data.decode("latin-1"), **_TRANSPARENT),
    "put": _upload("put"),
    "put_file": _upload("put_file"),
}


def _read_in_pieces(fs: Client, name: str, size: int, _: LocalFolder) -> bytes:
    with fs.open(name, "rb") as file:
        return b"".join(file.read(size // 5 + 1) for _ in range(6))


def _read_backwards(fs: Client, name: str, size: int, _: LocalFolder) -> bytes:
    step = size // 3 + 1
    data = b""
    with fs.open(name, "rb") as file:
        for start in reversed(range(0, size, step)):
            file.seek(start)
            data = file.read(step) + data
    return data


def _read_into(fs: Client, name: str, size: int, _: LocalFolder) -> bytes:
    buffer = bytearray(size + 1)
    with fs.open(name, "rb") as file:
        return bytes(buffer[: file.readinto(buffer)])


def _read_ranges(fs: Client, name: str, size: int, _: LocalFolder) -> bytes:
    starts = list(range(0, size, size // 3 + 1))
    if not starts:
        return bytes(fs.cat_ranges([name], [None], [None], on_error="raise")[0])
    return b"".join(fs.cat_ranges([name] * len(starts), starts, [*starts[1:], size], on_error="raise"))


def _cat(fs: Client, name: str, *_: object) -> Any:
    data = fs.cat(name)
    # The right bytes in a dict are a wrong shape, which is less grave than wrong bytes.
    expect(not isinstance(data, dict), expected="bytes", got=type(data))
    return data


def _download(method: str) -> Reader:
    def download(fs: Client, name: str, _: int, local: LocalFolder) -> bytes | None:
        getattr(fs, method)(name, local("download"))
        return local.files().get("download")

    return download


READERS: dict[str, Reader] = {
    "open": lambda fs, name, *_: read(fs, name),
    "pieces": _read_in_pieces,
    "backwards": _read_backwards,
    "readinto": _read_into,
    "cat": _cat,
    "cat_file": lambda fs, name, *_: fs.cat_file(name),
    "cat_ranges": _read_ranges,
    "read_bytes": lambda fs, name, *_: fs.read_bytes(name),
    "read_text": lambda fs, name, *_: fs.read_text(name, **_TRANSPARENT).encode("latin-1"),
    "head": lambda fs, name, size, _: fs.head(name, size + 1),
    "tail": lambda fs, name, size, _: fs.tail(name, size + 1),
    "read_block": lambda fs, name, size, _: fs.read_block(name, 0, size + 1),
    "get": _download("get"),
    "get_file": _download("get_file"),
}


def pick(routes: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: routes[name] for name in names.split()}
