"""The requests under way that ask for blocks of whichever version is there. Used only on the loop.

The cache cannot list such blocks before the reply has named their version. Until then, others find them here.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from blockfs._base import fork
from blockfs._versions.table import Version


class FirstRead:
    def __init__(self, span: range) -> None:
        self.span = span  # One that ends at 0 is the end of the file.
        self.named, self.ended = asyncio.Event(), asyncio.Event()  # Each is set however the request goes.
        self.version: Version | None = None
        self.blocks: dict[int, bytes] = {}  # By their offsets.


class FirstReads:
    def __init__(self) -> None:
        self._after_fork()
        fork.watch(self)

    def _after_fork(self) -> None:
        self._by_name: dict[str, list[FirstRead]] = {}

    def overlapping(self, name: str, span: range) -> list[FirstRead]:
        under_way = self._by_name.get(name, ()) if span else ()
        return [each for each in under_way if each.span.start < span.stop and span.start < each.span.stop]

    @contextlib.contextmanager
    def begin(self, name: str, span: range) -> Iterator[FirstRead]:
        read, table = FirstRead(span), self._by_name
        table.setdefault(name, []).append(read)
        try:
            yield read
        finally:
            read.named.set()
            read.ended.set()
            table[name].remove(read)
            if not table[name]:
                del table[name]
