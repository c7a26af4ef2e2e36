"""Clients update counters while workers are killed, frozen, stopped and replaced.

    python reference_runtime/tests/cluster/chaos --faults 200

The seed fixes the faults and each client's choices, though not how they interleave. Prints its counts as
JSON, and exits with 1 if the history does not fit the model, or anything is left behind.
"""

import argparse
import json
import random
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np
import psutil
from clients import CLIENTS, NAME, Client
from history import violations

import reference_runtime as rr

WORKERS = 3
DEADLINE = 120
FAULTS = ["kill", "stop", "replace", "freeze, thaw", "freeze, replace"]


def zero_the_shared_counter(cluster, worker):
    spec = cluster.spec()
    with rr.Context(gpus=0, cluster=rr.ClusterSpec({worker: spec.tasks[worker]}, secret=spec.secret)) as ctx:
        ctx.variable(np.zeros(CLIENTS, "int64"), NAME, cluster.device(worker))


def await_clients(clients, progress, measure, more, enough=all):
    goals = [measure(client) + more for client in clients]

    def reached():
        crashed = any(client.crash for client in clients)
        return crashed or enough(measure(client) >= goal for client, goal in zip(clients, goals, strict=True))

    with progress:
        if not progress.wait_for(reached, DEADLINE) or any(client.crash for client in clients):
            raise SystemExit("a client has crashed, or is stuck")


def inflict(cluster, clients, progress, chance):
    fault, worker, same_address = chance.choice(FAULTS), chance.randrange(WORKERS), chance.random() < 0.5
    if fault.startswith("freeze"):
        cluster.freeze(worker)
        await_clients(clients, progress, lambda client: client.deadlines, 1, any)
    elif fault != "replace":
        getattr(cluster, fault)(worker)
        await_clients(clients, progress, lambda client: client.steps, 5)
    if fault == "freeze, thaw":
        cluster.thaw(worker)
    else:
        cluster.replace(worker, same_address=same_address)
        zero_the_shared_counter(cluster, worker)
    await_clients(clients, progress, lambda client: client.steps, 25)
    return fault


def run(settings):
    chance, progress = random.Random(settings.seed), threading.Condition()
    with rr.LocalCluster(WORKERS) as cluster, ExitStack() as contexts:
        for worker in cluster.numbers():
            zero_the_shared_counter(cluster, worker)
        clients = [Client(number, cluster, settings, progress) for number in range(CLIENTS)]
        with ExitStack() as running:
            for client in clients:
                contexts.enter_context(client.ctx)
                client.start()
                running.callback(client.join, DEADLINE)
                running.callback(setattr, client, "stopping", True)
            faults = Counter(inflict(cluster, clients, progress, chance) for _ in range(settings.faults))
        for client in clients:
            for worker in cluster.numbers():
                if not any(client.step(worker, client.read) for _ in range(100)):
                    raise SystemExit(f"client {client.number} never recovered worker {worker}")
            client.recover()
        contexts.close()
        left = {"sessions": sessions_left(cluster)}
    return faults, [event for client in clients for event in client.events], left


def sessions_left(cluster):
    deadline = time.monotonic() + DEADLINE
    while (
        count := sum(cluster.status(n).sessions for n in cluster.numbers())
    ) and time.monotonic() < deadline:
        time.sleep(0.01)
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=1.0, help="each context's, in seconds")
    parser.add_argument("--grace", type=float, default=0.75, help="how much longer a call may take")
    settings, me = parser.parse_args(), psutil.Process()
    descriptors, began = me.num_fds(), time.monotonic()
    faults, events, left = run(settings)
    left |= {
        "processes": len(me.children(recursive=True)),
        "threads": threading.active_count() - 1,
        "descriptors": me.num_fds() - descriptors,
    }
    found = list(violations(events, settings.timeout + settings.grace))
    outcomes = Counter(f"{event.action}: {event.error or 'OK'}" for event in events)
    report = {
        "faults": dict(faults),
        "calls": dict(sorted(outcomes.items())),
        "longest call": round(max(event.ended - event.began for event in events), 3),
        "seconds": round(time.monotonic() - began, 1),
        "left": left,
        "violations": len(found),
        "first violations": found[:10],
    }
    print(json.dumps(report, indent=2))
    return 1 if found or any(left.values()) else 0


sys.exit(main())
