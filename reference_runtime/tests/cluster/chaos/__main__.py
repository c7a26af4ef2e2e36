"""Clients update counters while workers are killed, frozen, stopped and replaced.

    python reference_runtime/tests/cluster/chaos --faults 200

With --hosts, the clients and each worker are on separate test hosts, and the network between them fails too.

The seed fixes the faults and each client's choices, though not how they interleave. Prints its counts as
JSON, and exits with 1 if the history does not fit the model, or anything is left behind.
"""

import argparse
import itertools
import json
import random
import re
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from clients import CLIENTS, NAME, SLOTS, Client
from history import violations

import reference_runtime as rr

sys.path.append(str(Path(__file__).resolve().parents[4]))

from test_support.hosts.cluster import HostCluster
from test_support.hosts.network import Network, why_no_hosts

WORKERS = 3
DEADLINE = 120
FAULTS = ["kill", "stop", "replace", "freeze, thaw", "freeze, replace"]
NETWORK_FAULTS = [
    "partition",
    "partition, to the worker only",
    "partition, from the worker only",
    "partition between two workers",
    "a fifth of the packets dropped",
    "vanish",
]


def zero_the_shared_counter(cluster, worker):
    spec = cluster.spec()
    with rr.Context(gpus=0, cluster=rr.ClusterSpec({worker: spec.tasks[worker]}, secret=spec.secret)) as ctx:
        ctx.variable(np.zeros(SLOTS, "int64"), NAME, cluster.device(worker))


def await_clients(clients, progress, measure, more, enough=all):
    goals = [measure(client) + more for client in clients]

    def reached():
        crashed = any(client.crash for client in clients)
        return crashed or enough(measure(client) >= goal for client, goal in zip(clients, goals, strict=True))

    with progress:
        if not progress.wait_for(reached, DEADLINE) or any(client.crash for client in clients):
            raise SystemExit("a client has crashed, or is stuck")


def break_network(network, fault, host, others):
    if fault == "partition between two workers":
        network.partition(host, others[0])
    elif fault == "a fifth of the packets dropped":
        routes = [(host, other) for other in (network.client, *others)]
        network.drop(*routes, *(route[::-1] for route in routes), percent=20)
    elif fault == "partition":
        network.partition(host, network.client, *others)
    else:
        network.drop((network.client, host) if "to the worker" in fault else (host, network.client))


def inflict(fault, cluster, clients, progress, chance):
    worker, *others = chance.sample(range(WORKERS), WORKERS)
    same_address = chance.random() < 0.5
    if fault.startswith("freeze"):
        cluster.freeze(worker)
    elif fault in ("kill", "stop", "vanish"):
        getattr(cluster, fault)(worker)
    elif fault != "replace":
        break_network(cluster.network, fault, cluster.host(worker), [*map(cluster.host, others)])
    if fault.startswith(("freeze", "partition", "vanish")):
        await_clients(clients, progress, lambda client: client.deadlines, 1, any)
    elif fault != "replace":
        await_clients(clients, progress, lambda client: client.steps, 5)
    if fault == "freeze, thaw":
        cluster.thaw(worker)
    elif fault in FAULTS or fault == "vanish":
        cluster.replace(worker, same_address=same_address)
        zero_the_shared_counter(cluster, worker)
    else:
        cluster.network.heal()
    await_clients(clients, progress, lambda client: client.steps, 10)
    return fault


def start_cluster(running, hosts):
    if not hosts:
        return running.enter_context(rr.LocalCluster(WORKERS))
    network = running.enter_context(Network())
    network.client = running.enter_context(network.add_host().entered())
    return running.enter_context(HostCluster(network, WORKERS))


def run(settings):
    chance, progress = random.Random(settings.seed), threading.Condition()
    kinds = FAULTS + NETWORK_FAULTS * settings.hosts
    rounds = (fault for _ in itertools.count() for fault in chance.sample(kinds, len(kinds)))
    with ExitStack() as workers, ExitStack() as contexts:
        cluster = start_cluster(workers, settings.hosts)
        idle_threads = sum(cluster.status(worker).threads for worker in cluster.numbers())
        for worker in cluster.numbers():
            zero_the_shared_counter(cluster, worker)
        clients = [Client(number, cluster, settings, progress) for number in range(CLIENTS)]
        with ExitStack() as running:
            for client in clients:
                contexts.enter_context(client.ctx)
                client.start()
                running.callback(client.join, DEADLINE)
                running.callback(setattr, client, "stopping", True)
            chosen = itertools.islice(rounds, settings.faults)
            faults = Counter(inflict(fault, cluster, clients, progress, chance) for fault in chosen)
        for client in clients:
            for worker in cluster.numbers():
                if not any(client.step(worker, client.read) for _ in range(100)):
                    raise SystemExit(f"client {client.number} never recovered worker {worker}")
            client.recover()
        contexts.close()
        left = left_on_workers(cluster, idle_threads)
    return faults, [event for client in clients for event in client.events], left


def left_on_workers(cluster, idle_threads):
    deadline = time.monotonic() + DEADLINE
    while True:
        reports = [cluster.status(worker) for worker in cluster.numbers()]
        left = {
            "sessions": sum(report.sessions for report in reports),
            "workers' threads": max(0, sum(report.threads for report in reports) - idle_threads),
            "workers' bytes": sum(report.held_bytes - 8 * SLOTS for report in reports),
        }
        if not any(left.values()) or time.monotonic() > deadline:
            return left
        time.sleep(0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--hosts", action="store_true", help="use network namespaces, which needs root")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=1.0, help="each context's, in seconds")
    parser.add_argument("--grace", type=float, default=0.75, help="how much longer a call may take")
    settings, me = parser.parse_args(), psutil.Process()
    if settings.hosts and why_no_hosts():
        parser.error(why_no_hosts())
    descriptors, began = me.num_fds(), time.monotonic()
    faults, events, left = run(settings)
    left |= {
        "processes": len(me.children(recursive=True)),
        "threads": threading.active_count() - 1,
        "descriptors": me.num_fds() - descriptors,
    }
    found = list(violations(events, settings.timeout, settings.grace))
    outcomes = Counter(f"{event.action}: {event.error or 'OK'}" for event in events)
    report = {
        "faults": dict(faults),
        "calls": dict(sorted(outcomes.items())),
        "longest call, by its waits": {
            waits: round(max(event.ended - event.began for event in events if event.waits == waits), 3)
            for waits in sorted({event.waits for event in events})
        },
        "seconds": round(time.monotonic() - began, 1),
        "left": left,
        "violations": dict(Counter(re.sub(r" of slot \d+|:.*", "", each) for each in found)),
        "first violations": found[:10],
    }
    print(json.dumps(report, indent=2))
    return 1 if found or any(left.values()) else 0


sys.exit(main())
