"""Collectives that are under way.

Every collective is one exchange: each member gives a host array, and gets everyone's. An instance is dropped
once it is complete, so its keys can be used again at once. A member that gives up withdraws its contribution,
so a failed collective spoils no later one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from reference_runtime._core import cancellation
from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.waiting import Monitor


@dataclass(frozen=True, eq=False)
class Contribution:
    device: DeviceName
    group_size: int
    description: str
    """What the member thinks that the collective is. All must agree."""
    value: NDArray[Any] | None


@dataclass
class _Instance:
    members: dict[Contribution, CancellationManager | None] = field(default_factory=dict)
    complete: bool = False


class Collectives:
    def __init__(self) -> None:
        self._monitor = Monitor()  # guards the instances
        self._instances: dict[tuple[int, int], _Instance] = {}

    def exchange(self, key: tuple[int, int], mine: Contribution, timeout: float) -> list[Contribution]:
        """Every member's contribution, ordered by device name. `key` is the group and the instance."""
        with self._monitor.lock:
            instance = self._instances.setdefault(key, _Instance())
            members = instance.members

            def awaited() -> str:
                present = ", ".join(str(each.device) for each in members) or "none"
                return f"{mine.group_size} members of group {key[0]}, instance {key[1]}; there came {present}"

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
