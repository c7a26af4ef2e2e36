"""What `version_ttl` trusts without a request, and what it never does."""

import threading

import pytest
from fsspec.asyn import get_loop


def test_version_ttl_trades_freshness_for_requests_but_not_for_our_own_changes(server, connect, operations):
    fs = connect(version_ttl=1000)
    server.put("bkt", "f", b"one")
    assert fs.cat_file("bkt/f") == b"one"
    server.put("bkt", "f", b"two")

    assert fs.cat_file("bkt/f") == b"one"
    assert operations() == ["read"]
    fs.invalidate_cache("bkt")
    assert fs.cat_file("bkt/f") == b"two"


def test_a_trusted_version_that_has_gone_is_read_afresh(server, connect):
    fs = connect(version_ttl=1000, block_size=4, max_bytes=64)
    server.put("bkt", "f", b"AAAAAAAA")
    assert fs.cat_file("bkt/f", 0, 4) == b"AAAA"
    server.put("bkt", "f", b"BBBBBBBB")

    assert fs.cat_file("bkt/f") == b"BBBBBBBB"


@pytest.mark.parametrize(("version_ttl", "stats"), [(0, 4), (1000, 1)])
def test_a_description_is_trusted_as_long_as_its_version(server, connect, operations, version_ttl, stats):
    fs = connect(version_ttl=version_ttl)
    server.put("bkt", "f", b"one")

    fs.info("bkt/f")["size"] = 99  # The caller's own copy.

    assert (fs.size("bkt/f"), fs.isfile("bkt/f"), fs.exists("bkt/f")) == (3, True, True)
    assert fs.cat_file("bkt/f") == b"one"
    assert operations() == ["stat"] * stats + ["read"]


def test_refresh_asks_again_and_later_reads_agree(server, connect):
    fs = connect(version_ttl=1000)
    server.put("bkt", "f", b"one")
    fs.cat_file("bkt/f")
    server.put("bkt", "f", b"three")

    assert fs.size("bkt/f") == 3
    assert fs.info("bkt/f", refresh=True)["size"] == 5
    assert fs.cat_file("bkt/f") == b"three"


def test_our_own_changes_are_described_at_once(connect):
    fs = connect(version_ttl=1000)
    fs.pipe_file("bkt/f", b"one")
    assert fs.size("bkt/f") == 3

    fs.pipe_file("bkt/f", b"three")
    assert fs.size("bkt/f") == 5
    fs.rm("bkt/f")
    assert not fs.exists("bkt/f")


def test_a_missing_file_and_a_folder_are_always_asked_for(server, connect, operations):
    fs = connect(version_ttl=1000)
    assert not fs.exists("bkt/d")
    operations()

    server.put("bkt", "d/f", b"one")
    assert (fs.info("bkt/d")["type"], operations()) == ("directory", ["stat", "list"])
    server.filesystem().rm("bkt/d/f")
    assert not fs.exists("bkt/d")


def test_a_write_is_never_decided_by_a_trusted_description(server, connect):
    fs = connect(version_ttl=1000)
    server.put("bkt", "f", b"old")
    assert fs.exists("bkt/f")
    server.filesystem().rm("bkt/f")

    with fs.open("bkt/f", "xb") as file:
        file.write(b"new")

    assert fs.cat_file("bkt/f") == b"new"


@pytest.mark.parametrize("method", ["ls", "find", "glob"])
def test_a_listing_is_trusted_like_any_other_answer(server, connect, operations, method):
    fs = connect(version_ttl=1000)
    server.put("bkt", "d/f", b"one")
    fs.cat_file("bkt/d/f")
    server.put("bkt", "d/f", b"three"), server.put("bkt", "d/g", b"four")
    getattr(fs, method)("bkt/d/*" if method == "glob" else "bkt/d")
    operations()

    assert (fs.info("bkt/d/f")["size"], fs.isfile("bkt/d/g"), operations()) == (5, True, [])
    assert (fs.open("bkt/d/f").read(), operations()) == (b"three", ["read"])


@pytest.mark.parametrize("change", [lambda fs: fs.rm("bkt/d/f"), lambda fs: fs.rm("bkt/d", recursive=True)])
def test_a_listing_does_not_outlive_our_own_change(server, connect, change):
    fs = connect(version_ttl=1000)
    server.put("bkt", "d/f", b"one")
    fs.ls("bkt/d")
    change(fs)

    assert not fs.exists("bkt/d/f")


def test_a_listing_does_not_outlive_a_later_answer(server, connect):
    fs = connect(version_ttl=1000)
    server.put("bkt", "f", b"one")
    fs.ls("bkt")
    server.filesystem().rm("bkt/f")

    assert not fs.exists("bkt/f", refresh=True)
    assert not fs.exists("bkt/f")


def test_a_hot_read_takes_no_trip_to_the_loop(server, connect, noise):
    fs, go_on = connect(version_ttl=1000, block_size=16), threading.Event()
    server.put("bkt", "f", data := noise(64))
    fs.cat_file("bkt/f")
    with fs.open("bkt/f") as file:
        get_loop().call_soon_threadsafe(go_on.wait, 100)
        try:
            assert (fs.cat_file("bkt/f", 3), file.read(40)) == (data[3:], data[:40])
        finally:
            go_on.set()


def test_the_methods_of_gcsfs_are_there_and_invalidate_what_they_change(server, connect):
    fs = connect(version_ttl=1000)
    fs.pipe({"bkt/a": b"one", "bkt/b": b"two"})
    assert (fs.cat_file("bkt/a"), "metadata" in fs.info("bkt/b")) == (b"one", False)

    fs.merge("blockfs+gs://bkt/a", ["bkt/a", "blockfs+gs://bkt/b"])
    fs.setxattrs("bkt/b", owner="me")
    assert fs.cat_file("bkt/a") == b"onetwo"
    assert fs.info("bkt/b")["metadata"]["owner"] == fs.getxattr("bkt/b", "owner") == "me"
    assert fs.url("bkt/a") == server.filesystem().url("bkt/a")
    assert not any(hasattr(fs, name) for name in ("credentials", "buckets", "nonsense", "_touch"))
