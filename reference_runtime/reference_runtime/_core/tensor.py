"""A tensor, its `Spec`, and the `Device` that holds it. Each names the others, so they share a file."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from reference_runtime._core import dlpack, dtypes
from reference_runtime._core.caches import remember
from reference_runtime._core.dtypes import Array, DType, Shape
from reference_runtime._core.errors import Error, InvalidArgumentError, UnimplementedError, attributed
from reference_runtime._core.host import as_array
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Node
from reference_runtime._core.operators import Operand

Runner: TypeAlias = Callable[..., "list[Tensor]"]
"""Runs one op on its input tensors, lists flattened."""


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """All that is known of a tensor but its values.

    Specs compare by identity, which makes them cheap keys for plans. `Device.spec` hands out the same one
    for like tensors; a duplicate costs another plan, and nothing else.
    """

    dtype: DType
    shape: Shape | None
    """None if it is not known yet, or only the device can tell: see `Device.shape_of`."""
    device: Device
    backing: Device
    """The device that holds the value."""
    pending: bool
    """Whether the tensor stands for the output of an op that was queued or traced."""
    borrowed: bool = False
    """Whether its memory is another library's, which may write to it. Nothing but the tensor may keep it."""

    def with_shape(self, shape: Shape | None) -> Spec:
        """The spec of a pending tensor in the same place."""
        return self.device.spec(self.dtype, shape, True, self.backing)


@dataclass(frozen=True)
class DebugInfo:
    """How a device holds a tensor: `on_device_shape` is its shape there."""

    on_device_shape: Shape


class Symbolic(ABC):
    """The value of a pending tensor that will never be ready."""

    @abstractmethod
    def shape_of(self, tensor: Tensor) -> Shape:
        """For a tensor whose spec has no shape."""


@final
class Tensor(Operand["Tensor"]):
    """An array on a device, which no op changes. `Context.tensor` and ops make them."""

    # Only its device understands `_value`, and frees what that stands for when it is collected. A pending
    # tensor's value is a promise instead: `result()` gives the finished tensor, and `tensor` is that or None.
    __slots__ = ("__weakref__", "_mirrors", "_spec", "_value")

    _mirrors: dict[Device, Tensor]  # unset until there is one, since most tensors never have any

    def __init__(self, value: Array, spec: Spec) -> None:
        self._value = value
        self._spec: Spec = spec

    @property
    def dtype(self) -> DType:
        """`object` for a variable's handle."""
        return self._spec.dtype

    @property
    def shape(self) -> Shape:
        """It waits for a pending tensor only if the shape depends on values."""
        shape = self._spec.shape
        if shape is not None:
            return shape
        if not self._spec.pending:
            return self._spec.device.shape_of(self)
        return self._value.shape_of(self) if isinstance(self._value, Symbolic) else self._ready().shape

    @property
    def device(self) -> str:
        """The full name of the device that made the tensor."""
        return self._spec.device.full_name

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds it."""
        return self._spec.backing.full_name

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values. Unless a worker has them, it outlives the context."""
        if self.dtype == dtypes.RESOURCE:
            raise InvalidArgumentError("a variable's handle has no values; read the variable")
        try:
            tensor = self._ready()
            return tensor._spec.backing.copy_to_host(tensor)
        except MemoryError as error:
            raise attributed(error, f"copying from {self.device}") from None

    def to(self, device: str) -> Tensor:
        """The same values on another device of the context, whatever the placement policy."""
        return self._spec.device.dispatcher.copy(self, device)

    def mirrors(self) -> list[str]:
        """The devices on which ops have left a copy, which lives as long as this tensor."""
        devices: list[Device] = list(getattr(self._ready(), "_mirrors", ()))
        return [device.full_name for device in devices if device.dispatcher.has(device)]

    def debug_info(self) -> DebugInfo:
        """How its device holds it. It waits for a pending tensor."""
        return DebugInfo(on_device_shape=self._ready().shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        spec = self._ready()._spec
        if spec.dtype == dtypes.RESOURCE:
            raise dlpack.NotExportableError("a variable's handle has no memory to share; read the variable")
        if spec.backing.dlpack_device is None:
            raise dlpack.NotExportableError(
                f"DLPack cannot reach {spec.backing.full_name}; copy the tensor to a CPU"
            )
        return spec.backing.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule with a copy. It shares memory, read-only, if that was imported or `copy` is False."""
        tensor = self._ready()
        spec = tensor._spec
        if dl_device == dlpack.HOST != spec.backing.dlpack_device and copy is not False:
            return dlpack.export_array(tensor.numpy(), max_version=max_version)
        tensor.__dlpack_device__()  # refuses what cannot be exported
        copy = dlpack.must_copy(spec.borrowed, max_version, copy)
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        return spec.backing.export_dlpack(tensor, **options)

    def _as_tensor(self) -> Tensor:
        return self

    def _execute(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, object] | None = None
    ) -> list[Tensor]:
        device = self._spec.device
        return device.dispatcher.execute(op, inputs, attrs, device.full_name)

    def _as_operand(self, value: object, dtype: DType, op: str) -> Tensor:
        if isinstance(value, Operand):
            return value._as_tensor()  # type: ignore[no-any-return]
        device = self._spec.device
        try:
            return device.dispatcher.constant(as_array(value, dtype), device)
        except Error as error:
            raise attributed(error, op) from None

    def _ready(self) -> Tensor:
        """This tensor or, if it is pending, the one that it turns out to be."""
        return self._value.result() if self._spec.pending else self

    def _owned(self) -> Tensor:
        return self._spec.backing.duplicate(self) if self._spec.borrowed else self

    def _on_host(self) -> NDArray[Any]:
        tensor = self._ready()
        return tensor._spec.backing.to_host(tensor)

    def __repr__(self) -> str:
        """It never waits or raises."""
        spec = self._spec
        if spec.pending and (ready := self._value.tensor) is not None:
            return repr(ready)
        shown = str(self._value) if spec.pending else spec.backing.summarize(self)
        if self.dtype == dtypes.RESOURCE:
            return f"Tensor({shown}, device={self.device!r})"
        return f"Tensor({shown}, shape={spec.shape}, dtype={self.dtype}, device={self.device!r})"

    def __deepcopy__(self, memo: object = None) -> Tensor:
        return self._owned()

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor belongs to its context and cannot be pickled; pickle its numpy() instead")


class Dispatch(Protocol):
    """How a tensor starts an op: the dispatcher of its device's context."""

    def execute(
        self, op: str, inputs: Sequence[Any], attrs: Mapping[str, object] | None, device: str | None
    ) -> list[Tensor]: ...

    def operate(self, op: str, inputs: Sequence[Tensor], dtype: DType | None = None) -> Tensor: ...

    def copy(self, tensor: Tensor, device: str) -> Tensor: ...

    def constant(self, array: NDArray[Any], device: Device) -> Tensor: ...

    def has(self, device: Device) -> bool: ...

    @property
    def tracing(self) -> bool: ...


class BoundKernel(NamedTuple):
    """All that is left of an op with one output: `asarray(compute(*values))`, run in `QUIET`."""

    compute: Callable[..., Any]
    asarray: Callable[[Any], Array]
    """For NumPy's 0-d results, which are scalars."""
    output: Spec
    source: str
    """Names the op and the device in errors."""


def new_incarnation() -> int:
    """Never 0, and within int64, since ops take it as an attribute."""
    return 1 + secrets.randbelow(2**63 - 1)


class Device(ABC):
    """Holds values and runs ops on them. It belongs to one context, and any thread may call it.

    Unless it is virtual, the tensors that its methods get are never pending.
    """

    listed = True
    """Whether `Context.devices` has it, and a name without a type and an index can select it."""
    own_memory = False
    """Whether a silent copy to or from it is worth keeping as a mirror."""
    virtual = False
    """Whether it passes its ops on to other devices. It then works on the caller's thread, takes inputs as
    they are, and draws the unplaced ops that have an input on it."""
    composite = False
    """Whether its tensors only bundle those of other devices, so that an op's device picks its own."""
    claims_each_op = False
    """Whether `claims` may answer differently for like ops."""
    replicas: int | None = None
    """Of a parallel device: how many times it runs each op."""
    dlpack_device: tuple[int, int] | None = None

    def __init__(self, name: DeviceName, dispatcher: Dispatch) -> None:
        self.name = name
        self.full_name = str(name)
        self.dispatcher = dispatcher
        self.incarnation = new_incarnation()
        self._specs: dict[tuple[DType, Shape | None, bool, Device | None], Spec] = {}

    def spec(
        self, dtype: DType, shape: Shape | None, pending: bool = False, backing: Device | None = None
    ) -> Spec:
        key = dtype, shape, pending, None if backing is self else backing
        specs = self._specs
        return specs.get(key) or remember(specs, key, Spec(dtype, shape, self, backing or self, pending))

    # Ops

    def check(self, node: Node) -> None:  # noqa: B027
        """Refuse an op that could not run here on any data. The caller hears of it under any executor."""

    @abstractmethod
    def prepare(self, node: Node, inputs: Sequence[Spec]) -> Runner:
        """Do once all that does not depend on the inputs' values. The specs are from before any copies."""

    def bind(self, node: Node, inputs: Sequence[Spec]) -> BoundKernel | None:
        """`check` and `prepare` for a node that only computes, if it can work on the inputs' bare values."""
        return None

    def needs_copy(self, node: Node, index: int, spec: Spec) -> bool:
        """Whether that input must be brought here first. A function's nodes fetch their own."""
        return spec.backing is not self and node.op.body is None

    def backing_for(self, node: Node) -> Device:
        """The device that will hold the op's outputs."""
        return self

    def claims(self, node: Node, inputs: Sequence[Tensor]) -> bool | None:
        """Of a virtual device with an input here: whether the op runs here. None leaves it to the rules."""
        return None

    # Values

    @abstractmethod
    def from_host(self, array: NDArray[Any]) -> Tensor:
        """A tensor holding a copy of `array`."""

    @abstractmethod
    def to_host(self, tensor: Tensor) -> NDArray[Any]:
        """A tensor backed here as a NumPy array, which may share its memory and must not be written to."""

    def copy_to_host(self, tensor: Tensor) -> NDArray[Any]:
        """The same as a new C-ordered array, which nothing else refers to."""
        return np.array(self.to_host(tensor), order="C")

    def constant(self, array: NDArray[Any]) -> Tensor:
        """A tensor for a Python or NumPy operand of an op that runs here."""
        return self.from_host(array)

    def send(self, tensor: Tensor, target: Device) -> Tensor:
        """The first half of a copy of a tensor backed here. Either half may know a shorter way."""
        return target.receive(tensor)

    def receive(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == dtypes.RESOURCE:
            raise InvalidArgumentError(f"a variable's handle cannot leave its device, {tensor.device}")
        return self.from_host(tensor._on_host())

    def pack(self, tensors: Sequence[Tensor]) -> Tensor | None:
        """The device's own answer to `Context.pack` of tensors, one of which is here, if it has one."""
        return None

    def shape_of(self, tensor: Tensor) -> Shape:
        """For a tensor whose spec has no shape."""
        raise UnimplementedError(f"the tensor on {self.full_name} has no one shape")

    def learn_shape(self, tensor: Tensor) -> None:  # noqa: B027
        """Give such a tensor a spec with a shape, if it has one shape."""

    @abstractmethod
    def summarize(self, tensor: Tensor) -> str:
        """The values, for `repr`."""

    def peek(self, handle: Tensor) -> Tensor | str:
        """For `repr`: a variable's value, if that takes no op and no wait, or else words in its place."""
        return "<not read>"

    def duplicate(self, tensor: Tensor) -> Tensor:
        """A tensor backed here, in new memory."""
        return self.from_host(self.to_host(tensor))

    def may_overlap(self, first: Tensor, second: Tensor) -> bool:
        """Whether two tensors backed here may share memory."""
        return True

    def export_dlpack(self, tensor: Tensor, **options: Any) -> object:
        """Called only if there is a `dlpack_device`, as is `import_dlpack`."""
        raise UnimplementedError(f"{self.full_name} does not export DLPack")

    def import_dlpack(self, producer: Any) -> Tensor:
        raise UnimplementedError(f"{self.full_name} does not import DLPack")

    def sync(self) -> None:  # noqa: B027
        """Wait for work that went on after its runner returned, and raise its first error, once."""

    @abstractmethod
    def close(self) -> None:
        """Drop the device's state and end its threads. It may be called again."""
