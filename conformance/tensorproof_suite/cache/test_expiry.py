"""Blocks that grow old, by a clock that the case sets."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect_equal
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import PRUNE, STATS, TTL
from tensorproof_suite.cache._source import Clock
from tensorproof_suite.cache._subject import SILENCE, expect_one_of

BLK_14 = Clause(
    "BLK-14",
    """A block is fetched again once it is more than `max_staleness` seconds old. At exactly that age it is
    fresh, and a hit does not renew it. The clock may start anywhere, 0 included.""",
    needs=[TTL],
)


@BLK_14
@pytest.mark.parametrize("start", [0, 1000])
def test_block_expires_by_its_age(subject, start):
    subject.source.put("a", 8)
    subject.make(8, 16, max_staleness=2, clock=(clock := Clock(start)))
    fetched_at = []
    for second in range(11):
        subject.check("a", 0, 1)
        fetched_at += [second] * (len(subject.source.fetches) - len(fetched_at))
        clock.advance(1)
    expect_equal({"fetched at": fetched_at}, {"fetched at": [0, 3, 6, 9]})


@BLK_14
def test_expired_block_gives_way_to_new_bytes(subject):
    subject.source.put("a", 8)
    subject.make(8, 16, max_staleness=0.5, clock=(clock := Clock()))
    subject.check("a", 0, 8)
    subject.source.put("a", 16)
    clock.advance(0.75)
    subject.check("a", 0, 16)


BLK_46 = Clause("BLK-46", "With `max_staleness=None`, a block never expires.")


@BLK_46
def test_block_is_a_hit_after_a_year(subject):
    subject.source.put("a", 8)
    subject.make(8, 16, max_staleness=None, clock=(clock := Clock()))
    subject.check("a", 0, 8)
    clock.advance(365 * 86_400)
    subject.check("a", 0, 8)
    subject.expect_fetched("a@0")


BLK_16 = Clause(
    "BLK-16",
    """When a read meets an expired block, the younger blocks of its file go too, since they may belong to the
    same old version. Other files keep theirs.""",
    needs=[TTL],
)


@BLK_16
def test_file_expires_as_a_whole(subject):
    subject.source.put("a", 16)
    subject.source.put("b", 8)
    subject.make(8, 64, max_staleness=2, clock=(clock := Clock()))
    subject.check("a", 0, 8)
    clock.advance(2)
    subject.check("a", 8, 8)
    subject.check("b", 0, 8)
    subject.source.put("a", 16)
    clock.advance(1)
    subject.check("a", 0, 8)
    subject.check("a", 8, 8)
    subject.check("b", 0, 8)
    subject.expect_fetched("a@0 a@8 b@0 a@0 a@8")


BLK_30 = Clause(
    "BLK-30",
    """A block's age starts when its fetch ends. A fetch that outlasts `max_staleness` is still shared, and
    its block is fresh.""",
    needs=[TTL],
)


@BLK_30
def test_slow_fetch_gives_a_fresh_block(subject):
    data = subject.source.put("a", 8)
    subject.make(8, 16, max_staleness=2, clock=(clock := Clock()))
    first = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 8)
    clock.advance(10)
    second = subject.start("read", "a", 0, 8)
    subject.settle()
    gate.open()
    for call in (first, second):
        expect_one_of(subject.outcome(call), data)
    clock.advance(2)
    subject.check("a", 0, 8)
    subject.expect_fetched("a@0")


BLK_18 = Clause(
    "BLK-18",
    "With no read at all, a file with an expired block is freed within 3 s of real time. Fresh files stay.",
    needs=[TTL, STATS, PRUNE],
)


@BLK_18
def test_expired_files_are_pruned(subject):
    subject.source.put("a", 16)
    subject.source.put("b", 8)
    subject.make(8, 32, max_staleness=1, clock=(clock := Clock()))
    subject.check("a", 0, 8)
    clock.advance(1)
    subject.check("b", 0, 8)
    subject.check("a", 8, 8)
    expect_equal(subject.bytes_cached(), 24)
    clock.advance(1)
    wait_until(lambda: subject.cache.stats().bytes_cached <= 8, SILENCE)
    expect_equal(subject.bytes_cached(), 8)
