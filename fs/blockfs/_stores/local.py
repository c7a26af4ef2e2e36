"""The store for fsspec's local filesystem."""

from __future__ import annotations

import errno
import os
import shutil
import socket
import time
from typing import Any

from blockfs._base import deadline
from blockfs._base.drafts import draft_of
from blockfs._base.errors import changed, os_error
from blockfs._base.options import refuse_unknown
from blockfs._stores.in_process import InProcessStore
from blockfs._stores.types import Payload, Reply, Stat, Write

# Kernels stamp files from a clock that may tick only every 10 ms.
_TICK_SECONDS = 0.011
_COARSE_TICK_SECONDS = 2  # FAT and some network filesystems keep no fraction of a second.


class LocalStore(InProcessStore):
    async def location(self) -> str:
        return f"file {socket.gethostname()}"

    async def credentials(self) -> str:
        return repr((os.geteuid(), os.getegid(), sorted(os.getgroups())))

    async def is_link(self, path: str) -> bool:
        return bool(await self.call("islink", path))

    def identity(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.normpath(os.path.join(os.path.realpath(folder), name))

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    async def stat(self, path: str, **options: Any) -> Stat:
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
            token = _token(status) if status.st_size and not too_new else None
            return Stat(path, status.st_size, token, info, shows_access=False)

        return await self.on_thread(f"info of {path}", look)

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        def read() -> list[bytes]:
            try:
                with open(stat.path, "rb") as file:
                    file.seek(span.start)
                    blocks = [file.read(min(block_size, span.stop - start)) for start in span[::block_size]]
                    if _token(os.fstat(file.fileno())) == stat.token:
                        return blocks
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                pass
            raise changed(stat.path)

        return await self.on_thread(f"the bytes of {stat.path}", read)

    async def publish(self, write: Write, payload: Payload) -> None:
        await self.on_thread(f"the write of {write.path}", lambda: self._write(write, payload))

    async def copy(self, source: str, target: str, **options: Any) -> None:
        refuse_unknown(options, (), "a copy")

        def copy() -> None:
            with open(source, "rb") as file:
                self._write(Write(target), Payload(file, os.fstat(file.fileno()).st_size))

        await self.on_thread(f"the copy of {source}", copy)

    async def move(self, source: str, target: str, **options: Any) -> None:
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

        if not await self.on_thread(f"the move of {source}", rename):
            await super().move(source, target)

    def _make_parent(self, path: str) -> None:
        if self.inner.auto_mkdir:
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def _write(self, write: Write, payload: Payload) -> None:
        self._make_parent(write.path)
        limit = deadline.current.get()
        if write.mode == "append":
            _append(write.path, payload, limit)
            return
        with draft_of(write.path, exclusive=write.mode == "create") as file:
            for chunk in payload.chunks(write.progress):
                limit.renew()
                file.write(chunk)
            file.flush()
            limit.renew()


def _append(path: str, payload: Payload, limit: deadline.Deadline) -> None:
    with open(path, "ab", buffering=0) as file:
        start = end = file.tell()
        try:
            for chunk in payload.chunks():
                while chunk:
                    limit.renew()
                    end += (written := file.write(chunk))
                    chunk = chunk[written:]
            limit.renew()
        except BaseException:
            if os.fstat(file.fileno()).st_size == end:  # Else this would cut off what another has appended.
                file.truncate(start)
            raise


def _token(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
