"""blockfs's URLs in the libraries that people read data with."""

import contextlib
import gzip
import io
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import zarr

from tensorproof.gcs import Status

ROOT = "blockfs::gs://bkt"


@pytest.fixture
def frame():
    return pd.DataFrame({"n": np.arange(1000), "x": np.arange(1000) / 4, "part": np.arange(1000) % 2})


@pytest.fixture(params=["blockfs+gs://bkt", ROOT])
def root(request):
    return request.param


@pytest.fixture
def root_options(server, root, options):
    return options if root == ROOT else server.storage_options


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.parquet.gz", "t.feather", "t.pickle"])
def test_pandas_writes_and_reads_a_url(server, root, root_options, frame, downloads, name):
    kind = name.split(".")[1]
    index = {"index": False} if kind == "csv" else {}
    getattr(frame, f"to_{kind}")(f"{root}/{name}", storage_options=root_options, **index)

    for _ in range(2):
        found = getattr(pd, f"read_{kind}")(f"{root}/{name}", storage_options=root_options)
        pd.testing.assert_frame_equal(found, frame)
    assert downloads() == [(0, len(server.get("bkt", name)))]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar", "tar.gz"])
def test_pandas_compresses_by_the_name_or_else_is_refused(server, options, frame, tmp_path, suffix):
    name = f"t.csv.{suffix}"
    frame.to_csv(f"blockfs+gs://bkt/{name}", storage_options=server.storage_options, index=False)
    (tmp_path / name).write_bytes(stored := server.get("bkt", name))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), frame)
    pd.testing.assert_frame_equal(
        pd.read_csv(f"blockfs+gs://bkt/{name}", storage_options=server.storage_options), frame
    )

    for mode in "wa":
        with pytest.raises(ValueError, match=r"blockfs\+gs://"):
            frame.rename_axis("PK").to_csv(f"{ROOT}/{name}", storage_options=options, mode=mode)
    assert server.get("bkt", name) == stored


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar"])
def test_a_chained_url_takes_bytes_that_fit_the_name(options, frame, suffix):
    given = {"storage_options": options, "compression": {"gz": "gzip"}.get(suffix, suffix)}
    frame.to_csv(f"{ROOT}/t.{suffix}", index=False, **given)

    pd.testing.assert_frame_equal(pd.read_csv(f"{ROOT}/t.{suffix}", **given), frame)


@pytest.mark.parametrize(
    ("name", "encoding"), [("t.csv", "utf-8-sig"), ("t.csv", "utf-16"), ("t.gz", "utf-8")]
)
def test_pandas_appends(server, frame, name, encoding):
    url, given = f"blockfs+gs://bkt/{name}", {"storage_options": server.storage_options, "encoding": encoding}
    frame[:500].to_csv(url, index=False, **given)
    frame[500:].to_csv(url, index=False, mode="a", header=False, **given)

    pd.testing.assert_frame_equal(pd.read_csv(url, **given), frame)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zip"])
def test_a_pandas_export_that_fails_publishes_nothing(server, root, root_options, name):
    class Unprintable:
        def __str__(self):
            raise ZeroDivisionError

    broken = pd.DataFrame({"x": ["fine"] * 10 + [Unprintable()]})
    with pytest.raises(ZeroDivisionError):
        broken.to_csv(f"{root}/{name}", storage_options=root_options, chunksize=2)

    assert server.names("bkt") == []


def test_pandas_needs_no_options_if_fsspec_is_configured(server, root, frame, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gcs", server.storage_options)
    frame.to_parquet(f"{root}/t.parquet")

    pd.testing.assert_frame_equal(pd.read_parquet(f"{root}/t.parquet"), frame)


def test_pandas_reads_a_partitioned_dataset(root, root_options, frame):
    frame.to_parquet(f"{root}/t", partition_cols=["part"], storage_options=root_options)

    found = pd.read_parquet(f"{root}/t", storage_options=root_options, filters=[("part", "=", 1)])
    assert found["n"].tolist() == list(range(1, 1000, 2))


def test_pyarrow_fetches_only_the_columns_that_it_reads(server, connect, downloads):
    rng = np.random.default_rng(0)
    table = pa.table({f"c{number}": rng.random(20_000) for number in range(10)})
    fs = connect(block_size="16KiB")
    pq.write_table(table, "bkt/t.parquet", filesystem=fs)

    for _ in range(2):
        assert pq.read_table("bkt/t.parquet", columns=["c3"], filesystem=fs) == table.select(["c3"])
    assert sum(end - start for start, end in downloads()) < len(server.get("bkt", "t.parquet")) / 4


def test_pyarrow_takes_the_url_with_its_filesystem(options, frame):
    fs, _ = fsspec.url_to_fs(ROOT, **options)
    table = pa.Table.from_pandas(frame)
    pq.write_table(table, f"{ROOT}/t/0.parquet", filesystem=fs)

    assert pq.read_table(f"{ROOT}/t/0.parquet", filesystem=fs) == table
    assert pyarrow.dataset.dataset("bkt/t", filesystem=fs).to_table() == table


def test_pyarrow_takes_the_url_alone_with_its_own_prefix_for_fsspec(server, root, frame, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gcs", server.storage_options)
    pq.write_table(table := pa.Table.from_pandas(frame), f"fsspec+{root}/t.parquet")

    assert pq.read_table(f"fsspec+{root}/t.parquet") == table


def test_a_parquet_writer_whose_block_raises_publishes_nothing(server, fs, frame):
    table = pa.Table.from_pandas(frame)
    with (
        contextlib.suppress(ZeroDivisionError),
        pq.ParquetWriter("bkt/t.parquet", table.schema, filesystem=fs) as writer,
    ):
        writer.write_table(table)
        raise ZeroDivisionError

    assert server.names("bkt") == []


@pytest.mark.parametrize("shards", [None, (20, 20)])
def test_zarr_writes_and_reads_a_url(root, root_options, shards):
    values = np.arange(1600).reshape(40, 40)
    group = zarr.open_group(f"{root}/z", mode="w", storage_options=root_options)
    array = group.create_array("a", shape=(40, 40), chunks=(10, 10), shards=shards, dtype=values.dtype)
    array[:30] = values[:30]
    values[30:] = 0

    reopened = zarr.open_group(f"{root}/z", mode="r", storage_options=root_options)
    assert list(reopened) == ["a"]
    np.testing.assert_array_equal(reopened["a"][:], values)
    np.testing.assert_array_equal(reopened["a"][12:14, 3], values[12:14, 3])
    assert not list(zarr.open_group(f"{root}/z", mode="w", storage_options=root_options))


def test_zarr_does_not_take_a_refusal_for_an_empty_chunk(server, options):
    array = zarr.create_array(f"{ROOT}/z", data=np.ones(4), storage_options=options)

    with server.inject(Status(403)), pytest.raises(PermissionError):
        array[:]


@pytest.mark.parametrize(
    "url",
    [
        f"zip://member.txt::{ROOT}/a.zip",
        "blockfs::zip://member.txt::gs://bkt/a.zip",
        f"simplecache::{ROOT}/member.txt",
        "blockfs://::gs://bkt/member.txt",
        f"{ROOT}/member.txt.gz",
    ],
)
def test_chained_urls(server, options, url):
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("member.txt", "héllo")
    server.put("bkt", "a.zip", stored.getvalue())
    server.put("bkt", "member.txt", "héllo".encode())
    server.put("bkt", "member.txt.gz", gzip.compress("héllo".encode()))

    with fsspec.open(url, "rt", encoding="utf-8", compression="infer", **options) as file:
        assert file.read() == "héllo"


def test_a_member_of_an_archive_is_read_from_the_latest_archive(tmp_path):
    for data in (b"old", b"newer"):
        with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
            archive.writestr("member", data)
        (tmp_path / "new.zip").replace(tmp_path / "a.zip")

        with fsspec.open(f"blockfs::zip://member::file://{tmp_path}/a.zip") as file:
            assert file.read() == data


@pytest.mark.parametrize("new", [b"B" * 4, b"B" * 16])
def test_a_stale_cache_underneath_gives_a_whole_version(server, options, tmp_path, new):
    fs, path = fsspec.url_to_fs(
        "blockfs::simplecache::gs://bkt/f", simplecache={"cache_storage": str(tmp_path)}, **options
    )
    server.put("bkt", "f", old := b"A" * 8)
    assert fs.cat_file(path) == old
    server.put("bkt", "f", new)

    assert fs.cat_file(path) in (old, new)


def test_a_url_can_be_a_pattern_or_a_mapping_with_options_for_each_layer(options):
    mapping = fsspec.get_mapper(f"{ROOT}/d", blockfs={"block_size": "2B"}, **options)
    mapping.update({"a.txt": b"one", "b.txt": b"two", "c.bin": b"three"})

    assert mapping.getitems(["a.txt", "c.bin"]) == {"a.txt": b"one", "c.bin": b"three"}
    assert mapping.fs.cache_stats().misses == 5
    with fsspec.open_files(f"{ROOT}/d/*.txt", **options) as files:
        assert [file.read() for file in files] == [b"one", b"two"]


@pytest.mark.parametrize("prefix", ["gs://", ""])
def test_references_are_read_through_it(server, fs, prefix, operations):
    server.put("bkt", "f", b"0123456789")
    references = {"part": [f"{prefix}bkt/f", 2, 3], "all": [f"{prefix}bkt/f"]}
    referring = fsspec.filesystem("reference", fo=references, fs=fs, skip_instance_cache=True)

    assert referring.cat(["part", "all"]) == {"part": b"234", "all": b"0123456789"}
    assert (referring.open("part").read(), referring.open("all").read(4)) == (b"234", b"0123")
    assert operations().count("read") == 1


def test_zarr_takes_one_request_a_chunk_and_a_mapping_too(server, operations):
    url, values = "blockfs+gs://bkt/z", np.arange(1, 41)
    zarr.create_array(url, data=values, chunks=(4,), storage_options=server.storage_options)
    array = zarr.open_array(fsspec.get_mapper(url, **server.storage_options), mode="r")
    operations()

    np.testing.assert_array_equal(array[:], values)
    assert operations() == ["read"] * 10
