"""Calling a subject that may never answer.

Time is counted in ticks that this thread has been woken for, not read from a clock. On a machine so busy
that the subject hardly runs, the ticks are slower too, and a slow answer is not taken for none.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from tensorproof import Severity
from tensorproof.checks import Mismatch
from tensorproof.waits import glance, patience

TICK = 0.01
_QUIET = 0.1  # Seconds without progress, after which a thread is taken to be waiting.
_END_SECONDS = 0.3
_LONGEST = 20.0  # For a wait that progress keeps renewing; well inside a case's own deadline.


def _nothing() -> None:
    return None


def wait_until(
    holds: Callable[[], object],
    seconds: float,
    *,
    progress: Callable[[], object] = _nothing,
    wake: threading.Event | None = None,
) -> bool:
    """Whether `holds()` came true. The `seconds` start again whenever `progress()` changes."""
    wake, seconds = wake or threading.Event(), patience(seconds)
    last, idle = progress(), 0
    for _ in range(round(max(seconds, _LONGEST) / TICK)):
        if holds():
            return True
        wake.wait(TICK)
        last, idle = (now, 0) if (now := progress()) != last else (last, idle + 1)
        if idle * TICK >= seconds:
            break
    return bool(holds())


class Call:
    """An action running on a thread of its own."""

    def __init__(self, action: Callable[[], Any]) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self._finished = threading.Event()
        # A daemon, because nothing can end a thread that is stuck in a lock.
        self.thread = threading.Thread(target=self._run, args=(action,), daemon=True)
        self.thread.start()

    def _run(self, action: Callable[[], Any]) -> None:
        try:
            self.value = action()
        except BaseException as error:
            self.error = error
        self._finished.set()

    @property
    def done(self) -> bool:
        return self._finished.is_set()

    def wait(self, seconds: float, progress: Callable[[], object] = _nothing) -> bool:
        return wait_until(self._finished.is_set, seconds, progress=progress, wake=self._finished)

    def expect_done(
        self, seconds: float, expected: str = "an answer", progress: Callable[[], object] = _nothing
    ) -> None:
        if not self.wait(seconds, progress):
            got = f"no answer in {patience(seconds):g} s"
            raise Mismatch(expected=expected, got=got, severity=Severity.CRITICAL)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Calls:
    """The threads of one case."""

    def __init__(self) -> None:
        self._calls: list[Call] = []

    def start(self, action: Callable[[], Any]) -> Call:
        self._calls.append(Call(action))
        return self._calls[-1]

    def settle(self, progress: Callable[[], object] = _nothing) -> None:
        """Return once every call has finished or stands still.

        Nothing shows from outside that a thread has joined another's fetch. This gives a faulty subject its
        chance to go wrong; a sound one must pass however soon it returns.
        """
        wait_until(self._all_done, glance(_QUIET), progress=lambda: (progress(), self._positions()))

    def end(self) -> None:
        """Call this once nothing is held up on purpose. A thread that the subject keeps is left behind."""
        for call in self._calls:
            if not call.wait(_END_SECONDS):
                break

    def _all_done(self) -> bool:
        return all(call.done for call in self._calls)

    def _positions(self) -> list[object]:
        frames = sys._current_frames()
        found = (frames.get(call.thread.ident or 0) for call in self._calls)
        return [frame and (frame.f_code, frame.f_lasti) for frame in found]
