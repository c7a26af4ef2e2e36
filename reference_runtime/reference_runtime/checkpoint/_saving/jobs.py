"""The requests that a client sends to a worker as a tensor of bytes, and the kernels that serve them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from reference_runtime._base.errors import InvalidArgumentError
from reference_runtime._ops.definition import Call
from reference_runtime._values.dtypes import Array, Shape
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.data import Source
from reference_runtime.checkpoint._saving import in_process
from reference_runtime.checkpoint._saving.in_process import LocalVariable
from reference_runtime.checkpoint._saving.joint_lock import LockPosition
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint

T = TypeVar("T")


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


def snapshot(call: Call, encoded: Array, *handles: Array) -> list[Array]:
    request = unpacked(call.device.download(encoded), LockRequest)
    return in_process.snapshot(_local_variables(call, request, handles), request.position)


def save(call: Call, encoded: Array, *values: Array) -> NDArray:
    request = unpacked(call.device.download(encoded), SaveRequest)
    named = [(name, call.device, value) for (name, _), value in zip(request.variables, values, strict=True)]
    return packed(in_process.save(named, request.pending, request.number, request.options))


def load(call: Call, encoded: Array, *handles: Array) -> list[Array]:
    request = unpacked(call.device.download(encoded), LoadRequest)
    return in_process.load(_local_variables(call, request, handles), request.source, request.options)


def assign(call: Call, encoded: Array, *inputs: Array) -> None:
    request, count = unpacked(call.device.download(encoded), LockRequest), call.attrs["N"]
    in_process.assign(_local_variables(call, request, inputs[:count]), inputs[count:], request.position)


def _local_variables(call: Call, request: Request, handles: Sequence[Array]) -> list[LocalVariable]:
    pairs = zip(request.variables, handles, strict=True)
    return [LocalVariable(name, declared, call.device, handle.item()) for (name, declared), handle in pairs]
