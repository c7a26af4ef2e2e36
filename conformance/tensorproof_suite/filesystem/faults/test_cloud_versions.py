"""Objects that another client replaces during a read, or between two."""

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch, expect_raises
from tensorproof_suite.filesystem._support.capabilities import FAULTS, FRESH_OPENS
from tensorproof_suite.filesystem._support.data import KIB, MIB, cases
from tensorproof_suite.filesystem._support.whole_files import READERS, pick, read
from tensorproof_suite.filesystem.faults._answers import (
    LARGE,
    PIECE,
    describe,
    expect_bytes,
    expect_bytes_or_error,
    large,
    outcome,
    read_at,
)

SIZES = {"same_size": LARGE, "grown": LARGE + MIB, "shrunk": 2 * MIB}
NEW_SIZES = cases("size", SIZES)

CLD_01a = Clause(
    "CLD-01a",
    """An open file yields the bytes of one version. If its object is replaced or deleted after the first
    read, reading on gives the rest of the old version or raises. It gives no new bytes, and no early end.""",
    needs=[FAULTS],
)


def read_on(file, pieces, step):
    while piece := file.read(step):
        pieces.append(piece)


@CLD_01a
@cases("size", {**SIZES, "deleted": None})
@cases("step", {"rest": -1, "pieces": MIB})
def test_reading_on_keeps_to_one_version(fs, cloud, step, size):
    old, new = large(), size and large(1, size)
    cloud.plant("f", old)
    pieces = []

    def read_across_the_change():
        with fs.open("f", "rb") as file:
            pieces.append(file.read(PIECE))
            cloud.put("f", new)
            return outcome(lambda: read_on(file, pieces, step))

    error = cloud.run(read_across_the_change)
    got = b"".join(pieces)
    if not (old.startswith(got) if error else got == old):
        came = describe(got, old, new or b"")
        raise Mismatch(
            expected="the rest of the old version, or an error", got=came, severity=Severity.CRITICAL
        )


@CLD_01a
def test_seeking_keeps_to_one_version(fs, cloud):
    old = large()
    cloud.plant("f", old)

    def read_both_ends():
        with fs.open("f", "rb") as file:
            file.seek(LARGE - PIECE)
            footer = file.read(PIECE)
            cloud.put("f", large(1))
            file.seek(0)
            return footer, outcome(lambda: file.read(PIECE))

    footer, header = cloud.run(read_both_ends)
    expect_bytes(footer, old[-PIECE:])
    expect_bytes_or_error(header, old[:PIECE])


CLD_01b = Clause(
    "CLD-01b",
    """If an object is replaced by a shorter one between `open` and the first read, that read gives the bytes
    of one version or raises. It does not wait for the bytes that have gone: 4 s with no answer and no request
    is a failure.""",
    needs=[FAULTS],
)


@CLD_01b
def test_shrinking_after_open_gets_an_answer(fs, cloud):
    old, new = large(0, MIB), large(1, 50 * KIB)
    cloud.plant("f", old)

    def read_after_the_change():
        with fs.open("f", "rb") as file:
            cloud.put("f", new)
            return outcome(lambda: file.read(100 * KIB))

    expect_bytes_or_error(cloud.run(read_after_the_change), old[: 100 * KIB], new)


CLD_02 = Clause(
    "CLD-02",
    """`cat_file` and `get_file` give the whole of one version or raise, even if the object is replaced just
    before the first or the second of the requests for its bytes.""",
    needs=[FAULTS],
)


@CLD_02
@NEW_SIZES
@cases("skip", {"first": 0, "second": 1})
@cases("reader", pick(READERS, "cat_file get_file"))
def test_one_call_reads_one_version(fs, cloud, local, reader, skip, size):
    old, new = large(), large(1, size)
    cloud.plant("f", old)
    got = cloud.run_replacing("f", new, skip, lambda: outcome(lambda: reader(fs, "f", LARGE, local)))
    expect_bytes_or_error(got, old, new)


def read_then_replace(fs, cloud, how_much, new):
    cloud.plant("f", large())
    cloud.run(lambda: read_at(fs, "f", 0, how_much))
    cloud.put("f", new)


EARLIER_READS = cases("how_much", {"partly_read": PIECE, "wholly_read": LARGE})

CLD_03a = Clause(
    "CLD-03a",
    """What was kept from an earlier read is never joined to a later version. After an object was read,
    closed and replaced, opening and reading it gives the whole of one version or raises.""",
    needs=[FAULTS],
)


@CLD_03a
@NEW_SIZES
@EARLIER_READS
def test_reopening_does_not_mix_versions(fs, cloud, how_much, size):
    new = large(1, size)
    read_then_replace(fs, cloud, how_much, new)
    expect_bytes_or_error(cloud.run(lambda: outcome(lambda: read(fs, "f"))), large(), new)


def expect_new_version(got, new):
    if got == large():
        raise Mismatch(expected="the new version", got="the old version", severity=Severity.CRITICAL)
    if got != new:
        raise Mismatch(
            expected="the new version", got=describe(got, large(), new), severity=Severity.CRITICAL
        )


CLD_03b = Clause(
    "CLD-03b",
    """`invalidate_cache()` lets go of bytes as well as listings. After it, an object that was read and then
    replaced by another client reads as its new version.""",
    needs=[FAULTS],
)


@CLD_03b
@EARLIER_READS
@cases("reader", pick(READERS, "open cat_file"))
def test_invalidation_drops_stale_bytes(fs, cloud, local, reader, how_much):
    new = large(1)
    read_then_replace(fs, cloud, how_much, new)
    fs.invalidate_cache()
    expect_new_version(cloud.run(lambda: reader(fs, "f", LARGE, local)), new)


CLD_03c = Clause(
    "CLD-03c",
    """With no call to `invalidate_cache`, a new `open` or `cat_file` reads the version that another client
    has just written, and raises FileNotFoundError for an object that it has just deleted.""",
    needs=[FAULTS, FRESH_OPENS],
)


@CLD_03c
@NEW_SIZES
@cases("reader", pick(READERS, "open cat_file"))
def test_reopening_sees_an_overwrite(fs, cloud, local, reader, size):
    new = large(1, size)
    read_then_replace(fs, cloud, LARGE, new)
    expect_new_version(cloud.run(lambda: reader(fs, "f", size, local)), new)


@CLD_03c
@cases("reader", pick(READERS, "open cat_file"))
def test_reopening_sees_a_deletion(fs, cloud, local, reader):
    read_then_replace(fs, cloud, LARGE, None)
    with expect_raises(FileNotFoundError, if_accepted=Severity.CRITICAL):
        cloud.run(lambda: reader(fs, "f", LARGE, local))
