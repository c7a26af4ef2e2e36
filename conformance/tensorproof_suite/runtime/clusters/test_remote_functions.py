"""Functions that run on workers, or span several."""

from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import ASYNC, cases, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import INT32, RESOURCE, f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.runtime import INVALID
from tensorproof_suite.runtime.clusters._remote import barrier, computed, expect_working, fails

each_caller = cases("called_on", {"unplaced": None, "on_worker": W1})


@ClusterClause(
    "FUN-04",
    """A function's nodes run on the tasks that they name, with or without a replica: it reads a variable on
    one worker, doubles the value on another, and returns it by way of the client.""",
)
@each_route
def test_function_spans_tasks(cluster, route):
    runtime, body = cluster.join(), Body()
    variable = cluster.variable(runtime, f32(2), W2)
    value = body.read(body.variable(), device="/job:worker/task:2/device:CPU:0")
    double = body.op("AddV2", value, value, device="/job:worker/task:1/device:CPU:0")
    body.returning(body.op("Identity", double, device="/job:localhost/task:0/device:CPU:0"))
    runtime.check(body.add(runtime, route), [variable.handle], f32(4))


def pack_variables(cluster, runtime):
    devices = [W1, W2, runtime.cpu()]
    variables = [cluster.variable(runtime, f32(10**index), on) for index, on in enumerate(devices)]
    barrier(runtime)
    return variables, runtime.obtain("pack_handles", [variable.handle for variable in variables])


@ClusterClause(
    "FUN-05",
    """Variables on the client and on workers pack into one scalar handle. Its device and backing device are
    one, of type COMPOSITE, on the client's task.""",
)
def test_packed_across_tasks(cluster):
    runtime = cluster.join()
    info = runtime.describe(pack_variables(cluster, runtime)[1])
    expect_equal((info.dtype, info.shape, info.backing_device), (RESOURCE, (), info.device))
    prefix = "/job:localhost/replica:0/task:0/device:COMPOSITE:"
    expect(info.device.startswith(prefix), expected=f"a device that begins {prefix}", got=info.device)


FUN_06 = ClusterClause(
    "FUN-06",
    """On each task a function's nodes get that task's component of a packed argument, wherever the call is
    placed.""",
)


@FUN_06
@each_caller
@runs("AddN")
def test_each_task_reads_its_component(cluster, called_on):
    runtime, body = cluster.join(), Body()
    packed, handle = pack_variables(cluster, runtime)[1], body.variable()
    reads = [body.read(handle, device=on) for on in (runtime.cpu(), W1, W2)]
    name = body.returning(*reads, body.op("AddN", reads)).add(runtime)
    runtime.check(name, [packed], [f32(100), f32(1), f32(10), f32(111)], device=called_on)


@FUN_06
def test_task_updates_its_component(cluster):
    runtime, body = cluster.join(), Body()
    variables, packed = pack_variables(cluster, runtime)
    body.node("AssignAddVariableOp", [body.variable(), body.const(f32(5))], device=W2, count=0)
    runtime.execute(body.add(runtime), [packed], outputs=0)
    barrier(runtime)
    for variable, value in zip(variables, [1, 15, 100], strict=True):
        variable.expect(f32(value))


def add_product(runtime, pinned=None):
    body = Body()
    inputs = [body.parameter(shape=(2, 2)) for _ in range(2)]
    return body.returning(body.op("MatMul", *inputs, device=pinned)).add(runtime)


FUN_07 = ClusterClause(
    "FUN-07",
    """A function takes arguments from the client and from any worker, wherever it is called. The output of a
    node that is pinned to a worker is backed by that worker.""",
)


@FUN_07
@cases("pinned", {"free": None, "pinned": W2})
@each_caller
def test_arguments_from_several_tasks(cluster, called_on, pinned):
    runtime = cluster.join()
    inputs = [runtime.upload(matrix()), computed(runtime, matrix().T, W2)]
    (product,) = runtime.check(add_product(runtime, pinned), inputs, matrix() @ matrix().T, device=called_on)
    if pinned:
        expect_equal(runtime.describe(product).backing_device, pinned)


@ClusterClause(
    "FUN-08",
    "A function waits for a remote argument that is queued behind 50 other copies, in a packed handle too.",
    modes=[ASYNC],
)
@cases("packed", {"plain": False, "packed": True})
@each_caller
def test_function_waits_for_remote_argument(cluster, called_on, packed):
    runtime = cluster.join()
    name, x, other = add_product(runtime, W2 if packed else None), *map(runtime.upload, (matrix(), -matrix()))
    for _ in range(50):
        runtime.copy_to(other, W2)
    late = runtime.copy_to(x, W2)
    argument = runtime.obtain("pack_handles", [late]) if packed else late
    runtime.expect(runtime.run(name, [x, argument], device=called_on), matrix_squared())


FUN_30 = ClusterClause(
    "FUN-30",
    """A function that is called on a worker runs there as it would locally: with its effects in order, with
    the functions that it calls, and with its errors. If it is removed and another takes its name, the worker
    runs the new one.""",
)


@FUN_30
@each_route
def test_effects_on_worker(cluster, route):
    runtime, body = cluster.join(), Body()
    variable, handle = cluster.variable(runtime, f32(1), W1), body.variable()
    before = body.read(handle)
    body.effect("AssignAddVariableOp", handle, body.parameter())
    name = body.returning(before, body.read(handle)).add(runtime, route)
    for start in 1, 11:
        runtime.check(name, [variable.handle, f32(10)], [f32(start), f32(start + 10)], device=W1, on=W1)
    variable.expect(f32(21))


@FUN_30
def test_nested_call_on_worker(cluster):
    runtime, outer = cluster.join(), Body("outer")
    inner = Body.binary("MatMul", "inner").add(runtime)
    outer.returning(outer.op("Neg", outer.op(inner, outer.parameter(shape=(2, 2)))))
    runtime.check(outer.add(runtime), [matrix()], -matrix_squared(), device=W1, on=W1)


@FUN_30
def test_error_in_function_on_worker(cluster):
    runtime = cluster.join()
    name = Body.binary("FloorDiv", dtype=INT32, shape=()).add(runtime)
    fails(runtime, INVALID, lambda: runtime.run(name, [i32(0)], device=W1))
    runtime.check(name, [i32(5)], i32(1), device=W1)
    expect_working(runtime, W1)


@FUN_30
def test_function_is_redefined_on_worker(cluster):
    runtime = cluster.join()
    runtime.check(Body.binary("MatMul").add(runtime), [matrix()], matrix_squared(), device=W1)
    barrier(runtime)
    runtime.optional("remove_function", "f")
    runtime.check(Body.binary("AddV2").add(runtime), [matrix()], 2 * matrix(), device=W1)
