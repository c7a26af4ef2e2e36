"""One TCP connection: authentication, frames and raw buffers.

A frame is a length and that many bytes. The mutual challenge is `multiprocess.connection`'s, and until the
peer has proved the secret, nothing is read but its frames of at most 256 bytes. A small array travels inside
its frame. A large one follows it, from and into the array's own memory.
"""

from __future__ import annotations

import math
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from multiprocess import AuthenticationError
from multiprocess.connection import answer_challenge, deliver_challenge

from reference_runtime._cluster.wire.messages import VERSION, Array, Item
from reference_runtime._core import dtypes
from reference_runtime._core.errors import FailedPreconditionError, UnauthenticatedError
from reference_runtime._devices.cpu import physical_memory

MAX_FRAME = 32 << 20
MAX_INLINE = 16 << 10

_PROTOCOL = f"reference_runtime wire {VERSION}, {sys.byteorder}-endian".encode()
_NAMES = {dtype: dtype.name for dtype in dtypes.VALUES}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_CHUNK = 64 << 10
_LENGTH = struct.Struct("!I")

msgspec.msgpack.Decoder(list[Item])  # the first one analyses the types: here, and not in each forked worker


class ProtocolError(ConnectionError):
    """The peer sent what the protocol does not allow."""


class _Stream:
    """Frames and bytes over a socket that has deadlines. One thread reads, and one at a time writes."""

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self.socket = connected
        self.deadline: float | None = deadline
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
            count = self._timed().recv_into(rest)
            if not count:
                raise ConnectionError("the connection was closed")
            self.progressed = time.monotonic()

    def await_data(self) -> None:
        """Between frames a peer may be idle for as long as it likes, after the handshake."""
        while not self._unread:
            try:
                self._unread = memoryview(self._timed().recv(_CHUNK))
            except TimeoutError as error:
                if self.deadline is not None or error.errno:  # with a number, the keep-alive failed
                    raise
                continue
            if not self._unread:
                raise ConnectionError("the connection was closed")
            self.progressed = time.monotonic()

    def _timed(self) -> socket.socket:
        if self.deadline is not None:
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            self.socket.settimeout(left)
        return self.socket


class Channel:
    """Every fault of the peer or the network is an `OSError`, after which the channel is of no use.

    All reads and writes until `end_handshake` share one `deadline`, on the monotonic clock.
    """

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self._socket = connected
        self._stream = _Stream(connected, deadline)
        self._writing = threading.Lock()  # guards the encoder, `_outgoing`, and writes
        self._closing = threading.RLock()  # a descriptor is not shut down after it has been reused
        self._outgoing: list[Array] = []
        self._incoming: list[Array] = []
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._encode_array)
        self._decoder = msgspec.msgpack.Decoder(list[Item], dec_hook=self._decode_array)
        self._owner = os.getpid()
        self._memory_left = 0
        self._memory = physical_memory()

    @property
    def progressed(self) -> float:
        """When the peer last sent anything, or made room for more of a large write."""
        return self._stream.progressed

    @property
    def forked(self) -> bool:
        return os.getpid() != self._owner

    def authenticate(self, secret: str, *, accepting: bool) -> None:
        """Each side proves the secret. The one that accepted answers no challenge until it has its proof."""
        _set_options(self._socket)
        steps = [deliver_challenge, answer_challenge]
        try:
            for step in steps if accepting else reversed(steps):
                step(self._stream, secret.encode())
        except (AuthenticationError, AssertionError):
            raise UnauthenticatedError("it has another secret, or is no worker") from None
        self._stream.send_bytes(_PROTOCOL)
        theirs = self._stream.recv_bytes(256)
        if theirs != _PROTOCOL:
            raise FailedPreconditionError(f"it speaks {theirs!r}, and this process {_PROTOCOL!r}")

    def end_handshake(self, stall: float) -> None:
        """From now on only a frame or buffer that makes no progress for `stall` seconds is a fault."""
        self._stream.deadline = None
        self._socket.settimeout(stall)

    def send(self, items: Sequence[Item]) -> None:
        with self._writing:
            try:
                frame = self._encoder.encode(items)
                if len(frame) <= MAX_FRAME or len(items) == 1:
                    self._stream.send_bytes(frame)
                    for array in self._outgoing:
                        self._stream.write(_bytes_of(np.ascontiguousarray(array)))
                    return
            finally:
                self._outgoing.clear()
        for item in items:  # together they are more than the peer would accept
            self.send([item])

    def receive(self) -> list[Item]:
        self._stream.await_data()
        self._memory_left = self._memory
        try:
            items: list[Item] = self._decoder.decode(self._stream.read_frame(MAX_FRAME))
            for array in self._incoming:
                self._stream.read_into(_bytes_of(array))
        except (msgspec.DecodeError, ValueError, RecursionError, MemoryError) as error:
            raise ProtocolError(f"a frame is malformed: {str(error)[:200]}") from None
        finally:
            self._incoming.clear()
        return items

    def shut_down(self) -> None:
        """End every read and write, on any thread. It never waits for the peer."""
        if not self.forked:  # a fork that cleans up must not end its parent's connection
            with self._closing, suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """For the thread that reads."""
        self.shut_down()
        with self._writing, self._closing:
            self._socket.close()

    def _encode_array(self, array: Array) -> object:
        if array.nbytes <= MAX_INLINE:
            return _NAMES[array.dtype], array.shape, array.tobytes()
        self._outgoing.append(array)
        return _NAMES[array.dtype], array.shape, None

    def _decode_array(self, kind: type, encoded: Any) -> Array:
        name, shape, data = encoded
        dtype = _DTYPES.get(name)
        if dtype is None or len(shape) > 64 or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError("an array has no valid dtype and shape")
        if data is not None:
            return np.frombuffer(data, dtype).reshape(shape)
        self._memory_left -= math.prod(shape) * dtype.itemsize
        if self._memory_left < 0:
            raise ValueError("its arrays are larger than this machine's memory")
        self._incoming.append(np.empty(shape, dtype))
        return self._incoming[-1]


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data  # bfloat16 has no buffer format of its own


def _set_options(connected: socket.socket) -> None:
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A host that vanishes closes nothing, and its sessions would stay for ever.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in ("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6):
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
