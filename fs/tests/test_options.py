import os

import fsspec
import pytest

from blockfs import BlockCache, BlockFileSystem
from tensorproof.gcs import Stall


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *[("256MiB", 2**28), ("256 mib", 2**28), ("1.5GiB", 3 * 2**29), ("64Ki", 65536), ("64kB", 64_000)],
        *[("2M", 2_000_000), (" 4096 ", 4096), ("10B", 10), (4096, 4096), ("0", 0)],
    ],
)
def test_sizes_can_be_typed_as_people_do(source, typed, size):
    assert BlockCache(source, max_bytes=typed).max_bytes == size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_bytes", value) for value in ("lots", "-1MiB", "1.5", "", "9" * 10_000, -1, 1.5, True, None)],
        *[("timeout", value) for value in (0, -1, float("nan"), float("inf"), "60", None)],
        *[("block_size", "1GiB"), ("block_size", -4), ("max_staleness", -1), ("read_ahead", "far")],
        *[("version_ttl", None), ("retries", -1), ("retries", 1.5), ("blocksize", 4), ("token", "anon")],
        ("target_options", "anon"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_a_senseless_option_is_refused_by_name(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        BlockFileSystem(target_protocol="memory", **{name: value})


def test_a_misspelt_option_or_url_is_told_what_was_meant():
    with pytest.raises(TypeError, match=r"no option timout\. Did you mean timeout\?"):
        BlockFileSystem(target_protocol="memory", timout=3)
    with pytest.raises(TypeError, match="blockfs::gs://bucket/key"):
        fsspec.open("blockfs://bucket/key", gs={"token": "anon"})


def test_the_inner_filesystem_must_be_named_once():
    with pytest.raises(ValueError, match="needs fs= or target_protocol="):
        BlockFileSystem()
    with pytest.raises(ValueError, match="not both"):
        BlockFileSystem(fsspec.filesystem("memory"), target_protocol="memory")
    with pytest.raises(TypeError, match="fs must be an fsspec filesystem"):
        BlockFileSystem("gs")


def test_a_small_budget_alone_still_caches(server, connect):
    server.put("bkt", "f", bytes(100))
    fs = connect(max_bytes="1KiB")

    assert fs.cat_file("bkt/f") == fs.cat_file("bkt/f") == bytes(100)
    assert fs.cache_stats().fetches == 1


def test_without_a_budget_each_read_asks_for_just_its_bytes(server, connect, downloads):
    server.put("bkt", "f", b"0123456789")
    fs = connect(max_bytes=0)

    assert fs.cat_file("bkt/f", 2, 5) == fs.cat_file("bkt/f", 2, 5) == b"234"
    assert downloads() == [(2, 5), (2, 5)]


@pytest.mark.parametrize(
    "call",
    [
        lambda fs, path, **option: fs.open(path, "rb", **option),
        lambda fs, path, **option: fs.open(path, "wb", **option),
        lambda fs, path, **option: fs.cat_file(path, **option),
        lambda fs, path, **option: fs.cat_ranges([path], 0, 1, **option),
        lambda fs, path, **option: fs.get_file(path, os.devnull, **option),
        lambda fs, path, **option: fs.put_file(__file__, path, **option),
        lambda fs, path, **option: fs.copy(path, f"{path}2", **option),
        lambda fs, path, **option: fs.mv(path, f"{path}2", **option),
    ],
    ids=["read", "write", "cat_file", "cat_ranges", "get", "put", "copy", "mv"],
)
@pytest.mark.parametrize("store", ["gs", "file", "memory"])
def test_an_option_that_the_store_cannot_honour_is_refused(fs, tmp_path, store, call):
    path = "bkt/f" if store == "gs" else f"{tmp_path}/f"
    fs = fs if store == "gs" else BlockFileSystem(target_protocol=store)
    fs.pipe_file(path, b"old")

    with pytest.raises(TypeError, match="version_id"):
        call(fs, path, version_id="1")
    assert fs.cat(f"{path}*") == {path: b"old"}
    fs.rm(path.rpartition("/")[0], recursive=True)


@pytest.mark.parametrize("name", ["block_size", "chunksize"])
def test_an_upload_goes_in_chunks_of_the_size_asked_for(server, fs, name):
    fs.pipe_file("bkt/f", bytes(2**20), **{name: 2**18})

    assert [each.bytes_received for each in server.requests if each.operation == "upload_chunk"] == [
        2**18
    ] * 4


@pytest.mark.parametrize("option", ["timeout", "requests_timeout"])
def test_a_deadline_among_the_options_of_gcsfs_is_honoured(server, option):
    fs = BlockFileSystem(server.filesystem(**{option: 0.05}), timeout=1000, retries=0)

    with server.inject(Stall()), pytest.raises(OSError, match=r"Timeout|waited 0\.05 s"):
        fs.exists("bkt/f")
