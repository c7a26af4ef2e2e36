"""Ops built step by step."""

import numpy as np

from tensorproof import Code
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import BOOL, FLOAT32, INDICES, INT32, f32, i32
from tensorproof_suite.runtime._support.optional.builder import Builder
from tensorproof_suite.runtime._support.runtime import by_convention


def check_inference(runtime, op, inputs, inferred, outputs):
    builder = Builder(runtime, op, inputs)
    builder.expect_attrs(inferred)
    for result, expected in zip(builder.execute(len(outputs)), outputs, strict=True):
        runtime.expect(result, expected)


@Clause(
    "ATT-01b", "Adding an input to an op under construction sets the type attribute that the input implies."
)
@each_dtype(INDICES, "index")
@runs("Min")
def test_input_sets_type(runtime, index):
    check_inference(
        runtime, "Min", [matrix(), np.array([1], index)], {"T": FLOAT32, "Tidx": index}, [f32([1, 3])]
    )


ATT_02B = Clause(
    "ATT-02b",
    """Adding a list of inputs to an op under construction sets its type and length attributes, or, where the
    members may differ, the list of their types in order.""",
)


@ATT_02B
@runs("Concat")
def test_list_sets_type_and_length(runtime):
    parts = [matrix(), -matrix()]
    check_inference(runtime, "Concat", [i32(0), parts], {"T": FLOAT32, "N": 2}, [np.vstack(parts)])


@ATT_02B
@runs("Assert")
def test_mixed_list_sets_types(runtime):
    data = [np.array(True), f32(2), i32(3)]
    check_inference(runtime, "Assert", [np.array(True), data], {"T": [BOOL, FLOAT32, INT32]}, [])


@Clause(
    "ATT-03",
    """Adding the members of a list one at a time, with no type or length attribute, is either
    INVALID_ARGUMENT or the same as adding the list.""",
)
@runs("Concat")
def test_list_members_one_at_a_time(runtime):
    parts = [matrix(), -matrix()]
    builder = Builder(runtime, "Concat", [i32(0)])
    with runtime.may_refuse(Code.INVALID_ARGUMENT):
        builder.add(parts)
        runtime.expect(builder.execute()[0], np.vstack(parts))


ATT_04 = Clause(
    "ATT-04",
    """An op under construction tells how many tensors a named argument takes or yields, also once it has run.
    That is NOT_FOUND while it depends on a list yet to be added, and INVALID_ARGUMENT for an unknown
    name.""",
)
each_side = each("side", ["input", "output"])


@ATT_04
@each_side
@runs("IdentityN")
def test_length_of_list(runtime, side):
    builder = Builder(runtime, "IdentityN")
    with runtime.refusal(Code.NOT_FOUND):
        builder.call(f"{side}_length", side)
    builder.add([[matrix(), matrix()]])
    expect_equal(builder.call(f"{side}_length", side), 2)
    builder.execute(2)
    expect_equal(builder.call(f"{side}_length", side), 2)


@ATT_04
@runs("Concat")
def test_lengths_of_several_arguments(runtime):
    builder = Builder(runtime, "Concat", [i32(0), [matrix()] * 3])
    expect_equal(builder.call("input_length", "concat_dim"), 1)
    expect_equal(builder.call("input_length", "values"), 3)
    expect_equal(builder.call("output_length", "output"), 1)


@ATT_04
@each_side
@runs("IdentityN")
def test_length_of_unknown_argument(runtime, side):
    builder = Builder(runtime, "IdentityN", [[matrix(), matrix()]])
    with runtime.refusal(Code.INVALID_ARGUMENT):
        builder.call(f"{side}_length", "cheese")


@Clause(
    "ATT-05", "Setting an attribute copies its value: the caller may then change the list that it passed."
)
@runs("Squeeze")
def test_attribute_is_copied(runtime):
    x, axes = sample((1, 3, 1)), [0]
    builder = Builder(runtime, "Squeeze", [x])
    builder.call("set_attr", "squeeze_dims", axes)
    axes[0] = 2
    runtime.expect(builder.execute()[0], x[0])


@Clause("ATT-07", "If an attribute of an op under construction is set twice, the first value stands.")
@cases("first, expected", {"true": (True, [[10, 14], [14, 20]]), "false": (False, [[7, 10], [15, 22]])})
def test_first_value_wins(runtime, first, expected):
    builder = Builder(runtime, "MatMul", [matrix()] * 2)
    builder.call("set_attr", "transpose_a", first)
    builder.call("set_attr", "transpose_a", not first)
    (product,) = builder.execute()
    with by_convention(values=True):
        runtime.expect(product, f32(expected))


ATT_11 = Clause(
    "ATT-11",
    """An op under construction may be closed without running. Running it drops its inputs, so a second run is
    INVALID_ARGUMENT. A reset makes it a new op, with no device, inputs or attributes.""",
)


@ATT_11
def test_op_closed_without_running(runtime):
    x = runtime.upload(matrix())
    Builder(runtime, "MatMul", [x, x]).close()
    runtime.expect(x, matrix())


@ATT_11
def test_second_run_fails(runtime):
    builder = Builder(runtime, "MatMul", [matrix()] * 2)
    (result,) = builder.execute()
    with runtime.refusal(Code.INVALID_ARGUMENT):
        runtime.settle(builder.execute())
    runtime.expect(result, matrix_squared())


@ATT_11
@each("state", ["after_running", "before_running"])
def test_reset_drops_inputs_and_attributes(runtime, state):
    builder = Builder(runtime, "MatMul", [-matrix(), matrix()])
    builder.call("set_attr", "transpose_a", True)
    if state == "after_running":
        builder.execute()
    builder.call("reset", "MatMul")
    builder.add([matrix()] * 2)
    runtime.expect(builder.execute()[0], matrix_squared())


@ATT_11
def test_reset_changes_op_and_drops_device(runtime):
    runtime = runtime.open(cpus=2)
    builder = Builder(runtime, "MatMul", [matrix()] * 2)
    builder.call("set_device", runtime.cpu(1))
    runtime.expect(builder.execute()[0], matrix_squared(), on=runtime.cpu(1))
    builder.call("reset", "AddV2")
    builder.add([matrix()] * 2)
    runtime.expect(builder.execute()[0], 2 * matrix(), on=runtime.default_device())


@Clause(
    "ATT-17",
    """An op under construction keeps its inputs alive, and its results outlive it: the caller may release the
    inputs before it runs, and close it before downloading.""",
)
def test_op_owns_its_inputs(runtime):
    x = runtime.upload(matrix())
    builder = Builder(runtime, "MatMul", [x, x])
    runtime.release(x)
    runtime.upload(-matrix())
    (result,) = builder.execute()
    builder.close()
    runtime.expect(result, matrix_squared())
