"""Saving and restoring variables in this process. The CKP clauses check what any runtime must do."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._saving import in_process
from test_support.waiting import DEADLINE

save, restore = rr.checkpoint.save, rr.checkpoint.restore


@pytest.fixture(params=["sync", "async"])
def ctx(request):
    with rr.Context(3, gpus=0, simulated_accelerators=1, asynchronous=request.param == "async") as context:
        yield context


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "ckpt"


def stored(url):
    with rr.checkpoint.open(url) as ckpt:
        return {name: array.tolist() for name, array in ckpt.items()}


def spread(ctx, value):
    devices = ["CPU:0", "CPU:1", "SIMULATED:0"]
    return {device: ctx.variable(np.float32(value), device=device) for device in devices}


def values(variables):
    return [variable.numpy().tolist() for variable in variables.values()]


def test_the_devices_of_a_process_share_a_shard(ctx, place):
    prefix = save(f"{place.url}/ckpt-1", spread(ctx, [1, 2]), place.options)
    targets = spread(ctx, [0, 0])

    assert restore(place.url, targets, place.options) == prefix
    assert values(targets) == [[1, 2]] * 3
    assert list(place.files()) == ["checkpoint", "ckpt-1.data-00000-of-00001", "ckpt-1.index"]
    assert type(targets["SIMULATED:0"].read()._ready()._value) is not np.ndarray


def test_named_variables_need_no_mapping(ctx, prefix):
    a, b = ctx.variable(1, name="a"), ctx.variable(2, name="b")
    save(prefix, (a, b))
    b.assign(0)
    restore(prefix, b)

    assert (stored(prefix), b.numpy()) == ({"a": 1, "b": 2}, 2)


def test_one_snapshot_covers_every_device_of_the_process(prefix):
    with rr.Context(2, gpus=0) as ctx, ThreadPoolExecutor(1) as pool:
        a, b = ctx.variable(0, device="CPU:0"), ctx.variable(0, device="CPU:1")
        device, cell = b.handle._spec.device, b.handle._value.item().cell
        waiting, real = threading.Event(), cell.lock

        class Watched:
            release = real.release

            def acquire(self, timeout):
                waiting.set()
                return real.acquire(timeout=timeout)

        with device.variables.locked(cell):
            cell.lock = Watched()
            saving = pool.submit(save, prefix, {"a": a, "b": b})
            assert waiting.wait(DEADLINE)
            assert not a.handle._value.item().cell.lock.acquire(blocking=False)
            b.assign(1)
        saving.result(DEADLINE)

    assert stored(prefix) == {"a": 0, "b": 1}


def test_updates_go_on_while_the_snapshot_is_written(ctx, prefix, monkeypatch):
    variables, write_shards = spread(ctx, 1), in_process.write_shards

    def update_then_write(*arguments):
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda variable: variable.assign_add(1), variables.values(), timeout=DEADLINE))
        ctx.sync()
        return write_shards(*arguments)

    monkeypatch.setattr(in_process, "write_shards", update_then_write)
    save(prefix, variables)

    assert (list(stored(prefix).values()), values(variables)) == ([1] * 3, [2] * 3)


def test_a_variable_reshaped_during_a_restore_stops_it(ctx, prefix, monkeypatch):
    save(prefix, spread(ctx, 1))
    targets, load = spread(ctx, 0), in_process.load

    def load_then_reshape(*arguments):
        loaded = load(*arguments)
        targets["SIMULATED:0"].assign([5, 5], validate_shape=False)
        ctx.sync()
        return loaded

    monkeypatch.setattr(in_process, "load", load_then_reshape)
    with pytest.raises(rr.InvalidArgumentError, match=r"'SIMULATED:0': it has shape \(2,\)"):
        restore(prefix, targets)
    assert values(targets) == [0, 0, [5, 5]]


def test_a_full_accelerator_stops_a_restore(prefix):
    rr.checkpoint.write(prefix, {"small": 1, "large": np.ones(1000)})
    with rr.Context(gpus=0, simulated_accelerators=1, accelerator_memory=12_000) as ctx:
        targets = {"small": ctx.variable(0), "large": ctx.variable(np.zeros(1000), device="SIMULATED:0")}
        with pytest.raises(rr.ResourceExhaustedError, match="variable 'large'"):
            restore(prefix, targets)
        assert targets["small"].numpy() == 0


@pytest.mark.parametrize(
    ("declared", "fits"),
    [((2, 3), True), ((None, 3), True), ((), True), (None, True), ((3, 2), False), ((6,), False)],
)
def test_a_variable_without_a_value_is_held_to_its_declared_shape(ctx, prefix, declared, fits):
    rr.checkpoint.write(prefix, {"w": np.ones((2, 3))})
    w = ctx.variable_handle("w", "float64", declared)
    if fits:
        restore(prefix, [w])
        assert w.shape == (2, 3)
    else:
        with pytest.raises(
            rr.InvalidArgumentError, match=r"'w': it has shape .* the checkpoint has \(2, 3\)"
        ):
            restore(prefix, [w])
        assert not w.is_initialized()


def test_a_checkpoint_replaced_during_a_restore_is_not_called_damaged(ctx, prefix, monkeypatch):
    rr.checkpoint.write(prefix, {"w": 1})
    load = in_process.load
    monkeypatch.setattr(
        in_process, "load", lambda *given: rr.checkpoint.write(prefix, {"w": 2}) and load(*given)
    )

    with pytest.raises(rr.AbortedError, match="replaced"):
        restore(prefix, {"w": ctx.variable(0)})


def test_nothing_is_saved_after_a_queued_update_has_failed(prefix):
    with rr.Context(gpus=0, asynchronous=True) as ctx:
        w = ctx.variable([1, 2])
        w.assign_add([1, 2, 3])
        with pytest.raises(rr.InvalidArgumentError, match="AssignAddVariableOp"):
            save(prefix, {"w": w})
    assert not list(prefix.parent.iterdir())


def test_each_replica_of_a_parallel_variable_is_kept(ctx, prefix):
    pair = ctx.parallel_device(["CPU:0", "SIMULATED:0"])
    nested = ctx.parallel_device([pair.name, "CPU:1"])
    w = ctx.variable(nested.pack([pair.pack([1, 2]), 3]))
    save(prefix, {"w": w})
    w.assign(0)
    restore(prefix, {"w": w})

    inner, last = nested.unpack(w)
    assert [part.numpy() for part in (*pair.unpack(inner), last)] == [1, 2, 3]
    assert stored(prefix) == {"w": 1, "w/.REPLICA/1": 2, "w/.REPLICA/2": 3}


def test_replicas_and_single_variables_restore_each_other(ctx, prefix):
    two, three = (ctx.parallel_device([f"CPU:{n}" for n in range(count)]) for count in (2, 3))
    single, doubled = ctx.variable(7), ctx.variable(two.pack([0, 0]))
    restore(save(prefix, {"w": single}), {"w": doubled})
    assert [part.numpy() for part in two.unpack(doubled)] == [7, 7]

    restore(save(prefix, {"w": ctx.variable(three.pack([1, 2, 3]))}), {"w": single})
    assert single.numpy() == 1
    with pytest.raises(rr.InvalidArgumentError, match="'w': it has 2 replicas, and the checkpoint has 3"):
        restore(prefix, {"w": doubled})


def test_another_custom_device_is_refused(ctx, prefix):
    class Opaque(rr.CustomDevice):
        def execute(self, op):
            return [self.wrap(None, object, ())]

    w = ctx.variable_handle("w", "float32", device=ctx.register_device(Opaque()).name)
    with pytest.raises(rr.UnimplementedError, match=r"'w' is on .*CUSTOM:0"):
        save(prefix, [w])


@pytest.mark.parametrize("action", [save, restore])
def test_wrong_calls_say_what_is_wrong(ctx, prefix, action):
    with rr.Context(gpus=0) as other:
        for variables, message in [
            ({}, "no variables"),
            ("w", "not a str"),
            ({"w": np.ones(2)}, "'w' is a ndarray, not a variable"),
            ([ctx.variable(1)], "item 0 has no name"),
            ({3: ctx.variable(1)}, "3 is no name"),
            ([ctx.variable(1, "w", "CPU:0"), ctx.variable(1, "w", "CPU:1")], "'w' is given twice"),
            ({"a": ctx.variable(1), "b": other.variable(1)}, "more than one context"),
        ]:
            with pytest.raises(rr.InvalidArgumentError, match=message):
                action(prefix, variables)
        late = other.variable(1, "late")
    with pytest.raises(rr.FailedPreconditionError, match="closed"):
        action(prefix, [late])
    w = ctx.variable(1, "w")
    with pytest.raises(rr.FailedPreconditionError, match="traced"):
        ctx.function(lambda: action(prefix, [w]))()
    assert not list(prefix.parent.iterdir())
