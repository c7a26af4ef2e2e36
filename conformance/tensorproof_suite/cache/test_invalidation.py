"""`remove`, `flush` and `validate`, at rest and during a fetch."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect_equal
from tensorproof_suite.cache._capabilities import FLUSH, REMOVE, STATS, VALIDATE
from tensorproof_suite.cache._source import FetchFailed
from tensorproof_suite.cache._subject import expect_one_of


def load(subject, *keys):
    subject.make(8, 64)
    for key in keys:
        subject.source.put(key, 16)
        subject.check(key, 0, 16)
    subject.source.fetches.clear()


BLK_17 = Clause(
    "BLK-17",
    "`remove(key)` drops every block of that file and of no other. A key that is not cached is no error.",
    needs=[REMOVE],
)


@BLK_17
def test_remove_drops_one_file(subject):
    load(subject, "a", "ab", "a/b")
    subject.source.put("a", 16)
    for key in ("a", "a", "never read"):
        subject.call("remove", key)
    for key in ("ab", "a/b", "a"):
        subject.check(key, 0, 16)
    subject.expect_fetched("a@0 a@8")


@BLK_17
def test_remove_forgets_where_the_file_ended(subject):
    subject.source.put("a", 3)
    subject.make(8, 64)
    subject.check("a", 0, 24)
    subject.source.put("a", 24)
    subject.call("remove", "a")
    subject.check("a", 16, 8)
    subject.check("a", 0, 24)


def expect_dropped_each_time(subject, invalidate):
    load(subject, "a")
    for _ in range(3):
        subject.source.put("a", 16)
        invalidate()
        subject.check("a", 0, 16)


@BLK_17
def test_remove_works_again(subject):
    expect_dropped_each_time(subject, lambda: subject.call("remove", "a"))


BLK_23 = Clause("BLK-23", "`flush()` drops every block, and the cache goes on working.", needs=[FLUSH])


@BLK_23
def test_flush_drops_everything(subject):
    load(subject, "a", "b")
    subject.call("flush")
    for key in "ab":
        subject.source.put(key, 16)
        subject.check(key, 0, 16)
        subject.check(key, 0, 16)
    subject.expect_fetched("a@0 a@8 b@0 b@8")


@BLK_23
def test_flush_works_again(subject):
    expect_dropped_each_time(subject, lambda: subject.call("flush"))


BLK_20 = Clause(
    "BLK-20",
    """`validate(key, signature)` is True the first time, and while the signature stays equal. Any other
    signature gives False and drops the blocks of that file alone.""",
    needs=[VALIDATE],
)


@BLK_20
@pytest.mark.parametrize(
    "signatures", [(123, 123, 321), (321, 321, 123), (0, 0, 1)], ids=["rising", "falling", "from_zero"]
)
def test_new_signature_drops_the_file(subject, signatures):
    load(subject, "b")
    subject.source.put("a", 8)
    answers = []
    for signature in (*signatures, signatures[-1]):
        unchanged = subject.call("validate", "a", signature)
        subject.check("a", 0, 8)
        answers.append((unchanged, len(subject.fetched())))
    expect_equal(answers, [(True, 1), (True, 1), (False, 2), (True, 2)])
    subject.check("b", 0, 16)
    subject.expect_fetched("a@0 a@0")


@BLK_20
def test_earlier_signature_is_a_change_too(subject):
    subject.make(8, 64)
    for number, signature in enumerate([1, 2, 1, 2]):
        subject.source.put("a", 8)
        unchanged = subject.call("validate", "a", signature)
        subject.check("a", 0, 8)
        expect_equal(unchanged, number == 0, call=f"cache.validate('a', {signature})")


@BLK_20
def test_signature_lasts_as_long_as_the_blocks(subject):
    subject.source.put("a", 8)
    subject.make(8, 64)
    subject.call("validate", "a", 1)
    subject.check("a", 0, 8)
    subject.run(lambda: [subject.cache.validate(f"f{number}", 1) for number in range(5000)])
    subject.source.put("a", 8)
    subject.call("validate", "a", 2)
    subject.check("a", 0, 8)


def expect_fetch_is_not_kept(subject, invalidate, next_read):
    old = subject.source.put("a", 8)
    held = subject.start_held(gate := subject.source.hold("a", 0), "a", 0, 8)
    new = subject.source.put("a", 8)
    invalidate()
    # It may wait for the old fetch to end, but not take its bytes.
    later = [subject.start("read", "a", 0, 8)] if next_read == "during" else []
    if later:
        subject.settle()
    gate.open()
    expect_one_of(subject.outcome(held), old, new)
    for call in later:
        expect_one_of(subject.outcome(call), new)
    subject.check("a", 0, 8)


NEXT_READ = pytest.mark.parametrize("next_read", ["during", "after"])
DURING_FETCH = """does not wait for a fetch that is under way. That fetch still serves its reader, but no read
that starts later gets its bytes."""

BLK_29a = Clause("BLK-29a", f"`remove` {DURING_FETCH}", needs=[REMOVE])


@BLK_29a
@NEXT_READ
def test_remove_disowns_a_fetch(subject, next_read):
    subject.make(8, 64)
    expect_fetch_is_not_kept(subject, lambda: subject.call("remove", "a"), next_read)


BLK_29b = Clause("BLK-29b", f"`flush` {DURING_FETCH}", needs=[FLUSH])


@BLK_29b
@NEXT_READ
def test_flush_disowns_a_fetch(subject, next_read):
    subject.make(8, 64)
    expect_fetch_is_not_kept(subject, lambda: subject.call("flush"), next_read)


BLK_29c = Clause("BLK-29c", f"`validate` with a new signature {DURING_FETCH}", needs=[VALIDATE])


@BLK_29c
@NEXT_READ
def test_validate_disowns_a_fetch(subject, next_read):
    subject.make(8, 64)
    subject.call("validate", "a", 1)
    expect_fetch_is_not_kept(subject, lambda: subject.call("validate", "a", 2), next_read)


BLK_47 = Clause(
    "BLK-47",
    """`remove` and `flush` take off `stats().bytes_cached` just what they drop, also when they meet a fetch
    that then ends or fails.""",
    needs=[STATS, REMOVE, FLUSH],
)


@BLK_47
@pytest.mark.parametrize("fails", [False, True], ids=["ends", "fails"])
@pytest.mark.parametrize(("call", "left"), [(("remove", "a"), 16), (("flush",), 0)], ids=["remove", "flush"])
def test_size_survives_an_invalidation(subject, call, left, fails):
    load(subject, "b")
    subject.source.put("a", 16)
    subject.check("a", 0, 8)
    held = subject.start_held(gate := subject.source.hold("a", 8), "a", 8, 8)
    subject.call(*call)
    expect_equal(subject.bytes_cached(), left)
    gate.open(FetchFailed() if fails else None)
    subject.outcome(held)
    # The reader may have fetched its block anew.
    expect_equal(subject.bytes_cached(), left + 8 * (subject.fetched().count("a@8") - 1))
