"""Stateless random numbers: for a seed, those that TensorFlow gives, from Philox-4x32 with 10 rounds."""

import math
from typing import Any

from reference_runtime._core.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT64,
    Array,
    DType,
    Shape,
    float_info,
)
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Arg, Attrs
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import INDEX_TYPE, type_in
from reference_runtime._ops.definition import Call, define

_WORD = 0xFFFFFFFF
_SEEDING_KEY = 0x3EC8F720, 0x02461E29
_LEAST_UNIFORM = 1e-7  # whose logarithm is taken


def _philox(a: Any, b: Any, c: Any, d: Any, key: tuple[int, int]) -> tuple[Any, Any, Any, Any]:
    """Four words for a counter of four. A word is 32 bits of an integer, or of each uint64 in an array."""
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = (second >> 32) ^ b ^ ((key[0] + turn * 0x9E3779B9) & _WORD), second & _WORD
        c, d = (first >> 32) ^ d ^ ((key[1] + turn * 0xBB67AE85) & _WORD), first & _WORD
    return a, b, c, d


def _uniform(xp: Any, seed: Array, count: int, dtype: DType) -> Array:
    """In [0, 1), in float32 unless `dtype` is float64, which takes two words for each number."""
    low, high = (each.item() for each in seed)
    mixed = _philox(low & _WORD, low >> 32 & _WORD, high & _WORD, high >> 32 & _WORD, _SEEDING_KEY)
    blocks = xp.arange(-(-count // (2 if dtype == FLOAT64 else 4)), dtype="uint64")
    words = xp.stack(_philox(blocks & _WORD, blocks >> 32, *mixed[2:], mixed[:2]), 1).reshape(-1)
    if dtype == FLOAT64:
        words = words[::2] << 32 | words[1::2]
    steps = 2 ** int(float_info(dtype).nmant)
    return (words[:count] & steps - 1).astype(FLOAT64 if dtype == FLOAT64 else FLOAT32) / steps


def _normal(xp: Any, seed: Array, count: int, dtype: DType) -> Array:
    """By the Box-Muller transform."""
    uniform = _uniform(xp, seed, count + count % 2, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    radius = xp.sqrt(-2 * xp.log(xp.maximum(uniform[::2], _LEAST_UNIFORM)))
    angle = (2 * math.pi * uniform[1::2].astype(FLOAT64)).astype(uniform.dtype)
    return xp.stack([radius * xp.sin(angle), radius * xp.cos(angle)], 1).reshape(-1)[:count]


def _drawn_shape(attrs: Attrs, shape: Shape, seed: Shape) -> Shape:
    if seed != (2,):
        raise InvalidArgumentError(f"the seed must be two integers, but has shape {seed}")
    return shapes.sizes(shape)


def _generator(name: str, draw: Any) -> None:
    def kernel(call: Call, shape: Shape, seed: Array) -> Array:
        dtype = call.attrs["dtype"]
        return draw(call.xp, seed, math.prod(shape), dtype).astype(dtype, copy=False).reshape(shape)

    define(
        name,
        [Arg("shape", read=shapes.vector), Arg("seed", "Tseed")],
        [Arg("output", "dtype")],
        {"dtype": type_in(FLOATS, FLOAT32), "T": INDEX_TYPE, "Tseed": type_in(INDICES, INT64)},
        _drawn_shape,
        kernel,
    )


_generator("StatelessRandomUniform", _uniform)
_generator("StatelessRandomNormal", _normal)
