"""Whether an app and the apps below it have arrived where a pipeline wants them. Pure.

A child counts only once its parent has applied it. Until then its status, good or bad, may be of a spec that is about
to be replaced.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace

from reconciler.deletion.hold import held_set_of
from reconciler.explain.apps import NoSuchAppError
from reconciler.explain.children import branch_of, chain_name, children_of, urgency
from reconciler.explain.readiness import Goal, failure, is_current, obstacle
from reconciler.explain.summary import is_operating, summarize
from reconciler.kube.errors import KubeError
from reconciler.model.application import AppKey, Application, command_for, revisions_within, skips_reconcile
from reconciler.model.errors import LockstepError
from reconciler.model.health import HealthStatus
from reconciler.sync import record
from reconciler.sync.comparison import OUT_OF_SYNC, SYNCED

_ALONE = "or wait with --no-children"
_MOST_NAMED = 3


@dataclass
class Outlook:
    failure: str = ""  # why waiting is in vain, after the chain of apps that leads there
    lacking: str = ""
    counted: list[AppKey] = field(default_factory=list)  # the children that count by now
    pending: list[AppKey] = field(default_factory=list)  # those of them that have not arrived
    revisions: set[str] = field(default_factory=set)  # that apps are at, in place of the one that is waited for


def outlook(
    root: Application, children: Mapping[AppKey, Application | LockstepError] | None, goal: Goal, witnessed: Set[AppKey]
) -> Outlook:
    """`children` has those that have been read, or is None for the root alone. `witnessed` were seen operating."""
    found, seen = Outlook(), {root.key}
    compared = zip(root.sources.items, revisions_within(root.status.get("sync")), strict=False)
    branches = {branch_of(source) for source, revision in compared if goal.is_among((revision,))}
    waits: list[tuple[int, str]] = []
    stuck: list[str] = []
    queue: deque[tuple[tuple[AppKey, ...], Application | LockstepError | None]] = deque([((root.key,), root)])
    while queue:
        chain, app = queue.popleft()
        key, name, is_child = chain[-1], chain_name(chain), len(chain) > 1
        if not isinstance(app, Application) or (is_child and app.refresh_request and not skips_reconcile(app.raw)):
            found.pending.append(key)
            if isinstance(app, LockstepError) and not _may_pass(app):
                stuck.append(f"{name}: {str(app).rstrip('.')}. Get the right to read it, {_ALONE}")
            else:
                waits.append((0, f"{name}: {_unknown(app)}"))
            continue
        own = goal if not is_child or branches & set(map(branch_of, app.sources.items)) else replace(goal, revision="")
        if problem := failure(app, own, witnessed=key in witnessed):
            return Outlook(failure=f"{name}: {problem}")
        found.revisions.update(_other_revisions(app, own))
        lacking = obstacle(app, own)
        if lacking and held_set_of(app).waiting:
            lacking += "; deletions are held"
        if lacking and not is_child:
            waits.append((1, lacking))
        elif lacking:
            found.pending.append(key)
            if why := _needs_a_person(app, own):
                stuck.append(f"{name}: {why}, {_ALONE}")
            else:
                waits.append((urgency(app), f"{name}: {lacking}"))
        for child in _applied(app, own, is_done=not lacking):
            if children is not None and child not in seen:
                seen.add(child)
                found.counted.append(child)
                queue.append(((*chain, child), children.get(child)))
    if stuck and not waits:  # the rest comes first, which also leaves time to sync it
        found.failure = _some(stuck)
    found.lacking = _some([*(said for _, said in sorted(waits, key=lambda each: -each[0])), *stuck])
    return found


def _some(said: list[str]) -> str:
    more = [f"and {len(said) - _MOST_NAMED} more"] * (len(said) > _MOST_NAMED)
    return "; ".join([*(each.rstrip(".") for each in said[:_MOST_NAMED]), *more])


def _may_pass(error: LockstepError) -> bool:
    return isinstance(error, NoSuchAppError) or (isinstance(error, KubeError) and error.transient)


def _unknown(app: Application | LockstepError | None) -> str:
    return str(app) if isinstance(app, LockstepError) else "no controller has answered the refresh yet"


def _other_revisions(app: Application, goal: Goal) -> Iterator[str]:
    for revisions in (revisions_within(app.status.get("sync")), record.pinned(record.before_dry_run(app))[1]):
        if goal.revision and not goal.is_among(revisions):
            yield from revisions


def _applied(app: Application, goal: Goal, *, is_done: bool) -> Iterator[AppKey]:
    for key, entry in children_of(app).items():
        is_wanted = not entry.get("hook") and not entry.get("requiresPruning")
        if is_wanted and (is_done or (entry.get("status") == SYNCED and is_current(app, goal))):
            yield key


def _needs_a_person(app: Application, goal: Goal) -> str:
    if skips_reconcile(app.raw):
        return "it has the annotation skip-reconcile. Take that off"
    summary = summarize(app)
    is_automated = summary.auto_sync and not summary.pause
    if is_automated or summary.sync != OUT_OF_SYNC or is_operating(app) or not is_current(app, goal):
        return ""
    if summary.health == HealthStatus.MISSING or obstacle(app, replace(goal, health=False)):
        if summary.pause:
            return f"it is OutOfSync. {summary.pause.describe(app.key).rstrip('.')}"
        return f"it is OutOfSync, and auto-sync is off. Run `{command_for(app.key, 'sync')}`"
    return ""
