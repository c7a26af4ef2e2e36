"""Executors: whose ops they run, when, and how many they take at once."""

import threading
from functools import partial

from tensorproof import Code
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import ASYNC, SYNC, Clause, cases, each, only, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import INT32, f32, i32
from tensorproof_suite.runtime._support.optional.executors import (
    Executor,
    Gate,
    in_background,
    thread_executor,
)
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.threads import PATIENCE_SECONDS, Background, promptly
from tensorproof_suite.runtime._support.variables import Variable

each_kind = cases("asynchronous", {"sync_executor": False, "async_executor": True})


def is_asynchronous(runtime):
    return thread_executor(runtime).call("is_asynchronous")


@Clause(
    "CTX-03",
    """A context and an executor that one of its threads still uses may be closed in either order. The next
    context on that thread has an executor of its own.""",
)
@each("first", ["context_first", "executor_first"])
@each_kind
def test_closing_order(runtime, asynchronous, first):
    context = runtime.open()
    executor = Executor(context, asynchronous=asynchronous).outliving(runtime)
    context.optional("set_thread_executor", executor)
    x = context.upload(matrix())
    context.release(*context.check("MatMul", [x, x], matrix_squared()), x)
    for closed in [context, executor][:: 1 if first == "context_first" else -1]:
        closed.close()
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())
    expect_equal(is_asynchronous(runtime), runtime.options.asynchronous)


EXE_08 = Clause(
    "EXE-08",
    """A thread uses the context's executor, which is asynchronous if the context is, until it sets another.
    That changes no other thread and no other context. Tensors and functions carry over from one executor to
    the next.""",
)


@EXE_08
def test_executor_is_for_one_thread(runtime):
    usual, other = runtime.options.asynchronous, runtime.open()
    expect_equal(is_asynchronous(runtime), usual)
    with Executor(runtime, asynchronous=not usual).installed():
        expect_equal(is_asynchronous(runtime), not usual)
        expect_equal(promptly(runtime, "thread_executor", partial(is_asynchronous, runtime)), usual)
        expect_equal(is_asynchronous(other), usual)
    expect_equal(is_asynchronous(runtime), usual)


@EXE_08
@each("through", ["op", "function"])
def test_swapping_executors(runtime, through):
    op = "Neg"
    if through == "function":
        body = Body()
        op = body.returning(body.op("Neg", body.parameter(INT32))).add(runtime)
    tensor, value = runtime.upload(i32(42)), i32(42)
    for asynchronous in (False, True, False, True):
        with Executor(runtime, asynchronous=asynchronous).installed():
            tensor, value = runtime.run(op, [tensor]), -value
            runtime.expect(tensor, value)


EXE_09 = Clause(
    "EXE-09",
    """With an in-flight limit N, execute blocks until fewer than N ops are unfinished: if the first op
    stalls, N - 1 calls return, and the rest do once it ends, with the error of an op before them if
    one fails. 0 is no limit, and a synchronous executor ignores it.""",
    modes=[SYNC],
)


@EXE_09
@cases("limit", {str(limit): limit for limit in (1, 2, 5)})
def test_in_flight_limit(runtime, limit):
    executor, gate = Executor(runtime, asynchronous=True, limit=limit), Gate(runtime)
    one, results, at_limit = runtime.upload(i32(1)), [], threading.Event()

    def count_up():
        for _ in range(limit + 3):
            if len(results) == limit - 1:
                at_limit.set()
            results.append(runtime.run("AddV2", [results[-1], one]) if results else gate.hold())

    calls = Background(runtime, f"call {limit}", partial(executor.perform, count_up))
    try:
        expect(at_limit.wait(PATIENCE_SECONDS), expected=f"{limit - 1} call(s) to return", got=len(results))
        calls.expect_waiting()
        expect_equal(len(results), limit - 1, call="the number of calls that returned")
    finally:
        gate.open()
    calls.result()
    runtime.expect(results[-1], Gate.VALUE + limit + 2)


@EXE_09
def test_no_limit(runtime):
    executor, gate, one = Executor(runtime, asynchronous=True), Gate(runtime), runtime.upload(i32(1))

    def count_up():
        with gate.closed() as total:
            for _ in range(300):
                total = runtime.run("AddV2", [total, one])
        runtime.expect(total, Gate.VALUE + 300)

    promptly(runtime, "queueing 300 ops", partial(executor.perform, count_up))


@EXE_09
def test_synchronous_executor_ignores_limit(runtime):
    executor = Executor(runtime, asynchronous=False, limit=1)
    square = partial(runtime.check, "MatMul", [matrix()] * 2, matrix_squared())
    promptly(runtime, "MatMul", partial(executor.perform, square))


@EXE_09
def test_failure_frees_blocked_call(runtime):
    executor, gate = Executor(runtime, asynchronous=True, limit=3), Gate(runtime)
    zero = runtime.upload(i32(0))

    def divide():
        quotient = runtime.run("FloorDiv", [gate.hold(), zero])
        runtime.download(runtime.run("Neg", [quotient]))

    calls = Background(runtime, "the third call", partial(executor.perform, divide))
    try:
        calls.expect_waiting()
    finally:
        gate.open()
    with runtime.failure(Code.INVALID_ARGUMENT):
        calls.result()


EXE_13 = Clause(
    "EXE-13",
    """An asynchronous executor runs its ops in order, after execute has returned. Each sees the inputs and
    attributes that it was given, though they have been released or changed, and a variable as the ops before
    it left it.""",
    modes=[ASYNC],
)


@EXE_13
@runs("Mul")
def test_queued_ops_run_in_order(runtime):
    variable, gate = Variable.holding(runtime, f32(1)), Gate(runtime)
    two, ten = runtime.tensors([f32(2), f32(10)])

    def queue():
        with gate.closed():
            reads = [variable.read()]
            variable.assign(ten)
            reads.append(variable.read())
            variable.update("AssignAddVariableOp", runtime.run("Mul", [reads[-1], two]))
            reads.append(variable.read())
            runtime.release(two, ten, variable.handle)
        return reads

    reads = promptly(runtime, "queueing behind a Recv", queue)
    for read, value in zip(reads, (1, 10, 30), strict=True):
        runtime.expect(read, f32(value))


@EXE_13
def test_queued_op_has_not_run(runtime):
    variable, ten = Variable.holding(runtime, f32(1)), runtime.upload(f32(10))
    runtime.settle()
    with Gate(runtime).closed():
        variable.assign(ten)
        in_background(runtime, "a read on another executor", partial(variable.expect, f32(1))).result()
    variable.expect(f32(10))


@EXE_13
@runs("Squeeze")
def test_attributes_are_copied_when_queued(runtime):
    x, axes = runtime.upload(matrix()[None, :, None]), [0]
    with Gate(runtime).closed():
        squeezed = runtime.run("Squeeze", [x], {"squeeze_dims": axes})
        axes[0] = 2
    runtime.expect(squeezed, matrix()[:, None])


@Clause(
    "EXE-14",
    """Whatever needs an unfinished op's output waits for it, on any thread: download, wait, and an op or a
    copy on another executor. Finished tensors can be read meanwhile.""",
    modes=[ASYNC],
)
@each("need", ["download", "wait", "op", "copy_to"])
@runs(lambda case: ["Abs"] if case["need"] == "op" else [])
def test_waiting_for_output(runtime, need):
    executor, finished = thread_executor(runtime), runtime.run("Neg", [matrix()])
    runtime.settle()

    def use(pending):
        if need == "wait":
            return executor.call("wait")
        if need == "op":
            pending = runtime.run("Abs", [pending])
        elif need == "copy_to":
            pending = runtime.copy_to(pending, runtime.cpu())
        return runtime.expect(pending, Gate.VALUE * 2)

    with Gate(runtime).closed() as held:
        waiting = in_background(runtime, need, partial(use, runtime.run("AddV2", [held, held])))
        waiting.expect_waiting()
        in_background(runtime, "download", partial(runtime.expect, finished, -matrix())).result()
    waiting.result()


EXE_15 = Clause(
    "EXE-15",
    """Closing an executor lets its queued ops finish, and raises no op's error. A context may be closed with
    ops queued, or with an error that nobody asked for.""",
)


@EXE_15
def test_closing_finishes_queued_ops(runtime):
    variable, one = Variable.holding(runtime, f32(0)), runtime.upload(f32(1))
    runtime.settle()
    executor, gate = Executor(runtime, asynchronous=True), Gate(runtime)
    with executor.installed(), gate.closed():
        for _ in range(50):
            variable.update("AssignAddVariableOp", one)
        last = variable.read()
    executor.close()
    variable.expect(f32(50))
    runtime.expect(last, f32(50))


@EXE_15
def test_closing_poisoned_executor(runtime):
    executor = Executor(runtime, asynchronous=True)
    failed = executor.perform(lambda: runtime.run("FloorDiv", [i32(1), i32(0)]))
    executor.close()
    with runtime.failure(Code.INVALID_ARGUMENT):
        runtime.download(failed)
    runtime.check("Neg", [matrix()], -matrix())


@EXE_15
@only(ASYNC)
@cases("divisor", {"queued": 1, "failed": 0})
def test_closing_busy_context(runtime, divisor):
    context = runtime.open()
    x, divisor = context.tensors([i32(7), i32(divisor)])
    for _ in range(50):
        x = context.run("Neg", [x])
    context.run("FloorDiv", [x, divisor])
    promptly(runtime, "close", context.close)
    runtime.check("Neg", [matrix()], -matrix())
