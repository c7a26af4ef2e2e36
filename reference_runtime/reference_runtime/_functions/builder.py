"""A function put together op by op, with dtypes and shapes inferred on the way."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import DTypeLike

from reference_runtime._core import dtypes
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import Error, InvalidArgumentError, attributed
from reference_runtime._core.function_def import FunctionDef, FunctionNode, Output, Parameter, Source
from reference_runtime._dispatch.library import Library, check_name
from reference_runtime._ops.attributes import SHAPE
from reference_runtime._ops.binding import validate
from reference_runtime._ops.functions import Known, infer


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of a function under construction, with its `dtype`. A `FunctionBuilder` makes them."""

    _source: Source
    dtype: DType
    _known: Known = field(repr=False)
    _builder: FunctionBuilder = field(repr=False)

    @property
    def shape(self) -> Shape | None:
        """None if it depends on values, or on a size that is not known."""
        return self._known.shape


class FunctionBuilder:
    """The function called `name`, op by op. `Context.new_function` makes one, for one thread at a time.

    No op runs. A refused step changes nothing.
    """

    def __init__(self, library: Library, name: str) -> None:
        check_name(name)
        self.name = name
        self._library = library
        self._parameters: list[DType] = []
        self._nodes: list[FunctionNode] = []

    def add_parameter(self, dtype: DTypeLike, shape: Sequence[int] | None = None) -> Symbol:
        """The shape serves inference alone: the function takes any."""
        known = Known(SHAPE.convert(shape))
        symbol = Symbol(Parameter(len(self._parameters)), dtypes.as_dtype(dtype), known, self)
        self._parameters.append(symbol.dtype)
        return symbol

    def add_op(
        self,
        op: str,
        inputs: Sequence[Symbol | Sequence[Symbol]] = (),
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
    ) -> list[Symbol]:
        """Add a node, given as for `Context.execute`, and return its outputs."""
        definition = self._library.find(op)
        try:
            if not isinstance(inputs, list | tuple):
                raise InvalidArgumentError(f"inputs must be a list, not {type(inputs).__name__}")
            groups = [self._own(item if isinstance(item, list | tuple) else [item]) for item in inputs]

            def nested(field: str) -> list[Any]:
                values = ([getattr(symbol, field) for symbol in group] for group in groups)
                return [
                    v[0] if isinstance(item, Symbol) else v for item, v in zip(inputs, values, strict=True)
                ]

            given = FunctionNode(op, nested("_source"), {} if attrs is None else attrs, device)
            node = validate(definition, nested("dtype"), given.attrs, device, self._library.find)
            outputs = infer(node, [symbol._known for group in groups for symbol in group])
        except Error as error:
            raise attributed(error, op) from None
        self._nodes.append(given)
        return [
            Symbol(Output(len(self._nodes) - 1, index), dtype, known, self)
            for index, (dtype, known) in enumerate(zip(node.output_dtypes, outputs, strict=True))
        ]

    def finish(self, outputs: Sequence[Symbol]) -> FunctionDef:
        """The definition, for `Context.add_function`."""
        if not isinstance(outputs, list | tuple):
            raise InvalidArgumentError(f"outputs must be a list, not {type(outputs).__name__}")
        return FunctionDef(self.name, self._parameters, self._nodes, [x._source for x in self._own(outputs)])

    def _own(self, symbols: Sequence[Any]) -> Sequence[Symbol]:
        for symbol in symbols:
            if isinstance(symbol, Symbol) and symbol._builder is not self:
                raise InvalidArgumentError(
                    f"a tensor or variable made in {symbol._builder.name!r} is not one of {self.name!r}"
                )
            if not isinstance(symbol, Symbol):
                raise InvalidArgumentError(
                    f"{reprlib.repr(symbol)} is not a tensor of function {self.name!r}"
                )
        return symbols
