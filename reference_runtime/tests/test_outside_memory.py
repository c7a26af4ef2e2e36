"""A write by another library changes an imported tensor, and nothing else."""

import copy
import ctypes

import numpy as np
import pytest

import reference_runtime as rr

VALUES = [1.0, 2.0, 3.0]


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def ctx(request):
    with rr.Context(cpus=2, gpus=0, simulated_accelerators=1, asynchronous=request.param) as context:
        yield context


class Keeper(rr.CustomDevice):
    def copy_to_device(self, tensor):
        return self.wrap(tensor, tensor.dtype, tensor.shape)

    def execute(self, op):
        return [self.copy_to_device(op.inputs[0])]

    def copy_from_device(self, tensor, device):
        return self.unwrap(tensor).to(device)


def assigned(ctx, x):
    variable = ctx.variable(np.zeros(3))
    variable.assign(x)
    return variable


def assigned_by_a_function(ctx, x):
    variable = ctx.variable(np.zeros(3))
    ctx.function(variable.assign)(x)
    return variable


def on_a_parallel_device(ctx, x):
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    return both.unpack(both.pack([x, x]))[0]


MADE_FROM = {
    "assign": assigned,
    "assign_in_a_function": assigned_by_a_function,
    "initial_value": lambda ctx, x: ctx.variable(x),
    "plus": lambda ctx, x: +x,
    "identity": lambda ctx, x: ctx.execute("Identity", [x])[0],
    "identity_n": lambda ctx, x: ctx.execute("IdentityN", [[ctx.tensor(0), x]])[1],
    "reshape": lambda ctx, x: ctx.execute("Reshape", [x, [3]])[0],
    "slice": lambda ctx, x: x[:],
    "transpose": lambda ctx, x: x.T,
    "cast": lambda ctx, x: x.astype(x.dtype),
    "sum_of_no_axes": lambda ctx, x: ctx.execute("Sum", [x, []])[0],
    "same_device": lambda ctx, x: x.to("CPU:0"),
    "other_device": lambda ctx, x: x.to("SIMULATED:0"),
    "deep_copy": lambda ctx, x: copy.deepcopy(x),
    "argument": lambda ctx, x: ctx.function(lambda y: y)(x),
    "captured": lambda ctx, x: ctx.function(lambda: x.T)(),
    "packed": lambda ctx, x: ctx.pack([x, x.to("CPU:1")]),
    "parallel": on_a_parallel_device,
    "custom_copy": lambda ctx, x: x.to(ctx.register_device(Keeper()).name),
    "custom_op": lambda ctx, x: ctx.execute("Identity", [x], device=ctx.register_device(Keeper()).name)[0],
}


@pytest.mark.parametrize("way", MADE_FROM)
def test_what_was_made_from_an_import_keeps_its_values(ctx, way):
    array = np.array(VALUES)
    imported = ctx.from_dlpack(array)
    made = MADE_FROM[way](ctx, imported)
    ctx.sync()
    array[:] = 9
    assert ctx.execute("Identity", [made], device="CPU:0")[0].numpy().tolist() == VALUES
    assert imported.numpy().tolist() == [9] * 3


def test_a_queued_op_takes_the_values_of_the_moment_of_its_call(queued, channel):
    array, gate = np.array(VALUES), channel(queued)
    imported, variable = queued.from_dlpack(array), queued.variable(np.zeros(3))
    gate.receive()
    results = [imported + 0, imported.to("CPU:1"), queued.function(lambda x: x + 0)(imported)]
    variable.assign_add(imported)
    array[:] = 9
    gate.send()
    assert [each.numpy().tolist() for each in (*results, variable)] == [VALUES] * 4


def test_a_value_that_was_sent_keeps_its_values(ctx, channel):
    array, pair = np.array(VALUES), channel(ctx)
    pair.send(ctx.from_dlpack(array))
    array[:] = 9
    assert pair.receive().numpy().tolist() == VALUES


def test_every_device_and_every_call_of_a_function_sees_a_write(ctx):
    array = np.array([2, 3])
    imported = ctx.from_dlpack(array)
    ones = ctx.function(lambda: ctx.execute("Fill", [imported, 1])[0])
    for total in 5, 7:
        assert [int(ctx.execute("Sum", [imported, 0], device=d)[0]) for d in ctx.devices()] == [total] * 3
        assert ones().shape == tuple(array)
        array += 1
    assert imported.mirrors() == []


def test_a_consumer_that_ignores_the_read_only_mark_changes_nothing(ctx):
    tensor = ctx.tensor(VALUES)
    variable = assigned(ctx, tensor)
    for source in tensor, variable.read():
        for array in np.from_dlpack(source), np.asarray(source), source.numpy():
            ctypes.memset(array.ctypes.data, 0, array.nbytes)
    assert [each.numpy().tolist() for each in (tensor, variable)] == [VALUES] * 2


def test_own_memory_is_shared_on_request_and_only_as_read_only(ctx):
    tensor = ctx.tensor(VALUES)
    first, second = (np.from_dlpack(tensor, copy=False) for _ in range(2))
    assert np.shares_memory(first, second)
    assert not first.flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
