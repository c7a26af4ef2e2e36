"""The files that `open_async` gives."""

from tensorproof import Clause, Severity
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof_suite.filesystem._support.capabilities import COROUTINES
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, MIB, cases, payload
from tensorproof_suite.filesystem.coroutines._awaiting import awaited, open_async

ASY_04a = Clause(
    "ASY-04a",
    """A reader from `open_async` gives the file's bytes in order: all the rest for `read()`, at most n for
    `read(n)`, and none only at the end. For a missing file, opening or the first read raises
    FileNotFoundError.""",
    needs=[COROUTINES],
)


@ASY_04a
@cases("size", {"empty": 0, "small": 10, "large": 300 * KIB})
@cases("step", {"whole": -1, "pieces": 100_003})
def test_stream_gives_the_bytes(fs, folder, step, size):
    data, got = payload(size), b""
    folder.create({"f": data})
    file = open_async(fs, "f", "rb")
    try:
        while len(got) <= size and (piece := awaited(fs, file.read(step))):
            most = size if step < 0 else step
            expect(len(piece) <= most, expected=f"at most {most:,} bytes", got=len(piece))
            got += piece
            if step < 0:
                expect_equal(got, data)
        expect_equal(got, data)
    finally:
        awaited(fs, file.raw.close())


@ASY_04a
def test_stream_of_a_missing_file_fails(fs, folder):
    folder.create({"n2": DIGITS})
    with expect_raises(FileNotFoundError, if_accepted=Severity.MAJOR):
        file = open_async(fs, "n", "rb")
        try:
            awaited(fs, file.read(1))
        finally:
            awaited(fs, file.raw.close())


ASY_04b = Clause(
    "ASY-04b",
    "Once closed, a writer from `open_async` has stored all that it was given, in place of any old file.",
    needs=[COROUTINES],
)


@ASY_04b
@cases("size", {"empty": 0, "small": 10, "past_a_block": 6 * MIB})
def test_stream_stores_the_bytes(fs, folder, size):
    data, step = payload(size), size // 7 + 1
    folder.create({"f": b"an older, longer file"})
    file = open_async(fs, "f", "wb")
    for start in range(0, size, step):
        awaited(fs, file.write(data[start : start + step]))
    awaited(fs, file.close())
    folder.expect({"f": data})
