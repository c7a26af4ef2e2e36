"""A parallel device as the clauses drive it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tensorproof import Code
from tensorproof.checks import Caught, expect_equal
from tensorproof_suite.runtime._support.compare import EXACT, Tolerance
from tensorproof_suite.runtime._support.context import Attrs, Input, Inputs, Tensor
from tensorproof_suite.runtime._support.dtypes import FLOAT32, Array, i32
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime._support.threads import promptly

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def collective(size: int = 2, instance: int = 0, **attrs: object) -> dict[str, Any]:
    return {"group_size": size, "group_key": size, "instance_key": instance, **attrs}


def reduction(merge: str = "Add", final: str = "Id", **attrs: Any) -> dict[str, Any]:
    """The attributes of CollectiveReduce."""
    return collective(merge_op=merge, final_op=final, subdiv_offsets=[], **attrs)


@dataclass(frozen=True)
class Parallel:
    runtime: Runtime
    name: str
    components: Sequence[str]

    @classmethod
    def over(cls, runtime: Runtime, components: Sequence[str], index: int = 0) -> Self:
        name = runtime.custom_name(index)
        runtime.optional("register_parallel_device", name, list(components))
        return cls(runtime, name, components)

    @classmethod
    def over_cpus(cls, runtime: Runtime, count: int = 2) -> Self:
        """In a new context, which is the device's `runtime`."""
        runtime = runtime.open(cpus=count)
        return cls.over(runtime, [runtime.cpu(index) for index in range(count)])

    def pack(self, *parts: Input) -> Tensor:
        """Each array is first uploaded to its own component."""
        pairs = zip(parts, self.components, strict=True)
        tensors = [self.runtime.tensors([part], device)[0] for part, device in pairs]
        return self.runtime.obtain("pack_parallel", self.name, tensors)

    def replicate(self, values: Array) -> Tensor:
        return self.pack(*[values] * len(self.components))

    def unpack(self, tensor: Tensor) -> list[Tensor]:
        count = len(self.components)
        return self.runtime.obtain_several(count, "unpack_parallel", self.name, tensor, count)

    def execute(self, op: str, inputs: Inputs, attrs: Attrs | None = None, outputs: int = 1) -> list[Tensor]:
        return self.runtime.execute(op, inputs, attrs, device=self.name, outputs=outputs)

    def run(self, op: str, *inputs: Input, **attrs: object) -> Tensor:
        return self.execute(op, inputs, attrs)[0]

    def variable(self, *parts: Array, name: str = ANONYMOUS) -> Tensor:
        """A variable on each component, which is assigned its part if there are any."""
        handle = self.run(
            "VarHandleOp", dtype=FLOAT32, shape=parts[0].shape if parts else (), shared_name=name
        )
        if parts:
            self.execute("AssignVariableOp", [handle, self.pack(*parts)], outputs=0)
        return handle

    def read(self, variable: Tensor) -> Tensor:
        return self.run("ReadVariableOp", variable, dtype=FLOAT32)

    def expect(self, tensor: Tensor, *parts: Array, tolerance: Tolerance = EXACT) -> None:
        """The tensor is on this device, and each part on its own component."""
        for part, values, device in zip(self.unpack(tensor), parts, self.components, strict=True):
            self.runtime.expect(part, values, tolerance, on=device)
        if len({values.shape for values in parts}) == 1:
            info = self.runtime.describe(tensor)
            expect_equal((info.device, info.dtype, info.shape), (self.name, parts[0].dtype, parts[0].shape))

    def expect_sizes(self, tensor: Tensor, *sizes: int) -> None:
        """Size runs on each part. Its results may be backed by any CPU."""
        for part, size in zip(self.unpack(self.run("Size", tensor)), sizes, strict=True):
            self.runtime.expect(part, i32(size))

    def check(self, op: str, inputs: Inputs, parts: Sequence[Array], attrs: Attrs | None = None) -> None:
        """An op whose components wait for each other ends, and gives these parts."""
        promptly(self.runtime, op, lambda: self.expect(self.execute(op, inputs, attrs)[0], *parts))

    def settle(self, tensor: Tensor) -> None:
        self.runtime.settle(self.unpack(tensor))

    def refuses(
        self, op: str, inputs: Inputs, attrs: Attrs | None = None, *, codes: Sequence[Code]
    ) -> Caught:
        """The op ends, with an error from execute or from reading a part of its output."""
        with self.runtime.refusal(*codes) as caught:
            promptly(self.runtime, op, lambda: self.settle(self.execute(op, inputs, attrs)[0]))
        return caught
