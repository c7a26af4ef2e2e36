"""A case's cache and its source. Each call has a thread of its own, so one that hangs is a plain failure."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from tensorproof import Severity
from tensorproof.checks import (
    Action,
    Mismatch,
    blame,
    expect_equal,
    note_call,
    note_circumstance,
    show,
    show_error,
)
from tensorproof.waits import patience
from tensorproof_suite._waiting import Call, Calls, wait_until
from tensorproof_suite.cache._source import Gate, Source

# Seconds. The clauses' texts and the manual state these.
SILENCE = 3.0
SHORT_TIMEOUT = 0.2
_LONG_TIMEOUT = 30.0  # For the cases in which nothing should time out.
TRIES = 20


class CacheUnderTest:
    def __init__(self, factory: Callable[..., Any]) -> None:
        self.source = Source()
        self.cache: Any = None
        self._factory = factory
        self._block_size = 0
        self._made: list[Any] = []
        self._calls = Calls()
        self._actions: dict[Call, Action] = {}

    def make(self, block_size: int, max_bytes: int, **options: Any) -> None:
        """Make the cache that the other methods call."""
        options = {"block_size": block_size, "max_bytes": max_bytes, **options}
        shown = ", ".join(f"{name}={value!r}" for name, value in options.items() if name != "clock")
        note_call(f"cache = factory(fetch, {shown})")
        defaults = {"max_staleness": None, "timeout": _LONG_TIMEOUT, "clock": time.monotonic}
        self.cache = self._factory(self.source.fetch, **{**defaults, **options})
        self._block_size = block_size
        self._made.append(self.cache)

    def close(self) -> None:
        self.source.open_all()
        # What `close` raises is the topic of its own clauses.
        for cache in self._made:
            if hasattr(cache, "close"):
                self._calls.start(cache.close)
        self._calls.end()

    def start(self, method: str, *args: Any, **kwargs: Any) -> Call:
        shown = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        call = f"{method}({', '.join(shown)})"
        action = Action(method, call, changes=method not in ("read", "stats"))
        note_call(f"cache.{call}", action)
        function = getattr(self.cache, method)
        started = self._calls.start(lambda: function(*args, **kwargs))
        self._actions[started] = action
        return started

    def outcome(self, call: Call) -> Any:
        """What the call returned or raised."""
        blame(self._actions.get(call, Action("read", "a read")))
        call.expect_done(SILENCE, "a result, an error or another fetch", self._fetch_count)
        return call.value if call.error is None else call.error

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._finish(self.start(method, *args, **kwargs))

    def run(self, *actions: Callable[[], Any]) -> list[Any]:
        """Run each action on a thread, all at the same time. They call `cache` themselves."""
        note_circumstance("with several threads")
        calls = [self._calls.start(action) for action in actions]
        return [self._finish(call) for call in calls]

    def attempt(self, key: str, offset: int, size: int, **kwargs: Any) -> Any:
        return self.outcome(self.start("read", key, offset, size, **kwargs))

    def check(self, key: str, offset: int, size: int, **kwargs: Any) -> None:
        """A read gives what the file holds now."""
        expected = self.source.files[key][offset : offset + size]
        expect_equal(self.call("read", key, offset, size, **kwargs), expected)

    def start_held(self, gate: Gate, key: str, offset: int, size: int) -> Call:
        """Start a read, and wait until its fetch is at the gate."""
        # On a busy machine a short timeout can pass before the fetch begins, which shows nothing.
        for _ in range(TRIES):
            call = self.start("read", key, offset, size)
            if _reaches(call, gate):
                return call
            if not isinstance(call.error, TimeoutError):
                break
        got = describe(self.outcome(call)) if call.done else f"none in {patience(SILENCE):g} s"
        raise Mismatch(expected=f"a fetch of {gate.key!r} at {gate.offset}", got=got)

    def settle(self) -> None:
        self._calls.settle(self._fetch_count)

    def fetched(self) -> list[str]:
        """Each block that was asked for, as `key@offset`. One fetch may take in several."""
        step = self._block_size
        return [
            f"{key}@{start}"
            for key, offset, size in list(self.source.fetches)
            for start in range(offset - offset % step, offset + size, step)
        ]

    def expect_fetched(self, blocks: str) -> None:
        """These blocks have been fetched, in any order, as often as they are named."""
        if (got := sorted(self.fetched())) != (expected := sorted(blocks.split())):
            raise Mismatch(expected=_fetches(expected), got=_fetches(got))

    def bytes_cached(self) -> Any:
        return self.call("stats").bytes_cached

    def _finish(self, call: Call) -> Any:
        self.outcome(call)
        # As it is, an interrupt from the subject would end the whole run.
        if call.error is not None and not isinstance(call.error, Exception):
            raise Mismatch(expected="no error", got=show_error(call.error))
        return call.result()

    def _fetch_count(self) -> int:
        return len(self.source.fetches)


def _reaches(call: Call, gate: Gate) -> bool:
    wait_until(lambda: gate.arrived.is_set() or call.done, SILENCE, wake=gate.arrived)
    return gate.arrived.is_set()


def _fetches(blocks: list[str]) -> str:
    listed = " ".join(blocks[:12]) + (" ..." if len(blocks) > 12 else "")
    return f"{len(blocks)} fetched: {listed}" if blocks else "no fetch"


def describe(got: object) -> str:
    return show_error(got) if isinstance(got, BaseException) else show(got)


def expect_one_of(got: object, *allowed: bytes | type[BaseException]) -> None:
    """`got` is one of these byte strings, or an error of one of these classes."""
    if not any(got == each if isinstance(each, bytes) else isinstance(got, each) for each in allowed):
        names = (show(each) if isinstance(each, bytes) else each.__name__ for each in allowed)
        cause = got if isinstance(got, BaseException) else None
        if cause is None:
            severity = (
                Severity.CRITICAL if any(isinstance(each, bytes) for each in allowed) else Severity.MAJOR
            )
        else:
            severity = Severity.MAJOR if all(isinstance(each, bytes) for each in allowed) else Severity.MINOR
        raise Mismatch(expected=" or ".join(names), got=describe(got), severity=severity) from cause
