"""A callback that remembers what it was told."""

from __future__ import annotations

from typing import Any

from fsspec.callbacks import Callback


class Progress(Callback):  # type: ignore[misc]
    """`values` has its value at each report, and `branches` the callbacks that it made for single files."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[int] = []
        self.branches: list[Progress] = []

    def call(self, *_: Any, **__: Any) -> None:
        self.values.append(self.value)

    def branched(self, *_: Any, **__: Any) -> Progress:
        self.branches.append(branch := Progress())
        return branch

    def __repr__(self) -> str:
        return "Callback()"
