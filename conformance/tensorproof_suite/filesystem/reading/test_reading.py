"""Every way to read a file gives the same bytes."""

import pytest

from tensorproof import Clause, Severity
from tensorproof.checks import expect, expect_equal, expect_raises
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, MIB, TREE, cases, payload, without
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import READERS, pick

FSY_27 = Clause(
    "FSY-27",
    """Every way to read a whole file gives exactly its bytes, at any size: `read` at once, in pieces or
    backwards, `readinto`, `cat`, `cat_file`, `cat_ranges`, `read_bytes`, `read_text`, `head`, `tail`,
    `read_block`, `get` and `get_file`.""",
)


@FSY_27
@cases("size", {"1B": 1, "64KiB+1": 64 * KIB + 1, "5MiB": 5 * MIB, "5MiB+1": 5 * MIB + 1})
@cases("reader", READERS)
def test_read_gives_the_bytes(fs, folder, local, reader, size):
    data = payload(size)
    folder.create({"f": data, "f2": b"by f"})
    expect_equal(reader(fs, "f", size, local), data)


FSY_36 = Clause(
    "FSY-36",
    """An empty file exists, is a file of size 0, and reads as no bytes by every route, the first time and
    again.""",
)


@FSY_36
@cases("reader", READERS)
def test_empty_file_reads_as_nothing(fs, folder, local, reader):
    folder.create({"f": b"", "f2": b"by f"})
    for _ in range(2):
        expect_equal(reader(fs, "f", 0, local), b"")


@FSY_36
@cases("listed", {"cold": False, "listed": True})
def test_empty_file_is_a_file(fs, folder, listed):
    folder.create({"f": b"", "f2": b"by f"})
    if listed:
        fs.ls("")
    for method, answer in {"exists": True, "isfile": True, "isdir": False, "size": 0}.items():
        expect_equal(getattr(fs, method)("f"), answer)


FSY_37 = Clause(
    "FSY-37", "Opening a file and closing it again, unread or partly read, changes no later read."
)


@FSY_37
@cases("start, length", {"unread": (0, 0), "start_read": (0, 5), "end_read": (90, 10)})
@cases("reader", pick(READERS, "open cat_file"))
def test_abandoned_read_leaves_no_trace(fs, folder, local, reader, start, length):
    folder.create({"f": payload(100)})
    with fs.open("f", "rb", block_size=16) as file:
        if length:
            file.seek(start)
            file.read(length)
    expect_equal(reader(fs, "f", 100, local), payload(100))


FSY_08 = Clause(
    "FSY-08",
    """Reading a missing file raises FileNotFoundError by every route, and creates nothing. `open` raises it
    at once.""",
)


@FSY_08
@cases("name", {"missing": "n", "missing_parent": "n/x", "in_a_directory": "d/n"})
def test_opening_a_missing_file_fails(fs, folder, name):
    folder.create(TREE)
    with expect_raises(FileNotFoundError):
        fs.open(name, "rb")
    folder.expect(TREE)


@FSY_08
@cases(
    "reader", pick(READERS, "cat cat_file cat_ranges read_bytes read_text head tail read_block get get_file")
)
def test_reading_a_missing_file_fails(fs, folder, local, reader):
    folder.create({"n2": b"by n"})
    with expect_raises(FileNotFoundError, if_accepted=Severity.MAJOR):
        reader(fs, "n", 4, local)
    folder.expect({"n2": b"by n"})
    local.expect({})


FSS_05a = Clause(
    "FSS-05a",
    """`cat` gives bytes for one plain path, and a dict by full path for a list or a pattern, even of one
    file. A pattern that matches nothing raises FileNotFoundError.""",
)


def by_name(folder, result):
    expect(isinstance(result, dict), expected="a dict", got=result)
    return {folder.relative(path): value for path, value in result.items()}


@FSS_05a
@cases(
    "path, names",
    {
        "list": (["f", "d/g"], ["f", "d/g"]),
        "list_of_one": (["f"], ["f"]),
        "pattern": ("f*", ["f", "f2"]),
        "pattern_of_one": ("n?", ["n2"]),
        "pattern_in_parent": ("*/g", ["d/g", "d2/g"]),
    },
)
def test_cat_of_many_gives_a_dict(fs, folder, path, names):
    folder.create(TREE)
    expect_tree(by_name(folder, fs.cat(path)), {name: TREE[name] for name in names}, safe=TREE.values())


@FSS_05a
def test_cat_of_no_match_fails(fs, folder):
    folder.create(TREE)
    with expect_raises(FileNotFoundError):
        fs.cat("x*")


FSS_05b = Clause(
    "FSS-05b",
    """When `cat` meets a missing file in a list it raises FileNotFoundError by default, leaves the file out
    with `on_error="omit"`, and gives the error as its value with `on_error="return"`.""",
)


@FSS_05b
@cases("options", {"default": {}, "raise": {"on_error": "raise"}})
def test_cat_raises_for_a_missing_file(fs, folder, options):
    folder.create({"f": DIGITS})
    with expect_raises(FileNotFoundError):
        fs.cat(["f", "n"], **options)


@FSS_05b
def test_cat_omits_a_missing_file(fs, folder):
    folder.create({"f": DIGITS})
    expect_equal(by_name(folder, fs.cat(["f", "n"], on_error="omit")), {"f": DIGITS})


@FSS_05b
def test_cat_returns_the_error(fs, folder):
    folder.create({"f": DIGITS})
    result = by_name(folder, fs.cat(["f", "n"], on_error="return"))
    expect(isinstance(result.get("n"), FileNotFoundError), expected="FileNotFoundError under 'n'", got=result)
    expect_equal(without(result, "n"), {"f": DIGITS})


FSS_37 = Clause("FSS-37", "`head` and `tail` give a file's first and last `size` bytes, by default 1,024.")


@FSS_37
@pytest.mark.parametrize("size", [0, 1, 1999, 2000, None], ids=["0", "1", "all_but_one", "all", "default"])
@pytest.mark.parametrize("method", ["head", "tail"])
def test_ends_of_a_file(fs, folder, method, size):
    data = payload(2000)
    folder.create({"f": data})
    got = getattr(fs, method)("f") if size is None else getattr(fs, method)("f", size)
    size = 1024 if size is None else size
    expect_equal(got, data[:size] if method == "head" else data[len(data) - size :])


FSS_38 = Clause(
    "FSS-38",
    """`read_block` gives `length` bytes from `offset`, or as many as there are. With a delimiter, adjoining
    blocks hold whole records and together cover the file once.""",
)


@FSS_38
@cases(
    "offset, length, expected",
    {
        "inside": (2, 3, b"234"),
        "past_the_end": (8, 5, b"89"),
        "rest": (4, None, b"456789"),
        "at_end": (10, 3, b""),
    },
)
def test_read_block_gives_a_range(fs, folder, offset, length, expected):
    folder.create({"f": DIGITS})
    expect_equal(fs.read_block("f", offset, length), expected)


@FSS_38
@pytest.mark.parametrize("length", [7, 16, 100])
def test_delimited_blocks_partition_the_file(fs, folder, length):
    data = b"alpha,1\nbeta,22\n\na much longer record,333\nlast\n"
    folder.create({"f": data})
    blocks = [fs.read_block("f", offset, length, delimiter=b"\n") for offset in range(0, len(data), length)]
    expect_equal(b"".join(blocks), data)
    expect(all(block.endswith(b"\n") for block in blocks if block), expected="whole records", got=blocks)
