"""Byte ranges through `cat_file` and `cat_ranges`."""

from tensorproof import Clause, Severity
from tensorproof.checks import expect_equal, expect_raises
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, MIB, cases, payload, ranges

FSS_01a = Clause(
    "FSS-01a",
    """`cat_file(path, start, end)` gives what slicing the file's bytes would, for a range that holds some: a
    negative bound counts from the end, None leaves that side open, and bounds outside the file are
    clipped.""",
)


@FSS_01a
@ranges(
    [
        *[(2, 5), (0, 1), (9, 10), (0, 10), (0, None), (3, None), (None, 4), (None, None)],
        *[(-3, None), (-1, None), (-10, None), (None, -3), (-5, -2), (2, -2), (0, -1), (-5, 8)],
        *[(-99, None), (-99, 3), (-99, -7), (8, 99), (0, 11), (None, 99), (-3, 99)],
    ]
)
def test_range_is_a_slice(fs, folder, start, end):
    folder.create({"f": DIGITS})
    expect_equal(fs.cat_file("f", start=start, end=end), DIGITS[start:end])


@FSS_01a
def test_ranges_of_a_large_file(fs, folder):
    data = payload(5 * MIB + 100)
    folder.create({"f": data})
    for boundary in (4 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 5 * MIB):
        for start, end in [(boundary - 1, boundary + 1), (boundary, boundary + 1), (boundary - 9, boundary)]:
            expect_equal(fs.cat_file("f", start=start, end=end), data[start:end])
    expect_equal(fs.cat_file("f", start=1, end=-1), data[1:-1])


@FSS_01a
def test_read_bytes_takes_a_range(fs, folder):
    folder.create({"f": DIGITS})
    expect_equal(fs.read_bytes("f", start=2, end=5), b"234")


def expect_empty(fs, folder, start, end, data=DIGITS):
    folder.create({"f": data})
    expect_equal(fs.cat_file("f", start=start, end=end), b"")


FSS_01b = Clause("FSS-01b", "`cat_file` gives no bytes for a range that ends where it starts.")


@FSS_01b
@ranges([(4, 4), (0, 0), (None, 0), (-3, -3), (7, -3), (None, -10)])
def test_range_of_no_length_is_empty(fs, folder, start, end):
    expect_empty(fs, folder, start, end)


FSS_02 = Clause("FSS-02", "`cat_file` gives no bytes for a range that ends before it starts.")


@FSS_02
@ranges([(5, 2), (5, 4), (5, 0), (-2, -5), (8, -5), (-2, 3), (None, -99)])
def test_reversed_range_is_empty(fs, folder, start, end):
    expect_empty(fs, folder, start, end)


FSS_03 = Clause("FSS-03", "`cat_file` gives no bytes for a range that starts at or past the end of the file.")


@FSS_03
@ranges([(10, None), (10, 20), (11, None), (15, 20)])
def test_range_past_the_end_is_empty(fs, folder, start, end):
    expect_empty(fs, folder, start, end)


@FSS_03
@ranges([(0, 5), (0, None), (-5, None)])
def test_range_of_an_empty_file_is_empty(fs, folder, start, end):
    expect_empty(fs, folder, start, end, b"")


FSS_27 = Clause(
    "FSS-27", "`cat_file` raises FileNotFoundError for a missing file whatever the range, even an empty one."
)


@FSS_27
@ranges([(2, 5), (-3, None), (None, -3), (3, 3), (0, 0), (5, 2)])
def test_range_of_a_missing_file_fails(fs, folder, start, end):
    folder.create({"n2": DIGITS})
    with expect_raises(FileNotFoundError):
        fs.cat_file("n", start=start, end=end)


def severity_of(results, expected):
    """Other bytes in a place are wrong data. An error there, or a list of another length, is not."""
    pairs = zip(results, expected, strict=False)
    wrong = any(isinstance(got, bytes) and got != wanted for got, wanted in pairs)
    return Severity.CRITICAL if wrong else Severity.MAJOR


FSS_04a = Clause(
    "FSS-04a",
    """`cat_ranges` gives one result for each path, in the order asked. A single bound applies to every path,
    and lists of unequal length raise ValueError.""",
)
LETTERS = {"f": DIGITS, "g": b"abcdefghij"}


@FSS_04a
@cases(
    "paths, starts, ends, expected",
    {
        "in_order": (["g", "f", "g"], [7, 0, 1], [9, 2, 2], [b"hi", b"01", b"b"]),
        "overlapping": (["f", "f", "f"], [4, 2, 4], [8, 6, 8], [b"4567", b"2345", b"4567"]),
        "open_and_negative": (["f", "g"], [-2, None], [None, 2], [b"89", b"ab"]),
        "one_start": (["f", "g"], 1, [2, 4], [b"1", b"bcd"]),
        "one_end": (["f", "g"], [1, 3], 4, [b"123", b"d"]),
        "both_single": (["g", "f"], 0, 2, [b"ab", b"01"]),
        "no_paths": ([], [], [], []),
    },
)
def test_cat_ranges_answers_in_order(fs, folder, paths, starts, ends, expected):
    folder.create(LETTERS)
    results = fs.cat_ranges(paths, starts, ends)
    expect_equal(results, expected, severity=severity_of(results, expected))


@FSS_04a
@cases("starts, ends", {"starts": ([0], [1, 2]), "ends": ([0, 1], [1, 2, 3])})
def test_unequal_lists_are_refused(fs, folder, starts, ends):
    folder.create(LETTERS)
    with expect_raises(ValueError):
        fs.cat_ranges(["f", "g"], starts, ends)


FSS_04b = Clause(
    "FSS-04b",
    """By default `cat_ranges` puts a path's error in that path's place, among the other results. With
    `on_error="raise"` it raises it.""",
)


@FSS_04b
def test_cat_ranges_returns_an_error_in_place(fs, folder):
    folder.create(LETTERS)
    results = fs.cat_ranges(["f", "n", "g"], 0, 2)
    expected = [b"01", FileNotFoundError, b"ab"]
    kinds = [FileNotFoundError if isinstance(result, FileNotFoundError) else result for result in results]
    expect_equal(kinds, expected, severity=severity_of(kinds, expected))


@FSS_04b
def test_cat_ranges_raises_when_asked(fs, folder):
    folder.create(LETTERS)
    with expect_raises(FileNotFoundError):
        fs.cat_ranges(["f", "n", "g"], 0, 2, on_error="raise")
