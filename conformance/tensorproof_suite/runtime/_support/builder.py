"""An op under construction, for backends that offer `tensorproof.optional.OpBuilding`."""

from collections.abc import Mapping
from typing import Any

from tensorproof.checks import expect, note_call
from tensorproof_suite.runtime._support.context import Attrs, Inputs, Tensor, show_call, unwrap
from tensorproof_suite.runtime._support.runtime import Runtime


class Builder:
    def __init__(self, runtime: Runtime, op: str, inputs: Inputs = ()) -> None:
        self._runtime = runtime
        self._builder = runtime.optional("new_op", op)
        self._closed = False
        expect(hasattr(self._builder, "close"), expected="an OpBuilder", got=self._builder)
        runtime.on_close(self.close)
        self.add(inputs)

    def call(self, method: str, *arguments: object) -> Any:
        note_call(lambda: f"op.{show_call(method, arguments)}")
        return getattr(self._builder, method)(*map(unwrap, arguments))

    def add(self, inputs: Inputs) -> None:
        for each in self._runtime.tensors(inputs):
            self.call("add_input_list" if isinstance(each, list) else "add_input", each)

    def execute(self, outputs: int = 1) -> list[Tensor]:
        return self._runtime.collect(
            lambda: f"op.execute({outputs})", lambda: self._builder.execute(outputs), outputs
        )

    def expect_attrs(self, expected: Attrs) -> None:
        """The op has these attributes, and perhaps others. A list may come back as a tuple."""
        attrs = self.call("attrs")
        expect(isinstance(attrs, Mapping), expected="a mapping", got=attrs)
        listed = {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}
        agree = all(name in listed and listed[name] == value for name, value in expected.items())
        expect(agree, expected=f"attributes that include {expected}", got=attrs)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.call("close")
