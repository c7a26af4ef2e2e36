"""The ops that were posted to one worker, and that it has not confirmed.

A tensor that was lost with its session raises when it is read. An update has no such way, so one that may be
lost is raised once, by the first call that finds the link lost, syncs, or ends the session.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from reference_runtime._base.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    detached,
)
from reference_runtime._cluster.wire.connection import Link
from reference_runtime._cluster.wire.messages import Ping
from reference_runtime._cluster.wire.send_queue import Call
from reference_runtime._execution.cancellation import CancellationManager
from reference_runtime._execution.outstanding import Outstanding


class Pipeline:
    """It does not hold the context, and may outlive it."""

    def __init__(self, link: Link, task: str, outstanding: Outstanding) -> None:
        self._link = link
        self._notices = link.notices
        self._task = task
        self._outstanding = outstanding
        self._ping: Call | None = None
        self._silence: Error | None = None  # why `finish` gave up
        self._closed = False

    def begin_sync(self, began: float) -> Callable[[], list[Error]]:
        """Ask the worker to confirm the ops so far. The result waits, and gives the errors to raise."""
        link, notices, posted = self._link, self._notices, self._notices.posted
        worth_a_wait = (posted > notices.confirmed or link.outbox.releasing) and not link.overdue()
        ping = link.ask(Ping()) if link.lost is None and (notices.ops_in_doubt or worth_a_wait) else None

        def finish() -> list[Error]:
            cause = None
            try:
                if ping is not None:
                    # If an executor has just waited out the deadline, the caller is not made to wait again.
                    link.settle(ping, 0.0 if link.overdue(since=began) else math.inf)
            except (DeadlineExceededError, FailedPreconditionError) as error:
                cause = detached(error)
            if link.lost and (notices.updates_in_doubt if self._closed else notices.ops_in_doubt):
                cause = detached(link.lost)
            errors = notices.take_failures()
            if cause is not None:
                errors.append(notices.take_loss(cause) or cause)
                notices.reported = max(notices.reported, posted)
            return errors

        return finish

    def start_closing(self) -> None:
        self._link.start_closing()
        self.ask()

    def ask(self) -> None:
        """For `finish`. A worker that is known to be silent is waited for only if updates are in doubt."""
        link, notices, ping = self._link, self._notices, self._ping
        wanted = notices.updates_in_doubt or (notices.posted > notices.confirmed and not link.overdue())
        if wanted and not link.forked and (ping is None or ping.mark < notices.posted):
            self._ping = link.ask(Ping())

    def finish(self, deadline: float) -> None:
        """Let the worker finish. With no update among them, all its ops together get one `timeout`."""
        link, ping, self._ping = self._link, self._ping, None
        if ping is None or link.forked:
            return
        if self._notices.last_update <= self._notices.confirmed:
            deadline = min(deadline, ping.started + link.timeout)
        try:
            with CancellationManager().scope():  # the caller's must not cut updates off
                link.settle(ping, deadline)
        except DeadlineExceededError as error:
            self._silence = detached(error)

    def finish_updates(self) -> None:
        """For the end of the program, which leaves the session open."""
        try:
            if self._notices.updates_in_doubt:
                self.finish(math.inf)
        finally:
            self._link.stop_closing()
            self.report()

    def close(self) -> None:
        self._closed = True
        self._link.close(FailedPreconditionError(f"the session on {self._task} is over, with its tensors"))
        self._outstanding.defer(*self._notices.take_failures())

    def take_loss(self) -> Error | None:
        cause = self._silence or self._link.lost
        return None if cause is None or self._link.forked else self._notices.take_loss(cause)

    def report(self) -> None:
        """Leave its errors to whichever call comes next."""
        self._outstanding.defer(*self._notices.take_failures(), *filter(None, [self.take_loss()]))

    def abandon(self) -> None:
        """Its context is gone. The link ends once the updates have run. A finalizer may call it."""
        if self._notices.updates_in_doubt:
            self._link.end_when_confirmed(then=self.report)
        else:
            self._link.end(CancelledError("its context is gone"))
            self.report()
