"""blockfs at ten times the size

Each cache is filled once, and then the same work is timed in the smaller and in the larger.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np

from benchmarks import Bench, Measurement, Side, Trial, at_most, flat, row
from benchmarks.groups._bucket import MIB, slow_bucket
from tensorproof.gcs import GCSFS_ENVIRONMENT

ENVIRONMENT = GCSFS_ENVIRONMENT

SIZES = (1_000, 10_000)
STEPS = 200


def _linux() -> str | None:
    return None if sys.platform == "linux" else "it reads Linux's count of resident memory"


@row(flat())
def blocks(bench: Bench) -> Measurement:
    """Blocks in a full cache: a hit, and a miss that evicts."""
    from blockfs import BlockCache

    block_size = 1024

    def fetch(key: str, offset: int, size: int) -> bytes:
        return offset.to_bytes(size)

    def side(count: int) -> Side:
        end = count * block_size
        cache = BlockCache(fetch, block_size=block_size, max_bytes=end)
        cache.read("f", 0, end)

        def run(trial: Trial) -> None:
            nonlocal end
            offsets = []
            for back in Random(0).choices(range(1, count // 2), k=STEPS):
                offsets += [end - back * block_size, end]
                end += block_size
            evictions = cache.stats().evictions
            with trial.timed(STEPS):
                found = [cache.read("f", offset, block_size) for offset in offsets]
            trial.check(found, [fetch("f", offset, block_size) for offset in offsets])
            trial.note("evicted", (cache.stats().evictions - evictions) / STEPS)

        return Side(f"{count:,} blocks", run)

    return bench.growth(*map(side, SIZES), rounds=21)


@row(flat())
def files(bench: Bench) -> Measurement:
    """Local files in the cache: invalidating one, a miss and a hit."""
    from blockfs import BlockFileSystem

    def side(count: int) -> Side:
        fs = BlockFileSystem(target_protocol="file", skip_instance_cache=True)
        for path in paths[:count]:
            fs.cat_file(path)
        chosen = Random(0).sample(paths[:count], STEPS)

        def run(trial: Trial) -> None:
            found = []
            with trial.timed(STEPS):
                for path in chosen:
                    fs.invalidate_cache(path)
                    found.append((fs.cat_file(path), fs.cat_file(path)))
            trial.check(found, [(path.encode(),) * 2 for path in chosen])
            trial.check(fs.cache_stats().bytes_cached, sum(len(path.encode()) for path in paths[:count]))

        return Side(f"{count:,} files", run)

    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        paths = [str(Path(folder, f"{number:05}")) for number in range(max(SIZES))]
        for path in paths:
            Path(path).write_bytes(path.encode())
        return bench.growth(*map(side, SIZES), rounds=9)


@row(at_most(100, "MiB"), needs=[_linux])
def scan_memory(bench: Bench) -> Measurement:
    """Peak resident memory beyond `max_bytes`, in a scan of 4 GiB.

    A new process reads 16 objects of 256 MiB from the GCS server, with the default `max_bytes` of 256 MiB.
    The figure is for the whole process, so it includes Python and gcsfs: the memory "before the scan".
    """
    import google_crc32c
    from blockfs._options import DEFAULT_MAX_BYTES

    data = np.random.default_rng(0).bytes(256 * MIB)

    def measure(trial: Trial) -> float:
        script = Path(__file__).with_name("_scan.py")
        command = [sys.executable, "-P", str(script), json.dumps(bucket.storage_options), *paths]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=200).stdout)
        trial.check(report["checksums"], [google_crc32c.value(data)] * len(paths))
        trial.note("MiB before the scan", report["before"] / 1024)
        trial.note("MiB at the peak", report["peak"] / 1024)
        return float(report["peak"] / 1024 - DEFAULT_MAX_BYTES / MIB)

    with slow_bucket() as bucket:
        original, gcs = bucket.put("f", data), bucket.gcsfs()
        paths = [f"{original}{number}" for number in range(16)]
        for path in paths:
            gcs.cp_file(original, path)  # On the server, copies share their bytes.
        return bench.bound(measure, rounds=1)
