"""Which files a pattern, a tree or a list of them means, and where each goes.

The rules for slashes, depths and patterns are fsspec's, but a name that exists is never a pattern.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import graphlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import common_prefix, stringify_path

from blockfs._base.loop import side_by_side
from blockfs._base.workers import in_thread
from blockfs._stores.store import Store
from blockfs._stores.types import Info

Pair = tuple[str, str]


class Selection:
    """For blockfs with its store, or for the local disk with none.

    With `links_are_files`, as for moving and removing, a link to a directory is not followed.
    """

    def __init__(self, fs: AbstractFileSystem, store: Store | None, links_are_files: bool = False) -> None:
        self._fs, self._store = fs, store
        self._links_are_files = links_are_files
        self._patterns: dict[str, str | None] = {}
        self.listed: dict[str, Info] = {}  # From the listings made so far.

    def was_directory(self, path: str) -> bool:
        return self.listed.get(path, {}).get("type") == "directory"

    async def expand(self, paths: Any, recursive: bool, maxdepth: int | None) -> list[str]:
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        found: set[str] = set()
        for path in paths if _is_list(paths) else [paths]:
            if pattern := await self.pattern(path):
                found.update(
                    hits := self._note(await self._fs._glob(pattern, maxdepth=maxdepth, detail=True))
                )
                for hit in hits if recursive and maxdepth != 1 else ():
                    found.update(await self._tree(hit, maxdepth and maxdepth - 1))
            else:
                name = self._fs._strip_protocol(path)
                found.update(await self._tree(name, maxdepth) if recursive else [name])
        if not found:
            raise FileNotFoundError(errno.ENOENT, "Nothing matches", paths)
        return sorted(found)

    async def pattern(self, path: Any) -> str | None:
        """The path as a pattern, with the folders on it that exist escaped. None if it is a plain name."""
        if (typed := stringify_path(path)) not in self._patterns:
            self._patterns[typed] = await self._pattern(self._fs._strip_protocol(path), _has_slash(typed))
        return self._patterns[typed]

    async def _pattern(self, path: str, slash: bool) -> str | None:
        if self._store and self._store.names_are_urls:
            return (
                path if glob.has_magic(path.replace("?", "")) and not await self._fs._exists(path) else None
            )
        parts = path.split("/")
        for count, part in enumerate(parts):
            is_bucket = count == 0 and self._store and self._store.has_buckets
            if glob.has_magic(part) and (is_bucket or not await self._exists("/".join(parts[: count + 1]))):
                return "/".join([*map(glob.escape, parts[:count]), *parts[count:]]) + "/" * slash
        return None

    async def _exists(self, path: str) -> bool:
        return bool(await self._is_link(path) or await self._fs._exists(path, refresh=True))

    async def _tree(self, path: str, maxdepth: int | None) -> list[str]:
        if await self._is_link(path):
            self.listed[path] = {"name": path, "type": "link"}
            return [path]
        if self.listed.get(path, {}).get("type") == "file":
            return [path]
        found = self._note(await self._fs._find(path, maxdepth=maxdepth, withdirs=True, detail=True))
        if any(name.startswith(f"{path.rstrip('/')}/") for name in found):
            # Over HTTP, only its entries show that it is one.
            self.listed.setdefault(path, {"name": path, "type": "directory"})
        if path not in found and (path in self.listed or await self._exists(path)):
            found.append(path)
        return found

    async def _is_link(self, path: str) -> bool:
        return bool(self._links_are_files and self._store and await self._store.is_link(path))

    def _note(self, found: dict[str, Info]) -> list[str]:
        for name, info in found.items():
            self.listed[name] = {"type": "file", **self.listed.get(name, {}), **info, "name": name}
        return list(found)

    async def pairs(
        self, source: Any, target: Any, destination: Selection, recursive: bool, maxdepth: int | None
    ) -> list[Pair]:
        """Each file and directory, with its place in `destination`."""
        groups = await self._groups(source, target, destination, recursive, maxdepth)
        for root, pairs in groups if destination._store is None else ():
            for name, place in pairs:  # An object's name can have ".." in it.
                if not Path(os.path.abspath(place)).is_relative_to(os.path.abspath(root)):
                    raise ValueError(f"{name!r} would be copied to {place!r}, which is outside {root!r}")
        return list(dict.fromkeys(pair for _, pairs in groups for pair in pairs))

    async def _groups(
        self, source: Any, target: Any, destination: Selection, recursive: bool, maxdepth: int | None
    ) -> list[tuple[str, list[Pair]]]:
        if _is_list(source) and _is_list(target):
            names = [self._fs._strip_protocol(path) for path in source]
        else:
            names = await self.expand(source, recursive, maxdepth)
            if not _is_list(source) and (not recursive or maxdepth is not None):
                names = [name for name in names if not await self._is_directory(name)]
        if _is_list(target):
            if len(names) != len(target):
                raise ValueError(f"{len(names)} sources were given for {len(target)} targets")
            trees: list[list[str]] = [[] for _ in names]
            if recursive:
                trees = await side_by_side(lambda name: self._tree(name, maxdepth), names)
            given, roots = set(names), map(destination._fs._strip_protocol, target)
            return [
                (root, _placed([name, *(each for each in tree if each not in given)], name, root))
                for name, tree, root in zip(names, trees, roots, strict=True)
            ]
        root = destination._fs._strip_protocol(target)
        if _is_list(source) or not names:
            return [(root, [pair for name in names for pair in _placed([name], _parent(name), root)])]
        if await self.pattern(source):
            folder, _, last = self._fs._strip_protocol(source).rpartition("/")
            if last in ("*", "**") and not await self.pattern(folder):
                base = folder  # fsspec's rule would drop the name of a folder that is the only match.
            else:
                base = common_prefix(names) if len(names) > 1 else _parent(names[0])
        else:
            base = self._fs._strip_protocol(source)
            contents = _has_slash(source) and (names != [base] or self.was_directory(base))
            if not contents and (_has_slash(target) or await destination._takes_files(root)):
                base = _parent(base)
        return [(root, _placed(names, base, root))]

    async def _takes_files(self, path: str) -> bool:
        """Whether a target is a directory, for all that we may see. Some may only create objects."""
        if self._store and self._store.has_buckets and "/" not in path:
            return True
        with contextlib.suppress(PermissionError):
            return bool(await self._fs._isdir(path))
        try:
            return bool(await self._fs._ls(path, detail=False) != [path])
        except (PermissionError, FileNotFoundError):
            return False

    async def _is_directory(self, path: str) -> bool:
        return self.was_directory(path) if path in self.listed else bool(await self._fs._isdir(path))


class LocalDisk:
    """The coroutines that a Selection needs, for the local disk."""

    _strip_protocol = LocalFileSystem._strip_protocol

    def __getattr__(self, name: str) -> Any:
        method = getattr(LocalFileSystem(), name.removeprefix("_"))
        return lambda *args, **kwargs: in_thread(lambda: method(*args, **kwargs))


def in_safe_order(pairs: Iterable[Pair], identity: Callable[[str], str]) -> list[list[Pair]]:
    """Batches, each of which overwrites no file that it or a later one has yet to read.

    It raises if there is no such order, or if two files have one target.
    """
    writers: dict[str, Pair] = {}
    for source, target in pairs:
        if (other := writers.setdefault(identity(target), (source, target))[0]) != source:
            raise OSError(errno.EINVAL, f"Both {other} and {source} would go to one file", target)
    order = graphlib.TopologicalSorter[Pair](dict.fromkeys(writers.values(), ()))
    for pair in writers.values():
        if (writer := writers.get(identity(pair[0]), pair)) != pair:
            order.add(writer, pair)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        circle = ", ".join(source for source, _ in error.args[1][1:])
        raise OSError(errno.EINVAL, "These files would overwrite one another in a circle", circle) from None
    batches = []
    while batch := order.get_ready():
        batches.append(list(batch))
        order.done(*batch)
    return batches


def _placed(names: list[str], base: str, root: str) -> list[Pair]:
    """Each name, and where it stands to `root` as it does to `base`."""
    rests = (name.lstrip("/").removeprefix(base.strip("/")) for name in names)
    places = (f"{root.rstrip('/')}/{rest.removeprefix('/')}" if rest else root for rest in rests)
    return list(zip(names, places, strict=True))


def _parent(path: str) -> str:
    return path.rstrip("/").rpartition("/")[0]


def _has_slash(path: Any) -> bool:
    return bool(stringify_path(path).endswith(("/", os.sep)))


def _is_list(paths: Any) -> bool:
    return isinstance(paths, list | tuple | set | frozenset)
