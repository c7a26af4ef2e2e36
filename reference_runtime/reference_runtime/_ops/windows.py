"""Where the windows of a convolution or a pooling lie. Kernels work on images with their channels last.

A *tap* is one position within the window. Its slice picks, from the padded image, that element of every
window, so a kernel loops over a few taps and never over the pixels.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reference_runtime._core.dtypes import Array, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import Attrs


class Axis(NamedTuple):
    """The height or the width. `steps` windows start `stride` apart, the first `before` the image does."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    steps: int

    @property
    def padded(self) -> int:
        reach = (self.steps - 1) * self.stride + (self.window - 1) * self.dilation + 1
        return max(reach, self.before + self.size)

    @property
    def inside(self) -> slice:
        return slice(self.before, self.before + self.size)

    def taps(self) -> Iterator[slice]:
        for start in range(0, self.window * self.dilation, self.dilation):
            yield slice(start, start + (self.steps - 1) * self.stride + 1, self.stride)


class Windows(NamedTuple):
    rows: Axis
    columns: Axis

    def taps(self) -> Iterator[tuple[slice, slice, slice]]:
        """In row-major order, as keys of a padded image."""
        return ((slice(None), row, column) for row in self.rows.taps() for column in self.columns.taps())

    def blank(self, xp: Any, images: int, channels: int, value: Any, dtype: Any) -> Array:
        """Images of the padded size, filled with `value`."""
        return xp.full((images, self.rows.padded, self.columns.padded, channels), value, dtype)

    def pad(self, xp: Any, x: Array, value: Any = 0) -> Array:
        if (self.rows.padded, self.columns.padded) == x.shape[1:3]:
            return x
        padded = self.blank(xp, x.shape[0], x.shape[3], value, x.dtype)
        padded[:, self.rows.inside, self.columns.inside] = x
        return padded

    def unpad(self, padded: Array) -> Array:
        return padded[:, self.rows.inside, self.columns.inside]

    def output(self, attrs: Attrs, images: int, channels: int) -> Shape:
        sizes = self.rows.steps, self.columns.steps
        return (images, *sizes, channels) if attrs["data_format"] == "NHWC" else (images, channels, *sizes)


def nhwc(attrs: Attrs, values: Sequence[Any], what: str = "the input's shape") -> tuple[Any, ...]:
    """One value for each axis, with that of the channels last."""
    if len(values) != 4:
        raise InvalidArgumentError(f"{what} must have 4 entries, one for each axis, but is {values}")
    return tuple(values) if attrs["data_format"] == "NHWC" else (values[0], values[2], values[3], values[1])


def channels_last(attrs: Attrs, x: Array) -> Array:
    return x if attrs["data_format"] == "NHWC" else x.transpose(0, 2, 3, 1)


def in_data_format(attrs: Attrs, x: Array) -> Array:
    return x if attrs["data_format"] == "NHWC" else x.transpose(0, 3, 1, 2)


def spatial(attrs: Attrs, name: str) -> Shape:
    """The height and width in a list such as `strides`."""
    images, *sizes, channels = nhwc(attrs, attrs.get(name, (1, 1, 1, 1)), name)
    if min(sizes) < 1 or (images, channels) != (1, 1):
        raise InvalidArgumentError(
            f"{name} must be positive, and 1 for the batch and the channels, but is {attrs[name]}"
        )
    return tuple(sizes)


def windows_of(attrs: Attrs, image: Shape, window: Shape) -> Windows:
    """`image` is the input's shape, in the op's data format."""
    parts = nhwc(attrs, image)[1:3], window, spatial(attrs, "strides"), spatial(attrs, "dilations")
    return Windows(*map(_axis, *parts, _paddings(attrs)))


def _paddings(attrs: Attrs) -> Sequence[tuple[int, int] | None]:
    given = attrs.get("explicit_paddings", ())
    if attrs["padding"] != "EXPLICIT":
        if given:
            raise InvalidArgumentError(f"explicit_paddings need the padding EXPLICIT, not {attrs['padding']}")
        return [None if attrs["padding"] == "SAME" else (0, 0)] * 2
    if len(given) == 8 and min(given) >= 0:
        images, *sizes, channels = nhwc(attrs, list(zip(given[::2], given[1::2], strict=True)))
        if images == channels == (0, 0):
            return sizes
    raise InvalidArgumentError(
        f"explicit_paddings must be two sizes for each of 4 axes, 0 for the batch and the channels: {given}"
    )


def _axis(size: int, window: int, stride: int, dilation: int, padding: tuple[int, int] | None) -> Axis:
    span = (window - 1) * dilation + 1
    if padding is None:
        count = -(-size // stride)
        return Axis(size, window, stride, dilation, max((count - 1) * stride + span - size, 0) // 2, count)
    # As in TensorFlow, a window that is too long by less than two strides gives no output, and no error.
    if (spare := size + sum(padding) - span) <= -2 * stride:
        raise InvalidArgumentError(f"a window of {span} does not fit in a size of {size + sum(padding)}")
    return Axis(size, window, stride, dilation, padding[0], max(spare // stride + 1, 0))
