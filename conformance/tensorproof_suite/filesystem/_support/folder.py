"""Arranging and verifying a case's files.

Only `mkdir`, `open`, `ls` and `invalidate_cache` are used, and always with cold caches, so that a fault in
any other method, or a stale listing, fails the clauses about it and no others.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from fsspec import AbstractFileSystem

from tensorproof import Severity
from tensorproof.checks import (
    Action,
    Effect,
    Harm,
    Mismatch,
    expect_equal,
    note_call,
    noted_on_error,
    show_error,
)
from tensorproof.evidence import FileContent, KeptBytes
from tensorproof_suite.filesystem._support.client import Client, LocalPath, brief

Tree = Mapping[str, bytes]

_MOST_DIFFERENCES = 6


class _LocalTree(dict[str, bytes]):
    """Files on this machine, and not in the subject."""


def expect_tree(
    got: Tree,
    expected: Tree,
    *,
    before: Tree | None = None,
    safe: Iterable[bytes] = (),
    severity: Severity | None = None,
) -> None:
    """Fail, naming the files that differ, unless both hold the same bytes under the same names.

    It is critical if a file has bytes that it should not have, and did not have `before`. So it is if a
    file's bytes are nowhere: neither under another name, nor among those that are `safe` in some other place.
    """
    names = sorted(name for name in {*got, *expected} if got.get(name) != expected.get(name))
    if not names:
        return
    kept = [*got.values(), *safe]
    changed = {name for name, data in got.items() if data != (before or {}).get(name)}
    harmed = any(name in changed or expected[name] not in kept for name in names if name in expected)
    severity = severity or (Severity.CRITICAL if harmed else Severity.MAJOR)
    effect = _effect(names, got, expected, before or {}, kept if severity is Severity.CRITICAL else None)
    # A file whose bytes are nowhere shows the fault best.
    lost_first = sorted(names, key=lambda name: (name not in expected, expected.get(name) in kept))
    evidence = [
        FileContent(each, [expected.get(each)], isinstance(got, _LocalTree)) for each in lost_first[:2]
    ]
    failure = partial(Mismatch, severity=severity, effect=effect, evidence=evidence)
    if len(names) == 1 and names[0] in got and names[0] in expected:
        try:
            expect_equal(got[names[0]], expected[names[0]])
        except Mismatch as bytes_differ:
            holding = f"{names[0]!r} holding "
            wanted, came = holding + bytes_differ.expected, holding + bytes_differ.got
            raise failure(expected=wanted, got=came) from None

    def describe(tree: Tree) -> str:
        shown = names[:_MOST_DIFFERENCES]
        parts = [
            f"{name!r} holding {brief(tree[name])}" if name in tree else f"no {name!r}" for name in shown
        ]
        return ", ".join(parts) + (f" ({len(names):,} files differ)" if shown != names else "")

    raise failure(expected=describe(expected), got=describe(got))


def _effect(names: list[str], got: Tree, expected: Tree, before: Tree, kept: list[bytes] | None) -> Effect:
    """What was done to the files that differ. `kept` has the contents that remain, or is None if all do."""
    lost = [name for name in names if name in expected and kept is not None and expected[name] not in kept]
    if gone := [name for name in lost if name not in got]:
        words = "deletes files that should stay" if gone[0] in before else "loses files"
        return Effect(Harm.LOST_DATA, words, ", ".join(map(repr, gone)), gone)
    both = lost or [name for name in names if name in got and name in expected]
    if kept is None or not both:
        extra = [name for name in names if name in got]
        detail = f"{extra[0]!r} holds {brief(got[extra[0]])}" if extra else f"there is no {names[0]!r}"
        return Effect(Harm.WRONG_ANSWER, "leaves the wrong files", detail, names)
    came, wanted, old = got[both[0]], expected[both[0]], before.get(both[0])
    detail = f"{both[0]!r} holds {brief(came)}" + f", not {brief(wanted)}" * (brief(came) != brief(wanted))
    if old and wanted.startswith(old) and not came.startswith(old):
        return Effect(Harm.LOST_DATA, "loses what the file held", detail, both[:1])
    if lost and wanted in before.values():
        return Effect(Harm.LOST_DATA, "loses a file's bytes", detail, both[:1])
    return Effect(Harm.WRONG_DATA, "stores wrong bytes", detail, both[:1])


def _noted_on_error(call: str, size: int = 0) -> AbstractContextManager[None]:
    shown = call.removeprefix("fs.")
    return noted_on_error(call, Action(shown.partition("(")[0], shown, size=size))


class Folder:
    """A case's own folder in the subject. Nothing is created until `create` is called."""

    is_read_only = False

    def __init__(self, fs: AbstractFileSystem, path: str) -> None:
        self.fs = fs
        self.path = path
        self._made: set[str] = set()
        self._given: dict[str, bytes] = {}

    def client(self) -> Client:
        return Client(self.fs, self.path)

    def require_writing(self) -> None:
        """Call this before a write that does not go through `client()`. A read-only subject ends the case."""

    def full(self, name: str) -> str:
        return f"{self.path}/{name}" if name else self.path

    def relative(self, path: str) -> str:
        """A name that the subject returned, less this folder and any slash at either end."""
        path, folder = path.strip("/"), self.path.strip("/")
        return "" if path == folder else path.removeprefix(f"{folder}/")

    def names(self, paths: Iterable[str]) -> list[str]:
        return sorted(map(self.relative, paths))

    def create(self, files: Tree | None = None, *, directories: Iterable[str] = ()) -> None:
        """Make the folder, these files, and these directories if the subject keeps any."""
        files = files or {}
        self._given.update(files)
        self._arrange(files, ["", *directories, *(name.rpartition("/")[0] for name in files)])
        if files:
            note_call(f"# given the files {brief(dict(files) if len(files) <= 8 else sorted(files))}")

    def _arrange(self, files: Tree, directories: Iterable[str]) -> None:
        self.make_directories(directories)
        for name, data in files.items():
            call = f"fs.open({name!r}, 'wb').write({brief(data)})"
            with _noted_on_error(call, len(data)), self.fs.open(self.full(name), "wb") as file:
                file.write(data)
        self.fs.invalidate_cache()

    def make_directories(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._made:
                continue
            if name:
                self.make_directories([name.rpartition("/")[0]])
            with _noted_on_error(f"fs.mkdir({name!r})"), suppress(FileExistsError, NotImplementedError):
                self.fs.mkdir(self.full(name))
            self._made.add(name)

    def read(self, name: str) -> bytes:
        with _noted_on_error(f"fs.open({name!r}, 'rb').read()"), self.fs.open(self.full(name), "rb") as file:
            return bytes(file.read())

    def remove(self, name: str) -> None:
        """As a step towards a check, so that what follows is still blamed on the call under test."""
        self.require_writing()
        with _noted_on_error(f"fs.rm_file({name!r})"):
            self.fs.rm_file(self.full(name))

    def files(self, only: Container[str] | None = None) -> dict[str, bytes]:
        """Every file below the folder, or each that has one of these names, with its content."""
        names = (name for name, kind in self._entries() if kind != "directory")
        return {name: self.read(name) for name in names if only is None or name in only}

    def directories(self) -> list[str]:
        return sorted(name for name, kind in self._entries() if kind == "directory")

    def expect(self, files: Tree, *, safe: Iterable[bytes] = ()) -> None:
        """The folder holds these files and no others."""
        expect_tree(self.files(), files, before=self._given, safe=safe)

    @contextmanager
    def ending_as(self, files: Tree, *, safe: Iterable[bytes] = ()) -> Iterator[None]:
        """`expect` after the block. If the block raises, it must not have lost what was to stay."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Mismatch) or not (lost := self._lost(files)):
                raise
            got = f"{show_error(error)}; then no file has the bytes of {lost}"
            evidence = [KeptBytes([self._given[lost[0]]])]
            raise Mismatch(
                expected="no error", got=got, severity=Severity.CRITICAL, evidence=evidence
            ) from error
        self.expect(files, safe=safe)

    def _lost(self, files: Tree) -> list[str]:
        try:
            kept = self.files().values()
        except Exception:  # The block's own error says more.
            return []
        return [name for name, data in self._given.items() if data in files.values() and data not in kept]

    def leave_transaction(self) -> None:
        """One that failed to end would swallow every later write. fsspec has no public way out."""
        if getattr(self.fs, "_intrans", False):
            self.fs._intrans, self.fs._transaction = False, None

    def _entries(self) -> list[tuple[str, str]]:
        self.fs.invalidate_cache()
        entries: list[tuple[str, str]] = []
        pending = [""]
        while pending:
            directory = pending.pop()
            # Where directories are only implied, one with no files left is not found.
            with _noted_on_error(f"fs.ls({directory!r}, detail=True)"), suppress(FileNotFoundError):
                for entry in self.fs.ls(self.full(directory), detail=True):
                    name = self.relative(entry["name"])
                    if name != directory and (name, entry["type"]) not in entries:
                        entries.append((name, entry["type"]))
                        if entry["type"] == "directory":
                            pending.append(name)
        return entries


class LocalFolder:
    """The other end of `get` and `put`: a temporary folder on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._given: dict[str, bytes] = {}

    def __call__(self, name: str) -> LocalPath:
        return LocalPath(self.path, name)

    def create(self, files: Tree | None = None, *, directories: Iterable[str] = ()) -> None:
        for name in directories:
            (self.path / name).mkdir(parents=True, exist_ok=True)
        for name, data in (files or {}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(data)
            self._given[name] = data

    def files(self) -> dict[str, bytes]:
        paths = (path for path in self.path.rglob("*") if path.is_file())
        return _LocalTree({path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths})

    def expect(self, files: Tree, *, safe: Iterable[bytes] = ()) -> None:
        expect_tree(self.files(), files, before=self._given, safe=safe)
