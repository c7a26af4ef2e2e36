"""A store with its caches: what the filesystem instances with equal options share.

To read a file is to find its version, and then that version's blocks. If the wanted blocks are not cached,
one request does both: it asks for them, and its reply names the version. Otherwise only the version is asked
for, unless `version_ttl` trusts the one that is known.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from blockfs._base import loop
from blockfs._base.errors import Corrupt, ObjectChanged
from blockfs._base.options import MIB
from blockfs._base.spool import Spool
from blockfs._cache.disk.cache import DiskCache, Record
from blockfs._cache.disk.folder import Folder
from blockfs._cache.memory.cache import BlockCache
from blockfs._cache.source import Source
from blockfs._stores.store import Store
from blockfs._stores.types import Info
from blockfs._versions.table import Version, Versions, name_of

T = TypeVar("T")

_MAX_FETCH_BYTES = 4 * MIB


@dataclass(frozen=True)
class Settings:
    block_size: int
    max_bytes: int
    max_staleness: float | None
    timeout: float
    read_ahead: int
    version_ttl: float
    retries: int
    cache_dir: str | None
    max_disk_bytes: int


class CachedStore:
    """Its coroutines run on the loop, but for `read_async`."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings = store, settings
        self.disk = None
        if settings.cache_dir is not None:
            (folder := Folder(settings.cache_dir, settings.max_disk_bytes)).check()
            self.disk = DiskCache(store, folder, settings.block_size)
        is_caching = 0 < settings.block_size <= settings.max_bytes and settings.max_staleness != 0
        self._source = Source(
            store, self.disk, settings.block_size if is_caching else None, settings.version_ttl
        )
        self.cache = BlockCache(
            self._source.fetch,
            block_size=settings.block_size,
            max_bytes=settings.max_bytes,
            max_staleness=settings.max_staleness,
            timeout=settings.timeout,
            max_fetch_bytes=min(_MAX_FETCH_BYTES, settings.max_bytes // 8),
            scan_resistant=True,
        )
        self.versions = Versions(
            settings.version_ttl, self.cache._max_files, store.describe, self.cache.remove
        )
        self.streams: dict[object, Version] = {}  # What each handle that reads ahead is reading.
        self.last_whole_file = 0  # The size of the file that was closed last, if it was small and all read.
        self.transactions_of_all_threads: list[Any] = []

    def run(self, call: Callable[[], Awaitable[T]]) -> T:
        """Waits for a coroutine of the store."""
        return loop.run(lambda: self._connected(call), self.settings.timeout)

    async def on_loop(self, call: Callable[[], Awaitable[T]]) -> T:
        """Awaits a coroutine of the store, from any loop."""
        return await loop.on_loop(lambda: self._connected(call))

    async def _connected(self, call: Callable[[], Awaitable[T]]) -> T:
        await self.store.connect()
        return await call()

    # Versions

    async def latest(
        self, path: str, selector: dict[str, Any], wanted: slice | None = None, *, whole: bool = False
    ) -> Version:
        """The version of `path`, or the one selected, as of this call. `wanted` is about to be read."""
        name = name_of(path, selector)
        version = self.versions.trusted(name) or await self._find(name, path, selector, wanted, whole)
        if version.stat.token is not None:
            return version
        with contextlib.closing(Spool()) as spool:
            stat = await self.store.download(version.stat, spool)
            return replace(version, stat=replace(stat, size=spool.size), copy=spool.contents())

    async def look_up(self, path: str, selector: dict[str, Any]) -> Version:
        """Asks the store."""
        name, asked_at = name_of(path, selector), time.monotonic()
        try:
            stat = await self.store.stat(path, **selector)
        except FileNotFoundError:
            await self._note_missing(path)
            raise
        version = self.versions.note(name, stat, asked_at, readable=stat.shows_access)
        if self.settings.version_ttl and stat.token is not None:
            await self._source.save(version, {})
        return version

    def note_listing(self, entries: Iterable[Info], asked_at: float) -> None:
        if self.settings.version_ttl:
            stats = (self.store.listed_version(dict(each)) for each in entries if each["type"] == "file")
            self.versions.note_listing(filter(None, stats), asked_at)

    @contextlib.asynccontextmanager
    async def changing(self, *paths: str) -> AsyncIterator[None]:
        """Invalidates files however the block ends: a change that failed may yet have been made."""
        try:
            yield
        finally:
            for path in paths:
                self.versions.forget(path)
            if self.disk:
                await self.disk.forget(paths)

    def invalidate_tree(self, path: str) -> None:
        self.versions.forget_tree(path)
        if not path:
            self.cache.flush()

    async def discard(self, version: Version) -> None:
        """For a version of which a block may be damaged."""
        self.versions.retire(version)
        if self.disk:
            await self.disk.drop(version.stat)

    async def _note_missing(self, path: str) -> None:
        self.versions.forget(path)
        if self.disk and self.settings.version_ttl:
            await self.disk.forget([path])

    async def _find(
        self, name: str, path: str, selector: dict[str, Any], wanted: slice | None, whole: bool
    ) -> Version:
        span = self._first_missing(self.versions.get(name), wanted)
        others = self._source.first_reads.overlapping(name, span)
        if span and not others and (version := await self._read_first(name, path, selector, span, whole)):
            return version
        # Another call is asking for these blocks. It began before this one, so its answer may be too old.
        for other in others if self.settings.version_ttl else ():
            await other.named.wait()
        version = self.versions.trusted(name) or await self.look_up(path, selector)
        for other in others:
            await other.named.wait()
        return version

    def _first_missing(self, known: Version | None, wanted: slice | None) -> range:
        """Whole blocks, or a span that ends at 0 for the end of a file of unknown size."""
        if wanted is None or not self.cache.enabled or not (self.store.reads_first or self.disk):
            return range(0)
        if known:
            return self.cache._first_missing(known, range(known.stat.size)[wanted], known.stat.size)
        step, most, start = self.cache.block_size, self.cache.max_fetch_bytes, wanted.start or 0
        if start < 0:
            return range(start - step + 1, 0) if -start < most else range(0)
        stop = start + most if wanted.stop is None or wanted.stop < 0 else wanted.stop
        first = start - start % step
        return range(first, min(stop + -stop % step, first + most)) if start < stop else range(0)

    async def _read_first(
        self, name: str, path: str, selector: dict[str, Any], span: range, whole: bool
    ) -> Version | None:
        """Starts the fetch of a span of whichever version is there. None if the version must be asked for."""
        with contextlib.ExitStack() as held:
            read = held.enter_context(self._source.first_reads.begin(name, span))
            if self.disk and not selector:
                record, lock = await self.disk.recall(path, span, self.settings.version_ttl)
                if lock:
                    held.callback(lock.close)
                if record:
                    return await self._trust(record, span)
            asked_at = time.monotonic()
            try:
                reply = await self.store.first_read(path, span, whole=whole and not span.start, **selector)
            except FileNotFoundError:
                await self._note_missing(path)
                raise
            if not (reply and reply.stat):
                return None
            held.callback(reply.close)
            version, size = self.versions.note(name, reply.stat, asked_at, readable=True), reply.stat.size
            start, step = span.start if span.stop else max(size + span.start, 0), self.cache.block_size
            blocks = range(start + -start % step, min(span.stop or size, size))

            async def read_on(version: Version, offset: int, length: int) -> list[bytes]:
                with until_read:
                    fetched = await self._source.fetch(version, offset, length, reply)
                    read.blocks = dict(zip(blocks[::step], fetched, strict=True))
                    return fetched

            has_them = 0 <= blocks.start - reply.span.start < step and blocks.stop <= reply.span.stop
            if blocks and has_them and await self.cache._adopt(version, blocks, size, read_on):
                until_read = held.pop_all()
                read.version = version
                read.named.set()
            return version

    async def _trust(self, record: Record, span: range) -> Version | None:
        """Takes a version from the disk, with the blocks that came with it, if `version_ttl` allows."""
        stat, found = record.stat, record.blocks
        if found is None:
            return None
        version = self.versions.note(stat.path, stat, record.asked_at, readable=True)
        version.on_disk_from = record.asked_at
        if self.versions.trusted(stat.path) is not version:
            return None
        span = range(span.start, min(span.stop, stat.size))
        if found and list(found) == list(span[:: self.cache.block_size]):
            await self.cache._adopt(
                version, span, stat.size, partial(self._source.check, blocks=list(found.values()))
            )
        return version

    # Blocks

    def read(self, version: Version, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer only at the end of the file."""
        if version.copy is not None:
            return version.copy[offset : offset + size]
        with self._retiring(version):
            return self.cache.read(version, offset, size, file_size=version.stat.size)

    async def read_async(self, version: Version, offset: int, size: int) -> bytes:
        if version.copy is not None:
            return version.copy[offset : offset + size]
        with self._retiring(version):
            return await self.cache.read_async(version, offset, size, file_size=version.stat.size)

    @contextlib.contextmanager
    def _retiring(self, version: Version) -> Iterator[None]:
        try:
            yield
        except (ObjectChanged, Corrupt):
            self.versions.retire(version)
            raise
