"""When a write becomes visible, and what an unfinished one leaves."""

import gc
from contextlib import ExitStack, contextmanager, suppress

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import (
    Mismatch,
    defer,
    expect,
    expect_equal,
    expect_raises,
    note_call,
    note_circumstance,
    show_error,
)
from tensorproof.evidence import FileContent
from tensorproof_suite.filesystem._support.capabilities import ABORT, ATOMIC, TXN
from tensorproof_suite.filesystem._support.data import (
    DIGITS,
    MIB,
    Interrupted,
    attempt,
    cases,
    deferring,
    labelled,
    payload,
)
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.threads import in_threads
from tensorproof_suite.filesystem._support.whole_files import write, write_exclusive

SIZES = cases("size", {"small": 7, "past_a_block": 6 * MIB})
TARGETS = cases("name", {"new": "n", "existing": "f"})
OLD = {"f": DIGITS}


def expect_unpublished(folder, coming):
    """Only these files' names are looked at, since a writer may stage its bytes under another."""
    files = folder.files(only={*OLD, *coming})
    merely_early = files.get("f") in (DIGITS, coming.get("f", DIGITS))
    with deferring():
        expect_tree(files, OLD, severity=Severity.MAJOR if merely_early else Severity.CRITICAL)


FSS_15 = Clause(
    "FSS-15",
    """Until a writer is closed, readers and listings see the old file or none, however much was written and
    flushed. Of two writers open on one path, the file ends as all that one of them wrote.""",
    needs=[ATOMIC],
)


@FSS_15
@SIZES
@TARGETS
def test_write_is_hidden_until_close(fs, folder, name, size):
    folder.create(OLD)
    with fs.open(name, "wb") as file:
        file.write(payload(size))
        file.flush()
        expect_unpublished(folder, {name: payload(size)})
    folder.expect({**OLD, name: payload(size)})


@FSS_15
@SIZES
def test_rival_writers_do_not_mix(fs, folder, size):
    folder.create(OLD)
    versions = [payload(size, 1), payload(size + 1, 2)]
    with fs.open("f", "wb", label="first") as first, fs.open("f", "wb", label="second") as second:
        for part in (slice(size // 2), slice(size // 2, None)):
            first.write(versions[0][part])
            second.write(versions[1][part])
    data = folder.read("f")
    expect(
        data in versions,
        expected="all that one writer wrote",
        got=f"{len(data):,} other bytes",
        severity=Severity.CRITICAL,
        evidence=[FileContent("f", versions)],
    )


def interrupt_write(fs, name, data, mode="wb", **options):
    with expect_raises(Interrupted), fs.open(name, mode, **options) as file:
        file.write(data)
        note_call("raise Interrupted  # inside the with block")
        raise Interrupted


FSS_25a = Clause(
    "FSS-25a",
    """If the `with` block of a binary writer raises, the error passes through and nothing is published: the
    old file, or none, remains. The path can be written afterwards.""",
    needs=[ABORT],
)


@FSS_25a
@SIZES
@TARGETS
def test_interrupted_write_publishes_nothing(fs, folder, name, size):
    folder.create(OLD)
    interrupt_write(fs, name, payload(size))
    folder.expect(OLD)
    write(fs, name, b"again")
    folder.expect({**OLD, name: b"again"})


FSS_25b = Clause(
    "FSS-25b",
    "Nor is anything published if the writer whose `with` block raises is in text mode or compresses.",
    needs=[ABORT],
)


@FSS_25b
@cases("data, mode, options", {"text": ("new", "w", {}), "gzip": (b"new", "wb", {"compression": "gzip"})})
def test_interrupted_wrapped_write_publishes_nothing(fs, folder, data, mode, options):
    folder.create(OLD)
    interrupt_write(fs, "f", data, mode, **options)
    gc.collect()
    folder.expect(OLD)


FSS_25c = Clause(
    "FSS-25c",
    """A writer that is closed in a `finally` clause, as an error cuts its writing short, publishes nothing,
    and the error passes through. One that is opened and closed while an earlier error is being handled is
    published.""",
    needs=[ABORT],
)


@FSS_25c
@cases("data, mode", {"binary": (b"half", "wb"), "text": ("half", "w")})
def test_close_during_a_failure_publishes_nothing(fs, folder, data, mode):
    folder.create(OLD)
    file = fs.open("f", mode)
    with expect_raises(Interrupted):
        try:
            file.write(data)
            note_call("raise Interrupted  # inside try, with the close in finally")
            raise Interrupted
        finally:
            file.close()
    folder.expect(OLD)


@FSS_25c
def test_report_of_a_failure_is_published(fs, folder):
    folder.create(OLD)
    try:
        raise Interrupted
    except Interrupted:
        note_call("except Interrupted:")
        file = fs.open("n", "wb")
        file.write(b"report")
        file.close()
    folder.expect({**OLD, "n": b"report"})


FSS_26 = Clause(
    "FSS-26", "A writer that is garbage-collected without being closed publishes nothing.", needs=[ABORT]
)


@FSS_26
@SIZES
@TARGETS
def test_dropped_writer_publishes_nothing(fs, folder, name, size):
    folder.create(OLD)
    file = fs.open(name, "wb")
    file.write(payload(size))
    note_call("del file; gc.collect()")
    note_circumstance("when the writer is dropped unclosed")
    del file
    gc.collect()
    folder.expect(OLD)


FSS_17a = Clause(
    "FSS-17a",
    """Files written with `open` inside `with fs.transaction` appear, whole, only when the block ends. If it
    raises, none does and old files remain. Either way, later writes are immediate again.""",
    needs=[TXN],
)


def expect_deferred(fs, folder, change, files):
    folder.create(OLD)
    note_call("with fs.transaction:")
    with fs.raw.transaction:
        change()
        expect_unpublished(folder, files)
    note_call("# the transaction has ended")
    folder.expect(files)


def expect_rolled_back(fs, folder, change):
    folder.create(OLD)
    note_call("with fs.transaction:")
    with expect_raises(Interrupted), fs.raw.transaction:
        change()
        note_call("raise Interrupted  # inside the transaction")
        raise Interrupted
    folder.expect(OLD)


@FSS_17a
@cases("size", {"empty": 0, "small": 7, "past_a_block": 6 * MIB})
@TARGETS
def test_transaction_publishes_at_its_end(fs, folder, name, size):
    def change():
        write(fs, name, payload(size))
        write(fs, "text", "second", "w")

    expect_deferred(fs, folder, change, {**OLD, name: payload(size), "text": b"second"})


@FSS_17a
@SIZES
@TARGETS
def test_failed_transaction_publishes_nothing(fs, folder, name, size):
    expect_rolled_back(fs, folder, lambda: write(fs, name, payload(size)))
    write(fs, "later", b"at once")
    folder.expect({**OLD, "later": b"at once"})


FSS_17b = Clause(
    "FSS-17b",
    'A transaction also defers `pipe_file` and mode "xb", and discards them if its block raises.',
    needs=[TXN],
)
OTHER_WRITES = cases(
    "write_new",
    {
        "pipe_file": lambda fs: fs.pipe_file("n", b"new"),
        "exclusive": lambda fs: write_exclusive(fs, "n", b"new"),
    },
)


@FSS_17b
@OTHER_WRITES
def test_transaction_defers_other_writes(fs, folder, write_new):
    expect_deferred(fs, folder, lambda: write_new(fs), {**OLD, "n": b"new"})


@FSS_17b
@OTHER_WRITES
def test_failed_transaction_discards_other_writes(fs, folder, write_new):
    expect_rolled_back(fs, folder, lambda: write_new(fs))


FSS_17c = Clause(
    "FSS-17c",
    "What a transaction publishes is listed at once, even if its directory was listed before it ended.",
    needs=[TXN],
)


@FSS_17c
def test_commit_shows_in_listings(fs, folder):
    folder.create(OLD)
    note_call("with fs.transaction:")
    with fs.raw.transaction:
        write(fs, "n", b"new")
        fs.ls("")
    note_call("# the transaction has ended")
    expect_equal(folder.names(fs.ls("", detail=False)), ["f", "n"])


FSS_17d = Clause(
    "FSS-17d",
    """A transaction that fails takes only its own writes with it. A file that another thread wrote meanwhile,
    through the same filesystem and in no transaction, stays, unless that write raised.""",
    needs=[TXN],
)


@FSS_17d
def test_failed_transaction_spares_other_threads(fs, folder):
    def act(index, wait_for_all):
        if index:
            wait_for_all()
            refused = index > 1 or attempt(lambda: write(fs, "n", b"another thread's"), Exception)
            wait_for_all()
            return refused
        note_call("with fs.transaction:  # on another thread, until the write has ended; then it raises")
        with suppress(Interrupted), fs.raw.transaction:
            wait_for_all()
            wait_for_all()
            raise Interrupted

    folder.create(OLD)
    refused = in_threads(act)[1]
    folder.expect(OLD if refused else {**OLD, "n": b"another thread's"})


FSS_17e = Clause(
    "FSS-17e",
    """If a transaction is begun inside another and both end well, the files of both are published. Beginning
    the inner one may be refused with RuntimeError or ValueError; the outer one then goes on.""",
    needs=[TXN],
)


@FSS_17e
def test_nested_transactions_lose_nothing(fs, folder):
    folder.create(OLD)
    note_call("with fs.transaction:")
    try:
        with fs.raw.transaction:
            write(fs, "before", b"before")
            with ExitStack() as inner:
                note_call("with fs.transaction:  # inside the first")
                note_circumstance("with one transaction inside another")
                attempt(lambda: inner.enter_context(fs.raw.transaction), RuntimeError, ValueError)
                write(fs, "inside", b"inside")
            write(fs, "after", b"after")
    except Exception as error:
        # One that fails may publish nothing. If it got as far as the last file, the others are lost.
        if "after" not in folder.files():
            raise
        defer(Mismatch(expected="no error", got=show_error(error)), error)
    folder.expect({**OLD, **labelled("before", "inside", "after")})


FSS_18 = Clause(
    "FSS-18",
    """If one file of a transaction fails to commit, its error is raised and the transaction ends. Files
    written after it are discarded; those before it are whole or absent.""",
    needs=[TXN],
)


class Uncommittable:
    def commit(self):
        raise Interrupted

    def discard(self):
        pass


@contextmanager
def committed_one_by_one():
    try:
        yield
    except AttributeError as error:
        if isinstance(error.obj, Uncommittable):
            raise Unsupported("its transaction does not publish a file by calling its `commit`") from None
        raise


@FSS_18
def test_failed_commit_ends_the_transaction(fs, folder):
    folder.create(OLD)
    note_call("with fs.transaction:")
    with expect_raises(Interrupted), committed_one_by_one(), fs.raw.transaction:
        write(fs, "before", b"before")
        note_call("fs.transaction.files.append(<a file whose commit raises>)")
        fs.raw.transaction.files.append(Uncommittable())
        write(fs, "f", b"after")
        note_circumstance("when the block raises")
    write(fs, "later", b"later")
    files = folder.files()
    expect_tree(files, {**OLD, **labelled("later", *({"before"} & files.keys()))})
