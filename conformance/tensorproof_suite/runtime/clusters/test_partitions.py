"""A network that fails while the workers are well. The faults are those of a relay in front of worker 1."""

from functools import partial

from tensorproof import Code, Severity
from tensorproof.checks import expect
from tensorproof_suite.runtime._support.cases import cases
from tensorproof_suite.runtime._support.data import matrix
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.relay import FROM_WORKER, TO_WORKER
from tensorproof_suite.runtime._support.threads import Background, promptly
from tensorproof_suite.runtime.clusters._remote import (
    UNREACHABLE,
    Attempt,
    DeviceState,
    barrier,
    clear,
    computed,
    eventually,
    expect_absent,
    expect_working,
    fails,
)


def counter_at_one(cluster, runtime):
    """A shared variable on worker 1, and a call that adds one to it, as it has once."""
    counter = cluster.variable(runtime, f32(0), W1, "counter")
    add = partial(counter.update, "AssignAddVariableOp", computed(runtime, f32(1), W1))
    add()
    barrier(runtime)
    return add


def expect_count(cluster, runtime, *allowed):
    count = float(runtime.download(cluster.look_up(runtime, W1, "counter").read()))
    expected = f"a count of {' or '.join(map(str, allowed))}"
    expect(count in allowed, expected=expected, got=count, severity=Severity.CRITICAL)


@ClusterClause(
    "CLU-34",
    """In a context with a timeout, an assignment across a partition, in one direction or in both, is
    UNAVAILABLE or DEADLINE_EXCEEDED, and the other workers carry on. When the partition has ended, an update
    makes the task usable. Its shared variables have every earlier assignment, and that one at most once.""",
)
@cases("ways", {"to_worker": [TO_WORKER], "from_worker": [FROM_WORKER], "both": [TO_WORKER, FROM_WORKER]})
def test_partition(cluster, ways):
    relay, runtime = cluster.relay(1), cluster.join(timeout=cluster.deadline)
    add = counter_at_one(cluster, runtime)
    for way in ways:
        relay.hold(way)
    fails(runtime, UNREACHABLE, add, if_accepted=Severity.CRITICAL)
    expect_working(runtime, W2)
    relay.resume()
    cluster.update(runtime)
    expect_count(cluster, runtime, 1, 2)
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-35",
    """If a connection breaks after an assignment has run and before its answer has come, the call succeeds or
    is UNAVAILABLE. Either way, the assignment does not run again.""",
)
def test_answer_is_lost(cluster):
    witness = cluster.join()
    relay, runtime = cluster.relay(1), cluster.join()
    attempt = Attempt(runtime, counter_at_one(cluster, runtime))
    relay.hold(FROM_WORKER)
    call = Background(runtime, "the assignment", attempt.perform)
    eventually(partial(expect_count, cluster, witness, 2))
    relay.cut()
    with runtime.may_refuse(Code.UNAVAILABLE):
        call.result()
    clear(runtime, [Code.UNAVAILABLE])
    cluster.update(runtime)
    expect_count(cluster, runtime, 2)


@ClusterClause(
    "CLU-36",
    """In a context with a timeout, a copy between two workers that cannot reach each other has the right
    values, or is UNAVAILABLE or DEADLINE_EXCEEDED. Its target carries on. When the partition has ended and
    the context is updated, a copy works.""",
)
def test_partition_between_workers(cluster):
    relay, runtime = cluster.relay(1), cluster.join(timeout=cluster.deadline)
    x = computed(runtime, matrix(), W1)
    barrier(runtime)
    relay.silence_new()  # the client has its connection, and worker 2 has needed none
    with runtime.may_refuse(*UNREACHABLE):
        promptly(runtime, "copy_to", lambda: expect_copy(runtime, x))
    clear(runtime, UNREACHABLE)
    expect_working(runtime, W2)
    relay.resume()
    cluster.update(runtime)
    expect_copy(runtime, computed(runtime, matrix(), W1))


def expect_copy(runtime, x):
    copy = runtime.copy_to(x, W2)
    barrier(runtime)
    runtime.expect(copy, matrix(), on=W2)


@ClusterClause(
    "CLU-37",
    """A worker that vanishes without closing its connections is UNAVAILABLE or DEADLINE_EXCEEDED in a context
    with a timeout. An update then takes up a new worker at the same address, though those stay silent.""",
)
def test_vanished(cluster):
    cluster.relay(1)
    runtime = cluster.join(timeout=cluster.deadline)
    lost, kept = DeviceState(cluster, runtime, W1, 1), DeviceState(cluster, runtime, W2, 2)
    cluster.restart_unseen(1)
    fails(runtime, UNREACHABLE, lost.variable.read)
    promptly(runtime, "update_cluster", partial(cluster.update, runtime))
    expect_absent(cluster.look_up(runtime, W1))
    expect_working(runtime, W1)
    kept.expect_intact()
