"""Convolutions, poolings and their gradients. Images are [batch, height, width, channels]."""

import numpy as np

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    INT64,
    UINT8,
    f32,
    i32,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.examples import example
from tensorproof_suite.runtime.ops.networks._windows import COMMON, EXPLICIT, UNEQUAL_STRIDES, Windows

OF_TERMS = f"{WITHIN}, relative to the sum of the terms' magnitudes"
EVERY = COMMON | UNEQUAL_STRIDES | EXPLICIT


def each_layer(windows, dtypes):
    """Every arrangement of windows in float32, and a usual one in each other dtype."""
    layers = {f"float32-{name}": (FLOAT32, each, 2) for name, each in windows.items()}
    layers |= {dtype.name: (dtype, COMMON["same_strided"], 2) for dtype in dtypes if dtype != FLOAT32}
    return cases("dtype, windows, batch", {**layers, "float32-no_images": (FLOAT32, Windows(), 0)})


def data(dtype, *shapes):
    """In 16 bits, numbers that a sum does not have to round."""
    draw = sample if dtype in (FLOAT32, FLOAT64) else whole_numbers
    return [draw(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


def check_sums(runtime, op, inputs, attrs, formula, operands):
    expected, scale = formula(*map(widen, operands)), formula(*(abs(widen(each)) for each in operands))
    tolerance = CLOSE_ANY_ZERO.relative_to(scale)
    runtime.check(op, inputs, narrow(expected, operands[0].dtype), attrs, tolerance=tolerance)


OPS_451 = Clause(
    "OPS-451",
    f"""Conv2D sums each window of an image times a [height, width, in, out] filter, which is not flipped,
    {OF_TERMS}. VALID does not pad. SAME pads with zeros to give ceil(size / stride) windows, and puts an odd
    row or column last. EXPLICIT pads as told.""",
)


@OPS_451
@each_layer(EVERY, (*FLOATS, INT32))
@sampled
@runs("Conv2D")
def test_conv2d(runtime, dtype, windows, batch):
    operands = data(dtype, (batch, *windows.image, 3), (*windows.window, 3, 5))
    check_sums(runtime, "Conv2D", operands, windows.attrs, windows.convolved, operands)


@OPS_451
@runs("Conv2D")
def test_conv2d_of_a_large_layer(runtime):
    """Enough for a kernel to work in blocks, each with a remainder."""
    windows = Windows(image=(13, 11), window=(3, 3))
    x, filter = (whole_numbers(shape) for shape in [(13, *windows.image, 67), (*windows.window, 67, 19)])
    runtime.check(
        "Conv2D", [x, filter], f32(windows.convolved(x, filter)), windows.attrs, tolerance=EXACT_ANY_ZERO
    )


@Clause("OPS-452", "With dilations, the elements of Conv2D's windows lie that far apart in the image.")
@cases(
    "windows",
    {
        "same": Windows(dilations=(2, 3)),
        "valid": Windows(dilations=(2, 3), padding="VALID"),
        "strided": Windows(dilations=(2, 2), strides=(3, 2)),
    },
)
@runs("Conv2D")
def test_dilated_conv2d(runtime, windows):
    operands = data(FLOAT32, (2, *windows.image, 3), (*windows.window, 3, 5))
    check_sums(runtime, "Conv2D", operands, windows.attrs, windows.convolved, operands)


@Clause(
    "OPS-453",
    """If an image has g times the channels that Conv2D's filter takes, the image's channels and the output's
    form g consecutive groups, which are convolved apart.""",
)
@cases("groups", {"two": 2, "one_for_each_channel": 6})
@runs("Conv2D")
def test_grouped_conv2d(runtime, groups):
    def grouped(x, filter):
        parts = map(windows.convolved, np.split(x, groups, 3), np.split(filter, groups, 3))
        return np.concatenate(list(parts), 3)

    windows = Windows()
    operands = data(FLOAT32, (2, *windows.image, 6), (*windows.window, 6 // groups, 12))
    check_sums(runtime, "Conv2D", operands, windows.attrs, grouped, operands)


@Clause(
    "OPS-454",
    f"""DepthwiseConv2dNative convolves each channel c alone with a [height, width, in, m] filter, to give the
    channels from c * m on, {OF_TERMS}. It pads as Conv2D does.""",
)
@each_layer(COMMON | EXPLICIT, FLOATS)
@cases("channels, multiplier", {"single": (9, 1), "double": (3, 2)})
@sampled
@runs("DepthwiseConv2dNative")
def test_depthwise(runtime, channels, multiplier, dtype, windows, batch):
    def formula(x, filter):
        return windows.convolved(
            x, filter, lambda pixels, weights: pixels.repeat(multiplier, 1) * weights.ravel()
        )

    operands = data(dtype, (batch, *windows.image, channels), (*windows.window, channels, multiplier))
    check_sums(runtime, "DepthwiseConv2dNative", operands, windows.attrs, formula, operands)


@Clause(
    "OPS-455",
    f"""Conv2DBackpropInput is the gradient of Conv2D with respect to its image, {OF_TERMS}. It is 0 where no
    window reaches.""",
)
@each_layer(EVERY, (*FLOATS, INT32))
@sampled
@runs("Conv2DBackpropInput")
def test_input_gradient(runtime, dtype, windows, batch):
    def formula(filter, gradient):
        total = np.zeros(shape)
        for output, image, tap in windows.terms():
            total[image] += gradient[output] @ filter[tap].T
        return total

    shape, operands = (
        (batch, *windows.image, 3),
        data(dtype, (*windows.window, 3, 5), (batch, *windows.output, 5)),
    )
    check_sums(runtime, "Conv2DBackpropInput", [i32(shape), *operands], windows.attrs, formula, operands)


@Clause("OPS-456", f"Conv2DBackpropFilter is the gradient of Conv2D with respect to its filter, {OF_TERMS}.")
@each_layer(EVERY, FLOATS)
@sampled
@runs("Conv2DBackpropFilter")
def test_filter_gradient(runtime, dtype, windows, batch):
    def formula(x, gradient):
        total = np.zeros(shape)
        for output, image, tap in windows.terms():
            total[tap] += x[image].T @ gradient[output]
        return total

    shape = (*windows.window, 3, 5)
    x, gradient = operands = data(dtype, (batch, *windows.image, 3), (batch, *windows.output, 5))
    check_sums(runtime, "Conv2DBackpropFilter", [x, i32(shape), gradient], windows.attrs, formula, operands)


OPS_457 = Clause(
    "OPS-457",
    """MaxPool gives the greatest element of each window, minus infinity included. Its windows lie as those of
    Conv2D do, but padding is no part of them.""",
)


@OPS_457
@each_layer(EVERY, (*FLOATS, INT8, UINT8, INT32, INT64))
@sampled
@runs("MaxPool")
def test_max_pool(runtime, dtype, windows, batch):
    x = sample((batch, *windows.image, 9), dtype)
    x[..., ::2] = -abs(x[..., ::2])  # so that padding with zeros shows
    runtime.check("MaxPool", [x], windows.pooled(x, np.max), windows.pool_attrs)


@OPS_457
@runs("MaxPool")
def test_max_pool_of_infinities(runtime):
    windows, x = Windows(image=(2, 4), window=(2, 2), strides=(2, 2)), np.full((1, 2, 4, 1), -np.inf, FLOAT32)
    x[0, 1, 3] = np.inf
    runtime.check("MaxPool", [x], windows.pooled(x, np.max), windows.pool_attrs)


OPS_458 = Clause(
    "OPS-458",
    f"""AvgPool gives the mean of each window, {OF_TERMS}. Padding counts neither in the sum nor in the number
    of terms.""",
)


@OPS_458
@each_layer(COMMON | UNEQUAL_STRIDES, FLOATS)
@sampled
@runs("AvgPool")
def test_average_pool(runtime, dtype, windows, batch):
    operands = data(dtype, (batch, *windows.image, 9))
    check_sums(
        runtime, "AvgPool", operands, windows.pool_attrs, lambda x: windows.pooled(x, np.mean), operands
    )


@OPS_458
@each_dtype(FLOATS)
@runs("AvgPool")
def test_average_of_a_large_window(runtime, dtype):
    attrs = Windows(window=(64, 64), padding="VALID").pool_attrs
    runtime.check(
        "AvgPool",
        [np.ones((1, 64, 64, 2), dtype)],
        np.ones((1, 1, 1, 2), dtype),
        attrs,
        tolerance=CLOSE_ANY_ZERO,
    )


def routed(windows, x, gradient):
    """Each window's gradient, at its first maximum."""
    total, unclaimed, greatest = np.zeros(x.shape), np.ones(gradient.shape, bool), windows.pooled(x, np.max)
    for output, image, _ in windows.terms():
        claims = unclaimed[output] & (x[image] == greatest[output])
        total[image] += claims * widen(gradient[output])
        unclaimed[output] &= ~claims
    return narrow(total, x.dtype)


def check_pool_gradient(runtime, windows, x):
    gradient = whole_numbers((len(x), *windows.output, x.shape[3]), x.dtype)
    inputs = [x, windows.pooled(x, np.max), gradient]
    runtime.check(
        "MaxPoolGrad", inputs, routed(windows, x, gradient), windows.pool_attrs, tolerance=EXACT_ANY_ZERO
    )


@Clause(
    "OPS-459",
    """MaxPoolGrad gives the gradient of each window to the place of its maximum, adds those that meet there,
    and is 0 elsewhere.""",
)
@each_layer(EVERY, FLOATS)
@sampled
@runs("MaxPoolGrad")
def test_max_pool_gradient(runtime, dtype, windows, batch):
    shape = (batch, *windows.image, 3)
    check_pool_gradient(
        runtime,
        windows,
        narrow(np.random.RandomState(0).permutation(np.prod(shape)) - 200, dtype).reshape(shape),
    )


@Clause("OPS-460", "Of equal maxima, MaxPoolGrad gives a window's whole gradient to the first, row by row.")
@cases("windows", {name: COMMON[name] for name in ("same", "valid_strided")})
@runs("MaxPoolGrad")
def test_max_pool_gradient_at_ties(runtime, windows):
    check_pool_gradient(runtime, windows, np.maximum(whole_numbers((2, *windows.image, 3)) - 3, 0))


# The places of the inputs that are images.
IMAGES = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"], (0,)),
    "Conv2DBackpropInput": (2,),
    "Conv2DBackpropFilter": (0, 2),
    "MaxPoolGrad": (0, 1, 2),
}


@Clause(
    "OPS-461",
    """With the data_format NCHW, the channels come second in the images of a convolution, a pooling or their
    gradients, and in strides and ksize. A device that lacks this format says so, with UNIMPLEMENTED or
    INVALID_ARGUMENT.""",
)
@each("op", IMAGES)
def test_channels_first(runtime, op):
    call, order = example(op), [0, 3, 1, 2]
    inputs = [x.transpose(order) if at in IMAGES[op] else x for at, x in enumerate(call.inputs)]
    if op == "Conv2DBackpropInput":
        inputs[0] = inputs[0][order]
    attrs = {name: [x[at] for at in order] if isinstance(x, list) else x for name, x in call.attrs.items()}
    expected = call.outputs[0] if op == "Conv2DBackpropFilter" else call.outputs[0].transpose(order)
    with runtime.may_refuse(Code.UNIMPLEMENTED, Code.INVALID_ARGUMENT):
        runtime.check(op, inputs, expected, {**attrs, "data_format": "NCHW"}, tolerance=call.tolerance)


OPS_462 = Clause(
    "OPS-462",
    """A convolution, a pooling or one of their gradients is INVALID_ARGUMENT for a stride of 0, an unknown
    padding, an image without 4 axes, and a filter or gradient whose shape does not fit.""",
)


@OPS_462
@each("op", IMAGES)
@cases("attrs", {"zero_stride": {"strides": [1, 0, 0, 1]}, "unknown_padding": {"padding": "FULL"}})
@sampled
def test_bad_windows(runtime, attrs, op):
    call = example(op)
    runtime.refuses(op, call.inputs, {**call.attrs, **attrs})


@OPS_462
@cases(
    "op, place, shape",
    {
        **{f"{op}-rank3": (op, places[0], (2, 4, 2)) for op, places in IMAGES.items()},
        **{f"{op}-filter": (op, 1, (2, 2, 3, 1)) for op in ("Conv2D", "DepthwiseConv2dNative")},
        **{f"{op}-gradient": (op, 2, (1, 2, 3, 2)) for op, places in IMAGES.items() if 2 in places},
    },
)
@sampled
def test_bad_shapes(runtime, op, place, shape):
    call = example(op)
    runtime.refuses(op, [*call.inputs[:place], sample(shape), *call.inputs[place + 1 :]], call.attrs)
