"""URLs such as `blockfs+gs://bucket/key`, which take the store's own options as they are."""

from __future__ import annotations

import inspect
from typing import Any

import fsspec
from fsspec.config import conf
from fsspec.utils import stringify_path

from blockfs._filesystem.filesystem import OPTIONS, BlockFileSystem

_PREFIX = "blockfs+"


class UrlFileSystem(BlockFileSystem):
    """blockfs over the store that its protocol names. blockfs's own options go in the dict `blockfs`."""

    def __init__(
        self, blockfs: dict[str, Any] | None = None, asynchronous: bool = False, **options: Any
    ) -> None:
        if not isinstance(blockfs or {}, dict):
            raise TypeError(f"the option blockfs must be a dict, not a {type(blockfs).__name__}")
        # Stores pass over options that they do not know.
        theirs = {name for base in self._store_class().__mro__ for name in _parameters(base)}
        protocol = str(type(self).protocol)
        if protocol.startswith(f"{_PREFIX}http"):
            theirs.add("timeout")  # Its other options go to aiohttp.
        for name in sorted(options.keys() & OPTIONS - theirs):
            raise TypeError(f'{name} is an option of blockfs: write blockfs={{"{name}": ...}}')
        super().__init__(
            target_protocol=protocol.removeprefix(_PREFIX),
            target_options=options,
            asynchronous=asynchronous,
            **{**conf.get("blockfs", {}), **(blockfs or {})},
        )

    @classmethod
    def _store_class(cls) -> Any:
        return fsspec.get_filesystem_class(str(cls.protocol).removeprefix(_PREFIX))

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:  # type: ignore[override]
        if isinstance(path, list):
            return [cls._strip_protocol(item) for item in path]
        # For an empty path, fsspec would look to the next link of a chain.
        return cls._store_class()._strip_protocol(stringify_path(path).removeprefix(_PREFIX)) or "/"

    @classmethod
    def _get_kwargs_from_urls(cls, path: str) -> dict[str, Any]:
        return dict(cls._store_class()._get_kwargs_from_urls(path.removeprefix(_PREFIX)))

    def unstrip_protocol(self, name: str) -> str:
        path = self._path(name)
        return f"{_PREFIX}{path}" if self._store.names_are_urls else f"{type(self).protocol}://{path}"


def _parameters(cls: type) -> list[str]:
    return list(inspect.signature(vars(cls).get("__init__", lambda: None)).parameters)


class Azure(UrlFileSystem):
    protocol = "blockfs+az"


class File(UrlFileSystem):
    protocol = "blockfs+file"


class Gcs(UrlFileSystem):
    protocol = "blockfs+gs"


class Http(UrlFileSystem):
    protocol = "blockfs+http"


class Https(UrlFileSystem):
    protocol = "blockfs+https"


class S3(UrlFileSystem):
    protocol = "blockfs+s3"
