"""What an index says: a header, and for each tensor its dtype, shape and place."""

import re
from collections.abc import Mapping

import msgspec

from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime.checkpoint._format import slices, table, wire
from reference_runtime.checkpoint._format.slices import Extents
from reference_runtime.checkpoint._format.wire import Damaged, message_field, number_field, read_fields

_FORMAT_VERSION = 1
_MAX_RANK = 254  # TensorFlow's own limit.
_MAX_INT64 = 2**63 - 1

_NUM_SHARDS, _ENDIANNESS, _VERSION = wire.number_tag(1), wire.number_tag(2), wire.message_tag(3)
_PRODUCER, _MIN_CONSUMER = wire.number_tag(1), wire.number_tag(2)
_BAD_CONSUMER, _PACKED_BAD_CONSUMERS = wire.number_tag(3), wire.message_tag(3)
_DTYPE, _SHAPE, _SHARD = wire.number_tag(1), wire.message_tag(2), wire.number_tag(3)
_OFFSET, _SIZE, _CRC, _SLICE = (
    wire.number_tag(4),
    wire.number_tag(5),
    wire.fixed32_tag(6),
    wire.message_tag(7),
)
_DIMENSION, _UNKNOWN_RANK, _DIMENSION_SIZE = wire.message_tag(2), wire.number_tag(3), wire.number_tag(1)
_EXTENT, _START, _LENGTH = wire.message_tag(1), wire.number_tag(1), wire.number_tag(2)

# A whole tensor's record as protobuf writes it: each field once, in order. Its numbers have 56 bits at
# most, so offset and size cannot add up to too much.
_USUAL_RECORD = re.compile(
    rb"""
    (?P<head>
        \x08 NUMBER  # dtype
        \x12 (?P<length> [\0-\x7f]) (?P<shape> (?: \x12 . \x08 NUMBER )*)
        (?: \x18 NUMBER )?  # shard
    )
    \x20 (?P<offset> NUMBER) \x28 (?P<size> NUMBER) \x35 (?P<crc> ....)
    """.replace(b"NUMBER", rb"[\x80-\xff]{0,7}+[\0-\x7f]"),
    re.VERBOSE | re.DOTALL,
)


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
        self._kinds: dict[tuple[bytes, bytes], Entry] = {}
        for key, record in rows[1:]:
            if not key[0] and slices.is_slice_key(key):
                self._slices[key] = record
            else:
                self.records[key.decode("utf-8", "surrogateescape")] = record

    def entry(self, name: str) -> Entry:
        record = self.records[name]
        if usual := _USUAL_RECORD.fullmatch(record):
            head, length, shape, offset, size, crc = usual.groups()
            if length[0] == len(shape):
                # A model has many tensors of few kinds. Those of a kind differ only in place and checksum.
                kind = self._kinds.get((head, size))
                if kind is None:
                    kind = self._kinds[head, size] = self._read_entry(record)[0]
                start, checksum = wire.read_varint(offset, 0)[0], int.from_bytes(crc, "little")
                return Entry(kind.dtype, kind.shape, kind.shard, start, kind.size, checksum)
        return self._assemble(name, record)

    def _assemble(self, name: str, whole: bytes) -> Entry:
        entry, cuts = self._read_entry(whole)
        if not cuts:
            return entry
        prefix = slices.key_prefix(key_of(name), len(entry.shape))
        parts: dict[Extents, Entry] = {}
        for extents in map(_read_extents, cuts):
            shape = slices.shape_of(slices.region(extents, entry.shape))
            record = self._slices.get(prefix + slices.key_suffix(extents))
            if record is None or extents in parts:
                raise Damaged(f"its slice {list(extents)} is missing or listed twice")
            part, nested = self._read_entry(record)
            if nested or (part.dtype, part.shape) != (entry.dtype, shape):
                raise Damaged(f"its slice {list(extents)} has another dtype or shape")
            parts[extents] = part
        return Entry(entry.dtype, entry.shape, parts=tuple(parts.items()))

    def _read_entry(self, record: bytes) -> tuple[Entry, list[bytes]]:
        fields = read_fields(record)
        get = dict(fields).get
        shape = _read_shape(get(_SHAPE, b""))
        entry = Entry(get(_DTYPE, 0), shape, get(_SHARD, 0), get(_OFFSET, 0), get(_SIZE, 0), get(_CRC, 0))
        if not entry.dtype:
            raise Damaged("it has no dtype")
        if entry.shard >= self.header.shards:
            raise Damaged(f"it is placed in shard {entry.shard} of {self.header.shards}")
        if entry.offset + entry.size > _MAX_INT64:
            raise Damaged("its offset or size is negative or too large")
        return entry, [value for tag, value in fields if tag == _SLICE] if get(_SLICE) is not None else []


def _read_header(record: bytes) -> Header:
    fields = dict(read_fields(record))
    version = read_fields(fields.get(_VERSION, b""))
    needed = dict(version).get(_MIN_CONSUMER, 0)
    if needed > _FORMAT_VERSION or _FORMAT_VERSION in _bad_consumers(version):
        raise InvalidArgumentError(f"it needs a reader of a later format than version {_FORMAT_VERSION}")
    shards, endianness = fields.get(_NUM_SHARDS, 0), fields.get(_ENDIANNESS, 0)
    if shards >= 2**31 or endianness > 1:
        raise Damaged(f"its header gives {shards} shards and byte order {endianness}")
    return Header(shards, endianness == 1)


def _bad_consumers(version: list[tuple[int, int | bytes]]) -> list[int]:
    numbers = []
    for tag, value in version:
        if tag == _BAD_CONSUMER and isinstance(value, int):
            numbers.append(value)
        elif tag == _PACKED_BAD_CONSUMERS and isinstance(value, bytes):
            at = 0
            while at < len(value):
                number, at = wire.read_varint(value, at)
                numbers.append(number)
    return numbers


def _read_shape(record: bytes) -> Shape:
    fields = read_fields(record)
    shape = tuple(
        dict(read_fields(value)).get(_DIMENSION_SIZE, 0) for tag, value in fields if tag == _DIMENSION
    )
    if len(shape) > _MAX_RANK or dict(fields).get(_UNKNOWN_RANK):
        raise Damaged(f"its shape has an unknown rank or more than {_MAX_RANK} dimensions")
    if any(size > _MAX_INT64 for size in shape):
        raise Damaged("its shape has a negative dimension")
    return shape


def _read_extents(record: bytes) -> Extents:
    extents = (dict(read_fields(value)) for tag, value in read_fields(record) if tag == _EXTENT)
    return tuple((extent.get(_START, 0), extent.get(_LENGTH, slices.WHOLE)) for extent in extents)


def write_index(shards: int, entries: Mapping[str, Entry]) -> bytes:
    """For whole, little-endian tensors."""
    version = number_field(_PRODUCER, _FORMAT_VERSION)
    header = number_field(_NUM_SHARDS, shards) + message_field(_VERSION, version)
    rows = sorted((key_of(name), write_entry(entry)) for name, entry in entries.items())
    return table.write_table([(b"", header), *rows])


def write_entry(entry: Entry) -> bytes:
    shape = b"".join(message_field(_DIMENSION, number_field(_DIMENSION_SIZE, size)) for size in entry.shape)
    return (
        number_field(_DTYPE, entry.dtype)
        + message_field(_SHAPE, shape)
        + number_field(_SHARD, entry.shard)
        + number_field(_OFFSET, entry.offset)
        + number_field(_SIZE, entry.size)
        + wire.fixed32_field(_CRC, entry.crc)
    )
