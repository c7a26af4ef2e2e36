"""Attributes and input counts, as `execute` takes them."""

import numpy as np

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import Clause, cases, each, runs, sampled
from tensorproof_suite.runtime._support.data import matrix
from tensorproof_suite.runtime._support.dtypes import FLOAT32, FLOAT64, INT32, INT64, f32, i32
from tensorproof_suite.runtime._support.examples import OPS, example
from tensorproof_suite.runtime._support.runtime import INVALID_OR_NOT_FOUND
from tensorproof_suite.runtime._support.variables import Variable


@Clause(
    "ATT-01a",
    """Type attributes are inferred from the inputs of each call: Min of a float32 matrix along int32 [1]
    needs none.""",
)
@runs("Min")
def test_types_are_inferred_for_each_call(runtime):
    for dtype, index in [(FLOAT32, INT32), (INT32, INT64), (FLOAT32, INT32)]:
        runtime.check("Min", [matrix().astype(dtype), np.array([1], index)], np.array([1, 3], dtype))


@Clause("ATT-02a", "The length of a list of inputs is inferred for each call: Concat needs no N.")
@runs("Concat")
def test_lengths_are_inferred_for_each_call(runtime):
    for count in (2, 3, 2):
        runtime.check("Concat", [i32(0), [matrix()] * count], np.vstack([matrix()] * count))


@Clause("ATT-10a", "An op whose name is unknown is NOT_FOUND. Names are case-sensitive.")
@cases("name", {"invented": "NoSuchOp", "lower_case": "identity", "empty": ""})
def test_unknown_op(runtime, name):
    runtime.refuses(name, [matrix()], codes=[Code.NOT_FOUND])


ATT_10B = Clause(
    "ATT-10b",
    "Leaving out an attribute that has no default and cannot be inferred is INVALID_ARGUMENT or NOT_FOUND.",
)


@ATT_10B
@each("op", ["Cast", "Split", "Unpack"])
def test_missing_attribute(runtime, op):
    runtime.refuses(op, example(op).inputs, codes=INVALID_OR_NOT_FOUND, room=2)


@ATT_10B
@cases("attrs", {"dtype": {"shape": ()}, "shape": {"dtype": FLOAT32}})
def test_variable_handle_missing_attribute(runtime, attrs):
    runtime.refuses("VarHandleOp", [], {"shared_name": "v", **attrs}, codes=INVALID_OR_NOT_FOUND)


@ATT_10B
def test_read_missing_dtype(runtime):
    runtime.refuses("ReadVariableOp", [Variable.holding(runtime, f32(1)).handle], codes=INVALID_OR_NOT_FOUND)


@Clause(
    "ATT-10c",
    "An op with too few inputs is INVALID_ARGUMENT, or NOT_FOUND for a type that it can then not infer.",
)
@each("op", OPS)
@sampled
def test_too_few_inputs(runtime, op):
    call = example(op)
    runtime.refuses(op, call.inputs[:-1], call.attrs, codes=INVALID_OR_NOT_FOUND, room=2)


@Clause("ATT-10d", "An op with too many inputs is INVALID_ARGUMENT.")
@cases("op, count", {"NoOp": ("NoOp", 1), "Neg": ("Neg", 2), "AddV2": ("AddV2", 3), "MatMul": ("MatMul", 3)})
def test_too_many_inputs(runtime, op, count):
    runtime.refuses(op, [matrix()] * count)


@Clause("ATT-10e", "An empty list where an op needs at least one tensor is INVALID_ARGUMENT.")
@each("op", ["AddN", "Pack"])
def test_empty_list(runtime, op):
    runtime.refuses(op, [[]])


@Clause(
    "ATT-12", "Attributes that could be inferred may also be given, with the values that the inputs imply."
)
@each("op", [op for op in OPS if not op.startswith("Logical")])
@sampled
def test_inferred_attributes_given(runtime, op):
    call = example(op)
    call.check(runtime, attrs=call.inferred)


@Clause(
    "ATT-13", "A type or length attribute that contradicts the inputs is INVALID_ARGUMENT. Nothing is cast."
)
@cases(
    "op, attrs",
    {
        "AddV2-T": ("AddV2", {"T": FLOAT64}),
        "Identity-T": ("Identity", {"T": INT32}),
        "Sum-Tidx": ("Sum", {"Tidx": INT64}),
        "Cast-SrcT": ("Cast", {"SrcT": FLOAT64}),
        "AddN-T": ("AddN", {"T": INT32}),
        "AddN-N": ("AddN", {"N": 3}),
        "IdentityN-T": ("IdentityN", {"T": [INT32, FLOAT32]}),
    },
)
def test_contradicting_attribute(runtime, op, attrs):
    call = example(op)
    runtime.refuses(op, call.inputs, {**call.attrs, **attrs}, room=2)


@Clause(
    "ATT-14", "An attribute of the wrong kind, or with a value that the op rules out, is INVALID_ARGUMENT."
)
@cases(
    "op, attrs",
    {
        "string_for_bool": ("MatMul", {"transpose_a": "false"}),
        "string_for_keep_dims": ("Sum", {"keep_dims": "false"}),
        "string_for_int": ("Pack", {"axis": "0"}),
        "float_for_int": ("Pack", {"axis": 0.5}),
        "int_for_list": ("Squeeze", {"squeeze_dims": 1}),
        "list_for_int": ("Pack", {"axis": [0]}),
        "bool_for_type": ("Cast", {"DstT": True}),
        "float_shape": ("Shape", {"out_type": FLOAT32}),
        "float_size": ("Size", {"out_type": FLOAT32}),
        "float_indices": ("ArgMax", {"output_type": FLOAT32}),
    },
)
def test_bad_attribute_value(runtime, op, attrs):
    runtime.refuses(op, example(op).inputs, attrs)


@Clause("ATT-15", "An attribute that the op does not have is either ignored or INVALID_ARGUMENT.")
def test_unknown_attribute(runtime):
    with runtime.may_refuse(Code.INVALID_ARGUMENT):
        example("AddV2").check(runtime, attrs={"cheese": 1})


@Clause(
    "ATT-16",
    """Attributes last for one call. The next call of that op, even on the same tensors, has the defaults
    again.""",
)
@cases(
    "op, attrs, changed, default",
    {
        "MatMul": ("MatMul", {"transpose_a": True}, [[10, 14], [14, 20]], [[7, 10], [15, 22]]),
        "Sum": ("Sum", {"keep_dims": True}, [[3], [7]], [3, 7]),
    },
)
def test_attributes_do_not_linger(runtime, op, attrs, changed, default):
    inputs = runtime.tensors([matrix(), matrix() if op == "MatMul" else i32(1)])
    for given, expected in [({}, default), (attrs, changed), ({}, default)]:
        runtime.check(op, inputs, f32(expected), given)
