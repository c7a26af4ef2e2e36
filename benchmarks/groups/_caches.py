"""blockfs and its peers, each as it comes, and a turn of one of them at a piece of work."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from benchmarks import Bench, Measurement, Side, Trial
from benchmarks.groups._bucket import MIB, Bucket, Counted

OURS = "blockfs"
# gcsfs's default is `adaptive`. Left out are `first` and `parts`, which keep only ranges that are known
# beforehand, and `readahead_chunked`, which works only in zonal buckets.
IN_A_HANDLE = ("adaptive", "none", "readahead", "bytes", "blockcache", "background", "mmap", "all")
ON_DISK = ("blockcache::", "filecache::", "simplecache::")

_FINALISTS = 3


@dataclass(frozen=True)
class Turn:
    """A new filesystem with an empty cache. `cache` is its name."""

    cache: str
    fs: Any
    trial: Trial
    bucket: Counted

    @contextmanager
    def timed(self, units: float = 1) -> Iterator[None]:
        """As `Trial.timed`, and notes the traffic of a unit."""
        self.bucket.traffic()
        with self.trial.timed(units):
            yield
        traffic = self.bucket.traffic()
        self.trial.note("requests", traffic.requests / units)
        self.trial.note("MiB fetched", traffic.bytes_fetched / MIB / units)


Work = Callable[[Turn], None]


def side(bucket: Bucket, cache: str, work: Work, **options: Any) -> Side:
    """`work` on one cache. Those on disk race when threads share them, so their wrong turns are counted."""

    def run(trial: Trial) -> None:
        gc.collect()  # The last turn's cache.
        with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
            work(Turn(cache, _filesystem(bucket, cache, folder, options), trial, bucket))

    return Side(cache if cache == OURS else f"`{cache}`", run, unreliable=cache in ON_DISK)


def sides(bucket: Bucket, work: Work, *, without: Sequence[str] = (), **disk_options: Any) -> list[Side]:
    """`work` on blockfs, and then on each peer."""
    caches = [cache for cache in (OURS, *IN_A_HANDLE, *ON_DISK) if cache not in without]
    return [side(bucket, cache, work, **(disk_options if cache in ON_DISK else {})) for cache in caches]


def race(bench: Bench, field: Sequence[Side], *, beside: Sequence[Side] = (), rounds: int) -> Measurement:
    """The first side against the best of the others. Each has one turn, and the fastest few go on."""
    ours, *peers = field
    ranked = bench.compare(ours, *peers, rounds=1).sides[1:]
    names = {timing.name for timing in ranked[:_FINALISTS]}
    final = bench.compare(ours, *(peer for peer in peers if peer.name in names), beside=beside, rounds=rounds)
    return msgspec.structs.replace(final, sides=[*final.sides, *ranked[_FINALISTS:]])


def _filesystem(bucket: Bucket, cache: str, folder: str, options: dict[str, Any]) -> Any:
    import fsspec

    if cache in IN_A_HANDLE:
        return bucket.gcsfs(cache_type=cache)
    if cache in ON_DISK:
        options = {"cache_storage": folder, **options}
    return fsspec.filesystem(cache.rstrip(":"), fs=bucket.gcsfs(), skip_instance_cache=True, **options)
