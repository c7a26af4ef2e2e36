"""Resource variables: their values, their identity and their lifetime."""

import numpy as np

from tensorproof import Code
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_op_and_dtype,
    each_shape,
    runs,
)
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import awkward, matrix, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, FLOAT64, INT32, RESOURCE, f32
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, NO_VALUE, Variable

VAR_01 = Clause(
    "VAR-01",
    """A variable reads as the value last assigned to it. Neither a tensor that was read from it nor one that
    was assigned to it changes with later updates.""",
)
UPDATES = {
    "AssignVariableOp": lambda _, new: new,
    "AssignAddVariableOp": np.add,
    "AssignSubVariableOp": np.subtract,
}


def check_apart(holding_one, other):
    other.assign(f32(2))
    holding_one.expect(f32(1))
    other.expect(f32(2))


def expect_initialized(variable, answer):
    variable.runtime.check("VarIsInitializedOp", [variable.handle], np.array(answer))


@VAR_01
@each_dtype(ALL)
@runs(*ASSIGN_AND_READ)
def test_assign_and_read(runtime, dtype):
    variable = Variable.holding(runtime, awkward(dtype))
    variable.expect(awkward(dtype))
    variable.assign(awkward(dtype)[::-1])
    variable.expect(awkward(dtype)[::-1])


@VAR_01
@each_shape
@runs(*ASSIGN_AND_READ)
def test_assign_and_read_shapes(runtime, shape):
    Variable.holding(runtime, sample(shape)).expect(sample(shape))


@VAR_01
@each("seen_as", ["read", "assigned", "downloaded"])
@each("op", UPDATES)
@runs(*ASSIGN_AND_READ)
def test_update_spares_earlier_tensors(runtime, op, seen_as):
    old, new = sample((5, 13)), sample((5, 13), seed=1)
    variable, tensor = Variable.named(runtime, shape=old.shape), runtime.upload(old.copy())
    variable.assign(tensor)
    if seen_as != "assigned":
        runtime.release(tensor)
        tensor = variable.read()
    if seen_as == "downloaded":
        array = runtime.download(tensor)
        runtime.release(tensor)
    variable.update(op, new)
    variable.expect(UPDATES[op](old, new))
    expect_array(
        array if seen_as == "downloaded" else runtime.download(tensor), old, call=f"the {seen_as} value"
    )


@VAR_01
@runs(*ASSIGN_AND_READ, "AssignAddVariableOp")
def test_variables_assigned_one_tensor_stay_apart(runtime):
    first = Variable.holding(runtime, matrix(), "first")
    second = Variable.named(runtime, "second", shape=(2, 2))
    second.assign(value := first.read())
    runtime.release(value)
    first.update("AssignAddVariableOp", matrix())
    second.expect(matrix())


VAR_02 = Clause(
    "VAR-02",
    """Context, device, container and shared_name identify a named variable. Handles that agree in all four
    reach the same one, and those that differ in any do not.""",
)


@VAR_02
@cases("attrs", {"default_container": {}, "named_container": {"container": "box"}})
@runs(*ASSIGN_AND_READ)
def test_same_name_is_same_variable(runtime, attrs):
    first, second = Variable.named(runtime, **attrs), Variable.named(runtime, **attrs)
    first.assign(f32(1))
    second.expect(f32(1))
    second.assign(f32(2))
    first.expect(f32(2))


@VAR_02
@cases(
    "other",
    {
        "name": lambda runtime: Variable.named(runtime, "w"),
        "letter_case": lambda runtime: Variable.named(runtime, "V"),
        "container": lambda runtime: Variable.named(runtime, container="box"),
        "context": lambda runtime: Variable.named(runtime.open()),
    },
)
@runs(*ASSIGN_AND_READ)
def test_other_identity_is_other_variable(runtime, other):
    check_apart(Variable.holding(runtime, f32(1)), other(runtime))


@VAR_02
@cases("joint", {"nothing": "", "slash": "/", "underscore": "_"})
@runs(*ASSIGN_AND_READ)
def test_container_and_name_do_not_run_together(runtime, joint):
    first = Variable.named(runtime, f"b{joint}c", container="a")
    first.assign(f32(1))
    check_apart(first, Variable.named(runtime, "c", container=f"a{joint}b"))


@VAR_02
@runs(*ASSIGN_AND_READ)
def test_other_device_is_other_variable(runtime):
    runtime = runtime.open(cpus=2)
    first = Variable.holding(runtime, f32(1), device=runtime.cpu(0))
    check_apart(first, Variable.named(runtime, device=runtime.cpu(1)))


VAR_03 = Clause(
    "VAR-03",
    """Before its first assignment a variable is not initialized, and reading it is FAILED_PRECONDITION.
    Adding to it, subtracting from it or asking its shape is that or NOT_FOUND, and leaves it unassigned.""",
)


@VAR_03
@each_shape
@runs("ReadVariableOp", "VarHandleOp")
def test_read_before_assign_fails(runtime, shape):
    Variable.named(runtime, shape=shape).expect_unassigned()


@VAR_03
@each("op", ["AssignAddVariableOp", "AssignSubVariableOp", "VariableShape"])
@runs("ReadVariableOp", "VarHandleOp")
def test_use_before_assign_fails(runtime, op):
    variable = Variable.named(runtime)
    runtime.refuses(op, [variable.handle] + [f32(1)] * (op != "VariableShape"), codes=NO_VALUE)
    variable.expect_unassigned()


@VAR_03
@runs("AssignVariableOp", "VarHandleOp", "VarIsInitializedOp")
def test_initialized_by_assignment(runtime):
    variable = Variable.named(runtime)
    expect_initialized(variable, False)
    variable.assign(f32(0))
    expect_initialized(variable, True)


VAR_04 = Clause(
    "VAR-04",
    """DestroyResourceOp leaves a variable unassigned for every handle to it, until one of them assigns it
    again. Destroying an unassigned one succeeds, or is NOT_FOUND if ignore_lookup_error is false.""",
)


def destroyed(runtime):
    variable = Variable.holding(runtime, f32(1))
    variable.update("DestroyResourceOp")
    return variable


@VAR_04
@runs(*ASSIGN_AND_READ, "DestroyResourceOp")
def test_destroy_reaches_every_handle(runtime):
    variable, alias = Variable.holding(runtime, f32(1)), Variable.named(runtime)
    unaffected, earlier = Variable.holding(runtime, f32(2), "w"), alias.read()
    variable.update("DestroyResourceOp", attrs={"ignore_lookup_error": False})
    variable.expect_unassigned()
    alias.expect_unassigned()
    runtime.expect(earlier, f32(1))
    unaffected.expect(f32(2))


@VAR_04
@runs("AssignVariableOp", "DestroyResourceOp", "VarHandleOp", "VarIsInitializedOp")
def test_destroyed_is_not_initialized(runtime):
    expect_initialized(destroyed(runtime), False)


@VAR_04
@cases("make", {"destroyed": destroyed, "never_assigned": Variable.named})
@runs(
    "VarHandleOp", "DestroyResourceOp", lambda case: ["AssignVariableOp"] if case["make"] is destroyed else []
)
def test_destroy_unassigned(runtime, make):
    variable = make(runtime)
    variable.update("DestroyResourceOp")
    strict = {"ignore_lookup_error": False}
    runtime.refuses("DestroyResourceOp", [variable.handle], strict, codes=[Code.NOT_FOUND], room=0)


@VAR_04
@runs(*ASSIGN_AND_READ, "DestroyResourceOp")
def test_assign_after_destroy(runtime):
    variable = destroyed(runtime)
    variable.assign(f32(2))
    variable.expect(f32(2))
    Variable.named(runtime).expect(f32(2))


@Clause("VAR-05", "The shared_name cd2c89b7-88b7-44c8-ad83-06c2a9158347 makes a new variable each time.")
@runs(*ASSIGN_AND_READ)
def test_anonymous_variables_are_distinct(runtime):
    name = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    check_apart(Variable.holding(runtime, f32(1), name), Variable.named(runtime, name))


VAR_06 = Clause(
    "VAR-06",
    """Reading or updating an assigned variable with another dtype is INVALID_ARGUMENT, as is adding or
    subtracting another shape, even one that would broadcast. The variable keeps its value.""",
)


@VAR_06
@each_dtype([INT32, FLOAT64])
@runs(*ASSIGN_AND_READ)
def test_read_as_other_dtype(runtime, dtype):
    runtime.refuses("ReadVariableOp", [Variable.holding(runtime, f32(1)).handle], {"dtype": dtype})


@VAR_06
@each_op_and_dtype(dict.fromkeys(UPDATES, (INT32, FLOAT64)))
@runs(*ASSIGN_AND_READ)
def test_update_with_other_dtype(runtime, op, dtype):
    variable = Variable.holding(runtime, f32(1))
    runtime.refuses(op, [variable.handle, np.array(2, dtype)], room=0)
    variable.expect(f32(1))


@VAR_06
@cases(
    "shape, other",
    {"vector": ((), (2,)), "scalar": ((2, 3), ()), "row": ((2, 3), (3,)), "flat": ((2, 3), (6,))},
)
@each("op", ["AssignAddVariableOp", "AssignSubVariableOp"])
@runs(*ASSIGN_AND_READ)
def test_update_with_other_shape(runtime, op, shape, other):
    variable = Variable.holding(runtime, sample(shape))
    runtime.refuses(op, [variable.handle, sample(other)], room=0)
    variable.expect(sample(shape))


VAR_09 = Clause(
    "VAR-09",
    """An ordinary tensor in place of a variable's handle is INVALID_ARGUMENT, and so is arithmetic on a
    handle.""",
)


@VAR_09
@cases(
    "op, count",
    {
        op: (op, count)
        for count, ops in [
            (1, ["ReadVariableOp", "VarIsInitializedOp", "VariableShape", "DestroyResourceOp"]),
            (2, UPDATES),
            (3, ["ResourceApplyGradientDescent"]),
            (5, ["ResourceApplyMomentum"]),
        ]
        for op in ops
    },
)
def test_tensor_for_handle(runtime, op, count):
    runtime.refuses(op, [f32(1)] * count, {"dtype": FLOAT32} if op == "ReadVariableOp" else {})


@VAR_09
@runs("VarHandleOp", "AssignVariableOp", "AddV2")
def test_handle_for_tensor(runtime):
    runtime.refuses("AddV2", [Variable.holding(runtime, f32(1)).handle] * 2)


VAR_10 = Clause(
    "VAR-10",
    """A variable's handle is a scalar of dtype object on the variable's device. Identity of it reaches the
    same variable, and a named variable keeps its value when its handles are released.""",
)


@VAR_10
@runs("VarHandleOp")
def test_handle_is_described(runtime):
    device = runtime.cpu()
    info = runtime.describe(Variable.named(runtime, shape=(2, 3), device=device).handle)
    expect_equal((info.dtype, info.shape, info.device), (RESOURCE, (), device))


@VAR_10
@runs(*ASSIGN_AND_READ, "Identity")
def test_identity_of_handle(runtime):
    variable = Variable.holding(runtime, f32(1))
    Variable(runtime, runtime.run("Identity", [variable.handle]), FLOAT32).assign(f32(2))
    variable.expect(f32(2))


@VAR_10
@runs(*ASSIGN_AND_READ)
def test_value_outlives_handle(runtime):
    runtime.release(Variable.holding(runtime, f32(1)).handle)
    Variable.named(runtime).expect(f32(1))
