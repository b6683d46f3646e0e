"""Healthy means rolled out: a workload's status forgets a Pod as soon as it is told to stop, and these rules do not."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.health.fields import degraded, progressing
from reconciler.health.kinds import updates_on_delete
from reconciler.model.conditions import some_of
from reconciler.model.health import Health
from reconciler.model.objects import (
    DAEMON_SET,
    DEPLOYMENT,
    REPLICA_SET,
    ROLLOUT,
    STATEFUL_SET,
    GroupKind,
    Obj,
    annotation,
    dig,
    kind_of,
    number,
    text,
)
from reconciler.model.pods import (
    DEPLOYMENT_REVISION,
    REVISION_HASH,
    ROLLOUT_HASH,
    TEMPLATE_HASH,
    PodFacts,
    RevisionFacts,
    Selector,
    template_digest,
)
from reconciler.model.summary import PodOwner

# The kind that tells each workload's current revision. A StatefulSet or a Rollout names it in its own status.
ROLLOUT_KINDS: Mapping[GroupKind, GroupKind | None] = {
    DEPLOYMENT: REPLICA_SET,
    STATEFUL_SET: None,
    ROLLOUT: None,
    DAEMON_SET: GroupKind("apps", "ControllerRevision"),
}

OVERDUE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Rollout:
    owner: PodOwner
    uid: str
    generation: int
    revision: str  # a Deployment's number, a StatefulSet's name, a Rollout's hash, a DaemonSet's template generation
    template: bytes = b""  # DaemonSet
    kept_ordinals: range = range(0)  # StatefulSet: those below its partition

    @property
    def selector(self) -> Selector:
        return self.owner.selector

    @classmethod
    def of(cls, workload: Obj) -> "Rollout | None":
        """None for an object that replaces no Pods: another kind, or a workload that is paused or OnDelete."""
        if kind_of(workload) not in ROLLOUT_KINDS or (owner := PodOwner.of(workload)) is None:
            return None
        if dig(workload, "spec", "paused") is True or updates_on_delete(workload):
            return None
        identity = (owner, text(workload, "metadata", "uid"), number(workload, "metadata", "generation"))
        if owner.kind == DEPLOYMENT:
            return cls(*identity, annotation(workload, DEPLOYMENT_REVISION))
        if owner.kind == ROLLOUT:
            return cls(*identity, text(workload, "status", "currentPodHash"))
        if owner.kind == DAEMON_SET:
            template = template_digest(dig(workload, "spec", "template"))
            return cls(*identity, annotation(workload, "deprecated.daemonset.template.generation"), template)
        first = number(workload, "spec", "ordinals", "start")
        kept = range(first, first + number(workload, "spec", "updateStrategy", "rollingUpdate", "partition"))
        return cls(*identity, text(workload, "status", "updateRevision"), kept_ordinals=kept)


class OldPods(NamedTuple):
    health: Health | None  # None: no old Pod runs, so the workload's own health stands
    recheck_at: float | None = None  # when the answer changes by itself, with no event


def old_pods_health(
    rollout: Rollout, pods: Iterable[PodFacts], revisions: Iterable[RevisionFacts], now: float
) -> OldPods:
    """The worse of this and the workload's own health counts. Pods and revisions of others may be passed too.

    It matters for a Progressing workload as well: a StatefulSet, say, never gets past a Pod that does not stop.
    """
    own_revisions = [revision for revision in revisions if revision.owner_uid == rollout.uid]
    running = [pod for pod in pods if not pod.finished and rollout.owner.selects(pod)]
    old = _FINDERS[rollout.owner.kind](rollout, running, own_revisions)
    if old is None:
        return OldPods(progressing("Waiting to see its current revision"))
    return _waiting_for(old, now)


def replaced_pods_health(pods: Iterable[PodFacts], now: float) -> OldPods:
    """For Pods that a custom resource makes itself. One is old if it is stopping, and unlike all that are not."""
    running = [pod for pod in pods if not pod.finished]
    current = {_version_of(pod) for pod in running if pod.deletion_deadline is None}
    return _waiting_for([pod for pod in running if current and _version_of(pod) not in current], now)


def _version_of(pod: PodFacts) -> Hashable:
    return pod.images, frozenset(item for item in pod.labels.items() if item[0].endswith(("hash", "revision")))


def _waiting_for(old: list[PodFacts], now: float) -> OldPods:
    if not old:
        return OldPods(None)
    limits = {pod.name: pod.deletion_deadline + OVERDUE_SECONDS for pod in old if pod.deletion_deadline is not None}
    recheck_at = min((limit for limit in limits.values() if limit > now), default=None)
    if overdue := sorted(name for name, limit in limits.items() if limit <= now):
        late = f"{OVERDUE_SECONDS // 60} minutes past their grace period"
        return OldPods(degraded(f"Old Pods are still there {late}: {some_of(overdue, limit=3)}"), recheck_at)
    names = sorted(pod.name for pod in old)
    return OldPods(progressing(f"Waiting for old Pods to stop: {some_of(names, limit=3)}"), recheck_at)


# Each finder returns the Pods that the rollout replaces, or None if it cannot tell yet.


def _old_of_deployment(rollout: Rollout, pods: list[PodFacts], revisions: list[RevisionFacts]) -> list[PodFacts] | None:
    # A rollback gives an old ReplicaSet the highest number, so the highest is always the current one.
    newest = max(revisions, key=lambda each: each.revision, default=None)
    if newest is None or (rollout.revision.isdecimal() and newest.revision < int(rollout.revision)):
        return None
    replica_sets = {each.name for each in revisions}  # an adopted one can have any name
    return [
        pod
        for pod in pods
        if (rollout.owner.owns(pod) or (pod.owner_kind == "ReplicaSet" and pod.owner_name in replica_sets))
        and pod.labels.get(TEMPLATE_HASH, "") != newest.hash
    ]


def _old_of_stateful_set(rollout: Rollout, pods: list[PodFacts], _: list[RevisionFacts]) -> list[PodFacts] | None:
    if not rollout.revision:
        return None
    return [
        pod
        for pod in filter(rollout.owner.owns, pods)
        if pod.labels.get(REVISION_HASH) != rollout.revision and _ordinal(pod) not in rollout.kept_ordinals
    ]


def _old_of_argo_rollout(rollout: Rollout, pods: list[PodFacts], _: list[RevisionFacts]) -> list[PodFacts] | None:
    own = filter(rollout.owner.owns, pods)
    return [pod for pod in own if pod.labels.get(ROLLOUT_HASH) != rollout.revision] if rollout.revision else None


def _ordinal(pod: PodFacts) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1


def _old_of_daemon_set(rollout: Rollout, pods: list[PodFacts], revisions: list[RevisionFacts]) -> list[PodFacts] | None:
    # A DaemonSet does not name its revision, and the highest that we have seen may be stale. So it is found by its
    # template, or by a Pod that was made from this generation of the template.
    own = list(filter(rollout.owner.owns, pods))
    current = {each.hash for each in revisions if each.template == rollout.template} | {
        pod.labels.get(REVISION_HASH, "")
        for pod in own
        if pod.owner_uid == rollout.uid and pod.labels.get("pod-template-generation") == rollout.revision
    }
    return [pod for pod in own if pod.labels.get(REVISION_HASH, "") not in current] if current else None


_FINDERS = {
    DEPLOYMENT: _old_of_deployment,
    STATEFUL_SET: _old_of_stateful_set,
    DAEMON_SET: _old_of_daemon_set,
    ROLLOUT: _old_of_argo_rollout,
}
