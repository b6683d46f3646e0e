"""Collects the evidence that `deletion.authorize` decides on.

A Query holds what a refresh already knows. The rest, the findings, takes Git or many reads: the renders are verified
first, and what can change quickest is read last. The controller and `lockstep diff` collect it in the same way.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from cache.store import Unknown
from reconciler.cluster.cascades import CascadeFinder, Locate
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.application.app_summary import deployed_revisions
from reconciler.controllers.application.other_apps import OtherApps
from reconciler.controllers.application.other_installs import claimed_elsewhere
from reconciler.controllers.application.replacements import refusals_of, users_among
from reconciler.deletion.baseline import Verification
from reconciler.deletion.evidence import Evidence, Findings, History, Newest, Request, SyncScope
from reconciler.deletion.hold import Cause
from reconciler.diff.desired import Desired, Manifest
from reconciler.model.application import DELETION_APPROVED, Application, listed_key
from reconciler.model.live import Live
from reconciler.model.objects import APPLICATION, ObjectKey
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.model.times import parse_time
from reconciler.sync.plan import Plan
from reconciler.sync.preflight import size_of
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.step import prune_request

_LIST_TIMEOUT = 30  # after this long, what cannot be listed holds a prune in place of delaying the sync
_NAMESPACE_TIMEOUT = 300  # likewise for the deletion of an app, which then leaves the Namespace


@dataclass(frozen=True)
class Query:
    """Deletions of one app, and the evidence for them that a refresh already has."""

    observed: Observed
    requests: Sequence[Request]  # all that findings are needed for
    evidence: Evidence
    inputs: object  # findings hold only as long as these stay the same
    pruning: Rendered | None = None  # the render that lacks the objects to be pruned
    is_verified: bool = False  # their removal from Git has been verified before
    is_given: bool = False  # it came with the operation, so there is no second render
    is_chosen: bool = False  # by the user, unless it turns out to be the target after all
    needs_newest: bool = False
    is_forecast: bool = False  # nothing is going to be deleted on its strength
    creations: Sequence[tuple[Manifest, Options]] = ()
    workloads: Sequence[ObjectKey] = ()  # that the sync has yet to update


def hooks_query(observed: Observed, requests: Sequence[Request]) -> Query:
    """It needs no render, so that a sync can be terminated with Git down."""
    context = observed.context
    evidence = Evidence(
        instance=context.placement.instance,
        itself=context.itself,
        options=context.options,
        desired=None,
        listed={},
        scope=None,
        app_exists=lambda _: Unknown("they have not been looked up"),
        held=observed.patch.held,
        confirmed=False,
        generated=observed.app.is_generated,
        is_child=False,
        overdue=False,
        findings=None,
        fresh=False,
    )
    return Query(observed, requests, evidence, "hooks")


def sync_query(
    observed: Observed, asked: Sequence[Request], *, operation: Operation, plan: Plan, progress: Progress
) -> Query:
    """The findings are for every prune that is left, since the size check needs them all."""
    app, snapshot, results = observed.app, observed.snapshot, progress.results
    open_tasks = [task for task in plan.tasks() if task.id not in results or not results[task.id].final]
    left = [snapshot.lookup(task.key) for task in open_tasks if task.manifest is None]
    prunes = [live for live in left if isinstance(live, Live) and not live.terminating]
    requests = {each.id: each for each in (*asked, *(prune_request(live, plan.options) for live in prunes))}
    applies = [
        task
        for task in open_tasks
        if task.manifest and not task.is_hook and not task.untracked and task.id not in results
    ]
    creations = [task for task in applies if prunes and not isinstance(snapshot.lookup(task.key), Live)]
    updates = [task for task in applies if task.key not in snapshot.unchanged and snapshot.lookup(task.key)]
    recreated = {request.live.key for request in asked if request.cause == Cause.RECREATE}
    # A RollingSync switches the policy off, and asks for the syncs itself.
    automated = app.spec.sync_policy.automated if app.is_generated else app.spec.automated
    scope = replace(
        _scope(app, prunes, snapshot, [task.key for task in creations], progress.size_before),
        pruning=not operation.automated or bool(automated and automated.prune),
    )
    evidence = replace(
        hooks_query(observed, ()).evidence,
        options=_with_careful_prune(plan.options, observed.context.options, operation),
        desired=plan.desired,
        scope=scope,
        confirmed=_is_confirmed(app, plan.run.started_at),
        overdue=snapshot.now >= progress.stage_since + _LIST_TIMEOUT,
    )
    tried = (*creations, *(task for task in applies if task.key in recreated))
    newest_digest = observed.target and observed.target.desired.digest
    return Query(
        observed,
        list(requests.values()),
        evidence,
        (progress.attempt, app.raw.get("spec"), plan.desired.digest, newest_digest),
        pruning=observed.rendered if prunes else None,
        is_given=bool(operation.sync.manifests),
        is_chosen=operation.names_a_revision and not progress.follows_target,
        needs_newest=bool(prunes),
        creations=[(task.manifest, plan.options_of(task)) for task in tried if task.manifest],
        workloads=[task.key for task in updates if task.manifest and task.manifest.images],
    )


def deletion_query(observed: Observed, requests: Sequence[Request]) -> Query:
    app, began = observed.app, observed.app.deleted_at or 0
    itself = Live.of(ObjectKey(*APPLICATION, *app.key), "", app.raw, observed.context.settings.tracking)
    evidence = replace(
        hooks_query(observed, ()).evidence,
        desired=observed.target.desired if observed.target else None,
        listed={listed_key(entry): entry for entry in app.listed_resources},
        confirmed=_is_confirmed(app, began),
        is_child=bool(itself.tracked_by),
        overdue=observed.snapshot.now >= began + _NAMESPACE_TIMEOUT,
    )
    # A child app needs its project and Namespaces only until it has gone.
    children = {live.key for live in observed.snapshot.owned() if live.key.group_kind == APPLICATION}
    return Query(
        observed, requests, evidence, ("deletion", app.raw.get("spec"), app.finalizers, children), needs_newest=True
    )


def forecast_query(observed: Observed, prunes: Sequence[Live], *, is_verified: bool) -> Query:
    """What a full sync of the target would do with these."""
    app, target, snapshot = observed.app, observed.target, observed.snapshot
    assert target
    scope = _scope(
        app, prunes, snapshot, target.desired.resources, size_of(target.desired, snapshot, observed.patch.held)
    )
    evidence = replace(hooks_query(observed, ()).evidence, desired=target.desired, scope=scope)
    requests = [prune_request(live, observed.context.options) for live in prunes]
    inputs = "forecast", app.raw.get("spec"), target.desired.digest
    return Query(observed, requests, evidence, inputs, target, is_verified, is_forecast=True)


def _scope(
    app: Application, prunes: Sequence[Live], snapshot: Snapshot, applied: Iterable[ObjectKey], size: int
) -> SyncScope:
    policy, owned = app.spec.sync_policy.automated, [live for live in snapshot.owned() if not live.terminating]
    creations = sum(snapshot.lookup(key) is None for key in applied)
    return SyncScope(prunes, owned, creations, size, allow_empty=bool(policy and policy.allow_empty), pruning=True)


def _is_confirmed(app: Application, since: float) -> bool:
    approved_at = parse_time(app.annotations.get(DELETION_APPROVED))
    return approved_at is not None and approved_at >= int(since)


def _with_careful_prune(asked: Options, in_spec: Options, operation: Operation) -> Options:
    """A Prune option that the spec has gained since the operation was requested counts too."""
    careful, is_overruled = in_spec.get("Prune"), asked.off("Prune") or (asked.get("Prune") and not operation.automated)
    return Options({"Prune": careful}).over(asked) if careful in ("false", "confirm") and not is_overruled else asked


def _strays(query: Query, verification: Verification | None) -> list[ObjectKey]:
    """What is to be deleted outside the app's namespace, though no render of the app is known to have had it."""
    renders = query.evidence.desired, verification and verification.baseline_render
    return [
        key
        for each in query.requests
        if not each.is_for_hook and (key := each.live.key).namespace != query.observed.context.placement.namespace
        if not any(isinstance(render, Desired) and render.mentions(key) for render in renders)
    ]


async def gather(
    query: Query,
    reader: DirectReader,
    other_apps: OtherApps,
    locate: Locate,
    verification: Verification | None,
    read_git: Callable[[], Awaitable[tuple[Newest, History]]],
) -> Findings:
    app, keys = reader.app, [request.live.key for request in query.requests]
    refusals = await refusals_of(query.creations, keys, reader)
    users = await users_among(query.workloads, keys, reader)
    since, desired = deployed_revisions(app, verification.baseline if verification else None), query.evidence.desired
    with_app = [each.live for each in query.requests if each.cause == Cause.APP_DELETION]
    if desired and any(live.annotations.ordinary and not desired.mentions(live.key) for live in with_app):
        since = dict.fromkeys(since, "")  # it has left Git unpruned, perhaps before the last sync
    pruning = query.pruning.desired if query.pruning else None
    held = query.evidence.held.by_broken_app()
    others = await other_apps.wanting(keys, reader, pruning, since, held, is_app_deletion=bool(with_app))
    others = await claimed_elsewhere(_strays(query, verification), reader) or others
    newest, history = await read_git()
    finder = CascadeFinder(reader, locate)
    cascades = {each.live.uid: await finder.of(each) for each in query.requests if each.needs_findings}
    apps = await other_apps.overview() if reader.context.itself else {}
    return Findings(verification, newest, history, others, apps, cascades, refusals, users, None)
