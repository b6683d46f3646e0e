"""Looks up the apps that one depends on, and those that depend on it. `sync.depends_on` decides.

Every replica watches all Applications, and a change of one enqueues its neighbours, so no timer is involved.
"""

from collections.abc import Sequence
from contextlib import suppress

from reconciler.cluster.applications import Applications
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.model.application import DELETION_APPROVED, AppKey, Application, Sources, listed_key
from reconciler.model.conditions import some_of
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import APPLICATION, APPLICATION_SET, text
from reconciler.model.times import parse_time
from reconciler.sync.depends_on import Graph, commits_ahead


def problems_of(app: Application, dependencies: Dependencies) -> list[str]:
    is_known = app.depends_on and not dependencies.applications.doubt
    return list(_graph(app, dependencies).problems()) if is_known else []


def wait_of(app: Application, sources: Sources, revisions: Sequence[str], dependencies: Dependencies) -> str:
    """What an automated sync to these revisions has to wait for, or ""."""
    if not app.depends_on:
        return ""
    if dependencies.applications.doubt_for(app.key):
        return "a current view of the other apps"
    if problems_of(app, dependencies):
        return "its dependencies to be put right"

    def is_behind(other: Application) -> bool:
        ahead = commits_ahead(other, sources, revisions)
        return bool(ahead) and not dependencies.refreshes.has_fetched(other, ahead)

    return _graph(app, dependencies).wait(is_behind)


def deletion_wait_of(app: Application, dependencies: Dependencies) -> str:
    """Apps go before those that they depend on. Within a cycle there is no order."""
    applications, graph = dependencies.applications, _graph(app, dependencies)
    if (parse_time(app.annotations.get(DELETION_APPROVED)) or 0) >= int(app.deleted_at or 0):
        return ""
    if applications.doubt_for(app.key):
        return "waiting for a current view of the other apps"
    dependents = applications.dependents_of(app.key)
    names = [
        graph.name(key) if graph.may_use(key.namespace) else "an app in another namespace"
        for key in sorted(dependents and dependents - _deployed_by(app, applications))
        if (record := applications.last_seen(key)) and not graph.path_to(key)
        if all(_may_use(record.facts.project, each.namespace, dependencies) for each in (app.key, key))
    ]
    remedy = f"To go on without that, set {DELETION_APPROVED} to the present time"
    return f"waiting for the apps that depend on it to go: {some_of(dict.fromkeys(names))}. {remedy}" if names else ""


def _deployed_by(parent: Application, applications: Applications) -> set[AppKey]:
    """Its children, its sets' apps, and theirs. They cannot go first, since only its own deletion takes them."""
    found, waiting = set[AppKey](), [parent]
    for app in waiting:
        listed = [listed_key(each) for each in app.listed_resources]
        keys = {AppKey(each.namespace, each.name) for each in listed if each.group_kind == APPLICATION}
        if sets := {(each.namespace, each.name) for each in listed if each.group_kind == APPLICATION_SET}:
            owners = ((key, record.facts.owner) for key, record in applications.records())
            keys |= {key for key, owner in owners if owner and (key.namespace, owner[0]) in sets}
        waiting += (record.open() for key in keys - found if (record := applications.last_seen(key)))
        found |= keys
    return found


def _graph(app: Application, dependencies: Dependencies) -> Graph:
    applications, project = dependencies.applications, text(app.raw, "spec", "project") or "default"

    def edges(key: AppKey) -> Sequence[AppKey]:
        return record.facts.depends_on if (record := applications.last_seen(key)) else ()

    def find(key: AppKey) -> Application | None:
        return record.open() if (record := applications.last_seen(key)) else None

    return Graph(app, edges, find, lambda namespace: _may_use(project, namespace, dependencies))


def _may_use(project: str, namespace: str, dependencies: Dependencies) -> bool:
    with suppress(InvalidSpecError):
        return not dependencies.settings().project(project).refuse_app_namespace(namespace, dependencies.namespace)
    return False
