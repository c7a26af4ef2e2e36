"""The errors that blockfs adds to Python's own."""


class FetchTimeout(TimeoutError):
    """A block, or an answer from the store, did not come within `timeout` seconds."""


class ObjectChanged(OSError):
    """The version of an object that was being read, or appended to, has been replaced or deleted."""


class BadReply(OSError):
    """Bytes came that cannot be the ones asked for: too few, too many, another range, a wrong checksum."""


class Corrupt(BadReply):
    """The blocks of a version, taken together, do not match its checksum."""
