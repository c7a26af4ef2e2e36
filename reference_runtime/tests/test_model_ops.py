"""What the reference offers beyond the clauses, since TensorFlow's CPU does not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reference_runtime import InvalidArgumentError, ops


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("groups", [1, 2])
def test_the_gradients_of_a_dilated_convolution_are_its_adjoints(ctx, monkeypatch, groups, data_format):
    monkeypatch.setattr("reference_runtime._ops.convolution._ELEMENTS_AT_ONCE", 1)
    random, order = np.random.default_rng(0), [0, 1, 2, 3] if data_format == "NHWC" else [0, 3, 1, 2]
    shape, strides, dilations = np.array([[3, 8, 7, 2 * groups], [1, 2, 1, 1], [1, 2, 3, 1]])[
        :, order
    ].tolist()
    attrs = {"strides": strides, "padding": "SAME", "dilations": dilations, "data_format": data_format}
    x, filter = ctx.tensor(random.normal(size=shape)), ctx.tensor(random.normal(size=(3, 2, 2, 4)))
    y = ops.conv2d(x, filter, **attrs)
    gradient = random.normal(size=y.shape)
    of_x = ops.conv2d_backprop_input(shape, filter, gradient, **attrs)
    of_filter = ops.conv2d_backprop_filter(x, filter.shape, gradient, **attrs)
    assert_allclose([(x * of_x).sum().item(), (filter * of_filter).sum().item()], (y * gradient).sum().item())
    if groups == 1:
        assert ops.conv2d_backprop_input([8, 7], filter, gradient, **attrs).tolist() == of_x.tolist()


def test_depthwise_is_a_convolution_with_a_group_for_each_channel(ctx):
    x, filter = ctx.tensor(np.arange(126.0).reshape(1, 6, 7, 3)), np.arange(24.0).reshape(2, 2, 3, 2)
    attrs = {"strides": [1, 1, 2, 1], "padding": "SAME", "dilations": [1, 3, 2, 1]}
    expected = ops.conv2d(x, filter.reshape(2, 2, 1, 6), **attrs)
    assert ops.depthwise_conv2d_native(x, filter, **attrs).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_within_two_epsilons_between_all_its_points(ctx, dtype):
    x = np.linspace(-6.1, 6.1, 20001, dtype=dtype)
    assert_allclose(ops.erf(ctx.tensor(x)), [math.erf(each) for each in x], rtol=2 * np.finfo(dtype).eps)


def test_a_window_that_is_too_long_gives_nothing_or_an_error_as_in_tensorflow(ctx):
    x, strides = ctx.tensor(np.ones((1, 2, 1, 1))), [1, 3, 1, 1]
    for length in 3, 7:
        assert ops.avg_pool(x, [1, length, 1, 1], strides, "VALID").shape == (1, 0, 1, 1)
        assert ops.conv2d(x, np.ones((length, 1, 1, 1)), strides, "VALID").shape == (1, 0, 1, 1)
    with pytest.raises(InvalidArgumentError, match="a window of 8 does not fit in a size of 2"):
        ops.avg_pool(x, [1, 8, 1, 1], strides, "VALID")


def test_bad_indices_may_be_ignored(ctx):
    x, places, policy = ctx.tensor([7, 8]), [[5], [1], [-1]], {"bad_indices_policy": "IGNORE"}
    assert ops.gather_nd(x, places, **policy).tolist() == [0, 8, 0]
    assert ops.scatter_nd(places, [1, 2, 3], [2], context=ctx, **policy).tolist() == [0, 2]
    assert ops.tensor_scatter_update(x, places, [1, 2, 3], **policy).tolist() == [7, 2]


def test_nan_is_the_greatest_in_a_window_and_in_a_row(ctx):
    x, window = ctx.tensor([1, np.nan, 2]).reshape(1, 3, 1, 1), [[1, 3, 1, 1], [1, 1, 1, 1], "VALID"]
    assert math.isnan(pooled := ops.max_pool(x, *window))
    assert ops.max_pool_grad(x, pooled, [[[[5]]]], *window).reshape(-1).tolist() == [0, 5, 0]
    assert ops.top_k(x.reshape(-1), 2).indices.tolist() == [1, 2]


def test_a_masked_class_adds_no_loss(ctx):
    loss, gradient = ops.softmax_cross_entropy_with_logits(ctx.tensor([[0, -np.inf]]), [[1, 0]])
    assert (loss.tolist(), gradient.tolist()) == ([0], [[0, 0]])


def test_adam_and_a_mean_do_not_overflow_on_the_way(ctx):
    big = np.float32(3e38)
    var, m, v = (ctx.variable(each, dtype="float32") for each in (big, big, 0.25))
    ops.resource_apply_adam(var, m, v, 0, 0, 0.75, 1, 1, 0, 1e30)
    assert_allclose([var, m, v], [-big / 2, big, 0.25], rtol=1e-6)
    assert ops.avg_pool(ctx.tensor(np.full((1, 2, 1, 1), big)), [1, 2, 1, 1], [1] * 4, "VALID").item() == big
