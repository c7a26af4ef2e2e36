"""blockfs over s3fs, against moto."""

import uuid

import fsspec
import pytest

from blockfs import BlockFileSystem, ObjectChanged
from blockfs._spool import CHUNK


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
    inner = fs._driver.inner
    call = inner._call_s3

    def intercept(method, change):
        async def changed(name, *args, **kwargs):
            reply = await call(name, *args, **kwargs)
            return change(reply, kwargs) if name == method else reply

        monkeypatch.setattr(inner, "_call_s3", changed)

    return intercept


def test_a_url_is_written_read_and_cached(s3_options, bucket):
    url = f"blockfs::s3://{bucket}/f"
    with fsspec.open(url, "w", s3=s3_options) as file:
        file.write("text")
    for _ in range(2):
        with (opened := fsspec.open(url, "r", s3=s3_options)) as file:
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

    with pytest.raises(OSError, match="asked for bytes 16-31/64"):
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


def test_append_is_refused(s3, fs, bucket):
    s3.pipe_file(f"{bucket}/f", b"old")

    with pytest.raises(NotImplementedError, match="append"):
        fs.open(f"{bucket}/f", "ab")
    assert s3.cat_file(f"{bucket}/f") == b"old"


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

    monkeypatch.setattr(fs._driver.inner, "_lsdir", list_all_but_the_bucket)
    assert fs.ls(f"{bucket}/f") == [f"{bucket}/f"]
    answers("head_object", refuse)
    with pytest.raises(PermissionError):
        fs.exists(f"{bucket}/f")
