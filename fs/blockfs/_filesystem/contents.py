"""The filesystem's ways to read and write the bytes of files."""

from __future__ import annotations

import contextlib
import errno
import io
import operator
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from fsspec.compression import compr
from fsspec.core import get_compression

from blockfs._base.errors import ObjectChanged, os_error
from blockfs._base.loop import side_by_side
from blockfs._base.options import refuse_unknown
from blockfs._base.workers import in_thread
from blockfs._files.ahead import wanted_at_open
from blockfs._files.decoding import DecodingReader
from blockfs._files.draft import Draft
from blockfs._files.reader import Reader
from blockfs._files.streams import AsyncReader, AsyncWriter
from blockfs._files.transaction import Transaction, innermost
from blockfs._files.wrappers import TextWriter, adapt_codecs
from blockfs._files.writer import WRITE_MODES, Writer
from blockfs._filesystem.calls import blocking, on_loop
from blockfs._filesystem.metadata import Metadata
from blockfs._filesystem.selection import Selection
from blockfs._stores.types import Payload, Write

T = TypeVar("T")

_TRIES_ON_CHANGE = 3
_OPEN_MODES = {"overwrite": "wb", "create": "xb"}
# Tuning for a handle's own cache, which blockfs's handles do not have.
_HANDLE_OPTIONS = {"cache_options", "cache_type", "concurrency", "fill_cache", "max_prefetch_size", "size"}
_READ_HINTS = {*_HANDLE_OPTIONS, "autocommit", "block_size", "consistency", "max_concurrency"}


class Contents(Metadata):
    transaction_type = Transaction
    _checks_formats: bool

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
    _intrans = property(lambda self: innermost(self._cached_store) is not None, lambda self, value: None)

    # Open files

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

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, **kwargs: Any) -> Any:
        return self._cached_store.run(lambda: self._open_file(self._path(path), mode, block_size, **kwargs))()

    async def open_async(self, path: Any, mode: str = "rb", **kwargs: Any) -> AsyncReader | AsyncWriter:
        """A binary file whose `read` or `write`, and `close`, are coroutines."""
        if "b" not in mode or kwargs.pop("compression", None):
            raise ValueError("open_async gives only binary files, with no compression")
        file = (await self._open_file(self._path(path), mode, **kwargs))()
        if not isinstance(file, Writer):
            return AsyncReader(file)
        if self._intrans and not file.autocommit:
            self.transaction.files.append(file)
        return AsyncWriter(file)

    @on_loop
    async def _open_file(
        self, path: str, mode: str, block_size: Any = None, autocommit: bool | None = None, **kwargs: Any
    ) -> Callable[[], Reader | DecodingReader | Writer]:
        """The caller makes the file, since a writer notes which exception its thread is handling."""
        if mode == "rb":
            reader = await self._open_reader(path, kwargs, wanted_at_open(self._cached_store))
            return lambda: reader
        if block_size not in (None, "default"):
            kwargs["block_size"] = block_size
        draft = await self._draft(path, mode, kwargs)
        start = await self._end_of(path) if mode == "ab" else 0
        commits = not self._intrans if autocommit is None else autocommit
        return lambda: Writer(self, draft, mode, autocommit=commits, start=start)

    async def _draft(self, path: str, mode: str, options: dict[str, Any], *of_a_local_file: Any) -> Draft:
        if mode not in WRITE_MODES:
            raise NotImplementedError(
                f"blockfs opens files to read, write, create or append, not in {mode!r}"
            )
        if mode == "ab" and not self._store.appends:
            raise NotImplementedError(f"blockfs cannot safely append on {self._store.recipe.cls.__name__}")
        options = {name: value for name, value in options.items() if name not in _HANDLE_OPTIONS}
        write = Write(path, WRITE_MODES[mode], options, *of_a_local_file)
        draft = Draft(self._cached_store, write, checks_format=self._checks_formats)
        # This only spares a wasted write: publishing checks again. So it asks for no right to look.
        with contextlib.suppress(PermissionError):
            if mode == "xb" and await self._info_if_any(path):
                raise os_error(errno.EEXIST, path)
        return draft

    async def _open_reader(
        self, path: str, options: dict[str, Any], wanted: slice | None
    ) -> Reader | DecodingReader:
        cached, selector = self._cached_store, self._selector(options)
        whole = wanted == slice(None) or cached.last_whole_file > 0
        version = await _on_one_version(lambda: cached.latest(path, selector, wanted, whole=whole))
        reader = Reader(self, cached, version, selector)
        return DecodingReader(reader) if version.stat.encoded else reader

    async def _end_of(self, path: str) -> int:
        """Where an append will start, after any writes that the transaction holds."""
        for file in reversed(self.transaction.files.copy()):
            if isinstance(file, Writer) and (file.path, file.state) == (path, "pending"):
                return file._position
        return int((await self._info_if_any(path) or {"size": 0})["size"])

    def _selector(self, options: dict[str, Any]) -> dict[str, Any]:
        """Of a read's options, those that choose a version."""
        refuse_unknown(options, {*_READ_HINTS, *self._store.selectors}, "a read")
        return {name: options[name] for name in self._store.selectors if options.get(name)}

    # Whole calls

    def cat_file(self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        data = None if kwargs else self._cat_if_cached(path, start, end)
        return data or self._cached_store.run(lambda: type(self)._cat_file(self, path, start, end, **kwargs))

    async def _cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        data = None if kwargs else self._cat_if_cached(path, start, end)
        return (
            data or (await self._cat_slices(self._path(path), [slice(start, end)], self._selector(kwargs)))[0]
        )

    def _cat_if_cached(self, path: Any, start: int | None, end: int | None) -> bytes | None:
        """What `version_ttl` and memory can answer takes no trip to the loop."""
        version = self._cached_store.settings.version_ttl and self._cached_store.versions.trusted(
            self._path(path)
        )
        if not version or version.stat.encoded:
            return None
        span = range(version.stat.size)[start:end]
        return self._cached_store.cache.peek(version, span.start, len(span))

    @on_loop
    async def _cat_slices(self, path: str, slices: list[slice], selector: dict[str, Any]) -> list[bytes]:
        """Slices of one version of a file."""
        cached, first = (
            self._cached_store,
            slice(*(_index(each) for each in (slices[0].start, slices[0].stop))),
        )

        async def read() -> list[bytes]:
            version = await cached.latest(path, selector, first, whole=not first.start and first.stop is None)
            if version.stat.encoded:
                with DecodingReader(Reader(self, cached, version, selector)) as file:
                    return await in_thread(lambda: [file.read_slice(wanted) for wanted in slices])
            spans = [range(version.stat.size)[wanted] for wanted in slices]
            return await side_by_side(lambda span: cached.read_async(version, span.start, len(span)), spans)

        return await _on_one_version(read)

    @on_loop
    async def _cat_ranges(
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

        async def read(path: str) -> None:
            slices = [slice(starts[place], ends[place]) for place in places[path]]
            try:
                outcomes: list[Any] = await self._cat_slices(path, slices, selector)
            except Exception as error:
                if on_error != "return":
                    raise
                outcomes = [error] * len(slices)
            for place, outcome in zip(places[path], outcomes, strict=True):
                results[place] = outcome

        await side_by_side(read, list(places), self._at_once(batch_size))
        return results

    @on_loop
    async def _cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        start, end = kwargs.pop("start", None), kwargs.pop("end", None)
        chosen = Selection(self, self._store)
        paths = await chosen.expand(path, recursive, kwargs.pop("maxdepth", None))
        if not isinstance(path, list) and paths == [self._path(path)]:
            kwargs.pop("batch_size", None)
            return await self._cat_file(path, start, end, **kwargs)
        paths = [name for name in paths if not chosen.was_directory(name)]
        found = await self._cat_ranges(
            paths, start, end, on_error="raise" if on_error == "raise" else "return", **kwargs
        )
        pairs = zip(paths, found, strict=True)
        return {name: data for name, data in pairs if on_error != "omit" or isinstance(data, bytes)}

    @on_loop
    async def _expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> list[str]:
        """As in fsspec, but a name that exists is not a pattern."""
        if kwargs.get("assume_literal"):
            return list(await super()._expand_path(path, recursive, maxdepth, **kwargs))
        return await Selection(self, self._store).expand(path, recursive, maxdepth)

    @on_loop
    async def _pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        if self._intrans or type(value) is not bytes:
            async with await self.open_async(path, open_mode(mode), **kwargs) as file:
                await file.write(value)
        else:
            await (await self._draft(self._path(path), open_mode(mode), kwargs)).publish(Payload.of(value))

    @on_loop
    async def _pipe(self, path: Any, value: Any = None, batch_size: int | None = None, **kwargs: Any) -> None:
        files = path if isinstance(path, dict) else {path: value}
        await side_by_side(
            lambda name: self._pipe_file(name, files[name], **kwargs), list(files), self._at_once(batch_size)
        )

    def touch(self, path: Any, truncate: bool = True, **kwargs: Any) -> None:
        try:
            self.pipe_file(path, b"", "overwrite" if truncate else "create", **kwargs)
        except FileExistsError:
            if truncate or not self.exists(path, refresh=True):
                raise

    cat_ranges, cat, expand_path = blocking(_cat_ranges), blocking(_cat), blocking(_expand_path)
    pipe_file, pipe = blocking(_pipe_file), blocking(_pipe)


def open_mode(mode: str) -> str:
    if mode not in _OPEN_MODES:
        raise ValueError(f'mode must be "overwrite" or "create", not {mode!r}')
    return _OPEN_MODES[mode]


def _index(bound: Any) -> int | None:
    return None if bound is None else operator.index(bound)


async def _on_one_version(read: Callable[[], Awaitable[T]]) -> T:
    """Until bytes have been handed out, a file that is replaced can simply be read afresh."""
    for _ in range(_TRIES_ON_CHANGE - 1):
        with contextlib.suppress(ObjectChanged):
            return await read()
    return await read()
