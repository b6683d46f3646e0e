"""The client for one cluster. It sends and returns raw JSON, not generated models.

Every request has a timeout. One is repeated only after a 401 or a 429, with which the server says that it did nothing,
so no retry can write twice. `write_fence` is checked just before a write is sent, which stops a replica that has
lost its Lease.
"""

import copy
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, closing, nullcontext
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict, Unpack

import aiohttp
import anyio
import msgspec
import structlog
from cachetools import FIFOCache

from cache.informer import History
from reconciler.kube.auth import Authenticator, Credential
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, KubeError, ReadOnlyError, TransportError
from reconciler.kube.transport import Params, Pool, Request, encode_body, warning_texts
from reconciler.kube.unreadable import TOO_DEEP
from reconciler.model.objects import Obj

log = structlog.get_logger()

JSON = "application/json"
APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
TIMEOUT = 30
QUEUE_TIMEOUT = 120
MAX_THROTTLED_RETRIES = 5
_REMEMBERED_WARNINGS = 1000

# Called just before each attempt to send a write that is no dry run, after all waiting. It may raise to stop it.
write_fence: ContextVar[Callable[[], None] | None] = ContextVar("write_fence", default=None)

# Told the method, path and status (0 without a reply) of each attempt, and whether it was a dry run.
Observer: TypeAlias = Callable[[str, str, int, bool], None]


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Options(TypedDict, total=False):
    params: Params | None
    body: object
    content_type: str
    accept: str
    timeout: float


class KubeClient:
    """An async context manager. A `timeout` limits each attempt, and also the total wait for a throttling server."""

    def __init__(
        self,
        connection: Connection,
        *,
        concurrency: int = 32,
        read_only: bool = False,
        observer: Observer = lambda *_: None,
        history: History | None = None,
    ) -> None:
        self.connection = connection
        self.history = history or History()
        self._read_only = read_only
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
        request = Request(method, path, params, headers, timeout, encoded, _is_dry_run(method, params, body))
        if request.writes and self._read_only:
            raise ReadOnlyError(f"{method} {path} was not sent: this client is read-only")
        _, reply = await self._send(request)
        return reply

    async def json(self, method: str, path: str, **options: Unpack[_Options]) -> Obj:
        reply = await self.request(method, path, **options)
        try:
            return msgspec.json.decode(reply, type=dict[str, Any])
        except RecursionError:
            raise KubeError(f"the reply to {method} {path} cannot be read: {TOO_DEEP}") from None
        except ValueError:
            raise TransportError(f"{self.connection.server}: the reply to {method} {path} is no JSON object") from None

    async def get_if_changed(self, path: str, etag: str, *, accept: str = JSON, timeout: float = TIMEOUT) -> Reply:
        """The reply's status is 304 if `etag` still holds."""
        headers = self._headers(accept) + ([("If-None-Match", etag)] if etag else [])
        response, body = await self._send(Request("GET", path, None, headers, timeout))
        return Reply(response.status, response.headers, body)

    @asynccontextmanager
    async def stream(
        self,
        path: str,
        params: Params | None = None,
        *,
        accept: str = JSON,
        idle_timeout: float = 600,
        raw: bool = False,
        batch_period: float = 0,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long reply, or its `raw` chunks. A cut or silence raises TransportError."""
        timeout = min(TIMEOUT, idle_timeout)
        request = Request(
            "GET", path, params, self._headers(accept), timeout, idle_timeout=idle_timeout, batch_period=batch_period
        )
        response, _ = await self._send(request)
        with closing(response):
            async with aclosing((self._pool.chunks if raw else self._pool.lines)(request, response)) as lines:
                yield lines

    async def _send(self, request: Request) -> tuple[aiohttp.ClientResponse, bytes]:
        """Tries again only after a 401 or a 429, with which the server says that it did nothing."""
        renewed, throttled, waited = False, 0, 0.0
        while True:
            async with self._slot() if request.idle_timeout is None else nullcontext():
                credential = await self._authenticator.current()
                response, body = await self._attempt(request, credential)
            if response.status < HTTPStatus.MULTIPLE_CHOICES or response.status == HTTPStatus.NOT_MODIFIED:
                return response, body
            if response.status == HTTPStatus.UNAUTHORIZED and not renewed:
                renewed = True
                if await self._authenticator.replace(credential):
                    continue
            if response.status == HTTPStatus.TOO_MANY_REQUESTS and throttled < MAX_THROTTLED_RETRIES:
                delay = _retry_after(response.headers)
                throttled, waited = throttled + 1, waited + delay
                if waited <= request.timeout:
                    await anyio.sleep(delay * random.uniform(1, 1.2))  # so that a throttled burst returns spread out
                    continue
            raise ApiError.from_reply(response.status, body)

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

    async def _attempt(self, request: Request, credential: Credential) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            response, body = await self._pool.send(request, credential, write_fence.get() if request.writes else None)
        except TransportError:
            self._observer(request.method, request.path, 0, request.dry_run)
            raise
        self._observer(request.method, request.path, response.status, request.dry_run)
        for text in warning_texts(response.headers.getall("Warning", ())):
            if text not in self._warned:
                self._warned[text] = None
                shown = "(not shown, since it is about a Secret)" if "/secrets" in request.path else text
                log.warning("the API server warns", warning=shown, server=self.connection.server, path=request.path)
        return response, body

    def _headers(self, accept: str) -> list[tuple[str, str]]:
        encoding = "gzip" if self.connection.compress else "identity"
        return [("Accept", accept), ("Accept-Encoding", encoding), ("User-Agent", "lockstep"), *self._impersonation]


def _is_dry_run(method: str, params: Params | None, body: object) -> bool:
    if method == "DELETE" and body is not None:
        # The server takes the options of a delete from its body if it has one, and then ignores the query.
        return isinstance(body, dict) and bool(body.get("dryRun"))
    return bool(params and params.get("dryRun"))


def _retry_after(headers: Mapping[str, str]) -> float:
    seconds = headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 1.0
