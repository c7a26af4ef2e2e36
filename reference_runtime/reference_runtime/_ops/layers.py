"""Biases, batch normalisation and losses."""

import math

from reference_runtime._core.dtypes import FLOAT32, FLOATS, HALVES, INDICES, INT64, NUMBERS, Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import DATA_FORMAT, choice, flag, real, type_in
from reference_runtime._ops.definition import Call, define, in_float32, widened
from reference_runtime._ops.reductions import log_softmax, mean_over, sum_over
from reference_runtime._ops.slicing import check_indices


def _channel_axis(attrs: Attrs, shape: Shape) -> int:
    if len(shape) < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, but has shape {shape}")
    return len(shape) - 1 if attrs["data_format"].endswith("C") else 1


def _other_axes(attrs: Attrs, shape: Shape) -> Shape:
    return shapes.replaced(tuple(range(len(shape))), _channel_axis(attrs, shape))


def _by_channel(attrs: Attrs, vector: Array, shape: Shape) -> Array:
    """The vector, such that it broadcasts along the channels of `shape`."""
    return vector.reshape(vector.shape + (1,) * (len(shape) - 1 - _channel_axis(attrs, shape)))


def _channels(attrs: Attrs, shape: Shape, **vectors: Shape) -> Shape:
    channels = (shape[_channel_axis(attrs, shape)],)
    for name, given in vectors.items():
        if given != channels:
            raise InvalidArgumentError(
                f"{name} must have shape {channels}, one for each channel, not {given}"
            )
    return channels


def _biased_shape(attrs: Attrs, value: Shape, bias: Shape) -> Shape:
    _channels(attrs, value, bias=bias)
    return value


_BIAS = [Arg("output")], {"T": type_in(NUMBERS), "data_format": DATA_FORMAT}
define(
    "BiasAdd",
    [Arg("value"), Arg("bias")],
    *_BIAS,
    _biased_shape,
    lambda call, x, bias: x + _by_channel(call.attrs, bias, x.shape),
)
define(
    "BiasAddGrad",
    [Arg("out_backprop")],
    *_BIAS,
    _channels,
    in_float32(lambda call, x: sum_over(call, x, _other_axes(call.attrs, x.shape))),
)


def _normalised_shapes(
    attrs: Attrs, x: Shape, scale: Shape, offset: Shape, mean: Shape, variance: Shape
) -> list[Shape]:
    if len(x) != len(attrs["data_format"]):
        raise InvalidArgumentError(f"x has shape {x}, which does not fit the format {attrs['data_format']}")
    channels = _channels(attrs, x, scale=scale, offset=offset)
    unused = attrs["is_training"] and attrs["exponential_avg_factor"] == 1
    if not (unused and len(mean) == len(variance) == 1):
        _channels(attrs, x, mean=mean, variance=variance)
    return [x, *[channels] * 4, ()]


def _normalise(
    call: Call, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
) -> list[Array]:
    attrs, dtype, shape, running = call.attrs, x.dtype, x.shape, [mean, variance]
    if attrs["is_training"]:
        axes, factor = _other_axes(attrs, shape), attrs["exponential_avg_factor"]
        mean, count = mean_over(call, widened(x), axes), math.prod(shape[axis] for axis in axes)
    centred = widened(x) - _by_channel(attrs, mean, shape)
    if attrs["is_training"]:
        variance = mean_over(call, centred * centred, axes)
        latest = [mean, variance * (count / max(count - 1, 1))]  # the running variance is the unbiased one
        pairs = zip(running, latest, strict=True)
        running = latest if factor == 1 else [(1 - factor) * old + factor * new for old, new in pairs]
    centred *= _by_channel(attrs, scale / call.xp.sqrt(variance + attrs["epsilon"]), shape)
    centred += _by_channel(attrs, offset, shape)
    return [centred.astype(dtype, copy=False), *running, mean, variance, call.xp.zeros((), FLOAT32)]


define(
    "FusedBatchNormV3",
    [Arg("x"), *[Arg(name, "U") for name in ("scale", "offset", "mean", "variance")]],
    [Arg("y"), Arg("batch_mean", "U"), Arg("batch_variance", "U")]
    + [Arg(f"reserve_space_{number}", "U") for number in (1, 2, 3)],
    {
        "T": type_in(HALVES | {FLOAT32}),
        "U": type_in(frozenset({FLOAT32})),
        "epsilon": real(0.0001),
        "exponential_avg_factor": real(1.0),
        "data_format": choice("NHWC", "NCHW", "NDHWC", "NCDHW", default="NHWC"),
        "is_training": flag(True),
    },
    _normalised_shapes,
    _normalise,
)


def _loss_shapes(attrs: Attrs, logits: Shape, labels: Shape) -> list[Shape]:
    if len(both := shapes.broadcast(logits, labels)) != 2:
        raise InvalidArgumentError(
            f"features and labels must make a matrix, but have shapes {logits} and {labels}"
        )
    return [both[:1], both]


def _cross_entropy(call: Call, logits: Array, labels: Array) -> list[Array]:
    """A class with no share in the label adds nothing, even if its logit is minus infinity."""
    logs = log_softmax(call, call.xp.broadcast_to(logits, call.shapes[1]))
    return [call.xp.where(labels == 0, 0, labels * -logs).sum(1), call.xp.exp(logs) - labels]


def _sparse_loss_shapes(attrs: Attrs, logits: Shape, labels: Shape) -> list[Shape]:
    if len(logits) != 2 or not logits[1] or labels != logits[:1]:
        raise InvalidArgumentError(
            f"features must be a matrix with some columns, and labels have one entry for each row, but their "
            f"shapes are {logits} and {labels}"
        )
    return [labels, logits]


def _sparse_cross_entropy(call: Call, logits: Array, labels: Array) -> list[Array]:
    check_indices(labels, logits.shape[1], "label")
    return _cross_entropy(
        call, logits, (labels[:, None] == call.xp.arange(logits.shape[1])).astype(logits.dtype)
    )


_LOSS = [Arg("loss"), Arg("backprop")]
define(
    "SoftmaxCrossEntropyWithLogits",
    [Arg("features"), Arg("labels")],
    _LOSS,
    {"T": type_in(FLOATS)},
    _loss_shapes,
    in_float32(_cross_entropy),
)
define(
    "SparseSoftmaxCrossEntropyWithLogits",
    [Arg("features"), Arg("labels", "Tlabels")],
    _LOSS,
    {"T": type_in(FLOATS), "Tlabels": type_in(INDICES, INT64)},
    _sparse_loss_shapes,
    in_float32(_sparse_cross_entropy),
)
