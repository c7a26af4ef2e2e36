"""Objects and buckets that only an object store has, set up on the bundled GCS server."""

import uuid

from tensorproof import Clause, Severity
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof.gcs import Status
from tensorproof_suite.filesystem._support.capabilities import GZIP_RANGES, SERVER
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import DIGITS, MIB, attempt, cases, payload, ranges
from tensorproof_suite.filesystem._support.folder import Folder
from tensorproof_suite.filesystem._support.server import PLAIN_TEXT, plant, plant_gzip
from tensorproof_suite.filesystem._support.whole_files import READERS, WRITERS, pick

FSY_40 = Clause(
    "FSY-40",
    """Reading the whole of an object stored with `Content-Encoding: gzip` gives all of its decoded bytes or
    all of its stored bytes, or raises OSError. It never gives a part.""",
    needs=[SERVER],
)


@FSY_40
@cases("reader", pick(READERS, "open cat_file get_file"))
def test_gzip_object_is_read_whole(fs, folder, local, proof_scratch, reader):
    folder.create()
    stored = plant_gzip(proof_scratch, folder, "f", PLAIN_TEXT)
    results = []
    if not attempt(lambda: results.append(reader(fs, "f", len(PLAIN_TEXT), local)), OSError):
        (data,) = results
        what = "decoded bytes cut short" if PLAIN_TEXT.startswith(data) else "other bytes"
        expect(
            data in (PLAIN_TEXT, stored),
            expected="all decoded or all stored bytes",
            got=f"{len(data)} {what}",
            severity=Severity.CRITICAL,
        )


FSY_41 = Clause(
    "FSY-41",
    "A range of an object stored with `Content-Encoding: gzip` is that slice of the whole `cat_file`.",
    needs=[SERVER, GZIP_RANGES],
)


@FSY_41
@ranges([(1, 3), (0, 10), (-4, None)])
def test_range_of_a_gzip_object_is_a_slice(fs, folder, proof_scratch, start, end):
    folder.create()
    plant_gzip(proof_scratch, folder, "f", PLAIN_TEXT)
    whole = fs.cat_file("f")
    expect_equal(fs.cat_file("f", start=start, end=end), whole[start:end])


FSY_42 = Clause(
    "FSY-42",
    """Writing to a bucket that does not exist raises FileNotFoundError, however much is written. Closing the
    writer does not put another error in its place.""",
    needs=[SERVER],
)


@FSY_42
@cases("size", {"small": 7, "past_a_block": 6 * MIB})
@cases("writer", pick(WRITERS, "open pipe_file put_file"))
def test_write_to_a_missing_bucket_fails(folder, local, writer, size):
    # The one path outside the scratch folder: it is on the bundled server, and nothing can be written there.
    missing = Client(folder.fs, f"absent-{uuid.uuid4().hex}", "missing_bucket")
    with expect_raises(FileNotFoundError, if_accepted=Severity.CRITICAL):
        writer(missing, "n", payload(size), local)


FSY_43 = Clause(
    "FSY-43",
    """Given only an empty object named `d/`, as consoles make for a folder, `isdir("d")` gives the same
    answer whatever was called before. With a file `d/x` as well, `d` is a directory, and `x` is its only
    entry besides, perhaps, itself.""",
    needs=[SERVER],
)
WARM_UPS = cases(
    "warm_up",
    {
        "repeated": lambda fs: fs.isdir("d"),
        "after_ls_of_parent": lambda fs: fs.ls(""),
        "after_ls": lambda fs: attempt(lambda: fs.ls("d"), FileNotFoundError),
        "after_find_of_parent": lambda fs: fs.find(""),
        "after_find": lambda fs: fs.find("d"),
    },
)


@FSY_43
@WARM_UPS
def test_placeholder_gets_one_answer(fs, folder, proof_scratch, warm_up):
    folder.create({"f": DIGITS})
    plant(proof_scratch, folder, "d/", b"")
    cold = fs.isdir("d")
    fs.invalidate_cache()
    warm_up(fs)
    expect_equal(fs.isdir("d"), cold)


@FSY_43
@WARM_UPS
def test_placeholder_with_a_file_is_a_directory(fs, folder, proof_scratch, warm_up):
    folder.create({"d/x": DIGITS})
    plant(proof_scratch, folder, "d/", b"")
    warm_up(fs)
    expect_equal(fs.isdir("d"), True)
    expect_equal([name for name in folder.names(fs.ls("d", detail=False)) if name != "d"], ["d/x"])


FSY_49a = Clause(
    "FSY-49a",
    """A recursive `mv` or `copy` carries along an empty folder that is kept by a placeholder object, or
    raises OSError and leaves it where it was.""",
    needs=[SERVER],
)


@FSY_49a
@cases("method", {"mv": "mv", "copy": "copy"})
def test_placeholder_is_carried_along(fs, cloud, method):
    cloud.plant("d/x", DIGITS)
    cloud.plant("d/e/", b"")
    refused = attempt(lambda: getattr(fs, method)("d", "n", recursive=True), OSError)
    wanted = "d/e/" if refused else "n/e/"
    expect(wanted in cloud.files(), expected=f"the placeholder {wanted!r}", got="no placeholder there")


FSY_49b = Clause("FSY-49b", "`walk` never gives a folder's placeholder as one of its files.", needs=[SERVER])


@FSY_49b
def test_placeholder_is_not_a_file(fs, cloud):
    for name, data in {"d/": b"", "d/e/": b"", "d/x": DIGITS}.items():
        cloud.plant(name, data)
    expect_equal([name for _, _, files in fs.walk("d") for name in files], ["x"])


FSY_49c = Clause(
    "FSY-49c", "A recursive `rm` takes the placeholders of a tree's folders with it.", needs=[SERVER]
)


@FSY_49c
def test_placeholders_are_removed(fs, cloud):
    for name, data in {"d/": b"", "d/e/": b"", "d/e/x": DIGITS, "d/empty/": b"", "d2/": b""}.items():
        cloud.plant(name, data)
    fs.rm("d", recursive=True)
    expect_equal(sorted(cloud.files()), ["d2/"])


FSY_57 = Clause(
    "FSY-57",
    """A bucket is a directory, even when it is empty. A file at its top is written, listed, copied and
    removed like any other, and the bucket outlives it. Asking about a bucket takes no right to list all
    buckets.""",
    needs=[SERVER],
)


def new_bucket(proof_scratch, folder):
    """On the bundled server, so it is no one else's."""
    proof_scratch.subject.server.create_bucket(name := f"empty-{uuid.uuid4().hex}")
    folder.fs.invalidate_cache()
    return Folder(folder.fs, name)


@FSY_57
@cases("method", {name: name for name in ("exists", "isdir", "isfile", "info", "ls", "find", "du")})
def test_empty_bucket_is_a_directory(proof_scratch, folder, method):
    with proof_scratch.subject.server.inject(Status(403), operation="list_buckets"):
        answer = getattr(new_bucket(proof_scratch, folder).client(), method)("")
    expected = {"isfile": False, "info": "directory", "ls": [], "find": [], "du": 0}.get(method, True)
    expect_equal(answer["type"] if method == "info" else answer, expected)


@FSY_57
def test_files_at_the_top_of_a_bucket(proof_scratch, folder):
    bucket = new_bucket(proof_scratch, folder)
    fs = bucket.client()
    fs.ls("")
    fs.pipe({"f": DIGITS, "d/g": b"in d"})
    fs.copy("f", "n")
    expect_equal(bucket.names(fs.ls("", detail=False)), ["d", "f", "n"])
    expect_equal(bucket.names(fs.glob("*")), ["d", "f", "n"])
    expect_equal(bucket.names(fs.find("")), ["d/g", "f", "n"])
    fs.rm(["f", "n", "d/g"])
    bucket.expect({})
    expect_equal(fs.isdir(""), True)
