"""A checkpoint that is not yet published, and the writing of its data files."""

import contextlib
import math
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Self, TypeAlias

import msgspec

from reference_runtime._core.errors import Error, InvalidArgumentError
from reference_runtime.checkpoint._format import encoding, naming
from reference_runtime.checkpoint._format.encoding import Encoded
from reference_runtime.checkpoint._format.index import Entry, key_of
from reference_runtime.checkpoint._stores.connect import connect
from reference_runtime.checkpoint._stores.storage import Options, Storage, raising_status

Tensors: TypeAlias = Mapping[str, object] | Iterable[tuple[str, object]]


class PendingCheckpoint(msgspec.Struct, frozen=True):
    url: str
    stage: str
    """The path of the staging prefix."""
    shards: int | None
    """None if that is known only at the end, which can cost `publish` one more copy of each shard."""
    update_state: bool
    timeout: float

    @property
    def prefix(self) -> str:
        return naming.unstaged(self.stage)

    @property
    def state_file(self) -> str:
        return posixpath.join(posixpath.dirname(self.stage), naming.STATE_FILE)

    def shard_file(self, number: int) -> str:
        if self.shards is None:
            return f"{self.stage}.part-{number:05d}"
        return naming.data_file(self.stage, number, self.shards)


class Shard(msgspec.Struct):
    """What a worker has written."""

    stage: str
    number: int
    size: int = 0
    entries: dict[str, Entry] = {}


def write_shards(
    pending: PendingCheckpoint,
    numbers: Iterable[int],
    tensors: Tensors,
    options: Options = None,
    limit: float = math.inf,
) -> list[Shard]:
    """Each tensor goes to the smallest of these data files, or to a new one if that would pass `limit`."""
    storage, _ = connect(pending.url, options, pending.timeout)
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(_ShardWriter(storage, pending, number)) for number in numbers]
        shards = [writer.shard for writer in writers]
        for name, tensor in _encoded(tensors):
            writer = min(writers, key=lambda writer: writer.shard.size)
            if writer.shard.size and writer.shard.size + tensor.size > limit:
                stack.close()
                writer = stack.enter_context(_ShardWriter(storage, pending, len(shards)))
                writers = [writer]
                shards.append(writer.shard)
            writer.add(name, tensor)
            del tensor
    return shards


class _ShardWriter:
    def __init__(self, storage: Storage, pending: PendingCheckpoint, number: int) -> None:
        self.shard = Shard(pending.stage, number)
        self._creating = storage.create(pending.shard_file(number))
        self._doing = f"cannot write shard {number} of {storage.describe(pending.prefix)}"

    def __enter__(self) -> Self:
        with raising_status(self._doing):
            self._file = self._creating.__enter__()
        return self

    def add(self, name: str, tensor: Encoded) -> None:
        shard, size = self.shard, tensor.size
        with raising_status(self._doing):
            for piece in tensor.pieces:
                self._file.write(piece.data)
        shard.entries[name] = Entry(tensor.dtype, tensor.shape, shard.number, shard.size, size, tensor.crc)
        shard.size += size

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # An error from the caller's own iterator passes as it is, and is not hidden by one from closing.
        with raising_status(self._doing) if error is None else contextlib.suppress(OSError):
            self._creating.__exit__(kind, error, traceback)


def _encoded(tensors: Tensors) -> Iterator[tuple[str, Encoded]]:
    """Drops each tensor before it asks for the next, so that only one need be in memory."""
    if isinstance(tensors, str | bytes) or not isinstance(tensors, Iterable):
        raise InvalidArgumentError(f"expected a mapping of names to arrays, not a {type(tensors).__name__}")
    seen: set[str] = set()
    for pair in tensors.items() if isinstance(tensors, Mapping) else tensors:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidArgumentError(f"expected a pair of a name and an array, not a {type(pair).__name__}")
        name = check_name(pair[0], seen)
        seen.add(name)
        try:
            tensor = encoding.encode(pair[1])
        except Error as error:
            raise type(error)(f"cannot save tensor {name!r}: {error}") from None
        del pair
        yield name, tensor
        del tensor


def check_name(name: object, seen: set[str]) -> str:
    # The empty key is the header's, and those that start with a NUL are for slices.
    if not isinstance(name, str) or name[:1] in ("", "\0"):
        raise InvalidArgumentError(f"{name!r} is no name: that is a string, not empty, not starting with NUL")
    if name in seen:
        raise InvalidArgumentError(f"tensor {name!r} is given twice")
    with contextlib.suppress(UnicodeEncodeError):
        if key_of(name).decode(errors="surrogateescape") == name:
            return name
    raise InvalidArgumentError(f"the name {name!r} has no UTF-8 form")
