"""How an op is declared.

A shape rule is `rule(attrs, *inputs)`. It sees the shape of each input and no data, except that an input
declared with `read` (an axis, a shape) comes as its Python value. It refuses whatever is wrong with those,
and returns the output's shape, or None if that depends on values; for other than one output, a list.

A kernel is `kernel(call, *inputs)`, on arrays of `call.xp` and the same Python values. It runs only after the
rule has passed, with floating-point errors ignored. It never writes to an input, and may return one, or a
view of one. Both get list arguments flattened.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, NoReturn, Protocol

from numpy.typing import NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import Array, DType, Shape
from reference_runtime._core.errors import InternalError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Arg, Attr, Attrs, Kernel, OpDef, ShapeRule
from reference_runtime._core.tensor import Tensor
from reference_runtime._resources.collectives import Collectives
from reference_runtime._resources.rendezvous import Rendezvous
from reference_runtime._resources.variables import VariableStore


class SharedState(Protocol):
    """What the kernels of all a context's devices share."""

    timeout: float
    rendezvous: Rendezvous
    collectives: Collectives


class KernelDevice(Protocol):
    """What a kernel may ask of the device that runs it."""

    name: DeviceName
    full_name: str
    own_memory: bool
    variables: VariableStore

    @property
    def state(self) -> SharedState: ...

    def from_host(self, array: NDArray[Any]) -> Tensor: ...

    def download(self, value: Array) -> NDArray[Any]: ...


@dataclass(slots=True)
class Call:
    """What a kernel knows besides its inputs."""

    xp: Any
    device: KernelDevice
    variables: VariableStore
    attrs: Attrs
    shapes: Sequence[Shape | None]

    @property
    def shape(self) -> Shape:
        """The first output's shape, as the rule gave it."""
        shape = self.shapes[0]
        assert shape is not None
        return shape


OPS: dict[str, OpDef] = {}


def define(
    name: str,
    inputs: Sequence[Arg],
    outputs: Sequence[Arg],
    attrs: Mapping[str, Attr],
    shape_rule: ShapeRule,
    kernel: Kernel,
    *,
    no_kernel: frozenset[DType] = frozenset(),
    may_copy: bool = False,
    host_output: bool = False,
    waits: bool = False,
) -> None:
    assert name not in OPS, f"{name} is declared twice"
    traits = no_kernel, may_copy, host_output, waits
    OPS[name] = OpDef(name, inputs, outputs, attrs, shape_rule, kernel, *traits, built_in=True)


@dataclass(frozen=True)
class Ufunc:
    """A kernel that is just the function of this name in `call.xp`."""

    name: str

    def __call__(self, call: Call, *inputs: Array) -> Array:
        return getattr(call.xp, self.name)(*inputs)


@dataclass(frozen=True)
class ByDtype:
    """A kernel that is `special` if the first input has one of `dtypes`, and otherwise `usual`."""

    dtypes: frozenset[DType]
    special: Kernel
    usual: Kernel

    def __call__(self, call: Call, x: Array, *rest: Any) -> Array:
        return (self.special if x.dtype in self.dtypes else self.usual)(call, x, *rest)


def no_kernel(*arguments: object) -> NoReturn:
    raise InternalError("the functions of this op are run node by node")


def widened(value: Any) -> Any:
    """An array of 16-bit floats as float32, and anything else as it is."""
    return value.astype(dtypes.FLOAT32) if getattr(value, "dtype", None) in dtypes.HALVES else value


def in_float32(kernel: Kernel) -> Kernel:
    """`kernel`, but computing on 16-bit floats in float32, and rounding once at the end."""

    def rounded(call: Call, *inputs: Any) -> Array:
        result, dtype = kernel(call, *map(widened, inputs)), inputs[0].dtype
        return [each.astype(dtype) for each in result] if isinstance(result, list) else result.astype(dtype)

    return ByDtype(dtypes.HALVES, rounded, kernel)


def bind(kernel: Kernel, call: Call, inputs: Sequence[DType]) -> Callable[..., Any]:
    """The kernel as a function of its inputs alone, without the layers that these dtypes do not need."""
    while isinstance(kernel, ByDtype):
        kernel = kernel.special if inputs[0] in kernel.dtypes else kernel.usual
    return getattr(call.xp, kernel.name) if isinstance(kernel, Ufunc) else MethodType(kernel, call)
