"""Believable bugs in custom and parallel devices and in accelerators, each with the clauses that catch it."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tensorproof import Code, Placement, StatusError

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
CUSTOM = CPU.replace("CPU", "CUSTOM")


def register_with(bug, change):
    """Register the four required hooks of each custom device, with those that `change(device)` gives."""

    @bug.replace("register_custom_device")
    def register(context, name, device):
        hooks = ("copy_to_device", "copy_from_device", "execute", "delete")
        found = {hook: getattr(device, hook) for hook in hooks}
        context.register_custom_device(name, SimpleNamespace(**{**found, **change(device)}))


def recode(bug, method, old, new):
    @bug.replace(method)
    def call(context, *arguments):
        try:
            return getattr(context, method)(*arguments)
        except StatusError as error:
            raise StatusError(new if error.code == old else error.code, error.message) from error


def test_inputs_are_copied_onto_the_custom_device(bug):
    @bug.replace("execute")
    def execute(context, op, inputs, attrs, device, room):
        if device == CUSTOM:
            inputs = [
                x if context.describe(x).device == CUSTOM else context.copy_to(x, CUSTOM) for x in inputs
            ]
        return context.execute(op, inputs, attrs, device, room)

    bug.is_caught_by("CUS-01", "CUS-04")


def test_device_is_never_deleted(bug):
    register_with(bug, lambda device: {"delete": lambda: None})
    bug.is_caught_by("CUS-02")


def test_optional_hooks_are_not_looked_for(bug):
    register_with(bug, lambda device: {})
    bug.is_caught_by("CUS-09a", "CUS-09b")


@pytest.mark.parametrize(("answer", "clauses"), [(True, ["CUS-08"]), (False, ["CUS-05", "CUS-06"])])
def test_pinning_has_a_default(bug, answer, clauses):
    register_with(bug, lambda device: {"shall_pin": lambda op: answer})
    bug.is_caught_by(*clauses)


def test_unplaced_op_goes_to_the_first_custom_device(bug):
    bug.rewrite(lambda call: call.update(device=call["device"] or CUSTOM))
    bug.is_caught_by("CUS-06")


def test_first_input_decides_between_custom_devices(bug):
    @bug.replace("execute")
    def execute(context, op, inputs, *rest):
        home = context.describe(inputs[0]).device
        return context.execute(op, [context.copy_to(x, home) for x in inputs], *rest)

    bug.is_caught_by("CUS-07")


def test_errors_of_hooks_become_internal(bug):
    recode(bug, "execute", Code.PERMISSION_DENIED, Code.INTERNAL)
    bug.is_caught_by("CUS-08", "CUS-11")


def test_copy_off_always_goes_to_the_first_cpu(bug):
    register_with(
        bug, lambda device: {"copy_from_device": lambda x, _: device.unwrap(device.runtime.borrow(x)).handle}
    )
    bug.is_caught_by("CUS-12")


def test_payload_is_never_released(bug):
    bug.replace("wrap_custom", lambda context, *arguments: context.wrap_custom(*arguments[:-1], None))
    bug.is_caught_by("CUS-13")


def test_copy_hook_is_handed_device_memory(bug):
    devices = {}
    register_with(bug, lambda device: devices.update({device.name: device}) or {})

    @bug.replace("copy_to")
    def copy_to(context, handle, name):
        return devices[name].copy_to_device(handle) if name in devices else context.copy_to(handle, name)

    bug.is_caught_by("CUS-14b")


def test_copy_between_custom_devices_asks_the_target_for_the_tensor(bug):
    devices = {}
    register_with(bug, lambda device: devices.update({device.name: device}) or {})

    @bug.replace("copy_to")
    def copy_to(context, handle, name):
        if name in devices and context.describe(handle).device in devices:
            handle = devices[name].copy_from_device(handle, context.devices()[0])
        return context.copy_to(handle, name)

    bug.is_caught_by("CUS-14a")


def test_parts_are_unpacked_backwards(bug):
    bug.replace("unpack_parallel", lambda context, *arguments: context.unpack_parallel(*arguments)[::-1])
    bug.is_caught_by("PAR-01", "PAR-02", "PAR-08", "PAR-10", "PAR-17", "PAR-18", "PAR-20")


def test_first_part_is_packed_for_every_component(bug):
    bug.replace(
        "pack_parallel", lambda context, name, parts: context.pack_parallel(name, parts[:1] * len(parts))
    )
    bug.is_caught_by("PAR-05", "PAR-06", "PAR-07", "PAR-11", "PAR-21", "PAR-24", "PAR-25")


def test_download_gives_the_first_part(bug):
    @bug.replace("download")
    def download(context, handle):
        with suppress(StatusError):
            handle = context.unpack_parallel(CUSTOM, handle, 2)[0]
        return context.download(handle)

    bug.is_caught_by("PAR-03")


def test_spare_parts_are_dropped(bug):
    bug.replace("pack_parallel", lambda context, name, parts: context.pack_parallel(name, parts[:2]))
    bug.is_caught_by("PAR-04")


def test_name_in_use_is_not_reported(bug):
    @bug.replace("register_parallel_device")
    def register(context, name, components):
        if not context.is_custom_device(name):
            context.register_parallel_device(name, components)

    bug.is_caught_by("PAR-19")


@pytest.mark.parametrize(
    ("attrs", "clauses"), [({"merge_op": "Add"}, ["PAR-09"]), ({"final_op": "Id"}, ["PAR-09", "PAR-25"])]
)
def test_reduction_ignores_an_attribute(bug, attrs, clauses):
    bug.rewrite(lambda call: call["op"] == "CollectiveReduce" and call["attrs"].update(attrs))
    bug.is_caught_by(*clauses)


def test_group_size_is_that_of_the_device(bug):
    bug.rewrite(lambda call: call["op"] == "CollectiveReduce" and call["attrs"].update(group_size=2))
    bug.is_caught_by("PAR-23")


def test_cancelled_peer_is_the_one_reported(bug):
    for method in ("execute", "download", "unpack_parallel", "describe"):
        recode(bug, method, Code.INVALID_ARGUMENT, Code.CANCELLED)
    bug.is_caught_by("PAR-12")


def test_broadcast_stays_on_the_first_cpu(bug):
    @bug.replace("execute")
    def execute(context, op, *rest):
        outputs = context.execute(op, *rest)
        return [context.copy_to(outputs[0], CPU)] if op == "CollectiveBcastRecv" else outputs

    bug.is_caught_by("PAR-22")


def test_cpus_stand_in_for_accelerators(bug):
    bug.options["cpus"] = 3
    bug.replace("accelerator_devices", lambda context: context.devices()[1:3])
    bug.is_caught_by("DEV-08", "PLC-12", "HND-21")


def test_simulated_accelerator_is_called_a_gpu(bug):
    gpu = CPU.replace("CPU:0", "GPU:0")
    bug.replace("devices", lambda context: [*context.devices(), gpu])
    bug.replace("accelerator_devices", lambda context: [gpu])
    bug.is_caught_by("DEV-08")


def test_copy_to_the_host_is_skipped(bug):
    bug.replace("copy_to", lambda context, x, device: x if device == CPU else context.copy_to(x, device))
    bug.is_caught_by("HND-19")


def test_host_backed_result_is_described_as_the_hosts(bug):
    @bug.replace("describe")
    def describe(context, handle):
        info = context.describe(handle)
        return replace(info, device=info.backing_device)

    bug.is_caught_by("HND-20")


def test_sharing_copies_to_another_device(bug):
    bug.options["cpus"] = 2
    bug.replace("share_handle", lambda context, handle: context.copy_to(handle, context.devices()[1]))
    bug.is_caught_by("HND-18")


def test_policy_is_ignored(bug):
    bug.options["placement"] = Placement.SILENT
    bug.is_caught_by("PLC-13")


def test_variables_are_kept_on_the_host(bug):
    bug.rewrite(lambda call: call["op"] == "VarHandleOp" and call.update(device=CPU))
    bug.is_caught_by("VAR-21")


def test_memory_limit_is_ignored(bug):
    bug.options["accelerator_memory"] = None
    bug.is_caught_by("HND-21")


def test_released_tensors_keep_their_memory(bug):
    leaked = []
    bug.replace("release", lambda context, handle: leaked.append(handle))
    bug.is_caught_by("HND-21", "CUS-13", "DLP-07c")
