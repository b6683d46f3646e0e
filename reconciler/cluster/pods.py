"""The Pods behind one app's workloads and hooks.

A workload's own status forgets Pods that are terminating, and the watch on Pods can trail the workload's. So a
workload is Healthy only once a consistent read shows none of its old Pods. This prevents PostSync beside old Pods.
"""

from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress

from cache.informer import ListWatchError
from cache.store import Unknown
from reconciler.cluster.index import Selected, Topic
from reconciler.cluster.live_cache import LiveCache
from reconciler.health.rollout import ROLLOUT_KINDS, OldPods, Rollout, old_pods_health
from reconciler.model.application import AppKey
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import POD, GroupKind, ObjectKey, Scope
from reconciler.model.pods import PodFacts, RevisionFacts, hook_pod_selector
from reconciler.model.summary import PodOwner

_ROLLING = (HealthStatus.HEALTHY, HealthStatus.PROGRESSING)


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

    def _select(self, kind: GroupKind, selected: Selected) -> list[PodFacts | RevisionFacts] | Unknown:
        topics: set[Topic] = {selected, kind, Scope(kind, selected.namespace)}
        self._needed |= topics
        if not topics <= self._topics:  # before the lookup, so that no event falls between the two
            self._topics = self._topics | topics
            self._cache.index.declare(self._app, "pods", frozenset(self._topics))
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
