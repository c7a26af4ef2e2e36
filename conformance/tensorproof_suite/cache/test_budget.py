"""What is kept, what is evicted, and how it is counted."""

import gc
import weakref

from tensorproof import Clause
from tensorproof.checks import Mismatch, expect, expect_equal
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._capabilities import IN_FLIGHT, STATS
from tensorproof_suite.cache._source import FetchFailed
from tensorproof_suite.cache._subject import SILENCE, expect_one_of

BLK_12 = Clause("BLK-12", "The block that is evicted is the one least recently read. A hit counts as a read.")


@BLK_12
def test_least_recently_used_goes_first(subject):
    subject.source.put("a", 64)
    subject.make(16, 32)
    for offset in (0, 0, 16, 16, 32, 32, 0, 32, 16, 0):
        subject.check("a", offset, 1)
    expect_equal(" ".join(subject.fetched()), "a@0 a@16 a@32 a@0 a@16 a@0")


@BLK_12
def test_hit_saves_a_block_from_another_file(subject):
    for key in "abc":
        subject.source.put(key, 16)
    subject.make(16, 32)
    for key in "abacab":
        subject.check(key, 0, 16)
    expect_equal(" ".join(subject.fetched()), "a@0 b@0 c@0 b@0")


@BLK_12
def test_hits_of_a_long_read_count_too(subject):
    subject.source.put("a", 64)
    subject.make(16, 48)
    for offset, size in [(0, 1), (16, 1), (32, 1), (8, 16), (48, 1), (0, 1), (16, 1)]:
        subject.check("a", offset, size)
    subject.expect_fetched("a@0 a@16 a@32 a@48")


BLK_13a = Clause("BLK-13a", "All files share one budget: at rest, no more than `max_bytes` are cached.")


@BLK_13a
def test_files_share_the_budget(subject):
    keys = "abcdefgh"
    subject.make(16, 40)
    for key in keys:
        subject.source.put(key, 16)
        subject.check(key, 0, 16)
    hits = 0
    for key in reversed(keys):
        before = len(subject.source.fetches)
        subject.check(key, 0, 16)
        hits += len(subject.source.fetches) == before
    expect(hits <= 2, expected="at most 2 blocks of 16 bytes to be hits in a cache of 40", got=hits)


BLK_13b = Clause(
    "BLK-13b",
    """`stats().bytes_cached` is the length of the blocks that are held. A short block is charged its own
    length, and a failed fetch nothing.""",
    needs=[STATS],
)


@BLK_13b
def test_size_follows_the_blocks(subject):
    subject.source.put("a", 53)
    subject.make(16, 48)
    expect_equal(subject.bytes_cached(), 0)
    for offset, held in [(0, 16), (0, 16), (48, 21), (16, 37)]:
        subject.check("a", offset, 1)
        expect_equal(subject.bytes_cached(), held)
    subject.check("a", 32, 1)
    expect_equal(subject.bytes_cached(), 37)


@BLK_13b
def test_failures_are_not_charged(subject):
    subject.source.put("a", 32)
    subject.make(16, 32)
    subject.check("a", 0, 16)
    for _ in range(3):
        subject.source.fail("a", 16, FetchFailed())
        subject.attempt("a", 16, 16)
        expect_equal(subject.bytes_cached(), 16)
    subject.check("a", 0, 32)
    expect_equal(subject.bytes_cached(), 32)


BLK_43 = Clause(
    "BLK-43",
    """In `stats()`, `hits` and `misses` count the blocks that reads found and did not find, `fetches` the
    calls of `fetch`, and `evictions` the blocks dropped to make room. `timeouts` is 0 until a read times
    out.""",
    needs=[STATS],
)


@BLK_43
def test_counters_add_up(subject):
    subject.source.put("a", 64)
    subject.make(16, 32)
    for offset in (0, 0, 0, 16, 16, 32, 32):
        subject.check("a", offset, 8)
    stats = subject.call("stats")
    expected = {"hits": 4, "misses": 3, "fetches": 3, "evictions": 1, "timeouts": 0}
    expect_equal({name: getattr(stats, name, None) for name in expected}, expected)


BLK_44 = Clause(
    "BLK-44",
    """Cached bytes and those being fetched stay within `max_bytes` together. Readers for which there is no
    room wait their turn, and get the right bytes. Then `stats().bytes_in_flight` is 0.""",
    needs=[IN_FLIGHT],
)


@BLK_44
def test_fetches_count_against_the_budget(subject):
    data = subject.source.put("a", 128)
    subject.make(16, 32)
    subject.check("a", 112, 16)
    gates = {offset: subject.source.hold("a", offset) for offset in range(0, 96, 16)}
    calls = {offset: subject.start("read", "a", offset, 16) for offset in gates}

    def under_way():
        return 16 * sum(gate.arrived.is_set() for gate in gates.values())

    wait_until(lambda: under_way() >= 32, SILENCE)
    subject.settle()
    # In this order, since a fetch that starts in between may evict.
    if (fetching := under_way()) + (cached := subject.bytes_cached()) > 32:
        raise Mismatch(expected="at most 32 bytes", got=f"{fetching} being fetched and {cached} cached")
    subject.source.open_all()
    for offset, call in calls.items():
        expect_one_of(subject.outcome(call), data[offset : offset + 16])
    expect_equal(subject.call("stats").bytes_in_flight, 0)


class Key(str):
    """Unlike a plain string, it can be watched by a weak reference."""


BLK_45 = Clause(
    "BLK-45",
    """Bookkeeping does not grow with every file that was ever read. After 2,000 files have passed through a
    cache of four blocks, it has let go of most of their keys.""",
)


@BLK_45
def test_evicted_files_are_forgotten(subject):
    names = [f"f{number}" for number in range(2000)]
    subject.source.files.update(dict.fromkeys(names, b"sixteen letters."))
    subject.make(16, 64)
    held = weakref.WeakSet()

    def read_all():
        for key in map(Key, names):
            held.add(key)
            subject.cache.read(key, 0, 16)

    subject.run(read_all)
    if len(held) >= 1000:
        gc.collect()
    expect(len(held) < 1000, expected="fewer than 1,000 keys to be held", got=len(held))
