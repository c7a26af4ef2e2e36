"""Closing a cache, and forking with one."""

import threading
from contextlib import suppress

import pytest

from tensorproof import Clause
from tensorproof.checks import Mismatch
from tensorproof_suite._children import ChildError, in_child
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import CLOSE, FORK_SAFE
from tensorproof_suite.cache._subject import SHORT_TIMEOUT, SILENCE, expect_one_of

BLK_19 = Clause(
    "BLK-19",
    "`close()` ends the threads that the cache started. A pool that all caches share may stay.",
    needs=[CLOSE],
)


@BLK_19
def test_closed_caches_leave_no_threads(subject):
    subject.source.put("a", 8)
    before = set(threading.enumerate())
    for _ in range(12):
        try:
            subject.make(8, 64, max_staleness=60)  # So that a pruner runs, if there is one.
        except Exception:  # It has no expiry.
            subject.make(8, 64)
        subject.check("a", 0, 8)
        subject.call("close")
    if not wait_until(lambda: len(set(threading.enumerate()) - before) < 12, SILENCE):
        raise Mismatch(expected="no thread to outlive its cache", got="one or more for each closed cache")


BLK_57 = Clause(
    "BLK-57",
    """`close()` may be called twice, and during a fetch that never ends: with a timeout of 0.2 s it returns
    within 3 s. A read that was under way, or that comes later, gives the right bytes or raises.""",
    needs=[CLOSE],
)


@BLK_57
def test_close_is_repeatable(subject):
    data = subject.source.put("a", 16)
    subject.make(8, 64)
    subject.check("a", 0, 8)
    subject.call("close")
    subject.call("close")
    for offset in (0, 8):
        expect_one_of(subject.attempt("a", offset, 8), data[offset : offset + 8], Exception)


@BLK_57
def test_close_does_not_wait_for_a_hung_fetch(subject):
    data = subject.source.put("a", 8)
    subject.make(8, 64, timeout=SHORT_TIMEOUT)
    held = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 8)
    subject.call("close")
    gate.open()
    expect_one_of(subject.outcome(held), data, Exception)


BLK_58a = Clause(
    "BLK-58a",
    """In a child that was forked during a fetch, a read of that block gives the right bytes or raises. With a
    timeout of 0.2 s, that takes less than 3 s.""",
)


@BLK_58a
def test_child_is_not_held_for_ever(subject):
    data = subject.source.put("a", 8)
    subject.make(8, 64, timeout=SHORT_TIMEOUT)
    subject.start_held(subject.source.hold("a", 0), "a", 0, 8)
    with suppress(ChildError):
        expect_one_of(in_child(lambda: subject.cache.read("a", 0, 8), SILENCE), data)


BLK_58b = Clause(
    "BLK-58b",
    """A child that was forked during a fetch inherits neither that fetch nor its room in the cache. It reads
    the right bytes, and so does the parent.""",
    needs=[FORK_SAFE],
)


@BLK_58b
@pytest.mark.parametrize("offset", [0, 8], ids=["same_block", "other_block"])
def test_child_fetches_for_itself(subject, offset):
    data = subject.source.put("a", 16)
    subject.make(8, 8)
    subject.check("a", 8, 8)
    held = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 8)
    expect_one_of(in_child(lambda: subject.cache.read("a", offset, 8), SILENCE), data[offset : offset + 8])
    gate.open()
    expect_one_of(subject.outcome(held), data[:8])
    subject.check("a", 0, 16)
