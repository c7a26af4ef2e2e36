"""A TCP relay in front of a worker, with which a case sees a transfer begin, holds it, or parts a network."""

import math
import socket
import threading
from contextlib import suppress
from enum import Enum, auto

from tensorproof_suite.runtime._support import threads

_CHUNK = 64 << 10


class Direction(Enum):
    TO_WORKER = auto()
    FROM_WORKER = auto()


TO_WORKER, FROM_WORKER = Direction


def address_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"{host}:{port}"


def _own_host_towards(target: tuple[str, int]) -> str:
    """Loopback, unless the target is on another host, whose neighbours must reach the relay too."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(target)  # it sends nothing
        return str(probe.getsockname()[0])
    return "127.0.0.1"


class Relay:
    """It knows nothing of what it carries, and counts the bytes of all its connections together."""

    def __init__(self, target: str) -> None:
        host, _, port = target.rpartition(":")
        self._target = host.strip("[]"), int(port)
        self._listener = socket.create_server((_own_host_towards(self._target), 0))
        # A small buffer, so that a sender who is held up soon blocks.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _CHUNK)
        self.address = address_of(self._listener)
        self._changed = threading.Condition()  # guards everything below
        self._carried = dict.fromkeys(Direction, 0)
        self._limits = dict.fromkeys(Direction, math.inf)
        self._sockets: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        self._silencing_new = False
        self._pumps: list[threading.Thread] = []
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def carried(self, direction: Direction) -> int:
        with self._changed:
            return self._carried[direction]

    def await_total(self, direction: Direction, total: int, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._carried[direction] >= total, seconds)

    def hold(self, direction: Direction, after: int = 0) -> None:
        """Carry about that many more bytes, and then none."""
        with self._changed:
            self._limits[direction] = self._carried[direction] + after
            self._changed.notify_all()

    def silence_existing(self) -> None:
        """These connections carry nothing more, not even their end. New ones go through."""
        with self._changed:
            self._silenced.update(self._sockets)

    def silence_new(self) -> None:
        """The reverse."""
        with self._changed:
            self._silencing_new = True

    def resume(self) -> None:
        with self._changed:
            self._silenced.clear()
            self._silencing_new = False
            self._limits = dict.fromkeys(Direction, math.inf)
            self._changed.notify_all()

    def cut(self) -> None:
        """End the connections and lose what was on its way, as when the worker ends. New ones go through."""
        with self._changed:
            _shut_down(*self._sockets)
        self.resume()

    def close(self) -> None:
        with self._changed:
            self._closed = True
        # Not every system wakes `accept` when its socket is closed.
        with suppress(OSError):
            socket.create_connection(self._listener.getsockname(), threads.PATIENCE_SECONDS).close()
        self._acceptor.join(threads.PATIENCE_SECONDS)
        self.cut()
        for pump in self._pumps:
            pump.join(threads.PATIENCE_SECONDS)
        for each in self._listener, *self._sockets:
            each.close()

    def _accept(self) -> None:
        while not self._closed:
            with suppress(ConnectionError):
                self._connect(self._listener.accept()[0])

    def _connect(self, near: socket.socket) -> None:
        try:
            if self._closed:
                raise ConnectionAbortedError
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far = socket.create_connection(self._target, threads.PATIENCE_SECONDS)
        except OSError:
            near.close()
            return
        far.settimeout(None)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._changed:
            self._sockets += near, far
            if self._silencing_new:
                self._silenced |= {near, far}
            self._pumps.append(threading.Thread(target=self._carry, args=(near, far), daemon=True))
            self._pumps[-1].start()

    def _carry(self, near: socket.socket, far: socket.socket) -> None:
        answers = threading.Thread(target=self._pump, args=(far, near, FROM_WORKER), daemon=True)
        answers.start()
        self._pump(near, far, TO_WORKER)
        answers.join(threads.PATIENCE_SECONDS)
        # As at the end of a process. A shutdown alone never fails a write that is blocked on a full window.
        with self._changed:
            near.close()
            far.close()

    def _pump(self, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        """Until either side ends, or `cut`."""

        def is_open() -> bool:
            return source not in self._silenced and self._carried[direction] < self._limits[direction]

        with suppress(OSError):
            while chunk := source.recv(_CHUNK):
                with self._changed:
                    self._changed.wait_for(is_open)
                    self._carried[direction] += len(chunk)
                    self._changed.notify_all()
                sink.sendall(chunk)
        with self._changed:
            self._changed.wait_for(lambda: source not in self._silenced)
        _shut_down(source, sink)


def _shut_down(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
