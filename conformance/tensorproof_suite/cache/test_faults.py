"""Fetches that raise, or give too few or too many bytes."""

import pytest

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch, defer
from tensorproof_suite.cache._capabilities import FILE_SIZE
from tensorproof_suite.cache._source import FetchFailed
from tensorproof_suite.cache._subject import describe, expect_one_of

BLK_26 = Clause(
    "BLK-26",
    """A fetch's error reaches its reader as it is, and fails the whole read even if other blocks came. It is
    not remembered and takes up no room: the next read fetches again.""",
)


@BLK_26
@pytest.mark.parametrize("offset", [0, 16, 32], ids=["first", "middle", "last"])
@pytest.mark.parametrize("kind", [FileNotFoundError, EOFError, KeyError])
def test_error_reaches_its_reader_once(subject, kind, offset):
    data = subject.source.put("a", 48)
    subject.make(16, 64)
    subject.source.fail("a", offset, error := kind("from the source"))
    if (got := subject.attempt("a", 0, 48)) is not error:
        severity = Severity.MINOR if isinstance(got, BaseException) or got == data else Severity.CRITICAL
        odd = Mismatch(expected=f"the fetch's own {describe(error)}", got=describe(got), severity=severity)
        defer(odd, got if isinstance(got, BaseException) else None)
    subject.check("a", 0, 48)


@BLK_26
def test_errors_use_up_no_room(subject):
    subject.source.put("a", 128)
    subject.make(16, 32)
    for offset in range(0, 128, 16):
        subject.source.fail("a", offset, FetchFailed())
        expect_one_of(subject.attempt("a", offset, 16), FetchFailed)
    subject.source.fetches.clear()
    subject.check("a", 0, 32)
    subject.check("a", 0, 32)
    subject.expect_fetched("a@0 a@16")


BLK_10 = Clause(
    "BLK-10",
    """A short block before a cached one is not the end of the file. The read raises or fetches again, and the
    short block is not kept.""",
)


@BLK_10
@pytest.mark.parametrize("length", [0, 1, 15])
def test_short_block_before_a_cached_one_is_refused(subject, length):
    data = subject.source.put("a", 32)
    subject.make(16, 32)
    subject.check("a", 16, 16)
    subject.source.reply_with("a", 0, data[:length])
    expect_one_of(subject.attempt("a", 0, 16), data[:16], Exception)
    subject.check("a", 0, 32)


BLK_59 = Clause(
    "BLK-59",
    """A block that was cut short, and taken for the end of the file, does not make later blocks fail for
    good. If a read past it raises, the next one gives the file's bytes.""",
)


@BLK_59
def test_short_block_is_no_lasting_error(subject):
    data = subject.source.put("a", 32)
    subject.make(16, 64)
    subject.source.reply_with("a", 0, data[:5])
    subject.attempt("a", 0, 16)
    expect_one_of(got := subject.attempt("a", 16, 16), data[16:], b"", Exception)
    if isinstance(got, Exception):
        subject.check("a", 16, 16)


BLK_48 = Clause("BLK-48", "A read past the end of a file does not make its true last block look too short.")


@BLK_48
def test_read_past_the_end_raises_no_false_alarm(subject):
    subject.source.put("a", 24)
    subject.make(16, 64)
    subject.check("a", 32, 4)
    subject.check("a", 16, 8)
    subject.check("a", 0, 64)


BLK_49 = Clause(
    "BLK-49",
    """Bytes after a short block never move up to fill the gap. If the first of two cold blocks comes short,
    the read gives a true beginning of the file, or raises.""",
)


@BLK_49
def test_short_block_does_not_shift_the_next(subject):
    data = subject.source.put("a", 32)
    subject.make(16, 64)
    subject.source.reply_with("a", 0, data[:1])
    expect_one_of(subject.attempt("a", 0, 32), data[:1], data, Exception)


BLK_11 = Clause(
    "BLK-11",
    """Given `file_size`, a fetch that ends short of both its block and that size is not the end of the file.
    The read raises or fetches again, and the block is not kept.""",
    needs=[FILE_SIZE],
)


@BLK_11
@pytest.mark.parametrize("length", [0, 7])
@pytest.mark.parametrize("offset", [0, 16], ids=["full_block", "last_block"])
def test_short_fetch_of_a_known_size_is_refused(subject, offset, length):
    data = subject.source.put("a", 24)
    subject.make(16, 64)
    subject.source.reply_with("a", offset, data[offset : offset + length])
    expect_one_of(subject.attempt("a", offset, 16, file_size=24), data[offset : offset + 16], Exception)
    subject.check("a", 0, 24, file_size=24)


BLK_50 = Clause(
    "BLK-50",
    """A fetch that gives more than was asked for, as a server does that ignores the range, is not trimmed to
    fit. The read raises or fetches again, and the block is not kept.""",
)


@BLK_50
def test_overlong_fetch_is_refused(subject):
    data = subject.source.put("a", 64)
    subject.make(16, 64)
    subject.source.reply_with("a", 16, data)
    expect_one_of(subject.attempt("a", 16, 16), data[16:32], Exception)
    subject.check("a", 16, 16)
