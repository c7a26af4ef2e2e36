"""Parsing the V2 checkpoint that a subject has saved, which is trusted no further than its checksums."""

import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import cramjam
import numpy as np

from tensorproof import Severity
from tensorproof.checks import Mismatch, expect_equal
from tensorproof_suite.runtime._support.dtypes import Array
from tensorproof_suite.runtime.checkpoints._bundles import FOOTER_SIZE, MAGIC, NUMBERS, checksum, data_file


def parse(files: Mapping[str, bytes], name: str) -> dict[str, Array]:
    """The whole, fixed-width, little-endian tensors of the checkpoint `name` among `files`."""
    try:
        return dict(_tensors(files, name))
    except (LookupError, ValueError, TypeError, struct.error, cramjam.DecompressionError) as error:
        got = f"the files {sorted(files)}, and on parsing them {error!r}"
        # The error is this parser's, not the subject's, and so is no cause to report.
        raise Mismatch(
            expected=f"a V2 checkpoint named {name!r}", got=got, severity=Severity.CRITICAL
        ) from None


def _tensors(files: Mapping[str, bytes], name: str) -> Iterator[tuple[str, Array]]:
    index = files[f"{name}.index"]
    expect_equal(index[-len(MAGIC) :], MAGIC, call="the magic number at the end of the saved index")
    footer = _Cursor(index[-FOOTER_SIZE:])
    _metaindex = footer.varint(), footer.varint()
    rows = [row for _, handle in _rows(index, footer) for row in _rows(index, _Cursor(handle))]
    keys = [key for key, _ in rows]
    expect_equal(keys, sorted({b"", *keys}), call="the keys of the saved index, the header's first")
    shards = dict(_fields(rows[0][1]))[1]
    dtypes = {number: dtype for dtype, number in NUMBERS.items()}
    for key, record in rows[1:]:
        entry: dict[int, Any] = {2: b"", 3: 0, 4: 0, 5: 0, 6: 0} | dict(_fields(record))
        shape = [dict(_fields(dimension)).get(1, 0) for _, dimension in _fields(entry[2])]
        data = files[data_file(name, entry[3], shards)][entry[4] :][: entry[5]]
        expect_equal(
            entry[6],
            checksum(data),
            call=f"the saved checksum of {key.decode()!r}",
            severity=Severity.CRITICAL,
        )
        expect_equal(
            len(data),
            math.prod(shape) * dtypes[entry[1]].itemsize,
            call=f"the size of {key!r}",
            severity=Severity.CRITICAL,
        )
        yield key.decode(), np.frombuffer(data, dtypes[entry[1]]).reshape(shape)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at]

    def varint(self) -> int:
        (byte,) = self.take(1)
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7


def _rows(index: bytes, handle: _Cursor) -> Iterator[tuple[bytes, bytes]]:
    offset, size = handle.varint(), handle.varint()
    block, (kind, crc) = index[offset : offset + size], struct.unpack_from("<BI", index, offset + size)
    expect_equal(
        crc,
        checksum(block + bytes([kind])),
        call="the checksum of a block of the saved index",
        severity=Severity.CRITICAL,
    )
    block = bytes(cramjam.snappy.decompress_raw(block)) if kind else block
    (restarts,) = struct.unpack("<I", block[-4:])
    cursor, key = _Cursor(block[: -4 * (restarts + 1)]), b""
    while cursor:
        shared, unshared, length = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(unshared)
        yield key, cursor.take(length)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    cursor = _Cursor(message)
    while cursor:
        field, kind = divmod(cursor.varint(), 8)
        if kind == 0:
            yield field, cursor.varint()
        elif kind == 2:
            yield field, cursor.take(cursor.varint())
        else:
            yield field, int.from_bytes(cursor.take({1: 8, 5: 4}[kind]), "little")
