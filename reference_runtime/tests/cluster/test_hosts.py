"""A client and three workers, each on a host of its own."""

import importlib.util
import json
import os
import runpy
import sys
import threading
import time
from pathlib import Path

import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire import channel
from reference_runtime._cluster.worker import server
from test_support.hosts.cluster import HostCluster
from test_support.hosts.network import why_no_hosts
from test_support.waiting import DEADLINE

ROOT = Path(__file__).parents[3]
EXAMPLE = str(ROOT / "examples" / "train_data_parallel.py")


def test_the_example_trains_through_a_partition_and_a_replaced_worker(network, tmp_path, monkeypatch, capsys):
    example, lines, faults = runpy.run_path(EXAMPLE), [], []

    def log(line):
        """The example has just taken a step, or failed to."""
        lines.append(line)
        if line.startswith("step 13") and not faults:
            faults.append(network.partition(cluster.host(0), cluster.host(1)))
        elif line.startswith("step 32") and len(faults) == 1:
            faults.append(cluster.vanish(2))
        elif not line.startswith("step"):
            network.heal()
            if cluster.host(2).path is None:
                cluster.replace(2, same_address=True)

    with HostCluster(network, 3, ["--checkpoint-place", tmp_path]) as cluster:
        spec = cluster.spec()
        monkeypatch.setenv("REFERENCE_RUNTIME_SECRET", spec.secret)
        options = ["--workers", *spec.tasks.values(), "--checkpoints", str(tmp_path / "calm"), "--timeout=60"]
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *options])
        example["main"]()
        example["train_on_workers"](spec, str(tmp_path / "disturbed"), 2, log)

    first, *_, last, digest = capsys.readouterr().out.splitlines()
    assert lines[-2:] == [last, digest]
    assert float(last.split()[-1]) < float(first.split()[-1]) / 3
    assert all(sum(line.startswith(f"step {again}") for line in lines) >= 2 for again in (11, 31))


def test_a_worker_ends_the_session_of_a_client_that_vanishes_before_an_answer(network, monkeypatch):
    monkeypatch.setattr(channel, "KEEP_ALIVE", (1, 1, 1))
    with network.add_host().entered() as host:
        listener = server.listen(host.address, 2222)
    spec = rr.ClusterSpec(
        [f"{host.address}:2222"], secret="a secret for the tests that is long enough for TLS"
    )

    def serve_one():
        worker, (connected, origin) = (
            server.Worker(listener, spec.secret, server.WorkerOptions()),
            listener.accept(),
        )
        worker._handle(channel.Channel(connected, time.monotonic() + DEADLINE), origin)

    serving = threading.Thread(target=serve_one, daemon=True)
    serving.start()
    with listener, rr.Context(gpus=0, timeout=0.2) as ctx:
        ctx.set_cluster(spec, timeout=DEADLINE)
        network.drop((host, network.client))
        with pytest.raises(rr.DeadlineExceededError):
            ctx.tensor(1, spec.device(0)).numpy()
        serving.join(DEADLINE)
        assert not serving.is_alive()


def test_some_clauses_hold_across_hosts(network, python, tmp_path):
    """`tox -e hosts` runs all those of clusters and sessions."""
    cases = ["CLU-24/*mid_download-isolated-same*", "CLU-35", "SES-01", "PAR-26/reduce*"]
    backend = ["--backend", "test_support.hosts.backend:HostsBackend", "-n", "1", "--no-scripts"]
    run = python(
        "-m",
        "tensorproof",
        "run",
        *backend,
        "--report",
        tmp_path,
        *(f"--case={each}" for each in cases),
        cwd=ROOT,
    )
    output = run.communicate(timeout=10 * DEADLINE)
    (subject,) = json.loads((tmp_path / "report.json").read_text())["subjects"]
    assert {subject["clauses"][each[:6]]["verdict"] for each in cases} == {"pass"}, output


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra")
def test_ray_places_workers_on_three_nodes_and_replaces_that_of_one_which_dies(network, python):
    if reason := why_no_hosts("pid"):
        pytest.skip(reason)
    environment = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    run = python(Path(__file__).with_name("ray_nodes.py"), env=environment)
    output = run.communicate(timeout=10 * DEADLINE)
    assert run.returncode == 0, output
    assert output[0].endswith("all is well\n")
