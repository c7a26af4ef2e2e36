"""A custom device that keeps its tensors on a physical one, and records what it is asked."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tensorproof import Handle, StatusError
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.context import Tensor
from tensorproof_suite.runtime._support.dtypes import Array
from tensorproof_suite.runtime._support.objects import Noted
from tensorproof_suite.runtime._support.optional.builder import Builder
from tensorproof_suite.runtime._support.runtime import Runtime


@dataclass(frozen=True)
class Payload:
    inner: Tensor


@dataclass(frozen=True)
class Call:
    """One call of a hook. `device` is an op's requested device, or a copy's destination."""

    hook: str
    input_devices: list[str]
    thread: int
    device: str = ""
    op: str = ""
    attrs: Any = None


class RecordingDevice:
    """Implements `tensorproof.optional.CustomDevice`. A hook named in `refusals` raises that error."""

    def __init__(self, runtime: Runtime, index: int = 0, underlying: str | None = None) -> None:
        self.runtime = runtime
        self.name = runtime.custom_name(index)
        self.underlying = underlying or runtime.cpu()
        self.calls: list[Call] = []
        self.refusals: dict[str, StatusError] = {}
        self.deletions = 0

    def __repr__(self) -> str:
        return f"<a device that records and forwards to {self.underlying}>"

    def registered(self) -> Self:
        self.runtime.optional("register_custom_device", self.name, self)
        return self

    def holding(self, values: Array) -> Tensor:
        """A tensor on this device, made without any hook."""
        return self.wrap(self.runtime.upload(values, self.underlying))

    def wrap(self, inner: Tensor, on_release: Callable[[], None] | None = None) -> Tensor:
        info = self.runtime.describe(inner)
        return self.runtime.obtain(
            "wrap_custom", self.name, Payload(inner), info.dtype, info.shape, on_release
        )

    def unwrap(self, tensor: Tensor) -> Tensor:
        payload = self.runtime.optional("unwrap_custom", tensor)
        expect(isinstance(payload, Payload), expected="the payload that wrap_custom was given", got=payload)
        inner: Tensor = payload.inner
        return inner

    def expect(self, tensor: Tensor, values: Array) -> None:
        """The tensor is on this device and stands for `values`. No hook is called to find that out."""
        info = self.runtime.describe(tensor)
        got = (info.device, info.backing_device, info.dtype, info.shape)
        expect_equal(got, (self.name, self.name, values.dtype, values.shape))
        self.runtime.expect(self.unwrap(tensor), values)

    def expect_hooks(self, *hooks: str) -> list[Call]:
        """Just these hooks were called since this was last asked."""
        calls, self.calls = self.calls, []
        expect_equal([call.hook for call in calls], list(hooks), call=f"the hooks called on {self.name}")
        return calls

    def copy_to_device(self, handle: Handle) -> Handle:
        source = self.runtime.unowned(handle)
        self._record("copy_to_device", [source])
        return self.runtime.hand_over(self.wrap(self.runtime.copy_to(source, self.underlying)))

    def copy_from_device(self, handle: Handle, device: str) -> Handle:
        source = self.runtime.unowned(handle)
        self._record("copy_from_device", [source], device=device)
        return self.runtime.hand_over(self.runtime.copy_to(self.unwrap(source), device))

    def execute(self, op: object, num_outputs: int) -> Sequence[Handle]:
        runtime, view = self.runtime, Noted("forwarded_op", op)
        inputs = [runtime.unowned(handle) for handle in view.call("inputs")]
        attrs = dict(view.call("attrs"))
        call = self._record("execute", inputs, device=view.call("device"), op=view.call("name"), attrs=attrs)
        builder = Builder.like(runtime, view)
        builder.call("set_device", self.underlying)
        for tensor, device in zip(inputs, call.input_devices, strict=True):
            builder.add([self.unwrap(tensor) if device == self.name else tensor])
        results = builder.execute(None, num_outputs)
        builder.close()
        return [runtime.hand_over(self.wrap(result)) for result in results]

    def delete(self) -> None:
        self.deletions += 1

    def _record(self, hook: str, inputs: Sequence[Tensor], **details: Any) -> Call:
        devices = [self.runtime.describe(tensor).device for tensor in inputs]
        self.calls.append(call := Call(hook, devices, threading.get_ident(), **details))
        if hook in self.refusals:
            raise self.refusals[hook]
        return call
