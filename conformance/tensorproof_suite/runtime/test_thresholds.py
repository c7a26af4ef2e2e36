"""Counts and sizes past those at which an implementation changes its method, or a field of its overflows."""

import numpy as np

from tensorproof.checks import note_call
from tensorproof_suite.runtime._support.cases import Clause, cases, each
from tensorproof_suite.runtime._support.data import aligned, matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import FLOAT32, f32, i32
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.variables import Variable

# Past a signed byte, and past where numbers sort as their digits do.
MANY = 130
ROWS = f32(np.arange(2 * MANY).reshape(MANY, 2))

LONG_LISTS = {
    "AddN": ([list(ROWS)], ROWS.sum(0), {}),
    "Pack": ([list(ROWS)], ROWS, {}),
    "ConcatV2": ([list(ROWS), i32(0)], ROWS.ravel(), {}),
    "Concat": ([i32(0), list(ROWS)], ROWS.ravel(), {}),
    "IdentityN": ([list(ROWS)], list(ROWS), {}),
    "Split": ([i32(0), ROWS.ravel()], list(ROWS), {"num_split": MANY}),
    "Unpack": ([ROWS], list(ROWS), {"num": MANY}),
}


@Clause("OPS-904", f"An op takes or gives a list of {MANY} tensors, each in its place.")
@each("op", LONG_LISTS)
def test_long_list(runtime, op):
    runtime.check(op, *LONG_LISTS[op])


@Clause("FUN-31", f"A function may have {MANY} parameters, nodes and outputs, each in its place.")
@each_route
def test_wide_function(runtime, route):
    body = Body()
    parameters = [body.parameter(shape=(2,)) for _ in ROWS]
    name = body.returning(*(body.op("Neg", each) for each in parameters)).add(runtime, route)

    runtime.check(name, list(ROWS), list(-ROWS))


@Clause(
    "DEV-09",
    "Among twelve CPUs, an upload, a copy and an op go to the one that they name: CPU:1 is not CPU:11.",
)
@cases("index", {"1": 1, "10": 10, "11": 11})
def test_many_cpus(runtime, index):
    runtime = runtime.open(cpus=12)
    device = runtime.cpu(index)

    runtime.expect(runtime.upload(matrix(), device), matrix(), on=device)
    runtime.expect(runtime.copy_to(runtime.upload(matrix()), device), matrix(), on=device)
    runtime.check("MatMul", [matrix()] * 2, matrix_squared(), device=device, on=device)


HND_22 = Clause(
    "HND-22",
    """A tensor of 8 MiB, which is costly to copy, is as much a value as a small one. It does not change with
    the array that it came from, with one that it was downloaded to, or with a variable that it was assigned
    to.""",
)


def ramp():
    return np.arange(2**21 + 1, dtype=FLOAT32)


@HND_22
@each("changed", ["uploaded", "downloaded"])
def test_huge_tensor_is_detached(runtime, changed):
    array = aligned(ramp())
    tensor = runtime.upload(array)
    if changed == "downloaded":
        array = runtime.download(tensor)
    if array.flags.writeable:
        note_call(f"{changed}[...] = 0")
        array[...] = 0

    runtime.expect(tensor, ramp())


@HND_22
def test_huge_tensor_is_not_updated_in_place(runtime):
    variable, tensor = Variable.named(runtime, shape=ramp().shape), runtime.upload(ramp())
    variable.assign(tensor)
    variable.update("AssignAddVariableOp", tensor)

    variable.expect(2 * ramp())
    runtime.expect(tensor, ramp())
