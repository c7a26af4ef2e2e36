"""What to fetch before a handle asks for it. Nothing, until the handle has shown how it reads.

- A *sequential* reader is fetched ahead of by a multiple of what it has read in sequence.
- A *dense* reader, whose small reads keep missing in one region of the file, gets all of that region. Each
  miss costs a round trip, so the region may grow with the square of their number.

All handles share a quarter of the budget, so that blocks do not push one another out before they are read.
"""

from __future__ import annotations

from bisect import bisect_left, insort

from blockfs._base.options import KIB
from blockfs._cache.store import CachedStore
from blockfs._versions.table import Version

_MOST_GROWTH = 16
_DENSE_UNIT = 128 * KIB  # Times the square of a number of misses, it is the region that they earn.
_MISSES_KEPT = 1024
_LARGEST_FIRST_BLOCK = 128 * KIB
_LARGEST_SMALL_FILE = 512 * KIB


def wanted_at_open(cached: CachedStore) -> slice | None:
    """Opening takes a request anyway. It brings the first block, or enough for a file like the last one."""
    block_size = cached.settings.block_size
    size = 2 * cached.last_whole_file or (block_size if block_size <= _LARGEST_FIRST_BLOCK else 0)
    return slice(0, size) if size and cached.settings.read_ahead else None


class ReadAhead:
    """For one handle. A run is a series of reads of which each starts where the last one ended."""

    def __init__(self, cached: CachedStore, version: Version) -> None:
        self._cached, self._version, self._size = cached, version, version.stat.size
        self._block_size = cached.settings.block_size
        self._small = self._block_size // 4
        self._limit = cached.settings.read_ahead if cached.cache.enabled and version.copy is None else 0
        self._run = range(-1, -1)  # From the start of the latest run to where it has been fetched.
        self._growth = 0
        self._misses: list[int] = []  # The blocks that small reads have missed after a seek, in order.

    def follow(self, run_start: int, start: int, end: int) -> int:
        """Takes a read that continues a run. Returns the offset up to which it need hear of no more."""
        if self._run.start != run_start:
            # Two reads may follow each other by chance, but hardly at the start of the file.
            self._run, self._growth = range(run_start, start), _MOST_GROWTH if run_start <= 0 else 0
        distance = min(self._growth * (start - run_start), self._limit)
        self._growth = min(self._growth + 2, _MOST_GROWTH)
        asked, most = max(start, self._run.stop), self._cached.cache.max_fetch_bytes
        # It is topped up in large pieces, since each is a request.
        if distance and asked < self._size and asked - end <= distance - min(most, distance // 2):
            distance = min(distance, self._share())
            goal = min(end + distance, self._size)
            if goal < self._size and goal - asked > most:
                goal -= (goal - asked) % most
            if goal > end and (goal == self._size or goal - asked >= min(most, distance // 2)):
                self._run = range(run_start, self._prefetch(asked, goal))
        return end + self._small

    def missed_in_a_run(self, start: int) -> None:
        """What was fetched ahead is usually just late. If it was evicted, it must not come block by block."""
        if start in self._run:
            self._prefetch(start, min(start + self._cached.cache.max_fetch_bytes, self._run.stop))

    def missed(self, start: int, size: int) -> None:
        """Takes a read that missed after a seek."""
        step, misses = self._block_size, self._misses
        index = start // step
        if size > self._small or not self._limit or index in misses:
            return
        if len(misses) == _MISSES_KEPT:
            misses.clear()
        insort(misses, index)
        if len(misses) == 1:
            return
        region, width, most = range(0), 2, min(self._limit, self._share())
        while width * step < 2 * self._size:
            first = index - index % width
            count = bisect_left(misses, first + width) - bisect_left(misses, first)
            around = range(first * step, min((first + width) * step, self._size))
            if count > 1 and len(around) <= min(min(_DENSE_UNIT, 2 * step) * count**2, most):
                region = around
            width *= 2
        if len(region) > self._cached.cache.max_fetch_bytes:
            self._prefetch(start, start + size)  # The reader's own block goes first.
        self._prefetch(region.start, region.stop)

    def close(self, last_run: range) -> None:
        self._cached.streams.pop(self, None)
        is_small = self._size <= _LARGEST_SMALL_FILE
        self._cached.last_whole_file = self._size if is_small and last_run == range(self._size) else 0

    def _prefetch(self, start: int, end: int) -> int:
        return self._cached.cache.prefetch(self._version, start, end - start, file_size=self._size)

    def _share(self) -> int:
        """This handle's part of the budget. Those of one file pool theirs, if then all of it fits."""
        self._cached.streams[self] = self._version
        versions = list(self._cached.streams.values())
        share = self._cached.settings.max_bytes // (4 * len(versions))
        pooled = share * versions.count(self._version)
        return pooled if self._size <= pooled else share
