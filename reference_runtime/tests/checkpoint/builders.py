"""Checkpoints that our writer never makes: big-endian, partitioned, compressed, or simply wrong."""

import sys
from pathlib import Path

import cramjam
import numpy as np

from reference_runtime.checkpoint._format import datatypes, slices, table
from reference_runtime.checkpoint._format.index import Entry, write_entry
from reference_runtime.checkpoint._format.primitives import extend_crc, mask, varint

HEADER = bytes.fromhex("08011a020801")
BIG_ENDIAN_HEADER = bytes.fromhex("080110011a020801")


def message(field, value):
    return varint(field << 3 | 2) + varint(len(value)) + value


def block(rows):
    entries = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in rows)
    return entries + bytes(4) + (1).to_bytes(4, "little")


def index_around(blocks, compression=0):
    """An index with right checksums around any blocks."""

    def append(contents, kind):
        handle = varint(len(out)) + varint(len(contents))
        contents += bytes([kind])
        out.extend(contents + mask(extend_crc(0, contents)).to_bytes(4, "little"))
        return handle

    out = bytearray()
    handles = [(b"\xff" * 8 + bytes([n]), append(contents, compression)) for n, contents in enumerate(blocks)]
    footer = append(block([]), 0) + append(block(handles), 0)
    return bytes(out) + footer.ljust(40, b"\0") + table.MAGIC


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


class Bundle:
    def __init__(self, order="little"):
        self.order = order
        self.data = b""
        self.rows = {b"": HEADER if order == "little" else BIG_ENDIAN_HEADER}

    def store(self, key, dtype, shape, data, crc=None):
        crc = mask(extend_crc(0, data) if crc is None else crc)
        self.rows[key] = write_entry(Entry(dtype, shape, 0, len(self.data), len(data), crc))
        self.data += data
        return self

    def add(self, key, array):
        if array.dtype != object:
            width = array.itemsize // (2 if array.dtype.kind == "c" else 1)
            words = np.frombuffer(array.tobytes(), f"u{width}")
            data = (words if self.order == sys.byteorder else words.byteswap()).tobytes()
            return self.store(key, datatypes.number_of(array.dtype), array.shape, data)
        crc = extend_crc(0, b"".join(len(string).to_bytes(4, self.order) for string in array.flat))
        body = mask(crc).to_bytes(4, self.order) + b"".join(array.flat)
        lengths = b"".join(varint(len(string)) for string in array.flat)
        return self.store(key, datatypes.STRING, array.shape, lengths + body, extend_crc(crc, body))

    def add_variants(self, key, elements):
        data, crc = b"", 0
        for element in elements:
            crc = extend_crc(crc, len(element).to_bytes(8, "little") + element)
            checksum = mask(crc).to_bytes(4, "little")
            data += varint(len(element)) + element + checksum
            crc = extend_crc(crc, checksum)
        return self.store(key, datatypes.VARIANT, (len(elements),), data, crc)

    def add_sliced(self, key, array, cuts):
        record = write_entry(Entry(datatypes.number_of(array.dtype) or datatypes.STRING, array.shape))
        for extents in cuts:
            spans = tuple(slice(start, None if size < 0 else start + size) for start, size in extents)
            self.add(slices.key_prefix(key, array.ndim) + slices.key_suffix(extents), array[spans])
            encoded = [
                b"" if size < 0 else b"\x08%s\x10%s" % (varint(at), varint(size)) for at, size in extents
            ]
            record += message(7, b"".join(message(1, extent) for extent in encoded))
        self.rows[key] = record
        return self

    def block(self):
        return block(sorted(self.rows.items()))

    def save(self, prefix, index=None):
        Path(f"{prefix}.index").write_bytes(index or table.write_table(sorted(self.rows.items())))
        Path(f"{prefix}.data-00000-of-00001").write_bytes(self.data)
        return prefix


def assorted(order="little"):
    """A little of everything, and the arrays that it holds."""
    arrays = {
        "bfloat16": np.array([1.5, -2], "bfloat16"),
        "complex": np.array([1 + 2j, -3j], "complex64"),
        "empty": np.zeros((0, 3), "int16"),
        "grid": np.arange(12, dtype="int32").reshape(3, 4),
        "scalar": np.array(2.5),
        "strings": np.array([b"a\0", b"", b"x" * 130], object),
    }
    bundle = Bundle(order)
    for name, array in arrays.items():
        if name != "grid":
            bundle.add(name.encode(), array)
    bundle.add_sliced(b"grid", arrays["grid"], [((1, 2), (1, 3)), ((0, 1), (0, -1)), ((1, 2), (0, 1))])
    return bundle, arrays
