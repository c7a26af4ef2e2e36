"""Cancelling a task that is in a call."""

import asyncio
from contextlib import suppress

from tensorproof import Clause
from tensorproof.checks import Mismatch, expect_equal, note_circumstance
from tensorproof.gcs import Stall
from tensorproof_suite.filesystem._support.capabilities import ATOMIC, COROUTINES, FAULTS
from tensorproof_suite.filesystem._support.cloud import SILENCE
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, cases, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem.coroutines._awaiting import awaited, open_async

DATA = payload(300 * KIB)
# Turns of the loop, and not time, choose where a call is cancelled. A sound subject passes wherever that is.
TURNS = [1, 2, 3, 4, 6, 8, 16, 64, 256, 1024, 4096]
CANCELLED = "when its task is cancelled"


async def cancel(task):
    """Whether it ended as cancelled. Any error of its own is raised."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return task.cancelled()


async def cancel_after(turns, call):
    """As `cancel`, or None if the call had already returned."""
    task = asyncio.ensure_future(call)
    for _ in range(turns):
        await asyncio.sleep(0)
        if task.done():
            await task
            return None
    return await cancel(task)


def cancel_at_each_stage(fs, call):
    """`call(name)` gives a coroutine, and gets a new name each time. Returns how each ended, by its name."""
    note_circumstance(CANCELLED)
    endings = {}
    for turns in TURNS:
        endings[f"n{turns}"] = ending = awaited(fs, cancel_after(turns, call(f"n{turns}")))
        if ending is None:
            break
    return endings


ASY_05a = Clause(
    "ASY-05a",
    """A task that is cancelled in a read ends with CancelledError, unless the read was just ending. The
    filesystem then gives the right bytes, of that file and of others.""",
    needs=[COROUTINES],
)


@ASY_05a
@cases(
    "call",
    {
        "cat_file": lambda fs: fs._cat_file("f"),
        "cat_ranges": lambda fs: fs._cat_ranges(["f", "f"], [0, 9], [9, 200_000]),
        "ls": lambda fs: fs._ls("", detail=False),
    },
)
def test_cancelled_read_leaves_no_trace(fs, folder, call):
    folder.create({"f": DATA, "g": DIGITS})

    def afresh(_):
        fs.raw.invalidate_cache()
        return call(fs)

    endings = list(cancel_at_each_stage(fs, afresh).values())
    # `asyncio.wait_for` may drop a cancellation that comes with the result, so one such end is no proof.
    if endings.count(False) > 1 and True not in endings:
        raise Mismatch(expected="CancelledError", got="a result, wherever it was cancelled")
    expect_equal(awaited(fs, fs._cat_file("g")), DIGITS)
    expect_equal(awaited(fs, fs._cat_file("f")), DATA)
    expect_equal(folder.names(awaited(fs, fs._ls("", detail=False))), ["f", "g"])


ASY_05b = Clause(
    "ASY-05b",
    "A task that is cancelled while the server stalls ends at once, and the file can be read again.",
    needs=[COROUTINES, FAULTS],
)


@ASY_05b
@cases("stall", {"before_headers": Stall(), "mid_body": Stall(after=1000)})
def test_cancelled_task_does_not_wait_for_the_server(fs, cloud, stall):
    async def start():
        return asyncio.ensure_future(fs._cat_file("f"))

    cloud.plant("f", DATA)
    rule = cloud.inject(stall, "f", operation="read")
    task = awaited(fs, start())
    cloud.wait_until(lambda: rule.arrived.is_set() or task.done())
    note_circumstance(CANCELLED)
    if not awaited(fs, cancel(task), SILENCE):
        raise Mismatch(expected="CancelledError", got="a result")
    cloud.clear_faults()
    expect_equal(awaited(fs, fs._cat_file("f")), DATA)


ASY_06a = Clause(
    "ASY-06a",
    """A cancelled `_pipe_file` or `_put_file` leaves the whole file or none, and the filesystem can still
    write.""",
    needs=[COROUTINES, ATOMIC],
)


@ASY_06a
@cases(
    "write",
    {
        "pipe_file": lambda fs, name, _: fs._pipe_file(name, DATA),
        "put_file": lambda fs, name, local: fs._put_file(local("upload"), name),
    },
)
def test_cancelled_write_is_whole_or_absent(fs, folder, local, write):
    folder.create()
    local.create({"upload": DATA})
    endings = cancel_at_each_stage(fs, lambda name: write(fs, name, local))
    awaited(fs, write(fs, "after", local))
    files = folder.files()
    kept = [name for name, was_cancelled in endings.items() if name in files or not was_cancelled]
    expect_tree(files, dict.fromkeys([*kept, "after"], DATA))


ASY_06b = Clause(
    "ASY-06b",
    """When a task is cancelled inside the `async with` block of a writer from `open_async`, what it had
    written is not published, and the old file stays.""",
    needs=[COROUTINES, ATOMIC],
)


@ASY_06b
def test_cancelled_stream_publishes_nothing(fs, folder):
    folder.create({"f": DIGITS})
    file, written = open_async(fs, "f", "wb"), asyncio.Event()

    async def write_half():
        try:
            async with file.raw:
                await file.write(b"the first half")
                written.set()
                await asyncio.Event().wait()
        finally:
            written.set()

    async def cancel_half_way():
        task = asyncio.ensure_future(write_half())
        await written.wait()
        if task.done():
            await task
        with suppress(Exception):  # A writer that gives up may raise an error of its own.
            await cancel(task)

    note_circumstance(CANCELLED)
    awaited(fs, cancel_half_way())
    folder.expect({"f": DIGITS})
