"""An op's definition, and a `Node`: one valid use of it. A function is an op whose `Body` is nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import Error, InvalidArgumentError, NotFoundError, attributed
from reference_runtime._core.function_def import FunctionDef
from reference_runtime._core.host import QUIET

_V = TypeVar("_V")

Attrs: TypeAlias = Mapping[str, Any]
ShapeRule: TypeAlias = Callable[..., Any]
Kernel: TypeAlias = Callable[..., Any]

REQUIRED: Final = object()
MAX_LIST_LENGTH = 1 << 20


@dataclass(frozen=True)
class Attr:
    convert: Callable[[Any], Any]
    """Gives a value in its one immutable form, or refuses it as being of the wrong kind."""
    default: Any = REQUIRED
    allowed: frozenset[DType] | None = None
    min_length: int | None = None
    """Set if the value is the length of a list argument, or the list of its dtypes."""
    options: Sequence[str] = ()
    """The strings that `convert` takes, if only some."""

    def check(self, name: str, value: Any) -> None:
        """Refuse a value of the right kind that the op does not take."""
        members = value if isinstance(value, tuple) else (value,)
        if self.allowed is not None and (refused := set(members) - self.allowed):
            allowed = dtypes.names(self.allowed)
            raise InvalidArgumentError(f"{name} cannot be {dtypes.names(refused)}; it may be {allowed}")
        if self.min_length is not None:
            length = len(value) if isinstance(value, tuple) else value
            if not self.min_length <= length <= MAX_LIST_LENGTH:
                bounds = f"{self.min_length} to {MAX_LIST_LENGTH:,}"
                raise InvalidArgumentError(f"{name} must give a list of {bounds} tensors, not {length}")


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
    built_in: bool = False
    body: Body | None = None
    """Set for a function, which has nodes in place of a kernel. Its rule takes None for an unknown shape."""
    link: Callable[..., Node] | None = None
    """Set if attributes name functions. Given a node and those, it gives one whose op has `callees`."""
    callees: Sequence[OpDef] = ()

    @cached_property
    def runs_functions(self) -> bool:
        return self.body is not None or self.link is not None

    @cached_property
    def bodies(self) -> list[Body]:
        """Its own, or those of its callees."""
        return [op.body for op in (self, *self.callees) if op.body is not None]

    @cached_property
    def has_one_output(self) -> bool:
        return len(self.outputs) == 1 and not self.outputs[0].is_list

    @cached_property
    def reads_inputs(self) -> bool:
        return any(arg.read for arg in self.inputs)

    @cached_property
    def receives(self) -> bool:
        """Whether it is Recv, or a function with one."""
        return self.name == "Recv" or any(node.op.receives for body in self.bodies for node in body.nodes)

    @cached_property
    def has_effects(self) -> bool:
        """Whether anything but its outputs, or a later Recv, could show that it ran. A user's op may."""
        if self.bodies:
            return any(node.op.has_effects for body in self.bodies for node in body.nodes)
        return not self.built_in or not self.outputs or (self.waits and not self.receives)

    def may_be_empty(self, arg: Arg) -> bool:
        """Only an op's last input ever may."""
        return arg.mixed and self.attrs[str(arg.type)].min_length == 0

    def describe_inputs(self) -> str:
        names = ", ".join(f"[{arg.name}...]" if arg.is_list else arg.name for arg in self.inputs)
        return f"the inputs ({names})" if names else "no inputs"


@dataclass(frozen=True, slots=True)
class Node:
    """A valid use of an op: every attribute has its value, and lists are flattened."""

    op: OpDef
    attrs: Attrs
    inputs: Sequence[Arg]
    output_dtypes: Sequence[DType]
    device: str = ""
    """As it was requested."""

    @property
    def is_pure(self) -> bool:
        """Whether it is built in, and gives outputs without waiting or touching a variable."""
        op = self.op
        if not op.built_in or op.waits or not op.outputs:
            return False
        takes_handles = any(arg.type is dtypes.RESOURCE for arg in op.inputs)
        return not takes_handles and dtypes.RESOURCE not in self.output_dtypes

    @property
    def only_computes(self) -> bool:
        """Whether it is pure, and has one output, whose shape follows from its inputs' shapes."""
        return self.op.has_one_output and not self.op.reads_inputs and self.is_pure

    def require_kernel(self, device: str) -> None:
        if self.attrs.get("T") in self.op.no_kernel:
            raise NotFoundError(f"there is no kernel for {self.attrs['T']} on {device}")

    def output_shapes(self, known: Sequence[Any]) -> Sequence[Shape | None]:
        """From each input's shape or, for one declared with `read`, its value."""
        shapes = self.op.shape_rule(self.attrs, *known)
        return [shapes] if self.op.has_one_output else list(shapes)

    def inferred_shapes(
        self, shapes: Sequence[Shape | None], values: Sequence[NDArray[Any] | None] = ()
    ) -> Sequence[Shape | None]:
        """Before the inputs exist, from what is known of them. None for what does not follow from that."""
        known: list[Any] = []
        for arg, shape, value in zip_longest(self.inputs, shapes, values):
            if arg.read:
                known.append(None if value is None else arg.read_from(value))
            else:
                known.append(None if shape is None or -1 in shape else shape)
        if self.op.body is None and any(each is None for each in known):
            return [None] * len(self.output_dtypes)
        return QUIET.copy().run(self.output_shapes, known)


class BodyNode(NamedTuple):
    """A node, with the numbers of the values that it reads, makes, and is the last to need."""

    position: int
    node: Node
    reads: Sequence[int]
    first_output: int
    last_uses: Sequence[int]


@dataclass(frozen=True, eq=False)
class Body:
    """A function's valid nodes. Values are numbered: first the parameters, then each node's outputs.

    It holds the functions that it calls, so they can be removed, and none can call itself.
    """

    definition: FunctionDef
    numbered: Sequence[BodyNode]
    results: Sequence[int]
    value_count: int
    depth: int

    @cached_property
    def nodes(self) -> list[Node]:
        return [each.node for each in self.numbered]

    def walk(self, arguments: Sequence[_V], apply: Callable[[int, Node, list[_V]], Sequence[_V]]) -> list[_V]:
        """Call `apply(position, node, inputs)` for every node in order, and return the function's outputs.

        A value is dropped after its last use.
        """
        values: list[Any] = list(arguments)
        for position, node, reads, _, last_uses in self.numbered:
            try:
                values += apply(position, node, [values[number] for number in reads])
            except Error as error:
                raise self.at_node(error, position) from None
            for number in last_uses:
                values[number] = None
        return [values[number] for number in self.results]

    def at_node(self, error: Error, position: int) -> Error:
        """The error, naming the node that it came from."""
        return attributed(error, f"function {self.definition.name!r}, node #{position}")
