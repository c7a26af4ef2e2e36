"""One valid call of each stateless op, for the clauses that hold for all ops alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT, EXACT_ANY_ZERO, Tolerance
from tensorproof_suite.runtime._support.context import Attrs, Inputs, Tensor
from tensorproof_suite.runtime._support.dtypes import BOOL, FLOAT32, INT32, INT64, Array, f32, i32
from tensorproof_suite.runtime._support.elementwise import KERNELS, Kernel
from tensorproof_suite.runtime._support.runtime import Runtime


@dataclass(frozen=True)
class Example:
    """`attrs` are those that the call needs, and `inferred` those that follow from its inputs."""

    op: str
    inputs: list[Any]
    outputs: list[Array]
    inferred: Attrs
    attrs: Attrs = field(default_factory=dict)
    tolerance: Tolerance = EXACT

    def check(
        self,
        runtime: Runtime,
        inputs: Inputs | None = None,
        attrs: Attrs | None = None,
        *,
        device: str | None = None,
    ) -> list[Tensor]:
        """Run it, on other `inputs` that hold the same values if given, and with further `attrs`."""
        inputs = self.inputs if inputs is None else inputs
        attrs = {**self.attrs, **(attrs or {})}
        return runtime.check(self.op, inputs, self.outputs, attrs, tolerance=self.tolerance, device=device)

    def map_inputs(self, convert: Callable[[Array], Any]) -> list[Any]:
        return [list(map(convert, each)) if isinstance(each, list) else convert(each) for each in self.inputs]


def example(op: str) -> Example:
    return _elementwise(KERNELS[op]) if op in KERNELS else _OTHERS[op]


def _elementwise(kernel: Kernel) -> Example:
    dtype = kernel.usual_dtype
    inputs = kernel.sample([(2, 3)] * kernel.arity, dtype)
    inferred = {} if dtype == BOOL else {"T": dtype}
    return Example(kernel.op, inputs, [kernel.expected(inputs)], inferred, tolerance=kernel.real_tolerance)


def _others() -> list[Example]:
    x, y = f32([[1, -2, 3], [4, 5, -6]]), f32([[7.0, 8.0, -9.0], [-1.0, 0.5, 2.0]])
    mask, one, row = np.array([[True, False, True], [False, False, True]]), i32(1), f32([[1, 2, 4]])
    softmax = np.exp(row) / np.exp(row.astype(float)).sum()

    def call(
        op: str, inputs: list[Any], output: Any, attrs: Attrs | None = None, **inferred: object
    ) -> Example:
        outputs = output if isinstance(output, list) else [np.asarray(output)]
        tolerance = CLOSE_ANY_ZERO.relative_to(1) if "Softmax" in op else EXACT
        return Example(op, inputs, outputs, inferred, attrs or {}, tolerance)

    of_floats = partial(call, T=FLOAT32)
    return [
        of_floats("AddN", [[x, y]], x + y, N=2),
        of_floats("Softmax", [row], f32(softmax)),
        of_floats("LogSoftmax", [row], f32(np.log(softmax))),
        of_floats("MatMul", [x, y.T], x @ y.T),
        of_floats("BatchMatMulV2", [x[None], y.T[None]], (x @ y.T)[None]),
        of_floats("Sum", [x, i32([1])], x.sum(1), Tidx=INT32),
        of_floats("Prod", [x, i32([1])], x.prod(1), Tidx=INT32),
        of_floats("Mean", [x, i32([0])], x.mean(0), Tidx=INT32),
        of_floats("Max", [x, i32([1])], x.max(1), Tidx=INT32),
        of_floats("Min", [x, i32([1])], x.min(1), Tidx=INT32),
        call("All", [mask, i32([0])], mask.all(0), Tidx=INT32),
        call("Any", [mask, i32([0])], mask.any(0), Tidx=INT32),
        of_floats("ArgMax", [x, one], x.argmax(1).astype(INT64), Tidx=INT32),
        of_floats("ArgMin", [x, one], x.argmin(1).astype(INT64), Tidx=INT32),
        call("Cast", [x], i32(x), {"DstT": INT32}, SrcT=FLOAT32),
        of_floats("Select", [mask, x, y], np.where(mask, x, y)),
        of_floats("SelectV2", [mask, x, y], np.where(mask, x, y)),
        of_floats("Identity", [x], x),
        call("IdentityN", [[x, one]], [x, one], T=[FLOAT32, INT32]),
        of_floats("Shape", [x], i32([2, 3])),
        of_floats("Size", [x], i32(6)),
        of_floats("Rank", [x], i32(2)),
        of_floats("Reshape", [x, i32([3, 2])], x.reshape(3, 2), Tshape=INT32),
        of_floats("ExpandDims", [x, one], x[:, None], Tdim=INT32),
        of_floats("Squeeze", [x[:, None]], x),
        of_floats("Transpose", [x, i32([1, 0])], x.T, Tperm=INT32),
        of_floats("BroadcastTo", [x, i32([2, 2, 3])], np.stack([x, x]), Tidx=INT32),
        of_floats("ZerosLike", [x], np.zeros_like(x)),
        of_floats("OnesLike", [x], np.ones_like(x)),
        of_floats("ConcatV2", [[x, y], one], np.hstack([x, y]), N=2, Tidx=INT32),
        of_floats("Concat", [one, [x, y]], np.hstack([x, y]), N=2),
        of_floats("Split", [i32(0), x], [x[:1], x[1:]], {"num_split": 2}),
        of_floats("Pack", [[x, y]], np.stack([x, y]), N=2),
        of_floats("Unpack", [x], [x[0], x[1]], {"num": 2}),
        of_floats("Slice", [x, i32([0, 1]), i32([2, 2])], x[:, 1:], Index=INT32),
        call("GatherV2", [x, i32([2, 0]), one], x[:, [2, 0]], Tparams=FLOAT32, Tindices=INT32, Taxis=INT32),
        of_floats("Fill", [i32([1, 2]), f32(7)], f32([[7, 7]]), index_type=INT32),
        call("Range", [f32(1), f32(6), f32(2)], f32([1, 3, 5]), Tidx=FLOAT32),
        of_floats("OneHot", [i32([1, 0]), i32(2), f32(5), f32(-1)], f32([[-1, 5], [5, -1]]), TI=INT32),
        call("Assert", [np.array(True), [x, one]], [], T=[FLOAT32, INT32]),
    ]


def _of_models() -> list[Example]:
    x, places, ids = f32([[1, -2, 3], [4, 5, -6]]), i32([[1, 2], [0, 1]]), i32([1, 1])
    # Two windows of 2 by 2, side by side.
    image, kernel = f32(np.arange(16)).reshape(1, 2, 4, 2), f32(np.arange(16) % 3).reshape(2, 2, 2, 2)
    windows, gradient = image.reshape(2, 2, 2, 2).swapaxes(0, 1), f32([[1, 2], [3, -4]])
    sliding: dict[str, object] = {"strides": [1, 2, 2, 1], "padding": "VALID"}
    pooling, greatest = {**sliding, "ksize": [1, 2, 2, 1]}, windows.max((1, 2))[None, None]
    routed = np.zeros_like(image)
    routed[0, 1, 1::2] = gradient

    def call(
        op: str, inputs: list[Any], output: Any, attrs: Attrs | None = None, **inferred: object
    ) -> Example:
        outputs = output if isinstance(output, list) else [np.ascontiguousarray(output)]
        types = inferred if "Tparams" in inferred else {"T": FLOAT32, **inferred}
        return Example(op, inputs, outputs, types, attrs or {}, EXACT_ANY_ZERO)

    def summed(formula: str, *operands: Array) -> Array:
        return f32(np.einsum(formula, *operands))

    return [
        call("Conv2D", [image, kernel], summed("wijc,ijco->wo", windows, kernel)[None, None], sliding),
        call(
            "DepthwiseConv2dNative",
            [image, kernel],
            summed("wijc,ijcm->wcm", windows, kernel).reshape(1, 1, 2, 4),
            sliding,
        ),
        call(
            "Conv2DBackpropInput",
            [i32(image.shape), kernel, gradient[None, None]],
            summed("wo,ijco->iwjc", gradient, kernel).reshape(image.shape),
            sliding,
        ),
        call(
            "Conv2DBackpropFilter",
            [image, i32(kernel.shape), gradient[None, None]],
            summed("wijc,wo->ijco", windows, gradient),
            sliding,
        ),
        call("MaxPool", [image], greatest, pooling),
        call("AvgPool", [image], windows.mean((1, 2))[None, None], pooling),
        call("MaxPoolGrad", [image, greatest, gradient[None, None]], routed, pooling),
        call("BiasAdd", [x, x[0]], x + x[0]),
        call("BiasAddGrad", [x], x.sum(0)),
        call("ReluGrad", [-x, x], np.minimum(-x, 0)),
        call("StridedSlice", [x, i32([1, 0]), i32([2, 3]), i32([1, 2])], x[1:, ::2], Index=INT32),
        call("Pad", [x, places], np.pad(x, places), Tpaddings=INT32),
        call("PadV2", [x, places, f32(7)], np.pad(x, places, constant_values=7), Tpaddings=INT32),
        call("Tile", [x, i32([2, 1])], np.vstack([x, x]), Tmultiples=INT32),
        call("SplitV", [x, i32([1, 2]), i32(1)], [x[:, :1], x[:, 1:]], {"num_split": 2}, Tlen=INT32),
        call("ReverseV2", [x, i32([1])], x[:, ::-1], Tidx=INT32),
        call("Cumsum", [x, i32(1)], x.cumsum(1), Tidx=INT32),
        call("TopKV2", [x, i32(1)], [f32([[3], [5]]), i32([[2], [1]])], Tk=INT32),
        call("Where", [np.maximum(x, 0)], np.argwhere(x > 0).astype(INT64)),
        call("GatherNd", [x, places], f32([-6, -2]), Tparams=FLOAT32, Tindices=INT32),
        call("ScatterNd", [places, f32([7, 8]), i32([2, 3])], f32([[0, 8, 0], [0, 0, 7]]), Tindices=INT32),
        call("TensorScatterUpdate", [x, places, f32([7, 8])], f32([[1, 8, 3], [4, 5, 7]]), Tindices=INT32),
        call("UnsortedSegmentSum", [x, ids, i32(2)], f32([[0, 0, 0], [5, 3, -3]]), Tindices=INT32),
    ]


_OTHERS = {each.op: each for each in _others() + _of_models()}
OPS = [*KERNELS, *_OTHERS]
OPS_WITH_OUTPUTS = [op for op in OPS if op != "Assert"]
