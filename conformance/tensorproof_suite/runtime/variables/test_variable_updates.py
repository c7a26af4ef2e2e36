"""Ops that change a variable's value or shape."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, each_shape, runs
from tensorproof_suite.runtime._support.compare import EXACT_ANY_ZERO
from tensorproof_suite.runtime._support.data import matrix, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    FLOAT32,
    INEXACT,
    INT32,
    INT64,
    NUMBERS,
    f32,
    i32,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.elementwise import KERNELS
from tensorproof_suite.runtime._support.runtime import ANY_ERROR
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, NO_VALUE, Variable

each_accumulation = cases(
    "op, kernel", {"add": ("AssignAddVariableOp", "AddV2"), "sub": ("AssignSubVariableOp", "Sub")}
)
VAR_11 = Clause(
    "VAR-11",
    """AssignAddVariableOp and AssignSubVariableOp add to a variable and subtract from it. Integers wrap
    around, and floats are correctly rounded.""",
)


def check_accumulation(runtime, op, kernel, shape, dtype):
    value = sample(shape, dtype)
    variable = Variable.holding(runtime, value)
    for seed in (1, 2):
        step = sample(shape, dtype, seed=seed)
        runtime.check(op, [variable.handle, step], [])
        variable.expect(value := KERNELS[kernel].expected([value, step]))


@VAR_11
@each_dtype(NUMBERS)
@each_accumulation
@runs(*ASSIGN_AND_READ)
def test_accumulate(runtime, op, kernel, dtype):
    check_accumulation(runtime, op, kernel, (5, 13), dtype)


@VAR_11
@each_shape
@each_accumulation
@runs(*ASSIGN_AND_READ)
def test_accumulate_shapes(runtime, op, kernel, shape):
    check_accumulation(runtime, op, kernel, shape, FLOAT32)


@VAR_11
@runs(*ASSIGN_AND_READ, "AssignAddVariableOp")
def test_add_own_value(runtime):
    variable = Variable.holding(runtime, matrix())
    variable.update("AssignAddVariableOp", variable.read())
    variable.expect(2 * matrix())


VAR_12 = Clause(
    "VAR-12",
    """An assignment may change a variable's shape. With validate_shape true that is INVALID_ARGUMENT instead,
    and the variable keeps its value.""",
)


@VAR_12
@cases("declared", {"unknown_rank": None, "unknown_length": (-1,), "known": (2,)})
@runs(*ASSIGN_AND_READ)
def test_assign_other_shape(runtime, declared):
    variable = Variable.named(runtime, shape=declared)
    for value in (f32([1, 2]), f32([3, 4, 5]), f32([6])):
        variable.assign(value)
        variable.expect(value)


@VAR_12
@runs(*ASSIGN_AND_READ)
def test_validate_shape(runtime):
    variable, strict = Variable.holding(runtime, f32([1, 2])), {"validate_shape": True}
    variable.update("AssignVariableOp", f32([3, 4]), attrs=strict)
    runtime.refuses("AssignVariableOp", [variable.handle, f32([5])], strict, room=0)
    variable.expect(f32([3, 4]))


VAR_13 = Clause(
    "VAR-13", "VariableShape gives the shape of the present value as a vector of out_type, int32 by default."
)


@VAR_13
@runs("AssignVariableOp", "VarHandleOp", "VariableShape")
def test_shape_follows_assignments(runtime):
    variable = Variable.named(runtime, shape=None)
    for shape in [(2, 3), (3, 2), (6,), ()]:
        variable.assign(sample(shape))
        runtime.check("VariableShape", [variable.handle], np.array(shape, INT32))


@VAR_13
@cases("attrs", {"default": {}, "int64": {"out_type": INT64}})
@each_shape
@runs("AssignVariableOp", "VarHandleOp", "VariableShape")
def test_variable_shape(runtime, shape, attrs):
    variable = Variable.named(runtime, shape=None)
    variable.assign(sample(shape))
    runtime.check("VariableShape", [variable.handle], np.array(shape, attrs.get("out_type", INT32)), attrs)


# Small whole numbers and these rates keep every step exact in every dtype, fused or not.
RATE, MOMENTUM = 0.25, 0.5
each_locking = cases("attrs", {"default": {}, "locking": {"use_locking": True}})
VAR_14 = Clause(
    "VAR-14",
    """ResourceApplyGradientDescent subtracts alpha * delta from a variable. A value read earlier does not
    change.""",
)


def check_descent(runtime, shape, dtype, attrs):
    value, delta = whole_numbers(shape, dtype), whole_numbers(shape, dtype, seed=1)
    variable = Variable.holding(runtime, value)
    earlier = variable.read()
    runtime.check("ResourceApplyGradientDescent", [variable.handle, narrow(RATE, dtype), delta], [], attrs)
    runtime.expect(variable.read(), narrow(widen(value) - RATE * widen(delta), dtype), EXACT_ANY_ZERO)
    runtime.expect(earlier, value)


@VAR_14
@each_locking
@each_dtype(INEXACT)
@runs(*ASSIGN_AND_READ, "ResourceApplyGradientDescent")
def test_gradient_descent(runtime, dtype, attrs):
    check_descent(runtime, (5, 13), dtype, attrs)


@VAR_14
@each_shape
@runs(*ASSIGN_AND_READ, "ResourceApplyGradientDescent")
def test_gradient_descent_shapes(runtime, shape):
    check_descent(runtime, shape, FLOAT32, {})


VAR_15 = Clause(
    "VAR-15",
    """ResourceApplyMomentum sets accum to accum * momentum + grad, then subtracts lr * accum from var, or
    with use_nesterov lr * (grad + momentum * accum). Values read earlier do not change.""",
)


def check_momentum(runtime, shape, dtype, attrs):
    start = [whole_numbers(shape, dtype, seed=seed) for seed in (0, 1)]
    variables = [Variable.holding(runtime, x, name) for x, name in zip(start, ["var", "accum"], strict=True)]
    earlier = [variable.read() for variable in variables]
    var, accum = map(widen, start)
    for seed in (2, 3):
        grad = whole_numbers(shape, dtype, seed=seed)
        inputs = [*(v.handle for v in variables), narrow(RATE, dtype), grad, narrow(MOMENTUM, dtype)]
        runtime.check("ResourceApplyMomentum", inputs, [], attrs)
        accum = accum * MOMENTUM + widen(grad)
        var = var - RATE * (widen(grad) + MOMENTUM * accum if attrs.get("use_nesterov") else accum)
    for variable, expected, tensor, first in zip(variables, [var, accum], earlier, start, strict=True):
        runtime.expect(variable.read(), narrow(expected, dtype), EXACT_ANY_ZERO)
        runtime.expect(tensor, first)


@VAR_15
@cases("attrs", {"default": {}, "locking": {"use_locking": True}, "nesterov": {"use_nesterov": True}})
@each_dtype(INEXACT)
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_momentum(runtime, dtype, attrs):
    check_momentum(runtime, (5, 13), dtype, attrs)


@VAR_15
@each_shape
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_momentum_shapes(runtime, shape):
    check_momentum(runtime, shape, FLOAT32, {})


VAR_16 = Clause(
    "VAR-16",
    """ResourceApplyGradientDescent and ResourceApplyMomentum are INVALID_ARGUMENT, and change no variable,
    unless their rates are scalars, the rest have the variable's shape, and their tensors share a dtype.""",
)


@VAR_16
@cases(
    "alpha, delta",
    {
        "vector_alpha": (f32([1, 1]), f32([1, 1])),
        "longer_delta": (f32(1), f32([1, 1, 1])),
        "scalar_delta": (f32(1), f32(1)),
        "mixed_dtypes": (f32(1), i32([1, 1])),
    },
)
@runs(*ASSIGN_AND_READ, "ResourceApplyGradientDescent")
def test_gradient_descent_bad_operands(runtime, alpha, delta):
    variable = Variable.holding(runtime, f32([1, 2]))
    runtime.refuses("ResourceApplyGradientDescent", [variable.handle, alpha, delta], room=0)
    variable.expect(f32([1, 2]))


@VAR_16
@cases(
    "changes",
    {
        "vector_lr": {"lr": f32([1, 1])},
        "vector_momentum": {"momentum": f32([1, 1])},
        "scalar_grad": {"grad": f32(1)},
        "scalar_accum": {"accum": f32(1)},
        "scalar_var": {"var": f32(1)},
        "mixed_dtypes": {"momentum": i32(1)},
    },
)
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_momentum_bad_operands(runtime, changes):
    given = {"var": f32([1, 2]), "accum": f32([3, 4]), "lr": f32(1), "grad": f32([1, 1]), "momentum": f32(1)}
    given |= changes
    var, accum = (Variable.holding(runtime, given[name], name) for name in ("var", "accum"))
    inputs = [var.handle, accum.handle, given["lr"], given["grad"], given["momentum"]]
    runtime.refuses("ResourceApplyMomentum", inputs, {"use_locking": True}, room=0)
    var.expect(given["var"])
    accum.expect(given["accum"])


VAR_20A = Clause(
    "VAR-20a",
    """ResourceApplyGradientDescent and ResourceApplyMomentum on an unassigned variable fail, and change no
    variable.""",
)


@VAR_20A
@runs("ReadVariableOp", "ResourceApplyGradientDescent", "VarHandleOp")
def test_gradient_descent_before_assign(runtime):
    variable = Variable.named(runtime)
    inputs = [variable.handle, f32(1), f32(1)]
    runtime.refuses("ResourceApplyGradientDescent", inputs, codes=ANY_ERROR, room=0)
    variable.expect_unassigned()


@VAR_20A
@cases("order", {"var": -1, "accum": 1})
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_momentum_before_assign(runtime, order):
    assigned, unassigned = Variable.holding(runtime, f32(1)), Variable.named(runtime, "w")
    inputs = [assigned.handle, unassigned.handle][::order] + [f32(1)] * 3
    runtime.refuses("ResourceApplyMomentum", inputs, {"use_locking": True}, codes=ANY_ERROR, room=0)
    assigned.expect(f32(1))
    unassigned.expect_unassigned()


@Clause(
    "VAR-20b", "The error of an optimiser step on an unassigned variable is FAILED_PRECONDITION or NOT_FOUND."
)
@cases(
    "op, names",
    {
        "descent": ("ResourceApplyGradientDescent", "w"),
        "momentum_var": ("ResourceApplyMomentum", "wv"),
        "momentum_accum": ("ResourceApplyMomentum", "vw"),
        "adam": ("ResourceApplyAdam", "wvv"),
    },
)
@runs("VarHandleOp", "AssignVariableOp")
def test_error_of_step_before_assign(runtime, op, names):
    handles = {"v": Variable.holding(runtime, f32(1)).handle, "w": Variable.named(runtime, "w").handle}
    inputs = [handles[name] for name in names] + [f32(1)] * {1: 2, 2: 3, 3: 7}[len(names)]
    runtime.refuses(op, inputs, {"use_locking": len(names) > 1}, codes=NO_VALUE, room=0)
