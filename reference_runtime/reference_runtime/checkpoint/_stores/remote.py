"""Checkpoints at an fsspec URL, through blockfs.

blockfs gives deadlines, retries, reads that are pinned to one version, and writes that publish all or
nothing. Its cache is off, since whole blocks would make a tensor cost more than its own bytes.
"""

import contextlib
import errno
import posixpath
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import fsspec
import numpy as np

import blockfs
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime.checkpoint._stores.redaction import Redactor, without_credentials
from reference_runtime.checkpoint._stores.storage import MISSING, Bytes, Options, Storage, is_url

_REQUEST_SIZE = 8 * 2**20
_VERSION_KEYS = ("generation", "ETag", "etag", "LastModified", "mtime", "created", "version")
_SCHEME_AND_HOST = re.compile(r"[^/]*://[^/]*")


@contextlib.contextmanager
def _os_errors(redactor: Redactor) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and not (redactor or isinstance(error, blockfs.ObjectChanged)):
            raise
        # A traceback would print the cause, and whatever it quotes.
        raise _redacted(error, redactor) from (None if redactor else error)


def _redacted(error: Exception, redactor: Redactor) -> OSError:
    """An error that means the same, in a built-in class and without the secrets."""
    if isinstance(error, blockfs.ObjectChanged):
        return OSError(errno.ESTALE, redactor.hide(str(error)))
    if not isinstance(error, OSError):  # Clients have exceptions of their own.
        return OSError(redactor.hide(f"{type(error).__name__}: {error}"))
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    redacted: OSError = kind(redactor.hide(str(error)))
    redacted.errno = error.errno
    return redacted


class RemoteFile:
    def __init__(self, storage: "RemoteStorage", path: str) -> None:
        self._storage = storage
        self._path = path
        # A handle has a position, so each serves one thread at a time. They hold nothing that needs closing.
        self._idle_handles = [self._open()]
        self.size: int = self._idle_handles[0].size
        with _os_errors(storage.redactor):  # With blockfs's cache on, this is a request.
            self.version: object = [self._idle_handles[0].details.get(key) for key in _VERSION_KEYS]

    def read_into(self, buffer: Bytes, offset: int) -> None:
        self._storage.map(
            lambda start: self._fetch(buffer[start : start + _REQUEST_SIZE], offset + start),
            range(0, len(buffer), _REQUEST_SIZE),
        )

    def _open(self) -> Any:
        with _os_errors(self._storage.redactor):
            return self._storage.fs.open(self._path, "rb")

    def _fetch(self, buffer: Bytes, offset: int) -> None:
        try:
            handle = self._idle_handles.pop()
        except IndexError:
            handle = self._open()
        if handle.size != self.size:
            raise OSError(
                errno.ESTALE, f"{self._storage.describe(self._path)} was replaced after it was opened"
            )
        with _os_errors(self._storage.redactor):
            handle.seek(offset)
            buffer[:] = np.frombuffer(handle.read(len(buffer)), np.uint8)
        self._idle_handles.append(handle)


class RemoteStorage(Storage):
    remote = True
    chunk_size = 8 * _REQUEST_SIZE

    def __init__(self, url: str, options: Options, timeout: float) -> None:
        self.redactor = Redactor(url, options)
        try:
            fs, self.path = fsspec.url_to_fs(url, **(options or {}))
            if not isinstance(fs, blockfs.BlockFileSystem):
                fs = blockfs.BlockFileSystem(
                    fs, max_bytes=0, timeout=timeout, skip_instance_cache=not fs.cachable
                )
        except OSError as error:
            raise _redacted(error, self.redactor) from None
        except Exception as error:
            reason = self.redactor.hide(str(error))
            raise InvalidArgumentError(f"cannot use {without_credentials(url)}: {reason}") from None
        self.fs = fs
        self._scheme = url.partition("://")[0]
        # What follows :: is the file that holds an archive, unless it is part of an IPv6 address.
        chain = re.search(r"::(?![\da-fA-F:.]*\]).*", url[len(self._scheme) :])
        self._chain = chain[0] if chain else ""

    def describe(self, path: str) -> str:
        return without_credentials(path if is_url(path) else f"{self._scheme}://{path}{self._chain}")

    def path_of(self, absolute: str, near: str) -> str | None:
        # What a file says must never send the user's credentials to another host or bucket.
        target, own = _SCHEME_AND_HOST.match(absolute), _SCHEME_AND_HOST.match(self.describe(near))
        if target and own and target[0] == own[0] and "::" not in absolute and "/../" not in absolute:
            path = str(self.fs._strip_protocol(absolute))
            return None if self.is_host_or_bucket(path) else path
        return None

    def is_host_or_bucket(self, path: str) -> bool:
        return not self._chain and "/" not in path.rpartition("://")[2]

    def open(self, path: str) -> RemoteFile:
        return RemoteFile(self, path)

    def names(self, folder: str) -> list[str]:
        paths = []
        with _os_errors(self.redactor), contextlib.suppress(*MISSING):
            paths = [path.rstrip("/") for path in self.fs.ls(folder, detail=False)]
        return [posixpath.basename(path) for path in paths if path != folder]

    def is_folder(self, path: str) -> bool:
        with _os_errors(self.redactor):
            return bool(self.fs.isdir(path))

    def make_folder(self, path: str) -> None:
        # Stores whose paths start with a bucket need no folders, and s3fs would make a misspelt bucket.
        if path.startswith("/"):
            with _os_errors(self.redactor):
                self.fs.makedirs(path, exist_ok=True)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with _os_errors(self.redactor):
            file = self.fs.open(path, "wb")
        with file:
            yield file
            with _os_errors(self.redactor):
                file.close()

    def put(self, path: str, data: bytes, scratch: str) -> None:
        with _os_errors(self.redactor):
            self.fs.pipe_file(path, data)

    def copy(self, source: str, target: str, *, keep_source: bool) -> None:
        with _os_errors(self.redactor):
            try:
                self.fs.cp_file(source, target)
            except NotImplementedError:
                with self.fs.open(target, "wb") as file:
                    self.fs.get_file(source, outfile=file)

    def remove(self, path: str) -> None:
        with _os_errors(self.redactor), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(path)
