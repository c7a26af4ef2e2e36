"""TLS 1.3 between two holders of a cluster's secret.

Python has pre-shared keys only from 3.13, so the secret becomes a key pair instead: scrypt of it is an
Ed25519 key. Every holder makes the same self-signed certificate of that, shows it, and trusts no other.
"""

from __future__ import annotations

import functools
import os
import secrets
import ssl
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from reference_runtime._cluster.wire.stream import CHUNK, Stream
from reference_runtime._core.errors import FailedPreconditionError, InvalidArgumentError, UnauthenticatedError

_NAME = "reference_runtime cluster"
_AT_ONCE = 256 << 10
_MIN_LENGTH, _MIN_DISTINCT = 32, 8

_deriving = threading.Lock()  # or each of the threads that join a cluster would run scrypt
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_deriving.acquire, after_in_parent=_deriving.release, after_in_child=_deriving.release
    )


def context_for(secret: str, *, accepting: bool) -> ssl.SSLContext:
    """Anyone who can connect is shown the certificate, and can test guesses against it."""
    repeats = secret in (2 * secret)[1:-1]
    if len(secret) < _MIN_LENGTH or len(set(secret)) < _MIN_DISTINCT or repeats:
        raise InvalidArgumentError(
            f"the secret is too easy to guess for use beyond loopback: it needs {_MIN_LENGTH} characters, "
            f"{_MIN_DISTINCT} different ones, and must not repeat itself. Make one with secrets.token_hex(32)"
        )
    with _deriving:
        return _contexts(secret)[accepting]


def identity_of(secret: str) -> tuple[Ed25519PrivateKey, x509.Certificate]:
    """A change to either is a new wire version. The dates are such that no host's clock matters."""
    seed = Scrypt(salt=_NAME.encode(), length=32, n=2**16, r=8, p=1).derive(secret.encode())
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _NAME)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .sign(key, algorithm=None)
    )
    return key, certificate


@functools.lru_cache(maxsize=16)
def _contexts(secret: str) -> dict[bool, ssl.SSLContext]:
    key, certificate = identity_of(secret)
    public = certificate.public_bytes(Encoding.PEM)
    # `ssl` loads a key only from a file, so the file's copy is under a password that never leaves memory.
    password = secrets.token_hex(32).encode()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
    contexts = {False: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), True: ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)}
    contexts[True].num_tickets = 0
    try:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "identity.pem")).write_bytes(public + private)
            for context in contexts.values():
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.check_hostname = False
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(cadata=public.decode())
                context.load_cert_chain(path, password=password)
    except OSError as error:
        raise FailedPreconditionError(f"cannot set up TLS, which needs a temporary folder: {error}") from None
    return contexts


class TlsStream(Stream):
    """Not an `SSLSocket`, which one thread may not read while another writes."""

    def __init__(self, plain: Stream, secret: str, *, accepting: bool) -> None:
        super().__init__(plain.socket, plain.deadline)
        self._lock = threading.Lock()  # guards the next three; never held while the socket is used
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = context_for(secret, accepting=accepting)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=accepting)

    def shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return super().write(self._outgoing.read())
            except ssl.SSLWantReadError:
                super().write(self._outgoing.read())
                self._fill()
            except ssl.SSLError as error:
                with suppress(OSError):
                    super().write(self._outgoing.read())  # the alert that says why
                if isinstance(error, ssl.SSLCertVerificationError):
                    raise UnauthenticatedError("it has another secret") from None
                raise

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            with self._lock:
                rest = rest[self._tls.write(rest[:_AT_ONCE]) :]
                records = self._outgoing.read()
            super().write(records)
            if rest:
                self.progressed = time.monotonic()

    def _receive(self) -> bytes:
        while True:
            with self._lock, suppress(ssl.SSLWantReadError):
                if self._incoming.pending or self._tls.pending():
                    return self._tls.read(CHUNK)
            self._fill()

    def _receive_into(self, buffer: memoryview) -> int:
        while True:
            try:
                with self._lock:
                    # With a buffer it returns a count, which its type does not say.
                    return self._tls.read(min(len(buffer), CHUNK), buffer)  # type: ignore[return-value]
            except ssl.SSLWantReadError:
                self._fill()

    def _fill(self) -> None:
        if not (records := self._timed().recv(_AT_ONCE)):
            raise ConnectionError("the connection was closed")
        with self._lock:
            self._incoming.write(records)
