"""Saving and restoring a context's variables, wherever they live."""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeAlias

from reference_runtime._core.errors import (
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    detached,
)
from reference_runtime._core.variable import Variable
from reference_runtime._dispatch.dispatcher import dispatcher_of
from reference_runtime.checkpoint._reading import reader
from reference_runtime.checkpoint._reading.reader import Checkpoint
from reference_runtime.checkpoint._saving.groups import (
    Replica,
    Successors,
    groups_of,
    on_each,
    on_each_in_lock_order,
    physical_handles,
)
from reference_runtime.checkpoint._stores.storage import DEFAULT_TIMEOUT, Location, Options
from reference_runtime.checkpoint._writing import staging
from reference_runtime.checkpoint._writing.shard_files import check_name

Variables: TypeAlias = Mapping[str, Variable] | Iterable[Variable]


def save(
    url: Location,
    variables: Variables,
    storage_options: Options = None,
    *,
    worker_storage_options: Options = None,
    update_state: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> str:
    """Writes or replaces the checkpoint with the prefix `url`, as `write` does. Returns the prefix.

    The values are those of one instant, on the client and on every worker. Each worker writes its own.

    - `variables`: a mapping from names to variables of one context, or variables that have names.
    - `worker_storage_options`: what workers are sent in place of `storage_options`.
    """
    replicas = [
        replica._replace(name=_replica_name(replica.name, number))
        for copies in _replicas(variables)
        for number, replica in enumerate(copies)
    ]
    _check_names(replica.name for replica in replicas)
    groups = groups_of(replicas, storage_options, worker_storage_options)
    pending = staging.begin(url, len(groups), storage_options, update_state=update_state, timeout=timeout)
    try:
        on_each_in_lock_order(groups, lambda group, position: group.snapshot(position))
        shards = on_each(groups, lambda group, number: group.save(pending, number))
    except BaseException:
        staging.abandon(pending, storage_options)
        raise
    return staging.publish(pending, shards, storage_options)


def restore(
    url: Location,
    variables: Variables,
    storage_options: Options = None,
    *,
    worker_storage_options: Options = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> str:
    """Gives the variables their values in the checkpoint that `open` finds at `url`. Returns its prefix.

    Workers read their own tensors. No variable changes until every value has been read and checked, and then
    all change at one instant. A variable whose worker was replaced is made again on the new one.
    """
    successors = Successors()
    wanted = _replicas(variables, successors)
    with reader.open(url, storage_options, timeout=timeout) as checkpoint:
        replicas = [replica for copies in wanted for replica in _with_stored_names(copies, checkpoint)]
        groups = groups_of(replicas, storage_options, worker_storage_options)
        sources = [checkpoint._source(group.names) for group in groups]
        try:
            on_each(groups, lambda group, number: group.load(sources[number]))
        except (DataLossError, NotFoundError):
            checkpoint._check_not_replaced()
            raise
    try:
        on_each_in_lock_order(groups, lambda group, position: group.assign(position))
    except Error as error:
        if len(groups) == 1:
            raise
        raise detached(error, ". Variables on other devices may have changed: restore again") from None
    successors.adopt()
    return checkpoint.prefix


def _replicas(variables: Variables, successors: Successors | None = None) -> list[list[Replica]]:
    """The replicas of each variable, once the ops that this thread has queued are done."""
    named = _named(variables)
    dispatchers = {dispatcher_of(variable.handle) for _, variable in named}
    if len(dispatchers) > 1:
        raise InvalidArgumentError("the variables belong to more than one context")
    (dispatcher,) = dispatchers
    dispatcher.state.check_open()
    if dispatcher.tracing:
        raise FailedPreconditionError("a traced function cannot save or restore a checkpoint")
    if dispatcher.state.steps.in_step:
        raise FailedPreconditionError(
            "cannot save or restore in the middle of a function call or an op: in a signal handler, set a "
            "flag, and save between two steps"
        )
    dispatcher.state.thread.executor.wait()
    replicas = []
    for name, variable in named:
        # No dimensions is also what a handle has that was given no shape.
        declared = tuple(-1 if size is None else int(size) for size in variable._declared_shape) or None
        current = partial(successors.current, variable) if successors else lambda handle: handle
        handles = physical_handles(name, variable.handle, current)
        replicas.append([Replica(name, declared, variable.dtype, handle) for handle in handles])
    return replicas


def _named(variables: Variables) -> list[tuple[str, Variable]]:
    if isinstance(variables, Variable):
        variables = [variables]
    if isinstance(variables, str | bytes) or not isinstance(variables, Iterable):
        raise InvalidArgumentError(f"expected variables, not a {type(variables).__name__}")
    is_mapping = isinstance(variables, Mapping)
    named = []
    for key, variable in variables.items() if isinstance(variables, Mapping) else enumerate(variables):
        where = repr(key) if is_mapping else f"item {key}"
        if not isinstance(variable, Variable):
            raise InvalidArgumentError(
                f"{where} is a {type(variable).__name__}, not a variable: arrays go to rr.checkpoint.write"
            )
        if not is_mapping and variable.name is None:
            raise InvalidArgumentError(f"{where} has no name: give a mapping from names to variables")
        named.append((key if is_mapping else variable.name, variable))
    if not named:
        raise InvalidArgumentError("no variables were given")
    _check_names(name for name, _ in named)
    return named  # type: ignore[return-value]


def _check_names(names: Iterable[object]) -> None:
    seen: set[str] = set()
    for name in names:
        seen.add(check_name(name, seen))


def _replica_name(name: str, number: int) -> str:
    return f"{name}/.REPLICA/{number}" if number else name


def _with_stored_names(copies: list[Replica], checkpoint: Checkpoint) -> list[Replica]:
    """One value goes to every replica, and a variable without replicas takes the first."""
    name = copies[0].name
    stored = next(count for count in itertools.count(1) if _replica_name(name, count) not in checkpoint)
    if 1 in (stored, len(copies)):
        return copies
    if stored != len(copies):
        raise InvalidArgumentError(
            f"cannot restore variable {name!r}: "
            f"it has {len(copies)} replicas, and the checkpoint has {stored}"
        )
    return [replica._replace(name=_replica_name(name, number)) for number, replica in enumerate(copies)]
