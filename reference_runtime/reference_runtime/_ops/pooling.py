"""Pooling. Padding is no part of any maximum or mean."""

import functools
from typing import Any

from reference_runtime._core.dtypes import BOOL, FLOAT32, FLOATS, REALS, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops.attributes import DATA_FORMAT, INTEGERS, choice, integers, type_in
from reference_runtime._ops.definition import Call, define, in_float32
from reference_runtime._ops.overflow import without_overflow
from reference_runtime._ops.reductions import limits
from reference_runtime._ops.windows import Windows, channels_last, in_data_format, nhwc, spatial, windows_of


def _windows(attrs: Attrs, image: Shape) -> Windows:
    return windows_of(attrs, image, spatial(attrs, "ksize"))


def _pooled_shape(attrs: Attrs, image: Shape) -> Shape:
    windows, (images, *_, channels) = _windows(attrs, image), nhwc(attrs, image)
    for size, window, stride, _, before, count in windows:
        if count and not (size and before < window and (count - 1) * stride < before + size):
            raise InvalidArgumentError(f"a window of {window} would hold nothing but padding")
    return windows.output(attrs, images, channels)


def _pooled(windows: Windows, padded: Array, combine: Any) -> Array:
    rows = functools.reduce(combine, (padded[:, tap] for tap in windows.rows.taps()))
    return functools.reduce(combine, (rows[:, :, tap] for tap in windows.columns.taps()))


def _max_pool(call: Call, x: Array) -> Array:
    xp, attrs, windows = call.xp, call.attrs, _windows(call.attrs, x.shape)
    if 0 in call.shape:
        return xp.empty(call.shape, x.dtype)
    padded = windows.pad(xp, channels_last(attrs, x), limits(x.dtype)[0])
    return in_data_format(attrs, _pooled(windows, padded, xp.maximum))


def _average_pool(call: Call, x: Array) -> Array:
    xp, attrs, windows = call.xp, call.attrs, _windows(call.attrs, x.shape)
    if 0 in call.shape:
        return xp.empty(call.shape, x.dtype)
    x = channels_last(attrs, x)
    counts = _pooled(windows, windows.pad(xp, xp.ones((1, *x.shape[1:3], 1), x.dtype)), xp.add)
    means = without_overflow(xp, lambda padded: _pooled(windows, padded, xp.add) / counts, windows.pad(xp, x))
    return in_data_format(attrs, means)


def _gradient_shape(attrs: Attrs, image: Shape, output: Shape, gradient: Shape) -> Shape:
    if not (pooled := _pooled_shape(attrs, image)) == output == gradient:
        raise InvalidArgumentError(
            f"orig_output and grad must have shape {pooled}, not {output} and {gradient}"
        )
    return image


def _max_pool_gradient(call: Call, x: Array, output: Array, gradient: Array) -> Array:
    """Each window's gradient goes to its first maximum, which is found again, as TensorFlow's CPU does."""
    xp, attrs, windows = call.xp, call.attrs, _windows(call.attrs, x.shape)
    if not gradient.size:
        return xp.zeros(call.shape, x.dtype)
    x, gradient = channels_last(attrs, x), channels_last(attrs, gradient)
    padded, inside = (
        windows.pad(xp, x, limits(x.dtype)[0]),
        windows.pad(xp, xp.ones((1, *x.shape[1:3], 1), BOOL)),
    )
    greatest, unclaimed = _pooled(windows, padded, xp.maximum), xp.ones(gradient.shape, BOOL)
    totals = xp.zeros(padded.shape, x.dtype)
    for tap in windows.taps():
        values = padded[tap]
        claims = unclaimed & inside[tap] & ((values == greatest) | (values != values))
        totals[tap] += xp.where(claims, gradient, x.dtype.type(0))
        unclaimed = unclaimed ^ claims
    return in_data_format(attrs, windows.unpad(totals))


_WINDOWS = {"ksize": integers(), "strides": integers(), "padding": choice("SAME", "VALID")}
_AVERAGE = {"T": type_in(FLOATS), **_WINDOWS, "data_format": DATA_FORMAT}
_MAX = {
    **_AVERAGE,
    "T": type_in(REALS, FLOAT32),
    "padding": choice("SAME", "VALID", "EXPLICIT"),
    "explicit_paddings": INTEGERS,
}
define("AvgPool", [Arg("value")], [Arg("output")], _AVERAGE, _pooled_shape, in_float32(_average_pool))
define("MaxPool", [Arg("input")], [Arg("output")], _MAX, _pooled_shape, in_float32(_max_pool))
define(
    "MaxPoolGrad",
    [Arg("orig_input"), Arg("orig_output"), Arg("grad")],
    [Arg("output")],
    _MAX,
    _gradient_shape,
    in_float32(_max_pool_gradient),
)
