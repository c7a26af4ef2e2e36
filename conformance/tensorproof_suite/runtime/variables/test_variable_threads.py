"""Variables that several threads use at once.

Each outcome is the same whatever order the threads take, so a sound backend cannot fail by chance.
"""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect
from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases, each, only, runs
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.dtypes import FLOAT32, f32
from tensorproof_suite.runtime._support.optional.executors import Executor
from tensorproof_suite.runtime._support.threads import together
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, Variable

# Many, because a thread that lets go of a lock usually wins it back before a single other thread wakes.
THREADS, STEPS = 16, 100
# Long enough for updates to overlap, in native code and in NumPy, which lets go of the GIL.
LENGTH = 16384
LOCKING = {"use_locking": True}


def filled(value):
    return np.full(LENGTH, value, FLOAT32)


def repeatedly(action, *arguments, **keywords):
    def task():
        for _ in range(STEPS):
            action(*arguments, **keywords)

    return task


def zeros(runtime, *names):
    return [Variable.holding(runtime, filled(0), name) for name in names]


def momentum_steps(var, accum, rate):
    """With momentum 1, each step adds 1 to accum, and then takes rate * accum from var."""
    operands = var.runtime.tensors([f32(rate), filled(1), f32(1)])
    return repeatedly(var.update, "ResourceApplyMomentum", accum.handle, *operands, attrs=LOCKING)


VAR_07 = Clause(
    "VAR-07",
    """An op locks its variables in one global order, whatever that of its arguments. Threads that run
    ResourceApplyMomentum with use_locking on (a, b) and on (b, a), or round a ring, all finish and lose
    nothing.""",
)


@VAR_07
@cases("names", {"pair": "ab", "ring": "abc"})
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_lock_order(runtime, names):
    ring = zeros(runtime, *names)
    tasks = [momentum_steps(ring[at - 1], ring[at], rate=0) for at in range(len(ring))]
    together(runtime, *tasks, *tasks)
    for variable in ring:
        variable.expect(filled(2 * STEPS))


@VAR_07
@only(SYNC)
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_lock_order_among_executors(runtime):
    a, b = zeros(runtime, "a", "b")

    def on_own_executor(steps):
        executor = Executor(runtime, asynchronous=True)
        return lambda: (executor.perform(steps), executor.call("wait"))

    together(runtime, *(on_own_executor(momentum_steps(*pair, rate=0)) for pair in [(a, b), (b, a)] * 2))
    a.expect(filled(2 * STEPS))
    b.expect(filled(2 * STEPS))


@Clause(
    "VAR-08",
    """Giving ResourceApplyMomentum one variable as both var and accum does not deadlock. It succeeds, or is
    INVALID_ARGUMENT or UNIMPLEMENTED, and leaves the variable unlocked.""",
)
@each("through", ["one_handle", "two_handles"])
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_same_variable_twice(runtime, through):
    var = Variable.holding(runtime, f32(1))
    accum = var if through == "one_handle" else Variable.named(runtime)

    def apply():
        with runtime.may_refuse(Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED):
            inputs = [var.handle, accum.handle, f32(1), f32(1), f32(1)]
            runtime.settle(runtime.execute("ResourceApplyMomentum", inputs, LOCKING, outputs=0))

    together(runtime, apply)
    together(runtime, lambda: var.assign(f32(5)))
    accum.expect(f32(5))


@Clause(
    "VAR-17",
    """AssignAddVariableOp, AssignSubVariableOp and, with use_locking, ResourceApplyGradientDescent are
    atomic: no update is lost among threads, whether or not they share a handle.""",
)
@each("through", ["one_handle", "own_handles"])
@cases(
    "op, rates, sign, attrs",
    {
        "add": ("AssignAddVariableOp", [], 1, {}),
        "sub": ("AssignSubVariableOp", [], -1, {}),
        "descent": ("ResourceApplyGradientDescent", [f32(1)], -1, LOCKING),
    },
)
@runs(*ASSIGN_AND_READ)
def test_no_update_is_lost(runtime, op, rates, sign, attrs, through):
    (variable,) = zeros(runtime, "v")
    operands = runtime.tensors([*rates, filled(1)])
    handles = [
        variable if through == "one_handle" else Variable.named(runtime, shape=(LENGTH,))
        for _ in range(THREADS)
    ]
    together(runtime, *(repeatedly(handle.update, op, *operands, attrs=attrs) for handle in handles))
    variable.expect(filled(sign * THREADS * STEPS))


@Clause(
    "VAR-18",
    """With use_locking, ResourceApplyMomentum updates var and accum as one step: threads that share them get
    the result of running one after another.""",
)
@runs(*ASSIGN_AND_READ, "ResourceApplyMomentum")
def test_variables_are_updated_together(runtime):
    var, accum = zeros(runtime, "var", "accum")
    together(runtime, *[momentum_steps(var, accum, rate=-1)] * THREADS)
    # var sums the values that accum takes, and is right only if each step saw its own.
    steps = THREADS * STEPS
    accum.expect(filled(steps))
    var.expect(filled(steps * (steps + 1) // 2))


@Clause(
    "VAR-19",
    """A read while another thread adds to the variable sees whole updates only, and never fewer than an
    earlier read.""",
)
@runs(*ASSIGN_AND_READ, "AssignAddVariableOp")
def test_reads_are_not_torn(runtime):
    (variable,) = zeros(runtime, "v")
    seen = [0]

    def read():
        tensor = variable.read()
        values = runtime.download(tensor)
        runtime.release(tensor)
        count = float(values.max(initial=0))
        expect_array(values, filled(count))
        expect(
            count >= seen[-1],
            expected=f"at least the {seen[-1]:g} that was read before",
            got=count,
            severity=Severity.CRITICAL,
        )
        seen.append(count)

    add = repeatedly(variable.update, "AssignAddVariableOp", runtime.upload(filled(1)))
    together(runtime, repeatedly(read), add, add)
    variable.expect(filled(2 * STEPS))
