"""The variables to save or restore, in groups that share a shard: this process, and each worker device."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from reference_runtime._core.cancellation import CancellationManager, on_cancel
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError, UnimplementedError
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._devices.custom import HostedDevice
from reference_runtime._devices.parallel import ParallelDevice
from reference_runtime._dispatch.dispatcher import dispatcher_of
from reference_runtime.checkpoint._reading.data import Source
from reference_runtime.checkpoint._saving import in_process, worker_ops
from reference_runtime.checkpoint._saving.joint_lock import LockPosition, lock_positions
from reference_runtime.checkpoint._stores.storage import Options
from reference_runtime.checkpoint._threads import side_by_side
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint, Shard

T = TypeVar("T")


class Replica(NamedTuple):
    """A variable, or one replica of it, and the name of its tensor in the checkpoint."""

    name: str
    declared: Shape | None
    dtype: DType
    handle: Tensor


class Successors:
    """New handles for variables whose worker has been replaced, which are theirs once they have values."""

    def __init__(self) -> None:
        self._new: list[tuple[Tensor, Tensor]] = []

    def current(self, variable: Variable, handle: Tensor) -> Tensor:
        dispatcher, device = dispatcher_of(handle), handle._spec.device
        if dispatcher.has(device) or device.name not in dispatcher.state.placer.named:
            return handle
        attrs = {"shared_name": variable.name or "", "dtype": variable.dtype, "shape": None}
        with dispatcher.state.thread.diverted(None):
            (new,) = dispatcher.execute("VarHandleOp", (), attrs, device.full_name)
        self._new += (handle._ready(), new), (handle, new)
        return new

    def adopt(self) -> None:
        """In place, since traced functions and parallel tensors hold the old ones."""
        for old, new in self._new:
            old._value = new._value  # first: with its old spec, another thread's op refuses it
            old._spec = new._spec


def physical_handles(name: str, handle: Tensor, current: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
    """The handles, on physical devices, that a variable's handle stands for."""
    handle = current(handle)
    dispatcher_of(handle).check_owns(handle, f"variable {name!r}")
    handle = handle._ready()
    device = handle._spec.device
    if isinstance(device, HostedDevice) and isinstance(device.hooks, ParallelDevice):
        for replica in device.hooks.unwrap(handle):
            yield from physical_handles(name, replica, current)
    elif device.virtual or device.composite:
        raise UnimplementedError(
            f"variable {name!r} is on {device.full_name}, which does not show how it keeps variables: "
            "use write with its numpy(), and open with its assign()"
        )
    else:
        yield handle


class LocalGroup:
    """All the devices of this process. They need no op, so storage options may be any objects."""

    lock_rank = math.inf
    """Last in the order of locking, since no other client can want these variables."""

    def __init__(self, replicas: Sequence[Replica], options: Options) -> None:
        self.names = [replica.name for replica in replicas]
        self.dispatcher = dispatcher_of(replicas[0].handle)
        self._options = options
        self._variables = [
            in_process.LocalVariable(replica.name, replica.declared, device, replica.handle._value.item())
            for replica in replicas
            if isinstance(device := replica.handle._spec.device, ArrayDevice)
        ]
        self._values: list[Any] = []

    def wait_for_earlier_ops(self) -> None:
        """An op here has finished when its step has."""

    def snapshot(self, position: LockPosition) -> None:
        self._values = in_process.snapshot(self._variables, position)

    def save(self, pending: PendingCheckpoint, number: int) -> Shard:
        named = [(v.name, v.device, value) for v, value in zip(self._variables, self._values, strict=True)]
        return in_process.save(named, pending, number, self._options)

    def load(self, source: Source) -> None:
        self._values = in_process.load(self._variables, source, self._options)

    def assign(self, position: LockPosition) -> None:
        in_process.assign(self._variables, self._values, position)


class WorkerGroup:
    """One device of a worker. Only names, shapes and checksums are sent."""

    def __init__(self, device: Device, replicas: Sequence[Replica], options: Options) -> None:
        self.names = [replica.name for replica in replicas]
        self.lock_rank = device.incarnation
        """Its rank in the order of locking. Clients may have different names for a device, but not this."""
        self.dispatcher = dispatcher_of(replicas[0].handle)
        self._device = device
        self._handles = [replica.handle for replica in replicas]
        self._dtypes = [replica.dtype for replica in replicas]
        self._declared = [(replica.name, replica.declared) for replica in replicas]
        self._options = _sendable(options)
        self._values: list[Tensor] = []

    def wait_for_earlier_ops(self) -> None:
        """The worker answers once it has run the ops that it was sent before."""
        self._device.to_host(self._device.from_host(np.zeros(0)))

    def snapshot(self, position: LockPosition) -> None:
        request = worker_ops.LockRequest(self._declared, position)
        self._values = self._run(worker_ops.SNAPSHOT, request, self._handles, dtypes=self._dtypes)

    def save(self, pending: PendingCheckpoint, number: int) -> Shard:
        request = worker_ops.SaveRequest(self._declared, pending, number, self._options)
        (report,) = self._run(worker_ops.SAVE, request, self._values)
        return worker_ops.unpacked(report.numpy(), Shard)

    def load(self, source: Source) -> None:
        request = worker_ops.LoadRequest(self._declared, source, self._options)
        self._values = self._run(worker_ops.LOAD, request, self._handles, dtypes=self._dtypes)

    def assign(self, position: LockPosition) -> None:
        self._run(
            worker_ops.ASSIGN, worker_ops.LockRequest(self._declared, position), self._handles, self._values
        )

    def _run(
        self, op: str, request: worker_ops.Request, *lists: list[Tensor], **attrs: object
    ) -> list[Tensor]:
        inputs = [self._device.from_host(worker_ops.packed(request)), *lists]
        # Not through the thread's executor, so that a failure comes from this call and leaves no error in it.
        with self.dispatcher.state.thread.diverted(None):
            return self.dispatcher.execute(op, inputs, attrs, self._device.full_name)


Group: TypeAlias = LocalGroup | WorkerGroup


def groups_of(replicas: Iterable[Replica], options: Options, worker_options: Options) -> list[Group]:
    groups: dict[Device | None, list[Replica]] = {}
    for replica in replicas:
        device = replica.handle._spec.device
        groups.setdefault(None if isinstance(device, ArrayDevice) else device, []).append(replica)
    for_workers = options if worker_options is None else worker_options
    return [
        WorkerGroup(device, group, for_workers) if device else LocalGroup(group, options)
        for device, group in groups.items()
    ]


def on_each(groups: Sequence[Group], work: Callable[[Group, int], T]) -> list[T]:
    """In parallel. The first failure, or Ctrl-C, cancels the rest, and they are waited for."""
    if len(groups) == 1:
        return [work(groups[0], 0)]
    manager = CancellationManager()

    def managed(number: int) -> T:
        with manager.scope():
            return work(groups[number], number)

    with on_cancel(manager.cancel):
        return side_by_side(managed, range(len(groups)), len(groups), manager.cancel)


def on_each_in_lock_order(groups: Sequence[Group], work: Callable[[Group, LockPosition], None]) -> None:
    """`work` must lock its group's variables with `locked_together`."""
    ordered, positions = sorted(groups, key=lambda group: group.lock_rank), lock_positions(len(groups))
    with groups[0].dispatcher.state.steps.paused():
        on_each(ordered, lambda group, number: group.wait_for_earlier_ops())
        on_each(ordered, lambda group, number: work(group, positions[number]))


def _sendable(options: Options) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise InvalidArgumentError(f"storage options must be a mapping, not a {type(options).__name__}")
    for key, value in (options or {}).items():
        try:
            msgspec.msgpack.encode(value)
        except (TypeError, ValueError, OverflowError, RecursionError):
            raise InvalidArgumentError(
                f"the storage option {key!r} cannot be sent to a worker, as it is not plain data: "
                "give the workers their own with worker_storage_options"
            ) from None
    return dict(options or {})
