"""Collectives that are under way.

A collective starts with one exchange: each member makes a contribution, and gets everyone's. An instance is
dropped once it is complete, so its keys can be used again at once. A member that gives up withdraws its
contribution, so a failed collective spoils no later one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from reference_runtime._core import cancellation
from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.waiting import Monitor

Merge: TypeAlias = Callable[[Sequence[NDArray[Any]]], NDArray[Any]]
"""Makes one array of several, element by element."""


@dataclass(frozen=True, eq=False)
class Contribution:
    device: DeviceName
    group_size: int
    description: str
    """What the member thinks that the collective is. All must agree."""
    value: NDArray[Any] | None
    gives: bool = False
    """Whether it has a value, which may be in another process."""
    remote: bool = False
    offer: int = 0
    """The number by which the others ask its process for that value."""


class Group:
    """The members of one collective, in order, when all are in this process."""

    def __init__(self, members: list[Contribution]) -> None:
        self.members = members

    def values(self, shape: Shape) -> list[NDArray[Any]]:
        return [member.value for member in self.members if member.value is not None]

    def merged(self, merge: Merge, dtype: DType, shape: Shape) -> NDArray[Any]:
        """The same bits for every member."""
        return merge(self.values(shape))


@dataclass
class _Instance:
    members: dict[Contribution, CancellationManager | None] = field(default_factory=dict)
    complete: bool = False


class Collectives:
    def __init__(self) -> None:
        self._monitor = Monitor()  # guards the instances
        self._instances: dict[tuple[int, int], _Instance] = {}
        self.suspects: Callable[[], Iterable[str]] = tuple
        """The tasks that may be keeping a member from coming."""

    @contextmanager
    def joined(
        self, key: tuple[int, int], mine: Contribution, timeout: float, deadline: float
    ) -> Iterator[Group]:
        """`timeout` is for each wait, and `deadline`, on the monotonic clock, for them all."""
        yield Group(self.exchange(key, mine, timeout))

    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]:
        """Every member's contribution, ordered by device name. `key` is the group and the instance."""
        with self._monitor.lock:
            instance = self._instances.setdefault(key, _Instance())
            members = instance.members

            def awaited() -> str:
                present = ", ".join(str(each.device) for each in members) or "none"
                tasks = {str(each.device.address_space) for each in members}
                absent = ", ".join(task for task in self.suspects() if task not in tasks)
                return (
                    f"{mine.group_size} members of group {key[0]}, instance {key[1]}; there came {present}"
                    + (f", and nothing from {absent}" if absent else "")
                )

            try:
                members[mine] = cancellation.current.manager
                # The caller of a cancelled member may have raised before that member's thread wakes.
                for each, manager in list(members.items()):
                    if manager is not None and manager.cancelled:
                        del members[each]
                # Members that disagree on the size would never agree that everyone has come.
                disagree = any(each.group_size != mine.group_size for each in members)
                if mine in members and (len(members) == mine.group_size or disagree):
                    del self._instances[key]
                    instance.complete = True
                    self._monitor.notify()
                self._monitor.wait_until(lambda: instance.complete and mine in members, timeout, awaited)
            finally:
                if not instance.complete:
                    members.pop(mine, None)
                    if not members and self._instances.get(key) is instance:
                        del self._instances[key]
        for other in members:
            if (other.group_size, other.description) != (mine.group_size, mine.description):
                raise InvalidArgumentError(f"the members disagree: {_view(mine)}, but {_view(other)}")
        return sorted(members, key=lambda each: _fields(each.device))

    def close(self) -> None:
        self._monitor.close()


def _view(member: Contribution) -> str:
    return f"{member.device} has {member.description} among {member.group_size}"


def _fields(name: DeviceName) -> tuple[Any, ...]:
    return name.job, name.replica, name.task, name.type, name.index
