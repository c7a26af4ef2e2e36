"""How an op is declared.

A shape rule is `rule(attrs, *inputs)`. It sees the shape of each input and no data, except that an input
declared with `read` (an axis, a shape) comes as its Python value. It refuses whatever is wrong with those,
and returns the output's shape, or None if that depends on a variable; for other than one output, a list.

A kernel is `kernel(call, *inputs)`, on arrays of `call.xp` and the same Python values. It runs only after the
rule has passed, with floating-point errors ignored. It never writes to an input, and may return one, or a
view of one. Both get list arguments flattened.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from reference_runtime._base.errors import InvalidArgumentError
from reference_runtime._ops.attributes import Attr
from reference_runtime._state.resources import VariableStore
from reference_runtime._values import dtypes
from reference_runtime._values.dtypes import Array, DType, Shape

if TYPE_CHECKING:
    from reference_runtime._devices.arrays import ArrayDevice
    from reference_runtime._functions.body import Body

Attrs: TypeAlias = Mapping[str, Any]
ShapeRule: TypeAlias = Callable[..., Any]
Kernel: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Arg:
    """An input or output: one tensor, `count` tensors of one dtype, or a `mixed` list."""

    name: str
    type: str | DType = "T"
    """A dtype, or the name of the attribute that holds it (all of them, for a mixed list)."""
    count: str | None = None
    """The attribute that holds the list's length."""
    mixed: bool = False
    read: Callable[[NDArray[Any]], Any] | None = None
    """Makes the Python value that the shape rule and the kernel get."""

    @property
    def is_list(self) -> bool:
        return self.mixed or self.count is not None

    def read_from(self, array: NDArray[Any]) -> Any:
        assert self.read is not None
        try:
            return self.read(array)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"input {self.name!r} {error}, but has shape {array.shape}") from None


@dataclass(frozen=True)
class OpDef:
    name: str
    inputs: Sequence[Arg]
    outputs: Sequence[Arg]
    attrs: Mapping[str, Attr]
    shape_rule: ShapeRule
    kernel: Kernel
    no_kernel: frozenset[DType] = frozenset()
    """Values of T that TensorFlow's definition allows, but that have no meaning."""
    may_copy: bool = False
    """Whether inputs on other devices are copied under every placement policy."""
    host_output: bool = False
    """Whether the output follows from the inputs' shapes, and so is made in host memory on any device."""
    waits: bool = False
    """Whether it may wait, for another op or for I/O. A worker then runs it beside its client's other ops."""
    body: Body | None = None
    """Set for a function, which has nodes in place of a kernel. Its rule takes None for an unknown shape."""

    @cached_property
    def has_one_output(self) -> bool:
        return len(self.outputs) == 1 and not self.outputs[0].is_list

    @cached_property
    def reads_inputs(self) -> bool:
        return any(arg.read for arg in self.inputs)

    @cached_property
    def receives(self) -> bool:
        """Whether it is Recv, or a function with one."""
        return any(node.op.receives for node in self.body.nodes) if self.body else self is OPS["Recv"]

    @cached_property
    def has_effects(self) -> bool:
        """Whether anything but its outputs, or a later Recv, could show that it ran. A user's op may."""
        if self.body:
            return any(node.op.has_effects for node in self.body.nodes)
        return OPS.get(self.name) is not self or not self.outputs or (self.waits and not self.receives)

    def describe_inputs(self) -> str:
        names = ", ".join(f"[{arg.name}...]" if arg.is_list else arg.name for arg in self.inputs)
        return f"the inputs ({names})" if names else "no inputs"


@dataclass(slots=True)
class Call:
    """What a kernel knows besides its inputs."""

    xp: Any
    device: ArrayDevice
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
    OPS[name] = OpDef(name, inputs, outputs, attrs, shape_rule, kernel, *traits)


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


def in_float32(kernel: Kernel) -> Kernel:
    """`kernel`, but computing on 16-bit floats in float32, and rounding once at the end."""

    def widened(call: Call, *inputs: Any) -> Array:
        wide = [value.astype(dtypes.FLOAT32) if hasattr(value, "dtype") else value for value in inputs]
        return kernel(call, *wide).astype(inputs[0].dtype)

    return ByDtype(dtypes.HALVES, widened, kernel)


def bind(kernel: Kernel, call: Call, inputs: Sequence[DType]) -> Callable[..., Any]:
    """The kernel as a function of its inputs alone, without the layers that these dtypes do not need."""
    while isinstance(kernel, ByDtype):
        kernel = kernel.special if inputs[0] in kernel.dtypes else kernel.usual
    return getattr(call.xp, kernel.name) if isinstance(kernel, Ufunc) else MethodType(kernel, call)
