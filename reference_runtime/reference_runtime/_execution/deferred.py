"""Errors that are raised long after they happened. Each is raised once or, with no call left, is logged."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable

from reference_runtime._core.errors import Error, detached, error_for

_MAX_KEPT = 1024
_MAX_SHOWN = 8

_log = logging.getLogger("reference_runtime")


class Failure:
    """An error that may be raised many times, and that knows whether it has been."""

    def __init__(self, error: Error, origin: Failure | None = None) -> None:
        """`origin` is the failure of an input, which this one passes on."""
        self.error = detached(error)
        self.origin: Failure | None = origin and (origin.origin or origin)
        self.delivered = False

    def deliver(self, note: str = "") -> Error:
        self.delivered = True
        if self.origin is not None:
            self.origin.delivered = True
        return detached(self.error, note)


class Unraised:
    """The failures that no call has raised yet. It takes no lock, so a finalizer may call it."""

    def __init__(self) -> None:
        self._failures: dict[Failure, bool] = {}

    def add(self, failure: Failure) -> None:
        if len(self._failures) >= _MAX_KEPT:
            for each in self._failures.copy():
                if each.delivered:
                    self._failures.pop(each, None)
        if len(self._failures) < _MAX_KEPT:
            self._failures[failure] = True

    def take(self) -> list[Error]:
        taken = [each for each in self._failures.copy() if self._failures.pop(each, False)]
        return [each.deliver() for each in taken if not each.delivered]

    def log(self) -> None:
        if error := combined(self.take()):
            _log.error("no call was left to raise this: %s: %s", type(error).__name__, error)


def combined(errors: Iterable[Error]) -> Error | None:
    """One error with the code of the first, and the messages of all."""
    codes = {str(error): error.code for error in errors}
    if not codes:
        return None
    messages = list(codes)
    more = f"; and {len(messages) - _MAX_SHOWN} more" if len(messages) > _MAX_SHOWN else ""
    return error_for(codes[messages[0]], "; also ".join(messages[:_MAX_SHOWN]) + more)


def close_during(exception: BaseException, close: Callable[[], None]) -> None:
    """For a block that `exception` is leaving. Whoever catches that may never show its notes."""
    try:
        close()
    except Exception as error:
        message = f"closing raised too: {type(error).__name__}: {error}"
        exception.add_note(message)
        _log.error("%s", message)
