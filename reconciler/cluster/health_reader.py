"""Gives each of an app's cached objects its health, and collects their images and addresses.

What the object alone decides is assessed once for each version. What also depends on its Pods or on the time is
added at each read.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import msgspec

from cache.store import Unknown
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.context import AppContext
from reconciler.cluster.health import HealthChecker
from reconciler.cluster.live_cache import Cached
from reconciler.cluster.observe import Reading
from reconciler.cluster.pods import Operands, PodReader
from reconciler.health import reports_generation
from reconciler.health.crd import Promise, needs_siblings, without_status
from reconciler.health.rollout import OldPods, Rollout
from reconciler.kube.unreadable import TOO_DEEP, UnreadableError, is_too_deep
from reconciler.model.health import Health, HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import (
    POD,
    PVC,
    ROLLOUT,
    UNREADABLE,
    Obj,
    ObjectKey,
    has_operator,
    is_custom,
    mappings,
    number,
    text,
)
from reconciler.model.options import Options
from reconciler.model.summary import PodOwner, external_urls, template_images
from reconciler.model.times import parse_time

_NO_OPERANDS = Operands({}, ())


class Assessed(msgspec.Struct, frozen=True, gc=False):
    live: Live
    generation: int
    rollout: Rollout | None
    pod_owner: PodOwner | None
    images: tuple[str, ...]
    urls: tuple[str, ...]
    error: str
    promise: Promise  # of a status that it lacks
    created: float  # only beside a promise


class HealthReader:
    def __init__(
        self, cluster: Cluster, checker: HealthChecker, pods: PodReader, body_of: Callable[[ObjectKey, Cached], Obj]
    ) -> None:
        self._cluster = cluster
        self._checker = checker
        self._pods = pods
        self._body_of = body_of
        self._assessed: dict[ObjectKey, Assessed] = {}
        self._assessed_under: object = None

    def keep_only(self, context: AppContext, exists: Callable[[ObjectKey], bool]) -> None:
        """Forgets everything if the scripts or the CRDs have changed."""
        if self._assessed_under != (rules := (context.settings.config, self._cluster.lookups.crd_changes)):
            self._assessed_under, self._assessed = rules, {}
        self._assessed = {key: each for key, each in self._assessed.items() if exists(key)}

    async def read(
        self, key: ObjectKey, record: Cached, context: AppContext, options: Options, seen: Reading, now: float
    ) -> Live | Unknown:
        """Raises KubeError, ListWatchError or UnreadableError."""
        assessed = await self.assess(key, record, context)
        live = await self._without_status(assessed, seen, now) if assessed.promise else assessed.live
        operands = self._operands_of(live, context)
        if isinstance(operands, Unknown):
            return operands
        if operands.workloads and live.health is None:
            live = replace(live, reacts_unseen=True)
        has_pods = assessed.rollout or any(operands)
        if has_pods and not live.annotations.options.over(options).off("WaitForOldPods"):
            if isinstance(old := await self._old_pods(assessed, live.health, operands, now), Unknown):
                return old
            seen.recheck_at = min(seen.recheck_at, old.recheck_at or math.inf)
            live = live if old.health is None else replace(live, health=old.health, may_recover=False)
        if assessed.error:
            seen.errors.append(f"{key}: {assessed.error}")
            seen.failed = True
        if live.tracked_by in (context.placement.instance, ""):
            seen.urls.update(assessed.urls)
            seen.images.update(self._pods.images_of(assessed.pod_owner) if assessed.pod_owner else assessed.images)
            seen.images.update(self._pods.images_in(operands) if has_pods else ())
        return live

    async def assess(self, key: ObjectKey, record: Cached, context: AppContext) -> Assessed:
        known = self._assessed.get(key)
        if known and (known.live.uid, known.live.version) == (record.uid, record.version) and not known.error:
            return known
        obj, kind, lookups = self._body_of(key, record), key.group_kind, self._cluster.lookups
        if reason := obj.get(UNREADABLE) or (is_custom(kind) and is_too_deep(obj) and TOO_DEEP):
            raise UnreadableError(reason)
        found = await self._checker.assess(obj, await lookups.schema(kind))
        has_rule = found.health is not None or self._checker.has_script(kind)
        live = Live.of(key, obj["apiVersion"], obj, self._cluster.tracking)
        is_left_out = (live.annotations.ignore_health or key == context.itself) and not live.annotations.hook
        needs_pod = kind == PVC and await lookups.waits_for_consumer(obj)
        live = replace(
            live,
            health=found.naming_its_rule(),
            reacts_unseen=has_rule and is_custom(kind) and not reports_generation(obj),
            health_failed=bool(found.error),
            holds_wave=found.holds_wave and not is_left_out and not needs_pod,
            may_recover=found.may_recover,
            unreported=bool(found.promise),
            completed=found.completed,
            autoscaled=_is_autoscaled(obj),
        )
        rollout = Rollout.of(obj)
        assessed = self._assessed[key] = Assessed(
            live,
            generation=number(obj, "metadata", "generation"),
            rollout=rollout,
            pod_owner=rollout.owner if rollout else PodOwner.of(obj),
            images=tuple(template_images(obj)) if kind == POD else (),
            urls=tuple(external_urls(obj)),
            error=found.error,
            promise=found.promise,
            created=(parse_time(text(obj, "metadata", "creationTimestamp")) or 0) if found.promise else 0,
        )
        return assessed

    async def _without_status(self, assessed: Assessed, seen: Reading, now: float) -> Live:
        key, promise, created = assessed.live.key, assessed.promise, assessed.created
        asks = needs_siblings(promise, created, now)
        siblings = await self._cluster.lookups.siblings(key.group_kind, key.namespace) if asks else None
        health, recheck_at = without_status(promise, created, siblings, now)
        seen.recheck_at = min(seen.recheck_at, recheck_at)
        is_still_awaited = health and health.status == HealthStatus.PROGRESSING
        return assessed.live if is_still_awaited else replace(assessed.live, health=health, reacts_unseen=False)

    def _operands_of(self, live: Live, context: AppContext) -> Operands | Unknown:
        kind, namespace = live.key.group_kind, live.key.namespace or context.placement.namespace
        if not has_operator(kind) or kind == ROLLOUT or not namespace:
            return _NO_OPERANDS
        return self._pods.operands_of(live.uid, namespace)

    async def _old_pods(
        self, assessed: Assessed, own: Health | None, operands: Operands, now: float
    ) -> OldPods | Unknown:
        key = assessed.live.key
        if assessed.rollout and own:
            return await self._pods.rollout_health(key, assessed.rollout, own, now)
        if own is None or own.status == HealthStatus.HEALTHY:
            return await self._pods.operands_health(key, (assessed.live.uid, assessed.generation), operands, now)
        return OldPods(None)


def _is_autoscaled(obj: Obj) -> bool:
    scalers = (each for each in mappings(obj, "metadata", "managedFields") if each.get("subresource") == "scale")
    return any(not text(each, "manager").startswith("kubectl") for each in scalers)
