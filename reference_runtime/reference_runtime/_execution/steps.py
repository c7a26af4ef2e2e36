"""Stopping a context's threads between their *steps*, so that a save or a restore falls inside none.

A step is a use of variables that their own locks do not make whole, or do not keep in the order of its
thread: a function call, an op on a parallel device, or an op that is sent to a worker. One that may wait for
another thread is no step, since that thread may be the one that is saving; its parts are, where they can be.
"""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import TypeVar

from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.dtypes import RESOURCE
from reference_runtime._core.errors import DeadlineExceededError
from reference_runtime._core.nodes import Body, Node
from reference_runtime._core.waiting import Monitor, stall_timeout

_R = TypeVar("_R")

_FIRST_TRY = 1.0

_gates = weakref.WeakSet["StepGate"]()


def is_step(*started: Node, replicas: int | None = None) -> bool:
    """On a parallel device, a collective among just its `replicas` waits for nobody else."""
    nodes, bodies = list(started), set[Body]()
    for each in nodes:
        for body in set(each.op.bodies) - bodies:
            bodies.add(body)
            nodes += body.nodes
    kernels = [each for each in nodes if each.op.body is None]
    if any(each.op.waits and each.attrs.get("group_size", 0) != replicas for each in kernels):
        return False
    return any(arg.type is RESOURCE for each in kernels for arg in each.inputs)


class StepGate:
    """A step takes no lock: it enters `_running` and then looks for a pause, which does the reverse."""

    def __init__(self, timeout: float) -> None:
        self._stall_timeout = stall_timeout(timeout)
        self._running: set[int] = set()
        self._reset()
        _gates.add(self)

    def _reset(self) -> None:
        self._monitor = Monitor()  # guards the two below
        self._pauser: int | None = None
        self._waiting: set[int] = set()
        self._running.intersection_update([get_ident()])

    def guarded(self, run: Callable[..., _R], *, at_once: bool = False) -> Callable[..., _R]:
        """`run` as a step. `at_once` is for a thread that does a part of another's step."""
        running = self._running

        def step(*inputs: object) -> _R:
            me = get_ident()
            if me in running:
                return run(*inputs)
            try:
                running.add(me)
                if self._pauser is not None and not at_once:
                    self._wait_out_the_pause(me)
                return run(*inputs)
            finally:
                running.discard(me)
                if self._pauser is not None:
                    self._monitor.notify()

        return step

    @property
    def in_step(self) -> bool:
        return get_ident() in self._running

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No other thread is in a step until the block ends."""
        me, deadline, wait = get_ident(), time.monotonic() + self._stall_timeout, _FIRST_TRY
        try:
            while not self._pause(me, wait):
                # A user's kernel or hook may be waiting for a step that was held back.
                self._resume(me)
                wait = min(2 * wait, deadline - time.monotonic())
                if wait <= 0:
                    raise DeadlineExceededError(
                        f"another thread's function, save or restore has taken {self._stall_timeout:g} s; "
                        "if it needs longer, raise the context's timeout"
                    )
            yield
        finally:
            self._resume(me)

    def _pause(self, me: int, timeout: float) -> bool:
        def awaited() -> str:
            return "the other threads to finish their uses of variables"

        with self._monitor.lock, suppress(DeadlineExceededError):
            self._monitor.wait_until(lambda: self._pauser is None, timeout, awaited)
            self._pauser = me
            self._monitor.wait_until(lambda: self._running <= {me}, timeout, awaited)
            return True
        return False

    def _resume(self, me: int) -> None:
        """Those who have waited are let in here, so that the next pause cannot overtake them."""
        with self._monitor.lock:
            if self._pauser == me:
                self._running |= self._waiting
                self._pauser = None
                self._monitor.notify()

    def _wait_out_the_pause(self, me: int) -> None:
        # Not cancellable, or a plain op's outcome would depend on its timing. A pause has several waits.
        with self._monitor.lock, CancellationManager().scope():
            if self._pauser not in (None, me):
                try:
                    self._waiting.add(me)
                    self._running.discard(me)
                    self._monitor.notify()
                    limit = stall_timeout(4 * self._stall_timeout)
                    self._monitor.wait_until(lambda: me in self._running, limit, lambda: "a save or restore")
                finally:
                    self._waiting.discard(me)


def _forget_other_threads() -> None:
    for gate in _gates:
        gate._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
