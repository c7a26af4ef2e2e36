"""Cast."""

import numpy as np

from reference_runtime._core.dtypes import (
    COMPLEX,
    FLOAT32,
    HALVES,
    INEXACT,
    INTEGERS,
    Array,
    DType,
    as_dtype,
    float_info,
)
from reference_runtime._core.nodes import Arg
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import ANY_TYPE, flag
from reference_runtime._ops.definition import Call, define

_BFLOAT16 = as_dtype("bfloat16")
_LIMITS = {dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in INTEGERS}


def _cast(call: Call, x: Array) -> Array:
    target = call.attrs["DstT"]
    if x.dtype == target:
        return x
    if x.dtype in COMPLEX and target not in COMPLEX:
        x = x.real
    if x.dtype in HALVES:
        x = x.astype(FLOAT32)  # exact, and every dtype has a cast from it
    if x.dtype in INEXACT and target in INTEGERS:
        return _saturated(call, x, target)
    if call.attrs["Truncate"] and x.dtype in INEXACT and target in INEXACT:
        x = _truncated(call, x, target)
    if target == _BFLOAT16 and x.dtype.itemsize >= 4 and x.dtype != FLOAT32:
        x = _off_false_ties(call, x)
    return x.astype(target)


def _saturated(call: Call, x: Array, target: DType) -> Array:
    """NaN is 0, and a float out of range the nearest limit. C leaves both to the processor."""
    xp, (least, most) = call.xp, _LIMITS[target]
    low, beyond = float(least), float(most + 1)  # a float holds both exactly
    inside = (x >= low) & (x < beyond)
    if xp.count_nonzero(inside) == x.size:
        return x.astype(target)
    inner = xp.where(inside, x, 0).astype(target)
    return xp.where(x < low, target.type(least), xp.where(x >= beyond, target.type(most), inner))


def _off_false_ties(call: Call, x: Array) -> Array:
    """`x` as float32, moved one step back where rounding has put it on a tie between two bfloat16 values."""
    flat = x.reshape(-1)
    near = flat.astype(FLOAT32)
    bits, back = near.view("uint32"), near.astype(x.dtype)
    moved = call.xp.where((flat > back) == (flat > 0), bits + 1, bits - 1)
    false_tie = ((bits & 0xFFFF) == 0x8000) & (flat != back)
    return call.xp.where(false_tie, moved, bits).view(FLOAT32).reshape(x.shape)


def _truncated(call: Call, x: Array, target: DType) -> Array:
    """`x` without the bits of precision that `target` lacks, so that the cast has nothing to round."""
    source = float_info(x.dtype)
    extra = int(source.nmant) - int(float_info(target).nmant)
    if extra <= 0:
        return x
    bits = call.xp.ascontiguousarray(x).view(f"uint{source.bits}")
    cut = (bits >> extra << extra).view(x.dtype).reshape(x.shape)
    return call.xp.where(call.xp.isnan(x), x, cut)


define(
    "Cast",
    [Arg("x", "SrcT")],
    [Arg("y", "DstT")],
    {"SrcT": ANY_TYPE, "DstT": ANY_TYPE, "Truncate": flag()},
    shapes.unchanged,
    _cast,
)
