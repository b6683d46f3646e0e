"""Warns of objects in an app's destination namespace that belong to no app.

Only rendered kinds are watched, so the namespace's metadata is listed now and then, outside any app's slot.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import anyio
import structlog
from anyio.abc import TaskGroup

from cache.informer import ListWatchError
from cache.store import Unknown
from queues.tasks import for_each
from queues.work_queue import Priority
from reconciler.cluster.applications import Applications
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.context import AppContext
from reconciler.controllers.jobs import Job
from reconciler.deletion.cascade import is_automatic
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import list_metadata
from reconciler.model.application import AppKey, Application, listed_key
from reconciler.model.conditions import some_of
from reconciler.model.live import Live
from reconciler.model.objects import PVC, STATEFUL_SET, GroupKind, Obj, ObjectKey

log = structlog.get_logger()

RELIST_AFTER = 600
_LISTS_AT_ONCE = 4
_ENDPOINTS = GroupKind("", "Endpoints")


@dataclass
class _Listing:
    """The objects of one namespace that have no owner, each with the app that its marks name."""

    owners: Mapping[ObjectKey, str] | None = None  # None until the first listing has ended
    asked_at: float = -math.inf
    listings: int = 0  # running or queued
    readers: set[AppKey] = field(default_factory=set)


@dataclass
class _ClusterListings:
    namespaces: dict[str, _Listing] = field(default_factory=dict)
    lock: anyio.Lock = field(default_factory=anyio.Lock)  # one namespace at a time bounds the load on the server


class OrphanFinder:
    def __init__(
        self,
        applications: Applications,
        is_app: Callable[[str], bool | Unknown],
        tasks: TaskGroup,
        enqueue: Callable[[AppKey, Priority, float], None],
    ) -> None:
        self.counts: dict[AppKey, int] = {}  # of the apps that warn
        self._applications = applications
        self._is_app = is_app
        self._tasks = tasks
        self._enqueue = enqueue
        self._clusters: WeakKeyDictionary[Cluster, _ClusterListings] = WeakKeyDictionary()

    def warning(
        self, app: Application, context: AppContext, cluster: Cluster, entries: Sequence[Obj], now: float
    ) -> str | None:
        """None while that is not known. Never waits: news enqueues the app."""
        rules, orphans = context.project.orphans, []
        if rules and rules.warn and context.placement.namespace:
            owners = self._listing(app, context, cluster, now).owners
            if owners is None or self._applications.doubt:
                return None
            listed = {listed_key(entry) for entry in entries}
            unlisted = (key for key, owner in owners.items() if key not in listed and not self._is_app(owner))
            orphans = sorted(key for key in unlisted if not rules.ignores(key) and not context.hides(key))
        self.counts.pop(app.key, None)
        if not orphans:
            return ""
        self.counts[app.key] = len(orphans)
        return f"Application has {len(orphans)} orphaned resources: {some_of(orphans)}"

    def _listing(self, app: Application, context: AppContext, cluster: Cluster, now: float) -> _Listing:
        known = self._clusters.setdefault(cluster, _ClusterListings())
        listing = known.namespaces.setdefault(context.placement.namespace, _Listing())
        listing.readers.add(app.key)
        # A listing that is under way may have begun before the request, so one more may queue behind it.
        is_requested = app.refresh_request is not None and listing.listings < 2
        if is_requested or (not listing.listings and now >= listing.asked_at + RELIST_AFTER):
            listing.asked_at = now
            listing.listings += 1
            known.namespaces = {
                name: each for name, each in known.namespaces.items() if now < each.asked_at + 3 * RELIST_AFTER
            }
            Job(self._tasks, partial(self._relist, listing, known.lock, context, cluster), lambda: None)
        return listing

    async def _relist(self, listing: _Listing, lock: anyio.Lock, context: AppContext, cluster: Cluster) -> None:
        try:
            async with lock:
                found = await _list_namespace(context, cluster, listing.owners or {})
        finally:
            listing.listings -= 1
        if found != listing.owners:
            listing.owners, readers, listing.readers = found, listing.readers, set()
            for key in readers:
                self._enqueue(key, Priority.PERIODIC, 0)


async def _list_namespace(
    context: AppContext, cluster: Cluster, before: Mapping[ObjectKey, str]
) -> Mapping[ObjectKey, str]:
    discovery, namespace = cluster.discovery, context.placement.namespace
    if isinstance(discovery, Unknown) or cluster.spec.scope.refusal(namespace):
        return before
    found: dict[ObjectKey, str] = {}
    parents: set[ObjectKey] = set()

    async def list_kind(resource: ApiResource) -> None:
        try:
            async for obj in list_metadata(cluster.client, resource, namespace):
                key = ObjectKey(*resource.group_kind, namespace, obj["metadata"]["name"])
                live = Live.of(key, resource.api_version, obj, cluster.tracking)
                if key.group_kind == STATEFUL_SET:
                    parents.add(key)
                if not (live.dependent or live.terminating or is_automatic(key, obj)):
                    found[key] = live.tracked_by
        except ListWatchError as error:
            log.debug("cannot look for orphans", kind=str(resource.group_kind), error=str(error))
            if error.transient:
                found.update(item for item in before.items() if item[0].group_kind == resource.group_kind)

    kinds = {each.group_kind for each in discovery.resources() if each.namespaced and "watch" in each.verbs}
    wanted = (
        discovery.preferred(kind) for kind in kinds if not context.settings.kinds.excludes(kind, cluster.spec.server)
    )
    await for_each(list(filter(None, wanted)), list_kind, at_once=_LISTS_AT_ONCE)
    return dict(_without_implied_children(found, parents))


def _without_implied_children(
    found: Mapping[ObjectKey, str], stateful_sets: set[ObjectKey]
) -> Iterator[tuple[ObjectKey, str]]:
    """Kubernetes makes a Service's Endpoints and a StatefulSet's claims without owner references."""
    for key, tracked_by in found.items():
        is_made_claim = key.group_kind == PVC and any(
            re.fullmatch(rf".+-{re.escape(parent.name)}-\d+", key.name) for parent in stateful_sets
        )
        if key.group_kind != _ENDPOINTS and not is_made_claim:
            yield key, tracked_by
