"""Takes a request through its checks to an endpoint, and turns the result or the error into a reply."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import cache
from http import HTTPStatus

import anyio
import msgspec
import structlog
from aiohttp import web
from anyio import to_thread

from reconciler.explain.actions import RefusedError
from reconciler.explain.apps import NoSuchAppError
from reconciler.kube.errors import KubeError
from reconciler.manager.manager import Manager
from reconciler.model.application import AppKey
from reconciler.model.application_set import PREFIX
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.web.common import SECURITY_HEADERS, HttpError, read_body
from reconciler.web.rest.backend import Backend, Call
from reconciler.web.rest.endpoints import ENDPOINTS, Cost, Endpoint
from reconciler.web.rest.messages import Problem
from reconciler.web.rest.openapi import JSON, JSON_LINES, describe
from reconciler.web.rest.quota import Quota

log = structlog.get_logger()

_HEADERS = SECURITY_HEADERS | {"Cache-Control": "no-store"}
_ADVICE: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}
_STATUSES = (
    (NoSuchAppError, HTTPStatus.NOT_FOUND),
    (RefusedError, HTTPStatus.CONFLICT),
    ((KubeError, RepositoryUnavailableError), HTTPStatus.BAD_GATEWAY),
    (LockstepError, HTTPStatus.UNPROCESSABLE_ENTITY),
)
_ROUTES = [(re.compile(each.path.replace("{name}", "(?P<name>[^/]+)")), each) for each in ENDPOINTS]
_SEND_TIMEOUT = 30
_READ_TIMEOUT = 10
MAX_BODY = 256 * 1024
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE | re.ASCII)


class Api:
    def __init__(self, manager: Manager) -> None:
        self._backend = Backend(manager)
        self._quotas: dict[Cost, Quota] = {
            "requests": Quota("requests", running=8, in_all=256, per_user=64, seconds=60),
            "lists": Quota("lists", running=2, in_all=32, per_user=8, seconds=60),
            "inspections": Quota("inspections", running=6, in_all=64, per_user=12, seconds=60),
            "diffs": Quota("diffs", running=2, in_all=16, per_user=4, seconds=120),
            "streams": Quota("streams", running=256, in_all=256, per_user=32, seconds=None),
        }

    async def close(self) -> None:
        await self._backend.inspector.aclose()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except Exception as error:
            problem = _problem(error)
            return _reply(problem, problem.status)

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        _refuse_other_sites(request)
        path = request.match_info["path"]
        if (request.method, path) == ("GET", "/openapi.json"):
            return _reply(await to_thread.run_sync(_description))
        user = await self._backend.access.authenticate(_token_of(request))
        endpoint, name = _route(request, path)
        namespace = request.query.get("namespace") or self._backend.manager.config.namespace
        key = _app_key(namespace, name) if name else AppKey(namespace, "")
        if endpoint.is_for_sets:
            key = key._replace(name=PREFIX + name)
        call = Call(self._backend, user, key, request.query)
        if name:
            await self._backend.access.require_reading(user, key)
        if endpoint.right and endpoint.method == "GET":
            await self._backend.access.require(user, endpoint.right, key)
        arguments = [await _action_body(call, endpoint, request)] if endpoint.method == "POST" else []
        async with self._quotas[endpoint.cost].slot(user.name):
            if endpoint.cost == "streams":
                return await _stream(request, endpoint.handler(call))
            result = await endpoint.handler(call, *arguments)
        if arguments:  # the cluster's audit log names only the controller
            log.info("action requested", action=endpoint.handler.__name__, app=str(key), user=user.name)
        return _reply(result)


_description = cache(describe)


def _refuse_other_sites(request: web.Request) -> None:
    """No cookie counts here, but a proxy in front may turn one into a token."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:
        origin = request.headers.get("Origin")
        is_own = origin is None or origin.partition("://")[2] == request.host
    if not is_own:
        raise HttpError(HTTPStatus.FORBIDDEN, "requests from other sites are refused")


def _token_of(request: web.Request) -> str:
    if not (found := _BEARER.fullmatch(request.headers.get("Authorization", "").strip())):
        raise HttpError(HTTPStatus.UNAUTHORIZED, "send a Kubernetes token as `Authorization: Bearer TOKEN`")
    return found[1]


def _app_key(namespace: str, name: str) -> AppKey:
    if not (_NAME.fullmatch(namespace) and _NAME.fullmatch(name)):
        raise HttpError(HTTPStatus.BAD_REQUEST, "names and namespaces are lower-case letters, digits, `-` and `.`")
    return AppKey(namespace, name)


async def _action_body(call: Call, endpoint: Endpoint, request: web.Request) -> object:
    """It is read only for a user who has the endpoint's right."""
    assert endpoint.right, "an action must name its right"
    if refusal := await call.backend.why_not_act(call.user, endpoint.right, call.key):
        raise HttpError(HTTPStatus.FORBIDDEN, refusal)
    call.backend.require_ours(call.key)
    if request.content_type != JSON:  # which no form can send
        raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`")
    body = await read_body(request, limit=MAX_BODY, timeout=_READ_TIMEOUT)
    try:
        return msgspec.json.decode(body or b"{}", type=endpoint.types["body"])
    except (ValueError, RecursionError) as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"the body is malformed: {error}") from None


def _route(request: web.Request, path: str) -> tuple[Endpoint, str]:
    """The endpoint, and the app's name if the path has one."""
    for pattern, endpoint in _ROUTES:
        if found := pattern.fullmatch(path):
            if request.method != endpoint.method:
                raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, f"{endpoint.path} takes {endpoint.method}")
            if not set(request.query) <= set(endpoint.parameters):  # `?dryRun=true` must not be a real sync
                known = ", ".join(endpoint.parameters) or "none"
                raise HttpError(HTTPStatus.BAD_REQUEST, f"a query parameter is unknown: this endpoint takes {known}")
            return endpoint, found.groupdict().get("name", "")
    raise HttpError(HTTPStatus.NOT_FOUND, "there is no such endpoint: /api/v1/openapi.json lists them")


def _reply(value: object, status: int = HTTPStatus.OK) -> web.Response:
    headers = _HEADERS | _ADVICE.get(status, {})
    return web.Response(body=msgspec.json.encode(value), status=status, content_type=JSON, headers=headers)


def _problem(error: Exception) -> Problem:
    if isinstance(error, HttpError):
        return Problem(error.status, str(error))
    if isinstance(error, LockstepError):
        return Problem(next(status for kinds, status in _STATUSES if isinstance(error, kinds)), str(error))
    # Only our own errors are known to hold no secret, so the text of any other is not shown.
    log.error("an API request failed", exc_info=error)
    return Problem(HTTPStatus.INTERNAL_SERVER_ERROR, "an internal error: the controller's log has the details")


async def _stream(request: web.Request, messages: AsyncGenerator[object]) -> web.StreamResponse:
    """An error before the first message is the reply's status. A later one is the last message."""
    response = web.StreamResponse(headers=_HEADERS | {"Content-Type": JSON_LINES, "X-Accel-Buffering": "no"})
    async with aclosing(messages):
        message = await anext(messages)
        with suppress(ConnectionError, TimeoutError):  # the reader has gone, or has stopped reading
            await response.prepare(request)
            while True:
                with anyio.fail_after(_SEND_TIMEOUT):
                    await response.write(msgspec.json.encode(message) + b"\n")
                if isinstance(message, Problem):
                    break
                try:
                    message = await anext(messages)
                except StopAsyncIteration:
                    break
                except Exception as error:
                    message = _problem(error)
    return response
