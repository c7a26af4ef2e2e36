"""Writing a checkpoint in steps that different processes can take, safely whichever of them dies.

A coordinator calls `begin`, each worker `shards.write_shards`, and the coordinator `publish` or `abandon`. Drafts and
shards are plain data, without storage options. These hold after every change to the storage:

1. An index exists only beside all of the data that it describes. It is written last and removed first.
2. The state file names a checkpoint that has an index. While a checkpoint is being replaced, that is its
   successor, whole under the draft's staging prefix.
3. Workers write only under that prefix, which is new for each draft. A straggler from a failed attempt can
   leave a stray file, but cannot touch a checkpoint that was published.
4. Only the holder of the folder's lock changes anything else. It removes the other drafts of its prefix,
   since it cannot tell whose writers have died, and a living one is refused when its turn comes.
"""

import contextlib
import logging
import posixpath
from collections.abc import Collection, Sequence

from reference_runtime._base import options
from reference_runtime._base.errors import AbortedError, Error, FailedPreconditionError, InvalidArgumentError
from reference_runtime.checkpoint._format import naming, state
from reference_runtime.checkpoint._format.index import Entry, write_index
from reference_runtime.checkpoint._stores.connect import connect
from reference_runtime.checkpoint._stores.storage import (
    DEFAULT_TIMEOUT,
    Location,
    Options,
    Storage,
    absolute,
    afresh,
    reporting,
)
from reference_runtime.checkpoint._writing.drafts import Draft, Shard
from reference_runtime.checkpoint._writing.locking import FolderLock

logger = logging.getLogger("reference_runtime.checkpoint")


def begin(
    url: Location,
    shards: int | None,
    storage_options: Options = None,
    *,
    update_state: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Draft:
    """Makes the folder, and refuses early what `publish` would refuse late."""
    if shards is not None:
        shards = options.count("shards", shards, 1, naming.MAX_SHARDS)
    options.switch("update_state", update_state)
    url = absolute(url)
    storage, prefix = connect(url, storage_options, timeout)
    shown = storage.describe(prefix)
    draft = Draft(url, naming.new_stage(prefix), shards, update_state, timeout)
    with reporting(f"cannot write {shown}"):
        if url.endswith("/") or storage.is_origin(prefix) or storage.is_folder(prefix):
            raise InvalidArgumentError(f"{shown} is a folder: give a prefix in it, such as {shown}/ckpt-1")
        if (bare := naming.unstaged(naming.prefix_of(prefix))) != prefix:
            raise InvalidArgumentError(f"{shown} names a part of a checkpoint: give {storage.describe(bare)}")
        if update_state and storage.is_folder(draft.state_file):
            raise FailedPreconditionError(
                f"{storage.describe(draft.state_file)} is a folder, so there can be no state file: "
                "pass update_state=False"
            )
        afresh(lambda: _state_to_update(storage, draft))
        storage.make_folder(posixpath.dirname(prefix))
        storage.put_unsynced(draft.stage + naming.BEGUN, b"0")
    return draft


def publish(draft: Draft, shards: Sequence[Shard], storage_options: Options = None) -> str:
    """Puts the checkpoint in its place, and returns its prefix. After a failure, begin again."""
    index = write_index(len(shards), _merge(draft, shards))
    storage, _ = connect(draft.url, storage_options, draft.timeout)
    publication = _Publication(storage, draft, shards, index)
    try:
        with reporting(f"cannot write {storage.describe(draft.prefix)}"):
            publication.lock.run(publication.attempt)
    except BaseException:
        if not publication.indexed:
            abandon(draft, storage_options)
        raise
    return storage.describe(draft.prefix)


def abandon(draft: Draft, storage_options: Options = None) -> None:
    """Removes the draft's files, unless `publish` got so far that they may be the only whole copy."""
    storage, _ = connect(draft.url, storage_options, draft.timeout)
    with contextlib.suppress(OSError):
        if storage.open_if_any(draft.stage + naming.INDEX) is None:
            paths = _paths_of(draft.prefix, storage.names(posixpath.dirname(draft.prefix)))
            _remove(storage, draft, [path for path in paths if path.startswith(f"{draft.stage}.")])


class _Publication:
    def __init__(self, storage: Storage, draft: Draft, shards: Sequence[Shard], index: bytes) -> None:
        self.lock = FolderLock(storage, draft.stage, draft.timeout)
        self.indexed = False
        """Whether the stage may have an index of its own."""
        self._storage = storage
        self._draft = draft
        self._index = index
        self._sizes = [shard.size for shard in sorted(shards, key=lambda shard: shard.number)]
        self._data = [draft.shard_file(number) for number in range(len(shards))]

    def attempt(self) -> None:
        """Under the lock. It can be repeated from any point, whatever other writers have done since."""
        storage, draft, lock = self._storage, self._draft, self.lock
        stage, prefix = draft.stage, draft.prefix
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
        _remove(storage, draft, [p for p in unused - own if naming.stage_id(p) not in lock.kept_stages])
        lock.check()
        _remove(storage, draft, own.union([*self._data, stage + naming.INDEX] if self.indexed else []))

    def _check_written(self, number: int) -> None:
        storage, path, size = self._storage, self._data[number], self._sizes[number]
        file = storage.open_if_any(path)
        if file is None and storage.open_if_any(self._draft.stage + naming.BEGUN) is None:
            raise AbortedError(
                f"cannot write {storage.describe(self._draft.prefix)}: another writer has replaced it "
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
        if (recorded := _state_to_update(self._storage, self._draft)) is not None:
            self._put(self._draft.state_file, state.render(recorded.with_latest(posixpath.basename(prefix))))

    def _put(self, path: str, data: bytes) -> None:
        self.lock.check()
        self._storage.put(path, data, f"{self._draft.stage}.tmp")


def _merge(draft: Draft, shards: Sequence[Shard]) -> dict[str, Entry]:
    numbers, count = sorted(shard.number for shard in shards), draft.shards or max(len(shards), 1)
    if numbers != list(range(count)) or any(shard.stage != draft.stage for shard in shards):
        raise InvalidArgumentError(f"expected this draft's shards 0 to {count - 1}, once each; got {numbers}")
    entries: dict[str, Entry] = {}
    for shard in shards:
        if twice := entries.keys() & shard.entries.keys():
            raise InvalidArgumentError(f"tensor {min(twice)!r} is in more than one shard")
        entries |= shard.entries
    return entries


def _state_to_update(storage: Storage, draft: Draft) -> state.State | None:
    """Even without `update_state`, a state file that depends on this checkpoint has to follow it."""
    if draft.update_state:
        return state.load(storage, draft.state_file) or state.State()
    with contextlib.suppress(Error):
        recorded = state.load(storage, draft.state_file)
        if recorded and state.refers_to(recorded.latest, posixpath.basename(draft.prefix)):
            return recorded
    return None


def _paths_of(prefix: str, files: list[str]) -> set[str]:
    """The data and staged files of the prefix, among the files of its folder."""
    folder, name = posixpath.split(prefix)
    return {posixpath.join(folder, file) for file in files if naming.is_data_or_staged(file, name)}


def _remove(storage: Storage, draft: Draft, paths: Collection[str]) -> None:
    """Data goes last. Failing does no harm."""
    first = {path for path in paths if path.endswith((naming.INDEX, naming.BEGUN))}
    try:
        storage.map(storage.remove, sorted(first))
        storage.map(storage.remove, sorted(set(paths) - first))
    except OSError as error:
        logger.warning("Unused files were left beside %s: %s", storage.describe(draft.prefix), error)
