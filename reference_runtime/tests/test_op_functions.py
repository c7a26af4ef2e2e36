"""`reference_runtime.ops`, and the methods of tensors."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference_runtime as rr
from reference_runtime import ops
from reference_runtime._ops.definition import OPS
from reference_runtime._ops.summaries import SUMMARIES

X = np.array([[1, -2, 3], [4, 5, -6]], "float32")
NAMES = """
    abs add add_n all any arg_max arg_min assert_ assign_add_variable_op assign_sub_variable_op
    assign_variable_op avg_pool batch_mat_mul bias_add bias_add_grad broadcast_to cast ceil
    collective_bcast_recv collective_bcast_send collective_gather collective_reduce concat concat_v2 cond
    const conv2d conv2d_backprop_filter conv2d_backprop_input cos cumsum depthwise_conv2d_native
    destroy_resource_op div ensure_shape equal erf exp expand_dims fill floor floor_div floor_mod
    fused_batch_norm gather gather_nd greater greater_equal identity identity_n if_ is_finite is_inf is_nan
    less less_equal log log1p log_softmax logical_and logical_not logical_or mat_mul max max_pool
    max_pool_grad maximum mean min minimum mul neg no_op not_equal numpy_mat_mul one_hot ones_like pack pad
    pad_v2 pow prod range rank read_variable_op real_div reciprocal recv relu relu6 relu_grad reshape
    resource_apply_adam resource_apply_gradient_descent resource_apply_momentum resource_gather
    resource_scatter_add reverse round rsqrt scatter_nd select select_v2 send shape sigmoid sign sin size
    slice softmax softmax_cross_entropy_with_logits sparse_softmax_cross_entropy_with_logits split split_v
    sqrt square squared_difference squeeze stateless_random_normal stateless_random_uniform strided_slice sub
    sum tanh tensor_scatter_update tile top_k transpose unpack unsorted_segment_sum var_handle_op
    var_is_initialized_op variable_shape where while_ while_loop zeros_like
"""


def assert_is(tensor, expected):
    assert isinstance(tensor, rr.Tensor)
    assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


def test_each_op_has_a_function_with_a_summary_and_its_name_stays():
    assert sorted(ops.__all__) == NAMES.split()
    assert set(SUMMARIES) == {name for name in OPS if not name.startswith("_")}


def test_the_signature_and_help_come_from_the_definition():
    assert str(inspect.signature(ops.cast)) == "(x, DstT, *, Truncate=False, device=None, context=None)"
    assert str(inspect.signature(ops.add_n)) == "(inputs, *, device=None, context=None)"
    assert "padding: 'SAME', 'VALID'.\n" in ops.avg_pool.__doc__
    assert "T: bfloat16, complex64, complex128, float16, float32, float64.\n" in ops.real_div.__doc__
    with pytest.raises(TypeError, match=r"cast\(x, DstT, .*missing a required argument: 'DstT'"):
        ops.cast(X)


def test_a_function_returns_a_tensor_a_list_named_outputs_or_nothing(ctx):
    x, v = ctx.tensor(X), ctx.variable(X)
    assert_is(ops.mat_mul(x, X, transpose_b=True), X @ X.T)
    assert [each.shape for each in ops.split(1, x, num_split=1)] == [(2, 3)]
    assert_is(ops.top_k(x, k=1).indices, np.int32([[2], [1]]))
    assert ops.resource_scatter_add(v, [1, 1], 0.5) is None
    assert_is(ops.resource_gather(v, [1]), X[1:] + 1)


def test_an_op_runs_where_its_data_is():
    with rr.Context(cpus=2, gpus=0, simulated_accelerators=1) as ctx:
        x, axis, v = ctx.tensor(X, "SIMULATED:0"), ctx.tensor(np.int32(0)), ctx.variable(X, device="CPU:1")
        there = [ops.exp(x), ops.maximum(0, x), ops.split(axis, x, 2)[0], ops.pack([X, x]), x.mean(0)]
        there.append(ops.scatter_nd(ctx.tensor([[1], [0]]), x, [2, 3]))
        assert {each.device for each in there} == {x.device}
        assert ops.exp(v).device == ops.resource_gather(v, x.argmax(0)).device == v.device
        assert ops.exp(x, device="CPU:1").device == v.device
        assert ops.fill(ctx.tensor([2], "CPU:1"), 1.0).device == v.device
        both = ctx.parallel_device(["CPU:0", "CPU:1"])
        assert [part.item() for part in both.unpack(ops.relu(both.pack([X, X[:1]])).sum())] == [13, 4]


def test_python_values_take_the_only_dtype_that_their_input_may_have(ctx):
    x = ctx.tensor(np.float16([[[[3]]]]))
    assert ops.fused_batch_norm(x, [2.0], [1], [1.0], [4.0], epsilon=0.0, is_training=False).y.item() == 3


def test_without_a_tensor_it_takes_a_context(ctx):
    assert_is(ops.range(0, 3, 1, context=ctx), np.arange(3))
    with pytest.raises(rr.InvalidArgumentError, match="exp needs a tensor among its inputs, or a Context"):
        ops.exp(X)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "all", "any", "argmax", "argmin"])
def test_a_reduction_method_agrees_with_numpy_whose_own_function_still_gives_arrays(ctx, name):
    values = X > 0 if name in ("all", "any") else X
    for x in ctx.tensor(values), ctx.variable(values):
        for axis in [None, 0, -1] + [(0, 1), ()] * ("arg" not in name):
            for keepdims in False, True:
                expected = getattr(values, name)(axis, keepdims=keepdims)
                assert_is(getattr(x, name)(axis, keepdims=keepdims), expected)
                assert type(getattr(np, name)(x, axis, keepdims=keepdims)) is type(expected)


def test_sums_of_bools_count_and_means_are_floats(ctx):
    assert_is(ctx.tensor(X > 0).sum(), np.int64(4))
    assert_is(ctx.tensor([True, False]).mean(), np.float32(0.5))
    assert_is(ctx.tensor([1, 2]).mean(), 1.5)
    with pytest.raises(TypeError, match="sum takes axis and keepdims, not dtype"):
        ctx.tensor(X).sum(dtype=int)


def test_reshape_and_tolist(ctx):
    x = ctx.variable(X)
    assert x.reshape(3, -1).tolist() == x.reshape((3, 2)).tolist() == X.reshape(3, 2).tolist()
    assert (x.reshape(-1).shape, x[0, :1].reshape().tolist()) == ((6,), 1)
    assert isinstance(np.reshape(x, -1), np.ndarray)


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3,)), ((3,), (3, 2)), ((3,), (3,)), ((4, 2, 3), (3,)), ((3,), (4, 3, 2))]
)
def test_matmul_takes_vectors_even_if_their_rank_is_not_known_yet(ctx, queued, shapes):
    a, b = (np.arange(np.prod(shape), dtype="float32").reshape(shape) for shape in shapes)
    assert_is(ctx.tensor(a) @ b, a @ b)
    assert_is(a @ queued.variable(b), a @ b)
    w = ctx.variable(b)
    assert_is(ctx.function(lambda x: x @ (w * 1))(a), a @ b)
    with pytest.raises(rr.InvalidArgumentError, match="cannot multiply shapes"):
        ctx.tensor(a) @ np.ones(5)


def test_a_variable_shows_its_value_and_a_parallel_device_its_components(ctx):
    w, cpu = ctx.variable([1, 2], "w"), ctx.devices()[0]
    w.assign([[3], [4]], validate_shape=False)
    assert repr(w) == f"Variable([[3],\n          [4]], name='w', shape=(2, 1), dtype=int64, device={cpu!r})"
    w.destroy()
    assert repr(w).startswith("Variable(<no value>, name='w', shape=(2,)")
    both = ctx.parallel_device(["CPU:0", "CPU:1"])
    assert repr(both) == f"ParallelDevice(['CPU:0', 'CPU:1'], name={both.name!r})"
    assert repr(ctx.variable(both.pack([1, 2]))).startswith('Variable({"CPU:0": 1, "CPU:1": 2}, shape=()')


def test_showing_a_variable_runs_no_op_and_never_waits(queued, channel):
    w, shown, gate = queued.variable(1), [], channel(queued)
    queued.sync()
    gate.receive()
    w.assign(2)
    shown += [repr(w), repr(queued.variable(3))]
    gate.send()
    assert [each.split(",")[0] for each in shown] == ["Variable(1", "Variable(<pending>"]
    assert not queued.function(lambda: repr(w)).definition().nodes
