"""Reading and updating some rows of a variable, and Adam."""

import numpy as np

from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases, each, each_call, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import mixed_sample, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    FLOAT32,
    FLOATS,
    INT32,
    NUMBERS,
    f32,
    i32,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, NO_VALUE, Variable

SHAPE = (5, 3, 2)
INDICES = [4, 0, 4, 2, 4], {"scalar": 3, "matrix": [[1, 4], [1, 0]], "none": []}


VAR_23 = Clause(
    "VAR-23",
    """ResourceGather gives the rows of a variable at some indices, as GatherV2 does along the axis
    batch_dims. A later update does not change them.""",
)


@VAR_23
@each_call(ALL, *INDICES)
@sampled
@runs("VarHandleOp", "AssignVariableOp", "ResourceGather")
def test_gather_rows(runtime, dtype, index, call):
    value, indices = mixed_sample(SHAPE, dtype), np.array(call, index)
    variable = Variable.holding(runtime, value)
    rows = runtime.run("ResourceGather", [variable.handle, indices], {"dtype": dtype})
    variable.assign(sample(SHAPE, dtype, seed=1))
    runtime.expect(rows, value[indices])


@VAR_23
@runs("VarHandleOp", "AssignVariableOp", "ResourceGather")
def test_gather_rows_in_batches(runtime):
    value, indices = sample(SHAPE), i32([[2, 0], [1, 1], [0, 2], [2, 2], [1, 0]])
    inputs, expected = (
        [Variable.holding(runtime, value).handle, indices],
        np.stack(list(map(np.ndarray.__getitem__, value, indices))),
    )
    runtime.check("ResourceGather", inputs, expected, {"dtype": FLOAT32, "batch_dims": 1})


@Clause(
    "VAR-24",
    """ResourceScatterAdd adds a row of updates, or one scalar, to a variable's row at each index, as often as
    that is given. A value read earlier does not change.""",
)
@each_call(NUMBERS, *INDICES)
@each("given", ["rows", "scalar"])
@sampled
@runs(*ASSIGN_AND_READ, "ResourceScatterAdd")
def test_scatter_add(runtime, given, dtype, index, call):
    value, indices = whole_numbers(SHAPE, dtype), np.array(call, index)
    updates = whole_numbers(value[indices].shape, dtype, seed=1) if given == "rows" else narrow(2, dtype)
    variable, total = Variable.holding(runtime, value), widen(value).copy()
    earlier = variable.read()
    runtime.check("ResourceScatterAdd", [variable.handle, indices, updates], [])
    np.add.at(total, indices, widen(updates))
    runtime.expect(variable.read(), narrow(total, dtype), EXACT_ANY_ZERO)
    runtime.expect(earlier, value)


VAR_25 = Clause(
    "VAR-25",
    """On a CPU, ResourceGather and ResourceScatterAdd are INVALID_ARGUMENT for an index out of range, a
    negative one included, and ResourceScatterAdd for updates of the wrong shape. Neither changes the variable
    then. On an unassigned variable they are FAILED_PRECONDITION or NOT_FOUND.""",
)


@VAR_25
@cases(
    "op, inputs",
    {
        "gather_past_the_end": ("ResourceGather", [i32([3])]),
        "gather_minus_one": ("ResourceGather", [i32([-1])]),
        "add_past_the_end": ("ResourceScatterAdd", [i32([3]), f32([[1, 1]])]),
        "add_at_minus_one": ("ResourceScatterAdd", [i32([-1]), f32([[1, 1]])]),
        "too_many_rows": ("ResourceScatterAdd", [i32([0]), f32([[1, 1], [1, 1]])]),
        "rows_too_long": ("ResourceScatterAdd", [i32([0]), f32([[1, 1, 1]])]),
    },
)
@runs(*ASSIGN_AND_READ)
def test_bad_rows(runtime, op, inputs):
    variable = Variable.holding(runtime, value := sample((3, 2)), device=runtime.cpu())
    runtime.refuses(op, [variable.handle, *inputs], {"dtype": FLOAT32})
    variable.expect(value)


@VAR_25
@each("op", ["ResourceGather", "ResourceScatterAdd"])
@runs("VarHandleOp")
def test_rows_before_assign(runtime, op):
    inputs = [Variable.named(runtime, shape=(3,)).handle, i32([0]), f32([1])]
    runtime.refuses(op, inputs[: 2 + (op == "ResourceScatterAdd")], {"dtype": FLOAT32}, codes=NO_VALUE)


@Clause(
    "VAR-28",
    "To read a variable as another dtype is INVALID_ARGUMENT after ResourceScatterAdd, as it is before.",
    modes=[SYNC],
)
@runs(*ASSIGN_AND_READ, "ResourceScatterAdd")
def test_other_dtype_after_scatter(runtime):
    variable = Variable.holding(runtime, f32([1, 2]))
    variable.update("ResourceScatterAdd", i32([0]), f32([4]))
    runtime.refuses("ReadVariableOp", [variable.handle], {"dtype": INT32})
    variable.expect(f32([5, 2]))


# The powers of beta1 and beta2, lr, beta1, beta2 and epsilon. Every dtype holds them, and no two are alike.
RATES = (0.25, 0.5625, 2, 0.5, 0.75, 0.125)


def adam_variables(runtime, shape, dtype):
    start = [sample(shape, dtype, seed=seed) for seed in range(3)]
    start[2] = np.asarray(abs(start[2]))
    return start, [
        Variable.holding(runtime, x, name) for x, name in zip(start, ["var", "m", "v"], strict=True)
    ]


@Clause(
    "VAR-26",
    f"""ResourceApplyAdam moves m toward grad by 1 - beta1, and v toward its square by 1 - beta2. It then
    subtracts lr * sqrt(1 - beta2_power) / (1 - beta1_power) * m / (sqrt(v) + epsilon) from var; with
    use_nesterov, m there is moved toward grad once more. All is {WITHIN}, relative to the terms' magnitudes.
    Values read earlier do not change.""",
)
@cases(
    "dtype, shape",
    {dtype.name: (dtype, (5, 13)) for dtype in FLOATS}
    | {"float32-scalar": (FLOAT32, ()), "float32-empty": (FLOAT32, (0,))},
)
@cases("attrs", {"default": {}, "nesterov": {"use_nesterov": True, "use_locking": True}})
@sampled
@runs(*ASSIGN_AND_READ, "ResourceApplyAdam")
def test_adam(runtime, attrs, dtype, shape):
    (start, variables), gradient = adam_variables(runtime, shape, dtype), sample(shape, dtype, seed=3)
    earlier, rates = [each.read() for each in variables], [narrow(each, dtype) for each in RATES]
    runtime.check("ResourceApplyAdam", [*(each.handle for each in variables), *rates, gradient], [], attrs)
    (var, m, v, grad), (power1, power2, lr, beta1, beta2, epsilon) = map(widen, [*start, gradient]), RATES
    sizes = abs(m) + abs(grad), v + grad**2
    m, v = m + (grad - m) * (1 - beta1), v + (grad**2 - v) * (1 - beta2)
    rate = lr * np.sqrt(1 - power2) / (1 - power1) / (np.sqrt(v) + epsilon)
    moved = var - rate * (m + (grad - m) * (1 - beta1) if attrs else m)
    for variable, expected, size in zip(
        variables, [moved, m, v], [abs(var) + rate * sizes[0], *sizes], strict=True
    ):
        runtime.expect(variable.read(), narrow(expected, dtype), CLOSE_ANY_ZERO.relative_to(size))
    for tensor, value in zip(earlier, start, strict=True):
        runtime.expect(tensor, value)


@Clause(
    "VAR-27",
    """ResourceApplyAdam is INVALID_ARGUMENT, and changes no variable, unless its six rates are scalars and
    grad has the shape of the variables.""",
)
@cases(
    "place, wrong",
    {"vector_power": (0, f32([0, 0])), "vector_epsilon": (5, f32([1, 1])), "scalar_grad": (6, f32(1))},
)
@runs(*ASSIGN_AND_READ, "ResourceApplyAdam")
def test_adam_bad_operands(runtime, place, wrong):
    (start, variables), rest = adam_variables(runtime, (2,), FLOAT32), [*map(f32, RATES), f32([1, 1])]
    rest[place] = wrong
    runtime.refuses("ResourceApplyAdam", [*(each.handle for each in variables), *rest], room=0)
    for variable, value in zip(variables, start, strict=True):
        variable.expect(value)
