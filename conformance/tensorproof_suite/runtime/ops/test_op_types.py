"""The dtypes that ops refuse."""

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_op_and_dtype, runs, sampled
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT32,
    i32,
    narrow,
)
from tensorproof_suite.runtime._support.elementwise import BINARY, KERNELS
from tensorproof_suite.runtime._support.examples import example
from tensorproof_suite.runtime._support.runtime import INVALID_OR_NOT_FOUND, by_convention

OPS_011 = Clause(
    "OPS-011",
    "Nothing is promoted: inputs that share a type attribute but differ in dtype are INVALID_ARGUMENT.",
)
# The place of one input that must share its dtype with another; in a list, that is the last member.
SHARING = {
    **{op: 1 for op in BINARY if KERNELS[op].dtypes != (BOOL,)},
    "AddN": 0,
    "MatMul": 1,
    "BatchMatMulV2": 1,
    "Select": 2,
    "SelectV2": 2,
    "ConcatV2": 0,
    "Concat": 1,
    "Pack": 0,
    "Range": 2,
    "OneHot": 3,
}


def refuses_retyped(runtime, op, place, dtype):
    call = example(op)
    inputs = list(call.inputs)
    if isinstance(inputs[place], list):
        inputs[place] = [*inputs[place][:-1], narrow(inputs[place][-1], dtype)]
    else:
        inputs[place] = narrow(inputs[place], dtype)
    runtime.refuses(op, inputs, call.attrs, room=len(call.outputs))


@OPS_011
@each_op_and_dtype(dict.fromkeys(SHARING, (FLOAT64, INT32)))
@sampled
def test_mixed_with_float32(runtime, op, dtype):
    refuses_retyped(runtime, op, SHARING[op], dtype)


@OPS_011
@cases(
    "left, right",
    {
        "int32-int64": (INT32, INT64),
        "int32-uint32": (INT32, UINT32),
        "uint8-bool": (UINT8, BOOL),
        "float16-bfloat16": (FLOAT16, BFLOAT16),
        "complex64-float32": (COMPLEX64, FLOAT32),
    },
)
@cases("shape", {"vector": (3,), "scalar": (), "empty": (0,)})
@sampled
@runs("AddV2")
def test_mixed_neighbours(runtime, shape, left, right):
    runtime.refuses("AddV2", [sample(shape, left), sample(shape, right)])


@OPS_011
@runs("Slice")
def test_mixed_slice_indices(runtime):
    refuses_retyped(runtime, "Slice", 2, INT64)


def refuses_dtype(runtime, op, dtype):
    call = example(op)
    usual = BOOL if op.startswith("Logical") or op in ("All", "Any") else FLOAT32
    inputs = call.map_inputs(lambda x: narrow(x, dtype) if x.dtype == usual else x)
    runtime.refuses(op, inputs, call.attrs, codes=INVALID_OR_NOT_FOUND)


def lacking(dtype):
    return [op for op, kernel in KERNELS.items() if dtype not in kernel.dtypes]


REFUSED = "INVALID_ARGUMENT, or NOT_FOUND for want of a kernel"
SOFTMAXES = ["Softmax", "LogSoftmax"]


@Clause("OPS-012", f"Bools are not numbers: arithmetic on them, and ordering them, is {REFUSED}.")
@each(
    "op",
    [
        *lacking(BOOL),
        *SOFTMAXES,
        "AddN",
        "MatMul",
        "BatchMatMulV2",
        "Sum",
        "Prod",
        "Mean",
        "Max",
        "Min",
        "Range",
    ],
)
@sampled
def test_arithmetic_on_bools(runtime, op):
    refuses_dtype(runtime, op, BOOL)


OPS_013 = Clause(
    "OPS-013",
    f"""Integers are not turned into floats. An op that is defined only for floats answers them with
    {REFUSED}; RealDiv and Reciprocal do that or give integers.""",
)
MAY_TAKE_INTEGERS = ["RealDiv", "Reciprocal"]
FLOAT_OPS = [op for op in lacking(INT32) if KERNELS[op].usual_dtype == FLOAT32] + SOFTMAXES


@OPS_013
@each("op", [op for op in FLOAT_OPS if op not in MAY_TAKE_INTEGERS])
@sampled
def test_float_op_on_integers(runtime, op):
    refuses_dtype(runtime, op, INT32)


@OPS_013
@each("op", MAY_TAKE_INTEGERS)
def test_true_division_of_integers(runtime, op):
    inputs = runtime.tensors([i32([1, -1])] * KERNELS[op].arity)
    with by_convention(), runtime.may_refuse(*INVALID_OR_NOT_FOUND):
        runtime.check(op, inputs, i32([1, 1] if op == "RealDiv" else [1, -1]))


@Clause("OPS-014", f"Complex numbers have no order: an op that needs one answers them with {REFUSED}.")
@each(
    "op",
    [
        *["Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum", "Relu"],
        *["Floor", "Ceil", "FloorDiv", "FloorMod", "Max", "Min", "ArgMax", "ArgMin", "Range"],
    ],
)
@sampled
def test_ordering_complex_numbers(runtime, op):
    refuses_dtype(runtime, op, COMPLEX64)


@Clause("OPS-015", "Numbers are not truth values: where an op takes bools, a number is INVALID_ARGUMENT.")
@each_op_and_dtype(
    dict.fromkeys(
        ["LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any", "Select", "SelectV2", "Assert"],
        (UINT8, FLOAT32),
    )
)
@sampled
def test_number_for_bool(runtime, op, dtype):
    refuses_retyped(runtime, op, 0, dtype)


@Clause("OPS-016", "An axis, index, length or shape that is given as a float is INVALID_ARGUMENT.")
@cases(
    "op, place",
    {
        **{op: (op, 1) for op in ["Sum", "Prod", "Mean", "Max", "Min", "All", "Any", "ArgMax", "ArgMin"]},
        **{op: (op, 1) for op in ["Reshape", "ExpandDims", "Transpose", "BroadcastTo", "ConcatV2", "Slice"]},
        **{op: (op, 0) for op in ["Concat", "Split", "Fill"]},
        "GatherV2-indices": ("GatherV2", 1),
        "GatherV2-axis": ("GatherV2", 2),
        "OneHot-indices": ("OneHot", 0),
        "OneHot-depth": ("OneHot", 1),
    },
)
@sampled
def test_float_for_index(runtime, op, place):
    refuses_retyped(runtime, op, place, FLOAT32)
