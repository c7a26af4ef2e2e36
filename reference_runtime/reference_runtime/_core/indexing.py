"""`tensor[key]`, for NumPy's basic keys: integers, slices, None and an ellipsis."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from reference_runtime._core.dtypes import Shape


def indexing_ops(sizes: Shape, key: object) -> Iterator[tuple[str, tuple[object, ...]]]:
    """The ops to apply in turn to a tensor of that shape, each with its further inputs.

    A bad key raises IndexError or TypeError, as it does for any Python sequence.
    """
    picks: list[range] = []
    shape: list[int] = []
    for part in _one_part_an_axis(key, len(sizes)):
        if part is None:
            shape.append(1)
            continue
        axis = range(sizes[len(picks)])
        if isinstance(part, slice):
            pick = axis[part]
            picks.append(pick if len(pick) > 1 else range(pick[0], pick[0] + 1) if pick else range(0))
            shape.append(len(pick))
        else:
            index = _position(part, len(picks), len(axis))
            picks.append(range(index, index + 1))

    # Slice takes all that is contiguous in one step. Each axis with another stride needs a gather.
    spans = [pick if pick.step == 1 else range(size) for pick, size in zip(picks, sizes, strict=True)]
    yield "Slice", (_int64([span.start for span in spans]), _int64(list(map(len, spans))))
    for number, pick in enumerate(picks):
        if pick.step != 1:
            yield "GatherV2", (np.arange(pick.start, pick.stop, pick.step), number)
    yield "Reshape", (_int64(shape),)


def _one_part_an_axis(key: object, rank: int) -> list[Any]:
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None for part in parts) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index has at most one ellipsis")
    if used > rank:
        raise IndexError(f"{used} indices are too many for a tensor of rank {rank}")
    place = ellipses[0] if ellipses else len(parts)
    return [*parts[:place], *[slice(None)] * (rank - used), *parts[place + 1 :]]


def _position(part: Any, axis: int, size: int) -> int:
    try:
        if isinstance(part, bool):
            raise TypeError
        index = operator.index(part)
    except TypeError:
        raise TypeError(
            f"an index is an integer, a slice, None or ..., not {type(part).__name__}; "
            "the GatherV2 op takes many indices"
        ) from None
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {axis}, of size {size}")
    return index % size


def _int64(values: list[int]) -> object:
    return np.array(values, np.int64)
