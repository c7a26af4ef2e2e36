"""If and While, which call the functions that their attributes name."""

import numpy as np

from tensorproof.optional import FunctionName
from tensorproof_suite.runtime._support.cases import EVERY_MODE, Clause, cases, each, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import FLOAT32, INT32, f32, i32
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.runtime import ANY_ERROR, INVALID_OR_NOT_FOUND
from tensorproof_suite.runtime._support.variables import Variable

each_place = each("place", ["eager", "defined", "traced"])


def added(runtime, **bodies):
    return {attribute: FunctionName(body.add(runtime)) for attribute, body in bodies.items()}


def check(runtime, place, op, inputs, expected, attrs):
    """Run the op by itself, or as the node of a function."""
    if place == "eager":
        runtime.check(op, inputs, expected, attrs)
        return
    body, (*first, listed) = Body("outer"), inputs
    given = [
        body.parameter(x.dtype, x.shape) if isinstance(x, np.ndarray) else body.variable()
        for x in first + listed
    ]
    outputs = body.node(op, [*given[: len(first)], given[len(first) :]], attrs, count=len(expected))
    runtime.check(body.returning(*outputs).add(runtime, place), first + listed, expected)


def branches(runtime):
    bodies = {"then_branch": Body.binary("MatMul", "square"), "else_branch": Body.binary("AddV2", "double")}
    return {**added(runtime, **bodies), "Tout": [FLOAT32]}


FUN_40 = Clause(
    "FUN-40",
    """If calls then_branch on its inputs if the condition holds, and otherwise else_branch, also as the node
    of a function. A scalar holds unless it is zero, and any other tensor unless it is empty. The branches may
    give different shapes.""",
    modes=EVERY_MODE,
)


@FUN_40
@each_place
@cases("holds", {"true": True, "false": False})
@runs("If")
def test_if(runtime, holds, place):
    expected = matrix_squared() if holds else 2 * matrix()
    check(runtime, place, "If", [np.array(holds), [matrix()]], [expected], branches(runtime))


@FUN_40
@runs("If")
def test_what_holds(runtime):
    attrs = branches(runtime)
    for condition in i32(-2), f32(0.5), np.array([False]), f32([[0, 0]]):
        runtime.check("If", [condition, [matrix()]], matrix_squared(), attrs)
    for condition in i32(0), f32(-0.0), np.zeros(0, bool):
        runtime.check("If", [condition, [matrix()]], 2 * matrix(), attrs)


@FUN_40
@runs("If")
def test_branches_of_different_shapes(runtime):
    short, long = Body("short", [(FLOAT32, ())]), Body("long", [(FLOAT32, ())])
    bodies = {
        "then_branch": short.returning(short.const(f32([1]))),
        "else_branch": long.returning(long.const(f32([2, 3]))),
    }
    attrs = {**added(runtime, **bodies), "Tout": [FLOAT32]}
    for holds, expected in (True, f32([1])), (False, f32([2, 3])), (True, f32([1])):
        runtime.check("If", [np.array(holds), [f32(0)]], expected, attrs)


def updating(name, amount):
    """It adds to a variable, and divides an integer by itself."""
    body = Body(name)
    variable, x = body.variable(), body.parameter(INT32)
    body.effect("AssignAddVariableOp", variable, body.const(f32(amount)))
    return body.returning(body.op("FloorDiv", x, x) if amount > 1 else x)


@Clause(
    "FUN-41",
    "Only the chosen branch of If runs: its updates happen once, and the other's updates and errors never.",
)
@each_place
@runs("If")
def test_only_one_branch_runs(runtime, place):
    variable = Variable.holding(runtime, f32(0))
    attrs = added(runtime, then_branch=updating("safe", 1), else_branch=updating("failing", 10))
    check(
        runtime,
        place,
        "If",
        [np.array(True), [variable.handle, i32(0)]],
        [i32(0)],
        {**attrs, "Tout": [INT32]},
    )
    variable.expect(f32(1))


def loop(runtime, turn, last=None):
    """While i < limit, i goes up by 1 and the last value becomes `turn(body, i, value)`."""
    condition, body = Body("below"), Body("turn")
    for function in condition, body:
        i, limit = function.parameter(INT32), function.parameter(INT32)
        value = function.parameter(last, (2,)) if last else function.variable()
    condition.returning(condition.op("Less", i, limit))
    following = turn(body, i, value)
    return added(
        runtime,
        cond=condition,
        body=body.returning(body.op("AddV2", i, body.const(i32(1))), limit, following),
    )


FUN_42 = Clause(
    "FUN-42",
    """While calls body on its values, and then on what that gave, for as long as cond holds for them, also as
    the node of a function. It gives the last values, which are its inputs if cond never holds. Shapes may
    change from turn to turn.""",
    modes=EVERY_MODE,
)


@FUN_42
@each_place
@cases("turns", {"never": 0, "once": 1, "often": 100})
@runs("While", "Less")
def test_while(runtime, turns, place):
    attrs = loop(runtime, lambda body, i, x: body.op("AddV2", x, i), INT32)
    expected = [i32(turns), i32(turns), i32([1, 2]) + sum(range(turns))]
    check(runtime, place, "While", [[i32(0), i32(turns), i32([1, 2])]], expected, attrs)


@FUN_42
@runs("While", "Less", "ConcatV2")
def test_growing_value(runtime):
    attrs = loop(runtime, lambda body, i, x: body.op("ConcatV2", [x, x], body.const(i32(0))), INT32)
    runtime.check("While", [[i32(0), i32(3), i32([1, 2])]], [i32(3), i32(3), i32([1, 2] * 8)], attrs)


@Clause(
    "FUN-43",
    """A variable's handle can be one of the values of While. Each turn's updates happen once, after those of
    the turn before.""",
)
@runs("While", "Less")
def test_updates_in_a_loop(runtime):
    def double_and_add(body, i, handle):
        body.effect("AssignAddVariableOp", handle, body.op("AddV2", body.read(handle, INT32), i))
        return handle

    variable, attrs = Variable.holding(runtime, i32(1)), loop(runtime, double_and_add)
    runtime.settle(runtime.execute("While", [[i32(0), i32(4), variable.handle]], attrs, outputs=3))
    variable.expect(i32(((2 * 2 + 1) * 2 + 2) * 2 + 3))


FUN_44 = Clause(
    "FUN-44",
    """An error in a function that If or While calls is the op's error, with its code, and ends the loop. A
    name that no function has is NOT_FOUND or INVALID_ARGUMENT, and inputs that a function does not take are
    an error.""",
)


@FUN_44
@runs("While", "Less")
def test_error_in_a_turn(runtime):
    attrs = loop(runtime, lambda body, i, x: body.op("FloorDiv", x, i), INT32)
    runtime.refuses("While", [[i32(-2), i32(2), i32([1, 2])]], attrs, room=3)


@FUN_44
@runs("If")
def test_unknown_branch(runtime):
    attrs = {**branches(runtime), "then_branch": FunctionName("absent")}
    runtime.refuses("If", [np.array(True), [matrix()]], attrs, codes=INVALID_OR_NOT_FOUND)


@FUN_44
@runs("If")
def test_inputs_that_a_branch_does_not_take(runtime):
    runtime.refuses("If", [np.array(True), [i32(matrix())]], branches(runtime), codes=ANY_ERROR)
