"""Ctrl-C, as a signal whose handler raises KeyboardInterrupt once the main thread is waiting."""

import signal
import threading
from contextlib import contextmanager

import pytest

import reference_runtime as rr
from reference_runtime._resources.variables import cell_of

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")


@contextmanager
def interrupted(inside="wait", once=None):
    """The block must be interrupted, while a function of that name is on top, and `once` is set."""
    done, main = threading.Event(), threading.get_ident()

    def handler(number, frame):
        if frame.f_code.co_name == inside and not done.is_set() and (once is None or once.is_set()):
            done.set()
            raise KeyboardInterrupt

    def press():
        while not done.wait(0.005):
            signal.pthread_kill(main, signal.SIGUSR1)

    presser = threading.Thread(target=press)
    previous = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.signal(signal.SIGUSR1, handler)
            yield
    finally:
        done.set()
        presser.join(30)
        signal.signal(signal.SIGUSR1, previous)


def test_an_interrupted_recv_takes_nothing(ctx, channel):
    gate = channel(ctx)
    with interrupted():
        gate.receive()
    gate.send(7.0)
    assert float(gate.receive()) == 7


@pytest.mark.parametrize("wait", ["numpy", "shape", "sync", "executor", "limit"])
def test_an_interrupted_wait_for_an_executor_leaves_its_ops_queued(channel, wait):
    with rr.Context(asynchronous=True, in_flight_limit=3) as ctx:
        gate = channel(ctx)
        doubled = gate.receive() * 2
        waits = {
            "numpy": doubled.numpy,
            "shape": lambda: doubled.shape,
            "sync": ctx.sync,
            "executor": ctx.executor.wait,
            "limit": lambda: -doubled,
        }
        with interrupted():
            waits[wait]()
        gate.send(4.0)
        assert float(doubled + 1) == 9


def test_an_interrupted_collective_withdraws(ctx):
    attrs = {"group_key": 1, "instance_key": 1, "group_size": 2, "merge_op": "Add", "final_op": "Id"}
    with interrupted():
        ctx.execute("CollectiveReduce", [100], attrs)
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    (total,) = ctx.execute("CollectiveReduce", [both.pack([1, 2])], attrs)
    assert [int(part) for part in both.unpack(total)] == [3, 3]


def test_an_interrupted_parallel_op_frees_its_replicas(channel):
    with rr.Context(cpus=2, timeout=3600) as ctx:
        both = ctx.parallel_device(["CPU:0", "CPU:1"])
        with interrupted():
            channel(ctx).receive(both.name)
        assert [int(part) for part in both.unpack(both.all_reduce(both.pack([1, 2])))] == [3, 3]


def test_the_next_parallel_op_starts_only_when_an_interrupted_one_has_ended_everywhere(ctx):
    both, log = ctx.parallel_device(["CPU:0", "CPU:1"]), []
    slow_started, overtaken = threading.Event(), threading.Event()

    def first(call):
        if call.device.endswith("CPU:0"):
            slow_started.set()
            done.wait(60)
            overtaken.wait(0.1)  # its peer's chance to run ahead
        log.append("first")

    def second(call):
        log.append("second")
        overtaken.set()

    done = threading.Event()
    ctx.register_op("First", first, inputs={}, outputs={})
    ctx.register_op("Second", second, inputs={}, outputs={})
    with interrupted(once=slow_started):
        ctx.execute("First", device=both.name)
    done.set()
    ctx.execute("Second", device=both.name)
    assert log == ["first", "first", "second", "second"]


def test_an_interrupted_wait_for_a_variable_releases_the_others(ctx):
    a, b = ctx.variable(1.0), ctx.variable(1.0)
    held, release = threading.Event(), threading.Event()

    def hold(call, variable):
        with call.lock(variable):
            held.set()
            release.wait(60)

    ctx.register_op("Hold", hold, inputs={"variable": "resource"}, outputs={})
    holder = threading.Thread(target=ctx.execute, args=["Hold", [b]])
    holder.start()
    assert held.wait(60)
    with interrupted(inside="locked"):
        ctx.execute("ResourceApplyMomentum", [a, b, 1.0, 1.0, 1.0])
    release.set()
    holder.join(60)
    assert "unlocked" in repr(cell_of(a.handle._value).lock)
    assert (float(a), float(b)) == (1, 1)


def test_an_interrupted_close_still_closes(new_threads):
    ctx, started, release = rr.Context(cpus=2, asynchronous=True), threading.Event(), threading.Event()
    ctx.parallel_device(["CPU:0", "CPU:1"])
    ctx.register_op("Slow", lambda call: started.set() or (release.wait(60) and None), inputs={}, outputs={})
    ctx.execute("Slow")
    behind = ctx.tensor(1) + 1
    assert started.wait(60)
    with interrupted():
        ctx.close()
    release.set()
    with pytest.raises(rr.CancelledError):
        behind.numpy()
    ctx.close()
    assert (ctx.closed, new_threads()) == (True, [])
