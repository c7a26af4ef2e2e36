"""Which bytes a read gives, and which it fetches."""

import pytest

from tensorproof import Clause
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.cache._capabilities import FILE_SIZE, PASS_THROUGH

BLK_05 = Clause(
    "BLK-05",
    "A read gives exactly its slice of the file, as `bytes`, however it lies across the blocks.",
    basic=True,
)


@BLK_05
@pytest.mark.parametrize("block", [2, 3, 4])
@pytest.mark.parametrize("room", [1, 8], ids=["one_block", "roomy"])
def test_read_is_a_slice(subject, block, room):
    subject.source.put("a", 256)
    subject.make(block, room * block)
    for offset in range(10):
        for size in range(block - 2, block + 3):
            subject.check("a", offset, size)


@BLK_05
def test_read_gives_bytes(subject):
    subject.source.put("a", 32)
    subject.make(16, 32)
    for offset, size in [(0, 16), (0, 16), (4, 4), (8, 16)]:
        got = subject.call("read", "a", offset, size)
        expect(isinstance(got, bytes), expected="bytes", got=got)


@BLK_05
def test_read_of_many_blocks(subject):
    subject.source.put("a", 1100)
    subject.make(4, 2048)
    subject.check("a", 3, 1090)
    subject.check("a", 1, 1090)


class Endless:
    """A file that takes no memory. Every bit of an offset shows in the bytes there."""

    def __getitem__(self, part):
        return bytes(at % 251 + 1 for at in range(part.start, part.stop))


@BLK_05
@pytest.mark.parametrize("power", [31, 32, 40])
def test_read_far_into_a_huge_file(subject, power):
    subject.source.files["a"] = Endless()
    subject.make(16, 256)
    for offset in (5, 2**power + 5, 2**power - 5):
        subject.check("a", offset, 20)


BLK_04 = Clause("BLK-04", "A read of no bytes gives none, and fetches nothing.")


@BLK_04
@pytest.mark.parametrize("offset", [0, 5, 16, 99])
def test_empty_read_fetches_nothing(subject, offset):
    subject.source.put("a", 32)
    subject.make(16, 32)
    subject.check("a", offset, 0)
    subject.expect_fetched("")


BLK_06 = Clause(
    "BLK-06",
    """A read that fits in the cache fetches whole, aligned blocks: those that it touches and no others.
    Neighbouring blocks may share a fetch.""",
)


@BLK_06
@pytest.mark.parametrize(
    ("offset", "size", "blocks"),
    [(0, 16, "a@0"), (21, 1, "a@16"), (15, 2, "a@0 a@16"), (16, 32, "a@16 a@32"), (15, 18, "a@0 a@16 a@32")],
    ids=["one_block", "one_byte", "across", "two_blocks", "three_blocks"],
)
def test_fetches_are_aligned(subject, offset, size, blocks):
    subject.source.put("a", 256)
    subject.make(16, 64)
    subject.check("a", offset, size)
    for fetch in subject.source.fetches:
        expect(fetch[1] % 16 == fetch[2] % 16 == 0, expected="a fetch of whole blocks of 16 bytes", got=fetch)
    subject.expect_fetched(blocks)


BLK_07 = Clause("BLK-07", "While there is room for them all, each block is fetched once.")


@BLK_07
def test_second_pass_fetches_nothing(subject):
    subject.source.put("a", 4096)
    subject.make(16, 4096)
    offsets = range(0, 4096, 16)
    for offset in [*offsets, *offsets]:
        subject.check("a", offset, 16)
    subject.expect_fetched(" ".join(f"a@{offset}" for offset in offsets))


@BLK_07
def test_only_the_gaps_are_fetched(subject):
    subject.source.put("a", 80)
    subject.make(16, 80)
    for offset, size in [(16, 1), (48, 1), (0, 80)]:
        subject.check("a", offset, size)
    subject.expect_fetched("a@0 a@16 a@32 a@48 a@64")


BLK_08 = Clause(
    "BLK-08",
    """A read that runs past the end of the file gives the bytes that exist, and one that starts at or past
    the end gives none. Neither raises, cold or warm.""",
)


@BLK_08
@pytest.mark.parametrize("size", [0, 24, 32], ids=["empty", "short_last_block", "full_last_block"])
@pytest.mark.parametrize(("offset", "wanted"), [(0, 1000), (16, 16), (24, 4), (28, 4), (32, 4), (64, 16)])
def test_read_stops_at_the_end(subject, size, offset, wanted):
    subject.source.put("a", size)
    subject.make(16, 64)
    subject.check("a", offset, wanted)
    subject.check("a", offset, wanted)


BLK_09 = Clause("BLK-09", "A file's short last block is cached like any other.")


@BLK_09
def test_last_block_is_a_hit(subject):
    subject.source.put("a", 24)
    subject.make(16, 16)
    subject.check("a", 28, 4)
    subject.check("a", 16, 16)
    subject.check("a", 20, 2)
    subject.expect_fetched("a@16")


BLK_40 = Clause(
    "BLK-40",
    """A read that is longer than `max_bytes` gives the right bytes. It fetches no block twice, and none that
    it does not touch. It may bypass the cache.""",
)


@BLK_40
@pytest.mark.parametrize(("offset", "size"), [(0, 12), (3, 90)])
def test_oversized_read_fetches_each_block_once(subject, offset, size):
    subject.source.put("a", 256)
    subject.make(4, 8)
    subject.check("a", offset, size)
    subject.expect_fetched(" ".join(f"a@{start}" for start in range(0, offset + size, 4)))


BLK_41 = Clause("BLK-41", "Files whose keys differ, however little, share no blocks.")


@BLK_41
def test_keys_are_kept_apart(subject):
    keys = ["a", "A", "a/", "a1", "a/1", "a@1", "a:1", "d/a", "", "\xe9", "e\u0301"]
    for key in keys:
        subject.source.put(key, 48)
    subject.make(4, 4096)
    for key in keys * 2:
        subject.check(key, 0, 48)


BLK_42 = Clause(
    "BLK-42",
    "Given `file_size`, a read ends at that size, and one that starts at or past it gives no bytes.",
    needs=[FILE_SIZE],
)


@BLK_42
@pytest.mark.parametrize("size", [0, 24, 32])
def test_read_stops_at_a_given_size(subject, size):
    subject.source.put("a", size)
    subject.make(16, 64)
    for offset, wanted in [(20, 100), (0, 1000), (size, 4), (99, 4)]:
        subject.check("a", offset, wanted, file_size=size)


OFF = pytest.mark.parametrize(("block", "budget"), [(0, 0), (16, 0), (0, 32)])

BLK_01 = Clause("BLK-01", "If `block_size` or `max_bytes` is 0, nothing is cached.", needs=[PASS_THROUGH])


@BLK_01
@OFF
def test_nothing_is_kept_when_off(subject, block, budget):
    subject.make(block, budget)
    for _ in range(2):
        subject.source.put("a", 32)
        subject.check("a", 0, 16)


BLK_02 = Clause(
    "BLK-02",
    "If `block_size` or `max_bytes` is 0, a read is one fetch with the same key, offset and size.",
    needs=[PASS_THROUGH],
)


@BLK_02
@OFF
def test_read_passes_through_when_off(subject, block, budget):
    subject.source.put("a", 2000)
    subject.make(block, budget)
    subject.check("a", 42, 1024)
    expect_equal(subject.source.fetches, [("a", 42, 1024)])
