"""A program for test_hosts.py: Ray's head and this client on one test host, and a node on each of three more.

It is a process apart, since Ray's threads stay on the host where they started. Its environment must keep Ray
from looking for a public address.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parents[3]))

import reference_runtime as rr
from test_support.hosts.network import Network, enter
from test_support.waiting import DEADLINE, eventually

assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"

# Ray's command, which may join other nodes. It has no dashboard's process, which would ask the clouds'
# metadata servers where it is, and it knows its own address without dialling a public one.
RAY = """
import sys, ray._private.node, ray.scripts.scripts
own_address = sys.argv[sys.argv.index("--node-ip-address") + 1]
ray._private.node.Node.start_api_server = lambda node, **options: None
ray._private.services.node_ip_address_from_perspective = lambda address=None: own_address
ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
ray.scripts.scripts.main()
"""
HEALTH_CHECKS = {"period_ms": 300, "timeout_ms": 1000 * DEADLINE, "failure_threshold": 3}


def start_node(running, host, *options):
    """All the node's processes end with the one that is returned, which ends with this one."""
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    common = [
        "--block",
        "--node-ip-address",
        host.address,
        "--num-cpus=0",
        "--num-gpus=0",
        f"--object-store-memory={80 << 20}",
    ]
    environment = os.environ | {
        f"RAY_health_check_{name}": str(value) for name, value in HEALTH_CHECKS.items()
    }
    with host.entered():
        command = [*contained, sys.executable, "-c", RAY, "start", *common, *options]
        node = subprocess.Popen(
            command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE, text=True
        )
    running.enter_context(node)
    running.callback(node.kill)
    # One at a time, since they choose the names of their sockets in one folder.
    assert any("Ray runtime started" in line for line in node.stdout)
    return node


def host_of(cluster, number):
    return cluster.address(number).partition(":")[0]


def expect_sum(ctx, cluster):
    team = ctx.parallel_device([cluster.device(number) for number in range(3)])
    total = team.all_reduce(team.pack([np.full(100_000, number) for number in (1, 2, 4)]))
    assert all((part.numpy() == 7).all() for part in team.unpack(total))


with ExitStack() as running:
    network = running.enter_context(Network())
    client, *hosts = (network.add_host() for _ in range(4))
    enter(client.path)
    folder, head = running.enter_context(tempfile.TemporaryDirectory()), f"{client.address}:6379"
    start_node(running, client, "--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}")
    # Only these have room for workers.
    nodes = {
        host.address: start_node(running, host, f"--address={head}", '--resources={"room": 2}')
        for host in hosts
    }

    import ray

    ray.init(address=head, _node_ip_address=client.address)
    running.callback(ray.shutdown)
    eventually(lambda: ray.available_resources().get("room") == 6)
    cluster = running.enter_context(rr.RayCluster(3, actor_options={"resources": {"room": 1}}))
    assert {host_of(cluster, number) for number in range(3)} == nodes.keys()
    ctx = running.enter_context(rr.Context(gpus=0, cluster=cluster, timeout=DEADLINE))
    expect_sum(ctx, cluster)
    lost, kept = (ctx.variable(number, device=cluster.device(number)) for number in (0, 1))

    nodes.pop(host_of(cluster, 0)).kill()
    eventually(lambda: not ctx.check_alive(cluster.task(0)))
    ctx.update_cluster(cluster)
    assert host_of(cluster, 0) in nodes
    expect_sum(ctx, cluster)
    assert int(kept) == 1
    with pytest.raises(rr.InvalidArgumentError, match="has left"):
        lost.numpy()
    strays = [host.unroutable() for host in (client, *hosts)]
    assert strays == [0] * 4, f"Ray tried to leave the test network: {strays}"
print("all is well")
