"""Child processes of a case. Each answers over a pipe, within a deadline, and is killed in the end."""

import gc
import os
import signal
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tensorproof import Severity, Unsupported
from tensorproof.checks import Action, Mismatch, note_call, note_circumstance, show_error
from tensorproof.waits import patience
from tensorproof_suite._waiting import TICK

_LONGEST_LIFE = 60  # Seconds, for a forked child.


class ChildError(Exception):
    """The action raised in the child."""


class NoAnswer(Exception):
    """The deadline passed, or the child ended: then it has a `status`."""


class Child:
    def __init__(self, start: Callable[[Connection], int]) -> None:
        """`start` gets the child's end of the pipe, and returns its process ID."""
        self._pipe, theirs = Pipe()
        with theirs:
            self._pid = start(theirs)
        self.status: int | None = None

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `answer` reports it
            self._pipe.send(message)

    def answer(self, seconds: float) -> Any:
        """What the child sends next. An exception is raised."""
        if not any(self._pipe.poll(TICK) for _ in range(round(seconds / TICK))):
            raise NoAnswer
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise NoAnswer from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """Kill it. Only once, since its ID may then go to another process."""
        if not self._pipe.closed:
            with self._pipe, suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def in_child(action: Callable[[], bytes], seconds: float) -> bytes:
    """The result of an action in a forked child, which never returns into the case."""
    if not hasattr(os, "fork"):
        raise Unsupported("this platform has no fork")
    note_call("os.fork()  # then, in the child, a read", Action("read", "a read"))
    note_circumstance("in a forked child")
    with closing(Child(partial(_fork, action))) as child:
        try:
            return bytes(child.answer(patience(seconds)))
        except NoAnswer:
            got = f"no answer in {patience(seconds):g} s" if child.status is None else "the child died"
            raise Mismatch(
                expected="a result or an error in the child", got=got, severity=Severity.CRITICAL
            ) from None


def _fork(action: Callable[[], bytes], pipe: Connection) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of forking with threads, which is the topic.
        if pid := os.fork():
            return pid
        try:
            # Should the parent be killed first, the kernel ends the child.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_LONGEST_LIFE)
            gc.disable()  # What earlier cases left to the collector is not this case's topic.
            pipe.send(memoryview(action()).tobytes())
        except Exception as error:
            pipe.send(ChildError(show_error(error)))
        finally:
            os._exit(0)
