"""Convolutions and their gradients. A filter's axes are height, width, input and output channels."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from reference_runtime._core.dtypes import FLOATS, INT32, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import DATA_FORMAT, INTEGERS, choice, flag, integers, type_in
from reference_runtime._ops.definition import Call, define, in_float32, widened
from reference_runtime._ops.overflow import matrix_product
from reference_runtime._ops.windows import Windows, channels_last, in_data_format, nhwc, windows_of

# Of the patches that are laid out at once. Few enough to stay in the processor's cache.
_ELEMENTS_AT_ONCE = 1 << 20


def _filter_shape(shape: Shape) -> Shape:
    if len(shape) != 4 or min(shape) < 1:
        raise InvalidArgumentError(f"the filter must have 4 axes and some elements, but has shape {shape}")
    return shape


def _convolved(attrs: Attrs, image: Shape, filter: Shape) -> Shape:
    (images, *_, channels), (*_, taken, made) = nhwc(attrs, image), _filter_shape(filter)
    if not channels or channels % taken or made % (channels // taken):
        raise InvalidArgumentError(
            f"a filter of shape {filter} fits neither {channels} channels nor equal groups of them"
        )
    return windows_of(attrs, image, filter[:2]).output(attrs, images, made)


def _patches(xp: Any, windows: Windows, x: Array) -> Iterator[tuple[slice, Array]]:
    """For a few images at a time, a matrix with a row for each window, in the order of a filter's axes."""
    rows, columns = windows
    width = rows.window * columns.window * x.shape[3]
    step = max(_ELEMENTS_AT_ONCE // (rows.steps * columns.steps * width), 1)
    for start in range(0, x.shape[0], step):
        part = windows.pad(xp, x[start : start + step])
        # One axis after the other, which copies far fewer and longer runs than a tap at a time.
        part = _side_by_side(xp, [part[:, :, tap] for tap in columns.taps()])
        part = _side_by_side(xp, [part[:, tap] for tap in rows.taps()])
        yield slice(start, start + step), part.reshape(-1, width)


def _side_by_side(xp: Any, parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, -1)


def _convolve(call: Call, x: Array, filter: Array) -> Array:
    xp, attrs = call.xp, call.attrs
    if 0 in call.shape:
        return xp.empty(call.shape, x.dtype)
    windows, x = windows_of(attrs, x.shape, filter.shape[:2]), channels_last(attrs, x)
    output, groups = xp.empty(nhwc(attrs, call.shape), x.dtype), x.shape[3] // filter.shape[2]
    for inputs, weights, outputs in zip(*[xp.split(y, groups, 3) for y in (x, filter, output)], strict=True):
        matrix = weights.reshape(-1, weights.shape[3])
        for images, patches in _patches(xp, windows, inputs):
            outputs[images] = matrix_product(xp, patches, matrix).reshape(-1, *outputs.shape[1:])
    return in_data_format(attrs, output)


def _check_gradient(attrs: Attrs, image: Shape, filter: Shape, gradient: Shape) -> None:
    if (output := _convolved(attrs, shapes.sizes(image), filter)) != gradient:
        raise InvalidArgumentError(f"out_backprop has shape {gradient}, but the convolution gives {output}")


def _input_gradient_shape(attrs: Attrs, image: Shape, filter: Shape, gradient: Shape) -> Shape:
    if len(image) == 2:  # only the height and the width
        images, channels = nhwc(attrs, gradient, "the shape of out_backprop")[0], _filter_shape(filter)[2]
        image = (images, *image, channels) if attrs["data_format"] == "NHWC" else (images, channels, *image)
    _check_gradient(attrs, image, filter, gradient)
    return image


def _input_gradient(call: Call, sizes: Shape, filter: Array, gradient: Array) -> Array:
    xp, attrs, dtype = call.xp, call.attrs, filter.dtype
    if 0 in call.shape or not gradient.size:
        return xp.zeros(call.shape, dtype)
    windows, (images, *_, channels) = windows_of(attrs, call.shape, filter.shape[:2]), nhwc(attrs, call.shape)
    filter, gradient = widened(filter), widened(channels_last(attrs, gradient))
    padded, groups = windows.blank(xp, images, channels, 0, filter.dtype), channels // filter.shape[2]
    for totals, weights, given in zip(
        *[xp.split(y, groups, 3) for y in (padded, filter, gradient)], strict=True
    ):
        rows = given.reshape(-1, given.shape[3])
        for tap, matrix in zip(windows.taps(), weights.reshape(-1, *weights.shape[2:]), strict=True):
            totals[tap] += matrix_product(xp, rows, matrix.T).reshape(*given.shape[:3], -1)
    return in_data_format(attrs, windows.unpad(padded)).astype(dtype)


def _filter_gradient_shape(attrs: Attrs, image: Shape, filter: Shape, gradient: Shape) -> Shape:
    _check_gradient(attrs, image, filter, gradient)
    return filter


def _filter_gradient(call: Call, x: Array, sizes: Shape, gradient: Array) -> Array:
    xp, attrs, output = call.xp, call.attrs, call.xp.zeros(sizes, x.dtype)
    if not gradient.size:
        return output
    windows = windows_of(attrs, x.shape, sizes[:2])
    x, gradient = channels_last(attrs, x), channels_last(attrs, gradient)
    groups = x.shape[3] // sizes[2]
    for inputs, given, totals in zip(*[xp.split(y, groups, 3) for y in (x, gradient, output)], strict=True):
        for images, patches in _patches(xp, windows, inputs):
            rows = given[images].reshape(-1, given.shape[3])
            totals += matrix_product(xp, patches.T, rows).reshape(totals.shape)
    return output


def _depthwise_shape(attrs: Attrs, image: Shape, filter: Shape) -> Shape:
    (images, *_, channels), (*_, taken, multiplier) = nhwc(attrs, image), _filter_shape(filter)
    if channels != taken:
        raise InvalidArgumentError(f"a filter of shape {filter} does not fit {channels} channels")
    return windows_of(attrs, image, filter[:2]).output(attrs, images, channels * multiplier)


def _depthwise(call: Call, x: Array, filter: Array) -> Array:
    xp, attrs = call.xp, call.attrs
    if 0 in call.shape:
        return xp.empty(call.shape, x.dtype)
    windows = windows_of(attrs, x.shape, filter.shape[:2])
    padded = windows.pad(xp, channels_last(attrs, x))[..., None]
    taps = zip(windows.taps(), filter.reshape(-1, *filter.shape[2:]), strict=True)
    total = functools.reduce(operator.iadd, (padded[tap] * weights for tap, weights in taps))
    return in_data_format(attrs, total.reshape(nhwc(attrs, call.shape)))


_WINDOWS = {
    "T": type_in(FLOATS),
    "strides": integers(),
    "padding": choice("SAME", "VALID", "EXPLICIT"),
    "explicit_paddings": INTEGERS,
    "data_format": DATA_FORMAT,
    "dilations": integers((1, 1, 1, 1)),
}
_OF_FLOATS = {**_WINDOWS, "use_cudnn_on_gpu": flag(True)}  # a hint, which changes no result
_WITH_INT32 = {**_OF_FLOATS, "T": type_in(FLOATS | {INT32})}
_INPUT, _FILTER, _GRADIENT, _OUTPUT = Arg("input"), Arg("filter"), Arg("out_backprop"), [Arg("output")]

define("Conv2D", [_INPUT, _FILTER], _OUTPUT, _WITH_INT32, _convolved, in_float32(_convolve))
define(
    "DepthwiseConv2dNative", [_INPUT, _FILTER], _OUTPUT, _WINDOWS, _depthwise_shape, in_float32(_depthwise)
)
define(
    "Conv2DBackpropInput",
    [Arg("input_sizes", INT32, read=shapes.vector), _FILTER, _GRADIENT],
    _OUTPUT,
    _WITH_INT32,
    _input_gradient_shape,
    _input_gradient,
)
define(
    "Conv2DBackpropFilter",
    [_INPUT, Arg("filter_sizes", INT32, read=shapes.vector), _GRADIENT],
    _OUTPUT,
    _OF_FLOATS,
    _filter_gradient_shape,
    in_float32(_filter_gradient),
)
