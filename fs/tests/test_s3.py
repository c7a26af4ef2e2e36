"""blockfs over s3fs, against moto."""

import contextlib
import threading
import uuid

import fsspec
import pytest

from blockfs import BlockFileSystem, ObjectChanged
from blockfs._base.spool import CHUNK
from test_support.waiting import eventually

MIB = 2**20


@pytest.fixture(scope="module")
def s3(s3_options):
    return fsspec.filesystem("s3", use_listings_cache=False, **s3_options)


@pytest.fixture(scope="module")
def fs(s3):
    return BlockFileSystem(s3, block_size=16, max_bytes=1024, skip_instance_cache=True)


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return name


@pytest.fixture
def answers(fs, monkeypatch):
    """Passes the answers to one kind of S3 call through a function."""
    inner = fs._store.inner
    call = inner._call_s3

    def intercept(method, change):
        async def changed(name, *args, **kwargs):
            reply = await call(name, *args, **kwargs)
            return change(reply, kwargs) if name == method else reply

        monkeypatch.setattr(inner, "_call_s3", changed)

    return intercept


def error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"


@pytest.fixture
def once(moto):
    """Makes the first request that changes something, and is not a step of an upload, fail with a 503."""

    def install(*, applied, then=lambda: None):
        def interfere(request, carry_out):
            if request.method in ("GET", "HEAD") or {"uploads", "partNumber"} & request.args.keys():
                return None
            moto.interfere = None
            if applied:
                carry_out()
            then()
            return error(503, "ServiceUnavailable")

        moto.interfere = interfere

    return install


@pytest.fixture(autouse=True)
def _no_interference(moto, monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.001)  # No long pause before a retry.
    moto.interfere = None
    moto.requests.clear()


def test_a_url_is_written_read_and_cached(s3_options, bucket):
    url = f"blockfs+s3://{bucket}/f"
    with fsspec.open(url, "w", **s3_options) as file:
        file.write("text")
    for _ in range(2):
        with (opened := fsspec.open(url, "r", **s3_options)) as file:
            assert file.read() == "text"

    assert opened.fs.cache_stats().fetches == 1


def test_ranges_are_slices(s3, fs, bucket):
    s3.pipe_file(f"{bucket}/f", data := b"0123456789")

    for start, end in [(2, 5), (5, 2), (3, 3), (0, 0), (-3, None), (10, None), (None, -30)]:
        assert fs.cat_file(f"{bucket}/f", start, end) == data[start:end]


@pytest.mark.parametrize("new", [b"B" * 32, b"B", None], ids=["same size", "shorter", "deleted"])
def test_a_handle_never_reads_on_into_another_version(s3, fs, bucket, new):
    s3.pipe_file(path := f"{bucket}/f", b"A" * 32)
    with fs.open(path) as file:
        assert file.read(1) == b"A"
        s3.pipe_file(path, new) if new else s3.rm_file(path)
        with pytest.raises(ObjectChanged):
            file.read()

    assert (fs.cat_file(path) if fs.exists(path) else None) == new


def test_a_reply_for_another_range_is_refused(s3, fs, bucket, answers):
    s3.pipe_file(f"{bucket}/f", bytes(64))
    answers("get_object", lambda reply, request: {**reply, "ContentRange": "bytes 0-15/64"})

    with pytest.raises(OSError, match="asked for bytes 16-31, got 0-15"):
        fs.cat_file(f"{bucket}/f", 16, 20)


@pytest.mark.parametrize("size", [3, CHUNK + 1])
def test_creating_is_exclusive_until_the_last_moment(s3, fs, bucket, size):
    file = fs.open(path := f"{bucket}/f", "xb")
    file.write(bytes(size))
    s3.pipe_file(path, b"rival")

    with pytest.raises(FileExistsError):
        file.close()
    assert s3.cat_file(path) == b"rival"
    assert not s3.list_multipart_uploads(bucket)


def test_a_large_write_arrives_whole(s3, fs, bucket, noise):
    fs.pipe_file(f"{bucket}/f", data := noise(CHUNK + 1))

    assert s3.cat_file(f"{bucket}/f") == data


@pytest.mark.parametrize("size", [None, 0, 3, 5 * MIB])
def test_append_keeps_the_old_bytes_and_their_metadata(s3, fs, moto, bucket, noise, size):
    kept = {"ContentType": "text/x-log", "Metadata": {"owner": "me"}, "StorageClass": "STANDARD_IA"}
    path, old = f"{bucket}/f", noise(size or 0)
    if size is not None:
        s3.pipe_file(path, old, **kept)
    moto.requests.clear()
    with fs.open(path, "ab") as file:
        file.write(b"new")

    assert sum(each.content_length or 0 for each in moto.requests) < 1000
    assert any(each.method == "GET" and "Range" in each.headers for each in moto.requests) == (size == 3)
    assert s3.cat_file(path) == old + b"new"
    head = s3.call_s3("head_object", Bucket=bucket, Key="f")
    assert size is None or {name: head[name] for name in kept} == kept


@pytest.mark.parametrize(("size", "step"), [(3, "GET"), (5 * MIB, "POST"), (5 * MIB, "PUT")])
def test_append_never_overwrites_a_rivals_write(s3, fs, moto, bucket, size, step):
    def interfere(request, carry_out):
        if request.method == step:
            moto.interfere = None
            carry_out()
            s3.pipe_file(path, b"a rival's")

    s3.pipe_file(path := f"{bucket}/f", bytes(size))
    file = fs.open(path, "ab")
    file.write(b"new")
    moto.interfere = interfere
    with pytest.raises(OSError, match=r"no longer|replaced|range"):
        file.close()

    assert s3.cat_file(path) == b"a rival's"
    assert not s3.list_multipart_uploads(bucket)


def test_a_write_is_sent_while_it_is_written_and_dropped_if_it_fails(s3, fs, moto, bucket, monkeypatch):
    monkeypatch.delattr("tempfile.TemporaryFile")
    with contextlib.suppress(ZeroDivisionError), fs.open(f"{bucket}/f", "wb", block_size=5 * MIB) as file:
        file.write(bytes(5 * MIB + 1))
        assert len(s3.list_multipart_uploads(bucket)) == 1
        raise ZeroDivisionError

    assert (s3.find(bucket), s3.list_multipart_uploads(bucket)) == ([], [])


def test_parts_grow_when_the_size_is_not_known(s3, fs, moto, bucket, noise, monkeypatch):
    monkeypatch.setattr("blockfs._stores.s3.upload._PARTS_PER_DOUBLING", 1)
    with fs.open(f"{bucket}/f", "wb", block_size=5 * MIB) as file:
        file.write(data := noise(15 * MIB + 1))

    sizes = [each.content_length for each in moto.requests if "partNumber" in each.args]
    assert sorted(sizes) == [1, 5 * MIB, 10 * MIB]
    assert s3.cat_file(f"{bucket}/f") == data


def test_a_small_file_takes_one_request_and_none_after_a_listing(s3, s3_options, moto, bucket):
    s3.pipe_file(path := f"{bucket}/f", b"data")
    fs = fsspec.filesystem("blockfs+s3", **s3_options, blockfs={"version_ttl": 1000})
    moto.requests.clear()
    assert fs.open(path).read() == b"data"
    assert [each.method for each in moto.requests] == ["GET"]

    s3.pipe_file(path, b"newer")
    fs.ls(bucket)
    moto.requests.clear()
    assert (fs.size(path), moto.requests) == (5, [])
    assert fs.cat_file(path) == b"newer"


def test_the_disk_cache_is_not_for_other_keys(s3, s3_options, moto, bucket, tmp_path):
    def read(secret):
        ours = {"cache_dir": tmp_path, "version_ttl": 1000}
        options = {**s3_options, "secret": secret, "skip_instance_cache": True}
        return fsspec.filesystem("blockfs+s3", **options, blockfs=ours).cat_file(f"{bucket}/f")

    s3.pipe_file(f"{bucket}/f", b"data")
    read("right")
    moto.interfere = lambda request, _: error(403, "AccessDenied")

    assert read("right") == b"data"
    with pytest.raises(PermissionError):
        read("wrong")


def test_the_methods_of_s3fs_are_there(fs, bucket):
    fs.pipe_file(path := f"{bucket}/f", b"data")
    fs.setxattr(f"blockfs::s3://{path}", owner="me")

    assert fs.getxattr(path, "owner") == "me"
    assert f"/{path}?" in fs.url(path)


def test_a_name_like_a_version_names_only_itself(fs, bucket):
    files = {f"{bucket}/a": b"plain", f"{bucket}/a?versionId=1": b"odd"}
    fs.pipe(files)

    assert {name: fs.cat_file(name) for name in fs.ls(bucket)} == files
    fs.rm_file(f"{bucket}/a?versionId=1")
    assert fs.ls(bucket) == [f"{bucket}/a"]


def test_a_tree_is_removed_in_one_request_and_a_refusal_is_reported(fs, bucket, answers):
    fs.pipe({f"{bucket}/d/{number}": b"" for number in range(3)})
    batches = []

    def refuse_one(reply, request):
        batches.append(len(request["Delete"]["Objects"]))
        return {"Errors": [{"Key": "d/1", "Code": "AccessDenied", "Message": "Access Denied"}]}

    answers("delete_objects", refuse_one)
    with pytest.raises(PermissionError, match="d/1"):
        fs.rm(f"{bucket}/d", recursive=True)
    assert batches == [3]


def test_a_refusal_is_not_taken_for_a_missing_file(fs, bucket, answers, monkeypatch):
    fs.pipe_file(f"{bucket}/f", b"data")

    async def list_all_but_the_bucket(path, *args, **kwargs):
        if path == bucket:
            raise PermissionError
        return []

    def refuse(reply, request):
        raise PermissionError

    monkeypatch.setattr(fs._store.inner, "_lsdir", list_all_but_the_bucket)
    assert fs.ls(f"{bucket}/f") == [f"{bucket}/f"]
    answers("head_object", refuse)
    with pytest.raises(PermissionError):
        fs.exists(f"{bucket}/f")


# Each change, and the object that it leaves with these bytes.
CHANGES = {
    "write": (lambda fs, d: fs.pipe_file(f"{d}/f", b"new"), "f", b"new"),
    "write a new name": (lambda fs, d: fs.pipe_file(f"{d}/n", b"new"), "n", b"new"),
    "create": (lambda fs, d: fs.pipe_file(f"{d}/n", b"new", mode="create"), "n", b"new"),
    "write in parts": (lambda fs, d: fs.pipe_file(f"{d}/f", bytes(CHUNK + 1)), "f", bytes(CHUNK + 1)),
    "rm_file": (lambda fs, d: fs.rm_file(f"{d}/f"), "f", None),
    "rm": (lambda fs, d: fs.rm(d, recursive=True), "f", None),
    "copy": (lambda fs, d: fs.copy(f"{d}/f", f"{d}/g"), "g", b"old"),
    "mv": (lambda fs, d: fs.mv(f"{d}/f", f"{d}/n"), "n", b"old"),
}


@pytest.fixture
def folder(s3, bucket):
    s3.pipe({f"{bucket}/d/f": b"old", f"{bucket}/d/g": b"other"})
    return f"{bucket}/d"


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_survives_one_failure(s3, fs, moto, folder, once, name, applied):
    change, changed, expected = CHANGES[name]
    once(applied=applied)
    doubtful = applied and name == "create"  # Another client may have created it, with the same bytes.
    with pytest.raises(OSError, match="may or may not") if doubtful else contextlib.nullcontext():
        change(fs, folder)

    assert moto.interfere is None
    assert (s3.cat_file(f"{folder}/{changed}") if s3.exists(f"{folder}/{changed}") else None) == expected


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_whose_answer_is_lost_spares_a_later_write(s3, fs, folder, once, name):
    change, changed, _ = CHANGES[name]
    once(applied=True, then=lambda: s3.pipe_file(f"{folder}/{changed}", b"a rival's"))
    with contextlib.suppress(OSError):  # Nothing may be left to show that the first try arrived.
        change(fs, folder)

    assert s3.cat_file(f"{folder}/{changed}") == b"a rival's"


def test_a_move_spares_a_source_that_was_replaced_meanwhile(s3, fs, folder, once):
    once(applied=True, then=lambda: s3.pipe_file(f"{folder}/f", b"a rival's"))
    with pytest.raises(ObjectChanged):
        fs.mv(f"{folder}/f", f"{folder}/n")

    assert s3.cat_file(f"{folder}/f") == b"a rival's"


def test_a_move_spares_a_source_that_is_replaced_at_the_last_moment(s3, fs, moto, folder):
    def interfere(request, _):
        if request.method == "DELETE":
            s3.pipe_file(f"{folder}/f", b"a rival's")

    moto.interfere = interfere
    with pytest.raises(ObjectChanged):
        fs.mv(f"{folder}/f", f"{folder}/n")

    assert s3.cat_file(f"{folder}/f") == b"a rival's"


@pytest.mark.parametrize("answer", [(501, "NotImplemented"), (412, "PreconditionFailed")], ids=str)
def test_a_move_ends_on_a_server_that_fails_every_condition(s3, fs, moto, folder, answer):
    moto.interfere = lambda request, _: error(*answer) if request.if_match else None
    fs.mv(f"{folder}/f", f"{folder}/n")

    assert s3.ls(folder) == [f"{folder}/g", f"{folder}/n"]


def test_a_lock_that_another_takes_during_a_retry_is_not_ours(s3, fs, bucket, once):
    once(applied=False, then=lambda: s3.pipe_file(f"{bucket}/lock", b""))

    with pytest.raises(OSError, match="may or may not"):
        fs.pipe_file(f"{bucket}/lock", b"", mode="create")


def test_a_block_size_for_reads_does_not_stop_writes(s3, s3_options, bucket):
    fsspec.filesystem("blockfs+s3", **s3_options, default_block_size=MIB).pipe_file(f"{bucket}/f", b"data")

    assert s3.cat_file(f"{bucket}/f") == b"data"


def test_a_key_that_a_bulk_removal_leaves_is_removed_singly(s3, fs, moto, folder):
    failed = "<Error><Key>d/{}</Key><Code>InternalError</Code></Error>"
    answer = f"<DeleteResult>{failed.format('f')}{failed.format('g')}</DeleteResult>"
    moto.interfere = lambda request, _: (200, answer) if "delete" in request.args else None
    fs.rm(folder, recursive=True)

    assert s3.find(folder) == []


def test_one_who_may_only_write_can_put_and_create(s3, fs, moto, bucket, tmp_path):
    (tmp_path / "up").write_bytes(b"new")
    moto.interfere = lambda request, _: None if request.method == "PUT" else error(403, "AccessDenied")
    fs.put(tmp_path / "up", f"{bucket}/put")
    with fs.open(f"{bucket}/created", "xb") as file:
        file.write(b"new")

    moto.interfere = None
    assert s3.cat(f"{bucket}/*") == {f"{bucket}/created": b"new", f"{bucket}/put": b"new"}


@pytest.mark.parametrize("size", [0, 3, CHUNK + 1])
def test_the_options_of_a_write_arrive_at_any_size(s3, fs, bucket, size):
    fs.pipe_file(f"{bucket}/f", bytes(size), acl="public-read", CacheControl="no-cache")
    fs.copy(f"{bucket}/f", f"{bucket}/g", acl="public-read", ContentType="text/x-log", Tagging="a=b")

    for key in "fg":
        grants = s3.call_s3("get_object_acl", Bucket=bucket, Key=key)["Grants"]
        assert "READ" in [grant["Permission"] for grant in grants]
        assert s3.call_s3("head_object", Bucket=bucket, Key=key)["CacheControl"] == "no-cache"
    assert s3.info(f"{bucket}/g")["ContentType"] == "text/x-log"
    assert s3.get_tags(f"{bucket}/g") == {"a": "b"}


def test_an_option_that_s3_does_not_have_is_refused(fs, folder):
    with pytest.raises(TypeError, match="content_type"):
        fs.open(f"{folder}/f", "wb", content_type="text/plain")
    with pytest.raises(TypeError, match="content_type"):
        fs.copy(f"{folder}/f", f"{folder}/g", content_type="text/plain")
    with pytest.raises(TypeError, match="preserve_etag"):
        fs.mv(f"{folder}/f", f"{folder}/g", preserve_etag=True)
    with pytest.raises(TypeError, match="generation"):
        fs.open(f"{folder}/f", generation=1)
    with pytest.raises(ValueError, match="5 MiB"):
        fs.open(f"{folder}/f", "wb", block_size=MIB)


@pytest.mark.parametrize("name", ["block_size", "chunksize"])
def test_parts_have_the_size_asked_for(s3, fs, bucket, noise, name):
    fs.pipe_file(f"{bucket}/f", data := noise(11 * MIB), **{name: 5 * MIB})

    assert s3.info(f"{bucket}/f")["ETag"].endswith('-3"')
    assert s3.cat_file(f"{bucket}/f") == data


def test_parts_grow_so_that_a_huge_file_fits(fs, moto, bucket, tmp_path):
    def refuse_parts(request, _):
        return error(403, "AccessDenied") if "partNumber" in request.args else None

    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(size := 10_000 * CHUNK + 1)
    moto.interfere = refuse_parts
    with pytest.raises(ValueError, match="needs a block_size of"):
        fs.put_file(tmp_path / "sparse", f"{bucket}/f", chunksize=CHUNK)
    with pytest.raises(PermissionError):
        fs.put_file(tmp_path / "sparse", f"{bucket}/f")

    (part_size,) = {each.content_length for each in moto.requests if "partNumber" in each.args}
    assert part_size * 10_000 >= size


@pytest.mark.parametrize(("local", "key"), [("up", "f.json"), ("up.json", "f")])
def test_an_upload_gets_a_content_type(s3, fs, bucket, tmp_path, local, key):
    (tmp_path / local).write_bytes(b"{}")
    fs.put_file(tmp_path / local, f"{bucket}/{key}")

    assert s3.info(f"{bucket}/{key}")["ContentType"] == "application/json"


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_move_keeps_the_key_the_class_and_the_metadata(s3, fs, bucket, monkeypatch, in_parts):
    kept = {
        "ServerSideEncryption": "aws:kms",
        "SSEKMSKeyId": "key",
        "StorageClass": "STANDARD_IA",
        "ContentType": "text/x-log",
        "Metadata": {"owner": "me"},
    }
    s3.pipe_file(f"{bucket}/f", b"data", **kept)
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 0 if in_parts else MIB)
    fs.mv(f"{bucket}/f", f"{bucket}/g")

    found = s3.call_s3("head_object", Bucket=bucket, Key="g")
    assert {name: found.get(name) for name in kept} == kept


def test_a_server_that_knows_no_conditions_is_sent_none(s3, s3_options, moto, bucket):
    s3.pipe_file(path := f"{bucket}/f", b"A" * 32)
    fs = fsspec.filesystem("blockfs+s3", **s3_options, local_expiry_check=True, blockfs={"block_size": 16})
    moto.interfere = lambda request, _: error(501, "NotImplemented") if request.if_match else None
    with fs.open(path) as file:
        assert file.read(1) == b"A"
        fs.pipe_file(path, b"B" * 32)
        with pytest.raises(ObjectChanged):
            file.read()


def test_a_placeholder_is_carried_along_and_is_never_a_file(s3, fs, bucket):
    s3.call_s3("put_object", Bucket=bucket, Key="d/e/")
    assert list(fs.walk(f"{bucket}/d")) == [(f"{bucket}/d", ["e"], []), (f"{bucket}/d/e", [], [])]
    fs.mv(f"{bucket}/d", f"{bucket}/n", recursive=True)

    assert [each["Key"] for each in s3.call_s3("list_objects_v2", Bucket=bucket)["Contents"]] == ["n/e/"]


def test_an_interrupted_write_does_not_wait_for_a_silent_server(s3, fs, moto, bucket, monkeypatch):
    monkeypatch.setattr("blockfs._files.writer.CLEANUP_SECONDS", 0.01)
    go_on = threading.Event()
    moto.interfere = lambda request, _: request.method == "DELETE" and go_on.wait(30) and None
    with contextlib.suppress(KeyboardInterrupt), fs.open(f"{bucket}/f", "wb", block_size=5 * MIB) as file:
        file.write(bytes(5 * MIB + 1))
        raise KeyboardInterrupt

    assert len(s3.list_multipart_uploads(bucket)) == 1
    go_on.set()
    eventually(lambda: not s3.list_multipart_uploads(bucket))
