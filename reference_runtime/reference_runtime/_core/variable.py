"""Variables: a handle, and the ops that act on it as methods."""

from __future__ import annotations

from typing import Any, NoReturn

from numpy.typing import NDArray

from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.operators import Operand
from reference_runtime._core.tensor import Tensor


class Variable(Operand[Tensor]):
    """A mutable tensor on one device. As an operand it stands for its value at that moment.

    `Context.variable` and `Context.variable_handle` make them.
    """

    __slots__ = ("__weakref__", "_declared_shape", "_dtype", "_handle", "_name")

    def __init__(self, handle: Tensor, name: str | None, dtype: DType, shape: Shape) -> None:
        self._handle = handle
        self._name = name
        self._dtype = dtype
        self._declared_shape = shape

    @property
    def handle(self) -> Tensor:
        """The resource tensor that variable ops take."""
        return self._handle

    @property
    def name(self) -> str | None:
        """The name by which handles share it on its device, or None."""
        return self._name

    @property
    def device(self) -> str:
        """The full name of the device that holds it."""
        return self._handle.device

    @property
    def dtype(self) -> DType:
        """The type of its elements, which never changes."""
        return self._dtype

    @property
    def shape(self) -> Shape:
        """The shape of the current value or, without one, the shape that the variable was made with."""
        device = self._handle._spec.device
        # In a trace, or on a custom device, there may be no one truth value to branch on.
        if device.virtual or device.dispatcher.tracing or self.is_initialized():
            return self.read().shape
        return self._declared_shape

    def is_initialized(self) -> bool:
        """Whether it has been assigned, and not destroyed since."""
        return bool(self._handle._execute("VarIsInitializedOp", (self._handle,))[0])

    def read(self) -> Tensor:
        """The current value, which no later update changes."""
        return self._handle._spec.device.dispatcher.operate("ReadVariableOp", (self._handle,), self._dtype)

    _as_tensor = read

    def numpy(self) -> NDArray[Any]:
        """A new array with the current value."""
        return self.read().numpy()

    def assign(self, value: object, *, validate_shape: bool = True) -> None:
        """Replace the value. With `validate_shape=False` the new one may have another shape."""
        self._update("AssignVariableOp", value, validate_shape=validate_shape)

    def assign_add(self, value: object) -> None:
        """Add, as one atomic step, a value of the same shape."""
        self._update("AssignAddVariableOp", value)

    def assign_sub(self, value: object) -> None:
        """Subtract, as one atomic step, a value of the same shape."""
        self._update("AssignSubVariableOp", value)

    def destroy(self) -> None:
        """Drop the value, for every handle. Assigning again brings the variable back."""
        self._handle._execute("DestroyResourceOp", (self._handle,))

    def _update(self, op: str, value: object, **attrs: object) -> None:
        handle = self._handle
        handle._execute(op, (handle, handle._as_operand(value, self._dtype, op)), attrs or None)

    def _refuse_in_place(self, other: object) -> NoReturn:
        # Python would otherwise bind the name to a new tensor, and leave the variable as it was.
        raise TypeError("a variable has no in-place operators; use assign, assign_add or assign_sub")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _refuse_in_place
    __ipow__ = __imatmul__ = __iand__ = __ior__ = __ixor__ = _refuse_in_place

    def __repr__(self) -> str:
        """It runs no op, and so shows the value without the updates that are still queued."""
        handle = self._handle._value.tensor if self._handle._spec.pending else self._handle
        value = "<pending>" if handle is None else handle._spec.backing.peek(handle)
        shape: Shape | None
        shown, shape = value, self._declared_shape
        if isinstance(value, Tensor):
            shown, shape = value._spec.backing.summarize(value).replace("\n ", "\n   "), value._spec.shape
        name = "" if self._name is None else f", name={self._name!r}"
        return f"Variable({shown}{name}, shape={shape}, dtype={self._dtype}, device={self.device!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a variable cannot be pickled or copied; make another from its value instead")
