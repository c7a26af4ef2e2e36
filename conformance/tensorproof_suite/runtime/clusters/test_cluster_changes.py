"""Setting a cluster, updating it, and leaving it."""

from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import cases, each
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause, device, task
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.runtime import ANY_ERROR, INVALID
from tensorproof_suite.runtime._support.variables import Variable
from tensorproof_suite.runtime.clusters._remote import (
    DeviceState,
    barrier,
    computed,
    each_isolation,
    expect_tasks,
    expect_workers,
    expect_working,
    fails,
)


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


each_renaming = cases(
    "names", {"renamed_first": [("abc", 0), ("def", 2)], "localhost_first": [("localhost", 0), ("def", 0)]}
)


@ClusterClause(
    "CLU-07a",
    """set_cluster renames the client's devices, each time. A variable made afterwards has the new name, and
    every older handle can be released.""",
)
@each_renaming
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
        expect_working(runtime, W1)
    runtime.release(x, *(variable.handle for variable in variables))
    barrier(runtime)


@ClusterClause(
    "CLU-07d",
    """A local tensor stays usable through each set_cluster, on a worker and on the renamed client. An output
    there is backed by the device under its new name.""",
)
@each_renaming
def test_local_tensor_outlives_renaming(cluster, names):
    runtime = cluster.context()
    x = runtime.upload(matrix())
    for job, number in names:
        barrier(runtime)
        cluster.set(runtime, [1], client_job=job, client_task=number)
        for place in W1, f"/job:{job}/replica:0/task:{number}/device:CPU:0":
            runtime.check("MatMul", [x, x], matrix_squared(), device=place, on=place)
    runtime.release(x)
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
    with runtime.may_refuse(*ANY_ERROR):
        expect_equal(runtime.describe(variable.handle).shape, ())
        runtime.expect(variable.read(), f32(3))
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-07c",
    """After a second set_cluster, a tensor on a worker from the first gives its own values or an error, and
    can be released. A shared variable is found again by name.""",
)
def test_remote_handles_of_earlier_session(cluster):
    runtime = cluster.join()
    old = DeviceState(cluster, runtime, W1, 1)
    cluster.set(runtime)
    new = DeviceState(cluster, runtime, W1, 2, "new")
    with runtime.may_refuse(*ANY_ERROR):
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
    kept, names = [DeviceState(cluster, runtime, on, 1) for on in (runtime.cpu(), W1)], runtime.devices()
    pending = computed(runtime, matrix(), W1)
    cluster.update(runtime)
    expect_equal(sorted(runtime.devices()), sorted(names))
    runtime.expect(pending, matrix(), on=W1)
    for each_one in kept:
        each_one.expect_intact()
    expect_working(runtime, W1, W2)


CLU_12 = ClusterClause(
    "CLU-12",
    """An update without a task unlists it: copies and ops aimed there are INVALID_ARGUMENT, its handles are
    errors that can be released, and the other tasks keep what they have. Adding it back restores it.""",
)


@CLU_12
@each_isolation
def test_task_is_removed_and_added_back(cluster, isolated):
    runtime = cluster.join(isolate_session_state=isolated)
    lost, kept = DeviceState(cluster, runtime, W1, 1), DeviceState(cluster, runtime, W2, 2)
    cluster.update(runtime, [0, 2])
    expect_workers(runtime, 0, 2)
    expect_unknown(runtime, W1)
    fails(runtime, ANY_ERROR, lambda: lost.tensors[0])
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
    kept, square = DeviceState(cluster, runtime, W1, 1), Body.binary("MatMul").add(runtime)
    x, number = computed(runtime, matrix(), W1), cluster.add()
    cluster.update(runtime, [1, number])
    expect_workers(runtime, 1, number)
    product = runtime.run(square, [x], device=device(number))
    runtime.check("Neg", [product], -matrix_squared(), device=W1, on=W1)
    kept.expect_intact()


@ClusterClause(
    "CLU-16",
    """After leave_cluster only local devices are listed, and they work. Handles on the workers can be
    released, and the context can join again.""",
)
def test_leaving(cluster):
    runtime = cluster.join()
    x, remote = runtime.upload(matrix()), DeviceState(cluster, runtime, W1, 1)
    runtime.optional("leave_cluster")
    expect_workers(runtime)
    expect_unknown(runtime, W1)
    remote.release()
    runtime.check("MatMul", [x, x], matrix_squared(), on=runtime.cpu())
    cluster.set(runtime)
    runtime.check("MatMul", [x, x], matrix_squared(), device=W1, on=W1)
