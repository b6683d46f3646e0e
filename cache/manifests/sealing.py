"""The stored form of an entry: compressed, encrypted, and bound to its format, key and object count."""

import hmac
import os
import struct
from collections.abc import Sequence

import msgspec
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = b"LSM1"
_HEADER = struct.Struct(">4sII12s")  # format, object count, length of the ciphertext, nonce


class BadEntryError(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Sealer:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(secret, b"manifest cache: entries", "sha256"))
        self._naming_key = hmac.digest(secret, b"manifest cache: names", "sha256")

    def name(self, key: str) -> str:
        """Keys are hashes of inputs such as Helm parameters, so a plain one would let a reader test guesses."""
        return "lockstep:manifests:" + hmac.digest(self._naming_key, key.encode(), "sha256").hex()

    def seal(self, key: str, manifests: Sequence[bytes]) -> bytes:
        packed = zstandard.compress(msgspec.msgpack.encode(manifests), 1)
        nonce = os.urandom(12)
        header = _HEADER.pack(FORMAT, len(manifests), len(packed) + 16, nonce)
        return header + self._cipher.encrypt(nonce, packed, header + key.encode())

    def unseal(self, key: str, entry: bytes) -> tuple[bytes, ...]:
        if not entry:
            raise BadEntryError("empty")
        if not FORMAT.startswith(entry[: len(FORMAT)]):
            raise BadEntryError("format")
        if len(entry) < _HEADER.size:
            raise BadEntryError("truncated")
        _, count, length, nonce = _HEADER.unpack_from(entry)
        header, sealed = entry[: _HEADER.size], entry[_HEADER.size :]
        if len(sealed) < length:
            raise BadEntryError("truncated")
        try:
            packed = self._cipher.decrypt(nonce, sealed, header + key.encode())
        except InvalidTag:
            raise BadEntryError("authentication") from None
        manifests = msgspec.msgpack.decode(zstandard.decompress(packed), type=tuple[bytes, ...])
        if not manifests:
            raise BadEntryError("empty")
        if len(manifests) != count:
            raise BadEntryError("count")
        return manifests
