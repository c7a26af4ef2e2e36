"""Lines, text mode and compression."""

import bz2
import gzip
import io
import itertools
import lzma
from contextlib import ExitStack
from functools import partial

from fsspec.core import OpenFile

from tensorproof import Clause, Severity
from tensorproof.checks import expect_equal, expect_raises, note_call
from tensorproof_suite.filesystem._support.capabilities import APPEND, ATOMIC
from tensorproof_suite.filesystem._support.client import File
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, attempt, cases, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick, read, write

# Bounded, in case a reader never reports the end.
SPLITS = {
    "readline": lambda file: list(itertools.islice(iter(file.readline, b""), 100)),
    "readlines": lambda file: file.readlines(),
    "iteration": lambda file: list(itertools.islice(file, 100)),
}

FSS_08a = Clause(
    "FSS-08a",
    """In binary mode `readline`, `readlines` and iteration split after each line feed and nowhere else. They
    keep it, cross block boundaries, give an unterminated last line, and leave the position after the
    line.""",
)


@FSS_08a
@cases(
    "lines",
    {
        "terminated": [b"one\n", b"two\n"],
        "unterminated": [b"one\n", b"two"],
        "blank": [b"\n", b"\n", b"a\n", b"\n"],
        "carriage_returns": [b"a\r\n", b"b\rc\x0b\x0c\x85\n"],
        "longer_than_blocks": [b"a" * 7 + b"\n", b"b" * 8 + b"\n", b"c" * 25],
    },
)
@cases("split", SPLITS)
def test_lines_end_at_line_feeds(fs, folder, split, lines):
    folder.create({"f": b"".join(lines)})
    with fs.open("f", "rb", block_size=8) as file:
        got = split(file)
        expect_equal(got, lines, severity=Severity.MAJOR if b"".join(got) == b"".join(lines) else None)


@FSS_08a
@cases("split", SPLITS)
def test_long_line_is_whole(fs, folder, split):
    lines = [b"a" * (1025 * KIB) + b"\n", b"b\n"]
    folder.create({"f": b"".join(lines)})
    with fs.open("f", "rb") as file:
        got = split(file)
        severity = Severity.MAJOR if b"".join(got) == b"".join(lines) else Severity.CRITICAL
        expect_equal([len(line) for line in got], [len(line) for line in lines], severity=severity)


@FSS_08a
def test_readline_mixes_with_read_and_seek(fs, folder):
    folder.create({"f": b"one\ntwo\nthree\n"})
    with fs.open("f", "rb") as file:
        expect_equal(file.readline(), b"one\n")
        expect_equal(file.tell(), 4)
        expect_equal(file.read(2), b"tw")
        expect_equal(file.readline(), b"o\n")
        file.seek(1)
        expect_equal(file.readline(), b"ne\n")


FSS_08b = Clause(
    "FSS-08b",
    """As on any Python file, `readline(size)` stops after `size` bytes unless that is negative, and
    `readlines(hint)` stops at the line that takes it past `hint` bytes.""",
)


@FSS_08b
@cases(
    "size, expected",
    {"cut": (3, b"012"), "room": (99, b"01234\n"), "zero": (0, b""), "negative": (-1, b"01234\n")},
)
def test_readline_takes_a_size(fs, folder, size, expected):
    folder.create({"f": b"01234\n56789"})
    with fs.open("f", "rb") as file:
        expect_equal(file.readline(size), expected, severity=Severity.MAJOR)
        expect_equal(file.tell(), len(expected))


@FSS_08b
def test_readlines_takes_a_hint(fs, folder):
    folder.create({"f": b"one\ntwo\nthree\n"})
    with fs.open("f", "rb") as file:
        expect_equal(file.readlines(5), [b"one\n", b"two\n"], severity=Severity.MAJOR)


FSS_09 = Clause("FSS-09", "An empty file has no lines, and neither has a reader at the end of its file.")


@FSS_09
@cases("data", {"empty": b"", "at_end": b"one\n"})
@cases("split", SPLITS)
def test_no_bytes_are_no_lines(fs, folder, split, data):
    folder.create({"f": data})
    with fs.open("f", "rb") as file:
        file.read()
        expect_equal(split(file), [])


FSS_14c = Clause(
    "FSS-14c",
    """A mode without "b", `read_text` and `write_text` deal in `str`, and honour `encoding`, `errors` and
    `newline` as Python's `open` does.""",
)
TEXT_READERS = {
    "open": lambda fs, name, **options: read(fs, name, "r", **options),
    "read_text": lambda fs, name, **options: fs.read_text(name, **options),
}
TEXT_WRITERS = {
    "open": lambda fs, name, text, **options: write(fs, name, text, "wt", **options),
    "write_text": lambda fs, name, text, **options: fs.write_text(name, text, **options),
}


@FSS_14c
@cases(
    "data, options, text",
    {
        "utf8": (b"caf\xc3\xa9", {"encoding": "utf-8"}, "caf\xe9"),
        "latin1": (b"caf\xc3\xa9", {"encoding": "latin-1"}, "caf\xc3\xa9"),
        "utf16": (b"\xff\xfea\x00\n\x00", {"encoding": "utf-16"}, "a\n"),
        "replace": (b"a\xffb", {"encoding": "utf-8", "errors": "replace"}, "a\ufffdb"),
        "universal_newlines": (b"a\r\nb\rc\n", {"encoding": "ascii"}, "a\nb\nc\n"),
        "kept_newlines": (b"a\r\nb\rc\n", {"encoding": "ascii", "newline": ""}, "a\r\nb\rc\n"),
    },
)
@cases("reader", TEXT_READERS)
def test_text_is_decoded(fs, folder, reader, data, options, text):
    folder.create({"f": data})
    expect_equal(reader(fs, "f", **options), text, severity=Severity.CRITICAL)


@FSS_14c
@cases(
    "text, options, data",
    {
        "utf8": ("caf\xe9", {"encoding": "utf-8"}, b"caf\xc3\xa9"),
        "latin1": ("caf\xe9", {"encoding": "latin-1"}, b"caf\xe9"),
        "replace": ("caf\xe9", {"encoding": "ascii", "errors": "replace"}, b"caf?"),
        "crlf": ("a\nb\n", {"encoding": "ascii", "newline": "\r\n"}, b"a\r\nb\r\n"),
    },
)
@cases("writer", TEXT_WRITERS)
def test_text_is_encoded(fs, folder, writer, text, options, data):
    folder.create()
    writer(fs, "n", text, **options)
    folder.expect({"n": data})


@FSS_14c
@cases("reader", TEXT_READERS)
def test_undecodable_bytes_are_an_error(fs, folder, reader):
    folder.create({"f": b"a\xffb"})
    with expect_raises(UnicodeDecodeError):
        reader(fs, "f", encoding="utf-8")


@FSS_14c
def test_characters_may_straddle_blocks(fs, folder):
    lines = ["\u20ac" * 3000 + "\n", "\U0001f600" * 3000 + "\n", "end"]
    folder.create({"f": "".join(lines).encode()})
    with fs.open("f", "r", encoding="utf-8", block_size=4096) as file:
        expect_equal(list(itertools.islice(file, 100)), lines, severity=Severity.CRITICAL)


FSS_39a = Clause(
    "FSS-39a",
    """With `compression=`, named or inferred from the suffix, `open` reads a stream of that format, and an
    `OpenFile`, as `fsspec.open` returns, writes one. Without it, a suffix such as .gz changes nothing.""",
)
CODECS = cases(
    "name, compression, codec",
    {"gzip": ("f", "gzip", gzip), "bz2": ("f", "bz2", bz2), "inferred": ("f.gz", "infer", gzip)},
)


@FSS_39a
@CODECS
def test_compressed_file_is_read(fs, folder, name, compression, codec):
    data = payload(20 * KIB) * 2
    folder.create({name: codec.compress(data)})
    expect_equal(read(fs, name, compression=compression), data)


@FSS_39a
@cases(
    "name, compress",
    {
        "bz2": ("f.bz2", bz2.compress),
        "xz": ("f.xz", lzma.compress),
        "lzma": ("f.lzma", partial(lzma.compress, format=lzma.FORMAT_ALONE)),
    },
)
def test_other_suffixes_are_inferred(fs, folder, name, compress):
    folder.create({name: compress(DIGITS)})
    expect_equal(read(fs, name, compression="infer"), DIGITS)


@FSS_39a
def test_compressed_text_is_read(fs, folder):
    folder.create({"f": gzip.compress(b"caf\xc3\xa9\r\n")})
    expect_equal(read(fs, "f", "r", compression="gzip", encoding="utf-8"), "caf\xe9\n")


def expect_compressed(folder, name, codec, safe=()):
    expect_tree(
        {name: codec.decompress(data) for name, data in folder.files().items()},
        {name: DIGITS * 100},
        safe=safe,
    )


@FSS_39a
@CODECS
def test_compressed_file_is_written(folder, name, compression, codec):
    folder.require_writing()
    folder.create()
    note_call(f"file = OpenFile(fs, {name!r}, 'wb', compression={compression!r})")
    with File(OpenFile(folder.fs, folder.full(name), "wb", compression=compression), "file") as file:
        file.write(DIGITS * 100)
    expect_compressed(folder, name, codec)


@FSS_39a
@cases("writer", pick(WRITERS, "open pipe_file put_file"))
def test_suffix_alone_does_not_compress(fs, folder, local, writer):
    stream = gzip.compress(DIGITS, mtime=0)
    folder.create()
    writer(fs, "f.gz", stream, local)
    folder.expect({"f.gz": stream})
    expect_equal(fs.cat_file("f.gz"), stream)


FSS_39b = Clause(
    "FSS-39b",
    """Closing a writer from `open(path, "wb", compression=...)` publishes the file. That is not left to the
    garbage collector, which may act late and cannot report an error.""",
    needs=[ATOMIC],
)


@FSS_39b
@CODECS
def test_closing_a_compressor_publishes(fs, folder, name, compression, codec):
    folder.create()
    with ExitStack() as held:
        with fs.open(name, "wb", compression=compression) as file:
            # Holding the files underneath keeps their finalisers from racing with the check.
            for part in getattr(file.raw, "__dict__", {}).values():
                if isinstance(part, io.IOBase):
                    held.callback(attempt, part.close, ValueError)
            file.write(DIGITS * 100)
        # The bytes are late, not lost: a file that is held here still has them.
        expect_compressed(folder, name, codec, safe=[DIGITS * 100])


FSS_14d = Clause(
    "FSS-14d",
    """Text in an encoding that has a byte-order mark is stored as Python's `open` would store it: with one
    mark, at the start.""",
)
MARKED = cases("encoding", {name: name for name in ("utf-16", "utf-32", "utf-8-sig")})


@FSS_14d
@MARKED
def test_text_starts_with_its_mark(fs, folder, encoding):
    folder.create()
    fs.write_text("f", "a", encoding=encoding)
    folder.expect({"f": "a".encode(encoding)})


FSS_14e = Clause("FSS-14e", "Appending such text adds no second byte-order mark.", needs=[APPEND])


@FSS_14e
@MARKED
def test_appended_text_has_no_mark(fs, folder, encoding):
    folder.create({"f": "a".encode(encoding)})
    write(fs, "f", "b", "a", encoding=encoding)
    folder.expect({"f": "ab".encode(encoding)})
