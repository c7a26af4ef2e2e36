"""Ops that wait for each other: Send and Recv, and the collectives. Values travel through host memory."""

import functools
import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from reference_runtime._core.cancellation import is_cancelled
from reference_runtime._core.dtypes import COMPLEX, FLOAT32, HALVES, INEXACT, INTEGERS, NUMBERS, Array, Shape
from reference_runtime._core.errors import CancelledError, InvalidArgumentError
from reference_runtime._core.names import full_name
from reference_runtime._core.nodes import Arg, Attr, Attrs
from reference_runtime._core.options import seconds
from reference_runtime._ops import attributes, shapes
from reference_runtime._ops.attributes import ANY_TYPE, SHAPE, choice, flag, integer, real, type_in
from reference_runtime._ops.definition import Call, define
from reference_runtime._ops.elementwise import divide
from reference_runtime._ops.overflow import merge_all
from reference_runtime._resources.collectives import Contribution, Group
from reference_runtime._resources.rendezvous import Key


def _check_not_cancelled() -> None:
    if is_cancelled():
        raise CancelledError("cancelled before it started")


def key_of(attrs: Attrs) -> Key:
    return Key(
        attrs["send_device"], attrs["send_device_incarnation"], attrs["recv_device"], attrs["tensor_name"]
    )


def _send(call: Call, x: Array) -> None:
    call.device.state.rendezvous.send(key_of(call.attrs), call.device.download(x))


def _receive(call: Call) -> Array:
    _check_not_cancelled()
    state, attrs = call.device.state, call.attrs
    return state.rendezvous.receive(key_of(attrs), attrs["tensor_type"], state.timeout, call.xp.asarray)


_DEVICE = Attr(lambda name: str(full_name(name)))
_CHANNEL = {
    "tensor_name": attributes.REQUIRED_STRING,
    "send_device": _DEVICE,
    "send_device_incarnation": integer(),
    "recv_device": _DEVICE,
    "client_terminated": flag(),
}
define("Send", [Arg("tensor")], [], {"T": ANY_TYPE, **_CHANNEL}, shapes.no_outputs, _send)
define(
    "Recv",
    [],
    [Arg("tensor", "tensor_type")],
    {"tensor_type": ANY_TYPE, **_CHANNEL},
    lambda attrs: None,
    _receive,
    waits=True,
)


def _joined(call: Call, description: str, x: Array) -> AbstractContextManager[Group]:
    attrs, device = call.attrs, call.device
    if attrs["group_size"] < 1:
        raise InvalidArgumentError(f"group_size must be at least 1, not {attrs['group_size']}")
    timeout = seconds("timeout_seconds", attrs["timeout_seconds"] or device.state.timeout)
    deadline = time.monotonic() + timeout if attrs["timeout_seconds"] else math.inf
    _check_not_cancelled()
    value = None if x is None else device.download(x)
    mine = Contribution(device.name, attrs["group_size"], description, value, gives=x is not None)
    return device.state.collectives.joined(
        (attrs["group_key"], attrs["instance_key"]), mine, timeout, deadline
    )


_MERGES = {"Add": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}


def _reduce(call: Call, x: Array) -> Array:
    merge, final = call.attrs["merge_op"], call.attrs["final_op"]
    if x.dtype in COMPLEX and merge in ("Min", "Max"):
        raise InvalidArgumentError(f"{x.dtype} has no order, so merge_op cannot be {merge}")
    with _joined(call, f"a reduction ({merge}, {final}) of {x.dtype} {x.shape}", x) as group:
        merged = group.merged(lambda parts: call.device.download(_merge(call, parts)), x.dtype, x.shape)
    return call.xp.asarray(merged)


def _merge(call: Call, parts: Sequence[Array]) -> Array:
    xp, merge, final, dtype = call.xp, call.attrs["merge_op"], call.attrs["final_op"], parts[0].dtype
    working = FLOAT32 if dtype in HALVES else dtype
    values = (xp.asarray(part).astype(working, copy=False) for part in parts)
    if working in INEXACT and merge in ("Add", "Mul"):
        merged = merge_all(xp, list(values), merge, len(parts) if final == "Div" else 1)
        return merged.astype(dtype, copy=False)
    total = functools.reduce(getattr(xp, _MERGES[merge]), values)
    if final == "Div" and dtype in INTEGERS:
        total = total.astype("uint64" if dtype.kind == "u" else "int64")  # the size may not fit the dtype
    if final == "Div":
        total = divide(call, total, xp.asarray(len(parts), total.dtype))
    return total.astype(dtype, copy=False)


def _gathered_shape(attrs: Attrs, shape: Shape) -> Shape:
    if not shape:
        raise InvalidArgumentError("the input must have rank 1 or more, but is a scalar")
    return (shape[0] * max(attrs["group_size"], 0), *shape[1:])


def _gather(call: Call, x: Array) -> Array:
    with _joined(call, f"a gather of {x.dtype} {x.shape}", x) as group:
        if len({member.device for member in group.members}) < len(group.members):
            raise InvalidArgumentError("two members are on one device, so their parts have no order")
        values = group.values(x.shape)
    return call.xp.concatenate([call.xp.asarray(value) for value in values])


def _broadcast_shape(attrs: Attrs, *sent: Shape) -> Shape:
    shape: Shape | None = attrs["shape"]
    if shape is None or -1 in shape:
        raise InvalidArgumentError(f"attribute 'shape' must be fully known, not {shape}")
    if sent and sent[0] != shape:
        raise InvalidArgumentError(f"attribute 'shape' is {shape}, but the input has shape {sent[0]}")
    return shape


def _broadcast(call: Call, x: Array = None) -> Array:
    with _joined(call, f"a broadcast of {call.attrs['T']} {call.shape}", x) as group:
        if (senders := sum(member.gives for member in group.members)) != 1:
            raise InvalidArgumentError(f"a broadcast needs one sender, but has {senders}")
        sent = group.merged(lambda parts: parts[0], call.attrs["T"], call.shape)
    return call.xp.asarray(sent)


# The hint, the offsets and wait_for tune TensorFlow's algorithms, and change no result.
_GROUP = {
    "T": ANY_TYPE,
    **dict.fromkeys(["group_size", "group_key", "instance_key"], integer()),
    "timeout_seconds": real(0.0),
    "communication_hint": attributes.STRING,
}
_INPUT, _DATA = [Arg("input")], [Arg("data")]
define(
    "CollectiveReduce",
    _INPUT,
    _DATA,
    {
        **_GROUP,
        "T": type_in(NUMBERS),
        "merge_op": choice(*_MERGES),
        "final_op": choice("Id", "Div"),
        **dict.fromkeys(["subdiv_offsets", "wait_for"], attributes.INTEGERS),
    },
    shapes.unchanged,
    _reduce,
    waits=True,
)
define(
    "CollectiveGather",
    _INPUT,
    _DATA,
    {**_GROUP, "shape": replace(SHAPE, default=None)},
    _gathered_shape,
    _gather,
    waits=True,
)
_BROADCAST = {**_GROUP, "shape": SHAPE}
define("CollectiveBcastSend", _INPUT, _DATA, _BROADCAST, _broadcast_shape, _broadcast, waits=True)
define("CollectiveBcastRecv", [], _DATA, _BROADCAST, _broadcast_shape, _broadcast, waits=True)
