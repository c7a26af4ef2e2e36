"""Tracing: what is known before a function runs, and that it then agrees with eager execution."""

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import EVERY_MODE, SYNC, Clause, cases, each, runs, sampled
from tensorproof_suite.runtime._support.compare import EXACT_ANY_ZERO
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import FLOAT32, INT32, f32, i32
from tensorproof_suite.runtime._support.examples import OPS_WITH_OUTPUTS, example
from tensorproof_suite.runtime._support.optional.functions import Body, Trace, each_route
from tensorproof_suite.runtime._support.runtime import flatten
from tensorproof_suite.runtime._support.variables import Variable
from tensorproof_suite.runtime.functions._programs import Program

FUN_10 = Clause(
    "FUN-10",
    """A finished trace is a function of its context, which outlives the trace. Traces that are open at once
    do not mix, and one that is closed unfinished adds nothing.""",
)


@FUN_10
def test_traced_function_runs(runtime):
    name = Body.binary("MatMul").add(runtime, "traced")
    runtime.check(name, [matrix()], matrix_squared())
    runtime.check(name, [2 * matrix()], 4 * matrix_squared())


@FUN_10
@runs("Mul", "Sub")
def test_traces_do_not_mix(runtime):
    traces = {op: Trace(runtime, op.lower()) for op in ("AddV2", "Mul", "Sub")}
    parameters = {op: trace.parameter(FLOAT32, ()) for op, trace in traces.items()}
    results = {op: trace.op(op, [parameters[op]] * 2) for op, trace in traces.items()}
    traces.pop("Sub").close()
    for op, trace in traces.items():
        trace.call("finish", results[op])
    runtime.check("addv2", [f32(3)], f32(6))
    runtime.check("mul", [f32(3)], f32(9))
    runtime.refuses("sub", [f32(3)], codes=[Code.NOT_FOUND])


@Clause("FUN-11", "A function's results come in the order of its outputs, whatever that of its nodes.")
@each_route
def test_outputs_keep_their_order(runtime, route):
    body = Body()
    a, b = body.parameter(shape=(2, 2)), body.parameter(shape=(2, 2))
    twice, total = body.op("AddV2", b, b), body.op("AddV2", a, b)
    name = body.returning(total, body.op("MatMul", total, twice), twice).add(runtime, route)
    a, b = f32([[0, 1], [1, 0]]), matrix()
    runtime.check(name, [a, b], [a + b, (a + b) @ (b + b), b + b])


# Their results' shapes depend on the values of an input.
SHAPED_BY_VALUES = {
    *("Sum", "Prod", "Mean", "Max", "Min", "All", "Any", "ArgMax", "ArgMin"),
    *("Reshape", "ExpandDims", "Transpose", "BroadcastTo", "ConcatV2", "Concat", "Split", "Slice"),
    *("GatherV2", "Fill", "Range", "OneHot"),
    *("Conv2DBackpropInput", "Conv2DBackpropFilter", "StridedSlice", "Pad", "PadV2", "Tile", "SplitV"),
    *("ReverseV2", "Cumsum", "TopKV2", "Where", "ScatterNd", "UnsortedSegmentSum"),
}
FUN_26 = Clause(
    "FUN-26",
    """While tracing, each result's dtype is known, and so is its shape if that follows from the shapes of the
    inputs. Where it depends on values, whatever is claimed of it is true.""",
    modes=[SYNC],
)


@FUN_26
@each("op", OPS_WITH_OUTPUTS)
def test_inferred_result(runtime, op):
    call, trace = example(op), Trace(runtime)
    symbols = Body.around(call).record(trace)
    for symbol, values in zip(symbols, call.outputs, strict=True):
        trace.expect_inferred(symbol, values, exactly=op not in SHAPED_BY_VALUES)
    trace.call("finish", symbols)
    runtime.check("f", flatten(call.inputs), call.outputs, tolerance=call.tolerance)


@FUN_26
@each("op", sorted(SHAPED_BY_VALUES))
def test_inferred_from_constants(runtime, op):
    call, trace, body = example(op), Trace(runtime), Body()
    body.returning(*body.node(op, call.map_inputs(body.const), call.attrs, count=len(call.outputs)))
    for symbol, values in zip(body.record(trace), call.outputs, strict=True):
        trace.expect_inferred(symbol, values, exactly=False)


@FUN_26
@runs("Cast")
def test_inferred_through_chain(runtime):
    trace = Trace(runtime)
    (table,) = trace.op("AddV2", [trace.parameter(INT32, (3, 1)), trace.parameter(INT32, (4,))])
    (floats,) = trace.op("Cast", [table], {"DstT": FLOAT32})
    (product,) = trace.op("MatMul", [floats, trace.parameter(FLOAT32, (3, 2))], {"transpose_a": True})
    trace.expect_inferred(product, f32([[0] * 2] * 4), exactly=True)


@Clause(
    "FUN-27",
    """Tracing an op whose inputs differ in dtype, or have known shapes that do not fit, is INVALID_ARGUMENT.
    The trace goes on without it.""",
    modes=[SYNC],
)
@cases(
    "op, dtype, shape",
    {
        "dtype": ("AddV2", INT32, (2, 2)),
        "broadcast": ("AddV2", FLOAT32, (3,)),
        "inner_size": ("MatMul", FLOAT32, (3, 2)),
        "rank": ("MatMul", FLOAT32, (2,)),
    },
)
def test_mistake_while_tracing(runtime, op, dtype, shape):
    trace = Trace(runtime)
    x = trace.parameter(FLOAT32, (2, 2))
    (wrong,) = trace.op("Const", [], {"value": sample(shape, dtype), "dtype": dtype})
    with runtime.failure(Code.INVALID_ARGUMENT):
        trace.op(op, [x, wrong])
    trace.call("finish", trace.op("MatMul", [x, x]))
    runtime.check("f", [matrix()], matrix_squared())


@Clause(
    "FUN-28",
    """Nothing runs while a function is traced or added, even on constants: an update happens, and an op
    fails, only when it is called.""",
)
@each_route
def test_nothing_runs_before_call(runtime, route):
    variable, body = Variable.holding(runtime, i32(1)), Body()
    handle = body.op("VarHandleOp", dtype=INT32, shape=(), shared_name="v")
    body.effect("AssignAddVariableOp", handle, body.const(i32(10)))
    name = body.add(runtime, route)
    failing = Body("failing")
    failing.returning(failing.op("FloorDiv", failing.const(i32(1)), failing.const(i32(0)))).add(
        runtime, route
    )
    variable.expect(i32(1))
    runtime.check(name, [], [])
    variable.expect(i32(11))
    runtime.refuses(failing.name, [])


FUN_29 = Clause(
    "FUN-29",
    """One program gives NumPy's results, and leaves its variable with NumPy's value, whether it is run
    eagerly, added as a definition or traced. The programs are seeded, and exact in any order of
    arithmetic.""",
    modes=EVERY_MODE,
)


def check_program(runtime, program, route):
    variable = Variable.holding(runtime, program.initial)
    arguments, body = [variable.handle, *program.arguments], program.body
    if route == "eager":
        results = body.run_eagerly(runtime, arguments)
    elif route == "defined":
        results = runtime.execute(body.add(runtime), arguments, outputs=len(program.results))
    else:
        trace = Trace(runtime, body.name)
        symbols = body.record(trace)
        for symbol, values in zip(symbols, program.results, strict=True):
            trace.expect_inferred(symbol, values, exactly=False)
        trace.call("finish", symbols)
        results = runtime.execute(body.name, arguments, outputs=len(program.results))
    for result, values in zip(results, program.results, strict=True):
        runtime.expect(result, values, EXACT_ANY_ZERO)
    runtime.expect(variable.read(), program.final, EXACT_ANY_ZERO)


each_way = each("route", ["eager", "defined", "traced"])


@FUN_29
@each_way
@cases("seed", {f"seed{seed}": seed for seed in range(24)})
@sampled
@runs(lambda case: Program(case["seed"]).ops)
def test_random_program(runtime, seed, route):
    check_program(runtime, Program(seed), route)


@FUN_29
@each_way
@cases("seed", {f"seed{seed}": seed for seed in range(100, 108)})
@sampled
@runs(lambda case: Program(case["seed"], ["any"] * 3).ops)
def test_random_program_across_devices(runtime, seed, route):
    runtime = runtime.open(cpus=3)
    check_program(runtime, Program(seed, [runtime.cpu(index) for index in range(3)]), route)
