"""What the GCS driver assumes of gcsfs beyond its public calls, and what happens if that changes."""

import gzip
import inspect

import gcsfs
import pytest
from gcsfs.core import GCSFileSystem
from gcsfs.extended_gcsfs import ExtendedGcsFileSystem

from blockfs import BlockFileSystem, ObjectChanged
from blockfs._stores.gcs.client import fits
from tensorproof.gcs import IgnoreRange, Overwrite, ShortBody, Status


class LaterRelease(GCSFileSystem):
    """One whose private calls have other parameters."""

    async def _request(self, verb, url, *args, **kwargs):
        return await super()._request(verb, url, *args, **kwargs)


def over(cls, server, **options):
    inner = cls(**server.storage_options, skip_instance_cache=True)
    return BlockFileSystem(inner, block_size=16, max_bytes=1024, **options)


@pytest.mark.parametrize("cls", [GCSFileSystem, ExtendedGcsFileSystem])
def test_the_installed_gcsfs_has_the_private_calls_that_the_driver_uses(cls):
    assert fits(cls), f"gcsfs {gcsfs.__version__} has changed: update blockfs/_stores/gcs/client.py"


@pytest.mark.parametrize("question", ["_is_zonal_bucket", "_is_bucket_hns_enabled"])
def test_the_extended_class_can_be_asked_what_kind_a_bucket_is(question):
    assert inspect.iscoroutinefunction(getattr(ExtendedGcsFileSystem, question))


def test_the_users_own_client_is_left_as_it_was(server):
    inner = server.filesystem()
    BlockFileSystem(inner).pipe_file("bkt/f", b"data")

    assert "_request" not in vars(inner)
    assert not inner.dircache


def test_the_fallback_says_so_and_reads_and_writes(server, noise, caplog):
    fs = over(LaterRelease, server)
    fs.pipe_file("bkt/d/f", data := noise(40))
    server.put("bkt", "d/packed", gzip.compress(data * 10), "gzip")

    assert "reads will be checked, not pinned" in caplog.text
    assert fs.cat_file("bkt/d/f", 3) == data[3:]
    assert fs.cat_file("bkt/d/packed") == data * 10
    with pytest.raises(NotImplementedError, match="append"):
        fs.open("bkt/d/f", "ab")
    fs.mv("bkt/d", "bkt/e", recursive=True)
    assert server.names("bkt") == ["e/f", "e/packed"]


@pytest.mark.parametrize("cls", [LaterRelease, ExtendedGcsFileSystem])
@pytest.mark.parametrize("size", [4, 32, 64])
def test_an_overwrite_between_fetches_is_noticed(server, cls, size):
    server.put("bkt", "f", b"A" * 32)
    fs = over(cls, server)
    with fs.open("bkt/f") as file:
        assert file.read(1) == b"A"
        with server.inject(Overwrite(b"B" * size), operation="read", times=1), pytest.raises(ObjectChanged):
            file.read()

    assert fs.cat_file("bkt/f") == b"B" * size


@pytest.mark.parametrize("cls", [LaterRelease, ExtendedGcsFileSystem])
@pytest.mark.parametrize("fault", [ShortBody(), IgnoreRange()], ids=repr)
def test_a_bad_reply_is_refused(server, noise, cls, fault):
    server.put("bkt", "f", data := noise(64))
    fs = over(cls, server)
    with server.inject(fault, operation="read"), pytest.raises(OSError, match="asked for"):
        fs.cat_file("bkt/f", 16, 20)

    assert fs.cat_file("bkt/f", 16, 20) == data[16:20]


def test_the_extended_class_pins_and_retries_as_the_plain_one_does(server):
    fs = over(ExtendedGcsFileSystem, server, retries=2)
    fs.pipe_file("bkt/d/f", bytes(20))
    server.requests.clear()

    assert fs.open("bkt/d/f").read() == bytes(20)
    pins = [request.query.get("generation") for request in server.requests]
    assert pins == [None, str(server.generation("bkt", "d/f"))]
    with server.inject(Status(503)) as outage, pytest.raises(OSError, match="after 3 tries"):
        fs.ls("bkt/d")
    assert outage.hits == 3
    fs.rm("bkt/d", recursive=True)
    assert server.names("bkt") == []


def test_an_ordinary_read_asks_nothing_over_grpc(server):
    class NoGrpc(ExtendedGcsFileSystem):
        async def _lookup_bucket_layout(self, bucket):
            raise AssertionError("on the real service, this is a gRPC call")

    server.put("bkt", "f", b"data")

    assert over(NoGrpc, server).cat_file("bkt/f") == b"data"
