"""Partitioned variables: the keys of their slices, and whether the slices make up the whole."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from reference_runtime._core.dtypes import Shape
from reference_runtime.checkpoint._format.primitives import Damaged

WHOLE = -1
Extents: TypeAlias = tuple[tuple[int, int], ...]
"""A start and a length, which may be WHOLE, for each dimension."""
Region: TypeAlias = tuple[slice, ...]

_END_OF_NAME = b"\x00\x01"
_ESCAPES = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}


def is_slice_key(key: bytes) -> bool:
    return key[:1] == b"\0" and _END_OF_NAME in key


def key_prefix(name: bytes, rank: int) -> bytes:
    escaped = b"".join(_ESCAPES.get(byte) or bytes([byte]) for byte in name)
    digits = rank.to_bytes((rank.bit_length() + 7) // 8, "big")
    return b"\0" + escaped + _END_OF_NAME + bytes([len(digits)]) + digits


def key_suffix(extents: Extents) -> bytes:
    return b"".join(_signed(number) for extent in extents for number in extent)


def _signed(value: int) -> bytes:
    if value < 0:
        return bytes(byte ^ 0xFF for byte in _signed(-value - 1))
    width = value.bit_length() // 7 + 1
    return (((1 << width) - 1) << 7 * width | value).to_bytes(width, "big")


def region(extents: Extents, shape: Shape) -> Region:
    if len(extents) != len(shape):
        raise Damaged(f"a slice has {len(extents)} dimensions, and the tensor {len(shape)}")
    spans = tuple(
        slice(start, start + (size if length == WHOLE else length))
        for (start, length), size in zip(extents, shape, strict=True)
    )
    if not all(0 <= span.start <= span.stop <= size for span, size in zip(spans, shape, strict=True)):
        raise Damaged(f"a slice reaches outside the shape {list(shape)}")
    return spans


def shape_of(spans: Region) -> Shape:
    return tuple(span.stop - span.start for span in spans)


def check_tiling(regions: Sequence[Region], shape: Shape) -> None:
    """Every element lies in exactly one region. Takes at most a step and a byte an element."""
    total = math.prod(shape)
    if sum(math.prod(shape_of(spans)) for spans in regions) != total:
        raise Damaged("its slices overlap or leave a gap")
    if not total:
        return
    # One cell for each box between neighbouring cuts: usually as many cells as there are slices.
    cuts = [
        sorted({0, size, *(edge for spans in regions for edge in (spans[axis].start, spans[axis].stop))})
        for axis, size in enumerate(shape)
    ]
    positions = [{cut: position for position, cut in enumerate(axis)} for axis in cuts]
    covered = np.zeros([len(axis) - 1 for axis in cuts], bool)
    for spans in regions:
        covered[tuple(slice(at[s.start], at[s.stop]) for s, at in zip(spans, positions, strict=True))] = True
    if not covered.all():
        raise Damaged("its slices overlap and leave a gap")
