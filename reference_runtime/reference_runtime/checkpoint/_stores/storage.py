"""What checkpoints need of a place to keep files, and how its failures become status codes."""

import contextlib
import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Protocol, TypeAlias, TypeVar
from urllib.parse import unquote

import numpy as np
import numpy.typing as npt

from reference_runtime._core import errors
from reference_runtime.checkpoint._threads import side_by_side

T = TypeVar("T")
R = TypeVar("R")
Bytes: TypeAlias = npt.NDArray[np.uint8]
Location: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

DEFAULT_TIMEOUT = 60.0
MISSING = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
READ_ATTEMPTS = 10

_PARALLEL_REQUESTS = 8
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*(?:::[\w+.-]+)*)://")
_FILE_URL = re.compile(r"file:(//(localhost(?=/))?|(?=/))", re.IGNORECASE)
_ONE_SLASH = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*:/")
_BY_ERRNO: dict[int | None, type[errors.Error]] = {
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
    errno.EINVAL: errors.InvalidArgumentError,
    errno.ELOOP: errors.InvalidArgumentError,
    errno.ESTALE: errors.AbortedError,
}
_BY_CLASS: dict[type[OSError], type[errors.Error]] = {
    FileNotFoundError: errors.NotFoundError,
    PermissionError: errors.PermissionDeniedError,
    TimeoutError: errors.DeadlineExceededError,
    FileExistsError: errors.FailedPreconditionError,
    IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError,
}


class File(Protocol):
    """Open for reading by any number of threads, until the last reference to it is dropped."""

    size: int
    version: object
    """It differs, as far as the store shows, for a file that has been written again."""

    def read_into(self, buffer: Bytes, offset: int) -> None:
        """Fills the buffer, which the caller has checked against `size`."""


class Storage(ABC):
    """Methods fail with OSError, and what they change is durable once they return."""

    remote: bool
    chunk_size: int
    """How much to read before checksumming it."""

    @abstractmethod
    def describe(self, path: str) -> str:
        """The path as a user would give it, without credentials."""

    @abstractmethod
    def path_of(self, absolute: str, near: str) -> str | None:
        """The path for an absolute path or URL, if that is on the same disk, bucket or host as `near`."""

    @abstractmethod
    def open(self, path: str) -> File: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What is in a folder. Nothing, if it is missing."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def create(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """A file to write. If the writer dies, part of it may be left."""

    @abstractmethod
    def put(self, path: str, data: bytes, scratch: str) -> None:
        """Makes or replaces a file in one step, by way of the path `scratch` if need be."""

    def put_unsynced(self, path: str, data: bytes) -> None:
        """For a file that may be seen half written, and need not outlast a power cut."""
        self.put(path, data, f"{path}.tmp")

    @abstractmethod
    def copy(self, source: str, target: str, *, keep_source: bool) -> None:
        """Not in one step. Without `keep_source`, the source is left only if that costs nothing."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """A missing file is no error."""

    def is_host_or_bucket(self, path: str) -> bool:
        """Whether the path is a bare host or bucket, which a suffix would turn into another."""
        return False

    def open_if_any(self, path: str) -> File | None:
        try:
            return self.open(path)
        except MISSING:
            return None

    def map(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """In parallel, where there is latency to hide."""
        if not self.remote or len(items) < 2:
            return [call(item) for item in items]
        return side_by_side(call, items, _PARALLEL_REQUESTS)


def read(file: File, offset: int, size: int) -> bytes:
    """Fewer bytes at the end of the file."""
    buffer = np.empty(max(min(size, file.size - offset), 0), np.uint8)
    file.read_into(buffer, offset)
    return buffer.tobytes()


def retry_if_replaced(reading: Callable[[], T]) -> T:
    """Starts again if a file is replaced between its opening and its reading."""
    for _ in range(READ_ATTEMPTS - 1):
        try:
            return reading()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return reading()


def absolute(location: Location) -> str:
    """A path or URL that means the same in any process. A final slash, which marks a folder, is kept."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text or "\0" in text:
        raise errors.InvalidArgumentError(f"expected the path or URL of a checkpoint, not {location!r}")
    if file_url := _FILE_URL.match(text):
        text = unquote(text[file_url.end() :], errors="surrogateescape")
        if "\0" in text:
            raise errors.InvalidArgumentError(f"{location!r} has a NUL in it")
    elif scheme := _SCHEME.match(text):
        protocol, rest = scheme[1].lower(), text[scheme.end() :]
        if protocol != "local":
            return f"{protocol}://{rest}"
        text = rest
    elif start := _ONE_SLASH.match(text):
        # Taken as a path, it would put a checkpoint that is meant for a bucket on the local disk.
        raise errors.InvalidArgumentError(
            f"a URL starts with {start[0]}/, not {start[0]}: pass it as a string, since a pathlib.Path "
            f"drops the second slash. For a local folder of that name, write ./{start[0]}"
        )
    # Not abspath, which would resolve ".." without regard to symbolic links.
    path = os.path.expanduser(text)
    return re.sub(r"/(\.?/)*(\.$)?", "/", path if os.path.isabs(path) else os.path.join(os.getcwd(), path))


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def as_status(error: OSError | MemoryError, doing: str) -> errors.Error:
    if isinstance(error, MemoryError):
        return errors.ResourceExhaustedError(f"{doing}: out of memory")
    by_class = (status for cls, status in _BY_CLASS.items() if isinstance(error, cls))
    status = _BY_ERRNO.get(error.errno) or next(by_class, errors.UnavailableError)
    return status(f"{doing}: {error}")


@contextlib.contextmanager
def raising_status(doing: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        raise as_status(error, doing) from error
