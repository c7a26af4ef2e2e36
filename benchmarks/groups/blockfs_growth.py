"""blockfs at ten times the size

A cache is filled once, and then the same work is timed in the smaller and in the larger. A job is done at
both sizes, on the slow GCS server, and its cost is divided by its size.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import fsspec
import numpy as np

from benchmarks import Bench, Measurement, Side, Trial, at_most, flat, row
from benchmarks.groups._bucket import MIB, Bucket, slow_bucket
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


@row(flat())
def disk(bench: Bench) -> Measurement:
    """Files in a full disk cache: a miss that evicts in its turn, and a hit."""
    from blockfs import BlockFileSystem

    def side(count: int) -> Side:
        options: dict[str, Any] = {"cache_dir": f"{folder}/cache{count}", "max_disk_bytes": count * 2 * 4096}
        fs = BlockFileSystem(target_protocol="file", skip_instance_cache=True, **options)
        fs.cat(paths[:count])
        later = iter(paths[count:])

        def run(trial: Trial) -> None:
            chosen = list(islice(later, count // 5))  # Enough to meet two evictions.
            with trial.timed(len(chosen)):
                for _ in range(2):
                    found = fs.cat(chosen)
                    fs.invalidate_cache()
            trial.check(found, {path: path.encode() for path in chosen})

        return Side(f"{count:,} files", run)

    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        paths = [str(Path(folder, f"{number:05}")) for number in range(2 * max(SIZES))]
        for path in paths:
            Path(path).write_bytes(path.encode())
        return bench.growth(*map(side, SIZES), rounds=3)


def _job(
    bench: Bench, bucket: Bucket, sizes: dict[str, int], work: Callable[[Any, int, Trial], None]
) -> Measurement:
    def side(name: str) -> Side:
        options = {**bucket.storage_options, "skip_instance_cache": True}
        return Side(name, lambda trial: work(fsspec.filesystem("blockfs+gs", **options), sizes[name], trial))

    return bench.growth(*map(side, sizes), rounds=3)


@row(flat())
def gets(bench: Bench) -> Measurement:
    """Small gets, all at once: the time for one."""

    async def read(fs: Any, count: int) -> list[bytes]:
        return list(await asyncio.gather(*map(fs._cat_file, paths[:count])))

    def work(fs: Any, count: int, trial: Trial) -> None:
        with trial.timed(count):
            found = asyncio.run(read(fs, count))
        trial.check(found, [path.encode() for path in paths[:count]])

    with slow_bucket() as bucket:
        paths = [f"bucket/{number}" for number in range(5000)]
        bucket.gcsfs().pipe({path: path.encode() for path in paths})
        return _job(bench, bucket, {"500 files": 500, "5,000 files": 5000}, work)


@row(flat())
def transfers(bench: Bench) -> Measurement:
    """Writing a file and reading it back: the time for a MiB, and the memory that the write takes."""
    piece = np.random.default_rng(0).bytes(MIB)

    def work(fs: Any, count: int, trial: Trial) -> None:
        with trial.timed(count):
            tracemalloc.start()
            with fs.open("bucket/f", "wb") as file:
                for _ in range(count):
                    file.write(piece)
            trial.note("MiB at the peak", tracemalloc.get_traced_memory()[1] / MIB)
            tracemalloc.stop()
            with fs.open("bucket/f") as file:
                right = sum(file.read(MIB) == piece for _ in range(count))
        trial.check(right, count)

    with slow_bucket() as bucket:
        found = _job(bench, bucket, {"100 MiB": 100, "1,000 MiB": 1000}, work)
    peaks = [side.facts["MiB at the peak"] for side in found.sides]
    return found.provided("no more memory", peaks[0] <= 1.2 * peaks[1])


@row(at_most(100, "MiB"), needs=[_linux])
def scan_memory(bench: Bench) -> Measurement:
    """Peak resident memory beyond `max_bytes`, in a scan of 4 GiB.

    A new process reads 16 objects of 256 MiB from the GCS server, with the default `max_bytes` of 256 MiB.
    The figure is for the whole process, so it includes Python and gcsfs: the memory "before the scan".
    """
    import google_crc32c

    from blockfs._base.options import DEFAULT_MAX_BYTES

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
