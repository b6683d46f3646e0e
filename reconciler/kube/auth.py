"""Keeps the credential for a cluster fresh.

Token files and certificates are read again as they rotate, and a credential is replaced after a 401. If a renewal
fails, the current credential stays in use until it expires.
"""

import base64
import math
import re
import ssl
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import anyio
import structlog

from reconciler.kube.errors import CredentialError

log = structlog.get_logger()

REREAD_SECONDS = 60
_PAUSE_AFTER_FAILURE = 5


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""  # the value of the header
    certificate: bytes = b""  # PEM, as is the key
    key: bytes = b""
    # Wall-clock times, since a credential also ages while the machine sleeps.
    renew_at: float = field(default=math.inf, compare=False)
    expires_at: float = field(default=math.inf, compare=False)

    def load_certificate(self, context: ssl.SSLContext) -> None:
        if not self.certificate and not self.key:
            return
        try:
            # OpenSSL takes keys only from files. This one is private, and gone as soon as it is read.
            with tempfile.TemporaryDirectory() as folder:
                pair = Path(folder, "pair.pem")
                pair.write_bytes(self.certificate + b"\n" + self.key)
                context.load_cert_chain(pair, password="")  # without a password it would prompt for one
        except ssl.SSLError:
            raise CredentialError("the client certificate and key are not a matching, unencrypted PEM pair") from None
        except OSError as error:
            raise CredentialError(f"a client certificate needs a writable temporary folder: {error.strerror}") from None


class CredentialSource(Protocol):
    async def fetch(self) -> Credential:
        """Raises CredentialError."""


def bearer(token: str) -> str:
    token = token.strip()
    if not re.fullmatch(r"[ -~]+", token):
        raise CredentialError("the token is empty or holds characters that no HTTP header can carry")
    return f"Bearer {token}"


def authorization_for(token: str, username: str, password: str) -> str:
    if token:
        return bearer(token)
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode() if username else ""


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CredentialError(f"cannot read the {what} {path}: {error.strerror}") from None


@dataclass(frozen=True, repr=False)
class Stored:
    """A credential that is given inline, or in files that someone else rotates."""

    authorization: str = ""
    token_file: Path | None = None
    certificate: bytes | Path = b""
    key: bytes | Path = b""

    def read(self) -> Credential:
        authorization, certificate, key = self.authorization, self.certificate, self.key
        rotates = self.token_file or isinstance(certificate, Path) or isinstance(key, Path)
        if self.token_file:
            authorization = bearer(read_file(self.token_file, "token file").decode(errors="replace"))
        if isinstance(certificate, Path):
            certificate = read_file(certificate, "client certificate")
        if isinstance(key, Path):
            key = read_file(key, "client key")
        credential = Credential(authorization, certificate, key, time.time() + REREAD_SECONDS if rotates else math.inf)
        # A pair that is caught halfway through its rotation must not take the place of a working one.
        credential.load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        return credential

    async def fetch(self) -> Credential:
        return await anyio.to_thread.run_sync(self.read)


class Authenticator:
    """Holds the current credential. One fetch runs at a time, and all who waited for it share its outcome."""

    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._lock = anyio.Lock()
        self._credential: Credential | None = None
        self._failure = ""
        self._fetches = 0

    async def current(self) -> Credential:
        held, now = self._credential, time.time()
        if held and (now < held.renew_at or (now < held.expires_at and self._lock.locked())):
            return held
        fetches = self._fetches
        async with self._lock:
            if fetches == self._fetches or not (self._credential or self._failure):
                await self._fetch()
        if self._credential is None:
            raise CredentialError(self._failure)
        return self._credential

    async def replace(self, refused: Credential) -> bool:
        """After a 401: whether there now is another credential to try."""
        if self._credential is refused:
            self._credential = None
        return await self.current() != refused

    async def _fetch(self) -> None:
        try:
            self._credential, self._failure = await self._source.fetch(), ""
        except CredentialError as error:
            held, now = self._credential, time.time()
            self._credential, self._failure = None, str(error)
            if held and now < held.expires_at:
                log.warning("keeping the current credential, since its renewal failed", cause=self._failure)
                self._credential = replace(held, renew_at=min(now + _PAUSE_AFTER_FAILURE, held.expires_at))
        self._fetches += 1
