"""One app's reader of the live cache. It is never older than the app's own writes.

Each write leaves a receipt, and the object is Unknown until the cache has caught up with it. If its event takes over a
second, the object is read directly. This prevents a sync that waits for an object which it has already created, and a
hook that is assessed by its last run.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from cache.barrier import Barrier, Receipt, Unsure, Written
from cache.informer import ListWatchError
from cache.store import Unknown
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.context import AppContext
from reconciler.cluster.differ import DiffCache, DiffConfig, Differ, InSync, served
from reconciler.cluster.health import HealthChecker
from reconciler.cluster.health_reader import HealthReader
from reconciler.cluster.index import Owned, Topic
from reconciler.cluster.live_cache import Cached, LiveCache
from reconciler.cluster.observe import Lookup, Reading, Rendered
from reconciler.cluster.pods import PodReader
from reconciler.diff.desired import Desired, Manifest
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import KubeError, TransportError
from reconciler.kube.resource import ApiResource
from reconciler.kube.unreadable import UnreadableError
from reconciler.model.application import Application, Sources, listed_key
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import (
    Obj,
    ObjectKey,
    Scope,
    dig,
)
from reconciler.model.options import Options
from reconciler.model.render import Render
from reconciler.model.sharing import shared

_YIELD_EVERY = 200  # objects between two turns of the event loop
_EVENT_TIMEOUT = 1.0  # how long a receipt waits for its event before the object is read directly
_GRACE_PERIOD = 10
_REREAD_EVERY = 10
_MOST_REREADS = 20
_JUST_READ = 5


@dataclass
class _GracePeriod:
    """An answer that is expected shortly holds back the app's status and its preflight, but not for ever."""

    ends_at: float = math.inf

    def apply(self, answers: Iterable[dict[Any, Any]], now: float) -> None:
        """Once it is over, pending answers become lasting ones."""
        pending = [
            (each, key)
            for each in answers
            for key, found in each.items()
            if isinstance(found, Unknown) and not found.lasting
        ]
        self.ends_at = min(self.ends_at, now + _GRACE_PERIOD) if pending else math.inf
        for each, key in pending if now >= self.ends_at else ():
            each[key] = replace(each[key], lasting=True)


class CachedReader:
    def __init__(self, app: Application, context: AppContext, cluster: Cluster, health: HealthChecker) -> None:
        self.context = context
        self.cluster = cluster
        self.diffs = DiffCache(DiffConfig.of(app, context))
        self.hooks: set[ObjectKey] = set()  # those that may have our finalizer
        self._pods = PodReader(app.key, cluster.live)
        self._app = app.key
        self._cache = cluster.live
        self._barrier: Barrier[ObjectKey] = Barrier(_EVENT_TIMEOUT)
        self._health = HealthReader(cluster, health, self._pods, partial(_stored_body, cluster.live, self._barrier))
        self._rendered: dict[str, Rendered] = {}
        self._rendered_under: object = None
        self._read_directly: set[ObjectKey] = set()
        self._followed: tuple[Set[ObjectKey], Set[Scope]] | None = None
        self._reads_pending, self._diffs_pending = _GracePeriod(), _GracePeriod()
        self._reread_at = 0.0
        self._unhealthy_read_at = -math.inf

    def close(self) -> None:
        self._cache.index.declare(self._app, "objects", frozenset())
        self._pods.close()

    def rebind(self, app: Application, context: AppContext) -> None:
        """Called before each pass. Diffs that were made under other terms are dropped."""
        if self.diffs.config != (config := DiffConfig.of(app, context)) or context.acts_as != self.context.acts_as:
            self.diffs = DiffCache(config)
        self.context = context

    def trust_health_in(self, app: Application) -> None:
        """A workload that an earlier process reported as Healthy has no old Pods to look for."""
        for entry in app.listed_resources:
            if dig(entry, "health", "status") == "Healthy":
                self._pods.take_as_rolled_out(listed_key(entry))

    @property
    def writer(self) -> KubeClient:
        return self.context.writer(self.cluster.client)

    @property
    def is_waiting_for_lists(self) -> bool:
        return self._reads_pending.ends_at < math.inf

    def lacks(self, api_version: str, kind: str) -> bool:
        return isinstance(self.cluster.discovery, Discovery) and self.cluster.discovery.lacks(api_version, kind)

    async def prepare(self, sources: Sources, render: Render, other: Render | None) -> Rendered:
        """Remembers it, and the `other` render that the app is using. Raises LockstepError."""
        rendered = await self._prepare(sources, render, other)
        if any(self.lacks(*kind) for kind in rendered.desired.kinds):
            await self.cluster.rediscover()  # its CRD may have come a moment ago
            return await self._prepare(sources, render, other)
        return rendered

    async def _prepare(self, sources: Sources, render: Render, other: Render | None) -> Rendered:
        context, discovery = self.context, self.cluster.known_discovery()
        if self._rendered_under != (terms := (context.placement, context.project, context.settings.kinds, discovery)):
            self._rendered_under, self._rendered = terms, {}
        if (known := self._rendered.get(render.digest)) is None:
            known = await Rendered.of(sources, render, context, discovery)
            kept = {digest: each for digest, each in self._rendered.items() if other and digest == other.digest}
            self._rendered = kept = kept | {render.digest: known}
            self.diffs.keep_only(lambda key: any(each.desired.mentions(key) for each in kept.values()))
        return replace(known, sources=sources, render=render)

    def desired_for(self, render: Render | None) -> Desired | None:
        """If that render has been prepared."""
        known = self._rendered.get(render.digest) if render else None
        return known.desired if known else None

    def warm_up(self, keys: Iterable[ObjectKey]) -> None:
        """Starts the watches that a read will need."""
        scopes = {Scope.of(key) for key in keys if self.context.may_be_extra(key)}
        self._follow(frozenset(), scopes)
        for scope in scopes:
            self._cache.store_for(scope)

    async def read(self, lookup: Lookup, now: float) -> Reading:
        self._follow(lookup.keys, lookup.scopes)
        unread = set(lookup.direct) - self._read_directly
        self._read_directly |= unread
        self._distrust(unread)
        failures = await self._read_overdue(lookup)
        await self._pods.reread_stragglers()
        seen = Reading()
        for scope in lookup.scopes:
            store = self._cache.store_for(scope)
            if doubt := store if isinstance(store, Unknown | None) else store.doubt:
                seen.unseen_kinds[scope] = doubt
        # All lookups come from one instant, before anything is awaited.
        owned = self._cache.owned_by(self.context.placement.instance)
        records = {key: self._lookup(key) for key in {*lookup.keys, *owned, *self._barrier}}
        self._health.keep_only(self.context, lambda key: isinstance(records.get(key), Cached))
        with self._pods.following({key for key, is_coming in lookup.hooks.items() if is_coming}):
            for count, (key, record) in enumerate(records.items(), 1):
                if count % _YIELD_EVERY == 0:
                    await anyio.lowlevel.checkpoint()
                if key in failures:
                    seen.objects[key], seen.failed = Unknown(failures[key]), True
                elif isinstance(record, Cached):
                    seen.objects[key] = await self._see(key, record, lookup.options, seen, now)
                else:
                    seen.objects[key] = record
        seen.stragglers = self._pods.stragglers
        self._finish(seen, lookup, failures.keys(), now)
        return seen

    def _finish(self, seen: Reading, lookup: Lookup, failed: Set[ObjectKey], now: float) -> None:
        self._cache.barrier_waits += any(True for _ in self._barrier)
        # A kind that is in doubt enqueues the app when it is back, and a failed read is retried with a backoff.
        overdue = [key for key in self._barrier if key not in failed and Scope.of(key) not in seen.unseen_kinds]
        rereads = (now + max(0.05, self._barrier.deadline(key) - anyio.current_time()) for key in overdue)
        self._reads_pending.apply((seen.objects, seen.unseen_kinds), now)
        grace_ends_at = self._reads_pending.ends_at
        seen.recheck_at = min(seen.recheck_at, grace_ends_at if now < grace_ends_at else math.inf, *rereads)
        finalized = (key for key, live in seen.objects.items() if isinstance(live, Live) and live.has_hook_finalizer)
        self.hooks = {*lookup.hooks, *finalized}

    def differ(self) -> Differ:
        return Differ(self.diffs.config, self.writer, self.cluster.discovery, self.cluster.validator)

    async def diff(self, pairs: Iterable[tuple[Manifest, Live]]) -> dict[ObjectKey, InSync | Unknown]:
        return await self.diffs.diff(pairs, self.differ(), self.body, lambda key: self.expect(key, Unsure()))

    def limit_wait(self, diffs: dict[ObjectKey, InSync | Unknown], now: float) -> None:
        self._diffs_pending.apply([diffs], now)

    def reset_grace_periods(self) -> None:
        """After a write, or a time in which the app could not be read, pending answers get their grace period again."""
        self._reads_pending, self._diffs_pending, self._reread_at = _GracePeriod(), _GracePeriod(), 0

    def reread_time(self, keys: Sequence[ObjectKey], now: float) -> float:
        """Events end a wait. For a watch that has died without a sign, this gives the time of a direct read."""
        if not (keys := [key for key in keys if self._followed and Scope.of(key) in self._followed[1]]):
            return math.inf
        if self._reread_at and now >= self._reread_at:
            self._distrust(keys[:_MOST_REREADS])
            self._reread_at = now + _REREAD_EVERY
            return now
        self._reread_at = self._reread_at or now + _REREAD_EVERY
        return self._reread_at

    def has_just_read_unhealthy(self, objects: Mapping[ObjectKey, Live | Unknown | None]) -> bool:
        """Whether what is not Healthy has been read directly. If not, the next read does so."""
        if anyio.current_time() < self._unhealthy_read_at + _JUST_READ:
            return True
        self._unhealthy_read_at = anyio.current_time()
        self._distrust(key for key, live in objects.items() if not isinstance(live, Live) or not _is_fine(live))
        return False

    def _follow(self, keys: Set[ObjectKey], scopes: Set[Scope]) -> None:
        """Declares the objects that the app names, and the kinds in which it may own others."""
        if self._followed != (keys, scopes):
            self._followed = keys, shared(frozenset(scopes))
            topics: set[Topic] = {
                *keys,
                *scopes,
                *(scope.kind for scope in scopes),
                Owned(self.context.placement.instance),
            }
            self._cache.index.declare(self._app, "objects", topics)

    def _distrust(self, keys: Iterable[ObjectKey]) -> None:
        """The next read gets these directly, and their Pods too."""
        for key in keys:
            self.expect(key, Unsure())
            self._pods.distrust(key)

    async def _read_overdue(self, lookup: Lookup) -> Mapping[ObjectKey, str]:
        for key in {*lookup.keys, *self._cache.owned_by(self.context.placement.instance)}:
            if isinstance(record := self._lookup(key), Cached) and record.packed is None:
                self.expect(key, Unsure())  # it was of no interest when it was cached
        due = []
        for key in self._barrier:
            store = self._cache.store_for(Scope.of(key))
            if store is None:
                self._barrier.settle(key)
            elif isinstance(store, Unknown) or store.doubt:
                if Scope.of(key) not in lookup.scopes:  # the app has nothing to do with that kind any more
                    self._barrier.settle(key)
            elif isinstance(self._lookup(key), Unknown) and self._barrier.is_overdue(key, anyio.current_time()):
                due.append(key)
        failures = await self._cache.read(due) if due else {}
        for key in due:
            if key not in failures:
                self._barrier.settle(key)
        return failures

    def _lookup(self, key: ObjectKey) -> Cached | Unknown | None:
        store = self._cache.store_for(Scope.of(key))
        return store if store is None or isinstance(store, Unknown) else self._barrier.lookup(key, store)

    async def _see(self, key: ObjectKey, record: Cached, options: Options, seen: Reading, now: float) -> Live | Unknown:
        try:
            return await self._health.read(key, record, self.context, options, seen, now)
        except UnreadableError as error:
            return Unknown(str(error), lasting=True)
        except (KubeError, ListWatchError) as error:
            seen.failed = True
            return Unknown(str(error))

    # What the executor needs.

    def resource(self, api_version: str, kind: str) -> ApiResource:
        if (resource := served(self.cluster.discovery, api_version, kind)) is None:
            raise TransportError(f"the cluster does not serve {kind} in {api_version} at the moment")
        return resource

    def body(self, key: ObjectKey) -> Obj | None:
        store = self._cache.store_for(Scope.of(key))
        record = None if store is None or isinstance(store, Unknown) else store.last_seen(key)
        return self._cache.body_of(key, record) if record else None

    async def reread(self, keys: Sequence[ObjectKey]) -> dict[ObjectKey, Live]:
        """By direct reads, those that are there and not terminating."""
        if failures := await self._cache.read(keys):
            raise TransportError(next(iter(failures.values())))
        records = {key: self._lookup(key) for key in keys}
        return {
            key: (await self._health.assess(key, record, self.context)).live
            for key, record in records.items()
            # With no body it is neither ours nor wanted any more.
            if isinstance(record, Cached) and record.packed and not record.terminating
        }

    async def has_stragglers(self, hook: ObjectKey) -> bool:
        try:
            return await self._pods.confirm_stragglers(hook)
        except ListWatchError as error:
            problem = f"cannot tell whether the Pods of an earlier run have ended: {error}"
            raise (TransportError if error.transient else KubeError)(problem) from None

    def wrote(self, key: ObjectKey, reply: Obj) -> None:
        self._cache.take_reply(key, reply)
        self.expect(key, Written(reply["metadata"]["uid"], int(reply["metadata"]["resourceVersion"])))

    def expect(self, key: ObjectKey, receipt: Receipt) -> None:
        self._barrier.expect(key, receipt, anyio.current_time())


def _is_fine(live: Live) -> bool:
    return live.health is None or live.health.status == HealthStatus.HEALTHY


def _stored_body(cache: LiveCache, barrier: Barrier[ObjectKey], key: ObjectKey, record: Cached) -> Obj:
    if (obj := cache.body_of(key, record)) is None:
        barrier.expect(key, Unsure(), anyio.current_time())
        raise TransportError("it has yet to be read")
    return obj
