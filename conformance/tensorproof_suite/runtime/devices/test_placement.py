"""Where an op runs, and what happens to inputs that are elsewhere."""

from functools import partial

from tensorproof import Placement, Severity
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import FLOAT32, INT32, INT64, f32, i32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.threads import together
from tensorproof_suite.runtime._support.variables import Variable

each_policy = cases("policy", {policy.value: policy for policy in Placement})


def square_on_second_cpu(runtime, dtype=FLOAT32, homes=(0, 0)):
    inputs = [runtime.upload(matrix().astype(dtype), runtime.cpu(home)) for home in homes]
    second = runtime.cpu(1)
    runtime.check("MatMul", inputs, matrix_squared().astype(dtype), device=second, on=second)
    for tensor, home in zip(inputs, homes, strict=True):
        runtime.expect(tensor, tensor.uploaded, on=runtime.cpu(home))


def refuses_on_second_cpu(runtime, dtype=FLOAT32, homes=(0, 0)):
    inputs = [runtime.upload(matrix().astype(dtype), runtime.cpu(home)) for home in homes]
    return runtime.refuses("MatMul", inputs, device=runtime.cpu(1))


each_stray = cases("homes", {"both": (0, 0), "first": (0, 1), "second": (1, 0)})

PLC_01 = Clause(
    "PLC-01",
    """Under EXPLICIT, an op with an input on another device is INVALID_ARGUMENT, and the message names both
    devices. Once its inputs have been copied over, it runs.""",
)


@PLC_01
@each_stray
@each_dtype([FLOAT32, INT32])
def test_explicit_refuses_stray_input(runtime, dtype, homes):
    message = refuses_on_second_cpu(runtime.open(cpus=2, placement=Placement.EXPLICIT), dtype, homes).message
    expect(
        "CPU:0" in message and "CPU:1" in message,
        expected="a message with CPU:0 and CPU:1",
        got=message,
        severity=Severity.MINOR,
    )


@PLC_01
@runs("AddN")
def test_explicit_refuses_stray_list_member(runtime):
    runtime = runtime.open(cpus=2, placement=Placement.EXPLICIT)
    runtime.refuses("AddN", [[runtime.upload(matrix(), runtime.cpu(1)), matrix()]], device=runtime.cpu(1))


@PLC_01
def test_explicit_runs_after_copy(runtime):
    runtime = runtime.open(cpus=2, placement=Placement.EXPLICIT)
    x, second = runtime.upload(matrix()), runtime.cpu(1)
    runtime.refuses("MatMul", [x, x], device=second)
    runtime.check("MatMul", [runtime.copy_to(x, second)] * 2, matrix_squared(), device=second, on=second)


@Clause("PLC-02", "Identity and IdentityN copy their inputs from another device under every policy.")
@each_policy
@each("op", ["Identity", "IdentityN"])
def test_identity_always_copies(runtime, op, policy):
    runtime = runtime.open(cpus=2, placement=policy)
    values, second = [matrix()] if op == "Identity" else [matrix(), -matrix()], runtime.cpu(1)
    runtime.check(op, values if op == "Identity" else [values], values, device=second, on=second)


@Clause(
    "PLC-03",
    """Under SILENT and WARN, an op gets copies of the inputs that are elsewhere. Its result is on its own
    device, and the inputs stay where they were.""",
)
@each_stray
@cases("policy", {"silent": Placement.SILENT, "warn": Placement.WARN})
def test_stray_input_is_copied(runtime, policy, homes):
    square_on_second_cpu(runtime.open(cpus=2, placement=policy), homes=homes)


PLC_04 = Clause(
    "PLC-04",
    "Under SILENT_FOR_INT32, an int32 input on another device is copied, and any other is INVALID_ARGUMENT.",
)


@PLC_04
@each_stray
def test_int32_is_copied(runtime, homes):
    square_on_second_cpu(runtime.open(cpus=2, placement=Placement.SILENT_FOR_INT32), INT32, homes)


@PLC_04
@runs("Sum")
def test_int32_axis_is_copied(runtime):
    runtime = runtime.open(cpus=2, placement=Placement.SILENT_FOR_INT32)
    second = runtime.cpu(1)
    runtime.check("Sum", [runtime.upload(matrix(), second), i32(1)], f32([3, 7]), device=second, on=second)


@PLC_04
@each_dtype([FLOAT32, INT64])
def test_only_int32_is_copied(runtime, dtype):
    refuses_on_second_cpu(runtime.open(cpus=2, placement=Placement.SILENT_FOR_INT32), dtype)


PLC_05 = Clause(
    "PLC-05",
    """A policy set for a thread overrides that of the context, and is the one reported there. Other threads,
    and other contexts on that thread, keep theirs.""",
)
BEHAVIOURS = {Placement.SILENT: square_on_second_cpu, Placement.EXPLICIT: refuses_on_second_cpu}


def check_policy(runtime, policy):
    expect_equal(runtime.optional("placement"), policy)
    BEHAVIOURS[policy](runtime)


@PLC_05
@cases(
    "general, own",
    {"loosened": (Placement.EXPLICIT, Placement.SILENT), "tightened": (Placement.SILENT, Placement.EXPLICIT)},
)
def test_thread_policy(runtime, general, own):
    runtime = runtime.open(cpus=2, placement=general)
    runtime.optional("set_thread_placement", own)
    check_policy(runtime, own)
    together(runtime, partial(check_policy, runtime, general))
    check_policy(runtime, own)


@PLC_05
def test_thread_policy_stays_with_its_context(runtime):
    changed, other = (runtime.open(cpus=2, placement=Placement.EXPLICIT) for _ in range(2))
    changed.optional("set_thread_placement", Placement.SILENT)
    check_policy(other, Placement.EXPLICIT)


@PLC_05
def test_thread_has_a_policy_for_each_context(runtime):
    contexts = {own: runtime.open(cpus=2, placement=Placement.WARN) for own in BEHAVIOURS}
    for own, context in contexts.items():
        context.optional("set_thread_placement", own)
    for own, context in contexts.items():
        check_policy(context, own)


ABSENT = {"index": "/device:CPU:7", "gpu": "/device:GPU:99"}


@Clause(
    "PLC-07",
    """Without soft placement, an op on a device that is well named but absent is INVALID_ARGUMENT, and the
    next op works.""",
)
@cases("device", {**ABSENT, "job": "/job:nope"})
def test_absent_device(runtime, device):
    runtime.refuses("MatMul", [matrix()] * 2, device=device)
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())


PLC_08 = Clause(
    "PLC-08",
    """With soft placement, an op on an absent local device runs on one that exists: the first CPU, if there
    are only CPUs. A device that exists is still obeyed, and an absent job is still INVALID_ARGUMENT.""",
)


@PLC_08
@cases("device", ABSENT)
def test_soft_placement_falls_back(runtime, device):
    runtime = runtime.open(soft_placement=True)
    runtime.check("MatMul", [matrix()] * 2, matrix_squared(), device=device, on=runtime.default_device())


@PLC_08
def test_soft_placement_obeys_present_device(runtime):
    square_on_second_cpu(runtime.open(cpus=2, soft_placement=True))


@PLC_08
def test_soft_placement_keeps_the_job(runtime):
    runtime.open(soft_placement=True).refuses("MatMul", [matrix()] * 2, device="/job:nope")


@Clause("PLC-09", "An op on a variable runs on the variable's device, even if it is placed on another.")
@cases("requested", {"unplaced": None, "placed_elsewhere": "/device:CPU:0"})
def test_variable_attracts_op(runtime, requested):
    runtime = runtime.open(cpus=2)
    second = runtime.cpu(1)
    handle = Variable.holding(runtime, f32(1), device=second).handle
    runtime.execute("AssignAddVariableOp", [handle, f32(2)], device=requested, outputs=0)
    runtime.check("ReadVariableOp", [handle], f32(3), {"dtype": FLOAT32}, device=requested, on=second)


@Clause(
    "PLC-10",
    """Ordinary inputs do not attract an op. If there are only CPUs, an unplaced op runs on the first,
    wherever its inputs are.""",
)
def test_inputs_do_not_attract_op(runtime):
    runtime = runtime.open(cpus=2)
    x = runtime.upload(matrix(), runtime.cpu(1))
    runtime.check("MatMul", [x, x], matrix_squared(), on=runtime.default_device())


PLC_11 = Clause(
    "PLC-11",
    """Every op runs on the CPU that it is placed on, and leaves its results there. Only those of Shape, Size
    and Rank may be backed by another device.""",
)


@PLC_11
@each("op", OPS)
@sampled
def test_op_on_second_cpu(runtime, op):
    runtime, call = runtime.open(cpus=2), example(op)
    second = runtime.cpu(1)
    results = call.check(runtime, runtime.tensors(call.inputs, second), device=second)
    for info in map(runtime.describe, results):
        expect_equal(info.device, second)
        if op not in ("Shape", "Size", "Rank"):
            expect_equal(info.backing_device, second)


@PLC_11
@each("op", OPS)
@sampled
def test_op_on_each_cpu_in_turn(runtime, op):
    """Where an op ran before has no say, though nothing else about the call differs."""
    runtime, call = runtime.open(cpus=2), example(op)
    inputs = runtime.tensors(call.inputs, runtime.cpu())
    for device in map(runtime.cpu, (1, 0, 1)):
        for info in map(runtime.describe, call.check(runtime, inputs, device=device)):
            expect_equal(info.device, device)
