"""Ops that users register. Their kernels are not trusted to keep the rules that built-in ones keep."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import Array, DType, Shape
from reference_runtime._core.errors import (
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    UnavailableError,
    attributed,
)
from reference_runtime._core.nodes import Arg, Attr, Attrs, OpDef
from reference_runtime._ops import attributes
from reference_runtime._ops.definition import Call
from reference_runtime._resources.variables import Handle


class LockedVariable:
    """A variable inside `KernelCall.lock`. A change to `value` takes effect if the block ends normally."""

    def __init__(self, call: Call, handle: Handle) -> None:
        self._xp = call.xp
        self._handle = handle
        self._new: Array = None
        self._held = True

    @property
    def value(self) -> Array:
        """The kernel's own copy of the array, to write to or to replace."""
        if self._new is None:
            if self._handle.cell.value is None:
                raise FailedPreconditionError(f"{self._handle.cell} has no value")
            self._new = self._xp.array(self._handle.cell.value)
        return self._new

    @value.setter
    def value(self, value: Array) -> None:
        new, cell = self._xp.array(value), self._handle.cell
        if not self._held:
            raise FailedPreconditionError(f"{cell} is no longer locked; assign to it inside the block")
        dtype = self._handle.dtype if cell.value is None else cell.value.dtype
        if new.dtype != dtype:
            raise InvalidArgumentError(f"{cell} is {dtype}, not {new.dtype}")
        self._new = new


class KernelCall:
    """The first argument of a user's kernel.

    `xp` is the device's array namespace: NumPy, CuPy or the simulated accelerator's. `attrs` has the op's
    attributes, and `device` the full name of the device.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._locking = False
        self.xp = call.xp
        self.attrs = dict(call.attrs)
        self.device = call.device.full_name

    @contextmanager
    def lock(self, *resources: object) -> Iterator[list[LockedVariable | None]]:
        """Hold these resource inputs, given in any order. A repeat is locked once, and None is skipped."""
        if self._locking:
            raise FailedPreconditionError("lock every variable in one call; a second could deadlock")
        handles = [None if resource is None else _handle(resource) for resource in resources]
        locked = {handle.cell: LockedVariable(self._call, handle) for handle in handles if handle}
        try:
            self._locking = True
            with self._call.variables.locked(*locked):
                yield [locked[handle.cell] if handle else None for handle in handles]
                for cell, variable in locked.items():
                    if variable._new is not None:
                        self._call.variables.store(cell, self.xp.array(variable._new))
        finally:
            self._locking = False
            for variable in locked.values():
                variable._held = False


def user_op(
    name: str,
    kernel: Callable[..., Any],
    inputs: Mapping[str, object],
    outputs: Mapping[str, object],
    defaults: Mapping[str, object],
    shapes: Callable[..., Sequence[Shape | None]] | None,
    communicates: bool,
) -> OpDef:
    """See `Context.register_op`."""
    if not callable(kernel) or not (shapes is None or callable(shapes)):
        raise InvalidArgumentError("kernel and shapes must be functions")
    if not all(isinstance(each, Mapping) for each in (inputs, outputs, defaults)):
        raise InvalidArgumentError("inputs, outputs and attrs must be mappings from names")
    taken, given = ([Arg(key, _type(kind)) for key, kind in args.items()] for args in (inputs, outputs))
    if any(arg.type is dtypes.RESOURCE for arg in given):
        raise InvalidArgumentError("an output cannot be a variable's handle")
    attrs = {arg.type: attributes.ANY_TYPE for arg in taken + given if isinstance(arg.type, str)}
    attrs |= {key: _attr(key, default) for key, default in defaults.items()}

    def rule(values: Attrs, *known: Shape) -> Any:
        try:
            found = list(shapes(dict(values), *known)) if shapes else [None] * len(given)
        except Error:
            raise
        except Exception as error:
            raise attributed(error, "its shape function") from None
        if len(found) != len(given):
            raise InternalError(f"its shape function gave {len(found)} shapes for {len(given)} outputs")
        found = [attributes.SHAPE.convert(shape) for shape in found]
        found = [None if shape is None or -1 in shape else shape for shape in found]
        return found[0] if len(given) == 1 else found

    def run(call: Call, *values: Array) -> Any:
        try:
            # Copies, since PyTorch and NumPy's own `ufunc.at` write to an array that is marked read-only.
            result = kernel(KernelCall(call), *[value.copy() for value in values])
        except UnavailableError as error:
            if communicates:
                raise
            # Callers take UNAVAILABLE to mean that a peer is gone, and try again.
            raise InternalError(f"UNAVAILABLE from an op that does not communicate: {error}") from None
        results = [result] if len(given) == 1 else [] if result is None else result
        if not isinstance(results, list | tuple) or len(results) != len(given):
            raise InternalError(f"its kernel must return {len(given)} arrays, not {reprlib.repr(result)}")
        checked = [_output(call, *each) for each in zip(given, call.shapes, results, strict=True)]
        return checked[0] if len(given) == 1 else checked

    return OpDef(name, taken, given, attrs, rule, run)


def _type(kind: object) -> str | DType:
    if isinstance(kind, str) and kind[:1].isupper():
        return kind
    return dtypes.RESOURCE if isinstance(kind, str) and kind == "resource" else dtypes.as_dtype(kind)


def _attr(name: str, default: object) -> Attr:
    kinds: list[tuple[Any, Attr]] = [
        (bool, attributes.flag()),
        (int, attributes.integer()),
        (float, attributes.real(0.0)),
        (str, attributes.STRING),
        (list | tuple, attributes.INTEGERS),
        (np.dtype | type, attributes.ANY_TYPE),
    ]
    for kind, attr in kinds:
        if isinstance(default, kind):
            return replace(attr, default=attr.convert(default))
    raise InvalidArgumentError(
        f"the default of attribute {name!r} must be a bool, int, float, str, dtype or list of integers"
    )


def _handle(resource: object) -> Handle:
    if not isinstance(resource, np.ndarray) or resource.dtype != dtypes.RESOURCE:
        raise InvalidArgumentError("only an input of type 'resource' can be locked")
    handle: Handle = resource.item()
    return handle


def _output(call: Call, arg: Arg, shape: Shape | None, value: Array) -> Array:
    array = call.xp.array(value)  # a copy, since the kernel may keep its own and write to it
    dtype = call.attrs[arg.type] if isinstance(arg.type, str) else arg.type
    if array.dtype != dtype or shape not in (None, array.shape):
        declared = str(dtype) if shape is None else f"{dtype} {shape}"
        raise InternalError(f"output {arg.name!r} is {array.dtype} {array.shape}, not {declared} as declared")
    return array
