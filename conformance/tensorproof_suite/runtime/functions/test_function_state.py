"""Functions that change state, fail, or span devices."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import EVERY_MODE, Clause, cases, each, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import BOOL, INT32, RESOURCE, f32, i32
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.variables import Variable

FUN_22 = Clause(
    "FUN-22",
    """Every node that changes state runs, on every call and in the order given, whether or not an output
    depends on it. A read sees the updates before it and none after it, through whichever handle.""",
    modes=EVERY_MODE,
)


@FUN_22
@each("through", ["one_parameter", "two_parameters"])
@each_route
@runs("AssignSubVariableOp")
def test_updates_keep_their_order(runtime, route, through):
    body = Body()
    written, other, x = body.variable(), body.variable(), body.parameter()
    read = written if through == "one_parameter" else other
    reads = [body.read(read)]
    for op in ("AssignAddVariableOp", "AssignAddVariableOp", "AssignVariableOp", "AssignSubVariableOp"):
        body.effect(op, written, x)
        reads.append(body.read(read))
    body.effect("AssignVariableOp", written, reads[2])
    name = body.returning(*reads).add(runtime, route)
    variable = Variable.holding(runtime, f32(1))
    arguments = [variable.handle, Variable.named(runtime).handle, f32(10)]
    for start in (1, 21):
        runtime.check(name, arguments, [f32(value) for value in (start, start + 10, start + 20, 10, 0)])
    variable.expect(f32(41))


@FUN_22
@each("depth", ["direct", "nested"])
@each_route
def test_function_without_outputs_runs(runtime, route, depth):
    body = Body()
    body.effect("AssignAddVariableOp", body.variable(), body.const(f32(1)))
    name = body.add(runtime, route)
    if depth == "nested":
        outer = Body("outer")
        outer.effect(name, outer.variable())
        name = outer.add(runtime, route)
    first, second = Variable.holding(runtime, f32(0), "first"), Variable.holding(runtime, f32(10), "second")
    for variable in (first, second, first):
        variable.update(name)
    first.expect(f32(2))
    second.expect(f32(11))


@Clause("FUN-33", "A function reads a variable whole, though that has had another shape at an earlier call.")
@each_route
@runs("Size")
def test_variable_changes_shape_between_calls(runtime, route):
    body = Body()
    value = body.read(body.variable())
    name = body.returning(body.op("Neg", value), body.op("Size", value)).add(runtime, route)
    variable = Variable.named(runtime, shape=None)
    for values in (f32([1, 2]), f32([3, 4, 5]), matrix(), f32([6])):
        variable.assign(values)
        runtime.check(name, [variable.handle], [-values, i32(values.size)])


FUN_23 = Clause(
    "FUN-23",
    """A node that fails makes the call fail with its code, even an Assert that no output depends on. Updates
    after it do not happen, and the next call works.""",
)


@FUN_23
@each_route
@runs("Assert")
def test_failed_assert(runtime, route):
    body = Body()
    handle, holds, x = body.variable(), body.parameter(BOOL), body.parameter()
    body.effect("Assert", holds, [x])
    body.effect("AssignAddVariableOp", handle, x)
    name = body.returning(body.op("Neg", x)).add(runtime, route)
    variable = Variable.holding(runtime, f32(1))
    runtime.refuses(name, [variable.handle, np.array(False), f32(10)], if_accepted=Severity.MAJOR)
    runtime.check(name, [variable.handle, np.array(True), f32(2)], f32(-2))
    variable.expect(f32(3))


@FUN_23
@each_route
def test_code_of_failed_node(runtime, route):
    body = Body()
    body.returning(body.op("FloorDiv", body.read(body.variable(), INT32), body.parameter(INT32)))
    name = body.add(runtime, route)
    variable = Variable.named(runtime, dtype=INT32)
    runtime.refuses(name, [variable.handle, i32(2)], codes=[Code.FAILED_PRECONDITION])
    variable.assign(i32(7))
    runtime.refuses(name, [variable.handle, i32(0)])
    runtime.check(name, [variable.handle, i32(2)], i32(3))


FUN_24 = Clause(
    "FUN-24",
    """A node runs on the device that it names, or else on the call's, and a result is backed by the device of
    its node. Values travel between the nodes' devices. A node on an absent device is INVALID_ARGUMENT.""",
)


def expect_backed(runtime, tensor, values, device):
    runtime.expect(tensor, values)
    expect_equal(runtime.describe(tensor).backing_device, device)


@FUN_24
@each("kind", ["cpu", "accelerator"])
@each_route
@runs("Sub")
def test_nodes_on_several_devices(runtime, route, kind):
    runtime = runtime.open(cpus=2, accelerators=int(kind == "accelerator"))
    near, far = runtime.cpu(1), runtime.accelerator() if kind == "accelerator" else runtime.cpu(0)
    body = Body()
    x = body.parameter(shape=(2, 2))
    square = body.op("MatMul", x, x, device=far)
    total = body.op("AddV2", square, x, device=near)
    name = body.returning(square, total, body.op("Sub", total, square, device=far)).add(runtime, route)
    expected = [(matrix_squared(), far), (matrix_squared() + matrix(), near), (matrix(), far)]
    for result, (values, device) in zip(runtime.execute(name, [matrix()], outputs=3), expected, strict=True):
        expect_backed(runtime, result, values, device)


@FUN_24
@each_route
def test_unplaced_nodes_follow_call(runtime, route):
    runtime = runtime.open(cpus=2)
    name = Body.binary("MatMul").add(runtime, route)
    for device in (runtime.cpu(1), runtime.cpu(0), runtime.cpu(1)):
        x = runtime.upload(matrix(), device)
        expect_backed(runtime, runtime.run(name, [x], device=device), matrix_squared(), device)


@FUN_24
@each_route
def test_nested_call_on_its_device(runtime, route):
    runtime, outer = runtime.open(cpus=2), Body("outer")
    inner = Body.binary("MatMul", "inner").add(runtime, route)
    outer.returning(outer.op(inner, outer.parameter(shape=(2, 2)), device=runtime.cpu(1)))

    square = runtime.run(outer.add(runtime, route), [matrix()], device=runtime.cpu(0))

    expect_backed(runtime, square, matrix_squared(), runtime.cpu(1))


@FUN_24
@each_route
def test_variable_on_other_device(runtime, route):
    runtime, body = runtime.open(cpus=3), Body()
    value = body.read(body.variable())
    doubled = body.op("AddV2", value, value, device="/task:0/device:CPU:1")
    name = body.returning(body.op("Neg", doubled, device="/device:CPU:0")).add(runtime, route)
    handle = Variable.holding(runtime, f32(2), device=runtime.cpu(2)).handle
    expect_backed(runtime, runtime.run(name, [handle]), f32(-4), runtime.cpu(0))


@FUN_24
@each_route
def test_node_on_absent_device(runtime, route):
    body, x = Body(), runtime.upload(f32(1))
    body.returning(body.op("Neg", body.parameter(), device="/job:nope/device:CPU:0"))
    with runtime.refusal(Code.INVALID_ARGUMENT):
        runtime.settle(runtime.execute(body.add(runtime, route), [x]))


def pack_variables(runtime, values_by_cpu):
    variables = [
        Variable.holding(runtime, f32(value), device=runtime.cpu(index))
        for index, value in values_by_cpu.items()
    ]
    runtime.settle()
    return variables, runtime.obtain("pack_handles", [variable.handle for variable in variables])


FUN_14 = Clause(
    "FUN-14",
    """A packed handle has the dtype and shape of its components. Its device and backing device are one, of
    type COMPOSITE, which is the same for the same list of devices and differs for another.""",
)


@FUN_14
def test_packed_variables(runtime):
    runtime = runtime.open(cpus=2)
    info = runtime.describe(pack_variables(runtime, {0: 1, 1: 2})[1])
    expect_equal((info.dtype, info.shape, info.backing_device), (RESOURCE, (), info.device))
    expect("/device:COMPOSITE:" in info.device, expected="a device of type COMPOSITE", got=info.device)


@FUN_14
def test_composite_devices(runtime):
    runtime = runtime.open(cpus=3)

    def composite(*indices):
        parts = [runtime.upload(matrix(), runtime.cpu(index)) for index in indices]
        info = runtime.describe(runtime.obtain("pack_handles", parts))
        expect_equal((info.dtype, info.shape), (matrix().dtype, (2, 2)))
        return info.device

    first, other = composite(0, 1), composite(0, 2)
    expect_equal(composite(0, 1), first)
    expect(other != first, expected=f"a device other than {first}", got=other)


FUN_25 = Clause(
    "FUN-25",
    """In a function, a node gets the component of a packed argument that is on its own device, wherever the
    call is placed and though the components have been released.""",
)


@FUN_25
@cases("requested", {"unplaced": None, "placed": "/device:CPU:1"})
@runs("AddN")
def test_each_node_reads_its_component(runtime, requested):
    runtime, body = runtime.open(cpus=3), Body()
    variables, packed = pack_variables(runtime, {1: 10, 2: 100, 0: 1})
    runtime.release(*(variable.handle for variable in variables))
    handle = body.variable()
    reads = [body.read(handle, device=runtime.cpu(index)) for index in range(3)]
    name = body.returning(*reads, body.op("AddN", reads)).add(runtime)
    runtime.check(name, [packed], [f32(1), f32(10), f32(100), f32(111)], device=requested)


@FUN_25
def test_node_updates_its_component(runtime):
    runtime, body = runtime.open(cpus=2), Body()
    (first, second), packed = pack_variables(runtime, {0: 1, 1: 10})
    body.node("AssignAddVariableOp", [body.variable(), body.const(f32(5))], device=runtime.cpu(1), count=0)
    runtime.check(body.add(runtime), [packed], [])
    first.expect(f32(1))
    second.expect(f32(15))
