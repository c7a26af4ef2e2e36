"""The element-wise ops as data: their dtypes, their formulas, and the operands that they are tried on."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tensorproof_suite.runtime._support.cases import Test, cases, runs
from tensorproof_suite.runtime._support.compare import CLOSE, CLOSE_ANY_ZERO, EXACT, EXACT_ANY_ZERO, Tolerance
from tensorproof_suite.runtime._support.data import Shape, edges, magnitudes, sample
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOAT32,
    FLOATS,
    INDICES,
    INEXACT,
    INT32,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    Array,
    DType,
    limits,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.runtime import Runtime, by_convention

# A prime, so that a kernel's vector loop and its scalar tail both run whatever the vector's width.
_LENGTH = 263


@dataclass(frozen=True)
class Kernel:
    """`formula` gets floats in double precision. `asserted` picks the operands that have one right answer."""

    op: str
    arity: int
    dtypes: tuple[DType, ...]
    formula: Callable[..., Any]
    real_tolerance: Tolerance = EXACT
    complex_tolerance: Tolerance = CLOSE_ANY_ZERO
    asserted: Callable[..., Any] | None = None
    positive: bool = False

    @property
    def usual_dtype(self) -> DType:
        return FLOAT32 if FLOAT32 in self.dtypes else self.dtypes[0]

    def tolerance(self, dtype: DType) -> Tolerance:
        return self.complex_tolerance if dtype in COMPLEX else self.real_tolerance

    def expected(self, operands: Sequence[Array]) -> Array:
        # In full, since NumPy has short cuts of its own: it takes a broadcast power of 0.5 for a square root.
        stretched = [widen(each.copy()) for each in np.broadcast_arrays(*operands)]
        with np.errstate(all="ignore"):
            values = np.asarray(self.formula(*stretched))
        return values if values.dtype == BOOL else narrow(values, operands[0].dtype)

    def sample(self, shapes: Sequence[Shape], dtype: DType) -> list[Array]:
        operands = [sample(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]
        if self.positive and dtype in FLOATS:
            operands[0] = np.asarray(np.abs(operands[0]))
        return operands

    def check(self, runtime: Runtime, operands: Sequence[Array]) -> None:
        tolerance = self.tolerance(operands[0].dtype)
        runtime.check(self.op, operands, self.expected(operands), tolerance=tolerance, operands=operands)


@dataclass(frozen=True)
class KernelCase:
    kernel: Kernel
    dtype: DType
    data: str

    def check(self, runtime: Runtime) -> None:
        if self.data != "broadcast":
            self.kernel.check(runtime, self.operands())
            return
        # A kernel may take a short cut with one value, as in x * (1 / y). The greatest shows that best.
        values = sorted(edges(self.dtype), key=lambda value: value != limits(self.dtype).max)
        for side, value in product((1, 0), values):
            operands = [np.tile(edges(self.dtype), 3)] * 2
            operands[side] = np.full_like(operands[side], value)
            operands = self._asserted(operands)
            if operands[side].size:
                operands[side] = np.asarray(value)
                self.kernel.check(runtime, operands)

    def operands(self) -> list[Array]:
        return self._asserted(self._candidates())

    def _asserted(self, operands: list[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            if self.kernel.asserted:
                operands = _select(operands, self.kernel.asserted(*operands))
            if self.dtype in INEXACT:
                exact = self.kernel.formula(*map(widen, operands))
                # Hardware may flush subnormal results, and complex infinities have no agreed form.
                agreed = ~_is_subnormal(exact, self.dtype) & (np.isfinite(exact) | (self.dtype in FLOATS))
                operands = _select(operands, agreed)
        return operands

    def _candidates(self) -> list[Array]:
        arity = self.kernel.arity
        if self.data == "edges":
            # Repeated, so that each edge meets the vector loop as well as the tail.
            axes = [np.tile(edges(self.dtype), 7)] if arity == 1 else [edges(self.dtype)] * 2
            return [grid.ravel() for grid in np.meshgrid(*axes)]
        if self.data == "magnitudes":
            return [magnitudes(_LENGTH, self.dtype, seed=seed) for seed in range(arity)]
        operands = self.kernel.sample([(_LENGTH,)] * arity, self.dtype)
        operands[-1][::5] = operands[0][::5]
        return operands


def kernel_cases(op: str) -> Callable[[Test], Test]:
    return lambda test: runs(op)(cases("case", cases_of_kernel(op))(test))


def cases_of_kernel(op: str) -> dict[str, KernelCase]:
    """For each of the op's dtypes: typical values and edges. For some, magnitudes and a broadcast edge."""
    kernel = KERNELS[op]
    broadcast = (INT32, *FLOATS) if kernel.arity == 2 else ()
    dtypes_by_data = {"typical": ALL, "edges": ALL, "magnitudes": FLOATS, "broadcast": broadcast}
    return {
        f"{dtype.name}-{data}": KernelCase(kernel, dtype, data)
        for dtype in kernel.dtypes
        for data, dtypes in dtypes_by_data.items()
        if dtype in dtypes
    }


def _select(operands: Sequence[Array], mask: Any) -> list[Array]:
    return [operand[np.broadcast_to(mask, operand.shape)] for operand in operands]


def _is_subnormal(values: Array, dtype: DType) -> Any:
    return (values != 0) & (np.abs(values) < float(limits(dtype).smallest_normal))


def _divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype in INTEGERS else x / y


def _divisible(x: Array, y: Array) -> Any:
    if x.dtype not in INTEGERS:
        return True
    return (y != 0) & ~((x == limits(x.dtype).min) & (y == -1))


def _floor_is_agreed(x: Array, y: Array) -> Any:
    """The floor of the rounded quotient and that of the exact one are both sound: 1 // 0.1 is 10 or 9."""
    if x.dtype in INTEGERS:
        return _divisible(x, y)
    quotient, of_exact = widen(narrow(widen(x) / widen(y), x.dtype)), widen(x) // widen(y)
    few_digits = np.abs(of_exact) * float(limits(x.dtype).eps) < 0.125
    agreed = (np.floor(quotient) == of_exact) & (few_digits | (y == 0)) | np.isnan(quotient)
    return agreed & ~_is_subnormal(quotient, x.dtype)


def _power_is_defined(x: Array, y: Array) -> Any:
    if x.dtype in INTEGERS:
        return y >= 0
    return x != 0 if x.dtype in COMPLEX else True


def _squared_difference(x: Array, y: Array) -> Any:
    return (x - y) * np.conj(x - y)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _binary(op: str, dtypes: tuple[DType, ...], formula: Callable[..., Any], **rest: Any) -> Kernel:
    return Kernel(op, 2, dtypes, formula, **rest)


def _unary(op: str, dtypes: tuple[DType, ...], formula: Callable[..., Any], **rest: Any) -> Kernel:
    return Kernel(op, 1, dtypes, formula, **rest)


def _function(op: str, formula: Callable[..., Any], *, positive: bool = False) -> Kernel:
    return _unary(op, INEXACT, formula, real_tolerance=CLOSE, positive=positive)


KERNELS = {
    kernel.op: kernel
    for kernel in (
        _binary("AddV2", NUMBERS, np.add, complex_tolerance=EXACT),
        _binary("Sub", NUMBERS, np.subtract, complex_tolerance=EXACT),
        _binary("Mul", NUMBERS, np.multiply),
        _binary("Div", NUMBERS, _divide, asserted=_divisible),
        _binary("RealDiv", INEXACT, np.divide),
        _binary("FloorDiv", REALS, np.floor_divide, real_tolerance=EXACT_ANY_ZERO, asserted=_floor_is_agreed),
        _binary("FloorMod", REALS, np.mod, real_tolerance=EXACT_ANY_ZERO, asserted=_divisible),
        _binary(
            "Pow", SIGNED + INEXACT, np.power, real_tolerance=CLOSE, asserted=_power_is_defined, positive=True
        ),
        _binary("Maximum", REALS, np.maximum, real_tolerance=EXACT_ANY_ZERO),
        _binary("Minimum", REALS, np.minimum, real_tolerance=EXACT_ANY_ZERO),
        _binary("SquaredDifference", INDICES + INEXACT, _squared_difference, real_tolerance=CLOSE),
        _binary("Equal", ALL, np.equal),
        _binary("NotEqual", ALL, np.not_equal),
        _binary("Less", REALS, np.less),
        _binary("LessEqual", REALS, np.less_equal),
        _binary("Greater", REALS, np.greater),
        _binary("GreaterEqual", REALS, np.greater_equal),
        _binary("LogicalAnd", (BOOL,), np.logical_and),
        _binary("LogicalOr", (BOOL,), np.logical_or),
        _unary("LogicalNot", (BOOL,), np.logical_not),
        _unary("Neg", SIGNED + INEXACT, np.negative, complex_tolerance=EXACT_ANY_ZERO),
        _unary("Abs", SIGNED + FLOATS, np.abs),
        _unary("Sign", SIGNED + INEXACT, np.sign, real_tolerance=EXACT_ANY_ZERO),
        _unary("Square", NUMBERS, np.square),
        _unary("Relu", REALS, lambda x: np.maximum(x, 0), real_tolerance=EXACT_ANY_ZERO),
        _unary("Relu6", REALS, lambda x: np.clip(x, 0, 6), real_tolerance=EXACT_ANY_ZERO),
        _unary("Erf", FLOATS, np.vectorize(math.erf, [float]), real_tolerance=CLOSE),
        _unary("Floor", FLOATS, np.floor),
        _unary("Ceil", FLOATS, np.ceil),
        _unary("Round", INDICES + FLOATS, np.round, real_tolerance=EXACT_ANY_ZERO),
        _unary("IsNan", FLOATS, np.isnan),
        _unary("IsInf", FLOATS, np.isinf),
        _unary("IsFinite", FLOATS, np.isfinite),
        _function("Reciprocal", lambda x: 1 / x),
        _function("Exp", np.exp),
        _function("Log", np.log, positive=True),
        _function("Log1p", np.log1p, positive=True),
        _function("Sqrt", np.sqrt, positive=True),
        _function("Rsqrt", lambda x: 1 / np.sqrt(x), positive=True),
        _function("Sin", np.sin),
        _function("Cos", np.cos),
        _function("Tanh", np.tanh),
        _function("Sigmoid", _sigmoid),
    )
}
UNARY = [op for op, kernel in KERNELS.items() if kernel.arity == 1]
BINARY = [op for op, kernel in KERNELS.items() if kernel.arity == 2]


def check_complex_extremes(runtime: Runtime, op: str, dtype: DType) -> None:
    """Operands and results that the dtype holds, where the usual formula leaves its range."""
    top = limits(dtype).maxexp - 1
    huge, root, turn = 2.0**top, 2.0 ** (top // 2), 1.5 + 1.25j
    quotients: list[tuple[complex, ...]] = [
        (turn * huge, turn * huge, 1),
        (turn * huge, 2 + 2j, turn / (2 + 2j) * huge),
        (turn * root, turn * huge, root / huge),
        (turn / huge * 4, turn / huge * 8, 0.5),
    ]
    rows: dict[str, list[tuple[complex, ...]]] = {
        "Div": quotients,
        "RealDiv": quotients,
        "Sign": [((1.5 + 1.5j) * huge, (1 + 1j) / math.sqrt(2)), ((3 + 4j) / huge * 4, 0.6 + 0.8j)],
        "Log1p": [((1.5 + 1.5j) * huge, cmath.log(1.5 + 1.5j) + math.log(huge))],
    }
    *operands, expected = (narrow(np.resize(each, _LENGTH), dtype) for each in zip(*rows[op], strict=True))
    # NumPy too overflows in these quotients and signs, as do TensorFlow, PyTorch and JAX.
    with by_convention(op != "Log1p", values=True):
        runtime.check(op, operands, expected, tolerance=CLOSE_ANY_ZERO, operands=operands)


def check_complex_division(runtime: Runtime, op: str, dtype: DType) -> None:
    """Operands far from the dtype's limits, whose squares it cannot hold."""
    scales = np.resize([2.0 ** (side * limits(dtype).maxexp * 0.75) for side in (1, -1)], _LENGTH)
    x, y = (sample((_LENGTH,), dtype, seed=seed) for seed in range(2))
    operands, expected = [narrow(x * scales, dtype), narrow(y * scales, dtype)], KERNELS[op].expected([x, y])
    runtime.check(op, operands, expected, tolerance=CLOSE_ANY_ZERO, operands=operands)
