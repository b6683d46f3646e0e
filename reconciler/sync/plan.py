"""Orders the work of one attempt into phases and waves."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import msgspec

from reconciler.diff.desired import Desired, Manifest
from reconciler.model.annotations import HOOK_STAMP, Phase, SyncAnnotations, stamp
from reconciler.model.live import Live
from reconciler.model.objects import (
    APP_PROJECT,
    CRD,
    HOOK_FINALIZER,
    NAMESPACE,
    PV,
    PVC,
    Obj,
    ObjectKey,
    annotations_of,
)
from reconciler.model.operation import SyncRequest
from reconciler.model.options import Options
from reconciler.model.pods import runs_to_completion
from reconciler.model.references import Reference, references

_KIND_ORDER = """
    Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy PodDisruptionBudget ServiceAccount Secret
    ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole
    ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment
    HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService
"""
_KIND_RANKS = {kind: rank for rank, kind in enumerate(_KIND_ORDER.split())}
_PHASE_RANKS = {phase: rank for rank, phase in enumerate(Phase)}
# These cannot go, or must not, until the sync has updated or pruned the objects that use them.
PRUNED_LAST = frozenset({NAMESPACE, CRD, PVC, PV, APP_PROJECT})
SYNC_PHASES = frozenset({Phase.PRE_SYNC, Phase.SYNC, Phase.POST_SYNC, Phase.SYNC_FAIL})


def kind_rank(key: ObjectKey) -> int:
    return _KIND_RANKS.get(key.kind, len(_KIND_RANKS))


class TaskId(NamedTuple):
    phase: Phase
    key: ObjectKey


@dataclass(frozen=True, slots=True)
class Task:
    key: ObjectKey
    api_version: str
    phase: Phase
    wave: int
    manifest: Manifest | None  # None for a prune
    untracked: bool = False  # the Namespace of CreateNamespace

    @property
    def id(self) -> TaskId:
        return TaskId(self.phase, self.key)

    @property
    def is_hook(self) -> bool:
        return self.manifest is not None and self.manifest.annotations.hook

    @property
    def position(self) -> tuple[int, int]:
        return _PHASE_RANKS[self.phase], self.wave


@dataclass(frozen=True)
class Wave:
    name: str
    tasks: tuple[Task, ...]
    awaits_health: bool = True

    @cached_property
    def has_jobs(self) -> bool:
        """Hooks count too."""
        return any(task.is_hook or runs_to_completion(task.key.group_kind) for task in self.tasks)

    @property
    def is_sync_phase(self) -> bool:
        return any(task.phase == Phase.SYNC for task in self.tasks[:1])


@dataclass(frozen=True)
class Run:
    """What sets one attempt's plan apart from another's."""

    attempt: str
    revision: str
    started_at: float
    prune_waves: tuple[int, ...] = ()  # also of the objects that it has already pruned
    deferred: frozenset[ObjectKey] = frozenset()  # prunes that come after the sync's creations

    def hook_key(self, hook: Manifest, phase: Phase) -> ObjectKey:
        if not hook.generated:
            return hook.key
        revision = re.sub(r"[^a-z0-9.]", "-", self.revision[:7].lower()).strip("-.")
        return hook.key._replace(name=f"{hook.key.name}{revision}-{phase.lower()}-{int(self.started_at)}")


@dataclass(frozen=True)
class Plan:
    desired: Desired
    run: Run
    waves: tuple[Wave, ...]
    on_failure: Wave
    options: Options
    force: bool = False
    _named_later: dict[TaskId, Sequence[Task]] = field(default_factory=dict, init=False, compare=False)

    def tasks(self) -> Iterator[Task]:
        for wave in (*self.waves, self.on_failure):
            yield from wave.tasks

    def named_later(self, task: Task) -> Sequence[Task]:
        """The ordinary objects of later waves that the task's manifest refers to."""
        if task.manifest and task.id not in self._named_later:
            named = set(references(task.manifest.decode().get("spec")))
            found = (each for name in sorted(named) for each in self._by_name.get(name, ()))
            self._named_later[task.id] = [
                each
                for each in found
                if each.position > task.position
                and (each.key.namespace in ("", task.key.namespace) or not task.manifest.images)
            ]
        return self._named_later.get(task.id, ())

    @cached_property
    def _by_name(self) -> Mapping[Reference, Sequence[Task]]:
        found: dict[Reference, list[Task]] = {}
        for task in self.tasks():
            if task.manifest and not task.is_hook:
                found.setdefault(Reference(task.key.kind, task.key.name), []).append(task)
        return found

    def options_of(self, task: Task) -> Options:
        return task.manifest.annotations.options.over(self.options) if task.manifest else self.options


def plan_sync(
    desired: Desired, request: SyncRequest, prunes: Sequence[Live], run: Run, namespace_metadata: Obj | None = None
) -> Plan:
    options = Options.parse(request.sync_options, of_app=True)
    tasks = [
        Task(key, manifest.api_version, Phase.SYNC, manifest.annotations.wave, manifest)
        for key, manifest in desired.resources.items()
        if request.selects(key)
    ]
    if request.runs_hooks:
        tasks += _hook_tasks(desired, SYNC_PHASES, run)
    tasks = _pull_forward(tasks, desired)
    tasks += _prune_tasks(prunes, tasks, options, run)
    if options.on("CreateNamespace"):
        tasks += _namespace_task(desired, namespace_metadata, tasks)
    waves = _waves(task for task in tasks if task.phase != Phase.SYNC_FAIL)
    # Health is awaited only for the sake of what follows. Nothing follows the last wave but the late prunes.
    late = {live.key for live in prunes if _is_late(live, run) and not _is_marked_last(live, options)}
    for index in reversed(range(len(waves))):
        if any(task.is_hook for task in waves[index].tasks):
            break
        waves[index] = replace(waves[index], awaits_health=False)
        if not all(task.key in late for task in waves[index].tasks):
            break
    on_failure = Wave(Phase.SYNC_FAIL, _in_order(task for task in tasks if task.phase == Phase.SYNC_FAIL))
    return Plan(desired, run, tuple(waves), on_failure, options, request.force)


def plan_hooks(desired: Desired, phase: Phase, run: Run, options: Options) -> Plan:
    """The hooks of one phase alone, for the deletion of an app."""
    return Plan(desired, run, tuple(_waves(_hook_tasks(desired, {phase}, run))), Wave("", ()), options)


def _hook_tasks(desired: Desired, phases: Iterable[Phase], run: Run) -> list[Task]:
    tasks = []
    for hook in desired.hooks:
        for phase in hook.annotations.phases.intersection(phases):
            key = run.hook_key(hook, phase)
            obj = hook.decode()
            metadata = obj["metadata"]
            metadata.pop("generateName", None)
            metadata["name"] = key.name
            metadata["annotations"] = {**annotations_of(obj), HOOK_STAMP: stamp(run.attempt, phase)}
            others = metadata.get("finalizers")
            metadata["finalizers"] = [*(others if isinstance(others, list) else ()), HOOK_FINALIZER]
            stamped = replace(hook, key=key, body=msgspec.json.encode(desired.placement.mark(obj)), generated=False)
            tasks.append(Task(key, hook.api_version, phase, hook.annotations.wave, stamped))
    return tasks


def _pull_forward(tasks: list[Task], desired: Desired) -> list[Task]:
    """Moves Namespaces and CRDs to the phase and wave of their first user."""
    first_users: dict[ObjectKey | None, Task] = {}
    for task in sorted(tasks, key=lambda task: task.position):
        first_users.setdefault(ObjectKey(*NAMESPACE, "", task.key.namespace), task)
        first_users.setdefault(desired.defined.get(task.key.group_kind), task)
    earliest = {task.key: task for task in sorted(tasks, key=lambda task: task.position, reverse=True)}
    moved = []
    for task in tasks:
        user = first_users.get(task.key)
        # A hook keeps its phase, which its stamp names.
        movable = user and earliest[task.key] is task and (not task.is_hook or user.phase == task.phase)
        if user and movable and user.position < task.position:
            task = replace(task, phase=user.phase, wave=user.wave)
        moved.append(task)
    return moved


def _prune_tasks(prunes: Sequence[Live], others: Sequence[Task], options: Options, run: Run) -> list[Task]:
    """What was created first goes last."""
    numbers = sorted({*run.prune_waves, *(live.annotations.wave for live in prunes)})
    mirrored = dict(zip(numbers, reversed(numbers), strict=True))
    last = max([*numbers, *(task.wave for task in others if task.phase == Phase.SYNC)], default=0) + 1
    return [
        Task(
            live.key,
            live.api_version,
            Phase.SYNC,
            last if _is_late(live, run) or _is_marked_last(live, options) else mirrored[live.annotations.wave],
            manifest=None,
        )
        for live in prunes
    ]


def _is_late(live: Live, run: Run) -> bool:
    return live.key.group_kind in PRUNED_LAST or live.key in run.deferred


def _is_marked_last(live: Live, options: Options) -> bool:
    return live.annotations.options.over(options).on("PruneLast")


def _namespace_task(desired: Desired, metadata: Obj | None, others: Sequence[Task]) -> list[Task]:
    key = ObjectKey(*NAMESPACE, "", desired.placement.namespace)
    if not key.name or key in desired.resources or any(task.key == key for task in others):
        return []
    managed = {name: values for name in ("labels", "annotations") if (values := (metadata or {}).get(name))}
    body = msgspec.json.encode({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name, **managed}})
    wave = min((task.wave for task in others if task.phase == Phase.PRE_SYNC), default=0)
    return [Task(key, "v1", Phase.PRE_SYNC, wave, Manifest(key, "v1", body, SyncAnnotations()), untracked=True)]


def _waves(tasks: Iterable[Task]) -> list[Wave]:
    waves = []
    for _, members in groupby(sorted(tasks, key=lambda task: task.position), key=lambda task: task.position):
        ordered = _in_order(members)
        waves.append(Wave(f"{ordered[0].phase} wave {ordered[0].wave}", ordered))
    return waves


def _in_order(tasks: Iterable[Task]) -> tuple[Task, ...]:
    return tuple(sorted(tasks, key=lambda task: (kind_rank(task.key), task.key.kind, task.key.name, task.key)))
