"""The filesystem's names, listings and descriptions. No failure passes for "missing".

None is cached, but for a file's description under `version_ttl`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fsspec.implementations.chained import ChainedFileSystem
from fsspec.utils import stringify_path, tokenize

from blockfs._drivers.generic import Driver
from blockfs._drivers.terms import Info
from blockfs._store import Store

MISSING = (FileNotFoundError, NotADirectoryError)
_OUR_PREFIX = re.compile(r"^blockfs(::|://|\+(?=\w+://))")


def strip_protocol(driver: Driver, path: Any) -> Any:
    if isinstance(path, list | tuple):
        return [strip_protocol(driver, item) for item in path]
    name = stringify_path(path)
    if not isinstance(name, str):
        raise TypeError(f"a path must be a string or path-like, not {path!r}")
    return driver.normalize(_OUR_PREFIX.sub("", name))


class Metadata(ChainedFileSystem):  # type: ignore[misc]
    protocol = "blockfs"
    _store: Store
    _driver: Driver

    def _path(self, path: Any) -> Any:
        return strip_protocol(self._driver, path)

    def unstrip_protocol(self, name: str) -> str:
        return f"blockfs::{self._driver.inner.unstrip_protocol(self._path(name))}"

    def invalidate_cache(self, path: Any = None) -> None:
        """Drops the cached blocks and versions at and below `path`, or all of them."""
        self._store.invalidate_tree(None if path is None else self._path(path))

    def info(self, path: Any, **kwargs: Any) -> Info:
        path, refresh = self._path(path), kwargs.pop("refresh", False)
        return self._driver.info(path, **kwargs) if kwargs else self._store.info(path, refresh=refresh)

    def ls(self, path: Any, detail: bool = False, **kwargs: Any) -> list[Any]:
        kwargs.pop("refresh", None)
        path = self._path(path)
        entries = [each for each in self._driver.ls(path, **kwargs) if not _stands_for_itself(path, each)]
        return entries if detail else [entry["name"] for entry in entries]

    def exists(self, path: Any, **kwargs: Any) -> bool:
        return self._type(path, **kwargs) is not None

    def isdir(self, path: Any) -> bool:
        info = self._info_if_any(path)
        return info is not None and info["type"] == "directory"

    def isfile(self, path: Any) -> bool:
        return self._type(path) == "file"

    def _type(self, path: Any, **options: Any) -> str | None:
        try:
            return str(self.info(path, **options)["type"])
        except MISSING:
            return None

    def _info_if_any(self, path: Any) -> Info | None:
        """Always from the store, since it decides where and whether to write."""
        try:
            return self._driver.info(self._path(path))
        except MISSING:
            return None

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

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **kwargs: Any,
    ) -> Any:
        path = self._path(path)
        if maxdepth is not None or not self._driver.has_buckets or not path:
            found = super().find(path, maxdepth, withdirs, detail=True, **kwargs)
        else:
            try:
                found = _as_tree(path, self._driver.call("find", path, detail=True, **kwargs))
            except MISSING:
                found = {}
        entries = {
            name: info or self.info(name)
            for name, info in sorted(found.items())
            if withdirs or info.get("type") != "directory"
        }
        return entries if detail else list(entries)

    def glob(self, path: Any, maxdepth: int | None = None, **kwargs: Any) -> Any:
        if not self._driver.names_are_urls:
            return super().glob(stringify_path(path), maxdepth, **kwargs)
        pattern = self._path(path)
        found = self._driver.call("glob", pattern, maxdepth=maxdepth, **kwargs)
        if not found:  # That may hide a failure, which asking for the page above the pattern brings out.
            self.exists(re.sub(r"[^/]*[*[].*", "", pattern))
        return found

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> Any:
        found = self.find(path, maxdepth, withdirs, detail=True, **kwargs)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

    def ukey(self, path: Any) -> str:
        stat = self._driver.stat(self._path(path))
        return str(tokenize(stat.path, stat.size, stat.token or stat.info))

    def checksum(self, path: Any) -> int:
        return int(self.ukey(path), 16)

    def created(self, path: Any) -> Any:
        return self._driver.call("created", self._path(path))

    def modified(self, path: Any) -> Any:
        return self._driver.call("modified", self._path(path))

    def sign(self, path: Any, expiration: int = 100, **kwargs: Any) -> Any:
        return self._driver.call("sign", self._path(path), expiration=expiration, **kwargs)

    def mkdir(self, path: Any, create_parents: bool | None = None, **kwargs: Any) -> None:
        if create_parents is not None:  # The default differs: gcsfs's is never to make a bucket on the way.
            kwargs["create_parents"] = create_parents
        self._driver.mkdir(self._path(path), **kwargs)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        self._driver.makedirs(self._path(path), exist_ok)

    def rmdir(self, path: Any) -> None:
        self._driver.rmdir(self._path(path))

    def _isfilestore(self) -> bool:
        return bool(self._driver.inner._isfilestore())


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
