"""Calls of set_cluster and update_cluster that fail, and what they leave."""

import time
from functools import partial

from tensorproof.checks import expect
from tensorproof_suite.runtime._support.cases import SYNC, cases, each
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, W2, ClusterClause, device, task
from tensorproof_suite.runtime._support.runtime import INVALID
from tensorproof_suite.runtime._support.threads import promptly
from tensorproof_suite.runtime.clusters._remote import (
    UNREACHABLE,
    DeviceState,
    barrier,
    each_isolation,
    expect_named,
    expect_workers,
    expect_working,
)

# Ample for a busy machine, and less than a transport's own limit on connecting, such as gRPC's 20 s.
LATENESS_SECONDS = 15

each_change = each("change", ["set", "update"])

CLU_11 = ClusterClause(
    "CLU-11",
    """An update with a task that cannot be reached is UNAVAILABLE or DEADLINE_EXCEEDED. The next update with
    a sound definition repairs the context, and what was on the other tasks is still there.""",
)


@CLU_11
@cases("absent", {"added": 3, "moved": 1})
@each_isolation
def test_failed_update_is_undone(cluster, isolated, absent):
    runtime = cluster.join(isolate_session_state=isolated)
    kept = [DeviceState(cluster, runtime, on, 1) for on in (runtime.cpu(), W2)]
    for _ in range(2):
        with runtime.failure(*UNREACHABLE):
            others = {absent: cluster.unreachable_address(listening=False)}
            promptly(runtime, "update_cluster", partial(cluster.update, runtime, others=others))
    cluster.update(runtime)
    expect_workers(runtime, 0, 1, 2)
    expect_working(runtime, W0, W1, W2)
    for each_one in kept:
        each_one.expect_intact()


@CLU_11
@each("repair", ["restart", "removal"])
def test_update_with_dead_worker_is_repaired(cluster, repair):
    runtime = cluster.join()
    kept = DeviceState(cluster, runtime, W2, 1)
    cluster.kill(1)
    # Nothing in the definition has changed, so a backend need not notice.
    with runtime.may_refuse(*UNREACHABLE):
        promptly(runtime, "update_cluster", partial(cluster.update, runtime))
    tasks = [0, 1, 2] if repair == "restart" else [0, 2]
    if repair == "restart":
        cluster.restart(1, same_address=True)
    cluster.update(runtime, tasks)
    expect_workers(runtime, *tasks)
    expect_working(runtime, *map(device, tasks))
    kept.expect_intact()
    barrier(runtime)


@ClusterClause(
    "CLU-14a",
    """set_cluster with a task whose address refuses connections is UNAVAILABLE or DEADLINE_EXCEEDED, and may
    be called again.""",
)
def test_failed_set_is_repeated(cluster):
    runtime = cluster.context()
    x = runtime.upload(matrix())
    with runtime.failure(*UNREACHABLE):
        others = {1: cluster.unreachable_address(listening=False)}
        promptly(runtime, "set_cluster", partial(cluster.set, runtime, others=others))
    cluster.set(runtime)
    expect_workers(runtime, 0, 1, 2)
    runtime.check("MatMul", [x, x], matrix_squared(), device=W1, on=W1)


def fail_to_change(cluster, runtime, change, address, timeout):
    """Only the one task is named, so that no healthy one can miss a short deadline."""
    definition = cluster.definition([], {3: address})
    with runtime.failure(*UNREACHABLE) as caught:
        promptly(runtime, change, partial(runtime.optional, f"{change}_cluster", definition, timeout))
    return caught


@ClusterClause(
    "CLU-14b",
    """The timeout of set_cluster and update_cluster, or else the context's, ends the call when a task takes
    the connection and never answers. The next call, with a sound definition, works.""",
)
@each("limit", ["call", "context"])
@each_change
def test_timeout_bounds_change(cluster, change, limit):
    runtime = cluster.context(timeout=cluster.deadline if limit == "context" else None)
    if change == "update":
        cluster.set(runtime)
    timeout = cluster.deadline if limit == "call" else None
    began, latest = time.monotonic(), cluster.deadline + LATENESS_SECONDS
    fail_to_change(cluster, runtime, change, cluster.unreachable_address(listening=True), timeout)
    took = time.monotonic() - began
    expect(took < latest, expected=f"the call to end within {latest:g} s", got=f"an end after {took:.0f} s")
    getattr(cluster, change)(runtime)
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-14c",
    "The error of set_cluster or update_cluster names the task that it could not reach.",
    modes=[SYNC],
)
@cases("listening", {"refusing": False, "silent": True})
@each_change
def test_unreachable_task_is_named(cluster, change, listening):
    runtime = cluster.join() if change == "update" else cluster.context()
    address = cluster.unreachable_address(listening=listening)
    timeout = cluster.deadline if listening else None
    expect_named(fail_to_change(cluster, runtime, change, address, timeout), 3)


@ClusterClause("CLU-15", "Before any set_cluster, update_cluster and check_alive are INVALID_ARGUMENT.")
@each("call", ["update_cluster", "check_alive"])
def test_no_cluster_yet(cluster, call):
    runtime, arguments = (
        cluster.context(),
        [task(1)] if call == "check_alive" else [cluster.definition(), None],
    )
    with runtime.failure(*INVALID):
        runtime.optional(call, *arguments)
    cluster.set(runtime)
    expect_working(runtime, W1)
