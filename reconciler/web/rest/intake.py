"""Reads a request's token, app and body, and refuses what is malformed, too large or from another site."""

import re
from http import HTTPStatus
from typing import TypeVar

import anyio
import msgspec
from aiohttp import web

from reconciler.model.application import AppKey
from reconciler.web.rest.messages import HttpError

T = TypeVar("T")

MAX_BODY = 256 * 1024
_READ_DEADLINE = 10
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE | re.ASCII)


def refuse_other_sites(request: web.Request) -> None:
    """No cookie counts here, but a proxy in front may turn one into a token."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:
        origin = request.headers.get("Origin")
        is_own = origin is None or origin.partition("://")[2] == request.host
    if not is_own:
        raise HttpError(HTTPStatus.FORBIDDEN, "requests from other sites are refused")


def token_of(request: web.Request) -> str:
    if not (found := _BEARER.fullmatch(request.headers.get("Authorization", "").strip())):
        raise HttpError(HTTPStatus.UNAUTHORIZED, "send a Kubernetes token as `Authorization: Bearer TOKEN`")
    return found[1]


def app_key(namespace: str, name: str) -> AppKey:
    if not (_NAME.fullmatch(namespace) and _NAME.fullmatch(name)):
        raise HttpError(HTTPStatus.BAD_REQUEST, "names and namespaces are lower-case letters, digits, `-` and `.`")
    return AppKey(namespace, name)


async def body_of(request: web.Request, kind: type[T]) -> T:
    if request.content_type != "application/json":  # which no form can send
        raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`")
    try:
        with anyio.fail_after(_READ_DEADLINE):
            body = await request.clone(client_max_size=MAX_BODY).read()
        return msgspec.json.decode(body or b"{}", type=kind)
    except web.HTTPRequestEntityTooLarge:
        raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over {MAX_BODY:,} bytes") from None
    except TimeoutError:
        raise HttpError(HTTPStatus.REQUEST_TIMEOUT, "the body arrived too slowly") from None
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"the body is malformed: {error}") from None
