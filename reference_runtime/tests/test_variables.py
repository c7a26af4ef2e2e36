import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import reference_runtime as rr


@contextmanager
def held_by_another_thread(lock):
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lock.acquire, timeout=30).result()
        try:
            yield
        finally:
            other.submit(lock.release).result()


def cell_of(variable):
    return variable.handle._value.item().cell


def step(ctx, var, accum):
    ctx.execute("ResourceApplyMomentum", [var, accum, 0.5, 2, 0.5])


class RecordingLock:
    def __init__(self, name, log):
        self.name, self.log = name, log

    def acquire(self, timeout):
        self.log.append(self.name)
        return True

    def release(self):
        pass


def test_a_variable_is_assigned_read_and_destroyed(ctx):
    w = ctx.variable(np.float32([1, 2]), name="w", device="CPU:1")
    before = w.read()
    w.assign([10, 20])
    w.assign_add(w)
    w.assign_sub(ctx.tensor(np.float32([1, 1])))
    assert (w.numpy().tolist(), before.numpy().tolist()) == ([19, 39], [1, 2])
    assert (w.name, w.dtype, w.shape, w.device) == ("w", "float32", (2,), ctx.devices()[1])
    w.destroy()
    assert not w.is_initialized()
    with pytest.raises(rr.FailedPreconditionError, match="variable 'w' has no value"):
        w + 1


def test_a_new_shape_must_be_asked_for(ctx):
    w = ctx.variable(1)
    with pytest.raises(rr.InvalidArgumentError, match=r"has shape \(\), not \(2,\)"):
        w.assign([1, 2])
    w.assign([1, 2], validate_shape=False)
    assert w.shape == (2,)


def test_an_augmented_assignment_is_refused(ctx):
    w = ctx.variable(1)
    with pytest.raises(TypeError, match="assign_add"):
        w += 1


def test_a_variable_made_from_a_tensor_is_on_its_device(ctx):
    assert ctx.variable(ctx.tensor(1, "CPU:1")).device == ctx.devices()[1]


def test_unnamed_variables_are_distinct_and_die_with_their_handles(ctx):
    first, second = ctx.variable(1), ctx.variable(2)
    assert (int(first), int(second)) == (1, 2)
    cell = weakref.ref(cell_of(first))
    del first
    gc.collect()
    assert cell() is None


def test_a_named_variable_outlives_its_handles_until_destroyed(ctx):
    cell = weakref.ref(cell_of(ctx.variable(np.float32(1.5), name="w")))
    gc.collect()
    assert float(ctx.variable_handle("w", dtype="float32", shape=())) == 1.5
    ctx.variable_handle("w", "float32").destroy()
    gc.collect()
    assert cell() is None


def test_closing_frees_the_values(ctx):
    variables = [ctx.variable(1), ctx.variable(1, name="w")]
    ctx.close()
    assert [cell_of(variable).value for variable in variables] == [None, None]


def test_a_handle_is_not_a_value(ctx):
    handle = ctx.variable(1).handle
    for call in handle.numpy, lambda: handle.to("CPU:1"), lambda: handle + handle, lambda: handle + 1:
        with pytest.raises(rr.InvalidArgumentError):
            call()


def test_the_variables_of_one_op_must_share_a_device(ctx):
    with pytest.raises(rr.InvalidArgumentError, match="different devices"):
        step(ctx, ctx.variable(1.0), ctx.variable(1.0, device="CPU:1"))


def test_locks_are_taken_in_one_order_and_once_each(ctx):
    a, b, log = ctx.variable(1.0), ctx.variable(1.0), []
    cell_of(a).lock, cell_of(b).lock = RecordingLock("a", log), RecordingLock("b", log)
    for pair, order in ((a, b), ["a", "b"]), ((b, a), ["a", "b"]), ((b, b), ["b"]):
        log.clear()
        step(ctx, *pair)
        assert log == order


def test_a_wait_for_a_lock_ends_at_the_deadline_with_nothing_changed_or_held():
    with rr.Context(timeout=0.01) as ctx:
        a, b = ctx.variable(1.0), ctx.variable(1.0, name="busy")
        with (
            held_by_another_thread(cell_of(b).lock),
            pytest.raises(rr.DeadlineExceededError, match="'busy' was still locked"),
        ):
            step(ctx, a, b)
        assert (float(a), float(b)) == (1, 1)
        step(ctx, a, b)
        assert (float(a), float(b)) == (-0.25, 2.5)


def test_a_failed_update_changes_neither_variable(ctx):
    var, accum = ctx.variable([1.0]), ctx.variable(1.0)
    with pytest.raises(rr.InvalidArgumentError, match="shape"):
        step(ctx, var, accum)
    assert (float(var), float(accum)) == (1, 1)


def test_concurrent_updates_are_all_applied(ctx):
    ones = np.ones(20_000)  # NumPy releases the GIL while it adds this many
    total, change, start = ctx.variable(0 * ones), ctx.tensor(ones), threading.Barrier(4)

    def work(_):
        start.wait(timeout=30)
        for _ in range(200):
            total.assign_add(change)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4), timeout=60))
    assert set(total.numpy()) == {800}


@pytest.mark.parametrize(
    ("second", "meant"),
    [
        *[(name, "device") for name in ("CPU:1", "/cpu:1", "GPU:0", "/job:worker/task:1", "/device:TPU:0")],
        *[(dtype, "dtype") for dtype in ("float32", np.float32, np.dtype("int8"))],
    ],
)
def test_a_device_or_a_dtype_in_the_place_of_the_name_is_refused(ctx, second, meant):
    with pytest.raises(rr.InvalidArgumentError, match=f"write {meant}="):
        ctx.variable(1.0, second)


def test_other_names_may_come_second_and_any_by_keyword(ctx):
    names = ["w", "w:0", "dense/kernel:0", "/w", "CPU"]
    assert [ctx.variable(1.0, name).name for name in names] == names
    assert [ctx.variable(1.0, name=name).name for name in ("CPU:1", "int8")] == ["CPU:1", "int8"]
