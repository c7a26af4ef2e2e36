"""Reading from a store whose replies say which version they are of."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from typing import Any

import google_crc32c

from blockfs._base.blocks import Cutter
from blockfs._base.deadline import Deadline
from blockfs._base.errors import BadReply
from blockfs._stores.retries import Tries, with_retries
from blockfs._stores.store import Store
from blockfs._stores.types import Reply, Stat


class RangeStore(Store, ABC):
    reads_first = True

    @abstractmethod
    async def _get_latest(
        self, path: str, span: range, whole: bool, tries: Tries, **options: Any
    ) -> Reply | None:
        """One try at `first_read`."""

    @abstractmethod
    async def _get_pinned(self, stat: Stat, span: range, tries: Tries) -> Reply:
        """One try at a range of that version. It raises ObjectChanged if the reply would be of another."""

    async def first_read(self, path: str, span: range, *, whole: bool, **options: Any) -> Reply | None:
        attempt = functools.partial(self._get_latest, path, span, whole, Tries(), **options)
        with Deadline(self.timeout, f"the bytes of {self.describe(path)}"):
            reply = await with_retries(attempt, f"GET {self.describe(path)}", self.retries)
        if reply and not reply.stat:
            reply.close()
            return None
        return reply

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        """The first try reads on in `begun`, which may hold more than the span."""
        tries = Tries()

        async def attempt() -> list[bytes]:
            nonlocal begun
            reply, is_ours, begun = begun or await self._get_pinned(stat, span, tries), not begun, None
            with contextlib.closing(reply):
                if is_ours and reply.span != span:
                    raise BadReply(f"asked for bytes {_shown(span)}, got {_shown(reply.span)}")
                blocks = await _receive(reply, span, block_size)
            crc = await self.checksum(stat) if len(span) == stat.size else None
            if crc is not None and crc != functools.reduce(google_crc32c.extend, blocks, 0):
                raise BadReply("the bytes do not match the object's CRC-32C")
            return blocks

        with Deadline(self.timeout, f"the bytes of {self.describe(stat.path)}"):
            return await with_retries(attempt, f"GET {self.describe(stat.path)}", self.retries)


async def _receive(reply: Reply, span: range, block_size: int) -> list[bytes]:
    cutter, position = Cutter(block_size), reply.span.start
    # The end of a body is read too: that frees its connection for the next request.
    while (position < span.stop or position == reply.span.stop) and (piece := await reply.read()):
        cutter.add(memoryview(piece)[max(span.start - position, 0) : span.stop - position])
        position += len(piece)
    if position < span.stop or position > reply.span.stop:
        got = cutter.size if position < span.stop else "more"
        raise BadReply(f"asked for {len(span)} bytes, got {got}")
    return cutter.blocks()


def _shown(span: range) -> str:
    return f"{span.start}-{span.stop - 1}"
