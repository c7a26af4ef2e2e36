import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference_runtime as rr

GRID = np.arange(12, dtype="int32").reshape(3, 4)


@pytest.mark.parametrize(
    "array",
    [GRID.T, GRID[::-1, ::2], GRID.astype(">i4"), np.broadcast_to(GRID[0], (2, 4)), GRID[1, 1], GRID[:0]],
    ids=["transposed", "strided", "big_endian", "broadcast", "scalar", "empty"],
)
def test_any_layout_comes_back_as_a_plain_array(ctx, array):
    result = (ctx.tensor(array) + 0).numpy()
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    assert_array_equal(result, np.asarray(array, "int32"), strict=True)


def test_no_array_that_goes_in_or_comes_out_changes_a_tensor(ctx):
    source = GRID.copy()
    tensors = [ctx.tensor(source), ctx.variable(source), *ctx.execute("Identity", [source])]
    source[:] = -1
    for tensor in tensors:
        tensor.numpy()[:] = -2
        np.asarray(tensor)[:] = -3
        assert_array_equal(tensor.numpy(), GRID)


@pytest.mark.parametrize(
    "value",
    [
        "text",
        None,
        [[1], [1, 2]],
        {1: 2},
        np.array(["2020"], "datetime64[D]"),
        np.zeros(1, "i4,i4"),
        np.ma.masked_equal([1], 1),
    ],
    ids=["text", "none", "ragged", "dict", "dates", "records", "masked"],
)
def test_what_is_not_numbers_is_refused(ctx, value):
    with pytest.raises(rr.InvalidArgumentError):
        ctx.tensor(value)


@pytest.mark.parametrize("dtype", ["float23", "U3", dict, 5, ",,"], ids=str)
def test_what_is_not_a_dtype_is_refused(ctx, dtype):
    with pytest.raises(rr.InvalidArgumentError, match="not a supported dtype"):
        ctx.tensor(1, dtype=dtype)


def test_python_and_numpy_can_read_a_tensor(ctx):
    grid = ctx.tensor(GRID)
    assert (len(grid), grid.ndim, grid.size) == (3, 2, 12)
    assert [row.numpy().tolist() for row in grid] == GRID.tolist()
    assert np.asarray(grid, "float64").dtype == "float64"
    assert np.allclose(grid, GRID)
    assert (float(ctx.tensor([2.5])), int(ctx.tensor(2.5)), complex(ctx.tensor(1j))) == (2.5, 2, 1j)
    assert (bool(ctx.tensor(0)), bool(ctx.tensor([3]))) == (False, True)
    assert "abc"[ctx.tensor(1)] == "b"
    assert f"{ctx.tensor(0.5, dtype=rr.bfloat16):.2f}" == "0.50"
    assert_array_equal(ctx.tensor([grid[0, 1], grid[0, 2]]).numpy(), np.int32([1, 2]), strict=True)


def test_conversions_that_have_no_meaning_are_refused(ctx):
    with pytest.raises(rr.InvalidArgumentError, match=r"shape \(3, 4\)"):
        bool(ctx.tensor(GRID))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(ctx.tensor(GRID), copy=False)
    for convert in len, iter, range, hash, pickle.dumps:
        with pytest.raises(TypeError):
            convert(ctx.tensor(1.0))


def test_a_copy_of_a_tensor_is_the_tensor(ctx):
    x = ctx.tensor(1)
    assert copy.copy(x) is x
    assert copy.deepcopy([x])[0] is x


def test_repr_shows_values_shape_dtype_and_device(ctx):
    expected = f"Tensor([1, 2], shape=(2,), dtype=int8, device='{ctx.devices()[1]}')"
    assert repr(ctx.tensor(np.int8([1, 2]), "CPU:1")) == expected
    assert len(repr(ctx.tensor(np.zeros(10**5)))) < 200


def test_memory_is_freed_with_the_last_tensor(ctx):
    gc.disable()
    try:
        x = ctx.tensor(GRID)
        y = ctx.execute("Sum", [x + x, 0], device="CPU:1")[0]
        values = [weakref.ref(x._value), weakref.ref(y._value)]
        del x, y
        assert [value() for value in values] == [None, None]
    finally:
        gc.enable()
