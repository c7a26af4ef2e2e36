"""Resource variables, which the protocol reaches through ops."""

from dataclasses import dataclass
from typing import Self

from tensorproof import Code
from tensorproof_suite.runtime._support.context import Attrs, Input, Tensor
from tensorproof_suite.runtime._support.dtypes import FLOAT32, Array, DType
from tensorproof_suite.runtime._support.runtime import Runtime, lost_if

NO_VALUE = (Code.FAILED_PRECONDITION, Code.NOT_FOUND)
ASSIGN_AND_READ = ("VarHandleOp", "AssignVariableOp", "ReadVariableOp")


@dataclass(frozen=True)
class Variable:
    runtime: Runtime
    handle: Tensor
    dtype: DType

    @classmethod
    def named(
        cls,
        runtime: Runtime,
        name: str = "v",
        dtype: DType = FLOAT32,
        shape: tuple[int, ...] | None = (),
        *,
        device: str | None = None,
        **attrs: object,
    ) -> Self:
        """A new handle to the variable of that name. Nothing is assigned."""
        attrs = {"dtype": dtype, "shape": shape, "shared_name": name, **attrs}
        return cls(runtime, runtime.run("VarHandleOp", [], attrs, device=device), dtype)

    @classmethod
    def holding(cls, runtime: Runtime, value: Array, name: str = "v", *, device: str | None = None) -> Self:
        variable = cls.named(runtime, name, value.dtype, value.shape, device=device)
        variable.assign(value)
        return variable

    def update(self, op: str, *inputs: Input, attrs: Attrs | None = None) -> None:
        """Run an op that takes the handle first and has no outputs."""
        self.runtime.execute(op, [self.handle, *inputs], attrs, outputs=0)

    def assign(self, value: Input) -> None:
        self.update("AssignVariableOp", value)

    def read(self) -> Tensor:
        return self.runtime.run("ReadVariableOp", [self.handle], {"dtype": self.dtype})

    def expect(self, value: Array) -> None:
        with lost_if(Code.FAILED_PRECONDITION):
            self.runtime.expect(self.read(), value)

    def expect_unassigned(self) -> None:
        attrs = {"dtype": self.dtype}
        self.runtime.refuses("ReadVariableOp", [self.handle], attrs, codes=[Code.FAILED_PRECONDITION])
