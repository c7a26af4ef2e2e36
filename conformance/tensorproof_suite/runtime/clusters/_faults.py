"""Making worker 1 fail at a chosen moment of a client's call.

Nothing here depends on timing. A relay tells when a request has gone to the worker, a Recv that nothing is
sent to keeps an op from ending, and a transfer is held still after its first megabyte.
"""

from collections.abc import Sequence
from typing import Any

from tensorproof import Code
from tensorproof.checks import Caught, Mismatch
from tensorproof_suite.runtime._support import threads
from tensorproof_suite.runtime._support.cases import each
from tensorproof_suite.runtime._support.data import matrix
from tensorproof_suite.runtime._support.optional.cluster import W1, Cluster
from tensorproof_suite.runtime._support.optional.executors import Channel
from tensorproof_suite.runtime._support.optional.relay import FROM_WORKER, TO_WORKER, Direction
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime._support.threads import Background
from tensorproof_suite.runtime.clusters._remote import Action, Attempt, barrier, bulk, computed, fails

FAULTY_WORKER = 1
each_moment = each("moment", ["idle", "mid_op", "mid_upload", "mid_download"])

_HEAD_START = 512 << 10
_POLL_SECONDS = 0.05


def codes_of(fault: str, moment: str = "idle") -> Sequence[Code]:
    if fault == "frozen":
        return [Code.DEADLINE_EXCEEDED]
    if fault == "stopped" and moment != "idle":
        # A worker that is asked to end may first tell its clients that their work is off.
        return [Code.UNAVAILABLE, Code.CANCELLED, Code.ABORTED]
    return [Code.UNAVAILABLE]


def join_for(cluster: Cluster, fault: str, **options: Any) -> Runtime:
    """Only a frozen worker takes a deadline: one that has ended must be noticed without."""
    return cluster.join(timeout=cluster.deadline if fault == "frozen" else None, **options)


def apply_fault(cluster: Cluster, fault: str) -> None:
    {"killed": cluster.kill, "stopped": cluster.stop, "frozen": cluster.freeze}[fault](FAULTY_WORKER)


class WorkerFault:
    """Its `runtime` is the client whose call the fault interrupts."""

    def __init__(self, cluster: Cluster, fault: str, moment: str, *, isolated: bool = False) -> None:
        self._cluster = cluster
        self._fault = fault
        self._moment = moment
        if moment != "idle":
            self._relay = cluster.relay(FAULTY_WORKER)
        self.runtime = join_for(cluster, fault, isolate_session_state=isolated)

    def cause(self) -> Caught:
        """All earlier work is finished first. The call must fail as the fault demands; that is cleared."""
        runtime, codes = self.runtime, codes_of(self._fault, self._moment)
        if self._moment == "idle":
            x = computed(runtime, matrix(), W1)
            barrier(runtime)
            apply_fault(self._cluster, self._fault)
            return fails(runtime, codes, lambda: runtime.run("Neg", [x], device=W1))
        attempt, call = self._begin()
        apply_fault(self._cluster, self._fault)
        return attempt.expect_failure(codes, call.result)

    def _begin(self) -> tuple[Attempt, Background]:
        runtime = self.runtime
        if self._moment == "mid_op":
            channel = Channel.between(runtime, W1, W1, "never")
            barrier(runtime)
            attempt, call = self._start(channel.recv, TO_WORKER, 1)
            call.expect_waiting()
            return attempt, call
        if self._moment == "mid_upload":
            return self._hold(lambda: runtime.run("Neg", [runtime.upload(bulk(), W1)], device=W1), TO_WORKER)
        x = computed(runtime, bulk(), W1)

        def download() -> None:
            runtime.download(x)

        return self._hold(download, FROM_WORKER)

    def _hold(self, transfer: Action, way: Direction) -> tuple[Attempt, Background]:
        barrier(self.runtime)
        self._relay.hold(way, after=2 * _HEAD_START)
        return self._start(transfer, way, _HEAD_START)

    def _start(self, action: Action, way: Direction, size: int) -> tuple[Attempt, Background]:
        """Returns when that many of the action's bytes have been carried."""
        attempt, before = Attempt(self.runtime, action), self._relay.carried(way)
        call = Background(self.runtime, "the call that the fault interrupts", attempt.perform)
        for _ in range(round(threads.PATIENCE_SECONDS / _POLL_SECONDS)):
            if self._relay.await_total(way, before + size, _POLL_SECONDS):
                return attempt, call
            if attempt.ended:
                call.result()
                break
        got = f"{self._relay.carried(way) - before:,}"
        raise Mismatch(expected=f"the call to move {size:,} byte(s) through the task's address", got=got)
