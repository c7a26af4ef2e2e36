"""blockfs against the store that it wraps

These are everyday jobs through the real libraries, on the same slow server. The peer is gcsfs as it comes,
unless the row names another. "No slower" is 0.9x, which allows a tenth for noise. The rows on S3 use
SeaweedFS behind a proxy that adds the 20 ms, and the proxy shares the two cores with both.
"""

import asyncio
import io
import json
import logging
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

import fsspec
import numpy as np

from benchmarks import Bench, Measurement, Side, Trial, at_most, faster, installed, row
from benchmarks.groups._bucket import MIB, Bucket, Counted, noise, slow_bucket
from benchmarks.groups._caches import OURS, Turn, Work
from benchmarks.groups._s3 import BUCKET, seaweedfs, slow_s3
from tensorproof.gcs import GCSFS_ENVIRONMENT

ENVIRONMENT = GCSFS_ENVIRONMENT

# The peers leave tasks and sessions open, and asyncio reports each one.
logging.getLogger("asyncio").disabled = True

KIB = 2**10
NO_SLOWER = faster(0.9)
CHUNKS = 500
COLUMNS = ["c3", "c11"]
LARGE = 200 * MIB


def _side(name: str, server: Counted, make: Callable[[], Any], work: Work) -> Side:
    return Side(name, lambda trial: work(Turn(name, make(), trial, server)))


def _ours(bucket: Bucket, work: Work, *, asynchronous: bool = False, **options: Any) -> Side:
    name = OURS + "".join(f", `{option}={value}`" for option, value in options.items())
    given = {**bucket.storage_options, "asynchronous": asynchronous, "skip_instance_cache": True}
    return _side(name, bucket, lambda: fsspec.filesystem("blockfs+gs", blockfs=options, **given), work)


def _against_gcsfs(
    bench: Bench,
    bucket: Bucket,
    work: Work,
    *,
    asynchronous: bool = False,
    trusting: bool = False,
    rounds: int = 5,
) -> Measurement:
    ours = partial(_ours, bucket, work, asynchronous=asynchronous)
    peer = _side("gcsfs", bucket, lambda: bucket.gcsfs(asynchronous=asynchronous), work)
    return bench.compare(ours(), peer, beside=[ours(version_ttl=600)] * trusting, rounds=rounds)


def _small_files(bucket: Bucket, count: int) -> dict[str, bytes]:
    files = {f"bucket/files/{number}": noise(16 * KIB, number) for number in range(count)}
    bucket.gcsfs().pipe(files)
    return files


# zarr


@cache
def _values() -> Any:
    return np.random.default_rng(0).random((CHUNKS, 2 * KIB))


def _write_zarr(url: str, options: dict[str, Any]) -> None:
    import zarr

    zarr.create_array(url, data=_values(), chunks=(1, 2 * KIB), compressors=None, storage_options=options)


def _read_zarr(store: Callable[[Any], Any], *, warm: bool = False) -> Work:
    import zarr

    def work(turn: Turn) -> None:
        array = zarr.open_array(store(turn.fs), mode="r", zarr_format=3)
        if warm:
            array[:]
        with turn.timed():
            values = array[:]
        turn.trial.check(values, _values())

    return work


def _zarr_on_gcs(bench: Bench, *, warm: bool) -> Measurement:
    from zarr.storage import FsspecStore

    with slow_bucket() as bucket:
        _write_zarr("gs://bucket/z", bucket.storage_options)
        work = _read_zarr(lambda fs: FsspecStore(fs, read_only=True, path="bucket/z"), warm=warm)
        return _against_gcsfs(bench, bucket, work, asynchronous=True, trusting=warm, rounds=3)


@row(NO_SLOWER, needs=[installed("zarr")])
def zarr_cold(bench: Bench) -> Measurement:
    """zarr, 500 chunks of 16 KiB, cold.

    Runs give 0.85x to 0.91x, so the target is met in some and missed in others.
    """
    found = _zarr_on_gcs(bench, warm=False)
    return found.provided("one request a chunk", found.ours.facts["requests"] == CHUNKS)


@row(NO_SLOWER, needs=[installed("zarr")])
def zarr_warm(bench: Bench) -> Measurement:
    """The same, warm."""
    found = _zarr_on_gcs(bench, warm=True)
    found = found.provided("no bytes", not found.ours.facts["MiB fetched"])
    return found.provided("no requests with `version_ttl`", not found.sides[-1].facts["requests"])


@row(NO_SLOWER, needs=[*map(installed, ["zarr", "s3fs", "obstore", "tensorstore"]), seaweedfs])
def zarr_on_s3(bench: Bench) -> Measurement:
    """The same array on S3, cold, against obstore.

    botocore's work for each request is most of our time. tensorstore has its own zarr and its own
    client, both in C++, and shows the limit.
    """
    import tensorstore
    from obstore.store import S3Store
    from zarr.storage import FsspecStore, ObjectStore

    def through_tensorstore(turn: Turn) -> None:
        place = {
            "driver": "s3",
            "bucket": BUCKET,
            "path": "z/",
            "endpoint": s3.url,
            "aws_region": "us-east-1",
        }
        array = tensorstore.open({"driver": "zarr3", "kvstore": place}).result()
        with turn.timed():
            values = array.read().result()
        turn.trial.check(values, _values())

    def through_fsspec(name: str, protocol: str) -> Side:
        make = partial(
            fsspec.filesystem, protocol, endpoint_url=s3.url, asynchronous=True, skip_instance_cache=True
        )
        return _side(
            name, s3, make, _read_zarr(lambda fs: FsspecStore(fs, read_only=True, path=f"{BUCKET}/z"))
        )

    _write_zarr(f"s3://{BUCKET}/z", {})
    with slow_s3() as s3:
        make = partial(S3Store, BUCKET, prefix="z", endpoint=s3.url, client_options={"allow_http": True})
        peer = _side("obstore", s3, make, _read_zarr(partial(ObjectStore, read_only=True)))
        beside = [through_fsspec("s3fs", "s3"), _side("tensorstore", s3, dict, through_tensorstore)]
        return bench.compare(through_fsspec(OURS, "blockfs+s3"), peer, beside=beside, rounds=3)


# Small files


def _at_once(bench: Bench, read: Callable[[Any, list[str]], Any], *, asynchronous: bool) -> Measurement:
    def work(turn: Turn) -> None:
        with turn.timed():
            found = read(turn.fs, list(files))
        turn.trial.check(found, files)

    with slow_bucket() as bucket:
        files = _small_files(bucket, 500)
        found = _against_gcsfs(bench, bucket, work, asynchronous=asynchronous, rounds=7)
    return found.provided("one request each", found.ours.facts["requests"] == len(files))


@row(NO_SLOWER)
def gets_from_asyncio(bench: Bench) -> Measurement:
    """500 small gets at once, from asyncio.

    Here the processor is the limit. A get costs blockfs about 0.75 ms of it, and gcsfs 0.5 ms.
    """

    async def read(fs: Any, paths: list[str]) -> dict[str, bytes]:
        return dict(zip(paths, await asyncio.gather(*map(fs._cat_file, paths)), strict=True))

    with asyncio.Runner() as runner:
        return _at_once(bench, lambda fs, paths: runner.run(read(fs, paths)), asynchronous=True)


@row(NO_SLOWER)
def gets_by_cat(bench: Bench) -> Measurement:
    """The same, from `fs.cat`."""
    return _at_once(bench, lambda fs, paths: fs.cat(paths), asynchronous=False)


@row(NO_SLOWER)
def small_files(bench: Bench) -> Measurement:
    """Opening and reading 1,000 small files on 8 threads, against gcsfs's `cat_file`."""

    def work(turn: Turn) -> None:
        def read(path: str) -> Any:
            with turn.fs.open(path) as file:
                return file.read()

        with turn.timed(), ThreadPoolExecutor(8) as pool:
            found = list(pool.map(read if turn.cache == OURS else turn.fs.cat_file, files))
        turn.trial.check(found, list(files.values()))

    with slow_bucket() as bucket:
        files = _small_files(bucket, 1000)
        found = _against_gcsfs(bench, bucket, work, rounds=3)
    return found.provided("one request each", found.ours.facts["requests"] == len(files))


@contextmanager
def _workers(
    count: int, url: str, options: dict[str, Any], threads: int
) -> Iterator[Callable[[list[str]], list[int]]]:
    """New processes that have done their imports. Gives a call that shares paths out among them."""
    script = Path(__file__).with_name("_epoch.py")
    command = [sys.executable, "-P", str(script), url, json.dumps(options), str(threads)]
    with ExitStack() as stack:
        started: list[Any] = []
        for _ in range(count):
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            started.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for each in started:
            each.stdout.readline()

        def read(paths: list[str]) -> list[int]:
            share = -(-len(paths) // count)
            for number, each in enumerate(started):
                print(*paths[number * share : (number + 1) * share], file=each.stdin, flush=True)
            return [checksum for each in started for checksum in json.loads(each.stdout.readline())]

        yield read


@row(NO_SLOWER)
def second_epoch(bench: Bench) -> Measurement:
    """Their second epoch, shuffled, in two new processes, with `cache_dir` and `version_ttl`.

    The peer is `simplecache::`, which only opens a local file. blockfs checks the bytes, and reads the disk
    on another thread, so that the wait has a deadline. The time to start the processes is left out.
    """

    def side(name: str, url: str, options: dict[str, Any], threads: int = 1) -> Side:
        def run(trial: Trial) -> None:
            paths = Random(0).sample(list(files), len(files))
            with _workers(2, url, options, threads) as read, Turn(name, None, trial, bucket).timed():
                found = read(paths)
            trial.check(found, [zlib.crc32(files[path]) for path in paths])

        with _workers(1, url, options, 32) as first_epoch:
            first_epoch(list(files))
        return Side(name, run)

    with slow_bucket() as bucket, tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        files, gs = _small_files(bucket, 1000), bucket.storage_options
        found = bench.compare(
            side(OURS, "blockfs+gs://", {**gs, "blockfs": {"cache_dir": folder, "version_ttl": 600}}),
            side(
                "`simplecache::`", "simplecache::gs://", {"gs": gs, "simplecache": {"cache_storage": folder}}
            ),
            beside=[
                side(
                    "blockfs without `version_ttl`, on 8 threads each",
                    "blockfs+gs://",
                    {**gs, "blockfs": {"cache_dir": folder}},
                    8,
                )
            ],
            rounds=3,
        )
    found = found.provided("no requests", not found.ours.facts["requests"])
    return found.provided("no bytes without `version_ttl`", not found.sides[-1].facts["MiB fetched"])


@row(NO_SLOWER)
def sizes(bench: Bench) -> Measurement:
    """`sizes` of 100 paths."""

    def work(turn: Turn) -> None:
        with turn.timed():
            found = turn.fs.sizes(list(files))
        turn.trial.check(found, [16 * KIB] * len(files))

    with slow_bucket() as bucket:
        files = _small_files(bucket, 100)
        return _against_gcsfs(bench, bucket, work, rounds=7)


# Parquet


def _parquet(bench: Bench, read: Callable[[Any], Any], *, warm: bool) -> Measurement:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def work(turn: Turn) -> None:
        if warm:
            read(turn.fs)
        with turn.timed():
            frame = read(turn.fs)
        turn.trial.check(frame.to_numpy(), np.tile(table.select(COLUMNS).to_pandas().to_numpy(), (16, 1)))

    values = np.random.default_rng(0).random((20, 50_000))
    table = pa.table({f"c{number}": column for number, column in enumerate(values)})
    pq.write_table(table, stream := io.BytesIO(), use_dictionary=False)
    with slow_bucket() as bucket:
        for number in range(16):
            bucket.put(f"t/{number:02}.parquet", stream.getvalue())
        found = _against_gcsfs(bench, bucket, work, trusting=True, rounds=3)
    ratio = found.ours.facts["MiB fetched"] / found.peer.facts["MiB fetched"]
    return (
        found.provided("no bytes", not ratio)
        if warm
        else found.provided("at most 1.5x the bytes", ratio <= 1.5)
    )


def _by_pandas(fs: Any) -> Any:
    import pandas as pd

    return pd.read_parquet("bucket/t", filesystem=fs, columns=COLUMNS)


def _by_pyarrow(fs: Any) -> Any:
    import pyarrow.dataset

    return pyarrow.dataset.dataset("bucket/t", filesystem=fs).to_table(COLUMNS).to_pandas()


def _by_dask(fs: Any) -> Any:
    import dask.dataframe

    return dask.dataframe.read_parquet("bucket/t", filesystem=fs, columns=COLUMNS).compute()


@row(NO_SLOWER, needs=[installed("pandas")])
def pandas_cold(bench: Bench) -> Measurement:
    """2 of 20 Parquet columns in 16 files, in pandas, cold.

    pyarrow calls `isfile` and `open` on each file in turn. gcsfs answers both from its last listing, and so
    may miss an overwrite. blockfs asks the store, which is 32 round trips, unless `version_ttl` is set.
    """
    return _parquet(bench, _by_pandas, warm=False)


@row(faster(2), needs=[installed("pandas")])
def pandas_warm(bench: Bench) -> Measurement:
    """The same in pandas, warm."""
    return _parquet(bench, _by_pandas, warm=True)


@row(NO_SLOWER, needs=[installed("pyarrow")])
def pyarrow_cold(bench: Bench) -> Measurement:
    """The same in pyarrow, cold."""
    return _parquet(bench, _by_pyarrow, warm=False)


@row(faster(2), needs=[installed("pyarrow")])
def pyarrow_warm(bench: Bench) -> Measurement:
    """The same in pyarrow, warm."""
    return _parquet(bench, _by_pyarrow, warm=True)


@row(NO_SLOWER, needs=[installed("dask")])
def dask_cold(bench: Bench) -> Measurement:
    """The same in dask, cold."""
    return _parquet(bench, _by_dask, warm=False)


@row(faster(2), needs=[installed("dask")])
def dask_warm(bench: Bench) -> Measurement:
    """The same in dask, warm."""
    return _parquet(bench, _by_dask, warm=True)


# Large files


@row(NO_SLOWER)
def get_file(bench: Bench) -> Measurement:
    """`get_file` of 200 MiB."""
    data = noise(LARGE)

    def work(turn: Turn) -> None:
        with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
            with turn.timed():
                turn.fs.get_file(path, f"{folder}/f")
            turn.trial.check(Path(folder, "f").read_bytes(), data)

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        return _against_gcsfs(bench, bucket, work)


def _write(path: str, read_back: Callable[[str], Any]) -> Work:
    data = memoryview(noise(LARGE))

    def work(turn: Turn) -> None:
        with turn.timed(), turn.fs.open(path, "wb") as file:
            for start in range(0, LARGE, MIB):
                file.write(data[start : start + MIB])
        turn.trial.check(read_back(path), data.obj)

    return work


@row(NO_SLOWER)
def write(bench: Bench) -> Measurement:
    """Writing 200 MiB, in pieces of 1 MiB."""
    with slow_bucket() as bucket:
        return _against_gcsfs(bench, bucket, _write("bucket/f", bucket.gcsfs().cat_file), rounds=3)


@row(NO_SLOWER, needs=[installed("s3fs"), seaweedfs])
def write_on_s3(bench: Bench) -> Measurement:
    """The same on S3, against s3fs."""
    work = _write(f"{BUCKET}/f", fsspec.filesystem("s3", use_listings_cache=False).cat_file)
    with slow_s3() as s3:
        make = partial(fsspec.filesystem, endpoint_url=s3.url, skip_instance_cache=True)
        ours, peer = (
            _side(name, s3, partial(make, kind), work)
            for name, kind in [(OURS, "blockfs+s3"), ("s3fs", "s3")]
        )
        return bench.compare(ours, peer, rounds=3)


def _kibibytes_moved(
    bench: Bench, server: Counted, call: Callable[[], object], check: Callable[[Trial], None]
) -> Measurement:
    def measure(trial: Trial) -> float:
        server.traffic()
        call()
        traffic = server.traffic()
        trial.note("requests", traffic.requests)
        check(trial)
        return (traffic.bytes_fetched + traffic.bytes_stored) / KIB

    return bench.bound(measure, rounds=1)


@row(at_most(128, "KiB"))
def hundred_bytes(bench: Bench) -> Measurement:
    """Traffic for 100 bytes from the middle of 64 MiB, by `open`, `seek` and `read`."""
    data, start, found = noise(64 * MIB), 33_333_333, list[bytes]()

    def read() -> None:
        with fsspec.open(f"blockfs+gs://{path}", **bucket.storage_options) as file:
            file.seek(start)
            found.append(file.read(100))

    with slow_bucket() as bucket:
        path = bucket.put("f", data)
        return _kibibytes_moved(
            bench, bucket, read, lambda trial: trial.check(found, [data[start : start + 100]])
        )


def _append(bench: Bench, server: Counted, fs: Any, direct: Any, path: str) -> Measurement:
    def append() -> None:
        with fs.open(path, "ab") as file:
            file.write(b"nine more")

    direct.pipe_file(path, data := noise(LARGE))
    return _kibibytes_moved(
        bench, server, append, lambda trial: trial.check(direct.cat_file(path), data + b"nine more")
    )


@row(at_most(16, "KiB"))
def append(bench: Bench) -> Measurement:
    """Traffic for appending 9 bytes to 200 MiB."""
    with slow_bucket() as bucket:
        fs = fsspec.filesystem("blockfs+gs", **bucket.storage_options)
        return _append(bench, bucket, fs, bucket.gcsfs(), "bucket/f")


@row(at_most(16, "KiB"), needs=[installed("s3fs"), seaweedfs])
def append_on_s3(bench: Bench) -> Measurement:
    """The same on S3."""
    with slow_s3() as s3:
        fs = fsspec.filesystem("blockfs+s3", endpoint_url=s3.url)
        return _append(bench, s3, fs, fsspec.filesystem("s3", use_listings_cache=False), f"{BUCKET}/f")


# A small budget


def _fetched_again(bench: Bench, before: list[str], again: list[str], files: dict[str, int]) -> Measurement:
    def read(fs: Any, name: str) -> bytes:
        with fs.open(f"bucket/{name}") as file:
            return b"".join(iter(partial(file.read, 64 * KIB), b""))

    def measure(trial: Trial) -> float:
        fs = fsspec.filesystem("blockfs", fs=bucket.gcsfs(), max_bytes="36MiB", skip_instance_cache=True)
        for name in before:
            read(fs, name)
        bucket.traffic()
        trial.check([read(fs, name) for name in again], [noise(files[name]) for name in again])
        return 100 * bucket.traffic().bytes_fetched / sum(files[name] for name in again)

    with slow_bucket() as bucket:
        for name, size in files.items():
            bucket.put(name, noise(size))
        return bench.bound(measure, rounds=1)


@row(at_most(50, "%"))
def loop(bench: Bench) -> Measurement:
    """Share fetched again, in later passes over 40 MiB with a budget of 36 MiB."""
    return _fetched_again(bench, ["f"], ["f"] * 3, {"f": 40 * MIB})


@row(at_most(0, "%"))
def scan(bench: Bench) -> Measurement:
    """Share of 8 hot files of 1 MiB fetched again, after a scan of 200 MiB with the same budget.

    An earlier scan has filled the cache before the hot files come.
    """
    hot = [f"hot{number}" for number in range(8)]
    files = {"earlier": 64 * MIB, "large": LARGE, **dict.fromkeys(hot, MIB)}
    return _fetched_again(bench, ["earlier", *hot, *hot, "large"], hot, files)
