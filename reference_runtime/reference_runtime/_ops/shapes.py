"""Parts that shape rules share, and the readers of inputs that hold axes and sizes."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from numpy.typing import NDArray

from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import InvalidArgumentError

MAX_RANK = 64  # NumPy's limit


def scalar(array: NDArray[Any]) -> Any:
    if array.ndim:
        raise InvalidArgumentError("must be a scalar")
    return array.item()


def single(array: NDArray[Any]) -> Any:
    """Where TensorFlow takes a vector of one element for a scalar."""
    if array.shape not in ((), (1,)):
        raise InvalidArgumentError("must be a scalar")
    return array.item()


def vector(array: NDArray[Any]) -> tuple[int, ...]:
    if array.ndim != 1:
        raise InvalidArgumentError("must be a vector")
    return scalar_or_vector(array)


def scalar_or_vector(array: NDArray[Any]) -> tuple[int, ...]:
    if array.ndim > 1 or array.size > MAX_RANK:
        raise InvalidArgumentError(f"must be a vector of at most {MAX_RANK} elements")
    return tuple(array.tolist()) if array.ndim else (array.item(),)


def unchanged(attrs: object, shape: Shape) -> Shape:
    return shape


def scalar_output(attrs: object, *inputs: Shape) -> Shape:
    return ()


def no_outputs(attrs: object, *inputs: Shape) -> list[Shape]:
    return []


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        others = set(sizes) - {1}
        if len(others) > 1:
            raise InvalidArgumentError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(others.pop() if others else 1)
    return tuple(reversed(result))


def broadcasting(attrs: object, *shapes: Shape) -> Shape:
    return broadcast(*shapes)


def common(shapes: Sequence[Shape]) -> Shape:
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise InvalidArgumentError(f"input #{index} has shape {shape}, but input #0 has {shapes[0]}")
    return shapes[0]


def axis_in(rank: int, axis: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def distinct_axes(rank: int, axes: Shape) -> set[int]:
    if len(found := {axis_in(rank, axis) for axis in axes}) != len(axes):
        raise InvalidArgumentError(f"axes {axes} name a dimension twice")
    return found


def sizes(shape: Shape) -> Shape:
    if any(size < 0 for size in shape):
        raise InvalidArgumentError(f"shape {shape} has a negative size")
    return shape


def replaced(shape: Shape, axis: int, *new: int) -> Shape:
    """`shape` with any number of dimensions in the place of one."""
    return (*shape[:axis], *new, *shape[axis + 1 :])


def inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_in(len(shape) + 1, axis)
    return (*shape[:axis], size, *shape[axis:])


def require_scalar(name: str, shape: Shape) -> None:
    if shape:
        raise InvalidArgumentError(f"input {name!r} must be a scalar, but has shape {shape}")
