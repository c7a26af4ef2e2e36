import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._core import waiting

CHAIN = int(os.environ.get("TENSORPROOF_CHAIN", 20_000))


def test_a_pending_tensor_shows_what_needs_no_values_without_waiting(queued, channel):
    gate = channel(queued)
    received = gate.receive()
    product = queued.tensor(np.ones((2, 3)), "CPU:1") @ np.ones((3, 4))
    assert (product.shape, product.dtype, product.device) == ((2, 4), np.float64, queued.devices()[1])
    assert repr(product).startswith("Tensor(<pending>, shape=(2, 4)")
    gate.send([1.0, 2.0])
    assert received.shape == (2,)
    assert product.numpy().tolist() == [[3] * 4] * 2
    assert "3., 3." in repr(product)


def test_a_long_chain_keeps_neither_its_history_nor_more_than_the_limit():
    with rr.Context(asynchronous=True, in_flight_limit=100) as ctx:
        x = one = ctx.tensor(1)
        jobs, longest = ctx.executor._queue._jobs, 0
        first = weakref.ref((x + one)._ready()._value)
        gc.collect()
        objects = len(gc.get_objects())
        for _ in range(CHAIN):
            x = x + one
            longest = max(longest, len(jobs))
        assert int(x) == CHAIN + 1
        assert longest < 100
        assert first() is None
        assert len(gc.get_objects()) < objects + 1000


def test_a_long_chain_behind_a_failure_fails_without_recursion(queued, channel):
    gate = channel(queued)
    x = gate.receive().astype("int32") // 0
    for _ in range(3000):
        x = -x
    gate.send()
    with pytest.raises(rr.InvalidArgumentError, match=r"^FloorDiv on .*division by zero$"):
        x.numpy()


def test_close_finishes_the_queue_and_ends_every_thread(new_threads, channel):
    ctx = rr.Context(cpus=2, asynchronous=True)
    inner = ctx.parallel_device(["CPU:0", "CPU:1"])
    ctx.parallel_device([inner.name, "CPU:1"])
    total = ctx.tensor(0)
    for _ in range(100):
        total += 1
    ctx.set_thread_executor(ctx.new_executor())
    never = channel(ctx).receive()
    assert len(new_threads()) == 6
    ctx.close()
    assert new_threads() == []
    assert int(total) == 100
    with pytest.raises(rr.CancelledError, match="context was closed"):
        never.numpy()


def test_the_threads_of_a_context_that_is_dropped_end(new_threads):
    ctx = rr.Context(cpus=2, asynchronous=True)
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    ctx.function(lambda x: x + 1)(both.pack([ctx.tensor(1) + 1, 2]))
    threads = new_threads()
    del ctx, both
    for _ in range(3000):  # a thread may hold its last op a moment longer than its caller waits
        gc.collect()
        threads[0].join(0.01)
        if not new_threads():
            break
    assert (len(threads), new_threads()) == (3, [])


def test_a_bad_option_leaves_no_thread(new_threads):
    with pytest.raises(rr.InvalidArgumentError):
        rr.Context(cpus=0, asynchronous=True)
    assert new_threads() == []


def test_close_raises_an_error_once_and_only_if_nothing_else_has():
    unseen, seen = rr.Context(asynchronous=True), rr.Context(asynchronous=True)
    unseen.tensor(1) // 0
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        unseen.close()
    unseen.close()
    failed = seen.tensor(1) // 0
    with pytest.raises(rr.InvalidArgumentError):
        failed.numpy()
    seen.executor.clear_error()
    failed + 1
    seen.close()


def test_leaving_a_block_with_an_exception_raises_that_one():
    def fail():
        with rr.Context(asynchronous=True) as ctx:
            ctx.tensor(1) // 0
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fail()


def test_an_op_waits_for_an_input_from_another_executor(queued, channel):
    gate = channel(queued)
    received = gate.receive()
    with queued.new_executor() as other:
        queued.set_thread_executor(other)
        doubled = received * 2
        gate.send(21.0)
        assert float(doubled) == 42
    with pytest.raises(rr.FailedPreconditionError, match="executor is closed"):
        doubled + 1


def test_threads_share_one_executor_without_losing_an_op():
    with rr.Context(asynchronous=True, in_flight_limit=3) as ctx, ThreadPoolExecutor(4) as pool:
        counter = ctx.variable(0)
        list(pool.map(lambda _: [counter.assign_add(1) for _ in range(200)], range(4), timeout=120))
        assert int(counter) == 800


def test_the_placement_policy_is_the_callers(queued):
    x = queued.tensor(1, "CPU:1") + 1
    queued.set_thread_placement("explicit")
    with pytest.raises(rr.InvalidArgumentError, match="placement is 'explicit'"):
        queued.execute("Neg", [x])
    queued.sync()


def test_a_wait_for_a_stuck_kernel_ends_and_close_reports_the_ops_that_it_drops(monkeypatch):
    monkeypatch.setattr(waiting, "_GRACE", 0)
    release = threading.Event()
    ctx = rr.Context(asynchronous=True, timeout=0.02)
    ctx.register_op("Stuck", lambda call: release.wait(60) and None, inputs={}, outputs={})
    ctx.execute("Stuck")
    behind = ctx.tensor(1) + 1
    try:
        for wait in behind.numpy, ctx.sync, ctx.close:
            with pytest.raises(rr.DeadlineExceededError, match="finished no op"):
                wait()
    finally:
        release.set()


@pytest.mark.parametrize(
    ("kernel", "error"),
    [(lambda ctx: ctx.sync(), rr.FailedPreconditionError), (lambda ctx: sys.exit(3), rr.InternalError)],
    ids=["waits for itself", "exits"],
)
def test_the_thread_outlives_a_kernel_that_misbehaves(queued, kernel, error):
    queued.register_op("Odd", lambda call: kernel(queued), inputs={}, outputs={})
    queued.execute("Odd")
    with pytest.raises(error):
        queued.sync()
    assert int(queued.tensor(1) + 1) == 2


def test_an_executor_of_another_context_is_refused(ctx, queued):
    for wrong in queued.executor, "async":
        with pytest.raises(rr.InvalidArgumentError):
            ctx.set_thread_executor(wrong)


def test_every_callback_runs_though_one_raises():
    manager, ran = rr.CancellationManager(), []
    for callback in lambda: ran.append(1), lambda: 1 / 0, lambda: ran.append(3):
        manager.register(callback)
    with pytest.raises(ZeroDivisionError):
        manager.cancel()
    assert ran == [1, 3]


@pytest.mark.parametrize("size", [1, 5000])
def test_an_op_of_any_size_goes_through_the_queue(queued, size):
    assert (-queued.tensor(np.ones(size)))._spec.pending


def test_a_small_ops_error_comes_later_and_stops_the_executor(queued):
    failed = queued.tensor(1) // 0

    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        failed.numpy()
    with pytest.raises(rr.InvalidArgumentError, match="an earlier op's error"):
        queued.tensor(1) + 1


def test_no_op_overtakes_one_that_will_fail(queued, channel):
    gate = channel(queued)
    gate.receive().astype("int32") // 0
    unrelated = queued.tensor(1) + 1
    gate.send()

    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        unrelated.numpy()


def test_a_closed_executor_refuses_an_op(queued):
    queued.executor.close()

    with pytest.raises(rr.FailedPreconditionError, match="executor is closed"):
        queued.tensor(1) + 1
