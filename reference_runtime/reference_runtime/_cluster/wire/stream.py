"""Frames and bytes over a socket that has deadlines. A frame is a length and that many bytes."""

from __future__ import annotations

import socket
import struct
import time

CHUNK = 64 << 10

_LENGTH = struct.Struct("!I")


class ProtocolError(ConnectionError):
    """The peer sent what the protocol does not allow."""


class Stream:
    """One thread reads, and one at a time writes."""

    def __init__(self, connected: socket.socket, deadline: float | None) -> None:
        self.socket = connected
        self.deadline = deadline
        self.progressed = time.monotonic()
        self._unread = memoryview(b"")

    def send_bytes(self, frame: bytes) -> None:
        """This and `recv_bytes` are all that the library's challenge needs of a connection."""
        self.write(_LENGTH.pack(len(frame)) + frame)

    def recv_bytes(self, limit: int) -> bytes:
        return bytes(self.read_frame(limit))

    def write(self, data: bytes | memoryview) -> None:
        while (sent := self._send(data)) < len(data):
            data = memoryview(data)[sent:]
            if sent:  # and only in part: a small write fits in the system's buffers, whatever the peer does
                self.progressed = time.monotonic()

    def _send(self, data: bytes | memoryview) -> int:
        """A peer that is too busy to read, and says so, may take as long as it likes."""
        heard = self.progressed
        try:
            return self._timed().send(data)
        except TimeoutError as error:
            if error.errno or self.progressed == heard:
                raise
            return 0

    def read_frame(self, limit: int) -> memoryview:
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if size > limit:
            raise ProtocolError(f"a frame of {size:,} bytes is too long")
        return self._read(size)

    def _read(self, size: int) -> memoryview:
        if size <= len(self._unread):
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            self.read_into(data := memoryview(bytearray(size)))
        return data

    def read_into(self, rest: memoryview) -> None:
        count = min(len(rest), len(self._unread))
        rest[:count], self._unread = self._unread[:count], self._unread[count:]
        while rest := rest[count:]:
            count = self._receive_into(rest)
            if not count:
                raise ConnectionError("the connection was closed")
            self.progressed = time.monotonic()

    def await_data(self) -> None:
        """Between frames a peer may be idle for as long as it likes, after the handshake."""
        while not self._unread:
            try:
                self._unread = memoryview(self._receive())
            except TimeoutError as error:
                if self.deadline is not None or error.errno:  # with a number, the keep-alive failed
                    raise
                continue
            if not self._unread:
                raise ConnectionError("the connection was closed")
            self.progressed = time.monotonic()

    def _receive(self) -> bytes:
        return self._timed().recv(CHUNK)

    def _receive_into(self, buffer: memoryview) -> int:
        return self._timed().recv_into(buffer)

    def _timed(self) -> socket.socket:
        if self.deadline is not None:
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            self.socket.settimeout(left)
        return self.socket
