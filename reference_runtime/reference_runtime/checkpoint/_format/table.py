"""The LevelDB-style table that an index file is: sorted keys and their values, in checksummed blocks.

Reading accounts for every byte: the blocks must tile the file, each under its checksum, and the footer must
be the shortest encoding of its handles. Work and memory are linear in the size of the file.
"""

import struct
from collections.abc import Iterable

from reference_runtime.checkpoint._format.primitives import Damaged, extend_crc, mask, read_varint, varint

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
BLOCK_SIZE = 262_144

_TRAILER_SIZE = 5
_PLAIN, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16
# Snappy's densest element makes 64 bytes of 3.
_MAX_SNAPPY_RATIO = 22
# Keys share prefixes only between restarts, so a valid block's keys come to at most 16 times its size.
_MAX_KEY_RATIO = 2 * _RESTART_INTERVAL

Handle = tuple[int, int]
Rows = list[tuple[bytes, bytes]]


def check_magic(tail: bytes) -> None:
    if len(tail) < FOOTER_SIZE:
        raise Damaged(f"it is truncated: {len(tail)} bytes are too few for an index")
    if not tail.endswith(MAGIC):
        raise Damaged(
            "it does not end as an index does: it is truncated, overwritten or another kind of file"
        )


def read_table(data: bytes) -> Rows:
    check_magic(data)
    footer = data[-FOOTER_SIZE:]
    meta, at = _read_handle(footer, 0)
    directory, _ = _read_handle(footer, at)
    if footer != _footer(meta, directory) or (_end(meta), _end(directory)) != (
        directory[0],
        len(data) - FOOTER_SIZE,
    ):
        raise Damaged("its footer does not describe the file")
    _read_block(data, meta, "its metaindex block")
    rows: Rows = []
    position = 0
    for _, value in _read_block(data, directory, "its list of blocks"):
        handle, _ = _read_handle(value, 0)
        if handle[0] != position or _end(handle) > meta[0]:
            raise Damaged("its blocks overlap or leave a gap")
        last = rows[-1][0] if rows else None
        which = f"the tensors after {last[:200].decode(errors='replace')!r}" if last else "the first tensors"
        block = _read_block(data, handle, f"the block at byte {position}, which lists {which}")
        if last is not None and block and block[0][0] <= last:
            raise Damaged("its blocks are out of order")
        rows += block
        position = _end(handle)
    if position != meta[0]:
        raise Damaged("its list of blocks leaves some out")
    return rows


def _read_handle(data: bytes, at: int) -> tuple[Handle, int]:
    offset, at = read_varint(data, at)
    size, at = read_varint(data, at)
    return (offset, size), at


def _end(handle: Handle) -> int:
    return handle[0] + handle[1] + _TRAILER_SIZE


def _read_block(data: bytes, handle: Handle, what: str) -> Rows:
    start, end = handle[0], handle[0] + handle[1]
    block, compression = data[start:end], data[end]
    try:
        if _trailer(block, compression) != data[end : end + _TRAILER_SIZE]:
            raise Damaged("its checksum does not match")
        if compression == _SNAPPY:
            block = _decompress(block)
        elif compression != _PLAIN:
            raise Damaged(f"it has the unknown compression {compression}")
        return _read_rows(block)
    except Damaged as damage:
        raise Damaged(f"in {what}, {damage}") from None


def _decompress(block: bytes) -> bytes:
    import cramjam  # Few indexes need it.

    size, _ = read_varint(block, 0)
    if size > _MAX_SNAPPY_RATIO * len(block):
        raise Damaged(f"{len(block)} bytes of Snappy claim to hold {size}")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise Damaged(f"it does not decompress ({error})") from None


def _read_rows(block: bytes) -> Rows:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    if end < 0:
        raise Damaged("its restart points do not fit")
    rows: Rows = []
    key, at, key_bytes_left = b"", 0, _MAX_KEY_RATIO * len(block)
    while at < end:
        shared, unshared, size = block[at], block[at + 1], block[at + 2]
        if shared | unshared | size < 0x80:
            at += 3
        else:
            shared, at = read_varint(block, at)
            unshared, at = read_varint(block, at)
            size, at = read_varint(block, at)
        middle = at + unshared
        key_bytes_left -= shared
        if shared > len(key) or middle + size > end or key_bytes_left < 0:
            raise Damaged("an entry does not fit")
        previous, key = key, key[:shared] + block[at:middle]
        if key <= previous and rows:
            raise Damaged("its keys are out of order")
        at = middle + size
        rows.append((key, block[middle:at]))
    return rows


class _Block:
    def __init__(self, restart_interval: int) -> None:
        self._interval = restart_interval
        self._entries = bytearray()
        self._restarts = [0]
        self.count = 0
        self.last_key = b""

    def add(self, key: bytes, value: bytes) -> None:
        shared = 0
        if self.count % self._interval:
            shared = _shared_length(self.last_key, key)
        elif self.count:
            self._restarts.append(len(self._entries))
        self._entries += (
            varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        )
        self.count += 1
        self.last_key = key

    def size(self) -> int:
        return len(self._entries) + 4 * len(self._restarts) + 4

    def finish(self) -> bytes:
        count = len(self._restarts)
        return bytes(self._entries) + struct.pack(f"<{count + 1}I", *self._restarts, count)


def write_table(rows: Iterable[tuple[bytes, bytes]], block_size: int = BLOCK_SIZE) -> bytes:
    """The bytes that TensorFlow would write for these rows, which are sorted."""
    table = bytearray()

    def append(block: _Block) -> Handle:
        contents, offset = block.finish(), len(table)
        table.extend(contents + _trailer(contents, _PLAIN))
        return offset, len(contents)

    directory, block = _Block(1), _Block(_RESTART_INTERVAL)
    for key, value in rows:
        if block.count and block.size() >= block_size:
            directory.add(_key_between(block.last_key, key), _handle(append(block)))
            block = _Block(_RESTART_INTERVAL)
        block.add(key, value)
    if block.count:
        directory.add(_key_after(block.last_key), _handle(append(block)))
    footer = _footer(append(_Block(1)), append(directory))
    return bytes(table) + footer


def _shared_length(first: bytes, second: bytes) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _key_between(last: bytes, following: bytes) -> bytes:
    at = _shared_length(last, following)
    if at < len(last) and last[at] + 1 < following[at]:
        return last[:at] + bytes([last[at] + 1])
    return last


def _key_after(last: bytes) -> bytes:
    at = len(last) - len(last.lstrip(b"\xff"))
    return last[:at] + bytes([last[at] + 1]) if at < len(last) else last


def _handle(handle: Handle) -> bytes:
    return varint(handle[0]) + varint(handle[1])


def _trailer(block: bytes, compression: int) -> bytes:
    kind = bytes([compression])
    return kind + mask(extend_crc(extend_crc(0, block), kind)).to_bytes(4, "little")


def _footer(meta: Handle, directory: Handle) -> bytes:
    return (_handle(meta) + _handle(directory)).ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC
