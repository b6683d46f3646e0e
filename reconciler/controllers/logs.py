"""Puts the app and its attempt on every log line of a pass, and of the jobs that the pass starts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from structlog import contextvars
from structlog.typing import EventDict

from reconciler.model.application import AppKey


class _Late:
    """Looked up for each line: an attempt begins in the middle of a pass, and jobs outlive theirs."""

    def __init__(self, look_up: Callable[[], str]) -> None:
        self._look_up = look_up

    def __repr__(self) -> str:
        return self._look_up()


def log_for(key: AppKey, attempt: Callable[[], str]) -> None:
    contextvars.bind_contextvars(app=str(key), attempt=_Late(attempt))


@contextmanager
def for_no_app() -> Iterator[None]:
    """For starting a task that serves all apps."""
    bound = contextvars.get_contextvars()
    contextvars.clear_contextvars()
    try:
        yield
    finally:
        contextvars.bind_contextvars(**bound)


def settle_app_context(_logger: object, _level: str, event: EventDict) -> EventDict:
    """A structlog processor."""
    if "watch" in event:  # it serves all apps, but has the context of the first that needed it
        event.pop("app", None)
        event.pop("attempt", None)
    if isinstance(event.get("attempt"), _Late) and (attempt := repr(event.pop("attempt"))):
        event["attempt"] = attempt
    return event
