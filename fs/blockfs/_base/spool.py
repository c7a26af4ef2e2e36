"""Room for a whole file: in memory while it is small, then in a temporary file."""

from __future__ import annotations

import io
import mmap
import tempfile
from typing import BinaryIO

from blockfs._base.options import MIB

CHUNK = 8 * MIB


class Spool:
    """The file has no buffer of its own, which a forked child would flush into it a second time."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._file: BinaryIO | None = None
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        if len(self._pending) + len(data) <= CHUNK:
            self._pending += data
        else:
            self._spill(data)
        self.size += len(data)

    def rewound(self) -> BinaryIO:
        """All that was written, to be read once."""
        if self._file is None:
            return io.BytesIO(self._pending)
        self._spill()
        self._file.seek(0)
        return self._file

    def contents(self) -> bytes | mmap.mmap:
        """All that was written. It outlives `close`, and threads and forked children can share it."""
        if self._file is None:
            return bytes(self._pending)
        self._spill()
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        """Frees the room. The spool is then empty, and can be used again."""
        if self._file is not None:
            self._file.close()
        self._pending, self._file, self.size = bytearray(), None, 0

    def _spill(self, data: bytes | memoryview = b"") -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, prefix="blockfs-")  # noqa: SIM115
        for piece in (memoryview(self._pending), memoryview(data)):
            while piece:
                piece = piece[self._file.write(piece) :]
        self._pending = bytearray()
