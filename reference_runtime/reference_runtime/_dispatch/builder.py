"""An op put together step by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._ops.binding import Binding


class Op:
    """An op under construction, from `Context.new_op`, for one thread at a time.

    The first value of an attribute wins, whether it was set or inferred from an input.
    """

    def __init__(self, dispatcher: Dispatcher, name: str) -> None:
        self._dispatcher = dispatcher
        self.reset(name)

    @classmethod
    def _of(cls, dispatcher: Dispatcher, node: Node, inputs: Sequence[Tensor]) -> Op:
        """A valid op as a custom device gets it, with every attribute set."""
        op = cls.__new__(cls)
        op._dispatcher, op._inputs, op._device = dispatcher, list(inputs), node.device
        op._binding = Binding(node.op)
        op._binding.attrs.update(node.attrs)
        return op

    def reset(self, name: str) -> None:
        """Become a new op, with no device, inputs or attributes."""
        self._dispatcher.state.check_open()
        self._binding = Binding(self._dispatcher.state.library.find(name))
        self._inputs: list[Tensor] = []
        self._device = ""

    @property
    def name(self) -> str:
        """The name of the op or function."""
        return self._binding.op.name

    @property
    def device(self) -> str:
        """The requested device, or "" for none."""
        return self._device

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes set or inferred so far."""
        return dict(self._binding.attrs)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The inputs so far, lists flattened."""
        return tuple(self._inputs)

    @property
    def num_outputs(self) -> int:
        """Lists flattened; NOT_FOUND while an attribute that it depends on has no value."""
        return sum(self.output_length(arg.name) for arg in self._binding.op.outputs)

    def set_device(self, device: str | None) -> None:
        """The name must be well formed. Whether there is such a device shows when the op runs."""
        with self._naming_op():
            self._device = "" if device is None else str(DeviceName.parse(device))

    def set_attr(self, name: str, value: object) -> None:
        """Check the value, and keep it unless the attribute has one."""
        with self._naming_op():
            self._binding.set_attr(name, value)

    def add_attrs(self, source: Op) -> None:
        """Take each attribute of `source` that this op has too, and has no value for yet."""
        if not isinstance(source, Op):
            raise InvalidArgumentError(f"{self.name}: expected an op, not {type(source).__name__}")
        shared = {name: value for name, value in source.attrs.items() if name in self._binding.op.attrs}
        for name, value in shared.items():
            self.set_attr(name, value)

    def add_input(self, tensor: Tensor) -> None:
        """Add the next input. Adding a list argument's members this way ends inference."""
        with self._naming_op():
            self._dispatcher.check_owns(tensor, f"input #{len(self._inputs)}")
            self._binding.add_input(tensor.dtype)
        self._inputs.append(tensor)

    def add_input_list(self, tensors: Sequence[Tensor]) -> None:
        """Add all the members of the next argument, which must be a list."""
        with self._naming_op():
            if not isinstance(tensors, list | tuple):
                raise InvalidArgumentError(f"expected a list of tensors, not {type(tensors).__name__}")
            for index, tensor in enumerate(tensors, len(self._inputs)):
                self._dispatcher.check_owns(tensor, f"input #{index}")
            self._binding.add_input_list([tensor.dtype for tensor in tensors])
        self._inputs += tensors

    def input_length(self, argument: str) -> int:
        """How many tensors the argument takes; NOT_FOUND while the attribute that says so has no value."""
        with self._naming_op():
            return self._binding.length(argument, self._binding.op.inputs)

    def output_length(self, argument: str) -> int:
        """How many tensors the argument yields; NOT_FOUND while the attribute that says so has no value."""
        with self._naming_op():
            return self._binding.length(argument, self._binding.op.outputs)

    def execute(self, *, max_outputs: int | None = None) -> list[Tensor]:
        """Run the op. Whether or not it succeeds, it drops its inputs and keeps the rest."""
        inputs, self._inputs = self._inputs, []
        self._binding.drop_inputs()
        return self._dispatcher.execute(self.name, inputs, self._binding.attrs, self._device, max_outputs)

    @contextmanager
    def _naming_op(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise attributed(error, self.name) from None

    def __repr__(self) -> str:
        return f"Op({self.name!r}, inputs={len(self._inputs)}, attrs={self.attrs}, device={self._device!r})"
