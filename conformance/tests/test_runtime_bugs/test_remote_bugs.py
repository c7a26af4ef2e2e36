"""Believable bugs in the work that healthy workers do, each with the clauses that catch it."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from tensorproof import Code, StatusError


def is_remote(device):
    return device is not None and device.startswith("/job:worker")


def test_remote_ops_go_to_the_first_task(bug):
    first = "/job:worker/replica:0/task:0/device:CPU:0"
    bug.rewrite(lambda call: is_remote(call["device"]) and call.update(device=first))
    bug.is_caught_by("CLU-01", "CLU-02", "CLU-18")


def test_no_mirror_is_kept(bug):
    bug.replace("has_mirror", lambda *arguments: False)
    bug.is_caught_by("CLU-03")


def test_doubles_travel_as_floats(bug):
    @bug.replace("upload")
    def upload(context, array, device):
        if is_remote(device) and array.dtype == np.float64:
            with np.errstate(all="ignore"):
                array = array.astype(np.float32).astype(np.float64)
        return context.upload(array, device)

    bug.is_caught_by("CLU-17")


def test_each_op_awaits_its_answer(bug):
    @bug.replace("execute")
    def execute(context, *call):
        outputs = context.execute(*call)
        context.barrier()
        return outputs

    bug.patience = 0.5
    bug.is_caught_by("CLU-19")


def test_copies_go_by_the_client(bug):
    bug.replace("copy_to", lambda context, handle, device: context.upload(context.download(handle), device))
    bug.is_caught_by("CLU-20")


def test_releases_are_never_sent(bug):
    kept = []
    bug.replace("release", lambda context, handle: kept.append(handle))
    bug.is_caught_by("CLU-21")


def test_remote_tensor_is_taken_for_an_empty_local_one(bug):
    def stand_in(context):
        return context.upload(np.zeros(0, "float32"), None)

    bug.replace("export_dlpack", lambda context, handle: context.export_dlpack(stand_in(context)))
    bug.replace("on_device_shape", lambda context, handle: context.on_device_shape(stand_in(context)))
    bug.is_caught_by("DLP-14", "DBG-03")


def test_node_needs_a_replica(bug):
    @bug.replace("add_function")
    def add_function(context, function):
        if any(node.device and "/replica:" not in node.device for node in function.nodes):
            raise StatusError(Code.INVALID_ARGUMENT, "no such device")
        context.add_function(function)

    bug.is_caught_by("FUN-04")


def test_packing_gives_the_first_component(bug):
    bug.replace("pack_handles", lambda context, handles: handles[0])
    bug.is_caught_by("FUN-05", "FUN-06")


def test_function_runs_on_one_task(bug):
    @bug.replace("add_function")
    def add_function(context, function):
        context.add_function(replace(function, nodes=[replace(node, device=None) for node in function.nodes]))

    bug.is_caught_by("FUN-07")


def test_queued_copies_share_a_buffer(bug):
    copies = {}
    bug.replace(
        "copy_to", lambda context, *call: copies.setdefault((context, call[1]), context.copy_to(*call))
    )
    bug.is_caught_by("FUN-08")


def test_worker_keeps_the_first_function_of_a_name(bug):
    first = {}

    @bug.replace("add_function")
    def add_function(context, function):
        context.add_function(first.setdefault((bug.workers, function.name), function))

    bug.is_caught_by("FUN-30")


def test_one_rendezvous_for_all_clients(bug):
    sent = defaultdict(deque)

    @bug.replace("execute")
    def execute(context, op, inputs, attrs, device, room):
        if op == "Send":
            sent[bug.workers].append(context.download(inputs[0]))
            return []
        if op == "Recv":
            return [context.upload(sent[bug.workers].popleft(), device)]
        return context.execute(op, inputs, attrs, device, room)

    bug.is_caught_by("SND-10")


def test_received_value_stays_with_its_sender(bug):
    @bug.replace("execute")
    def execute(context, op, inputs, attrs, *rest):
        outputs = context.execute(op, inputs, attrs, *rest)
        return [context.copy_to(outputs[0], attrs["send_device"])] if op == "Recv" else outputs

    bug.is_caught_by("SND-05")


def test_incarnation_is_not_checked(bug):
    @bug.replace("execute")
    def execute(context, op, inputs, attrs, *rest):
        if op == "Recv":
            attrs = {**attrs, "send_device_incarnation": context.incarnation(attrs["send_device"])}
        return context.execute(op, inputs, attrs, *rest)

    bug.is_caught_by("SND-09")


def test_components_are_in_reverse(bug):
    @bug.replace("register_parallel_device")
    def register(context, name, components):
        context.register_parallel_device(name, components[::-1])

    bug.is_caught_by("PAR-16")


def test_collective_stays_within_a_task(bug):
    bug.rewrite(lambda call: call["op"] == "CollectiveReduce" and call.update(op="Identity", attrs={}))
    bug.is_caught_by("PAR-26")
