"""Asks `deletion.authorize` about an app's deletions, with evidence that is fresh at the time of each DELETE.

Findings come from a job, and are fresh only for the pass that collects them. So whatever happens between preflight and
a DELETE, such as a hook or a revert, is followed by new findings. A Permit also takes a direct read of the Application
and of the object.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

import anyio

from cache.informer import ListWatchError
from cache.store import Unknown
from queues.controller import AT_ONCE, RETRY, Done, RequeueAfter, Result, soonest
from queues.rate_limit import Backoff
from queues.work_queue import Priority
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.evidence import Collector, Verifier, no_newest
from reconciler.controllers.application.status import StatusWriter
from reconciler.controllers.application.target import Target
from reconciler.controllers.jobs import Job
from reconciler.deletion.authorize import UNCHECKED, UNCONFIRMED, Hold, Review, Verdict, Wait, is_unconfirmed, review
from reconciler.deletion.baseline import Verification
from reconciler.deletion.evidence import Evidence, Findings, Newest, Request, SyncScope
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import Code, because
from reconciler.diff.desired import Manifest
from reconciler.kube.errors import KubeError
from reconciler.model.application import DELETION_APPROVED, Application, listed_key
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.live import Live
from reconciler.model.objects import APPLICATION, ObjectKey
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.model.render import Render
from reconciler.model.times import parse_time
from reconciler.sync.actions import Decision
from reconciler.sync.plan import Plan
from reconciler.sync.preflight import size_of
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.step import prune_request

# A renderer that works only now and then would pass one check by chance, given enough tries.
IN_A_ROW = 3
_FRESH_FOR = 10
_WHILE_HELD = Backoff(first=1, limit=120)
_WHILE_WAITING = Backoff(first=0.5, limit=5)
_LIST_TIMEOUT = 30  # after this long, what cannot be listed holds a prune in place of delaying the sync
_NAMESPACE_TIMEOUT = 300  # likewise for the deletion of an app, which then leaves the Namespace


@dataclass(frozen=True)
class Query:
    """Deletions of one app, and the evidence for them that a refresh already has."""

    observed: Observed
    requests: Sequence[Request]  # all that findings are needed for
    evidence: Evidence
    basis: object  # findings hold only as long as this stays the same
    pruning: Rendered | None = None  # the render that lacks the objects to be pruned
    is_verified: bool = False  # their removal from Git has been verified before
    is_given: bool = False  # it came with the operation, so there is no second render
    is_chosen: bool = False  # by the user, unless it turns out to be the target after all
    needs_newest: bool = False
    is_forecast: bool = False  # nothing is going to be deleted on its strength
    creations: Sequence[tuple[Manifest, Options]] = ()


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
    recreated = {request.live.key for request in asked if request.cause == Cause.RECREATE}
    automated = app.spec.automated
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
    return Query(
        observed,
        list(requests.values()),
        evidence,
        (
            progress.attempt,
            app.raw.get("spec"),
            plan.desired.digest,
            observed.target and observed.target.desired.digest,
        ),
        pruning=observed.rendered if prunes else None,
        is_given=bool(operation.sync.manifests),
        is_chosen=operation.names_a_revision and not progress.follows_target,
        needs_newest=bool(prunes),
        creations=[(task.manifest, plan.options_of(task)) for task in tried if task.manifest],
    )


def deletion_query(observed: Observed, requests: Sequence[Request]) -> Query:
    app, began = observed.app, observed.app.deleted_at or 0
    evidence = replace(
        hooks_query(observed, ()).evidence,
        desired=observed.target.desired if observed.target else None,
        listed={listed_key(entry): entry for entry in app.listed_resources},
        confirmed=_is_confirmed(app, began),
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
    basis = "forecast", app.raw.get("spec"), target.desired.digest
    return Query(observed, requests, evidence, basis, target, is_verified, is_forecast=True)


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


def _review(requests: Sequence[Request], evidence: Evidence, query: Query) -> Review:
    approved_at = parse_time(query.observed.app.annotations.get(DELETION_APPROVED))
    return review(requests, evidence, query.observed.snapshot.now, approved_at)


class DeletionChecker:
    """For one app."""

    def __init__(
        self,
        dependencies: Dependencies,
        target: Target,
        status: StatusWriter,
        enqueue: Callable[[Priority, float], None],
    ) -> None:
        self.findings: Findings | None = None
        self._dependencies = dependencies
        self._target = target
        self._status = status
        self._enqueue = enqueue
        self._about: tuple[object, Set[tuple[Cause, str]]] = None, frozenset()  # the basis and requests of the findings
        self._job: Job[tuple[Findings, float]] | None = None
        self._failure = ""
        self._fresh_until = 0.0
        self._rounds, self._last_round_at, self._paused_until = 0, 0.0, 0.0
        self._next_pass: Result = Done()
        self._passed: tuple[object, Verification] | None = None  # for one attempt, a render is verified once
        self._doubts = 0  # verifications in a row that did not pass
        self._second: Render | None = None  # of the last of them

    def close(self) -> None:
        self._drop_findings()
        self._passed = self._second = None

    def begin_pass(self) -> None:
        self._fresh_until, self._next_pass = 0, Done()

    def next_pass(self) -> Result:
        return self._next_pass

    def take_disproof(self, keys: Sequence[ObjectKey]) -> tuple[Render, str] | None:
        """The render that shows the first to be wrong, if any. Two that disprove each other take turns slowly."""
        verification = self.findings.verification if self.findings else None
        if not (verification and self._second and (reason := verification.disproof(keys))):
            return None
        self._drop_findings()
        self._paused_until = anyio.current_time() + _WHILE_HELD.delay(self._doubts - 1)
        return self._second, str(reason)

    async def decide(
        self,
        reader: CachedReader,
        observed: Observed,
        step: Callable[[Snapshot], Decision],
        query_for: Callable[[Observed, Sequence[Request]], Query],
    ) -> tuple[Decision, Observed]:
        """Runs the step, and again with a verdict on each deletion that it asks for."""
        while True:
            snapshot = observed.snapshot
            decision = step(snapshot)
            if not (asked := [request for request in decision.requests if request.id not in snapshot.verdicts]):
                return decision, observed
            verdicts, held = await self.review(reader, query_for(observed, decision.requests), asked)
            snapshot = replace(snapshot, verdicts={**snapshot.verdicts, **verdicts})
            observed = replace(observed, snapshot=snapshot, patch=replace(observed.patch, held=held))

    async def review(self, reader: CachedReader, query: Query, asked: Sequence[Request]) -> Review:
        """Never waits for Git."""
        self._collect(query)
        evidence = replace(query.evidence, findings=self.findings, app_exists=self._dependencies.other_apps.exists)
        found, held = _review(asked, evidence, query)
        missing = Wait(because(Code.UNKNOWN, self._failure)) if self._failure else UNCHECKED
        verdicts = {id: missing if verdict == UNCHECKED else verdict for id, verdict in found.items()}
        # Nothing speaks against these. They lack only the last check, for which the findings have to be fresh.
        cleared = [] if query.is_forecast else [request for request in asked if is_unconfirmed(verdicts[request.id])]
        verdicts |= {request.id: UNCONFIRMED for request in cleared}
        is_fresh = anyio.current_time() < self._fresh_until
        if ready := [request for request in cleared if is_fresh or not request.needs_findings]:
            confirmed, held = await self._confirm(reader, query, ready, replace(evidence, held=held))
            verdicts |= confirmed
        if not is_fresh and any(request.needs_findings for request in cleared):
            self._gather_in(0, reader, query)
        else:
            self._ask_again(reader, query, [verdicts[request.id] for request in asked if request.needs_findings])
        return Review(verdicts, held)

    async def _confirm(
        self, reader: CachedReader, query: Query, requests: Sequence[Request], evidence: Evidence
    ) -> Review:
        """The only place where evidence counts as fresh, and so the only source of a Permit."""
        try:
            present = await self._reread(reader, query.observed.app, requests)
        except (KubeError, ListWatchError) as error:
            self._next_pass = RETRY
            return Review({request.id: Wait(because(Code.UNKNOWN, error)) for request in requests}, evidence.held)
        return _review(present, replace(evidence, fresh=True), query)

    def _ask_again(self, reader: CachedReader, query: Query, verdicts: Sequence[Verdict]) -> None:
        """The reason for a Wait or a Hold may pass with no event."""
        if any(isinstance(verdict, Wait) and verdict != UNCONFIRMED for verdict in verdicts):
            self._gather_in(_WHILE_WAITING.delay(self._rounds), reader, query)
        elif any(isinstance(verdict, Hold) for verdict in verdicts):
            self._gather_in(_WHILE_HELD.delay(self._rounds), reader, query)

    async def _reread(self, reader: CachedReader, app: Application, requests: Sequence[Request]) -> list[Request]:
        """For the objects as they are now. None of them if the Application has changed."""
        is_current = not any(
            each.needs_findings for each in requests
        ) or await self._dependencies.applications.is_current(app)
        found = await reader.reread([each.live.key for each in requests]) if is_current else {}
        if len(found) < len(requests):
            self._next_pass = AT_ONCE
        return [replace(each, live=found[each.live.key]) for each in requests if each.live.key in found]

    def _drop_findings(self) -> None:
        if self._job:
            self._job.cancel()
        self.findings, self._job, self._about, self._failure, self._rounds = None, None, (None, frozenset()), "", 0

    def _collect(self, query: Query) -> None:
        basis, ids = self._about
        if basis != query.basis or not all(request.id in ids for request in query.requests):
            self._drop_findings()
            self._about = query.basis, {each.id for each in query.requests}
        elif self._job and (outcome := self._job.outcome) is not None:
            self._job, self._rounds, self._last_round_at = None, self._rounds + 1, anyio.current_time()
            if isinstance(outcome, LockstepError):
                self.findings, self._failure = None, str(outcome)
            else:
                self.findings, self._fresh_until, self._failure = outcome[0], outcome[1] + _FRESH_FOR, ""

    def _gather_in(self, pause: float, reader: CachedReader, query: Query) -> None:
        """`pause` counts from the end of the last round."""
        delay = max(self._paused_until, self._last_round_at + pause) - anyio.current_time()
        if self._job is None and delay > 0:
            self._next_pass = soonest(self._next_pass, RequeueAfter(delay))
        elif self._job is None:
            on_end = partial(self._enqueue, Priority.REQUESTED, 0)
            self._job = Job(self._dependencies.tasks, partial(self._gather, reader.cluster, query), on_end)

    async def _gather(self, cluster: Cluster, query: Query) -> tuple[Findings, float]:
        dependencies, observed, began = self._dependencies, query.observed, anyio.current_time()
        await cluster.rediscover()
        reader = DirectReader(observed.app, observed.context, cluster.client, cluster.known_discovery())
        verification = await self._verify(reader, query, query.pruning) if query.pruning else None
        if query.needs_newest or not query.is_forecast:
            await dependencies.applications.catch_up(began)
        collector = Collector(reader, dependencies.other_apps, dependencies.direct_reader)
        newest = partial(self._newest, reader, query) if query.needs_newest else no_newest
        desired = query.pruning.desired if query.pruning else None
        return await collector.collect(
            query.requests, desired, verification, newest, query.creations
        ), anyio.current_time()

    async def _verify(self, reader: DirectReader, query: Query, synced: Rendered) -> Verification:
        if query.is_verified:
            return Verification.assumed(synced.desired, synced.sources)
        if self._passed and self._passed[0] == query.basis and self._passed[1].first is synced.desired:
            return self._passed[1]
        renderer, patch = self._dependencies.renderer, query.observed.patch
        keys = [request.live.key for request in query.requests if request.cause == Cause.PRUNE]
        is_doubted = self._doubts or synced.uses_plugin or any(each.doubts_render for each in patch.held.objects)
        verifier = Verifier(reader, renderer, synced, partial(self._status.baseline, reader.app, patch.explained))
        found, second = await verifier.verify(keys, IN_A_ROW if is_doubted else 1, again=not query.is_given)
        if found.disproof(keys) or not found.renders_agree or found.baseline_doubt:
            self._doubts, self._second = self._doubts + 1, second
            await renderer.distrust(synced.render)
        else:
            self._doubts, self._passed = 0, (query.basis, found)
        return found

    async def _newest(self, reader: DirectReader, query: Query) -> Newest:
        renderer, sources, synced = self._dependencies.renderer, reader.app.sources, query.pruning
        request = reader.request_for(sources)
        try:
            reader.context.check_sources(sources)
            revisions = await renderer.resolve(request, not_before=anyio.current_time())
            if synced and synced.sources.same_as(sources) and revisions == synced.render.revisions:
                return Newest([synced.desired], "", unavailable=False)
            if query.is_chosen:
                return await no_newest()
            if synced:
                self._target.refresh_unless_at(revisions)
            times = IN_A_ROW if synced and synced.uses_plugin else 1
            renders = [await renderer.render(request, revisions, fresh=True, store=False) for _ in range(times)]
            return Newest([(await reader.prepare(sources, each)).desired for each in renders], "", unavailable=False)
        except LockstepError as error:
            is_outage = isinstance(error, RepositoryUnavailableError)
            return await no_newest() if query.is_chosen and not is_outage else Newest((), str(error), is_outage)
