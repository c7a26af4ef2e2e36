"""Appending, exclusive creation, updating in place, and using a file against its mode."""

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof.evidence import MissingError
from tensorproof_suite.filesystem._support.capabilities import APPEND, DIRS, UPDATE
from tensorproof_suite.filesystem._support.data import DIGITS, MIB, TREE, attempt, cases, deferring, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import open_exclusive, write, write_exclusive

FSY_07a = Clause("FSY-07a", 'Mode "ab" creates a file that is missing.', needs=[APPEND])


@FSY_07a
@cases("data", {"empty": b"", "bytes": b"asdf"})
def test_append_creates_a_missing_file(fs, folder, data):
    folder.create(TREE)
    write(fs, "n", data, "ab")
    folder.expect({**TREE, "n": data})


FSY_07b = Clause("FSY-07b", 'What is written in mode "ab" or "a" follows what the file held.', needs=[APPEND])


@FSY_07b
@cases(
    "old, new", {"small": (4, 4), "nothing": (4, 0), "to_large": (5 * MIB + 1, 4), "large": (4, 5 * MIB + 1)}
)
def test_append_follows_the_old_bytes(fs, folder, old, new):
    folder.create({"f": payload(old)})
    write(fs, "f", payload(new, 1), "ab")
    folder.expect({"f": payload(old) + payload(new, 1)})


@FSY_07b
def test_appends_add_up(fs, folder):
    folder.create()
    write(fs, "n", b"asdf", "ab")
    write(fs, "n", "qwer", "a", encoding="ascii")
    write(fs, "n", b"zxcv", "ab")
    folder.expect({"n": b"asdfqwerzxcv"})


FSY_07c = Clause(
    "FSY-07c", 'After a write in mode "ab", `tell` counts from the start of the file.', needs=[APPEND]
)


@FSY_07c
def test_appender_tells_the_files_length(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "ab") as file:
        file.write(b"asdf")
        expect_equal(file.tell(), 14)


FSS_13 = Clause(
    "FSS-13",
    """Mode "ab" appends or raises, and never loses what the file held. A mode that means nothing is refused,
    and leaves the file as it was.""",
)


@FSS_13
@cases("mode, data", {"binary": ("ab", b"new"), "text": ("a", "new"), "no_write": ("ab", b"")})
def test_append_never_loses_data(fs, folder, mode, data):
    folder.create({"f": b"old"})
    refused = attempt(lambda: write(fs, "f", data, mode), Exception)
    folder.expect({"f": b"old" if refused or not data else b"oldnew"})


@FSS_13
def test_unknown_mode_is_refused(fs, folder):
    folder.create({"f": DIGITS})
    with expect_raises(Exception):
        fs.open("f", "zb").close()
    folder.expect({"f": DIGITS})


def put_exclusively(fs, name, data, local):
    local.create({"upload": data})
    fs.put_file(local("upload"), name, mode="create")


EXCLUSIVE = {
    "open": lambda fs, name, data, _: write_exclusive(fs, name, data),
    "pipe_file": lambda fs, name, data, _: fs.pipe_file(name, data, mode="create"),
    "put_file": put_exclusively,
}
EXCLUSIVE_SIZES = {"empty": 0, "small": 3, "5MiB+1": 5 * MIB + 1}

FSS_12a = Clause(
    "FSS-12a", 'Mode "xb", and `pipe_file` or `put_file` with `mode="create"`, write a file that is missing.'
)


@FSS_12a
@cases("size", EXCLUSIVE_SIZES)
@cases("writer", EXCLUSIVE)
def test_exclusive_write_creates(fs, folder, local, writer, size):
    folder.create({"n2": b"by n"})
    writer(fs, "n", payload(size), local)
    folder.expect({"n": payload(size), "n2": b"by n"})


FSS_12b = Clause(
    "FSS-12b",
    """Mode "xb", and `pipe_file` or `put_file` with `mode="create"`, raise FileExistsError for an existing
    file, at the latest when it is closed, and leave it as it was. Of two writers open in "xb" on one new
    path, just one succeeds.""",
)


@FSS_12b
@cases("size", EXCLUSIVE_SIZES)
@cases("writer", EXCLUSIVE)
def test_exclusive_write_spares_an_existing_file(fs, folder, local, writer, size):
    folder.create({"f": DIGITS})
    with deferring(), expect_raises(FileExistsError):
        writer(fs, "f", payload(size), local)
    folder.expect({"f": DIGITS})


@FSS_12b
def test_one_of_two_exclusive_writers_wins(fs, folder):
    folder.create()
    first = open_exclusive(fs, "n", label="first")
    first.write(b"first")
    second_lost = attempt(lambda: write(fs, "n", b"second", "xb", label="second"), FileExistsError)
    first_lost = attempt(first.close, FileExistsError)
    losers = [error for error in (first_lost, second_lost) if error]
    # If both succeed, what one of them wrote is lost.
    severity = Severity.MAJOR if losers else Severity.CRITICAL
    expect(
        len(losers) == 1,
        expected="one FileExistsError",
        got=losers,
        severity=severity,
        evidence=[] if losers else [MissingError()],
    )
    folder.expect({"n": b"second" if first_lost else b"first"})


FSS_14a = Clause(
    "FSS-14a",
    """Writing to a reader raises ValueError or OSError and leaves the file as it was. So does writing to a
    writer that is closed.""",
)


@FSS_14a
def test_reader_refuses_to_write(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb") as file, expect_raises(ValueError, OSError):
        file.write(b"new")
    folder.expect({"f": DIGITS})


@FSS_14a
def test_closed_writer_refuses_to_write(fs, folder):
    folder.create()
    with fs.open("n", "wb") as file:
        file.write(DIGITS)
    with expect_raises(ValueError, OSError) as refusal:
        file.write(b"late")
    folder.expect({"n": DIGITS if refusal.error else DIGITS + b"late"})


FSS_14b = Clause(
    "FSS-14b",
    """Reading a file opened in "wb" raises ValueError or OSError. Seeking it either raises one of those, or
    moves where the next write goes.""",
)


@FSS_14b
def test_writer_refuses_to_read(fs, folder):
    folder.create()
    with fs.open("n", "wb") as file:
        file.write(DIGITS)
        with expect_raises(ValueError, OSError):
            file.read()
    folder.expect({"n": DIGITS})


@FSS_14b
def test_writer_seeks_or_refuses(fs, folder):
    folder.create()
    with fs.open("n", "wb") as file:
        file.write(DIGITS)
        refused = attempt(lambda: file.seek(2), ValueError, OSError)
        file.write(b"ab")
    folder.expect({"n": DIGITS + b"ab" if refused else b"01ab456789"})


FSS_44 = Clause(
    "FSS-44",
    """A file opened in "rb" says that it is readable and not writable, and one opened in "wb" the reverse:
    Python's `io` wrappers and libraries such as pyarrow go by those answers.""",
)


@FSS_44
@cases("mode, expected", {"reader": ("rb", (True, False)), "writer": ("wb", (False, True))})
def test_file_reports_its_direction(fs, folder, mode, expected):
    folder.create({"f": DIGITS})
    with fs.open("f", mode) as file:
        got = {"readable": file.readable(), "writable": file.writable()}
        expect_equal(got, dict(zip(got, expected, strict=True)))


FSY_53 = Clause(
    "FSY-53",
    """If mode "wb" makes a file's missing parents, so does every other way to create a file that the
    filesystem offers: modes "x" and "a", text modes, `touch`, `pipe_file` in either mode, `put`, `copy` and
    `mv`.""",
    needs=[DIRS],
)


def require_both_ways(fs, create_at_the_top):
    if attempt(lambda: write(fs, "w/m/f", DIGITS), Exception):
        raise Unsupported('mode "wb" makes no missing parent')
    if attempt(create_at_the_top, Exception):
        raise Unsupported("the subject cannot create a file in this way, even where its parent exists")


@FSY_53
@cases(
    "create, data",
    {
        **{mode: (lambda fs, name, m=mode: write(fs, name, b"new", m), b"new") for mode in ("xb", "ab")},
        **{mode: (lambda fs, name, m=mode: write(fs, name, "new", m), b"new") for mode in "wxa"},
        "touch": (lambda fs, name: fs.touch(name), b""),
        "pipe_file": (lambda fs, name: fs.pipe_file(name, b"new"), b"new"),
        "pipe_file_create": (lambda fs, name: fs.pipe_file(name, b"new", mode="create"), b"new"),
    },
)
def test_every_mode_makes_parents_if_one_does(fs, folder, create, data):
    folder.create()
    require_both_ways(fs, lambda: create(fs, "f"))
    create(fs, "n/m/f")
    folder.expect({"w/m/f": DIGITS, "f": data, "n/m/f": data})


@FSY_53
@cases("method", {name: name for name in ("copy", "cp_file", "mv", "put", "put_file")})
def test_transfer_makes_parents_if_writing_does(fs, folder, local, method):
    folder.create({"a": b"first", "b": b"second"})
    local.create({"a": b"first", "b": b"second"})
    source = local if method.startswith("put") else str
    require_both_ways(fs, lambda: getattr(fs, method)(source("a"), "f"))
    getattr(fs, method)(source("b"), "n/m/f")
    expect_tree(folder.files(only={"n/m/f"}), {"n/m/f": b"second"}, safe=[b"second"])


FSS_51a = Clause(
    "FSS-51a",
    """A write in mode "r+b" replaces just the bytes that it covers, or else raises and leaves the file as it
    was.""",
)


@FSS_51a
@cases("data", {"bytes": b"ab", "no_write": b""})
def test_update_never_loses_data(fs, folder, data):
    folder.create({"f": DIGITS})
    folder.require_writing()
    refused = attempt(lambda: write(fs, "f", data, "r+b"), Exception)
    folder.expect({"f": DIGITS if refused else data + DIGITS[len(data) :]})


FSS_51b = Clause(
    "FSS-51b",
    """A file opened in "r+b" starts at its first byte, and has one position for reads and writes. It reads
    what it has written, and can grow and be truncated. A missing file raises FileNotFoundError.""",
    needs=[UPDATE],
)


@FSS_51b
def test_update_reads_and_writes_in_place(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "r+b") as file:
        expect_equal(file.read(2), b"01")
        file.write(b"ab")
        expect_equal(file.read(2), b"45")
        file.seek(-1, 2)
        file.write(b"end")
        file.seek(0)
        expect_equal(file.read(), b"01ab45678end")
    folder.expect({"f": b"01ab45678end"})


@FSS_51b
def test_update_truncates(fs, folder):
    folder.create({"f": DIGITS})
    with fs.open("f", "r+b") as file:
        file.truncate(4)
    folder.expect({"f": b"0123"})


@FSS_51b
def test_update_needs_an_existing_file(fs, folder):
    folder.create({"f": DIGITS})
    with expect_raises(FileNotFoundError):
        fs.open("n", "r+b").close()
    folder.expect({"f": DIGITS})


FSS_51c = Clause(
    "FSS-51c",
    """Where there is "r+b", the modes "w+b", "x+b" and "a+b" also read what they have written. Only "a+b"
    keeps what the file held.""",
    needs=[UPDATE],
)


@FSS_51c
@cases("mode, name, kept", {"w+b": ("w+b", "f", b""), "x+b": ("x+b", "n", b""), "a+b": ("a+b", "f", DIGITS)})
def test_other_update_modes_read_back(fs, folder, mode, name, kept):
    folder.create({"f": DIGITS})
    with fs.open(name, mode) as file:
        file.write(b"new")
        file.seek(0)
        expect_equal(file.read(), kept + b"new")
    folder.expect({"f": DIGITS, name: kept + b"new"})
