"""The HTTP client for chart repositories, registries, value files and the APIs that generators ask.

A reply has a limit on its size and its time. Redirects are followed here and not by aiohttp, so that credentials and
client certificates go only to the server that they belong to. No error shows a URL's userinfo or query.
"""

import hashlib
import ipaddress
import ssl
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple
from urllib.request import getproxies_environment

import aiohttp
import anyio
from anyio import to_thread
from multidict import CIMultiDictProxy
from yarl import URL

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.model.objects import comma_list
from reconciler.sources.credentials import Credentials, RepoAccess, basic_auth

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_SUCCESS = (HTTPStatus.OK, HTTPStatus.CREATED)
_MAX_REDIRECTS = 10
_DEADLINE = 300  # seconds, for one download with its redirects


class AccessDeniedError(RenderError):
    pass


class NotFoundError(RenderError):
    pass


class Request(NamedTuple):
    url: URL
    access: RepoAccess
    limit: int  # bytes
    authorization: str = ""
    trusted: bool = True  # whether `url` may see the authorization and the client certificate
    into: Path | None = None  # where the body goes, if not into the reply
    accept: str = "*/*"
    method: str = "GET"
    compress: bool = False  # only for text: some servers label a .tgz as compressed in transit
    headers: Mapping[str, str] = MappingProxyType({})
    body: bytes | None = None
    silence: float = 60  # seconds that the server may say nothing
    is_api: bool = False  # the body of an error is read too, and no other server may answer in this one's place


class Reply(NamedTuple):
    url: URL  # after redirects
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes = b""
    digest: str = ""

    def checked(self) -> "Reply":
        if self.status not in _SUCCESS:
            raise _status_error(self.url, self.status)
        return self


class Transport:
    def __init__(self, credentials: Callable[[], Credentials]) -> None:
        self._credentials = credentials
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def send(self, request: Request) -> Reply:
        """Follows redirects. The body is read only on success, unless `is_api`."""
        url = request.url
        with anyio.move_on_after(_DEADLINE):
            for _ in range(_MAX_REDIRECTS):
                reply = await self._exchange(request, url)
                if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                    return reply
                url = parse_url(reply.headers["Location"], base=url)
                if request.is_api and not same_server(request.url, url):
                    raise RenderError(f"{shown(request.url)} redirects to another server, {url.origin()}")
            raise RenderError(f"{shown(request.url)} redirects more than {_MAX_REDIRECTS} times")
        raise RepositoryUnavailableError(f"{shown(request.url)} was not downloaded within {_DEADLINE} s")

    async def _exchange(self, request: Request, url: URL) -> Reply:
        trusted = request.trusted and same_server(request.url, url)
        headers = {"Accept": request.accept, "Accept-Encoding": "gzip" if request.compress else "identity"}
        headers |= request.headers
        if authorization := (trusted and request.authorization) or basic_auth(url.user or "", url.password or ""):
            headers["Authorization"] = authorization
        try:
            async with self._open_session().request(
                request.method,
                url.with_user(None),
                headers=headers,
                data=request.body,
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=request.silence),
                allow_redirects=False,
                auto_decompress=request.compress,
                ssl=await self._tls(url, request.access, trusted),
                proxy=_proxy_for(url, request.access),
            ) as response:
                reply = Reply(url, response.status, response.headers)
                is_wanted = reply.status in _SUCCESS or request.is_api
                return await _read_body(response, request, reply) if is_wanted else reply
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _network_error(url, error) from None  # aiohttp's own text holds whole URLs
        except ValueError:
            raise RenderError(f"cannot ask {shown(url)}: its URL or credentials hold invalid characters") from None

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, limit_per_host=16),  # a hung host must not block the others
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "Lockstep"},
            )
        return self._session

    async def _tls(self, url: URL, access: RepoAccess, trusted: bool) -> ssl.SSLContext | bool:
        if url.scheme != "https":
            return True
        authorities = self._credentials().anonymous(str(url)).ca_data or access.ca_data
        client = f"{access.tls_client_cert_data}\n{access.tls_client_cert_key}".strip() if trusted else ""
        return await to_thread.run_sync(_tls_context, authorities, client, access.insecure)


def parse_url(text: str, base: URL | None = None) -> URL:
    """An HTTP or HTTPS URL. Escapes in its query stay as they are, since a signature may cover them."""
    with suppress(ValueError):
        url = URL(text.strip(), encoded=text.isascii() and " " not in text.strip())
        url = base.join(url) if base else url
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    where = f"{shown(base)} points to" if base else "this is"
    scheme, found, _ = text.partition("://")
    named = f" ({scheme}://...)" if found and scheme.isalnum() else ""
    raise RenderError(f"{where} not a valid http or https URL{named}")


def shown(url: URL) -> str:
    """Without userinfo and query, either of which may be a credential."""
    return str(url.with_user(None).with_query(None))


def same_server(first: URL, second: URL) -> bool:
    """Whether `second` may see what was meant for `first`. An upgrade to HTTPS may."""
    ends = (first.scheme, first.port), (second.scheme, second.port)
    return first.host == second.host and (ends[0] == ends[1] or ends == (("http", 80), ("https", 443)))


def _proxy_for(url: URL, access: RepoAccess) -> str | None:
    """The repository's own proxy, else the process's, which never applies to loopback."""
    if access.proxy:
        proxy, exempt = access.proxy, access.no_proxy
    else:
        environment = getproxies_environment()
        proxy, exempt = environment.get(url.scheme, ""), environment.get("no", "") + ",localhost,127.0.0.0/8,::1"
    if not proxy or any(_exempts(entry.lower(), url) for entry in comma_list(exempt)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, url: URL) -> bool:
    host = url.host or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    suffix = "." + entry.lstrip("*.")
    return entry == "*" or f".{host}".endswith(suffix) or f".{host}:{url.port}".endswith(suffix)


@lru_cache(maxsize=64)
def _tls_context(authorities: str, client: str, insecure: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Helm accepts private CAs that lack the optional extensions
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    try:
        if authorities:
            context.load_verify_locations(cadata=authorities.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise RenderError("the host's entry in argocd-tls-certs-cm is not a PEM certificate") from None
    if client:
        _load_client_certificate(context, client)
    return context


def _load_client_certificate(context: ssl.SSLContext, pem: str) -> None:
    with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL reads keys only from files
        file.write(pem + "\n")
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise RenderError("tlsClientCertData and tlsClientCertKey are not a PEM certificate and its key") from None


async def _read_body(response: aiohttp.ClientResponse, request: Request, reply: Reply) -> Reply:
    body, digest, size = bytearray(), hashlib.sha256(), 0
    async with AsyncExitStack() as stack:
        file = await stack.enter_async_context(await anyio.open_file(request.into, "wb")) if request.into else None
        async for chunk in response.content.iter_any():
            if (size := size + len(chunk)) > request.limit:
                raise RenderError(f"{shown(reply.url)} is larger than the limit of {request.limit:,} bytes")
            digest.update(chunk)
            if file:
                await file.write(chunk)
            else:
                body.extend(chunk)
    return reply._replace(body=bytes(body), digest=f"sha256:{digest.hexdigest()}")


def _status_error(url: URL, status: int) -> RenderError:
    answer = f"{shown(url)} answered HTTP {status}"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return AccessDeniedError(f"{answer}: the credentials are missing or were refused")
    if status == HTTPStatus.NOT_FOUND:
        return NotFoundError(f"{answer}: not found")
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
        return RepositoryUnavailableError(answer)
    return RenderError(answer)


def _network_error(url: URL, error: Exception) -> RenderError:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "")
            return RenderError(
                f"the certificate of {shown(url)} is not trusted ({reason}); add its CA to argocd-tls-certs-cm"
            )
        case aiohttp.ClientConnectorSSLError():
            return RenderError(f"no TLS connection to {shown(url)}: {getattr(error.os_error, 'reason', 'refused')}")
        case aiohttp.InvalidURL():
            return RenderError(f"the URL of {shown(url)} or of its proxy is not valid")
        case aiohttp.ClientHttpProxyError():
            reason = f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientProxyConnectionError():
            reason = "no connection to the proxy"
        case TimeoutError():
            reason = "it did not answer in time"
        case OSError() if error.strerror:
            reason = error.strerror
        case _:
            reason = "the reply was cut short or is not HTTP"
    return RepositoryUnavailableError(f"cannot reach {shown(url)}: {reason}")
