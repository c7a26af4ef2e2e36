"""What is public stays public. A name joins this list on purpose, and with a docstring."""

import enum
import inspect
import pkgutil
import traceback

import numpy as np
import pytest

import reference_runtime as rr
from test_support.members import public_members

OPERAND = (
    "T all any argmax argmin astype dtype item max mean min ndim numpy prod reshape shape size sum tolist"
)
CUSTOM_DEVICE = (
    "close constant context copy_from_device copy_to_device execute holds name pack_handles shall_pin "
    "summarize unwrap wrap"
)
CLUSTER = "add address close device freeze job kill numbers pid remove replace spec status stop task thaw"
ERRORS = (
    "Aborted AlreadyExists Cancelled DataLoss DeadlineExceeded FailedPrecondition Internal InvalidArgument "
    "NotFound OutOfRange PermissionDenied ResourceExhausted Unauthenticated Unavailable Unimplemented Unknown"
)

RUNTIME = {
    "CancellationManager": "cancel cancelled deregister register scope",
    "Cluster": CLUSTER,
    "ClusterSpec": "client client_job client_task device job secret spec task tasks",
    "Code": "",
    "Context": (
        "add_function check_alive clear_caches close closed devices execute executor from_dlpack function "
        "has_function incarnation leave_cluster new_executor new_function new_op pack parallel_device "
        "placement register_device register_op remove_function set_cluster set_thread_executor "
        "set_thread_placement sync tensor update_cluster variable variable_handle"
    ),
    "CustomDevice": CUSTOM_DEVICE,
    "DebugInfo": "on_device_shape",
    "DeviceName": "address_space index is_full job matches on_task parse replica task type",
    "Error": "code",
    "Executor": "asynchronous clear_error close wait",
    "ForkServer": "close pid",
    "Function": "definition",
    "FunctionBuilder": "add_op add_parameter finish name",
    "FunctionDef": "from_bytes name nodes outputs parameters to_bytes",
    "FunctionNode": "attrs device inputs op",
    "KernelCall": "attrs device lock xp",
    "LocalCluster": CLUSTER,
    "LockedVariable": "value",
    "Op": (
        "add_attrs add_input add_input_list attrs device execute input_length inputs name num_outputs "
        "output_length reset set_attr set_device"
    ),
    "Output": "index node",
    "ParallelDevice": (
        f"{CUSTOM_DEVICE} all_gather all_reduce broadcast components pack replicas replicate unpack"
    ),
    "Parameter": "index",
    "Placement": "",
    "RayCluster": CLUSTER,
    "Symbol": "dtype shape",
    "Tensor": f"{OPERAND} backing_device debug_info device mirrors to",
    "Variable": f"{OPERAND} assign assign_add assign_sub destroy device handle is_initialized name read",
    "WorkerStatus": "held_bytes pid sessions threads",
    "error_for": "",
    **{f"{name}Error": "code" for name in ERRORS.split()},
}
CHECKPOINT = {
    "Checkpoint": "close dtype dtype_name get items nbytes prefix read_many shape shards values verify",
    "Export": "skipped widened written",
    "MissingTensorError": "code",
    **dict.fromkeys(["export", "open", "restore", "save", "write"], ""),
}
MODULES = [(rr, RUNTIME), (rr.checkpoint, CHECKPOINT)]


def members(kind):
    is_plain_class = inspect.isclass(kind) and not issubclass(kind, enum.Enum)
    return public_members(kind, "reference_runtime") if is_plain_class else {}


def is_documented(kind, name, value):
    if inspect.isfunction(value) or isinstance(value, property | classmethod):
        return bool(value.__doc__)
    return any(f"`{name}`" in (base.__doc__ or "") for base in kind.__mro__)


def test_the_modules_export_these_names():
    assert set(rr.__all__) == {*RUNTIME, "bfloat16", "checkpoint", "ops"} == set(dir(rr))
    assert set(rr.checkpoint.__all__) == set(CHECKPOINT)
    assert np.dtype(rr.bfloat16).name == "bfloat16"


def test_every_other_module_is_private():
    found = pkgutil.iter_modules([*rr.__path__, *rr.checkpoint.__path__])
    assert {module.name for module in found if not module.name.startswith("_")} == {
        "checkpoint",
        "ops",
        "worker",
    }


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [pytest.param(module, *entry, id=entry[0]) for module, names in MODULES for entry in names.items()],
)
def test_it_has_these_members_and_each_is_documented(module, name, expected):
    thing = getattr(module, name)
    assert thing.__doc__
    assert not thing.__doc__.startswith(f"{name}("), "that is the docstring that a dataclass makes up"
    found = members(thing)
    assert sorted(found) == sorted(expected.split())
    assert [member for member, value in found.items() if not is_documented(thing, member, value)] == []


def test_a_traceback_names_an_error_as_users_import_it():
    assert traceback.format_exception_only(rr.NotFoundError("x")) == ["reference_runtime.NotFoundError: x\n"]
