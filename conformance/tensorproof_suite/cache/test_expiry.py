"""Blocks that grow old, by a clock that the case sets."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect_equal
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import PRUNE, STATS, TTL
from tensorproof_suite.cache._rig import SILENCE, expect_one_of
from tensorproof_suite.cache._source import Clock

BLK_14 = Clause(
    "BLK-14",
    """A block is fetched again once it is more than `max_staleness` seconds old. At exactly that age it is
    fresh, and a hit does not renew it. The clock may start anywhere, 0 included.""",
    needs=[TTL],
)


@BLK_14
@pytest.mark.parametrize("start", [0, 1000])
def test_block_expires_by_its_age(rig, start):
    rig.source.put("a", 8)
    rig.make(8, 16, max_staleness=2, clock=(clock := Clock(start)))
    fetched_at = []
    for second in range(11):
        rig.check("a", 0, 1)
        fetched_at += [second] * (len(rig.source.fetches) - len(fetched_at))
        clock.advance(1)
    expect_equal({"fetched at": fetched_at}, {"fetched at": [0, 3, 6, 9]})


@BLK_14
def test_expired_block_gives_way_to_new_bytes(rig):
    rig.source.put("a", 8)
    rig.make(8, 16, max_staleness=0.5, clock=(clock := Clock()))
    rig.check("a", 0, 8)
    rig.source.put("a", 16)
    clock.advance(0.75)
    rig.check("a", 0, 16)


BLK_46 = Clause("BLK-46", "With `max_staleness=None`, a block never expires.")


@BLK_46
def test_block_is_a_hit_after_a_year(rig):
    rig.source.put("a", 8)
    rig.make(8, 16, max_staleness=None, clock=(clock := Clock()))
    rig.check("a", 0, 8)
    clock.advance(365 * 86_400)
    rig.check("a", 0, 8)
    rig.expect_fetched("a@0")


BLK_16 = Clause(
    "BLK-16",
    """When a read meets an expired block, the younger blocks of its file go too, since they may belong to the
    same old version. Other files keep theirs.""",
    needs=[TTL],
)


@BLK_16
def test_file_expires_as_a_whole(rig):
    rig.source.put("a", 16)
    rig.source.put("b", 8)
    rig.make(8, 64, max_staleness=2, clock=(clock := Clock()))
    rig.check("a", 0, 8)
    clock.advance(2)
    rig.check("a", 8, 8)
    rig.check("b", 0, 8)
    rig.source.put("a", 16)
    clock.advance(1)
    rig.check("a", 0, 8)
    rig.check("a", 8, 8)
    rig.check("b", 0, 8)
    rig.expect_fetched("a@0 a@8 b@0 a@0 a@8")


BLK_30 = Clause(
    "BLK-30",
    """A block's age starts when its fetch ends. A fetch that outlasts `max_staleness` is still shared, and
    its block is fresh.""",
    needs=[TTL],
)


@BLK_30
def test_slow_fetch_gives_a_fresh_block(rig):
    data = rig.source.put("a", 8)
    rig.make(8, 16, max_staleness=2, clock=(clock := Clock()))
    first = rig.start_held(gate := rig.source.hold("a", 0), "a", 0, 8)
    clock.advance(10)
    second = rig.start("read", "a", 0, 8)
    rig.settle()
    gate.open()
    for call in (first, second):
        expect_one_of(rig.outcome(call), data)
    clock.advance(2)
    rig.check("a", 0, 8)
    rig.expect_fetched("a@0")


BLK_18 = Clause(
    "BLK-18",
    "With no read at all, a file with an expired block is freed within 3 s of real time. Fresh files stay.",
    needs=[TTL, STATS, PRUNE],
)


@BLK_18
def test_expired_files_are_pruned(rig):
    rig.source.put("a", 16)
    rig.source.put("b", 8)
    rig.make(8, 32, max_staleness=1, clock=(clock := Clock()))
    rig.check("a", 0, 8)
    clock.advance(1)
    rig.check("b", 0, 8)
    rig.check("a", 8, 8)
    expect_equal(rig.bytes_cached(), 24)
    clock.advance(1)
    wait_until(lambda: rig.cache.stats().bytes_cached <= 8, SILENCE)
    expect_equal(rig.bytes_cached(), 8)
