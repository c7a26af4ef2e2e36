"""What blockfs asks of a store, done with the calls of any fsspec filesystem. Each ends by a deadline."""

from __future__ import annotations

import contextlib
import errno
import posixpath
from typing import Any

from blockfs._base import deadline
from blockfs._base.blocks import cut
from blockfs._base.errors import changed, os_error
from blockfs._base.loop import side_by_side
from blockfs._base.spool import CHUNK, Spool
from blockfs._stores import inspection
from blockfs._stores.connection import Connection
from blockfs._stores.types import Info, Payload, Reply, Stat, Write
from blockfs._stores.upload import Upload

# The keys of info(), in lower case, under which filesystems give something that changes with the content.
_VERSION_KEYS = {
    *("generation", "etag", "version_id", "versionid", "crc", "sha", "md5", "blob_id", "ino"),
    *("mtime", "modify", "modified", "last_modified", "lastmodified", "modificationtime", "created"),
}


class Store(Connection):
    appends = False
    has_buckets = False  # Then the wrapped `find` is also faster than a walk, and hides no errors.
    has_checksums = False
    names_are_urls = False  # Then patterns mean something of their own to the wrapped `glob`.
    reads_first = False  # Whether `first_read` can answer.
    selectors: tuple[str, ...] = ()  # The options of a read that choose a version.
    removes_at_once = 1  # The most files that `_remove_batch` takes.

    # For the disk cache. What these return may hold secrets.

    async def location(self) -> str | None:
        """The same in any process that reaches the same files by the same paths, and in no other."""
        return inspection.as_text([self.recipe.cls.__name__, self.recipe.args, self.recipe.options])

    async def credentials(self) -> str | None:
        """The same only for clients that hold the same secrets. None if that cannot be told."""
        return None

    # Names and metadata

    def normalize(self, path: str) -> str:
        return str(self.inner._strip_protocol(path))

    def parent(self, path: str) -> str:
        return str(self.inner._parent(path))

    def identity(self, path: str) -> str:
        """The same for every spelling of a path. A link at its end is a file of its own."""
        return path

    def resolve(self, path: str) -> str:
        """The same for every path to one file's bytes."""
        return path

    async def info(self, path: str, **options: Any) -> Info:
        self._forget_listings(path)
        return dict(await self.call("info", path, **options))

    async def info_of_no_file(self, path: str) -> Info:
        """`info` of a path at which `stat` has just found nothing."""
        return await self.info(path)

    async def ls(self, path: str, **options: Any) -> list[Info]:
        self._forget_listings(path)
        return [dict(entry) for entry in await self.call("ls", path, detail=True, **options)]

    def listed_version(self, entry: Info) -> Stat | None:
        """The version that a file's entry in a listing names, if it is sure to agree with `stat`."""
        return None

    async def is_link(self, path: str) -> bool:
        return False

    def _forget_listings(self, path: str) -> None:
        if not self.private_client:
            self.inner.invalidate_cache(path)
            self.inner.invalidate_cache(self.parent(path))
            for wrapped in inspection.layers(self.inner)[1:]:  # The path may go by any name there.
                wrapped.invalidate_cache()

    # Reading

    async def stat(self, path: str, **options: Any) -> Stat:
        return self._stat_of(path, await self.info(path, **options))

    def _stat_of(self, path: str, info: Info) -> Stat:
        if info["type"] == "directory":
            raise os_error(errno.EISDIR, path)
        marks = [
            (key, value) for key, value in sorted(info.items()) if value and key.lower() in _VERSION_KEYS
        ]
        in_parts = marks and info.get("size") is not None and info.get("contentEncoding") != "gzip"
        token = repr(marks) if in_parts and not inspection.has_own_cache(self.inner) else None
        return Stat(path, info.get("size") or 0, token, info, shows_access=False)

    async def first_read(self, path: str, span: range, *, whole: bool, **options: Any) -> Reply | None:
        """Asks for a range of whichever version is there. None if the version has to be asked for first.

        A `span` that ends at 0 is the end of the file. With `whole`, the rest of the file is wanted too.
        """
        return None

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        """Blocks of that version, or ObjectChanged. Nothing here can pin it, so it is checked afterwards."""
        try:
            data: bytes = await self.call("cat_file", stat.path, start=span.start, end=span.stop)
        except TimeoutError:
            raise
        except Exception:
            await self._expect_unchanged(stat)
            raise
        await self._expect_unchanged(stat)
        return cut(bytes(data), block_size)

    async def checksum(self, stat: Stat) -> int | None:
        return stat.crc32c

    async def download(self, stat: Stat, spool: Spool) -> Stat:
        """Returns what came. It takes one call, since a handle might join ranges of different versions."""
        spool.write(await self.call("cat_file", stat.path))
        return stat

    async def _expect_unchanged(self, stat: Stat) -> None:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            if (await self.stat(stat.path)).identity == stat.identity:
                return
        raise changed(self.describe(stat.path))

    # Writing

    def check_write(self, write: Write) -> None:
        """Refuses, before anything is written and with no request, what could never be published."""

    def part_size(self, write: Write) -> int:
        """How much of a write to collect before `start_upload`."""
        return CHUNK

    async def start_upload(self, write: Write) -> Upload | None:
        """None if parts cannot be sent unseen. Then all is collected, and goes to `publish`."""
        return None

    async def publish(self, write: Write, payload: Payload) -> None:
        in_parts = payload.size > CHUNK or "block_size" in write.options
        if in_parts and inspection.has_own_files(self.inner):
            await self._publish_through_a_file(write, payload)
        else:
            data = await payload.read_async(payload.size)
            await self.call("pipe_file", write.path, data, mode=write.mode, **write.options)

    async def _publish_through_a_file(
        self, write: Write, payload: Payload, *, close_commits: bool = False
    ) -> None:
        def send() -> None:
            limit = deadline.current.get()
            mode = "xb" if write.mode == "create" else "wb"
            if close_commits:
                file = self.inner.open(write.path, mode, **write.options)
            else:
                file = inspection.open_uncommitted(self.inner, write.path, mode, write.options)
            try:
                for chunk in payload.chunks(write.progress):
                    file.write(chunk)
                    limit.renew()
                file.close()
                limit.renew()
                if hasattr(file, "commit") and not close_commits:
                    file.commit()
            except BaseException:
                with contextlib.suppress(Exception):
                    file.discard()
                with contextlib.suppress(AttributeError):
                    file.closed = True  # Or its finaliser would go on with the upload.
                raise

        await self.on_thread(f"the upload of {self.describe(write.path)}", send)

    # Other changes

    async def copy(self, source: str, target: str, **options: Any) -> None:
        await self.call("cp_file", source, target, **options)

    async def move(self, source: str, target: str, **options: Any) -> None:
        if posixpath.normpath(source) == posixpath.normpath(target):
            raise OSError(errno.EINVAL, "The target may be the source under another name", target)
        copied = await self.stat(source)
        await self.copy(source, target, **options)
        await self._expect_unchanged(copied)
        await self.remove(source)

    async def remove(self, path: str) -> None:
        await self.call("rm_file", path)

    async def remove_listed(self, files: list[Info]) -> None:
        """For files that were listed a moment ago. One that has gone since is as good as removed."""
        step = self.removes_at_once
        batches = [files[at : at + step] for at in range(0, len(files), step)]
        await side_by_side(self._remove_batch, batches, self.at_once())

    async def _remove_batch(self, files: list[Info]) -> None:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                await self.remove(file["name"])

    async def mkdir(self, path: str, **options: Any) -> None:
        await self.call("mkdir", path, **options)

    async def makedirs(self, path: str, exist_ok: bool) -> None:
        await self.call("makedirs", path, exist_ok=exist_ok)

    async def make_directory(self, path: str) -> None:
        """For a directory that files are about to be put in."""
        await self.makedirs(path, exist_ok=True)

    async def rmdir(self, path: str) -> None:
        await self.call("rmdir", path)

    async def remove_directories(self, directories: list[Info]) -> None:
        """For directories whose files have just gone, and which may have gone with them."""
        paths = [directory["name"] for directory in directories]

        async def remove(path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                await self.call("rmdir", path)

        for depth in sorted({path.count("/") for path in paths}, reverse=True):
            await side_by_side(remove, [path for path in paths if path.count("/") == depth], self.at_once())

    def at_once(self, chosen: int | None = None) -> int | None:
        """How many files to work on side by side. A synchronous filesystem needs a thread for each."""
        return chosen or (None if inspection.is_async(self.inner) else 16)
