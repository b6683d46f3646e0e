"""Installation tokens of GitHub Apps."""

import time
from contextlib import aclosing, suppress
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
import msgspec
from anyio import to_thread
from cachetools import TLRUCache
from cryptography.exceptions import UnsupportedAlgorithm

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.model.objects import Obj
from reconciler.sources.credentials import Credentials, RepoAccess
from reconciler.sources.git.remote import Remote
from reconciler.sources.options import MIB
from reconciler.sources.singleflight import SingleFlight
from reconciler.sources.transport import Request, Transport, parse_url

RENEW_EARLY = 600  # seconds: a token must outlast the fetch that uses it


class _Token(NamedTuple):
    value: str
    expires: float


class AppTokens:
    def __init__(self, singleflight: SingleFlight) -> None:
        self._singleflight = singleflight
        self._tokens: TLRUCache[str, _Token] = TLRUCache(
            1024, ttu=lambda _key, token, _now: token.expires - RENEW_EARLY, timer=time.time
        )

    async def get(self, remote: Remote) -> str:
        """Empty unless the credentials are a GitHub App's."""
        if not (remote.access.github_app_private_key and remote.is_http):
            return ""
        key = _installation_key(remote)
        if (token := self._tokens.get(key)) is None:
            token = self._tokens[key] = await self._singleflight.share((self, key), lambda: _request_token(remote))
        return token.value

    def forget(self, remote: Remote) -> None:
        self._tokens.pop(_installation_key(remote), None)


def _installation_key(remote: Remote) -> str:
    return remote.access.identity if remote.access.github_app_installation_id else remote.identity


async def _request_token(remote: Remote) -> _Token:
    access = remote.access
    api = (access.github_app_enterprise_base_url or "https://api.github.com").rstrip("/")
    authorization = f"Bearer {await to_thread.run_sync(app_jwt, access)}"
    failure = f"cannot get a token for GitHub App {access.github_app_id}"

    async def call(method: str, path: str) -> Obj:
        async with aclosing(Transport(Credentials)) as transport:
            reply = await transport.send(Request(parse_url(api + path), access, MIB, authorization, method=method))
        return msgspec.json.decode(reply.checked().body, type=Obj)

    try:
        with anyio.fail_after(20):
            installation = access.github_app_installation_id
            if not installation:
                repository = urlsplit(remote.url).path.removesuffix(".git")
                installation = (await call("GET", f"/repos{repository}/installation"))["id"]
            reply = await call("POST", f"/app/installations/{installation}/access_tokens")
        return _Token(str(reply["token"]), datetime.fromisoformat(reply["expires_at"]).timestamp())
    except (OSError, RenderError) as error:
        raise RepositoryUnavailableError(f"{failure}: {str(error) or 'no answer in time'}") from None
    except (KeyError, TypeError, ValueError, msgspec.DecodeError):
        raise RepositoryUnavailableError(f"{failure}: the answer is not one of GitHub's API") from None


def app_jwt(access: RepoAccess) -> str:
    """The JSON Web Token by which the app proves who it is."""
    import jwt  # it takes over 1 MiB, and most installations have no GitHub App

    now = int(time.time())
    claims = {"iss": access.github_app_id, "iat": now - 60, "exp": now + 540}
    if access.github_app_id:
        # PyJWT lets a TypeError through for an encrypted key, and an AttributeError for a public one.
        with suppress(jwt.PyJWTError, UnsupportedAlgorithm, ValueError, TypeError, AttributeError):
            return jwt.encode(claims, access.github_app_private_key, algorithm="RS256")
    raise RenderError("a GitHub App needs githubAppID, and an RSA key in PEM form as githubAppPrivateKey")
