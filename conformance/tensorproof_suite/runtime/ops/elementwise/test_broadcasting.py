"""The shapes that element-wise ops take and give."""

from tensorproof_suite.runtime._support.cases import (
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.dtypes import NUMBERS
from tensorproof_suite.runtime._support.elementwise import BINARY, KERNELS, UNARY


def check_shapes(runtime, op, *shapes):
    kernel = KERNELS[op]
    kernel.check(runtime, kernel.sample(shapes, kernel.usual_dtype))


@Clause("OPS-001", "An element-wise op of one input keeps its shape, be it scalar, empty or of high rank.")
@each_shape
@each("op", UNARY)
@sampled
def test_unary_shapes(runtime, op, shape):
    check_shapes(runtime, op, shape)


OPS_002 = Clause(
    "OPS-002",
    """An element-wise op of two inputs broadcasts them as NumPy does: shapes are aligned at their last axis,
    and an axis that is missing or of length 1 stretches to the other's length, 0 included. The values
    are those that the op's own clause gives.""",
)


@OPS_002
@cases(
    "shapes",
    {
        "scalars": ((), ()),
        "scalar_left": ((), (3, 7)),
        "scalar_right": ((3, 7), ()),
        "single_of_higher_rank": ((5,), (1, 1, 1)),
        "row": ((4, 4), (4,)),
        "column": ((4, 1), (4, 4)),
        "outer": ((3, 1), (1, 5)),
        "alternating": ((2, 1, 3, 1, 2), (4, 1, 2, 1)),
        "empty": ((0,), (0,)),
        "empty_and_scalar": ((2, 0), ()),
        "stretched_to_empty": ((1, 3), (0, 1)),
    },
)
@each("op", BINARY)
@sampled
def test_broadcast(runtime, op, shapes):
    check_shapes(runtime, op, *shapes)


@OPS_002
@each_dtype(NUMBERS)
@sampled
@runs("Sub")
def test_broadcast_dtypes(runtime, dtype):
    kernel = KERNELS["Sub"]
    kernel.check(runtime, kernel.sample([(2, 1, 5), (3, 1)], dtype))


@OPS_002
@each("op", BINARY)
@sampled
def test_shapes_in_turn(runtime, op):
    """What a backend has cached of one call must not serve the next, though ranks and sizes agree."""
    for shapes in [((3, 1), (1, 3)), ((1, 3), (3, 1)), ((3, 1), (3, 1))]:
        check_shapes(runtime, op, *shapes)


@Clause("OPS-003", "An element-wise op of two inputs whose shapes do not broadcast is INVALID_ARGUMENT.")
@cases(
    "shapes",
    {
        "lengths": ((2,), (4,)),
        "transposed": ((2, 3), (3, 2)),
        "leading_axis": ((2, 3), (2,)),
        "empty": ((0,), (2,)),
    },
)
@each("op", BINARY)
@sampled
def test_shapes_that_do_not_broadcast(runtime, op, shapes):
    runtime.refuses(op, KERNELS[op].sample(shapes, KERNELS[op].usual_dtype))


@Clause("OPS-004", "An element-wise op is right for every element of a tensor large enough to be split up.")
@each("op", KERNELS)
@sampled
def test_large_operands(runtime, op):
    check_shapes(runtime, op, *[(257, 389), (389,)][: KERNELS[op].arity])


@Clause("OPS-005", "One tensor may be both inputs of an element-wise op, and is left unchanged.")
@each("op", BINARY)
@sampled
def test_same_tensor_twice(runtime, op):
    kernel = KERNELS[op]
    (values,) = kernel.sample([(3, 5)], kernel.usual_dtype)
    x = runtime.upload(values.copy())
    runtime.check(op, [x, x], kernel.expected([values, values]), tolerance=kernel.real_tolerance)
