"""An eager tensor runtime on NumPy, with TensorFlow's ops, devices, variables and status codes.

The public names are those in `__all__`, here and in `ops` and `checkpoint`.
Packages with an underscore may change.
"""

import importlib
from typing import TYPE_CHECKING

from ml_dtypes import bfloat16

from reference_runtime._cluster.spec import ClusterSpec
from reference_runtime._context import Context
from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.errors import (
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
    error_for,
)
from reference_runtime._core.function_def import FunctionDef, FunctionNode, Output, Parameter
from reference_runtime._core.names import DeviceName
from reference_runtime._core.tensor import DebugInfo, Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._devices.custom import CustomDevice
from reference_runtime._devices.parallel import ParallelDevice
from reference_runtime._dispatch.builder import Op
from reference_runtime._dispatch.placement import Placement
from reference_runtime._execution.executors import Executor
from reference_runtime._functions.builder import FunctionBuilder, Symbol
from reference_runtime._functions.traced import Function
from reference_runtime._ops.user import KernelCall, LockedVariable

if TYPE_CHECKING:
    from reference_runtime import checkpoint, ops
    from reference_runtime._cluster.launch.cluster import Cluster, WorkerStatus
    from reference_runtime._cluster.launch.fork_server import ForkServer
    from reference_runtime._cluster.launch.local import LocalCluster
    from reference_runtime._cluster.launch.on_ray import RayCluster
else:
    _LAUNCHERS = {
        "Cluster": "cluster",
        "ForkServer": "fork_server",
        "LocalCluster": "local",
        "RayCluster": "on_ray",
        "WorkerStatus": "cluster",
    }

    def __getattr__(name):
        # On first use, so that a program without checkpoints or workers does not pay for importing them.
        if name in ("checkpoint", "ops"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in _LAUNCHERS:
            return getattr(importlib.import_module(f"{__name__}._cluster.launch.{_LAUNCHERS[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancellationManager",
    "CancelledError",
    "Cluster",
    "ClusterSpec",
    "Code",
    "Context",
    "CustomDevice",
    "DataLossError",
    "DeadlineExceededError",
    "DebugInfo",
    "DeviceName",
    "Error",
    "Executor",
    "FailedPreconditionError",
    "ForkServer",
    "Function",
    "FunctionBuilder",
    "FunctionDef",
    "FunctionNode",
    "InternalError",
    "InvalidArgumentError",
    "KernelCall",
    "LocalCluster",
    "LockedVariable",
    "NotFoundError",
    "Op",
    "OutOfRangeError",
    "Output",
    "ParallelDevice",
    "Parameter",
    "PermissionDeniedError",
    "Placement",
    "RayCluster",
    "ResourceExhaustedError",
    "Symbol",
    "Tensor",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Variable",
    "WorkerStatus",
    "bfloat16",
    "checkpoint",
    "error_for",
    "ops",
]
