"""Requests to Lockstep's API.

The token goes only to the address that the user gave, over TLS or to loopback. No redirect is followed, and no error
quotes the token, or a reply that is not the API's own.
"""

import ipaddress
import re
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import anyio
import msgspec
from yarl import URL

from reconciler.cli.target import Target
from reconciler.kube.errors import ApiError, ConfigError, KubeError, TransportError
from reconciler.web.rest.messages import Problem

T = TypeVar("T")

_REPLY = aiohttp.ClientTimeout(sock_connect=10, sock_read=150)  # longer than the server takes to give up on a diff
_STREAM = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)  # several heartbeats
_BUSY_TRIES = 60


def server_url(text: str) -> URL:
    """The text is not quoted, since it may be a link to the dashboard with a token in it."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password or url.query or url.fragment:
        raise ConfigError("--server takes a URL such as https://lockstep.example.com, with no user, `?` or `#`")
    if url.scheme == "http" and not _is_loopback(url.host):
        raise ConfigError("a token goes over plain HTTP only to loopback: give --server an https:// URL")
    return url


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _trust(authority: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise ConfigError(f"cannot use --certificate-authority: {error.strerror}") from None


class ApiHttp:
    def __init__(self, target: Target, session: aiohttp.ClientSession) -> None:
        self._target = target
        self._session = session
        self._url = url = server_url(target.server or "")
        self._options: dict[str, Any] = {"allow_redirects": False}
        if url.scheme == "https":  # a proxy would read the token of a plain request
            proxy = None if urllib.request.proxy_bypass(url.host or "") else urllib.request.getproxies().get("https")
            self._options |= {"ssl": _trust(target.certificate_authority), "proxy": proxy}

    async def call(self, path: str, query: Mapping[str, str], reply: type[T], body: object = None) -> T:
        """With a body it is a POST, which is never sent again once it may have been carried out."""
        async with self._open(path, query, body, _REPLY) as response:
            return self._decode(await response.read(), reply)  # type: ignore[no-any-return]

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str], message: Any) -> AsyncIterator[AsyncIterator[Any]]:
        """The messages of that type. A stream that ends is an error, so leave the block once you have enough."""

        async def messages(response: aiohttp.ClientResponse) -> AsyncIterator[Any]:
            pending = bytearray()
            async for chunk in response.content.iter_any():
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        if isinstance(found := self._decode(line, message | Problem), Problem):
                            raise self._refusal(found)
                        yield found
            raise TransportError(f"{self._url} has closed the stream")

        async with self._open(f"stream/{path}", query, None, _STREAM) as response:
            yield messages(response)

    @asynccontextmanager
    async def _open(
        self, path: str, query: Mapping[str, str], body: object, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = (self._url / "api/v1" / path).with_query({name: value for name, value in query.items() if value})
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            for tries_left in reversed(range(_BUSY_TRIES)):
                headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": "application/json"}
                options: dict[str, Any] = self._options | {"data": data, "headers": headers, "timeout": timeout}
                async with self._session.request(method, url, **options) as response:
                    if response.status == HTTPStatus.OK:
                        yield response
                        return
                    if response.status != HTTPStatus.TOO_MANY_REQUESTS or not tries_left:
                        raise await self._failure(response)
                await anyio.sleep(1)
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "it is not valid")
            advice = "For a private CA, use --certificate-authority"
            raise ConfigError(f"the certificate of {self._url} is not trusted: {reason}. {advice}") from None
        except aiohttp.ClientConnectorError as error:
            raise TransportError(f"cannot connect to {self._url}: {error.strerror}") from None
        except (aiohttp.ClientError, TimeoutError) as error:  # its text may quote the request or the reply
            raise TransportError(f"no complete reply from {self._url} ({type(error).__name__})") from None

    def _token(self) -> str:
        """A file is read each time, since the kubelet replaces a projected token."""
        try:
            token = self._target.token_file.read_text("latin-1") if self._target.token_file else self._target.token
        except OSError as error:  # without the path, which may be a token after the wrong flag
            raise ConfigError(f"cannot read --token-file: {error.strerror}") from None
        if not re.fullmatch(r"[!-~]+", token := (token or "").strip()):
            raise ConfigError("the token is empty, or has spaces or other characters that no token has")
        return token

    def _decode(self, data: bytes | bytearray, kind: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=kind)
        except ValueError:
            raise KubeError(f"the reply of {self._url} is not that of this version of Lockstep's API") from None

    async def _failure(self, response: aiohttp.ClientResponse) -> ApiError:
        if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
            return ApiError(response.status, message=f"{self._url} redirects, and a token follows no redirect")
        with suppress(ValueError):
            return self._refusal(msgspec.json.decode(await response.read(), type=Problem))
        return ApiError(response.status, message=f"{self._url} answered HTTP {response.status}")

    def _refusal(self, problem: Problem) -> ApiError:
        return ApiError(problem.status, message=problem.error.replace(self._token(), "(the token)"))
