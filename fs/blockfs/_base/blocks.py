"""Cuts bytes into blocks as they arrive, with one copy."""

from __future__ import annotations


class Cutter:
    def __init__(self, block_size: int) -> None:
        self.size = 0
        self._block_size = block_size
        self._blocks: list[bytes] = []
        self._rest: list[memoryview] = []

    def add(self, piece: bytes | memoryview) -> None:
        view, room = memoryview(piece), self._block_size - self.size % self._block_size
        self.size += len(view)
        while len(view) >= room:
            self._blocks.append(b"".join([*self._rest, view[:room]]))
            view, room, self._rest = view[room:], self._block_size, []
        if view:
            self._rest.append(view)

    def blocks(self) -> list[bytes]:
        """All are whole but the last."""
        return [*self._blocks, b"".join(self._rest)] if self._rest else self._blocks


def cut(data: bytes, block_size: int) -> list[bytes]:
    return [data[start : start + block_size] for start in range(0, len(data), block_size)]
