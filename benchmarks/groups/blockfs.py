"""blockfs against the caches of fsspec and gcsfs

The [bundled GCS server](filesystem-authors/gcs-server.md) runs in a process of its own,
and waits 20 ms before each answer.
There is no TLS and no limit on bandwidth, which favours the caches that download a whole file. Every turn has
a new filesystem with its defaults and an empty cache, and what it reads is compared with the object.

The peers are gcsfs's plain class with each `cache_type` (its default is `adaptive`, the prefetcher), and the
three caches on disk, such as `simplecache::`. Each has one turn, and the fastest three go on to the rounds.
A peer that makes a request for nearly every read does a part of the work, and its figures are scaled up.
"""

import io
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Any

import numpy as np

from benchmarks import Bench, Measurement, Side, Trial, faster, installed, row
from benchmarks.groups._bucket import MIB, noise, slow_bucket
from benchmarks.groups._caches import OURS, Turn, race, side, sides
from tensorproof.gcs import GCSFS_ENVIRONMENT

ENVIRONMENT = GCSFS_ENVIRONMENT

PAGE = 4 * 2**10
CHUNK = 64 * 2**10


def _scan(fs: Any, path: str, data: bytes, size: int) -> int:
    """Read `size` bytes in chunks, and return how many of them were right."""
    right = 0
    with fs.open(path, "rb") as file:
        for offset in range(0, size, CHUNK):
            chunk = file.read(CHUNK)
            right += len(chunk) * data.startswith(chunk, offset)
    return right


def _pages(file: Any, offsets: list[int]) -> list[bytes]:
    pages = []
    for offset in offsets:
        file.seek(offset)
        pages.append(file.read(PAGE))
    return pages


@row(faster(1.5))
def sequential(bench: Bench) -> Measurement:
    """128 MiB in sequence, in reads of 64 KiB.

    "The server alone" sends the object to a bare socket that keeps nothing: no reader could be faster.
    Runs give 1.2x to 1.7x, so the target is met in some and missed in others.
    """
    data = noise(128 * MIB)

    def work(turn: Turn) -> None:
        size = len(data) // 64 if turn.cache == "none" else len(data)
        with turn.timed(size / len(data)):
            right = _scan(turn.fs, path, data, size)
        turn.trial.check(right, size)

    def drain(trial: Trial) -> None:
        with trial.timed():
            length = bucket.drain(path)
        trial.check(length, len(data))

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        return race(bench, sides(bucket, work), beside=[Side("the server alone", drain)], rounds=5)


@row(faster(1))
def random(bench: Bench) -> Measurement:
    """2,000 random 4 KiB reads over 32 MiB, from cold.

    The best peers download the whole file at the first read. blockfs waits until the reads have proved dense.
    """
    data = noise(32 * MIB)
    offsets = Random(0).choices(range(0, len(data), PAGE), k=2000)

    def work(turn: Turn) -> None:
        wanted = offsets[:20] if turn.cache in ("adaptive", "none", "readahead", "bytes") else offsets
        with turn.timed(len(wanted) / len(offsets)), turn.fs.open(path, "rb") as file:
            pages = _pages(file, wanted)
        turn.trial.check(pages, [data[offset : offset + PAGE] for offset in wanted])

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        return race(bench, sides(bucket, work), rounds=9)


@row(faster(2))
def threads(bench: Bench) -> Measurement:
    """8 threads reading the same 32 MiB."""
    data = noise(32 * MIB)

    def work(turn: Turn) -> None:
        size = len(data) // 16 if turn.cache == "none" else len(data)
        with turn.timed(size / len(data)), ThreadPoolExecutor(8) as pool:
            scans = [pool.submit(_scan, turn.fs, path, data, size) for _ in range(8)]
        turn.trial.check([scan.exception() or scan.result() for scan in scans], [size] * 8)

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        found = race(bench, sides(bucket, work), rounds=5)
    return found.provided("each byte fetched once", found.ours.facts["MiB fetched"] == len(data) / MIB)


@row(faster(1.1))
def footer(bench: Bench) -> Measurement:
    """Reopening to read a 64 KiB footer, with freshness checked.

    The caches on disk get `check_files=True`. `simplecache::` ignores that, and so is left out.
    """
    data, opens = noise(32 * MIB), 5

    def read(fs: Any) -> bytes:
        with fs.open(path, "rb") as file:
            file.seek(-CHUNK, io.SEEK_END)
            return bytes(file.read())

    def work(turn: Turn) -> None:
        read(turn.fs)
        with turn.timed(opens):
            footers = [read(turn.fs) for _ in range(opens)]
        turn.trial.check(footers, [data[-CHUNK:]] * opens)

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        found = race(bench, sides(bucket, work, without=["simplecache::"], check_files=True), rounds=3)
    return found.provided("one request an open", found.ours.facts["requests"] == 1)


@row(faster(1))
def hot(bench: Bench) -> Measurement:
    """A hot 4 KiB read, with its seek."""
    data = noise(8 * MIB)
    offsets = Random(0).choices(range(0, MIB, PAGE), k=1000)

    def work(turn: Turn) -> None:
        wanted = offsets[:2] if turn.cache in ("adaptive", "none") else offsets
        with turn.fs.open(path, "rb") as file:
            file.read(MIB)
            for _ in range(10):
                with turn.trial.timed(len(wanted)):
                    for offset in wanted:
                        file.seek(offset)
                        file.read(PAGE)
            turn.trial.check(_pages(file, wanted), [data[offset : offset + PAGE] for offset in wanted])

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        return race(bench, sides(bucket, work), rounds=9)


@row(faster(20), needs=[installed("h5py")])
def hdf5(bench: Bench) -> Measurement:
    """The mean of each of 200 small datasets in an HDF5 file, through h5py, against gcsfs as it comes."""
    import h5py

    values = np.random.default_rng(0).random((200, 64, 256))
    with h5py.File(stream := io.BytesIO(), "w") as made:
        for number, array in enumerate(values):
            made.create_dataset(f"group{number % 10}/data{number}", data=array, chunks=(16, 64))

    def work(turn: Turn) -> None:
        count = len(values) if turn.cache == OURS else 20
        with turn.timed(count / len(values)), turn.fs.open(path, "rb") as file, h5py.File(file) as opened:
            means = [opened[f"group{number % 10}/data{number}"][:].mean() for number in range(count)]
        turn.trial.check(means, [array.mean() for array in values[:count]])

    with slow_bucket() as bucket:
        path = bucket.put("f.h5", stream.getvalue())
        return bench.compare(side(bucket, OURS, work), side(bucket, "adaptive", work), rounds=3)
