"""What a filesystem says about one path."""

import gzip
from datetime import datetime

import pytest

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof_suite.filesystem._support.capabilities import PLAIN_PATHS
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import DIGITS, TREE, attempt, cases, labelled
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick, read, write

FSY_22 = Clause(
    "FSY-22",
    """`exists` is true for files and directories, `isfile` only for files and `isdir` only for directories,
    whether or not anything has been listed. The start of a name is not a name.""",
)

# What to call before asking: a filesystem may answer from the listings that these leave behind.
WARM_UPS = cases(
    "warm_up",
    {"cold": lambda fs: None, "after_ls": lambda fs: fs.ls(""), "after_find": lambda fs: fs.find("")},
)


@FSY_22
@WARM_UPS
@cases(
    "name, kind",
    {
        "file": ("f", "file"),
        "nested_file": ("d/e/g", "file"),
        "directory": ("d/e", "directory"),
        "directory_of_directories": ("d", "directory"),
        "missing": ("x", None),
        "start_of_a_file": ("n", None),
        "start_of_a_directory": ("di", None),
        "missing_parent": ("x/f", None),
    },
)
def test_predicates_agree(fs, folder, name, kind, warm_up):
    folder.create(labelled("f", "f2", "d/e/g", "dir/g", "n2"))
    warm_up(fs)
    expect_equal(fs.exists(name), kind is not None)
    expect_equal(fs.isfile(name), kind == "file")
    expect_equal(fs.isdir(name), kind == "directory")


FSY_23 = Clause(
    "FSY-23",
    """`info` gives a file's type and size, as do `size` and `sizes`, and calls a directory a directory. For
    a missing path they raise FileNotFoundError.""",
)


@FSY_23
@WARM_UPS
def test_info_tells_files_from_directories(fs, folder, warm_up):
    folder.create(TREE)
    warm_up(fs)
    for name in ("f", "d/g"):
        info = fs.info(name)
        expect_equal((info["type"], info["size"]), ("file", len(TREE[name])))
    expect_equal(fs.info("d")["type"], "directory")


@FSY_23
def test_sizes_come_in_order(fs, folder):
    folder.create({"a": bytes(70_000), "b": b"", "c": DIGITS})
    expect_equal(fs.size("a"), 70_000)
    expect_equal(fs.sizes(["c", "a", "b", "c"]), [10, 70_000, 0, 10])


@FSY_23
@WARM_UPS
@pytest.mark.parametrize("method", ["info", "size"])
def test_describing_a_missing_path_fails(fs, folder, method, warm_up):
    folder.create({"n2": DIGITS})
    warm_up(fs)
    with expect_raises(FileNotFoundError, if_accepted=Severity.MAJOR):
        getattr(fs, method)("n")


FSS_23 = Clause(
    "FSS-23",
    """`info` and each entry of `ls(detail=True)` have a `name`, which is the full path without protocol, a
    `type`, and a `size` that is an int or None. The two agree on them, unless the listing's size is None, and
    `ls(detail=False)` gives the same names.""",
)


@FSS_23
@cases("name, kind", {"file": ("d/g", "file"), "directory": ("d", "directory")})
@cases("by_url", {"path": False, "url": True})
def test_info_names_the_full_path(fs, folder, by_url, name, kind):
    folder.create({"d/g": DIGITS})
    info = (fs.with_protocol() if by_url else fs).info(name)
    # Filesystems differ on a slash at either end, and take their own names back with or without.
    expect_equal((info["name"].strip("/"), info["type"]), (folder.full(name).strip("/"), kind))
    expect(isinstance(info["size"], int | None), expected="a size that is an int or None", got=info["size"])


@FSS_23
def test_listing_agrees_with_info(fs, folder):
    folder.create(TREE)
    entries = fs.ls("", detail=True)
    expect_equal(sorted(fs.ls("", detail=False)), sorted(entry["name"] for entry in entries))
    expect_equal(len(entries), 5)
    fs.raw.invalidate_cache()
    for entry in entries:
        info = fs.info(folder.relative(entry["name"]))
        keys = ("type", "size") if entry["type"] == "file" and entry["size"] is not None else ("type",)
        expect_equal({key: info[key] for key in keys}, {key: entry[key] for key in keys})
        expect(isinstance(entry["size"], int | None), expected="a size that is an int or None", got=entry)


FSS_43 = Clause(
    "FSS-43",
    """`ukey` and `checksum` stay the same for a file that is only read or listed, and change when it is
    replaced by one of another size.""",
)


@FSS_43
@pytest.mark.parametrize("method", ["ukey", "checksum"])
def test_token_follows_the_content(fs, folder, method):
    folder.create({"f": DIGITS})
    token = getattr(fs, method)
    before = token("f")
    read(fs, "f")
    fs.ls("")
    expect(token("f") == before, expected="the same token as before", got="another")
    write(fs, "f", b"new")
    expect(token("f") != before, expected="a new token", got="the old one")


FSS_46 = Clause(
    "FSS-46",
    """`modified` gives a datetime that reading the file does not change and overwriting it does not set
    back. For a missing file it raises FileNotFoundError.""",
)


@FSS_46
def test_modified_follows_writes(fs, folder):
    folder.create({"f": DIGITS})
    before = fs.modified("f")
    expect(isinstance(before, datetime), expected="a datetime", got=before)
    read(fs, "f")
    expect_equal(fs.modified("f"), before)
    write(fs, "f", b"new")
    after = fs.modified("f")
    expect(after >= before, expected=f"no earlier than {before}", got=after)


@FSS_46
def test_modified_of_a_missing_file_fails(fs, folder):
    folder.create({"n2": DIGITS})
    with expect_raises(FileNotFoundError):
        fs.modified("n")


FSY_56 = Clause(
    "FSY-56",
    """What a file holds does not change what it is. One that looks like a page of links, a listing, an error
    or compressed data is a file like any other.""",
)


@FSY_56
@cases(
    "data",
    {
        "links": b'<html><a href="g">g</a> <a href="e/">e</a></html>',
        "json": b'{"error": {"code": 404, "message": "Not Found"}, "items": []}',
        "xml": b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>',
        "gzip": gzip.compress(DIGITS, mtime=0),
    },
)
def test_content_is_not_interpreted(fs, folder, data):
    folder.create({"f.txt": data, "plain.txt": DIGITS})
    expect_equal(fs.cat_file("f.txt"), data)
    expect_equal(fs.size("f.txt"), len(data))
    expect_equal((fs.isfile("f.txt"), fs.isdir("f.txt")), (True, False))
    if folder.names(fs.find("plain.txt")) == ["plain.txt"]:  # Otherwise the content is not to blame.
        expect_equal(folder.names(fs.find("f.txt")), ["f.txt"])


FSS_57 = Clause(
    "FSS-57",
    """`created` gives a datetime that reading the file does not change. For a missing file it raises
    FileNotFoundError.""",
)


@FSS_57
def test_created_stays(fs, folder):
    folder.create({"f": DIGITS})
    before = fs.created("f")
    expect(isinstance(before, datetime), expected="a datetime", got=before)
    read(fs, "f")
    expect_equal(fs.created("f"), before)
    with expect_raises(FileNotFoundError):
        fs.created("n")


FSS_60 = Clause(
    "FSS-60",
    """If `info` gives a file's `mode`, a new file has the same one however it was written, in a transaction
    too.""",
)


def write_in_a_transaction(fs, name, data, _):
    with fs.raw.transaction:
        write(fs, name, data)


@FSS_60
@cases("writer", {**pick(WRITERS, "pipe_file"), "transaction": write_in_a_transaction})
def test_permissions_do_not_depend_on_the_route(fs, folder, local, writer):
    folder.require_writing()
    folder.create({"f": DIGITS})
    if (usual := fs.info("f").get("mode")) is None:
        raise Unsupported("`info` gives no `mode`")
    if attempt(lambda: writer(fs, "n", DIGITS, local), Exception):
        raise Unsupported("the subject cannot write in this way")
    expect_equal(fs.info("n").get("mode"), usual)


FSY_34c = Clause(
    "FSY-34c",
    "Where paths have no slash in front, a file's path with one means the same file, or nothing.",
    needs=[PLAIN_PATHS],
)


@FSY_34c
@WARM_UPS
def test_leading_slash_makes_no_other_file(fs, folder, warm_up):
    folder.create({"f": DIGITS})
    if folder.path.startswith("/"):
        raise Unsupported("the subject's paths begin with a slash")
    warm_up(fs)
    rooted, found = Client(folder.fs, f"/{folder.path}", "with_a_slash"), []
    if not attempt(lambda: found.append(rooted.info("f")), Exception):
        expect_equal((found[0]["type"], found[0]["size"]), ("file", len(DIGITS)))
