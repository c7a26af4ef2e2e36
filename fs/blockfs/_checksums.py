"""Checks an object's CRC-32C from those of its blocks, in whatever order and for whomever they are fetched.

Whoever reads every byte has had every block fetched, so the fetch that completes the object fails before that
reader is done. After a mismatch every fetch fails, since any block may be the wrong one.
"""

from __future__ import annotations

from array import array
from functools import lru_cache

import google_crc32c

from blockfs._errors import Corrupt

_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31  # A CRC's bits are in reverse: the highest stands for 1, the next for x.
_PAGE = 256  # Blocks. Pages keep the record small both for a scan and for a few reads of a huge file.
_UNSEEN = -1


class Checksums:
    """For one version, which is blocks of `block_size` up to `split`, and then one more block if any.

    Threads share it without a lock. At worst, two of them both make the final check.
    """

    def __init__(self, label: str, crc: int, size: int, split: int, block_size: int) -> None:
        self.failed = False
        self._label, self._crc, self._size, self._split, self._step = label, crc, size, split, block_size
        self._count = -(-split // block_size) + (size > split)
        self._pages: dict[int, array[int]] = {}
        self._checked = False

    def add(self, offset: int, data: bytes) -> None:
        number, place = divmod(-(-offset // self._step), _PAGE)
        page = self._pages.setdefault(
            number, array("q", [_UNSEEN]) * min(self._count - number * _PAGE, _PAGE)
        )
        crc = google_crc32c.value(data)
        if page[place] not in (_UNSEEN, crc):  # It was evicted, and has come differently this time.
            self.failed = True
        page[place] = crc
        if not self._checked and self._is_complete():
            if self._total() != self._crc:
                self.failed = True
            self._checked = True
        if self.failed:
            raise Corrupt(f"the bytes of {self._label} do not match its CRC-32C")

    def _is_complete(self) -> bool:
        pages = self._pages
        return len(pages) * _PAGE >= self._count and all(_UNSEEN not in page for page in pages.values())

    def _total(self) -> int:
        total = offset = 0
        for number in range(len(self._pages)):
            for crc in self._pages[number]:
                length = min(self._step, self._split - offset) or self._size - offset
                total = _times(total, _x_to_the(8 * length)) ^ crc
                offset += length
        return total


def _times(a: int, b: int) -> int:
    """Multiplies modulo the polynomial."""
    product = 0
    for bit in range(32):
        if a & (_ONE >> bit):
            product ^= b
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@lru_cache(256)
def _x_to_the(power: int) -> int:
    if power < 32:
        return _ONE >> power
    half = _x_to_the(power // 2)
    return _times(_times(half, half), _ONE >> power % 2)
