"""Collectives whose members are in several processes.

The client tells the members of each other, and sees no value. They then read from each other directly:

1. The result is cut into a slice for each member. That member reads this slice of every value, and merges
   them in the members' order. So each element is worked out once, just as it would be within one process.
2. Every member reads each merged slice.

A member of n thus sends 2(n - 1)/n times the tensor, and receives as much. A read waits for as long as the
other side is not silent, and a member that fails tells those who read from it why.
"""

from __future__ import annotations

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import (
    MAX_TIMEOUT,
    Array,
    CheckOffer,
    Done,
    Member,
    Read,
    ReadMerged,
    ReadValue,
    Value,
)
from reference_runtime._cluster.wire.offers import Offer, Offers, to_ask
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import DeadlineExceededError, Error, UnavailableError
from reference_runtime._core.names import full_name
from reference_runtime._resources.collectives import Collectives, Contribution, Group, Merge

MIN_SLICE = 64 << 10
"""Bytes. A smaller tensor has fewer slices than members, since messages then cost more than their bytes."""

_CHECK_AFTER = 0.1  # seconds
_TIME_TO_EXPLAIN = 0.25  # seconds past the deadline, for a member that merges to say whom it is waiting for
_MERGED_AT_ONCE = 256 << 10  # so that the intermediate results stay in the processor's cache


def as_member(contribution: Contribution) -> Member:
    return Member(str(contribution.device), contribution.offer, contribution.gives)


def as_contribution(member: Member, group_size: int, description: str) -> Contribution:
    device = full_name(member.device)
    return Contribution(device, group_size, description, None, member.gives, remote=True, offer=member.offer)


class ClusterCollectives(Collectives, ABC):
    def __init__(self) -> None:
        self.offers = Offers()

    @abstractmethod
    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]: ...

    @abstractmethod
    def connection_to(self, task: str, deadline: float) -> Connection | None: ...

    @contextmanager
    def joined(
        self, key: tuple[int, int], mine: Contribution, timeout: float, deadline: float
    ) -> Iterator[Group]:
        with self.offers.of(mine) as offer, ExitStack() as reads:
            members = self.exchange(key, replace(mine, offer=offer.number), timeout)
            if any(member.remote for member in members):
                yield _SpreadGroup(members, self, offer, reads, timeout, deadline)
            else:
                yield Group(members)

    def close(self) -> None:
        self.offers.close()


@dataclass
class _SpreadGroup(Group):
    """As one member sees it. `reads` abandons those that are unanswered at the end."""

    members: list[Contribution]
    collectives: ClusterCollectives
    offer: Offer
    reads: ExitStack
    timeout: float
    deadline: float

    def __post_init__(self) -> None:
        self._position = self.offer.position_in(self.members)
        self._task = self.members[self._position].device.address_space

    def values(self, shape: Shape) -> list[Array]:
        values = [value.reshape(shape) for value in self._read_values(slice(0, math.prod(shape)))]
        self._await_readers(ReadValue)
        return values

    def merged(self, merge: Merge, dtype: DType, shape: Shape) -> Array:
        result = np.empty(math.prod(shape), dtype)
        count = max(1, min(len(self.members), result.nbytes // MIN_SLICE))
        bounds = [result.size * number // count for number in range(count + 1)]
        slices = {position: slice(*ends) for position, ends in enumerate(itertools.pairwise(bounds))}
        own = slices.pop(self._position, None)
        # Asked for first, since a member stays until all have asked, and must not wait for their slow reads.
        coming = []
        for position, where in slices.items():
            owner, target = self.members[position], result[where]
            question = ReadMerged(owner.offer, self._position, max(0.001, self._left(MAX_TIMEOUT)))
            coming.append((target, self._ask(owner, question, target)))
        if own is not None:
            self.offer.publish(_merge_into(result[own], merge, self._read_values(own)))
        for target, answer in coming:
            if (array := answer()) is not target:
                target[:] = array
        if own is not None:
            self._await_readers(ReadMerged)
        return result.reshape(shape)

    def _read_values(self, where: slice) -> list[Array]:
        answers = [
            self._ask(member, ReadValue(member.offer, self._position, where.start, where.stop))
            for member in self.members
            if member.gives
        ]
        return [answer() for answer in answers]

    def _ask(self, member: Contribution, question: Read, into: Array | None = None) -> Callable[[], Array]:
        """The result waits for the answer."""
        if member.device.address_space == self._task:
            offer = self.collectives.offers.asked(question)
            return lambda: offer.read(question)
        with self._awaiting(member):
            connection = self._connection_to(member)
        call = connection.ask(question, waits=True, into=into)
        self.reads.callback(connection.abandon, call)
        deadline = self.deadline + (_TIME_TO_EXPLAIN if isinstance(question, ReadMerged) else 0)

        def answer() -> Array:
            with self._awaiting(member):
                return connection.wait(call, Value, deadline).array

        return answer

    @contextmanager
    def _awaiting(self, member: Contribution) -> Iterator[None]:
        self.offer.awaited = member
        yield
        self.offer.awaited = None

    def _await_readers(self, kind: type) -> None:
        """A member may be held up behind a kernel of any length, so only its failure or silence counts."""
        while missing := self.offer.await_readers(kind, self.members, self._left(_CHECK_AFTER)):
            if time.monotonic() >= self.deadline:
                raise DeadlineExceededError(f"waited {self.timeout:g} s for {to_ask(missing)}")
            for member in missing:
                try:
                    self._check(member)
                except Error:
                    if member in self.offer.await_readers(kind, self.members, 0):  # or it has finished
                        raise

    def _check(self, member: Contribution) -> None:
        if member.device.address_space == self._task:
            self.collectives.offers.find(member.offer)
        else:
            connection = self._connection_to(member)
            connection.wait(connection.ask(CheckOffer(member.offer), waits=True), Done, self.deadline)

    def _connection_to(self, member: Contribution) -> Connection:
        task = str(member.device.address_space)
        if (connection := self.collectives.connection_to(task, self.deadline)) is None:
            raise UnavailableError(f"{task} has left the cluster")
        return connection

    def _left(self, most: float) -> float:
        return max(0.0, min(most, self.deadline - time.monotonic()))


def _merge_into(target: Array, merge: Merge, parts: list[Array]) -> Array:
    step = _MERGED_AT_ONCE // target.itemsize
    for start in range(0, target.size, step):
        target[start : start + step] = merge([part[start : start + step] for part in parts])
    return target
