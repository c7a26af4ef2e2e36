"""A function as plain data, and as bytes. It refers to ops, functions and devices by name alone."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeAlias

import msgspec
import numpy as np

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.literals import Literal

_FORMAT = 1


@dataclass(frozen=True)
class Parameter:
    """The function's argument at position `index`."""

    index: int


@dataclass(frozen=True)
class Output:
    """The output at `index`, lists flattened, of the earlier node at position `node`."""

    node: int
    index: int = 0


Source: TypeAlias = Parameter | Output


@dataclass(frozen=True)
class FunctionNode:
    """One op or function call.

    `op`, `inputs`, `attrs` and `device` are as for `Context.execute`; no device means the caller's.
    """

    op: str
    inputs: Sequence[Source | Sequence[Source]] = ()
    attrs: Mapping[str, object] = field(default_factory=dict)
    device: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.op, str) or not isinstance(self.device, str | None):
            raise InvalidArgumentError("a node's op and device must be names")
        if not isinstance(self.attrs, Mapping) or not all(isinstance(name, str) for name in self.attrs):
            raise InvalidArgumentError(f"{self.op}: attrs must be a mapping from names")
        inputs = [
            _sources(x) if isinstance(x, list | tuple) else _sources([x])[0] for x in _list(self.inputs)
        ]
        attrs = {
            name: Literal.of(value) if (self.op, name) == ("Const", "value") else _plain(value)
            for name, value in self.attrs.items()
        }
        vars(self).update(inputs=tuple(inputs), attrs=MappingProxyType(attrs), device=self.device or None)


@dataclass(frozen=True)
class FunctionDef:
    """A function as data: its `name`, its `nodes` in the order that they run, and its `outputs`.

    `parameters` has the dtype of each argument, `object` for a variable's handle. Any shape may come.
    """

    name: str
    parameters: Sequence[DType]
    nodes: Sequence[FunctionNode]
    outputs: Sequence[Source]

    def __post_init__(self) -> None:
        if not all(isinstance(node, FunctionNode) for node in _list(self.nodes)):
            raise InvalidArgumentError("a function's nodes must be FunctionNodes")
        parameters = tuple(map(dtypes.as_dtype, _list(self.parameters)))
        vars(self).update(parameters=parameters, nodes=tuple(self.nodes), outputs=_sources(self.outputs))

    def to_bytes(self) -> bytes:
        """MessagePack, the same for equal definitions."""
        nodes = [
            _Node(
                node.op,
                [
                    [_packed(x) for x in item] if isinstance(item, tuple) else _packed(item)
                    for item in node.inputs
                ],
                {name: _packed(value) for name, value in sorted(node.attrs.items())},
                node.device,
            )
            for node in self.nodes
        ]
        parameters, outputs = [dtype.name for dtype in self.parameters], [_packed(x) for x in self.outputs]
        try:
            return msgspec.msgpack.encode(_Function(_FORMAT, self.name, parameters, nodes, outputs))
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(f"{error.object[:100]!a} is not valid Unicode") from None

    @classmethod
    def from_bytes(cls, data: bytes) -> FunctionDef:
        """It runs no code from the bytes. Whatever is not a function is an `InvalidArgumentError`."""
        try:
            wire = msgspec.msgpack.decode(data, type=_Function)
            if wire.format != _FORMAT:
                raise InvalidArgumentError(f"its format is {wire.format}, and only {_FORMAT} is known")
            nodes = [
                FunctionNode(
                    node.op,
                    _unpacked(node.inputs),
                    {name: _unpacked(value) for name, value in node.attrs.items()},
                    node.device,
                )
                for node in wire.nodes
            ]
            return cls(wire.name, list(map(dtypes.as_dtype, wire.parameters)), nodes, _unpacked(wire.outputs))
        except Error as error:
            raise attributed(error, "the bytes are not a function") from None
        except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidArgumentError(f"the bytes are not a function: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionDef.from_bytes, (self.to_bytes(),)


def _list(value: Any) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise InvalidArgumentError(f"expected a list, not {reprlib.repr(value)}")
    return value


def _sources(values: Any) -> tuple[Source, ...]:
    for value in _list(values):
        fields = vars(value).values() if isinstance(value, Parameter | Output) else [None]
        if not all(type(number) is int and 0 <= number < 2**31 for number in fields):
            raise InvalidArgumentError(f"expected a Parameter or an Output, not {reprlib.repr(value)}")
    return tuple(values)


def _plain(value: object, nested: bool = False) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.dtype | type):
        return dtypes.as_dtype(value)
    if isinstance(value, list | tuple) and not nested:
        return tuple(_plain(each, nested=True) for each in value)
    if (
        value is None
        or isinstance(value, float | str)
        or (isinstance(value, int) and -(2**63) <= value < 2**63)
    ):
        return value
    raise InvalidArgumentError(f"{reprlib.repr(value)} cannot be the value of an attribute")


class _Tagged(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class _Parameter(_Tagged):
    index: int


class _Output(_Tagged):
    node: int
    index: int


class _Type(_Tagged):
    name: str


class _Array(_Tagged):
    dtype: str
    shape: list[int]
    data: bytes
    """Row-major and little-endian."""


class _Node(msgspec.Struct, array_like=True):
    op: str
    inputs: list[_Parameter | _Output | list[_Parameter | _Output]]
    attrs: dict[
        str, bool | int | float | str | _Type | _Array | list[bool | int | float | str | _Type | None] | None
    ]
    device: str | None


class _Function(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    name: str
    parameters: list[str]
    nodes: list[_Node]
    outputs: list[_Parameter | _Output]


def _little_endian(array: Any) -> Any:
    return array if np.little_endian else array.byteswap()


def _packed(value: object) -> Any:
    match value:
        case Parameter(index):
            return _Parameter(index)
        case Output(node, index):
            return _Output(node, index)
        case Literal(dtype, shape):
            return _Array(dtype.name, list(shape), _little_endian(value.array).tobytes())
        case np.dtype():
            return _Type(value.name)
        case tuple():
            return [_packed(each) for each in value]
    return value


def _unpacked(value: object) -> Any:
    match value:
        case _Parameter(index):
            return Parameter(index)
        case _Output(node, index):
            return Output(node, index)
        case _Array(dtype, shape, data):
            return Literal.of(_little_endian(np.frombuffer(data, dtypes.as_dtype(dtype)).reshape(shape)))
        case _Type(name):
            return dtypes.as_dtype(name)
        case list():
            return [_unpacked(each) for each in value]
    return value
