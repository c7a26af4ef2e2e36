"""An eager tensor runtime on NumPy, with TensorFlow's ops, devices, variables and status codes."""

import importlib
from typing import TYPE_CHECKING

from ml_dtypes import bfloat16

from reference_runtime.builder import Op
from reference_runtime.cancellation import CancellationManager
from reference_runtime.cluster.spec import ClusterSpec
from reference_runtime.context import Context
from reference_runtime.devices.custom import CustomDevice
from reference_runtime.devices.names import DeviceName
from reference_runtime.devices.parallel import ParallelDevice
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
    error_for,
)
from reference_runtime.executors import Executor
from reference_runtime.functions.builder import FunctionBuilder, Symbol
from reference_runtime.functions.definition import FunctionDef, FunctionNode, Output, Parameter
from reference_runtime.functions.traced import Function
from reference_runtime.ops.user import KernelCall
from reference_runtime.placement import Placement
from reference_runtime.tensor import DebugInfo, Tensor
from reference_runtime.variable import Variable

if TYPE_CHECKING:
    from reference_runtime import checkpoint as checkpoint
    from reference_runtime.cluster.fork_server import ForkServer
    from reference_runtime.cluster.launcher import Cluster
    from reference_runtime.cluster.local import LocalCluster
    from reference_runtime.cluster.on_ray import RayCluster
else:
    _LAUNCHERS = {
        "Cluster": "launcher",
        "ForkServer": "fork_server",
        "LocalCluster": "local",
        "RayCluster": "on_ray",
    }

    def __getattr__(name):
        # On first use, so that a program without checkpoints does not pay for importing them.
        if name == "checkpoint":
            return importlib.import_module("reference_runtime.checkpoint")
        if name in _LAUNCHERS:
            return getattr(importlib.import_module(f"{__name__}.cluster.{_LAUNCHERS[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
    "bfloat16",
    "error_for",
]
