"""Setting a cluster, updating it, and leaving it."""

from functools import partial

from tensorproof import Code
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import cases, each
from tensorproof_suite.runtime._support.cluster import W0, W1, W2, ClusterClause, device, task
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.functions import Body
from tensorproof_suite.runtime._support.modes import SYNC
from tensorproof_suite.runtime._support.remote import (
    STALE,
    UNREACHABLE,
    Belongings,
    barrier,
    computed,
    each_isolation,
    expect_named,
    expect_tasks,
    expect_workers,
    expect_working,
    fails,
)
from tensorproof_suite.runtime._support.runtime import INVALID
from tensorproof_suite.runtime._support.threads import promptly
from tensorproof_suite.runtime._support.variables import Variable

each_change = each("change", ["set", "update"])


def expect_unknown(runtime, name):
    x = runtime.upload(matrix())
    fails(runtime, INVALID, lambda: runtime.copy_to(x, name))
    fails(runtime, INVALID, lambda: runtime.run("Neg", [x], device=name))


def check_renaming(cluster, change):
    runtime, renamed = cluster.join(), cluster.definition(job="other")
    expect_working(runtime, W1)
    change(runtime, job="other")
    expect_tasks(runtime, "/job:localhost/replica:0/task:0", *map(renamed.task, renamed.tasks))
    expect_unknown(runtime, W1)
    expect_working(runtime, renamed.device(1), renamed.device(2))


RENAMING = """may give the same workers another job's name. The new names work, and a copy or an op aimed at
    an old one is INVALID_ARGUMENT."""


@ClusterClause("CLU-06a", f"A second set_cluster {RENAMING}")
def test_set_renames_job(cluster):
    check_renaming(cluster, cluster.set)


@ClusterClause("CLU-06b", f"An update {RENAMING}")
def test_update_renames_job(cluster):
    check_renaming(cluster, cluster.update)


@ClusterClause(
    "CLU-07a",
    """set_cluster renames the client's devices, each time. A variable made afterwards has the new name, local
    tensors stay usable, and every older handle can be released.""",
)
@cases(
    "names", {"renamed_first": [("abc", 0), ("def", 2)], "localhost_first": [("localhost", 0), ("def", 0)]}
)
def test_client_is_renamed(cluster, names):
    runtime = cluster.context()
    x, variables = runtime.upload(matrix()), [Variable.holding(runtime, f32(0))]
    for job, number in names:
        barrier(runtime)
        cluster.set(runtime, [1], client_job=job, client_task=number)
        own = f"/job:{job}/replica:0/task:{number}"
        expect_tasks(runtime, own, task(1))
        variables.append(cluster.variable(runtime, f32(5), f"{own}/device:CPU:0", job))
        expect_equal(runtime.describe(variables[-1].handle).device, f"{own}/device:CPU:0")
        variables[-1].expect(f32(5))
        for place in W1, f"{own}/device:CPU:0":
            runtime.check("MatMul", [x, x], matrix_squared(), device=place, on=place)
    runtime.release(x, *(variable.handle for variable in variables))
    barrier(runtime)


@ClusterClause(
    "CLU-07b",
    "A local variable from before set_cluster is described, and read: it gives its value or an error.",
)
@each("job", ["localhost", "client"])
def test_variable_from_before_joining(cluster, job):
    runtime = cluster.context()
    variable = Variable.holding(runtime, f32(3))
    barrier(runtime)
    cluster.set(runtime, client_job=job)
    with runtime.may_refuse(*STALE):
        expect_equal(runtime.describe(variable.handle).shape, ())
        variable.expect(f32(3))
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-07c",
    """After a second set_cluster, a tensor on a worker from the first gives its own values or an error, and
    can be released. A shared variable is found again by name.""",
)
def test_remote_handles_of_earlier_session(cluster):
    runtime = cluster.join()
    old = Belongings(cluster, runtime, W1, 1)
    cluster.set(runtime)
    new = Belongings(cluster, runtime, W1, 2, "new")
    with runtime.may_refuse(*STALE):
        old.expect_intact()
    old.release()
    new.expect_intact()
    cluster.look_up(runtime, W1).expect(f32(1))


@ClusterClause(
    "CLU-08", "An update with the same definition changes nothing, though ops are still on their way."
)
@each_isolation
def test_update_without_change(cluster, isolated):
    runtime = cluster.join(isolate_session_state=isolated)
    kept, names = [Belongings(cluster, runtime, on, 1) for on in (runtime.cpu(), W1)], runtime.devices()
    pending = computed(runtime, matrix(), W1)
    cluster.update(runtime)
    expect_equal(sorted(runtime.devices()), sorted(names))
    runtime.expect(pending, matrix(), on=W1)
    for each_one in kept:
        each_one.expect_intact()
    expect_working(runtime, W1, W2)


CLU_11 = ClusterClause(
    "CLU-11",
    """An update with a task that cannot be reached is UNAVAILABLE or DEADLINE_EXCEEDED. The next update with
    a sound definition repairs the context, and what was on the other tasks is still there.""",
)


@CLU_11
@cases("absent", {"added": 3, "moved": 1})
@each_isolation
def test_failed_update_is_undone(cluster, isolated, absent):
    runtime = cluster.join(isolate_session_state=isolated)
    kept = [Belongings(cluster, runtime, on, 1) for on in (runtime.cpu(), W2)]
    for _ in range(2):
        with runtime.failure(*UNREACHABLE):
            others = {absent: cluster.dead_end(listening=False)}
            promptly(runtime, "update_cluster", partial(cluster.update, runtime, others=others))
    cluster.update(runtime)
    expect_workers(runtime, 0, 1, 2)
    expect_working(runtime, W0, W1, W2)
    for each_one in kept:
        each_one.expect_intact()


@CLU_11
@each("repair", ["restart", "removal"])
def test_update_with_dead_worker_is_repaired(cluster, repair):
    runtime = cluster.join()
    kept = Belongings(cluster, runtime, W2, 1)
    cluster.kill(1)
    # Nothing in the definition has changed, so a backend need not notice.
    with runtime.may_refuse(*UNREACHABLE):
        promptly(runtime, "update_cluster", partial(cluster.update, runtime))
    tasks = [0, 1, 2] if repair == "restart" else [0, 2]
    if repair == "restart":
        cluster.restart(1, same_address=True)
    cluster.update(runtime, tasks)
    expect_workers(runtime, *tasks)
    expect_working(runtime, *map(device, tasks))
    kept.expect_intact()
    barrier(runtime)


CLU_12 = ClusterClause(
    "CLU-12",
    """An update without a task unlists it: copies and ops aimed there are INVALID_ARGUMENT, its handles are
    errors that can be released, and the other tasks keep what they have. Adding it back restores it.""",
)


@CLU_12
@each_isolation
def test_task_is_removed_and_added_back(cluster, isolated):
    runtime = cluster.join(isolate_session_state=isolated)
    lost, kept = Belongings(cluster, runtime, W1, 1), Belongings(cluster, runtime, W2, 2)
    cluster.update(runtime, [0, 2])
    expect_workers(runtime, 0, 2)
    expect_unknown(runtime, W1)
    fails(runtime, [*STALE, Code.INTERNAL], lambda: lost.tensors[0])
    lost.release()
    kept.expect_intact()
    cluster.update(runtime)
    expect_workers(runtime, 0, 1, 2)
    runtime.check("Neg", [kept.variable.read()], f32(-2), device=W1, on=W1)
    barrier(runtime)


CLU_22 = ClusterClause(
    "CLU-22",
    """An update adds a worker that has just started. It has the functions that were added before, takes
    tensors from the others and gives them its own, and they keep what they have.""",
)


@CLU_22
@each_isolation
def test_worker_is_added(cluster, isolated):
    runtime = cluster.join([1], isolate_session_state=isolated)
    kept, square = Belongings(cluster, runtime, W1, 1), Body.binary("MatMul").add(runtime)
    x, number = computed(runtime, matrix(), W1), cluster.add()
    cluster.update(runtime, [1, number])
    expect_workers(runtime, 1, number)
    product = runtime.run(square, [x], device=device(number))
    runtime.check("Neg", [product], -matrix_squared(), device=W1, on=W1)
    kept.expect_intact()


@ClusterClause(
    "CLU-14a",
    """set_cluster with a task whose address refuses connections is UNAVAILABLE or DEADLINE_EXCEEDED, and may
    be called again.""",
)
def test_failed_set_is_repeated(cluster):
    runtime = cluster.context()
    x = runtime.upload(matrix())
    with runtime.failure(*UNREACHABLE):
        others = {1: cluster.dead_end(listening=False)}
        promptly(runtime, "set_cluster", partial(cluster.set, runtime, others=others))
    cluster.set(runtime)
    expect_workers(runtime, 0, 1, 2)
    runtime.check("MatMul", [x, x], matrix_squared(), device=W1, on=W1)


def change_in_vain(cluster, runtime, change, address, timeout):
    """Only the one task is named, so that no healthy one can miss a short deadline."""
    definition = cluster.definition([], {3: address})
    with runtime.failure(*UNREACHABLE) as caught:
        promptly(runtime, change, partial(runtime.optional, f"{change}_cluster", definition, timeout))
    return caught


@ClusterClause(
    "CLU-14b",
    """The timeout of set_cluster and update_cluster, or else the context's, ends the call when a task takes
    the connection and never answers. The next call, with a sound definition, works.""",
)
@each("limit", ["call", "context"])
@each_change
def test_timeout_bounds_change(cluster, change, limit):
    runtime = cluster.context(timeout=cluster.deadline if limit == "context" else None)
    if change == "update":
        cluster.set(runtime)
    timeout = cluster.deadline if limit == "call" else None
    change_in_vain(cluster, runtime, change, cluster.dead_end(listening=True), timeout)
    getattr(cluster, change)(runtime)
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-14c",
    "The error of set_cluster or update_cluster names the task that it could not reach.",
    modes=[SYNC],
)
@cases("listening", {"refusing": False, "silent": True})
@each_change
def test_unreachable_task_is_named(cluster, change, listening):
    runtime = cluster.join() if change == "update" else cluster.context()
    address, timeout = cluster.dead_end(listening=listening), cluster.deadline if listening else None
    expect_named(change_in_vain(cluster, runtime, change, address, timeout), 3)


@ClusterClause("CLU-15", "Before any set_cluster, update_cluster and check_alive are INVALID_ARGUMENT.")
@each("call", ["update_cluster", "check_alive"])
def test_no_cluster_yet(cluster, call):
    runtime, arguments = (
        cluster.context(),
        [task(1)] if call == "check_alive" else [cluster.definition(), None],
    )
    with runtime.failure(*INVALID):
        runtime.optional(call, *arguments)
    cluster.set(runtime)
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-16",
    """After leave_cluster only local devices are listed, and they work. Handles on the workers can be
    released, and the context can join again.""",
)
def test_leaving(cluster):
    runtime = cluster.join()
    x, remote = runtime.upload(matrix()), Belongings(cluster, runtime, W1, 1)
    runtime.optional("leave_cluster")
    expect_workers(runtime)
    expect_unknown(runtime, W1)
    remote.release()
    runtime.check("MatMul", [x, x], matrix_squared(), on=runtime.cpu())
    cluster.set(runtime)
    runtime.check("MatMul", [x, x], matrix_squared(), device=W1, on=W1)
