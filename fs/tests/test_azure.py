"""blockfs over adlfs, against Azurite."""

import shutil
import uuid
from contextlib import ExitStack

import fsspec
import pytest

from blockfs import ObjectChanged
from tensorproof import FaultProxy
from tensorproof.adapters._azurite import connection_string, start_server
from tensorproof.gcs import Status

pytestmark = pytest.mark.skipif(not shutil.which("azurite-blob"), reason="Azurite is not installed")


@pytest.fixture(scope="module")
def account():
    with ExitStack() as stack:
        url, key = start_server(stack)
        proxy = stack.enter_context(FaultProxy(url))
        yield fsspec.filesystem("az", connection_string=connection_string(url, key)), proxy, key


def test_reads_are_pinned_cached_and_kept_on_disk(account, tmp_path):
    def connect(**options):
        ours = {"block_size": 16, "cache_dir": tmp_path, **options}
        through = connection_string(proxy.url, key)
        return fsspec.filesystem(
            "blockfs+az", connection_string=through, blockfs=ours, skip_instance_cache=True
        )

    direct, proxy, key = account
    direct.mkdir(container := uuid.uuid4().hex)
    (fs := connect()).pipe_file(path := f"{container}/f", b"A" * 64)
    for new in (b"B" * 64, b"B", None):
        direct.pipe_file(path, b"A" * 64)
        proxy.requests.clear()
        with fs.open(path) as file:
            assert file.read(1) == b"A"
            assert [each.method for each in proxy.requests] == ["HEAD", "GET"]
            direct.pipe_file(path, new) if new else direct.rm(path)
            with pytest.raises(ObjectChanged):
                file.read()

    direct.pipe_file(path, b"C" * 64)
    with proxy.inject(Status(403), operation="read"), pytest.raises(PermissionError):
        fs.cat_file(path)
    assert fs.cat_file(path) == b"C" * 64
    proxy.requests.clear()
    assert (connect(version_ttl=1000).cat_file(path), list(proxy.requests)) == (b"C" * 64, [])

    (listing := connect(version_ttl=1000, cache_dir=None)).ls(container)
    proxy.requests.clear()
    assert listing.cat_file(path) == b"C" * 64
    assert [each.method for each in proxy.requests] == ["GET"]
