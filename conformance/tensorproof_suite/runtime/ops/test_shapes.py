"""Ops that report or rearrange a tensor's shape."""

import math

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each_dtype, each_shape, runs, sampled
from tensorproof_suite.runtime._support.data import awkward, mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, BOOL, FLOAT32, INDICES, INT32, INT64, i32

OPS_601 = Clause("OPS-601", "Identity gives its input, with NaNs, signed zeros and subnormals as they were.")


@OPS_601
@each_dtype(ALL)
@sampled
@runs("Identity")
def test_identity(runtime, dtype):
    runtime.check("Identity", [awkward(dtype)], awkward(dtype))


@OPS_601
@each_shape
@runs("Identity")
def test_identity_shapes(runtime, shape):
    runtime.check("Identity", [sample(shape)], sample(shape))


@Clause("OPS-602", "IdentityN gives each tensor of a list, in order, whatever their dtypes and shapes.")
@cases(
    "dtypes",
    {"one": [FLOAT32], "alike": [FLOAT32] * 3, "mixed": [INT32, BOOL, FLOAT32], "every_dtype": ALL},
)
@runs("IdentityN")
def test_identity_n(runtime, dtypes):
    values = [mixed_sample((2, at % 3, 2)[: at % 4], dtype, seed=at) for at, dtype in enumerate(dtypes)]
    runtime.check("IdentityN", [values], values)


each_out_type = cases("attrs", {"default": {}, "int32": {"out_type": INT32}, "int64": {"out_type": INT64}})


@Clause("OPS-603", "Shape gives the lengths of the axes as a vector of out_type, which defaults to int32.")
@each_out_type
@each_shape
@sampled
@runs("Shape")
def test_shape(runtime, shape, attrs):
    runtime.check("Shape", [sample(shape)], np.array(shape, attrs.get("out_type", INT32)), attrs)


@Clause("OPS-604", "Size gives the number of elements as a scalar of out_type, which defaults to int32.")
@each_out_type
@each_shape
@sampled
@runs("Size")
def test_size(runtime, shape, attrs):
    runtime.check("Size", [sample(shape)], np.array(math.prod(shape), attrs.get("out_type", INT32)), attrs)


@Clause("OPS-605", "Rank gives the number of axes as an int32 scalar.")
@each_shape
@runs("Rank")
def test_rank(runtime, shape):
    runtime.check("Rank", [sample(shape)], i32(len(shape)))


OPS_606 = Clause(
    "OPS-606",
    """Reshape deals the elements, in row-major order, into the shape that an int32 or int64 vector gives. One
    length may be -1, and is worked out from the others.""",
)


@OPS_606
@each_dtype(ALL)
@sampled
@runs("Reshape")
def test_reshape(runtime, dtype):
    x = mixed_sample((4, 6), dtype)
    runtime.check("Reshape", [x, i32([3, 8])], x.reshape(3, 8))


@OPS_606
@each_dtype(INDICES, "index")
@cases(
    "shape, wanted",
    {
        "flatten": ((2, 3, 4), [-1]),
        "inferred_middle": ((24,), [2, -1, 4]),
        "same": ((2, 3), [2, 3]),
        "to_scalar": ((1, 1), []),
        "from_scalar": ((), [1, -1]),
        "empty": ((0, 3), [5, 0]),
        "empty_inferred": ((0, 3), [2, -1]),
    },
)
@sampled
@runs("Reshape")
def test_reshape_shapes(runtime, shape, wanted, index):
    x = sample(shape)
    runtime.check("Reshape", [x, np.array(wanted, index)], x.reshape(wanted))


@OPS_606
@runs("Reshape")
def test_reshapes_in_turn(runtime):
    """The shape is data: calls that agree in every dtype and shape may still differ in it."""
    x = sample((24,))
    for wanted in ([4, 6], [6, 4], [-1, 8]):
        runtime.check("Reshape", [x, i32(wanted)], x.reshape(wanted))


@Clause(
    "OPS-607",
    """Reshape is INVALID_ARGUMENT if the number of elements would change, for more than one -1 or a length
    below that, and for a shape that is a matrix.""",
)
@cases(
    "wanted",
    {
        "fewer": [5],
        "more": [2, 4],
        "to_scalar": [],
        "to_empty": [0, 6],
        "indivisible": [4, -1],
        "inferred_beside_zero": [0, -1],
        "two_inferred": [-1, -1],
        "negative": [-2, 3],
        "two_negative": [-2, -3],
        "matrix": [[2, 3]],
    },
)
@runs("Reshape")
def test_reshape_bad_shape(runtime, wanted):
    runtime.refuses("Reshape", [sample((2, 3)), i32(wanted)])


OPS_608 = Clause(
    "OPS-608",
    """ExpandDims inserts an axis of length 1 at the place that an int32 or int64 scalar names, counted from
    the result's end if negative.""",
)


@OPS_608
@each_dtype(ALL)
@sampled
@runs("ExpandDims")
def test_expand_dims(runtime, dtype):
    x = mixed_sample((4, 6), dtype)
    runtime.check("ExpandDims", [x, i32(1)], x[:, None])


@OPS_608
@each_dtype(INDICES, "index")
@cases(
    "shape, axis",
    {
        "first": ((2, 3), 0),
        "last": ((2, 3), 2),
        "negative": ((2, 3), -1),
        "most_negative": ((2, 3), -3),
        "of_scalar": ((), 0),
        "empty": ((0, 3), 1),
    },
)
@sampled
@runs("ExpandDims")
def test_expand_dims_axes(runtime, shape, axis, index):
    x = sample(shape)
    runtime.check("ExpandDims", [x, np.array(axis, index)], np.expand_dims(x, axis))


@Clause("OPS-609", "ExpandDims is INVALID_ARGUMENT for an axis out of range, and for several axes.")
@cases("axis", {"too_high": 3, "too_low": -4, "several": [0, 1]})
@runs("ExpandDims")
def test_expand_dims_bad_axis(runtime, axis):
    runtime.refuses("ExpandDims", [sample((2, 3)), i32(axis)])


OPS_610 = Clause(
    "OPS-610",
    """Squeeze drops the axes in squeeze_dims, counted from the end if negative. If that is empty or left out,
    it drops every axis of length 1.""",
)


@OPS_610
@each_dtype(ALL)
@sampled
@runs("Squeeze")
def test_squeeze(runtime, dtype):
    x = mixed_sample((1, 4, 1, 6), dtype)
    runtime.check("Squeeze", [x], x.reshape(4, 6))


@OPS_610
@cases(
    "shape, axes, squeezed",
    {
        "empty_list": ((1, 2, 1, 3), [], (2, 3)),
        "one": ((1, 2, 1, 3), [2], (1, 2, 3)),
        "negative": ((1, 2, 1, 3), [-4], (2, 1, 3)),
        "several": ((1, 2, 1, 1), [3, 0], (2, 1)),
        "to_scalar": ((1, 1), [], ()),
        "of_scalar": ((), [], ()),
        "nothing_to_drop": ((2, 3), [], (2, 3)),
        "empty": ((1, 0, 1), [], (0,)),
    },
)
@runs("Squeeze")
def test_squeeze_axes(runtime, shape, axes, squeezed):
    x = sample(shape)
    runtime.check("Squeeze", [x], x.reshape(squeezed), {"squeeze_dims": list(axes)})


@Clause("OPS-611", "Squeeze is INVALID_ARGUMENT for an axis that is out of range or not of length 1.")
@cases("axis", {"too_high": 3, "too_low": -4, "longer": 1, "empty": 2})
@runs("Squeeze")
def test_squeeze_bad_axis(runtime, axis):
    runtime.refuses("Squeeze", [sample((1, 2, 0))], {"squeeze_dims": [axis]})


OPS_612 = Clause(
    "OPS-612",
    """Transpose makes axis perm[i] of its input axis i of its result, where perm is an int32 or int64 vector.
    It does not conjugate.""",
)


@OPS_612
@each_dtype(ALL)
@sampled
@runs("Transpose")
def test_transpose(runtime, dtype):
    x = mixed_sample((3, 4, 5), dtype)
    runtime.check("Transpose", [x, i32([1, 2, 0])], x.transpose(1, 2, 0))


@OPS_612
@each_dtype(INDICES, "index")
@cases(
    "shape, perm",
    {
        "scalar": ((), []),
        "vector": ((3,), [0]),
        "square": ((3, 3), [1, 0]),
        "tiles": ((67, 131), [1, 0]),
        "unchanged": ((2, 3, 4), [0, 1, 2]),
        "cube": ((3, 3, 3), [2, 0, 1]),
        "rank5": ((2, 1, 3, 2, 4), [3, 0, 4, 1, 2]),
        "empty": ((2, 0, 3), [2, 0, 1]),
    },
)
@sampled
@runs("Transpose")
def test_transpose_shapes(runtime, shape, perm, index):
    x = sample(shape)
    runtime.check("Transpose", [x, np.array(perm, index)], x.transpose(perm))


@Clause("OPS-613", "Transpose is INVALID_ARGUMENT unless perm is a vector that names each axis once.")
@cases(
    "perm",
    {"short": [0], "long": [1, 0, 2], "none": [], "twice": [1, 1], "too_high": [0, 2], "matrix": [[1, 0]]},
)
@runs("Transpose")
def test_transpose_bad_perm(runtime, perm):
    runtime.refuses("Transpose", [sample((2, 3)), i32(perm)])


OPS_614 = Clause(
    "OPS-614",
    """BroadcastTo stretches missing axes and those of length 1 to the shape that an int32 or int64 vector
    gives.""",
)


@OPS_614
@each_dtype(ALL)
@sampled
@runs("BroadcastTo")
def test_broadcast_to(runtime, dtype):
    x = mixed_sample((4, 1, 6), dtype)
    runtime.check("BroadcastTo", [x, i32([2, 4, 3, 6])], np.broadcast_to(x, (2, 4, 3, 6)))


@OPS_614
@each_dtype(INDICES, "index")
@cases(
    "shape, wanted",
    {
        "scalar": ((), []),
        "from_scalar": ((), [2, 3]),
        "same": ((2, 3), [2, 3]),
        "row": ((3,), [3, 3]),
        "column": ((3, 1), [3, 3]),
        "to_empty": ((1, 3), [0, 3]),
    },
)
@sampled
@runs("BroadcastTo")
def test_broadcast_to_shapes(runtime, shape, wanted, index):
    x = sample(shape)
    runtime.check("BroadcastTo", [x, np.array(wanted, index)], np.broadcast_to(x, wanted))


@Clause("OPS-615", "BroadcastTo is INVALID_ARGUMENT for a shape that stretching the input cannot give.")
@cases("wanted", {"tiled": [4, 3], "lower_rank": [3], "shrunk": [1, 3], "negative": [-1, 2, 3]})
@runs("BroadcastTo")
def test_broadcast_to_bad_shape(runtime, wanted):
    runtime.refuses("BroadcastTo", [sample((2, 3)), i32(wanted)])
