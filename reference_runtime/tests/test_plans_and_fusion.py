"""Plans are kept, and a function's nodes that only compute are fused. Nothing shows it."""

import gc
import random
import tracemalloc
import weakref

import numpy as np
import pytest

import reference_runtime as rr


@pytest.fixture(params=["ctx", "queued"])
def context(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("seed", range(8))
def test_values_that_are_shared_unused_or_returned_keep_apart(ctx, seed, shape):
    def program(xp, *arguments):
        rng, values = random.Random(seed), list(arguments)
        steps = [
            lambda a, b: a + b,
            lambda a, b: a * a - b,
            lambda a, b: -a,
            lambda a, b: xp(a < b, a, b + 1),
        ]
        for _ in range(30):
            values.append(rng.choice(steps)(rng.choice(values[-4:]), rng.choice(values)))
        return rng.choices(values, k=5)

    arrays = np.random.default_rng(seed).integers(-9, 9, (3, *shape))
    traced = ctx.function(lambda *xs: program(lambda *inputs: ctx.execute("SelectV2", inputs)[0], *xs))
    with np.errstate(over="ignore"):
        expected = program(np.where, *arrays)

    for _ in range(2):
        got = traced(*arrays)
        np.testing.assert_array_equal([np.from_dlpack(each) for each in got], expected)


def test_an_error_among_such_nodes_names_its_node_and_follows_earlier_updates(context):
    calls = context.variable(0)

    @context.function
    def divide(x, y):
        calls.assign_add(x)
        return -((x + x) // y)

    with pytest.raises(
        rr.InvalidArgumentError, match=r"node #2: FloorDiv on .*CPU:0: integer division by zero"
    ):
        divide(np.int64(4), np.int64(0)).numpy()
    context.executor.clear_error()
    assert (int(divide(np.int64(4), np.int64(2))), int(calls)) == (-4, 8)


def test_they_follow_a_variable_that_changes_shape(ctx):
    w = ctx.variable([1, 2])
    scaled = ctx.function(lambda x: -(w * x))
    x = ctx.tensor([1, 10])
    assert scaled(x).numpy().tolist() == [-1, -20]
    w.assign([[1], [2]], validate_shape=False)
    assert (scaled(x).shape, scaled(x).numpy().tolist()) == ((2, 2), [[-1, -10], [-2, -20]])
    w.assign([1, 2, 3], validate_shape=False)
    with pytest.raises(rr.InvalidArgumentError, match="node #1: Mul"):
        scaled(x)


def test_they_free_what_came_before_them_and_what_nothing_reads():
    with rr.Context(gpus=0, simulated_accelerators=1, accelerator_memory=350) as ctx:

        @ctx.function
        def churn(x):
            (y,) = ctx.execute("Fill", [[100], x], device=x.device)
            for _ in range(4):
                _ = y * y
                y = y + -y + x
            return y

        assert churn(ctx.tensor(np.int8(7), "SIMULATED:0")).numpy().tolist() == [7] * 100


@pytest.mark.parametrize("sizes", [(2, 2), (2, 3), (5000, 5000)])
def test_a_parallel_op_is_the_same_at_any_size(context, sizes):
    both = context.parallel_device(["CPU:0", "CPU:1"])
    values = [np.arange(sizes[0]), -np.arange(sizes[1])]
    x = both.pack(values)

    y = x * x - x

    assert y.shape == x.shape
    for part, value, device in zip(both.unpack(y), values, both.components, strict=True):
        assert (part.device, part.numpy().tolist()) == (device, (value * value - value).tolist())
    with pytest.raises(
        rr.InvalidArgumentError, match=r"^component 1 of .*FloorDiv on .*CPU:1: integer division"
    ):
        x // both.pack([np.ones_like(values[0]), values[1]])


def test_a_parallel_op_obeys_the_placement_policy(ctx):
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    x = both.pack([ctx.tensor(1, "CPU:0"), ctx.tensor(2, "CPU:0")])
    assert [part.device for part in both.unpack(-x)] == list(both.components)
    ctx.set_thread_placement("explicit")
    with pytest.raises(rr.InvalidArgumentError, match="placement is 'explicit'"):
        _ = -x


def test_a_parallel_op_waits_for_the_executor_and_raises_its_error(queued):
    both = queued.parallel_device(["CPU:0", "CPU:1"])
    x, one, zero = both.pack([1, 2]), queued.tensor(1), queued.tensor(0)
    _ = one // zero
    with pytest.raises(rr.InvalidArgumentError, match="division by zero"):
        _ = -x


def constant(ctx, value, dtype="float64"):
    return ctx.execute("Const", [], {"value": value, "dtype": dtype})[0].numpy()


@pytest.mark.parametrize("form", [float, np.float64, lambda x: [x], lambda x: ((x,),)])
def test_the_plan_for_one_zero_is_not_used_for_the_other(ctx, form):
    assert [np.signbit(constant(ctx, form(zero))).item() for zero in (0.0, -0.0)] == [False, True]


def test_a_plan_does_not_excuse_an_equal_attribute_of_the_wrong_type(ctx):
    constant(ctx, ((1,),), "int64")
    with pytest.raises(rr.InvalidArgumentError, match="the value is float64"):
        constant(ctx, ((1.0,),), "int64")


def test_an_attribute_that_is_hashed_by_identity_is_read_on_each_call(ctx):
    class Box:  # as a PyTorch tensor is
        def __array__(self, dtype=None, copy=None):
            return np.array(self.value)

    box = Box()
    for box.value in 1.0, 2.0:
        assert constant(ctx, box) == box.value


def test_a_constant_given_as_a_long_list_does_not_outlive_its_use(ctx):
    constant(ctx, [0.0] * 10_000)
    tracemalloc.start()
    try:
        constant(ctx, [1.0] * 10_000)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 80_000


def test_a_queued_result_keeps_neither_its_function_nor_its_manager(queued):
    node = rr.FunctionNode("Const", [], {"value": 1.0, "dtype": "float64"})
    definition, manager = rr.FunctionDef("one", [], [node], [rr.Output(0)]), rr.CancellationManager()
    kept = [weakref.ref(definition), weakref.ref(manager)]
    queued.add_function(definition)
    with manager.scope():
        (result,) = queued.execute("one")
    queued.remove_function("one")
    del definition, manager
    queued.execute("NoOp")  # the executor's thread moves on
    queued.sync()
    gc.collect()

    assert [reference() for reference in kept] == [None, None]
    assert float(result) == 1.0


def test_a_custom_device_may_choose_its_own_private_names(ctx):
    class Echo(rr.CustomDevice):
        _prepare = _registered = _hosted = "mine"

        def execute(self, op):
            return op.inputs

    echo = ctx.register_device(Echo())
    assert echo.unwrap(-echo.wrap("payload", "float32", ())) == "payload"
