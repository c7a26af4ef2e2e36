"""Parallel devices: packing, and ops that each component runs alone."""

from functools import partial

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import awkward, matrix, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, f32, i32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.optional.parallel import ANONYMOUS, Parallel
from tensorproof_suite.runtime._support.threads import together
from tensorproof_suite.runtime._support.variables import Variable

# TensorFlow answers some mistakes of the caller's with INTERNAL.
MISUSE = (Code.INVALID_ARGUMENT, Code.INTERNAL)
NOT_OFFERED = (Code.UNIMPLEMENTED, Code.INVALID_ARGUMENT)


def check_variable(both, name):
    variable = both.variable(f32(20), f32(20), name=name)
    before = both.read(variable)
    both.execute("AssignAddVariableOp", [variable, both.pack(f32(3), f32(-2))], outputs=0)
    both.expect(both.read(variable), f32(23), f32(18))
    both.expect(before, f32(20), f32(20))
    return variable


PAR_01 = Clause(
    "PAR-01",
    """A variable on a parallel device is one variable on each component, updated with that component's part.
    Unpacking its handle gives those ordinary variables, and destroying it destroys them.""",
)


@PAR_01
@runs("DestroyResourceOp")
def test_variable(runtime):
    both = Parallel.over_cpus(runtime)
    variable = check_variable(both, "v")
    parts = [Variable(both.runtime, handle, FLOAT32) for handle in both.unpack(variable)]
    for part, value in zip(parts, (23, 18), strict=True):
        part.expect(f32(value))
    both.execute("DestroyResourceOp", [variable], outputs=0)
    for part in parts:
        part.expect_unassigned()


@PAR_01
def test_variable_on_accelerator(runtime):
    runtime = runtime.open(accelerators=1)
    check_variable(Parallel.over(runtime, [runtime.accelerator(), runtime.cpu()]), "v")


@Clause("PAR-02", "One device may be two components. Anonymous variables on them stay apart.")
def test_aliased_components(runtime):
    check_variable(Parallel.over(runtime, [runtime.cpu()] * 2), ANONYMOUS)


PAR_03 = Clause(
    "PAR-03",
    """A parallel tensor never loses a part silently: copying it off, downloading it or giving it to an op on
    a physical device is UNIMPLEMENTED or INVALID_ARGUMENT. A copy onto the device is refused likewise, or
    gives each component the value. Off a device with one component, a copy may give that component.""",
)


@PAR_03
@each("call", ["copy_to", "download", "op"])
def test_no_copy_off(runtime, call):
    both = Parallel.over_cpus(runtime)
    runtime, x = both.runtime, both.pack(f32(1), f32(2))
    with runtime.refusal(*NOT_OFFERED, if_accepted=Severity.CRITICAL):
        if call == "copy_to":
            x = runtime.copy_to(x, runtime.cpu())
        elif call == "op":
            x = runtime.run("Neg", [x], device=runtime.cpu())
        runtime.download(x)


@PAR_03
def test_copy_on(runtime):
    both = Parallel.over_cpus(runtime)
    x = both.runtime.upload(matrix())
    with both.runtime.may_refuse(*NOT_OFFERED):
        both.expect(both.runtime.copy_to(x, both.name), matrix(), matrix())


@PAR_03
def test_copy_off_single_component(runtime):
    x = Parallel.over(runtime, [runtime.cpu()]).pack(matrix())
    with runtime.may_refuse(*NOT_OFFERED):
        runtime.expect(runtime.copy_to(x, runtime.cpu()), matrix(), on=runtime.cpu())


@Clause(
    "PAR-04",
    """These are INVALID_ARGUMENT: packing or unpacking another number of parts than the device has
    components, packing one of the device's own tensors, and unpacking a plain one. The device goes on.""",
)
@each("mistake", ["pack_fewer", "pack_more", "unpack_fewer", "unpack_more", "pack_own", "unpack_plain"])
def test_wrong_packing(runtime, mistake):
    both = Parallel.over_cpus(runtime)
    runtime, plain, packed = both.runtime, both.runtime.upload(f32(1)), both.pack(f32(1), f32(2))
    arguments = {
        "pack_fewer": [[plain]],
        "pack_more": [[plain] * 3],
        "pack_own": [[packed] * 2],
        "unpack_fewer": [packed, 1],
        "unpack_more": [packed, 3],
        "unpack_plain": [plain, 2],
    }
    with runtime.refusal(Code.INVALID_ARGUMENT):
        runtime.optional(f"{mistake.partition('_')[0]}_parallel", both.name, *arguments[mistake])
    both.expect(both.run("Neg", packed), f32(-1), f32(-2))


PAR_05 = Clause(
    "PAR-05",
    """An op on a parallel device with a plain input is INVALID_ARGUMENT, or gives it to every component. An
    unplaced op with a parallel input is INVALID_ARGUMENT or INTERNAL, or runs on the parallel device.""",
)


@PAR_05
def test_plain_input(runtime):
    both = Parallel.over_cpus(runtime)
    x, plain = both.pack(f32(1), f32(2)), both.runtime.upload(f32(10))
    with both.runtime.may_refuse(Code.INVALID_ARGUMENT):
        both.expect(both.run("AddV2", x, plain), f32(11), f32(12))


@PAR_05
def test_unplaced_op(runtime):
    both = Parallel.over_cpus(runtime)
    x = both.pack(f32(1), f32(2))
    with both.runtime.may_refuse(*MISUSE):
        both.expect(both.runtime.run("Neg", [x]), f32(-1), f32(-2))


PAR_06 = Clause(
    "PAR-06",
    """The parts of a parallel tensor may differ in shape, and ops run on each. It is described with -1 for
    each size that differs; if the ranks do, describing it is UNIMPLEMENTED.""",
)


@PAR_06
@cases(
    "shapes, described",
    {"vectors": ([(2,), (3,)], (-1,)), "rows": ([(2, 3), (0, 3)], (-1, 3)), "ranks": ([(), (2,)], None)},
)
@runs("Size")
def test_differing_shapes(runtime, shapes, described):
    both, parts = Parallel.over_cpus(runtime), [sample(shape) for shape in shapes]
    packed = both.pack(*parts)
    negated = both.run("Neg", packed)
    both.expect(negated, *(np.asarray(-part) for part in parts))
    both.expect_sizes(packed, *(part.size for part in parts))
    for tensor in (packed, negated):
        if described is None:
            with both.runtime.failure(Code.UNIMPLEMENTED):
                both.runtime.describe(tensor)
        else:
            expect_equal(both.runtime.describe(tensor).shape, described)


@Clause("PAR-07", "Packing parts that differ in dtype is INVALID_ARGUMENT or INTERNAL.")
def test_differing_dtypes(runtime):
    both = Parallel.over_cpus(runtime)
    with both.runtime.refusal(*MISUSE):
        both.pack(f32(1), i32(1))


@Clause("PAR-08", "A parallel device may be a component of another. Each unpacking removes one level.")
@runs("Mul")
def test_nested_devices(runtime):
    runtime = runtime.open(cpus=3)
    inner = Parallel.over(runtime, [runtime.cpu(0), runtime.cpu(1)])
    outer = Parallel.over(runtime, [inner.name, runtime.cpu(2)], index=1)
    x, y = outer.pack(inner.pack(f32(1), f32(2)), f32(3)), outer.pack(inner.pack(f32(5), f32(7)), f32(11))
    nested, plain = outer.unpack(outer.run("Mul", x, y))
    inner.expect(nested, f32(5), f32(14))
    runtime.expect(plain, f32(33), on=runtime.cpu(2))


PAR_11 = Clause(
    "PAR-11",
    "An op that fails on any component fails with that component's code. The next op on the device works.",
)


@PAR_11
def test_unassigned_variable(runtime):
    both = Parallel.over_cpus(runtime)
    variable = both.variable(name="v")
    both.refuses("ReadVariableOp", [variable], {"dtype": FLOAT32}, codes=[Code.FAILED_PRECONDITION])
    both.execute("AssignVariableOp", [variable, both.pack(f32(1), f32(2))], outputs=0)
    both.expect(both.read(variable), f32(1), f32(2))


@PAR_11
@cases("divisors", {"first": (0, 1, 1), "middle": (1, 0, 1), "last": (1, 1, 0)})
def test_one_component_fails(runtime, divisors):
    three = Parallel.over_cpus(runtime, 3)
    x = three.pack(i32(2), i32(4), i32(6))
    three.refuses("FloorDiv", [x, three.pack(*map(i32, divisors))], codes=[Code.INVALID_ARGUMENT])
    three.expect(three.run("FloorDiv", x, three.replicate(i32(2))), i32(1), i32(2), i32(3))


PAR_17 = Clause(
    "PAR-17",
    """Unpacking gives back what was packed, in order and for any dtype, any number of times, and whichever of
    the handles have been released.""",
)


@PAR_17
@each_dtype(ALL)
@sampled
def test_round_trip(runtime, dtype):
    both, parts = Parallel.over_cpus(runtime), [awkward(dtype), awkward(dtype)[::-1]]
    both.expect(both.pack(*parts), *parts)


@PAR_17
@cases("count", {"one": 1, "two": 2, "five": 5})
def test_parts_outlive_handles(runtime, count):
    device = Parallel.over_cpus(runtime, count)
    runtime, values = device.runtime, [matrix() + index for index in range(count)]
    parts = [runtime.upload(part, home) for part, home in zip(values, device.components, strict=True)]
    packed = device.pack(*parts)
    runtime.release(*parts, *device.unpack(packed))
    parts = device.unpack(packed)
    runtime.release(packed)
    for part, expected in zip(parts, values, strict=True):
        runtime.expect(part, expected)


PAR_18 = Clause("PAR-18", "Every op runs on a parallel device, and gives each component its result.")


@PAR_18
@each("op", OPS)
@sampled
def test_op_on_parallel_device(runtime, op):
    both, call = Parallel.over_cpus(runtime), example(op)
    results = both.execute(op, call.map_inputs(both.replicate), call.attrs, outputs=len(call.outputs))
    for result, values in zip(results, call.outputs, strict=True):
        for part, device in zip(both.unpack(result), both.components, strict=True):
            both.runtime.expect(part, values, call.tolerance)
            expect_equal(both.runtime.describe(part).device, device)


@PAR_18
@runs("AddN", "Unpack")
def test_own_inputs_and_outputs(runtime):
    both = Parallel.over_cpus(runtime)
    x, y = both.pack(f32([1, 2]), f32([3, 4])), both.pack(f32([10, 20]), f32([30, 40]))

    first, second = both.execute("Unpack", [both.run("AddN", [x, y])], {"num": 2}, outputs=2)

    both.expect(first, f32(11), f32(33))
    both.expect(second, f32(22), f32(44))


PAR_19 = Clause(
    "PAR-19",
    """A parallel device is a custom device, with the same rules for its name. A component that does not exist
    is INVALID_ARGUMENT, when it is registered or at the first op.""",
)


@PAR_19
@each("name", ["partial", "parallel", "physical"])
def test_refused_name(runtime, name):
    both = Parallel.over_cpus(runtime)
    runtime = both.runtime
    names = {"partial": "/device:CUSTOM:1", "parallel": both.name, "physical": runtime.cpu(1)}
    with runtime.failure(Code.INVALID_ARGUMENT if name == "partial" else Code.ALREADY_EXISTS):
        runtime.optional("register_parallel_device", names[name], [runtime.cpu()])
    both.expect(both.run("Neg", both.pack(f32(1), f32(2))), f32(-1), f32(-2))


@PAR_19
def test_absent_component(runtime):
    x = runtime.upload(f32(1))
    with runtime.refusal(Code.INVALID_ARGUMENT):
        both = Parallel.over(runtime, [runtime.cpu(), runtime.cpu().replace("CPU:0", "CPU:7")])
        both.settle(both.run("Neg", both.pack(x, x)))


@Clause("PAR-20", "Threads may share a parallel device, and each gets its own results.")
def test_threads_share_device(runtime):
    both = Parallel.over_cpus(runtime)

    def negate(start):
        for value in range(start, start + 15):
            both.expect(both.run("Neg", both.pack(f32(value), f32(-value))), f32(-value), f32(value))

    together(both.runtime, *(partial(negate, start) for start in (100, 200, 300)))
