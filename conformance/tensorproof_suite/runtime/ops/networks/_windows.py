"""Convolutions and poolings as their definitions state them: one element of one window at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tensorproof_suite.runtime._support.data import Shape
from tensorproof_suite.runtime._support.dtypes import Array

Place = tuple[slice, int, int]


@dataclass(frozen=True)
class Windows:
    """Each field has the height's value and the width's. `padding` is a name, or the sizes at four edges."""

    image: Shape = (6, 7)
    window: Shape = (3, 2)
    strides: Shape = (1, 1)
    padding: str | Shape = "SAME"
    dilations: Shape = (1, 1)

    @property
    def attrs(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {"strides": [1, *self.strides, 1], "padding": self.padding}
        if not isinstance(self.padding, str):
            attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *self.padding, 0, 0]}
        return attrs if self.dilations == (1, 1) else {**attrs, "dilations": [1, *self.dilations, 1]}

    @property
    def pool_attrs(self) -> dict[str, Any]:
        return {**self.attrs, "ksize": [1, *self.window, 1]}

    @property
    def output(self) -> Shape:
        return len(self._starts(0)), len(self._starts(1))

    def _starts(self, axis: int) -> range:
        size, stride = self.image[axis], self.strides[axis]
        span = (self.window[axis] - 1) * self.dilations[axis] + 1
        before, after = (0, 0) if isinstance(self.padding, str) else self.padding[2 * axis : 2 * axis + 2]
        if self.padding == "SAME":
            needed = max(range(0, size, stride)[-1] + span - size, 0)
            before, after = needed // 2, needed - needed // 2
        return range(-before, size + after - span + 1, stride)

    def terms(self) -> Iterator[tuple[Place, Place, tuple[int, int]]]:
        """For what is no padding, in row-major order: its place in the output, the image and the window."""
        rows, columns = (
            [
                (at, start + tap * self.dilations[axis], tap)
                for (at, start), tap in product(enumerate(self._starts(axis)), range(self.window[axis]))
                if 0 <= start + tap * self.dilations[axis] < self.image[axis]
            ]
            for axis in (0, 1)
        )
        for (y, row, i), (x, column, j) in product(rows, columns):
            yield (slice(None), y, x), (slice(None), row, column), (i, j)

    def convolved(
        self, x: Array, filter: Array, multiply: Callable[[Array, Array], Array] = np.matmul
    ) -> Array:
        total = np.zeros((len(x), *self.output, multiply(x[:, 0, 0], filter[0, 0]).shape[1]))
        for output, image, tap in self.terms():
            total[output] += multiply(x[image], filter[tap])
        return total

    def pooled(self, x: Array, combine: Callable[..., Array]) -> Array:
        members: dict[Shape, list[Array]] = {}
        for output, image, _ in self.terms():
            members.setdefault(output[1:], []).append(x[image])
        pooled = np.stack([combine(members[at], axis=0) for at in np.ndindex(self.output)], 1)
        return pooled.reshape(len(x), *self.output, x.shape[3])


COMMON = {
    "same": Windows(),
    "valid": Windows(padding="VALID"),
    "same_strided": Windows(window=(3, 3), strides=(2, 2)),
    "valid_strided": Windows(window=(3, 2), strides=(2, 2), padding="VALID"),
    "one_by_one": Windows(window=(1, 1)),
    "stride_past_the_window": Windows(window=(1, 2), strides=(3, 3)),
    "whole_image": Windows(window=(6, 7), padding="VALID"),
    "window_past_the_image": Windows(image=(2, 3), window=(5, 4)),
}
UNEQUAL_STRIDES = {"unequal_strides": Windows(strides=(1, 3))}
EXPLICIT = {"explicit": Windows(strides=(2, 2), padding=(2, 0, 0, 1))}
