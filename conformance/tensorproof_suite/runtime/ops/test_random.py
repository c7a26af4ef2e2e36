"""The stateless random generators."""

import math

import numpy as np

from tensorproof import Severity
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT, WITHIN, show_array
from tensorproof_suite.runtime._support.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    i32,
    limits,
    narrow,
    widen,
)

UNIFORM, NORMAL = GENERATORS = "StatelessRandomUniform", "StatelessRandomNormal"
WORD = 2**32


def draw(runtime, op, shape, seed, dtype=FLOAT32):
    values = runtime.download(runtime.run(op, [i32(shape), np.array(seed, INT64)], {"dtype": dtype}))
    expect_equal((values.dtype, values.shape), (dtype, shape))
    return values


@Clause(
    "OPS-821",
    """StatelessRandomUniform draws evenly from [0, 1), and StatelessRandomNormal from the standard normal
    distribution. Neighbouring elements are not correlated.""",
)
@each("op", GENERATORS)
@each_dtype(FLOATS)
@sampled
def test_distribution(runtime, dtype, op):
    """A sound generator passes either bound for all but one seed in ten million."""
    values = draw(runtime, op, (100, 100), [1, 2], dtype)
    flat, got = widen(values).ravel(), show_array(values)
    is_within = np.isfinite(flat).all() if op == NORMAL else ((flat >= 0) & (flat < 1)).all()
    expect(is_within, expected="values within the distribution's range", got=got, severity=Severity.CRITICAL)
    shares = np.array([(1 + math.erf(x / math.sqrt(2))) / 2 for x in flat]) if op == NORMAL else flat
    gap = abs(np.sort(shares) - np.linspace(0, 1, flat.size)).max()
    correlation = abs(np.mean((shares[1:] - 0.5) * (shares[:-1] - 0.5)) * 12)
    expect(
        gap < 0.04,
        expected="a distribution within 0.04 of the true one",
        got=f"{gap:.3f} for {got}",
        severity=Severity.CRITICAL,
    )
    expect(
        correlation < 0.06,
        expected="a correlation below 0.06",
        got=f"{correlation:.3f} for {got}",
        severity=Severity.CRITICAL,
    )


@Clause(
    "OPS-822",
    """A stateless generator gives the same numbers whenever it has the same seed of two integers, and others
    if either integer differs, even in its high bits alone.""",
)
@each("op", GENERATORS)
def test_seed_decides(runtime, op):
    first = draw(runtime, op, (40,), [1, 2])
    for seed in [1, 3], [0, 2], [2, 1], [1 + WORD, 2], [1, 2 + WORD]:
        other = draw(runtime, op, (40,), seed)
        wanted = f"other numbers for the seed {seed} than for [1, 2]"
        expect(
            (first != other).mean() > 0.9, expected=wanted, got=show_array(other), severity=Severity.CRITICAL
        )
    runtime.check(op, [i32([40]), np.array([1, 2], INT64)], first)


def philox(counter, key):
    """Philox-4x32-10 of Salmon et al., on a counter of 128 bits and a key of 64."""
    (a, b, c, d), (low, high) = [counter // WORD**at % WORD for at in range(4)], (key % WORD, key // WORD)
    for _ in range(10):
        (upper_a, lower_a), (upper_c, lower_c) = divmod(a * 0xD2511F53, WORD), divmod(c * 0xCD9E8D57, WORD)
        a, b, c, d = upper_c ^ b ^ low, lower_c, upper_a ^ d ^ high, lower_a
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return a, b, c, d


def uniform(seed, count, dtype):
    """The seed, enciphered, gives the key and the counter's upper half. Low bits become fractions."""
    a, b, c, d = philox(seed[0] % WORD**2 + seed[1] % WORD**2 * WORD**2, 0x02461E29_3EC8F720)
    words = [word for at in range(count) for word in philox(at + (c + d * WORD) * WORD**2, a + b * WORD)]
    if dtype == FLOAT64:
        words = [high * WORD + low for high, low in zip(words[::2], words[1::2], strict=True)]
    steps = 2 ** int(limits(dtype).nmant)
    return np.array([word % steps / steps for word in words[:count]])


def normal(seed, count, dtype):
    first, second = uniform(seed, 2 * count, FLOAT64 if dtype == FLOAT64 else FLOAT32).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).ravel()[:count]


@Clause(
    "OPS-823",
    f"""The stateless generators give TensorFlow's numbers on every device: uniform ones exactly, from
    Philox-4x32-10, and normal ones by the Box-Muller transform, {WITHIN}, relative to 4. Seeds and shapes are
    int32 or int64, and the default dtype is float32.""",
)
@each("op", GENERATORS)
@cases(
    "dtype, shape, seed, index",
    {
        **{dtype.name: (dtype, (3, 7), [1, 2], INT64) for dtype in FLOATS},
        "float32-negative_int32": (FLOAT32, (9,), [-1, -(2**31)], INT32),
        "float32-large_seed": (FLOAT32, (9,), [2**63 - 1, -(2**40)], INT64),
        "float32-scalar": (FLOAT32, (), [0, 0], INT32),
        "float32-empty": (FLOAT32, (2, 0), [0, 0], INT32),
    },
)
@sampled
def test_philox(runtime, dtype, shape, seed, index, op):
    expected = narrow((uniform if op == UNIFORM else normal)(seed, math.prod(shape), dtype), dtype).reshape(
        shape
    )
    inputs, attrs = (
        [np.array(shape, index), np.array(seed, index)],
        {} if dtype == FLOAT32 else {"dtype": dtype},
    )
    runtime.check(
        op, inputs, expected, attrs, tolerance=EXACT if op == UNIFORM else CLOSE_ANY_ZERO.relative_to(4)
    )


@Clause(
    "OPS-824",
    "A stateless generator is INVALID_ARGUMENT for a negative length, and unless its seed is a vector of 2.",
)
@each("op", GENERATORS)
@cases("shape, seed", {"negative": ([2, -1], [1, 2]), "scalar_seed": ([2], 1), "long_seed": ([2], [1, 2, 3])})
@sampled
def test_bad_draws(runtime, shape, seed, op):
    runtime.refuses(op, [i32(shape), i32(seed)])
