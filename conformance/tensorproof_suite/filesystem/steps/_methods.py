"""Making one call of a subject's own method fail. Only that instance is changed, and only for a block."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple


class Step(NamedTuple):
    """The call of `method` about the file `name` that has so many like it before it."""

    method: str
    name: str
    earlier: int = 0

    def __str__(self) -> str:
        return f"{self.method}({self.name!r})"


class Steps:
    """Lists the steps that are `taken`, and raises `error` in place of the `failing` one."""

    def __init__(self, failing: Step | None = None, error: Exception | None = None) -> None:
        self.taken: list[Step] = []
        self._failing, self._error = failing, error
        self._lock = threading.Lock()  # Guards `taken`.

    def take(self, method: str, name: str) -> None:
        with self._lock:
            step = Step(method, name, sum(each[:2] == (method, name) for each in self.taken))
            self.taken.append(step)
        if step == self._failing and self._error:
            raise self._error

    def caused(self, error: BaseException | None) -> bool:
        """Whether `error` is of the class that the step raised, or says that it comes from the step's."""
        if isinstance(error, BaseExceptionGroup):
            return any(map(self.caused, error.exceptions))
        return error is not None and (isinstance(error, type(self._error)) or self.caused(error.__cause__))


@contextmanager
def intercepting(target: object, methods: Iterable[str], first: Callable[[str, str], None]) -> Iterator[None]:
    """Before each of these methods runs, `first` gets its name and its first argument, as text."""
    try:
        # Not `vars`, which fsspec's caches answer for the filesystem that they wrap.
        own = object.__getattribute__(target, "__dict__")
    except AttributeError:
        own, methods = {}, ()
    with ExitStack() as stack:
        for name in methods:
            if callable(original := getattr(target, name, None)):
                undo = (
                    partial(setattr, target, name, own[name])
                    if name in own
                    else partial(delattr, target, name)
                )
                setattr(target, name, _preceded(original, partial(first, name)))
                stack.callback(undo)
        yield


def _preceded(original: Callable[..., Any], first: Callable[[str], None]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        first(str(next(iter([*arguments, *options.values()]), "")))
        return original(*arguments, **options)

    async def coroutine(*arguments: Any, **options: Any) -> Any:
        return await call(*arguments, **options)

    return coroutine if inspect.iscoroutinefunction(original) else call
