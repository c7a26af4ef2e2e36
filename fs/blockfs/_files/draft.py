"""The bytes of a file that is not published yet.

The first part is collected in memory. After that, each part goes to the store as soon as it is full, if the
store can keep it unseen. If not, all waits in a temporary file.
"""

from __future__ import annotations

import io
import sys
import threading

from blockfs._base import loop
from blockfs._base.spool import Spool
from blockfs._cache.store import CachedStore
from blockfs._files.suffixes import HEAD_SIZE, check_format
from blockfs._stores.types import Payload, Write
from blockfs._stores.upload import Upload


class Draft:
    """Its coroutines run on the loop, where they may still be when an interrupted caller discards it."""

    def __init__(self, cached: CachedStore, write: Write, *, checks_format: bool) -> None:
        cached.store.check_write(write)
        self.cached, self.write = cached, write
        self._checks_format = checks_format
        self._part = io.BytesIO()
        self._part_size = cached.store.part_size(write)
        self._upload: Upload | None = None
        self._spool: Spool | None = None
        self._is_discarded = False

    def take(self, data: memoryview) -> memoryview:
        """Returns what it has no room for until `make_room`."""
        if self._spool:
            self._spool.write(data)
            return data[:0]
        return data[self._part.write(data[: self._part_size - self._part.tell()]) :]

    async def make_room(self) -> None:
        try:
            part = self._take_part()
            self._upload = upload = self._upload or await self.cached.store.start_upload(self.write)
            if upload:
                await upload.add(part)
                self._part_size = upload.part_size
            else:
                self._spool = Spool()
                self._spool.write(part)
            self._check_not_discarded()
        except BaseException:
            await self.abort()
            raise

    async def publish(self, payload: Payload | None = None) -> None:
        """With `payload`, those are all the bytes."""
        if payload and self._checks_format:
            check_format(self.write.path, payload.read(min(HEAD_SIZE, payload.size)))
            payload.source.seek(0)
        elif self._spool:
            payload = Payload(self._spool.rewound(), self._spool.size)
        upload, last = self._upload, self._take_part()
        try:
            async with self.cached.changing(self.write.path):
                if upload:
                    await upload.finish(last)
                    self._upload = None
                else:
                    await self.cached.store.publish(self.write, payload or Payload.of(last))
        finally:
            await self.abort()

    async def abort(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            await upload.abort()

    def discard(self, wait: float) -> None:
        """Waits up to `wait` seconds for the store to drop any parts, which goes on after that."""
        self._is_discarded = True  # First, so that whoever then finds the draft emptied also finds this.
        self._part = io.BytesIO()
        if self._spool:
            self._spool.close()
        if self._upload:
            ended = threading.Event()
            loop.Job(self.abort, lambda _: ended.set())
            if wait and not (loop.is_running() or sys.is_finalizing()):
                ended.wait(wait)

    def _take_part(self) -> bytes:
        part, self._part = self._part.getvalue(), io.BytesIO()
        self._check_not_discarded()
        if self._checks_format and not self._upload:
            check_format(self.write.path, part[:HEAD_SIZE])
        return part

    def _check_not_discarded(self) -> None:
        if self._is_discarded:
            raise ValueError(f"the write of {self.cached.store.describe(self.write.path)} has been discarded")
