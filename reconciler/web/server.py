"""The HTTP endpoints of the service."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from reconciler.control.service import Service
from reconciler.model.errors import LockstepError
from reconciler.web.webhook import Push, webhook_handler


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise LockstepError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen") from None


def build_app(service: Service) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        problem = service.not_ready
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    async def on_push(push: Push) -> int:
        return service.refresh_apps(push.affects)

    async def webhook(request: web.Request) -> web.StreamResponse:
        if (settings := service.settings) is None:  # with no secrets yet, any sender would pass
            return web.Response(text="starting\n", status=503)
        return await webhook_handler(lambda: settings.webhook_secrets, on_push)(request)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.post("/api/webhook", webhook)])
    return app


@asynccontextmanager
async def serving(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(build_app(service), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
