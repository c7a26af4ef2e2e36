"""Believable bugs in joining, updating, sessions and faults, each with the clauses that catch it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tensorproof import Code, StatusError

CALLS = ["upload", "download", "describe", "copy_to", "execute", "barrier", "set_cluster", "update_cluster"]


def mistranslate(bug, change, methods=CALLS):
    """`change` gets each error, and gives the one to raise instead."""

    def call(method, context, *arguments):
        try:
            return getattr(context, method)(*arguments)
        except StatusError as error:
            raise change(error) from None

    for method in methods:
        bug.replace(method, partial(call, method))


def swallow(bug, *methods):
    def call(method, context, *arguments):
        with suppress(StatusError):
            getattr(context, method)(*arguments)

    for method in methods:
        bug.replace(method, partial(call, method))


@pytest.mark.parametrize(
    ("change", "clause"), [({"job": "worker"}, "CLU-06a"), ({"client_job": "localhost"}, "CLU-07a")]
)
def test_names_are_fixed(bug, change, clause):
    bug.replace(
        "set_cluster", lambda context, given, limit: context.set_cluster(replace(given, **change), limit)
    )
    bug.is_caught_by(clause)


def test_update_keeps_the_name_of_the_job(bug):
    @bug.replace("update_cluster")
    def update_cluster(context, cluster, timeout):
        context.update_cluster(replace(cluster, job="worker"), timeout)

    bug.is_caught_by("CLU-06b")


def test_joining_resets_local_variables(bug):
    assigned = {}

    @bug.rewrite
    def note(call):
        if call["op"] == "AssignVariableOp":
            assigned["last"] = call["inputs"][0]

    @bug.replace("set_cluster")
    def set_cluster(context, *arguments):
        zero = context.upload(np.zeros((), "float32"), None)
        context.execute("AssignVariableOp", [assigned["last"], zero], {}, None, 0)
        context.set_cluster(*arguments)

    bug.is_caught_by("CLU-07b")


def test_update_begins_a_new_session(bug):
    bug.replace("update_cluster", lambda context, *arguments: context.set_cluster(*arguments))
    bug.is_caught_by("CLU-08", "CLU-09", "CLU-12", "CLU-15", "CLU-22", "CLU-28")


def test_failure_to_join_is_only_logged(bug):
    swallow(bug, "set_cluster", "update_cluster")
    bug.is_caught_by("CLU-11", "CLU-14a")


def test_timeout_of_joining_is_ignored(bug):
    bug.patience = 1
    bug.replace("set_cluster", lambda context, cluster, _: context.set_cluster(cluster, 3.0))
    bug.is_caught_by("CLU-14b")


def test_timeout_of_update_is_too_large(bug):
    @bug.replace("update_cluster")
    def update_cluster(context, cluster, timeout):
        if timeout is not None and timeout * 1000 > 2**16:
            raise StatusError(Code.INVALID_ARGUMENT, "the timeout does not fit")
        context.update_cluster(cluster, timeout)

    bug.is_caught_by("SES-03")


def test_leaving_keeps_the_workers(bug):
    bug.replace("leave_cluster", lambda context: None)
    bug.is_caught_by("CLU-16")


def test_alive_means_listed(bug):
    bug.replace("check_alive", lambda context, task: f"{task}/device:CPU:0" in context.devices())
    bug.is_caught_by("CLU-13a", "CLU-13b")


def test_update_needs_every_old_worker(bug):
    @bug.replace("update_cluster")
    def update_cluster(context, *arguments):
        if not all(context.check_alive(name.partition("/device")[0]) for name in context.devices()):
            raise StatusError(Code.UNAVAILABLE, "a worker could not be told")
        context.update_cluster(*arguments)

    bug.is_caught_by("CLU-30a", "CLU-30b")


def test_stale_handle_reads_another_tensor(bug):
    @bug.replace("download")
    def download(context, handle):
        with suppress(StatusError):
            return context.download(handle)
        return np.zeros((2, 2), "float32")

    bug.is_caught_by("CLU-10", "CLU-23", "CLU-24")


def test_every_client_is_isolated(bug):
    bug.options["isolate_session_state"] = True
    bug.is_caught_by("SES-01", "SES-02", "SES-04", "SES-05", "SES-06", "SES-09", "SES-12", "CLU-07c")


def test_no_client_is_isolated(bug):
    bug.options["isolate_session_state"] = False
    bug.is_caught_by("SES-07", "SES-11")


def test_closing_resets_the_workers(bug):
    @bug.replace("close")
    def close(context):
        context.close()
        with suppress(Exception):  # a failed case has ended them
            bug.workers.restart(1, True)

    bug.is_caught_by("CLU-05", "SES-13")


@pytest.mark.parametrize(
    ("true", "told", "clauses"),
    [
        (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, ["CLU-24", "CLU-25", "CLU-29a", "PAR-28a"]),
        (Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE, ["CLU-26", "CLU-29b", "PAR-28b"]),
        (Code.INVALID_ARGUMENT, Code.CANCELLED, ["CLU-04a", "CLU-04b", "PAR-27"]),
    ],
)
def test_code_is_wrong(bug, true, told, clauses):
    mistranslate(bug, lambda error: StatusError(told if error.code is true else error.code, error.message))
    bug.is_caught_by(*clauses)


def test_errors_name_no_task(bug):
    mistranslate(bug, lambda error: StatusError(error.code, "the connection failed"))
    bug.is_caught_by("CLU-14c", "CLU-27a", "CLU-27b")


def test_barrier_forgets_errors(bug):
    swallow(bug, "barrier")
    bug.is_caught_by("CLU-31a", "CLU-31b")


def test_closing_leaves_the_session_open(bug):
    left_open = []
    bug.replace("close", left_open.append)
    try:
        bug.is_caught_by("SES-10a")
    finally:
        for context in left_open:
            context.close()


def test_worker_gives_no_memory_back(bug):
    peaks = {}

    @bug.replace("workers.held_bytes")
    def held_bytes(workers, number):
        peaks[workers] = max(peaks.get(workers, 0), workers.held_bytes(number))
        return peaks[workers]

    bug.is_caught_by("SES-10b")
