"""Adds the API and the dashboard to the service's HTTP server. Their code is loaded when it is first asked for."""

import logging
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from anyio import to_thread

from reconciler.manager.manager import Manager
from reconciler.web.pages import page_routes

if TYPE_CHECKING:
    from reconciler.web.rest.dispatch import Api


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp logs the line of a request that it cannot parse, which may be the one with the token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = f"a malformed request was refused: {type(error).__name__}", (), None
    return True


def add_routes(app: web.Application, manager: Manager) -> None:
    @cache
    def api() -> "Api":
        from reconciler.web.rest.dispatch import Api

        return Api(manager)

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
    server_logger.addFilter(_without_request_text)
