"""The store for fsspec's memory filesystem, whose directories it makes behave like real ones.

Its calls cannot wait, so they are made on the loop itself. No other call then comes between a look and a
change.
"""

from __future__ import annotations

import contextlib
import errno
import zlib
from dataclasses import replace
from typing import Any

from blockfs._base.blocks import cut
from blockfs._base.errors import changed, os_error
from blockfs._base.options import refuse_unknown
from blockfs._stores.in_process import InProcessStore
from blockfs._stores.types import Payload, Reply, Stat, Write


class MemoryStore(InProcessStore):
    _last_summed = (b"", 0)

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.inner, method)(*args, **kwargs)

    async def stat(self, path: str, **options: Any) -> Stat:
        """A file can be edited in place, which leaves no other mark than its bytes."""
        stat = await super().stat(path)
        data, crc = self._contents(path)
        return replace(stat, size=len(data), token=f"{crc} {stat.token}")

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        with contextlib.suppress(FileNotFoundError):
            data, crc = self._contents(stat.path)
            if len(data) == stat.size and str(stat.token).startswith(f"{crc} "):
                return cut(data[span.start : span.stop], block_size)
        raise changed(stat.path)

    def _contents(self, path: str) -> tuple[bytes, int]:
        if (file := self.inner.store.get(path)) is None:
            raise os_error(errno.ENOENT, path)
        data, last = file.getvalue(), self._last_summed  # One object, and no copy, until the file is edited.
        if data is not last[0]:
            self._last_summed = last = data, zlib.crc32(data)
        return last

    async def publish(self, write: Write, payload: Payload) -> None:
        path, data = write.path, await payload.read_async(payload.size)
        self._prepare_for_file(path)
        if write.mode == "append" and self.inner.isfile(path):
            data = self.inner.cat_file(path) + data
        self.inner.pipe_file(path, data, mode="create" if write.mode == "create" else "overwrite")

    async def copy(self, source: str, target: str, **options: Any) -> None:
        refuse_unknown(options, (), "a copy or a move")
        await self.stat(source)
        self._prepare_for_file(target)
        self.inner.cp_file(source, target, **options)

    async def mkdir(self, path: str, **options: Any) -> None:
        if not options.get("create_parents", True) and not self.inner.exists(self.parent(path)):
            raise os_error(errno.ENOENT, path)
        self.inner.mkdir(path, **options)

    async def makedirs(self, path: str, exist_ok: bool) -> None:
        if path in self.inner.store:
            raise os_error(errno.EEXIST, path)
        self.inner.makedirs(path, exist_ok=exist_ok)

    def _prepare_for_file(self, path: str) -> None:
        parent = self.parent(path)
        if parent in self.inner.store:
            raise os_error(errno.ENOTDIR, path)
        if self.inner.isdir(path):
            raise os_error(errno.EISDIR, path)
        if parent.strip("/"):
            self.inner.makedirs(parent, exist_ok=True)
