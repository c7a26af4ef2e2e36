"""Objects that no fsspec call can write, put straight into the bundled GCS server."""

from __future__ import annotations

import gzip
from typing import Any

from tensorproof import Scratch, Unsupported
from tensorproof.checks import note_call
from tensorproof_suite.filesystem._support.client import brief
from tensorproof_suite.filesystem._support.folder import Folder

PLAIN_TEXT = b"0123456789" * 1000


def locate(folder: Folder, name: str) -> tuple[str, str]:
    """The bucket, and the object's name in it."""
    bucket, _, key = folder.full(name).lstrip("/").partition("/")
    return bucket, key


def plant(
    scratch: Scratch, folder: Folder, name: str, data: bytes, encoding: str | None = None, **more: Any
) -> None:
    if scratch.subject.server is None:
        raise Unsupported("the subject does not come with a server")
    shown = "".join(f", {key}={value!r}" for key, value in more.items())
    note_call(f"server.put({name!r}, {brief(data)}, content_encoding={encoding!r}{shown})")
    scratch.subject.server.put(*locate(folder, name), data, content_encoding=encoding, **more)
    folder.fs.invalidate_cache()


def plant_gzip(scratch: Scratch, folder: Folder, name: str, data: bytes) -> bytes:
    """Store `data` with gzip content encoding, and return the stored bytes."""
    stored = gzip.compress(data, mtime=0)
    plant(scratch, folder, name, stored, "gzip")
    return stored
