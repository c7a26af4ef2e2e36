"""Checkpoints on a local disk, which are read straight into their arrays."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO

from reference_runtime.checkpoint._stores.storage import MISSING, Bytes, Storage, is_url


class LocalFile:
    _descriptor = -1

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe must not wait.
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL, "Not a file", path)
        self._path = path
        self.size = status.st_size
        self.version: object = status.st_ino, status.st_mtime_ns

    def read_into(self, buffer: Bytes, offset: int) -> None:
        while (count := os.preadv(self._descriptor, [buffer.data], offset)) < len(buffer):
            if not count:
                raise OSError(errno.ESTALE, "The file has shrunk since it was opened", self._path)
            buffer, offset = buffer[count:], offset + count

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


class LocalStorage(Storage):
    remote = False
    chunk_size = 2**19  # Still in the processor's cache when it is checksummed.

    def describe(self, path: str) -> str:
        return path

    def path_of(self, absolute: str, near: str) -> str | None:
        path = absolute.removeprefix("file://")
        return None if is_url(path) else path

    def open(self, path: str) -> LocalFile:
        return LocalFile(path)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except MISSING:
            return []

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def make_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            self.make_folder(os.path.dirname(path))
            os.makedirs(path, exist_ok=True)
            _sync_folder_of(path)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with open(path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _sync_folder_of(path)

    def put(self, path: str, data: bytes, scratch: str) -> None:
        with self.create(scratch) as file:
            file.write(data)
        self.move(scratch, path)

    def put_unsynced(self, path: str, data: bytes) -> None:
        with open(path, "wb") as file:
            file.write(data)

    def move(self, source: str, target: str) -> None:
        os.replace(source, target)
        _sync_folder_of(target)

    def copy(self, source: str, target: str, *, keep_source: bool) -> None:
        self.remove(target)  # Not overwritten: it may be open, or a link to a file that is still needed.
        try:
            os.link(source, target)
        except FileExistsError:
            raise
        except OSError:  # Not every filesystem has hard links.
            if keep_source:
                with open(source, "rb") as original, self.create(target) as file:
                    shutil.copyfileobj(original, file)
            else:
                os.replace(source, target)
        _sync_folder_of(target)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
            _sync_folder_of(path)


def _sync_folder_of(path: str) -> None:
    """Keeps changes to names in their order through a power cut."""
    try:
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # It cannot be done here.
            raise
