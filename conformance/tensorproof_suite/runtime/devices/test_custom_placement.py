"""Which ops a custom device gets."""

from tensorproof import Code, Severity, StatusError
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, each, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import FLOAT32, f32
from tensorproof_suite.runtime._support.optional.builder import Builder
from tensorproof_suite.runtime._support.variables import Variable
from tensorproof_suite.runtime.devices._custom import RecordingDevice


@Clause(
    "CUS-03",
    """One op under construction can be reset and placed on a custom device, then on a physical one. Its
    device reads back accordingly, and it runs there.""",
)
def test_reset_moves_op(runtime):
    device, builder = RecordingDevice(runtime).registered(), Builder(runtime, "Neg")
    for name in (device.name, runtime.cpu(), device.name):
        builder.call("reset", "Neg")
        builder.call("set_device", name)
        expect_equal(builder.call("device"), name)
        builder.add([matrix()])
        runtime.expect(builder.execute()[0], -matrix(), on=name)


@Clause(
    "CUS-05",
    "An op on a custom device's variable runs on that device, if it is unplaced or placed on a physical one.",
)
@each("requested", ["unplaced", "placed_on_cpu"])
def test_variable_attracts_op(runtime, requested):
    device = RecordingDevice(runtime).registered()
    handle = device.wrap(Variable.holding(runtime, f32(1), device=device.underlying).handle)
    requested = None if requested == "unplaced" else runtime.cpu()
    runtime.execute("AssignAddVariableOp", [handle, f32(2)], device=requested, outputs=0)
    device.expect(runtime.run("ReadVariableOp", [handle], {"dtype": FLOAT32}, device=requested), f32(3))
    device.expect_hooks("execute", "execute")


CUS_06 = Clause(
    "CUS-06",
    """An unplaced op goes to a custom device if any of its inputs is there, and the device sees that it was
    not requested. Other ops never reach the device.""",
)


@CUS_06
@each("which", ["both", "first", "second", "list_member"])
@runs(lambda case: ["AddN" if case["which"] == "list_member" else "AddV2"])
def test_input_attracts_op(runtime, which):
    device = RecordingDevice(runtime).registered()
    x = device.holding(matrix())
    inputs = {"both": [x, x], "first": [x, matrix()], "second": [matrix(), x], "list_member": [[matrix(), x]]}
    device.expect(runtime.run("AddN" if which == "list_member" else "AddV2", inputs[which]), 2 * matrix())
    expect_equal(device.expect_hooks("execute")[0].device, "", call="the device of the op that execute got")


@CUS_06
def test_other_ops_pass_by(runtime):
    device = RecordingDevice(runtime).registered()
    runtime.run("Neg", [device.holding(matrix())])
    device.expect_hooks("execute")
    runtime.check("Neg", [matrix()], -matrix(), on=runtime.cpu())
    device.expect_hooks()


@Clause(
    "CUS-07",
    "An unplaced op with inputs on two custom devices is INVALID_ARGUMENT, names both, and calls no hook.",
)
def test_inputs_on_two_devices(runtime):
    devices = [RecordingDevice(runtime, index).registered() for index in range(2)]
    message = runtime.refuses("MatMul", [device.holding(matrix()) for device in devices]).message
    expect(
        "CUSTOM:0" in message and "CUSTOM:1" in message,
        expected="both devices' names",
        got=message,
        severity=Severity.MINOR,
    )
    for device in devices:
        device.expect_hooks()


CUS_08 = Clause(
    "CUS-08",
    """An op placed on a physical device gets an ordinary input off a custom device through copy_from_device,
    not execute. If that hook refuses, the op fails with its error.""",
)


@CUS_08
def test_input_is_copied_off(runtime):
    device = RecordingDevice(runtime).registered()
    inputs, cpu = [matrix(), device.holding(matrix())], runtime.cpu()
    runtime.check("MatMul", inputs, matrix_squared(), device=cpu, on=cpu)
    device.expect_hooks("copy_from_device")


@CUS_08
def test_refused_copy_fails_op(runtime):
    device = RecordingDevice(runtime).registered()
    device.refusals["copy_from_device"] = StatusError(Code.PERMISSION_DENIED, "nothing leaves this device")
    runtime.refuses("Neg", [device.holding(matrix())], codes=[Code.PERMISSION_DENIED], device=runtime.cpu())
    device.expect_hooks("copy_from_device")


class PinningDevice(RecordingDevice):
    def shall_pin(self, op):
        return op.name() == "MatMul"


CUS_09A = Clause(
    "CUS-09a",
    """A custom device's shall_pin hook decides for ops with inputs on it. True runs the op there, whatever
    was requested; False leaves it to a physical device, which copies the inputs off.""",
)


@CUS_09A
@each("requested", ["unplaced", "placed_on_cpu"])
def test_pin_hook(runtime, requested):
    device = PinningDevice(runtime).registered()
    x, requested = device.holding(matrix()), None if requested == "unplaced" else runtime.cpu()
    device.expect(runtime.run("MatMul", [x, x], device=requested), matrix_squared())
    device.expect_hooks("execute")
    runtime.check("Neg", [x], -matrix(), device=requested, on=runtime.cpu())
    device.expect_hooks("copy_from_device")


@CUS_09A
def test_pin_hook_needs_an_input(runtime):
    device = PinningDevice(runtime).registered()
    runtime.check("MatMul", [matrix()] * 2, matrix_squared(), on=runtime.cpu())
    device.expect_hooks()


class PackingDevice(RecordingDevice):
    def pack(self, handles):
        parts = [self.unwrap(self.runtime.unowned(handle)) for handle in handles]
        return self.runtime.hand_over(self.wrap(self.runtime.run("Pack", [parts], device=self.underlying)))


CUS_09B = Clause(
    "CUS-09b", "Packing the tensors of a custom device calls its pack hook, and is UNIMPLEMENTED without one."
)


@CUS_09B
@runs("Pack")
def test_pack_hook(runtime):
    device = PackingDevice(runtime).registered()
    device.expect(
        runtime.obtain("pack_handles", [device.holding(f32(1)), device.holding(f32(2))]), f32([1, 2])
    )


@CUS_09B
def test_no_pack_hook(runtime):
    device = RecordingDevice(runtime).registered()
    parts = [device.holding(f32(1)), device.holding(f32(2))]
    with runtime.failure(Code.UNIMPLEMENTED):
        runtime.obtain("pack_handles", parts)
