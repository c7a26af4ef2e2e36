"""How many bytes may be in flight, so that fetches do not starve one another past their deadline."""

from __future__ import annotations

import time
from collections.abc import Callable

from blockfs._base.options import MIB

_FIRST_ALLOWANCE = 8 * MIB
_LEAST_ALLOWANCE = MIB
_GROWTH = 16  # A few bytes can come in a burst, and say little about many.


class Bandwidth:
    """Allows what the link has been seen to carry in a quarter of the timeout. The caller holds a lock.

    It holds back only fetches that no reader needs yet.
    """

    def __init__(self, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.allowance = _FIRST_ALLOWANCE
        self._aim = timeout / 4
        self._clock = clock
        self._delivered = 0

    def mark(self) -> tuple[float, int]:
        """To be taken as a fetch begins."""
        return self._clock(), self._delivered

    def arrived(self, mark: tuple[float, int], length: int) -> None:
        self._delivered += length
        took, carried = self._clock() - mark[0], self._delivered - mark[1]
        estimate = int(carried * self._aim / max(took, self._aim / _GROWTH))
        # A quick fetch may have left the link idle, and so is no reason to allow less.
        self.allowance = max(estimate, self.allowance if took <= self._aim else _LEAST_ALLOWANCE)

    def timed_out(self) -> None:
        self.allowance = _LEAST_ALLOWANCE
