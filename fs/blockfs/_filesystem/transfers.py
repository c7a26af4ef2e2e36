"""The filesystem's copying, moving, removing, downloading and uploading."""

from __future__ import annotations

import contextlib
import errno
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike

from blockfs._base.drafts import draft_of
from blockfs._base.loop import Job, side_by_side
from blockfs._base.options import MIB
from blockfs._base.spool import CHUNK
from blockfs._base.workers import in_thread
from blockfs._filesystem.calls import blocking, on_loop
from blockfs._filesystem.contents import Contents, open_mode
from blockfs._filesystem.selection import LocalDisk, Pair, Selection, in_safe_order
from blockfs._stores.types import Payload, Write

_DOWNLOAD_STEP = 4 * MIB
_LARGE_UPLOADS_AT_ONCE = 16  # Each holds a few parts in memory.


class Transfers(Contents):
    # Within the store

    @on_loop
    async def _cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        """Copies one file within the store."""
        source, target = self._path(path1), self._path(path2)
        try:
            await self._transfer(self._store.copy, kwargs, source, target)
        except (FileNotFoundError, IsADirectoryError):
            if not await self._isdir(source):
                raise
            await self._makedirs(target, exist_ok=True)

    @on_loop
    async def _copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        async def copy_file(source: str, target: str) -> None:
            try:
                if source.endswith("/"):  # A listed object, whose name cp_file would shorten.
                    await self._transfer(self._store.copy, kwargs, source, target)
                else:
                    await self._cp_file(source, target, **kwargs)
            except FileNotFoundError:
                # Only a source that has vanished may be ignored, never a target that cannot be written.
                if (on_error or ("ignore" if recursive else "raise")) == "raise" or await self._info_if_any(
                    source
                ):
                    raise

        chosen = Selection(self, self._store)
        directories, files = _split(chosen, await chosen.pairs(path1, path2, chosen, recursive, maxdepth))
        batches = await _ordered(files, self._store.resolve)
        await self._make_directories(chosen, directories, files if recursive and maxdepth else [])
        await _run(copy_file, batches, self._at_once(batch_size))

    @on_loop
    async def _mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        if path1 == path2 or (isinstance(path1, str) and self._path(path1) == self._path(path2)):
            return
        chosen, identity = Selection(self, self._store, links_are_files=True), self._store.identity
        directories, files = _split(chosen, await chosen.pairs(path1, path2, chosen, recursive, maxdepth))
        if not (recursive or files or isinstance(path1, list) or await chosen.pattern(path1)):
            raise OSError(errno.EISDIR, "A directory is moved only with recursive=True", path1)
        for source, target in directories:
            if identity(target).startswith(f"{identity(source)}/"):
                raise OSError(errno.EINVAL, "Cannot move a directory into itself", source)
        for source, count in Counter(source for source, _ in files).most_common(1):
            if count > 1:
                raise OSError(errno.EINVAL, "Cannot move one file to two places", source)
        batches = await _ordered(files, identity)
        await self._make_directories(chosen, directories, files if recursive and maxdepth else [])
        async with self._cached_store.changing(*(source for source, _ in files)):
            await _run(partial(self._transfer, self._store.move, kwargs), batches, self._at_once(batch_size))
        if directories and maxdepth is None:
            targets = [PurePosixPath(identity(target)) for _, target in [*directories, *files]]
            in_use = {*targets, *(parent for target in targets for parent in target.parents)}
            left = [source for source, _ in directories if PurePosixPath(identity(source)) not in in_use]
            await self._store.remove_directories([chosen.listed[source] for source in left])

    async def _mv_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        """Moves one file within the store."""
        await self._mv([path1], [path2], **kwargs)

    @on_loop
    async def _rm_file(self, path: Any) -> None:
        path = self._path(path)
        async with self._cached_store.changing(path):
            await self._store.remove(path)

    @on_loop
    async def _rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, batch_size: int | None = None
    ) -> None:
        chosen = Selection(self, self._store, links_are_files=True)
        paths = await chosen.expand(path, recursive, maxdepth)
        files = [name for name in paths if not chosen.was_directory(name)]
        if not recursive:
            await side_by_side(self._rm_file, files, self._at_once(batch_size))
            return
        buckets = {name for name in paths if self._store.has_buckets and "/" not in name}
        files = [name for name in files if name not in buckets]
        async with self._cached_store.changing(*files):
            await self._store.remove_listed([chosen.listed.get(name, {"name": name}) for name in files])
        await self._store.remove_directories(
            [chosen.listed[name] for name in paths if chosen.was_directory(name)]
        )
        for bucket in buckets:
            await self._rmdir(bucket)

    async def _make_directories(self, chosen: Selection, directories: list[Pair], files: list[Pair]) -> None:
        """With `maxdepth` only files are selected, so that no directory is made whose files lie too deep."""

        async def make_placeholder(target: str) -> None:
            with contextlib.suppress(FileExistsError):
                await self._store.publish(Write(f"{target}/", "create"), Payload.of(b""))

        for target in [
            *(target for _, target in directories),
            *sorted({self._parent(each) for _, each in files}),
        ]:
            await self._store.make_directory(target)
        marked = [target for source, target in directories if chosen.listed[source].get("placeholder")]
        await side_by_side(make_placeholder, [target for target in marked if "/" in target])

    async def _transfer(
        self, how: Callable[..., Awaitable[None]], options: Any, source: str, target: str
    ) -> None:
        if source == target:
            await self._store.stat(source)
            return
        async with self._cached_store.changing(target):
            await how(source, target, **options)

    # To and from the local disk

    @on_loop
    async def _get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        """Writes a local file whole or not at all."""
        outfile, callback = lpath if isfilelike(lpath) else outfile, callback or DEFAULT_CALLBACK
        try:
            reader = await self._open_reader(self._path(rpath), kwargs, slice(None))
        except (FileNotFoundError, IsADirectoryError):
            if outfile is not None or not await self._isdir(rpath):
                raise
            os.makedirs(lpath, exist_ok=True)
            return

        async with contextlib.AsyncExitStack() as stack:
            stack.callback(reader.close)
            reader.expect_all()
            stack.callback(reader.stop_fetching)
            callback.set_size(reader.progress()[1])
            if outfile is None and os.path.exists(lpath) and not os.path.isfile(lpath):
                outfile = await stack.enter_async_context(
                    _opened(lpath, "wb")
                )  # A device or a pipe stays one.
            elif outfile is None:
                os.makedirs(os.path.dirname(os.path.realpath(lpath)), exist_ok=True)
                outfile = stack.enter_context(draft_of(os.fspath(lpath), exclusive=False))
            while chunk := await reader.read_async(_DOWNLOAD_STEP):
                await in_thread(partial(outfile.write, chunk))
                callback.absolute_update(reader.progress()[0])

    @on_loop
    async def _get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        chosen = Selection(self, self._store)

        def is_directory(source: str) -> bool:
            return chosen.was_directory(source) or (source.endswith("/") and source in chosen.listed)

        pairs = await chosen.pairs(rpath, lpath, Selection(LocalDisk(), None), recursive, maxdepth)
        batches = await _ordered([pair for pair in pairs if not is_directory(pair[0])], os.path.realpath)
        for source, target in pairs:
            if is_directory(source):
                os.makedirs(target, exist_ok=True)
        await _with_progress(partial(self._get_file, **kwargs), batches, callback, self._at_once(batch_size))

    @on_loop
    async def _put_file(
        self, lpath: Any, rpath: Any, callback: Any = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        path, callback = self._path(rpath), callback or DEFAULT_CALLBACK
        if os.path.isdir(lpath):
            await self._store.make_directory(path)
            return
        async with _opened(lpath, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            callback.set_size(size)
            await self._store.make_directory(self._parent(path))
            if self._intrans or not size:  # A pipe or a file under /proc has no size, but may have content.
                async with await self.open_async(path, open_mode(mode), **kwargs) as writer:
                    while chunk := await in_thread(lambda: file.read(CHUNK)):
                        await writer.write(chunk)
            else:
                draft = await self._draft(
                    path, open_mode(mode), kwargs, str(file.name), callback.absolute_update
                )
                await draft.publish(Payload(file, size))
            callback.absolute_update(size)

    @on_loop
    async def _put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        chosen = Selection(LocalDisk(), None)
        pairs = await chosen.pairs(lpath, rpath, Selection(self, self._store), recursive, maxdepth)
        directories, files = _split(chosen, pairs)
        batches = await _ordered(files, self._store.resolve)
        await self._make_directories(chosen, directories, [])
        are_small = all(chosen.listed.get(source, {}).get("size", CHUNK) <= MIB for source, _ in files)
        at_once = self._at_once(batch_size) or (None if are_small else _LARGE_UPLOADS_AT_ONCE)
        await _with_progress(partial(self._put_file, **kwargs), batches, callback, at_once)

    cp_file, copy, mv, mv_file = blocking(_cp_file), blocking(_copy), blocking(_mv), blocking(_mv_file)
    rm_file, rm = blocking(_rm_file), blocking(_rm)
    get_file, get, put_file, put = blocking(_get_file), blocking(_get), blocking(_put_file), blocking(_put)


@contextlib.asynccontextmanager
async def _opened(path: Any, mode: str) -> AsyncIterator[Any]:
    """It may be a pipe. To open one can block, and so can closing one that a thread is still using."""
    file = await in_thread(partial(open, path, mode))
    try:
        yield file
    except BaseException:
        Job(partial(in_thread, file.close), lambda _: None)
        raise
    await in_thread(file.close)


def _split(chosen: Selection, pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The directories and the files."""
    directories = [pair for pair in pairs if chosen.was_directory(pair[0])]
    return directories, [pair for pair in pairs if not chosen.was_directory(pair[0])]


async def _ordered(pairs: Iterable[Pair], identity: Callable[[str], str]) -> list[list[Pair]]:
    return await in_thread(lambda: in_safe_order(pairs, identity))  # `identity` may ask the local disk.


async def _run(
    work: Callable[[str, str], Awaitable[object]], batches: list[list[Pair]], at_once: int | None
) -> None:
    for batch in batches:
        await side_by_side(lambda pair: work(*pair), batch, at_once)


async def _with_progress(
    transfer: Callable[..., Awaitable[None]], batches: list[list[Pair]], callback: Any, at_once: int | None
) -> None:
    callback = callback or DEFAULT_CALLBACK
    callback.set_size(sum(map(len, batches)))

    async def work(source: str, target: str) -> None:
        with callback.branched(source, target) as child:
            await transfer(source, target, callback=child)
        callback.relative_update(1)

    await _run(work, batches, at_once)
