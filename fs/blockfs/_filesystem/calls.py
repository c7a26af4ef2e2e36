"""Turns the filesystem's coroutines into methods that work from any loop, and into synchronous ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def on_loop(method: Method) -> Method:
    """The coroutine runs on fsspec's loop, wherever it is awaited."""

    @functools.wraps(method)
    async def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await self._cached_store.on_loop(lambda: method(self, *args, **kwargs))

    return cast(Method, call)


def blocking(coroutine: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """The synchronous twin of a coroutine, or of a subclass's own by that name."""
    name = coroutine.__name__

    @functools.wraps(coroutine)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._cached_store.run(lambda: getattr(type(self), name)(self, *args, **kwargs))

    call.__name__ = name.removeprefix("_")
    return call
