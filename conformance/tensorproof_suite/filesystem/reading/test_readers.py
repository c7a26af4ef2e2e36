"""Open readers: positions, short reads and handles."""

import array
import random

import pytest
from fsspec.caching import caches

from tensorproof import Clause, Unsupported
from tensorproof.checks import expect, expect_equal, expect_raises, note_call
from tensorproof_suite.filesystem._support.data import DIGITS, cases, deferring, payload

FSS_07 = Clause(
    "FSS-07",
    """`read()`, `read(-1)` and `read(None)` give the rest of the file, and `read(n)` the next n bytes, as
    `bytes`. The position advances by what was returned.""",
    basic=True,
)


@FSS_07
@cases("args", {"no_size": (), "minus_one": (-1,), "none": (None,)})
def test_read_gives_the_rest(fs, folder, args):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb") as file:
        expect_equal(file.read(3), b"012")
        expect_equal(file.read(*args), b"3456789")
        expect_equal(file.tell(), 10)
        expect_equal(file.read(*args), b"")


@FSS_07
def test_position_follows_the_reads(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f") as file:
        expect_equal(file.tell(), 0)
        for size, expected, position in [(0, b"", 0), (1, b"0", 1), (4, b"1234", 5), (0, b"", 5)]:
            data = file.read(size)
            expect(isinstance(data, bytes), expected="bytes", got=data)
            expect_equal(data, expected)
            expect_equal(file.tell(), position)


FSY_10 = Clause(
    "FSY-10",
    """A read that runs past the end of the file, however far, gives the bytes that are there. Later reads
    give none, and the position stays at the end.""",
)


@FSY_10
@cases(
    "size, expected",
    {"by_6": (6, [b"012345", b"6789"]), "by_5": (5, [b"01234", b"56789"]), "by_1000": (1000, [DIGITS])},
)
@cases("block", {"default_block": None, "block_4": 4, "block_5": 5})
def test_reading_past_the_end_is_short(fs, folder, block, size, expected):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", block_size=block) as file:
        for piece in [*expected, b"", b""]:
            expect_equal(file.read(size), piece)
        expect_equal(file.tell(), 10)


FSS_06a = Clause(
    "FSS-06a",
    """A reader's `seek` counts from the start, the current position or the end, and returns the new
    position, where the next read starts. A position past the end is allowed, and reads no bytes.""",
)


@FSS_06a
@cases(
    "args, position",
    {
        "start": ((0,), 0),
        "forwards": ((7,), 7),
        "backwards": ((1, 0), 1),
        "relative": ((2, 1), 6),
        "relative_back": ((-3, 1), 1),
        "relative_zero": ((0, 1), 4),
        "from_end": ((-3, 2), 7),
        "from_end_to_start": ((-10, 2), 0),
        "end": ((0, 2), 10),
        "past_end": ((15,), 15),
        "past_end_from_end": ((5, 2), 15),
    },
)
def test_seek_moves_the_position(fs, folder, args, position):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", block_size=4) as file:
        file.read(4)
        with deferring():
            expect_equal(file.seek(*args), position)
            expect_equal(file.tell(), position)
        expect_equal(file.read(2), DIGITS[position : position + 2])


@FSS_06a
def test_position_past_the_end_is_kept(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb") as file:
        file.seek(15)
        expect_equal(file.read(2), b"")
        expect_equal(file.seek(-8, 1), 7)
        expect_equal(file.read(2), b"78")


FSS_06b = Clause(
    "FSS-06b",
    """A `seek` to before the start of the file, or with an unknown `whence`, raises ValueError or OSError
    and leaves the position where it was.""",
)


@FSS_06b
@cases("args", {"absolute": (-1,), "relative": (-5, 1), "from_end": (-30, 2), "unknown_whence": (0, 9)})
def test_impossible_seek_is_refused(fs, folder, args):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb") as file:
        file.read(4)
        with expect_raises(ValueError, OSError) as refusal:
            file.seek(*args)
        if refusal.error:
            expect_equal(file.read(2), b"45")


FSS_10 = Clause(
    "FSS-10",
    """`readinto` fills a buffer from the current position and returns a count of bytes, not of items: 0 at
    the end of the file. The rest of the buffer is left alone.""",
)


@FSS_10
@cases(
    "make",
    {
        "short": lambda: bytearray(b"...."),
        "long": lambda: bytearray(b"." * 16),
        "empty": bytearray,
        "memoryview": lambda: memoryview(bytearray(b"." * 9))[2:8],
        "int_array": lambda: array.array("i", b"." * 16),
    },
)
def test_readinto_counts_bytes(fs, folder, make):
    folder.create({"f": DIGITS})
    buffer = make()
    room = memoryview(buffer).nbytes
    with fs.open("f", "rb") as file:
        expect_equal(file.readinto(buffer), min(room, 10))
        expect_equal(bytes(buffer), DIGITS.ljust(room, b".")[:room])
        expect_equal(file.read(), DIGITS[room:])
        expect_equal(file.readinto(make()), 0)


FSS_11a = Clause(
    "FSS-11a", "Each open reader of a file has its own position, and outlives the closing of another."
)


@FSS_11a
def test_readers_have_their_own_positions(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", label="first") as first, fs.open("f", "rb", label="second") as second:
        expect_equal(first.read(3), b"012")
        expect_equal(second.read(5), b"01234")
        expect_equal(first.read(3), b"345")


@FSS_11a
def test_reader_outlives_another(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", label="first") as first:
        first.read(3)
        fs.open("f", "rb", label="second").close()
        expect_equal(first.read(), b"3456789")


FSS_11b = Clause(
    "FSS-11b",
    """A file is `closed` after `close` or its `with` block, and not before. It can be closed again, and
    reading it raises ValueError.""",
)


@FSS_11b
@pytest.mark.parametrize("mode", ["rb", "wb"])
def test_file_is_closed_after_its_block(fs, folder, mode):
    folder.create({"f": DIGITS})
    with fs.open("f", mode) as file:
        expect_equal(file.closed, False)
    expect_equal(file.closed, True)
    file.close()
    expect_equal(file.closed, True)


@FSS_11b
@cases(
    "method, args",
    {"read": ("read", ()), "readline": ("readline", ()), "readinto": ("readinto", (bytearray(2),))},
)
def test_closed_reader_refuses_to_read(fs, folder, method, args):
    folder.create({"f": DIGITS})
    file = fs.open("f", "rb")
    file.read(1)
    file.close()
    with expect_raises(ValueError):
        getattr(file, method)(*args)


FSS_42 = Clause(
    "FSS-42",
    """Any sequence of seeks and reads gives what it would on the file's bytes in memory, whatever
    `block_size` and `cache_type` the reader was opened with.""",
)


def expect_random_access(fs, folder, block, **options):
    data = payload(5 * block + 3)
    folder.create({"f": data})
    fixed = [
        (0, 1),
        (block - 1, 2),
        (block, block),
        (4 * block, 2 * block),
        (0, 3 * block + 1),
        (5 * block + 3, 1),
    ]
    generator = random.Random(block)
    drawn = [(generator.randrange(len(data)), generator.randrange(1, 2 * block + 2)) for _ in range(6)]
    with fs.open("f", "rb", block_size=block, **options) as file:
        for start, length in fixed + drawn:
            file.seek(start)
            expect_equal(file.read(length), data[start : start + length])
            expect_equal(file.read(2), data[start + length : start + length + 2])


@FSS_42
@pytest.mark.parametrize("block", [1, 2, 7, 16, 4096, 65536])
def test_random_access_at_any_block_size(fs, folder, block):
    expect_random_access(fs, folder, block)


@FSS_42
@pytest.mark.parametrize("block", [7, 4096])
@pytest.mark.parametrize("cache", ["none", "readahead", "bytes", "blockcache", "first", "all"])
def test_random_access_with_any_cache(fs, folder, cache, block):
    expect_random_access(fs, folder, block, cache_type=cache)


@FSS_42
@pytest.mark.parametrize(
    "cache", ["none", "readahead", "bytes", "blockcache", "first", "all", "mmap", "background", "adaptive"]
)
def test_read_far_past_the_end_with_any_cache(fs, folder, cache):
    if cache not in caches:
        raise Unsupported(f"this release of fsspec has no cache {cache!r}")
    block = 4096
    folder.create({"f": (data := payload(2 * block + 3))})
    # The last two lengths are more blocks than any of the caches holds.
    for start, length in [(0, 5 * block), (0, 100 * block), (block + 1, 300 * block)]:
        with fs.open("f", "rb", block_size=block, cache_type=cache) as file:
            file.seek(start)
            expect_equal(file.read(length), data[start:])
            expect_equal(file.tell(), len(data))
            expect_equal(file.read(length), b"")


FSS_59 = Clause(
    "FSS-59",
    """What else a reader offers is true. It is `seekable` if it can seek, its `size` is the file's or None,
    and `read1`, `readinto1` and `readuntil` read on from its position.""",
)


def read_into_once(file):
    buffer = bytearray(1)
    return bytes(buffer[: file.readinto1(buffer)])


@FSS_59
@cases(
    "name, use, expected",
    {
        "seekable": ("seekable", lambda file: file.seekable(), True),
        "size": ("size", lambda file: 10 if file.raw.size is None else file.raw.size, 10),
        "read1": ("read1", lambda file: file.read1(1), b"2"),
        "readinto1": ("readinto1", read_into_once, b"2"),
        "readuntil": ("readuntil", lambda file: file.readuntil(b"7") + file.read(1), b"2345678"),
    },
)
def test_what_a_reader_offers_is_true(fs, folder, name, use, expected):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", block_size=4) as file:
        if not hasattr(file.raw, name):
            raise Unsupported(f"the reader has no `{name}`")
        file.seek(2)
        expect_equal(use(file), expected)


FSS_64 = Clause(
    "FSS-64", "An open file can be printed and hashed, and is equal to itself and not to a number."
)


@FSS_64
@pytest.mark.parametrize("mode", ["rb", "wb"])
def test_file_is_an_ordinary_object(fs, folder, mode):
    folder.create({"f": DIGITS})
    with fs.open("f", mode) as file:
        note_call("repr(file); hash(file); [file == file, file == 1]")
        repr(file.raw), hash(file.raw)
        expect_equal([file.raw == each for each in (file.raw, 1)], [True, False])
