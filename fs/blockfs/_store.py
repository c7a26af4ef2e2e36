"""A store and its cache: what the filesystem instances with equal options share.

Blocks are cached under a Version object, never under a path. A version that has been replaced or
invalidated is never handed out again, so nothing that is fetched for it, however late, can reach a later
`open`; and a handle has only its own version's blocks to read.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from blockfs import _fork
from blockfs._cache import BlockCache
from blockfs._checksums import Checksums
from blockfs._drivers.generic import Driver
from blockfs._drivers.terms import Info, Stat
from blockfs._errors import Corrupt, ObjectChanged
from blockfs._names import Names
from blockfs._options import KIB
from blockfs._spool import Spool

# The end of a large file is a small block of its own, so that reading a footer does not cost a whole one.
TAIL = 256 * KIB
_MAX_VERSIONS = 16_384


@dataclass(frozen=True)
class Settings:
    block_size: int
    max_bytes: int
    max_staleness: float | None
    timeout: float
    read_ahead: int
    version_ttl: float
    retries: int


@dataclass(frozen=True, eq=False, repr=False)
class Extent:
    """A key in the cache: the part of one version that starts at `start`."""

    stat: Stat
    start: int
    size: int
    label: str
    checksums: Checksums | None  # Shared by the version's two extents.

    def __repr__(self) -> str:
        return f"the tail of {self.label}" if self.start else self.label


@dataclass(eq=False)
class Version:
    """A file's bytes as they were at one time: two extents in the cache, or else one whole copy."""

    stat: Stat
    size: int
    body: Extent
    tail: Extent
    checked_at: float
    info: Info  # As of `checked_at`: a file's metadata can change while its bytes do not.
    copy: bytes | mmap.mmap | None = None

    @property
    def corrupt(self) -> bool:
        return self.body.checksums is not None and self.body.checksums.failed


class Store:
    def __init__(self, driver: Driver, settings: Settings) -> None:
        self.driver = driver
        self.settings = settings
        self.cache = BlockCache(
            partial(_fetch, driver),
            block_size=settings.block_size,
            max_bytes=settings.max_bytes,
            max_staleness=settings.max_staleness,
            timeout=settings.timeout,
        )
        self.streams: dict[object, Version] = {}  # What each handle that reads ahead is reading.
        self.transactions_of_all_threads: list[Any] = []
        self._lock = threading.Lock()  # Guards _versions and _invalidations.
        self._versions: Names[Version] = Names(_MAX_VERSIONS)
        self._invalidations = 0
        _fork.watch(self)

    def _after_fork(self) -> None:
        if self._lock.locked():
            self._versions = Names(_MAX_VERSIONS)
        self._lock = threading.Lock()

    def latest(self, path: str, **options: Any) -> Version:
        """The version of `path`, or the one that `options` select, as of this call."""
        version = self._look_up(path, options)
        if version.stat.token is not None:
            return version
        with contextlib.closing(Spool()) as spool:
            stat = self.driver.download(version.stat, spool)
            return replace(version, stat=stat, size=spool.size, copy=spool.contents())

    def info(self, path: str, *, refresh: bool) -> Info:
        """A file's description is trusted for as long as its version. Any other is always asked for."""
        if self.settings.version_ttl:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                return dict(self._look_up(path, {}, refresh=refresh).info)
        return self.driver.info(path)

    def _look_up(self, path: str, options: dict[str, Any], *, refresh: bool = False) -> Version:
        name = f"{path}\0{options}" if options else path
        began = time.monotonic()
        with self._lock:
            known, invalidations = self._versions.get(name), self._invalidations
            if (
                known
                and not refresh
                and not known.corrupt
                and began - known.checked_at < self.settings.version_ttl
            ):
                self._versions.touch(name)
                return known
        try:
            stat = self.driver.stat(path, **options)
        except FileNotFoundError:
            if known:
                self._drop(name)
            raise
        if stat.token is None:
            return self._divide(stat, began)
        with self._lock:
            # If something was written meanwhile, this answer may be older than that, and must not be reused.
            checked_at = began if invalidations == self._invalidations else -float("inf")
            known = self._versions.get(name)
            if known and not known.corrupt and (known.stat.token, known.size) == (stat.token, stat.size):
                if began >= known.checked_at:
                    known.checked_at, known.info = max(known.checked_at, checked_at), stat.info
                self._versions.touch(name)
                return known
            version = self._divide(stat, checked_at)
            if known and known.checked_at > began:  # A later look has overtaken this one.
                return version
            dropped = self._versions.put(name, version)
        self._free(dropped)
        return version

    def read(self, version: Version, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer only at the end of the file."""
        if version.copy is not None:
            return version.copy[offset : offset + size]
        body, tail, cache = version.body, version.tail, self.cache
        try:
            if offset + size <= body.size or not tail.size:
                return cache.read(body, offset, size, file_size=body.size)
            if offset >= tail.start:
                return cache.read(tail, offset - tail.start, size, file_size=tail.size)
            cache.prefetch(tail, 0, tail.size, file_size=tail.size)
            result = io.BytesIO(cache.read(body, offset, size, file_size=body.size))
            result.seek(0, io.SEEK_END)  # A BytesIO grows those bytes in place, where + would copy them.
            result.write(cache.read(tail, 0, offset + size - tail.start, file_size=tail.size))
            return result.getvalue()
        except (ObjectChanged, Corrupt):
            self.retire(version)
            raise

    def prefetch(self, version: Version, start: int, end: int) -> int:
        """Returns how far it got."""
        for extent in (version.body, version.tail):
            offset = start - extent.start
            size = min(end - extent.start, extent.size) - offset
            if offset >= 0 and size > 0:
                start = extent.start + self.cache.prefetch(extent, offset, size, file_size=extent.size)
        return start

    @contextlib.contextmanager
    def changing(self, *paths: str) -> Iterator[None]:
        """Invalidates files however the block ends: a change that failed may yet have been made."""
        try:
            yield
        finally:
            for path in paths:
                self._drop(path)

    def invalidate_tree(self, path: str | None) -> None:
        with self._lock:
            self._invalidations += 1
            dropped = self._versions.pop(path) if path else []
            for prefix in (f"{path.rstrip('/')}/", f"{path}\0") if path else [""]:
                dropped += self._versions.pop_prefix(prefix)
        self._free(dropped)
        if not path:
            self.cache.flush()

    def _drop(self, name: str) -> None:
        with self._lock:
            self._invalidations += 1
            dropped = self._versions.pop(name)
        self._free(dropped)

    def retire(self, version: Version) -> None:
        with self._lock:
            version.checked_at = -float("inf")
            if self._versions.get(version.stat.path) is version:
                self._versions.pop(version.stat.path)
        self._free([version])

    def _free(self, versions: list[Version]) -> None:
        for version in versions:
            self.cache.remove(version.body)
            self.cache.remove(version.tail)

    def _divide(self, stat: Stat, checked_at: float) -> Version:
        large = self.cache.enabled and stat.size > self.cache.block_size >= 8 * TAIL
        split = stat.size - TAIL if large else stat.size
        label = self.driver.describe(stat.path)
        checksums = None
        # The driver checks a file that comes in one piece, and can then fetch it again.
        if stat.crc32c is not None and self.cache.enabled and stat.size > self.cache.block_size:
            checksums = Checksums(label, stat.crc32c, stat.size, split, self.cache.block_size)
        body = Extent(stat, 0, split, label, checksums)
        tail = Extent(stat, split, stat.size - split, label, checksums)
        return Version(stat, stat.size, body, tail, checked_at, stat.info)


def _fetch(driver: Driver, extent: Extent, offset: int, size: int) -> bytes:
    data = driver.read(extent.stat, extent.start + offset, size)
    if extent.checksums:
        extent.checksums.add(extent.start + offset, data)
    return data
