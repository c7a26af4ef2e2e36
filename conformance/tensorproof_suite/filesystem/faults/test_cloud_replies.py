"""Replies that are refused, cut, short, too long or damaged."""

from tensorproof import Clause
from tensorproof.gcs import CutBody, FlipBit, IgnoreRange, ShortBody, Status
from tensorproof_suite.filesystem._support.capabilities import FAULTS, SERVER
from tensorproof_suite.filesystem._support.data import DIGITS, cases, payload
from tensorproof_suite.filesystem._support.whole_files import READERS, pick, read
from tensorproof_suite.filesystem.faults._answers import (
    LARGE,
    PIECE,
    SMALL,
    expect_bytes,
    expect_bytes_or_error,
    expect_not_missing,
    large,
    outcome,
    read_at,
)


def expect_survived(cloud, action, right):
    """Under the case's faults the action is right or raises. Once they have ended, it is right."""
    got = cloud.run(lambda: outcome(action))
    cloud.require_a_fair_fault("f")
    expect_bytes_or_error(got, right)
    expect_not_missing(got)
    cloud.clear_faults()
    expect_bytes(cloud.run(action), right, expected="the right bytes, now that the fault has ended")


def expect_read_survives(fs, cloud, local, reader, fault, size=SMALL):
    data = large(size=size)
    cloud.plant("f", data)
    cloud.inject(fault, "f", operation="read", times=1)
    expect_survived(cloud, lambda: reader(fs, "f", size, local), data)


SURVIVES = """the read gives the right bytes or raises an error other than FileNotFoundError, and the next
read gives the right bytes. 4 s with no answer and no request is a failure."""

CLD_04 = Clause(
    "CLD-04", f"If a connection closes part of the way through an object's bytes, {SURVIVES}", needs=[FAULTS]
)


@CLD_04
@cases("reader", pick(READERS, "open get_file"))
def test_cut_body_is_survived(fs, cloud, local, reader):
    expect_read_survives(fs, cloud, local, reader, CutBody())


CLD_05 = Clause(
    "CLD-05",
    f"""If one reply holds only half of the bytes that were asked for, with a Content-Length that agrees,
    {SURVIVES}""",
    needs=[FAULTS],
)


@CLD_05
@cases("reader", pick(READERS, "open get_file"))
def test_short_reply_is_not_the_end(fs, cloud, local, reader):
    expect_read_survives(fs, cloud, local, reader, ShortBody())


@CLD_05
def test_short_reply_is_not_the_range(fs, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.inject(ShortBody(), "f", operation="read", times=1)
    expect_survived(cloud, lambda: fs.cat_file("f", start=PIECE, end=SMALL - PIECE), data[PIECE:-PIECE])


CLD_06 = Clause(
    "CLD-06",
    f"If the server ignores the range of one request and answers 200 with the whole object, {SURVIVES}",
    needs=[FAULTS],
)
LATE = LARGE - 2 * PIECE


@CLD_06
@cases(
    "read_late",
    {
        "open": lambda fs: read_at(fs, "f", LATE, PIECE),
        "cat_file": lambda fs: fs.cat_file("f", start=LATE, end=LATE + PIECE),
    },
)
def test_whole_object_is_not_taken_for_a_range(fs, cloud, read_late):
    data = large()
    cloud.plant("f", data)
    cloud.inject(IgnoreRange(), "f", operation="read", times=1)
    expect_survived(cloud, lambda: read_late(fs), data[LATE : LATE + PIECE])


CLD_07 = Clause(
    "CLD-07",
    f"""The store's checksums cover whole objects. If one bit is changed on its way to a `cat_file` or
    `get_file` of a whole object, {SURVIVES}""",
    needs=[SERVER],
)


@CLD_07
@cases("size", {"small": SMALL, "large": LARGE})
@cases("reader", pick(READERS, "cat_file get_file"))
def test_flipped_bit_is_noticed(fs, cloud, local, reader, size):
    expect_read_survives(fs, cloud, local, reader, FlipBit(offset=1000), size)


CLD_26 = Clause(
    "CLD-26",
    f"If one bit is changed on its way to a file that is read from start to end in pieces, {SURVIVES}",
    needs=[SERVER],
)


@CLD_26
@cases("size", {"small": SMALL, "large": LARGE})
def test_flipped_bit_is_noticed_in_pieces(fs, cloud, local, size):
    expect_read_survives(fs, cloud, local, READERS["pieces"], FlipBit(offset=1000), size)


CLD_08 = Clause(
    "CLD-08",
    """A refused read leaves nothing behind. While requests for an object's bytes are answered 403, reading
    gives the right bytes or raises an error other than FileNotFoundError. Afterwards a new reader gives the
    right bytes, and the one that was refused gives them or raises.""",
    needs=[FAULTS],
)


@CLD_08
@cases("reader", pick(READERS, "open cat_file get_file"))
def test_next_read_recovers(fs, cloud, local, reader):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.inject(Status(403), "f", operation="read")
    expect_survived(cloud, lambda: reader(fs, "f", SMALL, local), data)


@CLD_08
def test_refused_reader_does_not_invent_bytes(fs, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.inject(Status(403), "f", operation="read")

    def read_twice():
        with fs.open("f", "rb") as file:
            expect_bytes_or_error(outcome(lambda: file.read(PIECE)), data[:PIECE])
            cloud.clear_faults()
            file.seek(0)
            return file.read(PIECE)

    expect_bytes_or_error(cloud.run(lambda: outcome(read_twice)), data[:PIECE])


def expect_refusal_is_no_answer(fs, cloud, ask):
    cloud.plant("d/f", DIGITS)
    cloud.inject(Status(403))
    expect_not_missing(cloud.run(lambda: outcome(lambda: ask(fs))))
    cloud.clear_faults()
    expect_not_missing(cloud.run(lambda: ask(fs)))


CLD_09a = Clause(
    "CLD-09a",
    """A refusal is not an absence. While every request is answered 403, `exists`, `info`, `size`, `ls`,
    reading and `rm_file` of something that exists give the true answer or raise an error other than
    FileNotFoundError. Afterwards they work.""",
    needs=[FAULTS],
)


@CLD_09a
@cases(
    "ask",
    {
        "exists": lambda fs: fs.exists("d/f"),
        "exists-directory": lambda fs: fs.exists("d"),
        "info": lambda fs: fs.info("d/f"),
        "size": lambda fs: fs.size("d/f"),
        "ls": lambda fs: fs.ls("d"),
        "open": lambda fs: read(fs, "d/f"),
        "cat_file": lambda fs: fs.cat_file("d/f"),
        "rm_file": lambda fs: fs.rm_file("d/f") and None,
    },
)
def test_forbidden_is_not_missing(fs, cloud, ask):
    expect_refusal_is_no_answer(fs, cloud, ask)


CLD_09b = Clause(
    "CLD-09b",
    """While every request is answered 403, `isfile`, `isdir`, `find` and `glob` of something that exists give
    the true answer or raise an error other than FileNotFoundError: never False, or no names. Afterwards they
    work.""",
    needs=[FAULTS],
)


@CLD_09b
@cases(
    "ask",
    {
        "isfile": lambda fs: fs.isfile("d/f"),
        "isdir": lambda fs: fs.isdir("d"),
        "find": lambda fs: fs.find("d"),
        "glob": lambda fs: fs.glob("d/*"),
    },
)
def test_forbidden_is_not_empty(fs, cloud, ask):
    expect_refusal_is_no_answer(fs, cloud, ask)
