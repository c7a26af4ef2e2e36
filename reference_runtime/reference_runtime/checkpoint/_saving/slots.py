"""Saving and restoring the variables of one process, be it the client or a worker.

A variable's array is never written to, so a snapshot copies nothing, and no lock is held during I/O.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from reference_runtime._base.errors import (
    CancelledError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    attributed,
)
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._execution.cancellation import is_cancelled
from reference_runtime._state.resources import Handle
from reference_runtime._values.dtypes import Array, Shape
from reference_runtime.checkpoint._format import datatypes
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.sources import Source, read_source
from reference_runtime.checkpoint._saving.instants import Turn, all_holding
from reference_runtime.checkpoint._stores.storage import Options
from reference_runtime.checkpoint._writing import staging
from reference_runtime.checkpoint._writing.drafts import Draft, Shard, write_shards


class Slot(NamedTuple):
    """A variable, and the name of its tensor in the checkpoint."""

    name: str
    declared: Shape | None
    """What must fit it while it has no value. -1 is any size."""
    device: ArrayDevice
    handle: Handle


def snapshot(slots: Sequence[Slot], turn: Turn) -> list[Array]:
    with all_holding(turn, slots[0].device, _locked(slots)):
        values = [slot.handle.cell.value for slot in slots]
    for slot, value in zip(slots, values, strict=True):
        if value is None:
            raise FailedPreconditionError(
                f"cannot save variable {slot.name!r}: it was never assigned, or was destroyed"
            )
        if value.dtype != slot.handle.dtype:
            raise InvalidArgumentError(
                f"cannot save variable {slot.name!r}: it is {value.dtype}, not {slot.handle.dtype}"
            )
    return values


def save(
    values: Iterable[tuple[str, ArrayDevice, Array]], draft: Draft, number: int, options: Options
) -> Shard:
    def on_host() -> Iterator[tuple[str, NDArray]]:
        for name, device, value in values:
            _check_not_cancelled()
            yield name, device.download(value)

    (shard,) = write_shards(draft, [number], on_host(), options)
    if is_cancelled():  # The client may have given up, and tidied up, before the file appeared.
        staging.abandon(draft, options)
        _check_not_cancelled()
    return shard


def load(slots: Sequence[Slot], source: Source, options: Options) -> list[Array]:
    """The checked values, each on its variable's device. No variable changes."""
    for slot in slots:
        entry = source.entries[slot.name]
        _check_fit(slot, datatypes.name_of(entry.dtype).removeprefix("q"), entry.shape)
    values = []
    for slot, array in zip(slots, read_source(source, [slot.name for slot in slots], options), strict=True):
        _check_not_cancelled()
        try:
            values.append(slot.device.from_host(array)._value if slot.device.own_memory else array)
        except Error as error:
            raise attributed(error, f"cannot restore variable {slot.name!r}") from None
    return values


def assign(slots: Sequence[Slot], values: Sequence[Array], turn: Turn) -> None:
    """All of them in one step, or none. A misfit on any holder stops them all."""

    @contextmanager
    def prepared() -> Iterator[None]:
        with _locked(slots):
            try:
                for slot, value in zip(slots, values, strict=True):
                    _check_fit(slot, value.dtype.name, value.shape)  # It may have changed since `load`.
                    slot.handle.cell.restoring = True
                yield
            finally:
                for slot in slots:
                    slot.handle.cell.restoring = False

    with all_holding(turn, slots[0].device, prepared()):
        for slot, value in zip(slots, values, strict=True):
            slot.device.variables.store(slot.handle.cell, value)


def _locked(slots: Sequence[Slot]) -> AbstractContextManager[None]:
    # The order of locks is the same for all the stores of a process, so any of them can take them all.
    return slots[0].device.variables.locked(*(slot.handle.cell for slot in slots))


def _check_fit(slot: Slot, dtype: str, shape: Shape) -> None:
    value = slot.handle.cell.value
    held, wanted = (slot.handle.dtype, slot.declared) if value is None else (value.dtype, value.shape)
    if dtype != held.name:
        problem = f"it is {held.name}, and the checkpoint has {dtype}"
    elif wanted is not None and not _fits(shape, wanted):
        problem = f"it has shape {wanted}, and the checkpoint has {shape}"
    else:
        return
    raise InvalidArgumentError(f"cannot restore variable {slot.name!r}: {problem}")


def _fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(w in (-1, size) for size, w in zip(shape, wanted, strict=True))


def _check_not_cancelled() -> None:
    if is_cancelled():
        raise CancelledError("the work on the checkpoint was cancelled")
