"""Holding the locks of variables in several processes at one instant.

Each holder locks its variables, and keeps them until it has heard that all the others have locked theirs.
They tell each other through the client, as the members of a collective do. None can wait for ever:

- Holders lock in turn, in an order on which all clients agree, so two saves cannot each wait for the other.
- A worker reads a client's messages in order, so an op of that client's which met a lock would keep the news
  from it. The client therefore pauses its other threads first, and lets the workers finish what they have.
- A worker lets go when the client or another holder fails, and after `LONGEST_HOLD` whatever they do.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import msgspec

from reference_runtime._core.cancellation import CancellationManager, on_cancel
from reference_runtime._core.errors import CancelledError, DeadlineExceededError
from reference_runtime._core.tensor import Device
from reference_runtime._resources.collectives import Contribution

LONGEST_HOLD = 30.0
"""Well within the minute for which another client's update waits for a worker's variable."""


class Turn(msgspec.Struct, frozen=True):
    """A holder's place in the order of locking."""

    key: int
    number: int
    holders: int


def turns(holders: int) -> list[Turn]:
    key = -(2**62) - secrets.randbits(62)  # Clear of the keys of users, and of parallel devices.
    return [Turn(key, number, holders) for number in range(holders)]


@contextmanager
def all_holding(turn: Turn, device: Device, locks: AbstractContextManager[None]) -> Iterator[None]:
    """The block starts, under `locks`, once there has been an instant at which every holder had its own."""

    def meet(instance: int, size: int, awaited: str) -> None:
        dispatcher, share = device.dispatcher, Contribution(device.name, size, "a checkpoint", None)
        try:
            dispatcher.state.collectives.exchange((turn.key, instance), share, dispatcher.state.timeout)
        except DeadlineExceededError as error:
            raise DeadlineExceededError(f"{awaited} did not lock its variables in time: {error}") from None

    if turn.number:
        meet(turn.number, 2, "an earlier holder")
    with locks:
        if turn.holders > 1:
            with _cancelled_after(LONGEST_HOLD):
                if turn.number + 1 < turn.holders:
                    meet(turn.number + 1, 2, "the next holder")
                meet(0, turn.holders, "a later holder")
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
                f"the other holders did not lock their variables within {seconds:g} s"
            ) from None
        raise
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join(seconds)
