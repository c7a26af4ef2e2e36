"""Ctrl-C, the interpreter's exit, and calls that could never end."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import threading

import pytest
from fsspec.asyn import get_loop, sync
from fsspec.callbacks import Callback

from blockfs import FetchTimeout
from blockfs._base.deadline import Deadline
from blockfs._base.loop import side_by_side
from tensorproof.gcs import Stall

WAIT = 60
PRELUDE = """
import json, signal, sys, threading, blockfs
signal.signal(signal.SIGINT, signal.default_int_handler)
fs = blockfs.BlockFileSystem(target_protocol="gs", target_options=json.loads(sys.argv[1]), timeout=1000)
"""


@pytest.fixture
def start(server, tmp_path):
    for name in ("d/a", "d/b"):
        server.put("bkt", name, b"data")
    with contextlib.ExitStack() as stack:

        def run(code):
            command = [sys.executable, "-c", PRELUDE + code, json.dumps(server.storage_options)]
            child = subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            return child

        yield run


def test_ctrl_c_ends_a_stalled_download_of_many_files_and_leaves_no_draft(server, start, tmp_path):
    with server.inject(Stall(after=1), operation="read") as stall:
        child = start("fs.get('bkt/d/*', './')")
        stall.wait(2, WAIT)
        child.send_signal(signal.SIGINT)

        assert "KeyboardInterrupt" in child.communicate(timeout=WAIT)[0]
    assert not list(tmp_path.iterdir())


def test_a_thread_that_outlives_the_main_one_can_read_many_files(start):
    child = start("""
def late():
    threading.main_thread().join()
    print(len(fs.cat(["bkt/d/a", "bkt/d/b"])), "files")

fs.ls("bkt")
threading.Thread(target=late).start()
""")
    output = child.communicate(timeout=WAIT)[0]
    if "new thread at interpreter shutdown" in output:
        pytest.skip("this Python starts no thread once the main one has ended")
    assert "2 files" in output


def test_a_dropped_write_is_reported_though_logging_was_never_set_up(start):
    child = start("fs.open('bkt/f', 'wb').write(b'lost')")

    assert "bkt/f> was dropped without being closed" in child.communicate(timeout=WAIT)[0]


def test_the_parts_of_a_cancelled_call_take_no_further_step():
    begun, ended = [], []

    async def work(item):
        begun.append(item)
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(item)

    async def main():
        call = asyncio.create_task(side_by_side(work, range(100)))
        while len(begun) < 16:
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert sorted(ended) == begun == list(range(16))

    asyncio.run(main())


def test_a_library_that_swallows_a_cancellation_still_meets_the_deadline():
    async def main():
        with Deadline(0.01, "a library"):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            await asyncio.Event().wait()

    with pytest.raises(FetchTimeout, match="a library"):
        asyncio.run(main())


def test_a_loop_that_something_blocks_is_a_timeout(connect, monkeypatch):
    fs, go_on = connect(timeout=0.05), threading.Event()
    monkeypatch.setattr("blockfs._base.loop._LEAST_PATIENCE", 0)
    get_loop().call_soon_threadsafe(go_on.wait, WAIT)
    try:
        with pytest.raises(FetchTimeout, match="event loop"):
            fs.exists("bkt/f")
    finally:
        go_on.set()


def test_an_interrupt_in_a_callback_does_not_end_the_loop(server, fs, tmp_path):
    class Interrupting(Callback):
        def set_size(self, size):
            raise KeyboardInterrupt

    server.put("bkt", "f", b"data")
    with pytest.raises(KeyboardInterrupt):
        fs.get_file("bkt/f", tmp_path / "f", callback=Interrupting())

    assert fs.cat_file("bkt/f") == b"data"


def test_a_call_on_the_loop_that_would_serve_it_is_refused(fs):
    async def call():
        return fs.exists("bkt/f")

    with pytest.raises(RuntimeError, match="to_thread"):
        sync(get_loop(), call)
