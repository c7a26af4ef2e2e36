"""Ops on variables. An update either happens whole or, on an error, not at all."""

from collections.abc import Callable

import numpy as np

from reference_runtime._core.dtypes import BOOL, NUMBERS, RESOURCE, Array, DType, Shape
from reference_runtime._core.errors import Error, FailedPreconditionError, InvalidArgumentError, NotFoundError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, INDEX_TYPE, SHAPE, STRING, STRINGS, flag, type_in
from reference_runtime._ops.definition import Call, define
from reference_runtime._ops.layout import measurement
from reference_runtime._ops.overflow import without_overflow
from reference_runtime._resources.variables import Cell, Handle, cell_of

# TensorFlow's way to ask for an unnamed variable.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

_RESOURCE, _VALUE = Arg("resource", RESOURCE), Arg("value", "dtype")


def _current(cell: Cell, absent: type[Error]) -> Array:
    """The value. Which error its absence is differs from op to op, as it does in TensorFlow."""
    value = cell.value
    if value is None:
        raise absent(f"{cell} has no value: it was never assigned, or was destroyed")
    return value


def _check_dtype(cell: Cell, held: DType, used: DType) -> None:
    if held != used:
        raise InvalidArgumentError(f"{cell} is {held}, not {used}")


def _like(cell: Cell, other: Array, absent: type[Error]) -> Array:
    """The value, which must have the dtype and shape of `other`."""
    value = _current(cell, absent)
    _check_dtype(cell, value.dtype, other.dtype)
    if value.shape != other.shape:
        raise InvalidArgumentError(f"{cell} has shape {value.shape}, not {other.shape}")
    return value


def _handle(call: Call) -> Array:
    name = call.attrs["shared_name"]
    cell = call.variables.cell(call.attrs["container"], "" if name == _ANONYMOUS else name)
    return np.array(Handle(cell, call.attrs["dtype"]), RESOURCE)


def _read(call: Call, resource: Array) -> Array:
    cell = cell_of(resource)
    if cell.restoring:
        with call.variables.locked(cell):
            pass
    value = _current(cell, FailedPreconditionError)
    _check_dtype(cell, value.dtype, call.attrs["dtype"])
    return value


def _assign(call: Call, resource: Array, value: Array) -> None:
    cell = cell_of(resource)
    with call.variables.locked(cell):
        if cell.value is None:
            _check_dtype(cell, resource.item().dtype, value.dtype)
        elif call.attrs["validate_shape"]:
            _like(cell, value, NotFoundError)
        else:
            _check_dtype(cell, cell.value.dtype, value.dtype)
        call.variables.store(cell, value)


def _destroy(call: Call, resource: Array) -> None:
    cell = cell_of(resource)
    with call.variables.locked(cell):
        if not call.attrs["ignore_lookup_error"]:
            _current(cell, NotFoundError)
        call.variables.store(cell, None)


define(
    "VarHandleOp",
    [],
    [_RESOURCE],
    {
        "dtype": ANY_TYPE,
        "shape": SHAPE,
        **dict.fromkeys(["container", "shared_name", "debug_name"], STRING),
        "allowed_devices": STRINGS,
    },
    shapes.scalar_output,
    _handle,
)
define("ReadVariableOp", [_RESOURCE], [_VALUE], {"dtype": ANY_TYPE}, lambda attrs, resource: None, _read)
define(
    "AssignVariableOp",
    [_RESOURCE, _VALUE],
    [],
    {"dtype": ANY_TYPE, "validate_shape": flag()},
    shapes.no_outputs,
    _assign,
)
define("DestroyResourceOp", [_RESOURCE], [], {"ignore_lookup_error": flag(True)}, shapes.no_outputs, _destroy)
define(
    "VarIsInitializedOp",
    [_RESOURCE],
    [Arg("is_initialized", BOOL)],
    {},
    shapes.scalar_output,
    lambda call, resource: cell_of(resource).value is not None,
)
define(
    "VariableShape",
    [Arg("input", RESOURCE)],
    [Arg("output", "out_type")],
    {"out_type": INDEX_TYPE},
    lambda attrs, resource: None,
    lambda call, resource: measurement(call, _current(cell_of(resource), NotFoundError).shape),
)


def _accumulation(name: str, combine: Callable[[Array, Array], Array]) -> None:
    def kernel(call: Call, resource: Array, change: Array) -> None:
        cell = cell_of(resource)
        with call.variables.locked(cell):
            call.variables.store(cell, call.xp.asarray(combine(_like(cell, change, NotFoundError), change)))

    define(name, [_RESOURCE, _VALUE], [], {"dtype": type_in(NUMBERS)}, shapes.no_outputs, kernel)


_accumulation("AssignAddVariableOp", lambda value, change: value + change)
_accumulation("AssignSubVariableOp", lambda value, change: value - change)


def _descent_shapes(attrs: Attrs, var: Shape, alpha: Shape, delta: Shape) -> list[Shape]:
    shapes.require_scalar("alpha", alpha)
    return []


def _descend(call: Call, var: Array, alpha: Array, delta: Array) -> None:
    cell = cell_of(var)
    with call.variables.locked(cell):
        value = _like(cell, delta, FailedPreconditionError)
        moved = without_overflow(call.xp, lambda value, delta: value - alpha * delta, value, delta)
        call.variables.store(cell, call.xp.asarray(moved))


def _momentum_shapes(
    attrs: Attrs, var: Shape, accum: Shape, lr: Shape, grad: Shape, momentum: Shape
) -> list[Shape]:
    shapes.require_scalar("lr", lr)
    shapes.require_scalar("momentum", momentum)
    return []


def _apply_momentum(call: Call, var: Array, accum: Array, lr: Array, grad: Array, momentum: Array) -> None:
    weights, velocity = cell_of(var), cell_of(accum)

    def descend(value: Array, speed: Array, grad: Array) -> Array:
        return value - (grad * lr + speed * momentum * lr if call.attrs["use_nesterov"] else speed * lr)

    with call.variables.locked(weights, velocity):
        value = _like(weights, grad, FailedPreconditionError)
        speed = _like(velocity, grad, FailedPreconditionError)
        speed = without_overflow(call.xp, lambda speed, grad: speed * momentum + grad, speed, grad)
        moved = without_overflow(call.xp, descend, speed if weights is velocity else value, speed, grad)
        call.variables.store(velocity, call.xp.asarray(speed))
        call.variables.store(weights, call.xp.asarray(moved))


# Updates always lock, so use_locking changes nothing.
_TRAINING = {"T": type_in(NUMBERS), "use_locking": flag()}
define(
    "ResourceApplyGradientDescent",
    [Arg("var", RESOURCE), Arg("alpha"), Arg("delta")],
    [],
    _TRAINING,
    _descent_shapes,
    _descend,
)
define(
    "ResourceApplyMomentum",
    [Arg("var", RESOURCE), Arg("accum", RESOURCE), Arg("lr"), Arg("grad"), Arg("momentum")],
    [],
    {**_TRAINING, "use_nesterov": flag()},
    _momentum_shapes,
    _apply_momentum,
)
