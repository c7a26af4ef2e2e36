"""Contexts."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from reference_runtime._core import dlpack, dtypes
from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import FailedPreconditionError, InvalidArgumentError
from reference_runtime._core.function_def import FunctionDef
from reference_runtime._core.host import as_array
from reference_runtime._core.names import LOCAL_TASK, DeviceName
from reference_runtime._core.options import seconds, switch
from reference_runtime._core.tensor import Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._devices.custom import CustomDevice, register
from reference_runtime._devices.local import local_devices, local_drivers
from reference_runtime._devices.packed import Packer
from reference_runtime._devices.parallel import ParallelDevice
from reference_runtime._dispatch.builder import Op
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.placement import Placement, Placer, as_placement
from reference_runtime._dispatch.state import ContextState
from reference_runtime._execution.deferred import close_during
from reference_runtime._execution.executors import DEFAULT_IN_FLIGHT_LIMIT, Executor, Executors
from reference_runtime._functions.builder import FunctionBuilder
from reference_runtime._functions.traced import Function
from reference_runtime._ops.user import user_op

if TYPE_CHECKING:
    from reference_runtime._cluster.client.membership import Membership
    from reference_runtime._cluster.spec import Joinable

_D = TypeVar("_D", bound=CustomDevice)
_P = ParamSpec("_P")

_DTYPE_NAMES = {dtype.name for dtype in dtypes.VALUES}


def _refusing_a_misplaced_name(
    method: Callable[Concatenate[Context, _P], Variable],
) -> Callable[Concatenate[Context, _P], Variable]:
    """`tensor` takes a device second, and NumPy a dtype. A name given as `name=` may be anything."""

    @functools.wraps(method)
    def checked(context: Context, /, *args: _P.args, **kwargs: _P.kwargs) -> Variable:
        if len(args) > 1 and (meant := _meant_keyword(args[1], context._placer)):
            raise InvalidArgumentError(
                f"the second argument of variable is its name, but {args[1]!r} looks like a {meant}; "
                f"write {meant}= before it, or name= if it is the name"
            )
        return method(context, *args, **kwargs)

    return checked


def _meant_keyword(name: object, placer: Placer) -> str | None:
    if not isinstance(name, str):
        return "dtype" if isinstance(name, type | np.dtype) else None
    with suppress(InvalidArgumentError):
        # TensorFlow's own names, such as "w:0", parse as devices of an unknown type.
        device, types = DeviceName.parse(name), {"GPU", "SIMULATED", *(each.type for each in placer.named)}
        if device.type in types or (name.startswith("/") and str(device)):
            return "device"
    return "dtype" if name in _DTYPE_NAMES else None


class Context:
    """Devices, with the tensors and variables on them. Any number of threads may use one at once.

    `gpus` is None for all that there are. `placement` says what becomes of an input that is not on its op's
    device. With `soft_placement`, an op aimed at an absent device runs on the first one of the same task.
    `asynchronous` and `in_flight_limit` describe the context's own executor. `timeout` bounds each wait of an
    op, and for a silent worker, in seconds. `cluster` is joined at once. With `isolate_session_state` the
    variables on its workers are this context's own, and end with it; without, clients share them by name.
    """

    def __init__(
        self,
        cpus: int = 1,
        *,
        gpus: int | None = None,
        simulated_accelerators: int = 0,
        accelerator_memory: int | None = None,
        placement: Placement | str = Placement.SILENT,
        soft_placement: bool = False,
        asynchronous: bool = False,
        in_flight_limit: int = DEFAULT_IN_FLIGHT_LIMIT,
        timeout: float = 60.0,
        cluster: Joinable | None = None,
        isolate_session_state: bool = False,
    ) -> None:
        timeout = seconds("timeout", timeout)
        self._isolated = switch("isolate_session_state", isolate_session_state)
        self._membership: Membership | None = None
        self._joining = threading.Lock()  # there is one membership
        self._placer = Placer(as_placement(placement), switch("soft_placement", soft_placement))
        self._state = ContextState(self._placer, Executors(timeout, asynchronous, in_flight_limit), timeout)
        self._dispatcher = Dispatcher(self._state)
        self._packer = Packer(self._dispatcher)
        try:
            drivers = local_drivers(gpus, simulated_accelerators, accelerator_memory)
            self._state.change_devices(local_devices(self._dispatcher, LOCAL_TASK, cpus, drivers))
            if cluster is not None:
                self.set_cluster(cluster)
        except BaseException:
            self._state.close()
            raise

    def devices(self) -> list[str]:
        """Full names, without those of custom devices. The first is the default device."""
        return [device.full_name for device in self._placer.devices]

    def incarnation(self, device: str) -> int:
        """A random number that tells this device from any other, even one of the same name."""
        return self._placer.find(device).incarnation

    @property
    def placement(self) -> Placement:
        """The policy in force on the calling thread."""
        return self._placer.policy

    def set_thread_placement(self, placement: Placement | str | None) -> None:
        """Override the context's policy for the calling thread. None ends the override."""
        self._placer.thread.override = None if placement is None else as_placement(placement)

    def tensor(self, value: object, device: str | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
        """A copy of anything that NumPy can make a numeric array of, a tensor of any context included."""
        self._state.check_open()
        target = self._placer.find(device)
        return target.from_host(as_array(value, None if dtype is None else dtypes.as_dtype(dtype)))

    def from_dlpack(self, producer: object) -> Tensor:
        """A tensor that shares the producer's memory, unless that is misaligned.

        A write by the producer changes this tensor, and nothing that was made from it before.
        """
        self._state.check_open()
        devices = reversed(self._placer.devices)  # the first device that has the memory gets it
        return dlpack.import_from(producer, {each.dlpack_device: each.import_dlpack for each in devices})

    def pack(self, components: Sequence[Tensor | Variable]) -> Tensor:
        """One handle for tensors, or variables, of one dtype and shape. An op gets the one on its device."""
        self._state.check_open()
        if isinstance(components, list | tuple):
            components = [each.handle if isinstance(each, Variable) else each for each in components]
        return self._packer.pack(components)  # type: ignore[arg-type]

    def execute(
        self,
        op: str,
        inputs: Sequence[Any] = (),
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
        *,
        max_outputs: int | None = None,
    ) -> list[Tensor]:
        """Run one op or function and return its outputs, lists flattened.

        An input is a tensor, a variable, a Python or NumPy value or, for a list argument, a list of those.
        The op runs where its variables are, else on the first device that matches `device`. If it has more
        outputs than `max_outputs`, it does not run.
        """
        return self._dispatcher.execute(op, inputs, attrs, device, max_outputs)

    def new_op(self, op: str) -> Op:
        """An op of that name, to be given its inputs and attributes one by one."""
        return Op(self._dispatcher, op)

    @_refusing_a_misplaced_name
    def variable(
        self,
        value: object,
        name: str | None = None,
        device: str | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Variable:
        """A variable holding `value`, by default on the device that a tensor given as `value` is on.

        A name that is in use on that device means that variable, and assigns to it.
        """
        if device is None and isinstance(value, Tensor | Variable):
            device = value.device
        if isinstance(value, Variable):
            value = value.read()
        if isinstance(value, Tensor) and dtype is None and self._is_opaque_on(value, device):
            if not value._spec.pending:
                value._spec.device.learn_shape(value)
            variable = self.variable_handle(name, value.dtype, value._spec.shape, device)
        else:
            value = as_array(value, None if dtype is None else dtypes.as_dtype(dtype))
            variable = self.variable_handle(name, value.dtype, value.shape, device)
        variable.assign(value)
        return variable

    def _is_opaque_on(self, tensor: Tensor, device: str | None) -> bool:
        """Its values cannot pass through the host just now (pending, traced, parallel), or need not."""
        home = tensor._spec.device
        ours = home.dispatcher is self._dispatcher and home.full_name == device
        return ours and (home.virtual or home.own_memory or tensor._spec.pending)

    def variable_handle(
        self, name: str | None, dtype: DTypeLike, shape: Sequence[int] | None = (), device: str | None = None
    ) -> Variable:
        """The variable of that name on that device, assigned or not. Without a name, a new one."""
        attrs = {"shared_name": "" if name is None else name, "dtype": dtype, "shape": shape}
        (handle,) = self.execute("VarHandleOp", (), attrs, device)
        return Variable(handle, name or None, dtypes.as_dtype(dtype), tuple(shape or ()))

    def function(self, function: Callable[..., Any]) -> Function:
        """`function`, traced once for each signature: its tensors' dtypes, shapes and devices, and the
        values of its other arguments, with all that they hold.
        """
        return Function(self._dispatcher, function)

    def new_function(self, name: str) -> FunctionBuilder:
        """A builder for a function of that name. `add_function` takes what it makes."""
        return FunctionBuilder(self._state.library, name)

    def add_function(self, definition: FunctionDef) -> None:
        """Let `execute` run it by name. Adding an equal one again is counted, and takes one more removal."""
        self._state.check_open()
        self._state.library.add_function(definition)

    def remove_function(self, name: str) -> None:
        """Calls that are queued, and functions that call it, are not affected."""
        self._state.library.remove_function(name)

    def has_function(self, name: str) -> bool:
        """Whether it has been added more often than removed."""
        return self._state.library.has_function(name)

    def clear_caches(self) -> None:
        """Forget prepared ops and functions. No result changes."""
        self._state.forget_plans()

    def register_op(
        self,
        name: str,
        kernel: Callable[..., Any],
        *,
        inputs: Mapping[str, object],
        outputs: Mapping[str, object],
        attrs: Mapping[str, object] | None = None,
        shapes: Callable[..., Sequence[Shape | None]] | None = None,
        communicates: bool = False,
    ) -> None:
        """Add an op whose `kernel(call, *inputs)` works on arrays of `call.xp`.

        `inputs` and `outputs` give each argument a dtype, "resource", or the capitalised name of a type
        attribute. `attrs` gives other attributes their defaults. `shapes(attrs, *input_shapes)` lists the
        outputs' shapes. Only an op that `communicates` may report UNAVAILABLE.
        """
        self._state.check_open()
        op = user_op(name, kernel, inputs, outputs, attrs or {}, shapes, communicates)
        self._state.library.add_op(op)

    def register_device(self, device: _D, name: str | None = None) -> _D:
        """Add a custom device under a full name, by default the first free one of type CUSTOM."""
        register(device, name, self._dispatcher, self)
        return device

    def parallel_device(self, components: Sequence[str], name: str | None = None) -> ParallelDevice:
        """A new device that runs each of its ops on all of `components` at once."""
        return self.register_device(ParallelDevice(self._dispatcher, components), name)

    def set_cluster(self, cluster: Joinable, *, timeout: float | None = None) -> None:
        """Join its workers in new sessions, and end any earlier ones. If it cannot, nothing has changed."""
        self._cluster().set(cluster, timeout)

    def update_cluster(self, cluster: Joinable, *, timeout: float | None = None) -> None:
        """Follow the workers that were added, removed or replaced. What is on the others stays.

        Like `set_cluster` and `leave_cluster`, it raises after the change if updates may have been lost.
        """
        self._cluster().update(cluster, timeout)

    def leave_cluster(self) -> None:
        """End the sessions, and have local devices only."""
        self._cluster().leave()

    def check_alive(self, task: str, *, timeout: float | None = None) -> bool:
        """Whether a worker answers at the address of a task, given by its name or that of a device."""
        return self._cluster().check_alive(task, timeout)

    def _cluster(self) -> Membership:
        from reference_runtime._cluster.client.membership import (
            Membership,  # most programs never need the wire
        )

        self._state.check_open()
        with self._joining:
            self._membership = self._membership or Membership(self._dispatcher, self._isolated)
        return self._membership

    @property
    def executor(self) -> Executor:
        """The calling thread's executor."""
        return self._state.thread.executor

    def new_executor(
        self, asynchronous: bool = True, in_flight_limit: int = DEFAULT_IN_FLIGHT_LIMIT
    ) -> Executor:
        """A call that leaves `in_flight_limit` ops unfinished waits until there are fewer. 0 is no limit."""
        self._state.check_open()
        return self._state.executors.new(asynchronous, in_flight_limit)

    def set_thread_executor(self, executor: Executor | None) -> None:
        """Use it for the calling thread's ops. None returns to the context's own."""
        if self._dispatcher.tracing:
            raise FailedPreconditionError("the executor cannot change while a function is being traced")
        self._state.executors.use(executor)

    def sync(self) -> None:
        """Wait for every op so far, on every executor and worker. Clear their errors; raise them as one."""
        self._state.sync()

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._state.closed

    def close(self) -> None:
        """Refuse further ops, finish those queued, end every thread, and drop the variables.

        It raises the errors that no call has raised, and for updates that may not have run. Local tensors
        stay readable. It may be repeated.
        """
        self._close(finish_effects=True)

    def _close(self, *, finish_effects: bool) -> None:
        try:
            self._state.close(finish_effects=finish_effects)
        finally:
            if self._membership is not None:
                self._membership.release_launcher()

    def __enter__(self) -> Self:
        self._state.check_open()
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if exception is None:
            self.close()
        else:  # the Send that a queued Recv is waiting for may never have been reached
            close_during(exception, lambda: self._close(finish_effects=False))

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open"
        return f"<Context, {state}, with {len(self._placer.devices)} device(s), placement '{self.placement}'>"
