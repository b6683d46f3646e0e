"""Logs go to standard error: JSON lines, or readable text on a terminal."""

import asyncio
import logging
import os
import socket
import sys
from typing import Any

import structlog

from reconciler.controllers.logs import settle_app_context


def configure_logs(level: str = "info", log_format: str = "auto") -> None:
    terminal = sys.stderr.isatty()
    readable = log_format == "text" or (log_format == "auto" and terminal)
    context: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        settle_app_context,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if readable else "iso", utc=not readable),
        structlog.processors.format_exc_info,  # plain tracebacks: local variables may hold Secrets
    ]
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if readable:
        colors = terminal and not os.environ.get("NO_COLOR")
        renderer = structlog.dev.ConsoleRenderer(colors=colors, exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[*context, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # What libraries say takes the same form.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=context))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A lost connection or a failed lookup is reported by the request that it ends, and is no crash."""
    error, transport = context.get("exception"), context.get("transport")
    is_lost = isinstance(error, RuntimeError) and transport is not None and transport.is_closing()
    if is_lost or isinstance(error, socket.gaierror):
        structlog.get_logger().debug(context["message"], error=str(error))
    else:
        loop.default_exception_handler(context)
