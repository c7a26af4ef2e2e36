"""Believable bugs in executors, cancellation, Send and Recv, each with the clauses that catch it."""

import threading
from contextlib import suppress

import numpy as np
import pytest

from tensorproof import Code, StatusError


def quietly(action):
    with suppress(StatusError):
        action()


def test_asynchronous_context_is_synchronous(bug):
    bug.options["asynchronous"] = False
    bug.is_caught_by("EXE-04", "EXE-08", "EXE-16")


def test_executor_is_set_for_every_context(bug):
    chosen = []
    bug.replace("set_thread_executor", lambda context, executor: chosen.append(executor))
    bug.replace("thread_executor", lambda context: chosen[-1] if chosen else context.thread_executor())
    bug.is_caught_by("CTX-03")


@pytest.mark.parametrize(
    "limit", [lambda asked: 0, lambda asked: asked and asked + 1], ids=["none", "one_more"]
)
def test_in_flight_limit_is_too_loose(bug, limit):
    bug.replace("new_executor", lambda context, mode, asked: context.new_executor(mode, limit(asked)))
    bug.is_caught_by("EXE-09")


def test_assignments_jump_the_queue(bug):
    @bug.replace("execute")
    def execute(context, op, *rest):
        before = context.thread_executor()
        if op == "AssignVariableOp":
            context.set_thread_executor(context.new_executor(False, 0))
        try:
            return context.execute(op, *rest)
        finally:
            context.set_thread_executor(before)

    bug.is_caught_by("EXE-06", "EXE-13")


def test_wait_does_not_wait(bug):
    bug.replace("executor.wait", lambda executor: None)
    bug.is_caught_by("EXE-04", "EXE-14")


def test_wait_clears_the_error(bug):
    @bug.replace("executor.wait")
    def wait(executor):
        try:
            executor.wait()
        finally:
            executor.clear_error()

    bug.is_caught_by("EXE-04")


def test_clear_error_does_nothing(bug):
    bug.replace("executor.clear_error", lambda executor: None)
    bug.is_caught_by("EXE-05a", "EXE-06")


def test_failed_output_reads_as_zero(bug):
    @bug.replace("download")
    def download(context, handle):
        with suppress(StatusError):
            return context.download(handle)
        return np.zeros(())

    bug.replace("copy_to", lambda context, handle, device: handle)
    bug.is_caught_by("EXE-05a", "EXE-05b")


def test_closing_raises_an_old_error(bug):
    bug.replace("executor.close", lambda executor: (executor.close(), executor.wait()))
    bug.is_caught_by("EXE-15")


@pytest.mark.parametrize(
    "barrier",
    [lambda context: quietly(context.barrier), lambda context: context.thread_executor().wait()],
    ids=["swallows_errors", "only_waits"],
)
def test_wrong_barrier(bug, barrier):
    bug.replace("barrier", barrier)
    bug.is_caught_by("EXE-07")


def test_debug_info_hides_the_error(bug):
    bug.replace("on_device_shape", lambda context, handle: ())
    bug.is_caught_by("DBG-02")


def test_deregistering_only_says_so(bug):
    bug.replace("manager.deregister", lambda manager, token: True)
    bug.is_caught_by("EXE-10")


def test_manager_is_ignored(bug):
    bug.options["timeout"] = 0.2
    bug.replace("execute_cancellable", lambda context, manager, *call: context.execute(*call))
    bug.is_caught_by("EXE-11", "EXE-18", "SND-03")


def test_cancelling_stops_the_whole_context(bug):
    cancelled = threading.Event()
    bug.replace("manager.cancel", lambda manager: cancelled.set())

    @bug.rewrite
    def refuse(call):
        if cancelled.is_set():
            raise StatusError(Code.CANCELLED, "the step was cancelled")

    bug.is_caught_by("EXE-17")


@pytest.mark.parametrize(
    ("field", "value", "clause"),
    [
        ("tensor_name", "one_queue", "SND-01"),
        ("send_device_incarnation", 0, "SND-02"),
        ("send_device", "/job:localhost/replica:0/task:0/device:CPU:0", "SND-04"),
    ],
)
def test_key_lacks_a_field(bug, field, value, clause):
    bug.options["timeout"] = 0.2
    bug.rewrite(lambda call: field in call["attrs"] and call["attrs"].update({field: value}))
    bug.is_caught_by(clause)


def test_rendezvous_is_global_and_never_waits(bug):
    sent = []

    @bug.replace("execute")
    def execute(context, op, inputs, *rest):
        if op == "Send":
            sent.append(context.download(inputs[0]))
            return []
        if op == "Recv":
            return [context.upload(sent.pop(0) if sent else np.zeros((), np.int32), None)]
        return context.execute(op, inputs, *rest)

    bug.is_caught_by("SND-07", "SND-06", "SND-08")
