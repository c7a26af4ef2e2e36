"""The disk cache. Each filesystem here has a memory of its own, as a new process would."""

import errno
import json
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
import time
import zlib
from functools import partial

import fsspec
import psutil
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from google.oauth2.credentials import Credentials

from blockfs import BlockFileSystem, DiskUsage, clear_disk_cache, disk_cache_usage
from tensorproof.cli import main
from tensorproof.gcs import FlipBit, GcsServer, IgnoreRange, ShortBody, Stall, Status
from test_support.waiting import eventually

fcntl = pytest.importorskip("fcntl", reason="needs POSIX")

KIB = 2**10
READ = """
import json, sys, zlib, fsspec
ours = {"cache_dir": sys.argv[2], "timeout": 400}
fs = fsspec.filesystem("blockfs+gs", **json.loads(sys.argv[1]), blockfs=ours)
print("ready", flush=True)
input()
print(zlib.crc32(fs.cat_file("bkt/f")))
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def new(server, folder):
    def make(token=None, **options):
        ours = {"cache_dir": folder, "block_size": 4 * KIB, "max_bytes": 256 * KIB, **options}
        # gcsfs would ask Google about a token that is plain text.
        theirs = {**server.storage_options, "token": Credentials(token) if token else "anon"}
        return fsspec.filesystem("blockfs+gs", **theirs, blockfs=ours, skip_instance_cache=True)

    return make


@pytest.fixture
def data(server, noise):
    server.put("bkt", "f", content := noise(300 * KIB + 1))
    return content


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("version_ttl", "requests"), [(0, ["stat"]), (1000, [])])
@pytest.mark.parametrize("read", [lambda fs: fs.cat_file("bkt/f"), lambda fs: fs.open("bkt/f").read()])
def test_a_later_process_downloads_nothing(new, data, operations, read, version_ttl, requests):
    assert read(new()) == data
    assert set(operations()) == {"read"}

    assert (read(new(version_ttl=version_ttl)), operations()) == (data, requests)


def test_only_the_missing_blocks_are_downloaded(new, data, downloads):
    for start, end in [(0, 1), (20 * KIB, 21 * KIB), (-5, None), (None, None)]:
        assert new().cat_file("bkt/f", start, end) == data[start:end]

    assert sum(end - start for start, end in downloads()) == len(data)


def test_a_new_version_is_seen(server, new, data):
    new().cat_file("bkt/f")
    server.put("bkt", "f", data[::-1])

    assert new().cat_file("bkt/f") == data[::-1]


def test_our_own_change_is_seen_by_a_later_process_that_trusts_versions(new, data):
    (fs := new(version_ttl=1000)).cat_file("bkt/f")
    fs.pipe_file("bkt/f", b"new")

    assert new(version_ttl=1000).cat_file("bkt/f") == fs.cat_file("bkt/f") == b"new"


def test_invalidate_cache_also_ends_the_trust_in_the_disk(server, new, data):
    (fs := new(version_ttl=1000)).cat_file("bkt/f")
    server.put("bkt", "f", b"new")
    fs.invalidate_cache("bkt")

    assert fs.cat_file("bkt/f") == b"new"


def test_a_trusted_version_that_has_gone_is_read_afresh(server, new, data):
    new().cat_file("bkt/f", 0, 1)
    server.put("bkt", "f", data[::-1])

    assert new(version_ttl=1000).cat_file("bkt/f") == data[::-1]


def test_two_stores_with_one_path_and_one_generation_share_nothing(server, new, folder):
    with GcsServer(buckets=["bkt"]) as other:
        assert server.put("bkt", "f", b"one") == other.put("bkt", "f", b"two")
        new().cat_file("bkt/f")

        assert (
            BlockFileSystem(other.filesystem(), cache_dir=folder, version_ttl=9).cat_file("bkt/f") == b"two"
        )


@pytest.mark.parametrize("after_a_listing", [False, True])
@pytest.mark.parametrize("version_ttl", [0, 1000])
def test_it_serves_only_those_whom_the_store_has_let_read(server, new, data, version_ttl, after_a_listing):
    new("alice's secret").cat_file("bkt/f")
    with server.inject(Status(403), operation="read"), server.inject(Status(403), operation="stat"):
        for token in ("bob's secret", None):
            fs = new(token, version_ttl=version_ttl)
            if after_a_listing:
                fs.ls("bkt")
            with pytest.raises(PermissionError):
                fs.cat_file("bkt/f")

        fs = new("alice's secret", version_ttl=1000)
        if after_a_listing:
            fs.ls("bkt")
        assert fs.cat_file("bkt/f") == data


def test_a_listing_does_not_renew_the_right_to_read(server, new, data, monkeypatch):
    new().cat_file("bkt/f")
    monkeypatch.setattr(time, "time", partial(lambda now: now() + 2000, time.time))
    (fs := new(version_ttl=1000)).ls("bkt")

    with server.inject(Status(403), operation="read"), pytest.raises(PermissionError):
        fs.cat_file("bkt/f")


def test_a_login_in_the_sessions_headers_is_not_anonymous(server, new, data, folder):
    inner = server.filesystem(session_kwargs={"headers": {"Authorization": "Bearer mine"}})
    BlockFileSystem(inner, cache_dir=folder, block_size=4 * KIB).cat_file("bkt/f")

    with server.inject(Status(403)), pytest.raises(PermissionError):
        new(version_ttl=1000).cat_file("bkt/f")


def test_a_file_that_was_found_missing_does_not_come_back(server, new, data):
    new().cat_file("bkt/f")
    server.filesystem().rm("bkt/f")
    fs = new(version_ttl=1000)
    assert not fs.exists("bkt/f", refresh=True)

    for each in (fs, new(version_ttl=1000)):
        with pytest.raises(FileNotFoundError):
            each.cat_file("bkt/f")


@pytest.mark.parametrize("fault", [IgnoreRange(), ShortBody()], ids=repr)
def test_a_reply_of_the_wrong_length_is_not_stored(server, data, folder, fault):
    def read():
        inner = DirFileSystem("bkt", server.filesystem())
        return BlockFileSystem(inner, cache_dir=folder).cat_file("f", 100 * KIB, 101 * KIB)

    with server.inject(fault, operation="read"), pytest.raises(OSError, match="asked for"):
        read()

    assert read() == data[100 * KIB : 101 * KIB]


def test_a_process_that_keeps_its_turn_to_write_is_waited_for_once(new, data, folder, monkeypatch, caplog):
    monkeypatch.setattr("blockfs._cache.disk.folder._TURN_SECONDS", 0)
    monkeypatch.setattr("blockfs._cache.disk.cache._REST_SECONDS", 1000)
    fs, turn = new(), os.open(next(folder.iterdir()), os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    with caplog.at_level("INFO", "blockfs"):
        assert [fs.cat_file("bkt/f", at, at + 1) for at in (0, 9999)] == [data[:1], data[9999:10000]]
    os.close(turn)

    assert caplog.text.count("without the disk cache") == 1


def test_its_files_are_private_and_name_no_secret_and_no_object(server, new, folder):
    server.put("bkt", "salaries", b"data")
    new("alice's secret", version_ttl=9).cat_file("bkt/salaries")

    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}
    everything = b"".join(bytes(path) + path.read_bytes() for path in files_in(folder))
    assert b"data" in everything
    assert [word for word in (b"alice", b"salaries", b"127.0.0.1") if word in everything] == []


@pytest.mark.parametrize("seed", range(8))
def test_damage_costs_only_a_download(new, data, folder, seed):
    rng = random.Random(seed)
    new().cat_file("bkt/f")
    paths = [path for path in files_in(folder) if path.stat().st_size]
    stored = {path: path.read_bytes() for path in paths}
    for path, content in stored.items():
        at = rng.randrange(len(content))
        ways = [content[:at], content[at:], rng.choice(list(stored.values())), bytes(at) + content[at:]]
        path.write_bytes(rng.choice([*ways, content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]]))

    assert new(version_ttl=1000).cat_file("bkt/f") == new().cat_file("bkt/f") == data


def test_a_block_that_was_damaged_on_its_way_does_not_stay(server, new, data):
    with server.inject(FlipBit(), operation="read"):
        new().cat_file("bkt/f", 0, 1)
    with pytest.raises(OSError, match="CRC-32C"):
        new().cat_file("bkt/f")

    assert new().cat_file("bkt/f") == data


def test_it_keeps_within_its_budget_and_keeps_what_was_used_last(server, new, noise, folder, operations):
    files = {f"bkt/{number}": noise(20 * KIB, number) for number in range(30)}
    server.filesystem().pipe(files)
    for path in files:
        for each in (path, "bkt/0"):
            assert new(max_disk_bytes="200KiB").cat_file(each) == files[each]
        assert sum(each.stat().st_blocks * 512 for each in files_in(folder)) <= 200 * KIB

    assert operations().count("read") == len(files)


def test_a_folder_that_is_deleted_is_made_again(new, data, folder, operations):
    (fs := new()).cat_file("bkt/f", 0, 1)
    shutil.rmtree(folder)
    fs.invalidate_cache()
    assert fs.cat_file("bkt/f") == data
    operations()

    assert (new().cat_file("bkt/f"), operations()) == (data, ["stat"])


@pytest.mark.parametrize("written", [0, 100])
def test_a_full_disk_costs_only_speed(new, data, monkeypatch, written):
    def fill(file, buffers, offset):
        if not written:
            raise OSError(errno.ENOSPC, "No space left on device")
        return os.pwrite(file, b"".join(buffers)[:written], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwritev", fill)
        assert new().cat_file("bkt/f") == data

    assert new(version_ttl=1000).cat_file("bkt/f") == data


def test_a_disk_that_hangs_costs_only_speed(new, data, monkeypatch):
    fs, go_on = new(), threading.Event()
    fs._cached_store.disk._patience = 0.05
    monkeypatch.setattr(fs._cached_store.disk._folder, "read", lambda *arguments: go_on.wait(30) and {})
    try:
        assert fs.cat_file("bkt/f") == data
    finally:
        go_on.set()


@pytest.mark.parametrize("first_is_killed", [False, True])
def test_processes_download_a_block_once_among_them(server, folder, noise, downloads, first_is_killed):
    server.put("bkt", "f", data := noise(5 * 2**20))
    command = [sys.executable, "-c", READ, json.dumps(server.storage_options), folder]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as second,
    ):
        try:
            assert first.stdout.readline() == second.stdout.readline() == "ready\n"
            with server.inject(Stall(), operation="read", times=1) as stall:
                print(file=first.stdin, flush=True)
                stall.wait()
                print(file=second.stdin, flush=True)
                eventually(
                    lambda: any(
                        each.path.endswith("locks") for each in psutil.Process(second.pid).open_files()
                    )
                )
                if first_is_killed:
                    first.kill()
                    first.wait()

            assert int(second.communicate(timeout=60)[0]) == zlib.crc32(data)
            first.wait(60)
        finally:
            first.kill(), second.kill()
    assert downloads() == [(0, 4 * 2**20)] * (1 + first_is_killed) + [(4 * 2**20, len(data))]


def test_a_store_that_it_knows_nothing_about_is_cached_too(tmp_path, folder):
    def read():
        inner = DirFileSystem(str(tmp_path), fsspec.filesystem("file"), skip_instance_cache=True)
        inner.cat_file = lambda path, start, end: ranges.append((start, end)) or b"data"[start:end]
        return BlockFileSystem(inner, cache_dir=folder).cat_file("f")

    (tmp_path / "f").write_bytes(b"data")
    ranges = []

    assert read() == read() == b"data"
    assert ranges == [(0, 4), (0, 1)]  # That it may describe a file does not show that it may read it.


def test_a_store_that_another_process_could_not_recognise_is_refused(tmp_path, folder):
    (tmp_path / "f").write_bytes(b"data")
    inner = DirFileSystem(str(tmp_path), fsspec.filesystem("file", session=object()))

    with pytest.raises(ValueError, match="cache_dir cannot be used with this DirFileSystem"):
        BlockFileSystem(inner, cache_dir=folder).cat_file("f")


def test_a_cache_dir_that_cannot_serve_is_refused_by_name(new, folder, tmp_path):
    (tmp_path / "file").touch()
    for options in [
        {"cache_dir": tmp_path / "file"},
        {"cache_dir": 1},
        {"cache_dir": "gs://b"},
        {"max_bytes": 0},
    ]:
        with pytest.raises((OSError, TypeError, ValueError), match="cache_dir"):
            new(**options)

    new()
    next(folder.iterdir()).chmod(0o755)
    with pytest.raises(PermissionError, match="not private"):
        new()


def test_the_command_shows_and_clears_only_the_cache(new, data, folder, capsys):
    (fs := new()).cat_file("bkt/f")
    (folder / "notes").write_text("kept")

    assert main(["cache", "show", str(folder)]) == main(["cache", "clear", str(folder)]) == 0
    assert (
        capsys.readouterr().out
        == f"{folder} holds 0.3 MiB in 3 files\nRemoved 0.3 MiB in 3 files from {folder}\n"
    )
    assert disk_cache_usage(folder) == DiskUsage(0, 0)
    assert ((folder / "notes").read_text(), fs.cat_file("bkt/f")) == ("kept", data)
    clear_disk_cache(folder / "missing")
    assert main(["cache", "clear", str(folder / "missing")]) == 2
