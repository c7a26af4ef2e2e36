"""A write is published whole, when it is closed on purpose, or not at all."""

import contextlib
import gc
import gzip
import io
import zipfile
from functools import partial

import fsspec
import pytest

from blockfs import ObjectChanged
from blockfs._base.spool import CHUNK
from tensorproof.gcs import AppliedThenFailed, Overwrite, Status
from test_support.waiting import eventually

COLD = {"contentType": "text/x-log", "metadata": {"owner": "me"}, "storageClass": "COLDLINE"}
URL = "blockfs::gs://bkt/f"
ROUTES = {
    "binary": lambda fs, options: fs.open("bkt/f", "wb"),
    "text": lambda fs, options: fs.open("bkt/f", "w"),
    "gzip": lambda fs, options: fs.open("bkt/f", "wb", compression="gzip"),
    "bz2 text": lambda fs, options: fs.open("bkt/f", "wt", compression="bz2"),
    "zip": lambda fs, options: fs.open("bkt/f", "wb", compression="zip"),
    "own text wrapper": lambda fs, options: io.TextIOWrapper(fs.open("bkt/f", "wb")),
    "own buffer": lambda fs, options: io.BufferedWriter(fs.open("bkt/f", "wb")),
    "closing": lambda fs, options: contextlib.closing(fs.open("bkt/f", "w")),
    "url": lambda fs, options: fsspec.open(URL, "wb", **options),
    "url text": lambda fs, options: fsspec.open(URL, "w", **options),
    "url gzip text": lambda fs, options: fsspec.open(URL, "w", compression="gzip", **options),
    "url opened": lambda fs, options: fsspec.open(URL, "w", **options).open(),
    "url opened gzip": lambda fs, options: fsspec.open(URL, "wb", compression="gzip", **options).open(),
}
HANDLES = [route for route in ROUTES if route != "closing" and (route[:3] != "url" or "opened" in route)]


class Interrupted(Exception):
    pass


@pytest.fixture(autouse=True)
def _old_object(server):
    server.put("bkt", "f", b"old")


@pytest.fixture
def open_by(fs, options):
    return lambda route: ROUTES[route](fs, options)


def write(file):
    file.write("new" if isinstance(file, io.TextIOBase) else b"new")


def content(fs, route):
    compression = next((word for word in route.split() if word in ("gzip", "bz2", "zip")), None)
    with fs.open("bkt/f", compression=compression) as file:
        return file.read()


@pytest.mark.parametrize("route", ROUTES)
def test_a_block_that_ends_well_publishes(fs, open_by, route):
    with open_by(route) as file:
        write(file)
    del file

    assert content(fs, route) == b"new"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("stacked", [False, True], ids=["with", "ExitStack"])
def test_a_block_that_raises_publishes_nothing(server, open_by, route, stacked):
    def fail():
        with contextlib.ExitStack() if stacked else open_by(route) as entered:
            write(entered.enter_context(open_by(route)) if stacked else entered)
            raise Interrupted

    with pytest.raises(Interrupted):
        fail()
    gc.collect(1)

    assert server.get("bkt", "f") == b"old"


@pytest.mark.parametrize("route", HANDLES)
def test_a_dropped_handle_publishes_nothing_and_says_so(server, open_by, route, caplog):
    write(open_by(route))
    gc.collect(1)

    assert server.get("bkt", "f") == b"old"
    assert "bkt/f> was dropped without being closed" in caplog.text


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("stacked", [False, True], ids=["with", "ExitStack"])
def test_a_report_written_while_handling_an_error_is_published(fs, open_by, route, stacked):
    def report():
        with contextlib.ExitStack() if stacked else open_by(route) as entered:
            write(entered.enter_context(open_by(route)) if stacked else entered)

    try:
        raise Interrupted
    except Interrupted:
        report()

    assert content(fs, route) == b"new"


@pytest.mark.parametrize("route", HANDLES)
def test_a_close_during_a_failure_publishes_nothing_and_raises_it_again(server, open_by, route, caplog):
    file = open_by(route)
    write(file)
    try:
        raise Interrupted
    except Interrupted as error:
        with pytest.raises(Interrupted, match=r"bkt/f> .* nothing was written.* commit\(\)") as again:
            file.close()
        assert again.value is error  # noqa: PT017

    assert file.closed
    assert "was closed during Interrupted()" in caplog.text
    assert server.get("bkt", "f") == b"old"


@pytest.mark.parametrize("route", HANDLES)
def test_a_close_after_a_failure_has_been_handled_publishes(fs, open_by, route):
    file = open_by(route)
    with contextlib.suppress(Interrupted):
        write(file)
        raise Interrupted
    file.close()

    assert content(fs, route) == b"new"


def test_an_error_that_is_raised_anew_inside_the_block_stops_the_write(server, options):
    def report(error):
        with fsspec.open(URL, "wb", **options) as file:
            write(file)
            raise error

    try:
        raise Interrupted
    except Interrupted as error:
        with pytest.raises(Interrupted):
            report(error)

    assert server.get("bkt", "f") == b"old"


def test_an_error_that_was_being_handled_at_the_open_does_not_stop_a_close(server, fs):
    try:
        raise Interrupted
    except Interrupted:
        try:
            raise KeyError
        except KeyError:
            write(file := fs.open("bkt/f", "wb"))
        file.close()

    assert server.get("bkt", "f") == b"new"


@pytest.mark.parametrize("route", ["binary", "text", "gzip", "bz2 text", "url opened gzip"])
def test_commit_publishes_during_a_failure_and_discard_never_does(server, fs, open_by, route):
    discarded, committed = open_by(route), open_by(route)
    write(discarded), write(committed)
    discarded.discard()
    with pytest.raises(ValueError, match="discarded"):
        discarded.commit()
    assert server.get("bkt", "f") == b"old"

    try:
        raise Interrupted
    except Interrupted:
        committed.commit()
    assert content(fs, route) == b"new"


def test_a_write_that_an_exit_cuts_short_is_reported(server, fs, caplog):
    with contextlib.suppress(SystemExit), fs.open("bkt/f", "wb") as file:
        write(file)
        raise SystemExit(0)

    assert server.get("bkt", "f") == b"old"
    assert "bkt/f> was closed during SystemExit(0)" in caplog.text


def test_a_file_that_is_never_committed_is_reported(server, fs, caplog):
    with fs.open("bkt/f", "wb", autocommit=False) as file:
        write(file)
    del file

    assert server.get("bkt", "f") == b"old"
    assert "bkt/f> was dropped without being committed" in caplog.text


def test_compressors_are_as_they_were_for_other_files(fs, tmp_path):
    fs.pipe_file("bkt/f", b"")
    with open(tmp_path / "f", "wb") as file:
        fsspec.compression.compr["gzip"](file, mode="w").close()
        assert not file.closed


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig", "utf-16-le"])
@pytest.mark.parametrize("compression", [None, "gzip", "bz2"])
@pytest.mark.parametrize("by_url", [False, True], ids=["open", "url"])
def test_text_has_the_bytes_of_the_built_in_open(server, fs, tmp_path, encoding, compression, by_url):
    opener = partial(fsspec.open, "blockfs+gs://bkt/t", **server.storage_options)
    for mode in "aawa":
        with open(tmp_path / "t", mode, encoding=encoding) as file:
            file.write("é\n")
        with (opener if by_url else partial(fs.open, "bkt/t"))(
            mode, encoding=encoding, compression=compression
        ) as file:
            file.write("é\n")

        with fs.open("bkt/t", compression=compression) as file:
            assert file.read() == (tmp_path / "t").read_bytes()


def test_a_zip_archive_is_not_hidden_behind_another(server, fs):
    with pytest.raises(ValueError, match="append a zip"):
        fs.open("bkt/f", "ab", compression="zip")
    assert server.get("bkt", "f") == b"old"


def test_an_archive_can_be_written_without_seeking(server, fs):
    with fs.open("bkt/f", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", b"new")

    assert zipfile.ZipFile(io.BytesIO(server.get("bkt", "f"))).read("member") == b"new"


def test_a_large_upload_survives_lost_answers_and_is_cancelled_if_refused(server, fs, noise):
    data = noise(CHUNK + 1)
    with server.inject(Status(403), operation="upload_chunk", skip=1), pytest.raises(PermissionError):
        fs.pipe_file("bkt/f", data)
    assert server.requests[-1].operation == "upload_cancel"
    assert server.get("bkt", "f") == b"old"

    with server.inject(AppliedThenFailed(), operation="upload_chunk", times=1):
        fs.pipe_file("bkt/f", data)
    assert server.get("bkt", "f") == data


def test_append_keeps_the_old_bytes_and_their_metadata(server, fs):
    server.filesystem().call("POST", "b/bkt/o/f/rewriteTo/b/bkt/o/f", json=COLD)
    with (
        server.inject(AppliedThenFailed(), operation="upload_chunk", times=1),
        fs.open("bkt/f", "ab", metadata=None) as file,
    ):
        assert file.tell() == 3
        write(file)

    assert server.get("bkt", "f") == b"oldnew"
    info = fs.info("bkt/f")
    assert {name: info[name] for name in COLD} == COLD


def test_append_never_overwrites_a_rivals_write(server, fs):
    file = fs.open("bkt/f", "ab")
    write(file)
    with server.inject(Overwrite(b"rival"), operation="upload_start"), pytest.raises(ObjectChanged):
        file.close()

    assert server.get("bkt", "f") == b"rival"


@pytest.mark.parametrize("fault", [None, Status(403), Overwrite(b"rival"), AppliedThenFailed()], ids=repr)
def test_a_large_object_is_appended_to_on_the_server_and_at_most_once(server, fs, noise, fault):
    server.put("bkt", "f", old := noise(5 * 2**20))
    server.filesystem().call("POST", "b/bkt/o/f/copyTo/b/bkt/o/f", json=COLD)
    file = fs.open("bkt/f", "ab")
    write(file)
    if fault:
        server.inject(fault, operation="compose", times=1)
    errors = {Status: "403", Overwrite: "no longer", AppliedThenFailed: "may or may not"}
    with pytest.raises(OSError, match=errors[type(fault)]) if fault else contextlib.nullcontext():
        file.close()

    assert server.names("bkt") == ["f"]
    assert server.get("bkt", "f") == {Status: old, Overwrite: b"rival"}.get(type(fault), old + b"new")
    assert sum(each.bytes_sent + each.bytes_received for each in server.requests) < 20_000
    assert fault or {name: fs.info("bkt/f")[name] for name in COLD} == COLD


@pytest.mark.parametrize("ending", ["close", "discard", "drop"])
def test_a_write_is_sent_while_it_is_written_and_seen_only_when_closed(
    server, fs, noise, monkeypatch, ending
):
    monkeypatch.delattr("tempfile.TemporaryFile")
    file = fs.open("bkt/f", "wb", block_size=2**18)
    file.write(data := noise(2**20 + 1))
    assert sum(each.bytes_received for each in server.requests) >= 2**20 - 2**18
    assert server.get("bkt", "f") == b"old"

    if ending != "drop":
        getattr(file, ending)()
    del file
    assert server.get("bkt", "f") == (data if ending == "close" else b"old")
    eventually(lambda: ending == "close" or "upload_cancel" in [each.operation for each in server.requests])


def test_a_part_that_fails_unseen_fails_the_write_however_that_is_ignored(server, fs):
    file = fs.open("bkt/f", "wb", block_size=2**18)
    with server.inject(Status(403), operation="upload_chunk", times=1), pytest.raises(PermissionError):
        file.write(bytes(2**20))
    for step in (partial(write, file), file.close):
        with pytest.raises(OSError, match="had a write fail"):
            step()

    assert server.get("bkt", "f") == b"old"


def test_a_lost_session_is_begun_again_if_the_bytes_are_at_hand(server, fs, noise):
    with server.inject(Status(410), operation="upload_chunk", skip=1, times=1):
        fs.pipe_file("bkt/f", data := noise(2**20), block_size=2**18)

    assert server.get("bkt", "f") == data


def test_append_to_an_encoded_object_is_refused(server, fs):
    server.put("bkt", "f", stored := gzip.compress(b"old"), "gzip")

    with pytest.raises(OSError, match="content encoding"), fs.open("bkt/f", "ab") as file:
        write(file)
    assert server.get("bkt", "f") == stored


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param(lambda fs: fs.pipe_file("bkt/f", b"new"), b"new", id="write"),
        pytest.param(lambda fs: fs.touch("bkt/f"), b"", id="touch"),
        pytest.param(lambda fs: fs.copy("bkt/g", "bkt/f"), b"other", id="copy onto"),
        pytest.param(lambda fs: fs.mv("bkt/g", "bkt/f"), b"other", id="move onto"),
        pytest.param(lambda fs: fs.mv("bkt/f", "bkt/g"), None, id="move away"),
        pytest.param(lambda fs: fs.rm_file("bkt/f"), None, id="rm_file"),
        pytest.param(lambda fs: fs.rm("bkt/*"), None, id="rm"),
    ],
)
def test_a_change_invalidates_even_a_trusted_version(server, connect, change, expected):
    server.put("bkt", "g", b"other")
    fs = connect(version_ttl=1000)
    assert fs.cat_file("bkt/f") == b"old"
    change(fs)

    assert fs.cache_stats().bytes_cached == 0
    with pytest.raises(FileNotFoundError) if expected is None else contextlib.nullcontext():
        assert fs.cat_file("bkt/f") == expected
