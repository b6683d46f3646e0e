"""The endpoints. Routing, access checks and the OpenAPI description all come from the table at the end.

A handler's docstring and annotations are its description.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, Literal, get_type_hints

from reconciler import installed_version
from reconciler.deletion.hold import Action, Answer
from reconciler.explain import actions
from reconciler.explain.results import Events, Explanation, Preview, Tree
from reconciler.web.common import HttpError
from reconciler.web.rest import messages
from reconciler.web.rest.backend import Call
from reconciler.web.rest.messages import AppDetail
from reconciler.web.rest.streams import follow_app, follow_apps

Cost = Literal["requests", "lists", "inspections", "diffs", "streams"]


async def get_session(call: Call) -> messages.Session:
    """Who the token belongs to, how the service runs, and its version."""
    config = call.backend.manager.config
    return messages.Session(call.user.name, config.namespace, config.shadow is not None, installed_version())


async def list_apps(call: Call) -> messages.AppList:
    """The apps that the user may list, or may get by a name that a role gives."""
    scope = await call.backend.scope(call.user)
    keys = (key for key, _ in call.backend.manager.applications.records() if key in scope)
    return messages.AppList(tuple([summary async for batch in call.backend.summaries(keys) for summary in batch]))


async def get_app(call: Call) -> AppDetail:
    """An app's summary, its present or last operation, and its history."""
    return await call.detail(call.app)


async def get_tree(call: Call) -> Tree:
    """The app's objects and what they own, down to Pods."""
    return await call.backend.inspector.tree(call.app)


async def get_why(call: Call) -> Explanation:
    """Why the app is waiting, held, OutOfSync or Degraded, and what to do next."""
    return await call.backend.inspector.why(call.app)


async def get_events(call: Call) -> Events:
    """The Kubernetes events of the app and of its objects."""
    return await call.backend.inspector.events(call.app)


async def get_diff(call: Call) -> Preview:
    """What a sync would change. With `revision`, it takes the right to change the app."""
    # Whoever can push a branch could otherwise have it rendered, and tried out with the controller's rights.
    revision = call.query.get("revision", "")
    if revision and (refusal := await call.backend.access.why_not_change(call.user, call.key)):
        raise HttpError(HTTPStatus.FORBIDDEN, f"{refusal}, which a diff at another revision takes")
    return await call.backend.inspector.diff(call.app, revision=revision)


async def sync(call: Call, body: messages.SyncRequest) -> AppDetail:
    """Requests a sync."""
    return await call.detail(await actions.sync(call.client, call.key, body, call.user.name))


async def refresh(call: Call, body: messages.RefreshRequest) -> AppDetail:
    """Requests a look for new revisions. A hard one also renders anew."""
    return await call.detail(await actions.refresh(call.client, call.key, body.hard))


async def terminate(call: Call, body: messages.TerminateRequest) -> AppDetail:
    """Ends the operation in progress."""
    return await call.detail(await actions.terminate(call.client, call.key, body.operation_id))


async def rollback(call: Call, body: messages.RollbackRequest) -> AppDetail:
    """Requests a sync to an entry of the history."""
    app = await actions.rollback(
        call.client,
        call.key,
        body.id,
        body.prune,
        call.user.name,
        shown_spec=body.spec_digest,
        shown_revisions=body.shown_revisions,
    )
    return await call.detail(app)


async def approve(call: Call, body: messages.ApproveRequest) -> AppDetail:
    """Lets held deletions go ahead, or keeps their objects."""
    answer = Answer(Action.KEEP if body.keep else Action.DELETE, call.user.name)
    app = await actions.answer_hold(
        call.client, call.key, body.shown, answer, body.resources, shown_spec=body.spec_digest
    )
    return await call.detail(app)


@dataclass(frozen=True)
class Endpoint:
    """One with `{name}` takes the right to read that app. One with a body is a POST, and takes that to change it."""

    path: str
    handler: Callable[..., Any]
    cost: Cost = "requests"
    query: tuple[str, ...] = ()

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    @property
    def method(self) -> str:
        return "POST" if "body" in self.types else "GET"

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("namespace", *self.query) if "{name}" in self.path else self.query


_APP = "/applications/{name}"
ENDPOINTS = (
    Endpoint("/session", get_session),
    Endpoint("/applications", list_apps, "lists"),
    Endpoint(_APP, get_app),
    Endpoint(f"{_APP}/tree", get_tree, "inspections"),
    Endpoint(f"{_APP}/why", get_why, "inspections"),
    Endpoint(f"{_APP}/events", get_events, "inspections"),
    Endpoint(f"{_APP}/diff", get_diff, "diffs", query=("revision",)),
    Endpoint(f"{_APP}/sync", sync),
    Endpoint(f"{_APP}/refresh", refresh),
    Endpoint(f"{_APP}/terminate", terminate),
    Endpoint(f"{_APP}/rollback", rollback),
    Endpoint(f"{_APP}/approve", approve),
    Endpoint("/stream/applications", follow_apps, "streams"),
    Endpoint(f"/stream{_APP}", follow_app, "streams"),
)
