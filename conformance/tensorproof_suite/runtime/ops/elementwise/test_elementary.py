"""Elementary functions, rounding and activations."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, WITHIN
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import COMPLEX, FLOATS, f32, narrow, widen
from tensorproof_suite.runtime._support.elementwise import check_complex_extremes, kernel_cases


@Clause(
    "OPS-301",
    f"""Exp is e to the power x, {WITHIN}. It overflows to infinity, is 0 at minus infinity, and NaN for
    NaN.""",
)
@kernel_cases("Exp")
@sampled
def test_exp(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-302",
    f"""Log is the principal natural logarithm, {WITHIN}. For reals it is minus infinity at zero and NaN
    below.""",
)
@kernel_cases("Log")
@sampled
def test_log(runtime, case):
    case.check(runtime)


OPS_303 = Clause(
    "OPS-303",
    f"""Log1p is log(1 + x), {WITHIN}, however small x is. For reals it keeps the sign of a zero, and is
    minus infinity at -1 and NaN below.""",
)


@OPS_303
@kernel_cases("Log1p")
@sampled
def test_log1p(runtime, case):
    case.check(runtime)


@OPS_303
@each_dtype(COMPLEX)
@runs("Log1p")
def test_log1p_of_complex_extremes(runtime, dtype):
    check_complex_extremes(runtime, "Log1p", dtype)


@Clause(
    "OPS-304",
    f"""Sqrt is the principal square root, {WITHIN}. For reals it keeps the sign of a zero, and is NaN
    below zero.""",
)
@kernel_cases("Sqrt")
@sampled
def test_sqrt(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-305",
    f"""Rsqrt is 1 / sqrt(x), {WITHIN}. For reals it is NaN below zero, and at zero an infinity of the same
    sign.""",
)
@kernel_cases("Rsqrt")
@sampled
def test_rsqrt(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-306",
    f"""Sin is the sine, {WITHIN}, however large x is. For reals it keeps the sign of a zero, and is NaN at
    the infinities.""",
)
@kernel_cases("Sin")
@sampled
def test_sin(runtime, case):
    case.check(runtime)


@Clause("OPS-307", f"Cos is the cosine, {WITHIN}, however large x is. For reals it is NaN at the infinities.")
@kernel_cases("Cos")
@sampled
def test_cos(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-308",
    f"""Tanh is the hyperbolic tangent, {WITHIN}. For reals it keeps the sign of a zero, tends to -1 and 1,
    and is NaN for NaN.""",
)
@kernel_cases("Tanh")
@sampled
def test_tanh(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-309",
    f"Sigmoid is 1 / (1 + exp(-x)), {WITHIN}. For reals it tends to 0 and 1, and is NaN only for NaN.",
)
@kernel_cases("Sigmoid")
@sampled
def test_sigmoid(runtime, case):
    case.check(runtime)


@Clause("OPS-310", "Floor rounds down to a whole number. Zeros, infinities and NaN stay as they are.")
@kernel_cases("Floor")
@sampled
def test_floor(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-311",
    """Ceil rounds up to a whole number, keeping the sign: -0.5 gives -0.0. Infinities and NaN stay as
    they are.""",
)
@kernel_cases("Ceil")
@sampled
def test_ceil(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-312",
    """Round gives the nearest whole number, and the even one at a tie: 2.5 gives 2. Integers, infinities
    and NaN stay as they are.""",
)
@kernel_cases("Round")
@sampled
def test_round(runtime, case):
    case.check(runtime)


@Clause("OPS-313", "Relu is the greater of x and 0, and NaN for NaN.")
@kernel_cases("Relu")
@sampled
def test_relu(runtime, case):
    case.check(runtime)


@Clause("OPS-317", "Relu6 is x, held within the range from 0 to 6, and NaN for NaN.")
@kernel_cases("Relu6")
@sampled
def test_relu6(runtime, case):
    case.check(runtime)


@Clause(
    "OPS-318",
    f"""Erf is the error function, {WITHIN}. It keeps the sign of a zero, tends to -1 and 1, and is NaN only
    for NaN.""",
)
@kernel_cases("Erf")
@sampled
def test_erf(runtime, case):
    case.check(runtime)


OPS_314 = Clause(
    "OPS-314",
    f"""Softmax is exp(x) over its sum along the last axis, {WITHIN}, relative to the largest result of the
    row. Large logits do not overflow, and one of minus infinity gives 0.""",
)
OPS_315 = Clause(
    "OPS-315",
    f"""LogSoftmax is the logarithm of Softmax, {WITHIN}, relative to 1 plus the result's magnitude. Large
    logits do not overflow, and very unlikely ones stay finite.""",
)
LOGITS = {
    "vector": lambda dtype: sample((7,), dtype),
    "matrix": lambda dtype: sample((5, 19), dtype),
    "rank3": lambda dtype: sample((2, 3, 4), dtype),
    "one_class": lambda dtype: sample((3, 1), dtype),
    "no_rows": lambda dtype: sample((0, 3), dtype),
    "large": lambda dtype: narrow([[1000, 1000, 996], [-1000, -1004, -1000], [0, -2000, 1]], dtype),
    "masked": lambda dtype: narrow([[1, -np.inf, 2], [-np.inf, -np.inf, 3]], dtype),
}


def log_softmax(logits):
    shifted = widen(logits) - widen(logits).max(axis=-1, keepdims=True)
    with np.errstate(under="ignore"):
        return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@OPS_314
@cases("make", LOGITS)
@each_dtype(FLOATS)
@sampled
@runs("Softmax")
def test_softmax(runtime, dtype, make):
    logits = make(dtype)
    exact = np.exp(log_softmax(logits))
    tolerance = CLOSE_ANY_ZERO.relative_to(exact.max(axis=-1, keepdims=True) * (logits != -np.inf))
    runtime.check("Softmax", [logits], narrow(exact, dtype), tolerance=tolerance)


@OPS_315
@cases("make", LOGITS)
@each_dtype(FLOATS)
@sampled
@runs("LogSoftmax")
def test_log_softmax(runtime, dtype, make):
    logits = make(dtype)
    exact = log_softmax(logits)
    tolerance = CLOSE_ANY_ZERO.relative_to(1 + np.abs(exact))
    runtime.check("LogSoftmax", [logits], narrow(exact, dtype), tolerance=tolerance)


@Clause("OPS-316", "Softmax and LogSoftmax of a scalar are INVALID_ARGUMENT.")
@each("op", ["Softmax", "LogSoftmax"])
def test_softmax_of_scalar(runtime, op):
    runtime.refuses(op, [f32(1)])
