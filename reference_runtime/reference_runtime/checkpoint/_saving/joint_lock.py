"""Locking the variables of several processes together, so that all the locks are held at one moment.

Each group locks its variables, and keeps the locks until all the others have reported theirs. They report
through the client, as the members of a collective do. None can wait for ever:

- Groups lock one after another, in an order on which all clients agree, so two saves cannot deadlock.
- A worker reads a client's messages in order, so an op of that client's which waited for a lock would block
  the reports. The client therefore pauses its other threads first, and lets the workers finish their ops.
- A worker unlocks when the client or another group fails, and after `MAX_LOCK_SECONDS` in any case.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import msgspec

from reference_runtime._core.cancellation import CancellationManager, on_cancel
from reference_runtime._core.errors import CancelledError, DeadlineExceededError
from reference_runtime._ops.definition import KernelDevice
from reference_runtime._resources.collectives import Contribution

MAX_LOCK_SECONDS = 30.0
"""Well within the minute for which another client's update waits for a worker's variable."""


class LockPosition(msgspec.Struct, frozen=True):
    """A group's position in the order of locking."""

    key: int
    number: int
    groups: int


def lock_positions(groups: int) -> list[LockPosition]:
    key = -(2**62) - secrets.randbits(62)  # Clear of the keys of users, and of parallel devices.
    return [LockPosition(key, number, groups) for number in range(groups)]


@contextmanager
def locked_together(
    position: LockPosition, device: KernelDevice, locks: AbstractContextManager[None]
) -> Iterator[None]:
    """The block starts, under `locks`, once there has been a moment at which every group held its own."""

    def barrier(instance: int, size: int, awaited: str) -> None:
        mine = Contribution(device.name, size, "a checkpoint", None)
        try:
            device.state.collectives.exchange((position.key, instance), mine, device.state.timeout)
        except DeadlineExceededError as error:
            raise DeadlineExceededError(f"{awaited} did not lock its variables in time: {error}") from None

    if position.number:
        barrier(position.number, 2, "an earlier process")
    with locks:
        if position.groups > 1:
            with _cancelled_after(MAX_LOCK_SECONDS):
                if position.number + 1 < position.groups:
                    barrier(position.number + 1, 2, "the next process")
                barrier(0, position.groups, "a later process")
        yield


@contextmanager
def _cancelled_after(seconds: float) -> Iterator[None]:
    """The deadline of a wait for the client is the client's own, which may be any length."""
    manager, late = CancellationManager(), threading.Event()

    def expire() -> None:
        late.set()
        manager.cancel()

    timer = threading.Timer(seconds, expire)
    try:
        timer.start()
        with on_cancel(manager.cancel), manager.scope():
            yield
    except CancelledError:
        if late.is_set():
            raise DeadlineExceededError(
                f"the other processes did not lock their variables within {seconds:g} s"
            ) from None
        raise
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join(seconds)
