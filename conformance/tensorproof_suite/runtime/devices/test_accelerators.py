"""Devices with memory of their own. Each clause that needs a real GPU has a twin for any accelerator."""

from itertools import pairwise

import numpy as np

from tensorproof import Code, Placement, Unsupported
from tensorproof.checks import Mismatch, expect, expect_equal
from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.data import (
    LAYOUTS,
    awkward,
    matrix,
    matrix_squared,
    mixed_sample,
    sample,
)
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, f32, i32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, Variable

SHAPE_OPS = ("Shape", "Size", "Rank")


@Clause(
    "DEV-08",
    """A context has at least the accelerators that it was asked for. They are listed among its devices, and
    are no CPUs. One of type GPU is a real GPU: the backend does not decline a context that asks for one.""",
)
@cases("count", {"one": 1, "two": 2})
def test_accelerators_are_listed(runtime, count):
    context = runtime.open(accelerators=count)
    names = {context.accelerator(index) for index in range(count)}
    listed = {name for name in context.devices() if "/device:CPU:" not in name}
    expect(len(names) == count and names <= listed, expected=f"{count} of {sorted(listed)}", got=names)
    if gpus := sum("/device:GPU:" in name for name in names):
        try:
            runtime.open(gpus=gpus).start()
        except Unsupported as error:
            raise Mismatch(expected=f"a context with {gpus} GPU(s), as listed", got=repr(error)) from error


def check_chain_of_copies(runtime, values, count):
    tensor, stops = runtime.upload(values), [runtime.accelerator(index) for index in range(count)]
    for previous, device in pairwise([runtime.cpu(), *stops, runtime.cpu()]):
        copy = runtime.copy_to(tensor, device)
        runtime.expect(tensor, values, on=previous)
        runtime.release(tensor)
        tensor = copy
    runtime.expect(tensor, values, on=runtime.cpu())


@Clause("HND-05", "A tensor keeps its values from the CPU to one GPU, to a second, and back.")
def test_copy_between_gpus(runtime):
    check_chain_of_copies(runtime.open(gpus=2), matrix(), 2)


HND_19 = Clause(
    "HND-19",
    """A tensor of any dtype, shape and layout keeps its values on its way to an accelerator, between two, and
    back. Neither the array that went in nor one that came out is the accelerator's memory.""",
)


@HND_19
def test_copy_between_accelerators(runtime):
    check_chain_of_copies(runtime.open(accelerators=2), matrix(), 2)


@HND_19
@each_dtype(ALL)
@sampled
def test_accelerator_dtypes(runtime, dtype):
    check_chain_of_copies(runtime.open(accelerators=1), awkward(dtype), 1)


@HND_19
@each_shape
@sampled
def test_accelerator_shapes(runtime, shape):
    check_chain_of_copies(runtime.open(accelerators=1), sample(shape), 1)


@HND_19
@cases("lay_out", {"plain": np.copy, **LAYOUTS})
def test_upload_to_accelerator(runtime, lay_out):
    runtime, values = runtime.open(accelerators=1), mixed_sample((3, 4))
    array = lay_out(values)
    tensor = runtime.upload(array, runtime.accelerator())
    for outside in (array, runtime.download(tensor)):
        if outside.flags.writeable:
            outside[...] = 0
    runtime.expect(tensor, values, on=runtime.accelerator())


def check_host_backed(runtime, op):
    call, device = example(op), runtime.accelerator()
    (result,) = call.check(runtime, runtime.tensors(call.inputs, device), device=device)
    info = runtime.describe(result)
    expect_equal(info.device, device)
    expect(
        info.backing_device in (device, runtime.cpu()),
        expected="it or the first CPU",
        got=info.backing_device,
    )
    for user in (device, runtime.cpu()):
        runtime.check("AddV2", [result, result], 2 * call.outputs[0], device=user)


@Clause(
    "HND-06",
    """The result of Shape, Size or Rank on a GPU has that GPU as its device, and it or the first CPU as its
    backing device. Ops on either can use it.""",
)
@each("op", SHAPE_OPS)
def test_host_backed_result_of_gpu(runtime, op):
    check_host_backed(runtime.open(gpus=1), op)


HND_20 = Clause(
    "HND-20",
    """The result of Shape, Size or Rank on an accelerator has that accelerator as its device, and it or the
    first CPU as its backing device. Ops on either can use it; as a shape on the accelerator, under EXPLICIT
    too.""",
)


@HND_20
@each("op", SHAPE_OPS)
def test_host_backed_result(runtime, op):
    check_host_backed(runtime.open(accelerators=1), op)


@HND_20
@runs("Reshape", "Shape")
def test_host_backed_shape_under_explicit(runtime):
    runtime = runtime.open(accelerators=1, placement=Placement.EXPLICIT)
    device = runtime.accelerator()
    like, flat = runtime.tensors([matrix(), -matrix().ravel()], device)
    shape = runtime.run("Shape", [like], device=device)
    runtime.check("Reshape", [flat, shape], -matrix(), device=device, on=device)


def check_mirror(runtime):
    x, unaffected, device = runtime.upload(matrix()), runtime.upload(matrix()), runtime.accelerator()
    expect_equal(runtime.optional("has_mirror", x, device), False)
    for _ in range(2):
        runtime.check("MatMul", [x, x], matrix_squared(), device=device, on=device)
        expect_equal(runtime.optional("has_mirror", x, device), True)
    expect_equal(runtime.optional("has_mirror", unaffected, device), False)
    runtime.expect(x, matrix(), on=runtime.cpu())


@Clause(
    "PLC-06", "The silent copy of a CPU's tensor for an op on a GPU leaves a mirror there.", on_device=True
)
def test_mirror_on_gpu(runtime):
    check_mirror(runtime.open(gpus=1))


@Clause(
    "PLC-12",
    """The silent copy of a CPU's tensor for an op on an accelerator leaves a mirror there. The tensor stays
    on its CPU.""",
    on_device=True,
)
def test_mirror(runtime):
    check_mirror(runtime.open(accelerators=1))


PLC_13 = Clause(
    "PLC-13",
    """Every op runs on an accelerator with inputs from the host, and on the host with inputs from an
    accelerator. Under EXPLICIT a float input from the other side is INVALID_ARGUMENT.""",
    on_device=True,
)
each_direction = each("direction", ["to_accelerator", "to_host"])


def ends(runtime, direction):
    return [runtime.cpu(), runtime.accelerator()][:: 1 if direction == "to_accelerator" else -1]


@PLC_13
@each("op", OPS)
@each_direction
@sampled
def test_inputs_cross_over(runtime, direction, op):
    runtime, call = runtime.open(accelerators=1), example(op)
    home, device = ends(runtime, direction)
    for info in map(runtime.describe, call.check(runtime, runtime.tensors(call.inputs, home), device=device)):
        expect_equal(info.device, device)


@PLC_13
@each_direction
def test_explicit_refuses_crossing(runtime, direction):
    runtime = runtime.open(accelerators=1, placement=Placement.EXPLICIT)
    home, device = ends(runtime, direction)
    x = runtime.upload(matrix(), home)
    runtime.refuses("MatMul", [x, x], device=device)
    runtime.check("MatMul", [runtime.copy_to(x, device)] * 2, matrix_squared(), device=device, on=device)


@Clause(
    "VAR-21",
    """A variable on an accelerator takes values from the host, is read on the accelerator, and is apart from
    a CPU's of the same name. An op on the host sees each new value.""",
)
@runs(*ASSIGN_AND_READ, "AssignAddVariableOp")
def test_variable_on_accelerator(runtime):
    runtime = runtime.open(accelerators=1)
    device, cpu = runtime.accelerator(), runtime.cpu()
    variable = Variable.holding(runtime, matrix(), device=device)
    namesake = Variable.holding(runtime, -matrix(), device=cpu)
    for times in (1, 2, 3):
        runtime.expect(value := variable.read(), times * matrix(), on=device)
        runtime.check("Neg", [value], -times * matrix(), device=cpu, on=cpu)
        variable.update("AssignAddVariableOp", matrix())
    namesake.expect(-matrix())


MIB = 2**20
HND_21 = Clause(
    "HND-21",
    """An upload, a copy or an op that needs more memory than an accelerator has left is RESOURCE_EXHAUSTED.
    Its tensors keep their values, and what is released, mirrors included, can be used again. At least half of
    its memory is there for tensors.""",
)


def mebibytes(count, value=1):
    return np.full(count * MIB // FLOAT32.itemsize, value, FLOAT32)


def small(runtime):
    runtime = runtime.open(accelerators=1, accelerator_memory=8 * MIB)
    return runtime, runtime.accelerator()


@HND_21
@each("call", ["upload", "copy_to", "silent_copy", "op"])
@runs(lambda case: ["Sum"] if case["call"] == "silent_copy" else [])
def test_too_large(runtime, call):
    runtime, device = small(runtime)
    kept, side = runtime.upload(matrix(), device), f32(np.arange(1600))
    large = runtime.upload(mebibytes(9)) if "copy" in call else None
    with runtime.refusal(Code.RESOURCE_EXHAUSTED):
        if call == "upload":
            result = runtime.upload(mebibytes(9), device)
        elif call == "copy_to":
            result = runtime.copy_to(large, device)
        elif call == "silent_copy":
            result = runtime.run("Sum", [large, i32(0)], device=device)
        else:
            result = runtime.run("AddV2", [side, side[:, None]], device=device)
        runtime.download(result)
    runtime.check("MatMul", [kept, kept], matrix_squared(), device=device)


@HND_21
def test_memory_adds_up(runtime):
    (runtime, device), held = small(runtime), []
    with runtime.refusal(Code.RESOURCE_EXHAUSTED):
        for value in range(9):
            tensor = runtime.upload(mebibytes(1, value), device)
            runtime.download(tensor)
            held.append(tensor)
    expect(len(held) >= 4, expected="room for at least 4 MiB of 8", got=len(held))
    for value, tensor in enumerate(held):
        runtime.expect(tensor, mebibytes(1, value))
    runtime.release(*held)
    runtime.expect(runtime.upload(mebibytes(2), device), mebibytes(2))


@HND_21
@each("home", ["accelerator", "host"])
@runs("Square")
def test_released_memory_is_used_again(runtime, home):
    runtime, device = small(runtime)
    for value in range(10):
        x = runtime.upload(mebibytes(1, value), device if home == "accelerator" else None)
        result = runtime.run("Square", [x], device=device)
        runtime.expect(result, mebibytes(1, value**2))
        runtime.release(x, result)
