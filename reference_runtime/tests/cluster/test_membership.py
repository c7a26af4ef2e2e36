"""Changes of the cluster, and faults, beyond the clauses."""

import gc
import signal
import threading
import weakref

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.client.announcer import Announcer
from reference_runtime._cluster.wire.connection import Connection
from test_support.waiting import eventually


def test_a_failed_update_changes_nothing_and_names_every_task_at_fault(cluster, ctx):
    kept, devices = ctx.tensor(1, cluster.device(0)), ctx.devices()
    for number in [cluster.add() for _ in range(3)][1:]:
        cluster.kill(number)
    with pytest.raises(rr.UnavailableError, match=r"task:3 .*task:4 "):
        ctx.update_cluster(cluster)
    assert ctx.devices() == devices
    assert (kept + 1).numpy() == 2


def test_devices_stay_in_the_order_of_their_tasks(cluster, ctx):
    devices = ctx.devices()
    cluster.replace(0)
    ctx.update_cluster(cluster)
    assert ctx.devices() == devices


def test_renaming_the_client_keeps_its_variables_and_leaving_undoes_it(cluster, join):
    ctx = join(cluster=None)
    variable, spec = ctx.variable(3), cluster.spec()
    ctx.set_cluster(rr.ClusterSpec(spec.tasks, secret=spec.secret, client_job="worker", client_task=9))
    assert (variable.numpy(), variable.device) == (3, "/job:worker/replica:0/task:9/device:CPU:0")
    with pytest.raises(rr.InvalidArgumentError, match="only set_cluster"):
        ctx.update_cluster(cluster)
    ctx.leave_cluster()
    assert ctx.devices() == [variable.device] == ["/job:localhost/replica:0/task:0/device:CPU:0"]


def test_another_address_of_the_same_process_loses_nothing(cluster, ctx):
    kept, spec = ctx.tensor(1, cluster.device(0)), cluster.spec()
    tasks = {n: address.replace("127.0.0.1", "localhost") for n, address in spec.tasks.items()}
    ctx.update_cluster(rr.ClusterSpec(tasks, secret=spec.secret))
    assert kept.to(cluster.device(1)).numpy() == 1


def test_a_worker_hears_only_of_the_workers_that_it_must_reach(cluster, join, route, monkeypatch):
    told, announce = [], Announcer._send

    def record(worker, tasks):
        told.extend((worker._connection.peer.split()[0], task) for task in tasks)
        announce(worker, tasks)

    monkeypatch.setattr(Announcer, "_send", record)
    ctx, first, second = join(), cluster.device(0), cluster.device(1)
    assert told == []
    receive = ctx.function(
        lambda x: x + ctx.execute("Recv", [], route(ctx, second, first, "int64"), first)[0]
    )
    ctx.execute("Send", [2], route(ctx, second, first), second)
    assert receive(ctx.tensor(1, first)).numpy() == 3
    assert ctx.tensor(4, second).to(first).numpy() == 4
    assert told == [(cluster.task(0), cluster.task(1))]

    cluster.replace(1)
    cluster.add()
    ctx.update_cluster(cluster)
    assert ctx.tensor(5, second).to(first).numpy() == 5
    assert told == [(cluster.task(0), cluster.task(1))] * 2


def test_a_task_that_is_removed_finishes_its_queued_updates(cluster, ctx, join):
    queued = join(asynchronous=True)
    counter = queued.variable(0, "n", cluster.device(1))
    for _ in range(200):
        counter.assign_add(1)
    queued.leave_cluster()
    assert ctx.variable_handle("n", "int64", device=cluster.device(1)).numpy() == 200


def test_a_parallel_device_and_a_mirror_follow_a_replacement(cluster, ctx):
    both, local = ctx.parallel_device([cluster.device(0), cluster.device(1)]), ctx.tensor(2.0)
    for _ in range(3):
        assert ctx.execute("Neg", [local], device=cluster.device(0))[0].numpy() == -2
        assert (local.mirrors(), len(local._mirrors)) == ([cluster.device(0)], 1)
        assert [part.numpy() for part in both.unpack(both.all_reduce(both.pack([1, 2])))] == [3, 3]
        cluster.replace(0)
        ctx.update_cluster(cluster)
        assert local.mirrors() == []


def test_a_thawed_worker_has_lost_nothing_even_in_the_middle_of_a_send(cluster, impatient, patiently):
    ctx = impatient()
    kept = ctx.tensor(5, cluster.device(0))
    cluster.freeze(0)
    with pytest.raises(rr.DeadlineExceededError, match=cluster.task(0)):
        ctx.tensor(np.zeros(64 << 20, "uint8"), cluster.device(0))
    cluster.thaw(0)
    assert patiently(lambda: (kept + 1).numpy()) == 6
    assert cluster.status(0).held_bytes < 100


def test_the_queue_for_a_frozen_worker_is_bounded(cluster, impatient):
    ctx, array = impatient(), np.zeros(16_000, "uint8")
    cluster.freeze(0)
    with pytest.raises(rr.DeadlineExceededError, match=cluster.task(0)):
        [ctx.tensor(array, cluster.device(0)) for _ in range(20_000)]


def test_a_worker_that_is_busy_or_waiting_sends_heartbeats(cluster, join, route):
    ctx, there = join(asynchronous=True, timeout=60), cluster.device(0)
    ctx.execute("Recv", [], route(ctx, there, there, "int64"), there)
    channel = ctx._membership._tasks[cluster.task(0)].connection.channel
    for _ in range(2):  # the first may be for the Recv's arrival
        eventually(lambda before=channel.progressed: channel.progressed > before)


def test_frozen_workers_are_waited_for_at_once_and_reported_once(cluster, impatient, monkeypatch):
    ctx, steps = impatient(), []
    for number in cluster.numbers():
        cluster.freeze(number)
        ctx.tensor(1, cluster.device(number))
    for name in "ask", "wait_until_done":

        def record(*arguments, name=name, method=getattr(Connection, name)):  # noqa: B008
            steps.append(name)
            return method(*arguments)

        monkeypatch.setattr(Connection, name, record)
    with pytest.raises(rr.DeadlineExceededError, match=cluster.task(0)):
        ctx.sync()
    ctx.sync()
    ctx.close()
    assert steps == ["ask", "ask", "wait_until_done", "wait_until_done"]


def test_sync_says_so_if_ops_died_with_their_worker(cluster, ctx):
    cluster.freeze(0)
    ctx.tensor(1, cluster.device(0))
    cluster.kill(0)
    cluster.kill(1)
    with pytest.raises(rr.UnavailableError, match=cluster.task(0)):
        ctx.sync()
    ctx.sync()


def test_a_collective_that_timed_out_names_the_task_and_spoils_no_later_one(cluster, impatient, patiently):
    ctx = impatient()
    both = ctx.parallel_device([cluster.device(0), "CPU:0"])
    old, new = patiently(lambda: (both.pack([100, 100]), both.pack([1, 2])))
    cluster.freeze(0)
    with pytest.raises(rr.DeadlineExceededError, match=cluster.task(0)):
        both.all_reduce(old)
    cluster.thaw(0)
    assert patiently(lambda: [part.numpy() for part in both.unpack(both.all_reduce(new))]) == [3, 3]


def test_ctrl_c_in_a_large_send_leaves_the_session_usable(cluster, ctx, monkeypatch):
    kept, flush = ctx.tensor(5, cluster.device(0)), Connection.flush
    interrupt = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    cluster.freeze(0)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        monkeypatch.setattr(Connection, "flush", lambda connection: (interrupt.start(), flush(connection)))
        with pytest.raises(KeyboardInterrupt):
            ctx.tensor(np.zeros(64 << 20, "uint8"), cluster.device(0))
    finally:
        signal.signal(signal.SIGUSR1, before)
    cluster.thaw(0)
    assert (kept + 1).numpy() == 6


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx: ctx.set_cluster(["127.0.0.1:1"]),
        lambda ctx: ctx.check_alive("/job:worker/task:7"),
        lambda ctx: ctx.check_alive("/job:worker/task:0", timeout=-1),
        lambda ctx: rr.Context(isolate_session_state="yes"),
    ],
)
def test_a_wrong_call_is_refused_and_loses_nothing(cluster, ctx, call):
    kept = ctx.tensor(1, cluster.device(0))
    with pytest.raises(rr.InvalidArgumentError):
        call(ctx)
    assert kept.numpy() == 1
    assert ctx.check_alive(cluster.device(0))


def test_a_context_keeps_its_launcher_alive_until_it_closes(fork_server):
    cluster = rr.LocalCluster(fork_server=fork_server)
    alive = weakref.ref(cluster)
    with rr.Context(gpus=0, cluster=cluster) as ctx:
        del cluster
        ctx.update_cluster(alive().spec())
        gc.collect()
        alive().close()
    assert alive() is None


def test_closing_in_the_middle_of_joining_leaves_no_session(cluster, join, monkeypatch):
    ctx = join(cluster=None)
    change_devices = ctx._state.change_devices
    monkeypatch.setattr(ctx._state, "change_devices", lambda *how: (change_devices(*how), ctx.close()))
    with pytest.raises(rr.FailedPreconditionError, match="closed"):
        ctx.set_cluster(cluster)
    eventually(lambda: cluster.status(0).sessions == cluster.status(1).sessions == 0)


def test_traced_functions_and_parallel_devices_follow_a_renamed_client():
    with rr.Context(cpus=2, gpus=0) as ctx:
        moved, x = ctx.function(lambda x: (x + 1).to("CPU:1")), ctx.tensor(1)
        both = ctx.parallel_device(["CPU:0", "CPU:1"])
        small, large = both.replicate(1), both.replicate(np.ones(5000, int))
        moved(x), -small, -large

        ctx.set_cluster(rr.ClusterSpec([], secret="a secret for the tests", client_job="chief"))

        assert list(both.components) == ctx.devices()
        assert (int(moved(x)), moved(x).device) == (2, ctx.devices()[1])
        for parts in both.unpack(-small), both.unpack(-large):
            assert [(part.numpy().min(), part.device) for part in parts] == [(-1, n) for n in ctx.devices()]
