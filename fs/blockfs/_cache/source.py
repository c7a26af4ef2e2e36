"""Where missing blocks come from: a request that is under way, the disk, or else the store."""

from __future__ import annotations

import contextlib
import time
from itertools import groupby

from blockfs._base.errors import BadReply, Corrupt
from blockfs._base.loop import side_by_side
from blockfs._cache.disk.cache import DiskCache
from blockfs._cache.first_reads import FirstReads
from blockfs._stores.store import Store
from blockfs._stores.types import Reply
from blockfs._versions.checksums import Checksums
from blockfs._versions.table import NEVER, Version


class Source:
    def __init__(self, store: Store, disk: DiskCache | None, block_size: int | None, ttl: float) -> None:
        """With no `block_size`, nothing is cached, and each range comes in one piece."""
        self._store, self._disk, self._block_size, self._ttl = store, disk, block_size, ttl
        self.first_reads = FirstReads()

    async def fetch(
        self, version: Version, offset: int, size: int, begun: Reply | None = None
    ) -> list[bytes]:
        await self._store.connect()
        span, step = range(offset, offset + size), self._block_size or size
        if begun:
            blocks = await self._from_store(version, span, step, begun)
            if self._disk:
                await self.save(version, dict(zip(span[::step], blocks, strict=True)))
        else:
            blocks = await self._from_anywhere(version, span, step)
        # The store checks a file that comes in one piece, and can then fetch it again.
        return await self.check(
            version, offset, size, blocks, is_checked=bool(begun) and size == version.stat.size
        )

    async def save(self, version: Version, blocks: dict[int, bytes]) -> None:
        """Puts blocks from the store on the disk, with what is new about the version."""
        told_at = min(version.trusted_from, version.readable_at)
        # A version that was asked for by name may not be the latest.
        is_new = version.on_disk_from != told_at and version.name == version.stat.path
        if self._disk and (blocks or (is_new and told_at > NEVER)):
            version.on_disk_from = told_at
            await self._disk.save(version.stat, blocks, told_at if is_new else None)

    async def _from_store(
        self, version: Version, span: range, step: int, begun: Reply | None = None
    ) -> list[bytes]:
        asked_at = time.monotonic()
        blocks = await self._store.read(version.stat, span, step, begun)
        if (length := sum(map(len, blocks))) != len(span):
            raise BadReply(f"asked for {len(span)} bytes at {span.start} of {version.label}, got {length}")
        version.readable_at = max(version.readable_at, asked_at)
        return blocks

    async def _from_anywhere(self, version: Version, span: range, step: int) -> list[bytes]:
        found: dict[int, bytes] = {}
        fetched: dict[int, bytes] = {}

        async def fetch(offsets: list[int]) -> None:
            gap = range(offsets[0], min(offsets[-1] + step, span.stop))
            fetched.update(zip(offsets, await self._from_store(version, gap, step), strict=True))

        for other in self.first_reads.overlapping(version.name, span):
            await other.named.wait()
            if other.version is version:
                await other.ended.wait()
                found |= other.blocks
        on_disk, lock = await self._disk.load(version.stat, span) if self._disk else ({}, None)
        found |= on_disk
        with contextlib.closing(lock) if lock else contextlib.nullcontext():
            groups = groupby(span[::step], found.__contains__)
            await side_by_side(fetch, [list(offsets) for is_found, offsets in groups if not is_found])
            if self._disk and self._ttl and not self._may_read(version):
                recorded = await self._disk.readable_at(version.stat)
                if recorded > version.readable_at:  # Another fetch may have learnt more meanwhile.
                    version.readable_at = version.on_disk_from = recorded
            if on_disk and not self._may_read(version):
                # It raises if this client may not read the file.
                await self._from_store(version, range(1), 1)
            await self.save(version, fetched)
        return [found.get(offset) or fetched[offset] for offset in span[::step]]

    def _may_read(self, version: Version) -> bool:
        """Whether our right to read it is as fresh as the version itself, or within `version_ttl`."""
        return NEVER < version.readable_at >= min(version.asked_at, time.monotonic() - self._ttl)

    async def check(
        self, version: Version, offset: int, size: int, blocks: list[bytes], *, is_checked: bool = False
    ) -> list[bytes]:
        """Returns the blocks, unless they show that the version's bytes are not all right."""
        if not (self._store.has_checksums and self._block_size and version.stat.size > self._block_size):
            return blocks
        sums = version.checksums = version.checksums or Checksums(version.stat.size, self._block_size)
        sums.add(offset, blocks)
        if sums.total is not None and not (sums.checked or is_checked):
            sums.failed |= await self._store.checksum(version.stat) not in (None, sums.total)
        sums.checked = sums.total is not None
        if sums.failed:
            if self._disk:
                await self._disk.drop(version.stat)
            raise Corrupt(f"the bytes of {version.label} do not match its CRC-32C")
        return blocks
