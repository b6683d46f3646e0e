"""Adds the API and the dashboard to the service's HTTP server. Their code is loaded when it is first asked for."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from aiohttp import web
from anyio import to_thread

from reconciler.control.service import Service
from reconciler.web.pages import page_routes

if TYPE_CHECKING:
    from reconciler.web.rest.dispatch import Api


def add_routes(app: web.Application, service: Service) -> None:
    @cache
    def api() -> "Api":
        from reconciler.web.rest.dispatch import Api

        return Api(service)

    def is_loaded() -> bool:
        return api.cache_info().currsize > 0

    async def answer(request: web.Request) -> web.StreamResponse:
        if not is_loaded():
            await to_thread.run_sync(import_module, "reconciler.web.rest.dispatch")
        return await api().answer(request)

    async def close(_: web.Application) -> None:
        if is_loaded():
            await api().close()

    app.add_routes([web.route("*", "/api/v1{path:/.*}", answer), *page_routes()])
    app.on_cleanup.append(close)
