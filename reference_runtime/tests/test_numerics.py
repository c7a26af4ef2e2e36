"""What this runtime promises beyond what the clauses can ask of every runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference_runtime as rr


@pytest.mark.parametrize("dtype", ["float16", rr.bfloat16])
def test_16_bit_floats_accumulate_in_float32(ctx, dtype):
    ones = ctx.tensor(np.ones((4096, 2)), dtype=dtype)  # a 16-bit sum stalls at 2048, or at 256
    assert ctx.execute("Sum", [ones, 0])[0].numpy().tolist() == [4096, 4096]
    assert ctx.execute("Mean", [ones * 1024, 0])[0].numpy().tolist() == [1024, 1024]
    assert (ones.T @ ones).numpy().tolist() == [[4096, 4096]] * 2


@pytest.mark.parametrize("transposed", [False, True])
def test_a_long_float32_sum_is_accurate_along_any_axis(ctx, transposed):
    tenths = ctx.tensor(np.full((10**6, 2), 0.1, "float32"))  # added in turn, they come to 100,958
    operands = [tenths.T, 1] if transposed else [tenths, 0]
    assert_allclose(ctx.execute("Sum", operands)[0].numpy(), [1e5, 1e5], rtol=1e-6)
    assert_allclose(ctx.execute("Mean", operands)[0].numpy(), [0.1, 0.1], rtol=1e-6)


def test_integers_on_both_sides_of_the_signed_limit_are_not_rounded(ctx):
    assert ctx.tensor([2**63 + 1, 1]).numpy().tolist() == [2**63 + 1, 1]
    with pytest.raises(rr.InvalidArgumentError, match="no integer dtype"):
        ctx.tensor([2**63 + 1, -1])


@pytest.mark.parametrize(
    ("values", "mean"),
    [
        (np.int64([2**63 - 1, 2**63 - 3]), 2**63 - 2),
        (np.int64([-(2**63), -(2**63), -(2**63) + 1]), -(2**63) + 1),
        (np.uint64([2**64 - 1, 2**64 - 2]), 2**64 - 2),
        (np.int8([-1, 0]), 0),
    ],
)
def test_the_mean_of_integers_is_exact_and_rounds_toward_zero(ctx, values, mean):
    assert int(ctx.execute("Mean", [values, 0])[0]) == mean


def test_a_range_may_span_its_whole_dtype(ctx):
    (values,) = ctx.execute("Range", [np.int8(127), -128, -1])
    assert values.numpy().tolist() == list(range(127, -128, -1))


def test_denormals_are_kept(ctx):
    tiny = np.float32(1e-44)
    assert (ctx.tensor(tiny) + tiny).numpy() == 2 * tiny > 0


def test_broadcasting_has_no_limit_but_the_rank(ctx):
    x, y = np.ones((2, 1) * 4 + (1,) * 56), np.ones((1, 2) * 4 + (1,) * 56)
    assert (ctx.tensor(x) + y).shape == (2,) * 8 + (1,) * 56


def test_log1p_keeps_a_small_complex_argument(ctx):
    x = np.complex64([1e-10 + 1e-10j, 0.3 - 0.2j, 5j])
    expected = [1e-10 + 1e-10j, np.log(1.3 - 0.2j), np.log(1 + 5j)]
    assert_allclose(ctx.execute("Log1p", [x])[0].numpy(), expected, rtol=1e-6)


def test_a_truncating_cast_rounds_toward_zero(ctx):
    x = np.float32([1.007, -1.007, np.inf, np.nan])
    (cut,) = ctx.execute("Cast", [x], {"DstT": rr.bfloat16, "Truncate": True})
    assert_array_equal(cut.astype("float32").numpy(), [1, -1, np.inf, np.nan])
    assert float(ctx.tensor(x[0]).astype(rr.bfloat16)) == 1 + 2**-7
