"""What the dispatcher asks of a device."""

from __future__ import annotations

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from reference_runtime._base.caches import remember
from reference_runtime._base.errors import InvalidArgumentError, UnimplementedError
from reference_runtime._devices.names import DeviceName
from reference_runtime._values import dtypes
from reference_runtime._values.dtypes import Array, DType, Shape

if TYPE_CHECKING:
    from reference_runtime._dispatch.dispatcher import Dispatcher
    from reference_runtime._ops.binding import Node
    from reference_runtime._values.tensor import Tensor

Runner: TypeAlias = Callable[..., "list[Tensor]"]
"""Runs one op on its input tensors, lists flattened."""

# Elements. Two 64x64 matrices take less time to multiply than a thread does to wake.
_SMALL = 4096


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

    @property
    def small(self) -> bool:
        """Whether it is ready, and known to have so few elements that any op on it is quick."""
        shape = self.shape
        return not self.pending and shape is not None and -1 not in shape and math.prod(shape) <= _SMALL

    def with_shape(self, shape: Shape | None) -> Spec:
        """The spec of a pending tensor in the same place."""
        return self.device.spec(self.dtype, shape, True, self.backing)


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
    dlpack_device: tuple[int, int] | None = None

    def __init__(self, name: DeviceName, dispatcher: Dispatcher) -> None:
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

    def quick_output(self, node: Node, inputs: Sequence[Spec]) -> Spec | None:
        """The output's spec, if any thread may run the op, and that costs less than waking another."""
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

    # Life

    def sync(self) -> None:  # noqa: B027
        """Wait for work that went on after its runner returned, and raise its first error, once."""

    @abstractmethod
    def close(self) -> None:
        """Drop the device's state and end its threads. It may be called again."""
