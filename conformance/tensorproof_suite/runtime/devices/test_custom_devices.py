"""Custom devices: registering them, their hooks, and the lives of their tensors.

The device here keeps each tensor on a physical device, and records the calls of its hooks.
"""

import gc
import threading

from tensorproof import Code, Severity, StatusError
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, runs, sampled
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, mixed_sample
from tensorproof_suite.runtime._support.dtypes import FLOAT32, f32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.variables import Variable
from tensorproof_suite.runtime.devices._custom import RecordingDevice

CUS_01 = Clause(
    "CUS-01",
    """A copy or an upload to a custom device calls its copy_to_device, and nothing else. An op placed there
    calls only its execute, which gets inputs from physical devices as they are.""",
)


@CUS_01
@each("call", ["copy_to", "upload"])
def test_copy_calls_hook(runtime, call):
    device = RecordingDevice(runtime).registered()
    source = runtime.upload(matrix()) if call == "copy_to" else matrix()
    tensor = getattr(runtime, call)(source, device.name)
    device.expect(tensor, matrix())
    device.expect_hooks("copy_to_device")


@CUS_01
def test_op_calls_hook(runtime):
    device = RecordingDevice(runtime).registered()
    product = runtime.run("MatMul", [matrix(), device.holding(-matrix())], device=device.name)
    device.expect(product, -matrix_squared())
    (call,) = device.expect_hooks("execute")
    expect_equal(call.input_devices, [runtime.cpu(), device.name], call="the devices of the op's inputs")


CUS_02 = Clause(
    "CUS-02",
    """A custom device is known by its full name, in its own context alone. Registering one under a partial
    name is INVALID_ARGUMENT, and under that of a custom or physical device ALREADY_EXISTS. Its delete hook
    runs once: when registering fails, or else when the context closes.""",
)


@CUS_02
def test_registering(runtime):
    context = runtime.open()
    device = RecordingDevice(context)
    expect_equal(context.optional("is_custom_device", device.name), False)
    device.registered()
    expect_equal(context.optional("is_custom_device", device.name), True)
    expect_equal(context.optional("is_custom_device", context.cpu()), False)
    expect_equal(runtime.optional("is_custom_device", device.name), False)
    expect_equal(device.deletions, 0, call="calls of delete() before the context closed")
    context.close()
    expect_equal(device.deletions, 1, call="calls of delete() after the context closed")


@CUS_02
@each("name", ["partial", "malformed", "custom", "physical"])
def test_refused_name(runtime, name):
    context = runtime.open()
    first, refused = RecordingDevice(context).registered(), RecordingDevice(context)
    names = {"partial": "/device:CUSTOM:1", "malformed": "garbage", "custom": first.name}
    with context.failure(Code.ALREADY_EXISTS if name in ("custom", "physical") else Code.INVALID_ARGUMENT):
        context.optional("register_custom_device", names.get(name, context.cpu()), refused)
    expect_equal((first.deletions, refused.deletions), (0, 1), call="calls of each device's delete()")
    first.expect(context.run("Neg", [matrix()], device=first.name), -matrix())
    context.check("Neg", [matrix()], -matrix(), device=context.cpu())
    context.close()
    refused.expect_hooks()
    expect_equal((first.deletions, refused.deletions), (1, 1), call="calls of each device's delete()")


@Clause(
    "CUS-04",
    """A variable can live on a custom device: making, assigning, reading and destroying it all call execute,
    and a value that is read is backed by the device.""",
)
@runs("DestroyResourceOp")
def test_variable(runtime):
    device = RecordingDevice(runtime).registered()
    handle = Variable.named(runtime, device=device.name).handle
    runtime.execute("AssignVariableOp", [handle, f32(111)], device=device.name, outputs=0)
    device.expect(runtime.run("ReadVariableOp", [handle], {"dtype": FLOAT32}, device=device.name), f32(111))
    runtime.execute("DestroyResourceOp", [handle], device=device.name, outputs=0)
    ops = [call.op for call in device.expect_hooks(*["execute"] * 4)]
    expect_equal(ops, ["VarHandleOp", "AssignVariableOp", "ReadVariableOp", "DestroyResourceOp"])
    Variable.named(runtime, device=device.underlying).expect_unassigned()


CUS_10 = Clause(
    "CUS-10",
    """A custom device's execute runs on the calling thread, in an asynchronous context too. It sees the name,
    requested device and attributes of the op or function, the inferred ones included, and can forward
    any.""",
)


@CUS_10
def test_what_execute_sees(runtime):
    device = RecordingDevice(runtime).registered()
    product = runtime.run("MatMul", [matrix()] * 2, {"transpose_a": True}, device=device.name)
    (call,) = device.expect_hooks("execute")
    expect_equal((call.op, call.device), ("MatMul", device.name), call="the op that execute got")
    expect_equal((call.attrs.get("transpose_a"), call.attrs.get("T")), (True, FLOAT32), call="its attributes")
    expect_equal(call.thread, threading.get_ident(), call="the thread on which execute ran")
    device.expect(product, matrix().T @ matrix())


@CUS_10
@each("op", OPS)
@sampled
def test_forwarded_op(runtime, op):
    device, call = RecordingDevice(runtime).registered(), example(op)
    inputs = call.map_inputs(device.holding)
    results = runtime.execute(op, inputs, call.attrs, device=device.name, outputs=len(call.outputs))
    device.expect_hooks("execute")
    for result, values in zip(results, call.outputs, strict=True):
        runtime.expect(device.unwrap(result), values, call.tolerance)


@CUS_10
def test_forwarded_function(runtime):
    device, name = RecordingDevice(runtime).registered(), Body.binary("MatMul").add(runtime)
    device.expect(runtime.run(name, [device.holding(matrix())], device=device.name), matrix_squared())
    expect_equal(device.expect_hooks("execute")[0].op, name)


@CUS_10
def test_device_over_custom_device(runtime):
    inner = RecordingDevice(runtime).registered()
    outer = RecordingDevice(runtime, 1, inner.name).registered()
    x = outer.wrap(inner.holding(matrix()))
    inner.expect(outer.unwrap(runtime.run("MatMul", [x, x], device=outer.name)), matrix_squared())
    outer.expect_hooks("execute")
    inner.expect_hooks("execute")


@Clause(
    "CUS-11",
    """The error of a custom device's hook reaches the caller with its code and its message. The device goes
    on.""",
)
@cases("code", {code.name: code for code in (Code.PERMISSION_DENIED, Code.OUT_OF_RANGE)})
@each("hook", ["copy_to_device", "copy_from_device", "execute"])
def test_error_of_hook(runtime, hook, code):
    device = RecordingDevice(runtime).registered()
    x = runtime.upload(matrix())

    def round_trip():
        runtime.expect(runtime.run("Neg", [runtime.copy_to(x, device.name)], device=device.name), -matrix())

    device.refusals[hook] = StatusError(code, "closed for lunch")
    with runtime.refusal(code) as caught:
        round_trip()
    expect(
        "closed for lunch" in caught.message,
        expected="the hook's message",
        got=caught.message,
        severity=Severity.MINOR,
    )
    device.refusals.clear()
    round_trip()


CUS_12 = Clause(
    "CUS-12", "Downloading a custom tensor, or copying it off its device, calls copy_from_device."
)


@CUS_12
def test_download_calls_hook(runtime):
    device = RecordingDevice(runtime).registered()
    runtime.expect(device.holding(matrix()), matrix(), on=device.name)
    device.expect_hooks("copy_from_device")


@CUS_12
def test_copy_off_names_destination(runtime):
    runtime = runtime.open(cpus=2)
    device = RecordingDevice(runtime).registered()
    runtime.expect(runtime.copy_to(device.holding(matrix()), runtime.cpu(1)), matrix(), on=runtime.cpu(1))
    device.expect_hooks("copy_from_device")


def copy_between_devices(runtime, memory):
    """There and back, and then off them. Gives the context and both devices."""
    runtime = runtime.open(accelerators=int(memory == "accelerator"))
    underlying = runtime.accelerator() if memory == "accelerator" else None
    first, second = (RecordingDevice(runtime, index, underlying).registered() for index in range(2))
    tensor = runtime.upload(values := mixed_sample((3, 4)))
    for name in (first.name, second.name, first.name, runtime.cpu()):
        tensor = runtime.copy_to(tensor, name)
    runtime.expect(tensor, values, on=runtime.cpu())
    return runtime, (first, second)


def expect_hook_inputs(device, hook, allowed):
    for call in device.calls:
        if call.hook == hook:
            expected = f"{hook} to get a tensor on one of {allowed}"
            expect(call.input_devices[0] in allowed, expected=expected, got=call.input_devices[0])


@Clause(
    "CUS-14a",
    "Values survive a copy between two custom devices, and copy_from_device gets only its device's tensors.",
)
@each("memory", ["host", "accelerator"])
def test_copies_between_devices(runtime, memory):
    _, devices = copy_between_devices(runtime, memory)
    for device in devices:
        expect_hook_inputs(device, "copy_from_device", [device.name])


@Clause(
    "CUS-14b",
    "In a copy between two custom devices, copy_to_device gets a tensor on a physical device.",
    convention=True,
)
@each("memory", ["host", "accelerator"])
def test_copy_between_devices_is_staged(runtime, memory):
    runtime, devices = copy_between_devices(runtime, memory)
    for device in devices:
        expect_hook_inputs(device, "copy_to_device", runtime.devices())


@Clause(
    "CUS-13",
    """A custom tensor's on_release is called once, when its last handle has been released, and not while a
    shared handle remains.""",
)
def test_payload_is_released_with_last_handle(runtime):
    context, released = runtime.open(), []
    device = RecordingDevice(context).registered()
    tensor = device.wrap(context.upload(matrix()), lambda: released.append("released"))
    shared = context.obtain("share_handle", tensor)
    context.run("Neg", [tensor], device=device.name)
    context.release(tensor)
    device.expect(shared, matrix())
    expect_equal(released, [], call="calls of on_release while a handle remained")
    context.release(shared)
    context.settle()
    if not released:
        gc.collect()
    expect_equal(released, ["released"], call="calls of on_release after the last release")
    context.close()
    expect_equal(released, ["released"], call="calls of on_release after the context closed")
