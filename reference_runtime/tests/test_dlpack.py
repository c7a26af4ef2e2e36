import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference_runtime as rr
from reference_runtime._core import dtypes

BASE = np.arange(24.0).reshape(4, 6)
LAYOUTS = {
    "plain": BASE,
    "transposed": BASE.T,
    "strided": BASE[1::2, ::3],
    "reversed": BASE[::-1],
    "broadcast": np.broadcast_to(BASE[0], (3, 6)),
    "scalar": BASE[1, 1, ...],
    "empty": BASE[:0],
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_shares_memory_both_ways_where_the_layout_allows(ctx, layout):
    array = LAYOUTS[layout]
    tensor = ctx.from_dlpack(array)
    back = np.from_dlpack(tensor)
    assert_array_equal(back, array, strict=True)
    assert_array_equal((tensor + 1).numpy(), array + 1)
    assert np.shares_memory(tensor._value, array) == (layout != "empty")
    assert np.shares_memory(back, array) == (layout not in ("empty", "reversed"))
    assert not back.flags.writeable


def test_a_copy_is_made_or_refused_as_asked(ctx):
    tensor = ctx.from_dlpack(BASE[::-1])
    with pytest.raises(BufferError):
        np.from_dlpack(tensor, copy=False)
    assert not np.shares_memory(np.from_dlpack(ctx.from_dlpack(BASE), copy=True), BASE)


def test_bfloat16_passes_between_contexts(ctx, queued):
    source = queued.tensor([1.5, -2], dtype=rr.bfloat16) * 2
    assert_array_equal(ctx.from_dlpack(source).numpy(), np.array([3, -4], rr.bfloat16), strict=True)


def test_an_accelerators_tensor_is_exported_only_as_a_copy_to_the_host():
    with rr.Context(gpus=0, simulated_accelerators=1) as ctx:
        tensor = ctx.tensor(BASE, "SIMULATED:0")
        with pytest.raises(BufferError, match="SIMULATED:0"):
            np.from_dlpack(tensor)
        assert_array_equal(np.from_dlpack(tensor, device="cpu"), BASE)


@pytest.mark.parametrize("producer", [[1.0], None, np.array(["text"]), np.ones(1, ">f8")], ids=repr)
def test_what_cannot_be_imported_is_an_invalid_argument(ctx, producer):
    with pytest.raises(rr.InvalidArgumentError):
        ctx.from_dlpack(producer)


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in dtypes.VALUES))
def test_pytorch_shares_every_dtype_both_ways(ctx, torch, dtype):
    source = torch.tensor([[0, 1, 2], [3, 4, 5]]).to(getattr(torch, dtype))
    tensor = ctx.from_dlpack(source.T)
    assert_array_equal(tensor.numpy(), np.arange(6).reshape(2, 3).T.astype(dtype), strict=True)
    back = torch.from_dlpack(tensor)
    assert (back.dtype, back.data_ptr(), back.tolist()) == (
        source.dtype,
        source.data_ptr(),
        source.T.tolist(),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pytorch_gets_the_values_of_any_layout(ctx, torch, layout):
    assert torch.from_dlpack(ctx.from_dlpack(LAYOUTS[layout])).tolist() == LAYOUTS[layout].tolist()


def test_a_pytorch_tensor_that_cannot_be_shared_is_refused_with_its_reason(ctx, torch):
    with pytest.raises(rr.InvalidArgumentError, match="detach"):
        ctx.from_dlpack(torch.ones(2, requires_grad=True))
    with pytest.raises(rr.InvalidArgumentError):
        ctx.from_dlpack(torch.ones(2).to(torch.float8_e5m2))


def test_a_lazily_negated_torch_view_keeps_its_sign(ctx, torch):
    assert ctx.from_dlpack(torch.tensor([2j]).conj().imag).numpy().tolist() == [-2]


def test_pytorch_cannot_write_to_a_variable(ctx, torch):
    variable = ctx.variable([1.0, 2.0])
    assert torch.from_dlpack(variable.read()).add_(1).tolist() == [2, 3]
    assert variable.numpy().tolist() == [1, 2]
