"""Which block goes next. There is no I/O here; the caller holds the cache's lock.

Plain LRU keeps nothing of a loop that is a little larger than the cache, and lets one scan push everything
else out. So a share of the budget can be *protected*, after the idea of the LIRS policy. Blocks enter that
share while it has room. Later ones get in only by being read twice within a time in which a protected block
was not read at all. Eviction takes the least recently used of the others. With no share, this is LRU.

The rest of the budget is too small to keep both what was fetched ahead and what has just been read. So a
block that is still unread is passed over, until a whole budget of bytes has come after it.
"""

from __future__ import annotations

import heapq
from collections import OrderedDict

from blockfs._cache.memory.block import Block, tick


class _Queue:
    """Blocks by last use. A hit only stamps its block, which is moved back once it is at the front."""

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}  # By their places.
        self._places: list[int] = []  # A heap, which may also have the places of blocks that have left.

    def add(self, block: Block) -> None:
        block.queued = place = block.used
        self.blocks[place] = block
        heapq.heappush(self._places, place)
        if len(self._places) > 2 * len(self.blocks) + 64:
            self._places = sorted(self.blocks)

    def discard(self, block: Block) -> bool:
        return self.blocks.pop(block.queued, None) is not None

    def oldest(self) -> Block:
        while (block := self.blocks.get(self._places[0])) is None or block.used != block.queued:
            heapq.heappop(self._places)
            if block:
                self.discard(block)
                self.add(block)
        return block


class Eviction:
    def __init__(self, max_bytes: int, protected_bytes: int, least_cost: int) -> None:
        self._room = self._share = protected_bytes
        self._max_bytes, self._least_cost = max_bytes, least_cost
        self._added = self._passes_from = 0  # Counts of the bytes that have entered.
        self._protected, self._others = _Queue(), _Queue()
        self._evicted: OrderedDict[int, int] = OrderedDict()  # The last use of each, by a hash of its name.

    def __len__(self) -> int:
        return len(self._protected.blocks) + len(self._others.blocks)

    def add(self, block: Block) -> None:
        block.used, block.added_at = tick(), self._added
        self._added += self._cost(block)
        if self._evicted:
            block.reused = self._evicted.pop(hash((block.key, block.index)), block.reused)
        if self._share and self._cost(block) <= self._room:
            self._protect(block)
        else:
            self._others.add(block)

    def discard(self, block: Block) -> None:
        if self._protected.discard(block):
            self._room += self._cost(block)
        else:
            self._others.discard(block)

    def choose(self) -> Block:
        """The caller must go on to discard it."""
        passes = len(self._others.blocks) if self._share and self._added >= self._passes_from else -1
        while self._others.blocks:
            block = self._others.oldest()
            if block.read_from < 0 and passes >= 0 and self._added - block.added_at < self._max_bytes:
                if not passes:  # All are unread, so it is no use looking again soon.
                    self._passes_from = self._added + self._max_bytes // 16
                block.used, passes = tick(), passes - 1
            elif self._protected.blocks and block.reused > self._protected.oldest().used:
                self._others.discard(block)
                block.reused = 0
                self._protect(block)
            else:
                break
        else:
            block = self._protected.oldest()
        if self._share and block.read_from >= 0:
            self._evicted[hash((block.key, block.index))] = block.used
            while len(self._evicted) > 2 * len(self):
                self._evicted.popitem(last=False)
        return block

    def _protect(self, block: Block) -> None:
        self._protected.add(block)
        self._room -= self._cost(block)
        while self._room < 0:
            self.discard(displaced := self._protected.oldest())
            self._others.add(displaced)

    def _cost(self, block: Block) -> int:
        return max(len(block.data), self._least_cost)
