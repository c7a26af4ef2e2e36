"""Who holds the variables to save or restore: this process, and each device of a worker."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from reference_runtime._core.cancellation import CancellationManager, on_cancel
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError, UnimplementedError
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._core.threads import side_by_side
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._devices.custom import HostedDevice
from reference_runtime._devices.parallel import ParallelDevice
from reference_runtime._ops import checkpoints as ops
from reference_runtime.checkpoint._reading.sources import Source
from reference_runtime.checkpoint._saving import jobs, slots
from reference_runtime.checkpoint._saving.instants import Turn, turns
from reference_runtime.checkpoint._stores.storage import Options
from reference_runtime.checkpoint._writing.drafts import Draft, Shard

T = TypeVar("T")


class Part(NamedTuple):
    """A variable, or one replica of it, and the name of its tensor in the checkpoint."""

    name: str
    declared: Shape | None
    dtype: DType
    handle: Tensor


def replicas(name: str, handle: Tensor) -> Iterator[Tensor]:
    """The handles, on physical devices, that a variable's handle stands for."""
    handle._spec.device.dispatcher.check_owns(handle, f"variable {name!r}")
    handle = handle._ready()
    device = handle._spec.device
    if isinstance(device, HostedDevice) and isinstance(device.hooks, ParallelDevice):
        for part in device.hooks.unwrap(handle):
            yield from replicas(name, part)
    elif device.virtual or device.composite:
        raise UnimplementedError(
            f"variable {name!r} is on {device.full_name}, which does not show how it keeps variables: "
            "use write with its numpy(), and open with its assign()"
        )
    else:
        yield handle


class Here:
    """All the devices of this process. They need no op, so storage options may be any objects."""

    rank = math.inf
    """Last in the order of locking, since no other client can want these variables."""

    def __init__(self, parts: Sequence[Part], options: Options) -> None:
        self.names = [part.name for part in parts]
        self.dispatcher = parts[0].handle._spec.device.dispatcher
        self._options = options
        self._slots = [
            slots.Slot(part.name, part.declared, device, part.handle._value.item())
            for part in parts
            if isinstance(device := part.handle._spec.device, ArrayDevice)
        ]
        self._values: list[Any] = []

    def catch_up(self) -> None:
        """An op here has finished when its step has."""

    def snapshot(self, turn: Turn) -> None:
        self._values = slots.snapshot(self._slots, turn)

    def save(self, draft: Draft, number: int) -> Shard:
        pairs = zip(self._slots, self._values, strict=True)
        return slots.save([(s.name, s.device, value) for s, value in pairs], draft, number, self._options)

    def load(self, source: Source) -> None:
        self._values = slots.load(self._slots, source, self._options)

    def assign(self, turn: Turn) -> None:
        slots.assign(self._slots, self._values, turn)


class OnWorker:
    """One device of a worker. Only names, shapes and checksums travel."""

    def __init__(self, device: Device, parts: Sequence[Part], options: Options) -> None:
        self.names = [part.name for part in parts]
        self.rank = device.incarnation
        """Its place in the order of locking. Clients may have different names for a device, but not this."""
        self.dispatcher = device.dispatcher
        self._device = device
        self._handles = [part.handle for part in parts]
        self._dtypes = [part.dtype for part in parts]
        self._variables = [(part.name, part.declared) for part in parts]
        self._options = _plain(options)
        self._values: list[Tensor] = []

    def catch_up(self) -> None:
        """The worker answers once it has run the ops that it was sent before."""
        self._device.to_host(self._device.from_host(np.zeros(0)))

    def snapshot(self, turn: Turn) -> None:
        job = jobs.Hold(self._variables, turn)
        self._values = self._run(ops.SNAPSHOT, job, self._handles, dtypes=self._dtypes)

    def save(self, draft: Draft, number: int) -> Shard:
        (report,) = self._run(
            ops.SAVE, jobs.Save(self._variables, draft, number, self._options), self._values
        )
        return jobs.unpacked(report.numpy(), Shard)

    def load(self, source: Source) -> None:
        job = jobs.Load(self._variables, source, self._options)
        self._values = self._run(ops.LOAD, job, self._handles, dtypes=self._dtypes)

    def assign(self, turn: Turn) -> None:
        self._run(ops.ASSIGN, jobs.Hold(self._variables, turn), self._handles, self._values)

    def _run(self, op: str, job: jobs.Job, *lists: list[Tensor], **attrs: object) -> list[Tensor]:
        inputs = [self._device.from_host(jobs.packed(job)), *lists]
        # Past the thread's executor, so that a failure comes from this call and poisons nothing.
        with self.dispatcher.state.thread.diverted(None):
            return self.dispatcher.execute(op, inputs, attrs, self._device.full_name)


Holder: TypeAlias = Here | OnWorker


def holders_of(parts: Iterable[Part], options: Options, worker_options: Options) -> list[Holder]:
    groups: dict[Device | None, list[Part]] = {}
    for part in parts:
        device = part.handle._spec.device
        groups.setdefault(None if isinstance(device, ArrayDevice) else device, []).append(part)
    theirs = options if worker_options is None else worker_options
    return [OnWorker(at, group, theirs) if at else Here(group, options) for at, group in groups.items()]


def on_each(holders: Sequence[Holder], work: Callable[[Holder, int], T]) -> list[T]:
    """Side by side. The first failure, or Ctrl-C, cancels the rest, and they are waited for."""
    if len(holders) == 1:
        return [work(holders[0], 0)]
    manager = CancellationManager()

    def managed(number: int) -> T:
        with manager.scope():
            return work(holders[number], number)

    with on_cancel(manager.cancel):
        return side_by_side(managed, range(len(holders)), len(holders), manager.cancel)


def at_one_instant(holders: Sequence[Holder], work: Callable[[Holder, Turn], None]) -> None:
    """`work` is to hold the locks of each holder's variables, with `all_holding`."""
    ordered, places = sorted(holders, key=lambda holder: holder.rank), turns(len(holders))
    with holders[0].dispatcher.state.steps.paused():
        on_each(ordered, lambda holder, number: holder.catch_up())
        on_each(ordered, lambda holder, number: work(holder, places[number]))


def _plain(options: Options) -> dict[str, Any]:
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
