"""The endpoints. Routing, access checks and the OpenAPI description all come from the table at the end.

A handler's docstring and annotations are its description.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, Literal, get_type_hints

from reconciler import installed_version
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import Events, Explanation, History, Preview, Tree
from reconciler.model.objects import Obj
from reconciler.web.common import HttpError
from reconciler.web.rest import messages, sets
from reconciler.web.rest.backend import Call
from reconciler.web.rest.logs import follow_logs
from reconciler.web.rest.messages import AppDetail, Written
from reconciler.web.rest.rights import Right, restores_other_sources
from reconciler.web.rest.streams import follow_app, follow_apps, follow_object, follow_objects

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


async def get_object(call: Call) -> Obj:
    """The Application itself."""
    return (await call.read()).raw


async def get_tree(call: Call) -> Tree:
    """The app's objects and what they own, down to Pods."""
    return await call.backend.inspector.tree(call.app, call.rights)


async def get_why(call: Call) -> Explanation:
    """Why the app is waiting, held, OutOfSync or Degraded, and what to do next."""
    return await call.backend.inspector.why(call.app, call.rights)


async def get_events(call: Call) -> Events:
    """The Kubernetes events of the app and of its objects."""
    return await call.backend.inspector.events(call.app, call.rights)


async def get_history(call: Call) -> History:
    """The app's history, with the subjects of its commits."""
    return await call.backend.inspector.history(await call.read())


async def get_diff(call: Call) -> Preview:
    """What a sync would change. With `revision`, it takes the right to sync."""
    revision = await call.revision()
    children = call.query.get("children") != "false"
    return await call.backend.inspector.diff(call.app, call.rights, revision=revision, children=children)


async def sync(call: Call, body: messages.SyncRequest) -> Written:
    """Requests a sync."""
    return await call.act(body)


async def refresh(call: Call, body: messages.RefreshRequest) -> Written:
    """Requests a look for new revisions. A hard one also renders anew."""
    return await call.act(body)


async def terminate(call: Call, body: messages.TerminateRequest) -> Written:
    """Ends the operation in progress."""
    return await call.act(body)


async def rollback(call: Call, body: messages.RollbackRequest) -> Written:
    """Requests a sync to an entry of the history. If its sources differ in more than revisions, that is an edit."""
    if not await call.backend.access.may_edit(call.user, call.key) and restores_other_sources(
        await call.read(), body.id
    ):
        reason = f"entry {body.id} has another repository, path or parameters than the spec of {call.key}"
        raise HttpError(HTTPStatus.FORBIDDEN, f"{reason}, which {call.user.name} may not update or patch")
    return await call.act(body)


async def pause(call: Call, body: messages.PauseRequest) -> Written:
    """Keeps auto-sync and self-heal from starting a sync."""
    return await call.act(body)


async def resume(call: Call, body: messages.ResumeRequest) -> Written:
    """Ends the pause."""
    return await call.act(body)


async def approve(call: Call, body: messages.ApproveRequest) -> Written:
    """Lets held deletions go ahead, or keeps their objects."""
    return await call.act(body)


@dataclass(frozen=True)
class Endpoint:
    """One with `{name}` takes `get` on that app or set, and its `right`. One with a body is a POST, and needs one."""

    path: str
    handler: Callable[..., Any]
    cost: Cost = "requests"
    query: tuple[str, ...] = ()
    right: Right | None = None

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    @property
    def method(self) -> str:
        return "POST" if "body" in self.types else "GET"

    @property
    def is_for_sets(self) -> bool:
        return self.path.startswith("/applicationsets")

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("namespace", *self.query) if "{name}" in self.path else self.query


_APP, _SET = "/applications/{name}", "/applicationsets/{name}"
ENDPOINTS = (
    Endpoint("/session", get_session),
    Endpoint("/applications", list_apps, "lists"),
    Endpoint(_APP, get_app),
    Endpoint(f"{_APP}/object", get_object),
    Endpoint(f"{_APP}/tree", get_tree, "inspections"),
    Endpoint(f"{_APP}/why", get_why, "inspections"),
    Endpoint(f"{_APP}/events", get_events, "inspections"),
    Endpoint(f"{_APP}/history", get_history, "inspections"),
    Endpoint(f"{_APP}/diff", get_diff, "diffs", query=("revision", "children")),
    Endpoint(f"{_APP}/sync", sync, right=Right.SYNC),
    Endpoint(f"{_APP}/refresh", refresh, right=Right.SYNC),
    Endpoint(f"{_APP}/terminate", terminate, right=Right.SYNC),
    Endpoint(f"{_APP}/rollback", rollback, right=Right.SYNC),
    Endpoint(f"{_APP}/pause", pause, right=Right.SYNC),
    Endpoint(f"{_APP}/resume", resume, right=Right.SYNC),
    Endpoint(f"{_APP}/approve", approve, right=Right.APPROVE),
    Endpoint("/applicationsets", sets.list_sets, "lists"),
    Endpoint(_SET, sets.get_set),
    Endpoint(f"{_SET}/object", sets.get_set_object),
    Endpoint(f"{_SET}/tree", sets.get_set_tree, "inspections"),
    Endpoint(f"{_SET}/why", sets.get_set_why, "inspections"),
    Endpoint(f"{_SET}/diff", sets.get_set_diff, "diffs", query=("revision",)),
    Endpoint(f"{_SET}/refresh", sets.refresh_set, right=Right.SYNC),
    Endpoint(f"{_SET}/approve", sets.approve_set, right=Right.APPROVE),
    Endpoint("/stream/applications", follow_apps, "streams"),
    Endpoint(f"/stream{_APP}", follow_app, "streams"),
    Endpoint("/stream/objects", follow_objects, "streams", query=("namespace", "labelSelector", "watch")),
    Endpoint(f"/stream{_APP}/object", follow_object, "streams"),
    Endpoint(f"/stream{_APP}/logs", follow_logs, "streams", query=LogQuery.__struct_fields__, right=Right.LOG),
)
