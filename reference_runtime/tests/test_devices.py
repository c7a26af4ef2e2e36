"""Accelerators, custom and parallel devices, and a set of devices that changes."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._devices import cuda
from reference_runtime._devices.cpu import CpuDevice


@pytest.fixture
def accelerated():
    with rr.Context(gpus=0, simulated_accelerators=2, accelerator_memory=1000) as context:
        yield context


@pytest.fixture
def both(ctx):
    return ctx.parallel_device(["CPU:0", "CPU:1"])


def parts(device, tensor):
    return [part.numpy().tolist() for part in device.unpack(tensor)]


def test_a_simulated_array_mixes_with_nothing_else(accelerated):
    x, other = (accelerated.tensor([1.0], f"SIMULATED:{index}")._value for index in range(2))
    host, xp = np.ones(1), accelerated._placer.find("SIMULATED:0").xp
    mixes = [lambda: x + host, lambda: host + x, lambda: x + other, lambda: xp.stack([x, host])]
    for mix in [*mixes, lambda: np.exp(x), lambda: np.asarray(x), lambda: xp.exp(host), lambda: x[host > 0]]:
        with pytest.raises(TypeError):
            mix()


def test_views_and_mirrors_hold_their_memory_until_the_last_is_dropped(accelerated):
    host = accelerated.tensor(np.ones(600, "int8"))
    (view,) = accelerated.execute("Reshape", [host, [2, 300]], device="SIMULATED:0")
    assert host.mirrors() == [view.device]
    del host
    with pytest.raises(rr.ResourceExhaustedError, match="600 of 1,000 are in use"):
        accelerated.tensor(np.ones(600, "int8"), "SIMULATED:0")
    del view
    assert accelerated.tensor(np.ones(1000, "int8"), "SIMULATED:0").size == 1000


@pytest.mark.parametrize(
    ("source", "reason"),
    [(None, "install the 'gpu' extra"), ("raise ImportError('no libcuda')", "finds no GPU: no libcuda")],
)
def test_without_a_working_cupy_there_is_no_gpu_and_asking_says_why(monkeypatch, tmp_path, source, reason):
    if source:
        (tmp_path / "cupy.py").write_text(source)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    cuda.find_gpus.cache_clear()
    try:
        with rr.Context(simulated_accelerators=1) as ctx:
            assert [rr.DeviceName.parse(name).type for name in ctx.devices()] == ["CPU", "SIMULATED"]
        with pytest.raises(rr.NotFoundError, match=reason):
            rr.Context(gpus=1)
    finally:
        cuda.find_gpus.cache_clear()


def test_a_replaced_device_takes_new_ops_and_the_old_ones_tensors_are_refused(ctx):
    old, stale = ctx._placer.find("CPU:1"), ctx.tensor(1, "CPU:1")
    both, local = ctx.parallel_device(["CPU:0", "CPU:1"]), ctx.tensor(2)
    ctx.execute("Neg", [local], device="CPU:1"), -stale
    new = CpuDevice(old.name, ctx._dispatcher)
    ctx._state.change_devices(add=[new], remove=[old])
    assert ctx.incarnation("CPU:1") == new.incarnation != old.incarnation
    assert ctx.execute("Neg", [local], device="CPU:1")[0]._spec.device is new
    assert parts(both, both.replicate(local) + 1) == [3, 3]
    for use in lambda: -stale, lambda: stale.to("CPU:0"):
        with pytest.raises(rr.InvalidArgumentError, match="has left the context"):
            use()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda device, op: 1 / 0, "ZeroDivisionError"),
        (lambda device, op: None, "must give tensors of its context of .int64., not None"),
        (lambda device, op: [], r"not \[\]"),
        (lambda device, op: [device.wrap("text", "int8", ())], "must give tensors"),
    ],
)
def test_a_faulty_hook_is_an_internal_error_that_names_the_device(ctx, answer, message):
    device = ctx.register_device(type("Faulty", (rr.CustomDevice,), {"execute": answer})())
    with pytest.raises(rr.InternalError, match=f"CUSTOM:0.*{message}"):
        ctx.execute("Neg", [ctx.tensor(1)], device=device.name)


def test_a_custom_device_is_registered_once(ctx):
    device = rr.CustomDevice()
    with pytest.raises(rr.FailedPreconditionError, match="not registered"):
        device.wrap(None, "int8", ())
    ctx.register_device(device)
    with pytest.raises(rr.AlreadyExistsError):
        ctx.register_device(device)
    assert ctx.register_device(rr.CustomDevice()).name.endswith("CUSTOM:1")


def test_operators_scalars_and_variables_stay_on_a_parallel_device(ctx, both):
    x = both.pack([[1.0, 2.0], [3.0, 4.0]])
    total = ctx.variable(x)
    total.assign_add(2 * x[::-1] + np.ones(2))
    assert parts(both, total) == [[6, 5], [12, 11]]
    assert total.shape == (2,)
    assert '{"CPU:0": [1., 2.], "CPU:1": [3., 4.]}' in repr(x)


def test_the_collective_methods(ctx, both):
    x = both.pack([np.int8([100]), np.int8([-7])])
    assert parts(both, both.all_reduce(x, "Max")) == [[100], [100]]
    assert parts(both, both.all_reduce(x, mean=True)) == [[46], [46]]
    assert parts(both, both.all_gather(x)) == [[100, -7]] * 2
    assert parts(both, both.broadcast(x, source=1)) == [[-7], [-7]]
    nested = ctx.parallel_device([both.name, "CPU:1"])
    inner, outer = nested.unpack(nested.all_reduce(nested.pack([x, np.int8([2])])))
    assert (parts(both, inner), outer.numpy().tolist()) == ([[95], [95]], [95])


def test_the_collectives_of_two_callers_do_not_mix(both):
    def reduce(scale):
        return {tuple(parts(both, both.all_reduce(both.pack([scale, 2 * scale])))) for _ in range(50)}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(reduce, [1, 100], timeout=120)) == [{(3, 3)}, {(300, 300)}]


def test_a_parallel_op_does_not_overtake_queued_ones(queued):
    both = queued.parallel_device(["CPU:0", "CPU:1"])
    counters = [queued.variable(0, device=name) for name in both.components]
    handle = both.pack([counter.handle for counter in counters])
    for _ in range(500):
        counters[1].assign_add(1)
    assert parts(both, queued.execute("ReadVariableOp", [handle], {"dtype": "int64"})[0]) == [0, 500]


def test_a_parallel_device_keeps_nothing_of_its_last_op(both):
    x = both.pack([1, 2])
    y = -x
    values = [weakref.ref(part._value) for part in both.unpack(x) + both.unpack(y)]
    del x, y
    assert [value() for value in values] == [None] * 4


def test_a_replica_that_calls_its_own_device_is_refused_rather_than_stuck(ctx, both):
    ctx.add_function(rr.FunctionDef("again", [], [rr.FunctionNode("NoOp", device=both.name)], []))
    with pytest.raises(rr.InvalidArgumentError, match="on that device itself"):
        ctx.execute("again", device=both.name)


@pytest.mark.parametrize(
    ("value", "home", "message"), [(1, "CPU:0", "gave a tensor on .*CPU:0"), ([1], "CPU:1", r"shape \(1,\)")]
)
def test_a_copy_out_of_the_wrong_device_or_shape_is_an_internal_error(ctx, value, home, message):
    hooks = {"copy_from_device": lambda *_: ctx.tensor(value, home)}
    device = ctx.register_device(type("Faulty", (rr.CustomDevice,), hooks)())
    with pytest.raises(rr.InternalError, match=f"CUSTOM:0.*{message}"):
        device.wrap(None, "int64", ()).to("CPU:1")
