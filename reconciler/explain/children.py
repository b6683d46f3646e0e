"""The apps below an app of apps, as the statuses list them. Each is visited once, so a cycle ends."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from queues.tasks import for_each
from reconciler.deletion.hold import held_set_of
from reconciler.explain.results import ChildApp
from reconciler.explain.summary import is_operating, summarize
from reconciler.kube.resource import APPLICATION_SETS
from reconciler.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, AppKey, Application, listed_key
from reconciler.model.application_set import ApplicationSet
from reconciler.model.errors import LockstepError
from reconciler.model.health import HealthStatus
from reconciler.model.objects import APPLICATION, Obj, ObjectKey, text
from reconciler.model.repo_urls import repository_of
from reconciler.sync.comparison import SYNCED

ReadApp = Callable[[AppKey], Awaitable[Application]]


class Rights(Protocol):
    """What a user may do, for whom the controller reads with its own rights."""

    async def read(self, key: AppKey) -> Application:
        """Raises LockstepError, which tells a user who may not get the app nothing of whether it exists."""

    async def read_set(self, key: AppKey) -> ApplicationSet:
        """Likewise."""

    async def readable(self, keys: Collection[AppKey]) -> Collection[AppKey]:
        """Those that the user may get or list, whether or not they exist."""

    async def may_sync(self, key: AppKey) -> bool: ...

    async def may_read_logs(self, key: AppKey) -> bool: ...

    async def may_edit(self, key: AppKey) -> bool: ...


@dataclass(frozen=True)
class Child:
    chain: tuple[AppKey, ...]  # from the root down to it
    app: Application | LockstepError


def app_key_of(key: ObjectKey) -> AppKey | None:
    return AppKey(key.namespace, key.name) if key.group_kind == APPLICATION else None


def chain_name(chain: Sequence[AppKey]) -> str:
    return " > ".join(key.name if key.namespace == chain[0].namespace else str(key) for key in chain)


def is_set(key: ObjectKey) -> bool:
    return key.group_kind == (APPLICATION_SETS.group, APPLICATION_SETS.kind)


def deploys_here(app: Application) -> bool:
    """An Application in another cluster belongs to another controller, and may share its name with one of ours."""
    server, name = (text(app.raw, "spec", "destination", part) for part in ("server", "name"))
    return server.rstrip("/") == IN_CLUSTER_SERVER or name == IN_CLUSTER_NAME


def listed_apps(app: Application) -> dict[AppKey, Obj]:
    """The other Applications in its status, with their entries."""
    keyed = ((app_key_of(listed_key(entry)), entry) for entry in app.listed_resources)
    return {key: entry for key, entry in keyed if key and key != app.key}


def children_of(app: Application) -> dict[AppKey, Obj]:
    return listed_apps(app) if deploys_here(app) else {}


def not_followed(app: Application) -> Iterator[str]:
    if listed_apps(app) and not deploys_here(app):
        yield f"The child apps of {app.key.name} are left out, because its destination is not {IN_CLUSTER_NAME}."


async def descendants(root: Application, read: ReadApp) -> dict[AppKey, Child]:
    """The nearest first."""
    found: dict[AppKey, Child] = {}
    level = [Child((root.key,), root)]
    while level:
        chains = {
            key: (*parent.chain, key)
            for parent in level
            if isinstance(parent.app, Application)
            for key in children_of(parent.app)
            if key != root.key and key not in found
        }
        apps = await read_all(list(chains), read)
        found |= {key: Child(chain, apps[key]) for key, chain in chains.items()}
        level = [found[key] for key in chains]
    return found


async def read_all(keys: Sequence[AppKey], read: ReadApp) -> dict[AppKey, Application | LockstepError]:
    found: dict[AppKey, Application | LockstepError] = {}

    async def read_one(key: AppKey) -> None:
        try:
            found[key] = await read(key)
        except LockstepError as error:
            found[key] = error

    await for_each(keys, read_one, at_once=8)
    return found


def state_of(app: Application) -> ChildApp:
    summary = summarize(app)
    failures = [f"{each.type}: {each.message}" for each in summary.conditions if each.type.endswith("Error")]
    if summary.operation in ("Failed", "Error"):
        failures.insert(0, f"Its last sync failed: {summary.operation_message}")
    if summary.awaiting_approval:
        failures.append(held_set_of(app).headline)
    if summary.pause:
        failures.append(summary.pause.headline)
    return ChildApp(summary.sync, summary.health, summary.health_message, next(iter(failures), ""))


def urgency(app: Application) -> int:
    """2 if it is failing, 1 if it is not done, and 0 if there is nothing to explain."""
    state = state_of(app)
    if state.failure or state.health == HealthStatus.DEGRADED:
        return 2
    is_busy = is_operating(app) or app.deleted_at is not None
    return int(is_busy or (state.sync, state.health) != (SYNCED, HealthStatus.HEALTHY))


def most_urgent(children: dict[AppKey, Child]) -> list[Application]:
    """Those that there is something to explain about."""
    apps = (child.app for child in children.values() if isinstance(child.app, Application))
    return sorted(filter(urgency, apps), key=urgency, reverse=True)


def branch_of(source: Obj) -> tuple[str, str, str]:
    """Sources with the same one move together."""
    target = text(source, "targetRevision").removeprefix("refs/heads/") or "HEAD"
    return repository_of(source), text(source, "chart"), target
