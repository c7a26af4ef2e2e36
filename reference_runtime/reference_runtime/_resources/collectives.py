"""Where the members of a collective meet.

Every collective is one exchange: each member brings a host array, and leaves with everyone's. A meeting is
forgotten once it is complete, so its keys can be used again at once. A member that gives up takes its share
back, so a failed collective spoils no later one.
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
class Share:
    device: DeviceName
    group_size: int
    terms: str
    """What the member thinks that the collective is. All must agree."""
    value: NDArray[Any] | None


@dataclass
class _Meeting:
    members: dict[Share, CancellationManager | None] = field(default_factory=dict)
    over: bool = False


class Collectives:
    def __init__(self) -> None:
        self._monitor = Monitor()  # guards the meetings
        self._meetings: dict[tuple[int, int], _Meeting] = {}

    def exchange(self, key: tuple[int, int], share: Share, timeout: float) -> list[Share]:
        """Every member's share, in the order of their devices' names. `key` is the group and the instance."""
        with self._monitor.lock:
            meeting = self._meetings.setdefault(key, _Meeting())
            shares = meeting.members

            def awaited() -> str:
                present = ", ".join(str(each.device) for each in shares) or "none"
                return (
                    f"{share.group_size} members of group {key[0]}, instance {key[1]}; there came {present}"
                )

            try:
                shares[share] = cancellation.current.manager
                # The caller of a cancelled member may have raised before that member's thread wakes.
                for each, manager in list(shares.items()):
                    if manager is not None and manager.cancelled:
                        del shares[each]
                # Members that disagree on the size would never agree that everyone has come.
                disagree = any(each.group_size != share.group_size for each in shares)
                if share in shares and (len(shares) == share.group_size or disagree):
                    del self._meetings[key]
                    meeting.over = True
                    self._monitor.notify()
                self._monitor.wait_until(lambda: meeting.over and share in shares, timeout, awaited)
            finally:
                if not meeting.over:
                    shares.pop(share, None)
                    if not shares and self._meetings.get(key) is meeting:
                        del self._meetings[key]
        for other in shares:
            if (other.group_size, other.terms) != (share.group_size, share.terms):
                raise InvalidArgumentError(f"the members disagree: {_view(share)}, but {_view(other)}")
        return sorted(shares, key=lambda each: _fields(each.device))

    def close(self) -> None:
        self._monitor.close()


def _view(share: Share) -> str:
    return f"{share.device} has {share.terms} among {share.group_size}"


def _fields(name: DeviceName) -> tuple[Any, ...]:
    return name.job, name.replica, name.task, name.type, name.index
