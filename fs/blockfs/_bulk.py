"""Operations on many files: which files they mean, and running them side by side."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.callbacks import NoOpCallback

if TYPE_CHECKING:
    from blockfs._metadata import Metadata

T = TypeVar("T")
R = TypeVar("R")
Pair = tuple[str, str]

_THREADS = 16


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Results in order. After a failure no more work starts, and what has started is waited for."""
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_THREADS, thread_name_prefix="blockfs-bulk") as pool:
        return list(pool.map(work, items))


def for_pairs(work: Callable[[str, str], object], pairs: Sequence[Pair]) -> None:
    """Side by side, unless a path comes up twice as a target, or as both, so that order matters."""
    targets = {target for _, target in pairs}
    if len(targets) == len(pairs) and targets.isdisjoint(source for source, _ in pairs):
        side_by_side(lambda pair: work(*pair), pairs)
    else:
        for pair in pairs:
            work(*pair)


def attempt(work: Callable[..., R], *args: Any, **kwargs: Any) -> R | Exception:
    try:
        return work(*args, **kwargs)
    except Exception as error:
        return error


class Plan:
    """Stands in for the filesystem in fsspec's own bulk methods, and notes what they would do.

    So patterns, slashes and depths mean just what they do elsewhere. With `links_are_files`, as for moving
    and removing, a link to a directory is not followed.
    """

    def __init__(self, fs: Metadata, *, links_are_files: bool = False) -> None:
        self._fs = fs
        self._is_link = fs._driver.is_link if links_are_files else lambda path: False
        self._types: dict[str, str] = {}
        self._pairs: list[Pair] = []
        self._strip_protocol = fs._strip_protocol

    def pairs(
        self, method: str, source: Any, target: Any, recursive: bool, maxdepth: int | None
    ) -> list[Pair]:
        if isinstance(source, list) and isinstance(target, list) and len(source) != len(target):
            raise ValueError(f"{len(source)} sources were given for {len(target)} targets")
        quiet = {} if method == "copy" else {"callback": NoOpCallback()}
        getattr(AbstractFileSystem, method)(
            self, source, target, recursive=recursive, maxdepth=maxdepth, **quiet
        )
        return self._pairs

    def was_directory(self, path: str) -> bool:
        """From the listings made so far, with no request."""
        return self._types.get(path) == "directory"

    def expand_path(self, *args: Any, **kwargs: Any) -> list[str]:
        return list(AbstractFileSystem.expand_path(self, *args, **kwargs))

    def find(self, path: str, **options: Any) -> list[str]:
        if self._is_link(path):
            self._types[path] = "link"
            return [path]
        if self._types.get(path) == "file":
            return [path]
        return self._note(self._fs.find(path, **{**options, "detail": True}))

    def glob(self, path: str, **options: Any) -> list[str]:
        return self._note(self._fs.glob(path, **{**options, "detail": True}))

    def exists(self, path: str) -> bool:
        return path in self._types or self._fs.exists(path)

    def isdir(self, path: str) -> bool:
        return self.was_directory(path) if path in self._types else self._fs.isdir(path)

    def cp_file(self, source: str, target: str, **options: Any) -> None:
        self._pairs.append((source, target))

    get_file = put_file = cp_file

    def _note(self, found: dict[str, dict[str, Any]]) -> list[str]:
        self._types.update((name, info.get("type", "file")) for name, info in found.items())
        return list(found)


def split(plan: Plan, pairs: Iterable[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The directories and the files."""
    directories: list[Pair] = []
    files: list[Pair] = []
    for pair in pairs:
        (directories if plan.was_directory(pair[0]) else files).append(pair)
    return directories, files


def refuse_move_into_itself(directories: Sequence[Pair]) -> None:
    for source, target in directories:
        if target.startswith(f"{source}/"):
            raise OSError(errno.EINVAL, "Cannot move a directory into itself", source)
