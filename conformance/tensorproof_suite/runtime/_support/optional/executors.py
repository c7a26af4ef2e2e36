"""Executors, Send and Recv, and the gate that holds an executor still."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self, TypeVar

from tensorproof_suite.runtime._support.context import Input, Tensor, Wrapper
from tensorproof_suite.runtime._support.dtypes import INT32, DType, i32
from tensorproof_suite.runtime._support.objects import Noted, Owned
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime._support.threads import Background

Result = TypeVar("Result")


def thread_executor(runtime: Runtime) -> Noted:
    return Noted("thread_executor", runtime.optional("thread_executor"))


class Executor(Owned):
    def __init__(self, runtime: Runtime, *, asynchronous: bool, limit: int = 0) -> None:
        super().__init__(runtime, "executor", "new_executor", asynchronous, limit)

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """The calling thread uses this executor inside the block."""
        before = thread_executor(self._runtime)
        self._runtime.optional("set_thread_executor", self)
        try:
            yield self
        finally:
            self._runtime.optional("set_thread_executor", before)

    def perform(self, action: Callable[[], Result]) -> Result:
        with self.installed():
            return action()


def in_background(runtime: Runtime, what: str, action: Callable[[], object]) -> Background:
    """Start a call on another thread, whose ops never queue behind this one's."""
    if not runtime.options.asynchronous:
        return Background(runtime, what, action)
    executor = Executor(runtime, asynchronous=False)
    return Background(runtime, what, lambda: executor.perform(action))


def new_manager(runtime: Runtime) -> Owned:
    return Owned(runtime, "manager", "new_cancellation_manager")


@dataclass(frozen=True)
class Channel:
    """The key on which a Send and a Recv pair up."""

    runtime: Runtime
    name: str
    sender: str
    receiver: str
    incarnation: int

    @classmethod
    def between(
        cls, runtime: Runtime, sender: str | None = None, receiver: str | None = None, name: str = "channel"
    ) -> Self:
        """Devices default to the first CPU. The incarnation is the sender's, if the backend tells it."""
        sender = sender or runtime.cpu()
        number = runtime.optional("incarnation", sender) if runtime.offers("incarnation") else 1
        signed = (number + 2**63) % 2**64 - 2**63
        return cls(runtime, name, sender, receiver or runtime.cpu(), signed)

    @property
    def attrs(self) -> dict[str, object]:
        return {
            "tensor_name": self.name,
            "send_device": self.sender,
            "recv_device": self.receiver,
            "send_device_incarnation": self.incarnation,
        }

    def send(self, value: Input) -> None:
        inputs = self.runtime.tensors([value], self.sender)
        self.runtime.execute("Send", inputs, self.attrs, device=self.sender, outputs=0)

    def recv(self, dtype: DType = INT32, manager: Wrapper | None = None) -> Tensor:
        attrs = {**self.attrs, "tensor_type": dtype}
        return self.runtime.execute("Recv", [], attrs, device=self.receiver, manager=manager)[0]

    def await_value(self, dtype: DType = INT32, manager: Wrapper | None = None) -> Tensor:
        """Receive, and return only when the value or the error is there."""
        tensor = self.recv(dtype, manager)
        self.runtime.download(tensor)
        return tensor


class Gate:
    """Holds an asynchronous executor still, with a Recv, until it is opened or the case ends."""

    VALUE = i32(5)

    def __init__(self, runtime: Runtime, name: str = "gate") -> None:
        self._runtime = runtime
        self._channel = Channel.between(runtime, name=name)
        # Made first: once an executor is held, a case that is declined could not let it go.
        self._opener = Executor(runtime, asynchronous=False)
        self._value = self._opener.perform(lambda: runtime.upload(self.VALUE))
        self._opener.perform(self._try_channel)
        self._opened = False

    def _try_channel(self) -> None:
        self._channel.send(self._value)
        self._channel.recv()

    def hold(self) -> Tensor:
        """Queue the Recv on the calling thread's executor. Its output will be `VALUE`."""
        self._runtime.on_close(self.open)
        return self._channel.recv()

    def open(self) -> None:
        if not self._opened:
            self._opened = True
            self._opener.perform(lambda: self._channel.send(self._value))

    @contextmanager
    def closed(self) -> Iterator[Tensor]:
        """Ops that the block queues run only after it."""
        try:
            yield self.hold()
        finally:
            self.open()
