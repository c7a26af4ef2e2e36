"""Biases, batch normalisation, losses, and the gradient of Relu."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import edges, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    NUMBERS,
    REALS,
    f32,
    i32,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.elementwise import KERNELS

LAYOUTS = {
    "matrix": ((5, 19), "NHWC"),
    "rank3": ((3, 3, 3), "NHWC"),
    "rank5": ((2, 1, 3, 2, 4), "NHWC"),
    "empty": ((0, 3), "NHWC"),
}
LAYOUTS |= {"channels_first": ((2, 3, 3, 3), "NCHW"), "rank3_channels_first": ((2, 3, 3), "NCHW")}
each_biased = cases(
    "dtype, shape, data_format",
    {dtype.name: (dtype, (2, 3, 2, 9), "NHWC") for dtype in NUMBERS}
    | {f"float32-{name}": (FLOAT32, *layout) for name, layout in LAYOUTS.items()},
)


def channel_axis(data_format):
    return 1 if data_format.startswith("NC") else -1


@Clause(
    "OPS-471",
    """BiasAdd adds a vector along the last axis, or with the data_format NCHW along axis 1, as exactly as
    AddV2 does.""",
)
@each_biased
@sampled
@runs("BiasAdd")
def test_bias_add(runtime, dtype, shape, data_format):
    axis = channel_axis(data_format)
    x, bias = sample(shape, dtype), sample((shape[axis],), dtype, seed=1)
    expected = np.moveaxis(KERNELS["AddV2"].expected([np.moveaxis(x, axis, -1), bias]), -1, axis)
    runtime.check("BiasAdd", [x, bias], expected, {"data_format": data_format})


OPS_472 = Clause(
    "OPS-472",
    f"""BiasAddGrad sums over every axis but the one to which BiasAdd adds, {WITHIN}, relative to the sum of
    the terms' magnitudes, however many those are.""",
)


@OPS_472
@each_biased
@sampled
@runs("BiasAddGrad")
def test_bias_gradient(runtime, dtype, shape, data_format):
    x = whole_numbers(shape, dtype)
    expected = np.moveaxis(widen(x), channel_axis(data_format), -1).sum(tuple(range(x.ndim - 1)))
    runtime.check(
        "BiasAddGrad", [x], narrow(expected, dtype), {"data_format": data_format}, tolerance=EXACT_ANY_ZERO
    )


@OPS_472
@each_dtype((FLOAT16, BFLOAT16, FLOAT32))
@runs("BiasAddGrad")
def test_bias_gradient_of_a_batch_of_images(runtime, dtype):
    runtime.check(
        "BiasAddGrad", [np.ones((8, 32, 32, 2), dtype)], np.full(2, 8192, dtype), tolerance=CLOSE_ANY_ZERO
    )


@Clause(
    "OPS-473",
    "ReluGrad gives each finite gradient whose feature is above 0, and 0 for the others, as at 0 itself.",
)
@each_dtype(REALS)
@sampled
@runs("ReluGrad")
def test_relu_gradient(runtime, dtype):
    features = np.tile(edges(dtype)[dtype in FLOATS :], 7)  # without NaN
    gradients = sample(features.shape, dtype)
    expected = narrow(np.where(features > 0, gradients, 0), dtype)
    runtime.check("ReluGrad", [gradients, features], expected, tolerance=EXACT_ANY_ZERO)


each_normalised = cases(
    "dtype, shape, attrs, shift",
    {
        **{dtype.name: (dtype, (2, 3, 4, 9), {}, 0) for dtype in (FLOAT16, BFLOAT16, FLOAT32)},
        "float32-epsilon": (FLOAT32, (2, 3, 4, 9), {"epsilon": 0.5}, 0),
        "float32-running": (FLOAT32, (2, 3, 4, 9), {"exponential_avg_factor": 0.25}, 0),
        "float32-channels_first": (FLOAT32, (2, 3, 3, 3), {"data_format": "NCHW"}, 0),
        "float32-volumes": (FLOAT32, (2, 2, 3, 2, 3), {"data_format": "NDHWC"}, 0),
        "float32-one_pixel": (FLOAT32, (1, 1, 1, 3), {}, 0),
        "float32-far_from_zero": (FLOAT32, (2, 2, 2, 3), {}, 4096),
    },
)


def check_batch_norm(runtime, dtype, shape, attrs, shift):
    axis = channel_axis(attrs.get("data_format", "NHWC"))
    x = narrow(widen(whole_numbers(shape) if shift else sample(shape)) + shift, dtype)
    scale, offset, mean, variance = (sample((shape[axis],), seed=seed) for seed in range(1, 5))
    inputs = [x, scale, offset, mean + shift, abs(variance)]
    rows, (mean, variance) = np.moveaxis(widen(x), axis, -1), map(widen, inputs[3:])
    moments = []
    if attrs.get("is_training", True):
        pixels, factor = rows.reshape(-1, shape[axis]), attrs.get("exponential_avg_factor", 1)
        unbiased = pixels.var(0, ddof=min(len(pixels) - 1, 1))
        moments = [(1 - factor) * mean + factor * pixels.mean(0), (1 - factor) * variance + factor * unbiased]
        mean, variance = pixels.mean(0), pixels.var(0)
    slope = scale / np.sqrt(variance + attrs.get("epsilon", 1e-4))
    y, size = (rows - mean) * slope + offset, (abs(rows).max() + abs(mean)) * abs(slope) + abs(offset)
    tensors = runtime.tensors(inputs)
    outputs = runtime.execute("FusedBatchNormV3", tensors, attrs, outputs=6)
    tolerance = CLOSE_ANY_ZERO.relative_to(np.moveaxis(np.broadcast_to(size, y.shape), -1, axis))
    runtime.expect(outputs[0], narrow(np.moveaxis(y, -1, axis), dtype), tolerance)
    for output, moment in zip(outputs[1:], moments, strict=False):
        runtime.expect(output, f32(moment), CLOSE_ANY_ZERO.relative_to(abs(moment) + 4))
    runtime.expect_unchanged(tensors)


@Clause(
    "OPS-474",
    f"""With is_training false, FusedBatchNormV3 gives (x - mean) / sqrt(variance + epsilon) * scale + offset
    for each channel, {WITHIN}, relative to the terms' magnitudes. The four vectors are float32, whatever x
    is.""",
)
@each_normalised
@sampled
@runs("FusedBatchNormV3")
def test_batch_norm_in_inference(runtime, dtype, shape, attrs, shift):
    check_batch_norm(runtime, dtype, shape, {**attrs, "is_training": False}, shift)


@Clause(
    "OPS-475",
    """In training, which is the default, FusedBatchNormV3 normalises by the batch's own mean and variance,
    however far the mean is from 0. Its next two outputs are the given mean and variance, moved by
    exponential_avg_factor (1 by default) toward the batch's mean and its unbiased variance.""",
)
@each_normalised
@sampled
@runs("FusedBatchNormV3")
def test_batch_norm_in_training(runtime, dtype, shape, attrs, shift):
    check_batch_norm(runtime, dtype, shape, attrs, shift)


LOGITS = {dtype.name: sample((5, 19), dtype) for dtype in FLOATS} | {
    "float32-one_class": sample((3, 1)),
    "float32-no_rows": sample((0, 3)),
    "float32-large": f32([[1000, 1000, 996], [-1000, -1004, -1000], [0, -2000, 1]]),
    "float64-large": narrow([[1000, 996], [0, -2000]], FLOAT64),
}


def check_loss(runtime, op, logits, labels, shares):
    shifted = widen(logits) - widen(logits).max(1, keepdims=True)
    with np.errstate(under="ignore"):
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        loss, gradient = -(shares * logs).sum(1), np.exp(logs) - shares
    tensors = runtime.tensors([logits, labels])
    outputs = runtime.execute(op, tensors, outputs=2)
    runtime.expect(outputs[0], narrow(loss, logits.dtype), CLOSE_ANY_ZERO.relative_to(1 + loss))
    runtime.expect(outputs[1], narrow(gradient, logits.dtype), CLOSE_ANY_ZERO.relative_to(1))
    runtime.expect_unchanged(tensors)


@Clause(
    "OPS-476",
    f"""SoftmaxCrossEntropyWithLogits gives each row's sum of -labels * LogSoftmax(features), and the gradient
    Softmax(features) - labels, {WITHIN}, relative to 1 plus the loss and to 1. Large logits do not overflow,
    and a very unlikely label has a finite loss.""",
)
@cases("logits", LOGITS)
@sampled
@runs("SoftmaxCrossEntropyWithLogits")
def test_cross_entropy(runtime, logits):
    weights = abs(sample(logits.shape, seed=1))
    labels = narrow(weights / weights.sum(1, keepdims=True), logits.dtype)
    check_loss(runtime, "SoftmaxCrossEntropyWithLogits", logits, labels, widen(labels))


@Clause(
    "OPS-477",
    """SparseSoftmaxCrossEntropyWithLogits gives the same for labels that are each row's class, as int32 or
    int64.""",
)
@cases("logits", LOGITS)
@each_dtype(INDICES, "index")
@sampled
@runs("SparseSoftmaxCrossEntropyWithLogits")
def test_sparse_cross_entropy(runtime, index, logits):
    rows, classes = logits.shape
    labels = (np.arange(rows, dtype=index) * 7 - 1) % classes
    check_loss(runtime, "SparseSoftmaxCrossEntropyWithLogits", logits, labels, np.eye(classes)[labels])


@Clause(
    "OPS-478",
    """These are INVALID_ARGUMENT: a bias, scale or mean without one entry for each channel, a bias on fewer
    than 2 axes, ReluGrad of two shapes, and a cross-entropy whose logits are no matrix or whose labels do not
    fit them.""",
)
@cases(
    "op, inputs, attrs",
    {
        "short_bias": ("BiasAdd", [(2, 3), (2,)], {}),
        "one_bias": ("BiasAdd", [(2, 3), (1,)], {}),
        "bias_matrix": ("BiasAdd", [(2, 3), (1, 3)], {}),
        "bias_on_vector": ("BiasAdd", [(3,), (3,)], {}),
        "bias_gradient_of_vector": ("BiasAddGrad", [(3,)], {}),
        "relu_gradient": ("ReluGrad", [(2, 3), (3,)], {}),
        "short_scale": ("FusedBatchNormV3", [(1, 2, 2, 3), (1,), (3,), (3,), (3,)], {}),
        "short_mean": ("FusedBatchNormV3", [(1, 2, 2, 3), (3,), (3,), (1,), (3,)], {"is_training": False}),
        "other_classes": ("SoftmaxCrossEntropyWithLogits", [(2, 3), (2, 4)], {}),
        "rank3_logits": ("SoftmaxCrossEntropyWithLogits", [(2, 2, 3), (2, 2, 3)], {}),
        "other_rows": ("SparseSoftmaxCrossEntropyWithLogits", [(2, 3), i32([0])], {}),
    },
)
@sampled
def test_bad_shapes_of_layers(runtime, op, inputs, attrs):
    runtime.refuses(op, [sample(each) if isinstance(each, tuple) else each for each in inputs], attrs, room=6)
