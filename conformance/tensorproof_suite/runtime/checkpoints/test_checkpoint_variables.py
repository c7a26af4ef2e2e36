"""Saving and restoring variables.

The suite parses what a subject saves and makes what it restores, so that two faults cannot cancel out.
"""

import threading

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support import dtypes
from tensorproof_suite.runtime._support.cases import (
    EVERY_MODE,
    SHAPES,
    SYNC,
    Clause,
    cases,
    each_dtype,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import f32, i32
from tensorproof_suite.runtime._support.threads import together
from tensorproof_suite.runtime._support.variables import NO_VALUE
from tensorproof_suite.runtime.checkpoints._bundles import Bundle
from tensorproof_suite.runtime.checkpoints._checkpoints import Folder, Model, zeros_like

TENSORS = {"layer/bias": f32([1, 2]), "layer/kernel": sample((2, 3)), "step": i32(7)}
ROUNDS = 20


def each_shape_of(dtype):
    return {name: mixed_sample(shape, dtype) for name, shape in SHAPES.items()}


CKP_20 = Clause(
    "CKP-20",
    """Saving writes a V2 checkpoint that has each variable's value, bit for bit, under the name that was
    given, and nothing else. The variables keep their values.""",
    modes=EVERY_MODE,
)


@CKP_20
@sampled
@each_dtype(dtypes.ALL)
def test_saved_values(runtime, dtype):
    folder, tensors = Folder(runtime), each_shape_of(dtype)
    model = Model.holding(runtime, tensors)
    model.save(folder / "ckpt")

    folder.expect_saved(tensors, "ckpt")
    model.expect(tensors)


@CKP_20
def test_saved_names(runtime):
    folder = Folder(runtime)
    tensors = {name: f32([at]) for at, name in enumerate(["w9", "w10", "W", "a b/c.d:0", "é", "x" * 300])}
    Model.holding(runtime, tensors).save(folder / "ckpt")

    folder.expect_saved(tensors, "ckpt")


CKP_21 = Clause(
    "CKP-21",
    """Saving makes the folders that are missing, and a state file that names the new checkpoint. Earlier
    checkpoints stay.""",
)


@CKP_21
def test_latest(runtime):
    folder, model = Folder(runtime, "new/folders"), Model.holding(runtime, {"w": f32(1)})
    model.save(folder / "ckpt-10")
    model.assign({"w": f32(2)})
    model.save(folder / "ckpt-1")

    expect_equal(folder.latest(), "ckpt-1", call="the state file", severity=Severity.CRITICAL)
    folder.expect_saved({"w": f32(1)}, "ckpt-10")
    folder.expect_saved({"w": f32(2)}, "ckpt-1")


CKP_22 = Clause("CKP-22", "Saving to a prefix that is in use replaces the checkpoint, with all its tensors.")


@CKP_22
@cases("shards", {"one_shard": 1, "three_shards": 3})
def test_replacing(runtime, shards):
    folder, new = Folder(runtime), {"layer/bias": f32([3, 4]), "step": f32([8])}
    Model.holding(runtime, new).save(folder.store(Bundle.of(TENSORS, shards=shards)))

    folder.expect_saved(new, "ckpt")


CKP_23 = Clause(
    "CKP-23",
    """Saving and restoring take their turn among the thread's ops: they come after every earlier update, and
    before every later one.""",
)


def count_up(model, times):
    (one,) = model.runtime.tensors([np.ones(4096, np.float32)])
    for _ in range(times):
        model.variables["w"].update("AssignAddVariableOp", one)


def filled(value):
    return {"w": np.full(4096, value, np.float32)}


@CKP_23
def test_order_of_a_save(runtime):
    folder, model = Folder(runtime), Model.holding(runtime, filled(0))
    count_up(model, 100)
    model.save(folder / "ckpt")
    count_up(model, 1)

    model.expect(filled(101))
    folder.expect_saved(filled(100), "ckpt")


@CKP_23
def test_order_of_a_restore(runtime):
    prefix, model = Folder(runtime).store(Bundle.of(filled(1000))), Model.holding(runtime, filled(0))
    count_up(model, 100)
    model.restore(prefix)
    count_up(model, 1)

    model.expect(filled(1001))


CKP_24 = Clause(
    "CKP-24",
    """Saving a variable that has no value is FAILED_PRECONDITION or NOT_FOUND. The checkpoint that it would
    have replaced stays as it was, and so does the folder's latest.""",
)


@CKP_24
@cases("name", {"same_prefix": "ckpt-1", "new_prefix": "ckpt-2"})
def test_saving_no_value(runtime, name):
    folder = Folder(runtime)
    folder.store(Bundle.of(TENSORS), "ckpt-1")
    folder.make_latest("ckpt-1")
    model = Model.holding(runtime, zeros_like(TENSORS))
    model.declare("unassigned", f32(0), None)

    with runtime.refusal(*NO_VALUE):
        model.save(folder / name)
    folder.expect_saved(TENSORS)


def while_training(model, action, rounds=ROUNDS):
    """Each step negates accum and takes it from var, which keeps 2 * var + accum as it is."""
    var, accum = model.variables.values()
    operands = [accum.handle, *model.runtime.tensors([f32(1), f32([0]), f32(-1)])]
    done = threading.Event()

    def train():
        while not done.is_set():
            var.update("ResourceApplyMomentum", *operands, attrs={"use_locking": True})

    def repeat():
        try:
            for _ in range(rounds):
                action()
        finally:
            done.set()

    together(model.runtime, train, repeat)


def expect_between_steps(tensors, total):
    var, accum = tensors["var"].item(), tensors["accum"].item()
    expect(2 * var + accum == total, expected=f"2 * var + accum == {total}", got={"var": var, "accum": accum})


CKP_25 = Clause(
    "CKP-25",
    """The variables of one device are locked together for a save. While another thread runs an op that locks
    and updates two of them, the checkpoint has both of its changes or neither.""",
    modes=[SYNC],
    convention=True,
)


@CKP_25
@runs("ResourceApplyMomentum")
def test_snapshot(runtime):
    folder, model = Folder(runtime), Model.holding(runtime, {"var": f32([0]), "accum": f32([1])})

    def save():
        model.save(folder / "ckpt")
        expect_between_steps(folder.saved("ckpt"), 1)

    while_training(model, save)


CKP_30 = Clause(
    "CKP-30",
    """Restoring gives each variable, assigned or not, the tensor of its name, bit for bit. The checkpoint may
    have other tensors too. A value that was read before stays as it was.""",
    modes=EVERY_MODE,
)


@CKP_30
@sampled
@each_dtype(dtypes.ALL)
def test_restored_values(runtime, dtype):
    tensors = each_shape_of(dtype)
    model = Model.unassigned(runtime, tensors)
    model.restore(Folder(runtime).store(Bundle.of(tensors, shards=2)))

    model.expect(tensors)


@CKP_30
def test_restoring_some_from_a_folder(runtime):
    folder, wanted = Folder(runtime), {"step": TENSORS["step"], "layer/bias": TENSORS["layer/bias"]}
    folder.store(Bundle.of(TENSORS))
    folder.make_latest("ckpt")
    model = Model.holding(runtime, zeros_like(wanted))
    before = model.variables["layer/bias"].read()
    model.restore(folder.location)

    model.expect(wanted)
    runtime.expect(before, f32([0, 0]))


@CKP_30
def test_restoring_from_slices(runtime):
    tensors, bundle = {"w": sample((4, 3))}, Bundle(shards=2)
    bundle.add_slices("w", tensors["w"], [[(1, 3), None], [(0, 1), None]])
    model = Model.holding(runtime, zeros_like(tensors))
    model.restore(Folder(runtime).store(bundle))

    model.expect(tensors)


def faulty_bundle(fault):
    """`TENSORS`, but for the one in the middle."""
    kernel, others = TENSORS["layer/kernel"], {"layer/bias": TENSORS["layer/bias"], "step": TENSORS["step"]}
    bundle = Bundle.of(others)
    if fault != "missing":
        changed = {"shape": kernel.reshape(3, 2), "dtype": kernel.view(np.int32), "damage": kernel}
        bundle.add("layer/kernel", changed[fault])
        bundle.data[0][-1] ^= fault == "damage"
    return bundle


each_fault = cases(
    "fault, code",
    {
        "missing": ("missing", Code.NOT_FOUND),
        "shape": ("shape", Code.INVALID_ARGUMENT),
        "dtype": ("dtype", Code.INVALID_ARGUMENT),
        "damage": ("damage", Code.DATA_LOSS),
    },
)


def fail_to_restore(runtime, fault, code):
    model, prefix = Model.holding(runtime, zeros_like(TENSORS)), Folder(runtime).store(faulty_bundle(fault))
    with runtime.refusal(code) as caught:
        model.restore(prefix)
    return model, caught.message


CKP_31a = Clause(
    "CKP-31a",
    """Restoring is NOT_FOUND if a variable's tensor is missing, INVALID_ARGUMENT if it has another shape or
    dtype, and DATA_LOSS if it is damaged. That variable keeps its value.""",
)


@CKP_31a
@each_fault
def test_failed_restore(runtime, fault, code):
    model, _ = fail_to_restore(runtime, fault, code)
    model.variables["layer/kernel"].expect(np.zeros((2, 3), np.float32))


CKP_31b = Clause(
    "CKP-31b", "The error of a restore names the tensor that is at fault.", modes=[SYNC], convention=True
)


@CKP_31b
@each_fault
def test_failed_restore_names_the_tensor(runtime, fault, code):
    _, message = fail_to_restore(runtime, fault, code)
    expect("layer/kernel" in message, expected="a message with 'layer/kernel' in it", got=message)


CKP_32 = Clause("CKP-32", "A restore that fails for one tensor changes no variable.", modes=EVERY_MODE)


@CKP_32
@each_fault
def test_failed_restore_changes_nothing(runtime, fault, code):
    model, _ = fail_to_restore(runtime, fault, code)
    model.expect(zeros_like(TENSORS))


CKP_33 = Clause(
    "CKP-33",
    """The variables of one device are locked together for a restore. Another thread's op that locks and
    updates two of them finds both restored or neither.""",
    modes=[SYNC],
    convention=True,
)


@CKP_33
@runs("ResourceApplyMomentum")
def test_restore_is_one_step(runtime):
    model = Model.holding(runtime, {"var": f32([0]), "accum": f32([1])})
    prefix = Folder(runtime).store(Bundle.of({"var": f32([10]), "accum": f32([1])}))
    for _ in range(ROUNDS):
        while_training(model, lambda: model.restore(prefix), rounds=2)
        expect_between_steps(model.values(), 21)
