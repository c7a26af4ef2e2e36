"""Every way to write a file stores the same bytes."""

import array
import itertools

from tensorproof import Clause, Unsupported
from tensorproof.checks import expect_equal
from tensorproof_suite.filesystem._support.data import (
    DIGITS,
    KIB,
    MIB,
    TREE,
    attempt,
    cases,
    deferring,
    payload,
)
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick, read, write

# GCS takes uploads in multiples of 256 KiB; 5 MiB is fsspec's default block and the smallest part on S3.
SIZES = {"empty": 0, "1B": 1, "256KiB": 256 * KIB, "256KiB+1": 256 * KIB + 1, "5MiB+1": 5 * MIB + 1}

FSY_01 = Clause(
    "FSY-01", 'Opening a new path in mode "wb" and closing it makes a file of size 0.', basic=True
)


@FSY_01
def test_closing_an_unused_writer_makes_an_empty_file(fs, folder):
    folder.create(TREE)
    fs.open("n", "wb").close()
    folder.expect({**TREE, "n": b""})
    info = fs.info("n")
    expect_equal((info["type"], info["size"]), ("file", 0))


FSY_02 = Clause(
    "FSY-02",
    """A writer's position starts at 0 and counts the bytes written. Once it is closed, the file has that
    size and reads back as written.""",
    basic=True,
)


@FSY_02
def test_written_bytes_read_back(fs, folder):
    folder.create()
    write(fs, "n", b"asdf")
    expect_equal(read(fs, "n"), b"asdf")
    expect_equal(fs.size("n"), 4)


@FSY_02
@cases("sizes", {"small": [4, 0, 3], "past_a_block": [3, 5 * MIB, 4]})
def test_position_counts_the_bytes_written(fs, folder, sizes):
    folder.create()
    with fs.open("n", "wb") as file:
        expect_equal(file.tell(), 0)
        for size, total in zip(sizes, itertools.accumulate(sizes), strict=True):
            file.write(bytes(size))
            expect_equal(file.tell(), total)
    expect_equal(fs.size("n"), sum(sizes))


FSY_26 = Clause(
    "FSY-26",
    """Every way to write a file stores exactly the bytes given, at any size, and touches no other file, even
    one that is being written: `open` with one write, many, flushes or a second close, `pipe`, `pipe_file`,
    `write_bytes`, `write_text`, `put` and `put_file`.""",
)


@FSY_26
@cases("size", SIZES)
@cases("writer", WRITERS)
def test_write_stores_the_bytes(fs, folder, local, writer, size):
    folder.create({"n2": b"by n"})
    writer(fs, "n", payload(size), local)
    folder.expect({"n": payload(size), "n2": b"by n"})


@FSY_26
@cases(
    "data",
    {
        "zeros": bytes(70_000),
        "line_ends": b"\r\n\n\r\x1a\r\n",
        "byte_order_mark": b"\xef\xbb\xbftext",
        "mime_boundary": b"\r\n--==0==\r\nContent-Type: text/plain\r\n\r\n\n--==0==--\r\n",
        "gzip_magic": b"\x1f\x8b\x08 is not always gzip",
    },
)
@cases("writer", pick(WRITERS, "open pipe_file put_file"))
def test_content_is_not_interpreted(fs, folder, local, writer, data):
    folder.create()
    writer(fs, "n", data, local)
    folder.expect({"n": data})


@FSY_26
def test_pipe_writes_each_entry_of_a_dict(fs, folder):
    folder.create(TREE)
    files = {"n": b"new", "f": b"replaced", "d/empty": b"", "d/large": payload(300 * KIB)}
    fs.pipe(files)
    folder.expect({**TREE, **files})


@FSY_26
def test_open_writers_do_not_mix(fs, folder):
    folder.create()
    with fs.open("a", "wb", label="a") as first, fs.open("b", "wb", label="b") as second:
        for turn in range(3):
            first.write(payload(100 * KIB, turn))
            second.write(b"%d" % turn)
    folder.expect({"a": b"".join(payload(100 * KIB, turn) for turn in range(3)), "b": b"012"})


FSY_28 = Clause(
    "FSY-28", "Writing to an existing file replaces all of it, whether with less, as much or more."
)


@FSY_28
@cases("data", {"empty": b"", "shorter": b"abc", "same_size": b"abcdefghij", "longer": b"abcdefghijklmnop"})
@cases("writer", pick(WRITERS, "open pipe_file write_text put put_file"))
def test_overwrite_leaves_nothing_of_the_old_file(fs, folder, local, writer, data):
    folder.create({"f": DIGITS, "f2": b"by f"})
    writer(fs, "f", data, local)
    folder.expect({"f": data, "f2": b"by f"})


FSY_29 = Clause(
    "FSY-29",
    """A writer's `block_size` does not change what is stored, wherever the writes end relative to its
    blocks. A block size that the store cannot use may be declined with ValueError when the file is
    opened.""",
)


@FSY_29
@cases(
    "pieces",
    {
        "one_short": [(1, -1)],
        "exact": [(1, 0)],
        "exact_then_one": [(1, 0), (0, 1)],
        "two_exact": [(1, 0), (1, 0)],
        "straddling": [(0, 3), (1, 0), (1, -1)],
        "several_at_once": [(2, 7)],
    },
)
@cases("block", {"16B": 16, "256KiB": 256 * KIB, "300KB": 300_000, "5MiB": 5 * MIB})
def test_block_boundaries_lose_nothing(fs, folder, block, pieces):
    folder.create()
    try:
        writer = fs.open("n", "wb", block_size=block)
    except ValueError as error:
        raise Unsupported(f"writing in blocks of {block:,} bytes: {error}") from error
    written = [payload(blocks * block + extra, seed) for seed, (blocks, extra) in enumerate(pieces)]
    with writer as file:
        for data in written:
            file.write(data)
    folder.expect({"n": b"".join(written)})


FSS_41 = Clause(
    "FSS-41",
    """A writer takes any contiguous bytes-like object, and `write` returns its length in bytes. `pipe_file`
    takes a bytearray. Neither keeps the caller's buffer: changing it afterwards changes no file.""",
)


@FSS_41
@cases(
    "make",
    {
        "bytes": bytes,
        "bytearray": bytearray,
        "memoryview": memoryview,
        "sliced_memoryview": lambda data: memoryview(b"<<" + data + b">>")[2:-2],
        "int_array": lambda data: array.array("i", data),
    },
)
def test_write_takes_a_buffer(fs, folder, make):
    folder.create()
    with fs.open("n", "wb") as file, deferring():
        expect_equal(file.write(make(b"abcdefgh")), 8)
        expect_equal(file.write(make(b"")), 0)
    folder.expect({"n": b"abcdefgh"})


@FSS_41
@cases("view", {"bytearray": lambda buffer: buffer, "memoryview": memoryview})
def test_buffer_can_be_reused_between_writes(fs, folder, view):
    folder.create()
    buffer = bytearray(4)
    with fs.open("n", "wb") as file:
        for letter in (b"a", b"b", b"c"):
            buffer[:] = letter * 4
            file.write(view(buffer))
        buffer[:] = b"late"
    folder.expect({"n": b"aaaabbbbcccc"})


@FSS_41
def test_pipe_file_does_not_keep_the_buffer(fs, folder):
    folder.create()
    buffer = bytearray(DIGITS)
    fs.pipe_file("n", buffer)
    buffer[:4] = b"late"
    folder.expect({"n": DIGITS})


FSS_40 = Clause(
    "FSS-40",
    """`touch` creates a missing file empty, and empties an existing one. With `truncate=False` an existing
    file keeps its bytes, even if the call is refused.""",
)


@FSS_40
@cases(
    "name, truncate", {"missing": ("n", True), "missing_no_truncate": ("n", False), "existing": ("f", True)}
)
def test_touch_leaves_an_empty_file(fs, folder, name, truncate):
    folder.create(TREE)
    fs.touch(name, truncate=truncate)
    folder.expect({**TREE, name: b""})


@FSS_40
def test_touch_without_truncate_keeps_the_bytes(fs, folder):
    folder.create(TREE)
    attempt(lambda: fs.touch("f", truncate=False), Exception)
    folder.expect(TREE)
