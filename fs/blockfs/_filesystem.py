"""The fsspec filesystem: its options, and its ways to read and write a file."""

from __future__ import annotations

import contextlib
import errno
import io
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

import fsspec
from fsspec.compression import compr
from fsspec.core import get_compression

from blockfs import _options
from blockfs._cache import CacheStats
from blockfs._decoding import DecodingReader
from blockfs._drivers import make_driver
from blockfs._drivers.terms import Recipe, os_error, refuse_unknown
from blockfs._errors import ObjectChanged
from blockfs._instances import InstanceCache, shared_store
from blockfs._metadata import strip_protocol
from blockfs._parallel import side_by_side
from blockfs._plan import Plan
from blockfs._reader import Reader
from blockfs._store import Settings, Store
from blockfs._transaction import Transaction, innermost
from blockfs._transfers import Transfers, open_mode
from blockfs._wrappers import TextWriter, adapt_codecs
from blockfs._writer import WRITE_MODES, Writer

T = TypeVar("T")

_DEFAULT_READ_AHEAD = 64 * _options.MIB
_TRIES_ON_CHANGE = 3
# Libraries pass these to any filesystem. blockfs is synchronous and caches no listing, so they ask nothing.
_COMMON_OPTIONS = {"asynchronous", "loop", "use_listings_cache", "listings_expiry_time", "max_paths"}
# Tuning for a handle's own cache, which blockfs's handles do not have.
_HANDLE_OPTIONS = {"cache_options", "cache_type", "concurrency", "fill_cache", "max_prefetch_size", "size"}
_READ_HINTS = {*_HANDLE_OPTIONS, "autocommit", "block_size", "consistency", "max_concurrency"}
OPTIONS = {each.name for each in fields(Settings)}


class BlockFileSystem(Transfers, metaclass=InstanceCache):
    """Reads another filesystem through one block cache, a version at a time and within a deadline.

    The other filesystem is `fs`, or is made from `target_protocol` and `target_options`. Sizes are integers
    or text such as "256MiB", and times are seconds.

    - `block_size`: the unit of fetching and caching; by default 4 MiB, or a quarter of a smaller `max_bytes`.
    - `max_bytes`: the limit on cached and in-flight bytes together. 0 turns caching off.
    - `max_staleness`: the age past which blocks are dropped, though their version is current. None is never.
    - `timeout`: the longest wait for a block, or for any other one step of a call, retries included.
    - `read_ahead`: how far a reader may be fetched ahead of. 0 turns that off.
    - `version_ttl`: how long a file's version is trusted without asking again. With 0, every open asks.
    - `retries`: how often a request that failed for a passing reason is repeated, if `timeout` leaves time.
    """

    transaction_type = Transaction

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
        read_ahead: int | str = _DEFAULT_READ_AHEAD,
        version_ttl: float = 0,
        retries: int = 10,
        **common: Any,
    ) -> None:
        self._checks_formats = common.pop("_checks_formats", False)
        if unknown := sorted(common.keys() - _COMMON_OPTIONS):
            raise _options.unknown(unknown, [*OPTIONS, "fs", "target_protocol", "target_options"])
        super().__init__()
        budget = _options.byte_size("max_bytes", max_bytes)
        settings = Settings(
            block_size=_block_size(block_size, budget),
            max_bytes=budget,
            max_staleness=None if max_staleness is None else _options.seconds("max_staleness", max_staleness),
            timeout=_options.seconds("timeout", timeout, zero=False),
            read_ahead=_options.byte_size("read_ahead", read_ahead),
            version_ttl=_options.seconds("version_ttl", version_ttl),
            retries=_options.count("retries", retries),
        )
        recipe = _recipe(fs, target_protocol, target_options)
        # An archive's filesystem is a snapshot, made when it is opened. fsspec marks such as not cachable.
        self.cachable = fs is not None or recipe.cls.cachable

        def make() -> Store:
            return Store(make_driver(recipe, settings.timeout, settings.retries), settings)

        arguments = [recipe.cls, fs, recipe.options, vars(settings)]
        self._store = shared_store(arguments, make) if self.cachable else make()
        self._driver = driver = self._store.driver
        self.root_marker = recipe.cls.root_marker
        self.version_aware = bool(recipe.options.get("version_aware"))
        # These are class methods in fsspec, but only an instance knows its inner filesystem. Neither refers
        # back to the instance, so that dropping it frees the cache at once.
        self._strip_protocol = strip = partial(strip_protocol, driver)
        self._parent = lambda path: driver.parent(strip(path))

    def cache_stats(self) -> CacheStats:
        """The counts of the cache, which other instances with the same options may share."""
        return self._store.cache.stats()

    @property
    def transaction(self) -> Transaction:
        """A context that defers the writes of this thread or task to its end, and drops them if it raises."""
        return self.transaction_type(self)

    def start_transaction(self, *, all_threads: bool = False) -> Transaction:
        """With `all_threads` it holds every thread's writes, as for a library that writes on its own."""
        (transaction := self.transaction).start(all_threads=all_threads)
        return transaction

    def end_transaction(self) -> None:
        self.transaction.complete()

    # fsspec keeps this as a flag for all threads, and sets it.
    _intrans = property(lambda self: innermost(self._store) is not None, lambda self, value: None)

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in fsspec. Options that tune a reader's own cache are accepted, and have no effect."""
        path = self._path(path)
        binary_mode = mode if "b" in mode else mode.replace("t", "", 1) + "b"
        text = {name: kwargs.pop(name) for name in ("encoding", "errors", "newline") if name in kwargs}
        compression = get_compression(path, compression)
        file = self._open(path, binary_mode, block_size, **kwargs)
        if not isinstance(file, Writer):
            stream = compr[compression](file, mode="r")
            return stream if "b" in mode else io.TextIOWrapper(stream, **text)
        try:
            adapt_codecs()
            stream = compr[compression](file, mode="w")
            if "b" not in mode:
                stream = TextWriter(stream, file, **text)
        except BaseException:
            file.discard()
            raise
        if self._intrans and not file.autocommit:
            self.transaction.files.append(file)
        return stream

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        autocommit: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        if mode == "rb":
            selector = self._selector(kwargs)
            version = _on_one_version(self._store.latest, path, **selector)
            reader = Reader(self, version, selector)
            return DecodingReader(reader) if version.stat.encoded else reader
        if mode not in WRITE_MODES:
            raise NotImplementedError(
                f"blockfs opens files to read, write, create or append, not in {mode!r}"
            )
        if mode == "ab" and not self._driver.appends:
            raise NotImplementedError(f"blockfs cannot safely append on {self._driver.recipe.cls.__name__}")
        options = {name: value for name, value in kwargs.items() if name not in _HANDLE_OPTIONS}
        if block_size not in (None, "default"):
            options["block_size"] = block_size
        self._driver.check_upload(path, options)
        # This only spares a wasted write: publishing checks again. So it asks for no right to look.
        with contextlib.suppress(PermissionError):
            if mode == "xb" and self._info_if_any(path):
                raise os_error(errno.EEXIST, path)
        return Writer(
            self,
            path,
            mode,
            autocommit=not self._intrans if autocommit is None else autocommit,
            options=options,
            start=self._end_of(path) if mode == "ab" else 0,
        )

    def _end_of(self, path: str) -> int:
        """Where an append will start, after any writes that the transaction holds."""
        for file in reversed(self.transaction.files.copy()):
            if isinstance(file, Writer) and (file.path, file.state) == (path, "pending"):
                return file._position
        return int((self._info_if_any(path) or {"size": 0})["size"])

    def _selector(self, options: dict[str, Any]) -> dict[str, Any]:
        """Of a read's options, those that choose a version."""
        refuse_unknown(options, {*_READ_HINTS, *self._driver.selectors}, "a read")
        return {name: options[name] for name in self._driver.selectors if options.get(name)}

    def cat_file(self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        return self._cat_slices(self._path(path), [slice(start, end)], self._selector(kwargs))[0]

    def _cat_slices(self, path: str, slices: list[slice], selector: dict[str, Any]) -> list[bytes]:
        """Slices of one version of a file."""

        def read() -> list[bytes]:
            version = self._store.latest(path, **selector)
            if version.stat.encoded:
                with DecodingReader(Reader(self, version, selector)) as file:
                    return [file.read_slice(wanted) for wanted in slices]
            spans = [range(version.size)[wanted] for wanted in slices]
            return side_by_side(lambda span: self._store.read(version, span.start, len(span)), spans)

        return _on_one_version(read)

    def cat_ranges(
        self,
        paths: list[Any],
        starts: Any,
        ends: Any,
        max_gap: Any = None,
        on_error: str = "return",
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        """As in fsspec. The ranges of one file all come from one version of it."""
        if not isinstance(paths, list):
            raise TypeError(f"paths must be a list, not {paths!r}")
        starts, ends = (list(b) if isinstance(b, Iterable) else [b] * len(paths) for b in (starts, ends))
        if not len(paths) == len(starts) == len(ends):
            raise ValueError(f"{len(paths)} paths were given with {len(starts)} starts and {len(ends)} ends")
        places: dict[str, list[int]] = {}
        for place, path in enumerate(paths):
            places.setdefault(self._path(path), []).append(place)
        results: list[Any] = [None] * len(paths)
        selector = self._selector(kwargs)

        def read(path: str) -> None:
            slices = [slice(starts[place], ends[place]) for place in places[path]]
            try:
                outcomes: list[Any] = self._cat_slices(path, slices, selector)
            except Exception as error:
                if on_error != "return":
                    raise
                outcomes = [error] * len(slices)
            for place, outcome in zip(places[path], outcomes, strict=True):
                results[place] = outcome

        side_by_side(read, list(places), batch_size)
        return results

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        start, end = kwargs.pop("start", None), kwargs.pop("end", None)
        plan = Plan(self, self._driver)
        paths = plan.expand(path, recursive, kwargs.pop("maxdepth", None))
        if not isinstance(path, list) and paths == [self._path(path)]:
            kwargs.pop("batch_size", None)
            return self.cat_file(path, start, end, **kwargs)
        paths = [name for name in paths if not plan.was_directory(name)]
        found = self.cat_ranges(
            paths, start, end, on_error="raise" if on_error == "raise" else "return", **kwargs
        )
        pairs = zip(paths, found, strict=True)
        return {name: data for name, data in pairs if on_error != "omit" or isinstance(data, bytes)}

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        with self.open(path, open_mode(mode), **kwargs) as file:
            file.write(value)

    def pipe(self, path: Any, value: Any = None, batch_size: int | None = None, **kwargs: Any) -> None:
        files = path if isinstance(path, dict) else {path: value}
        side_by_side(lambda name: self.pipe_file(name, files[name], **kwargs), list(files), batch_size)

    def touch(self, path: Any, truncate: bool = True, **kwargs: Any) -> None:
        try:
            self.pipe_file(path, b"", "overwrite" if truncate else "create", **kwargs)
        except FileExistsError:
            if truncate or not self.exists(path, refresh=True):
                raise


def _on_one_version(read: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Until bytes have been handed out, a file that is replaced can simply be read afresh."""
    for _ in range(_TRIES_ON_CHANGE - 1):
        with contextlib.suppress(ObjectChanged):
            return read(*args, **kwargs)
    return read(*args, **kwargs)


def _block_size(given: int | str | None, max_bytes: int) -> int:
    if given is None:
        return min(_options.DEFAULT_BLOCK_SIZE, max(max_bytes // 4, 1))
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
