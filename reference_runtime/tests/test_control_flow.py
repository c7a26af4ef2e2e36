"""`cond` and `while_loop`, and what the clauses leave open about If and While."""

import gc
import threading

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime import ops
from test_support.waiting import DEADLINE


def collatz_steps(n):
    def turn(n, steps):
        return ops.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return ops.while_loop(lambda n, steps: n > 1, turn, [n, 0])[1]


@pytest.mark.parametrize("device", ["CPU:1", "SIMULATED:0"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_one_trace_branches_and_loops_as_eager_code_does(device, asynchronous):
    with rr.Context(
        cpus=2, gpus=0, simulated_accelerators=1, asynchronous=asynchronous, placement="explicit"
    ) as ctx:
        traced, starts = ctx.function(collatz_steps), [ctx.tensor(n, device) for n in (1, 6, 7)]
        results = [function(n) for function in (collatz_steps, traced) for n in starts]
        assert [int(each) for each in results] == [0, 8, 16] * 2
        assert {each.device for each in results} == {starts[0].device}
        assert "While" in [node.op for node in traced.definition(starts[0]).nodes]


def test_each_replica_takes_its_own_way(ctx):
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    assert [int(part) for part in both.unpack(ctx.function(collatz_steps)(both.pack([6, 7])))] == [8, 16]


def test_it_runs_on_a_worker():
    with rr.LocalCluster(workers=1) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        total = ctx.variable(0, device=cluster.device(0))

        @ctx.function
        def count(n):
            ops.cond(n > 0, lambda: total.assign_add(collatz_steps(n)), lambda: None)
            return total * 1

        result = count(ctx.tensor(6, total.device))
        assert (int(result), result.device) == (8, total.device)
        assert repr(total).startswith("Variable(<not read>, shape=(), dtype=int64")


def test_branches_capture_tensors_and_variables_of_any_device_and_return_nests(ctx):
    first, second, outside = ctx.variable([1.0]), ctx.variable([2.0], device="CPU:1"), ctx.tensor([10.0])

    @ctx.function
    def choose(x):
        doubled = x * 2

        def then():
            first.assign_add(doubled)
            return {"value": second, "length": len(second)}

        return ops.cond(x > 0, then, lambda: {"value": outside + second + x, "length": 1})

    assert [choose(np.array([x]))["value"].tolist() for x in (3.0, -1.0)] == [[2], [11]]
    assert first.tolist() == [7]
    second.assign([1.0, 2.0], validate_shape=False)
    with pytest.raises(rr.InvalidArgumentError, match="must return like tensors"):
        choose(np.ones(1))  # It is traced again, since a branch used the variable's shape.


def test_a_loop_updates_variables_and_its_results_have_known_shapes(ctx):
    w = ctx.variable(np.zeros(2), device="CPU:1")

    @ctx.function
    def train(x):
        _, y = ops.while_loop(lambda i, y: i < 3, lambda i, y: (w.assign_add(y) or i + 1, y * x), [0, x])
        return y.reshape(len(y), 1)

    assert (train(np.array([1.0, 2.0])).tolist(), w.tolist()) == ([[1], [16]], [3, 14])


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda x: [ops.tile(x, [2])], r"shape is \(2,\), not \(1,\)"),
        (lambda x: [x.astype("int8")], "turns a value of float64 into int8"),
        (lambda x: x, "must return a list of 1 values"),
    ],
)
def test_a_loop_keeps_its_dtypes_and_shapes(ctx, body, complaint):
    def loop(x):
        return ops.while_loop(lambda x: x.sum() < 2, body, [x])

    for function in loop, ctx.function(loop):
        with pytest.raises(rr.InvalidArgumentError, match=complaint):
            function(ctx.tensor([1.0]))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_results_stay_where_eager_code_leaves_them(asynchronous):
    def advance(i, x):
        i, x = ops.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x * 2), [i, x])
        return ops.cond(i > 0, lambda: (-i, x + 1), lambda: (i, x))

    with rr.Context(cpus=2, gpus=0, asynchronous=asynchronous, placement="explicit") as ctx:
        start, traced = (ctx.tensor(0), ctx.tensor([1, 2], "CPU:1")), ctx.function(advance)
        for function in advance, traced:
            results = [(each.tolist(), each.device) for each in function(*start)]
            assert results == [(-2, start[0].device), ([5, 9], start[1].device)]
        nodes = traced.definition(*start).nodes
        assert [node.device for node in nodes if node.op in ("If", "While")] == [start[1].device] * 2


def test_branches_are_matched_by_key(ctx):
    choose = ctx.function(
        lambda x: ops.cond(x > 0, lambda: {"a": x, "b": -x}, lambda: {"b": x * 2, "a": x * 3})
    )
    assert {key: int(each) for key, each in choose(np.array(-1)).items()} == {"a": -3, "b": -2}


@pytest.mark.parametrize(
    "results",
    [
        (np.zeros(2000), np.eye(1, 2000, 1000)[0]),
        (np.array([1.0]), np.array([1 + 1e-12])),
        (0.0, -0.0),
        ([1], [1, 1]),
        ({"a": 1}, {"b": 1}),
    ],
)
def test_values_that_are_no_tensors_cannot_differ_between_branches_even_if_they_print_alike(ctx, results):
    with pytest.raises(rr.InvalidArgumentError, match="otherwise the same values"):
        ctx.function(lambda x: ops.cond(x, lambda: results[0], lambda: results[1]))(np.array(False))


def test_replicas_need_a_condition_of_their_own(ctx):
    x = ctx.parallel_device(["CPU:0", "CPU:1"]).pack([1, 2])
    for function in (
        lambda i: ops.cond(i > 0, lambda: -x, lambda: x),
        lambda i: ops.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, -x), [i, x]),
    ):
        with pytest.raises(
            rr.InvalidArgumentError, match="needs its condition, or its first value, there too"
        ):
            ctx.function(function)(ctx.tensor(0))


def test_a_tensor_cannot_leave_its_branch(ctx):
    def leak(x):
        inner = []
        ops.cond(x > 0, lambda: inner.append(-x), lambda: None)
        return inner[0]

    with pytest.raises(rr.InvalidArgumentError, match="is not one of"):
        ctx.function(leak)(np.ones(()))


def test_the_functions_of_a_trace_go_with_it(ctx):
    traced = ctx.function(collatz_steps)
    (name,) = [node.attrs["body"] for node in traced.definition(np.array(1)).nodes if node.op == "While"]
    assert ctx.has_function(name)
    del traced
    gc.collect()
    ctx.add_function(rr.FunctionDef("another", [], [], []))
    assert not ctx.has_function(name)


def constant(ctx, name, value, parameters=()):
    node = rr.FunctionNode("Const", [], {"value": value, "dtype": np.asarray(value).dtype})
    ctx.add_function(rr.FunctionDef(name, parameters, [node], [rr.Output(0)]))
    return name


def test_if_may_have_no_inputs_and_outlives_the_removal_of_its_branches(ctx):
    branches = {"then_branch": constant(ctx, "one", 1), "else_branch": constant(ctx, "two", [2])}
    assert ops.if_(ctx.tensor(False), [], **branches)[0].tolist() == [2]
    outer = rr.FunctionDef(
        "outer", [bool], [rr.FunctionNode("If", [rr.Parameter(0), []], branches)], [rr.Output(0)]
    )
    ctx.add_function(rr.FunctionDef.from_bytes(outer.to_bytes()))
    ctx.remove_function("one")
    assert ctx.execute("outer", [True])[0].tolist() == 1
    with pytest.raises(rr.NotFoundError, match="'one'"):
        ops.if_(ctx.tensor(False), [], **branches)


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ("half", r"'half' must give \(int64\), not \(float64\)"),
        ("takes", r"must take \(\), not \(bool\)"),
        ("NoOp", "not a function"),
    ],
)
def test_a_branch_that_does_not_fit_is_named(ctx, other, complaint):
    constant(ctx, "half", 0.5), constant(ctx, "takes", 1, [bool])
    with pytest.raises(rr.InvalidArgumentError, match=complaint):
        ops.if_(ctx.tensor(True), [], constant(ctx, "one", 1), other)


@pytest.mark.parametrize("error", [rr.CancelledError, rr.FailedPreconditionError])
def test_an_endless_loop_ends_when_it_is_cancelled_or_its_context_closes(ctx, error):
    turning, manager, raised = threading.Event(), rr.CancellationManager(), []
    ctx.register_op("Turn", lambda call, x: turning.set() or x, inputs={"x": "T"}, outputs={"y": "T"})
    endless = ctx.function(lambda x: ops.while_loop(lambda x: True, lambda x: ctx.execute("Turn", [x]), [x]))

    def run():
        with manager.scope(), pytest.raises(error) as caught:
            endless(np.ones(1))
        raised.append(caught.value)

    (thread := threading.Thread(target=run, daemon=True)).start()
    assert turning.wait(DEADLINE)
    manager.cancel() if error is rr.CancelledError else ctx.close()
    thread.join(DEADLINE)
    assert raised
