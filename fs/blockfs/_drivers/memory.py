"""The driver for fsspec's memory filesystem, whose directories it makes behave like real ones."""

from __future__ import annotations

import contextlib
import errno
import threading
import zlib
from dataclasses import replace
from typing import Any

from blockfs._drivers.generic import InProcessDriver
from blockfs._drivers.terms import Info, Stat, Upload, os_error, refuse_unknown


class MemoryDriver(InProcessDriver):
    # One for all instances, as the store is. Each change looks first and then writes.
    _changing = threading.RLock()
    _last_summed = (b"", 0)

    def stat(self, path: str, **options: Any) -> Stat:
        """A file can be edited in place, which leaves no other mark than its bytes."""
        stat = super().stat(path)
        data, crc = self._contents(path)
        return replace(stat, size=len(data), token=(stat.token, crc))

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        assert isinstance(stat.token, tuple)
        with contextlib.suppress(FileNotFoundError):
            data, crc = self._contents(stat.path)
            if (len(data), crc) == (stat.size, stat.token[1]):
                return data[offset : offset + size]
        raise self.changed(stat.path)

    def _contents(self, path: str) -> tuple[bytes, int]:
        if (file := self.inner.store.get(path)) is None:
            raise os_error(errno.ENOENT, path)
        data, last = file.getvalue(), self._last_summed  # One object, and no copy, until the file is edited.
        if data is not last[0]:
            self._last_summed = last = data, zlib.crc32(data)
        return last

    def publish(self, path: str, upload: Upload) -> None:
        data = upload.read(upload.size)
        with MemoryDriver._changing:
            self._prepare_for_file(path)
            if upload.mode == "append" and self.inner.isfile(path):
                data = self.inner.cat_file(path) + data
            self.inner.pipe_file(path, data, mode="create" if upload.mode == "create" else "overwrite")

    def copy(self, source: str, target: str, **options: Any) -> None:
        refuse_unknown(options, (), "a copy or a move")
        with MemoryDriver._changing:
            self.stat(source)
            self._prepare_for_file(target)
            self.inner.cp_file(source, target, **options)

    def ls(self, path: str, **options: Any) -> list[Info]:
        with MemoryDriver._changing:  # fsspec's raises KeyError for a file that goes while it lists.
            return super().ls(path, **options)

    def remove(self, path: str) -> None:
        with MemoryDriver._changing:
            super().remove(path)

    def mkdir(self, path: str, **options: Any) -> None:
        with MemoryDriver._changing:
            if not options.get("create_parents", True) and not self.inner.exists(self.parent(path)):
                raise os_error(errno.ENOENT, path)
            self.inner.mkdir(path, **options)

    def makedirs(self, path: str, exist_ok: bool) -> None:
        with MemoryDriver._changing:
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

    def _after_fork(self) -> None:
        super()._after_fork()
        MemoryDriver._changing = threading.RLock()
