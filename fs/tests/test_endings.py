"""Ctrl-C, the interpreter's exit, and calls that could never end."""

import contextlib
import json
import signal
import subprocess
import sys
import threading

import pytest
from fsspec.asyn import get_loop, sync

from blockfs._parallel import side_by_side, stop_if_interrupted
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


def test_the_parts_of_an_interrupted_call_take_no_further_step(monkeypatch):
    begun, go_on = threading.Barrier(17), threading.Event()
    threads, steps = [], []

    def work(item):
        threads.append(threading.current_thread())
        begun.wait(WAIT)
        go_on.wait(WAIT)
        stop_if_interrupted()
        steps.append(item)

    def interrupted(thread):
        begun.wait(WAIT)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "join", interrupted)
        with pytest.raises(KeyboardInterrupt):
            side_by_side(work, range(100))
    go_on.set()
    for thread in threads:
        thread.join(WAIT)

    assert (len(threads), steps) == (16, [])


def test_a_call_on_the_loop_that_would_serve_it_is_refused(fs):
    async def call():
        return fs.exists("bkt/f")

    with pytest.raises(RuntimeError, match="to_thread"):
        sync(get_loop(), call)
