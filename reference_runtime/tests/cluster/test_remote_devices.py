"""What this runtime promises of a worker's devices beyond the clauses."""

import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._core import dtypes
from test_support.waiting import eventually

MIB = 1 << 20


@pytest.fixture
def traffic(monkeypatch):
    """The kinds of message that this process posts or asks, in order."""
    seen = []
    for name in "post", "ask":

        def record(connection, message, send=getattr(Connection, name), name=name, **options):  # noqa: B008
            seen.append((name, type(message)))
            return send(connection, message, **options)

        monkeypatch.setattr(Connection, name, record)
    return seen


def test_every_dtype_and_layout_survives_the_trip(cluster, ctx):
    for dtype in dtypes.VALUES:
        large = (np.arange(200 * 300) % 7).reshape(200, 300).astype(dtype)
        for array in large, large.T, large[:3, ::-2], large[0, 1], large[:0]:
            there = ctx.tensor(array, cluster.device(0))
            back = ctx.execute("Identity", [there], device=cluster.device(1))[0].numpy()
            assert (back.dtype, back.shape, back.tobytes()) == (dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("size", [4, MIB])
def test_changing_an_array_afterwards_changes_no_tensor(cluster, ctx, size):
    array = np.ones(size, "float32")
    tensor = ctx.tensor(array, cluster.device(0))
    array[:] = 2
    tensor.numpy()[:] = 3
    assert (tensor.numpy() == 1).all()


def test_a_large_tensor_is_fetched_into_the_array_that_is_returned(cluster, ctx):
    tensor = ctx.tensor(np.ones(4 * MIB, "uint8"), cluster.device(0))
    tracemalloc.start()
    try:
        array = tensor.numpy()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert array.sum() == array.nbytes <= peak < 1.5 * array.nbytes


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_chain_is_queued_while_the_worker_cannot_answer(cluster, join, asynchronous):
    ctx = join(asynchronous=asynchronous)
    cluster.freeze(0)
    x = ctx.tensor([0, 1], cluster.device(0))
    for _ in range(300):
        x = x + 1
    assert x.shape == (2,)
    ctx.executor.wait()
    cluster.thaw(0)
    assert x.numpy().tolist() == [300, 301]


def test_a_function_on_one_worker_is_one_message_a_call(cluster, ctx, traffic):
    total = ctx.variable(0.0, device=cluster.device(0))
    x = ctx.tensor(1.0, cluster.device(0))
    step = ctx.function(lambda x: (x + 1) * (x + 2) - total)
    assert step(x).numpy() == 6
    traffic.clear()
    step(x)
    assert traffic == [("post", messages.Run)]


def test_a_function_takes_its_callees_along_even_once_they_are_removed(cluster, ctx):
    x, first = rr.Parameter(0), rr.Output(0)
    ctx.add_function(rr.FunctionDef("square", ["int64"], [rr.FunctionNode("Mul", [x, x])], [first]))
    calls = [rr.FunctionNode("square", [x]), rr.FunctionNode("square", [first])]
    ctx.add_function(rr.FunctionDef("fourth", ["int64"], calls, [rr.Output(1)]))
    ctx.remove_function("square")
    (result,) = ctx.execute("fourth", [ctx.tensor(3)], device=cluster.device(1))
    assert (result.numpy(), result.device) == (81, cluster.device(1))


def test_a_trace_knows_the_shape_of_a_remote_variables_value(cluster, ctx):
    value = ctx.variable(np.ones((2, 3)), device=cluster.device(0)).read()
    assert ctx.function(lambda x: x * x.shape[1])(value).numpy().tolist() == [[3.0] * 3] * 2


def test_a_copy_between_workers_does_not_pass_through_the_client(cluster, ctx, traffic):
    there = ctx.tensor(np.arange(MIB), cluster.device(0))
    traffic.clear()
    copies = [there.to(cluster.device(1)), there.to(cluster.device(0, cpu=1)), ctx.variable(there)]
    assert not {kind for _, kind in traffic} & {messages.Fetch, messages.Put}
    assert [copy.numpy()[-1] for copy in copies] == [MIB - 1] * 3


def test_a_failure_reaches_what_depends_on_it_and_is_raised_once(cluster, ctx):
    one, zero = ctx.tensor(1, cluster.device(0)), ctx.tensor(0, cluster.device(0))
    failed = one // zero + one
    assert (one + one).numpy() == 2
    with pytest.raises(rr.InvalidArgumentError, match=cluster.device(0)):
        failed.numpy()
    ctx.sync()
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        failed.to(cluster.device(1))


@pytest.mark.parametrize("collect", ["sync", "close"])
def test_a_failure_that_nobody_read_is_not_lost(cluster, ctx, collect):
    ctx.tensor(1, cluster.device(0)) // 0
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        getattr(ctx, collect)()
    getattr(ctx, collect)()


def test_a_synchronous_update_has_happened_when_it_returns(cluster, join):
    writer, reader = join(), join()
    with pytest.raises(rr.NotFoundError, match="never assigned"):
        writer.variable_handle("v", "int64", device=cluster.device(0)).assign_add(1)
    written = writer.variable(0, "v", cluster.device(0))
    read = reader.variable_handle("v", "int64", device=cluster.device(0))
    for count in range(1, 50):
        written.assign_add(1)
        assert read.numpy() == count


def test_closing_finishes_the_updates_that_were_queued(cluster, ctx):
    with rr.Context(gpus=0, cluster=cluster, asynchronous=True) as brief:
        counter = brief.variable(0, "n", cluster.device(0))
        for _ in range(500):
            counter.assign_add(1)
        last = counter.read()
    assert ctx.variable_handle("n", "int64", device=cluster.device(0)).numpy() == 500
    with pytest.raises(rr.FailedPreconditionError, match="session on /job:worker"):
        last.numpy()


def test_dropped_tensors_variables_and_mirrors_are_freed_unasked(cluster, ctx):
    local = ctx.tensor(np.ones(MIB, "uint8"))
    held = [ctx.execute("AddV2", [local, local], device=cluster.device(0)), local]
    held.append(ctx.variable(np.ones(MIB, "uint8"), device=cluster.device(0)))
    ctx.sync()
    assert cluster.status(0).held_bytes // MIB == 3
    del held, local
    eventually(lambda: cluster.status(0).held_bytes == 0)


def test_a_context_that_is_dropped_unclosed_ends_its_sessions(cluster, new_threads):
    ctx = rr.Context(gpus=0, cluster=cluster, isolate_session_state=True)
    ctx.variable(np.ones(MIB), "v", cluster.device(0))
    del ctx
    gc.collect()
    eventually(lambda: cluster.status(0).held_bytes == 0 and not new_threads())


def test_a_waiting_op_holds_up_no_other_thread(cluster, ctx, route):
    here, there = ctx.devices()[0], cluster.device(0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ctx.execute, "Recv", [], route(ctx, there, there, "int64"), there)
        ctx.execute("Send", [5], route(ctx, here, there), here)
        (five,) = ctx.execute("Recv", [], route(ctx, here, there, "int64"), there)
        ctx.execute("Send", [five + 1], route(ctx, there, there), there)
        assert waiting.result(60)[0].numpy() == 6


def test_a_cancelled_recv_takes_nothing(cluster, ctx, route):
    sender, receiver, manager = cluster.device(0), cluster.device(1), rr.CancellationManager()
    idle = cluster.status(0).threads

    def receive():
        with manager.scope():
            ctx.execute("Recv", [], route(ctx, sender, receiver, "int64"), receiver)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(receive)
        eventually(
            lambda: cluster.status(0).threads >= idle + 3
        )  # a connection to the receiver, and the wait
        manager.cancel()
        assert isinstance(waiting.exception(60), rr.CancelledError)
    ctx.execute("Send", [5], route(ctx, sender, receiver), sender)
    assert ctx.execute("Recv", [], route(ctx, sender, receiver, "int64"), receiver)[0].numpy() == 5


def test_closing_cancels_a_queued_remote_recv(cluster, join, route):
    ctx, there = join(asynchronous=True, timeout=600), cluster.device(0)
    (never,) = ctx.execute("Recv", [], route(ctx, there, there, "int64"), there)
    ctx.close()
    with pytest.raises(rr.CancelledError):
        never.numpy()


def test_a_collective_spans_the_client_and_two_cpus_of_one_worker(cluster, ctx):
    team = ctx.parallel_device(["CPU:0", cluster.device(0), cluster.device(0, cpu=1), cluster.device(1)])
    weights = ctx.variable(team.pack([[1.0], [2.0], [3.0], [4.0]]))
    assert weights.shape == (1,)
    mean = ctx.function(lambda: team.all_reduce(weights.read(), mean=True))
    assert [part.numpy().tolist() for part in team.unpack(mean())] == [[2.5]] * 4


def test_threads_share_a_context(cluster, ctx):
    counter, start = ctx.variable(0, device=cluster.device(0)), threading.Barrier(4)

    def count(number):
        start.wait(60)
        for _ in range(25):
            counter.assign_add(ctx.tensor(number, cluster.device(number % 2)) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert counter.numpy() == 250


@pytest.mark.parametrize("traced", [False, True])
def test_a_shape_learnt_while_an_op_is_planned_is_not_given_to_other_tensors(
    cluster, ctx, monkeypatch, traced
):
    there = cluster.device(0)
    short, long = (ctx.variable(np.ones(size), device=there).read() for size in (2, 3))
    nodes = [rr.FunctionNode("Neg", [rr.Parameter(0)], device=there)]
    ctx.add_function(rr.FunctionDef("negated", ["float64"], nodes, [rr.Output(0)]))
    op, planner = "negated" if traced else "Neg", ctx._dispatcher.planner

    def plan(node, inputs, plan=planner.plan):
        if node.op.name == "Neg":
            assert short.shape == (2,)  # as another thread may ask just now
        return plan(node, inputs)

    monkeypatch.setattr(planner, "plan", plan)
    outputs = [ctx.execute(op, [x], device=None if traced else there)[0] for x in (short, long)]
    assert [output.shape for output in outputs] == [(2,), (3,)]


def test_a_users_op_stays_in_the_client(cluster, ctx):
    ctx.register_op("Twice", lambda call, x: x * 2, inputs={"x": "T"}, outputs={"y": "T"})
    there = ctx.tensor(2, cluster.device(0))
    with pytest.raises(rr.NotFoundError, match="start the worker with the module"):
        ctx.execute("Twice", [there], device=cluster.device(0))
    assert ctx.execute("Twice", [there])[0].numpy() == 4


def test_dropping_a_tensor_runs_no_python_code_that_could_swallow_ctrl_c(cluster, ctx):
    tensors, called = [ctx.tensor(np.ones(size), cluster.device(0)) for size in (1, MIB)], []
    gc.collect()
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code) if event == "call" else None)
    try:
        tensors.clear()
    finally:
        sys.setprofile(None)
    ctx.sync()
    assert (called, cluster.status(0).held_bytes) == ([], 0)


def test_cancelling_stops_a_function_on_a_worker_between_its_nodes(cluster, ctx, join):
    there, manager, steps = cluster.device(0), rr.CancellationManager(), 1000
    counter = ctx.variable(0, "steps", there)
    watched = join().variable_handle("steps", counter.dtype, (), there)

    @ctx.function
    def work(x):
        for _ in range(steps):
            x = x @ x
            counter.assign_add(1)
        return x

    def run():
        with manager.scope():
            work(ctx.tensor(np.eye(300, dtype="int64"), there))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        eventually(lambda: watched.numpy() > 0)
        manager.cancel()
        assert isinstance(running.exception(60), rr.CancelledError)
    assert counter.numpy() < steps


@pytest.mark.parametrize("name", ["\ud800", "x" * (40 * MIB)], ids=["surrogate", "huge"])
@pytest.mark.parametrize("on_worker", [False, True])
def test_a_name_that_cannot_cross_the_wire_loses_nothing(cluster, ctx, route, name, on_worker):
    sender, receiver = cluster.device(0), cluster.device(1) if on_worker else ctx.devices()[0]
    kept = ctx.tensor(1, sender)
    with pytest.raises(rr.InvalidArgumentError, match="Unicode"):
        ctx.execute("Recv", [], route(ctx, sender, receiver, "int64", name), receiver)
    assert kept.numpy() == 1
