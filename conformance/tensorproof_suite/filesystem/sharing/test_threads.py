"""One filesystem used by several threads."""

from functools import partial

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch, expect, expect_equal
from tensorproof_suite.filesystem._support.capabilities import ATOMIC
from tensorproof_suite.filesystem._support.data import (
    DIGITS,
    KIB,
    MIB,
    attempt,
    cases,
    deferring,
    labelled,
    payload,
)
from tensorproof_suite.filesystem._support.threads import THREADS, in_threads
from tensorproof_suite.filesystem._support.whole_files import READERS, WRITERS, pick, write


def expect_all(read, expected):
    """Which thread goes wrong may vary from run to run, so the report only counts them."""
    results = {}
    try:
        in_threads(lambda index, wait_for_all: results.update({index: read(index, wait_for_all)}))
    except Exception:
        # One thread's error must not hide the wrong bytes of another.
        if all(data == expected[index] for index, data in list(results.items())):
            raise
    if wrong := sum(data != expected[index] for index, data in list(results.items())):
        raise Mismatch(
            expected="the right bytes in every thread",
            got=f"wrong bytes in {wrong} of {THREADS} threads",
            severity=Severity.CRITICAL,
        )


FSY_44a = Clause(
    "FSY-44a",
    "Threads that share a filesystem get the right bytes from files of their own, and by range from one.",
)


@FSY_44a
@cases("reader", pick(READERS, "open pieces cat_file cat_ranges"))
def test_threads_read_their_own_files(fs, folder, local, reader):
    contents = [payload(100 * KIB + index) for index in range(THREADS)]
    folder.create({str(index): data for index, data in enumerate(contents)})
    expect_all(lambda index, _: reader(fs, str(index), len(contents[index]), local), contents)


@FSY_44a
def test_threads_cat_one_file(fs, folder):
    data = payload(MIB)
    folder.create({"f": data})
    expect_all(lambda *_: fs.cat_file("f"), [data] * THREADS)


@FSY_44a
def test_threads_cat_ranges_of_one_file(fs, folder):
    data = payload(MIB)
    folder.create({"f": data})
    spans = [(index * 100_003, index * 100_003 + 200_000) for index in range(THREADS)]
    expect_all(
        lambda index, _: fs.cat_file("f", start=spans[index][0], end=spans[index][1]),
        [data[start:end] for start, end in spans],
    )


FSY_44b = Clause("FSY-44b", "Threads that each open the same file each read it from their own position.")


@FSY_44b
@cases("step", {"from_the_start": 0, "from_own_offsets": 100_003})
def test_threads_open_one_file(fs, folder, step):
    data = payload(MIB)
    folder.create({"f": data})

    # All open, then all seek, then all read: readers that share a position fail on every run.
    def read_rest(index, wait_for_all):
        with fs.open("f", "rb", block_size=256 * KIB) as file:
            wait_for_all()
            file.seek(index * step)
            wait_for_all()
            rest = file.read()
            wait_for_all()
        return rest

    expect_all(read_rest, [data[index * step :] for index in range(THREADS)])


FSY_45a = Clause(
    "FSY-45a",
    """Threads that share a filesystem can make one directory, and write, copy, move and remove files of
    their own in it, at the same time. Every change is kept, and listed afterwards.""",
)


@FSY_45a
@cases("writer", pick(WRITERS, "open pieces pipe_file"))
def test_threads_write_their_own_files(fs, folder, local, writer):
    folder.create({"f": DIGITS})
    fs.ls("")
    in_threads(lambda index, _: writer(fs, str(index), payload(300 * KIB, index), local))
    files = {"f": DIGITS, **{str(index): payload(300 * KIB, index) for index in range(THREADS)}}
    with deferring():
        expect_equal(folder.names(fs.ls("", detail=False)), sorted(files))
    folder.expect(files)


@FSY_45a
def test_threads_make_one_directory(fs, folder):
    def write_own(index, _):
        fs.makedirs("d/e", exist_ok=True)
        write(fs, f"d/e/{index}", f"d/e/{index}".encode())

    folder.create()
    in_threads(write_own)
    folder.expect(labelled(*(f"d/e/{index}" for index in range(THREADS))))


@FSY_45a
@cases(
    "change, prefixes",
    {
        "cp_file": (lambda fs, name: fs.cp_file(name, f"new{name}"), ["", "new"]),
        "mv": (lambda fs, name: fs.mv(name, f"new{name}"), ["new"]),
        "rm_file": (lambda fs, name: fs.rm_file(name), []),
    },
)
def test_threads_change_their_own_files(fs, folder, change, prefixes):
    own = labelled(*map(str, range(THREADS)))
    folder.create({**own, "f": DIGITS})
    in_threads(lambda index, _: change(fs, str(index)))
    folder.expect({"f": DIGITS, **{prefix + name: data for name, data in own.items() for prefix in prefixes}})


FSY_45b = Clause(
    "FSY-45b",
    """When threads replace one file at the same time, each may be refused with OSError, but the file ends as
    the whole of one version. `cat_file` meanwhile gives the whole of one version or raises OSError.""",
    needs=[ATOMIC],
)


def _raise(error):
    raise error


@FSY_45b
def test_threads_replace_one_file(fs, folder):
    versions = [payload(300 * KIB, index) for index in range(THREADS)]
    folder.create({"f": versions[1]})
    seen = []

    def replace_or_read(index, _):
        if index % 2:
            return attempt(lambda: seen.append(fs.cat_file("f")), Exception)
        return attempt(lambda: write(fs, "f", versions[index]), Exception)

    # Errors are judged on this thread, where an odd one does not keep the file from being checked.
    errors = in_threads(replace_or_read)
    for error in filter(None, errors):
        attempt(partial(_raise, error), OSError)
    all_refused = all(errors[::2])
    expect(
        all(data in versions for data in seen),
        expected="whole versions",
        got="a mix, while being replaced",
        severity=Severity.CRITICAL,
    )
    allowed = versions[::2] + ([versions[1]] if all_refused else [])
    expect(
        folder.read("f") in allowed,
        expected="one writer's version",
        got="something else, afterwards",
        severity=Severity.CRITICAL,
    )
