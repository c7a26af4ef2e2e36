"""Workers that are killed, stopped or frozen under a client."""

from functools import partial

from tensorproof import Severity
from tensorproof_suite.runtime._support.cases import each, runs
from tensorproof_suite.runtime._support.data import matrix
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.executors import Channel
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.threads import promptly
from tensorproof_suite.runtime.clusters._faults import (
    WorkerFault,
    apply_fault,
    codes_of,
    each_moment,
    join_for,
)
from tensorproof_suite.runtime.clusters._remote import (
    UNREACHABLE,
    DeviceState,
    barrier,
    computed,
    each_address,
    each_isolation,
    expect_absent,
    expect_named,
    expect_working,
    fails,
)


def check_fault_and_replacement(cluster, fault, moment, isolated, same_address):
    worker_fault = WorkerFault(cluster, fault, moment, isolated=isolated)
    runtime, unaffected = worker_fault.runtime, cluster.join(isolate_session_state=isolated)
    lost, kept = DeviceState(cluster, runtime, W1, 1), DeviceState(cluster, runtime, W2, 2)

    worker_fault.cause()
    kept.expect_intact()
    kept.variable.update("AssignAddVariableOp", computed(runtime, f32(5), W0))
    kept.variable.expect(f32(7))
    expect_working(runtime, runtime.cpu())
    expect_working(unaffected, W2)

    cluster.restart(1, same_address)
    cluster.update(runtime)
    barrier(runtime)
    expect_absent(cluster.look_up(runtime, W1))
    new = DeviceState(cluster, runtime, W1, 3)
    lost.expect_stale()
    lost.release()
    new.expect_intact()
    runtime.check("Neg", [kept.variable.read()], f32(-7), device=W1, on=W1)

    cluster.update(unaffected)
    for on, value in (W1, 3), (W2, 7):
        if isolated:
            expect_absent(cluster.look_up(unaffected, on))
        else:
            cluster.look_up(unaffected, on).expect(f32(value))


AT_ANY_MOMENT = "while it is idle, in the middle of an op, or in the middle of a large upload or download"
AFTERWARDS = """Once a barrier has cleared that, the client and the other workers carry on with all that they
    held. After a restart at either address and an update, the task is empty and works, its old handles are
    errors, and another client sees the variables just if both are shared."""


@ClusterClause(
    "CLU-24",
    f"A worker that is killed {AT_ANY_MOMENT} is UNAVAILABLE, with no deadline to wait out. {AFTERWARDS}",
)
@each_address
@each_isolation
@each_moment
def test_killed(cluster, moment, isolated, same_address):
    check_fault_and_replacement(cluster, "killed", moment, isolated, same_address)


@ClusterClause(
    "CLU-25",
    f"""A worker that is stopped cleanly {AT_ANY_MOMENT} is UNAVAILABLE, with no deadline to wait out; work
    that it had begun may be CANCELLED or ABORTED instead. {AFTERWARDS}""",
)
@each_address
@each_isolation
@each_moment
def test_stopped(cluster, moment, isolated, same_address):
    check_fault_and_replacement(cluster, "stopped", moment, isolated, same_address)


@ClusterClause(
    "CLU-26",
    f"In a context with a timeout, a worker that freezes {AT_ANY_MOMENT} is DEADLINE_EXCEEDED. {AFTERWARDS}",
)
@each_address
@each_isolation
@each_moment
def test_frozen(cluster, moment, isolated, same_address):
    check_fault_and_replacement(cluster, "frozen", moment, isolated, same_address)


@ClusterClause("CLU-27a", "The error that a worker's end causes names its task.")
@each_moment
@each("fault", ["killed", "stopped"])
def test_ended_task_is_named(cluster, fault, moment):
    expect_named(WorkerFault(cluster, fault, moment).cause(), 1)


@ClusterClause("CLU-27b", "The error that a frozen worker causes names its task.")
@each_moment
def test_frozen_task_is_named(cluster, moment):
    expect_named(WorkerFault(cluster, "frozen", moment).cause(), 1)


@ClusterClause(
    "CLU-28",
    """When a worker goes on after it has missed a deadline, an update makes it usable, with the tensors and
    variables that it had. A late answer is not taken for that of a later call.""",
)
@each_moment
def test_thawed(cluster, moment):
    worker_fault = WorkerFault(cluster, "frozen", moment, isolated=True)
    kept = DeviceState(cluster, worker_fault.runtime, W1, 1)
    worker_fault.cause()
    cluster.thaw(1)
    cluster.update(worker_fault.runtime)
    kept.expect_intact()
    expect_working(worker_fault.runtime, W1)
    barrier(worker_fault.runtime)


def check_dependent(cluster, fault, work, codes):
    runtime = join_for(cluster, fault)
    x, body = computed(runtime, matrix(), W1), Body()
    body.returning(body.op("Neg", body.op("Neg", body.parameter(shape=(2, 2)), device=W1), device=W2))
    actions = {
        "copy": partial(runtime.copy_to, x, W2),
        "input": partial(runtime.run, "Neg", [x], device=W2),
        "function": lambda: runtime.run(body.add(runtime), [matrix()], device=W2),
        "recv": Channel.between(runtime, W1, W2).recv,
    }
    barrier(runtime)
    apply_fault(cluster, fault)
    fails(runtime, codes, actions[work])
    expect_working(runtime, W2)


each_work = each("work", ["copy", "input", "function", "recv"])
DEPENDENT = "A copy, op, function or Recv on a healthy worker that needs something from"


@ClusterClause("CLU-29a", f"{DEPENDENT} a killed one is UNAVAILABLE, and the healthy one carries on.")
@each_work
@runs(lambda case: ["Recv"] if case["work"] == "recv" else [])
def test_work_that_needs_killed_worker(cluster, work):
    check_dependent(cluster, "killed", work, codes_of("killed"))


@ClusterClause("CLU-29b", f"{DEPENDENT} a frozen one is DEADLINE_EXCEEDED, and the healthy one carries on.")
@each_work
@runs(lambda case: ["Recv"] if case["work"] == "recv" else [])
def test_work_that_needs_frozen_worker(cluster, work):
    check_dependent(cluster, "frozen", work, codes_of("frozen"))


def check_abandoning(cluster, fault, way):
    runtime = join_for(cluster, fault)
    lost, kept = DeviceState(cluster, runtime, W1, 1), DeviceState(cluster, runtime, W2, 2)
    apply_fault(cluster, fault)
    promptly(runtime, "release", lost.release)
    if way == "update":
        promptly(runtime, "update_cluster", partial(cluster.update, runtime, [0, 2]))
        kept.expect_intact()
        barrier(runtime)
    else:
        with runtime.may_refuse(*UNREACHABLE):
            promptly(runtime, "execute", partial(computed, runtime, matrix(), W1))
        runtime.close()
    cluster.look_up(cluster.join([2]), W2).expect(f32(2))


each_way = each("way", ["update", "close"])
ABANDONING = "its handles can be released, an update can remove it, and the context can be closed"


@ClusterClause("CLU-30a", f"While a worker is dead, {ABANDONING}.")
@each_way
def test_killed_worker_is_abandoned(cluster, way):
    check_abandoning(cluster, "killed", way)


@ClusterClause("CLU-30b", f"While a worker is frozen, {ABANDONING}, if it has a timeout.")
@each_way
def test_frozen_worker_is_abandoned(cluster, way):
    check_abandoning(cluster, "frozen", way)


def check_lost_change(cluster, fault, change):
    runtime = join_for(cluster, fault)
    variable, one = cluster.variable(runtime, f32(0), W1), runtime.upload(f32(1), W1)
    barrier(runtime)
    apply_fault(cluster, fault)

    def upload():
        runtime.upload(f32(1), W1)

    fails(
        runtime,
        codes_of(fault),
        upload if change == "upload" else partial(variable.assign, one),
        # The loss of an upload would still show when it is read.
        if_accepted=Severity.MAJOR if change == "upload" else Severity.CRITICAL,
    )


each_change = each("change", ["assign", "upload"])
NEVER_SILENT = "An assignment or an upload is never lost in silence: by the next barrier, one to a"


@ClusterClause("CLU-31a", f"{NEVER_SILENT} killed worker is UNAVAILABLE.")
@each_change
def test_change_on_killed_worker(cluster, change):
    check_lost_change(cluster, "killed", change)


@ClusterClause("CLU-31b", f"{NEVER_SILENT} frozen worker is DEADLINE_EXCEEDED.")
@each_change
def test_change_on_frozen_worker(cluster, change):
    check_lost_change(cluster, "frozen", change)
