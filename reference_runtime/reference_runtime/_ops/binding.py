"""Validation: an op's attributes and input dtypes, checked against its definition. No data is needed."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import Error, InvalidArgumentError, NotFoundError, attributed
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import REQUIRED, Arg, Attrs, Node, OpDef
from reference_runtime._ops.attributes import FUNCTION


class Binding:
    """Collects attributes and input dtypes. The first value of an attribute wins, given or inferred."""

    def __init__(self, op: OpDef) -> None:
        self.op = op
        self.attrs: dict[str, Any] = {}
        self.drop_inputs()

    def drop_inputs(self) -> None:
        self._dtypes: list[DType] = []
        self._position = 0
        # Once a list's members come one at a time, nothing tells where the next argument starts.
        self._inferring = True

    def set_attr(self, name: str, value: object) -> None:
        if not isinstance(name, str) or name not in self.op.attrs:
            known = ", ".join(self.op.attrs) or "none"
            raise InvalidArgumentError(f"there is no attribute {reprlib.repr(name)}; the op has {known}")
        try:
            self.attrs.setdefault(name, self.op.attrs[name].convert(value))
        except Error as error:
            raise attributed(error, f"attribute {name!r}") from None

    def add_input(self, dtype: DType) -> None:
        arg = self._next_argument()
        if arg and arg.is_list:
            self._inferring = False
        elif arg and isinstance(arg.type, str):
            self.attrs.setdefault(arg.type, dtype)
        self._dtypes.append(dtype)
        self._position += 1

    def add_input_list(self, members: Sequence[DType]) -> None:
        arg = self._next_argument()
        if arg is None or not arg.is_list:
            raise InvalidArgumentError(
                f"it takes {self.op.describe_inputs()}, but got a list as argument #{self._position}"
            )
        assert isinstance(arg.type, str)
        if arg.count:
            self.attrs.setdefault(arg.count, len(members))
        if arg.mixed or members:
            self.attrs.setdefault(arg.type, tuple(members) if arg.mixed else members[0])
        self._dtypes += members
        self._position += 1

    def length(self, name: str, among: Sequence[Arg]) -> int:
        arg = next((arg for arg in among if arg.name == name), None)
        if arg is None:
            known = ", ".join(arg.name for arg in among) or "none"
            raise InvalidArgumentError(f"there is no such argument as {reprlib.repr(name)}; it has {known}")
        if not arg.is_list:
            return 1
        attr = arg.count or str(arg.type)
        if attr not in self.attrs:
            raise NotFoundError(f"the length of {name!r} depends on attribute {attr!r}, which has no value")
        return len(self.attrs[attr]) if arg.mixed else int(self.attrs[attr])

    def finish(self, device: str = "") -> Node:
        op = self.op
        if (last := self._next_argument()) and op.may_be_empty(last):
            self.add_input_list([])
        if self._inferring and self._position != len(op.inputs):
            raise InvalidArgumentError(f"it takes {op.describe_inputs()}, but got {self._position}")
        attrs = {name: self.attrs.get(name, attr.default) for name, attr in op.attrs.items()}
        for name, value in attrs.items():
            if value is not REQUIRED:
                op.attrs[name].check(name, value)
        if missing := [name for name, value in attrs.items() if value is REQUIRED]:
            hint = "" if self._inferring else f"; to have it inferred, give {op.describe_inputs()}"
            raise InvalidArgumentError(f"attribute {missing[0]!r} has no value{hint}")

        inputs = _expand(op.inputs, attrs)
        if len(inputs) != len(self._dtypes):
            raise InvalidArgumentError(f"it takes {len(inputs)} input tensors, but got {len(self._dtypes)}")
        for index, ((arg, wanted), dtype) in enumerate(zip(inputs, self._dtypes, strict=True)):
            if dtype != wanted:
                raise InvalidArgumentError(
                    f"input #{index} ({arg.name}) must be {dtypes.name(wanted)}, but is {dtypes.name(dtype)}"
                )
        output_dtypes = [dtype for _, dtype in _expand(op.outputs, attrs)]
        return Node(op, attrs, [arg for arg, _ in inputs], output_dtypes, device)

    def _next_argument(self) -> Arg | None:
        inputs = self.op.inputs
        return inputs[self._position] if self._inferring and self._position < len(inputs) else None


def validate(
    op: OpDef,
    inputs: Sequence[DType | list[DType]],
    attrs: Mapping[str, object],
    device: str | None,
    find: Callable[[str], OpDef] | None = None,
) -> Node:
    """`find` gives the functions that attributes name."""
    binding = Binding(op)
    for name, value in attrs.items():
        binding.set_attr(name, value)
    for item in inputs:
        if isinstance(item, list):
            binding.add_input_list(item)
        else:
            binding.add_input(item)
    device = "" if device is None else device
    DeviceName.parse(device)
    node = binding.finish(device)
    if op.link is None:
        return node
    assert find is not None
    callees = [find(node.attrs[name]) for name, attr in op.attrs.items() if attr is FUNCTION]
    for callee in callees:
        if callee.body is None:
            raise InvalidArgumentError(f"{callee.name!r} is an op, not a function")
    return op.link(node, *callees)


def _expand(args: Sequence[Arg], attrs: Attrs) -> list[tuple[Arg, DType]]:
    """The argument and dtype of each tensor."""
    tensors: list[tuple[Arg, DType]] = []
    for arg in args:
        declared: Any = attrs[arg.type] if isinstance(arg.type, str) else arg.type
        if arg.mixed:
            tensors += [(arg, dtype) for dtype in declared]
        else:
            tensors += [(arg, declared)] * (attrs[arg.count] if arg.count else 1)
    return tensors
