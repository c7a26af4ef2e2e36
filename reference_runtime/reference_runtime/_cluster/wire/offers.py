"""What the members of collectives in this process hold for the other members to read."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from reference_runtime._cluster.wire.messages import Array, CheckOffer, Done, Read, ReadValue, Value
from reference_runtime._core.errors import (
    AbortedError,
    CancelledError,
    DeadlineExceededError,
    Error,
    attributed,
    detached,
)
from reference_runtime._core.waiting import Monitor
from reference_runtime._resources.collectives import Contribution

_FAILURES_KEPT = 256


def to_ask(members: Iterable[Contribution]) -> str:
    return f"{', '.join(str(member.device) for member in members)} to ask for the result"


class Offer:
    def __init__(self, number: int, member: Contribution) -> None:
        self.number = number
        self._value = None if member.value is None else member.value.reshape(-1)
        self._device = member.device
        self.awaited: Contribution | None = None
        """The member that this one is reading from."""
        self._monitor = Monitor()  # guards the two below
        self._merged: Array | None = None
        self._failure: Error | None = None
        self._asked = Monitor()  # guards the set; apart, so that a new reader wakes none of the others
        self._readers: set[tuple[type, int]] = set()

    def publish(self, merged: Array) -> None:
        with self._monitor.lock:
            self._merged = merged
            self._monitor.notify()

    def fail(self, error: Error) -> None:
        with self._monitor.lock:
            self._failure = error
            self._monitor.notify()

    def note_reader(self, question: Read) -> None:
        with self._asked.lock:
            self._readers.add((type(question), question.reader))
            self._asked.notify()

    def read(self, question: Read) -> Array:
        if isinstance(question, ReadValue):
            assert self._value is not None
            return self._value[question.start : question.stop]
        with self._monitor.lock:
            self._monitor.wait_until(
                lambda: self._merged is not None or self._failure, question.timeout, self._delay
            )
            if self._merged is None:
                assert self._failure is not None
                raise detached(self._failure)
            return self._merged

    def await_readers(self, kind: type, members: list[Contribution], timeout: float) -> list[Contribution]:
        """Those that have not asked by then. The others may lack their answers, but hold the offer."""

        def missing() -> Iterator[Contribution]:
            for position, member in enumerate(members):
                if (kind, position) not in self._readers and not self._is_of(member):
                    yield member

        with self._asked.lock:
            with suppress(DeadlineExceededError):
                self._asked.wait_until(lambda: not any(missing()), timeout, lambda: to_ask(missing()))
            return list(missing())

    def position_in(self, members: list[Contribution]) -> int:
        return next(position for position, member in enumerate(members) if self._is_of(member))

    def close(self) -> None:
        self._monitor.close()
        self._asked.close()

    def _delay(self) -> str:
        awaited = self.awaited
        return f"{self._device}, which is waiting for {awaited.device}" if awaited else str(self._device)

    def _is_of(self, member: Contribution) -> bool:
        return member.offer == self.number and member.device == self._device


class Offers:
    def __init__(self) -> None:
        # A member that was held up may ask a later session of this task, and must find no offer there.
        self._numbers = itertools.count(1 + secrets.randbits(62))
        self._open: dict[int, Offer] = {}
        self._failures: dict[int, Error] = {}  # so that a member who asks late still hears the cause

    @contextmanager
    def of(self, member: Contribution) -> Iterator[Offer]:
        offer = Offer(next(self._numbers), member)
        try:
            self._open[offer.number] = offer
            yield offer
        except BaseException as error:
            cause = error if isinstance(error, Exception) else CancelledError("it was interrupted")
            self._failures[offer.number] = detached(attributed(cause, f"{member.device} gave up"))
            offer.fail(self._failures[offer.number])
            for number in list(self._failures)[:-_FAILURES_KEPT]:
                self._failures.pop(number, None)
            raise
        finally:
            self._open.pop(offer.number, None)

    def find(self, number: int) -> Offer:
        if (offer := self._open.get(number)) is None:
            unknown = AbortedError("a member has given up, or was replaced")
            raise detached(self._failures.get(number) or unknown)
        return offer

    def asked(self, question: Read) -> Offer:
        offer = self.find(question.offer)
        offer.note_reader(question)
        return offer

    def answer(self, question: Read | CheckOffer) -> Value | Done:
        """The member's own waits have deadlines, and its failure ends this one."""
        if isinstance(question, CheckOffer):
            self.find(question.offer)
            return Done()
        return Value(self.asked(question).read(question))

    def close(self) -> None:
        for offer in self._open.copy().values():
            offer.close()
