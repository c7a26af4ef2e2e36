"""TensorFlow's V2 checkpoint format, written by the suite itself.

It can make what ordinary writers never do: odd layouts, and damage.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import cramjam
import google_crc32c
import ml_dtypes  # noqa: F401  Teaches NumPy the names of the narrow types.
import numpy as np

from tensorproof_suite.runtime._support.dtypes import Array, DType

Shape: TypeAlias = tuple[int, ...]
Extents: TypeAlias = Sequence[tuple[int, int] | None]
"""A start and a length for each dimension, or None for all of it."""

STRING, VARIANT = 7, 21
NUMBERS: dict[DType, int] = {
    np.dtype(name): number
    for number, name in {
        1: "float32",
        2: "float64",
        3: "int32",
        4: "uint8",
        5: "int16",
        6: "int8",
        STRING: "object",
        8: "complex64",
        9: "int64",
        10: "bool",
        14: "bfloat16",
        17: "uint16",
        18: "complex128",
        19: "float16",
        22: "uint32",
        23: "uint64",
        24: "float8_e5m2",
        25: "float8_e4m3fn",
        29: "int4",
        30: "uint4",
    }.items()
}
FOOTER_SIZE = 48
MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)


def checksum(data: bytes) -> int:
    """CRC-32C, masked."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value) if value else b""


def _message(field: int, body: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(body)) + body


def _typed(number: int, shape: Shape) -> bytes:
    return _number(1, number) + _message(2, b"".join(_message(2, _number(1, size)) for size in shape))


def _ordered(value: int) -> bytes:
    """A signed number in a slice's key."""
    if value < 0:
        return bytes(255 - byte for byte in _ordered(-value - 1))
    width = next(n for n in range(1, 10) if value < 2 ** (7 * n - 1))
    return (((1 << width) - 1 << 7 * width) + value).to_bytes(width, "big")


class Bundle:
    """A checkpoint in the making."""

    def __init__(self, shards: int = 1, order: Literal["<", ">"] = "<", min_consumer: int = 0) -> None:
        self._order = order
        self.data = [bytearray() for _ in range(shards)]
        version = _message(3, _number(1, 1) + _number(2, min_consumer))
        self._records = {b"": _number(1, shards) + _number(2, order == ">") + version}
        self.spans: dict[str | bytes, range] = {}
        """Where each tensor is in its data file."""
        self.blocks: list[range] = []
        """Where the blocks are in the latest `index`. The last two are the metaindex and the index block."""

    @classmethod
    def of(cls, tensors: Mapping[str, Array], **options: Any) -> "Bundle":
        """The shards take the tensors in turn."""
        bundle = cls(**options)
        for place, (name, values) in enumerate(tensors.items()):
            bundle.add(name, values, shard=place % len(bundle.data))
        return bundle

    def add(self, name: str | bytes, values: Array, shard: int = 0, shape: Shape | None = None) -> None:
        """`shape` is what the index is to claim."""
        if values.dtype == object:
            lengths = struct.pack(f"{self._order}{values.size}I", *map(len, values.flat))
            rest = struct.pack(f"{self._order}I", checksum(lengths)) + b"".join(values.flat)
            stored, summed = b"".join(_varint(len(each)) for each in values.flat) + rest, lengths + rest
        else:
            width = values.itemsize // 2 if values.dtype.kind == "c" else values.itemsize
            words = np.frombuffer(values.tobytes(), f"u{width}")
            stored = summed = words.astype(f"{self._order}u{width}").tobytes()
        typed = _typed(NUMBERS[values.dtype], values.shape if shape is None else shape)
        self._store(name, typed, shard, stored, summed)

    def add_variant(self, name: str) -> None:
        """A scalar, of a type that nobody has registered."""
        proto = _message(1, b"tensorproof::Opaque")
        summed = struct.pack("<Q", len(proto)) + proto
        tail = struct.pack("<I", checksum(summed))
        self._store(name, _typed(VARIANT, ()), 0, _varint(len(proto)) + proto + tail, summed + tail)

    def add_slices(self, name: str, whole: Array, slices: Sequence[Extents]) -> None:
        """A partitioned variable with an ASCII name. The shards take its slices in turn."""
        record = _typed(NUMBERS[whole.dtype], whole.shape)
        for place, extents in enumerate(slices):
            key, proto = b"\0" + name.encode() + bytes([0, 1, 1, whole.ndim]), b""
            for extent in extents:
                key += b"".join(map(_ordered, extent or (0, -1)))
                proto += _message(1, _number(1, extent[0]) + _number(2, extent[1]) if extent else b"")
            region = tuple(slice(each[0], sum(each)) if each else slice(None) for each in extents)
            self.add(key, whole[region], shard=place % len(self.data))
            record += _message(7, proto)
        self._records[name.encode()] = record

    def _store(self, name: str | bytes, typed: bytes, shard: int, stored: bytes, summed: bytes) -> None:
        offset = len(self.data[shard])
        self.data[shard] += stored
        self.spans[name] = range(offset, offset + len(stored))
        place = _number(3, shard) + _number(4, offset) + _number(5, len(stored))
        crc = _varint(6 << 3 | 5) + struct.pack("<I", checksum(summed))
        self._records[name.encode() if isinstance(name, str) else name] = typed + place + crc

    def index(self, per_block: int = 1000, snappy: bool = False) -> bytearray:
        file, self.blocks = bytearray(), []

        def append(rows: Sequence[tuple[bytes, bytes]], interval: int) -> bytes:
            block = _block(rows, interval)
            block = bytes(cramjam.snappy.compress_raw(block)) + b"\1" if snappy else block + b"\0"
            self.blocks.append(range(len(file), len(file) + len(block) - 1))
            file.extend(block + struct.pack("<I", checksum(block)))
            return _varint(self.blocks[-1].start) + _varint(len(self.blocks[-1]))

        rows = sorted(self._records.items())
        groups = [rows[start : start + per_block] for start in range(0, len(rows), per_block)]
        handles = [(group[-1][0], append(group, 16)) for group in groups]
        return file + (append([], 1) + append(handles, 1)).ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC

    def files(self, name: str, index: bytes | bytearray | None = None) -> dict[str, bytes]:
        count = len(self.data)
        shards = {data_file(name, shard, count): bytes(data) for shard, data in enumerate(self.data)}
        return {**shards, f"{name}.index": bytes(self.index() if index is None else index)}


def data_file(name: str, shard: int = 0, shards: int = 1) -> str:
    return f"{name}.data-{shard:05}-of-{shards:05}"


def _block(rows: Sequence[tuple[bytes, bytes]], interval: int) -> bytes:
    body, restarts, previous = bytearray(), [], b""
    for place, (key, value) in enumerate(rows):
        if place % interval == 0:
            restarts.append(len(body))
            previous = b""
        shared = next(n for n in range(len(previous), -1, -1) if key.startswith(previous[:n]))
        body += _varint(shared) + _varint(len(key) - shared) + _varint(len(value)) + key[shared:] + value
        previous = key
    restarts = restarts or [0]
    return bytes(body) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
