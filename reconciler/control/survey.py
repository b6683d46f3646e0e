"""The part of a refresh that looks at the cluster: which objects matter now, and what they are."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.control.context import AppContext
from reconciler.control.live.interests import Scope
from reconciler.control.live.view import Observation
from reconciler.control.patience import Patience, as_lasting, is_pending
from reconciler.control.runtime import Prepared, Runtime
from reconciler.deletion.hold import held_set_of
from reconciler.model.application import Application, listed_key
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.options import Options
from reconciler.model.traits import Phase
from reconciler.sync.plan import Run
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot


@dataclass(frozen=True)
class Work:
    """An attempt or a deletion that is under way."""

    progress: Progress
    run: Run
    prepared: Prepared | None
    phases: Iterable[Phase]
    options: Options
    inherited: bool = False

    def hook_keys(self) -> dict[tuple[Phase, ObjectKey], bool]:
        """Every hook that it has or will have, and whether that is yet to be created."""
        found = {(id.phase, id.key): False for id, result in self.progress.results.items() if result.hook}
        for hook in self.prepared.desired.hooks if self.prepared else ():
            if self.prepared and hook.key not in self.prepared.refused:
                for phase in hook.traits.phases.intersection(self.phases):
                    found.setdefault((phase, self.run.hook_key(hook, phase)), True)
        return found


@dataclass(frozen=True)
class Survey:
    snapshot: Snapshot
    seen: Observation


async def survey(
    runtime: Runtime, app: Application, renders: Iterable[Prepared], work: Work | None, now: float
) -> Survey:
    view, context = runtime.view, runtime.context
    assert view
    assert context
    renders = list(dict.fromkeys(renders))
    hooks = work.hook_keys() if work else {}
    busy = {key for _, key in hooks} | (work.progress.planned_prunes() if work else set())
    busy |= {each.key for each in held_set_of(app).objects if context.may_be_extra(each.key)}
    keys = busy.union(*(each.keys for each in renders))
    listed = [
        key for entry in app.listed_resources if (key := listed_key(entry)) not in keys and context.may_be_extra(key)
    ]
    view.follow(keys, {Scope.of(key) for key in (*busy, *listed)}.union(*(each.scopes for each in renders)))
    if work and work.inherited:
        view.read_once([*busy, *listed, *(work.prepared.keys if work.prepared else ())])
    options = work.options.over(context.options) if work else context.options
    coming = {key for (_, key), is_coming in hooks.items() if is_coming}
    seen = await view.observe(coming, options, context.settings.config, now)
    for key in [key for key in seen.objects if key not in keys and not context.may_be_extra(key)]:
        del seen.objects[key]
    _lose_patience(runtime.view_patience, seen, now)
    runtime.hooks = {key for _, key in hooks} | {
        key for key, live in seen.objects.items() if isinstance(live, Live) and live.has_hook_finalizer
    }
    snapshot = Snapshot(
        now,
        context.placement.instance,
        seen.objects,
        unserved={kind for each in renders for kind in each.desired.kinds if view.cluster.lacks(*kind)},
        stragglers=view.pods.stragglers,
        blind_spots={str(scope.kind): why for scope, why in seen.blind_spots.items()},
        unseen={
            key: entry.get("version", "")
            for entry in (app.listed_resources if seen.blind_spots else ())
            if Scope.of(key := listed_key(entry)) in seen.blind_spots and not entry.get("hook")
        },
    )
    return Survey(snapshot, seen)


def listed_scopes(app: Application, context: AppContext) -> set[Scope]:
    return {Scope.of(key) for key in map(listed_key, app.listed_resources) if context.may_be_extra(key)}


def _lose_patience(patience: Patience, seen: Observation, now: float) -> None:
    if patience.is_exhausted(is_pending((*seen.objects.values(), *seen.blind_spots.values())), now):
        seen.objects, seen.blind_spots = as_lasting(seen.objects), as_lasting(seen.blind_spots)
    else:
        seen.recheck_by(patience.ends_at)
