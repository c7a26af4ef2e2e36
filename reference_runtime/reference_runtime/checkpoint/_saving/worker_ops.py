"""The ops by which a worker saves and restores its own variables. They are not for users to call.

A request comes as a tensor of bytes, not as attributes: it may hold credentials, and attributes are kept in
caches and quoted in errors.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from reference_runtime._core.dtypes import RESOURCE, VALUES, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import length, type_in, types_in
from reference_runtime._ops.definition import Call, define
from reference_runtime.checkpoint._format import naming
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.data import Source
from reference_runtime.checkpoint._saving import in_process
from reference_runtime.checkpoint._saving.in_process import LocalVariable
from reference_runtime.checkpoint._saving.joint_lock import LockPosition
from reference_runtime.checkpoint._saving.places import check_allowed
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint

T = TypeVar("T")

SNAPSHOT, SAVE, LOAD, ASSIGN = "_SnapshotValues", "_SaveShard", "_LoadValues", "_AssignValues"


class Request(msgspec.Struct, frozen=True):
    variables: list[tuple[str, Shape | None]]
    """Names and declared shapes, in the order of the op's handles or values."""


class LockRequest(Request, frozen=True):
    position: LockPosition


class SaveRequest(Request, frozen=True):
    pending: PendingCheckpoint
    number: int
    options: dict[str, Any]


class LoadRequest(Request, frozen=True):
    source: Source
    options: dict[str, Any]


def packed(message: object) -> NDArray:
    try:
        return np.frombuffer(msgspec.msgpack.encode(message), np.uint8)
    except UnicodeEncodeError:
        raise InvalidArgumentError("a name, path or option for a worker must have a UTF-8 form") from None


def unpacked(array: NDArray, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(array.tobytes(), type=kind)
    except msgspec.DecodeError:  # Its message could quote an option.
        raise InvalidArgumentError("the op is only for rr.checkpoint.save and restore to use") from None


def _snapshot(call: Call, encoded: Array, *handles: Array) -> list[Array]:
    request = unpacked(call.device.download(encoded), LockRequest)
    return in_process.snapshot(_local_variables(call, request, handles), request.position)


def _save(call: Call, encoded: Array, *values: Array) -> NDArray:
    request = unpacked(call.device.download(encoded), SaveRequest)
    pending = request.pending
    _check_place(call, pending.url, [pending.stage, pending.shard_file(request.number)], request.options)
    named = [(name, call.device, value) for (name, _), value in zip(request.variables, values, strict=True)]
    return packed(in_process.save(named, pending, request.number, request.options))


def _load(call: Call, encoded: Array, *handles: Array) -> list[Array]:
    request = unpacked(call.device.download(encoded), LoadRequest)
    source = request.source
    shards = {part.shard for entry in source.entries.values() for part in entry.stored()}
    files = [naming.data_file(source.prefix, shard, source.header.shards) for shard in shards]
    _check_place(call, source.url, files, request.options)
    return in_process.load(_local_variables(call, request, handles), source, request.options)


def _assign(call: Call, encoded: Array, *inputs: Array) -> None:
    request, count = unpacked(call.device.download(encoded), LockRequest), call.attrs["N"]
    in_process.assign(_local_variables(call, request, inputs[:count]), inputs[count:], request.position)


def _check_place(call: Call, url: str, files: list[str], options: dict[str, Any]) -> None:
    assert isinstance(call.device, ArrayDevice)
    check_allowed(call.device.state.checkpoint_places, url, files, options)


def _local_variables(call: Call, request: Request, handles: Sequence[Array]) -> list[LocalVariable]:
    pairs = zip(request.variables, handles, strict=True)
    return [LocalVariable(name, declared, call.device, handle.item()) for (name, declared), handle in pairs]


def _unknown_shapes(attrs: Attrs, *inputs: object) -> list[None]:
    return [None] * len(attrs["dtypes"])


_BYTES = np.dtype("uint8")
_REQUEST, _VARIABLES = Arg("request", _BYTES), Arg("variables", count="N")
_VALUES = Arg("values", "dtypes", mixed=True)
_TYPES = {"dtypes": types_in(VALUES)}
_ATTRS = {"N": length(1), "T": type_in(frozenset({RESOURCE})), **_TYPES}

_define = partial(define, waits=True)
_define(SNAPSHOT, [_REQUEST, _VARIABLES], [_VALUES], _ATTRS, _unknown_shapes, _snapshot)
_define(SAVE, [_REQUEST, _VALUES], [Arg("shard", _BYTES)], _TYPES, lambda *known: None, _save)
_define(LOAD, [_REQUEST, _VARIABLES], [_VALUES], _ATTRS, _unknown_shapes, _load)
_define(ASSIGN, [_REQUEST, _VARIABLES, _VALUES], [], _ATTRS, shapes.no_outputs, _assign)
