"""What runs in the fork server's process: it forks and signals workers for its owner, and kills them last.

A worker goes by the number of its slot, which the owner knows before it asks for one. Ctrl-C may keep it from
learning a process ID, and the system reuses those. A message is one short line of JSON, written in one call,
so a read ends where a message does, and Ctrl-C can lose one but not cut one.
"""

from __future__ import annotations

import os
import signal
import socket
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import multiprocess
from multiprocess.connection import wait

from reference_runtime._cluster.launch.processes import POLL_INTERVAL, Action, apply, end, end_with_parent
from reference_runtime._cluster.wire.messages import Failure
from reference_runtime._cluster.worker.options import WorkerOptions
from reference_runtime._cluster.worker.server import Worker, listen
from reference_runtime._core.errors import Error, UnavailableError

READ_SIZE = 64 << 10
UNANSWERED = 0  # the serial number of a request that nobody waits for


class Start(msgspec.Struct, tag=True):
    """The slot must have no worker that is running. The new one is listening once this is answered."""

    slot: int
    host: str
    port: int
    options: WorkerOptions
    secret: str


class Signal(msgspec.Struct, tag=True):
    slot: int
    action: Action


class Outcome(msgspec.Struct):
    serial: int
    pid: int = 0
    """0 if the worker is not running."""
    failure: Failure | None = None


def send(control: socket.socket, message: object) -> None:
    control.sendall(msgspec.json.encode(message) + b"\n")


def serve(descriptor: int, owner: int) -> NoReturn:
    control, unread = socket.socket(fileno=descriptor), b""
    workers: dict[int, Any] = {}
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # so that it ends a worker from the moment of the fork
    try:
        with suppress(OSError):
            while os.getppid() == owner:  # not on a thread, since this process forks
                ready = wait([control, *(each.sentinel for each in workers.values())], POLL_INTERVAL)
                for slot in [slot for slot, each in workers.items() if each.sentinel in ready]:
                    end(workers.pop(slot))
                if control in ready:
                    if not (data := control.recv(READ_SIZE)):
                        break
                    *requests, unread = (unread + data).split(b"\n")
                    for request in requests:
                        if (outcome := _handle(request, workers, control)).serial != UNANSWERED:
                            send(control, outcome)
    finally:
        for worker in workers.values():
            end(worker)
    os._exit(0)


def _handle(data: bytes, workers: dict[int, Any], control: socket.socket) -> Outcome:
    serial, request = msgspec.json.decode(data, type=tuple[int, Start | Signal])
    try:
        if isinstance(request, Start):
            with listen(request.host, request.port) as listener:
                arguments = listener, request, control, os.getpid()
                worker = multiprocess.get_context("fork").Process(target=_run_worker, args=arguments)
                worker.start()
            workers[request.slot] = worker
        elif request.slot in workers and not apply(workers[request.slot], request.action):
            del workers[request.slot]
    except Error as error:
        return Outcome(serial, failure=Failure.of(error))
    except OSError as error:
        return Outcome(serial, failure=Failure.of(UnavailableError(f"cannot control a worker: {error}")))
    return Outcome(serial, workers[request.slot].pid if request.slot in workers else 0)


def _run_worker(listener: socket.socket, request: Start, control: socket.socket, parent: int) -> None:
    control.close()
    end_with_parent(parent)
    Worker(listener, request.secret, request.options).serve()
