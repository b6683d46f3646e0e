"""The Pods behind one app's workloads and hooks.

A workload's own status forgets Pods that are terminating, and the watch on Pods can trail the workload's. So a
workload is Healthy only once a consistent read shows none of its old Pods. This prevents PostSync beside old Pods.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cache.informer import ListWatchError
from cache.store import Unknown
from reconciler.cluster.dependents import DEPENDENT_KINDS
from reconciler.cluster.index import Below, Selected, Topic
from reconciler.cluster.live_cache import LiveCache
from reconciler.health import assess
from reconciler.health.fields import healthy
from reconciler.health.generation import unobserved
from reconciler.health.rollout import ROLLOUT_KINDS, OldPods, Rollout, old_pods_health, replaced_pods_health
from reconciler.model.application import AppKey
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import POD, GroupKind, Obj, ObjectKey, Scope
from reconciler.model.pods import PodFacts, RevisionFacts, hook_pod_selector
from reconciler.model.summary import PodOwner

_ROLLING = (HealthStatus.HEALTHY, HealthStatus.PROGRESSING)


class Operands(NamedTuple):
    """What a custom resource has made."""

    workloads: Mapping[ObjectKey, Obj]
    pods: Sequence[PodFacts]  # those that belong to no workload


class PodReader:
    def __init__(self, app: AppKey, cache: LiveCache) -> None:
        self.stragglers: dict[ObjectKey, tuple[str, ...]] = {}
        self._app = app
        self._cache = cache
        self._topics: set[Topic] = set()
        self._needed: set[Topic] = set()
        self._confirmed: dict[ObjectKey, tuple[str, int] | None] = {}  # None: whatever is there now
        self._distrusted: set[ObjectKey] = set()

    def close(self) -> None:
        self._cache.index.declare(self._app, "pods", frozenset())

    def take_as_rolled_out(self, key: ObjectKey) -> None:
        """For a workload that an earlier process reported as Healthy."""
        self._confirmed[key] = None

    def distrust(self, key: ObjectKey) -> None:
        if key.group_kind in ROLLOUT_KINDS or hook_pod_selector(key):
            self._distrusted.add(key)

    @contextmanager
    def following(self, hooks: Set[ObjectKey]) -> Iterator[None]:
        """Around one observation. Afterwards the app follows just the Pods that it looked at."""
        self._needed = set()
        yield
        self.stragglers = {key: names for key in hooks if (names := self._stragglers_of(key))}
        if self._needed != self._topics:
            self._topics = self._needed
            self._cache.index.declare(self._app, "pods", frozenset(self._topics))

    async def reread_stragglers(self) -> None:
        for key in self._distrusted & self.stragglers.keys():
            with suppress(ListWatchError):  # the wait stands, and this is tried again
                await self.confirm_stragglers(key)

    def _follow(self, topics: set[Topic]) -> None:
        """Before a lookup, so that no event falls between the two."""
        self._needed |= topics
        if not topics <= self._topics:
            self._topics = self._topics | topics
            self._cache.index.declare(self._app, "pods", frozenset(self._topics))

    def _select(self, kind: GroupKind, selected: Selected) -> list[PodFacts | RevisionFacts] | Unknown:
        self._follow({selected, kind, Scope(kind, selected.namespace)})
        return self._cache.select(kind, selected)

    def _pods(self, selected: Selected) -> list[PodFacts]:
        found = self._select(POD, selected)
        return [] if isinstance(found, Unknown) else [pod for pod in found if isinstance(pod, PodFacts)]

    def images_of(self, owner: PodOwner) -> Iterator[str]:
        for pod in self._pods(Selected(owner.namespace, owner.selector)):
            if owner.owns(pod) and (not pod.finished or pod.owner_kind == "Job"):
                yield from pod.images

    async def rollout_health(self, key: ObjectKey, rollout: Rollout, own: Health, now: float) -> OldPods | Unknown:
        """What the workload's old Pods make of its health. Raises ListWatchError."""
        selected = Selected(key.namespace, rollout.selector)
        revision_kind = ROLLOUT_KINDS[key.group_kind]
        found = self._old_pods(rollout, selected, revision_kind, now)
        if isinstance(found, Unknown):
            blind = Health(
                HealthStatus.PROGRESSING, f"Cannot see its Pods (or set WaitForOldPods=false): {found.reason}"
            )
            return OldPods(blind if own.status == HealthStatus.HEALTHY else None) if found.lasting else found
        identity = rollout.uid, rollout.generation
        looks_done = own.status == HealthStatus.HEALTHY and found.health is None
        is_confirmed = key in self._confirmed and self._confirmed[key] in (identity, None)
        # The Pod watch can trail the workload's.
        if (looks_done and not is_confirmed) or key in self._distrusted:
            await self._cache.read_selected(POD, selected)
            if revision_kind and key in self._distrusted:
                await self._cache.read_selected(revision_kind, selected)
            self._distrusted.discard(key)
            found = self._old_pods(rollout, selected, revision_kind, now)
            if isinstance(found, Unknown):
                return found
        if own.status == HealthStatus.HEALTHY and found.health is None:
            self._confirmed[key] = identity
        else:
            self._confirmed.pop(key, None)
        is_worse = found.health and own.status in _ROLLING and found.health.status.severity > own.status.severity
        return found if is_worse else OldPods(None, found.recheck_at)

    def operands_of(self, uid: str, namespace: str) -> Operands | Unknown:
        """What a custom resource has made, as far as it may be seen."""
        scopes = [Scope(kind, namespace) for kind in DEPENDENT_KINDS]
        self._follow({Below(uid), *DEPENDENT_KINDS, *scopes})
        for store in [self._cache.store_for(scope) for scope in scopes]:
            doubt = store if isinstance(store, Unknown | None) else store.doubt
            if doubt and not doubt.lasting:
                return doubt
        records = {key: record for key in self._cache.dependents.of(uid) if (record := self._cache.last_seen(key))}
        pods = [record.facts for record in records.values() if isinstance(record.facts, PodFacts)]
        bodies = {key: self._cache.body_of(key, each) for key, each in records.items() if key.group_kind != POD}
        return Operands({key: body for key, body in bodies.items() if body}, pods)

    def images_in(self, operands: Operands) -> Iterator[str]:
        yield from (image for pod in operands.pods if not pod.finished for image in pod.images)
        for owner in filter(None, map(PodOwner.of, operands.workloads.values())):
            yield from self.images_of(owner)

    async def operands_health(
        self, key: ObjectKey, identity: tuple[str, int], operands: Operands, now: float
    ) -> OldPods | Unknown:
        """For a custom resource that looks done. Raises ListWatchError."""
        workloads, found = operands.workloads, [replaced_pods_health(operands.pods, now)]
        is_confirmed = key in self._confirmed and self._confirmed[key] in (identity, None)
        if not is_confirmed:  # their watches can trail that of their owner
            if failures := await self._cache.read(workloads):
                raise ListWatchError(next(iter(failures.values())), transient=True)
            records = {each: self._cache.last_seen(each) for each in workloads}
            workloads = {
                each: body for each, new in records.items() if new and (body := self._cache.body_of(each, new))
            }
            found += [OldPods(unobserved(body)) for body in workloads.values()]
        for each, body in workloads.items():
            if rollout := Rollout.of(body):
                if isinstance(old := await self.rollout_health(each, rollout, healthy(), now), Unknown):
                    return old
                own = assess(body).health if old.health else None  # a rollout that has failed keeps its old Pods
                found.append(OldPods(own) if own and own.status == HealthStatus.DEGRADED else old)
        worst = max((each.health for each in found if each.health), key=lambda each: each.status.severity, default=None)
        if worst is None:
            self._confirmed[key] = identity
        return OldPods(worst, min(filter(None, (each.recheck_at for each in found)), default=None))

    def _old_pods(
        self, rollout: Rollout, selected: Selected, revision_kind: GroupKind | None, now: float
    ) -> OldPods | Unknown:
        pods = self._select(POD, selected)
        revisions = self._select(revision_kind, selected) if revision_kind else []
        if isinstance(pods, Unknown):
            return pods
        if isinstance(revisions, Unknown):
            return revisions
        return old_pods_health(
            rollout,
            (pod for pod in pods if isinstance(pod, PodFacts)),
            (revision for revision in revisions if isinstance(revision, RevisionFacts)),
            now,
        )

    def _stragglers_of(self, hook: ObjectKey) -> tuple[str, ...]:
        selector = hook_pod_selector(hook)
        pods = self._pods(Selected(hook.namespace, selector)) if selector else []
        owner = hook.kind, hook.name
        return tuple(sorted(pod.name for pod in pods if (pod.owner_kind, pod.owner_name) == owner and not pod.finished))

    async def confirm_stragglers(self, hook: ObjectKey) -> bool:
        """By a consistent read. Raises ListWatchError."""
        selector = hook_pod_selector(hook)
        if selector is None:
            return False
        selected = Selected(hook.namespace, selector)
        await self._cache.read_selected(POD, selected)
        self._distrusted.discard(hook)
        if isinstance(doubt := self._select(POD, selected), Unknown):
            raise ListWatchError(doubt.reason, transient=not doubt.lasting)
        return bool(self._stragglers_of(hook))
