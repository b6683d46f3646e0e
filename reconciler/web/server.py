"""The service's HTTP server: probes, metrics, the webhook, the API and the dashboard's files."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from reconciler.manager.manager import Manager
from reconciler.manager.metrics import scrape
from reconciler.model.errors import LockstepError
from reconciler.web.common import SECURITY_HEADERS
from reconciler.web.push import Push
from reconciler.web.webhook import Event, webhook_handler

if TYPE_CHECKING:
    from reconciler.web.rest.dispatch import Api

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise LockstepError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen") from None


def _probe_reply(problem: str) -> web.Response:
    return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)


def build_app(manager: Manager) -> web.Application:
    scraping = anyio.Lock()  # anyone can ask, and must not use up the service's threads

    async def healthz(_: web.Request) -> web.Response:
        return _probe_reply(manager.liveness().stuck)

    async def readyz(_: web.Request) -> web.Response:
        return _probe_reply(manager.not_ready)

    async def metrics(_: web.Request) -> web.Response:
        async with scraping:
            return web.Response(body=await scrape(manager), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def refresh(event: Event) -> int:
        apps = await manager.refresh_apps(event.affects) if isinstance(event, Push) else 0
        return apps + await manager.refresh_sets(event.affects_generator)

    webhook = webhook_handler(lambda: manager.settings.webhook_secrets if manager.settings else None, refresh)
    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    app.add_routes([web.post("/api/webhook", webhook), *_dashboard_routes()])
    _add_api(app, manager)
    server_logger.addFilter(_without_request_text)
    return app


def _add_api(app: web.Application, manager: Manager) -> None:
    """Its code is loaded by the first request, so that a controller that nobody asks stays small."""
    api: Api | None = None

    async def answer(request: web.Request) -> web.StreamResponse:
        nonlocal api
        if api is None:
            dispatch = await anyio.to_thread.run_sync(import_module, "reconciler.web.rest.dispatch")
            api = api or dispatch.Api(manager)  # another request may have been quicker
        return await api.answer(request)

    async def close(_: web.Application) -> None:
        if api:
            await api.close()

    app.router.add_route("*", "/api/v1{path:/.*}", answer)
    app.on_cleanup.append(close)


def _dashboard_routes() -> list[web.RouteDef]:
    """The files hold no data, so anyone may have them."""
    files = {f"/static/{file.relative_to(_FOLDER).as_posix()}": file for file in _FOLDER.rglob("*")}
    files["/"] = files.pop("/static/index.html")
    return [web.get(path, partial(_send, file)) for path, file in files.items() if file.suffix in _TYPES]


async def _send(file: Path, _: web.Request) -> web.StreamResponse:
    headers = {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}
    return web.FileResponse(file, headers=SECURITY_HEADERS | headers)


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp logs the line of a request that it cannot parse, which may be the one with the token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = f"a malformed request was refused: {type(error).__name__}", (), None
    return True


@asynccontextmanager
async def serving(manager: Manager, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(build_app(manager), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
