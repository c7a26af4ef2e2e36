"""Devices that users write."""

from __future__ import annotations

import reprlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import DTypeLike, NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    UnimplementedError,
    attributed,
)
from reference_runtime._core.names import DeviceName, full_name
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Runner, Spec, Tensor
from reference_runtime._dispatch.builder import Op
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._ops.attributes import SHAPE

_R = TypeVar("_R")

_naming = threading.Lock()  # two threads must not choose the same free name


class CustomDevice:
    """Subclass it, override `execute` and whichever other hooks you need, and call `Context.register_device`.

    Hooks run on the thread that called the context, under any executor, and may call the context. An
    `rr.Error` from one reaches the caller as it is, and any other exception as an `InternalError`.
    """

    # A subclass shares this namespace, so these private names are ones that it would not choose.
    _rr_hosted: HostedDevice | None = None
    _rr_replicas: int | None = None

    def execute(self, op: Op) -> Sequence[Tensor]:
        """Run a valid op or function call. Inputs on physical devices arrive as they are."""
        raise UnimplementedError(f"{self.name} runs no ops")

    def copy_to_device(self, tensor: Tensor) -> Tensor:
        """A tensor here for one on a physical device."""
        raise UnimplementedError(f"nothing can be copied to {self.name}")

    def copy_from_device(self, tensor: Tensor, device: str) -> Tensor:
        """A tensor on `device` for one here: for `to`, `numpy`, and an op that runs elsewhere."""
        raise UnimplementedError(f"nothing can be copied from {self.name}")

    def constant(self, tensor: Tensor) -> Tensor:
        """A tensor for a Python or NumPy operand, which comes on the first CPU."""
        return self.copy_to_device(tensor)

    def shall_pin(self, op: Op) -> bool | None:
        """Whether an op with an input here runs here, whatever was requested. None leaves it to the rules."""
        return None

    def pack_handles(self, tensors: Sequence[Tensor]) -> Tensor:
        """Answers `Context.pack` of tensors here."""
        raise UnimplementedError(f"{self.name} does not pack handles")

    def summarize(self, tensor: Tensor) -> str:
        """What `repr` shows of the values."""
        return reprlib.repr(self.unwrap(tensor))

    def close(self) -> None:
        """Called once: when the context closes, or when registering fails. It must not run ops."""

    @property
    def name(self) -> str:
        """Its full name, once it is registered."""
        return self._rr_registered().full_name

    @property
    def context(self) -> Any:
        """The `Context` that it is registered with."""
        return self._rr_registered().context

    def wrap(self, payload: object, dtype: DTypeLike, shape: Sequence[int] | None) -> Tensor:
        """A tensor here that stands for `payload` and keeps it alive. -1 and None say that it has no one
        size or rank.
        """
        return Tensor(payload, self._rr_registered().spec(dtypes.as_dtype(dtype), SHAPE.convert(shape)))

    def holds(self, tensor: object) -> bool:
        """Whether this is a tensor here."""
        return isinstance(tensor, Tensor) and tensor._spec.device is self._rr_registered()

    def unwrap(self, tensor: Tensor) -> Any:
        """The payload of a tensor here."""
        if not self.holds(tensor):
            where = f"one on {tensor.device}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InvalidArgumentError(f"expected a tensor on {self.name}, not {where}")
        return tensor._ready()._value

    def _rr_prepare(self, node: Node, run: Runner) -> Runner:
        """Lets the parallel device wrap each call of `execute` in what that node needs."""
        return run

    def _rr_peek(self, handle: Tensor) -> Tensor | str:
        return "<not read>"

    def _rr_registered(self) -> HostedDevice:
        if self._rr_hosted is None:
            raise FailedPreconditionError("the device is not registered; call Context.register_device")
        return self._rr_hosted


def register(hooks: CustomDevice, name: str | None, dispatcher: Dispatcher, context: object) -> None:
    """The context is only kept for the hooks."""
    if not isinstance(hooks, CustomDevice):
        raise InvalidArgumentError(f"expected an instance of CustomDevice, not {reprlib.repr(hooks)}")
    if hooks._rr_hosted is not None:
        raise AlreadyExistsError(f"the device is registered already, as {hooks.name}")
    try:
        with _naming:
            chosen = dispatcher.state.placer.unused_name("CUSTOM") if name is None else full_name(name)
            hooks._rr_hosted = HostedDevice(chosen, dispatcher, context, hooks)
            dispatcher.state.change_devices(add=[hooks._rr_hosted])
    except Error:
        hooks._rr_hosted = None
        hooks.close()
        raise


class HostedDevice(Device):
    """A custom device as the dispatcher sees it. It calls the hooks, and checks what they return."""

    listed = False
    virtual = True
    dispatcher: Dispatcher

    def __init__(
        self, name: DeviceName, dispatcher: Dispatcher, context: object, hooks: CustomDevice
    ) -> None:
        super().__init__(name, dispatcher)
        self.replicas = hooks._rr_replicas
        self.context = context
        self.hooks = hooks
        self.claims_each_op = type(hooks).shall_pin is not CustomDevice.shall_pin
        self._closed = False

    def claims(self, node: Node, inputs: Sequence[Tensor]) -> bool | None:
        pinned = self._call(self.hooks.shall_pin, Op._of(self.dispatcher, node, inputs))
        return None if pinned is None else bool(pinned)

    def prepare(self, node: Node, inputs: Sequence[Spec]) -> Runner:
        def run(*tensors: Tensor) -> list[Tensor]:
            outputs = self._call(self.hooks.execute, Op._of(self.dispatcher, node, tensors))
            return self._checked(f"executing {node.op.name}", outputs, node.output_dtypes)

        return self.hooks._rr_prepare(node, run)

    def from_host(self, array: NDArray[Any]) -> Tensor:
        return self.receive(self._host().from_host(array))

    def constant(self, array: NDArray[Any]) -> Tensor:
        made = self._call(self.hooks.constant, self._host().from_host(array))
        return self._checked("making a constant", [made], [array.dtype])[0]

    def to_host(self, tensor: Tensor) -> NDArray[Any]:
        return self.send(tensor, self._host())._on_host()

    def receive(self, tensor: Tensor) -> Tensor:
        return self._checked("copying in", [self._call(self.hooks.copy_to_device, tensor)], [tensor.dtype])[0]

    def send(self, tensor: Tensor, target: Device) -> Tensor:
        """A copy to another custom device goes by way of the host."""
        stop = self._host() if target.virtual else target
        copy = self._call(self.hooks.copy_from_device, tensor, stop.full_name)
        (copy,) = self._checked("copying out", [copy], [tensor.dtype])
        if copy._spec.device is not stop:
            raise InternalError(
                f"{self.full_name}, copying to {stop.full_name}, gave a tensor on {copy.device}"
            )
        shape, copied = tensor._spec.shape, copy._spec.shape
        if shape is not None and -1 not in shape and copied not in (None, shape):
            raise InternalError(f"{self.full_name}, copying out shape {shape}, gave shape {copied}")
        return target.receive(copy) if target.virtual else copy

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._checked("packing", [self._call(self.hooks.pack_handles, tensors)], [tensors[0].dtype])[0]

    def summarize(self, tensor: Tensor) -> str:
        try:
            return self._call(self.hooks.summarize, tensor)
        except Error as error:
            return f"<{error}>"

    def peek(self, handle: Tensor) -> Tensor | str:
        return self.hooks._rr_peek(handle)

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        if not was_closed:
            self.hooks.close()

    def _host(self) -> Device:
        return self.dispatcher.state.placer.devices[0]

    def _call(self, hook: Callable[..., _R], *arguments: object) -> _R:
        if self._closed:
            raise FailedPreconditionError(f"the context is closed, and {self.full_name} with it")
        try:
            if not self.dispatcher.tracing:
                return hook(*arguments)
            # The hook was given real tensors and must give real ones, so its ops are not the function's.
            thread = self.dispatcher.state.thread
            with thread.diverted(thread.executor._queue):
                return hook(*arguments)
        except Error:
            raise
        except Exception as error:
            raise attributed(error, self.full_name) from error

    def _checked(self, doing: str, outputs: object, wanted: Sequence[DType]) -> list[Tensor]:
        if isinstance(outputs, list | tuple) and all(isinstance(each, Tensor) for each in outputs):
            ours = all(each._spec.device.dispatcher is self.dispatcher for each in outputs)
            if ours and [each.dtype for each in outputs] == list(wanted):
                return [each._owned() for each in outputs]
        kinds = ", ".join(map(dtypes.name, wanted))
        raise InternalError(
            f"{self.full_name}, {doing}, must give tensors of its context of [{kinds}], "
            f"not {reprlib.repr(outputs)}"
        )
