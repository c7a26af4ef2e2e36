"""Workers with accelerators, and with their owner's ops."""

import runpy

import numpy as np
import pytest

import reference_runtime as rr

MEMORY = 1 << 20
OPS = """
import os

def take(call, variable, amount):
    if amount < 0:
        raise SystemExit("a negative amount")
    with call.lock(variable) as (held,):
        held.value = held.value - amount * call.attrs["times"]
    return call.xp.asarray(os.getpid())

def register_ops(ctx):
    inputs = {"variable": "resource", "amount": "T"}
    ctx.register_op("Take", take, inputs=inputs, outputs={"pid": "int64"}, attrs={"times": 1})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    (folder / "owners_ops.py").write_text(OPS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def cluster(folder):
    with rr.LocalCluster(
        2, simulated_accelerators=1, accelerator_memory=MEMORY, ops=["owners_ops"]
    ) as workers:
        yield workers


@pytest.fixture
def accelerators(cluster):
    return [f"{cluster.task(number)}/device:SIMULATED:0" for number in cluster.numbers()]


def test_a_tensor_goes_between_any_two_devices(cluster, ctx, accelerators):
    assert ctx.devices()[1:] == [cluster.device(0), accelerators[0], cluster.device(1), accelerators[1]]
    for source in ctx.devices():
        for target in ctx.devices():
            moved = (ctx.tensor([1.0, 2.0], source) + 1).to(target) * 2
            assert (moved.numpy().tolist(), moved.device) == ([4, 6], target)


def test_all_sessions_share_an_accelerators_memory_and_its_named_variables(cluster, join, accelerators):
    first, second, most = join(), join(), np.ones(MEMORY * 2 // 3, "uint8")
    variable = first.variable(most, "large", accelerators[0])
    first.close()
    assert cluster.status(0).held_bytes >= most.nbytes
    for source in None, cluster.device(0), cluster.device(1):
        with pytest.raises(rr.ResourceExhaustedError, match=accelerators[0]):
            second.tensor(most, source).to(accelerators[0]).numpy()
    variable = second.variable_handle("large", "uint8", most.shape, accelerators[0])
    assert variable.numpy().all()
    variable.destroy()
    assert second.tensor(most, accelerators[0]).numpy().all()


def test_accelerators_on_workers_reduce_receive_and_keep_checkpoints(ctx, accelerators, route, tmp_path):
    both = ctx.parallel_device(accelerators)
    w = ctx.variable(both.all_reduce(both.pack([np.ones(9000), np.arange(9000.0)])))
    rr.checkpoint.save(tmp_path / "m", {"w": w})
    w.assign(np.zeros(9000))
    rr.checkpoint.restore(tmp_path, {"w": w})
    ctx.execute("Send", [both.unpack(w)[0]], route(ctx, *accelerators), accelerators[0])
    (received,) = ctx.execute("Recv", [], route(ctx, *accelerators, "float64"), accelerators[1])
    for each in received, both.unpack(w)[1]:
        np.testing.assert_array_equal(each.numpy(), np.arange(9000.0) + 1)


@pytest.mark.parametrize("device", ["CPU", "SIMULATED"])
def test_an_owners_op_runs_in_the_worker_alone_or_in_a_function(cluster, ctx, folder, device):
    runpy.run_path(str(folder / "owners_ops.py"))["register_ops"](ctx)
    w = ctx.variable(100, device=f"{cluster.task(1)}/device:{device}:0")

    def take(amount):
        return ctx.execute("Take", [w, amount], {"times": 2}, w.device)[0]

    assert [int(take(1)), int(ctx.function(take)(10))] == [cluster.pid(1)] * 2
    with pytest.raises(rr.InternalError, match="a negative amount"):
        take(-1)
    assert int(w) == 78


def test_an_op_that_the_two_sides_declare_differently_is_refused(cluster, ctx):
    ctx.register_op("Take", lambda call, x: x, inputs={"x": "T"}, outputs={"y": "T"})
    with pytest.raises(rr.FailedPreconditionError, match=r"variable: resource.*this context as .*x: T"):
        ctx.execute("Take", [1], device=cluster.device(0))


def test_a_module_that_a_worker_cannot_load_is_named_and_leaves_no_worker(folder):
    (module := folder / "fickle_ops.py").write_text("def register_ops(ctx): pass")
    with rr.LocalCluster(ops=["fickle_ops"]) as cluster:
        module.write_text("raise RuntimeError('out of order')")
        with pytest.raises(rr.InvalidArgumentError, match=r"task:1.*'fickle_ops'.*out of order"):
            cluster.add()
        assert cluster.numbers() == [0]


def test_an_old_tensor_says_what_to_do(fork_server):
    with rr.LocalCluster(fork_server=fork_server) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        old = ctx.tensor(1, cluster.device(0))
        cluster.replace(0)
        ctx.update_cluster(cluster)
        for use in old.numpy, lambda: -old:
            with pytest.raises(rr.Error, match=r"task:0.*Make the tensor again"):
                use()
