"""An object's CRC-32C from those of its blocks, in whatever order and for whomever they are fetched.

Whoever reads every byte has had every block fetched, so the fetch that completes the object fails before that
reader is done. After a mismatch every fetch fails, since any block may be the wrong one.
"""

from __future__ import annotations

from array import array
from functools import lru_cache

import google_crc32c

_PAGE = 256  # Blocks. Pages keep the record small both for a scan and for a few reads of a huge file.
_UNSEEN = -1


class Checksums:
    """For one version. It is used only on the loop."""

    def __init__(self, size: int, block_size: int) -> None:
        self.failed = self.checked = False
        self._size, self._step = size, block_size
        self._count = -(-size // block_size)
        self._pages: dict[int, array[int]] = {}
        self._summed = self._sum = 0  # How many blocks from the start have come, and their joint checksum.

    @property
    def total(self) -> int | None:
        """None until every block has come."""
        return self._sum if self._summed == self._count else None

    def add(self, offset: int, blocks: list[bytes]) -> None:
        for index, block in enumerate(blocks, offset // self._step):
            page, crc = self._page(index), google_crc32c.value(block)
            if page[index % _PAGE] not in (
                _UNSEEN,
                crc,
            ):  # It was evicted, and has come differently this time.
                self.failed = True
            page[index % _PAGE] = crc
        while (
            self._summed < self._count and (crc := self._page(self._summed)[self._summed % _PAGE]) != _UNSEEN
        ):
            # A CRC is linear, so zeros can stand in for a block whose own checksum is known.
            zeros, of_zeros = _zeros(min(self._step, self._size - self._summed * self._step))
            self._sum = google_crc32c.extend(self._sum, zeros) ^ of_zeros ^ crc
            self._summed += 1

    def _page(self, index: int) -> array[int]:
        if (number := index // _PAGE) not in self._pages:
            self._pages[number] = array("q", [_UNSEEN]) * min(self._count - number * _PAGE, _PAGE)
        return self._pages[number]


@lru_cache(2)
def _zeros(length: int) -> tuple[bytes, int]:
    return (zeros := bytes(length)), google_crc32c.value(zeros)
