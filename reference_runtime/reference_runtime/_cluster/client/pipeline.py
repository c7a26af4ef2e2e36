"""The ops that were posted to one worker, and that it has not confirmed.

A tensor that was lost with its session raises when it is read. An update has no such way, so one that may be
lost is raised once, by the first call that finds the connection lost, syncs, or ends the session.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Ping
from reference_runtime._cluster.wire.send_queue import Call
from reference_runtime._core.cancellation import CancellationManager
from reference_runtime._core.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    detached,
)
from reference_runtime._execution.outstanding import Outstanding


class Pipeline:
    """It does not hold the context, and may outlive it."""

    def __init__(self, connection: Connection, task: str, outstanding: Outstanding) -> None:
        self._connection = connection
        self._notices = connection.notices
        self._deadlines = connection.deadlines
        self._task = task
        self._outstanding = outstanding
        self._ping: Call | None = None
        self._timed_out: Error | None = None  # why `finish` gave up
        self._closed = False

    def begin_sync(self, began: float) -> Callable[[], list[Error]]:
        """Ask the worker to confirm the ops so far. The result waits, and gives the errors to raise."""
        connection, notices, posted = self._connection, self._notices, self._notices.posted
        unconfirmed = posted > notices.confirmed or connection.queue.releasing
        wanted = notices.ops_in_doubt or (unconfirmed and not self._deadlines.overdue())
        ping = connection.ask(Ping()) if wanted and connection.lost is None else None

        def finish() -> list[Error]:
            cause = None
            try:
                if ping is not None:
                    # If an executor has just waited out the deadline, the caller is not made to wait again.
                    connection.wait_until_done(
                        ping, 0.0 if self._deadlines.overdue(since=began) else math.inf
                    )
            except (DeadlineExceededError, FailedPreconditionError) as error:
                cause = detached(error)
            if connection.lost and (notices.updates_in_doubt if self._closed else notices.ops_in_doubt):
                cause = detached(connection.lost)
            errors = notices.take_failures()
            if cause is not None:
                errors.append(notices.take_loss(cause) or cause)
                notices.reported = max(notices.reported, posted)
            return errors

        return finish

    def start_closing(self) -> None:
        self._deadlines.closing_since = self._deadlines.closing_since or time.monotonic()
        self.ask()

    def ask(self) -> None:
        """For `finish`. A worker that is known to be silent is waited for only if updates are in doubt."""
        notices, ping = self._notices, self._ping
        unconfirmed = notices.posted > notices.confirmed
        wanted = notices.updates_in_doubt or (unconfirmed and not self._deadlines.overdue())
        if wanted and not self._connection.channel.forked and (ping is None or ping.posted < notices.posted):
            self._ping = self._connection.ask(Ping())

    def finish(self, deadline: float) -> None:
        """Let the worker finish. With no update among them, all its ops together get one `timeout`."""
        connection, ping, self._ping = self._connection, self._ping, None
        if ping is None or connection.channel.forked:
            return
        if self._notices.last_update <= self._notices.confirmed:
            deadline = min(deadline, ping.started + self._deadlines.timeout)
        try:
            with CancellationManager().scope():  # the caller's must not cut updates off
                connection.wait_until_done(ping, deadline)
        except DeadlineExceededError as error:
            self._timed_out = detached(error)

    def finish_updates(self) -> None:
        """For the end of the program, which leaves the session open."""
        try:
            if self._notices.updates_in_doubt:
                self.finish(math.inf)
        finally:
            self._deadlines.closing_since = 0.0
            self.report()

    def close(self) -> None:
        self._closed = True
        reason = FailedPreconditionError(f"the session on {self._task} is over, with its tensors")
        self._connection.close(reason)
        self._outstanding.defer(*self._notices.take_failures())

    def take_loss(self) -> Error | None:
        cause = self._timed_out or self._connection.lost
        return self._notices.take_loss(cause) if cause and not self._connection.channel.forked else None

    def report(self) -> None:
        """Leave its errors to whichever call comes next."""
        self._outstanding.defer(*self._notices.take_failures(), *filter(None, [self.take_loss()]))

    def abandon(self) -> None:
        """Its context is gone. The connection ends once the updates have run. A finalizer may call it."""
        if self._notices.updates_in_doubt:
            self._connection.end_when_confirmed(then=self.report)
        else:
            self._connection.end(CancelledError("its context is gone"))
            self.report()
