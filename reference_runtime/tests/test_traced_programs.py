"""Python as people write it gives the same result traced, or is refused."""

from collections import OrderedDict, defaultdict

import numpy as np
import pytest

import reference_runtime as rr


@pytest.fixture(params=["ctx", "queued"])
def context(request):
    return request.getfixturevalue(request.param)


def parts(device, tensor):
    return [part.numpy().tolist() for part in device.unpack(tensor)]


def test_a_variable_made_on_the_first_call_is_refused_rather_than_reset_by_each(ctx):
    state = {}

    def count():
        if not state:
            state["calls"] = ctx.variable(0)
        state["calls"].assign_add(1)

    with pytest.raises(rr.InvalidArgumentError, match="made a variable and kept it"):
        ctx.function(count)()
    with pytest.raises(rr.InvalidArgumentError, match=r"made in '__traced_count_\d+' is not one of"):
        ctx.function(count)()


def test_a_local_variable_is_made_by_each_call(ctx):
    @ctx.function
    def twice(x):
        garbage = [ctx.variable(x)]
        garbage.append(garbage)
        garbage[0].assign_add(x)
        return garbage[0]

    assert [int(twice(np.int64(x))) for x in (1, 5)] == [2, 10]


def test_a_method_is_traced_for_each_instance(ctx):
    class Counter:
        def __init__(self, start):
            self.total = ctx.variable(start)

        @ctx.function
        def add(self, x):
            self.total.assign_add(x)
            return self.total

    a, b = Counter(0), Counter(10)
    assert [int(each.add(np.int64(1))) for each in (a, b, a)] == [1, 11, 2]


def test_keywords_keep_their_order_and_dicts_their_kind(ctx):
    joined = ctx.function(lambda **named: ctx.execute("Pack", [list(named.values())])[0])
    one, two = ctx.tensor(1), ctx.tensor(2)
    assert [joined(b=one, a=two).numpy().tolist(), joined(a=two, b=one).numpy().tolist()] == [[1, 2], [2, 1]]
    given = defaultdict(lambda: 5, x=one)
    result = ctx.function(lambda named: OrderedDict(y=named["x"] + named["absent"]))(given)
    assert (type(result), int(result["y"]), list(given)) == (OrderedDict, 6, ["x"])


@pytest.mark.parametrize("captured", [True, False])
def test_an_op_beside_a_parallel_device_runs_once(context, captured):
    both, steps = context.parallel_device(["CPU:0", "CPU:1"]), context.variable(0, name="steps")

    @context.function
    def step(x):
        counter = steps if captured else context.variable_handle("steps", "int64")
        counter.assign_add(1)
        return both.all_reduce(x * 2), counter

    for expected in 1, 2:
        total, count = step(both.pack([1, 2]))
        assert (parts(both, total), int(count)) == ([6, 6], expected)
    manager = rr.CancellationManager()
    manager.cancel()
    with manager.scope(), pytest.raises(rr.CancelledError):
        step(both.pack([1, 2]))
    assert int(steps) == 2


def test_numpy_arguments_and_constants_join_a_parallel_device(context):
    both = context.parallel_device(["CPU:0", "CPU:1"])
    scaled = context.function(lambda x, rate: x * rate + both.replicate(0.5))
    assert [parts(both, scaled(both.pack([1.0, 2.0]), np.float64(r))) for r in (2, 3)] == [
        [2.5, 4.5],
        [3.5, 6.5],
    ]


class Boxes(rr.CustomDevice):
    def copy_to_device(self, tensor):
        return self.wrap(tensor.to("CPU:1"), tensor.dtype, tensor.shape)

    def copy_from_device(self, tensor, device):
        return self.unwrap(tensor).to(device)


def test_the_ops_of_a_hook_are_not_traced(context):
    boxes = context.register_device(Boxes())
    scaled = context.function(lambda x: x * int(context.tensor(3, boxes.name)))
    assert int(scaled(np.int64(2))) == 6
