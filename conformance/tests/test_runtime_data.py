"""The data that runtime clauses use can tell a wrong kernel from a right one."""

import numpy as np
import pytest

from tensorproof.checks import Mismatch
from tensorproof_suite.runtime._support.cases import cases, each, each_dtype
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import LAYOUTS, aligned, mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import (
    ALL,
    BOOL,
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    f32,
    narrow,
    widen,
)
from tensorproof_suite.runtime._support.elementwise import KERNELS, KernelCase, cases_of_kernel


def operand_sets(kernel, dtype):
    return [KernelCase(kernel, dtype, data).operands() for data in ("typical", "edges")]


def compare(kernel, sets, compute):
    for operands in sets:
        expect_array(compute(operands), kernel.expected(operands), kernel.tolerance(operands[0].dtype))


@each("op", KERNELS)
def test_leaving_out_unasserted_operands_leaves_plenty(op):
    for case in cases_of_kernel(op).values():
        least = 4 if case.dtype == BOOL else 32
        assert case.operands()[0].size >= least, case


@each("op", KERNELS)
def test_no_other_op_passes_for_this_one(op):
    kernel = KERNELS[op]
    sets = operand_sets(kernel, kernel.usual_dtype)
    others = [
        other
        for other in KERNELS.values()
        if other.arity == kernel.arity and kernel.usual_dtype in other.dtypes and other is not kernel
    ]
    for other in others:
        if {op, other.op} != {"Div", "RealDiv"}:
            with pytest.raises(Mismatch):
                compare(kernel, sets, other.expected)


@each("op", ["AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Maximum", "Equal", "Less", "Neg", "Abs"])
def test_int64_computed_in_doubles_is_caught(op):
    kernel = KERNELS[op]

    def in_doubles(operands):
        return narrow(kernel.expected([x.astype(FLOAT64) for x in operands]), kernel.expected(operands).dtype)

    with pytest.raises(Mismatch):
        compare(kernel, operand_sets(kernel, INT64), in_doubles)


@each("op", ["AddV2", "Mul", "RealDiv", "Pow", "Exp", "Log", "Sqrt", "Sin", "Tanh", "Sigmoid"])
def test_float64_computed_in_float32_is_caught(op):
    kernel = KERNELS[op]
    typical, _ = operand_sets(kernel, FLOAT64)
    with pytest.raises(Mismatch):
        compare(kernel, [typical], lambda operands: widen(narrow(kernel.expected(operands), FLOAT32)))


@pytest.mark.parametrize(
    ("op", "dtype", "data", "naive"),
    [
        ("Div", INT32, "typical", np.floor_divide),
        ("FloorMod", INT32, "typical", np.fmod),
        ("FloorMod", FLOAT32, "typical", np.fmod),
        ("Maximum", FLOAT32, "edges", np.fmax),
        ("Neg", FLOAT32, "edges", lambda x: 0 - x),
        ("Round", FLOAT32, "edges", lambda x: np.floor(x + 0.5)),
        ("GreaterEqual", FLOAT32, "edges", lambda x, y: ~(x < y)),
        ("Less", UINT32, "edges", lambda x, y: x.view(INT32) < y.view(INT32)),
        ("Equal", COMPLEX64, "edges", lambda x, y: x.real == y.real),
        ("SquaredDifference", COMPLEX64, "typical", lambda x, y: (x - y) ** 2),
        ("Log1p", FLOAT32, "magnitudes", lambda x: np.log(1 + x)),
        ("Sigmoid", FLOAT32, "magnitudes", lambda x: np.exp(x) / (1 + np.exp(x))),
    ],
)
def test_well_known_mistake_is_caught(op, dtype, data, naive):
    operands = KernelCase(KERNELS[op], dtype, data).operands()
    with np.errstate(all="ignore"), pytest.raises(Mismatch):
        compare(KERNELS[op], [operands], lambda operands: naive(*operands))


@each_dtype(ALL)
@each("layout", LAYOUTS)
@cases("shape", {"scalar": (), "rank3": (3, 4, 5)})
def test_layouts_keep_the_values(layout, dtype, shape):
    values = mixed_sample(shape, dtype)
    array = LAYOUTS[layout](values)
    assert isinstance(array, np.ndarray)
    assert (array.dtype, array.shape, array.tobytes()) == (dtype, shape, values.tobytes())


def test_layouts_are_what_they_are_called():
    arrays = {name: lay_out(sample((3, 4))) for name, lay_out in LAYOUTS.items()}
    assert arrays["fortran"].strides == (4, 12)
    assert arrays["reversed"].strides == (-16, -4)
    assert min(arrays["strided"].strides) > 4
    assert not arrays["read_only"].flags.writeable
    assert not arrays["unaligned"].flags.aligned
    assert aligned(sample((3, 4))).ctypes.data % 64 == 0


def test_samples_are_the_same_everywhere():
    assert sample((3,)).tolist() == f32([-2.3080506, 2.93196, -2.5103626]).tolist()
    assert sample((3,), INT64).tolist() == [900450186894289455, 496192893330143640, 1895649597198586619]
