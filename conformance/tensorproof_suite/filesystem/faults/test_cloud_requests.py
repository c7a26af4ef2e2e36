"""Which requests are tried again, and how many a call costs."""

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch, expect, expect_equal
from tensorproof.gcs import Disconnect, EmptyPage, PartialRewrite, Status
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.filesystem._support.capabilities import DEADLINE, FAULTS, SERVER
from tensorproof_suite.filesystem._support.data import DIGITS, cases, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import READERS, pick
from tensorproof_suite.filesystem.faults._answers import LARGE, SMALL, expect_bytes, large, outcome

CLD_22 = Clause(
    "CLD-22",
    """One request that is answered 503, or by GCS 429, or whose connection closes with no answer, does not
    fail a read or a listing: it is tried again. 4 s with no answer and no request is a failure.""",
    needs=[FAULTS],
)


# Not every pair: a client may wait a second or two before it tries again.
@CLD_22
@cases(
    "reader, fault",
    {"open-429": (READERS["open"], None), "cat_file-disconnect": (READERS["cat_file"], Disconnect())},
)
def test_read_is_tried_again(fs, cloud, local, reader, fault):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.inject(fault or cloud.throttling(), "f", operation="read", times=1)
    expect_bytes(cloud.run(lambda: reader(fs, "f", SMALL, local)), data)


@CLD_22
def test_listing_is_tried_again(fs, folder, cloud):
    cloud.plant("d/f", payload(SMALL))
    cloud.inject(Status(503), operation="list", times=1)
    expect_equal(folder.names(cloud.run(lambda: fs.ls("d", detail=False))), ["d/f"])


CLD_23 = Clause(
    "CLD-23",
    """A refusal is final. If the requests for a 64 KiB object's bytes are answered 403, a read raises after
    no more than two of them.""",
    needs=[FAULTS],
)


@CLD_23
@cases("reader", pick(READERS, "open cat_file get_file"))
def test_refusal_is_not_tried_again(fs, cloud, local, reader):
    cloud.plant("f", payload(SMALL))
    rule = cloud.inject(Status(403), "f", operation="read")
    call = cloud.start(lambda: outcome(lambda: reader(fs, "f", SMALL, local)))
    cloud.wait_until(lambda: call.done or rule.hits > 2)
    if rule.hits > 2:
        raise Mismatch(expected="at most two requests", got="a third", severity=Severity.MINOR)
    expect(isinstance(cloud.finish(call), Exception), expected="an error", got="success")


CLD_24 = Clause(
    "CLD-24",
    """Retries back off. While the server answers everything with 503, one `cat_file` with a deadline of 0.5 s
    makes no more than 20 requests without a pause of 0.3 s.""",
    needs=[FAULTS, DEADLINE],
)


@CLD_24
def test_outage_is_not_hammered(cloud):
    cloud.plant("f", payload(SMALL))
    fs = cloud.client_with_deadline()
    rule = cloud.inject(Status(503))
    call = cloud.start(lambda: outcome(lambda: fs.cat_file("f")))
    cloud.wait_until(lambda: call.done or rule.hits)
    wait_until(lambda: call.done or rule.hits > 20, 0.3, progress=lambda: rule.hits)
    if rule.hits > 20:
        raise Mismatch(
            expected="at most 20 requests", got="more, with hardly a pause", severity=Severity.MINOR
        )


CLD_25 = Clause(
    "CLD-25",
    "Reading a 6 MiB object once, from start to end and with no fault, downloads no byte of it twice.",
    needs=[FAULTS],
)


@CLD_25
@cases("reader", pick(READERS, "open pieces cat_file get_file"))
def test_one_pass_downloads_each_byte_once(fs, cloud, local, reader):
    data = large()
    cloud.plant("f", data)
    expect_bytes(cloud.run(lambda: reader(fs, "f", LARGE, local)), data)
    cloud.expect_downloaded_once("f", LARGE)


CLD_30 = Clause(
    "CLD-30",
    """One request that is answered 401 "Invalid Credentials", as when a token has just expired, does not fail
    a read or a write: it is tried again. 4 s with no answer and no request is a failure.""",
    needs=[SERVER],
)
EXPIRED = Status(401, "Invalid Credentials")


@CLD_30
def test_read_outlives_its_token(fs, cloud):
    cloud.plant("f", DIGITS)
    cloud.inject(EXPIRED, "f", operation="read", times=1)
    expect_bytes(cloud.run(lambda: fs.cat_file("f")), DIGITS)


@CLD_30
def test_write_outlives_its_token(fs, cloud):
    for operation in ("upload", "upload_chunk"):
        cloud.inject(EXPIRED, "n", operation=operation, times=1)
    cloud.run(lambda: fs.pipe_file("n", DIGITS))
    expect_tree(cloud.files(), {"n": DIGITS})


CLD_31a = Clause(
    "CLD-31a",
    """An empty page that has a token is not the end of a listing: `ls`, `find` and `isdir` go on to the
    next.""",
    needs=[SERVER],
)


@CLD_31a
@cases(
    "ask, answer",
    {
        "ls": (lambda fs, folder: folder.names(fs.ls("d", detail=False)), ["d/f"]),
        "find": (lambda fs, folder: folder.names(fs.find("d")), ["d/f"]),
        "isdir": (lambda fs, folder: fs.isdir("d"), True),
    },
)
def test_empty_page_is_not_the_end(fs, folder, cloud, ask, answer):
    cloud.plant("d/f", DIGITS)
    cloud.inject(EmptyPage())
    expect_equal(cloud.run(lambda: ask(fs, folder)), answer)


CLD_31b = Clause(
    "CLD-31b", "A copy that the store makes in several calls is whole when `copy` returns.", needs=[SERVER]
)


@CLD_31b
def test_unfinished_rewrite_is_continued(fs, cloud):
    cloud.plant("f", DIGITS)
    cloud.inject(PartialRewrite(), times=1)
    cloud.run(lambda: fs.copy("f", "n"))
    expect_tree(cloud.files(), {"f": DIGITS, "n": DIGITS})


CLD_32 = Clause(
    "CLD-32",
    """An error need not come in the store's own format. One 503 with no body, or with a page or other JSON in
    it, is tried again like any other.""",
    needs=[FAULTS],
)


@CLD_32
@cases("body", {"empty": "", "page": "<html><h1>Try again</h1>", "json": '{"error": "try_again"}'})
def test_odd_error_is_tried_again(fs, cloud, body):
    cloud.plant("f", DIGITS)
    cloud.inject(Status(503, body=body), "f", operation="read", times=1)
    expect_bytes(cloud.run(lambda: fs.cat_file("f")), DIGITS)
