"""One app's view of a cluster. It is never older than the app's own writes."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from sys import intern

import anyio
import msgspec

from cache.barrier import Barrier, Receipt, Unsure, Written
from cache.informer import FeedError
from cache.store import Unknown
from reconciler.compare.health import is_custom, reports_generation
from reconciler.compare.health.rollout import Rollout
from reconciler.compare.summary import PodOwner, external_urls, template_images
from reconciler.control.health_judge import HealthJudge
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.interests import Owned, Scope, Topic
from reconciler.control.live.pods import PodView
from reconciler.control.live.records import Cached
from reconciler.kube.errors import KubeError, TransportError
from reconciler.kube.resource import ApiResource
from reconciler.model.application import AppKey
from reconciler.model.live import Live
from reconciler.model.objects import POD, Obj, ObjectKey, annotations_of
from reconciler.model.options import Options
from reconciler.model.sharing import shared
from reconciler.model.traits import HOOK_STAMP, traits_of

_YIELD_EVERY = 200  # objects between two turns of the event loop
_WATCH_PATIENCE = 1.0  # how long a receipt waits for its event before the object is read directly


class _Judged(msgspec.Struct, frozen=True, gc=False):
    live: Live
    rollout: Rollout | None
    pod_owner: PodOwner | None
    images: tuple[str, ...]
    urls: tuple[str, ...]
    error: str


@dataclass
class Observation:
    objects: dict[ObjectKey, Live | Unknown | None] = field(default_factory=dict)
    blind_spots: dict[Scope, Unknown] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)
    urls: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)
    recheck_at: float | None = None
    needs_retry: bool = False  # something failed that no event will report as mended

    def recheck_by(self, at: float | None) -> None:
        if at is not None and (self.recheck_at is None or at < self.recheck_at):
            self.recheck_at = at


class View:
    def __init__(self, app: AppKey, instance: str, cluster: Cluster, judge: HealthJudge) -> None:
        self.cluster = cluster
        self.pods = PodView(app, cluster.live)
        self._app = app
        self._instance = instance
        self._judge = judge
        self._cache = cluster.live
        self._barrier: Barrier[ObjectKey] = Barrier(_WATCH_PATIENCE)
        self._judged: dict[ObjectKey, _Judged] = {}
        self._read: set[ObjectKey] = set()
        self._rules_version: object = None
        self._followed: tuple[Set[ObjectKey], Set[Scope]] | None = None

    def close(self) -> None:
        self._cache.interests.declare(self._app, "objects", frozenset())
        self.pods.close()

    def follow(self, keys: Set[ObjectKey], scopes: Set[Scope]) -> None:
        """Declares the objects that the app names, and the kinds in which it may own others."""
        if self._followed != (keys, scopes):
            self._followed = keys, shared(frozenset(scopes))
            topics: set[Topic] = {*keys, *scopes, *(scope.kind for scope in scopes), Owned(self._instance)}
            self._cache.interests.declare(self._app, "objects", topics)

    def warm_up(self, scopes: Set[Scope]) -> None:
        """Starts the watches that an observation will need."""
        self.follow(frozenset(), scopes)
        for scope in scopes:
            self._cache.store_for(scope)

    def distrust(self, keys: Iterable[ObjectKey]) -> None:
        """The next observation reads these directly, and their Pods too."""
        for key in keys:
            self.expect(key, Unsure())
            self.pods.distrust(key)

    def read_once(self, keys: Iterable[ObjectKey]) -> None:
        """For work taken over from another process: direct reads stand in for the receipts of its writes."""
        unread = set(keys) - self._read
        self._read |= unread
        self.distrust(unread)

    async def observe(self, hooks: Set[ObjectKey], options: Options, rules_version: object, now: float) -> Observation:
        """`hooks` are those about to be created, whose predecessors' Pods matter."""
        assert self._followed
        keys, scopes = self._followed
        if self._rules_version != (rules_version := (rules_version, self.cluster.crd_changes)):
            self._rules_version, self._judged = rules_version, {}
        seen = Observation()
        failures = await self._read_overdue(keys)
        await self.pods.reread_stragglers()
        for scope in scopes:
            store = self._cache.store_for(scope)
            if doubt := store if isinstance(store, Unknown | None) else store.doubt:
                seen.blind_spots[scope] = doubt
        # All lookups come from one instant, before anything is awaited.
        records = {key: self._lookup(key) for key in {*keys, *self._cache.owned_by(self._instance), *self._barrier}}
        self._judged = {key: judged for key, judged in self._judged.items() if isinstance(records.get(key), Cached)}
        with self.pods.following(hooks):
            for count, (key, record) in enumerate(records.items(), 1):
                if count % _YIELD_EVERY == 0:
                    await anyio.lowlevel.checkpoint()
                if key in failures:
                    seen.objects[key], seen.needs_retry = Unknown(failures[key]), True
                elif isinstance(record, Cached):
                    seen.objects[key] = await self._see(key, record, options, seen, now)
                else:
                    seen.objects[key] = record
        for key in self._barrier:
            # A kind that is in doubt wakes the app when it is back, and a failed read is retried with a backoff.
            if key not in failures and Scope.of(key) not in seen.blind_spots:
                seen.recheck_by(now + max(0.05, self._barrier.deadline(key) - anyio.current_time()))
        self._cache.barrier_waits += any(True for _ in self._barrier)
        return seen

    async def _read_overdue(self, keys: Set[ObjectKey]) -> Mapping[ObjectKey, str]:
        for key in keys:
            if isinstance(record := self._lookup(key), Cached) and record.packed is None:
                self.expect(key, Unsure())  # it was of no interest when it was cached
        due = []
        for key in self._barrier:
            store = self._cache.store_for(Scope.of(key))
            if store is None:
                self._barrier.settle(key)
            elif isinstance(store, Unknown) or store.doubt:
                continue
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

    async def _see(
        self, key: ObjectKey, record: Cached, options: Options, seen: Observation, now: float
    ) -> Live | Unknown:
        try:
            judged = await self._judge_once(key, record)
            live = judged.live
            if judged.rollout and live.health and not live.traits.options.over(options).off("WaitForOldPods"):
                health = await self.pods.rollout_health(key, judged.rollout, live.health, now)
                if isinstance(health, Unknown):
                    return health
                seen.recheck_by(health.recheck_at)
                live = live if health.health is None else replace(live, health=health.health)
        except (KubeError, FeedError) as error:
            seen.needs_retry = True
            return Unknown(str(error))
        if judged.error:
            seen.errors.append(f"{key}: {judged.error}")
            seen.needs_retry = True
        if live.claimant in (self._instance, ""):
            seen.urls.update(judged.urls)
            seen.images.update(self.pods.images_of(judged.pod_owner) if judged.pod_owner else judged.images)
        return live

    async def _judge_once(self, key: ObjectKey, record: Cached) -> _Judged:
        known = self._judged.get(key)
        if known and (known.live.uid, known.live.version) == (record.uid, record.version) and not known.error:
            return known
        obj = self._cache.body_of(key, record)
        if obj is None:
            self.expect(key, Unsure())
            raise TransportError("it has yet to be read")
        kind = key.group_kind
        health, error = await self._judge.assess(obj, crd_prints_ready=await self.cluster.crd_prints_ready(kind))
        metadata, annotations = obj["metadata"], annotations_of(obj)
        has_rule = health is not None or self._judge.has_script(kind)
        live = Live(
            key,
            intern(obj["apiVersion"]),
            record.uid,
            record.version,
            claimant=record.claimant,
            dependent=bool(metadata.get("ownerReferences")),
            terminating=record.terminating,
            finalizers=tuple(metadata.get("finalizers") or ()),
            traits=traits_of(annotations),
            stamp=annotations.get(HOOK_STAMP, ""),
            health=health,
            reacts_unseen=has_rule and is_custom(kind) and not reports_generation(obj),
            health_failed=bool(error),
        )
        images = tuple(template_images(obj)) if kind == POD else ()
        rollout = Rollout.of(obj)
        pod_owner = rollout.owner if rollout else PodOwner.of(obj)
        self._judged[key] = _Judged(live, rollout, pod_owner, images, tuple(external_urls(obj)), error)
        return self._judged[key]

    # What the executor needs.

    def resource(self, api_version: str, kind: str) -> ApiResource:
        discovery = self.cluster.discovery
        resource = None if isinstance(discovery, Unknown) else discovery.resource(api_version, kind)
        if resource is None:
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
            key: (await self._judge_once(key, record)).live
            for key, record in records.items()
            # With no body it is neither ours nor wanted any more.
            if isinstance(record, Cached) and record.packed and not record.terminating
        }

    async def has_stragglers(self, hook: ObjectKey) -> bool:
        try:
            return await self.pods.confirm_stragglers(hook)
        except FeedError as error:
            problem = f"cannot tell whether the Pods of an earlier run have ended: {error}"
            raise (TransportError if error.transient else KubeError)(problem) from None

    def wrote(self, key: ObjectKey, reply: Obj) -> None:
        self._cache.take_reply(key, reply)
        self.expect(key, Written(reply["metadata"]["uid"], int(reply["metadata"]["resourceVersion"])))

    def expect(self, key: ObjectKey, receipt: Receipt) -> None:
        self._barrier.expect(key, receipt, anyio.current_time())
