"""One valid call of each stateless op, for the clauses that hold for all ops alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT, Tolerance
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


_OTHERS = {each.op: each for each in _others()}
OPS = [*KERNELS, *_OTHERS]
OPS_WITH_OUTPUTS = [op for op in OPS if op != "Assert"]
