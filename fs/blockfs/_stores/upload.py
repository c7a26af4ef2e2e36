"""A write that goes to the store in parts, and stays unseen until the last."""

from __future__ import annotations

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections import deque

from blockfs._stores.types import Payload, Write


class Upload(ABC):
    """If any of its calls fails, its owner calls `abort`."""

    part_size: int  # Of the next part. Only the last may differ.
    at_once = 1

    def __init__(self, write: Write) -> None:
        self.write = write
        self._sending: deque[asyncio.Task[None]] = deque()
        self._parts = self._added = self._sent = 0

    async def add(self, part: bytes) -> None:
        """Starts to send a part, as soon as there is room. It raises if an earlier one has failed."""
        if not self._parts:
            await self._begin()
        while self._sending and (len(self._sending) >= self.at_once or self._sending[0].done()):
            await self._sending.popleft()
        self._sending.append(asyncio.create_task(self._send(self._parts, self._added, part)))
        self._parts += 1
        self._added += len(part)

    @abstractmethod
    async def finish(self, last: bytes) -> None:
        """Sends the rest, and publishes the file."""

    async def send(self, payload: Payload) -> None:
        """Does all of the upload, or aborts it."""
        try:
            left = payload.size
            while left > (size := self.part_size):
                await self.add(await payload.read_async(size))
                left -= size
            await self.finish(await payload.read_async(left))
        except BaseException:
            await self.abort()
            raise

    async def abort(self) -> None:
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        self._sending.clear()
        with contextlib.suppress(Exception):  # It would hide the error that ended the upload.
            await self._cancel()

    async def _drain(self) -> None:
        while self._sending:
            await self._sending.popleft()

    async def _send(self, number: int, offset: int, part: bytes) -> None:
        await self._send_part(number, offset, part)
        self._sent += len(part)
        self.write.progress(self._sent)

    @abstractmethod
    async def _begin(self) -> None: ...

    @abstractmethod
    async def _send_part(self, number: int, offset: int, part: bytes) -> None: ...

    @abstractmethod
    async def _cancel(self) -> None:
        """Tells the store to drop the parts, if it has any."""
