"""Where the blocks that memory lacks come from: the disk cache if there is one, and then the store."""

from __future__ import annotations

import contextlib
from itertools import groupby

from blockfs._base.errors import Corrupt
from blockfs._base.loop import side_by_side
from blockfs._cache.disk.cache import DiskCache
from blockfs._stores.store import Store
from blockfs._stores.types import Reply
from blockfs._versions.checksums import Checksums
from blockfs._versions.table import Version


class Source:
    def __init__(self, store: Store, disk: DiskCache | None, block_size: int | None) -> None:
        """With no `block_size`, nothing is cached, and each range comes in one piece."""
        self._store, self._disk, self._block_size = store, disk, block_size

    async def fetch(
        self, version: Version, offset: int, size: int, begun: Reply | None = None
    ) -> list[bytes]:
        await self._store.connect()
        span, step = range(offset, offset + size), self._block_size or size
        if self._disk and not begun:
            blocks = await self._through_disk(self._disk, version, span, step)
        else:
            blocks = await self._store.read(version.stat, span, step, begun)
            await self.save(version, dict(zip(span[::step], blocks, strict=False)) if self._disk else {})
        # The store checks a file that comes in one piece, and can then fetch it again.
        return await self.check(
            version, offset, size, blocks, is_checked=bool(begun) and size == version.stat.size
        )

    async def save(self, version: Version, blocks: dict[int, bytes]) -> None:
        """Puts blocks from the store on the disk, with what is new about the version."""
        version.readable |= bool(blocks)
        is_new = version.readable and version.on_disk_from != version.trusted_from
        is_new &= version.name == version.stat.path  # A version that was asked for by name is not the latest.
        if self._disk and (blocks or is_new):
            version.on_disk_from = version.trusted_from
            await self._disk.save(version.stat, blocks, version.trusted_from if is_new else None)

    async def _through_disk(self, disk: DiskCache, version: Version, span: range, step: int) -> list[bytes]:
        stat, fetched = version.stat, dict[int, bytes]()

        async def fetch(offsets: list[int]) -> None:
            gap = range(offsets[0], min(offsets[-1] + step, span.stop))
            fetched.update(zip(offsets, await self._store.read(stat, gap, step), strict=False))

        found, lock = await disk.load(stat, span)
        with contextlib.closing(lock) if lock else contextlib.nullcontext():
            groups = groupby(span[::step], found.__contains__)
            await side_by_side(fetch, [list(offsets) for is_found, offsets in groups if not is_found])
            if not (fetched or version.readable or await disk.has_been_read(stat)):
                await self._store.read(stat, range(1), 1)  # It raises if this client may not read the file.
            version.readable = True
            await self.save(version, fetched)
        return [found.get(offset) or fetched.get(offset, b"") for offset in span[::step]]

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
