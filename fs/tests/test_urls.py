"""URLs such as blockfs+gs://bucket/key."""

import pickle
from importlib.metadata import entry_points

import fsspec
import pytest

from blockfs import BlockFileSystem

URL = "blockfs+gs://bkt/f"


@pytest.mark.parametrize("store", ["az", "file", "gs", "http", "https", "s3"])
def test_each_protocol_is_registered(store):
    (entry,) = entry_points(group="fsspec.specs", name=f"blockfs+{store}")
    cls = fsspec.get_filesystem_class(entry.name)

    assert issubclass(cls, BlockFileSystem)
    assert cls.protocol == entry.name


def test_the_stores_options_go_as_they_are_and_ours_apart(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "blockfs", {"block_size": 4, "max_bytes": 0})
    server.put("bkt", "f", b"0123456789")
    fs, path = fsspec.url_to_fs(URL, **server.storage_options, blockfs={"max_bytes": "1KiB"})

    assert (path, fs.unstrip_protocol(path)) == ("bkt/f", URL)
    assert fs.cat_file(URL) == pickle.loads(pickle.dumps(fs)).cat_file(path) == b"0123456789"
    assert fs.cache_stats().misses == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"max_bytes": 1}, 'blockfs={"max_bytes"'), ({"blockfs": 1}, "dict"), ({"blockfs": {"ttl": 1}}, "ttl")],
)
def test_a_misplaced_option_is_refused(server, options, complaint):
    with pytest.raises(TypeError, match=complaint):
        fsspec.url_to_fs(URL, **server.storage_options, **options)


def test_a_url_can_name_the_root_or_a_generation_or_end_a_chain(server):
    generation = server.put("bkt", "f", b"data")
    fs, root = fsspec.url_to_fs("blockfs+gs://", **server.storage_options)
    assert fs.isdir(root)

    with fsspec.open(f"{URL}#{generation}", **server.storage_options) as file:
        assert file.read() == b"data"
    with fsspec.open(f"simplecache::{URL}", **{"blockfs+gs": dict(server.storage_options)}) as file:
        assert file.read() == b"data"


def test_a_local_url_writes_and_reads(tmp_path):
    with fsspec.open(url := f"blockfs+file://{tmp_path}/new/f.gz", "wb") as file:
        file.write(b"any bytes")

    assert (tmp_path / "new/f.gz").read_bytes() == b"any bytes"
    fs, path = fsspec.url_to_fs(url)
    assert fs.unstrip_protocol(path) == url
