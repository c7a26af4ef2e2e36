"""The filesystem's names, listings and descriptions. No failure passes for "missing".

None is cached, but for a file's description under `version_ttl`.
"""

from __future__ import annotations

import asyncio
import inspect
import re
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fsspec.asyn import AsyncFileSystem, get_loop
from fsspec.implementations.chained import ChainedFileSystem
from fsspec.utils import stringify_path, tokenize

from blockfs._base.loop import side_by_side
from blockfs._cache.store import CachedStore
from blockfs._filesystem.calls import blocking, on_loop
from blockfs._stores.store import Store
from blockfs._stores.types import Info

MISSING = (FileNotFoundError, NotADirectoryError)
_OUR_PREFIX = re.compile(r"^blockfs(::|://|\+(?=\w+://))")
# fsspec would use these in place of our own ways to open a file. The others belong to one client.
_NOT_PASSED_ON = {"close_session", "commit_many", "connect", "open_many", "set_session"}
_CHANGE_NOTHING = {"get_tags", "getxattr", "islink", "metadata", "object_version_info", "split_path", "url"}


def strip_protocol(store: Store, path: Any) -> Any:
    if isinstance(path, list | tuple):
        return [strip_protocol(store, item) for item in path]
    name = stringify_path(path)
    if not isinstance(name, str):
        raise TypeError(f"a path must be a string or path-like, not {path!r}")
    return store.normalize(_OUR_PREFIX.sub("", name))


class Metadata(AsyncFileSystem, ChainedFileSystem):  # type: ignore[misc]
    protocol: str | tuple[str, ...] = "blockfs"
    mirror_sync_methods = False  # fsspec's twins would not be cancelled by Ctrl-C.
    _cached_store: CachedStore
    _store: Store

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop on which requests are made. A forked child has its own."""
        running: asyncio.AbstractEventLoop = get_loop()
        return running

    def _path(self, path: Any) -> Any:
        return strip_protocol(self._store, path)

    def unstrip_protocol(self, name: str) -> str:
        return f"blockfs::{self._store.inner.unstrip_protocol(self._path(name))}"

    def invalidate_cache(self, path: Any = None) -> None:
        """Drops the blocks in memory, and the versions, at and below `path`, or all of them."""
        self._cached_store.invalidate_tree("" if path is None else self._path(path))

    # Descriptions

    @on_loop
    async def _info(self, path: Any, refresh: bool = False, **kwargs: Any) -> Info:
        """A file's description is trusted for as long as its version. Any other is always asked for."""
        path, cached = self._path(path), self._cached_store
        if cached.settings.version_ttl and not kwargs:
            version = None if refresh else cached.versions.trusted(path)
            try:
                if not (version and version.stat.info):
                    version = await cached.look_up(path, {})
                return dict(version.stat.info or {})
            except FileNotFoundError:
                return await self._store.info_of_no_file(path)
            except IsADirectoryError:
                pass
        return await self._store.info(path, **kwargs)

    async def _size(self, path: Any) -> int | None:
        version = self._cached_store.versions.trusted(self._path(path))
        return version.stat.size if version else (await self._info(path)).get("size")

    @on_loop
    async def _sizes(self, paths: Any, batch_size: int | None = None) -> list[int | None]:
        return await side_by_side(self._size, list(paths), self._at_once(batch_size))

    async def _exists(self, path: Any, **kwargs: Any) -> bool:
        return await self._type(path, **kwargs) is not None

    async def _isdir(self, path: Any) -> bool:
        info = await self._info_if_any(path)
        return info is not None and info["type"] == "directory"

    async def _isfile(self, path: Any) -> bool:
        return await self._type(path) == "file"

    async def _type(self, path: Any, **options: Any) -> str | None:
        if not options and self._cached_store.versions.trusted(self._path(path)):
            return "file"
        try:
            return str((await self._info(path, **options))["type"])
        except MISSING:
            return None

    @on_loop
    async def _info_if_any(self, path: Any) -> Info | None:
        """Always from the store, since it decides where and whether to write."""
        try:
            return await self._store.info(self._path(path))
        except MISSING:
            return None

    def ukey(self, path: Any) -> str:
        stat = self._cached_store.run(lambda: self._store.stat(self._path(path)))
        return str(tokenize(stat.path, stat.size, stat.token or stat.info))

    def checksum(self, path: Any) -> int:
        return int(self.ukey(path), 16)

    def created(self, path: Any) -> Any:
        return self._cached_store.run(lambda: self._store.call("created", self._path(path)))

    def modified(self, path: Any) -> Any:
        return self._cached_store.run(lambda: self._store.call("modified", self._path(path)))

    def sign(self, path: Any, expiration: int = 100, **kwargs: Any) -> Any:
        return self._cached_store.run(
            lambda: self._store.call("sign", self._path(path), expiration=expiration, **kwargs)
        )

    # Listings

    @on_loop
    async def _ls(self, path: Any, detail: bool = False, **kwargs: Any) -> list[Any]:
        kwargs.pop("refresh", None)
        path, asked_at = self._path(path), time.monotonic()
        entries = [
            each for each in await self._store.ls(path, **kwargs) if not _stands_for_itself(path, each)
        ]
        self._cached_store.note_listing([] if kwargs else entries, asked_at)
        return entries if detail else [entry["name"] for entry in entries]

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = None,
        **kwargs: Any,
    ) -> Iterator[Any]:
        """As fsspec's, but by default only a missing directory is passed over, not one that failed."""
        yield from super().walk(path, maxdepth, topdown, on_error or _omit_if_missing, **kwargs)

    async def _walk(
        self, path: Any, maxdepth: int | None = None, on_error: Any = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async for level in super()._walk(path, maxdepth, on_error=on_error or _omit_if_missing, **kwargs):
            yield level

    @on_loop
    async def _find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **kwargs: Any,
    ) -> Any:
        path, prefix, asked_at = self._path(path), kwargs.pop("prefix", ""), time.monotonic()
        if maxdepth is not None or not self._store.has_buckets or not path:
            found = await super()._find(path, maxdepth, withdirs, detail=True, **kwargs)
        else:
            try:
                narrowed = {"prefix": prefix} if prefix else {}
                found = _as_tree(
                    path, await self._store.call("find", path, detail=True, **narrowed, **kwargs)
                )
            except MISSING:
                found = {}
            self._cached_store.note_listing([] if kwargs else found.values(), asked_at)
        entries = {
            name: info or await self._info(name)
            for name, info in sorted(found.items())
            if (withdirs or info.get("type") != "directory")
            and name.removeprefix(path).lstrip("/").startswith(prefix)
        }
        return entries if detail else list(entries)

    @on_loop
    async def _glob(self, path: Any, maxdepth: int | None = None, **kwargs: Any) -> Any:
        if not self._store.names_are_urls:
            return await super()._glob(stringify_path(path), maxdepth, **kwargs)
        pattern = self._path(path)
        found = await self._store.call("glob", pattern, maxdepth=maxdepth, **kwargs)
        if not found:  # That may hide a failure, which asking for the page above the pattern brings out.
            await self._exists(re.sub(r"[^/]*[*[].*", "", pattern))
        return found

    async def _du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> Any:
        found = await self._find(path, maxdepth, withdirs, detail=True, **kwargs)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

    # Directories

    @on_loop
    async def _mkdir(self, path: Any, create_parents: bool | None = None, **kwargs: Any) -> None:
        if create_parents is not None:  # The default differs: gcsfs's is never to make a bucket on the way.
            kwargs["create_parents"] = create_parents
        await self._store.mkdir(self._path(path), **kwargs)

    @on_loop
    async def _makedirs(self, path: Any, exist_ok: bool = False) -> None:
        await self._store.makedirs(self._path(path), exist_ok)

    @on_loop
    async def _rmdir(self, path: Any) -> None:
        await self._store.rmdir(self._path(path))

    info, size, sizes = blocking(_info), blocking(_size), blocking(_sizes)
    exists, isdir, isfile = blocking(_exists), blocking(_isdir), blocking(_isfile)
    ls, find, glob, du = blocking(_ls), blocking(_find), blocking(_glob), blocking(_du)
    mkdir, makedirs, rmdir = blocking(_mkdir), blocking(_makedirs), blocking(_rmdir)

    def __getattr__(self, name: str) -> Any:
        """Any other public method of the wrapped filesystem, such as `url`, and `_url` as its coroutine."""
        method = name.removeprefix("_")
        is_offered = (
            "_store" in vars(self)
            and not method.startswith("_")
            and method not in _NOT_PASSED_ON
            and inspect.isfunction(inspect.getattr_static(self._store.recipe.cls, method, None))
            and not hasattr(type(self), method)  # Or it is ours, and has no coroutine.
        )
        if not is_offered:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        async def call(*args: Any, **kwargs: Any) -> Any:
            return await self._cached_store.on_loop(lambda: self._pass_on(method, args, kwargs))

        return (
            call
            if name != method
            else lambda *args, **kwargs: self._cached_store.run(lambda: call(*args, **kwargs))
        )

    async def _pass_on(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = tuple(map(_as_theirs, args)), {name: _as_theirs(each) for name, each in kwargs.items()}
        if method in _CHANGE_NOTHING:
            return await self._store.call(method, *args, **kwargs)
        named = [self._path(each) for each in (*args, *kwargs.values()) if isinstance(each, str)]
        async with self._cached_store.changing(*named):
            try:
                return await self._store.call(method, *args, **kwargs)
            finally:
                self._cached_store.versions.distrust_all()  # It may have changed more than it names.

    def _at_once(self, batch_size: int | None) -> int | None:
        return self._store.at_once(batch_size or self.batch_size)

    def _isfilestore(self) -> bool:
        return bool(self._store.inner._isfilestore())


def _as_theirs(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_as_theirs, argument))
    return _OUR_PREFIX.sub("", argument) if isinstance(argument, str) else argument


def _as_tree(root: str, objects: dict[str, Info]) -> dict[str, Info]:
    """A bucket's objects and the directories that they imply. Where both have one name, the object wins."""
    tree: dict[str, Info] = {}
    parents: set[str] = set()
    for name, info in objects.items():
        if not _is_placeholder(info):
            tree[name] = info
        elif not (folder := name[:-1]).endswith("/") and folder not in objects:
            tree[folder] = {**info, "name": folder, "type": "directory", "placeholder": True}
        while len(name := name.rpartition("/")[0]) >= len(root) and name not in parents:
            parents.add(name)
            if not name.endswith("/"):
                tree.setdefault(name, {"name": name, "size": 0, "type": "directory"})
    return tree


def _is_placeholder(info: Info) -> bool:
    """Consoles make these for folders."""
    return bool(info["name"].endswith("/") and not info.get("size"))


def _stands_for_itself(folder: str, entry: Info) -> bool:
    is_folder = entry["type"] == "directory" or _is_placeholder(entry)
    return is_folder and bool(folder) and entry["name"].rstrip("/") == folder.rstrip("/")


def _omit_if_missing(error: OSError) -> None:
    if not isinstance(error, MISSING):
        raise error
