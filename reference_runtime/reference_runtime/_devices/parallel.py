"""The parallel device."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import InvalidArgumentError, UnimplementedError
from reference_runtime._core.host import as_array
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Node
from reference_runtime._core.operators import Operand
from reference_runtime._core.options import count
from reference_runtime._core.tensor import Runner, Tensor
from reference_runtime._core.waiting import stall_timeout
from reference_runtime._devices.component_threads import ComponentThreads
from reference_runtime._devices.custom import CustomDevice, HostedDevice
from reference_runtime._dispatch.builder import Op
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._execution.executors import Executor
from reference_runtime._execution.steps import is_step
from reference_runtime._resources import receiving

MAX_COMPONENTS = 256

# Negative, to stay clear of the keys that users choose.
_group_keys = itertools.count(-1, -1)


class ParallelDevice(CustomDevice):
    """Runs each op or function on all its components at once. `Context.parallel_device` makes one.

    A tensor here has a part for each component. Every part has the same dtype, but any shape. `replicas`
    is the number of components, counting those of nested parallel devices.
    """

    def __init__(self, dispatcher: Dispatcher, components: Sequence[str]) -> None:
        if not isinstance(components, list | tuple) or not 1 <= len(components) <= MAX_COMPONENTS:
            raise InvalidArgumentError(f"components must be a list of 1 to {MAX_COMPONENTS} device names")
        self._dispatcher, self._state = dispatcher, dispatcher.state
        self._members = found = [self._state.placer.find(name) for name in components]
        hooks = [device.hooks if isinstance(device, HostedDevice) else None for device in found]
        self._nested = [each if isinstance(each, ParallelDevice) else None for each in hooks]
        self.replicas: int = sum(device.replicas or 1 for device in found)
        self._rr_replicas = self.replicas
        self._group = {"group_size": self.replicas, "group_key": next(_group_keys), "instance_key": 0}
        self._inline = Executor()
        self._threads = ComponentThreads(
            f"the parallel device over {self._labels()}", len(found), stall_timeout(self._state.timeout)
        )
        weakref.finalize(self, self._threads.stop).atexit = False  # others' exit handlers may run ops
        self._threads.start()

    @property
    def components(self) -> tuple[str, ...]:
        """Their full names, which change if joining a cluster renames this process."""
        return tuple([device.full_name for device in self._members])

    def pack(self, values: Sequence[object]) -> Tensor:
        """A tensor here with these parts. A tensor stays put; any other value goes to its component."""
        if not isinstance(values, list | tuple) or len(values) != len(self._members):
            given = len(values) if isinstance(values, list | tuple) else type(values).__name__
            raise InvalidArgumentError(
                f"{self.name} packs a list of {len(self._members)} values, not {given}"
            )
        parts = [self._part(index, value) for index, value in enumerate(values)]
        if len({part.dtype for part in parts}) > 1:
            kinds = ", ".join(dtypes.name(part.dtype) for part in parts)
            raise InvalidArgumentError(
                f"the parts of a tensor on {self.name} must have one dtype, not {kinds}"
            )
        parts = [part._ready() for part in parts]
        for part in parts:
            part._spec.device.learn_shape(part)
        return self._joined(parts)

    def unpack(self, tensor: Operand[Tensor], expected: int | None = None) -> list[Tensor]:
        """The parts of a tensor here, or of a variable's value. There must be as many as `expected`."""
        if expected not in (None, len(self._members)):
            raise InvalidArgumentError(f"{self.name} has {len(self._members)} component(s), not {expected}")
        return list(self.unwrap(tensor._as_tensor() if isinstance(tensor, Operand) else tensor))

    def replicate(self, value: object) -> Tensor:
        """A tensor here with a copy of `value` on every component."""
        if not isinstance(value, Operand):
            return self.pack([value] * len(self._members))
        tensor = value._as_tensor()
        pairs = zip(self._nested, self.components, strict=True)
        return self.pack([inner.replicate(tensor) if inner else tensor.to(name) for inner, name in pairs])

    def broadcast(self, tensor: Tensor, source: int = 0) -> Tensor:
        """Every component gets the part of the one at `source`."""
        return self.replicate(self.unpack(tensor)[count("source", source, 0, len(self._members) - 1)])

    def all_reduce(self, tensor: Tensor, merge: str = "Add", *, mean: bool = False) -> Tensor:
        """Every replica gets the Add, Mul, Min or Max of the parts; with `mean`, divided by their number."""
        attrs = {**self._group, "merge_op": merge, "final_op": "Div" if mean else "Id"}
        return self._dispatcher.execute("CollectiveReduce", [tensor], attrs, self.name)[0]

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Every replica gets the parts joined along axis 0, in the order of their devices' names."""
        return self._dispatcher.execute("CollectiveGather", [tensor], self._group, self.name)[0]

    def execute(self, op: Op) -> list[Tensor]:
        """Run the op on every component. All its inputs must be here."""
        state, name, attrs, tensors = self._state, op.name, op.attrs, op.inputs
        for index, tensor in enumerate(tensors):
            if not self.holds(tensor):
                raise InvalidArgumentError(
                    f"{name} runs on {self.name} but input #{index} is on {tensor.device}; "
                    "pack or replicate it"
                )
        inputs, policy = [tensor._ready()._value for tensor in tensors], state.placer.policy
        state.thread.executor.wait()  # the components' threads must not overtake the caller's queued ops
        transaction = receiving.current.transaction

        def run(index: int) -> list[Tensor]:
            receiving.current.transaction = transaction
            state.thread.use(self._inline)
            state.placer.thread.override = policy
            return self._dispatcher.execute(
                name, [parts[index] for parts in inputs], attrs, self._members[index].full_name
            )

        task = state.steps.guarded(run, at_once=True) if state.steps.in_step else run
        return [self._joined(parts) for parts in zip(*self._threads.run(task), strict=True)]

    def _rr_prepare(self, node: Node, run: Runner) -> Runner:
        if not is_step(node, replicas=self.replicas):
            return receiving.transactional(run) if node.op.receives else run
        step = self._state.steps.guarded(run)

        def after_queued_ops(*tensors: Tensor) -> list[Tensor]:
            self._state.thread.executor.wait()  # inside the step, a save would hold them back
            return step(*tensors)

        return after_queued_ops

    def constant(self, tensor: Tensor) -> Tensor:
        """A Python or NumPy operand is replicated."""
        return self.replicate(tensor)

    def copy_to_device(self, tensor: Tensor) -> Tensor:
        """Refused, since it could mean either `pack` or `replicate`."""
        raise UnimplementedError(f"a copy to {self.name} could mean either pack or replicate; call one")

    def copy_from_device(self, tensor: Tensor, device: str) -> Tensor:
        """Refused, unless there is only one component."""
        if len(self._members) > 1:
            raise UnimplementedError(f"a tensor on {self.name} has {len(self._members)} values; unpack it")
        return self.unpack(tensor)[0].to(device)

    def summarize(self, tensor: Tensor) -> str:
        """Each component's name and values."""
        shown = (part._spec.backing.summarize(part) for part in self.unwrap(tensor))
        pairs = zip(self._labels(), shown, strict=True)
        return "{" + ", ".join(f'"{label}": {values}' for label, values in pairs) + "}"

    def _rr_peek(self, handle: Tensor) -> Tensor | str:
        parts = [part._spec.backing.peek(part) for part in self.unwrap(handle)]
        values = [part for part in parts if isinstance(part, Tensor)]
        return (
            self._joined(values)
            if len(values) == len(parts)
            else next(x for x in parts if isinstance(x, str))
        )

    def __repr__(self) -> str:
        name = "" if self._rr_hosted is None else f", name={self.name!r}"
        return f"ParallelDevice({self._labels()}{name})"

    def close(self) -> None:
        """End the components' threads. The context calls it."""
        self._threads.close()

    def _labels(self) -> list[str]:
        names = [DeviceName.parse(name) for name in self.components]
        if len({name.address_space for name in names}) > 1:
            return list(self.components)
        return [f"{name.type}:{name.index}" for name in names]

    def _part(self, index: int, value: Any) -> Tensor:
        if not isinstance(value, Operand):
            if inner := self._nested[index]:
                return inner.replicate(value)
            self._state.check_open()
            return self._state.placer.find(self._members[index].full_name).from_host(as_array(value))
        tensor: Tensor = value._as_tensor()
        self._dispatcher.check_owns(tensor, f"part #{index}")
        if self.holds(tensor):
            raise InvalidArgumentError(f"part #{index} is on {self.name} already")
        return tensor._owned()

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        shape = _common_shape([part._spec.shape for part in parts])
        return Tensor(tuple(parts), self._rr_registered().spec(parts[0].dtype, shape))


def _common_shape(shapes: Sequence[Shape | None]) -> Shape | None:
    if len(set(shapes)) == 1:
        return shapes[0]
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*known, strict=True))
