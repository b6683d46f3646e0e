"""What the webhook, the API and the dashboard have in common: errors, security headers and reading a body."""

from http import HTTPStatus

import anyio
from aiohttp import web

from reconciler.model.errors import LockstepError

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with no policy allowed, no string can become markup
    "trusted-types 'none'",
)
SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class HttpError(LockstepError):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


async def read_body(request: web.Request, *, limit: int, timeout: float) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(timeout):
            while max(len(body), request.content_length or 0) <= limit:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                body.extend(chunk)
    except TimeoutError:
        raise HttpError(HTTPStatus.REQUEST_TIMEOUT, "the body arrived too slowly") from None
    except (web.RequestPayloadError, ConnectionError):
        raise HttpError(HTTPStatus.BAD_REQUEST, "the body is cut short or badly encoded") from None
    raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over {limit:,} bytes")
