import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference_runtime as rr

X = np.array([[1, 2], [3, 4]], "float32")
Y = np.array([[2, 2], [1, 8]], "float32")
NAMES = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"]


def assert_is(tensor, expected):
    assert isinstance(tensor, rr.Tensor)
    assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


@pytest.mark.parametrize("name", [*NAMES, "matmul"])
@pytest.mark.parametrize("kind", ["tensor", "variable", "array", "list"])
def test_binary_operators_agree_with_numpy_both_ways(ctx, name, kind):
    apply = getattr(operator, name)
    other = {"tensor": ctx.tensor(Y), "variable": ctx.variable(Y), "array": Y, "list": Y.tolist()}[kind]
    for x in ctx.tensor(X), ctx.variable(X):
        assert_is(apply(x, other), apply(X, Y))
        assert_is(apply(other, x), apply(Y, X))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("two", [2, 2.0, np.float64(2), np.int8(2), np.array(2.0)], ids=repr)
def test_a_scalar_takes_the_dtype_of_the_tensor(ctx, name, two):
    apply = getattr(operator, name)
    assert_is(apply(ctx.tensor(X), two), apply(X, 2))
    assert_is(apply(two, ctx.tensor(X)), apply(2, X))


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", rr.bfloat16, "complex64"])
def test_every_kind_of_number_takes_an_integer(ctx, dtype):
    assert_is(ctx.tensor([1, 2], dtype=dtype) + 3, np.array([4, 5], dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "why"),
    [
        ("int32", 0.5, "0.5 cannot become int32"),
        ("int32", np.ones(1), "an array of float64 cannot become int32"),
        ("float32", 1j, "1j cannot become float32"),
        ("bool", 1, "1 cannot become bool"),
        ("uint8", -1, "-1 is out of the range of uint8"),
        ("int8", [128], "out of the range of int8"),
        ("int64", 2**63, "out of the range of int64"),
        ("float16", 1e6, "out of the range of float16"),
        pytest.param("float64", 10**5000, "out of range", id="huge"),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(ctx, dtype, value, why):
    with pytest.raises(rr.InvalidArgumentError, match=why):
        _ = ctx.tensor([True], dtype=dtype) == value


def test_infinity_and_long_integers_are_floats_too(ctx):
    assert_is(ctx.tensor(X) < float("inf"), np.ones((2, 2), bool))
    assert_is(ctx.tensor(1.0) * 10**30, 1e30)


@pytest.mark.parametrize("apply", [operator.add, operator.truediv])
def test_tensors_are_never_promoted(ctx, apply):
    with pytest.raises(rr.InvalidArgumentError, match=r"int32.* int64"):
        apply(ctx.tensor(np.int32(1)), ctx.tensor(np.int64(1)))


@pytest.mark.parametrize(("dtype", "result"), [("int16", "float32"), ("int32", "float64")])
def test_true_division_of_integers_gives_floats(ctx, dtype, result):
    x = ctx.tensor([-7, 2], dtype=dtype)
    assert_is(x / 2, np.array([-3.5, 1], result))
    assert_is(7 / x, np.array([-1, 3.5], result))
    assert_is(x / x, np.ones(2, result))


def test_logic_operators(ctx):
    p, q = np.array([True, True, False, False]), np.array([True, False, True, False])
    for apply in operator.and_, operator.or_, operator.xor:
        assert_is(apply(ctx.tensor(p), ctx.tensor(q)), apply(p, q))
        assert_is(apply(True, ctx.tensor(q)), apply(True, q))
    assert_is(~ctx.tensor(p), ~p)
    with pytest.raises(rr.InvalidArgumentError, match="bool"):
        ctx.tensor(1) ^ 1


def test_unary_operators_and_divmod(ctx):
    x = ctx.tensor(X - 3)
    assert_is(-x, 3 - X)
    assert_is(+x, X - 3)
    assert_is(abs(x), abs(X - 3))
    assert_is(x.T, (X - 3).T)
    assert_is(x.astype("int8"), (X - 3).astype("int8"))
    assert [int(part) for part in divmod(ctx.tensor(-7), 2)] == [-4, 1]
    assert [int(part) for part in divmod(-7, ctx.tensor(2))] == [-4, 1]


def test_matmul_broadcasts_over_batches(ctx):
    batch = np.stack([X, Y])
    assert_is(ctx.tensor(batch) @ ctx.tensor(Y), batch @ Y)
    assert_is(Y @ ctx.tensor(batch), Y @ batch)


def test_other_types_get_their_turn(ctx):
    x = ctx.tensor(X)
    assert operator.eq(x, None) is False
    for apply in operator.add, operator.matmul, operator.truediv:
        with pytest.raises(TypeError, match="unsupported operand"):
            apply(x, object())


def test_operators_run_where_the_left_tensor_is():
    with rr.Context(cpus=2, placement="explicit") as ctx:
        x = ctx.tensor(X, "CPU:1")
        assert (1 - (x @ x).T[0] * Y).device == x.device
        with pytest.raises(rr.InvalidArgumentError, match=r"runs on \S+CPU:1 but input #1 is on \S+CPU:0"):
            x + ctx.tensor(X)


def test_an_augmented_assignment_leaves_the_old_tensor(ctx):
    x = before = ctx.tensor(X)
    x += 1
    assert_is(before, X)
    assert_is(x, X + 1)


S = np.s_


@pytest.mark.parametrize(
    "key",
    [
        0,
        -1,
        (),
        S[...],
        S[1, 2, 3],
        S[:, 1:],
        S[..., ::2],
        S[::-1, None, -1],
        S[5:],
        S[1 :: 10**30],
        S[2:0],
        S[0, ..., 3:0:-2],
        S[:, 0:2:-1],
        np.int8(1),
    ],
    ids=str,
)
def test_indexing_agrees_with_numpy(ctx, key):
    array = np.arange(24).reshape(2, 3, 4)
    assert_is(ctx.tensor(array)[key], array[key])


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (2, IndexError),
        (-3, IndexError),
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
        (0.0, TypeError),
        ([0], TypeError),
        (True, TypeError),
    ],
    ids=str,
)
def test_a_bad_index_is_refused(ctx, key, error):
    with pytest.raises(error):
        ctx.tensor(X)[key]
