"""The driver for fsspec's local filesystem."""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from blockfs import _deadline
from blockfs._drivers.generic import InProcessDriver
from blockfs._drivers.terms import Stat, Upload, os_error, refuse_unknown

# Kernels stamp files from a clock that may tick only every 10 ms.
_TICK_SECONDS = 0.011
_COARSE_TICK_SECONDS = 2  # FAT and some network filesystems keep no fraction of a second.
_drafts: dict[str, int] = {}  # Those being written, and by which process.


class LocalDriver(InProcessDriver):
    def is_link(self, path: str) -> bool:
        return bool(self.call("islink", path))

    def identity(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.normpath(os.path.join(os.path.realpath(folder), name))

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def stat(self, path: str, **options: Any) -> Stat:
        def look() -> Stat:
            status = os.stat(path)
            if 0 <= (age := time.time() - status.st_ctime) < _TICK_SECONDS:
                # Another write within the same tick would leave the same stamps, and never be noticed.
                time.sleep(_TICK_SECONDS - age)
                status = os.stat(path)
            info = self.inner.info(path)
            if info["type"] == "directory":
                raise os_error(errno.EISDIR, path)
            too_new = status.st_ctime_ns % 10**9 == 0 and age < _COARSE_TICK_SECONDS
            # Files under /proc and the like have content, but a size of 0.
            return Stat(
                path, status.st_size, _token(status) if status.st_size and not too_new else None, info
            )

        return self.on_thread(f"info of {path}", look)

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        # This runs on one of the cache's threads, and so under its deadline.
        try:
            with open(stat.path, "rb") as file:
                file.seek(offset)
                data = file.read(size)
                if _token(os.fstat(file.fileno())) == stat.token:
                    return data
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            pass
        raise self.changed(stat.path)

    def publish(self, path: str, upload: Upload) -> None:
        self.on_thread(f"the write of {path}", lambda: self._write(path, upload))

    def copy(self, source: str, target: str, **options: Any) -> None:
        refuse_unknown(options, (), "a copy")

        def copy() -> None:
            with open(source, "rb") as file:
                self._write(target, Upload(file, os.fstat(file.fileno()).st_size))

        self.on_thread(f"the copy of {source}", copy)

    def move(self, source: str, target: str, **options: Any) -> None:
        refuse_unknown(options, (), "a move")

        def rename() -> bool:
            if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
                raise shutil.SameFileError(f"{source} and {target} are the same file")
            self._make_parent(target)
            try:
                os.replace(source, target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                return False
            return True

        if not self.on_thread(f"the move of {source}", rename):
            super().move(source, target)

    def _make_parent(self, path: str) -> None:
        if self.inner.auto_mkdir:
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def _write(self, path: str, upload: Upload) -> None:
        self._make_parent(path)
        deadline = _deadline.current.get()
        if upload.mode == "append":
            _append(path, upload, deadline)
            return
        with draft_of(path, exclusive=upload.mode == "create") as file:
            for chunk in upload.chunks():
                deadline.renew()
                file.write(chunk)
            file.flush()
            deadline.renew()


def _append(path: str, upload: Upload, deadline: _deadline.Deadline) -> None:
    with open(path, "ab", buffering=0) as file:
        start = end = file.tell()
        try:
            for chunk in upload.chunks():
                while chunk:
                    deadline.renew()
                    end += (written := file.write(chunk))
                    chunk = chunk[written:]
            deadline.renew()
        except BaseException:
            if os.fstat(file.fileno()).st_size == end:  # Else this would cut off what another has appended.
                file.truncate(start)
            raise


@contextlib.contextmanager
def draft_of(path: str, *, exclusive: bool) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place if the block ends well."""
    target = os.path.realpath(path)
    if os.path.exists(target):
        _check_replaceable(target, exclusive)
    draft = os.path.join(os.path.dirname(target), f".blockfs-{secrets.token_hex(8)}")
    try:
        _drafts[draft] = os.getpid()
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
        (os.link if exclusive else os.replace)(draft, target)
    except OSError as error:
        if error.filename == draft and error.errno:
            raise os_error(error.errno, path) from None
        raise
    finally:
        _remove_draft(draft)


def _remove_draft(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)
    _drafts.pop(draft, None)


@atexit.register
def _remove_drafts() -> None:
    """After Ctrl-C the interpreter may exit while other threads still have drafts open."""
    for draft, pid in _drafts.copy().items():
        if pid == os.getpid():
            _remove_draft(draft)


def _token(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_replaceable(path: str, exclusive: bool) -> None:
    """A rename would succeed where writing in place fails, or means something else."""
    if exclusive:
        raise os_error(errno.EEXIST, path)
    if os.path.isdir(path):
        raise os_error(errno.EISDIR, path)
    if not os.path.isfile(path):
        raise OSError(errno.EINVAL, "blockfs replaces only regular files", path)
    if not os.access(path, os.W_OK):
        raise os_error(errno.EACCES, path)
