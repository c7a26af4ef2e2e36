"""Running one op: room for its results, and what an error leaves behind."""

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import SYNC, Clause, each, each_dtype, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import FLOAT64, INT32
from tensorproof_suite.runtime._support.examples import example


@Clause(
    "EXE-01a", "MatMul of a float32 matrix with itself gives its square, even if the input is released first."
)
@runs("MatMul")
def test_result_after_release(runtime):
    x = runtime.upload(matrix())
    square = runtime.run("MatMul", [x, x])
    runtime.release(x)
    runtime.expect(square, matrix_squared())


@Clause("EXE-01b", "With room for more results than an op has, just those that it has come back.")
@each("op", ["Assert", "MatMul", "Unpack", "IdentityN"])
def test_spare_room(runtime, op):
    call = example(op)
    count = len(call.outputs)
    results = runtime.execute(op, call.inputs, call.attrs, outputs=count, room=count + 2)
    for result, expected in zip(results, call.outputs, strict=True):
        runtime.expect(result, expected)


@Clause("EXE-01c", "With room for fewer results than an op has, it is INVALID_ARGUMENT.")
@each("op", ["MatMul", "Unpack", "IdentityN"])
def test_too_little_room(runtime, op):
    call = example(op)
    runtime.refuses(op, call.inputs, call.attrs, room=len(call.outputs) - 1)


def check_fails_at_once_and_recovers(runtime, wrong):
    x, wrong = runtime.upload(matrix()), runtime.upload(wrong)
    for _ in range(2):
        with runtime.failure(Code.INVALID_ARGUMENT):
            runtime.run("MatMul", [x, wrong])
        runtime.check("MatMul", [x, x], matrix_squared())


@Clause(
    "EXE-02",
    """MatMul of inputs that differ in dtype is INVALID_ARGUMENT from execute itself, in an asynchronous
    context too, and the next op works with nothing to clear.""",
)
@each_dtype([FLOAT64, INT32])
@runs("MatMul")
def test_type_error_is_immediate(runtime, dtype):
    check_fails_at_once_and_recovers(runtime, matrix().astype(dtype))


@Clause(
    "EXE-03",
    """In a synchronous context, MatMul of shapes that do not fit is INVALID_ARGUMENT from execute itself, and
    the next op works with nothing to clear.""",
    modes=[SYNC],
)
@runs("MatMul")
def test_kernel_error_is_immediate(runtime):
    check_fails_at_once_and_recovers(runtime, sample((3, 2)))
