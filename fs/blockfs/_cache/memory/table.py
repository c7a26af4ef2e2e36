"""Which blocks a cache has, and what they cost. There is no I/O here; the caller holds the cache's lock.

Invariants:

1. `files` lists the blocks that a new reader may use, finished or not, and no file without one.
2. `_eviction` holds the listed blocks that are finished, and `bytes_cached` is their length.
3. `fetches` holds the live fetches, listed or not, and `bytes_in_flight` is their length.
4. bytes_cached + bytes_in_flight <= max_bytes.
5. A block that is unlisted during its fetch still serves the readers that hold it, but is never stored.
6. A hit looks in `files` without the lock, and changes nothing but its block's stamps.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable

from blockfs._cache.memory.block import Block, BlockState, Fetch
from blockfs._cache.memory.eviction import Eviction

_SPARE_ENTRIES = 1024
# Short blocks are limited in number too, as if each cost this much, or their bookkeeping would have no bound.
_BYTES_PER_ENTRY = 4 * 1024


class BlockTable:
    def __init__(self, block_size: int, max_bytes: int, max_staleness: float | None, protected: int) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self.max_staleness = max_staleness
        self._protected = protected
        self._entry_cost = min(block_size or 1, _BYTES_PER_ENTRY)
        self.max_entries = _SPARE_ENTRIES + max_bytes // self._entry_cost
        self.fetches: set[Fetch] = set()
        self.evictions = 0
        self._signatures: OrderedDict[Hashable, object] = OrderedDict()
        self.reset()

    def reset(self) -> None:
        """Unlists every block. It assumes no invariant, so it also mends an update that was cut short."""
        self.files: dict[Hashable, dict[int, Block]] = {}
        self._short: dict[Hashable, set[int]] = {}  # Stored blocks that were taken for a file's end.
        self._aged: OrderedDict[Block, None] = OrderedDict()  # Oldest first, if age matters.
        self._eviction = Eviction(self.max_bytes, self._protected, self._entry_cost)
        self.fetches = {fetch for fetch in self.fetches if fetch.live}
        self.bytes_cached = 0
        self.bytes_in_flight = sum(fetch.length for fetch in self.fetches)

    def has_room(self, length: int) -> bool:
        return self.bytes_in_flight + length <= self.max_bytes

    def begin(self, fetch: Fetch, *, listed: bool) -> None:
        fetch.move(BlockState.FETCHING)
        self.fetches.add(fetch)
        self.bytes_in_flight += fetch.length
        if not listed:
            fetch.blocks = [Block(fetch.key, 0, fetch)]
            return
        first, last = fetch.offset // self.block_size, (fetch.offset + fetch.length - 1) // self.block_size
        fetch.blocks = [Block(fetch.key, index, fetch) for index in range(first, last + 1)]
        blocks = self.files.setdefault(fetch.key, {})
        for block in fetch.blocks:
            blocks.setdefault(block.index, block)
        while (count := len(self._eviction)) and (
            self.bytes_cached + self.bytes_in_flight > self.max_bytes or count >= self.max_entries
        ):
            self._unlist(self._eviction.choose())
            self.evictions += 1

    def finish(self, fetch: Fetch, pieces: list[bytes], now: float) -> None:
        self._release(fetch)
        listed = self.files.get(fetch.key, {})
        for block, data in zip(fetch.blocks, pieces or [b""], strict=True):
            block.finished_at, block.data, block.fetch = now, data, None
            if listed.get(block.index) is block:
                self._eviction.add(block)
                self.bytes_cached += len(data)
                if self.max_staleness:
                    self._aged[block] = None
                if len(data) < self.block_size:
                    self._short.setdefault(block.key, set()).add(block.index)
        fetch.move(BlockState.FINISHED)

    def fail(self, fetch: Fetch, error: BaseException) -> None:
        self._release(fetch)
        if fetch.live:
            for block in fetch.blocks:
                self._unlist(block)
            fetch.error = error
            fetch.move(BlockState.ERROR)

    def contradicts(self, block: Block, length: int) -> bool:
        """Whether storing so many bytes would leave the file with bytes after a short block."""
        if not self._is_listed(block):
            return False
        if length and any(index < block.index for index in self._short.get(block.key, ())):
            return True
        others = self.files[block.key].values()
        return length < self.block_size and any(each.data and each.index > block.index for each in others)

    def remove(self, key: Hashable) -> None:
        for block in list(self.files.get(key, {}).values()):
            self._unlist(block)

    def prune(self, now: float) -> None:
        """Drops all the finished blocks of each file that has a stale one."""
        while self._aged and self.is_stale(oldest := next(iter(self._aged)), now):
            for block in list(self.files[oldest.key].values()):
                if block.fetch is None:
                    self._unlist(block)

    def is_stale(self, block: Block, now: float) -> bool:
        return self.max_staleness is not None and now - block.finished_at > self.max_staleness

    def validate(self, key: Hashable, signature: object) -> bool:
        same = bool(self._signatures.get(key, signature) == signature)
        if not same:
            self.remove(key)
        self._signatures[key] = signature
        self._signatures.move_to_end(key)
        while len(self._signatures) > len(self.files) + _SPARE_ENTRIES:
            oldest = next(iter(self._signatures))
            if oldest in self.files:  # Forgetting this one would let its blocks pass for a later version's.
                self._signatures.move_to_end(oldest)
            else:
                del self._signatures[oldest]
        return same

    def _is_listed(self, block: Block) -> bool:
        return self.files.get(block.key, {}).get(block.index) is block

    def _release(self, fetch: Fetch) -> None:
        if fetch in self.fetches:
            self.fetches.remove(fetch)
            self.bytes_in_flight -= fetch.length

    def _unlist(self, block: Block) -> None:
        if not self._is_listed(block):
            return
        key = block.key
        del self.files[key][block.index]
        if not self.files[key]:
            del self.files[key]
            self._short.pop(key, None)
        elif key in self._short:
            self._short[key].discard(block.index)
        if block.fetch is None:
            self._eviction.discard(block)
            self._aged.pop(block, None)
            self.bytes_cached -= len(block.data)
