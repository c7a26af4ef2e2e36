"""Replacing a local file whole or not at all."""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from blockfs._base.errors import os_error

_drafts: dict[str, int] = {}  # Those being written, and by which process.


@contextlib.contextmanager
def draft_of(path: str, *, exclusive: bool) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place if the block ends well."""
    target = os.path.realpath(path)
    if os.path.exists(target):
        _check_replaceable(target, exclusive)
    draft = os.path.join(os.path.dirname(target), f".blockfs-{secrets.token_hex(8)}")
    try:
        _drafts[draft] = os.getpid()
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
        (os.link if exclusive else os.replace)(draft, target)
    except OSError as error:
        if error.filename == draft and error.errno:
            raise os_error(error.errno, path) from None
        raise
    finally:
        _remove_draft(draft)


def _remove_draft(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)
    _drafts.pop(draft, None)


@atexit.register
def _remove_drafts() -> None:
    """After Ctrl-C the interpreter may exit while other threads still have drafts open."""
    for draft, pid in _drafts.copy().items():
        if pid == os.getpid():
            _remove_draft(draft)


def _check_replaceable(path: str, exclusive: bool) -> None:
    """A rename would succeed where writing in place fails, or means something else."""
    if exclusive:
        raise os_error(errno.EEXIST, path)
    if os.path.isdir(path):
        raise os_error(errno.EISDIR, path)
    if not os.path.isfile(path):
        raise OSError(errno.EINVAL, "blockfs replaces only regular files", path)
    if not os.access(path, os.W_OK):
        raise os_error(errno.EACCES, path)
