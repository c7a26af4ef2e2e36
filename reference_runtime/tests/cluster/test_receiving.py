"""A Recv that raised took nothing, wherever its two ends are."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Copied, Drop, Sent
from test_support.waiting import eventually

ROUTES = {"within": (0, 0), "to": (1, 0), "from": (0, 1), "to client": (0, None), "from client": (None, 0)}


@pytest.fixture(params=ROUTES)
def ends(request, cluster, ctx):
    return [
        ctx.devices()[0] if number is None else cluster.device(number) for number in ROUTES[request.param]
    ]


@pytest.fixture
def receive(ctx, ends, route):
    """1, 2 and 3 have been sent."""
    for value in 1, 2, 3:
        ctx.execute("Send", [value], route(ctx, *ends), ends[0])
    return lambda on=ends[1]: ctx.execute("Recv", [], route(ctx, *ends, "int64"), on)[0]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("ends", ["within", "to", "to client", "from client"], indirect=True)
def test_a_recv_that_timed_out_on_a_frozen_worker(cluster, ctx, ends, receive, hurried, traced):
    zero, function = ctx.tensor(0, ends[1]), ctx.function(lambda x: x + receive())
    call = (lambda: function(zero)) if traced else receive
    assert call().numpy() == 1
    cluster.freeze(0)
    for _ in range(2):
        with hurried(ctx, cluster.task(0)), pytest.raises(rr.DeadlineExceededError, match=cluster.task(0)):
            call()
    cluster.thaw(0)
    assert [call().numpy() for _ in range(2)] == [2, 3]


def test_a_recv_that_is_interrupted_as_its_answer_comes_leaves_the_value_to_any_device(
    cluster, receive, monkeypatch
):
    def wait(connection, call, expected, wait=Connection.wait):
        assert isinstance(wait(connection, call, expected), Sent | Copied)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "wait", wait)
        with pytest.raises(KeyboardInterrupt):
            receive()
    assert [receive(on).numpy() for on in (cluster.device(1), "CPU:0", cluster.device(0))] == [1, 2, 3]


@pytest.mark.parametrize("ends", ["to", "from client"], indirect=True)
def test_a_receiver_that_is_replaced_takes_nothing_along(cluster, ctx, receive, monkeypatch):
    def wait(connection, call, expected, wait=Connection.wait):
        wait(connection, call, expected)
        raise rr.UnavailableError("the answer was lost with the connection")

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "wait", wait)
        with pytest.raises(rr.UnavailableError):
            receive()
    cluster.replace(0)
    ctx.update_cluster(cluster)
    assert receive().numpy() == 1


def test_a_value_that_is_not_dropped_yet_is_not_received_again(receive, monkeypatch):
    def ask(connection, question, ask=Connection.ask, **options):
        return connection._new_call() if isinstance(question, Drop) else ask(connection, question, **options)

    monkeypatch.setattr(Connection, "ask", ask)
    assert [receive().numpy() for _ in range(3)] == [1, 2, 3]


def test_threads_receive_each_value_once_and_the_sender_frees_it(cluster, ctx, ends, route):
    def receive(number):
        return int(ctx.execute("Recv", [], route(ctx, *ends, "int64"), ends[1])[0])

    with ThreadPoolExecutor(4) as pool:
        received = pool.map(receive, range(60), timeout=120)
        for value in range(60):
            ctx.execute("Send", [value], route(ctx, *ends), ends[0])
        assert sorted(received) == list(range(60))
    ctx.sync()
    eventually(lambda: cluster.status(0).held_bytes == cluster.status(1).held_bytes == 0)
    assert ctx._state.rendezvous._local.values() == []


def test_a_function_that_times_out_on_one_sender_gives_back_the_others_value(cluster, ctx, route, hurried):
    here, total = ctx.devices()[0], ctx.variable(0)
    senders = [cluster.device(1), cluster.device(0)]

    @ctx.function
    def gather():
        first, second = (ctx.execute("Recv", [], route(ctx, at, here, "int64"), here)[0] for at in senders)
        total.assign_add(first * second)

    for value in 2, 3:
        for at in senders:
            ctx.execute("Send", [value], route(ctx, at, here), at)
    cluster.freeze(0)
    with hurried(ctx, cluster.task(0)), pytest.raises(rr.DeadlineExceededError):
        gather()
    cluster.thaw(0)
    assert [(gather(), int(total))[1] for _ in range(2)] == [4, 13]
