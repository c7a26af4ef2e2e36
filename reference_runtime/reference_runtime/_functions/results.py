"""What a traced function returned, made anew for each call, so that no two calls share what can change."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.tensor import Symbolic, Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._functions.nests import map_leaves
from reference_runtime._functions.signatures import SCALARS, Signature, is_opaque

_OUTPUT = object()


@dataclass(frozen=True)
class _Copied:
    """Marks a leaf that each call gets a deep copy of."""

    template: object


class Result:
    """`arguments` are the objects of the trace's signature, and `outside` others that it did not make."""

    def __init__(self, returned: Any, arguments: Sequence[object], outside: Sequence[object]) -> None:
        self.outputs: list[Tensor] = []
        """The tensors in it, which the function must give in this order."""
        self._arguments = arguments
        self._inner: list[Tensor] = []  # the traced tensors inside other objects than lists, tuples and dicts
        self._uncopied: dict[int, object] = {}
        self._has_copies = False
        memo = {id(each): each for each in (*outside, *arguments)}
        self._nest = map_leaves(returned, lambda leaf: self._marked(leaf, memo))
        self.outputs += self._inner
        if self._has_copies:
            self._uncopied |= {id(each): each for each in outside}

    def made_from(self, outputs: Sequence[Tensor], arguments: Sequence[object]) -> Any:
        """For a call whose signature has these objects."""
        each = iter(outputs)
        if not self._has_copies:
            return map_leaves(self._nest, lambda leaf: next(each) if leaf is _OUTPUT else leaf)
        memo = self._uncopied | dict(zip(map(id, self._arguments), arguments, strict=True))
        memo |= zip(map(id, self._inner), outputs[len(outputs) - len(self._inner) :], strict=True)

        def fill(leaf: object) -> object:
            if isinstance(leaf, _Copied):
                return copy.deepcopy(leaf.template, memo)
            return next(each) if leaf is _OUTPUT else leaf

        return map_leaves(self._nest, fill)

    def _marked(self, leaf: object, memo: dict[int, object]) -> object:
        if isinstance(leaf, Tensor | Variable):
            self.outputs.append(leaf._as_tensor())
            return _OUTPUT
        if type(leaf) in SCALARS or is_opaque(leaf):
            return leaf
        self._has_copies = True
        for held in Signature.objects_in(leaf, but=memo):
            if is_opaque(held) or type(held) is object:
                memo[id(held)] = self._uncopied[id(held)] = held
                if isinstance(held, Tensor) and isinstance(held._value, Symbolic):
                    self._inner.append(held)
        try:
            return _Copied(copy.deepcopy(leaf, memo))
        except Exception as error:
            raise InvalidArgumentError(
                f"each call of a traced function gets a copy of its result, and the {type(leaf).__name__} in "
                f"that cannot be copied: {error}"
            ) from None


def closed_over(function: Callable[..., Any]) -> list[object]:
    """The objects that the function names from outside itself, and all that they hold."""
    named = [function.__self__] if isinstance(function, MethodType) else []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is not bound yet
            named.append(cell.cell_contents)
    namespace = dict(getattr(function, "__globals__", {}))
    codes = [function.__code__] if hasattr(function, "__code__") else []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        named += [namespace[name] for name in code.co_names if name in namespace]
    return [*namespace.values(), *Signature.objects_in(tuple(named), but=())]
