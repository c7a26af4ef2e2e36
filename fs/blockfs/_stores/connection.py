"""The wrapped filesystem: making it, making it again after a fork, and calling it within a deadline."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import pickle
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fsspec import AbstractFileSystem

from blockfs._base import fork, loop
from blockfs._base.deadline import Deadline
from blockfs._base.errors import FetchTimeout
from blockfs._base.workers import Workers
from blockfs._stores import inspection

T = TypeVar("T")

_LEAST_SECONDS_TO_CONNECT = 2.0  # A client imports much when it is first made.

# Clients that came through a fork. Collecting one would close connections that the parent is using.
_inherited: list[AbstractFileSystem] = []


@dataclass(frozen=True)
class Recipe:
    """How to make the wrapped filesystem, and the instance itself if the user gave one."""

    cls: Any
    args: tuple[Any, ...]
    options: dict[str, Any] = field(repr=False)
    instance: AbstractFileSystem | None = None

    def build(self, **changes: Any) -> AbstractFileSystem:
        options = {**self.options, **changes}
        if self.cls.async_impl:  # It is to work on fsspec's loop.
            options.pop("asynchronous", None)
            options.pop("loop", None)
        return self.cls(*self.args, **options)


class Connection:
    """Its coroutines, and those of its subclasses, run on fsspec's loop, after `connect`."""

    thread_safe = False  # If not, a synchronous filesystem gets one call at a time.
    private_client = False  # Whether to make our own client, with no listing cache, and leave the user's be.

    def __init__(self, recipe: Recipe, timeout: float, retries: int) -> None:
        self.recipe = recipe
        self.timeout = timeout
        self.retries = retries
        self._workers = Workers("blockfs-call")
        self._lock = threading.RLock()  # Guards connecting, and calls that must not overlap.
        self._forked = False
        weakref.finalize(self, self._workers.stop).atexit = False
        self.inner = self._first_client()
        self._prepare()
        fork.watch(self)

    async def connect(self) -> None:
        def reconnect() -> None:
            with self._lock:
                if self._forked:
                    self.inner = self._client_after_fork()
                    self._prepare()
                    self._forked = False

        if self._forked:
            with Deadline(*self._wait_for_client()):
                await self._workers.run(reconnect)

    def describe(self, path: object) -> str:
        """A path as errors and logs may show it."""
        return str(path)

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """A method of the wrapped filesystem: cancelled at the deadline if it is asynchronous."""
        inner = self.inner
        what = f"{method} of {self.describe(args[0])}" if args else method
        coroutine = getattr(inner, f"_{method}", None)
        if not (inspection.is_async(inner) and inspect.iscoroutinefunction(coroutine)):
            return await self.on_thread(what, lambda: getattr(inner, method)(*args, **kwargs))
        with Deadline(self.timeout, what):
            if inner.loop is asyncio.get_running_loop():
                return await coroutine(*args, **kwargs)
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(coroutine(*args, **kwargs), inner.loop)
            )

    async def on_thread(self, what: str, call: Callable[[], T]) -> T:
        """At the deadline the call is abandoned: nothing can stop it but its own next `renew`."""

        def in_turn() -> T:
            if not self._lock.acquire(timeout=deadline.left()):
                raise deadline.error()
            try:
                if not deadline.left():
                    raise deadline.error()  # The caller has gone.
                return call()
            finally:
                self._lock.release()

        with Deadline(self.timeout, what) as deadline:
            return await self._workers.run(call if self.calls_overlap else in_turn)

    @property
    def calls_overlap(self) -> bool:
        return self.thread_safe or inspection.is_async(self.inner)

    def _prepare(self) -> None:
        """Called whenever `inner` is new."""

    def _first_client(self) -> AbstractFileSystem:
        given = self.recipe.instance
        if given is not None and not (self.private_client or getattr(given, "asynchronous", False)):
            return given
        # A client may look for credentials on the network, with no limit of its own.
        made, outcomes = threading.Event(), list[loop.Outcome[AbstractFileSystem]]()

        def on_end(outcome: loop.Outcome[AbstractFileSystem]) -> None:
            outcomes.append(outcome)
            made.set()

        self._workers.start(self._new_client, on_end)
        seconds, what = self._wait_for_client()
        if not made.wait(seconds):
            raise FetchTimeout(f"waited {seconds:g} s for {what}")
        return outcomes.pop().result()

    def _wait_for_client(self) -> tuple[float, str]:
        what = f"{self.recipe.cls.__name__} to find its credentials and connect"
        return max(self.timeout, _LEAST_SECONDS_TO_CONNECT), what

    def _new_client(self) -> AbstractFileSystem:
        if self.private_client:
            return self.recipe.build(skip_instance_cache=True, use_listings_cache=False)
        return self.recipe.build()

    def _client_after_fork(self) -> AbstractFileSystem:
        if not self.private_client:
            # Pickling also remakes any filesystem that this one wraps.
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                return pickle.loads(pickle.dumps(self.inner))
        return self._new_client()

    def _after_fork(self) -> None:
        _inherited.append(self.inner)
        self._lock = threading.RLock()
        self._forked = True
