"""Readers on several threads, ordered by holding their fetches."""

import random

import pytest

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import PARALLEL
from tensorproof_suite.cache._source import FetchFailed
from tensorproof_suite.cache._subject import SILENCE, expect_one_of

BLK_21 = Clause(
    "BLK-21",
    """No lock is held during a fetch. Four threads that read different blocks of one file are all fetching at
    once, and meanwhile other reads, hits or misses, go through.""",
)


@BLK_21
def test_different_blocks_are_fetched_at_once(subject):
    data = subject.source.put("a", 32)
    subject.make(8, 64)
    calls = {at: subject.start_held(subject.source.hold("a", at), "a", at, 8) for at in range(0, 32, 8)}
    subject.source.open_all()
    for at, call in calls.items():
        expect_one_of(subject.outcome(call), data[at : at + 8])


@BLK_21
def test_held_fetch_delays_no_other_read(subject):
    subject.source.put("a", 16)
    subject.source.put("b", 8)
    subject.make(8, 64)
    subject.check("a", 8, 8)
    subject.start_held(subject.source.hold("a", 0), "a", 0, 8)
    subject.check("a", 8, 8)
    subject.check("b", 0, 8)


def read_while_held(subject, waiters, error=None):
    """What each reader got, when all but the first came while the first one's fetch was held."""
    first = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 16)
    others = [subject.start("read", "a", 8, 8) for _ in range(waiters)]
    subject.settle()
    gate.open(error)
    return [subject.outcome(call) for call in (first, *others)]


BLK_22 = Clause(
    "BLK-22",
    "Readers of a block that is being fetched share that fetch, and all are woken with its bytes.",
)


@BLK_22
@pytest.mark.parametrize("waiters", [1, 7])
def test_readers_share_a_fetch(subject, waiters):
    data = subject.source.put("a", 16)
    subject.make(16, 16)
    for got, right in zip(read_while_held(subject, waiters), [data] + [data[8:]] * waiters, strict=True):
        expect_one_of(got, right)
    subject.expect_fetched("a@0")


BLK_25 = Clause(
    "BLK-25",
    """However a fetch fails, KeyboardInterrupt included, its reader raises and every waiter is woken. A
    waiter gets the right bytes or raises, and the next read gets the right bytes.""",
)


@BLK_25
@pytest.mark.parametrize("kind", [FetchFailed, KeyboardInterrupt])
def test_failure_wakes_every_waiter(subject, kind):
    data = subject.source.put("a", 16)
    subject.make(16, 16)
    first, *others = read_while_held(subject, 3, kind())
    expect_one_of(first, BaseException)
    for got in others:
        expect_one_of(got, data[8:], BaseException)
    subject.check("a", 0, 16)


BLK_27 = Clause(
    "BLK-27",
    """When a shared fetch fails, only the reader that began it gets the error. One waiter takes over, and the
    rest share its fetch.""",
)


@BLK_27
def test_one_waiter_takes_over(subject):
    data = subject.source.put("a", 16)
    subject.make(16, 64)
    first, *others = read_while_held(subject, 3, FetchFailed())
    expect_one_of(first, FetchFailed)
    for got in others:
        expect_one_of(got, data[8:])
    subject.expect_fetched("a@0 a@0")


@BLK_27
def test_waiter_takes_over_in_a_full_cache(subject):
    data = subject.source.put("a", 64)
    subject.make(16, 16)
    first = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 16)
    # All but the first of these may have to wait for the room that the failure frees.
    others = {at: subject.start("read", "a", at, 16) for at in range(0, 64, 16)}
    subject.settle()
    gate.open(FetchFailed())
    expect_one_of(subject.outcome(first), FetchFailed)
    for at, call in others.items():
        expect_one_of(subject.outcome(call), data[at : at + 16])


BLK_51 = Clause(
    "BLK-51",
    """The missing blocks of one read are fetched at the same time. They are joined in the file's order,
    whichever comes first.""",
    needs=[PARALLEL],
)


@BLK_51
def test_blocks_of_one_read_overlap(subject):
    data = subject.source.put("a", 16)
    subject.make(8, 64)
    early, late = subject.source.hold("a", 8), subject.source.hold("a", 0)
    call = subject.start_held(late, "a", 2, 12)
    if not wait_until(early.arrived.is_set, SILENCE):
        raise Mismatch(expected="a fetch of the second block while the first is held", got="none")
    early.open()
    subject.settle()
    late.open()
    expect_one_of(subject.outcome(call), data[2:14])


BLK_52 = Clause(
    "BLK-52",
    """Eight threads that read three files at random, through a cache too small for them, all finish and get
    the right bytes.""",
)


@BLK_52
@pytest.mark.parametrize("room", [1, 6], ids=["one_block", "six_blocks"])
def test_threads_fight_over_a_small_cache(subject, room):
    files = {key: subject.source.put(key, size) for key, size in {"a": 64, "b": 61, "c": 5}.items()}
    subject.make(8, 8 * room)

    def read_at_random(seed):
        pick = random.Random(seed)
        for _ in range(60):
            key, offset, size = pick.choice("abc"), pick.randrange(70), pick.randrange(24)
            if subject.cache.read(key, offset, size) != files[key][offset : offset + size]:
                raise Mismatch(
                    expected="the right bytes in every thread", got="wrong bytes", severity=Severity.CRITICAL
                )

    subject.run(*(lambda seed=seed: read_at_random(seed) for seed in range(8)))
