"""The versions that the store has named, and how far each can still be trusted.

Blocks are cached in memory under a Version object, never under a path. A version that has been replaced or
invalidated is never handed out again, so nothing that is fetched for it, however late, can reach a later
`open`; and a handle has only its own version's blocks to read.

Every answer is dated by when it was asked for. One that was asked for before a change of our own may be older
than that change, and is never trusted.
"""

from __future__ import annotations

import math
import mmap
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from blockfs._base import fork
from blockfs._stores.types import Stat
from blockfs._versions.checksums import Checksums
from blockfs._versions.paths import PathTable

NEVER = -math.inf
_CHANGE_SLOTS = 1024


@dataclass(eq=False, repr=False, slots=True)
class Version:
    """A file's bytes as they were at one time: blocks in the cache, or else one whole copy."""

    name: str
    label: str
    stat: Stat
    asked_at: float = NEVER
    trusted_from: float = NEVER
    readable_at: float = NEVER  # When the store last showed that this client may read it.
    on_disk_from: float | None = None  # The time that the disk cache has for both.
    checksums: Checksums | None = None
    copy: bytes | mmap.mmap | None = None

    @property
    def corrupt(self) -> bool:
        return self.checksums is not None and self.checksums.failed

    def __repr__(self) -> str:
        return self.label


def name_of(path: str, selector: dict[str, Any]) -> str:
    return f"{path}\0{selector}" if selector else path


class Versions:
    def __init__(
        self, ttl: float, limit: int, describe: Callable[[str], str], on_drop: Callable[[Version], object]
    ) -> None:
        self._ttl, self._limit, self._describe, self._on_drop = ttl, limit, describe, on_drop
        self._lock = threading.RLock()  # Guards the tables.
        self._known: PathTable[Version] = PathTable(limit)
        # Apart, so that a long listing does not push out the versions that have blocks.
        self._listed: PathTable[tuple[Stat, float]] = PathTable(limit)
        self._changed_at = [NEVER] * _CHANGE_SLOTS  # By a hash of the path. A collision costs a request.
        self._distrusted_at = NEVER
        fork.watch(self)

    def _after_fork(self) -> None:
        if not self._lock.acquire(blocking=False):
            self._known, self._listed = PathTable(self._limit), PathTable(self._limit)
        self._lock = threading.RLock()

    def get(self, name: str) -> Version | None:
        version = self._known.get(name)
        return None if version is None or version.corrupt else version

    def trusted(self, name: str) -> Version | None:
        if not self._ttl:
            return None
        with self._lock:
            for stat, asked_at in self._listed.pop(name):
                self.note(name, stat, asked_at, readable=False)
            version = self.get(name)
            if not version or version.trusted_from <= max(time.monotonic() - self._ttl, self._distrusted_at):
                return None
            self._known.touch(name)
            return version

    def note(self, name: str, stat: Stat, asked_at: float, *, readable: bool) -> Version:
        """The version that an answer names."""
        with self._lock:
            known = self.get(name)
            if known and known.stat.identity == stat.identity:
                version = known
                self._known.touch(name)
            else:
                version = Version(name, self._describe(stat.path), stat)
                if stat.token is None or (known and known.asked_at > asked_at):  # A later look overtook it.
                    return version
                self._drop(self._known.put(name, version))
            if readable:
                version.readable_at = max(version.readable_at, asked_at)
            if asked_at >= version.asked_at:
                version.asked_at = asked_at
                if stat.info is not None:  # A file's metadata can change while its bytes do not.
                    version.stat = stat
                elif version.stat.info is not None:
                    version.stat = version.stat.without_info()
                if asked_at > self._changed_at[hash(stat.path) % _CHANGE_SLOTS]:
                    version.trusted_from = asked_at
            return version

    def note_listing(self, stats: Iterable[Stat], asked_at: float) -> None:
        with self._lock:
            for stat in stats:
                self._listed.put(stat.path, (stat, asked_at))

    def forget(self, path: str) -> None:
        with self._lock:
            self._changed_at[hash(path) % _CHANGE_SLOTS] = time.monotonic()
            self._drop(self._known.pop(path) + self._known.pop_prefix(f"{path}\0"))

    def forget_tree(self, path: str) -> None:
        with self._lock:
            self.forget(path)
            self._changed_at = [time.monotonic()] * _CHANGE_SLOTS
            self._drop(self._known.pop_prefix(path and f"{path.rstrip('/')}/"))

    def retire(self, version: Version) -> None:
        """For one that has turned out to be gone, or damaged."""
        with self._lock:
            if self._known.get(version.name) is version:
                self.forget(version.stat.path)
            self._on_drop(version)

    def distrust_all(self) -> None:
        self._distrusted_at = time.monotonic()

    def _drop(self, versions: list[Version]) -> None:
        for version in versions:
            self._on_drop(version)
