"""Warns of objects in an app's destination namespace that belong to no app.

Only rendered kinds are watched, so the namespace's metadata is listed now and then, outside any app's slot.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from cache.informer import FeedError
from cache.store import Unknown
from queues.fanout import for_each
from queues.work_queue import Priority
from reconciler.control.applications import Applications
from reconciler.control.context import AppContext
from reconciler.control.jobs import Job
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.records import Cached
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import KubeFeed
from reconciler.model.application import AppKey, Application, listed_key
from reconciler.model.conditions import Condition, ConditionType, some_of, with_conditions
from reconciler.model.objects import SECRET, GroupKind, ObjectKey, annotations_of, labels_of
from reconciler.model.tracking import Tracking

log = structlog.get_logger()

RELIST_AFTER = 600
_LISTS_AT_ONCE = 4
_ENDPOINTS = GroupKind("", "Endpoints")
_CLAIM = GroupKind("", "PersistentVolumeClaim")
_STATEFUL_SET = GroupKind("apps", "StatefulSet")


@dataclass
class _Census:
    """The objects of one namespace that have no owner, each with the app that its marks name."""

    claimants: Mapping[ObjectKey, str] | None = None  # None until the first listing has ended
    asked_at: float = -math.inf
    listings: int = 0  # running or queued
    readers: set[AppKey] = field(default_factory=set)


@dataclass
class _ClusterCensus:
    namespaces: dict[str, _Census] = field(default_factory=dict)
    turn: anyio.Lock = field(default_factory=anyio.Lock)  # one namespace at a time bounds the load on the server


class OrphanFinder:
    def __init__(
        self,
        applications: Applications,
        control_namespace: str,
        tasks: TaskGroup,
        wake: Callable[[AppKey, Priority, float], None],
    ) -> None:
        self._applications = applications
        self._control_namespace = control_namespace
        self._tasks = tasks
        self._wake = wake
        self._clusters: WeakKeyDictionary[Cluster, _ClusterCensus] = WeakKeyDictionary()

    def noted_on(self, app: Application, context: AppContext, cluster: Cluster, now: float) -> Application:
        """The app, whose resources must be listed, with its warning up to date. Never waits: news wakes the app."""
        rules, namespace = context.project.orphans, context.placement.namespace
        if rules is None or not rules.warn or not namespace:
            return with_conditions(app, {ConditionType.ORPHANED}, [], now)
        claimants = self._census(app, context, cluster, now).claimants
        if claimants is None or self._applications.doubt:
            return app
        listed = {listed_key(entry) for entry in app.listed_resources}
        orphans = sorted(
            key
            for key, claimant in claimants.items()
            if key not in listed and not self._is_app(claimant) and not rules.ignores(key) and not context.hides(key)
        )
        message = f"Application has {len(orphans)} orphaned resources: {some_of(orphans)}"
        warnings = [Condition(ConditionType.ORPHANED, message)] if orphans else []
        return with_conditions(app, {ConditionType.ORPHANED}, warnings, now)

    def _is_app(self, instance: str) -> bool:
        namespace, _, name = instance.rpartition("_")
        return self._applications.last_seen(AppKey(namespace or self._control_namespace, name)) is not None

    def _census(self, app: Application, context: AppContext, cluster: Cluster, now: float) -> _Census:
        known = self._clusters.setdefault(cluster, _ClusterCensus())
        census = known.namespaces.setdefault(context.placement.namespace, _Census())
        census.readers.add(app.key)
        # A listing that is under way may have begun before the request, so one more may queue behind it.
        is_requested = app.refresh_request is not None and census.listings < 2
        if is_requested or (not census.listings and now >= census.asked_at + RELIST_AFTER):
            census.asked_at = now
            census.listings += 1
            known.namespaces = {
                name: each for name, each in known.namespaces.items() if now < each.asked_at + 3 * RELIST_AFTER
            }
            Job(self._tasks, partial(self._relist, census, known.turn, context, cluster), lambda: None)
        return census

    async def _relist(self, census: _Census, turn: anyio.Lock, context: AppContext, cluster: Cluster) -> None:
        try:
            async with turn:
                found = await _list_namespace(context, cluster, census.claimants or {})
        finally:
            census.listings -= 1
        if found != census.claimants:
            census.claimants, readers, census.readers = found, census.readers, set()
            for key in readers:
                self._wake(key, Priority.PERIODIC, 0)


async def _list_namespace(
    context: AppContext, cluster: Cluster, before: Mapping[ObjectKey, str]
) -> Mapping[ObjectKey, str]:
    discovery, namespace = cluster.discovery, context.placement.namespace
    if isinstance(discovery, Unknown) or cluster.spec.reach.refusal(namespace):
        return before
    found: dict[ObjectKey, str] = {}
    parents: set[ObjectKey] = set()

    async def list_kind(resource: ApiResource) -> None:
        decode = partial(_decode, resource, cluster.tracking)
        try:
            async for page in KubeFeed(cluster.client, resource, decode, namespace, metadata_only=True).pages():
                parents.update(key for (key, _), _ in page.items if key.group_kind == _STATEFUL_SET)
                found.update((key, record.claimant) for (key, is_top), record in page.items if is_top)
        except FeedError as error:
            log.debug("cannot look for orphans", kind=str(resource.group_kind), error=str(error))
            if error.transient:
                found.update(item for item in before.items() if item[0].group_kind == resource.group_kind)

    kinds = {each.group_kind for each in discovery.resources() if each.namespaced and "watch" in each.verbs}
    wanted = (
        discovery.preferred(kind) for kind in kinds if not context.settings.kinds.excludes(kind, cluster.spec.server)
    )
    await for_each(list(filter(None, wanted)), list_kind, at_once=_LISTS_AT_ONCE)
    return dict(_without_implied_children(found, parents))


def _decode(resource: ApiResource, tracking: Tracking, raw: msgspec.Raw) -> tuple[tuple[ObjectKey, bool], Cached]:
    """Beside the key: whether the object stands by itself."""
    obj = msgspec.json.decode(raw)
    metadata, annotations = obj["metadata"], annotations_of(obj)
    key = ObjectKey(*resource.group_kind, metadata.get("namespace", ""), metadata.get("name", ""))
    managers = (entry.get("manager", "") for entry in metadata.get("managedFields") or ())
    is_token = key.group_kind == SECRET and "kubernetes.io/service-account.uid" in annotations
    is_top = not (metadata.get("ownerReferences") or metadata.get("deletionTimestamp") or is_token)
    return (key, is_top), Cached("", 0, False, tracking.claimant(key, labels_of(obj), annotations, managers))


def _without_implied_children(
    found: Mapping[ObjectKey, str], stateful_sets: set[ObjectKey]
) -> Iterator[tuple[ObjectKey, str]]:
    """Kubernetes makes a Service's Endpoints and a StatefulSet's claims without owner references."""
    for key, claimant in found.items():
        is_made_claim = key.group_kind == _CLAIM and any(
            re.fullmatch(rf".+-{re.escape(parent.name)}-\d+", key.name) for parent in stateful_sets
        )
        if key.group_kind != _ENDPOINTS and not is_made_claim:
            yield key, claimant
