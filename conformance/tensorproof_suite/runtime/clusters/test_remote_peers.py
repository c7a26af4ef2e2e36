"""Tasks that work with each other: Send and Recv, parallel devices and collectives."""

from dataclasses import replace
from functools import partial

import numpy as np

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import cases, each, runs
from tensorproof_suite.runtime._support.data import matrix, sample
from tensorproof_suite.runtime._support.dtypes import BOOL, f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.executors import Channel, in_background
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.optional.parallel import Parallel, collective, reduction
from tensorproof_suite.runtime._support.runtime import INVALID
from tensorproof_suite.runtime._support.threads import promptly
from tensorproof_suite.runtime.clusters._faults import apply_fault, codes_of, join_for
from tensorproof_suite.runtime.clusters._remote import barrier, each_isolation, expect_working, fails

SND_05 = ClusterClause(
    "SND-05",
    """Send and Recv pair up across tasks, given the sender's listed incarnation. Values arrive on the
    receiver's device in the order sent, and a Recv that comes first waits.""",
)
each_pair = cases("ends", {"between_workers": (W1, W2), "to_client": (W1, None), "from_client": (None, W2)})


def expect_delivery(channel, values):
    tensor = promptly(channel.runtime, "Recv", partial(channel.await_value, values.dtype))
    channel.runtime.expect(tensor, values, on=channel.receiver)


@SND_05
@each_pair
@runs("Recv", "Send")
def test_values_cross_tasks(cluster, ends):
    channel, sent = Channel.between(cluster.join(), *ends), [f32(1), matrix(), sample((100, 300))]
    for values in sent:
        channel.send(values)
    for values in sent:
        expect_delivery(channel, values)


@SND_05
@each_pair
@runs("Recv", "Send")
def test_recv_waits_for_other_task(cluster, ends):
    runtime = cluster.join()
    channel = Channel.between(runtime, *ends)
    waiting = in_background(runtime, "Recv", channel.await_value)
    waiting.expect_waiting()
    promptly(runtime, "Send", partial(channel.send, i32(2)))
    runtime.expect(waiting.result(), i32(2))


@ClusterClause(
    "SND-09",
    """A Recv from another task that gives an earlier incarnation of the sender is ABORTED. With the present
    one it gets what the new worker has sent, and nothing from the old.""",
)
@runs("Recv", "Send")
def test_recv_from_replaced_sender(cluster):
    runtime = cluster.join()
    stale = Channel.between(runtime, W1, W2)
    stale.send(i32(1))
    barrier(runtime)
    cluster.restart(1, same_address=True)
    cluster.update(runtime)
    fresh = replace(stale, incarnation=Channel.between(runtime, W1).incarnation)
    fresh.send(i32(2))
    fails(runtime, [Code.ABORTED], stale.recv)
    expect_delivery(fresh, i32(2))


@ClusterClause("SND-10", "What one client sends between workers is never received by another.")
@each_isolation
@runs("Recv", "Send")
def test_clients_share_no_values(cluster, isolated):
    mine, theirs = (Channel.between(cluster.join(isolate_session_state=isolated), W1, W2) for _ in range(2))
    theirs.send(i32(1))
    barrier(theirs.runtime)
    mine.send(i32(2))
    expect_delivery(mine, i32(2))
    expect_delivery(theirs, i32(1))


PAR_16 = ClusterClause(
    "PAR-16",
    """A parallel device over remote tasks keeps each part on its own task: ops give the right parts round
    after round, and a variable has a value on each.""",
)


@PAR_16
@runs("Mul")
def test_rounds_over_workers(cluster):
    both = Parallel.over(cluster.join(), [W1, W2])
    x = both.pack(f32(3), f32(-2))
    for _ in range(100):
        both.expect(both.run("Mul", x, x), f32(9), f32(4))


@PAR_16
def test_variable_over_workers(cluster):
    runtime = cluster.join()
    both = Parallel.over(runtime, [W1, W2])
    variable = both.variable(f32(20), f32(30), name=cluster.unique("var"))
    both.execute("AssignAddVariableOp", [variable, both.pack(f32(3), f32(-2))], outputs=0)
    both.expect(both.read(variable), f32(23), f32(28))


PAR_26 = ClusterClause(
    "PAR-26",
    """Collectives work on a parallel device over remote tasks, with the client among them or not: reduce,
    round after round and inside a function, and gather. Another client's, with the same keys, are apart.""",
)
each_membership = each("members", ["workers", "with_client"])


def over(cluster, members):
    runtime = cluster.join()
    return Parallel.over(runtime, [W1, W2] if members == "workers" else [runtime.cpu(), W2])


@PAR_26
@each_membership
@runs("CollectiveReduce")
def test_reduce_over_tasks(cluster, members):
    both = over(cluster, members)
    for turn in range(5):
        x = both.pack(turn * matrix(), matrix().T)
        both.check("CollectiveReduce", [x], [turn * matrix() + matrix().T] * 2, reduction(instance=turn))


@PAR_26
@each_membership
@runs("CollectiveGather")
def test_gather_over_tasks(cluster, members):
    both, parts = over(cluster, members), [sample((2, 3), seed=seed) for seed in range(2)]
    both.check("CollectiveGather", [both.pack(*parts)], [np.vstack(parts)] * 2, collective(shape=(2, 3)))


@PAR_26
@runs("CollectiveReduce", "Sub")
def test_collective_in_function_over_tasks(cluster):
    both, body = over(cluster, "workers"), Body()
    x = body.parameter()
    body.returning(body.op("Sub", body.op("CollectiveReduce", x, **reduction("Mul")), x))
    both.check(body.add(both.runtime), [both.pack(f32(7), f32(9))], [f32(56), f32(54)])


@PAR_26
@runs("CollectiveReduce")
def test_collectives_of_two_clients(cluster):
    def reduce(runtime, on, value, total):
        x = runtime.upload(f32(value), on)
        check = partial(runtime.check, "CollectiveReduce", [x], f32(total), reduction(), device=on)
        return in_background(runtime, "CollectiveReduce", check)

    first, second = cluster.join(), cluster.join()
    members = [reduce(first, W1, 1, 3), reduce(second, W2, 20, 30)]
    members[0].expect_waiting()
    for member in *members, reduce(first, W2, 2, 3), reduce(second, W1, 10, 30):
        member.result()


@ClusterClause(
    "PAR-27",
    """If the part on one worker fails before a collective, the other stops waiting for it, and the call has
    that part's error. Other ops work afterwards.""",
)
@runs("Assert", "CollectiveReduce")
def test_remote_failure_cancels_peer(cluster):
    both, body = over(cluster, "workers"), Body()
    condition, value = body.parameter(BOOL), body.parameter()
    body.effect("Assert", condition, [value])
    name = body.returning(body.op("CollectiveReduce", value, **reduction())).add(both.runtime)
    x, holds = both.pack(f32(1), f32(2)), both.pack(np.array(True), np.array(False))
    fails(both.runtime, INVALID, lambda: both.unpack(both.run(name, holds, x))[0])
    both.expect(both.run("Neg", x), f32(-1), f32(-2))


def check_lost_member(cluster, fault):
    runtime = join_for(cluster, fault)
    both = Parallel.over(runtime, [W1, W2])
    x = both.pack(f32(1), f32(2))
    barrier(runtime)
    apply_fault(cluster, fault)
    fails(runtime, codes_of(fault), lambda: both.unpack(both.run("CollectiveReduce", x, **reduction()))[1])
    expect_working(runtime, W2)
    cluster.restart(1)
    cluster.update(runtime)
    again = Parallel.over(runtime, [W1, W2], index=1)
    again.expect(again.run("Neg", again.pack(f32(1), f32(2))), f32(-1), f32(-2))


RECOVERY = "The other member carries on, and after a replacement a new parallel device over both works."


@ClusterClause("PAR-28a", f"A collective with a member on a killed worker is UNAVAILABLE. {RECOVERY}")
@runs("CollectiveReduce")
def test_collective_with_killed_member(cluster):
    check_lost_member(cluster, "killed")


@ClusterClause("PAR-28b", f"A collective with a member on a frozen worker is DEADLINE_EXCEEDED. {RECOVERY}")
@runs("CollectiveReduce")
def test_collective_with_frozen_member(cluster):
    check_lost_member(cluster, "frozen")
