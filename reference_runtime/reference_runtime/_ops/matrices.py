"""Matrix products."""

from reference_runtime._core.dtypes import COMPLEX, NUMBERS, Array, Shape, group
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import flag, type_in
from reference_runtime._ops.definition import Call, define, in_float32
from reference_runtime._ops.overflow import matrix_product


def _product_shape(a: Shape, b: Shape, flip_a: bool, flip_b: bool) -> Shape:
    rows, inner_a = (a[-1], a[-2]) if flip_a else a[-2:]
    inner_b, columns = (b[-1], b[-2]) if flip_b else b[-2:]
    if inner_a != inner_b:
        raise InvalidArgumentError(
            f"cannot multiply shapes {a} and {b}: the inner sizes are {inner_a} and {inner_b}"
        )
    return (*shapes.broadcast(a[:-2], b[:-2]), rows, columns)


def _matmul_shape(attrs: Attrs, a: Shape, b: Shape) -> Shape:
    if len(a) != 2 or len(b) != 2:
        raise InvalidArgumentError(f"both inputs must be matrices, but their shapes are {a} and {b}")
    return _product_shape(a, b, attrs["transpose_a"], attrs["transpose_b"])


def _matmul(call: Call, a: Array, b: Array) -> Array:
    attrs = call.attrs
    return matrix_product(call.xp, a.T if attrs["transpose_a"] else a, b.T if attrs["transpose_b"] else b)


def _batched_shape(attrs: Attrs, x: Shape, y: Shape) -> Shape:
    if len(x) < 2 or len(y) < 2:
        raise InvalidArgumentError(f"both inputs must have rank 2 or more, but their shapes are {x} and {y}")
    return _product_shape(x, y, attrs["adj_x"], attrs["adj_y"])


def _adjoint(x: Array) -> Array:
    return (x.conj() if x.dtype in COMPLEX else x).swapaxes(-1, -2)


def _batched(call: Call, x: Array, y: Array) -> Array:
    if 0 in call.shape:  # NumPy would still step through the batch, however long
        return call.xp.empty(call.shape, x.dtype)
    attrs = call.attrs
    return matrix_product(call.xp, _adjoint(x) if attrs["adj_x"] else x, _adjoint(y) if attrs["adj_y"] else y)


def _numpy_shape(attrs: Attrs, x: Shape, y: Shape) -> Shape:
    if not x or not y or x[-1] != y[-2:][0]:
        raise InvalidArgumentError(f"cannot multiply shapes {x} and {y}")
    return (*shapes.broadcast(x[:-2], y[:-2]), *x[-2:-1], *(y[-1:] if len(y) > 1 else ()))


def _numpy_product(call: Call, x: Array, y: Array) -> Array:
    if 0 in call.shape:
        return call.xp.empty(call.shape, x.dtype)
    return matrix_product(call.xp, x, y[:, None] if y.ndim == 1 else y).reshape(call.shape)


# Not TensorFlow's. `@` runs it on what may be a vector, since to ask for a rank could mean to wait.
define(
    "NumpyMatMul",
    [Arg("x"), Arg("y")],
    [Arg("output")],
    {"T": type_in(NUMBERS - group("int8"))},
    _numpy_shape,
    in_float32(_numpy_product),
)
# The grad_ attributes are hints to TensorFlow's compiler, and change no result.
define(
    "MatMul",
    [Arg("a"), Arg("b")],
    [Arg("product")],
    {
        "T": type_in(NUMBERS - group("int8", "int16")),
        **dict.fromkeys(["transpose_a", "transpose_b", "grad_a", "grad_b"], flag()),
    },
    _matmul_shape,
    in_float32(_matmul),
)
define(
    "BatchMatMulV2",
    [Arg("x"), Arg("y")],
    [Arg("output")],
    {"T": type_in(NUMBERS - group("int8")), **dict.fromkeys(["adj_x", "adj_y", "grad_x", "grad_y"], flag())},
    _batched_shape,
    in_float32(_batched),
)
