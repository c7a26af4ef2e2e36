"""Against a real Ray, which the first of these starts on loopback."""

import importlib.util
import os
import pickle
import signal
import sys
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import psutil
import pytest

import reference_runtime as rr
from reference_runtime._cluster.launch import on_ray, ray_session
from test_support.waiting import eventually

needs_ray = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra")


@pytest.fixture(scope="module")
def cluster():
    with rr.RayCluster(workers=2) as workers:
        yield workers


@needs_ray
def test_a_private_ray_is_on_loopback_and_lacks_the_process_that_reaches_out(cluster):
    family = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            family.append((" ".join(process.cmdline()), process.net_connections()))
    assert any("raylet" in command for command, _ in family)
    assert not any("dashboard.py" in command for command, _ in family)
    hosts = {
        end.ip
        for _, each in family
        for connection in each
        for end in (connection.laddr, connection.raddr)
        if end
    }
    assert hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@needs_ray
@pytest.mark.parametrize("fault", ["kill", "stop", "freeze"])
def test_a_worker_on_ray_is_replaced_like_a_local_one(cluster, ctx, fault):
    kept, address = ctx.tensor(1, cluster.device(0)).to(cluster.device(1)), cluster.address(0)
    assert address.startswith("127.0.0.1:")
    getattr(cluster, fault)(0)
    assert not ctx.check_alive(cluster.task(0), timeout=0.2)
    cluster.replace(0, same_address=fault == "kill")
    ctx.update_cluster(cluster)
    assert kept.to(cluster.device(0)).numpy() == 1
    assert (cluster.address(0) == address) == (fault == "kill")


@needs_ray
@pytest.mark.parametrize("victim", ["worker", "actor"])
def test_ray_restarts_what_ends_unasked(cluster, ctx, victim):
    old, worker = ctx.tensor(1, cluster.device(0)), psutil.Process(cluster.pid(0))
    os.kill((worker if victim == "worker" else worker.parent().parent()).pid, signal.SIGKILL)
    eventually(lambda: not ctx.check_alive(cluster.task(0)) and cluster.pid(0) != worker.pid)
    ctx.update_cluster(cluster)
    assert ctx.tensor(2, cluster.device(0)).numpy() == 2
    with pytest.raises(rr.UnavailableError, match=cluster.task(0)):
        old.numpy()


def test_ray_is_never_given_the_secret(monkeypatch):
    """A stand-in for Ray runs the actor here, and keeps all that it carries."""
    carried = []

    def remote(function):
        def call(*arguments):
            carried.append(pickle.dumps(arguments))
            return function(*arguments)

        return SimpleNamespace(remote=call)

    def start(*arguments):
        actor = on_ray._WorkerActor(*arguments)
        return SimpleNamespace(call=remote(actor.call), close=remote(actor.close))

    ray = SimpleNamespace(
        remote=lambda kind: SimpleNamespace(options=lambda **options: remote(start)),
        get=lambda result, timeout: carried.append(pickle.dumps(result)) or result,
        is_initialized=lambda: True,
        kill=lambda actor: None,
    )
    monkeypatch.setitem(sys.modules, "ray.util", SimpleNamespace(get_node_ip_address=lambda: "127.0.0.1"))
    monkeypatch.setattr(on_ray, "ray_session", lambda address: nullcontext(ray))
    monkeypatch.setattr(on_ray, "watch", lambda check: None)
    with rr.RayCluster(0) as cluster:
        assert cluster.status(cluster.add()).sessions == 0
        assert any(b"Sealed" in each for each in carried)
        assert cluster.spec().secret.encode() not in b"".join(carried)


@needs_ray
def test_a_worker_that_ray_cannot_place_is_a_deadline(cluster):
    with pytest.raises(rr.DeadlineExceededError, match="Ray has not placed worker 0"):
        rr.RayCluster(actor_options={"resources": {"nothing has this": 1}}, timeout=0.5)
    assert cluster.status(0).pid == cluster.pid(0)


def test_without_ray_the_error_names_the_extra(python):
    program = "import sys, reference_runtime as rr; sys.modules['ray'] = None; rr.RayCluster()"
    assert "needs the extra tensorproof[ray]" in python("-c", program).communicate(timeout=120)[1]


@needs_ray
def test_starting_ray_leaves_its_modules_and_the_environment_as_they_were(monkeypatch):
    ray, seen = importlib.import_module("ray"), []

    def state():
        private, variables = ray._private, map(os.environ.get, ray_session._ENVIRONMENT)
        return private.node.Node.start_api_server, private.ray_constants.ENABLE_RAY_CLUSTER, *variables

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    monkeypatch.setattr(ray, "init", lambda **options: seen.append(state()))
    before = state()
    ray_session._start_on_loopback(ray)
    assert state() == before
    assert seen[0][1:] == (False, "0", "0")


@pytest.mark.parametrize("version", ["2.60.3", "2.62.0", "2.610.0"])
def test_another_version_of_ray_is_not_started(version):
    with pytest.raises(rr.FailedPreconditionError, match=rf"not Ray {version}; .* call ray.init first"):
        ray_session._start_on_loopback(SimpleNamespace(__version__=version))
