"""What a client asks of a worker, and the kernels that do it there."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from reference_runtime._core.dtypes import Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._ops.definition import Call
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.sources import Source
from reference_runtime.checkpoint._saving import slots
from reference_runtime.checkpoint._saving.instants import Turn
from reference_runtime.checkpoint._saving.slots import Slot
from reference_runtime.checkpoint._writing.drafts import Draft

T = TypeVar("T")


class Job(msgspec.Struct, frozen=True):
    variables: list[tuple[str, Shape | None]]
    """Names and declared shapes, in the order of the op's handles or values."""


class Hold(Job, frozen=True):
    turn: Turn


class Save(Job, frozen=True):
    draft: Draft
    number: int
    options: dict[str, Any]


class Load(Job, frozen=True):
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


def snapshot(call: Call, request: Array, *handles: Array) -> list[Array]:
    job = unpacked(call.device.download(request), Hold)
    return slots.snapshot(_slots(call, job, handles), job.turn)


def save(call: Call, request: Array, *values: Array) -> NDArray:
    job = unpacked(call.device.download(request), Save)
    named = [(name, call.device, value) for (name, _), value in zip(job.variables, values, strict=True)]
    return packed(slots.save(named, job.draft, job.number, job.options))


def load(call: Call, request: Array, *handles: Array) -> list[Array]:
    job = unpacked(call.device.download(request), Load)
    return slots.load(_slots(call, job, handles), job.source, job.options)


def assign(call: Call, request: Array, *inputs: Array) -> None:
    job, count = unpacked(call.device.download(request), Hold), call.attrs["N"]
    slots.assign(_slots(call, job, inputs[:count]), inputs[count:], job.turn)


def _slots(call: Call, job: Job, handles: Sequence[Array]) -> list[Slot]:
    pairs = zip(job.variables, handles, strict=True)
    return [Slot(name, declared, call.device, handle.item()) for (name, declared), handle in pairs]
