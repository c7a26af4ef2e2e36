"""Collectives whose values go from worker to worker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.client.collectives import ClientCollectives
from reference_runtime._cluster.wire.collectives import MIN_SLICE
from reference_runtime._cluster.wire.messages import CheckOffer, ReadValue
from reference_runtime._cluster.wire.offers import Offers
from reference_runtime._core.names import full_name
from reference_runtime._resources.collectives import Contribution
from test_support.hosts.cluster import HostCluster
from test_support.waiting import DEADLINE, eventually

MIB = 1 << 20


@pytest.fixture
def cluster(fork_server):
    with rr.LocalCluster(workers=3, cpus=2, fork_server=fork_server) as workers:
        yield workers


def on_workers(ctx, cluster):
    return ctx.parallel_device([cluster.device(number) for number in cluster.numbers()])


def reduce_on(ctx, device, size, timeout):
    """One member of three, with no parallel device to tell it of another's failure."""
    attrs = {"group_size": 3, "group_key": 1, "instance_key": 1, "merge_op": "Add", "final_op": "Id"}
    return ctx.execute(
        "CollectiveReduce", [ctx.tensor(np.ones(size), device)], {**attrs, "timeout_seconds": timeout}, device
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8"])
def test_every_member_gets_the_bits_that_one_process_would(cluster, ctx, dtype):
    spread = ["CPU:0", cluster.device(0), cluster.device(0, cpu=1), cluster.device(1), cluster.device(2)]
    random = np.random.default_rng(0)
    with rr.Context(cpus=5, gpus=0) as alone:
        teams = ctx.parallel_device(spread), alone.parallel_device(alone.devices())
        for shape in (), (0, 3), (7,), (MIN_SLICE // 2 + 1,), (401, 403):
            parts = [np.asarray(random.normal(0, 30, shape[::-1])).astype(dtype).T for _ in spread]
            for merge, mean in ("Add", False), ("Add", True), ("Mul", False):
                results = [team.unpack(team.all_reduce(team.pack(parts), merge, mean=mean)) for team in teams]
                assert len({(each.shape, each.numpy().tobytes()) for each in results[0] + results[1]}) == 1


@pytest.mark.parametrize("size", [3, MIB // 8])
def test_a_gather_and_a_broadcast_cross_between_workers(cluster, ctx, size):
    team, parts = on_workers(ctx, cluster), [np.arange(2.0 * size).reshape(2, size) + n for n in range(3)]
    for each in team.unpack(team.all_gather(team.pack(parts))):
        np.testing.assert_array_equal(each.numpy(), np.vstack(parts))

    attrs = {"group_size": 3, "group_key": 1, "instance_key": 1, "shape": (2, size), "T": "float64"}
    calls = [("CollectiveBcastRecv", []), ("CollectiveBcastSend", [parts[1]]), ("CollectiveBcastRecv", [])]
    with ThreadPoolExecutor(3) as pool:
        members = [pool.submit(ctx.execute, *call, attrs, cluster.device(n)) for n, call in enumerate(calls)]
    for member in members:
        np.testing.assert_array_equal(member.result()[0].numpy(), parts[1])


def test_a_worker_moves_twice_the_tensor_at_most_and_the_client_none(network):
    with HostCluster(network, 4) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        team, hosts = on_workers(ctx, cluster), [network.client, *map(cluster.host, cluster.numbers())]
        x = team.replicate(np.ones(4 * MIB, "uint8"))
        ctx.sync()
        before = np.array([host.traffic() for host in hosts])
        total = team.all_reduce(x)
        client, *workers = (np.array([host.traffic() for host in hosts]) - before) / (4 * MIB)
        assert all((part.numpy() == 4).all() for part in team.unpack(total))
    assert client.max() < 0.01
    assert 1.5 < np.min(workers) <= np.max(workers) < 2


@pytest.mark.parametrize(("victim", "size"), [(0, 10), (2, 10), (1, MIB // 8)])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_member_that_fails_once_all_have_met_fails_the_others_by_name(
    cluster, ctx, monkeypatch, fault, victim, size
):
    answer = ClientCollectives.answer_exchange
    met = threading.Barrier(3, lambda: getattr(cluster, fault)(victim))

    def answer_after_the_fault(collectives, question, asker):
        question.timeout = DEADLINE
        members = answer(collectives, question, asker)
        met.wait(DEADLINE)
        return members

    monkeypatch.setattr(ClientCollectives, "answer_exchange", answer_after_the_fault)
    # On a busy machine a healthy member may miss the short deadline too, and be named in its place.
    for timeout in [0] if fault == "kill" else [0.3, 2, 10]:
        with ThreadPoolExecutor(3) as pool:
            # The first merges a small tensor. It has longer, so that its own failure tells nobody the cause.
            limits = enumerate([2 * timeout, timeout, timeout])
            members = [pool.submit(reduce_on, ctx, cluster.device(n), size, limit) for n, limit in limits]
            errors = [members[number].exception(DEADLINE) for number in range(3) if number != victim]
            cluster.thaw(victim)
        if named := all(cluster.task(victim) in str(error) for error in errors):
            break
    assert named, errors
    assert set(map(type, errors)) == {rr.UnavailableError if fault == "kill" else rr.DeadlineExceededError}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_member_that_never_comes_is_named(cluster, ctx, fault):
    getattr(cluster, fault)(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(reduce_on, ctx, cluster.device(1), 10, 0)
        connection = ctx._membership._tasks[cluster.task(1)].connection
        eventually(lambda: connection.unanswered or connection.lost)
        with pytest.raises(rr.DeadlineExceededError, match=f"nothing from {cluster.task(1)}$"):
            reduce_on(ctx, cluster.device(0), 10, 0.1)
        cluster.kill(1)


def test_a_partition_between_two_members_is_named_and_spoils_no_later_collective(network, patiently):
    with HostCluster(network, 3) as cluster, rr.Context(gpus=0, timeout=0.5) as ctx:
        ctx.set_cluster(cluster, timeout=DEADLINE)
        team = on_workers(ctx, cluster)
        old, new = (patiently(partial(team.replicate, np.full(MIB // 8, value))) for value in (100, 1))
        patiently(lambda: team.all_reduce(old))
        network.partition(cluster.host(1), cluster.host(2))
        with pytest.raises(rr.DeadlineExceededError, match=r"task:[12]"):
            team.all_reduce(old)
        network.heal()
        parts = patiently(lambda: [part.numpy() for part in team.unpack(team.all_reduce(new))])
        assert (np.array(parts) == 3).all()


def test_a_later_session_does_not_answer_for_the_offer_of_an_earlier_one():
    member = Contribution(full_name("/job:worker/replica:0/task:0/device:CPU:0"), 2, "", np.ones(1), True)
    earlier, later = Offers(), Offers()
    with earlier.of(member) as old, later.of(member) as new:
        assert later.answer(ReadValue(new.number, 1, 0, 1)).array == 1
        with pytest.raises(rr.AbortedError, match="replaced"):
            later.answer(ReadValue(old.number, 1, 0, 1))


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_member_that_is_slow_to_read_is_awaited_until_it_gives_up(cluster, ctx, monkeypatch, gives_up):
    """The client's own device is the slow one. The merger has a long timeout, and asks after it anyway."""
    exchange, answer, checks = ClientCollectives.exchange, Offers.answer, threading.Semaphore(0)

    def counted(offers, question):
        answered = answer(offers, question)
        if isinstance(question, CheckOffer):
            checks.release()
        return answered

    def held_up(collectives, key, mine, timeout):
        members = exchange(collectives, key, mine, timeout)
        if not mine.remote:
            assert all(checks.acquire(timeout=DEADLINE) for _ in range(2))
            if gives_up:
                raise rr.AbortedError("on purpose")
        return members

    monkeypatch.setattr(ClientCollectives, "exchange", held_up)
    monkeypatch.setattr(Offers, "answer", counted)
    spec = cluster.spec()
    ctx.set_cluster(rr.ClusterSpec(spec.tasks, secret=spec.secret, client_job="worker", client_task=9))
    devices = cluster.device(0), cluster.device(1), "/job:worker/replica:0/task:9/device:CPU:0"
    with ThreadPoolExecutor(3) as pool:
        members = [pool.submit(reduce_on, ctx, device, 10, 0) for device in devices]
    if gives_up:
        with pytest.raises(rr.AbortedError, match=r"task:9.*gave up.*on purpose"):
            members[0].result()
    else:
        assert all((member.result()[0].numpy() == 3).all() for member in members)
