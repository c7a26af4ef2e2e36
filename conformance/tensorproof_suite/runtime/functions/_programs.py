"""Seeded random programs, with the results that NumPy gives.

Every value is a small whole number, so the results are exact however a backend fuses or reorders arithmetic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensorproof.optional import Source
from tensorproof_suite.runtime._support.data import Shape, whole_numbers
from tensorproof_suite.runtime._support.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, i32
from tensorproof_suite.runtime._support.optional.functions import Body

Choice = TypeVar("Choice")

_STEPS = 25
_LARGEST = 100
_BINARY: dict[str, Callable[..., Any]] = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}
_UNARY: dict[str, Callable[..., Any]] = {"Neg": np.negative, "Abs": np.abs, "Identity": np.copy}
_UPDATES: dict[str, Callable[..., Any]] = {
    "AssignVariableOp": lambda _, new: new,
    "AssignAddVariableOp": np.add,
    "AssignSubVariableOp": np.subtract,
}


@dataclass(frozen=True)
class _Known:
    source: Source
    value: Array


class Program:
    """`body` takes a variable that holds `initial`, then `arguments`. It gives `results` and leaves `final`.

    Every intermediate value is a matrix, and each node is unplaced or on one of `devices`.
    """

    def __init__(self, seed: int, devices: Sequence[str] = ()) -> None:
        self._random = np.random.RandomState(seed)
        self._devices = [None, *devices]
        self._dtype = [FLOAT32, INT32, FLOAT64, INT64][seed % 4]
        self.body = Body(f"program{seed}")
        self._variable = self.body.variable()
        self.initial = self.final = self._draw((3, 3))
        self.arguments = [self._draw(shape) for shape in [(3, 3), (3, 3), (1, 3), (3, 1)]]
        self._pool = [_Known(self.body.parameter(x.dtype, x.shape), x) for x in self.arguments]
        steps = [self._binary, self._binary, self._unary, self._product, self._reduce, self._select]
        steps += [self._transpose, self._join_and_split, self._constant, self._update, self._read]
        for _ in range(_STEPS):
            self._pick(steps)()
        # Some values go unused, and some come out twice.
        returned = [*self._pool[-4:], *(self._pick(self._pool) for _ in range(6))]
        self.body.returning(*(each.source for each in returned))
        self.results = [each.value for each in returned]

    @property
    def ops(self) -> set[str]:
        """Without Const, which is an upload when the program is run eagerly."""
        return {node.op for node in self.body.nodes} - {"Const"}

    def _draw(self, shape: Shape) -> Array:
        return whole_numbers(shape, self._dtype, seed=self._random.randint(2**31))

    def _pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[self._random.randint(len(choices))]

    def _operand(self, fits: Callable[[Shape], bool] = lambda _: True) -> _Known:
        """Recent values are likelier, which makes for long chains."""
        fitting = [each for each in self._pool if fits(each.value.shape)]
        return self._pick(fitting + 3 * fitting[-3:])

    def _op(self, op: str, *inputs: Any, **attrs: object) -> Source:
        return self.body.node(op, inputs, attrs, device=self._pick(self._devices))[0]

    def _keep(self, source: Source, value: Array) -> None:
        if np.abs(value).max() > _LARGEST:
            source, value = self._op("Sign", source), np.sign(value)
        self._pool.append(_Known(source, value.astype(self._dtype)))

    def _binary(self) -> None:
        op, x, y = self._pick(list(_BINARY)), self._operand(), self._operand()
        self._keep(self._op(op, x.source, y.source), _BINARY[op](x.value, y.value))

    def _unary(self) -> None:
        op, x = self._pick(list(_UNARY)), self._operand()
        self._keep(self._op(op, x.source), _UNARY[op](x.value))

    def _product(self) -> None:
        x, flipped = self._operand(), self._pick([False, True])
        left = x.value.T if flipped else x.value
        y = self._operand(lambda shape: shape[0] == left.shape[1])
        self._keep(self._op("MatMul", x.source, y.source, transpose_a=flipped), left @ y.value)

    def _reduce(self) -> None:
        op, x, axis = self._pick(["Sum", "Max", "Min"]), self._operand(), self._pick([0, 1, -1])
        value = getattr(x.value, op.lower())(axis, keepdims=True)
        self._keep(self._op(op, x.source, self.body.const(i32(axis)), keep_dims=True), value)

    def _select(self) -> None:
        x, y, z = self._operand(), self._operand(), self._operand()
        chosen = self._op("SelectV2", self._op("Less", x.source, y.source), z.source, x.source)
        self._keep(chosen, np.where(x.value < y.value, z.value, x.value))

    def _transpose(self) -> None:
        x = self._operand()
        self._keep(self._op("Transpose", x.source, self.body.const(i32([1, 0]))), x.value.T)

    def _join_and_split(self) -> None:
        x = self._operand()
        y = self._operand(lambda shape: shape == x.value.shape)
        axis = self.body.const(i32(self._pick([0, 1])))
        joined = self._op("ConcatV2", [x.source, y.source], axis)
        first, second = self.body.node("Split", [axis, joined], {"num_split": 2}, count=2)
        self._keep(second, y.value)
        self._keep(first, x.value)

    def _constant(self) -> None:
        value = self._draw(self._pick([(1, 1), (3, 3)]))
        self._keep(self.body.const(value), value)

    def _update(self) -> None:
        op, x = self._pick(list(_UPDATES)), self._operand(lambda shape: shape == (3, 3))
        self.body.effect(op, self._variable, x.source)
        self.final = _UPDATES[op](self.final, x.value)

    def _read(self) -> None:
        self._keep(self.body.read(self._variable, self._dtype), self.final)
