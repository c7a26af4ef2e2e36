"""The CuPy driver against a stand-in. This shows which calls it makes, not that a GPU would accept them."""

import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._devices import cuda


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """The stand-in is on the path, and not imported."""
    shutil.copy(Path(__file__).with_name("cupy_stand_in.py"), tmp_path / "cupy.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    cuda.find_gpus.cache_clear()
    yield tmp_path / "cupy.py"
    sys.modules.pop("cupy", None)
    cuda.find_gpus.cache_clear()


@pytest.fixture
def cupy(installed):
    return importlib.import_module("cupy")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_gpu_is_found_and_works_with_itself_current_and_its_own_pool(cupy, asynchronous):
    with rr.Context(accelerator_memory=4096, asynchronous=asynchronous) as ctx:
        assert [name[-5:] for name in ctx.devices()] == ["CPU:0", "GPU:0", "GPU:1"]
        (y,) = ctx.execute("Exp", [ctx.tensor(0.0, "GPU:0")], device="GPU:1")
        ctx.sync()
        assert float(y) == 1
        assert cupy.made == [(0, 4096), (1, 4096), (1, 4096)]
        with pytest.raises(rr.UnimplementedError, match="GPU:1 has no bfloat16"):
            y.astype(rr.bfloat16)


@pytest.mark.parametrize("options", [{}, {"gpus": 2, "accelerator_memory": 4096}])
def test_cupy_is_not_even_imported_until_a_gpu_is_used(installed, options):
    with rr.Context(**options) as ctx:
        assert len(ctx.devices()) == 3
        assert int(ctx.from_dlpack(np.ones(1)) + ctx.variable(1.0)) == 2
        ctx.sync()
    assert "cupy" not in sys.modules


def test_a_gpu_has_the_memory_that_cupy_reports(cupy):
    with rr.Context() as ctx, pytest.raises(rr.ResourceExhaustedError, match="the device has 2,000"):
        ctx.tensor(np.ones(1000), "GPU:1")


def test_a_cupy_that_crashes_leaves_the_cpus(installed):
    installed.write_text("import os; os._exit(3)")
    with rr.Context() as ctx:
        assert len(ctx.devices()) == 1
    with pytest.raises(rr.NotFoundError, match="ended with status 3"):
        rr.Context(gpus=1)


@pytest.mark.parametrize("copy", [None, True, False])
def test_an_export_is_a_copy_unless_sharing_is_asked_for(cupy, copy):
    with rr.Context() as ctx:
        tensor = ctx.tensor([1.0, 2.0], "GPU:0")
        exported = np.from_dlpack(tensor, copy=copy)  # the stand-in's capsules are of host memory
        assert exported.tolist() == [1, 2]
        assert np.shares_memory(exported, tensor._value) == (copy is False)
        assert copy is not False or not exported.flags.writeable


def test_a_variable_on_a_gpu_owns_its_value(cupy):
    with rr.Context() as ctx:
        array = np.ones(2).view(cupy.ndarray)
        imported = ctx.from_dlpack(array)
        made = [ctx.variable(imported), imported.T]
        array[:] = 9
        assert [(each.device[-5:], each.numpy().tolist()) for each in made] == [("GPU:0", [1, 1])] * 2
        assert imported.numpy().tolist() == [9, 9]


@pytest.mark.parametrize("use", ["upload", "operand", "op", "copy", "variable", "export"])
def test_a_call_has_finished_reading_the_callers_memory_when_it_returns(cupy, use):
    """Or a write to pinned memory, or one from another stream, could change its result."""
    with rr.Context() as ctx:
        imported = ctx.from_dlpack(np.ones(2).view(cupy.ndarray))
        {
            "upload": lambda: ctx.tensor(np.ones(2), "GPU:0"),
            "operand": lambda: ctx.execute("Identity", [np.ones(2)], device="GPU:0"),
            "op": lambda: ctx.execute("Exp", [imported], device="GPU:0"),
            "copy": lambda: imported.to("GPU:0"),
            "variable": lambda: ctx.variable(imported),
            "export": lambda: np.from_dlpack(imported, copy=True),
        }[use]()
        assert cupy.made
        assert cupy.unfinished == []


def test_an_op_on_a_gpus_own_memory_is_not_waited_for(cupy):
    with rr.Context() as ctx:
        ctx.execute("Exp", [ctx.tensor(0.0, "GPU:0")], device="GPU:0")
        assert cupy.unfinished == ["array", "exp"]


def test_a_worker_has_the_gpus_that_it_is_given(installed):
    with rr.LocalCluster(gpus=2) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        first, second = (f"{cluster.task(0)}/device:GPU:{index}" for index in range(2))
        (y,) = ctx.execute("Exp", [ctx.tensor(0.0, first)], device=second)
        assert (float(y), y.device) == (1, second)
        with pytest.raises(rr.ResourceExhaustedError, match="GPU:0"):
            ctx.tensor(np.ones(1001, "uint8"), first)
