"""An eager tensor runtime on NumPy, with TensorFlow's ops, devices, variables and status codes."""

from ml_dtypes import bfloat16

from reference_runtime.builder import Op
from reference_runtime.context import Context
from reference_runtime.devices.names import DeviceName
from reference_runtime.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    Code,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from reference_runtime.placement import Placement
from reference_runtime.tensor import DebugInfo, Tensor
from reference_runtime.variable import Variable

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Code",
    "Context",
    "DataLossError",
    "DeadlineExceededError",
    "DebugInfo",
    "DeviceName",
    "Error",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "Op",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Placement",
    "ResourceExhaustedError",
    "Tensor",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Variable",
    "bfloat16",
]
