"""An op under construction, for backends that offer `tensorproof.optional.OpBuilding`."""

from collections.abc import Mapping
from typing import Self

from tensorproof.checks import expect
from tensorproof_suite.runtime._support.context import Attrs, Inputs, Tensor
from tensorproof_suite.runtime._support.objects import Noted, Owned
from tensorproof_suite.runtime._support.runtime import Runtime


class Builder(Owned):
    def __init__(self, runtime: Runtime, op: str, inputs: Inputs = ()) -> None:
        super().__init__(runtime, "op", "new_op", op)
        self.add(inputs)

    @classmethod
    def like(cls, runtime: Runtime, source: Noted) -> Self:
        """A new op with the name and attributes of another, as a forwarding device begins one."""
        builder = cls(runtime, source.call("name"))
        builder.call("add_attrs", source)
        return builder

    def add(self, inputs: Inputs) -> None:
        for each in self._runtime.tensors(inputs):
            self.call("add_input_list" if isinstance(each, list) else "add_input", each)

    def execute(self, outputs: int | None = 1, room: int | None = None) -> list[Tensor]:
        room = outputs if room is None else room
        return self._runtime.collect(
            lambda: f"op.execute({room})", lambda: self.handle.execute(room), outputs
        )

    def expect_attrs(self, expected: Attrs) -> None:
        """The op has these attributes, and perhaps others. A list may come back as a tuple."""
        attrs = self.call("attrs")
        expect(isinstance(attrs, Mapping), expected="a mapping", got=attrs)
        listed = {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}
        agree = all(name in listed and listed[name] == value for name, value in expected.items())
        expect(agree, expected=f"attributes that include {expected}", got=attrs)
