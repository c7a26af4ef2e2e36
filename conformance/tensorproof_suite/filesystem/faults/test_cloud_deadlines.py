"""A server that stalls, trickles or is down, and a client that was given a deadline."""

from tensorproof import Clause, Severity
from tensorproof.checks import expect, expect_equal
from tensorproof.gcs import Stall, Status, Trickle
from tensorproof_suite.filesystem._support.capabilities import DEADLINE, FAULTS
from tensorproof_suite.filesystem._support.data import DIGITS, cases, payload
from tensorproof_suite.filesystem._support.whole_files import READERS, WRITERS, pick, read
from tensorproof_suite.filesystem.faults._answers import (
    SMALL,
    expect_bytes,
    expect_bytes_or_error,
    expect_not_missing,
    outcome,
)

IN_TIME = "A client with a deadline of 0.5 s"
TRIES = 20


def by_deadline(cloud, rule, action):
    """On a busy machine so short a deadline can pass before the fault is reached. That shows nothing."""
    for _ in range(TRIES):
        got = cloud.run_by_deadline(lambda: outcome(action))
        if rule.hits:
            break
    return got


def once_healthy(cloud, action):
    """For the same reason, a few timeouts are forgiven when there is no fault."""
    for _ in range(TRIES):
        if not isinstance(got := cloud.run(lambda: outcome(action)), TimeoutError):
            break
    if isinstance(got, Exception):
        raise got
    return got


CLD_10a = Clause(
    "CLD-10a",
    f"""{IN_TIME} raises within 3 s if the reply with an object's bytes never starts, stops part of the way,
    or comes a byte at a time. The error is not FileNotFoundError.""",
    needs=[FAULTS, DEADLINE],
)


@CLD_10a
@cases(
    "reader, fault",
    {
        "open-before_headers": (READERS["open"], Stall()),
        "open-mid_body": (READERS["open"], Stall(after=1000)),
        "open-trickle": (READERS["open"], Trickle(interval=0.05)),
        "cat_file-before_headers": (READERS["cat_file"], Stall()),
        "cat_file-trickle": (READERS["cat_file"], Trickle(interval=0.05)),
        "get_file-mid_body": (READERS["get_file"], Stall(after=1000)),
    },
)
def test_slow_read_ends_by_the_deadline(cloud, local, reader, fault):
    data = payload(SMALL)
    cloud.plant("f", data)
    fs = cloud.client_with_deadline()
    rule = cloud.inject(fault, "f", operation="read")
    got = by_deadline(cloud, rule, lambda: reader(fs, "f", SMALL, local))
    expect_bytes_or_error(got, data)
    expect_not_missing(got)


CLD_10b = Clause(
    "CLD-10b",
    """A read that ran out of time leaves nothing behind: once the server is well again, the same client reads
    the right bytes.""",
    needs=[FAULTS, DEADLINE],
)


@CLD_10b
def test_read_recovers_from_a_timeout(cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    fs = cloud.client_with_deadline()
    by_deadline(cloud, cloud.inject(Stall(after=1000), "f", operation="read"), lambda: read(fs, "f"))
    cloud.clear_faults()
    expect_bytes(once_healthy(cloud, lambda: read(fs, "f")), data)


def expect_outage_is_no_answer(cloud, fault, ask):
    cloud.plant("d/f", DIGITS)
    fs = cloud.client_with_deadline()
    expect_not_missing(by_deadline(cloud, cloud.inject(fault), lambda: ask(fs)))
    cloud.clear_faults()
    expect_not_missing(once_healthy(cloud, lambda: ask(fs)))


QUESTIONS = {
    "exists": lambda fs: fs.exists("d/f"),
    "ls": lambda fs: fs.ls("d"),
    "open": lambda fs: read(fs, "d/f"),
    "cat_file": lambda fs: fs.cat_file("d/f"),
}
NO_ANSWER = """raises within 3 s. It does not answer False or raise FileNotFoundError for something that
exists, and it works once the server does."""

CLD_11 = Clause(
    "CLD-11",
    f"{IN_TIME}, asked for `exists`, `ls` or `open` while the server answers nothing at all, {NO_ANSWER}",
    needs=[FAULTS, DEADLINE],
)


@CLD_11
@cases("ask", pick(QUESTIONS, "exists ls open"))
def test_silent_server_is_an_error(cloud, ask):
    expect_outage_is_no_answer(cloud, Stall(), ask)


CLD_12 = Clause(
    "CLD-12",
    f"""A deadline covers every retry of a call. {IN_TIME}, asked for `exists` or `cat_file` while the server
    answers everything with 503, {NO_ANSWER}""",
    needs=[FAULTS, DEADLINE],
)


@CLD_12
@cases("ask", pick(QUESTIONS, "exists cat_file"))
def test_retries_end_by_the_deadline(cloud, ask):
    expect_outage_is_no_answer(cloud, Status(503), ask)


CLD_13 = Clause(
    "CLD-13",
    f"""{IN_TIME} raises within 3 s if a small write or a removal is never answered. It does not report
    success, or FileNotFoundError.""",
    needs=[FAULTS, DEADLINE],
)


@CLD_13
@cases(
    "change, if_accepted",
    {
        "open": (lambda fs, local: WRITERS["open"](fs, "f", b"new", local), Severity.CRITICAL),
        "pipe_file": (lambda fs, _: fs.pipe_file("f", b"new"), Severity.CRITICAL),
        "rm_file": (lambda fs, _: fs.rm_file("f"), Severity.MAJOR),
    },
)
def test_unanswered_change_ends_by_the_deadline(cloud, local, change, if_accepted):
    cloud.plant("f", DIGITS)
    fs = cloud.client_with_deadline()
    got = by_deadline(cloud, cloud.inject(Stall()), lambda: change(fs, local))
    expect(isinstance(got, Exception), expected="an error", got="success", severity=if_accepted)
    expect_equal(cloud.files(), {"f": DIGITS})
    expect_not_missing(got)
