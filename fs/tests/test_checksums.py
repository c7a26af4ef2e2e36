"""Whoever reads all of an object, however, gets the right bytes or an error."""

import io

import pandas as pd
import pytest

from tensorproof._gcs.api import downloads, handlers
from tensorproof.gcs import FlipBit

MIB = 2**20
SIZE = 100


def in_pieces(fs, starts):
    with fs.open("bkt/f") as file:
        return [file.seek(start) == start and file.read(7) for start in starts]


def by_line(fs, _):
    with fs.open("bkt/f") as file:
        return list(file)


IN_ORDER = {
    "cat_file": lambda fs, _: fs.cat_file("bkt/f"),
    "get_file": lambda fs, folder: fs.get_file("bkt/f", folder / "copy"),
    "pieces": lambda fs, _: in_pieces(fs, range(0, SIZE, 7)),
    "lines": by_line,
}
ANY_ORDER = {
    "backwards": lambda fs, _: in_pieces(fs, range(0, SIZE, 7)[::-1]),
    "calls": lambda fs, _: [fs.cat_file("bkt/f", start, start + 7) for start in range(0, SIZE, 7)],
    "ranges": lambda fs, _: fs.cat_ranges(["bkt/f"] * 2, [0, 50], [50, SIZE], on_error="raise"),
}


@pytest.fixture(autouse=True)
def data(server):
    server.put("bkt", "f", content := b"".join(b"line %04d\n" % number for number in range(10)))
    return content


@pytest.mark.parametrize(("max_bytes", "skip"), [(32, 0), (32, 3), (32, 6), (256, 0), (256, 3)])
@pytest.mark.parametrize("route", {**IN_ORDER, **ANY_ORDER})
def test_one_wrong_block_is_an_error(server, connect, data, tmp_path, route, max_bytes, skip):
    fs = connect(block_size=16, max_bytes=max_bytes)
    with (
        server.inject(FlipBit(), operation="read", skip=skip, times=1),
        pytest.raises(OSError, match="CRC-32C"),
    ):
        {**IN_ORDER, **ANY_ORDER}[route](fs, tmp_path)

    assert not list(tmp_path.iterdir())
    assert fs.cat_file("bkt/f") == data


@pytest.mark.parametrize("options", [{"max_bytes": 0}, {}], ids=["no cache", "one block"])
@pytest.mark.parametrize("route", IN_ORDER)
def test_it_is_one_without_several_blocks_too(server, connect, data, tmp_path, route, options):
    fs = connect(**options)
    with server.inject(FlipBit(), operation="read"), pytest.raises(OSError, match="CRC-32C"):
        IN_ORDER[route](fs, tmp_path)

    IN_ORDER[route](fs, tmp_path)
    assert fs.cat_file("bkt/f") == data


def test_a_block_that_is_fetched_again_is_checked_again(server, connect, data):
    fs = connect(block_size=16, max_bytes=32)
    assert fs.cat_file("bkt/f") == data

    with server.inject(FlipBit(), operation="read"), pytest.raises(OSError, match="CRC-32C"):
        fs.cat_file("bkt/f", 48, 49)


def test_a_file_that_comes_in_one_piece_is_fetched_again(server, connect, data):
    with server.inject(FlipBit(), operation="read", times=1):
        assert connect().cat_file("bkt/f") == data


class TestRangesWithoutAChecksum:
    """The real service is reported to answer so."""

    @pytest.fixture(autouse=True)
    def _no_checksum(self, monkeypatch):
        def download(*arguments):
            reply = downloads.download(*arguments)
            if reply.status == 206:
                del reply.headers["X-Goog-Hash"]
            return reply

        monkeypatch.setattr(handlers, "download", download)

    @pytest.mark.parametrize(
        "options", [{"block_size": 16, "max_bytes": 256}, {}], ids=["blocks", "one block"]
    )
    @pytest.mark.parametrize("route", IN_ORDER)
    def test_a_wrong_bit_is_found(self, server, connect, tmp_path, route, options):
        with server.inject(FlipBit(), operation="read"), pytest.raises(OSError, match="CRC-32C"):
            IN_ORDER[route](connect(**options), tmp_path)

    def test_whole_files_are_then_asked_for_without_a_range(self, server, connect, data, noise, operations):
        fs = connect(block_size=16, max_bytes=1024)
        server.put("bkt", "g", b"small"), server.put("bkt", "large", large := noise(500))

        assert (fs.cat_file("bkt/f"), operations()) == (data, ["read", "stat"])
        assert (fs.cat_file("bkt/g"), operations()) == (b"small", ["read"])
        assert (fs.cat_file("bkt/large"), operations()) == (large, ["read"] * 4)


@pytest.mark.parametrize("size", [4096, 4097, 8191])
def test_an_object_of_very_many_blocks_passes(server, connect, noise, size):
    server.put("bkt", "f", data := noise(size))

    assert connect(block_size=16, max_bytes=8192).cat_file("bkt/f") == data


def test_pandas_gets_no_wrong_sum_from_a_large_object(server, connect):
    server.put("bkt", "f", data := b"n\n" + b"1000000\n" * (10 * MIB // 8))
    fs = connect()
    with (
        server.inject(FlipBit(100), operation="read", skip=1, times=1),
        pytest.raises(OSError, match="CRC-32C"),
        fs.open("bkt/f") as file,
    ):
        pd.read_csv(file)

    with fs.open("bkt/f") as file:
        assert pd.read_csv(file).equals(pd.read_csv(io.BytesIO(data)))
