"""Waits for the runtime's threads: what must end them, and what must not."""

import gc
import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._core import waiting
from reference_runtime._execution import outstanding, progress
from test_support.processes import run_python

TIMEOUT = 0.01


class SlowOps:
    """A clock, and an op that takes most of the deadline by it and ends only once the waiters have looked."""

    def __init__(self, ctx, waiters):
        self.ctx, self.waiters, self.now = ctx, waiters, 0.0
        self.looked, self.changed = set(), threading.Condition()
        ctx.register_op("Slow", self.kernel, inputs={"x": "T"}, outputs={"y": "T"})

    def monotonic(self):
        with self.changed:
            self.looked.add(threading.get_ident())
            self.changed.notify_all()
            return self.now

    def clock_gettime(self, clock):
        """No thread is seen to compute."""
        return 0.0

    def kernel(self, call, x):
        with self.changed:
            self.now += 0.6 * TIMEOUT
            self.looked.clear()
            assert self.changed.wait_for(lambda: len(self.looked) >= self.waiters, 30)
        return x + 1

    def chain(self, x):
        for _ in range(5):
            (x,) = self.ctx.execute("Slow", [x])
        return x


@pytest.mark.parametrize("work", ["ops", "function", "another executor", "parallel", "nested"])
def test_work_that_progresses_is_never_cut_off(monkeypatch, work):
    monkeypatch.setattr(waiting, "_GRACE", 0)
    with rr.Context(gpus=0, asynchronous=work not in ("parallel", "nested"), timeout=TIMEOUT) as ctx:
        slow = SlowOps(ctx, waiters=2 if work in ("another executor", "nested") else 1)
        monkeypatch.setattr(progress, "time", slow)
        x = ctx.tensor(0)
        for _ in range({"parallel": 1, "nested": 2}.get(work, 0)):
            x = ctx.parallel_device([x.device]).pack([x])
        y = slow.chain(x) if work == "ops" else ctx.function(slow.chain)(x)
        if work == "another executor":
            ctx.set_thread_executor(ctx.new_executor())
            y = y * 1
        assert y.numpy() == 5


@pytest.fixture
def computing(monkeypatch):
    """A context with an op that computes, by the clocks, until the waiter has looked at them 100 times."""
    done, clock = threading.Event(), SimpleNamespace(now=1.0, looks=0)

    def monotonic():
        clock.now += TIMEOUT / 2
        return clock.now

    def clock_gettime(thread):
        clock.looks += 1
        if clock.looks == 100:
            done.set()
        return clock.now

    times = {"pthread_getcpuclockid": id, "monotonic": monotonic, "clock_gettime": clock_gettime}
    for module in progress, outstanding:
        monkeypatch.setattr(module, "time", SimpleNamespace(**times))
    monkeypatch.setattr(waiting, "_GRACE", 0)
    ctx = rr.Context(gpus=0, asynchronous=True, timeout=TIMEOUT)
    ctx.register_op("Long", lambda call, x: done.wait(60) and x, inputs={"x": "T"}, outputs={"y": "T"})
    yield ctx
    done.set()
    ctx.close()


@pytest.mark.parametrize("parallel", [False, True])
def test_a_kernel_that_computes_is_waited_for_beyond_the_timeout(computing, parallel):
    x = computing.parallel_device(["CPU:0"]).pack([7]) if parallel else computing.tensor(7)
    assert computing.execute("Long", [x])[0].numpy() == 7


def test_close_does_not_wait_for_a_kernel_that_computes(computing):
    computing.execute("Long", [7])
    with pytest.raises(rr.DeadlineExceededError, match="will not run"):
        computing.close()


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs each thread's processor time")
def test_the_processor_time_is_that_of_the_executors_thread(queued):
    queued.register_op("Used", lambda call: np.array(time.thread_time()), inputs={}, outputs={"y": "float64"})
    before = float(queued.execute("Used")[0])
    (read,) = map(time.clock_gettime, queued.executor._queue._progress._clocks)
    assert before <= read <= float(queued.execute("Used")[0])


def test_a_wait_for_a_stuck_component_ends_and_so_does_close(monkeypatch):
    monkeypatch.setattr(waiting, "_GRACE", 0)
    release = threading.Event()
    try:
        with rr.Context(cpus=2, timeout=TIMEOUT) as ctx:
            both = ctx.parallel_device(["CPU:0", "CPU:1"])
            ctx.register_op("Stuck", lambda call: release.wait(60) and None, inputs={}, outputs={})
            with pytest.raises(rr.DeadlineExceededError, match=r"parallel device .* finished no op"):
                ctx.execute("Stuck", device=both.name)
    finally:
        release.set()


def test_sync_waits_for_a_dropped_executor(ctx, channel):
    gate, total = channel(ctx), ctx.variable(0.0)
    ctx.set_thread_executor(ctx.new_executor())
    total.assign(gate.receive())
    for _ in range(2000):
        total.assign_add(1)
    ctx.set_thread_executor(None)
    gate.send(1.0)
    ctx.sync()
    assert float(total) == 2001


@pytest.mark.parametrize("report", [rr.Context.sync, rr.Context.close])
def test_the_error_of_a_dropped_executor_is_reported_once(ctx, new_threads, report):
    ctx.set_thread_executor(ctx.new_executor())
    ctx.tensor(1) // 0
    ctx.set_thread_executor(None)
    for thread in new_threads():
        thread.join(60)
    gc.collect()
    ctx.new_executor()
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        report(ctx)
    report(ctx)


@pytest.mark.parametrize("wait", ["numpy", "close", "another executor"])
def test_cancelling_ends_no_wait_for_plain_ops(queued, wait):
    manager, x = rr.CancellationManager(), queued.tensor(0)
    manager.cancel()
    with manager.scope():
        for _ in range(2000):
            x = x + 1
        if wait == "close":
            queued.close()
        elif wait == "another executor":
            queued.set_thread_executor(queued.new_executor())
            x = x * 1
        assert x.numpy() == 2000


def test_cancelling_ends_a_call_that_waits_for_another_executor(queued, channel):
    gate, manager = channel(queued), rr.CancellationManager()
    queued.add_function(rr.FunctionDef("same", ["float64"], [], [rr.Parameter(0)]))
    received = gate.receive()
    queued.set_thread_executor(queued.new_executor())
    with manager.scope():
        (result,) = queued.execute("same", [received])
    manager.cancel()
    with pytest.raises(rr.CancelledError):
        result.numpy()
    gate.send(3.0)
    assert float(received) == 3


PROGRAM = """
import atexit, os, reference_runtime as rr
atexit.register(lambda: use("at exit"))
ctx = rr.Context(cpus=2, gpus=0, asynchronous=True, timeout=3600)
both = ctx.parallel_device(["CPU:0", "CPU:1"])

def use(when):
    for step in lambda: both.unpack(-both.pack([1, 2]))[1], lambda: (ctx.tensor([1] * 5000) + 2)[0]:
        try:
            print(when, int(step()), flush=True)
        except rr.FailedPreconditionError as error:
            print(when, str(error).endswith("did not survive a fork; make a new context"), flush=True)

if os.fork() == 0:
    use("forked")
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_threads_serve_exit_handlers_and_a_forked_child_is_told_that_it_has_none(tmp_path):
    done = run_python("-c", PROGRAM, check=True, cwd=tmp_path)
    assert done.stdout.splitlines() == ["forked True", "forked True", "at exit -2", "at exit 3"]
