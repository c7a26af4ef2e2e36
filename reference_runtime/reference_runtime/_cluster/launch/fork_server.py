"""A process that has imported the runtime once, and forks workers on request.

`multiprocess`'s own spawn and forkserver would import the user's script again, keep helper processes until
the program ends, and leave a frozen worker behind when its parent is killed. This server is a fresh
interpreter that starts no thread, so it may fork. When its owner goes, however that happens, it kills its
workers.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Self

import msgspec

from reference_runtime._cluster.launch.fork_loop import READ_SIZE, UNANSWERED, Outcome, Signal, Start, send
from reference_runtime._cluster.launch.processes import TIMEOUT, Subprocess, end
from reference_runtime._core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    UnavailableError,
    UnimplementedError,
)

_MAIN = """\
import gc, os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the owner
sys.path[:] = sys.argv[3:]
# An idle BLAS thread spins for 2**28 cycles by default, on a core that these imports or another worker need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
sys.modules["dill"] = None  # multiprocess does without it, and nothing here is pickled
gc.disable()
from reference_runtime._cluster.launch.fork_loop import serve
gc.freeze()  # a worker's collector would copy every page that it shares with this process
gc.enable()
del sys.modules["dill"]
serve(int(sys.argv[1]), int(sys.argv[2]))
"""


class ForkServer:
    """Give one to several `LocalCluster`s, and only the first waits for Python to start.

    `pid` is its process ID.
    """

    def __init__(self) -> None:
        if not hasattr(os, "fork"):
            raise UnimplementedError(
                "starting workers needs a system that can fork; "
                "start each with python -m reference_runtime.worker, and join them by a ClusterSpec"
            )
        ours, theirs = socket.socketpair()
        with ours, theirs:
            paths = [path for path in sys.path if isinstance(path, str)]
            command = [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), str(os.getpid()), *paths]
            process = Subprocess(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
            self._control = socket.socket(fileno=ours.detach())
        self._control.settimeout(TIMEOUT)
        self.pid = process.pid
        self._lock = threading.Lock()  # one request at a time
        self._serial = UNANSWERED
        self._silent = False  # whether the last request timed out: closing does not wait for it again
        self._owner = os.getpid()
        self._process = process
        self._end = weakref.finalize(self, _end, process, self._control, self._owner)

    def close(self) -> None:
        """End it, and its workers."""
        if self._silent:
            self._process.kill()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _kill_without_waiting(self, slot: int) -> None:
        """It is one small write and takes no lock, so a finalizer may call it."""
        if os.getpid() == self._owner:
            with suppress(OSError):
                send(self._control, (UNANSWERED, Signal(slot, "kill")))

    def _request(self, request: Start | Signal) -> int:
        """The worker's process ID, or 0 if it is not running, once the request has taken effect."""
        if os.getpid() != self._owner:
            raise FailedPreconditionError("only the process that started workers controls them, not a fork")
        with self._lock:
            self._serial += 1
            self._silent = False
            outcome = Outcome(UNANSWERED)
            try:
                send(self._control, (self._serial, request))
                while outcome.serial != self._serial:  # Ctrl-C may have left an earlier one unread
                    if not (answers := self._control.recv(READ_SIZE).splitlines()):
                        raise EOFError
                    outcome = msgspec.json.decode(answers[-1], type=Outcome)
            except TimeoutError:
                self._silent = True
                raise DeadlineExceededError(f"the fork server did not answer within {TIMEOUT:g} s") from None
            except (OSError, EOFError):
                raise UnavailableError("the fork server has ended, and its workers with it") from None
        if outcome.failure:
            raise outcome.failure.error()
        return outcome.pid


def _end(process: Subprocess, control: socket.socket, owner: int) -> None:
    if os.getpid() != owner:  # a fork of the owner is ending
        control.close()
        return
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # closing would not do, since such a fork may hold the socket too
    end(process, TIMEOUT)
