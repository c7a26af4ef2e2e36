"""Sending the secret so that a listener cannot read it.

RSA-OAEP carries a Fernet key, and Fernet the secret, which may be too long for RSA alone.
"""

from __future__ import annotations

from typing import NamedTuple

from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

_OAEP = padding.OAEP(padding.MGF1(SHA256()), SHA256(), label=None)


class Sealed(NamedTuple):
    recipient: bytes
    key: bytes
    token: bytes


class Recipient:
    """Its private key never leaves this process."""

    def __init__(self) -> None:
        self._key = rsa.generate_private_key(65537, 3072)
        self.public = self._key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)

    def unseal(self, sealed: Sealed) -> str:
        return Fernet(self._key.decrypt(sealed.key, _OAEP)).decrypt(sealed.token).decode()


def seal(secret: str, recipient: bytes) -> Sealed:
    public, key = load_der_public_key(recipient), Fernet.generate_key()
    assert isinstance(public, rsa.RSAPublicKey)
    return Sealed(recipient, public.encrypt(key, _OAEP), Fernet(key).encrypt(secret.encode()))
