"""What a caller may pass as an op's inputs, turned into tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.host import as_array
from reference_runtime._core.nodes import Arg, OpDef
from reference_runtime._core.tensor import Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._dispatch.placement import Placer

Inputs: TypeAlias = Sequence[Tensor | Sequence[Tensor]]


def flatten(inputs: Inputs) -> list[Tensor]:
    return [tensor for item in inputs for tensor in ([item] if isinstance(item, Tensor) else item)]


def is_tensor_list(item: object) -> bool:
    return isinstance(item, (list, tuple)) and set(map(type, item)) == {Tensor}


def as_tensors(
    op: OpDef, given: Sequence[Any], attrs: Mapping[str, object], placer: Placer, requested: str | None
) -> Inputs:
    """A variable stands for its handle where the op takes one, and elsewhere for its value.

    A Python or NumPy value goes to the op's device, in the dtype that the other inputs settle, if they do.
    """
    if len(given) != len(op.inputs):
        raise InvalidArgumentError(f"it takes {op.describe_inputs()}, but got {len(given)}")

    groups = [
        [_without_variable(arg, leaf) for leaf in (item if _is_group(arg, item) else [item])]
        for arg, item in zip(op.inputs, given, strict=True)
    ]
    leaves = [(arg, leaf) for arg, group in zip(op.inputs, groups, strict=True) for leaf in group]
    device = placer.choose(op, requested, [leaf._spec for _, leaf in leaves if isinstance(leaf, Tensor)])
    settled = _settled_types(op, leaves, attrs, _held_dtype(op, given))

    def upload(arg: Arg, value: object) -> Tensor:
        try:
            dtype = settled.get(arg.type) if isinstance(arg.type, str) else arg.type
            if dtype is None and arg.read and isinstance(value, list | tuple) and not value:
                dtype = dtypes.INT32  # NumPy would make floats of an empty shape or list of axes
            array = as_array(value, dtype)
        except Error as error:
            raise attributed(error, f"input {arg.name!r}") from None
        if isinstance(arg.type, str) and not arg.mixed:
            settled[arg.type] = array.dtype
        return device.dispatcher.constant(array, device)

    inputs: list[Tensor | list[Tensor]] = []
    for arg, item, group in zip(op.inputs, given, groups, strict=True):
        if not group and op.may_be_empty(arg):
            continue
        if not group:
            raise InvalidArgumentError(f"input {arg.name!r} is an empty list")
        tensors = [leaf if isinstance(leaf, Tensor) else upload(arg, leaf) for leaf in group]
        inputs.append(tensors if _is_group(arg, item) else tensors[0])
    return inputs


def _is_group(arg: Arg, item: object) -> bool:
    return arg.is_list and isinstance(item, list | tuple)


def _without_variable(arg: Arg, value: object) -> object:
    if not isinstance(value, Variable):
        return value
    return value.handle if arg.type is dtypes.RESOURCE else value.read()


def _held_dtype(op: OpDef, given: Sequence[object]) -> DType | None:
    """The dtype of the op's first variable, if it has one and that can be told."""
    for arg, item in zip(op.inputs, given, strict=True):
        if arg.type is dtypes.RESOURCE and isinstance(item, Variable):
            return item.dtype
        if arg.type is dtypes.RESOURCE and isinstance(item, Tensor) and item.dtype == dtypes.RESOURCE:
            with suppress(Error):
                value = item._ready()._value
                return value.item().dtype if isinstance(value, np.ndarray) else None
    return None


def _settled_types(
    op: OpDef, leaves: Sequence[tuple[Arg, object]], attrs: Mapping[str, object], held: DType | None
) -> dict[str, DType]:
    """The value of each type attribute: as given, from a tensor, variable or NumPy value, or its only one."""
    settled: dict[str, DType] = {}
    typed = [(arg.type, leaf) for arg, leaf in leaves if isinstance(arg.type, str) and not arg.mixed]
    for name, _ in typed:
        if name in attrs:
            settled[name] = dtypes.as_dtype(attrs[name])
    for name, leaf in typed:
        if isinstance(leaf, Tensor):
            settled.setdefault(name, leaf.dtype)
    for name, leaf in typed:
        if held is not None and op.attrs[name].allowed != dtypes.INDICES:
            settled.setdefault(name, held)
        elif isinstance(leaf, np.ndarray | np.generic):
            settled.setdefault(name, dtypes.as_dtype(leaf.dtype))
    for name, _ in typed:
        if len(allowed := op.attrs[name].allowed or ()) == 1:
            settled.setdefault(name, next(iter(allowed)))
    return settled
