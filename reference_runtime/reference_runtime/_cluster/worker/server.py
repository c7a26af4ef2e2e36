"""A worker: it accepts connections, and serves each on a thread of its own."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from contextlib import closing, suppress
from typing import NoReturn

from reference_runtime._cluster.spec import checked_secret, join_address
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel, is_loopback
from reference_runtime._cluster.wire.messages import Failure, Reply, Request
from reference_runtime._cluster.wire.stream import ProtocolError
from reference_runtime._cluster.worker.options import WorkerOptions
from reference_runtime._cluster.worker.resources import Resources
from reference_runtime._cluster.worker.session import Session
from reference_runtime._core.errors import Error, UnavailableError, detached
from reference_runtime._core.options import seconds

GREETING_TIMEOUT = 10.0
MAX_UNAUTHENTICATED = 128
"""Connections that have yet to prove the secret. One more waits for room."""
MIN_GREETING_TIME = 2.0
"""Once the oldest has had this long it is ended to make that room, so that silence locks nobody out."""

_log = logging.getLogger("reference_runtime")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, UnicodeError, TypeError) as error:
        raise UnavailableError(f"cannot listen at {join_address(host, port)}: {error}") from None


class Worker:
    def __init__(
        self,
        listener: socket.socket,
        secret: str,
        options: WorkerOptions,
        greeting_timeout: float = GREETING_TIMEOUT,
    ) -> None:
        self._listener = listener
        self._secret = checked_secret(secret)
        self._greeting_timeout = seconds("greeting_timeout", greeting_timeout)
        self._exposed = not is_loopback(listener.getsockname()[0])
        self.failure: Error | None = None
        """Why it cannot work. It tells whoever connects, since a launcher has no other way to hear."""
        try:
            if self._exposed:  # now, so that no handshake has to wait for it
                from reference_runtime._cluster.wire.tls import context_for

                context_for(self._secret, accepting=True)
            self._resources = Resources(options, exposed=self._exposed)
        except Error as error:
            self.failure = error
        self._lock = threading.Condition()  # guards the two tables
        self._unauthenticated: dict[Channel, float] = {}  # with the time when each may be ended
        self._sessions: dict[str, Session] = {}

    def serve(self) -> NoReturn:
        """Until the process ends, which is all that it takes to stop: a worker has nothing to save."""
        while True:
            try:
                self._accept(*self._listener.accept())
            except (OSError, RuntimeError) as error:  # out of descriptors or threads, for now
                _log.warning("cannot accept a connection: %s", error)
                time.sleep(0.1)

    def _accept(self, connected: socket.socket, origin: tuple[str, int]) -> None:
        with self._lock:
            while len(self._unauthenticated) >= MAX_UNAUTHENTICATED:
                oldest, until = next(iter(self._unauthenticated.items()))
                if (left := until - time.monotonic()) > 0:
                    self._lock.wait(left)
                else:
                    del self._unauthenticated[oldest]
                    oldest.shut_down()
            channel = Channel(connected, time.monotonic() + self._greeting_timeout)
            self._unauthenticated[channel] = time.monotonic() + MIN_GREETING_TIME
        threading.Thread(target=self._handle, args=[channel, origin], name="rr-worker", daemon=True).start()

    def _handle(self, channel: Channel, origin: tuple[str, int]) -> None:
        with closing(channel):
            try:
                try:
                    channel.authenticate(self._secret, accepting=True, encrypt=self._exposed)
                finally:
                    with self._lock:
                        self._unauthenticated.pop(channel, None)
                        self._lock.notify()
                self._answer_greeting(channel)
            except (Error, OSError) as error:
                _log.info("dropped the connection from %s: %s", join_address(*origin[:2]), error)

    def _answer_greeting(self, channel: Channel) -> None:
        greeting = channel.receive()
        try:
            match greeting:
                case _ if self.failure:
                    raise detached(self.failure)
                case [Request(question=messages.Open() as opening)]:
                    self._serve_session(channel, Session(channel, opening, self._secret, self._resources))
                case [Request(question=messages.Attach(id))]:
                    if (session := self._sessions.get(id)) is None:
                        raise UnavailableError("it has been restarted, or has lost its client")
                    channel.send([Reply(0, messages.Done())])
                    session.serve_peer(channel)
                case [Request(question=messages.Status())]:
                    channel.send([Reply(0, self._report())])
                case _:
                    raise ProtocolError("it sent no greeting")
        except Error as error:
            with suppress(OSError):
                channel.send([Reply(0, Failure.of(error))])

    def _serve_session(self, channel: Channel, session: Session) -> None:
        try:
            with self._lock:
                self._sessions[session.id] = session
            channel.send([Reply(0, session.opened())])
            session.connection.serve()
        finally:
            session.close()
            with self._lock:
                del self._sessions[session.id]

    def _report(self) -> messages.Report:
        with self._lock:
            sessions = list(self._sessions.values())
        arrays = [array for store in self._resources.variables for array in store.values()]
        arrays += [array for session in sessions for array in session.arrays()]
        held = sum({id(array): array.size * array.dtype.itemsize for array in arrays}.values())
        return messages.Report(os.getpid(), len(sessions), held, threading.active_count())
