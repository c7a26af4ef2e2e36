"""Contexts: their options, their lifetimes, and threads that share one."""

from functools import partial

from tensorproof import Placement
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases, each, only
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.threads import together


@Clause("CTX-01", "A context reports the placement policy that it was opened with, which defaults to SILENT.")
@cases("options", {"default": {}, **{policy.value: {"placement": policy} for policy in Placement}})
def test_policy_is_reported(runtime, options):
    expect_equal(runtime.open(**options).optional("placement"), options.get("placement", Placement.SILENT))


CTX_05 = Clause(
    "CTX-05",
    """Contexts are independent: opening or closing one changes neither the tensors nor the options of
    another.""",
)


@CTX_05
@each("closed", ["older", "newer"])
def test_closing_spares_other_context(runtime, closed):
    contexts = [runtime.open(), runtime.open()]
    tensors = [context.upload(matrix() + at) for at, context in enumerate(contexts)]
    kept = int(closed == "older")
    contexts[1 - kept].close()
    contexts[kept].expect(tensors[kept], matrix() + kept)
    contexts[kept].check("Identity", [tensors[kept]], matrix() + kept)


@CTX_05
def test_devices_stay_with_their_context(runtime):
    before = list(runtime.devices())
    runtime.open(cpus=3).start()
    expect_equal(list(runtime.devices()), before)
    expect_equal(list(runtime.open().devices()), before)


@CTX_05
def test_policy_stays_with_its_context(runtime):
    strict, lenient = (runtime.open(cpus=2, placement=p) for p in (Placement.EXPLICIT, Placement.SILENT))
    strict.start()
    lenient.check("MatMul", [matrix()] * 2, matrix_squared(), device=lenient.cpu(1))
    strict.refuses("MatMul", [matrix()] * 2, device=strict.cpu(1))


@Clause(
    "CTX-06",
    """A context may be closed unused, or with handles unreleased. The next one works, however many came
    before.""",
)
@each("use", ["unused", "released", "unreleased"])
def test_contexts_in_turn(runtime, use):
    for turn in range(10):
        context = runtime.open()
        context.start()
        if use != "unused":
            context.expect(context.upload(matrix() + turn), matrix() + turn)
        if use == "unreleased":
            context.forget_handles()
        context.close()
    runtime.expect(runtime.upload(matrix()), matrix())


CTX_07 = Clause(
    "CTX-07",
    """Threads may share a context and its tensors. Each gets its own results and, in a synchronous context,
    its own errors. A handle made on one thread may be used and released on another.""",
)


def add_repeatedly(runtime, shared, offset):
    for step in range(25):
        runtime.check("AddV2", [shared, f32(offset + step)], matrix() + (offset + step))


@CTX_07
def test_threads_share_an_input(runtime):
    shared = runtime.upload(matrix())
    together(runtime, *(partial(add_repeatedly, runtime, shared, 100 * thread) for thread in range(4)))


@CTX_07
@only(SYNC)
def test_errors_stay_on_their_thread(runtime):
    shared = runtime.upload(matrix())

    def fail_repeatedly():
        for _ in range(25):
            runtime.refuses("AddV2", [shared, f32([1, 2, 3])])

    together(runtime, fail_repeatedly, partial(add_repeatedly, runtime, shared, 0))


@CTX_07
def test_handle_outlives_its_thread(runtime):
    made = []
    together(runtime, lambda: made.append(runtime.run("AddV2", [matrix(), f32(1)])))
    runtime.expect(made[0], matrix() + 1)
    together(runtime, lambda: runtime.release(made[0]))


@Clause("CTX-08", "Threads may each open, use and close a context of their own at the same time.")
def test_context_for_each_thread(runtime):
    def use(offset):
        context = runtime.open()
        add_repeatedly(context, context.upload(matrix()), offset)
        context.close()

    together(runtime, *(partial(use, 100 * thread) for thread in range(4)))
