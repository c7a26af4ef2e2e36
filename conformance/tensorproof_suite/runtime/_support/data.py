"""Test data. It is the same in every run: NumPy keeps the streams of `RandomState` frozen."""

import math
import threading
from collections.abc import Callable

import numpy as np

from tensorproof_suite.runtime._support.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    INTEGERS,
    SIGNED,
    Array,
    DType,
    f32,
    limits,
    narrow,
)

Shape = tuple[int, ...]

_PER_THREAD = threading.local()


def _seeded(seed: int) -> np.random.RandomState:
    """Good until this thread's next call. To seed a generator is far quicker than to make one."""
    if not hasattr(_PER_THREAD, "random"):
        _PER_THREAD.random = np.random.RandomState()
    random: np.random.RandomState = _PER_THREAD.random
    random.seed(seed)
    return random


def matrix() -> Array:
    return f32([[1, 2], [3, 4]])


def matrix_squared() -> Array:
    return f32([[7, 10], [15, 22]])


def sample(shape: Shape, dtype: DType = FLOAT32, *, seed: int = 0) -> Array:
    """Irregular values of both signs.

    Floats lie between 1/4 and 4 in magnitude. Every other integer uses all of its bits, so that a 64-bit one
    does not survive a trip through a double; the rest have any length.
    """
    random = _seeded(seed)
    count = math.prod(shape)
    values: Array
    if dtype == BOOL:
        values = random.permutation(count) % 2 == 0
    elif dtype in INTEGERS:
        values = random.randint(limits(dtype).min, limits(dtype).max + 1, count, dtype)
        shifts = random.randint(0, 8 * dtype.itemsize - 2, count // 2).astype(dtype)
        values[1::2] = np.right_shift(values[1::2], shifts)
    else:
        real, imaginary = random.uniform(0.25, 4, (2, count)) * random.choice([-1, 1], (2, count))
        values = real + 1j * imaginary if dtype in COMPLEX else real
    return narrow(values, dtype).reshape(shape)


def whole_numbers(shape: Shape, dtype: DType = FLOAT32, *, seed: int = 0) -> Array:
    """Values from -3 to 4 (signs permitting), whose sums are exact in whatever order they are added."""
    lowest = 0 if dtype in INTEGERS and dtype not in SIGNED else -3
    real, imaginary = _seeded(seed).randint(lowest, 5, (2, *shape))
    return narrow(real + 1j * imaginary if dtype in COMPLEX else real, dtype)


def magnitudes(count: int, dtype: DType, *, seed: int = 0) -> Array:
    """Normal floats of both signs: half from most of the dtype's range, half between 1/1024 and 64."""
    random = _seeded(seed)
    # Clear of the ends, where a sound kernel's intermediate values are subnormal and may be flushed.
    reach = max(-limits(dtype).minexp - limits(dtype).nmant - 2, 13)
    anywhere = random.uniform(-reach, reach, count)
    exponents = np.where(random.rand(count) < 0.5, anywhere, random.uniform(-10, 6, count))
    values = np.ldexp(random.uniform(1, 2, count), np.floor(exponents).astype(int))
    return narrow(values * random.choice([-1, 1], count), dtype)


def edges(dtype: DType) -> Array:
    """The values at which kernels go wrong. None is subnormal, and complex ones are finite."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in COMPLEX:
        return np.array([0, 1, -2, 1j, complex(0, -2), 1 + 1j, 1 - 1j, -0.5 + 1j], dtype)
    low, high = limits(dtype).min, limits(dtype).max
    if dtype in INTEGERS:
        negative = [low, low + 1, -7, -2, -1] if dtype in SIGNED else []
        return np.array([*negative, 0, 1, 2, 7, high // 2 + 1, high - 1, high], dtype)
    positive = [0.0, float(limits(dtype).smallest_normal), 0.5, 1, 1.5, 2, 2.5, 3, float(high), math.inf]
    return narrow([math.nan, *positive, *(-value for value in positive)], dtype)


def awkward(dtype: DType) -> Array:
    """Values that only a faithful copy keeps: the edges, subnormals, and non-finite complex parts."""
    if dtype in COMPLEX:
        parts = awkward(limits(dtype).dtype)
        return np.stack([parts, parts[::-1]], axis=-1).view(dtype).ravel()
    if dtype == BOOL or dtype in INTEGERS:
        return np.concatenate([edges(dtype), sample((8,), dtype)])
    smallest = float(limits(dtype).smallest_subnormal)
    return np.concatenate([edges(dtype), narrow([smallest, -3 * smallest, 1 / 3], dtype)])


def mixed_sample(shape: Shape, dtype: DType = FLOAT32, *, seed: int = 0) -> Array:
    """Data for ops that only move values: a sample, with awkward values scattered over a third of it."""
    values = sample(shape, dtype, seed=seed)
    if dtype != BOOL:
        scattered = values.reshape(-1)[2::3]
        scattered[:] = np.resize(_seeded(seed).permutation(awkward(dtype)), scattered.size)
    return values


def aligned(values: Array) -> Array:
    """A copy on a 64-byte boundary, where a backend is most tempted to use the caller's memory as it is."""
    buffer = np.zeros(values.nbytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    copy = buffer[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def _strided(values: Array) -> Array:
    padded = np.zeros([2 * size + 1 for size in values.shape] + [2], values.dtype)
    view: Array = padded[(slice(1, None, 2),) * values.ndim][..., 1]
    view[...] = values
    return view


def _reversed(values: Array) -> Array:
    return values.ravel()[::-1].copy()[::-1].reshape(values.shape)


def _read_only(values: Array) -> Array:
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def _unaligned(values: Array) -> Array:
    buffer = bytearray(1) + values.tobytes()
    return np.frombuffer(buffer, values.dtype, offset=1).reshape(values.shape)


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "fortran": lambda values: values.copy(order="F"),
    "strided": _strided,
    "reversed": _reversed,
    "read_only": _read_only,
    "unaligned": _unaligned,
}
"""Each gives an array with the same values, laid out differently in memory."""
