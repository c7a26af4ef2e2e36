"""The filesystem's options, and how it is put together."""

from __future__ import annotations

import os
from dataclasses import fields
from functools import partial
from typing import Any

import fsspec

from blockfs._base import options as _options
from blockfs._cache.memory.cache import CacheStats
from blockfs._cache.store import CachedStore, Settings
from blockfs._filesystem.instances import InstanceCache, shared_store
from blockfs._filesystem.metadata import strip_protocol
from blockfs._filesystem.transfers import Transfers
from blockfs._stores import make_store
from blockfs._stores.connection import Recipe

_DEFAULT_BLOCK_SIZE = 64 * _options.KIB
# Libraries pass these to any filesystem. blockfs caches no listing, and its coroutines work on any loop.
_COMMON_OPTIONS = {"loop", "use_listings_cache", "listings_expiry_time", "max_paths"}
OPTIONS = {each.name for each in fields(Settings)}


class BlockFileSystem(Transfers, metaclass=InstanceCache):
    """Reads another filesystem through one block cache, a version at a time and within a deadline.

    The other filesystem is `fs`, or is made from `target_protocol` and `target_options`. Sizes are integers
    or text such as "256MiB", and times are seconds.

    - `block_size`: the unit of caching, and the least that is fetched; by default 64 KiB.
    - `max_bytes`: the limit on cached and in-flight bytes together. 0 turns caching off.
    - `max_staleness`: the age past which blocks leave memory, though their version is current. None is never.
    - `timeout`: the longest wait for a block, or for any other one step of a call, retries included.
    - `read_ahead`: how far a reader may be fetched ahead of. 0 turns that off.
    - `version_ttl`: how long a file's version is trusted without asking again. With 0, every open asks.
    - `retries`: how often a request that failed for a passing reason is repeated, if `timeout` leaves time.
    - `cache_dir`: a folder in which blocks are kept too, for all processes of this user.
    - `max_disk_bytes`: the limit on that folder.

    It is an fsspec `AsyncFileSystem`. Its coroutines and its ordinary calls both work, whatever
    `asynchronous` says; fsspec's wrappers ask for that to equal their own.
    """

    def __init__(
        self,
        fs: fsspec.AbstractFileSystem | None = None,
        *,
        target_protocol: str | None = None,
        target_options: dict[str, Any] | None = None,
        block_size: int | str | None = None,
        max_bytes: int | str = _options.DEFAULT_MAX_BYTES,
        max_staleness: float | None = None,
        timeout: float = _options.DEFAULT_TIMEOUT,
        read_ahead: int | str = 64 * _options.MIB,
        version_ttl: float = 0,
        retries: int = 10,
        cache_dir: str | os.PathLike[str] | None = None,
        max_disk_bytes: int | str = "10GiB",
        asynchronous: bool = False,
        batch_size: int | None = None,
        **common: Any,
    ) -> None:
        self._checks_formats = common.pop("_checks_formats", False)
        if unknown := sorted(common.keys() - _COMMON_OPTIONS):
            raise _options.unknown(unknown, [*OPTIONS, "fs", "target_protocol", "target_options"])
        super().__init__(asynchronous=asynchronous, batch_size=batch_size)
        budget = _options.byte_size("max_bytes", max_bytes)
        settings = Settings(
            block_size=_block_size(block_size, budget),
            max_bytes=budget,
            max_staleness=None if max_staleness is None else _options.seconds("max_staleness", max_staleness),
            timeout=_options.seconds("timeout", timeout, zero=False),
            read_ahead=_options.byte_size("read_ahead", read_ahead),
            version_ttl=_options.seconds("version_ttl", version_ttl),
            retries=_options.count("retries", retries),
            cache_dir=None if cache_dir is None else _options.folder("cache_dir", cache_dir),
            max_disk_bytes=_options.byte_size("max_disk_bytes", max_disk_bytes),
        )
        if cache_dir is not None and 0 in (settings.block_size, budget, settings.max_staleness):
            raise ValueError("cache_dir cannot be used with a block_size, max_bytes or max_staleness of 0")
        recipe = _recipe(fs, target_protocol, target_options)
        # An archive's filesystem is a snapshot, made when it is opened. fsspec marks such as not cachable.
        self.cachable = fs is not None or recipe.cls.cachable

        def make() -> CachedStore:
            return CachedStore(make_store(recipe, settings.timeout, settings.retries), settings)

        arguments = [recipe.cls, fs, recipe.options, vars(settings)]
        self._cached_store = shared_store(arguments, make) if self.cachable else make()
        self._store = store = self._cached_store.store
        # fsspec's reference filesystem hands us only URLs of our first protocol, so that is the store's.
        theirs = [recipe.cls.protocol] if isinstance(recipe.cls.protocol, str) else recipe.cls.protocol
        self.protocol = (*sorted(theirs, key=lambda each: each != target_protocol), str(type(self).protocol))
        self.root_marker = recipe.cls.root_marker
        self.version_aware = bool(recipe.options.get("version_aware"))
        # These are class methods in fsspec, but only an instance knows its inner filesystem. Neither refers
        # back to the instance, so that dropping it frees the cache at once.
        self._strip_protocol = strip = partial(strip_protocol, store)
        self._parent = lambda path: store.parent(strip(path))

    def cache_stats(self) -> CacheStats:
        """The counts of the cache in memory, which other instances with the same options may share."""
        return self._cached_store.cache.stats()


def _block_size(given: int | str | None, max_bytes: int) -> int:
    if given is None:
        return min(_DEFAULT_BLOCK_SIZE, max(max_bytes // 4, 1))
    size = _options.byte_size("block_size", given)
    if size > max_bytes > 0:
        raise ValueError(f"block_size is {size} bytes, more than all of max_bytes, which is {max_bytes}")
    return size


def _recipe(fs: Any, protocol: str | None, options: dict[str, Any] | None) -> Recipe:
    if fs is None:
        if not isinstance(protocol, str):
            raise ValueError(
                'blockfs needs fs= or target_protocol=, or a URL such as "blockfs+gs://bucket/key"'
            )
        if not isinstance(options or {}, dict):
            raise TypeError(f"target_options must be a dict, not a {type(options).__name__}")
        return Recipe(fsspec.get_filesystem_class(protocol), (), dict(options or {}))
    if protocol is not None or options is not None:
        raise ValueError("give fs, or else target_protocol and target_options, but not both")
    if not isinstance(fs, fsspec.AbstractFileSystem):
        raise TypeError(f"fs must be an fsspec filesystem, not a {type(fs).__name__}")
    return Recipe(type(fs), fs.storage_args, fs.storage_options, fs)
