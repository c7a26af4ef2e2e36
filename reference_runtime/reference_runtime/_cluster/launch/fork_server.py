"""A process that has imported the runtime once, and forks workers on request.

`multiprocess`'s own spawn and forkserver would import the user's script again, keep helper processes until
the program ends, and leave a frozen worker behind when its parent is killed. This server is a fresh
interpreter that starts no thread, so it may fork. When its owner goes, however that happens, it kills its
workers.

A worker goes by the number of its slot, which the owner knows before it asks for one. Ctrl-C may keep it from
learning a process ID, and the system reuses those. A message is one short line of JSON, written in one call,
so a read ends where a message does, and Ctrl-C can lose one but not cut one.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from typing import Any, Literal, NoReturn, Self

import msgspec
import multiprocess
from multiprocess.connection import wait

from reference_runtime._base.errors import (
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    UnavailableError,
    UnimplementedError,
    error_for,
)
from reference_runtime._cluster.worker.server import Worker, listen

PATIENCE = 60.0

_PR_SET_PDEATHSIG = 1
_CHUNK = 64 << 10
_UNANSWERED = 0  # the serial number of a request that nobody waits for

Action = Literal["kill", "stop", "freeze", "thaw", "look"]

_BOOT = """\
import gc, os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the owner
sys.path[:] = sys.argv[3:]
# An idle BLAS thread spins for 2**28 cycles by default, on a core that these imports or another worker need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
sys.modules["dill"] = None  # multiprocess does without it, and nothing here is pickled
gc.disable()
from reference_runtime._cluster.launch.fork_server import serve
gc.freeze()  # a worker's collector would copy every page that it shares with this process
gc.enable()
del sys.modules["dill"]
serve(int(sys.argv[1]), int(sys.argv[2]))
"""


class _Start(msgspec.Struct, tag=True):
    slot: int
    host: str
    port: int
    cpus: int
    secret: str


class _Signal(msgspec.Struct, tag=True):
    slot: int
    action: Action


class _Outcome(msgspec.Struct):
    serial: int
    pid: int = 0
    """0 if the worker is not running."""
    error: tuple[int, str] | None = None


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
            command = [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *paths]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
            self._control = socket.socket(fileno=ours.detach())
        self._control.settimeout(PATIENCE)
        self.pid = process.pid
        self._lock = threading.Lock()  # one request at a time
        self._serial = _UNANSWERED
        self._silent = False  # whether the last request timed out: closing does not wait for it again
        self._slots = itertools.count()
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

    def _new_slot(self) -> int:
        return next(self._slots)

    def _start(self, slot: int, host: str, port: int, cpus: int, secret: str) -> int:
        """The process ID of a new worker, which is listening. The slot must have none that is running."""
        return self._request(_Start(slot, host, port, cpus, secret))

    def _signal(self, slot: int, action: Action) -> int:
        """The worker's process ID, or 0 if it is not running, once that has taken effect."""
        return self._request(_Signal(slot, action))

    def _abandon(self, slot: int) -> None:
        """Have the worker killed. It is one small write and takes no lock, so a finalizer may call it."""
        if os.getpid() == self._owner:
            with suppress(OSError):
                _send(self._control, (_UNANSWERED, _Signal(slot, "kill")))

    def _request(self, request: _Start | _Signal) -> int:
        if os.getpid() != self._owner:
            raise FailedPreconditionError("only the process that started workers controls them, not a fork")
        with self._lock:
            self._serial += 1
            self._silent = False
            outcome = _Outcome(_UNANSWERED)
            try:
                _send(self._control, (self._serial, request))
                while outcome.serial != self._serial:  # Ctrl-C may have left an earlier one unread
                    if not (answers := self._control.recv(_CHUNK).splitlines()):
                        raise EOFError
                    outcome = msgspec.json.decode(answers[-1], type=_Outcome)
            except TimeoutError:
                self._silent = True
                raise DeadlineExceededError(f"the fork server did not answer within {PATIENCE:g} s") from None
            except (OSError, EOFError):
                raise UnavailableError("the fork server has ended, and its workers with it") from None
        if outcome.error:
            raise error_for(*outcome.error)
        return outcome.pid


def _send(control: socket.socket, message: object) -> None:
    control.sendall(msgspec.json.encode(message) + b"\n")


def _end(process: subprocess.Popen[bytes], control: socket.socket, owner: int) -> None:
    if os.getpid() != owner:  # a fork of the owner is ending
        control.close()
        return
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # closing would not do, since such a fork may hold the socket too
    try:
        process.wait(PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait(PATIENCE)


def serve(descriptor: int, owner: int) -> NoReturn:
    control, unread = socket.socket(fileno=descriptor), b""
    workers: dict[int, Any] = {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with suppress(OSError):
            while os.getppid() == owner:
                ready = wait([control, *(process.sentinel for process in workers.values())], 0.5)
                for slot in [slot for slot, process in workers.items() if process.sentinel in ready]:
                    _reap(workers.pop(slot))
                if control in ready:
                    if not (data := control.recv(_CHUNK)):
                        break
                    *requests, unread = (unread + data).split(b"\n")
                    for request in requests:
                        if (outcome := _obey(request, workers, control)).serial != _UNANSWERED:
                            _send(control, outcome)
    finally:
        for process in workers.values():
            _reap(process)
    os._exit(0)


def _obey(data: bytes, workers: dict[int, Any], control: socket.socket) -> _Outcome:
    serial, request = msgspec.json.decode(data, type=tuple[int, _Start | _Signal])
    try:
        if isinstance(request, _Signal):
            if request.slot in workers:
                _act(workers, request.slot, request.action)
            return _Outcome(serial, workers[request.slot].pid if request.slot in workers else 0)
        with listen(request.host, request.port) as listener:
            process = multiprocess.get_context("fork").Process(
                target=_work, args=[listener, request, control]
            )
            process.start()
        workers[request.slot] = process
        return _Outcome(serial, process.pid)
    except Error as error:
        return _Outcome(serial, error=(error.code, str(error)))
    except OSError as error:
        return _Outcome(serial, error=(UnavailableError.code, f"cannot control a worker: {error}"))


def _act(workers: dict[int, Any], slot: int, action: Action) -> None:
    pid = workers[slot].pid
    if action == "freeze":
        os.kill(pid, signal.SIGSTOP)
        _await_stop(pid)
    if action == "stop":
        os.kill(pid, signal.SIGTERM)
    if action in ("thaw", "stop"):
        os.kill(pid, signal.SIGCONT)
    if action == "stop":
        workers[slot].join(PATIENCE / 4)
    if action in ("kill", "stop"):
        _reap(workers.pop(slot))


def _await_stop(pid: int) -> None:
    deadline = time.monotonic() + PATIENCE / 4
    while hasattr(os, "waitid") and time.monotonic() < deadline:
        if os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
        time.sleep(0.001)


def _reap(process: Any) -> None:
    process.kill()
    process.join()  # nothing outlasts SIGKILL
    process.close()


def _work(listener: socket.socket, request: _Start, control: socket.socket) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    control.close()
    if sys.platform == "linux":  # the thread cannot end a worker that is frozen
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=_end_with_parent, name="rr-orphan-watch", daemon=True).start()
    Worker(request.secret, request.cpus).serve(listener)


def _end_with_parent() -> None:
    multiprocess.parent_process().join()
    os._exit(1)
