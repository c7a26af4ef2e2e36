"""Neither a queued op nor its error vanishes in silence."""

import gc
import threading

import pytest

import reference_runtime as rr
from reference_runtime._core import waiting
from reference_runtime._execution.op_queue import OpQueue
from test_support.processes import run_python


def fail_unseen(ctx, op=lambda x: x // 0):
    """On the calling thread's executor, which is poisoned when this returns."""
    failed = op(ctx.tensor([1]))
    failed._value.settle()
    return failed


@pytest.fixture
def held(monkeypatch):
    """Queues an op that ends only once closing has begun to wait."""
    closing, wait_for = threading.Event(), OpQueue.wait_for

    def note(queue, latch, **options):
        if options.get("closing_since"):
            closing.set()
        wait_for(queue, latch, **options)

    def hold(ctx):
        ctx.register_op("Hold", lambda call: closing.wait(60) and None, inputs={}, outputs={})
        ctx.execute("Hold")

    monkeypatch.setattr(OpQueue, "wait_for", note)
    return hold


@pytest.mark.parametrize("report", [rr.Context.sync, rr.Context.close])
def test_clearing_an_error_that_nobody_saw_leaves_it_to_the_context(queued, report):
    fail_unseen(queued)
    queued.executor.clear_error()
    assert int(queued.tensor(1) + 1) == 2
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        report(queued)
    report(queued)


@pytest.mark.parametrize("report", [rr.Context.sync, rr.Context.close])
def test_the_errors_of_all_executors_are_raised_together(queued, report):
    fail_unseen(queued)
    queued.set_thread_executor(queued.new_executor())
    fail_unseen(queued, lambda x: x**-1)
    with pytest.raises(rr.InvalidArgumentError, match="division by zero; also Pow"):
        report(queued)
    report(queued)


def test_an_interrupted_sync_keeps_the_errors_that_it_has_cleared(queued, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    fail_unseen(queued)
    with monkeypatch.context() as patch:
        patch.setattr(queued._placer.devices[0], "sync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            queued.sync()
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        queued.sync()


def test_an_update_from_a_failed_tensor_is_raised_though_the_failure_was(queued):
    total, failed = queued.variable([0]), fail_unseen(queued)
    with pytest.raises(rr.InvalidArgumentError):
        queued.sync()
    total.assign(failed)
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        queued.close()


def test_an_update_behind_a_cancelled_recv_is_raised(queued, channel):
    total, manager = queued.variable(0.0), rr.CancellationManager()
    with manager.scope():
        channel(queued).receive()
    total.assign_add(1)
    manager.cancel()
    with pytest.raises(rr.CancelledError):
        queued.close()


def test_close_lets_queued_ops_meet(queued, channel, held):
    gate = channel(queued)
    group = {"group_key": 1, "instance_key": 1, "group_size": 2, "merge_op": "Add", "final_op": "Id"}
    (total,) = queued.execute("CollectiveReduce", [gate.receive()], group)
    queued.set_thread_executor(queued.new_executor())
    held(queued)
    queued.execute("Send", [1.0], gate.attrs)
    queued.execute("CollectiveReduce", [2.0], group, "CPU:1")
    queued.close()
    assert float(total) == 3


def test_close_lets_a_queued_function_run_its_nodes_on_a_custom_device(queued, held):
    one, x = queued.parallel_device(["CPU:1"]), queued.tensor(1)
    nodes = [
        rr.FunctionNode("Const", [], {"value": x.numpy(), "dtype": "int64"}, one.name),
        rr.FunctionNode("AddV2", [rr.Output(0), rr.Output(0)], device=one.name),
        rr.FunctionNode("AddV2", [rr.Output(1), rr.Parameter(0)], device="CPU:0"),
    ]
    queued.add_function(rr.FunctionDef("f", ["int64"], nodes, [rr.Output(2)]))
    held(queued)
    (result,) = queued.execute("f", [x])
    queued.close()
    assert int(result) == 3
    with pytest.raises(rr.FailedPreconditionError, match="closed"):
        queued.execute("Neg", [x])


def test_close_raises_for_an_update_behind_a_recv_that_nothing_is_sent_to(channel, held):
    ctx = rr.Context(gpus=0, asynchronous=True, timeout=0.05)
    total, gate = ctx.variable(0.0), channel(ctx)
    held(ctx)
    total.assign(gate.receive())
    with pytest.raises(rr.DeadlineExceededError, match="gate"):
        ctx.close()
    ctx.close()


def test_an_exception_leaves_a_block_without_waiting_for_a_send_and_tells_what_that_cost(channel):
    ctx = rr.Context(gpus=0, asynchronous=True, timeout=3600)
    ctx.variable(0.0).assign(channel(ctx).receive())
    with pytest.raises(KeyError, match="closing raised too: CancelledError"), ctx:
        raise KeyError("mine")


def test_a_devices_error_in_closing_hides_no_exception(ctx):
    class Faulty(rr.CustomDevice):
        execute = copy_to_device = copy_from_device = None

        def close(self):
            raise OSError("the hook's")

    ctx.register_device(Faulty())
    with pytest.raises(KeyError, match="closing raised too: OSError: the hook's"), ctx:
        raise KeyError("mine")


@pytest.mark.parametrize("leaving", [None, KeyError])
def test_closing_an_executor_says_so_if_it_gives_up(monkeypatch, leaving):
    monkeypatch.setattr(waiting, "_GRACE", 0)
    release = threading.Event()

    def leave(executor):
        with executor:
            if leaving:
                raise leaving

    with rr.Context(gpus=0, timeout=0.02) as ctx:
        ctx.register_op("Stuck", lambda call: release.wait(60) and None, inputs={}, outputs={})
        ctx.set_thread_executor(ctx.new_executor())
        ctx.execute("Stuck")
        with pytest.raises(leaving or rr.DeadlineExceededError, match="will not run"):
            leave(ctx.executor)
        release.set()
        ctx.executor._queue._thread.join(60)


def test_a_dropped_context_logs_its_error(caplog, new_threads):
    ctx = rr.Context(gpus=0, asynchronous=True)
    fail_unseen(ctx)
    (thread,) = new_threads()
    del ctx
    for _ in range(3000):  # the thread may hold its last op a moment longer than its caller waits
        gc.collect()
        thread.join(0.01)
        if caplog.records:
            break
    (record,) = caplog.records
    assert (record.levelname, record.getMessage().endswith("division by zero")) == ("ERROR", True)


PROGRAM = """
import numpy as np, reference_runtime as rr
ctx = rr.Context(gpus=0, asynchronous=True, timeout=3600)
ctx.register_op("Print", lambda call, x: print(x), inputs={"x": "T"}, outputs={})
total, cpu = ctx.variable(0), ctx.devices()[0]
for _ in range(5000):
    total.assign_add(1)
ctx.execute("Print", [total.read()])
key = dict(tensor_name="x", send_device=cpu, recv_device=cpu, send_device_incarnation=1, tensor_type="int64")
ctx.execute("Recv", [], key)
ctx.set_thread_executor(ctx.new_executor())
total.assign_add(np.ones(2, int))
"""


def test_the_end_of_the_program_finishes_the_effects_and_logs_the_errors(tmp_path):
    done = run_python("-c", PROGRAM, check=True, cwd=tmp_path)
    assert done.stdout == "5000\n"
    assert done.stderr.count("InvalidArgumentError: AssignAddVariableOp") == 1
