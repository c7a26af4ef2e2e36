"""Results that the dtype holds, though a step on the way does not. The expected values are exact."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference_runtime as rr
from reference_runtime._core.dtypes import float_info

each_float = pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
each_inexact = pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64", "complex128"])
each_complex = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


@pytest.fixture(params=["CPU:0", "SIMULATED:0"])
def device(request):
    return request.param


@pytest.fixture
def ctx():
    with rr.Context(cpus=3, gpus=0, simulated_accelerators=1) as context:
        yield context


@pytest.fixture
def run(ctx, device):
    return lambda op, *inputs: ctx.execute(op, inputs, device=device)[0].numpy()


def top(dtype):
    """The greatest power of two."""
    return 2.0 ** (float_info(np.dtype(dtype)).maxexp - 1)


@each_inexact
def test_sums(run, dtype):
    huge = top(dtype)
    x = np.array([[huge, huge, -huge], [1, 2, 3], [huge, huge, huge]], dtype)
    assert run("Sum", x, 1).tolist() == [huge, 6, math.inf]
    assert run("AddN", list(x.T)).tolist() == [huge, 6, math.inf]
    assert run("Mean", x[1:], 1).tolist() == [2, huge]


@each_float
def test_an_infinite_term_outweighs_a_sum_that_overflows(run, dtype):
    assert run("Sum", np.array([top(dtype), top(dtype), -math.inf], dtype), 0) == -math.inf


@each_inexact
@pytest.mark.parametrize("repeats", [2, 5000])
def test_products(run, dtype, repeats):
    big = top(dtype) / 4
    x = np.repeat(np.array([[big, 1 / big], [1 / big, big], [big, 0]], dtype), repeats, 1)
    assert run("Prod", x, -1).tolist() == [1, 1, 0]
    assert run("Prod", x[:2].T.reshape(2, -1, 2), [1, 0]).tolist() == [1, 1]


@each_inexact
@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("op", ["MatMul", "BatchMatMulV2"])
def test_matrix_products(run, op, dtype, size):
    huge, a, b = top(dtype), np.zeros((size, size), dtype), np.zeros((size, size), dtype)
    a[-1, :2], a[0, 0], b[:2, -1] = huge, 1, (4, -3)
    assert run(op, a, b)[[0, -1], -1].tolist() == [4, huge]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex128"])
def test_optimiser_steps(ctx, device, dtype):
    huge = top(dtype)
    plain, w, speed = (ctx.variable(np.array([huge, 8], dtype), device=device) for _ in range(3))
    ctx.execute("ResourceApplyGradientDescent", [plain, 2, [huge, 1]])
    ctx.execute("ResourceApplyMomentum", [w, speed, 2, [-huge, 1], 2])
    assert [each.numpy().tolist() for each in (plain, speed, w)] == [[-huge, 6], [huge, 17], [-huge, -26]]


@each_float
def test_collectives(ctx, dtype):
    three, huge = ctx.parallel_device(["CPU:0", "CPU:1", "CPU:2"]), top(dtype)

    def reduced(values, *merge, **options):
        parts = three.pack(list(np.array(values, dtype)))
        return float(three.unpack(three.all_reduce(parts, *merge, **options))[0])

    assert reduced([huge] * 3, mean=True) == reduced([huge, huge, -huge]) == huge
    assert reduced([huge, 8, 1 / 8], "Mul") == huge


@each_complex
def test_complex_quotients_and_powers(run, dtype):
    huge, tiny = top(dtype), float(float_info(np.dtype(dtype)).smallest_subnormal)
    z = np.array([(1.5 + 1.5j) * huge, (3 + 4j) * tiny, 1 + 2j], dtype)
    close = {"rtol": 4 * float_info(z.dtype).eps, "atol": 2 * tiny}
    assert_allclose(run("RealDiv", z, z), [1, 1, 1], **close)
    assert_allclose(run("Sign", z[:2]), [(1 + 1j) / math.sqrt(2), 0.6 + 0.8j], **close)
    assert_allclose(run("Reciprocal", z[0]), (1 - 1j) / 3 / huge, **close)
    assert_allclose(run("Pow", z[0], z.dtype.type(-1)), (1 - 1j) / 3 / huge, **close)
    assert run("Pow", z[0], z.dtype.type(-2)) == 0


@each_complex
def test_complex_products(run, dtype):
    units = np.array([2.0625 + 0.75j, 0.75 + 2.0625j])  # the square of the greater part overflows
    z, squares = (units * math.sqrt(top(dtype) / 2)).astype(dtype), units * units / 2 * top(dtype)
    assert run("Mul", z, z).tolist() == run("Square", z).tolist() == squares.tolist()
    assert run("Pow", z, z.dtype.type(2)).tolist() == squares.tolist()


@each_complex
def test_an_extreme_neighbour_changes_no_quotient(run, dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 200)).view("complex128").astype(dtype)
    alone = run("RealDiv", x, y)
    x[0] = y[0] = (1.5 + 1.5j) * top(dtype)
    assert_array_equal(run("RealDiv", x, y), [1, *alone[1:]])


@each_float
def test_the_floor_of_a_negative_quotient_that_underflows(run, dtype):
    huge = top(dtype)
    x, y = np.array([[-4 / huge, 4 / huge, 0, -1], [huge, huge, -huge, math.inf]], dtype)
    assert run("FloorDiv", x, y).tolist() == [-1, 0, 0, 0]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((-(2**127), 2**127, 2**126), [-(2**127), -(2**126), 0, 2**126]),
        ((-(2**24), 0.5, 2**23), [-(2**24), -(2**23), 0]),
        ((1, 2, math.inf), [1]),
        ((0, 0.3, 0.1), [0, 0.1, 0.2]),
    ],
)
def test_ranges_of_float32(run, bounds, expected):
    assert_array_equal(run("Range", *np.array(bounds, "float32")), np.array(expected, "float32"), strict=True)


def test_a_range_of_more_steps_than_float32_counts(ctx):
    (values,) = ctx.execute("Range", list(np.float32([-(2**23) - 8, 2**23 + 7, 1])))
    assert (len(values), values[-3:].numpy().tolist()) == (2**24 + 15, [2**23 + 4, 2**23 + 5, 2**23 + 6])


@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
def test_a_cast_out_of_range_gives_the_nearest_integer(ctx, device, dtype, target):
    least, most = np.iinfo(target).min, np.iinfo(target).max
    x = ctx.tensor(
        np.array([math.nan, -math.inf, -1e30, -0.5, 2.5, float(most + 1), math.inf], dtype), device
    )
    assert x.astype(target).numpy().tolist() == [0, least, least, 0, 2, most, most]
