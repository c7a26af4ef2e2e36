"""What a Recv, or a call with one, takes when it raises."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._core.names import full_name
from reference_runtime._resources.collectives import Collectives, Contribution


@pytest.fixture
def ctx():
    with rr.Context(cpus=2, gpus=0, timeout=0.05) as context:
        yield context


def test_a_recv_with_no_room_for_its_value_takes_nothing(channel):
    with rr.Context(gpus=0, simulated_accelerators=1, accelerator_memory=1000) as ctx:
        gate = channel(ctx)
        gate.send(np.ones(1000))
        with pytest.raises(rr.ResourceExhaustedError):
            gate.receive(ctx.devices()[1])
        assert gate.receive().shape == (1000,)


@pytest.mark.parametrize("traced", [False, True])
def test_a_parallel_recv_that_one_component_misses_takes_nothing(ctx, channel, traced):
    both, gate = ctx.parallel_device(["CPU:0", "CPU:1"]), channel(ctx)
    function, zero = ctx.function(lambda x: x + gate.receive(both.name)), both.replicate(0.0)
    call = (lambda: function(zero)) if traced else (lambda: gate.receive(both.name))
    gate.send(1.0)
    with pytest.raises(rr.DeadlineExceededError):
        call()
    gate.send(2.0)
    ctx._state.timeout = 60  # the components take turns, and one may be slow to wake
    assert sorted(map(float, both.unpack(call()))) == [1, 2]
    assert ctx._state.rendezvous.values() == []


@pytest.mark.parametrize("nested", [False, True])
def test_a_function_gives_back_only_what_has_had_no_effect(ctx, channel, nested):
    gate, total = channel(ctx), ctx.variable(0.0)
    receive = ctx.function(gate.receive) if nested else gate.receive

    @ctx.function
    def step():
        total.assign_add(receive())
        return receive() + receive() + receive()

    for value in 1.0, 2.0, 3.0:
        gate.send(value)
    with pytest.raises(rr.DeadlineExceededError):
        step()
    assert [float(total), float(gate.receive()), float(gate.receive())] == [1, 2, 3]


def test_a_function_whose_collective_times_out_gives_back(ctx, channel):
    gate = channel(ctx)
    attrs = {"group_key": 1, "instance_key": 1, "group_size": 2, "merge_op": "Add", "final_op": "Id"}
    gate.send(1.0)
    with pytest.raises(rr.DeadlineExceededError, match="members"):
        ctx.function(lambda: ctx.execute("CollectiveReduce", [gate.receive()], attrs)[0])()
    assert float(gate.receive()) == 1


def test_a_function_that_is_cancelled_after_its_recv_gives_back(ctx, channel, monkeypatch):
    gate, manager, rendezvous = channel(ctx), rr.CancellationManager(), ctx._state.rendezvous
    gate.send(1.0)
    peek = rendezvous.peek
    monkeypatch.setattr(rendezvous, "peek", lambda *how: (peek(*how), manager.cancel())[0])
    with manager.scope(), pytest.raises(rr.CancelledError):
        ctx.function(lambda: -gate.receive())()
    assert float(gate.receive()) == 1


def test_a_function_that_fails_on_a_value_does_not_meet_it_again(ctx, channel):
    gate = channel(ctx)
    divide = ctx.function(lambda: 6 // gate.receive().astype("int32"))
    for value in 0.0, 2.0:
        gate.send(value)
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        divide()
    assert int(divide()) == 3


def test_the_contribution_of_a_cancelled_member_is_gone_before_its_thread_wakes(monkeypatch):
    collectives, manager, waiting = Collectives(), rr.CancellationManager(), threading.Event()
    wait_until = collectives._monitor.wait_until
    monkeypatch.setattr(collectives._monitor, "wait_until", lambda *how: (waiting.set(), wait_until(*how)))

    def exchange(index, timeout):
        share = Contribution(full_name(f"/job:a/replica:0/task:0/device:CPU:{index}"), 2, "", np.array(index))
        return collectives.exchange((1, 1), share, timeout)

    def abandoned():
        with manager.scope():
            exchange(0, 60)

    with ThreadPoolExecutor() as pool:
        member = pool.submit(abandoned)
        assert waiting.wait(60)
        with collectives._monitor.lock:
            manager.cancel()
            with pytest.raises(rr.DeadlineExceededError):
                exchange(1, 0.01)
        assert isinstance(member.exception(60), rr.CancelledError)
    assert collectives._instances == {}
