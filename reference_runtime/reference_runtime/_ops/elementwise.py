"""Arithmetic, comparison, logic and elementary functions."""

import operator
from typing import Any

from reference_runtime._core.dtypes import (
    BOOL,
    COMPLEX,
    FLOATS,
    INDICES,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    VALUES,
    Array,
    DType,
    Shape,
)
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs, Kernel
from reference_runtime._ops import overflow, shapes
from reference_runtime._ops.attributes import flag, length, type_in
from reference_runtime._ops.definition import ByDtype, Call, Ufunc, define, in_float32

_X, _Y = Arg("x"), Arg("y")


def _unary(
    name: str,
    allowed: frozenset[DType],
    kernel: Kernel,
    result: str | DType = "T",
    no_kernel: frozenset[DType] = frozenset(),
) -> None:
    attrs = {"T": type_in(allowed)}
    define(name, [_X], [Arg("y", result)], attrs, shapes.unchanged, kernel, no_kernel=no_kernel)


def _binary(
    name: str,
    allowed: frozenset[DType],
    kernel: Kernel,
    result: str | DType = "T",
    no_kernel: frozenset[DType] = frozenset(),
) -> None:
    attrs = {"T": type_in(allowed)}
    define(name, [_X, _Y], [Arg("z", result)], attrs, shapes.broadcasting, kernel, no_kernel=no_kernel)


def _divisor(call: Call, y: Array) -> Array:
    if 0 not in call.shape and not y.all():
        raise InvalidArgumentError("integer division by zero")
    return y


def _complex_div(call: Call, x: Array, y: Array) -> Array:
    return overflow.within_range(call.xp, operator.truediv, overflow.scaled_quotient, x, y)


_real_div = ByDtype(COMPLEX, _complex_div, lambda call, x, y: x / y)


def divide(call: Call, x: Array, y: Array) -> Array:
    """Integers round toward zero."""
    if x.dtype not in INTEGERS:
        return _real_div(call, x, y)
    # Not by fmod, which CuPy computes in double precision even for 64-bit integers.
    floor = x // _divisor(call, y)
    return floor + ((floor * y != x) & ((x < 0) != (y < 0))).astype(x.dtype)


def _floor_div(call: Call, x: Array, y: Array) -> Array:
    """For floats, the floor of the rounded quotient: 1 // 0.1 is 10, where NumPy has 9."""
    if x.dtype in INTEGERS:
        return x // _divisor(call, y)
    return call.xp.floor(overflow.within_range(call.xp, operator.truediv, _quotient_to_floor, x, y))


def _quotient_to_floor(xp: Any, x: Array, y: Array) -> Array:
    """A negative quotient that underflows to zero still has the floor -1."""
    quotient = x / y
    lost = (quotient == 0) & (x != 0) & xp.isfinite(y) & ((x < 0) != (y < 0))
    return xp.where(lost, x.dtype.type(-1), quotient)


def _floor_mod(call: Call, x: Array, y: Array) -> Array:
    if x.dtype in INTEGERS:
        return x % _divisor(call, y)
    rest = call.xp.fmod(x, y)  # a zero keeps the sign of x, where NumPy gives it the sign of y
    return call.xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _pow(call: Call, x: Array, y: Array) -> Array:
    if x.dtype in INTEGERS and 0 not in call.shape and (y < 0).any():
        raise InvalidArgumentError("an integer cannot be raised to a negative power")
    if x.dtype in COMPLEX:
        return overflow.within_range(call.xp, call.xp.power, overflow.scaled_power, x, y)
    power = call.xp.power(x, y)
    if x.dtype in FLOATS and (y == 0.5).any():
        # NumPy takes a square root for an exponent that it broadcasts, which differs at -0 and -infinity.
        return call.xp.where((y == 0.5) & ((x == 0) | call.xp.isinf(x)), abs(x), power)
    return power


def _squared_difference(call: Call, x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (difference.conj() if x.dtype in COMPLEX else difference)


def _complex_mul(call: Call, x: Array, y: Array) -> Array:
    return overflow.without_overflow(call.xp, operator.mul, x, y, degree=2)


def _complex_sign(call: Call, x: Array) -> Array:
    return overflow.within_range(
        call.xp, call.xp.sign, lambda xp, x: xp.sign(overflow.split(xp, x, only_extremes=True)[0]), x
    )


def _complex_reciprocal(call: Call, x: Array) -> Array:
    return overflow.within_range(call.xp, call.xp.reciprocal, overflow.scaled_reciprocal, x)


_binary("AddV2", NUMBERS, Ufunc("add"))
_binary("Sub", NUMBERS, Ufunc("subtract"))
_binary("Mul", NUMBERS, ByDtype(COMPLEX, _complex_mul, Ufunc("multiply")))
_binary("Div", NUMBERS, divide)
_binary("RealDiv", NUMBERS, _real_div, no_kernel=INTEGERS)
_binary("FloorDiv", NUMBERS, _floor_div, no_kernel=COMPLEX)
_binary("FloorMod", REALS, _floor_mod)
_binary("Pow", SIGNED | INEXACT, _pow)
_binary("Maximum", REALS, lambda call, x, y: call.xp.maximum(y, x))
_binary("Minimum", REALS, lambda call, x, y: call.xp.minimum(y, x))
_binary("SquaredDifference", INDICES | INEXACT, _squared_difference)
define(
    "AddN",
    [Arg("inputs", count="N")],
    [Arg("sum")],
    {"N": length(1), "T": type_in(NUMBERS)},
    lambda attrs, *inputs: shapes.common(inputs),
    in_float32(lambda call, *inputs: overflow.merge_all(call.xp, inputs, "Add")),
)

_unary("Neg", SIGNED | INEXACT, Ufunc("negative"))
_unary("Abs", SIGNED | FLOATS, lambda call, x: abs(x))
_unary("Sign", SIGNED | INEXACT, ByDtype(COMPLEX, _complex_sign, Ufunc("sign")))
_unary("Square", NUMBERS, ByDtype(COMPLEX, lambda call, x: _complex_mul(call, x, x), lambda call, x: x * x))
_unary(
    "Reciprocal",
    SIGNED | INEXACT,
    ByDtype(COMPLEX, _complex_reciprocal, Ufunc("reciprocal")),
    no_kernel=SIGNED,
)


def _equality_shape(attrs: Attrs, x: Shape, y: Shape) -> Shape:
    try:
        return shapes.broadcast(x, y)
    except InvalidArgumentError:
        if attrs["incompatible_shape_error"]:
            raise
        return ()


def _equal(call: Call, x: Array, y: Array) -> Array:
    # Only shapes that do not broadcast give a scalar from inputs that are not scalars.
    return False if x.ndim and not call.shape else x == y


def _not_equal(call: Call, x: Array, y: Array) -> Array:
    return True if x.ndim and not call.shape else x != y


_EQUALITY = {"T": type_in(VALUES), "incompatible_shape_error": flag(True)}
define("Equal", [_X, _Y], [Arg("z", BOOL)], _EQUALITY, _equality_shape, _equal)
define("NotEqual", [_X, _Y], [Arg("z", BOOL)], _EQUALITY, _equality_shape, _not_equal)
_binary("Less", REALS, lambda call, x, y: x < y, BOOL)
_binary("LessEqual", REALS, lambda call, x, y: x <= y, BOOL)
_binary("Greater", REALS, lambda call, x, y: x > y, BOOL)
_binary("GreaterEqual", REALS, lambda call, x, y: x >= y, BOOL)

_P, _Q = Arg("x", BOOL), Arg("y", BOOL)
define("LogicalAnd", [_P, _Q], [Arg("z", BOOL)], {}, shapes.broadcasting, lambda call, x, y: x & y)
define("LogicalOr", [_P, _Q], [Arg("z", BOOL)], {}, shapes.broadcasting, lambda call, x, y: x | y)
define("LogicalNot", [_P], [_Q], {}, shapes.unchanged, lambda call, x: ~x)


def _log1p(call: Call, x: Array) -> Array:
    xp = call.xp
    if x.dtype not in COMPLEX:
        return xp.log1p(x)
    # NumPy adds 1 first, which loses a small real part. |1 + x|² - 1 can be had without doing so.
    a, b = x.real, x.imag
    near_zero = xp.log1p(a * (2 + a) + b * b) / 2 + 1j * xp.arctan2(b, 1 + a)
    return xp.where(abs(x) < 0.5, near_zero, xp.log(1 + x))  # NumPy's log1p lets |1 + x| overflow


def _sigmoid(call: Call, x: Array) -> Array:
    negative = x.real < 0
    small = call.xp.exp(call.xp.where(negative, x, -x))  # never overflows
    return call.xp.where(negative, small, 1) / (1 + small)


_unary("Exp", INEXACT, Ufunc("exp"))
_unary("Log", INEXACT, Ufunc("log"))
_unary("Log1p", INEXACT, _log1p)
_unary("Sqrt", INEXACT, Ufunc("sqrt"))
_unary("Rsqrt", INEXACT, in_float32(lambda call, x: 1 / call.xp.sqrt(x)))
_unary("Sin", INEXACT, Ufunc("sin"))
_unary("Cos", INEXACT, Ufunc("cos"))
_unary("Tanh", INEXACT, Ufunc("tanh"))
_unary("Sigmoid", INEXACT, in_float32(_sigmoid))
_unary("Floor", FLOATS, Ufunc("floor"))
_unary("Ceil", FLOATS, Ufunc("ceil"))
_unary("Round", SIGNED | INEXACT, lambda call, x: x if x.dtype in SIGNED else call.xp.rint(x))
_unary("IsNan", FLOATS, Ufunc("isnan"), BOOL)
_unary("IsInf", FLOATS, Ufunc("isinf"), BOOL)
_unary("IsFinite", FLOATS, Ufunc("isfinite"), BOOL)


def _relu(call: Call, x: Array) -> Array:
    return call.xp.maximum(x.dtype.type(0), x)


_ACTIVATION = [Arg("features")], [Arg("activations")], {"T": type_in(REALS)}, shapes.unchanged
define("Relu", *_ACTIVATION, _relu)
define("Relu6", *_ACTIVATION, lambda call, x: call.xp.minimum(x.dtype.type(6), _relu(call, x)))
define(
    "ReluGrad",
    [Arg("gradients"), Arg("features")],
    [Arg("backprops")],
    {"T": type_in(REALS)},
    lambda attrs, *inputs: shapes.common(inputs),
    lambda call, gradients, x: call.xp.where(x > 0, gradients, x.dtype.type(0)),
)


def _select_shape(attrs: Attrs, condition: Shape, then: Shape, otherwise: Shape) -> Shape:
    if then != otherwise:
        raise InvalidArgumentError(f"the branches must have one shape, not {then} and {otherwise}")
    if condition not in (then, then[:1], ()):
        raise InvalidArgumentError(
            f"a condition of shape {condition} picks neither the elements nor the rows of shape {then}"
        )
    return then


def _select(call: Call, condition: Array, then: Array, otherwise: Array) -> Array:
    by_row = condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim))
    return call.xp.where(by_row, then, otherwise)


_CHOICE = [Arg("condition", BOOL), Arg("t"), Arg("e")], [Arg("output")], {"T": type_in(VALUES)}
define("Select", *_CHOICE, _select_shape, _select)
define("SelectV2", *_CHOICE, shapes.broadcasting, lambda call, *inputs: call.xp.where(*inputs))
