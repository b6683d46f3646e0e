"""The HTTP connections to one cluster, and the encoding of requests and replies.

A write is sent at most once; retries are the client's decision. Network errors become `TransportError`, in words that
never quote a header or a password.
"""

import os
import re
import socket
import ssl
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from types import SimpleNamespace
from typing import TypeAlias
from urllib.parse import quote, urlencode

import aiohttp
import anyio
import msgspec
from yarl import URL

from reconciler.kube.auth import Credential
from reconciler.kube.connection import Connection, is_loopback
from reconciler.kube.errors import KubeError, SilenceError, TransportError

CONNECT_TIMEOUT = 10
_READ_BUFFER = 1 << 16
_BACKLOG = 1 << 14  # bytes. After a read of so many, more are likely to be waiting
# A peer that is gone without a word is noticed after about a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
# A POST to these groups asks a question, and stores nothing.
_REVIEWS = ("/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/")
Params: TypeAlias = Mapping[str, str | int | None]

# The server reads an apply as YAML, which refuses or alters these when they are bare: U+007F-009F, U+2028, U+2029,
# U+FEFF, U+FFFE and U+FFFF. All else must stay bare, since it also refuses escaped surrogate pairs.
_UNSAFE_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    path: str
    params: Params | None
    headers: Sequence[tuple[str, str]]
    timeout: float
    body: bytes | None = None
    dry_run: bool = False
    idle_timeout: float | None = None  # set for a stream, and only then
    batch_period: float = 0  # seconds between two reads of a stream that has no backlog

    @property
    def writes(self) -> bool:
        return not (self.method in ("GET", "HEAD") or self.dry_run or self.path.startswith(_REVIEWS))

    @property
    def target(self) -> str:
        params = self.params or {}
        pairs = [(k, str(v).lower() if isinstance(v, bool) else v) for k, v in params.items() if v is not None]
        target = quote(self.path, safe="/%:@?=&,+")
        return f"{target}{'&' if '?' in target else '?'}{urlencode(pairs)}" if pairs else target


class Pool:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._proxy = connection.proxy()
        server = URL(connection.server)
        self._base = str(server).rstrip("/")
        self._secure = server.scheme == "https"
        self._may_authenticate = self._secure or is_loopback(server.host or "")
        self._context: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None
        self._context_lock = anyio.Lock()

        last_check = aiohttp.TraceConfig()
        last_check.on_request_headers_sent.append(_before_first_byte)
        # Each watch holds a connection, so any limit would be reached. The pool of kubernetes-asyncio would first load
        # all of the system's authorities, which stops the event loop for a tenth of a second.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), trace_configs=[last_check])

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self, request: Request, credential: Credential, before_sending: Callable[[], None] | None
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """The reply and its body. That of an accepted stream is left for `lines`, and the caller closes the reply.

        `before_sending` runs when the connection is ready.
        """
        if self._session.closed:
            raise KubeError(f"the client for {self._connection.server} is closed")
        headers = list(request.headers)
        if credential.authorization and self._may_authenticate:
            headers.append(("Authorization", credential.authorization))
        timed_out = f"no reply to {request.method} {request.path} within {request.timeout:g} s"
        with self._failures(timed_out), anyio.fail_after(request.timeout):
            response = await self._session.request(
                request.method,
                URL(self._base + request.target, encoded=True),
                headers=headers,
                data=request.body,
                ssl=await self._tls_context(credential) if self._secure else True,
                server_hostname=(self._secure and self._connection.tls.server_name) or None,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT, sock_read=request.idle_timeout),
                read_bufsize=_READ_BUFFER,
                middlewares=() if request.method == "GET" else (self._never_resend,),
                trace_request_ctx=before_sending,
            )
            if request.idle_timeout is not None and response.status == HTTPStatus.OK:
                _keep_alive(response)
                return response, b""
            return response, await response.read()

    async def lines(self, request: Request, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
        splitter, timed_out = LineSplitter(), f"{request.path} was silent for {request.idle_timeout:g} s"
        with self._failures(timed_out):
            try:
                while chunk := await response.content.readany():
                    for line in splitter.feed(chunk):
                        yield line
                    if request.batch_period and len(chunk) < _BACKLOG:
                        await _leave_unread(response, request.batch_period)
            except aiohttp.SocketTimeoutError:
                raise SilenceError(f"{self._connection.server}: {timed_out}") from None
        if splitter.mid_line:
            raise TransportError(f"{self._connection.server}: the stream ended in the middle of a line")

    async def chunks(self, request: Request, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
        with self._failures(f"{request.path} was silent for {request.idle_timeout:g} s"):
            while chunk := await response.content.readany():
                yield chunk

    @contextmanager
    def _failures(self, timed_out: str) -> Iterator[None]:
        """Turns what the network can raise into TransportError. `timed_out` says what a timeout means here."""
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure(error, timed_out) from None

    def _failure(self, error: Exception, timed_out: str) -> TransportError:
        via = f" (through the proxy {self._proxy.host}:{self._proxy.port})" if self._proxy else ""
        return TransportError(f"{self._connection.server}{via}: {_describe(error, timed_out)}")

    async def _never_resend(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # On these two errors aiohttp would repeat a PUT or a DELETE, which the server may already have carried out.
        try:
            return await send(request)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            raise self._failure(error, "timed out") from None

    async def _tls_context(self, credential: Credential) -> ssl.SSLContext:
        """Connections are pooled by context, so a new client certificate is never sent over an old connection."""
        pair = (credential.certificate, credential.key)
        if self._context is None or self._context[0] != pair:
            async with self._context_lock:
                if self._context is None or self._context[0] != pair:
                    self._context = pair, await anyio.to_thread.run_sync(self._connection.tls.context, credential)
        return self._context[1]


async def _leave_unread(response: aiohttp.ClientResponse, seconds: float) -> None:
    """Waking for an event costs several times as much as decoding it, so events are left to gather."""
    transport = response.connection.transport if response.connection else None
    if transport and not transport.is_closing():
        transport.pause_reading()
        await anyio.sleep(seconds)
        if not transport.is_closing():
            transport.resume_reading()


def _keep_alive(response: aiohttp.ClientResponse) -> None:
    """Has the kernel probe the connection of a long reply, on which silence is normal."""
    transport = response.connection.transport if response.connection else None
    sock = transport.get_extra_info("socket") if transport else None
    if sock is None:
        return
    with suppress(OSError):  # it may be closed already, which the next read reports
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _before_first_byte(_session: aiohttp.ClientSession, trace: SimpleNamespace, _params: object) -> None:
    # Despite its name, aiohttp gives this signal just before it writes the headers.
    if trace.trace_request_ctx:
        trace.trace_request_ctx()


def _describe(error: Exception, timed_out: str) -> str:
    """In words of our own, because aiohttp's can quote headers and the proxy's password."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            problem = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return f"the server's certificate is not trusted: {problem}"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ConnectionTimeoutError():
            return f"cannot connect within {CONNECT_TIMEOUT} s"
        case aiohttp.ClientConnectorError():
            return f"cannot connect: {_system_cause(error.os_error)}"
        case TimeoutError() if not error.errno:
            return timed_out
        case aiohttp.ClientResponseError():
            return "the reply is not valid HTTP"
        case OSError() if error.errno:
            return f"the connection was lost: {_system_cause(error)}"
    return "the connection was closed before the reply was complete"


def _system_cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if error.errno and error.errno > 0 and not isinstance(error.__cause__, ssl.SSLError):
        return os.strerror(error.errno)
    return error.strerror or "the connection was closed"


def encode_body(body: object) -> bytes:
    """JSON that means the same when it is read as YAML. Bytes are taken to be JSON already."""
    try:
        encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise KubeError("the object holds text that is not valid Unicode") from None
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _UNSAFE_IN_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), encoded)


def warning_texts(headers: Iterable[str]) -> Iterator[str]:
    for header in headers:
        for text in _WARNING.findall(header):
            yield re.sub(r"\\(.)", r"\1", text)


class LineSplitter:
    """Cuts chunks into lines of any length, looking at each byte once."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    @property
    def mid_line(self) -> bool:
        return bool(self._pieces)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without their line ends and without empty ones."""
        *lines, rest = chunk.split(b"\n")
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces.clear()
        if rest:
            self._pieces.append(rest)
        return [line for line in lines if line]
