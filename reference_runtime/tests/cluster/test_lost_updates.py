"""An update that may not have run is raised once, by whichever call comes first."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire.connection import Connection
from test_support.waiting import eventually

LOSS = r"task:0 .*updates that were sent to it may not have run"


@pytest.fixture
def queued(join):
    return join(asynchronous=True)


@pytest.fixture
def unconfirmed(cluster):
    """Freezes a worker, and sends 100 updates to the variable that it returns."""

    def send(ctx, number=0):
        counter = ctx.variable(0, "n", cluster.device(number))
        ctx.sync()
        cluster.freeze(number)
        for _ in range(100):
            counter.assign_add(1)
        ctx.executor.wait()
        return counter

    return send


def count_on(cluster, ctx, number=0):
    return ctx.variable_handle("n", "int64", device=cluster.device(number)).numpy()


@pytest.mark.parametrize("first", ["read", "sync", "update", "set", "leave", "close"])
def test_the_first_call_raises_and_no_later_one(cluster, queued, unconfirmed, first):
    counter = unconfirmed(queued)
    cluster.replace(0)
    calls = {
        "sync": queued.sync,
        "update": lambda: queued.update_cluster(cluster),
        "set": lambda: queued.set_cluster(cluster),
        "leave": queued.leave_cluster,
        "close": queued.close,
    }
    with pytest.raises(rr.UnavailableError, match=LOSS):
        counter.numpy() if first == "read" else calls[first]()
    if first == "read":
        queued.executor.clear_error()
    if first in ("update", "set"):
        assert queued.tensor(2, cluster.device(0)).numpy() == 2
    for name in {"close": ["close"], "leave": ["sync", "close"]}.get(first, calls):
        calls[name]()


@pytest.mark.parametrize("fault", ["removed", "connection lost"])
def test_an_update_of_the_cluster_raises_whatever_ended_the_session(cluster, queued, unconfirmed, fault):
    unconfirmed(queued)
    if fault == "removed":
        cluster.remove(0)
    else:
        queued._membership._tasks[cluster.task(0)].connection.channel.shut_down()
        cluster.thaw(0)
    with pytest.raises(rr.UnavailableError, match=f"{LOSS}. The change of the cluster has been made"):
        queued.update_cluster(cluster)
    queued.sync()


@pytest.mark.parametrize("call", [rr.Context.close, rr.Context.leave_cluster])
def test_giving_up_on_a_frozen_worker_raises(cluster, queued, unconfirmed, hurried, new_threads, call):
    unconfirmed(queued)
    queued._state.timeout = 0.3  # for the change as a whole
    with hurried(queued, cluster.task(0)), pytest.raises(rr.DeadlineExceededError, match=LOSS):
        call(queued)
    queued.close()
    assert not new_threads()


def test_a_worker_that_was_silent_and_has_thawed_is_waited_for(cluster, ctx, queued, unconfirmed, hurried):
    kept = queued.tensor(1, cluster.device(0))
    unconfirmed(queued)
    with hurried(queued, cluster.task(0)), pytest.raises(rr.DeadlineExceededError):
        kept.numpy()
    cluster.thaw(0)
    queued.close()
    assert count_on(cluster, ctx) == 100


def test_ops_that_only_compute_are_no_loss(cluster, ctx):
    for number in cluster.numbers():
        cluster.freeze(number)
        ctx.tensor(1, cluster.device(number)) + 1
    cluster.replace(0)
    cluster.kill(1)
    spec = cluster.spec()
    ctx.update_cluster(rr.ClusterSpec({0: spec.tasks[0]}, secret=spec.secret))
    assert ctx.tensor(2, cluster.device(0)).numpy() == 2
    cluster.freeze(0)
    ctx.tensor(1, cluster.device(0))
    cluster.kill(0)
    ctx.close()


def test_another_error_hides_no_loss(cluster, queued, unconfirmed):
    unconfirmed(queued)
    queued.tensor(1, cluster.device(1)) // 0
    queued.tensor(1) ** -1
    cluster.kill(0)
    with pytest.raises(rr.InvalidArgumentError, match=rf"^Pow .*; also .*{LOSS}; also .*division by zero"):
        queued.sync()
    queued.sync()


def test_leaving_a_block_raises_but_hides_no_exception(cluster, queued, unconfirmed, caplog):
    unconfirmed(queued)
    cluster.kill(0)
    with pytest.raises(KeyError, match=f"mine'\nclosing raised too: UnavailableError: .*{LOSS}"), queued:
        raise KeyError("mine")
    assert "may not have run" in caplog.text


def test_an_interrupted_close_leaves_the_loss_to_the_next(queued, unconfirmed, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    unconfirmed(queued)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "wait_until_done", interrupt)
        with pytest.raises(KeyboardInterrupt):
            queued.close()
    with pytest.raises(rr.Error, match=LOSS):
        queued.close()


def test_a_cancelled_manager_does_not_cut_closing_short(cluster, ctx, queued):
    counter, manager = queued.variable(0, "n", cluster.device(0)), rr.CancellationManager()
    for _ in range(2000):
        counter.assign_add(1)
    manager.cancel()
    with manager.scope():
        queued.close()
    assert count_on(cluster, ctx) == 2000


def test_a_task_that_leaves_gets_the_updates_of_another_threads_executor(cluster, ctx, join, monkeypatch):
    leaving, draining = join(), threading.Event()
    counter = leaving.variable(0, "n", cluster.device(0))
    leaving.register_op("Hold", lambda call: draining.wait(60) and None, inputs={}, outputs={})

    def count():
        leaving.set_thread_executor(leaving.new_executor())
        leaving.execute("Hold")
        for _ in range(100):
            counter.assign_add(1)
        return leaving.executor._queue

    with ThreadPoolExecutor() as pool:
        queue = pool.submit(count).result(60)
    drain = queue.drain
    monkeypatch.setattr(queue, "drain", lambda *how: (draining.set(), drain(*how)))
    leaving.leave_cluster()
    assert count_on(cluster, ctx) == 100


def test_a_failed_assert_on_a_worker_stops_the_update_behind_it(cluster, ctx, queued, route):
    there = cluster.device(0)
    counter = queued.variable(0, "n", there)

    @queued.function
    def step(sound):
        (received,) = queued.execute("Recv", [], route(queued, there, there, "int64"), there)
        queued.execute("Assert", [sound, [received]], device=there)
        counter.assign_add(received)

    queued.execute("Send", [5], route(queued, there, there), there)
    step(queued.tensor(False, there))
    with pytest.raises(rr.InvalidArgumentError, match="Assert"):
        queued.sync()
    assert count_on(cluster, ctx) == 0


@pytest.mark.parametrize("fate", ["thaw", "kill"])
def test_a_dropped_context_finishes_its_updates_or_logs_them(
    cluster, ctx, unconfirmed, new_threads, caplog, fate
):
    dropped = rr.Context(gpus=0, cluster=cluster, asynchronous=True)
    unconfirmed(dropped)
    connection = dropped._membership._tasks[cluster.task(0)].connection
    del dropped
    eventually(lambda: (gc.collect(), connection._last_call)[1])
    assert connection.lost is None
    getattr(cluster, fate)(0)
    eventually(lambda: not new_threads())
    gc.collect()
    assert ("may not have run" in caplog.text) == (fate == "kill")
    assert fate == "kill" or count_on(cluster, ctx) == 100


PROGRAM = """
import reference_runtime as rr
from test_support.waiting import eventually
ctx = rr.Context(gpus=0, asynchronous=True)
own = rr.LocalCluster()
ctx.set_cluster({cluster})
counter = ctx.variable(0, "n", own.device(0))
ctx.sync()
{before}
for _ in range(5000):
    counter.assign_add(1)
{after}
"""


def test_the_end_of_the_program_finishes_the_updates(cluster, ctx, python):
    spec = f"rr.ClusterSpec({dict(cluster.spec().tasks)}, secret=input())"
    process = python("-c", PROGRAM.format(cluster=spec, before="", after=""))
    assert process.communicate(cluster.spec().secret, timeout=120) == ("", "")
    assert count_on(cluster, ctx) == 5000


def test_the_end_of_the_program_ends_its_workers_only_afterwards(python):
    process = python("-c", PROGRAM.format(cluster="own", before="", after=""))
    assert process.communicate(timeout=120) == ("", "")


def test_the_end_of_the_program_tells_of_a_loss_once(python):
    program = PROGRAM.format(cluster="own", before="own.freeze(0)", after="ctx.executor.wait(); own.kill(0)")
    _, errors = python("-c", program.replace("5000", "100")).communicate(timeout=120)
    assert errors.count("may not have run") == 1
