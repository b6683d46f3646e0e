"""Looks at an app's objects, and compares them with its target. `observe` is the only way to an Observed.

The controller observes through its live cache, and `lockstep diff` through direct reads. Either way, what cannot be
seen is Unknown and never absent, so a partial view can delay a sync but cannot mislead it.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import anyio.to_thread

from cache.store import Unknown
from reconciler.cluster.context import AppContext
from reconciler.cluster.differ import InSync
from reconciler.diff.desired import Desired, Manifest, prepare
from reconciler.kube.discovery import Discovery
from reconciler.model.annotations import Phase
from reconciler.model.application import Application, Sources, listed_key
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey, Scope
from reconciler.model.options import Options
from reconciler.model.render import Render
from reconciler.model.sharing import shared
from reconciler.sync.autosync import Drift, namespace_metadata_changed
from reconciler.sync.comparison import Subject, compare
from reconciler.sync.holds import without_held
from reconciler.sync.plan import Run
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Difference, Snapshot
from reconciler.sync.status import StatusPatch

_COMPARE_IN_THREAD_FROM = 1000  # objects
_PREPARE_IN_THREAD_FROM = 200_000  # bytes of manifests


@dataclass(frozen=True)
class Rendered:
    """A render, as the objects that one app wants in its cluster."""

    sources: Sources
    render: Render
    desired: Desired
    refused: Mapping[ObjectKey, str]  # by the app's project
    keys: frozenset[ObjectKey]  # of the rest, as far as their names are known
    scopes: frozenset[Scope]

    @classmethod
    async def of(cls, sources: Sources, render: Render, context: AppContext, discovery: Discovery) -> "Rendered":
        """Raises LockstepError."""
        is_excluded = partial(context.settings.kinds.excludes, server=context.cluster.server)
        work = partial(prepare, render, context.placement, discovery.is_namespaced, is_excluded)
        size = sum(len(manifest) for source in render.sources for manifest in source.manifests)
        desired = await anyio.to_thread.run_sync(work) if size >= _PREPARE_IN_THREAD_FROM else work()
        applied = (*desired.resources.values(), *desired.hooks)
        refused = {each.key: refusal for each in applied if (refusal := context.refuse(each.key))}
        permitted = [each for each in applied if each.key not in refused]
        keys = frozenset(each.key for each in permitted if not each.generated)
        return cls(sources, render, desired, refused, keys, shared(frozenset(Scope.of(each.key) for each in permitted)))

    @property
    def uses_plugin(self) -> bool:
        return any(source.source_type == "Plugin" for source in self.render.sources)


@dataclass(frozen=True)
class Work:
    """A sync or a deletion that is under way, as far as it decides what to look at."""

    progress: Progress
    run: Run
    rendered: Rendered | None
    phases: Collection[Phase]  # whose hooks it runs
    options: Options
    inherited: bool  # another process may have written for it, so the cache may be behind

    def hooks(self) -> dict[ObjectKey, bool]:
        """Every hook that it has or will have, and whether one of that name is yet to be created."""
        started = {id for id, result in self.progress.results.items() if result.hook}
        found = dict.fromkeys((id.key for id in started), False)
        for hook in self.rendered.desired.hooks if self.rendered else ():
            for phase in hook.annotations.phases.intersection(self.phases):
                key = self.run.hook_key(hook, phase)
                if self.rendered and hook.key not in self.rendered.refused and (phase, key) not in started:
                    found[key] = True
        return found


@dataclass(frozen=True)
class Lookup:
    """What a reader is asked for. It adds whatever else the app owns in these scopes."""

    keys: Set[ObjectKey]
    listed: Sequence[ObjectKey]  # in the status, and not among the keys
    scopes: Set[Scope]
    hooks: Mapping[ObjectKey, bool]
    direct: Sequence[ObjectKey]  # to be read from the API server at least once
    options: Options


@dataclass
class Reading:
    objects: dict[ObjectKey, Live | Unknown | None] = field(default_factory=dict)
    unseen_kinds: dict[Scope, Unknown] = field(default_factory=dict)
    stragglers: Mapping[ObjectKey, tuple[str, ...]] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)
    urls: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)
    recheck_at: float = math.inf  # when it may change with no event
    failed: bool = False  # something failed that no event will report as mended


class Reader(Protocol):
    @property
    def context(self) -> AppContext: ...

    def lacks(self, api_version: str, kind: str) -> bool: ...

    async def read(self, lookup: Lookup, now: float) -> Reading: ...

    async def diff(self, pairs: Iterable[tuple[Manifest, Live]]) -> dict[ObjectKey, InSync | Unknown]: ...

    def limit_wait(self, diffs: dict[ObjectKey, InSync | Unknown], now: float) -> None:
        """Turns answers that have been pending for too long into lasting ones, so that the status goes on."""


@dataclass(frozen=True)
class Observed:
    """The result of a refresh. It is all that an operation may act on."""

    app: Application  # as it is stored
    context: AppContext
    snapshot: Snapshot
    target: Rendered | None  # what the spec points at
    rendered: Rendered | None  # what the sync or deletion that is under way goes by
    patch: StatusPatch
    recheck_at: float
    failed: bool

    @property
    def is_comparison_pending(self) -> bool:
        """The status shows an earlier one, and the next is expected shortly."""
        return self.target is not None and self.patch.comparison is None

    @property
    def drift(self) -> Drift | None:
        """Only if it may be acted on."""
        patch, found = self.patch, self.patch.comparison
        if found is None or self.target is None or patch.error or not patch.is_current:
            return None
        metadata = namespace_metadata_changed(patch.app)
        drift = Drift(found.render.revisions, self.target.desired.digest, found.changed, found.prunable, metadata)
        return without_held(drift, patch.held)


async def observe(
    reader: Reader,
    app: Application,
    patch: StatusPatch,
    target: Rendered | None,
    work: Work | None,
    origins: Mapping[ObjectKey, str],
    now: float,
) -> Observed:
    context, rendered = reader.context, work.rendered if work else None
    renders = [each for each in (target, rendered) if each]
    lookup = _lookup(context, patch, renders, work)
    reading = await reader.read(lookup, now)
    objects = {key: found for key, found in reading.objects.items() if key in lookup.keys or context.may_be_extra(key)}

    async def diff(manifests: Iterable[Manifest]) -> dict[ObjectKey, InSync | Unknown]:
        return await reader.diff((each, live) for each in manifests if isinstance(live := objects.get(each.key), Live))

    is_seen, diffs = not is_pending((*objects.values(), *reading.unseen_kinds.values())), {}
    if target and is_seen:
        diffs = await diff(target.desired.resources.values())
        reader.limit_wait(diffs, now)
    synced_diffs = diffs
    if work and rendered and not (target and is_seen and rendered.desired is target.desired):
        synced_diffs = await diff(rendered.desired.resources.values())
    drifted: dict[ObjectKey, Difference | Unknown] = {}
    if work and rendered:
        applied = (rendered.desired.resources.get(id.key) for id in work.progress.results)
        drifted = await _drifted([each for each in applied if each], synced_diffs, diff)
    options = work.options if work else context.options
    ignoring = options.on("RespectIgnoreDifferences") or options.on("ApplyOutOfSyncOnly")
    snapshot = Snapshot(
        now,
        context.placement.instance,
        objects,
        unchanged={
            key
            for key, each in synced_diffs.items()
            if isinstance(each, InSync) and (each.ignoring if ignoring else each.exactly)
        },
        drifted=drifted,
        unserved={kind for each in renders for kind in each.desired.kinds if reader.lacks(*kind)},
        stragglers=reading.stragglers,
        unseen_kinds=reading.unseen_kinds,
        unseen={
            key: entry.get("version", "")
            for entry in (patch.resources if reading.unseen_kinds else ())
            if Scope.of(key := listed_key(entry)) in reading.unseen_kinds and not entry.get("hook")
        },
        verdicts={},
    )
    comparison = None
    if target and is_seen and not is_pending(diffs.values()):
        about = patch.app, target.render, target.desired, context.options, context.itself, target.refused
        subject = Subject(*about, patch.resources, origins, reading.images, reading.urls, reading.errors)
        in_sync = {key: each if isinstance(each, Unknown) else each.ignoring for key, each in diffs.items()}
        run = partial(compare, subject, snapshot, in_sync)
        comparison = await anyio.to_thread.run_sync(run) if len(objects) >= _COMPARE_IN_THREAD_FROM else run()
    patch = replace(patch, comparison=comparison, is_current=patch.is_current and bool(comparison or patch.error))
    failed = reading.failed or any(isinstance(each, Unknown) for each in (*diffs.values(), *drifted.values()))
    return Observed(app, context, snapshot, target, rendered, patch, reading.recheck_at, failed)


async def _drifted(
    applied: Sequence[Manifest],
    diffs: Mapping[ObjectKey, InSync | Unknown],
    diff: Callable[[Iterable[Manifest]], Awaitable[Mapping[ObjectKey, InSync | Unknown]]],
) -> dict[ObjectKey, Difference | Unknown]:
    differing = [each for each in applied if isinstance(found := diffs.get(each.key), InSync) and not found.ignoring]
    unscaled = await diff(rest for each in differing if (rest := each.without_replicas()))
    drifted: dict[ObjectKey, Difference | Unknown] = dict.fromkeys((each.key for each in differing), Difference.OTHER)
    for key, found in unscaled.items():
        drifted[key] = found if isinstance(found, Unknown) else Difference.REPLICAS if found.ignoring else drifted[key]
    return drifted | {each.key: found for each in applied if isinstance(found := diffs.get(each.key), Unknown)}


def _lookup(context: AppContext, patch: StatusPatch, renders: Sequence[Rendered], work: Work | None) -> Lookup:
    hooks = work.hooks() if work else {}
    busy = {*hooks, *(work.progress.planned_prunes() if work else ())}
    busy |= {each.key for each in patch.held.objects if context.may_be_extra(each.key)}
    keys = busy.union(*(each.keys for each in renders))
    listed = [key for entry in patch.resources if (key := listed_key(entry)) not in keys and context.may_be_extra(key)]
    scopes = {Scope.of(key) for key in (*busy, *listed)}.union(*(each.scopes for each in renders))
    direct = [*busy, *listed, *(work.rendered.keys if work.rendered else ())] if work and work.inherited else []
    return Lookup(keys, listed, scopes, hooks, direct, work.options.over(context.options) if work else context.options)


def is_pending(answers: Iterable[object]) -> bool:
    """Whether any of them is expected shortly."""
    return any(isinstance(answer, Unknown) and not answer.lasting for answer in answers)
