"""The stored form of an entry: compressed, encrypted, and bound to its format, key and object count."""

import hmac
import os
import struct
from typing import NamedTuple

import msgspec
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = b"LSM1"
_HEADER = struct.Struct(">4sII12s")  # format, count of the type and the objects, length of the ciphertext, nonce


class CachedRender(NamedTuple):
    source_type: str  # kept with the objects: where a plugin is discovered by a command, only the run tells it
    manifests: tuple[bytes, ...]


class BadEntryError(Exception):
    """Its text is the reason, as the metrics label it."""


class Sealer:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(secret, b"manifest cache: entries", "sha256"))
        self._naming_key = hmac.digest(secret, b"manifest cache: names", "sha256")

    def name(self, key: str) -> str:
        """Keys are hashes of inputs such as Helm parameters, so a plain one would let a reader test guesses."""
        return "lockstep:manifests:" + hmac.digest(self._naming_key, key.encode(), "sha256").hex()

    def seal(self, key: str, render: CachedRender) -> bytes:
        parts = (render.source_type.encode(), *render.manifests)
        packed = zstandard.compress(msgspec.msgpack.encode(parts), 1)
        nonce = os.urandom(12)
        header = _HEADER.pack(FORMAT, len(parts), len(packed) + 16, nonce)
        return header + self._cipher.encrypt(nonce, packed, header + key.encode())

    def unseal(self, key: str, entry: bytes) -> CachedRender:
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
        parts = msgspec.msgpack.decode(zstandard.decompress(packed), type=tuple[bytes, ...])
        if not (manifests := parts[1:]):
            raise BadEntryError("empty")
        if len(parts) != count:
            raise BadEntryError("count")
        return CachedRender(parts[0].decode(), manifests)
