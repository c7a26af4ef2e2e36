"""Writing a whole checkpoint from one process."""

import math
from numbers import Real

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime.checkpoint._stores.storage import DEFAULT_TIMEOUT, Location, Options
from reference_runtime.checkpoint._writing import staging
from reference_runtime.checkpoint._writing.shard_files import Tensors, write_shards


def write(
    url: Location,
    tensors: Tensors,
    storage_options: Options = None,
    *,
    shards: int | None = None,
    max_shard_bytes: float | None = None,
    update_state: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> str:
    """Writes or replaces the checkpoint with the prefix `url`, one tensor at a time. Returns the prefix.

    - `tensors`: a mapping from names to arrays, or any iterable of such pairs.
    - `shards`: the number of data files, by default one. Each tensor goes to the one that is smallest so far.
    - `max_shard_bytes`: instead, start another data file before this size is passed. No tensor is split.
    - `update_state`: whether the folder's state file is to name this checkpoint as the latest.
    - `timeout`: the longest wait, in seconds, for any one step on a remote store.
    """
    if max_shard_bytes is None:
        shards = 1 if shards is None else shards
    elif shards is not None:
        raise InvalidArgumentError("give shards or max_shard_bytes, but not both")
    elif isinstance(max_shard_bytes, bool) or not (
        isinstance(max_shard_bytes, Real) and max_shard_bytes >= 1
    ):
        raise InvalidArgumentError(f"max_shard_bytes must be a number, 1 or more, not {max_shard_bytes!r}")
    pending = staging.begin(url, shards, storage_options, update_state=update_state, timeout=timeout)
    try:
        numbers = range(pending.shards or 1)
        written = write_shards(pending, numbers, tensors, storage_options, max_shard_bytes or math.inf)
    except BaseException:
        staging.abandon(pending, storage_options)
        raise
    return staging.publish(pending, written, storage_options)
