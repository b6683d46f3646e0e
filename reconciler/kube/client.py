"""The client for one cluster. It sends and returns raw JSON, not generated models.

Every request has a timeout. One is repeated only after a 401 or a 429, with which the server says that it did nothing,
so no retry can write twice. `write_fence` is checked just before a write is sent, which stops a replica that has
lost its Lease.
"""

import copy
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple, Self, TypeAlias

import aiohttp
import anyio
import msgspec
import structlog
from cachetools import FIFOCache

from reconciler.kube.auth import Authenticator, Credential
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, KubeError, ReadOnlyError, SilenceError, TransportError
from reconciler.kube.transport import LineSplitter, Params, Pool, encode_body, encode_target, keep_alive, warning_texts
from reconciler.model.objects import Obj

log = structlog.get_logger()

JSON = "application/json"
TIMEOUT = 30
QUEUE_TIMEOUT = 120
MAX_THROTTLED_RETRIES = 5
_REMEMBERED_WARNINGS = 1000
# A POST to these groups asks a question, and stores nothing.
_REVIEWS = ("/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/")

# Called just before each attempt to send a write that is no dry run, after all waiting. It may raise to stop it.
write_fence: ContextVar[Callable[[], None] | None] = ContextVar("write_fence", default=None)

# Told the method, path and status (0 without a reply) of each attempt, and whether it was a dry run.
Observer: TypeAlias = Callable[[str, str, int, bool], None]


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


@dataclass(frozen=True, repr=False)
class _Request:
    method: str
    path: str
    target: str
    headers: Sequence[tuple[str, str]]
    timeout: float
    body: bytes | None = None
    dry_run: bool = False

    @property
    def writes(self) -> bool:
        return not (self.method in ("GET", "HEAD") or self.dry_run or self.path.startswith(_REVIEWS))

    @property
    def timed_out(self) -> str:
        return f"no reply to {self.method} {self.path} within {self.timeout:g} s"


class KubeClient:
    """An async context manager. A `timeout` limits each attempt, and also the total wait for a throttling server."""

    def __init__(
        self,
        connection: Connection,
        *,
        concurrency: int = 32,
        read_only: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self.connection = connection
        self.read_only = read_only
        self._observer = observer
        self._slots = anyio.Semaphore(concurrency, fast_acquire=True)
        self._authenticator = Authenticator(connection.credentials)
        self._impersonation = connection.impersonation
        self._warned: FIFOCache[str, None] = FIFOCache(_REMEMBERED_WARNINGS)

    async def __aenter__(self) -> Self:
        self._pool = Pool(self.connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(5, shield=True):
            await self._pool.close()

    def impersonating(self, user: str) -> "KubeClient":
        """A view of this open client that acts as `user`. It shares everything else, and needs no closing."""
        if not user.strip() or not user.isprintable():
            raise KubeError(f"cannot impersonate {user!r}")  # the server takes an empty name for none at all
        view = copy.copy(self)
        view._impersonation = (("Impersonate-User", user),)
        return view

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = TIMEOUT,
    ) -> bytes:
        headers = self._headers(accept)
        encoded = None if body is None else encode_body(body)
        if encoded is not None:
            headers.append(("Content-Type", content_type))
        method = method.upper()
        dry_run = _is_dry_run(method, params, body)
        request = _Request(method, path, encode_target(path, params), headers, timeout, encoded, dry_run)
        if request.writes and self.read_only:
            raise ReadOnlyError(f"{method} {path} was not sent: this client is read-only")
        return (await self._exchange(request)).body

    async def json(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = TIMEOUT,
    ) -> Obj:
        reply = await self.request(
            method, path, params=params, body=body, content_type=content_type, accept=accept, timeout=timeout
        )
        try:
            return msgspec.json.decode(reply, type=dict[str, Any])
        except ValueError:
            raise TransportError(f"{self.connection.server}: the reply to {method} {path} is no JSON object") from None

    async def get_if_changed(self, path: str, etag: str, *, accept: str = JSON, timeout: float = TIMEOUT) -> Reply:
        """The reply's status is 304 if `etag` still holds."""
        headers = self._headers(accept) + ([("If-None-Match", etag)] if etag else [])
        return await self._exchange(_Request("GET", path, encode_target(path, None), headers, timeout))

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, *, accept: str = JSON, idle_timeout: float = 600
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long reply. They end when the server ends it; a cut or silence raises TransportError."""
        request = _Request("GET", path, encode_target(path, params), self._headers(accept), min(TIMEOUT, idle_timeout))
        opened: list[aiohttp.ClientResponse] = []

        async def attempt(credential: Credential) -> Reply:
            async with self._attempt(request, credential, idle_timeout) as response:
                opened.append(response)
                body = b"" if response.status == HTTPStatus.OK else await response.read()
                return Reply(response.status, response.headers, body)

        try:
            await self._until_accepted(request, attempt)
            keep_alive(opened[-1])
            async with aclosing(self._lines(opened[-1], f"{path} was silent for {idle_timeout:g} s")) as lines:
                yield lines
        finally:
            for response in opened:
                response.close()

    async def _lines(self, response: aiohttp.ClientResponse, timed_out: str) -> AsyncGenerator[bytes]:
        splitter = LineSplitter()
        with self._pool.failures(timed_out):
            try:
                while chunk := await response.content.readany():
                    for line in splitter.feed(chunk):
                        yield line
            except aiohttp.SocketTimeoutError:
                raise SilenceError(f"{self.connection.server}: {timed_out}") from None
        if splitter.mid_line:
            raise TransportError(f"{self.connection.server}: the stream ended in the middle of a line")

    async def _exchange(self, request: _Request) -> Reply:
        async def attempt(credential: Credential) -> Reply:
            async with self._attempt(request, credential) as response:
                return Reply(response.status, response.headers, await response.read())

        return await self._until_accepted(request, attempt, queue=True)

    async def _until_accepted(
        self, request: _Request, attempt: Callable[[Credential], Awaitable[Reply]], *, queue: bool = False
    ) -> Reply:
        """Tries again only after a 401 or a 429, with which the server says that it did nothing."""
        renewed, throttled, waited = False, 0, 0.0
        while True:
            async with self._slot() if queue else nullcontext():
                credential = await self._authenticator.current()
                reply = await attempt(credential)
            if reply.status < HTTPStatus.MULTIPLE_CHOICES or reply.status == HTTPStatus.NOT_MODIFIED:
                return reply
            if reply.status == HTTPStatus.UNAUTHORIZED and not renewed:
                renewed = True
                if await self._authenticator.replace(credential):
                    continue
            if reply.status == HTTPStatus.TOO_MANY_REQUESTS and throttled < MAX_THROTTLED_RETRIES:
                delay = _retry_after(reply.headers)
                throttled, waited = throttled + 1, waited + delay
                if waited <= request.timeout:
                    await anyio.sleep(delay * random.uniform(1, 1.2))  # so that a throttled burst returns spread out
                    continue
            raise ApiError.from_reply(reply.status, reply.body)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        with anyio.move_on_after(QUEUE_TIMEOUT) as wait:
            await self._slots.acquire()
        if wait.cancelled_caught:
            raise TransportError(f"{self.connection.server}: earlier requests held up this one for {QUEUE_TIMEOUT} s")
        try:
            yield
        finally:
            self._slots.release()

    @asynccontextmanager
    async def _attempt(
        self, request: _Request, credential: Credential, idle_timeout: float | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            with self._pool.failures(request.timed_out), anyio.fail_after(request.timeout):
                response = await self._pool.send(
                    request.method,
                    request.target,
                    request.headers,
                    request.body,
                    credential,
                    idle_timeout=idle_timeout,
                    before_sending=write_fence.get() if request.writes else None,
                )
                self._log_warnings(request, response.headers.getall("Warning", ()))
                yield response
        except TransportError:
            self._observe(request, 0)
            raise
        self._observe(request, response.status)

    def _headers(self, accept: str) -> list[tuple[str, str]]:
        encoding = "gzip" if self.connection.compress else "identity"
        return [("Accept", accept), ("Accept-Encoding", encoding), ("User-Agent", "lockstep"), *self._impersonation]

    def _observe(self, request: _Request, status: int) -> None:
        if self._observer:
            self._observer(request.method, request.path, status, request.dry_run)

    def _log_warnings(self, request: _Request, headers: Sequence[str]) -> None:
        for text in warning_texts(headers):
            if text not in self._warned:
                self._warned[text] = None
                log.warning("the API server warns", warning=text, server=self.connection.server, path=request.path)


def _is_dry_run(method: str, params: Params | None, body: object) -> bool:
    if method == "DELETE" and body is not None:
        # The server takes the options of a delete from its body if it has one, and then ignores the query.
        return isinstance(body, dict) and bool(body.get("dryRun"))
    return bool(params and params.get("dryRun"))


def _retry_after(headers: Mapping[str, str]) -> float:
    seconds = headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 1.0
