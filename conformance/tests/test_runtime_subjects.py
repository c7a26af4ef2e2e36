"""The checks that the runtime clauses share, on a backend that offers very little."""

import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tensorproof import Code, ContextOptions, StatusError, TensorInfo, Unsupported
from tensorproof.checks import Mismatch, forget_calls, recent_calls
from tensorproof_suite.runtime._support.dtypes import FLOAT32, FLOAT64, f32
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime._support.threads import together

CPU = "/job:tiny/replica:0/task:0/device:CPU:0"


class Tiny:
    """One device, float32 and AddV2. It is its own context, and logs the calls that end something."""

    name = "tiny"

    def __init__(self):
        self.log = []

    def context(self, options):
        if options != ContextOptions():
            raise Unsupported(str(options))
        return self

    def devices(self):
        return [CPU]

    def upload(self, array, device):
        if array.dtype != FLOAT32:
            raise Unsupported(str(array.dtype))
        return self.copy_to(array, device)

    def download(self, handle):
        return handle.copy()

    def describe(self, handle):
        return TensorInfo(handle.dtype, handle.shape, CPU, CPU)

    def copy_to(self, handle, device):
        if device not in (None, CPU, "/device:CPU:0", "CPU:0"):
            raise StatusError(Code.INVALID_ARGUMENT, f"no device {device}")
        return handle.copy()

    def execute(self, op, inputs, attrs, device, num_outputs):
        if op != "AddV2":
            raise Unsupported(op)
        try:
            x, y = inputs
            if attrs.get("T", FLOAT32) != FLOAT32:
                raise ValueError("T is not that of the inputs")
            with np.errstate(all="ignore"):
                return [self.copy_to(np.asarray(x + y), device)]
        except ValueError as error:
            raise StatusError(Code.INVALID_ARGUMENT, str(error)) from error

    def release(self, handle):
        self.log.append(("release", id(handle)))

    def close(self):
        self.log.append(("close", None))


@pytest.fixture
def tiny():
    return Tiny()


@pytest.fixture
def runtime(tiny):
    forget_calls()
    with closing(Runtime(tiny, ContextOptions())) as runtime:
        yield runtime


def check_add(runtime):
    runtime.check("AddV2", [f32([1, 2]), f32(10)], f32([11, 12]), on=runtime.cpu())


def fail(code):
    def method(*arguments):
        raise StatusError(code, "on purpose")

    return method


@pytest.mark.parametrize(
    ("method", "garbage", "wanted"),
    [
        ("context", None, "a BackendContext"),
        ("devices", None, "a list of names"),
        ("devices", CPU, "a list of names"),
        ("devices", [0], "a list of names"),
        ("devices", ["cpu"], "ends in /device:CPU:0"),
        ("upload", None, "a handle"),
        ("upload", [1.0], "a handle"),
        ("execute", None, "a list of handles"),
        ("execute", f32([11, 12]), "a list of handles"),
        ("execute", [], "a list of 1 handle"),
        ("execute", [f32([11, 12])] * 2, "a list of 1 handle"),
        ("execute", [None], "a handle"),
        ("download", None, "a NumPy array"),
        ("download", [11.0, 12.0], "a NumPy array"),
        ("download", np.float32(11), "a NumPy array"),
        ("download", np.array([None, None]), "float32[2]"),
        ("describe", None, "a TensorInfo"),
        ("describe", TensorInfo("float32", (2,), CPU, CPU), "a NumPy dtype"),
        ("describe", TensorInfo(FLOAT32, [2], CPU, CPU), "a tuple"),
    ],
)
def test_garbage_gets_a_clear_mismatch(runtime, tiny, method, garbage, wanted):
    setattr(tiny, method, lambda *arguments: garbage)
    with pytest.raises(Mismatch) as caught:
        check_add(runtime)
    assert wanted in caught.value.expected


@pytest.mark.parametrize(
    "lie", [{"dtype": FLOAT64}, {"shape": (1, 2)}, {"device": "elsewhere"}, {"backing_device": "elsewhere"}]
)
def test_wrong_description_is_caught(runtime, tiny, lie):
    tiny.describe = lambda handle: replace(Tiny.describe(tiny, handle), **lie)
    with pytest.raises(Mismatch):
        check_add(runtime)


def test_wrong_result_names_the_op_and_its_inputs(runtime, tiny):
    tiny.execute = lambda op, inputs, *rest: [inputs[0] - inputs[1]]
    with pytest.raises(Mismatch) as caught:
        check_add(runtime)
    assert "execute('AddV2', [float32[2] [1.0, 2.0], float32[] 10.0]" in caught.value.call
    assert recent_calls()[-2:] == ["describe(t3)", "download(t3)"]


def test_changed_input_is_caught(runtime, tiny):
    tiny.execute = lambda op, inputs, *rest: [np.add(*inputs, out=inputs[0]).copy()]
    with pytest.raises(Mismatch) as caught:
        check_add(runtime)
    assert "unchanged" in caught.value.call


def test_refusal_needs_the_right_code(runtime, tiny):
    with pytest.raises(Mismatch, match="got no error"):
        runtime.refuses("AddV2", [f32(1), f32(2)])
    tiny.execute = fail(Code.INTERNAL)
    with pytest.raises(Mismatch, match="got status INTERNAL"):
        runtime.refuses("AddV2", [f32(1), f32(2)])


def test_refusal_may_wait_for_the_download(runtime, tiny):
    poisoned = f32(0)
    tiny.execute = lambda *arguments: [poisoned]
    tiny.download = lambda handle: fail(Code.INVALID_ARGUMENT)() if handle is poisoned else handle
    assert "on purpose" in runtime.refuses("AddV2", [f32(1), f32(2)]).message


@pytest.mark.parametrize("method", ["context", "upload"])
def test_earlier_error_is_not_taken_for_a_refusal(runtime, tiny, method):
    setattr(tiny, method, fail(Code.INVALID_ARGUMENT))
    with pytest.raises(StatusError):
        runtime.refuses("AddV2", [f32(1)] if method == "upload" else [])


def test_optional_refusal_excuses_only_its_codes(runtime):
    with runtime.may_refuse(Code.NOT_FOUND):
        fail(Code.NOT_FOUND)()
    with pytest.raises(Mismatch, match="INTERNAL"), runtime.may_refuse(Code.NOT_FOUND):
        fail(Code.INTERNAL)()
    with pytest.raises(Mismatch), runtime.may_refuse(Code.NOT_FOUND):
        runtime.check("AddV2", [f32(1), f32(2)], f32(4))


def test_missing_protocol_is_unsupported(runtime):
    with pytest.raises(Unsupported, match="incarnation"):
        runtime.optional("incarnation", CPU)


def test_each_handle_is_released_once_before_closing(runtime, tiny):
    tensors = [runtime.upload(f32(1)), runtime.upload(f32(2))]
    tensors.append(runtime.run("AddV2", tensors))
    handles = [tensor.handle for tensor in tensors]
    runtime.release(tensors[1])
    runtime.close()
    runtime.close()
    assert sorted(tiny.log[:-1]) == sorted(("release", id(handle)) for handle in handles)
    assert tiny.log[-1] == ("close", None)


def test_only_contexts_that_were_used_are_opened_and_closed(runtime, tiny):
    runtime.open(cpus=2)
    runtime.open().start()
    runtime.close()
    assert tiny.log == [("close", None)]


def test_error_on_a_thread_reaches_the_case(runtime):
    interval = sys.getswitchinterval()
    with pytest.raises(StatusError, match="on purpose"):
        together(runtime, lambda: None, fail(Code.INTERNAL))
    assert sys.getswitchinterval() == interval


def test_stuck_thread_is_a_mismatch_and_its_context_stays_open(runtime, tiny):
    unstick = threading.Event()
    try:
        with pytest.raises(Mismatch, match="1 of 1 still running"):
            together(runtime, lambda: unstick.wait(60), patience=0.01)
    finally:
        unstick.set()
    runtime.close()
    assert tiny.log == []
