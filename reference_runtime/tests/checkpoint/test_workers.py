"""Saving and restoring variables that live on workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire import channel as wire
from reference_runtime.checkpoint._saving import groups
from tensorproof.gcs import Stall, Status
from test_support.waiting import DEADLINE, eventually

save, restore = rr.checkpoint.save, rr.checkpoint.restore
URL = "gs://bucket/run"


@pytest.fixture(params=["sync", "async"])
def ctx(request, cluster):
    options = {"asynchronous": request.param == "async", "placement": "explicit"}
    with rr.Context(gpus=0, cluster=cluster, isolate_session_state=True, **options) as context:
        yield context


def spread(ctx, cluster, value):
    devices = {"here": None, "a": cluster.device(0), "b": cluster.device(0, 1), "c": cluster.device(1)}
    return {name: ctx.variable(np.float32(value), device=device) for name, device in devices.items()}


def values(variables):
    return [variable.numpy().tolist() for variable in variables.values()]


def test_each_device_of_a_worker_has_its_own_shard(ctx, cluster, place):
    save(f"{place.url}/ckpt", spread(ctx, cluster, [1, 2]), place.options)
    targets = dict(zip(["c", "b", "a", "here"], spread(ctx, cluster, [0, 0]).values(), strict=True))
    restore(place.url, targets, place.options)

    assert values(targets) == [[1, 2]] * 4
    assert [len(data) for name, data in place.files().items() if ".data-" in name] == [8] * 4


def test_tensors_do_not_pass_through_the_client(ctx, cluster, server, monkeypatch):
    w = ctx.variable(np.arange(2**18), device=cluster.device(0))
    ctx.sync()
    carried = []
    send, receive = wire.Channel.send, wire.Channel.receive

    def note(items):
        carried.extend(part.nbytes for part in arrays_in(items))
        return items

    monkeypatch.setattr(wire.Channel, "send", lambda self, items: send(self, note(items)))
    monkeypatch.setattr(wire.Channel, "receive", lambda self: note(receive(self)))
    save(f"{URL}/ckpt", {"w": w}, server.storage_options)
    restore(URL, {"w": w}, server.storage_options)

    assert 0 < sum(carried) < 10_000
    assert w.numpy()[-1] == 2**18 - 1
    assert max(carried) == 2**21


def arrays_in(item):
    if isinstance(item, np.ndarray):
        yield item
    inner = (
        item if isinstance(item, list) else [getattr(item, f) for f in getattr(item, "__struct_fields__", ())]
    )
    for each in inner:
        yield from arrays_in(each)


def test_workers_write_at_the_same_time(ctx, cluster, server):
    variables = spread(ctx, cluster, 1)
    with ThreadPoolExecutor(1) as pool, server.inject(Stall(), name="*.staged-*.data-*") as stall:
        saving = pool.submit(save, f"{URL}/ckpt", variables, server.storage_options)
        stall.wait(4, DEADLINE)
        for variable in variables.values():
            variable.assign(2)
        ctx.sync()
        stall.release()
        saving.result(DEADLINE)
    restore(URL, variables, server.storage_options)

    assert values(variables) == [1] * 4


@pytest.mark.parametrize(
    ("tensor", "error"),
    [(np.float32([1]), rr.InvalidArgumentError), (1, rr.InvalidArgumentError), (None, rr.DataLossError)],
)
def test_a_failure_on_one_worker_changes_nothing_on_any(ctx, cluster, tmp_path, tensor, error):
    tensors = dict.fromkeys(["here", "a", "b", "c"], np.float32(1))
    rr.checkpoint.write(tmp_path / "m", tensors if tensor is None else tensors | {"c": tensor}, shards=4)
    if tensor is None:
        (tmp_path / "m.data-00003-of-00004").write_bytes(b"oops")
    targets = spread(ctx, cluster, 0)
    with pytest.raises(error, match=r"task:1.*'c'"):
        restore(tmp_path, targets)

    ctx.sync()
    assert values(targets) == [0] * 4


def test_a_worker_that_fails_to_write_leaves_the_old_checkpoint(ctx, cluster, server):
    variables = spread(ctx, cluster, 1)
    save(f"{URL}/ckpt", variables, server.storage_options)
    before = {name: server.generation("bucket", name) for name in server.names("bucket")}
    with (
        server.inject(Status(403), name="*.staged-*.data-00003-*"),
        pytest.raises(rr.PermissionDeniedError, match=r"task:1.*shard 3 of gs://bucket/run/ckpt"),
    ):
        save(f"{URL}/ckpt", variables, server.storage_options)

    ctx.sync()
    assert {name: server.generation("bucket", name) for name in before} == before


def await_removal(server, name):
    """A worker that finishes its shard too late removes it after the save has raised."""

    def is_removal(request):
        staged = request.operation == "delete" and request.object.startswith(f"run/{name}.staged-")
        return staged and ".data-" in request.object and request.status

    eventually(lambda: any(map(is_removal, server.requests)))


@pytest.mark.parametrize("ctx", ["sync"], indirect=True)
def test_a_worker_removes_a_shard_that_it_finishes_too_late(ctx, cluster, server):
    w, manager = ctx.variable(1, device=cluster.device(0)), rr.CancellationManager()

    def cancellable():
        with manager.scope():
            save(f"{URL}/ckpt", {"w": w}, server.storage_options)

    with ThreadPoolExecutor(1) as pool, server.inject(Stall(), name="*.staged-*.data-*") as stall:
        saving = pool.submit(cancellable)
        stall.wait(1, DEADLINE)
        manager.cancel()
        with pytest.raises(rr.CancelledError):
            saving.result(DEADLINE)
        assert w.numpy() == 1  # So the worker has heard of it.

    await_removal(server, "ckpt")
    assert server.names("bucket") == []


@pytest.mark.parametrize("ctx", ["sync"], indirect=True)
def test_a_worker_killed_in_mid_write_fails_the_save_at_once(ctx, cluster, server):
    variables = {
        "w": ctx.variable(1, device=cluster.device(0)),
        "x": ctx.variable(1, device=cluster.device(1)),
    }
    save(f"{URL}/ckpt-1", variables, server.storage_options)
    try:
        with ThreadPoolExecutor(1) as pool, server.inject(Stall(), name="*.staged-*.data-*") as stall:
            saving = pool.submit(save, f"{URL}/ckpt-2", variables, server.storage_options)
            stall.wait(2, DEADLINE)
            cluster.kill(1)
            with pytest.raises(rr.UnavailableError, match="task:1"):
                saving.result(DEADLINE / 2)
            assert variables["w"].numpy() == 1  # So the other worker has heard of it.
        await_removal(server, "ckpt-2")  # Or its requests would reach the next test.
    finally:
        cluster.replace(1)
    ctx.update_cluster(cluster)

    with pytest.raises(rr.InvalidArgumentError, match=r"variable 'x' is on .*task:1.* that has left"):
        save(f"{URL}/ckpt-2", variables, server.storage_options)
    assert restore(URL, variables, server.storage_options) == f"{URL}/ckpt-1"
    assert values(variables) == [1, 1]


@pytest.mark.parametrize("parallel", [False, True])
def test_a_restore_makes_the_variables_of_a_replaced_worker_again(ctx, cluster, tmp_path, parallel):
    both = ctx.parallel_device([cluster.device(0), cluster.device(1)])
    w = ctx.variable(both.pack([1, 2])) if parallel else ctx.variable(2, "w", cluster.device(1))
    step = ctx.function(lambda: w.assign_add(10))
    save(tmp_path / "m", {"w": w})
    rr.checkpoint.write(tmp_path / "unfit", {"w": np.float32(0)})
    step()
    ctx.sync()
    cluster.replace(1)
    ctx.update_cluster(cluster)

    with pytest.raises(rr.InvalidArgumentError, match="float32"):
        restore(tmp_path / "unfit", {"w": w})
    with pytest.raises(rr.InvalidArgumentError, match=r"task:1.*call rr\.checkpoint\.restore"):
        w.numpy()
    restore(tmp_path / "m", {"w": w})
    step()
    assert [int(part) for part in (both.unpack(w) if parallel else [w])] == ([11, 12] if parallel else [12])


def test_a_worker_lost_while_assigning_is_said_to_leave_a_mixture(cluster, tmp_path, monkeypatch):
    def fail(self, position):
        raise rr.UnavailableError("task:1 is gone")

    with rr.Context(gpus=0, cluster=cluster, isolate_session_state=True) as ctx:
        variables = spread(ctx, cluster, 1)
        save(tmp_path / "m", variables)
        monkeypatch.setattr(groups.WorkerGroup, "assign", fail)
        with pytest.raises(rr.UnavailableError, match=r"gone\. Variables on other devices may have changed"):
            restore(tmp_path, variables)


def test_storage_that_a_worker_does_not_share_is_noticed(ctx, cluster, tmp_path):
    with pytest.raises(rr.FailedPreconditionError, match="Every worker must see the same storage"):
        save(f"memory://{tmp_path.name}/m", {"w": ctx.variable(1, device=cluster.device(0))})


def test_workers_can_have_their_own_options(ctx, cluster, server):
    variables = spread(ctx, cluster, 1)
    options = {**server.storage_options, "not_for_workers": threading.Lock()}
    with pytest.raises(rr.InvalidArgumentError, match="'not_for_workers' cannot be sent to a worker"):
        save(f"{URL}/ckpt", variables, options)
    assert not server.requests

    save(f"{URL}/ckpt", variables, options, worker_storage_options=server.storage_options)
    assert restore(URL, variables, options, worker_storage_options=server.storage_options) == f"{URL}/ckpt"


def test_a_parallel_device_over_workers(cluster, tmp_path):
    with rr.Context(gpus=0, cluster=cluster, isolate_session_state=True) as ctx:
        both = ctx.parallel_device([cluster.device(0), cluster.device(1)])
        w = ctx.variable(both.pack([1, 2]))
        save(tmp_path / "m", {"w": w})
        w.assign(0)
        restore(tmp_path, {"w": w})

        assert [part.numpy() for part in both.unpack(w)] == [1, 2]


def test_the_ops_refuse_other_callers(ctx):
    with pytest.raises(rr.InvalidArgumentError, match=r"only for rr\.checkpoint\.save"):
        ctx.execute("_SaveShard", [np.uint8([1, 2]), [ctx.tensor(1)]])[0].numpy()


def test_a_worker_that_cannot_import_checkpoints_says_why_and_keeps_its_variables(tmp_path, monkeypatch):
    save = rr.checkpoint.save
    (tmp_path / "google_crc32c.py").write_text("raise ImportError('no CRC here')")
    monkeypatch.syspath_prepend(tmp_path)
    with rr.LocalCluster(1) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        w = ctx.variable(3.0, device=cluster.device(0))
        with pytest.raises(rr.InternalError, match="no CRC here"):
            save(tmp_path / "m", {"w": w})
        assert float(w) == 3.0
