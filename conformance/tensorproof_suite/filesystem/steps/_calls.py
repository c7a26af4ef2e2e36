"""The calls that take several steps, each with the files that it starts from and should end with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import MIB, payload
from tensorproof_suite.filesystem._support.folder import LocalFolder, Tree
from tensorproof_suite.filesystem._support.whole_files import write

LOCAL = "<local>/"
"""Begins the name of a file that is on this machine, and not in the subject."""

_A, _B, _OLD = b"first", b"second", b"old"
# The directory's name begins with that of the file beside it, which must not be taken for its parent.
_TREE, _COPY = {"d/a": _A, "d/a2/b": _B}, {"n/a": _A, "n/a2/b": _B}
DIRECTORIES = ["d", "d/a2"]
_SOURCES, _TARGETS, _REPLACED = {"a": _A, "b": _B}, {"x": _A, "y": _B}, {"x": _OLD}


class Call(NamedTuple):
    """A call that `finds` its own files may skip one that is reported missing, as fsspec's `copy` does."""

    run: Callable[[Client, LocalFolder], object]
    before: Tree
    after: Tree
    finds: bool = False


def on_disk(files: Tree) -> dict[str, bytes]:
    return {LOCAL + name: data for name, data in files.items()}


def _commit(fs: Client, _: LocalFolder) -> None:
    with fs.raw.transaction:
        for name, data in _TARGETS.items():
            write(fs, name, data)


CALLS = {
    "mv_tree": Call(lambda fs, _: fs.mv("d", "n", recursive=True), _TREE, _COPY, finds=True),
    "mv_list": Call(lambda fs, _: fs.mv(["a", "b"], ["x", "y"]), _SOURCES | _REPLACED, _TARGETS),
    "mv_file": Call(lambda fs, _: fs.mv("a", "x"), {"a": _A, "x": _OLD}, {"x": _A}),
    "copy_tree": Call(lambda fs, _: fs.copy("d", "n", recursive=True), _TREE, _TREE | _COPY, finds=True),
    "copy_tree_strictly": Call(
        lambda fs, _: fs.copy("d", "n", recursive=True, on_error="raise"), _TREE, _TREE | _COPY
    ),
    "copy_list": Call(
        lambda fs, _: fs.copy(["a", "b"], ["x", "y"]), _SOURCES | _REPLACED, _SOURCES | _TARGETS
    ),
    "rm_tree": Call(lambda fs, _: fs.rm("d", recursive=True), _TREE | _REPLACED, _REPLACED, finds=True),
    "rm_list": Call(lambda fs, _: fs.rm(["a", "b"]), _SOURCES | _REPLACED, _REPLACED),
    "get_tree": Call(
        lambda fs, local: fs.get("d", local("n"), recursive=True), _TREE, _TREE | on_disk(_COPY), finds=True
    ),
    "put_tree": Call(
        lambda fs, local: fs.put(local("d"), "n", recursive=True),
        on_disk(_TREE),
        on_disk(_TREE) | _COPY,
        finds=True,
    ),
    "pipe_dict": Call(lambda fs, _: fs.pipe(_TARGETS), _REPLACED, _TARGETS),
    "commit": Call(_commit, _REPLACED, _TARGETS),
}

BLOCK = 5 * MIB  # The least that S3 takes.
LARGE = payload(1021) * (BLOCK // 1021 + 1)
_ON_DISK, _UPLOADED = on_disk({"a": LARGE}), {"x": LARGE}
UPLOADS = {
    "open": Call(lambda fs, _: write(fs, "x", LARGE, block_size=BLOCK), _REPLACED, _UPLOADED),
    "pipe_file": Call(lambda fs, _: fs.pipe_file("x", LARGE), _REPLACED, _UPLOADED),
    "put_file": Call(
        lambda fs, local: fs.put_file(local("a"), "x"), _ON_DISK | _REPLACED, _ON_DISK | _UPLOADED
    ),
}
