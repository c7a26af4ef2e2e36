"""When a wait for the other side of a connection runs out.

It runs out once that side has been silent for `timeout`. A side that is working sends heartbeats. While this
side is closing, only those count that tell of a finished op. All times are on the monotonic clock.
"""

from __future__ import annotations

import math

from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._core.errors import DeadlineExceededError, Error


class Deadlines:
    def __init__(self, channel: Channel, peer: str, timeout: float) -> None:
        self._channel = channel
        self._peer = peer
        self.timeout = timeout
        self.handling = False  # whether this side is handling what it has read, and so is not reading
        self.reading_since = self.closing_since = self.peer_advanced = self._expired = 0.0
        self._unanswered_since = math.inf

    def for_wait(self, started: float, now: float) -> float:
        if self.closing_since:
            return max(started, self.closing_since, self.peer_advanced) + self.timeout
        # While this side is too busy to read, the other is not the silent one.
        reading_since = now if self.handling else self.reading_since
        return max(started, self._channel.progressed, reading_since) + self.timeout

    def expire(self, started: float, now: float, deadline: float = math.inf) -> Error:
        """Note that a wait has run out, and give its error. `deadline` is the caller's own."""
        earlier = self._unanswered_since if self.overdue() else math.inf
        self._unanswered_since = min(earlier, max(started, self._channel.progressed))
        self._expired = now
        if self.closing_since:
            seconds = now - max(started, self.closing_since, self.peer_advanced)
            return DeadlineExceededError(f"{self._peer} has finished no op for {seconds:.3g} s")
        since = self._channel.progressed if deadline < started else started
        return DeadlineExceededError(f"{self._peer} has not answered for {now - since:.3g} s")

    def overdue(self, since: float = 0.0) -> bool:
        """Whether a wait has run out after that time, with nothing heard since."""
        return self._expired > max(since, self._channel.progressed)

    def silent(self) -> bool:
        """Whether it has been so for a whole `timeout`, and not only for some caller's shorter deadline."""
        return self.overdue() and self._expired >= self._unanswered_since + self.timeout
