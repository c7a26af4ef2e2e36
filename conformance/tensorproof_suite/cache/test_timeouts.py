"""Fetches that never end."""

import time

import pytest

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch, expect_equal
from tensorproof.waits import patience
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import OWN_THREADS, STATS
from tensorproof_suite.cache._subject import SHORT_TIMEOUT, SILENCE, TRIES, expect_one_of

WITHIN = "With a timeout of 0.2 s, that takes less than 3 s."


def read_patiently(subject):
    """On a busy machine so short a timeout can pass though nothing is held. A few of those are forgiven."""
    for _ in range(TRIES):
        if not isinstance(got := subject.attempt("a", 0, 8), TimeoutError):
            break
    return got


BLK_53 = Clause(
    "BLK-53",
    f"""A reader that finds its block in a fetch that never ends takes over, or raises a TimeoutError.
    {WITHIN}""",
)


@BLK_53
def test_waiter_is_not_held_for_ever(subject):
    data = subject.source.put("a", 8)
    subject.make(8, 64, timeout=SHORT_TIMEOUT)
    subject.start_held(subject.source.hold("a", 0), "a", 0, 8)
    expect_one_of(subject.attempt("a", 0, 8), data, TimeoutError)


BLK_54 = Clause(
    "BLK-54",
    f"""If no fetch ever ends, every reader raises a TimeoutError, the one that began the fetch included, and
    not before its time. The waits of 32 readers do not add up. {WITHIN}""",
    needs=[OWN_THREADS],
)


@BLK_54
def test_fetching_reader_times_out(subject):
    subject.source.put("a", 8)
    subject.make(8, 64, timeout=SHORT_TIMEOUT)
    subject.source.hold("a", 0, times=None)
    began = time.monotonic()
    expect_one_of(subject.attempt("a", 0, 8), TimeoutError)
    if time.monotonic() - began < SHORT_TIMEOUT / 2:
        raise Mismatch(expected=f"a TimeoutError after {SHORT_TIMEOUT} s", got="one in under half that time")


@BLK_54
@pytest.mark.parametrize("step", [0, 8], ids=["one_block", "more_blocks_than_fit"])
def test_waits_do_not_add_up(subject, step):
    subject.source.put("a", 256)
    subject.make(8, 8, timeout=SHORT_TIMEOUT)
    for offset in range(0, 256, 8):
        subject.source.hold("a", offset, times=None)
    calls = [subject.start("read", "a", number * step, 8) for number in range(32)]
    if not wait_until(lambda: all(call.done for call in calls), SILENCE):
        raise Mismatch(
            expected="a TimeoutError in every reader",
            got=f"some still waiting after {patience(SILENCE):g} s",
            severity=Severity.CRITICAL,
        )
    for call in calls:
        expect_one_of(subject.outcome(call), TimeoutError)


BLK_55 = Clause(
    "BLK-55",
    """A fetch that timed out is abandoned. It holds neither its block nor its room in the cache, so the next
    read fetches again, and its late result replaces nothing.""",
    needs=[OWN_THREADS],
)


@BLK_55
def test_late_result_is_dropped(subject):
    subject.source.put("a", 8)
    subject.make(8, 8, timeout=SHORT_TIMEOUT)
    gate = subject.source.hold("a", 0)
    expect_one_of(subject.outcome(subject.start_held(gate, "a", 0, 8)), TimeoutError)
    new = subject.source.put("a", 8)
    expect_one_of(read_patiently(subject), new)
    gate.open()
    # Nothing shows when the late result has come, so the block is watched for a while.
    wait_until(lambda: read_patiently(subject) != new, 0.1)
    expect_one_of(read_patiently(subject), new)


BLK_56 = Clause(
    "BLK-56", "`stats().timeouts` counts the reads that raised a TimeoutError.", needs=[OWN_THREADS, STATS]
)


@BLK_56
def test_timeouts_are_counted(subject):
    subject.source.put("a", 8)
    subject.make(8, 64, timeout=SHORT_TIMEOUT)
    subject.source.hold("a", 0, times=None)
    expect_one_of(subject.attempt("a", 0, 8), TimeoutError)
    expect_equal(subject.call("stats").timeouts, 1)
