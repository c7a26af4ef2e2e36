"""Zonal buckets, through gcsfs as far as its gRPC clients. The server has no gRPC, so these are stand-ins."""

from types import SimpleNamespace

import pytest
from gcsfs import extended_gcsfs
from gcsfs.extended_gcsfs import BucketLayout, CachingTier, NamespaceLayout, StorageClass
from packaging.version import Version

from blockfs import BlockFileSystem
from blockfs._base.spool import CHUNK
from tensorproof._gcs.api import downloads
from tensorproof.gcs import Status


@pytest.fixture
def persisted():
    """The true bytes, by name and generation. The JSON API knows only the first of them."""
    return {}


@pytest.fixture(params=["answered", "refused"])
def fs(server, persisted, monkeypatch, request):
    """We do not know what the JSON API makes of a download from such a bucket."""

    class Appender:
        _is_stream_open = True

        def __init__(self, name):
            self.name, self.data = name, b""

        async def append(self, data):
            self.data += bytes(data)

        async def flush(self):
            persisted[self.name, str(server.put("bkt", self.name, self.data[:1]))] = self.data

        async def close(self, finalize_on_close):
            await self.flush()

    class Zonal(extended_gcsfs.ExtendedGcsFileSystem):
        def __init__(self, **options):
            super().__init__(**options)
            self._mrd_pool_cache.get = self.downloader

        async def downloader(self, bucket, name, generation, **options):
            async def close():
                pass

            data = persisted[name, generation]
            return SimpleNamespace(data=data, persisted_size=len(data), close=close)

        async def _concurrent_mrd_fetch(self, offset, length, concurrency, downloader):
            return downloader.data[offset : offset + length]

        async def _init_aaow(self, bucket, name, *arguments, **options):
            return Appender(name)

        async def _lookup_bucket_layout(self, bucket):
            return BucketLayout(StorageClass.RAPID, CachingTier.NONE, NamespaceLayout.UNKNOWN)

        def _process_object(self, bucket, object_metadata):
            resource = {name: value for name, value in object_metadata.items() if name != "timeFinalized"}
            return super()._process_object(bucket, {**resource, "storageClass": "RAPID"})

    async def size(downloader):
        return downloader.persisted_size

    monkeypatch.setattr(extended_gcsfs, "_get_mrd_size", size)
    usual, zonal = downloads._headers, {"X-Goog-Storage-Class": "RAPID"}
    if request.param == "answered":
        monkeypatch.setattr(downloads, "_headers", lambda stored: usual(stored) | zonal)
    else:
        server.inject(Status(400), operation="read")
    return BlockFileSystem(Zonal(**server.storage_options, skip_instance_cache=True))


def test_an_unfinalised_object_is_read_to_its_true_end_as_it_grows(server, fs, persisted):
    generation = str(server.put("bkt", "f", b"d"))
    for data in (b"data", b"data, and more"):
        persisted["f", generation] = data

        assert fs.cat_file("bkt/f") == data
        assert fs.size("bkt/f") == len(data)


@pytest.mark.parametrize("size", [3, CHUNK + 1])
def test_a_write_of_any_size_arrives(fs, noise, size):
    fs.pipe_file("bkt/f", data := noise(size))

    assert fs.cat_file("bkt/f") == data


def test_a_gcsfs_that_would_not_pin_a_read_is_refused(server, fs, persisted, monkeypatch):
    fs.pipe_file("bkt/f", b"data")
    monkeypatch.setattr("blockfs._stores.gcs.store._gcsfs_version", lambda: Version("2026.8.0"))

    for call in (lambda: fs.cat_file("bkt/f"), lambda: fs.pipe_file("bkt/f", b"other")):
        with pytest.raises(NotImplementedError, match=r"bkt/f is in a zonal bucket.*gcsfs 2026\.12\.0"):
            call()
    assert set(persisted.values()) == {b"data"}


def test_a_move_needs_no_rewrite(server, fs):
    fs.pipe_file("bkt/f", b"data")
    fs.mv("bkt/f", "bkt/g")

    assert server.names("bkt") == ["g"]
    assert "rewrite" not in [request.operation for request in server.requests]
