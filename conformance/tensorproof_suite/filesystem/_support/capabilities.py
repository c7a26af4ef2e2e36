"""What only some filesystems offer, and how to find out.

A probe asks whether the subject *claims* a feature, by the weakest sign of it, and leaves it to the clauses
to say whether the feature works. Otherwise a fault would read as `unsupported`.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem

from tensorproof import Capability, Scratch
from tensorproof_suite.filesystem._support.cloud import Cloud
from tensorproof_suite.filesystem._support.data import DIGITS, MIB, Interrupted
from tensorproof_suite.filesystem._support.folder import Folder
from tensorproof_suite.filesystem._support.progress import Progress
from tensorproof_suite.filesystem._support.served import fresh_folder
from tensorproof_suite.filesystem._support.server import PLAIN_TEXT, plant, plant_gzip

Sign = Callable[[Folder], object]

_LARGE = 6 * MIB  # More than the block that most writers hold back.
_LARGEST_BUFFER = 128 * MIB


@contextmanager
def _with_one_file(scratch: Scratch) -> Iterator[Folder]:
    with fresh_folder(scratch) as folder:
        folder.create({"f": DIGITS})
        yield folder


def _any_of(*signs: Sign) -> Callable[[Scratch], bool]:
    """A probe that tries each sign in a folder holding one file, `f`. A sign that raises is absent."""

    def probe(scratch: Scratch) -> bool:
        for sign in signs:
            with suppress(Exception), _with_one_file(scratch) as folder:
                if sign(folder):
                    return True
        return False

    return probe


def _write(folder: Folder, name: str, mode: str = "wb") -> None:
    folder.require_writing()
    with folder.fs.open(folder.full(name), mode) as file:
        file.write(b"new")


def _keeps_an_empty_directory(folder: Folder) -> bool:
    # Some stores take any name for a directory, so the answer must change with the `mkdir`.
    existed = folder.fs.exists(folder.full("n"))
    folder.make_directories(["n"])
    return "n" in folder.directories() or (not existed and folder.fs.exists(folder.full("n")))


def _wants_a_parent(folder: Folder) -> bool:
    try:
        _write(folder, "n/x")
    except FileNotFoundError:
        return True
    return False


def _accepts_append_mode(name: str, folder: Folder) -> bool:
    _write(folder, name, "ab")
    return True


def _accepts_update_mode(folder: Folder) -> bool:
    _write(folder, "f", "r+b")
    return True


def _makes_a_link(folder: Folder) -> bool:
    folder.require_writing()
    folder.fs.symlink(folder.full("f"), folder.full("n"))
    return True


def _counts_downloaded_bytes(folder: Folder) -> bool:
    with tempfile.TemporaryDirectory(prefix="tensorproof-") as local:
        folder.fs.get_file(folder.full("f"), f"{local}/f", callback=(progress := Progress()))
    return any(progress.values)


def _counts_uploaded_bytes(folder: Folder) -> bool:
    folder.require_writing()
    folder.fs.put_file(__file__, folder.full("n"), callback=(progress := Progress()))
    return any(progress.values)


def _hides_an_open_writer(folder: Folder) -> bool:
    folder.require_writing()
    with folder.fs.open(folder.full("n"), "wb") as file:
        # Any writer hides the bytes that are still in its buffer.
        block = getattr(file, "blocksize", None)
        file.write(bytes(min(max(_LARGE, block + 1), _LARGEST_BUFFER) if isinstance(block, int) else _LARGE))
        file.flush()
        return not folder.files(only={"n"})


def _accepts_a_transaction(folder: Folder) -> bool:
    folder.require_writing()
    accepted = False
    with suppress(Exception), folder.fs.transaction:
        _write(folder, "n")
        accepted = True
    folder.leave_transaction()
    return accepted


def _itself(file: Any) -> Any:
    return file


def _drops_an_interrupted_write(name: str, size: int, ending: Callable[[Any], Any], folder: Folder) -> bool:
    folder.require_writing()
    written = False
    # A writer that gives up may raise an error of its own.
    with suppress(Exception), ending(folder.fs.open(folder.full(name), "wb")) as file:
        file.write(bytes(size))
        written = True
        raise Interrupted
    return written and folder.files(only={"f", "n"}) == {"f": DIGITS}


def _folds_case(folder: Folder) -> bool:
    # Folding case yet listing names as they were written is a design; changing them is a fault.
    folder.create({"Name": b"new"})
    return "Name" in folder.files() and folder.read("nAME") == b"new"


def _can_be_rebuilt(folder: Folder) -> object:
    # The copy of one that was built with `asynchronous=True` would have no loop on which to call it.
    fs = folder.fs
    return isinstance(fs, AbstractFileSystem) and not getattr(fs, "asynchronous", False) and pickle.dumps(fs)


def _reaches_the_server(scratch: Scratch) -> bool:
    if scratch.subject.server is None:
        return False
    with _with_one_file(scratch) as folder, suppress(Exception):
        plant(scratch, folder, "n", b"new")
        return "n" in folder.files()
    return False


def _meets_faults(scratch: Scratch) -> bool:
    if scratch.subject.server is not None:
        return _reaches_the_server(scratch)
    return _on_the_server(lambda cloud, _: cloud.requests("n"))(scratch)


def _sizes_gzip_as_it_reads(scratch: Scratch) -> bool:
    if not _reaches_the_server(scratch):
        return False
    folder = Folder(scratch.fs, scratch.fresh_path())
    folder.create({"f": DIGITS})
    plant_gzip(scratch, folder, "n", PLAIN_TEXT)
    # No ranged read here: a client that mishandles one may retry it for half a minute.
    with suppress(Exception):
        length = len(scratch.fs.cat_file(folder.full("n")))
        if scratch.fs.size(folder.full("n")) in (None, length):
            return True
        # A listing can give only the stored size. An open file may know the decoded one.
        with scratch.fs.open(folder.full("n"), "rb") as file:
            return getattr(file, "size", None) == length
    return False


def _on_the_server(sign: Callable[[Cloud, Folder], object]) -> Callable[[Scratch], bool]:
    """A probe that tries the sign once the subject has read an object `n`."""

    def probe(scratch: Scratch) -> bool:
        folder = Folder(scratch.fs, scratch.fresh_path())
        with suppress(Exception), closing(Cloud(scratch, folder)) as cloud:
            cloud.plant("n", b"old")
            folder.read("n")
            return bool(sign(cloud, folder))
        return False

    return probe


def _rereads_without_a_download(cloud: Cloud, folder: Folder) -> bool:
    before = cloud.downloaded("n")
    folder.read("n")
    return cloud.downloaded("n") == before


def _asks_again(cloud: Cloud, folder: Folder) -> bool:
    # A cache may answer from what it holds. One that asks the store must heed the answer.
    before = len(cloud.requests("n"))
    cloud.put("n", b"new")
    # It may have asked by listing, which is no request about the object.
    return folder.read("n") == b"new" or len(cloud.requests("n")) > before


def _works_in_a_child(cloud: Cloud, folder: Folder) -> bool:
    cloud.plant("m", b"new")
    return cloud.in_child(lambda: folder.read("m")) == b"new"


DIRS = Capability(
    "dirs",
    "Directories exist in their own right, not only as the prefixes of files.",
    _any_of(_keeps_an_empty_directory, _wants_a_parent),
)
APPEND = Capability(
    "append",
    'Files can be opened in mode "ab".',
    _any_of(partial(_accepts_append_mode, "f"), partial(_accepts_append_mode, "n")),
)
UPDATE = Capability("update", 'Files can be changed in place, in mode "r+b".', _any_of(_accepts_update_mode))
PROGRESS = Capability(
    "progress",
    "A download or an upload of one file counts its bytes in a callback.",
    _any_of(_counts_downloaded_bytes, _counts_uploaded_bytes),
)
LINKS = Capability(
    "links",
    "Symbolic links can be made, with `symlink(target, link)`.",
    _any_of(_makes_a_link),
)
ATOMIC = Capability("atomic", "A write is published when its file is closed.", _any_of(_hides_an_open_writer))
TXN = Capability("txn", "Files can be written inside `with fs.transaction`.", _any_of(_accepts_a_transaction))
# Python's own files keep an interrupted write, so a sound subject may too. To drop only some is the fault.
ABORT = Capability(
    "abort",
    "A write that an error cuts short is discarded, and the old file stays.",
    _any_of(
        *(partial(_drops_an_interrupted_write, name, size, _itself) for name in "nf" for size in (3, _LARGE)),
        partial(_drops_an_interrupted_write, "f", 3, closing),
    ),
)
CASE_SENSITIVE = Capability(
    "case_sensitive",
    "Names are compared code point by code point.",
    lambda scratch: not _any_of(_folds_case)(scratch),
)
UNVERSIONED_PATHS = Capability(
    "unversioned_paths",
    "No part of a path selects a version of a file.",
    lambda scratch: not getattr(scratch.fs, "version_aware", False),
)
PLAIN_PATHS = Capability(
    "plain_paths",
    "Paths are not URLs, in which names are escaped and a directory has a page to read.",
    lambda scratch: "://" not in scratch.folder,
    is_evident=True,
)
PICKLE = Capability(
    "pickle",
    "The filesystem can be rebuilt from its class and arguments, as pickling does.",
    _any_of(_can_be_rebuilt),
)
COROUTINES = Capability(
    "coroutines",
    "The filesystem is asynchronous: it has coroutines, such as `_cat_file`, behind its calls.",
    lambda scratch: isinstance(scratch.fs, AsyncFileSystem) and scratch.fs.async_impl,
    is_evident=True,
)
OTHER_CLIENT = Capability(
    "other_client",
    "The subject comes with a second client of the same store.",
    lambda scratch: scratch.subject.other_client is not None,
)
SERVER = Capability(
    "server", "The subject's paths are buckets and objects of the bundled GCS server.", _reaches_the_server
)
FAULTS = Capability(
    "faults",
    "The subject's requests go to the bundled GCS server, or through a `FaultProxy`.",
    _meets_faults,
    is_evident=True,
)
GZIP_RANGES = Capability(
    "gzip_ranges",
    "An object stored with gzip content encoding has one form, for its size and its bytes alike.",
    _sizes_gzip_as_it_reads,
)
DEADLINE = Capability(
    "deadline",
    "The subject can make a client that gives up on a call after a given time.",
    lambda scratch: scratch.subject.with_deadline is not None,
)
READ_CACHE = Capability(
    "read_cache",
    "Bytes that were read are kept, for the filesystem's other readers.",
    _on_the_server(_rereads_without_a_download),
)
FRESH_OPENS = Capability(
    "fresh_opens",
    "Opening an object asks the store for its latest version.",
    _on_the_server(_asks_again),
)
FORK = Capability(
    "fork", "The filesystem goes on working in a forked child.", _on_the_server(_works_in_a_child)
)
