"""Ops on variables. An update either happens whole or, on an error, not at all."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reference_runtime._core.dtypes import BOOL, INDICES, INEXACT, NUMBERS, RESOURCE, Array, DType, Shape
from reference_runtime._core.errors import Error, FailedPreconditionError, InvalidArgumentError, NotFoundError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import (
    ANY_TYPE,
    INDEX_TYPE,
    SHAPE,
    STRING,
    STRINGS,
    flag,
    integer,
    type_in,
)
from reference_runtime._ops.definition import Call, define, widened
from reference_runtime._ops.layout import measurement
from reference_runtime._ops.overflow import without_overflow
from reference_runtime._ops.scattering import as_rows, with_rows_added
from reference_runtime._ops.slicing import check_indices, gather, gathered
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


def _gather(call: Call, resource: Array, indices: Array) -> Array:
    value, axis = _read(call, resource), call.attrs["batch_dims"]
    if axis < 0:
        raise InvalidArgumentError(f"batch_dims {axis} is negative")
    return gather(
        replace(call, shapes=[gathered(call.attrs, value.shape, indices.shape, axis)]), value, indices, axis
    )


def _scatter_add(call: Call, resource: Array, indices: Array, updates: Array) -> None:
    cell = cell_of(resource)
    with call.variables.locked(cell):
        value = _current(cell, NotFoundError)
        _check_dtype(cell, value.dtype, updates.dtype)
        if not value.ndim or updates.shape not in ((), wanted := indices.shape + value.shape[1:]):
            raise InvalidArgumentError(
                f"updates of shape {updates.shape} are neither a scalar nor a row of {cell}, which has shape "
                f"{value.shape}, for each of the indices, which have shape {indices.shape}"
            )
        check_indices(indices, value.shape[0])
        rows = as_rows(call.xp.broadcast_to(updates, wanted), indices.ndim)
        total = with_rows_added(call.xp, as_rows(value, 1), indices.reshape(-1), rows)
        call.variables.store(cell, total.reshape(value.shape))


_INDICES = Arg("indices", "Tindices")
define(
    "ResourceGather",
    [_RESOURCE, _INDICES],
    [Arg("output", "dtype")],
    {
        "dtype": ANY_TYPE,
        "Tindices": type_in(INDICES),
        "batch_dims": integer(0),
        "validate_indices": flag(True),
    },
    lambda attrs, resource, indices: None,
    _gather,
)
define(
    "ResourceScatterAdd",
    [_RESOURCE, _INDICES, Arg("updates", "dtype")],
    [],
    {"dtype": type_in(NUMBERS), "Tindices": type_in(INDICES)},
    shapes.no_outputs,
    _scatter_add,
)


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


_ADAM_RATES = "beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon"


def _adam_shapes(attrs: Attrs, *inputs: Shape) -> list[Shape]:
    for name, shape in zip(_ADAM_RATES, inputs[3:-1], strict=True):
        shapes.require_scalar(name, shape)
    return []


def _apply_adam(call: Call, *inputs: Array) -> None:
    cells, given = [cell_of(each) for each in inputs[:3]], inputs[-1]
    power1, power2, lr, beta1, beta2, epsilon, grad = map(widened, inputs[3:])
    with call.variables.locked(*cells):
        value, m, v = (widened(_like(cell, given, FailedPreconditionError)) for cell in cells)
        share = grad * (1 - beta1)
        m, v = m * beta1 + share, v * beta2 + grad * (1 - beta2) * grad
        rate = lr * call.xp.sqrt(1 - power2) / (1 - power1) / (call.xp.sqrt(v) + epsilon)
        ahead = share + m * beta1 if call.attrs["use_nesterov"] else m
        value = without_overflow(call.xp, lambda value, ahead: value - rate * ahead, value, ahead)
        results = [call.xp.asarray(each, given.dtype) for each in (value, m, v)]
        for cell, result in zip(cells, results, strict=True):
            call.variables.store(cell, result)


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
define(
    "ResourceApplyAdam",
    [*[Arg(name, RESOURCE) for name in ("var", "m", "v")], *map(Arg, _ADAM_RATES), Arg("grad")],
    [],
    {**_TRAINING, "use_nesterov": flag()},
    _adam_shapes,
    _apply_adam,
    no_kernel=NUMBERS - INEXACT,
)
