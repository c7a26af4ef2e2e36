"""What is known of the notices that a connection has posted. They are counted in order, releases aside."""

from __future__ import annotations

import threading

from reference_runtime._cluster.wire.messages import Failure
from reference_runtime._core.errors import Error, detached


class Confirmations:
    def __init__(self) -> None:
        self.posted = 0
        self.confirmed = 0
        """Those up to here have been handled."""
        self.reported = 0
        """A call has said that those up to here may not be."""
        self.last_update = 0
        self.failures: dict[int, Failure] = {}
        """Those that came as notices, and have not been raised since, by serial number."""
        self._lock = threading.RLock()  # a loss is taken once

    @property
    def ops_in_doubt(self) -> bool:
        """Whether any may not have run, and no call has said so."""
        return self.posted > max(self.confirmed, self.reported)

    @property
    def updates_in_doubt(self) -> bool:
        return self.last_update > max(self.confirmed, self.reported)

    def take_loss(self, cause: Error) -> Error | None:
        """The error for the updates in doubt, which the caller must raise."""
        with self._lock:
            if not self.updates_in_doubt:
                return None
            self.reported = self.posted
        return detached(cause, "; updates that were sent to it may not have run")

    def take_failures(self) -> list[Error]:
        taken = [self.failures.pop(serial, None) for serial in self.failures.copy()]
        return [failure.error() for failure in taken if failure]
