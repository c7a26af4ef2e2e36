"""A worker's CPU or accelerator, as a device of a context.

An op is posted to the worker and its outputs are returned at once, so a chain costs no round trips, and a
failure travels with the outputs to whoever reads them. Three kinds of op are waited for instead:

- one that may itself wait (Recv, a collective), as it would hold its thread locally; and Assert, which is
  there to stop what follows;
- one under a cancellation manager, which includes each part of a parallel op, so that it can cancel the rest;
- on a synchronous executor, one that changes state, as a user's op may: it may have no output to carry an
  error, and other clients must see the change once the call has returned.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from reference_runtime._cluster.client.rendezvous import RoutedRendezvous
from reference_runtime._cluster.client.task import RemoteValue, Task
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import MAX_INLINE
from reference_runtime._cluster.wire.messages import Done, Run
from reference_runtime._cluster.wire.ops import definition_of, kernels_of, may_wait, signature_of
from reference_runtime._core import cancellation, dtypes
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import (
    CancelledError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
    attributed,
)
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Body, Node
from reference_runtime._core.tensor import Device, Runner, Spec, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.planning import mirrored
from reference_runtime._functions.interpreter import interpreter
from reference_runtime._ops.communication import key_of
from reference_runtime._ops.definition import OPS


class RemoteDevice(Device):
    """Values are `RemoteValue`s. A new session on a worker has new devices, which old tensors do not fit."""

    dispatcher: Dispatcher
    own_memory = True

    def __init__(self, task: Task, index: int, dispatcher: Dispatcher, rendezvous: RoutedRendezvous) -> None:
        """`index` is its position among all the worker's devices."""
        info = task.opened.devices[index]
        super().__init__(DeviceName.parse(task.name).on_task(info.kind, info.index), dispatcher)
        self.task = task
        self.incarnation = info.incarnation
        self._memory = info.memory
        self._index = index
        self._rendezvous = rendezvous

    def check(self, node: Node) -> None:
        if node.op.body is None and not node.op.built_in:
            ours, theirs = signature_of(node.op), self.task.opened.ops.get(node.op.name)
            if theirs is None:
                raise NotFoundError(
                    f"{self.full_name} has no kernel for it: start the worker with the module that registers "
                    "it, in ops= or --ops"
                )
            if theirs != ours:
                raise FailedPreconditionError(
                    f"{self.full_name} has it as {theirs}, and this context as {ours}"
                )
        node.require_kernel(self.full_name)

    def prepare(self, node: Node, inputs: Sequence[Spec]) -> Runner:
        body = node.op.body
        if node.op.receives:  # only the client can take a value
            return self._receiver(node) if body is None else interpreter(body, self, self.dispatcher)
        if body is not None and not self._is_all_here(body, inputs):
            return interpreter(body, self, self.dispatcher)
        try:
            shapes = node.inferred_shapes([spec.shape for spec in inputs])
        except Exception as error:
            if body is None:
                raise attributed(error, f"{node.op.name} on {self.full_name}") from None
            shapes = [None] * len(node.output_dtypes)  # the nodes before the faulty one must still run
        run = self._runner(node, [spec.dtype for spec in inputs], shapes)
        if body is None:
            return run
        return lambda *given: run(*[x if x._spec.backing is self else mirrored(x, self) for x in given])

    def from_host(self, array: NDArray[Any]) -> Tensor:
        if array.nbytes > self._memory:
            raise ResourceExhaustedError(
                f"{array.nbytes:,} bytes do not fit in the {self._memory:,} of {self.full_name}"
            )
        large = array.nbytes > MAX_INLINE
        value = RemoteValue(self.task)
        try:
            sent = array if large and array.flags.c_contiguous else array.copy()
        except MemoryError as error:
            raise attributed(error, f"copying to {self.full_name}") from None
        self.task.connection.post(messages.Put(value.id, self._index, sent))
        if large:
            self.task.connection.flush()  # it is sent from the caller's own memory
        return Tensor(value, self.spec(array.dtype, array.shape))

    def to_host(self, tensor: Tensor) -> NDArray[Any]:
        return self.task.connection.call(messages.Fetch(tensor._value.id), messages.Value).array

    def copy_to_host(self, tensor: Tensor) -> NDArray[Any]:
        array = self.to_host(tensor)
        return array if array.flags.owndata else array.copy()  # a small one is a read-only view of bytes

    def receive(self, tensor: Tensor) -> Tensor:
        source, dtype = tensor._spec.backing, tensor.dtype
        if not isinstance(source, RemoteDevice) or dtype == dtypes.RESOURCE:
            return super().receive(tensor)
        if source.task is self.task:
            value = RemoteValue(self.task)
            self.task.connection.post(messages.Copy(value.id, self._index, tensor._value.id))
            return Tensor(value, self.spec(dtype, tensor._spec.shape))
        # The other worker is asked first, so that the tensor is there, and an error names the right task.
        shape, value = source._describe(tensor), RemoteValue(self.task)
        self.task.announcer.announce(source.task.name)
        pull = messages.Pull(value.id, self._index, source.task.name, tensor._value.id)
        self.task.connection.call(pull, Done)
        return Tensor(value, self.spec(dtype, shape))

    def shape_of(self, tensor: Tensor) -> Shape:
        self.learn_shape(tensor)
        return tensor.shape

    def learn_shape(self, tensor: Tensor) -> None:
        if tensor._spec.shape is None:
            tensor._spec = self.spec(tensor.dtype, self._describe(tensor))

    def summarize(self, tensor: Tensor) -> str:
        return "<on a worker>"

    def close(self) -> None:
        """The session is its task's to end."""

    def _describe(self, tensor: Tensor) -> Shape:
        return self.task.connection.call(messages.Describe(tensor._value.id), Done).shapes[0]

    def _is_all_here(self, body: Body, inputs: Sequence[Spec]) -> bool:
        """Whether the worker can run the function by itself. If not, its nodes are sent one by one."""
        if any(s.device.composite or (s.dtype == dtypes.RESOURCE and s.device is not self) for s in inputs):
            return False

        def place(position: int, node: Node, specs: list[Spec]) -> list[Spec]:
            self.check(node)
            chosen = self.dispatcher.state.placer.choose(node.op, node.device or self.full_name, specs)
            if chosen is not self or (node.op.body and not self._is_all_here(node.op.body, specs)):
                raise NotFoundError("a node runs elsewhere")
            return [self.spec(dtype, None) for dtype in node.output_dtypes]

        try:
            return all(spec.device is self for spec in body.walk(inputs, place))
        except Error:
            return False

    def _receiver(self, node: Node) -> Runner:
        key, dtype, timeout = key_of(node.attrs), node.output_dtypes[0], self.dispatcher.state.timeout

        def run() -> list[Tensor]:
            if cancellation.is_cancelled():
                raise CancelledError("Recv was cancelled before it started")
            value = RemoteValue(self.task)
            try:
                shape = self._rendezvous.receive_on(self.task, self._index, value.id, key, dtype, timeout)
            except Error as error:
                raise attributed(error, f"Recv on {self.full_name}") from None
            return [Tensor(value, self.spec(dtype, shape))]

        return run

    def _runner(self, node: Node, input_dtypes: Sequence[DType], shapes: Sequence[Shape | None]) -> Runner:
        task, connection, thread = self.task, self.task.connection, self.dispatcher.state.thread
        specs = [self.spec(*each) for each in zip(node.output_dtypes, shapes, strict=True)]
        waits = may_wait(node.op)
        changes_state = any(not (op.outputs and op.built_in) for op in kernels_of(node.op))
        awaited = waits or node.op is OPS["Assert"]
        post = connection.post_update if changes_state else connection.post
        op = RemoteValue(task)
        undefined = [definition_of(op.id, self._index, node, input_dtypes)]

        def run(*inputs: Tensor) -> list[Tensor]:
            for definition in undefined[:]:  # two threads may both send it, which does no harm
                connection.post(definition)
                undefined.clear()
            outputs = [RemoteValue(task) for _ in specs]
            message = Run(op.id, [x._value.id for x in inputs], [value.id for value in outputs])
            manager = cancellation.current.manager
            if not (awaited or manager is not None or (changes_state and not thread.serves_a_queue)):
                post(message)
                return list(map(Tensor, outputs, specs))
            if manager is not None and manager.cancelled and (waits or node.op.body):
                raise CancelledError(f"{node.op.name} was cancelled before it started")
            message.cancellable = manager is not None and node.op.body is not None
            found = connection.call(message, Done, waits=waits).shapes
            return list(map(Tensor, outputs, map(self.spec, node.output_dtypes, found)))

        return run
