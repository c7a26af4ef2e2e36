"""Objects that are stored with gzip content encoding."""

import gzip
import io
import pickle
import random
import tempfile
import tracemalloc

import pytest

from blockfs import ObjectChanged
from tensorproof.gcs import FlipBit, Status

MIB = 2**20


@pytest.mark.parametrize("size", [0, 1024, 10_000, MIB + 1, 9 * MIB])
def test_it_reads_decoded(server, connect, size, tmp_path):
    data = (b"0123456789" * (size // 10 + 1))[:size]
    server.put("bkt", "f", gzip.compress(data[:7], 1) + gzip.compress(data[7:], 1), "gzip")
    fs = connect(block_size=1024)

    with fs.open("bkt/f") as file:
        assert file.size == file.info()["size"] == size
        assert file.read() == data
    spans = [(1, 3), (None, None), (-4, None), (3, -2), (5, 2), (size + 1, None), (0, 2**60)]
    assert fs.cat_ranges(["bkt/f"] * len(spans), *zip(*spans, strict=True)) == [data[a:b] for a, b in spans]
    fs.get_file("bkt/f", tmp_path / "f")
    assert (tmp_path / "f").read_bytes() == data


def test_seeks_and_reads_are_those_of_the_decoded_bytes(server, connect, noise):
    server.put("bkt", "f", gzip.compress(data := noise(20_000)), "gzip")
    chance, model = random.Random(0), io.BytesIO(data)
    with connect(block_size=1024).open("bkt/f") as file:
        for _ in range(200):
            steps = [("read", 300), ("readline", -1), ("readline", 9), ("seek", chance.randrange(21_000))]
            method, *arguments = chance.choice([*steps, ("seek", -5, 2), ("read", 0), ("tell",)])
            assert getattr(file, method)(*arguments) == getattr(model, method)(*arguments)


def test_what_it_costs_is_bounded_by_what_is_read(server, connect, downloads, monkeypatch):
    server.put("bkt", "f", gzip.compress(bytes(16 * MIB)) * 64, "gzip")  # It decodes to 1 GiB.
    monkeypatch.delattr(tempfile, "TemporaryFile")
    fs = connect(block_size="256KiB", read_ahead=0)
    assert fs.exists("bkt/f")
    tracemalloc.start()
    try:
        with fs.open("bkt/f") as first, fs.open("bkt/f") as second:
            assert first.read(10) == second.read(10) == fs.cat_file("bkt/f", 0, 10) == bytes(10)
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()
    assert downloads() == [(0, 256 * 1024)]


def test_it_is_fetched_once_a_version(server, connect, background, downloads):
    fs = connect()
    for fetches, data in enumerate([b"A" * 1000, b"B" * 1000], 1):
        server.put("bkt", "f", gzip.compress(data), "gzip")

        assert list(background.map(fs.cat_file, ["bkt/f"] * 8)) == [data] * 8
        assert len(downloads()) == fetches


def test_a_reader_goes_on_after_an_error_and_after_pickling(server, connect, noise):
    server.put("bkt", "f", gzip.compress(data := noise(400_000)), "gzip")
    with connect(block_size="64KiB", read_ahead=0).open("bkt/f") as file:
        assert file.read(10) == data[:10]
        with server.inject(Status(403), operation="read"), pytest.raises(PermissionError):
            file.read()
        pickled = pickle.dumps(file)
        assert file.read() == pickle.loads(pickled).read() == data[10:]

    server.put("bkt", "f", gzip.compress(b"new"), "gzip")
    with pytest.raises(ObjectChanged):
        pickle.loads(pickled)


@pytest.mark.parametrize("stored", [b"not gzip", gzip.compress(b"data" * 100)[:-6]], ids=["plain", "cut"])
def test_an_object_falsely_marked_as_gzip_is_an_error(server, fs, stored):
    server.put("bkt", "f", stored, "gzip")

    with pytest.raises(OSError, match="gzip"):
        fs.cat_file("bkt/f")


def test_a_wrong_block_that_spoils_the_decoding_is_not_kept(server, connect, noise):
    server.put("bkt", "f", gzip.compress(data := noise(400_000)), "gzip")
    fs = connect(block_size="64KiB", max_bytes="512KiB", read_ahead=0)
    with server.inject(FlipBit(), operation="read", times=1), pytest.raises(OSError, match="gzip"):
        fs.cat_file("bkt/f")

    assert fs.cat_file("bkt/f") == data
