"""Telling whether a worker is alive, and taking up the one that replaces it."""

from functools import partial

from tensorproof import Code
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import each, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, W2, ClusterClause, task
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.runtime import INVALID
from tensorproof_suite.runtime._support.threads import promptly
from tensorproof_suite.runtime.clusters._faults import apply_fault, join_for
from tensorproof_suite.runtime.clusters._remote import (
    STALE,
    STALE_IN_WORDS,
    DeviceState,
    barrier,
    computed,
    each_address,
    each_isolation,
    expect_working,
    fails,
)

CLU_09 = ClusterClause(
    "CLU-09",
    """After a worker is replaced and the context updated, only its incarnation has changed. The others keep
    their tensors and variables, and exchange tensors with it. It has the functions, and a tensor of which the
    old worker had a mirror is usable on the new one.""",
)


@CLU_09
@each_address
def test_only_its_incarnation_changes(cluster, same_address):
    runtime = cluster.join()
    devices = [runtime.cpu(), W0, W1, W2]
    before = [runtime.optional("incarnation", name) for name in devices]
    cluster.restart(1, same_address)
    cluster.update(runtime)
    after = [runtime.optional("incarnation", name) for name in devices]
    changed = [name for name, old, new in zip(devices, before, after, strict=True) if old != new]
    expect_equal(changed, [W1], call="the devices whose incarnation has changed")


@CLU_09
@each_address
def test_work_goes_on_after_replacements(cluster, same_address):
    runtime = cluster.join()
    kept, square = DeviceState(cluster, runtime, W2, 1), Body.binary("MatMul").add(runtime)
    inputs = [runtime.upload(matrix()), computed(runtime, matrix(), W2)]
    for replaced in False, True, True:
        if replaced:
            barrier(runtime)
            cluster.restart(1, same_address)
            cluster.update(runtime)
        for x in inputs:
            product = runtime.run(square, [x], device=W1)
            runtime.check("Neg", [product], -matrix_squared(), device=W2, on=W2)
    kept.expect_intact()


CLU_10 = ClusterClause(
    "CLU-10",
    f"""To read, use, copy, assign or destroy through a handle from a worker's earlier incarnation is
    {STALE_IN_WORDS}. Neither that nor its release touches what the new worker holds, a variable of the same
    name included.""",
)


@CLU_10
@each_address
@each_isolation
@runs("DestroyResourceOp")
def test_stale_handles(cluster, isolated, same_address):
    runtime = cluster.join(isolate_session_state=isolated)
    local, old = DeviceState(cluster, runtime, runtime.cpu(), 3), DeviceState(cluster, runtime, W1, 1)
    cluster.restart(1, same_address)
    cluster.update(runtime)
    new = DeviceState(cluster, runtime, W1, 2)
    old.expect_stale(STALE)
    fails(runtime, STALE, lambda: old.variable.update("DestroyResourceOp"))
    old.release()
    local.variable.update("DestroyResourceOp")
    barrier(runtime)
    new.expect_intact()


@ClusterClause(
    "CLU-23",
    """Old handles are errors too for a client that has not updated since a worker was restarted at its
    address, whatever another client has put there. After its own update, that client's new ops work.""",
)
def test_restart_unnoticed(cluster):
    runtime = cluster.join()
    old = DeviceState(cluster, runtime, W1, 1)
    cluster.restart(1, same_address=True)
    new = DeviceState(cluster, cluster.join(), W1, 2)
    old.expect_stale()
    cluster.update(runtime)
    old.release()
    expect_working(runtime, W1)
    new.expect_intact()


CLU_13A = ClusterClause(
    "CLU-13a",
    """check_alive is true of a running worker, false of one that has ended, and true again once it has been
    replaced and the context updated. A task outside the cluster is INVALID_ARGUMENT.""",
)


def alive(runtime):
    return [
        promptly(runtime, "check_alive", partial(runtime.optional, "check_alive", task(n))) for n in range(3)
    ]


@CLU_13A
@each("fault", ["killed", "stopped"])
def test_check_alive(cluster, fault):
    runtime = cluster.join()
    expect_equal(alive(runtime), [True, True, True])
    apply_fault(cluster, fault)
    expect_equal(alive(runtime), [True, False, True])
    cluster.restart(1)
    cluster.update(runtime)
    expect_equal(alive(runtime), [True, True, True])


@CLU_13A
def test_check_alive_outside_cluster(cluster):
    runtime = cluster.join([0, 1])
    for name in task(2), task(7), "/job:other/replica:0/task:0":
        with runtime.failure(*INVALID):
            runtime.optional("check_alive", name)


@ClusterClause("CLU-13b", "check_alive of a frozen worker is false, or DEADLINE_EXCEEDED, by the deadline.")
def test_check_alive_of_frozen_worker(cluster):
    runtime = join_for(cluster, "frozen")
    cluster.freeze(1)
    with runtime.may_refuse(Code.DEADLINE_EXCEEDED):
        answer = promptly(runtime, "check_alive", partial(runtime.optional, "check_alive", task(1)))
        expect(not answer, expected="False", got=answer)
