"""Things that a cache or an optimiser may take for one, though a program can tell them apart."""

import numpy as np

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import matrix, sample
from tensorproof_suite.runtime._support.dtypes import COMPLEX64, FLOAT64, INT32, f32, i32
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, Variable
from tensorproof_suite.runtime.checkpoints._checkpoints import Folder, Model

LOOKALIKES = {
    "zeros": [f32(0.0), f32(-0.0), np.array(-0.0), np.array(0.0)],
    "dtypes": [f32(1), i32(1), np.array(True), np.array(1.0)],
    "bits": [f32(1), f32(1).view(INT32)],
    "shapes": [f32(1), f32([1]), f32([[1]]), f32([[1, 1]]), f32([[1], [1]]), f32([]), f32([[]])],
}


@Clause(
    "HND-23",
    """Uploads stay distinct though their values compare equal or have the same bytes: the two zeros, and one
    value in several dtypes or shapes.""",
)
@cases("arrays", LOOKALIKES)
def test_equal_uploads(runtime, arrays):
    for tensor, values in zip(runtime.tensors(arrays), arrays, strict=True):
        runtime.expect(tensor, values)


@Clause(
    "HND-24",
    """An array in the other byte order is uploaded with its values, or is INVALID_ARGUMENT. Its bytes are
    never taken for native ones.""",
)
@each_dtype([INT32, FLOAT64, COMPLEX64])
def test_other_byte_order(runtime, dtype):
    values = sample((2, 3), dtype)

    with runtime.may_refuse(Code.INVALID_ARGUMENT):
        came = runtime.download(runtime.upload(values.astype(dtype.newbyteorder())))
        expect_array(came.astype(came.dtype.newbyteorder("=")), values)


FUN_32 = Clause(
    "FUN-32",
    """Nodes of one function give their own results though they differ only in an attribute, in the order of
    their inputs, or in the sign, dtype or shape of a constant.""",
)


@FUN_32
@each_route
@runs("Cast")
def test_nodes_that_nearly_agree(runtime, route):
    body, a, b = Body(), matrix(), matrix()[::-1] + 4
    x, y = body.parameter(shape=(2, 2)), body.parameter(shape=(2, 2))
    results = {
        body.op("MatMul", x, y): a @ b,
        body.op("MatMul", y, x): b @ a,
        body.op("MatMul", x, y, transpose_a=True): a.T @ b,
        body.op("Cast", x, DstT=INT32): i32(a),
        body.op("Cast", x, DstT=FLOAT64): a.astype(FLOAT64),
    }

    runtime.check(body.returning(*results).add(runtime, route), [a, b], list(results.values()))


@FUN_32
@cases("arrays", LOOKALIKES)
@each_route
@runs("Const")
def test_constants_that_nearly_agree(runtime, route, arrays):
    body = Body()

    runtime.check(body.returning(*map(body.const, arrays)).add(runtime, route), [], arrays)


VAR_22 = Clause(
    "VAR-22",
    """Variables are distinct though they were assigned one tensor, or though their long names or containers
    differ only at one end.""",
)


@VAR_22
@cases("op, result", {"add": ("AssignAddVariableOp", 2), "subtract": ("AssignSubVariableOp", 0)})
@runs(*ASSIGN_AND_READ)
def test_variables_that_began_as_one_tensor(runtime, op, result):
    first, second = (Variable.named(runtime, name, shape=(2, 2)) for name in ("first", "second"))
    value = runtime.upload(matrix())
    first.assign(value)
    second.assign(value)
    runtime.release(value)

    first.update(op, matrix())

    first.expect(result * matrix())
    second.expect(matrix())


@VAR_22
@cases("pattern", {"start": "{}" + "n" * 300, "end": "n" * 300 + "{}"})
@cases("field", {"name": "name", "container": "container"})
@runs(*ASSIGN_AND_READ)
def test_long_names(runtime, field, pattern):
    first, second = (Variable.named(runtime, **{field: pattern.format(letter)}) for letter in "ab")

    first.assign(f32(1))
    second.assign(f32(2))

    first.expect(f32(1))


@Clause(
    "CKP-55",
    """Each save of one context writes just the variables that it is given, as they are then, whatever it
    saved under that prefix before.""",
)
def test_saving_again(runtime):
    folder = Folder(runtime)
    for tensors in [{"a": f32([1, 2]), "b": i32(3)}, {"a": i32([[4]])}, {"a": f32([5, 6]), "c": f32(7)}]:
        Model.holding(runtime, tensors).save(folder / "ckpt")
        folder.expect_saved(tensors, "ckpt")
