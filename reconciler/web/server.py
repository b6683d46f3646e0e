"""The HTTP endpoints of the service."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from reconciler.manager.manager import Manager
from reconciler.manager.metrics import scrape
from reconciler.model.errors import LockstepError
from reconciler.web.api import add_routes
from reconciler.web.webhook import webhook_handler
from reconciler.web.webhook_push import Push


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise LockstepError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen") from None


def _verdict(problem: str) -> web.Response:
    return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)


def build_app(manager: Manager) -> web.Application:
    scraping = anyio.Lock()  # anyone can ask, and must not use up the service's threads

    async def healthz(_: web.Request) -> web.Response:
        return _verdict(manager.liveness().stuck)

    async def readyz(_: web.Request) -> web.Response:
        return _verdict(manager.not_ready)

    async def metrics(_: web.Request) -> web.Response:
        async with scraping:
            return web.Response(body=await scrape(manager), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def on_push(push: Push) -> int:
        return await manager.refresh_apps(push.affects)

    async def webhook(request: web.Request) -> web.StreamResponse:
        if (settings := manager.settings) is None:  # with no secrets yet, any sender would pass
            return web.Response(text="starting\n", status=503)
        return await webhook_handler(lambda: settings.webhook_secrets, on_push)(request)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    app.add_routes([web.post("/api/webhook", webhook)])
    add_routes(app, manager)
    return app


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
