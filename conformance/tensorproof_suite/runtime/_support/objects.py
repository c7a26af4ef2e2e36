"""Objects other than tensors that a backend hands out: ops, executors, cancellation managers, traces."""

from typing import Any, Self

from tensorproof import Unsupported
from tensorproof.checks import Action, expect, note_call
from tensorproof_suite.runtime._support.context import Wrapper, show_call, unwrap
from tensorproof_suite.runtime._support.runtime import Runtime


class Noted(Wrapper):
    """Notes each call of the object's methods, under `name`."""

    def __init__(self, name: str, handle: object) -> None:
        self.name = name
        self.handle = handle

    def __repr__(self) -> str:
        return self.name

    def call(self, method: str, *arguments: object) -> Any:
        found = getattr(self.handle, method, None)
        if found is None:
            raise Unsupported(f"the {self.name} has no {method}()")
        note_call(lambda: f"{self.name}.{show_call(method, arguments)}", Action(method, method, changes=True))
        return found(*map(unwrap, arguments))


class Owned(Noted):
    """An object that the context's method `maker` makes. It is closed once, before the context by default."""

    def __init__(self, runtime: Runtime, name: str, maker: str, *arguments: object) -> None:
        super().__init__(name, runtime.optional(maker, *arguments))
        expect(hasattr(self.handle, "close"), expected="an object with close()", got=self.handle)
        self._runtime = runtime
        self._closed = self._outlives_context = False
        runtime.on_close(self._close_with_context)

    def outliving(self, owner: Runtime) -> Self:
        """Leave it open when its context closes; `owner` closes it at the latest."""
        self._outlives_context = True
        owner.on_close(self.close)
        return self

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.call("close")

    def _close_with_context(self) -> None:
        if not self._outlives_context:
            self.close()
