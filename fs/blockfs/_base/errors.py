"""The errors that blockfs adds to Python's own."""

import errno
import os


class FetchTimeout(TimeoutError):
    """A block, or an answer from the store, did not come within `timeout` seconds."""


class ObjectChanged(OSError):
    """The version of an object that was being read, or appended to, has been replaced or deleted."""


class BadReply(OSError):
    """Bytes came that cannot be the ones asked for: too few, too many, another range, a wrong checksum."""


class Corrupt(BadReply):
    """The blocks of a version, taken together, do not match its checksum."""


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def changed(what: str) -> ObjectChanged:
    return ObjectChanged(f"{what} was replaced or deleted after it was opened")


def outcome_unknown(what: str) -> OSError:
    return OSError(
        errno.EIO,
        f"The answer to {what} was lost, and it may or may not have been made. "
        "It was not repeated, since that could undo another client's change",
    )
