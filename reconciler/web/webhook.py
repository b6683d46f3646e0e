"""`POST /api/webhook`: refreshes the apps that a push affects, without waiting for the next poll."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

import anyio
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from anyio import to_thread

from reconciler.web.webhook_providers import WebhookRejectedError, parse
from reconciler.web.webhook_push import Push

__all__ = ["Push", "WebhookRejectedError", "parse", "webhook_handler"]

log = structlog.get_logger()

MAX_PAYLOAD = 50 * 1024 * 1024
_READ_DEADLINE = 60  # seconds


def webhook_handler(secrets: Callable[[], Mapping[str, str]], on_push: Callable[[Push], Awaitable[int]]) -> Handler:
    """`secrets` is asked on each request; see `parse`. `on_push` returns how many apps it refreshed."""
    parsing = anyio.CapacityLimiter(2)  # anyone can post here, and must not use up the service's threads

    async def handle(request: web.Request) -> web.Response:
        try:
            body = await _read_body(request)
            push = await to_thread.run_sync(parse, request.headers, body, secrets(), limiter=parsing)
        except WebhookRejectedError as error:
            log.warning("webhook rejected", reason=str(error), sender=request.remote)
            return web.json_response({"error": str(error)}, status=error.status)
        return web.json_response({"refreshed": await on_push(push) if push else 0})

    return handle


async def _read_body(request: web.Request) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(_READ_DEADLINE):
            while max(len(body), request.content_length or 0) <= MAX_PAYLOAD:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                body.extend(chunk)
    except TimeoutError:
        raise WebhookRejectedError(HTTPStatus.REQUEST_TIMEOUT, "the payload arrived too slowly") from None
    except (web.RequestPayloadError, ConnectionError):
        raise WebhookRejectedError(HTTPStatus.BAD_REQUEST, "the payload is cut short or badly encoded") from None
    raise WebhookRejectedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the payload is over {MAX_PAYLOAD:,} bytes")
