"""Asks `deletion.authorize` about an app's deletions, with evidence that is fresh at the time of each DELETE.

Findings come from a job, and are fresh only for the pass that collects them. So whatever happens between preflight and
a DELETE, such as a hook or a revert, is followed by new findings. If nothing objects, the answers are:

1. UNCHECKED, while there are no findings. The job starts, and the pass ends.
2. UNCONFIRMED, in the pass that collects them. The Application and the object are then read directly.
3. A Permit, from those reads, in that same pass.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import partial

import anyio

from cache.informer import ListWatchError
from queues.controller import AT_ONCE, RETRY, Done, RequeueAfter, Result, soonest
from queues.rate_limit import Backoff
from queues.work_queue import Priority
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.evidence import Query, gather
from reconciler.controllers.application.history import history_as_held, history_of_app, history_of_prunes
from reconciler.controllers.application.status import StatusWriter
from reconciler.controllers.application.target import Target
from reconciler.controllers.application.verifier import Verifier, render_afresh
from reconciler.controllers.jobs import Job
from reconciler.deletion.authorize import UNCHECKED, UNCONFIRMED, Hold, Review, Verdict, Wait, is_unconfirmed, review
from reconciler.deletion.baseline import IN_A_ROW, Baseline, Verification
from reconciler.deletion.evidence import NO_HISTORY, NO_NEWEST, Evidence, Findings, History, Newest, Request
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import Code, because
from reconciler.kube.errors import KubeError
from reconciler.model.application import DELETION_APPROVED, Application
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import ObjectKey
from reconciler.model.render import Render
from reconciler.model.times import parse_time
from reconciler.sync.actions import Decision
from reconciler.sync.snapshot import Snapshot

_FRESH_FOR = 10
_WHILE_HELD = Backoff(first=1, limit=120)
_WHILE_WAITING = Backoff(first=0.5, limit=5)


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
        # The inputs and the requests of the findings.
        self._about: tuple[object, Set[tuple[Cause, str]]] = None, frozenset()
        self._job: Job[tuple[Findings, float]] | None = None
        self._failure = ""
        self._fresh_until = 0.0
        self._passes_since_job = 0
        self._rounds, self._last_round_at, self._paused_until = 0, 0.0, 0.0
        self._next_pass: Result = Done()
        self._passed: tuple[object, Verification, History] | None = None  # once for each attempt
        self._doubts = 0  # verifications in a row that did not pass
        self._second: Render | None = None  # of the last of them

    def close(self) -> None:
        self._drop_findings()
        self._passed = self._second = None

    def begin_pass(self) -> None:
        self._fresh_until, self._next_pass = 0, Done()
        self._passes_since_job = self._passes_since_job + 1 if self._job and self._job.outcome is not None else 0

    def next_pass(self) -> Result:
        return self._next_pass

    def disproof(self, keys: Iterable[ObjectKey]) -> tuple[Render, str] | None:
        """The render that shows the first to be wrong, if any."""
        verification = self.findings.verification if self.findings else None
        if verification and self._second and (reason := verification.disproof(keys)):
            return self._second, str(reason)
        return None

    def take_disproof(self, keys: Sequence[ObjectKey]) -> tuple[Render, str] | None:
        """For a sync that starts over with it. Two renders that disprove each other take turns slowly."""
        if found := self.disproof(keys):
            self._drop_findings()
            self._paused_until = anyio.current_time() + _WHILE_HELD.delay(self._doubts - 1)
        return found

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
        depends_on_app = any(each.needs_findings for each in requests)
        is_current = not depends_on_app or await self._dependencies.applications.is_current(app)
        found = await reader.reread([each.live.key for each in requests]) if is_current else {}
        if len(found) < len(requests):
            self._next_pass = AT_ONCE
        return [replace(each, live=found[each.live.key]) for each in requests if each.live.key in found]

    def _drop_findings(self) -> None:
        if self._job:
            self._job.cancel()
        self.findings, self._job, self._about, self._failure, self._rounds = None, None, (None, frozenset()), "", 0

    def _collect(self, query: Query) -> None:
        inputs, ids = self._about
        if inputs != query.inputs or not all(request.id in ids for request in query.requests):
            self._drop_findings()
            self._about = query.inputs, {each.id for each in query.requests}
        elif self._job and (outcome := self._job.outcome) is not None:
            self._job, self._rounds, self._last_round_at = None, self._rounds + 1, anyio.current_time()
            if isinstance(outcome, LockstepError):
                self.findings, self._failure = None, str(outcome)
            else:
                self.findings, self._failure = outcome[0], ""
                # If the first pass could not use them, they have waited for something else than a worker.
                self._fresh_until = outcome[1] + _FRESH_FOR if self._passes_since_job <= 1 else 0

    def _gather_in(self, pause: float, reader: CachedReader, query: Query) -> None:
        """`pause` counts from the end of the last round."""
        delay = max(self._paused_until, self._last_round_at + pause) - anyio.current_time()
        if self._job is None and delay > 0:
            self._next_pass = soonest(self._next_pass, RequeueAfter(delay))
        elif self._job is None:
            on_end = partial(self._enqueue, Priority.REQUESTED, 0)
            self._job = Job(self._dependencies.tasks, partial(self._gather, reader.cluster, query), on_end)
            self._passes_since_job = 0

    async def _gather(self, cluster: Cluster, query: Query) -> tuple[Findings, float]:
        dependencies, observed, began = self._dependencies, query.observed, anyio.current_time()
        await cluster.rediscover()
        reader = DirectReader(observed.app, observed.context, cluster.client, cluster.known_discovery())
        is_dropped = any(request.cause == Cause.APP_DELETION for request in query.requests)
        verification, history = (
            await self._verify(reader, query, query.pruning) if query.pruning else (None, NO_HISTORY)
        )

        async def read_git() -> tuple[Newest, History]:
            newest = await self._newest(reader, query) if query.needs_newest else NO_NEWEST
            if is_dropped:
                baseline = partial(self._last_baseline, reader.app)
                return newest, await history_of_app(query, reader, dependencies.renderer, baseline, newest)
            return newest, history

        if query.needs_newest or not query.is_forecast:
            await dependencies.applications.catch_up(began)
        removal = await dependencies.removal_of(observed.app) if is_dropped and dependencies.removal_of else None
        other_apps, locate = dependencies.other_apps, dependencies.direct_reader
        found = await gather(query, reader, other_apps, locate, verification, read_git)
        return replace(found, removal=removal), anyio.current_time()

    async def _last_baseline(self, app: Application) -> Baseline | None:
        """The garbage collector may have taken the ConfigMap of an app that is being deleted."""
        try:
            baseline = await self._status.baseline(app, frozenset())
        except LockstepError as error:
            if isinstance(error, KubeError) and error.transient:
                raise
            baseline = None
        return baseline or Baseline.in_sync_result(app)

    async def _verify(self, reader: DirectReader, query: Query, synced: Rendered) -> tuple[Verification, History]:
        if query.is_verified:
            return Verification.assumed(synced.desired, synced.sources), history_as_held(query)
        if self._passed and self._passed[0] == query.inputs and self._passed[1].first is synced.desired:
            return self._passed[1:]
        renderer, patch = self._dependencies.renderer, query.observed.patch
        keys = [request.live.key for request in query.requests if request.cause == Cause.PRUNE]
        is_doubted = self._doubts or synced.uses_plugin or any(each.doubts_render for each in patch.held.objects)
        verifier = Verifier(reader, renderer, synced, partial(self._status.baseline, reader.app, patch.explained))
        found, second = await verifier.verify(keys, IN_A_ROW if is_doubted else 1, again=not query.is_given)
        is_disproved, from_tip = found.disproof(keys), query.is_chosen or query.is_given
        history = (
            NO_HISTORY if is_disproved else await history_of_prunes(query, reader, renderer, found, from_tip=from_tip)
        )
        if is_disproved or not found.renders_agree or found.baseline_doubt:
            self._doubts, self._second = self._doubts + 1, second
            await renderer.distrust(synced.render)
        else:
            self._doubts, self._passed = 0, (query.inputs, found, history)
        return found, history

    async def _newest(self, reader: DirectReader, query: Query) -> Newest:
        renderer, sources, synced = self._dependencies.renderer, reader.app.sources, query.pruning
        request = reader.request_for(sources)
        try:
            reader.context.check_sources(sources)
            revisions = await renderer.resolve(request, not_before=anyio.current_time())
            if synced and synced.sources.same_as(sources) and revisions == synced.render.revisions:
                return Newest([synced.desired], "", unavailable=False)
            if query.is_chosen:
                return NO_NEWEST
            if synced:
                self._target.refresh_unless_at(revisions)
            times = IN_A_ROW if synced and synced.uses_plugin else 1
            renders = [await render_afresh(reader, renderer, sources, revisions) for _ in range(times)]
            return Newest([each.desired for each in renders], "", unavailable=False)
        except LockstepError as error:
            is_outage = isinstance(error, RepositoryUnavailableError)
            return NO_NEWEST if query.is_chosen and not is_outage else Newest((), str(error), is_outage)
