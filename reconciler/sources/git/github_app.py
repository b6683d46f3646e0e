"""Installation tokens of GitHub Apps."""

import base64
import ssl
import time
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from anyio import to_thread
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from cache.lru import Lru
from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.model.objects import Obj
from reconciler.sources.concurrency import Flights
from reconciler.sources.credentials import RepoAccess
from reconciler.sources.git.remote import Remote

_RENEW_EARLY = 600  # seconds: a token must outlast the fetch that uses it


class _Token(NamedTuple):
    value: str
    expires: float


class AppTokens:
    def __init__(self, flights: Flights) -> None:
        self._flights = flights
        self._tokens: Lru[str, _Token] = Lru(1024)

    async def get(self, remote: Remote) -> str:
        """Empty unless the credentials are a GitHub App's."""
        if not (remote.access.github_app_private_key and remote.is_http):
            return ""
        key = _installation_key(remote)
        token = self._tokens.get(key)
        if token is None or token.expires - _RENEW_EARLY < time.time():
            token = await self._flights.share((self, key), lambda: _request_token(remote))
            self._tokens.put(key, token)
        return token.value

    def forget(self, remote: Remote) -> None:
        self._tokens.drop(_installation_key(remote))


def _installation_key(remote: Remote) -> str:
    return remote.access.identity if remote.access.github_app_installation_id else remote.identity


async def _request_token(remote: Remote) -> _Token:
    access = remote.access
    api = (access.github_app_enterprise_base_url or "https://api.github.com").rstrip("/")
    headers = {"Authorization": f"Bearer {await to_thread.run_sync(_signed_claim, access)}"}
    failure = f"cannot get a token for GitHub App {access.github_app_id}"
    try:
        tls = await to_thread.run_sync(_tls_context, access)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            timeout=aiohttp.ClientTimeout(total=20),
            headers=headers,
            proxy=access.proxy or None,
            trust_env=True,
        ) as session:
            installation = access.github_app_installation_id
            if not installation:
                repository = urlsplit(remote.url).path.removesuffix(".git")
                installation = (await _call(session, "GET", f"{api}/repos{repository}/installation"))["id"]
            reply = await _call(session, "POST", f"{api}/app/installations/{installation}/access_tokens")
        return _Token(str(reply["token"]), datetime.fromisoformat(reply["expires_at"]).timestamp())
    except (aiohttp.ClientError, OSError, RenderError) as error:
        raise RepositoryUnavailableError(f"{failure}: {str(error) or 'no answer in time'}") from None
    except (KeyError, TypeError, ValueError, msgspec.DecodeError):
        raise RepositoryUnavailableError(f"{failure}: the answer is not one of GitHub's API") from None


async def _call(session: aiohttp.ClientSession, method: str, url: str) -> Obj:
    async with session.request(method, url, allow_redirects=False) as response:
        if response.status not in (200, 201):
            raise RenderError(f"{urlsplit(url).path} answered {response.status} {response.reason}")
        return msgspec.json.decode(await response.read(), type=Obj)


def _tls_context(access: RepoAccess) -> ssl.SSLContext | bool:
    if access.insecure:
        return False
    context = ssl.create_default_context()
    if access.ca_data:
        context.load_verify_locations(cadata=access.ca_data)
    return context


def _signed_claim(access: RepoAccess) -> str:
    """The JSON Web Token by which the app proves who it is."""
    try:
        key = serialization.load_pem_private_key(access.github_app_private_key.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey) or not access.github_app_id:
        raise RenderError("a GitHub App needs githubAppID, and an RSA key in PEM form as githubAppPrivateKey")
    now = int(time.time())
    parts = ({"alg": "RS256", "typ": "JWT"}, {"iss": access.github_app_id, "iat": now - 60, "exp": now + 540})
    claim = ".".join(_base64url(msgspec.json.encode(part)) for part in parts)
    return f"{claim}.{_base64url(key.sign(claim.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
