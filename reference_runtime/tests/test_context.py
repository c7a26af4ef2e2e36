import gc
import logging
import pickle
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference_runtime as rr
from reference_runtime._core import caches

M = np.array([[1, 2], [3, 4]], "float32")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("cpus", 0),
        ("cpus", 1.5),
        ("cpus", True),
        ("cpus", 10**9),
        ("placement", "loud"),
        ("placement", None),
        ("soft_placement", "no"),
        ("timeout", 0),
        ("timeout", None),
        ("timeout", float("nan")),
        ("timeout", float("inf")),
    ],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(rr.InvalidArgumentError, match=f"^{option} must be"):
        rr.Context(**{option: value})


@pytest.mark.parametrize("code", list(rr.Code)[1:], ids=lambda code: code.name)
def test_each_code_has_an_error_that_pickles(code):
    kind = getattr(rr, code.name.title().replace("_", "") + "Error")
    error = pickle.loads(pickle.dumps(kind("why")))
    assert isinstance(error, rr.Error)
    assert (type(error), error.code, str(error)) == (kind, code, "why")


def test_a_closed_context_refuses_work_but_its_tensors_can_be_read(ctx):
    x, variable, op = ctx.tensor(M), ctx.variable(M), ctx.new_op("NoOp")
    calls = [
        lambda: x + x,
        lambda: -x,
        lambda: x + 1,
        lambda: x.to("CPU:1"),
        lambda: ctx.tensor(1),
        lambda: ctx.variable(1),
        lambda: ctx.execute("Neg", [x]),
        lambda: ctx.new_op("Neg"),
        op.execute,
        variable.read,
        ctx.sync,
    ]
    for call in calls:
        call()  # leaves a plan, which must not outlive the context
    ctx.close()
    ctx.close()
    for call in calls:
        with pytest.raises(rr.FailedPreconditionError, match="the context is closed"):
            call()
    assert_array_equal(x.numpy(), M)
    assert len(ctx.devices()) == 2


def test_a_context_that_is_never_closed_is_collected():
    ctx = rr.Context()
    ctx.variable(M, name="w").assign_add(ctx.tensor(M) + 1)
    dispatcher = weakref.ref(ctx._dispatcher)
    del ctx
    gc.collect()
    assert dispatcher() is None


def test_a_tensor_of_another_context_must_be_copied(ctx):
    x = ctx.tensor(M)
    with rr.Context() as other:
        y = other.tensor(M)
        for call in lambda: x + y, lambda: ctx.execute("Neg", [y]), lambda: ctx.new_op("Neg").add_input(y):
            with pytest.raises(rr.InvalidArgumentError, match="another context"):
                call()
        assert_array_equal((x + ctx.tensor(y)).numpy(), 2 * M)


def test_host_values_are_inputs_too():
    with rr.Context(cpus=2, placement="explicit") as ctx:
        x = ctx.tensor(M, "CPU:1")
        for op, inputs, expected in [
            ("Sum", [x, [0, 1]], M.sum()),
            ("Sum", [x, []], M),
            ("Maximum", [2, x], np.maximum(M, 2)),
            ("Mul", [2, M], 2 * M),
            ("ConcatV2", [(x, [[5, 6]]), 0], np.float32([[1, 2], [3, 4], [5, 6]])),
            ("Range", [0, 3, 1], np.arange(3)),
        ]:
            (result,) = ctx.execute(op, inputs, device="CPU:1")
            assert_array_equal(result.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("MatMul", [M, M[:1]], {}, "CPU:0: cannot multiply shapes (2, 2) and (1, 2)"),
        ("MatMul", [M], {}, "MatMul: it takes the inputs (a, b), but got 1"),
        (
            "MatMul",
            [M, M],
            {"transpose_a": "yes"},
            "MatMul: attribute 'transpose_a': expected a bool, got 'yes'",
        ),
        ("MatMul", [M, M], {"transpose_a": M}, "attribute 'transpose_a': expected a bool"),
        ("MatMul", [M, M], [1], "MatMul: attrs must be a mapping, not list"),
        ("Exp", [1], {}, "Exp: T cannot be int64; it may be bfloat16, complex64, complex128, float16,"),
        ("Sum", [M, 2], {}, "axis 2 is out of range for rank 2"),
        ("Sum", [M, None], {}, "Sum: input 'reduction_indices': cannot make a tensor of None"),
        ("ArgMax", [M, [0, 1]], {}, "input 'dimension' must be a scalar, but has shape (2,)"),
        ("AddN", [[]], {}, "AddN: input 'inputs' is an empty list"),
        ("Neg", M, {}, "Neg: inputs must be a list, not ndarray"),
        ("Assert", [False, [M, 7]], {}, "assertion failed: [1.0 2.0 3.0 ...] [7]"),
    ],
)
def test_an_error_names_the_op_and_the_cause(ctx, op, inputs, attrs, message):
    with pytest.raises(rr.InvalidArgumentError, match=re.escape(message)):
        ctx.execute(op, inputs, attrs)


def test_an_unknown_op_gets_a_suggestion(ctx):
    with pytest.raises(rr.NotFoundError, match="did you mean 'MatMul'"):
        ctx.execute("Matmul", [M, M])


def test_a_plan_is_not_reused_for_an_attribute_that_merely_compares_equal(ctx):
    x = ctx.tensor(M[:1])
    for op, name, good, bad in ("Squeeze", "squeeze_dims", [0], [0.0]), ("Pack", "axis", 1, True):
        inputs = [[x]] if op == "Pack" else [x]
        ctx.execute(op, inputs, {name: good})
        with pytest.raises(rr.InvalidArgumentError, match="expected an integer"):
            ctx.execute(op, inputs, {name: bad})


def test_a_plan_is_not_reused_for_other_axes_or_changed_attributes(ctx):
    x, attrs = ctx.tensor(np.ones((1, 2, 1))), {"squeeze_dims": [0]}
    assert [ctx.execute("Sum", [x, axis])[0].shape for axis in (0, 1, 0)] == [(2, 1), (1, 1), (2, 1)]
    assert ctx.execute("Squeeze", [x], attrs)[0].shape == (2, 1)
    attrs["squeeze_dims"][0] = 2
    assert ctx.execute("Squeeze", [x], attrs)[0].shape == (1, 2)


def test_caches_are_bounded(ctx, monkeypatch):
    monkeypatch.setattr(caches, "CAPACITY", 8)
    for size in range(50):
        assert (ctx.tensor(np.ones(size)) + 1).shape == (size,)
    assert len(ctx._state.plans) <= 8
    assert len(ctx._placer.devices[0]._specs) <= 8


def test_a_cached_plan_follows_the_policy_of_the_moment(ctx, caplog):
    x = ctx.tensor(M, "CPU:1")
    ctx.execute("Neg", [x])
    ctx.set_thread_placement("explicit")
    with pytest.raises(rr.InvalidArgumentError, match="placement is 'explicit'"):
        ctx.execute("Neg", [x])
    ctx.set_thread_placement(rr.Placement.WARN)
    with caplog.at_level(logging.WARNING, "reference_runtime"):
        ctx.execute("Neg", [x])
    assert caplog.messages == ["Neg runs on {} but input #0 is on {}; copying it".format(*ctx.devices())]
    ctx.set_thread_placement(None)
    assert ctx.placement == "silent"


def test_threads_share_a_context_while_its_caches_turn_over(ctx, monkeypatch):
    monkeypatch.setattr(caches, "CAPACITY", 4)
    start = threading.Barrier(4)

    def work(seed):
        start.wait(timeout=30)
        return [float(ctx.execute("Sum", [ctx.tensor(np.ones(size)) * seed, 0])[0]) for size in range(100)]

    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(work, range(4), timeout=60))
    assert totals == [[seed * size for size in range(100)] for seed in range(4)]


def test_the_callers_floating_point_settings_neither_apply_nor_change(ctx):
    with np.errstate(all="raise"):
        assert float(ctx.tensor(1.0) / 0) == np.inf
        assert float(ctx.tensor(1e-300, dtype="float16")) == 0
        assert set(np.geterr().values()) == {"raise"}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "error"),
    [
        ("Fill", [[2**40, 2**40], 1.0], {}, rr.ResourceExhaustedError),
        ("BroadcastTo", [1.0, [2**50]], {}, rr.ResourceExhaustedError),
        ("Range", [0, 2**60, 1], {}, rr.ResourceExhaustedError),
        ("OneHot", [np.zeros(2**16, "int32"), 2**31 - 1, 1.0, 0.0], {}, rr.ResourceExhaustedError),
        ("MatMul", [np.ones((2**30, 0)), np.ones((0, 2**30 - 1))], {}, rr.ResourceExhaustedError),
        ("Identity", [np.broadcast_to(1.0, (2**50,))], {}, rr.ResourceExhaustedError),
        ("Fill", [[0, 2**62, 2**62], 1.0], {}, rr.InvalidArgumentError),
        ("Fill", [[1] * 65, 1.0], {}, rr.InvalidArgumentError),
        ("ExpandDims", [np.ones((1,) * 64), 0], {}, rr.InvalidArgumentError),
        ("Range", [0.0, np.inf, 1.0], {}, rr.InvalidArgumentError),
        ("Split", [0, np.ones(0)], {"num_split": 2**40}, rr.InvalidArgumentError),
        ("Shape", [np.ones((2**40, 0))], {}, rr.InvalidArgumentError),
    ],
)
def test_an_absurd_size_is_refused(ctx, op, inputs, attrs, error):
    with pytest.raises(error, match=op):
        ctx.execute(op, inputs, attrs)
