"""Reading an op under construction, and building another from it."""

from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import Clause, each
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import FLOAT32, INT64, f32
from tensorproof_suite.runtime._support.examples import example
from tensorproof_suite.runtime._support.optional.builder import Builder
from tensorproof_suite.runtime._support.runtime import flatten
from tensorproof_suite.runtime._support.variables import Variable


def with_attrs(runtime, op, attrs, inputs=()):
    builder = Builder(runtime, op, inputs)
    for name, value in attrs.items():
        builder.call("set_attr", name, value)
    return builder


ATT_06 = Clause(
    "ATT-06",
    """Adding another op's attributes fills gaps only: those that have a value keep it. The other op is not
    changed, and may then be reset or closed.""",
)


@ATT_06
def test_added_attributes_fill_gaps(runtime):
    source = with_attrs(runtime, "VarHandleOp", {"dtype": INT64, "shape": (), "shared_name": "v"})
    target = with_attrs(runtime, "VarHandleOp", {"dtype": FLOAT32})
    target.call("add_attrs", source)
    target.expect_attrs({"dtype": FLOAT32, "shape": [], "shared_name": "v"})
    source.expect_attrs({"dtype": INT64})
    Variable(runtime, target.execute()[0], FLOAT32).assign(f32(3))
    Variable.named(runtime, "v").expect(f32(3))


@ATT_06
@each("fate", ["reset", "closed"])
def test_added_attributes_are_copied(runtime, fate):
    source = with_attrs(runtime, "MatMul", {"transpose_a": True, "transpose_b": True})
    target = with_attrs(runtime, "MatMul", {"transpose_b": False})
    target.call("add_attrs", source)
    if fate == "reset":
        source.call("reset", "Neg")
    else:
        source.close()
    target.add([matrix()] * 2)
    runtime.expect(target.execute()[0], matrix().T @ matrix())


ATT_09 = Clause(
    "ATT-09",
    """An op tells its name, its device ("" if none), its attributes and its inputs, lists flattened. One that
    is rebuilt from those gives the same results, and the first can still run.""",
)


def rebuild(runtime, original):
    copy = Builder.like(runtime, original)
    copy.call("set_device", original.call("device"))
    copy.add([runtime.unowned(handle) for handle in original.call("inputs")])
    return copy


@ATT_09
@each("op", ["MatMul", "Cast", "IdentityN", "AddN", "Concat", "ConcatV2", "Split", "Unpack", "Assert"])
def test_rebuilt_op(runtime, op):
    call = example(op)
    original = with_attrs(runtime, op, call.attrs, call.inputs)
    expect_equal((original.call("name"), original.call("device")), (op, ""))
    inputs = original.call("inputs")
    expect_equal(len(inputs), len(flatten(call.inputs)))
    for handle, values in zip(inputs, flatten(call.inputs), strict=True):
        runtime.expect(runtime.unowned(handle), values)
    for builder in (rebuild(runtime, original), original):
        for result, values in zip(builder.execute(len(call.outputs)), call.outputs, strict=True):
            runtime.expect(result, values)


@ATT_09
def test_repeated_input_is_listed_each_time(runtime):
    x = runtime.upload(matrix())
    original = Builder(runtime, "MatMul", [x, x])
    expect_equal(len(original.call("inputs")), 2)
    runtime.expect(rebuild(runtime, original).execute()[0], matrix_squared())


@ATT_09
def test_rebuilt_op_keeps_device(runtime):
    runtime = runtime.open(cpus=2)
    original = Builder(runtime, "MatMul", [matrix()] * 2)
    original.call("set_device", runtime.cpu(1))
    expect_equal(original.call("device"), runtime.cpu(1))
    runtime.expect(rebuild(runtime, original).execute()[0], matrix_squared(), on=runtime.cpu(1))


@ATT_09
def test_rebuilt_variable_handle(runtime):
    Variable.holding(runtime, matrix(), "v")
    original = with_attrs(runtime, "VarHandleOp", {"dtype": FLOAT32, "shape": (2, 2), "shared_name": "v"})
    Variable(runtime, rebuild(runtime, original).execute()[0], FLOAT32).expect(matrix())


@Clause(
    "HND-18", "A shared handle stands for the same tensor, on the same device, and is released on its own."
)
@each("released", ["original", "shared"])
def test_shared_handle(runtime, released):
    handles = {"original": runtime.run("Neg", [matrix()], device=runtime.cpu())}
    handles["shared"] = runtime.obtain("share_handle", handles["original"])
    runtime.release(handles.pop(released))
    runtime.expect(*handles.values(), -matrix(), on=runtime.cpu())
