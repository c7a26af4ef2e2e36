"""Errors of ops that run after execute has returned."""

from contextlib import contextmanager
from functools import partial

from tensorproof import Code, Severity, StatusError
from tensorproof_suite.runtime._support.cases import ASYNC, ON_HOST, Clause, cases, each, only, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import f32, i32
from tensorproof_suite.runtime._support.optional.executors import (
    Executor,
    Gate,
    in_background,
    thread_executor,
)
from tensorproof_suite.runtime._support.threads import Background, promptly
from tensorproof_suite.runtime._support.variables import Variable


def divide_by_zero(runtime):
    return runtime.run("FloorDiv", [i32(1), i32(0)]), Code.INVALID_ARGUMENT


def read_unassigned(runtime):
    return Variable.named(runtime).read(), Code.FAILED_PRECONDITION


# Faults that only running the op can show. Each gives the op's output and its code.
each_fault = cases("fault", {"division": divide_by_zero, "variable": read_unassigned})


def expect_failed(runtime, tensor, code=Code.INVALID_ARGUMENT):
    with runtime.failure(code):
        runtime.download(tensor)


def expect_still_failed(runtime, tensor, code):
    """The backend has reported the op's error, so any values would be made up."""
    with runtime.failure(code, if_accepted=Severity.CRITICAL):
        runtime.download(tensor)


def expect_poisoned(runtime, x, code=Code.INVALID_ARGUMENT):
    executor = thread_executor(runtime)
    for _ in range(2):
        with runtime.failure(code):
            executor.call("wait")
        with runtime.failure(code):
            runtime.download(runtime.run("MatMul", [x, x]))
        with runtime.failure(code):
            runtime.download(runtime.copy_to(x, runtime.cpu(1)))


def clear(runtime, code=Code.INVALID_ARGUMENT):
    executor = thread_executor(runtime)
    with runtime.failure(code):
        executor.call("wait")
    executor.call("clear_error")


EXE_04 = Clause(
    "EXE-04",
    """On an asynchronous executor an op that fails as it runs is accepted, and downloading its output gives
    the error. From then on so does every wait, every valid op and every copy to another device. Tensors that
    were finished can still be read. Shapes that do not fit may instead be refused by execute, which poisons
    nothing.""",
    modes=[ASYNC],
)


@EXE_04
@each_fault
def test_error_poisons_executor(runtime, fault):
    runtime = runtime.open(cpus=2)
    x = runtime.run("Neg", [-matrix()])
    failed, code = fault(runtime)
    expect_failed(runtime, failed, code)
    expect_poisoned(runtime, x, code)
    runtime.expect(x, matrix())


@EXE_04
def test_shape_error(runtime):
    runtime = runtime.open(cpus=2)
    x, wrong = runtime.tensors([matrix(), sample((3, 2))])
    try:
        failed = runtime.run("MatMul", [x, wrong])
    except StatusError:
        with runtime.failure(Code.INVALID_ARGUMENT):
            raise
        runtime.check("MatMul", [x, x], matrix_squared())
    else:
        expect_failed(runtime, failed)
        expect_poisoned(runtime, x)


@EXE_04
@runs("Split")
def test_every_output_fails(runtime):
    x = runtime.upload(matrix())
    with Gate(runtime).closed() as absent_axis:
        parts = runtime.execute("Split", [absent_axis, x], {"num_split": 2}, outputs=2)
    for part in parts:
        expect_failed(runtime, part)


EXE_05A = Clause(
    "EXE-05a",
    """After clear_error, wait and new ops succeed. A failed output stays failed, and so does whatever is
    computed from it. Clearing an executor that has no error changes nothing.""",
    modes=[ASYNC],
)


@EXE_05A
@each_fault
def test_clearing(runtime, fault):
    failed, code = fault(runtime)
    clear(runtime, code)
    thread_executor(runtime).call("wait")
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())
    expect_still_failed(runtime, failed, code)


@EXE_05A
@each("op", ["Neg", "AddN"])
@each_fault
def test_failure_spreads(runtime, fault, op):
    failed, code = fault(runtime)
    clear(runtime, code)
    with runtime.failure(code, if_accepted=Severity.CRITICAL):
        runtime.download(runtime.run(op, [[failed] * 2 if op == "AddN" else failed]))


@Clause(
    "EXE-05b", "After clear_error, a copy of a failed output to another device has its error.", modes=[ASYNC]
)
def test_failure_spreads_to_copy(runtime):
    runtime = runtime.open(cpus=2)
    failed, code = divide_by_zero(runtime)
    clear(runtime, code)
    with runtime.failure(code, if_accepted=Severity.CRITICAL):
        promptly(runtime, "the download", lambda: runtime.download(runtime.copy_to(failed, runtime.cpu(1))))


@EXE_05A
def test_second_error_is_its_own(runtime):
    first, first_code = divide_by_zero(runtime)
    clear(runtime, first_code)
    second, second_code = read_unassigned(runtime)
    clear(runtime, second_code)
    expect_still_failed(runtime, first, first_code)
    expect_still_failed(runtime, second, second_code)


@EXE_05A
def test_clearing_works_again(runtime):
    for _ in range(3):
        clear(runtime, divide_by_zero(runtime)[1])
        runtime.check("MatMul", [matrix()] * 2, matrix_squared())


@EXE_05A
def test_clearing_without_error(runtime):
    with Gate(runtime).closed() as held:
        queued = runtime.run("Neg", [held])
        clearing = Background(runtime, "clear_error", partial(thread_executor(runtime).call, "clear_error"))
    clearing.result()
    runtime.expect(queued, -Gate.VALUE)


@Clause(
    "EXE-06",
    """Ops that were queued behind a failure never run, even after clearing, and their outputs carry that
    failure. The ops before it keep their effects.""",
    modes=[ASYNC],
)
def test_ops_behind_failure(runtime):
    variable = Variable.holding(runtime, f32(1))
    zero, ten = runtime.tensors([i32(0), f32(10)])
    with Gate(runtime).closed() as held:
        variable.update("AssignAddVariableOp", ten)
        before = variable.read()
        runtime.run("FloorDiv", [held, zero])
        variable.assign(ten)
        behind = [runtime.run("Neg", [ten]), variable.read()]
    clear(runtime)
    variable.expect(f32(11))
    runtime.expect(before, f32(11))
    for tensor in behind:
        expect_failed(runtime, tensor)


EXE_07 = Clause(
    "EXE-07",
    """The barrier waits for the context's executor and for those that threads have set. It reports an error
    of theirs once, and clears them all.""",
    modes=[ASYNC],
)


@EXE_07
@each_fault
def test_barrier_reports_once(runtime, fault):
    failed, code = fault(runtime)
    with runtime.failure(code):
        runtime.optional("barrier")
    runtime.optional("barrier")
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())
    expect_still_failed(runtime, failed, code)


@contextmanager
def using(runtime, whose):
    if whose == "thread":
        with Executor(runtime, asynchronous=True).installed():
            yield
    else:
        yield


@EXE_07
@each("whose", ["context", "thread"])
def test_barrier_waits(runtime, whose):
    gate = Gate(runtime)
    runtime.optional("barrier")
    with using(runtime, whose):
        with gate.closed():
            barrier = Background(runtime, "barrier", partial(runtime.optional, "barrier"))
            barrier.expect_waiting()
        barrier.result()


@EXE_07
@only(*ON_HOST)
def test_barrier_clears_executor_of_other_thread(runtime):
    with using(runtime, "thread"):
        divide_by_zero(runtime)
        with runtime.failure(Code.INVALID_ARGUMENT):
            promptly(runtime, "barrier", partial(runtime.optional, "barrier"))
        runtime.check("MatMul", [matrix()] * 2, matrix_squared())


@EXE_07
def test_barrier_clears_every_executor(runtime):
    divide_by_zero(runtime)
    with using(runtime, "thread"):
        divide_by_zero(runtime)
        with runtime.failure(Code.INVALID_ARGUMENT):
            runtime.optional("barrier")
        runtime.check("MatMul", [matrix()] * 2, matrix_squared())
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())


@Clause(
    "EXE-16",
    """An error poisons one executor. Other executors and other contexts go on, until an op of theirs takes a
    failed output.""",
    modes=[ASYNC],
)
def test_error_stays_on_its_executor(runtime):
    failed, code = divide_by_zero(runtime)
    expect_failed(runtime, failed, code)
    runtime.open().check("MatMul", [matrix()] * 2, matrix_squared())

    def go_on():
        runtime.check("MatMul", [matrix()] * 2, matrix_squared())
        with runtime.failure(code, if_accepted=Severity.CRITICAL):
            runtime.download(runtime.run("Neg", [failed]))

    in_background(runtime, "ops on a synchronous executor", go_on).result()
    Executor(runtime, asynchronous=True).perform(go_on)


@Clause("DBG-02", "The on-device shape of a failed output is that op's error.", modes=[ASYNC])
@each_fault
def test_on_device_shape_of_failed_output(runtime, fault):
    failed, code = fault(runtime)
    with runtime.failure(code):
        runtime.optional("on_device_shape", failed)
