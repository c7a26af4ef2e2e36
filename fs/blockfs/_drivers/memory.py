"""The driver for fsspec's memory filesystem, whose directories it makes behave like real ones."""

from __future__ import annotations

import errno
import threading
from typing import Any

from blockfs._drivers.generic import InProcessDriver
from blockfs._drivers.terms import Upload, os_error


class MemoryDriver(InProcessDriver):
    # One for all instances, as the store is. Each change looks first and then writes.
    _changing = threading.RLock()

    def publish(self, path: str, upload: Upload) -> None:
        data = upload.read(upload.size)
        with MemoryDriver._changing:
            self._prepare_for_file(path)
            if upload.mode == "append" and self.inner.isfile(path):
                data = self.inner.cat_file(path) + data
            self.inner.pipe_file(path, data, mode="create" if upload.mode == "create" else "overwrite")

    def copy(self, source: str, target: str, **options: Any) -> None:
        with MemoryDriver._changing:
            self.stat(source)
            self._prepare_for_file(target)
            self.inner.cp_file(source, target, **options)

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
