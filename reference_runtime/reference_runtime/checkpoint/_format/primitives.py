"""The varints and checksums that frame the blocks of an index and the strings of a data file."""

from collections.abc import Callable

import google_crc32c

from reference_runtime.checkpoint._stores.storage import Bytes


class Damaged(Exception):
    """Bytes that the format does not allow. Callers name the file and the tensor in a DataLossError."""


extend_crc: Callable[[int, bytes | Bytes], int] = google_crc32c.extend


def mask(crc: int) -> int:
    """A CRC-32C as it is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = shift = 0
    for byte in data[at : at + 10]:
        at += 1
        if byte < 0x80:
            return value | byte << shift, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise Damaged("a number is cut short or too long")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
