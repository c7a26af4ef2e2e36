"""Functions, written once and then run eagerly, added as a definition, or traced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, TypeVar

from tensorproof.checks import expect
from tensorproof.optional import FunctionDef, FunctionNode, Output, Parameter, Source
from tensorproof_suite.runtime._support.cases import each
from tensorproof_suite.runtime._support.context import Attrs, Inputs, Tensor
from tensorproof_suite.runtime._support.data import Shape
from tensorproof_suite.runtime._support.dtypes import FLOAT32, RESOURCE, Array, DType
from tensorproof_suite.runtime._support.examples import Example
from tensorproof_suite.runtime._support.objects import Noted, Owned
from tensorproof_suite.runtime._support.runtime import Runtime

Value = TypeVar("Value")
Signature: TypeAlias = tuple[DType, Shape]

each_route = each("route", ["defined", "traced"])


class Trace(Owned):
    def __init__(self, runtime: Runtime, name: str = "f") -> None:
        super().__init__(runtime, "trace", "new_trace", name)
        self._symbols = 0

    def parameter(self, dtype: DType, shape: Shape) -> Noted:
        return self._symbol(self.call("add_parameter", dtype, shape))

    def op(
        self, op: str, inputs: Sequence[Any], attrs: Attrs | None = None, device: str | None = None
    ) -> list[Noted]:
        symbols = self.call("add_op", op, list(inputs), dict(attrs or {}), device)
        expect(isinstance(symbols, Sequence), expected="a list of symbols", got=symbols)
        return [self._symbol(symbol) for symbol in symbols]

    def expect_inferred(self, symbol: Noted, value: Array, *, exactly: bool) -> None:
        """The symbol has the dtype of `value`, and its shape or, unless `exactly`, one that is less known."""
        dtype, shape = inferred = self.call("infer", symbol)
        fits = shape is None or (
            len(shape) == value.ndim
            and all(size in (-1, true) for size, true in zip(shape, value.shape, strict=True))
        )
        wanted = f"{value.dtype} and {'' if exactly else 'what is known of '}the shape {value.shape}"
        holds = dtype == value.dtype and (shape == value.shape if exactly else fits)
        expect(holds, expected=wanted, got=inferred)

    def _symbol(self, symbol: object) -> Noted:
        self._symbols += 1
        return Noted(f"s{self._symbols}", symbol)


@dataclass
class Body:
    """A function as a case writes it."""

    name: str = "f"
    signature: list[Signature] = field(default_factory=list)
    nodes: list[FunctionNode] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    """How many outputs each node has."""
    outputs: list[Source] = field(default_factory=list)

    @classmethod
    def binary(cls, op: str, name: str = "f", dtype: DType = FLOAT32, shape: Shape = (2, 2)) -> Self:
        """The function x -> op(x, x)."""
        body = cls(name)
        x = body.parameter(dtype, shape)
        return body.returning(body.op(op, x, x))

    @classmethod
    def around(cls, call: Example) -> Self:
        """One op, with a parameter for each of its inputs."""
        body = cls()
        inputs = call.map_inputs(lambda values: body.parameter(values.dtype, values.shape))
        return body.returning(*body.node(call.op, inputs, call.attrs, count=len(call.outputs)))

    def parameter(self, dtype: DType = FLOAT32, shape: Shape = ()) -> Parameter:
        self.signature.append((dtype, shape))
        return Parameter(len(self.signature) - 1)

    def variable(self) -> Parameter:
        return self.parameter(RESOURCE)

    def node(
        self,
        op: str,
        inputs: Sequence[Any],
        attrs: Attrs | None = None,
        *,
        device: str | None = None,
        count: int = 1,
    ) -> list[Output]:
        self.nodes.append(FunctionNode(op, list(inputs), dict(attrs or {}), device))
        self.counts.append(count)
        return [Output(len(self.nodes) - 1, index) for index in range(count)]

    def op(self, op: str, *inputs: Any, device: str | None = None, **attrs: object) -> Output:
        return self.node(op, inputs, attrs, device=device)[0]

    def effect(self, op: str, *inputs: Any) -> None:
        self.node(op, inputs, count=0)

    def const(self, value: Array) -> Output:
        return self.op("Const", value=value, dtype=value.dtype)

    def read(self, variable: Source, dtype: DType = FLOAT32, device: str | None = None) -> Output:
        return self.op("ReadVariableOp", variable, device=device, dtype=dtype)

    def returning(self, *outputs: Source) -> Self:
        self.outputs = list(outputs)
        return self

    def definition(self) -> FunctionDef:
        dtypes = [dtype for dtype, _ in self.signature]
        return FunctionDef(self.name, dtypes, list(self.nodes), list(self.outputs))

    def add(self, runtime: Runtime, route: str = "defined") -> str:
        """Make it callable, under the name that is returned."""
        if route == "defined":
            runtime.optional("add_function", self.definition())
        else:
            trace = Trace(runtime, self.name)
            trace.call("finish", self.record(trace))
            trace.close()
        return self.name

    def record(self, trace: Trace) -> list[Noted]:
        def add_op(node: FunctionNode, inputs: list[Any], count: int) -> list[Noted]:
            symbols = trace.op(node.op, inputs, node.attrs, node.device)
            expect(len(symbols) == count, expected=f"{count} symbol(s)", got=symbols)
            return symbols

        return self._follow([trace.parameter(*each) for each in self.signature], add_op)

    def run_eagerly(self, runtime: Runtime, arguments: Inputs) -> list[Tensor]:
        def execute(node: FunctionNode, inputs: list[Any], count: int) -> list[Tensor]:
            if node.op == "Const":
                return runtime.tensors([node.attrs["value"]])  # type: ignore[list-item]
            return runtime.execute(node.op, inputs, node.attrs, device=node.device, outputs=count)

        return self._follow(runtime.tensors(arguments), execute)

    def _follow(
        self, arguments: Sequence[Value], step: Callable[[FunctionNode, list[Any], int], list[Value]]
    ) -> list[Value]:
        results: list[list[Value]] = []

        def look_up(source: Source | Sequence[Source]) -> Any:
            if isinstance(source, Parameter):
                return arguments[source.index]
            if isinstance(source, Output):
                return results[source.node][source.index]
            return [look_up(member) for member in source]

        for node, count in zip(self.nodes, self.counts, strict=True):
            results.append(step(node, [look_up(source) for source in node.inputs], count))
        return [look_up(source) for source in self.outputs]
