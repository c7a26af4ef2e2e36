"""The files of a disk cache. Every call here may block, and may raise OSError.

Format 1 is the folder `blockfs-1-UID`, which only that user can enter. A file in it is a row of slots of one
size. A slot starts with the length of its bytes and their CRC-32C, which also covers the file's name and the
slot's number. So a slot that was torn, damaged, moved or never written reads as empty, and needs no lock.

Writers take turns, by a lock on the folder, and keep the total size in the file `usage`. Each adds to that
before it writes, so a writer that is killed leaves it too high and never too low. Eviction counts afresh.
The system releases the locks of a process that dies.
"""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

with contextlib.suppress(ImportError):
    import fcntl

FORMAT = 1
_HEADER = struct.Struct(">QI")
_USAGE, _LOCKS = "usage", "locks"
_PAGE = 4096
_FILL_AFTER_EVICTION = 0.9
_TURN_SECONDS = 1.0


@dataclass(frozen=True)
class DiskUsage:
    """How many files a disk cache has, and how many bytes of the disk they take."""

    files: int
    bytes: int


class Descriptor:
    """Closed with its last reference."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: object = os.close) -> None:
        close(self.number)  # type: ignore[operator]


class Lock:
    """Tells other processes that we are fetching some blocks, until it is closed or dropped."""

    def __init__(self, file: Descriptor, span: range) -> None:
        self._file: Descriptor | None = None
        self._span = span
        fcntl.lockf(file.number, fcntl.LOCK_EX | fcntl.LOCK_NB, len(span), span.start)
        self._file = file

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                fcntl.lockf(file.number, fcntl.LOCK_UN, len(self._span), self._span.start)

    __del__ = close


class Folder:
    def __init__(self, cache_dir: str | os.PathLike[str], max_bytes: int) -> None:
        if not hasattr(os, "geteuid"):
            raise NotImplementedError("the disk cache needs a POSIX system, such as Linux or macOS")
        self.path = Path(cache_dir).expanduser().absolute() / f"blockfs-{FORMAT}-{os.geteuid()}"
        self._max_bytes = max_bytes
        self._locks: Descriptor | None = None  # Closing any descriptor of a file drops all our locks on it.

    def check(self) -> None:
        """Raises if the folder could never be used. A full disk may pass."""
        try:
            with self._opened(create=True):
                pass
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(
                    error.errno, f"cache_dir cannot be used: {error.strerror}", str(self.path)
                ) from None

    def read(self, name: str, slot_size: int, slots: Iterable[int]) -> dict[int, bytes]:
        """Those of the slots that are filled."""
        with contextlib.suppress(FileNotFoundError), self._opened() as folder, _file(folder, name) as file:
            found = {slot: data for slot in slots if (data := _read_slot(file, name, slot_size, slot))}
            with contextlib.suppress(OSError):
                os.utime(file)  # For eviction.
            return found
        return {}

    def write(self, name: str, slot_size: int, slots: Mapping[int, bytes]) -> None:
        most = sum(len(data) + _HEADER.size for data in slots.values()) + 2 * _PAGE * len(slots)
        if most + _PAGE > self._max_bytes:
            return
        with self._opened(create=True) as folder, _turn(folder), _file(folder, _USAGE, write=True) as usage:
            used = int.from_bytes(_read_slot(usage, _USAGE, 8, 0) or b"\xff" * 8)
            if used + most > self._max_bytes:
                used = _evict(folder, min(self._max_bytes * _FILL_AFTER_EVICTION, self._max_bytes - most))
            _write_slot(usage, _USAGE, 8, 0, (used + most).to_bytes(8))
            with _file(folder, name, write=True) as file:
                before = _taken(os.fstat(file))
                for slot, data in slots.items():
                    _write_slot(file, name, slot_size, slot, data)
                used += _taken(os.fstat(file)) - before
            _write_slot(usage, _USAGE, 8, 0, max(used, 0).to_bytes(8))

    def remove(self, names: Iterable[str]) -> None:
        with contextlib.suppress(FileNotFoundError), self._opened() as folder:
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)

    def try_lock(self, span: range) -> Lock | None:
        """None if another process holds any of those numbers."""
        with self._opened(create=True) as folder:
            if not (file := self._locks) or not os.fstat(file.number).st_nlink:
                file = self._locks = Descriptor(_open(folder, _LOCKS, write=True))
        try:
            return Lock(file, span)
        except (BlockingIOError, PermissionError):
            return None

    def usage(self) -> DiskUsage:
        with contextlib.suppress(FileNotFoundError), self._opened() as folder:
            entries = _entries(folder)
            return DiskUsage(len(entries), sum(size for _, size, _ in entries))
        return DiskUsage(0, 0)

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._opened() as folder:
            _evict(folder, 0)  # That leaves `usage` too high, which the next eviction mends.

    @contextlib.contextmanager
    def _opened(self, *, create: bool = False) -> Iterator[int]:
        """It is opened each time, since anyone may have deleted it or put another in its place."""
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        try:
            folder = os.open(self.path, flags)
        except FileNotFoundError:
            if not create:
                raise
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(self.path, flags)
        try:
            status = os.fstat(folder)
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                raise PermissionError(errno.EACCES, "It is not private to this user", str(self.path))
            yield folder
        finally:
            os.close(folder)


def disk_cache_usage(cache_dir: str | os.PathLike[str]) -> DiskUsage:
    """What this user's disk cache in `cache_dir` holds."""
    return Folder(cache_dir, 0).usage()


def clear_disk_cache(cache_dir: str | os.PathLike[str]) -> None:
    """Empties this user's disk cache in `cache_dir`, even while it is in use. It removes nothing else."""
    Folder(cache_dir, 0).clear()


def _open(folder: int, name: str, *, write: bool) -> int:
    flags = os.O_RDWR | os.O_CREAT if write else os.O_RDONLY
    return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)


@contextlib.contextmanager
def _file(folder: int, name: str, *, write: bool = False) -> Iterator[int]:
    file = _open(folder, name, write=write)
    try:
        yield file
    finally:
        os.close(file)


@contextlib.contextmanager
def _turn(folder: int) -> Iterator[None]:
    deadline, pause = time.monotonic() + _TURN_SECONDS, 0.0002
    while True:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(pause := min(2 * pause, 0.01))
    try:
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)  # Closing would not do, if a forked child has the descriptor too.


def _checksum(name: str, slot: int, data: bytes) -> int:
    return int(google_crc32c.extend(google_crc32c.value(f"{name} {slot}".encode()), data))


def _read_slot(file: int, name: str, slot_size: int, slot: int) -> bytes | None:
    offset = slot * (_HEADER.size + slot_size)
    length, crc = _HEADER.unpack(os.pread(file, _HEADER.size, offset).ljust(_HEADER.size, b"\0"))
    if not 0 < length <= slot_size:
        return None
    data = os.pread(file, length, offset + _HEADER.size)
    return data if len(data) == length and _checksum(name, slot, data) == crc else None


def _write_slot(file: int, name: str, slot_size: int, slot: int, data: bytes) -> None:
    header = _HEADER.pack(len(data), _checksum(name, slot, data))
    os.pwritev(file, [header, data], slot * (_HEADER.size + slot_size))


def _taken(status: os.stat_result) -> int:
    return status.st_blocks * 512


def _entries(folder: int) -> list[tuple[int, int, str]]:
    """The time of last use, the size and the name of each file of blocks or versions."""
    found = []
    for name in set(os.listdir(folder)) - {_USAGE, _LOCKS}:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            found.append((status.st_mtime_ns, max(_taken(status), 1), name))
    return found


def _evict(folder: int, goal: float) -> int:
    """Removes the least recently used files. Returns the size of the rest, with that of `usage`."""
    entries = sorted(_entries(folder))
    used = _PAGE + sum(size for _, size, _ in entries)
    for _, size, name in entries:
        if used <= goal:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        used -= size
    return used
