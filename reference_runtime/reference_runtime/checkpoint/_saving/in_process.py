"""Saving and restoring the variables of one process, be it the client or a worker.

A variable's array is never written to, so a snapshot copies nothing, and no lock is held during I/O.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from reference_runtime._core.cancellation import is_cancelled
from reference_runtime._core.dtypes import Array, Shape
from reference_runtime._core.errors import (
    CancelledError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    attributed,
)
from reference_runtime._ops.definition import KernelDevice
from reference_runtime._resources.variables import Handle
from reference_runtime.checkpoint._format import datatypes
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.data import Source, read_source
from reference_runtime.checkpoint._saving.joint_lock import LockPosition, locked_together
from reference_runtime.checkpoint._stores.storage import Options
from reference_runtime.checkpoint._writing import staging
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint, Shard, write_shards


class LocalVariable(NamedTuple):
    """A variable, and the name of its tensor in the checkpoint."""

    name: str
    declared: Shape | None
    """What must fit it while it has no value. -1 is any size."""
    device: KernelDevice
    handle: Handle


def snapshot(variables: Sequence[LocalVariable], position: LockPosition) -> list[Array]:
    with locked_together(position, variables[0].device, _locked(variables)):
        values = [variable.handle.cell.value for variable in variables]
    for variable, value in zip(variables, values, strict=True):
        if value is None:
            raise FailedPreconditionError(
                f"cannot save variable {variable.name!r}: it was never assigned, or was destroyed"
            )
        if value.dtype != variable.handle.dtype:
            raise InvalidArgumentError(
                f"cannot save variable {variable.name!r}: it is {value.dtype}, not {variable.handle.dtype}"
            )
    return values


def save(
    values: Iterable[tuple[str, KernelDevice, Array]],
    pending: PendingCheckpoint,
    number: int,
    options: Options,
) -> Shard:
    def on_host() -> Iterator[tuple[str, NDArray]]:
        for name, device, value in values:
            _check_not_cancelled()
            yield name, device.download(value)

    (shard,) = write_shards(pending, [number], on_host(), options)
    if is_cancelled():  # The client may have given up, and removed its files, before the file appeared.
        staging.abandon(pending, options)
        _check_not_cancelled()
    return shard


def load(variables: Sequence[LocalVariable], source: Source, options: Options) -> list[Array]:
    """The checked values, each on its variable's device. No variable changes."""
    for variable in variables:
        entry = source.entries[variable.name]
        _check_fit(variable, datatypes.name_of(entry.dtype).removeprefix("q"), entry.shape)
    values, arrays = [], read_source(source, [variable.name for variable in variables], options)
    for variable, array in zip(variables, arrays, strict=True):
        _check_not_cancelled()
        try:
            values.append(variable.device.from_host(array)._value if variable.device.own_memory else array)
        except Error as error:
            raise attributed(error, f"cannot restore variable {variable.name!r}") from None
    return values


def assign(variables: Sequence[LocalVariable], values: Sequence[Array], position: LockPosition) -> None:
    """All of them in one step, or none. A mismatch in any group stops them all."""

    @contextmanager
    def locked_and_checked() -> Iterator[None]:
        with _locked(variables):
            try:
                for variable, value in zip(variables, values, strict=True):
                    _check_fit(variable, value.dtype.name, value.shape)  # It may have changed since `load`.
                    variable.handle.cell.restoring = True
                yield
            finally:
                for variable in variables:
                    variable.handle.cell.restoring = False

    with locked_together(position, variables[0].device, locked_and_checked()):
        for variable, value in zip(variables, values, strict=True):
            variable.device.variables.store(variable.handle.cell, value)


def _locked(variables: Sequence[LocalVariable]) -> AbstractContextManager[None]:
    # The order of locks is the same for all the stores of a process, so any of them can take them all.
    return variables[0].device.variables.locked(*(variable.handle.cell for variable in variables))


def _check_fit(variable: LocalVariable, dtype: str, shape: Shape) -> None:
    value = variable.handle.cell.value
    own_dtype = variable.handle.dtype if value is None else value.dtype
    wanted = variable.declared if value is None else value.shape
    if dtype != own_dtype.name:
        problem = f"it is {own_dtype.name}, and the checkpoint has {dtype}"
    elif wanted is not None and not _fits(shape, wanted):
        problem = f"it has shape {wanted}, and the checkpoint has {shape}"
    else:
        return
    raise InvalidArgumentError(f"cannot restore variable {variable.name!r}: {problem}")


def _fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(w in (-1, size) for size, w in zip(shape, wanted, strict=True))


def _check_not_cancelled() -> None:
    if is_cancelled():
        raise CancelledError("the work on the checkpoint was cancelled")
