"""The driver for any fsspec filesystem, and the base of the others. Every method ends by a deadline."""

from __future__ import annotations

import contextlib
import errno
import inspect
import pickle
import posixpath
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fsspec import AbstractFileSystem

from blockfs import _deadline, _fork
from blockfs._drivers import inspection
from blockfs._drivers.terms import Info, Recipe, Stat, Upload, os_error, refuse_unknown
from blockfs._errors import ObjectChanged
from blockfs._parallel import side_by_side, stop_if_interrupted
from blockfs._spool import CHUNK, Spool
from blockfs._workers import Workers

T = TypeVar("T")

# The keys of info(), in lower case, under which filesystems give something that changes with the content.
_VERSION_KEYS = {
    *("generation", "etag", "version_id", "versionid", "crc", "sha", "md5", "blob_id", "ino"),
    *("mtime", "modify", "modified", "last_modified", "lastmodified", "modificationtime", "created"),
}

# Clients that came through a fork. Collecting one would close connections that the parent is using.
_inherited: list[AbstractFileSystem] = []


class Driver:
    appends = False
    thread_safe = False  # If not, a synchronous filesystem gets one call at a time.
    has_buckets = False  # Then the inner `find` is also faster than a walk, and hides no errors.
    names_are_urls = False  # Then patterns mean something of their own to the inner `glob`.
    selectors: tuple[str, ...] = ()  # The options of a read that choose a version.
    removes_at_once = 1  # The most files that `_remove_batch` takes.
    private_client = False  # Whether to make our own client, with no listing cache, and leave the user's be.

    def __init__(self, recipe: Recipe, timeout: float, retries: int) -> None:
        self.recipe = recipe
        self.timeout = timeout
        self.retries = retries
        self._workers = Workers("blockfs-call")
        self._lock = threading.RLock()  # Guards connecting, and calls that must not overlap.
        self._inner = self._connect(recipe.instance)
        self._forked = False
        weakref.finalize(self, self._workers.stop).atexit = False
        _fork.watch(self)

    @property
    def inner(self) -> AbstractFileSystem:
        if self._forked:
            with self._lock:
                if self._forked:
                    self._inner, self._forked = self._reconnect(), False
        return self._inner

    def _connect(self, given: AbstractFileSystem | None) -> AbstractFileSystem:
        if self.private_client:
            return self.recipe.build(skip_instance_cache=True, use_listings_cache=False)
        if given is None or getattr(given, "asynchronous", False):
            return self.recipe.build()
        return given

    def _reconnect(self) -> AbstractFileSystem:
        if not self.private_client:
            # Pickling also remakes any filesystem that this one wraps.
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                return pickle.loads(pickle.dumps(self._inner))
        return self._connect(None)

    def _after_fork(self) -> None:
        _inherited.append(self._inner)
        self._lock = threading.RLock()
        self._forked = True

    # Running calls

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """A method of the inner filesystem: cancelled at the deadline if it is asynchronous."""
        inner = self.inner
        what = f"{method} of {self.describe(args[0])}" if args else method
        coroutine = getattr(inner, f"_{method}", None)
        if inspection.is_async(inner) and inspect.iscoroutinefunction(coroutine):
            return self.on_loop(what, lambda: coroutine(*args, **kwargs))
        return self.on_thread(what, lambda: getattr(inner, method)(*args, **kwargs))

    def on_loop(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        stop_if_interrupted()
        return _deadline.on_loop(self.inner.loop, call, _deadline.Deadline(self.timeout, what))

    def on_thread(self, what: str, call: Callable[[], T]) -> T:
        stop_if_interrupted()
        deadline = _deadline.Deadline(self.timeout, what)

        def in_turn() -> T:
            with self._lock:
                if not deadline.left():
                    raise TimeoutError(what)  # The caller has gone.
                return call()

        overlap = self.thread_safe or inspection.is_async(self.inner)
        return _deadline.on_thread(self._workers, call if overlap else in_turn, deadline)

    # Names and metadata

    def normalize(self, path: str) -> str:
        return str(self._inner._strip_protocol(path))

    def parent(self, path: str) -> str:
        return str(self._inner._parent(path))

    def identity(self, path: str) -> str:
        """The same for every spelling of a path. A link at its end is a file of its own."""
        return path

    def resolve(self, path: str) -> str:
        """The same for every path to one file's bytes."""
        return path

    def describe(self, path: object) -> str:
        """A path as errors and logs may show it."""
        return str(path)

    def info(self, path: str, **options: Any) -> Info:
        self._forget_listings(path)
        return dict(self.call("info", path, **options))

    def ls(self, path: str, **options: Any) -> list[Info]:
        self._forget_listings(path)
        return [dict(entry) for entry in self.call("ls", path, detail=True, **options)]

    def is_link(self, path: str) -> bool:
        return False

    def _forget_listings(self, path: str) -> None:
        if not self.private_client:
            self.inner.invalidate_cache(path)
            self.inner.invalidate_cache(self.parent(path))
            for wrapped in inspection.layers(self.inner)[1:]:  # The path may go by any name there.
                wrapped.invalidate_cache()

    # Reading

    def stat(self, path: str, **options: Any) -> Stat:
        info = self.info(path, **options)
        if info["type"] == "directory":
            raise os_error(errno.EISDIR, path)
        marks = [
            (key, value) for key, value in sorted(info.items()) if value and key.lower() in _VERSION_KEYS
        ]
        in_parts = marks and info.get("size") is not None and info.get("contentEncoding") != "gzip"
        if inspection.has_own_cache(self.inner):
            in_parts = False
        return Stat(path, info.get("size") or 0, marks if in_parts else None, info)

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        """A range of that version, or ObjectChanged. Nothing here can pin it, so it is checked afterwards."""
        try:
            data: bytes = self.call("cat_file", stat.path, start=offset, end=offset + size)
        except TimeoutError:
            raise
        except Exception:
            self._expect_unchanged(stat)
            raise
        self._expect_unchanged(stat)
        return data

    def download(self, stat: Stat, spool: Spool) -> Stat:
        """Returns what came. It takes one call, since a handle might join ranges of different versions."""
        spool.write(self.call("cat_file", stat.path))
        return stat

    def changed(self, path: str) -> ObjectChanged:
        return ObjectChanged(f"{self.describe(path)} was replaced or deleted after it was opened")

    def _expect_unchanged(self, stat: Stat) -> None:
        try:
            now = self.stat(stat.path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise self.changed(stat.path) from None
        if (now.token, now.size) != (stat.token, stat.size):
            raise self.changed(stat.path)

    # Changing

    def check_upload(self, path: str, options: dict[str, Any]) -> None:
        """Refuses, before anything is written and with no request, what could never be published."""

    def publish(self, path: str, upload: Upload) -> None:
        in_parts = upload.size > CHUNK or "block_size" in upload.options
        if in_parts and inspection.has_own_files(self.inner):
            self.stream(path, upload)
        else:
            self.call("pipe_file", path, upload.read(upload.size), mode=upload.mode, **upload.options)

    def stream(self, path: str, upload: Upload, *, close_commits: bool = False) -> None:
        def write() -> None:
            deadline = _deadline.current.get()
            mode = "xb" if upload.mode == "create" else "wb"
            if close_commits:
                file = self.inner.open(path, mode, **upload.options)
            else:
                file = inspection.open_uncommitted(self.inner, path, mode, upload.options)
            try:
                for chunk in upload.chunks():
                    file.write(chunk)
                    deadline.renew()
                file.close()
                deadline.renew()
                if hasattr(file, "commit") and not close_commits:
                    file.commit()
            except BaseException:
                with contextlib.suppress(Exception):
                    file.discard()
                with contextlib.suppress(AttributeError):
                    file.closed = True  # Or its finaliser would go on with the upload.
                raise

        self.on_thread(f"the upload of {self.describe(path)}", write)

    def copy(self, source: str, target: str, **options: Any) -> None:
        self.call("cp_file", source, target, **options)

    def move(self, source: str, target: str, **options: Any) -> None:
        if posixpath.normpath(source) == posixpath.normpath(target):
            raise OSError(errno.EINVAL, "The target may be the source under another name", target)
        copied = self.stat(source)
        self.copy(source, target, **options)
        self._expect_unchanged(copied)
        self.remove(source)

    def remove(self, path: str) -> None:
        self.call("rm_file", path)

    def remove_listed(self, files: list[Info]) -> None:
        """For files that were listed a moment ago. One that has gone since is as good as removed."""
        step = self.removes_at_once
        side_by_side(self._remove_batch, [files[at : at + step] for at in range(0, len(files), step)])

    def _remove_batch(self, files: list[Info]) -> None:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                self.remove(file["name"])

    def mkdir(self, path: str, **options: Any) -> None:
        self.call("mkdir", path, **options)

    def makedirs(self, path: str, exist_ok: bool) -> None:
        self.call("makedirs", path, exist_ok=exist_ok)

    def make_directory(self, path: str) -> None:
        """For a directory that files are about to be put in."""
        self.makedirs(path, exist_ok=True)

    def rmdir(self, path: str) -> None:
        self.call("rmdir", path)

    def remove_directories(self, directories: list[Info]) -> None:
        """For directories whose files have just gone, and which may have gone with them."""
        paths = [directory["name"] for directory in directories]

        def remove(path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self.call("rmdir", path)

        for depth in sorted({path.count("/") for path in paths}, reverse=True):
            side_by_side(remove, [path for path in paths if path.count("/") == depth])


class InProcessDriver(Driver):
    """For stores that have no connection, and so none to lose in a fork."""

    appends = thread_safe = True

    def _reconnect(self) -> AbstractFileSystem:
        return self._inner

    def check_upload(self, path: str, options: dict[str, Any]) -> None:
        refuse_unknown(options, ["block_size"], "a write")  # A buffer's size changes nothing here.


class BucketDriver(Driver):
    """What object stores have in common."""

    has_buckets = private_client = True

    def normalize(self, path: str) -> str:
        return super().normalize(path).strip("/")

    def make_directory(self, path: str) -> None:
        """Objects need none, and s3fs would make a bucket that was only misspelt."""

    def rmdir(self, path: str) -> None:
        if "/" in path:
            with contextlib.suppress(FileNotFoundError):
                found = self.call("find", path, detail=True)
                if list(found) == [f"{path}/"] and not found[f"{path}/"]["size"]:
                    self.remove_listed([found[f"{path}/"]])
                    return
        super().rmdir(path)

    def remove_directories(self, directories: list[Info]) -> None:
        """Removes the placeholders that consoles make for folders."""
        self.remove_listed(
            [{**each, "name": f"{each['name']}/"} for each in directories if "placeholder" in each]
        )
