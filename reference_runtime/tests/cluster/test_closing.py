"""A wait for a result lasts while a worker is at work. Closing, and a change of the cluster, do not."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Heartbeat
from reference_runtime._cluster.worker import server
from reference_runtime._cluster.worker.session import Session
from reference_runtime._core import waiting
from test_support.waiting import eventually

SECRET = "a secret for the tests"
TASK = "/job:worker/replica:0/task:0"
THERE = f"{TASK}/device:CPU:0"
TIMEOUT = 1.0


@pytest.fixture
def worker(monkeypatch):
    """A worker in this process. After `hold()`, each op lasts that many `heartbeats`, or until the end."""
    state = SimpleNamespace(heartbeats=0, ran=0, ended=False, connection=None, started=threading.Event())
    beats, run, tick = SimpleQueue(), Session._run, Connection._tick

    def held(session, *arguments):
        state.started.set()
        while not beats.empty():
            beats.get()
        for _ in range(state.heartbeats):
            if state.ended:
                break
            beats.get(timeout=60)
        state.ran += 1
        return run(session, *arguments)

    def hold(heartbeats=10**9):
        state.heartbeats, state.ran = heartbeats, 0
        state.started.clear()

    def end():
        state.ended = True
        beats.put(None)
        serving.join(60)

    def heartbeat(connection, now):
        tick(connection, now)
        if connection is state.connection:
            beats.put(None)

    def open_session(session, channel, opening, *rest, open_session=Session.__init__):
        opening.timeout = TIMEOUT / 5  # a worker sends four heartbeats in that time
        open_session(session, channel, opening, *rest)
        state.connection = session.connection

    monkeypatch.setattr(Session, "__init__", open_session)
    monkeypatch.setattr(Session, "_run", held)
    monkeypatch.setattr(Connection, "_tick", heartbeat)
    with server.listen("127.0.0.1", 0) as listener:
        listener.settimeout(60)

        def serve():
            connected, origin = listener.accept()
            server.Worker(listener, SECRET, server.WorkerOptions())._handle(
                server.Channel(connected, time.monotonic() + 60), origin
            )

        serving = threading.Thread(target=serve, daemon=True)
        serving.start()
        state.spec = rr.ClusterSpec([f"127.0.0.1:{listener.getsockname()[1]}"], secret=SECRET)
        state.hold, state.end = hold, end
        yield state
        end()


@pytest.fixture
def queued(worker):
    with rr.Context(gpus=0, asynchronous=True, timeout=TIMEOUT) as ctx:
        ctx.set_cluster(worker.spec, timeout=60)
        yield ctx


def promptly(call):
    pool = ThreadPoolExecutor()
    try:
        return pool.submit(call).result(30)
    finally:
        pool.shutdown(wait=False)


def test_a_result_is_waited_for_beyond_the_timeout(worker, queued):
    x = queued.tensor(1, THERE)
    worker.hold(heartbeats=40)  # two timeouts
    assert (-x).numpy() == -1


def test_close_does_not_wait_for_a_long_op_and_the_worker_drops_those_behind_it(worker, queued):
    x, ours = queued.tensor(1, THERE), queued._membership._tasks[TASK].connection
    queued.sync()
    worker.hold()
    with ours.channel._writing:  # the writer is held up, so that the ops travel in one batch
        ours.queue.put(Heartbeat())
        eventually(lambda: not ours.queue)
        for _ in range(50):
            x = -x
        queued.executor.wait()
    assert worker.started.wait(60)
    promptly(queued.close)
    assert worker.ran == 0
    eventually(lambda: worker.connection.lost)
    worker.end()
    assert worker.ran == 1


@pytest.mark.parametrize("behind", ["update", "full backlog", "Recv"])
def test_close_gives_up_on_a_long_op_with_an_update_behind_it(worker, queued, route, monkeypatch, behind):
    counter, one = queued.variable(0, device=THERE), queued.tensor(1, THERE)
    queued.sync()
    worker.hold()
    _ = -one
    assert worker.started.wait(60)
    if behind == "full backlog":
        monkeypatch.setattr(f"{Connection.__module__}._MAX_BACKLOG", -1)
        large = queued.tensor(np.zeros(64 << 20, "uint8"))
        queued.execute("Size", [large], device=THERE)
    if behind == "Recv":
        queued.execute("Recv", [], route(queued, THERE, THERE, "int64"), THERE)
    counter.assign_add(one)
    with pytest.raises(rr.DeadlineExceededError, match=r"task:0 .* has finished no op"):
        promptly(queued.close)


def test_close_waits_for_updates_for_as_long_as_they_keep_finishing(worker, queued):
    counter, one = queued.variable(0, device=THERE), queued.tensor(1, THERE)
    queued.sync()
    worker.hold(heartbeats=1)
    for _ in range(40):
        counter.assign_add(one)
    queued.close()
    assert worker.ran == 40


def test_leaving_and_closing_an_executor_give_up_on_a_long_op(worker, monkeypatch):
    monkeypatch.setattr(waiting, "_GRACE", 1.0)
    with rr.Context(gpus=0, timeout=TIMEOUT) as ctx:
        ctx.set_cluster(worker.spec, timeout=60)
        one, executor = ctx.tensor(1, THERE), ctx.new_executor()
        worker.hold()
        _ = -one
        ctx.set_thread_executor(executor)
        one.to("CPU:0")
        with pytest.raises(rr.DeadlineExceededError, match="executor has finished no op"):
            promptly(executor.close)
        promptly(ctx.leave_cluster)
        executor._queue._thread.join(60)
        with pytest.raises(rr.FailedPreconditionError, match=r"session .* is over"):
            ctx.sync()


def test_close_does_not_wait_for_a_join_that_hangs():
    ctx = rr.Context(gpus=0)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        silent.settimeout(60)
        spec = rr.ClusterSpec([f"127.0.0.1:{silent.getsockname()[1]}"], secret=SECRET)
        joining = pool.submit(ctx.set_cluster, spec, timeout=3600)
        with silent.accept()[0]:
            promptly(ctx.close)
        assert isinstance(joining.exception(60), rr.UnavailableError)


def test_of_a_close_and_a_change_that_cross_just_one_raises_the_loss(cluster, join, hurried, monkeypatch):
    ctx, swapped = join(asynchronous=True), threading.Event()
    counter = ctx.variable(0, device=cluster.device(0))
    ctx.sync()
    cluster.freeze(0)
    counter.assign_add(1)
    spec, use_tasks = cluster.spec(), ctx._membership._use_tasks
    monkeypatch.setattr(ctx._membership, "_use_tasks", lambda *how: (use_tasks(*how), swapped.set()))
    with hurried(ctx, cluster.task(0)), ThreadPoolExecutor() as pool:
        rest = rr.ClusterSpec({1: spec.tasks[1]}, secret=spec.secret)
        changing = pool.submit(ctx.set_cluster, rest, timeout=3600)
        assert swapped.wait(60)
        errors = [pool.submit(ctx.close).exception(30), changing.exception(30)]
    assert ["may not have run" in str(error) for error in errors].count(True) == 1


@pytest.mark.parametrize("shared", [False, True])
def test_a_cluster_waits_only_once_for_a_frozen_fork_server(shared, monkeypatch):
    with rr.ForkServer() as outer:
        cluster = rr.LocalCluster(3, fork_server=outer if shared else None)
        fork_server, waits = cluster._fork_server, []
        addresses, request = list(cluster.spec().tasks.values()), fork_server._request
        monkeypatch.setattr(fork_server, "_request", lambda what: (waits.append(what), request(what))[1])
        fork_server._control.settimeout(0.1)
        os.kill(fork_server.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, fork_server.pid, os.WSTOPPED | os.WNOWAIT)
        promptly(cluster.close)
        assert len(waits) == 1
        if shared:
            os.kill(fork_server.pid, signal.SIGCONT)
        eventually(lambda: not any(map(listens, addresses)))


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0
