"""Functions: adding, calling and removing them."""

from functools import partial

import numpy as np

from tensorproof import Code
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import (
    EVERY_MODE,
    SHAPES,
    Clause,
    cases,
    each,
    each_dtype,
    only,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.data import awkward, matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, INT32, f32, i32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.runtime import INVALID_OR_NOT_FOUND, flatten
from tensorproof_suite.runtime._support.threads import together


@Clause(
    "FUN-01a",
    "A function that has been added runs by its name, any number of times, on arguments of any shape.",
    modes=EVERY_MODE,
)
def test_repeated_calls(runtime):
    name = Body.binary("AddV2").add(runtime)
    for values in (matrix(), -matrix(), *map(sample, SHAPES.values()), matrix()):
        runtime.check(name, [values], values + values)


@Clause("FUN-01b", "Clearing a context's caches changes no function, no tensor and no result.")
def test_clearing_caches(runtime):
    name, x = Body.binary("MatMul").add(runtime), runtime.upload(matrix())
    for clearing in (True, False, True):
        if clearing:
            runtime.optional("clear_caches")
        runtime.check(name, [x], matrix_squared())
        runtime.check("MatMul", [x, x], matrix_squared())


FUN_02 = Clause(
    "FUN-02",
    """Adding an equal definition again takes one more removal. Another body under a name in use, be it a
    function's or an op's, is INVALID_ARGUMENT, and the first stays.""",
)


@FUN_02
def test_additions_are_counted(runtime):
    for _ in range(3):
        name = Body.binary("MatMul").add(runtime)
    for _ in range(3):
        expect_equal(runtime.optional("has_function", name), True)
        runtime.check(name, [matrix()], matrix_squared())
        runtime.optional("remove_function", name)
    expect_equal(runtime.optional("has_function", name), False)


def scaling(factor=2, op="Mul", swapped=False):
    body = Body()
    x, factor = body.parameter(shape=(2, 2)), body.const(np.full((2, 2), factor, FLOAT32))
    return body.returning(*[body.op(op, x, factor), x][:: -1 if swapped else 1])


@FUN_02
@runs("Mul")
def test_equal_constants_are_equal(runtime):
    scaling().add(runtime)
    runtime.optional("remove_function", scaling().add(runtime))
    runtime.check("f", [matrix()], [2 * matrix(), matrix()])


@FUN_02
@cases("change", {"op": {"op": "Sub"}, "constant": {"factor": 3}, "outputs": {"swapped": True}})
@runs("Mul", lambda case: [case["change"].get("op", "Mul")])
def test_other_body_is_refused(runtime, change):
    name = scaling().add(runtime)
    with runtime.failure(Code.INVALID_ARGUMENT):
        scaling(**change).add(runtime)
    runtime.check(name, [matrix()], [2 * matrix(), matrix()])
    runtime.optional("remove_function", name)
    expect_equal(runtime.optional("has_function", name), False)


@FUN_02
@cases("change", {"attribute": {"transpose_a": True}, "device": {"device": "/device:CPU:0"}})
def test_node_differs_only_in(runtime, change):
    name, other = Body.binary("MatMul").add(runtime), Body()
    x = other.parameter(shape=(2, 2))

    with runtime.failure(Code.INVALID_ARGUMENT):
        other.returning(other.op("MatMul", x, x, **change)).add(runtime)

    runtime.check(name, [matrix()], matrix_squared())


@FUN_02
def test_name_of_op_is_refused(runtime):
    with runtime.failure(Code.INVALID_ARGUMENT):
        Body.binary("MatMul", name="Neg").add(runtime)
    runtime.check("Neg", [matrix()], -matrix())


FUN_03 = Clause(
    "FUN-03",
    """A function that has been removed is gone: calling it is NOT_FOUND, and its name may be given to another
    body. Calls made before keep their results. Removing an unknown name is INVALID_ARGUMENT.""",
)


@FUN_03
@each_route
def test_removed_function_is_gone(runtime, route):
    name = Body.binary("MatMul").add(runtime, route)
    before = runtime.run(name, [matrix()])
    runtime.expect(before, matrix_squared())
    runtime.optional("remove_function", name)
    expect_equal(runtime.optional("has_function", name), False)
    runtime.refuses(name, [matrix()], codes=[Code.NOT_FOUND])
    runtime.check(Body.binary("AddV2").add(runtime, route), [matrix()], 2 * matrix())
    runtime.expect(before, matrix_squared())


@FUN_03
@each("name", ["never_added", "MatMul"])
def test_removing_unknown_name(runtime, name):
    with runtime.failure(Code.INVALID_ARGUMENT):
        runtime.optional("remove_function", name)
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())


FUN_15 = Clause(
    "FUN-15", "Every op gives the same result inside a function as it does outside.", modes=EVERY_MODE
)


@FUN_15
@each("op", OPS)
@sampled
def test_op_in_function(runtime, op):
    call = example(op)
    name = Body.around(call).add(runtime)
    runtime.check(name, flatten(call.inputs), call.outputs, tolerance=call.tolerance)


@FUN_15
@each_route
@runs("Sum")
def test_flags_in_function(runtime, route):
    body = Body()
    x = body.parameter(shape=(2, 2))
    body.returning(
        body.op("MatMul", x, x, transpose_a=True), body.op("Sum", x, body.const(i32(1)), keep_dims=True)
    )

    runtime.check(body.add(runtime, route), [matrix()], [matrix().T @ matrix(), f32([[3], [7]])])


FUN_16 = Clause(
    "FUN-16",
    """A call with too few or too many arguments, with one of another dtype, or with too little room for its
    results is INVALID_ARGUMENT. The next call works.""",
)


@FUN_16
@cases(
    "arguments, room",
    {
        "too_few": ([], 1),
        "too_many": ([matrix()] * 2, 1),
        "dtype": ([i32(matrix())], 1),
        "room": ([matrix()], 0),
    },
)
@each_route
def test_wrong_call(runtime, route, arguments, room):
    name = Body.binary("MatMul").add(runtime, route)
    runtime.refuses(name, arguments, room=room)
    runtime.check(name, [matrix()], matrix_squared())


FUN_17 = Clause(
    "FUN-17",
    """A function may return an argument, a constant of any dtype, one value twice, or nothing, and may have
    no parameters or ignore some. Its results outlive its arguments. A constant keeps the values that its
    array had when the function was added.""",
)


@FUN_17
@each_route
def test_outputs_without_ops(runtime, route):
    body = Body()
    x, _, y = body.parameter(shape=(2, 2)), body.parameter(), body.parameter(INT32)
    negated = body.op("Neg", x)
    name = body.returning(y, negated, x, negated, y).add(runtime, route)
    arguments = runtime.tensors([matrix(), f32(0), i32(7)])
    results = runtime.execute(name, arguments, outputs=5)
    runtime.release(*arguments)
    for result, values in zip(results, [i32(7), -matrix(), matrix(), -matrix(), i32(7)], strict=True):
        runtime.expect(result, values)
        runtime.release(result)


@FUN_17
@each_route
def test_no_outputs(runtime, route):
    body = Body()
    body.op("Neg", body.parameter())
    runtime.execute(body.add(runtime, route), [f32(1)], outputs=0, room=1)
    runtime.settle()


@FUN_17
@only(*EVERY_MODE)
@each_dtype(ALL)
@sampled
@runs("Const")
def test_constant(runtime, dtype):
    body = Body()
    runtime.check(body.returning(body.const(awkward(dtype))).add(runtime), [], awkward(dtype))


@FUN_17
@each_route
@runs("Const")
def test_constant_is_a_snapshot(runtime, route):
    body, values = Body(), matrix()
    name = body.returning(body.const(values)).add(runtime, route)
    values[...] = 0
    runtime.check(name, [], matrix())


@Clause("FUN-18", "A function may call functions that were added before it, more than once and at any depth.")
@each_route
def test_nested_calls(runtime, route):
    inner = Body("level0")
    x, y = inner.parameter(), inner.parameter()
    inner.returning(y, inner.op("AddV2", x, y)).add(runtime, route)
    for level in (1, 2, 3):
        body = Body(f"level{level}")
        pair = [body.parameter(), body.parameter()]
        for _ in range(2):
            pair = body.node(f"level{level - 1}", pair, count=2)
        body.returning(*pair).add(runtime, route)
    # Each of the eight innermost calls takes one step along the Fibonacci numbers.
    runtime.check("level3", [f32(0), f32(1)], [f32(21), f32(34)])


@Clause(
    "FUN-19",
    """A node with an unknown op, inputs that differ in dtype or too few inputs is INVALID_ARGUMENT or
    NOT_FOUND, when the function is added or when it is called. The context goes on.""",
)
@cases(
    "name, used", {"unknown_op": ("NoSuchOp", [0]), "dtypes": ("AddV2", [0, 1]), "too_few": ("AddV2", [0])}
)
def test_wrong_node(runtime, name, used):
    body = Body()
    parameters = [body.parameter(), body.parameter(INT32)]
    body.returning(body.op(name, *(parameters[index] for index in used)))
    arguments = runtime.tensors([f32(1), i32(1)])
    with runtime.refusal(*INVALID_OR_NOT_FOUND):
        runtime.settle(runtime.execute(body.add(runtime), arguments))
    runtime.check(Body.binary("MatMul", name="g").add(runtime), [matrix()], matrix_squared())


@Clause("FUN-20", "A function belongs to its context. Another may have another body under the same name.")
@each_route
def test_functions_stay_with_their_context(runtime, route):
    other = runtime.open()
    name = Body.binary("MatMul").add(runtime, route)
    runtime.check(name, [matrix()], matrix_squared())
    other.refuses(name, [matrix()], codes=[Code.NOT_FOUND])
    other.check(Body.binary("AddV2").add(other, route), [matrix()], 2 * matrix())
    other.close()
    runtime.check(name, [matrix()], matrix_squared())


@Clause("FUN-21", "Threads may call one function at the same time, and each gets its own results.")
def test_calls_from_threads(runtime):
    body = Body()
    total = x = body.parameter(shape=(2, 2))
    for _ in range(7):
        total = body.op("AddV2", total, x)
    name = body.returning(total).add(runtime)

    def call(offset):
        for step in range(20):
            runtime.check(name, [matrix() + offset + step], 8 * (matrix() + offset + step))

    together(runtime, *(partial(call, 100 * thread) for thread in range(4)))
