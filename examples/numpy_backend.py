"""A backend to start from: one CPU, NumPy arrays for handles, and three ops.

From this folder: tensorproof run --backend numpy_backend:NumpyBackend
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorproof import Code, ContextOptions, StatusError, TensorInfo, Unsupported

Array = np.ndarray[Any, Any]

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
KERNELS = {"AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply}


class NumpyBackend:
    name = "numpy"

    def context(self, options: ContextOptions) -> "NumpyContext":
        if options != ContextOptions():
            raise Unsupported("options other than the defaults")
        return NumpyContext()


class NumpyContext:
    def devices(self) -> list[str]:
        return [CPU]

    def upload(self, array: Array, device: str | None) -> Array:
        return self.copy_to(array, device or CPU)

    def download(self, handle: Array) -> Array:
        return handle.copy()

    def describe(self, handle: Array) -> TensorInfo:
        return TensorInfo(handle.dtype, handle.shape, device=CPU, backing_device=CPU)

    def copy_to(self, handle: Array, device: str) -> Array:
        if device not in (CPU, "/device:CPU:0", "CPU:0"):
            raise StatusError(Code.INVALID_ARGUMENT, f"unknown device {device}")
        return handle.copy()

    def execute(
        self,
        op: str,
        inputs: Sequence[Any],
        attrs: Mapping[str, object],
        device: str | None,
        num_outputs: int,
    ) -> list[Array]:
        if op not in KERNELS:
            raise Unsupported(f"the op {op}")
        if device not in (None, CPU):
            raise Unsupported("partial device names")
        if len(inputs) != 2 or num_outputs < 1:
            raise StatusError(Code.INVALID_ARGUMENT, f"{op} has two inputs and one output")
        x, y = inputs
        if not x.dtype == y.dtype == attrs.get("T", x.dtype) or x.dtype == bool:
            raise StatusError(Code.INVALID_ARGUMENT, f"{op} cannot take {x.dtype} and {y.dtype}")
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(KERNELS[op](x, y))]
        except ValueError as error:
            raise StatusError(Code.INVALID_ARGUMENT, f"{op}: {error}") from error

    def release(self, handle: Array) -> None:
        """NumPy frees an array along with its last reference."""

    def close(self) -> None:
        """A context owns nothing."""
