"""Writing a checkpoint in steps that different processes can take, safely whichever of them dies.

A coordinator calls `begin`, each worker `write_shards`, and the coordinator `publish` or `abandon`. What they
pass each other is plain data, without storage options. These hold after every change to the storage:

1. An index exists only beside all of the data that it describes. It is written last and removed first.
2. The state file names a checkpoint that has an index. While a checkpoint is being replaced, that is the new
   one, whole under its staging prefix.
3. Workers write only under that prefix, which is new for each `begin`. A late worker of a failed attempt can
   leave an unused file, but cannot touch a checkpoint that was published.
4. Only the writer that has the folder's lock changes anything else. It removes what others have staged for
   its prefix, since it cannot tell which of them have died. One that has not is refused when it publishes.
"""

import contextlib
import logging
import posixpath
from collections.abc import Collection, Sequence

from reference_runtime._core import options
from reference_runtime._core.errors import AbortedError, Error, FailedPreconditionError, InvalidArgumentError
from reference_runtime.checkpoint._format import naming, state
from reference_runtime.checkpoint._format.index import Entry, write_index
from reference_runtime.checkpoint._stores.connect import connect
from reference_runtime.checkpoint._stores.storage import (
    DEFAULT_TIMEOUT,
    Location,
    Options,
    Storage,
    absolute,
    raising_status,
    retry_if_replaced,
)
from reference_runtime.checkpoint._writing.locking import FolderLock
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint, Shard

logger = logging.getLogger("reference_runtime.checkpoint")


def begin(
    url: Location,
    shards: int | None,
    storage_options: Options = None,
    *,
    update_state: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> PendingCheckpoint:
    """Makes the folder, and refuses early what `publish` would refuse late."""
    if shards is not None:
        shards = options.count("shards", shards, 1, naming.MAX_SHARDS)
    options.switch("update_state", update_state)
    url = absolute(url)
    storage, prefix = connect(url, storage_options, timeout)
    shown = storage.describe(prefix)
    pending = PendingCheckpoint(url, naming.new_stage(prefix), shards, update_state, timeout)
    with raising_status(f"cannot write {shown}"):
        if url.endswith("/") or storage.is_host_or_bucket(prefix) or storage.is_folder(prefix):
            raise InvalidArgumentError(f"{shown} is a folder: give a prefix in it, such as {shown}/ckpt-1")
        if (bare := naming.unstaged(naming.prefix_of(prefix))) != prefix:
            raise InvalidArgumentError(f"{shown} names a part of a checkpoint: give {storage.describe(bare)}")
        if update_state and storage.is_folder(pending.state_file):
            raise FailedPreconditionError(
                f"{storage.describe(pending.state_file)} is a folder, so there can be no state file: "
                "pass update_state=False"
            )
        retry_if_replaced(lambda: _state_to_update(storage, pending))
        storage.make_folder(posixpath.dirname(prefix))
        storage.put_unsynced(pending.stage + naming.BEGUN, b"0")
    return pending


def publish(pending: PendingCheckpoint, shards: Sequence[Shard], storage_options: Options = None) -> str:
    """Puts the checkpoint in its place, and returns its prefix. After a failure, begin again."""
    index = write_index(len(shards), _merge(pending, shards))
    storage, _ = connect(pending.url, storage_options, pending.timeout)
    publisher = _Publisher(storage, pending, shards, index)
    try:
        with raising_status(f"cannot write {storage.describe(pending.prefix)}"):
            publisher.lock.run(publisher.attempt)
    except BaseException:
        if not publisher.indexed:
            abandon(pending, storage_options)
        raise
    return storage.describe(pending.prefix)


def abandon(pending: PendingCheckpoint, storage_options: Options = None) -> None:
    """Removes the staged files, unless `publish` got so far that they may be the only whole copy."""
    storage, _ = connect(pending.url, storage_options, pending.timeout)
    with contextlib.suppress(OSError):
        if storage.open_if_any(pending.stage + naming.INDEX) is None:
            paths = _paths_of(pending.prefix, storage.names(posixpath.dirname(pending.prefix)))
            _remove(storage, pending, [path for path in paths if path.startswith(f"{pending.stage}.")])


class _Publisher:
    def __init__(
        self, storage: Storage, pending: PendingCheckpoint, shards: Sequence[Shard], index: bytes
    ) -> None:
        self.lock = FolderLock(storage, pending.stage, pending.timeout)
        self.indexed = False
        """Whether the stage may have an index of its own."""
        self._storage = storage
        self._pending = pending
        self._index = index
        self._sizes = [shard.size for shard in sorted(shards, key=lambda shard: shard.number)]
        self._data = [pending.shard_file(number) for number in range(len(shards))]

    def attempt(self) -> None:
        """Under the lock. It can be repeated from any point, whatever other writers have done since."""
        storage, pending, lock = self._storage, self._pending, self.lock
        stage, prefix = pending.stage, pending.prefix
        storage.map(self._check_written, range(len(self._data)))
        if self.indexed or storage.open_if_any(prefix + naming.INDEX):
            self._data = self._copy_data(stage)
            self.indexed = True
            self._put(stage + naming.INDEX, self._index)
            self._make_latest(stage)
            lock.check()
            storage.remove(prefix + naming.INDEX)
        lock.check()
        published = self._copy_data(prefix)
        self._put(prefix + naming.INDEX, self._index)
        self._make_latest(prefix)
        lock.check()
        unused = _paths_of(prefix, lock.files).difference(published)
        own = {path for path in unused if path.startswith(f"{stage}.")}
        _remove(storage, pending, [p for p in unused - own if naming.stage_id(p) not in lock.kept_stages])
        lock.check()
        _remove(storage, pending, own.union([*self._data, stage + naming.INDEX] if self.indexed else []))

    def _check_written(self, number: int) -> None:
        storage, path, size = self._storage, self._data[number], self._sizes[number]
        file = storage.open_if_any(path)
        if file is None and storage.open_if_any(self._pending.stage + naming.BEGUN) is None:
            raise AbortedError(
                f"cannot write {storage.describe(self._pending.prefix)}: another writer has replaced it "
                "meanwhile, and removed this one's staged files"
            )
        if file is None or file.size != size:
            raise FailedPreconditionError(
                f"{storage.describe(path)} is missing, or is not the {size} bytes that were written. "
                "Every worker must see the same storage"
            )

    def _copy_data(self, prefix: str) -> list[str]:
        targets = [naming.data_file(prefix, number, len(self._data)) for number in range(len(self._data))]
        if self._data != targets:
            pairs = [*zip(self._data, targets, strict=True)]
            self._storage.map(lambda pair: self._storage.copy(*pair, keep_source=self.indexed), pairs)
        return targets

    def _make_latest(self, prefix: str) -> None:
        if (recorded := _state_to_update(self._storage, self._pending)) is not None:
            self._put(
                self._pending.state_file, state.render(recorded.with_latest(posixpath.basename(prefix)))
            )

    def _put(self, path: str, data: bytes) -> None:
        self.lock.check()
        self._storage.put(path, data, f"{self._pending.stage}.tmp")


def _merge(pending: PendingCheckpoint, shards: Sequence[Shard]) -> dict[str, Entry]:
    numbers, count = sorted(shard.number for shard in shards), pending.shards or max(len(shards), 1)
    if numbers != list(range(count)) or any(shard.stage != pending.stage for shard in shards):
        raise InvalidArgumentError(
            f"expected this checkpoint's shards 0 to {count - 1}, once each; got {numbers}"
        )
    entries: dict[str, Entry] = {}
    for shard in shards:
        if twice := entries.keys() & shard.entries.keys():
            raise InvalidArgumentError(f"tensor {min(twice)!r} is in more than one shard")
        entries |= shard.entries
    return entries


def _state_to_update(storage: Storage, pending: PendingCheckpoint) -> state.State | None:
    """Even without `update_state`, a state file that depends on this checkpoint has to follow it."""
    if pending.update_state:
        return state.load(storage, pending.state_file) or state.State()
    with contextlib.suppress(Error):
        recorded = state.load(storage, pending.state_file)
        if recorded and state.refers_to(recorded.latest, posixpath.basename(pending.prefix)):
            return recorded
    return None


def _paths_of(prefix: str, files: list[str]) -> set[str]:
    """The data and staged files of the prefix, among the files of its folder."""
    folder, name = posixpath.split(prefix)
    return {posixpath.join(folder, file) for file in files if naming.is_data_or_staged(file, name)}


def _remove(storage: Storage, pending: PendingCheckpoint, paths: Collection[str]) -> None:
    """Data goes last. Failing does no harm."""
    first = {path for path in paths if path.endswith((naming.INDEX, naming.BEGUN))}
    try:
        storage.map(storage.remove, sorted(first))
        storage.map(storage.remove, sorted(set(paths) - first))
    except OSError as error:
        logger.warning("Unused files were left beside %s: %s", storage.describe(pending.prefix), error)
