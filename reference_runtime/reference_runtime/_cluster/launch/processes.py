"""Signalling, watching and ending a child process: the fork server, or one of its workers."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, TypeAlias

import multiprocess

TIMEOUT = 60.0
POLL_INTERVAL = 0.5

_PR_SET_PDEATHSIG = 1

Action = Literal["kill", "stop", "freeze", "thaw", "poll"]


class Subprocess(subprocess.Popen[bytes]):
    def join(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)


Child: TypeAlias = Subprocess | multiprocess.Process


def end(child: Child, grace: float = 0.0) -> None:
    """Kill it, unless it ends within `grace` seconds, and collect its exit status."""
    child.join(grace)
    child.kill()
    child.join(TIMEOUT)


def apply(child: Child, action: Action) -> bool:
    """Whether the child is left running. It returns once the action has taken effect."""
    match action:
        case "kill":
            end(child)
        case "stop":
            os.kill(child.pid, signal.SIGTERM)
            os.kill(child.pid, signal.SIGCONT)
            end(child, TIMEOUT / 4)
        case "thaw":
            os.kill(child.pid, signal.SIGCONT)
        case "freeze":
            os.kill(child.pid, signal.SIGSTOP)
            deadline = time.monotonic() + TIMEOUT / 4
            while hasattr(os, "waitid") and time.monotonic() < deadline:
                if os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    break
                time.sleep(0.001)
    return action not in ("kill", "stop")


def watch(check: Callable[[], object]) -> None:
    """Call it every so often, on a thread that ends with this process."""

    def repeat() -> None:
        while True:
            check()
            time.sleep(POLL_INTERVAL)

    threading.Thread(target=repeat, name="rr-watch", daemon=True).start()


def end_with_parent(parent: int) -> None:
    if sys.platform == "linux":  # a thread cannot end a process that is frozen
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    watch(lambda: os.getppid() == parent or os._exit(1))
