"""Work that a worker has not finished when its client gives up, moves on or closes."""

from functools import partial

import numpy as np

from tensorproof import Code, Severity, StatusError
from tensorproof.checks import expect
from tensorproof_suite.runtime._support.cases import ASYNC, cases, each, runs
from tensorproof_suite.runtime._support.dtypes import FLOAT32, f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.executors import Channel
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.optional.relay import FROM_WORKER, TO_WORKER
from tensorproof_suite.runtime._support.runtime import ANY_ERROR
from tensorproof_suite.runtime._support.threads import PATIENCE_SECONDS, Background, promptly
from tensorproof_suite.runtime.clusters._faults import join_for
from tensorproof_suite.runtime.clusters._remote import (
    barrier,
    clear,
    expect_working,
    fails,
)

DEADLINE = [Code.DEADLINE_EXCEEDED]


def refuses(call, codes=ANY_ERROR):
    try:
        call()
    except StatusError as error:
        if error.code not in codes:
            raise
        return True
    return False


@ClusterClause(
    "CLU-32",
    """An assignment that its worker never ran is not forgotten when an update replaces or removes that
    worker: the assignment, the update or the next barrier is an error. Those two then succeed.""",
)
@each("change", ["replaced", "removed"])
def test_assignment_lost_in_update(cluster, change):
    relay, runtime = cluster.relay(1), cluster.join()
    variable, one = cluster.variable(runtime, f32(0), W1), runtime.upload(f32(1), W1)
    variable.assign(one)
    barrier(runtime)
    cluster.freeze(1)
    before = relay.carried(TO_WORKER)
    assigning = Background(runtime, "the assignment", partial(variable.assign, one))
    sent = relay.await_total(TO_WORKER, before + 1, PATIENCE_SECONDS)
    expect(sent, expected="the assignment to go to the task's address", got="no byte")

    cluster.restart(1)
    update = partial(cluster.update, runtime, [0, 1, 2] if change == "replaced" else [0, 2])
    later = [partial(promptly, runtime, "update_cluster", update)]
    later.append(partial(promptly, runtime, "barrier", partial(barrier, runtime)))
    errors = [refuses(call) for call in (assigning.result, *later)]
    expect(
        any(errors),
        expected="the assignment, the update or the barrier to fail",
        got="no error from any",
        severity=Severity.CRITICAL,
    )
    for call in later:
        call()
    expect_working(runtime, W2)


@ClusterClause(
    "CLU-33",
    """A context with a timeout closes while a worker is in a call that would take minutes. It need not wait
    for a result that nothing can read.""",
    modes=[ASYNC],
)
def test_close_during_long_call(cluster):
    runtime, size, body = cluster.join(timeout=cluster.deadline), 2048, Body()
    x = product = body.parameter(FLOAT32, (size, size))
    for _ in range(2000):
        product = body.op("MatMul", product, x)
    name, identity = body.returning(product).add(runtime), runtime.upload(np.eye(size, dtype=FLOAT32), W1)
    barrier(runtime)
    runtime.run(name, [identity], device=W1)
    promptly(cluster.context(), "close", partial(refuses, runtime.close, DEADLINE))
    cluster.kill(1)


SND_11 = ClusterClause(
    "SND-11",
    """A Recv that is DEADLINE_EXCEEDED because a worker is frozen, or its answer is late, loses no value when
    the worker goes on. Unless its own output gives the value after all, the next Recv does.""",
)


def check_nothing_is_lost(cluster, ends, hinder, go_on):
    runtime = join_for(cluster, "frozen")
    channel, outputs = Channel.between(runtime, *ends), []
    for number in range(3):
        channel.send(i32(number))
    barrier(runtime)
    runtime.expect(channel.await_value(), i32(0))
    barrier(runtime)

    def receive():
        outputs.append(channel.recv())
        return outputs[0]

    hinder()
    fails(runtime, DEADLINE, receive)
    go_on()
    cluster.update(runtime)
    clear(runtime, DEADLINE)
    for number in 1, 2:
        late = outputs.pop() if outputs else None
        if late is None or refuses(partial(runtime.download, late)):
            late = promptly(runtime, "Recv", channel.await_value)
        runtime.expect(late, i32(number))


each_route = cases(
    "ends",
    {
        "within_worker": (W1, W1),
        "to_worker": (W2, W1),
        "from_worker": (W1, W2),
        "to_client": (W1, None),
        "from_client": (None, W1),
    },
)


@SND_11
@each_route
@runs("Recv", "Send")
def test_recv_on_frozen_worker(cluster, ends):
    check_nothing_is_lost(cluster, ends, partial(cluster.freeze, 1), partial(cluster.thaw, 1))


@SND_11
@each_route
@runs("Recv", "Send")
def test_answer_of_recv_is_late(cluster, ends):
    relay = cluster.relay(1)
    check_nothing_is_lost(cluster, ends, partial(relay.hold, FROM_WORKER), relay.resume)
