"""A case's folder in a read-only subject. Its files are laid out on this machine, and then served."""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from tensorproof import Scratch
from tensorproof.checks import Action, noted_on_error
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder, Tree


@contextmanager
def fresh_folder(scratch: Scratch) -> Iterator[Folder]:
    """A folder that nothing has used, in a subject of either kind."""
    if scratch.serve is None:
        yield Folder(scratch.fs, scratch.fresh_path())
        return
    # With `closing`, no error of the suite's is thrown into the subject's `serve`.
    with tempfile.TemporaryDirectory(prefix="tensorproof-") as top, closing(ExitStack()) as serving:
        yield _ServedFolder(scratch, Path(top), serving)


class _ServedFolder(Folder):
    """An archive is a snapshot, so each arrangement is served anew, with a new `fs` and `path`."""

    is_read_only = True

    def __init__(self, scratch: Scratch, top: Path, serving: ExitStack) -> None:
        self._scratch, self._top, self._serving = scratch, top, serving
        # A name of its own, so that nothing cached for another case can answer for this one.
        self._local = LocalFolder(top / secrets.token_hex(6))
        self._served: tuple[AbstractFileSystem, str] | None = None
        self._given = {}

    @property
    def fs(self) -> AbstractFileSystem:
        return (self._served or self._serve())[0]

    @property
    def path(self) -> str:  # type: ignore[override]
        return (self._served or self._serve())[1]

    def client(self) -> Client:
        return _ServedClient(self, by_url=False)

    def require_writing(self) -> None:
        self._scratch.require_writing()

    def make_directories(self, names: Iterable[str]) -> None:
        self._arrange({}, names)

    def leave_transaction(self) -> None:
        """The filesystem is given up with the case."""

    def _arrange(self, files: Tree, directories: Iterable[str]) -> None:
        self._served = None
        self._serving.close()
        self._local.create(files, directories=directories)
        self._serve()

    def _serve(self) -> tuple[AbstractFileSystem, str]:
        assert self._scratch.serve is not None
        with noted_on_error("serve(folder)", Action("serve", "serve(folder)")):
            fs, prefix = self._serving.enter_context(self._scratch.serve(self._top))
        self._served = fs, prefix + self._local.path.name
        return self._served


class _ServedClient(Client):
    """Follows its folder from one serving to the next, and lets no change reach the subject."""

    def __init__(self, folder: Folder, *, by_url: bool) -> None:
        self._served, self._by_url = folder, by_url
        self._label = "fs_by_url" if by_url else "fs"

    @property
    def raw(self) -> AbstractFileSystem:
        return self._served.fs

    @property
    def _folder(self) -> str:  # type: ignore[override]
        return str(self.raw.unstrip_protocol(self._served.path)) if self._by_url else self._served.path

    def with_protocol(self) -> Client:
        return _ServedClient(self._served, by_url=True)

    def _action(self, method: str, *arguments: Any) -> Action:
        action = super()._action(method, *arguments)
        # A download changes only this machine's files.
        if action.changes and not method.removeprefix("_").startswith("get"):
            self._served.require_writing()
        return action
