"""The filesystem's copying, moving, removing, downloading and uploading."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import isfilelike

from blockfs._drivers.local import draft_of
from blockfs._drivers.terms import Upload
from blockfs._metadata import Metadata
from blockfs._parallel import side_by_side
from blockfs._plan import Pair, Plan, in_safe_order
from blockfs._spool import CHUNK
from blockfs._suffixes import check_format
from blockfs._writer import WRITE_MODES

_OPEN_MODES = {"overwrite": "wb", "create": "xb"}


class Transfers(Metadata):
    _checks_formats: bool

    def _publish(self, path: str, upload: Upload) -> None:
        if self._checks_formats:
            check_format(path, upload)
        with self._store.changing(path):
            self._driver.publish(path, upload)

    # Within the store

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        """Copies one file within the store."""
        source, target = self._path(path1), self._path(path2)
        try:
            self._transfer(self._driver.copy, source, target, kwargs)
        except (FileNotFoundError, IsADirectoryError):
            if not self.isdir(source):
                raise
            self.makedirs(target, exist_ok=True)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        def copy_file(source: str, target: str) -> None:
            try:
                if source.endswith("/"):  # A listed object, whose name cp_file would shorten.
                    self._transfer(self._driver.copy, source, target, kwargs)
                else:
                    self.cp_file(source, target, **kwargs)
            except FileNotFoundError:
                # Only a source that has vanished may be ignored, never a target that cannot be written.
                if (on_error or ("ignore" if recursive else "raise")) == "raise" or self._info_if_any(source):
                    raise

        plan = Plan(self, self._driver)
        directories, files = _split(plan, plan.pairs(path1, path2, plan, recursive, maxdepth))
        batches = in_safe_order(files, self._driver.resolve)
        self._make_directories(plan, directories)
        if recursive and maxdepth:
            self._make_parents(files)
        _run(copy_file, batches, batch_size)

    def mv(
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
        plan, identity = Plan(self, self._driver, links_are_files=True), self._driver.identity
        directories, files = _split(plan, plan.pairs(path1, path2, plan, recursive, maxdepth))
        if not (recursive or files or isinstance(path1, list) or plan.pattern(path1)):
            raise OSError(errno.EISDIR, "A directory is moved only with recursive=True", path1)
        for source, target in directories:
            if identity(target).startswith(f"{identity(source)}/"):
                raise OSError(errno.EINVAL, "Cannot move a directory into itself", source)
        for source, count in Counter(source for source, _ in files).most_common(1):
            if count > 1:
                raise OSError(errno.EINVAL, "Cannot move one file to two places", source)
        batches = in_safe_order(files, identity)
        self._make_directories(plan, directories)
        if recursive and maxdepth:
            self._make_parents(files)
        with self._store.changing(*(source for source, _ in files)):
            _run(lambda old, new: self._transfer(self._driver.move, old, new, kwargs), batches, batch_size)
        if directories and maxdepth is None:
            targets = [PurePosixPath(identity(target)) for _, target in [*directories, *files]]
            in_use = {*targets, *(parent for target in targets for parent in target.parents)}
            left = [source for source, _ in directories if PurePosixPath(identity(source)) not in in_use]
            self._driver.remove_directories([plan.listed[source] for source in left])

    def rm_file(self, path: Any) -> None:
        path = self._path(path)
        with self._store.changing(path):
            self._driver.remove(path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        plan = Plan(self, self._driver, links_are_files=True)
        paths = plan.expand(path, recursive, maxdepth)
        if not recursive:
            side_by_side(self.rm_file, [name for name in paths if not plan.was_directory(name)])
            return
        buckets = {name for name in paths if self._driver.has_buckets and "/" not in name}
        files = [name for name in paths if not plan.was_directory(name) and name not in buckets]
        with self._store.changing(*files):
            self._driver.remove_listed([plan.listed.get(name, {"name": name}) for name in files])
        self._driver.remove_directories([plan.listed[name] for name in paths if plan.was_directory(name)])
        for bucket in buckets:
            self.rmdir(bucket)

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> list[str]:
        """As in fsspec, but a name that exists is not a pattern."""
        if kwargs.get("assume_literal"):
            return list(super().expand_path(path, recursive, maxdepth, **kwargs))
        return Plan(self, self._driver).expand(path, recursive, maxdepth)

    def _make_directories(self, plan: Plan, directories: list[Pair]) -> None:
        def make_placeholder(target: str) -> None:
            with contextlib.suppress(FileExistsError):
                self._driver.publish(f"{target}/", Upload(io.BytesIO(), 0, "create"))

        for _, target in directories:
            self._driver.make_directory(target)
        marked = [target for source, target in directories if plan.listed[source].get("placeholder")]
        side_by_side(make_placeholder, [target for target in marked if "/" in target])

    def _make_parents(self, files: list[Pair]) -> None:
        """With `maxdepth` a plan has only files, so that no directory is made whose files lie too deep."""
        for folder in sorted({self._parent(target) for _, target in files}):
            self._driver.make_directory(folder)

    def _transfer(self, how: Callable[..., None], source: str, target: str, options: Any) -> None:
        if source == target:
            self._driver.stat(source)
            return
        with self._store.changing(target):
            how(source, target, **options)

    # To and from the local disk

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        """Writes a local file whole or not at all."""
        outfile = lpath if isfilelike(lpath) else outfile
        try:
            reader = self._open(self._path(rpath), **kwargs)
        except (FileNotFoundError, IsADirectoryError):
            if outfile is not None or not self.isdir(rpath):
                raise
            os.makedirs(lpath, exist_ok=True)
            return
        with reader, contextlib.nullcontext(outfile) if outfile is not None else _replacing(lpath) as file:
            reader.copy_to(file, callback or DEFAULT_CALLBACK)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        plan = Plan(self, self._driver)

        def is_directory(source: str) -> bool:
            return plan.was_directory(source) or (source.endswith("/") and source in plan.listed)

        pairs = plan.pairs(rpath, lpath, Plan(LocalFileSystem(), None), recursive, maxdepth)
        batches = in_safe_order((pair for pair in pairs if not is_directory(pair[0])), os.path.realpath)
        for source, target in pairs:
            if is_directory(source):
                os.makedirs(target, exist_ok=True)
        _with_progress(self.get_file, batches, callback, kwargs)

    def put_file(
        self, lpath: Any, rpath: Any, callback: Any = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        path, callback = self._path(rpath), callback or DEFAULT_CALLBACK
        if os.path.isdir(lpath):
            self._driver.make_directory(path)
            return
        with open(lpath, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            callback.set_size(size)
            self._driver.make_directory(self._parent(path))
            if self._intrans or not size:  # A pipe or a file under /proc has no size, but may have content.
                with self.open(path, open_mode(mode), **kwargs) as writer:
                    shutil.copyfileobj(file, writer, CHUNK)
            else:
                self._driver.check_upload(path, kwargs)
                how = WRITE_MODES[open_mode(mode)]
                self._publish(path, Upload(file, size, how, kwargs, callback.absolute_update))
            callback.absolute_update(size)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        plan = Plan(LocalFileSystem(), None)
        directories, files = _split(
            plan, plan.pairs(lpath, rpath, Plan(self, self._driver), recursive, maxdepth)
        )
        batches = in_safe_order(files, self._driver.resolve)
        self._make_directories(plan, directories)
        _with_progress(self.put_file, batches, callback, kwargs)


def open_mode(mode: str) -> str:
    if mode not in _OPEN_MODES:
        raise ValueError(f'mode must be "overwrite" or "create", not {mode!r}')
    return _OPEN_MODES[mode]


def _split(plan: Plan, pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The directories and the files."""
    directories = [pair for pair in pairs if plan.was_directory(pair[0])]
    return directories, [pair for pair in pairs if not plan.was_directory(pair[0])]


def _run(work: Callable[[str, str], object], batches: list[list[Pair]], at_once: int | None) -> None:
    for batch in batches:
        side_by_side(lambda pair: work(*pair), batch, at_once)


def _with_progress(
    transfer: Callable[..., None], batches: list[list[Pair]], callback: Any, options: dict[str, Any]
) -> None:
    callback, at_once = callback or DEFAULT_CALLBACK, options.pop("batch_size", None)
    callback.set_size(sum(map(len, batches)))
    lock = threading.Lock()

    def work(source: str, target: str) -> None:
        with callback.branched(source, target) as child:
            transfer(source, target, callback=child, **options)
        with lock:
            callback.relative_update(1)

    _run(work, batches, at_once)


@contextlib.contextmanager
def _replacing(path: Any) -> Iterator[BinaryIO]:
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe, which must stay one.
        with open(path, "wb") as file:
            yield file
        return
    os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    with draft_of(os.fspath(path), exclusive=False) as file:
        yield file
