"""What an index says: a header, and for each tensor its dtype, shape and place."""

from collections.abc import Mapping
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime.checkpoint._format import slices, table
from reference_runtime.checkpoint._format.messages import BundleEntry, BundleHeader
from reference_runtime.checkpoint._format.primitives import Damaged
from reference_runtime.checkpoint._format.slices import Extents

_FORMAT_VERSION = 1
_MAX_RANK = 254  # TensorFlow's own limit.


class Header(msgspec.Struct, frozen=True):
    shards: int
    big_endian: bool = False


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A tensor: `size` bytes at `offset` of data file `shard`, or else its `parts`, each an entry."""

    dtype: int
    shape: Shape
    shard: int = 0
    offset: int = 0
    size: int = 0
    crc: int = 0
    parts: tuple[tuple[Extents, "Entry"], ...] = ()

    def stored(self) -> list["Entry"]:
        """The entries that have bytes of their own."""
        return [part for _, part in self.parts] or [self]


def key_of(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


class Index:
    """Every block is checked at once. Entries are decoded on demand, so that opening is quick."""

    def __init__(self, data: bytes) -> None:
        rows = table.read_table(data)
        if not rows or rows[0][0]:
            raise Damaged("it has no header")
        self.header = _read_header(rows[0][1])
        self.records: dict[str, bytes] = {}
        self._slices: dict[bytes, bytes] = {}
        for key, record in rows[1:]:
            if not key[0] and slices.is_slice_key(key):
                self._slices[key] = record
            else:
                self.records[key.decode("utf-8", "surrogateescape")] = record

    def entry(self, name: str) -> Entry:
        entry, listed = self._read_entry(self.records[name])
        if not listed:
            return entry
        prefix = slices.key_prefix(key_of(name), len(entry.shape))
        parts: dict[Extents, Entry] = {}
        for each in listed:
            extents = tuple(
                (e.start, e.length if e.HasField("length") else slices.WHOLE) for e in each.extent
            )
            shape = slices.shape_of(slices.region(extents, entry.shape))
            record = self._slices.get(prefix + slices.key_suffix(extents))
            if record is None or extents in parts:
                raise Damaged(f"its slice {list(extents)} is missing or listed twice")
            part, nested = self._read_entry(record)
            if nested or (part.dtype, part.shape) != (entry.dtype, shape):
                raise Damaged(f"its slice {list(extents)} has another dtype or shape")
            parts[extents] = part
        return Entry(entry.dtype, entry.shape, parts=tuple(parts.items()))

    def _read_entry(self, record: bytes) -> tuple[Entry, Any]:
        """The entry, and the Slice messages that it lists."""
        message = _decode(BundleEntry, record)
        shape = message.shape
        sizes = tuple([dim.size for dim in shape.dim[: _MAX_RANK + 1]])
        entry = Entry(message.dtype, sizes, message.shard_id, message.offset, message.size, message.crc32c)
        if not entry.dtype:
            raise Damaged("it has no dtype")
        if len(sizes) > _MAX_RANK or shape.unknown_rank:
            raise Damaged(f"its shape has an unknown rank or more than {_MAX_RANK} dimensions")
        if min(entry.offset, entry.size, *sizes) < 0:
            raise Damaged("its offset, its size or a dimension is negative")
        if not 0 <= entry.shard < self.header.shards:
            raise Damaged(f"it is placed in shard {entry.shard} of {self.header.shards}")
        return entry, message.slices


def _decode(message_class: Any, record: bytes) -> Any:
    try:
        return message_class.FromString(record)
    except DecodeError:
        raise Damaged(f"its {message_class.__name__} message is malformed") from None


def _read_header(record: bytes) -> Header:
    header = _decode(BundleHeader, record)
    if header.version.min_consumer > _FORMAT_VERSION or _FORMAT_VERSION in header.version.bad_consumers:
        raise InvalidArgumentError(f"it needs a reader of a later format than version {_FORMAT_VERSION}")
    if header.num_shards < 0 or header.endianness not in (0, 1):
        raise Damaged(f"its header gives {header.num_shards} shards and byte order {header.endianness}")
    return Header(header.num_shards, header.endianness == 1)


def write_index(shards: int, entries: Mapping[str, Entry]) -> bytes:
    """For whole, little-endian tensors."""
    header = BundleHeader(num_shards=shards, version={"producer": _FORMAT_VERSION})
    rows = sorted((key_of(name), write_entry(entry)) for name, entry in entries.items())
    return table.write_table([(b"", header.SerializeToString()), *rows])


def write_entry(entry: Entry) -> bytes:
    record: bytes = BundleEntry(
        dtype=entry.dtype,
        shape={"dim": [{"size": size} for size in entry.shape]},
        shard_id=entry.shard,
        offset=entry.offset,
        size=entry.size,
        crc32c=entry.crc,
    ).SerializeToString()
    return record
