"""What all the devices of one context share, from its opening to its closing."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from reference_runtime._core.errors import FailedPreconditionError, detached
from reference_runtime._core.names import DeviceName
from reference_runtime._core.tensor import Device
from reference_runtime._dispatch.library import Library
from reference_runtime._dispatch.placement import Placer
from reference_runtime._execution.deferred import combined
from reference_runtime._execution.executors import Executors
from reference_runtime._execution.plan import Plan
from reference_runtime._execution.progress import on_thread
from reference_runtime._execution.steps import StepGate
from reference_runtime._resources.collectives import Collectives
from reference_runtime._resources.rendezvous import Rendezvous


class ContextState:
    """Whatever could make a plan wrong (closing, a change of devices, a removed function) drops them all."""

    def __init__(self, placer: Placer, executors: Executors, timeout: float) -> None:
        self.placer = placer
        self.executors = executors
        self.thread = executors.thread
        self.outstanding = executors.outstanding
        self.timeout = timeout
        self.library = Library(on_removal=self.forget_plans)
        self.rendezvous = Rendezvous()
        self.collectives = Collectives()
        self.checkpoint_places: Sequence[str] | None = None  # all that a worker may use; None is anywhere
        self.steps = StepGate(timeout)
        self.plans: dict[Hashable, Plan] = {}  # replaced to drop them, so that a late one is dropped too
        self.closed = False
        self._finishing = False  # whether `close` is waiting for queued ops, whose hooks may start more
        self._lock = threading.Lock()  # the devices do not change after `closed` is set

    def change_devices(
        self, add: Sequence[Device] = (), remove: Sequence[Device] = (), task: DeviceName | None = None
    ) -> None:
        """In one step. A removed device is closed, and ops refuse its tensors even if its name is reused.

        `task` is a new name for this process.
        """
        with self._lock:
            if self.closed:
                raise FailedPreconditionError("the context is closed")
            self.placer.change(add, remove, task)
        self.forget_plans()
        for device in remove:
            device.close()

    def forget_plans(self) -> None:
        self.plans = {}

    def check_open(self) -> None:
        if self.closed and not (self._finishing and on_thread.progress):
            raise FailedPreconditionError("the context is closed")

    def sync(self) -> None:
        self.check_open()
        if error := self.outstanding.sync([device.sync for device in self.placer.named.values()]):
            raise detached(error)

    def close(self, *, finish_effects: bool = True) -> None:
        """Each step is taken even if another is interrupted, and is harmless to take again."""
        with self._lock:
            self._finishing = self.closed = True
        with self.outstanding.ending_pipelines(), ExitStack() as rest:
            for device in self.placer.named.values():  # closed in reverse: each before those that it uses
                rest.callback(device.close)
            rest.callback(self._refuse_ops)
            self.forget_plans()
            self.outstanding.end_queues(self._cancel_waits, finish_effects=finish_effects)
        if error := combined(self.outstanding.unraised.take()):
            raise detached(error)

    def _cancel_waits(self) -> None:
        self.rendezvous.close()
        self.collectives.close()

    def _refuse_ops(self) -> None:
        self._finishing = False
        self.forget_plans()
