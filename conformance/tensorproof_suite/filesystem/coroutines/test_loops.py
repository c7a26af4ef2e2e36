"""Using a filesystem on a thread whose event loop is running, as in a notebook or a web server."""

import asyncio

from tensorproof import Clause, Unsupported
from tensorproof.checks import Mismatch, expect_equal, note_call, note_circumstance, show_error
from tensorproof_suite._waiting import Call
from tensorproof_suite.filesystem._support.capabilities import COROUTINES
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import DIGITS, cases
from tensorproof_suite.filesystem._support.whole_files import read
from tensorproof_suite.filesystem.coroutines._awaiting import SECONDS, awaited

SYNCHRONOUS = cases("call", {"cat_file": lambda fs: fs.cat_file("f"), "open": lambda fs: read(fs, "f")})


def on_a_new_loop(main):
    running = Call(lambda: asyncio.run(main()))
    running.expect_done(SECONDS)
    if isinstance(running.error, NotImplementedError) and "within a running loop" in str(running.error):
        raise Mismatch(expected="an answer", got=show_error(running.error)) from running.error
    return running.result()


ASY_07a = Clause(
    "ASY-07a", "The synchronous calls work inside a coroutine that runs on another loop.", needs=[COROUTINES]
)


@ASY_07a
@SYNCHRONOUS
def test_call_works_under_another_loop(fs, folder, call):
    async def main():
        return call(fs)

    folder.create({"f": DIGITS})
    note_circumstance("under another running loop")
    expect_equal(on_a_new_loop(main), DIGITS)


ASY_07b = Clause(
    "ASY-07b",
    """A synchronous call on the filesystem's own loop answers or raises, and never blocks that loop for good.
    The filesystem works afterwards.""",
    needs=[COROUTINES],
)


@ASY_07b
@SYNCHRONOUS
def test_call_on_its_own_loop_does_not_deadlock(fs, folder, call):
    async def main():
        try:
            return call(fs)
        except Exception:
            return DIGITS

    folder.create({"f": DIGITS})
    note_circumstance("on its own loop")
    expect_equal(awaited(fs, main()), DIGITS)
    expect_equal(call(fs), DIGITS)


ASY_07c = Clause(
    "ASY-07c",
    "Built with `asynchronous=True` inside a program's own loop, its coroutines work on that loop.",
    needs=[COROUTINES],
)


@ASY_07c
def test_coroutines_work_on_the_callers_loop(fs, folder):
    async def main():
        options = {**fs.raw.storage_options, "asynchronous": True, "skip_instance_cache": True}
        options.pop("loop", None)
        note_call("own = type(fs)(*fs.storage_args, **fs.storage_options, asynchronous=True)")
        try:
            own = Client(type(fs.raw)(*fs.raw.storage_args, **options), folder.path, "own")
        except (TypeError, ValueError) as error:  # A wrapper cannot change the mode of what it wraps.
            raise Unsupported(f"asynchronous=True: {error}") from error
        listed = folder.names(await own._ls("", detail=False))
        return listed, (await own._info("f"))["size"], await own._cat_file("f")

    folder.create({"f": DIGITS})
    note_circumstance("with asynchronous=True")
    listed, size, data = on_a_new_loop(main)
    expect_equal(data, DIGITS)
    expect_equal((listed, size), (["f"], len(DIGITS)))
