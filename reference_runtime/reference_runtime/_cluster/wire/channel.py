"""One TCP connection: its handshake, and then messages with their arrays.

1. Each side says which wire version it speaks, and whether it needs TLS. It does if the other's address is
   not loopback, so nobody on the way can talk it out of that.
2. If either needs TLS, that handshake proves the secret. Otherwise `multiprocess`'s challenge does.
3. Only then is anything parsed, or a frame of more than 256 bytes read.

A small array travels inside its frame. A large one follows it, from and into the array's own memory.
"""

from __future__ import annotations

import ipaddress
import math
import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from multiprocess import AuthenticationError
from multiprocess.connection import answer_challenge, deliver_challenge

from reference_runtime._cluster.wire.messages import VERSION, Array, Item, Reply, Value
from reference_runtime._cluster.wire.stream import ProtocolError, Stream
from reference_runtime._core import dtypes
from reference_runtime._core.errors import FailedPreconditionError, UnauthenticatedError
from reference_runtime._devices.cpu import physical_memory

MAX_FRAME = 32 << 20
MAX_INLINE = 16 << 10
KEEP_ALIVE = 30, 10, 6
"""Seconds before the first probe, seconds between probes, and how many may go unanswered."""

_WIRE = b"reference_runtime wire "
_PROTOCOL = _WIRE + f"{VERSION}, {sys.byteorder}-endian".encode()
_NEEDS_TLS = b"; TLS"
_NAMES = {dtype: dtype.name for dtype in dtypes.VALUES}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}

msgspec.msgpack.Decoder(list[Item])  # the first one analyses the types: here, and not in each forked worker


class Channel:
    """Every fault of the peer or the network is an `OSError`, after which the channel is of no use.

    All reads and writes until `end_handshake` share one `deadline`, on the monotonic clock.
    """

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self._socket = connected
        self._stream = Stream(connected, deadline)
        self._writing = threading.Lock()  # guards the encoder, `_outgoing`, and writes
        self._closing = threading.RLock()  # a descriptor is not shut down after it has been reused
        self._outgoing: list[Array] = []
        self._incoming: list[Array] = []
        self.targets: dict[int, Array] = {}
        """By request: where to put the array of its `Value`, if that is large and fits."""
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

    def authenticate(self, secret: str, *, accepting: bool, encrypt: bool = False) -> None:
        """Each side proves the secret. With `encrypt`, it uses TLS on loopback too."""
        _set_options(self._socket, accepting)
        if self._exchange_versions(encrypt or not is_loopback(self._socket.getpeername()[0])):
            from reference_runtime._cluster.wire.tls import TlsStream  # most clusters never need it

            self._stream = stream = TlsStream(self._stream, secret, accepting=accepting)
            stream.shake_hands()
            self._exchange_versions(True)  # anybody could have altered the first
            return
        steps = [deliver_challenge, answer_challenge]  # who accepted answers none until it has its proof
        try:
            for step in steps if accepting else reversed(steps):
                step(self._stream, secret.encode())
        except (AuthenticationError, AssertionError):
            raise UnauthenticatedError("it has another secret") from None

    def _exchange_versions(self, needs_tls: bool) -> bool:
        """Whether either side needs TLS."""
        self._stream.send_bytes(_PROTOCOL + _NEEDS_TLS * needs_tls)
        said = self._stream.recv_bytes(256)
        theirs = said.removesuffix(_NEEDS_TLS)
        if theirs.startswith(b"#CHALLENGE#"):  # those began with it
            theirs = _WIRE + b"4 or earlier"
        if not theirs.startswith(_WIRE):
            raise UnauthenticatedError("it is no worker or client of this runtime")
        if theirs != _PROTOCOL:
            raise FailedPreconditionError(
                f"it speaks {theirs.decode(errors='replace')!r}, and this process {_PROTOCOL.decode()!r}; "
                "install the same release on both"
            )
        return needs_tls or said != theirs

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
            if self.targets and len(self._incoming) == 1:
                self._redirect(items[0])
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

    def _redirect(self, item: Item) -> None:
        if isinstance(item, Reply) and isinstance(value := item.answer, Value):
            target = self.targets.get(item.id)
            if target is not None and (target.dtype, target.shape) == (value.array.dtype, value.array.shape):
                self._incoming[0] = value.array = target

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


def is_loopback(host: str) -> bool:
    """Of an address as a socket gives it."""
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data  # bfloat16 has no buffer format of its own


def _set_options(connected: socket.socket, accepting: bool) -> None:
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A host that vanishes closes nothing, and its sessions would stay for ever.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle, interval, probes = KEEP_ALIVE
    options = {"TCP_KEEPIDLE": idle, "TCP_KEEPINTVL": interval, "TCP_KEEPCNT": probes}
    if accepting:  # No probe is sent while data is unacknowledged. A client is never too busy to read.
        options["TCP_USER_TIMEOUT"] = 1000 * (idle + interval * probes)
    for name, value in options.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
