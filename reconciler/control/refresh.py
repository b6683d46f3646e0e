"""A refresh: bring the app's renders and its view of the cluster together, and compare them.

It writes nothing but the Application. If more is to be done, it hands a Turn to an operation worker.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio.to_thread

from cache.store import Unknown
from reconciler.control import status
from reconciler.control.attempt_setup import current_attempt, obtain_render
from reconciler.control.comparison import OUT_OF_SYNC, Comparison, Subject, compare
from reconciler.control.context import AppContext, sync_timeout
from reconciler.control.deletions import deletion_run
from reconciler.control.evidence import Synced
from reconciler.control.gate import run_of
from reconciler.control.live.cluster import Cluster
from reconciler.control.operations import OPERATION_CONDITIONS
from reconciler.control.origins import origins_of
from reconciler.control.patience import as_lasting, is_pending
from reconciler.control.questions import Asker
from reconciler.control.runtime import Deletion, Prepared, Runtime
from reconciler.control.survey import Survey, Work, listed_scopes, survey
from reconciler.control.turn import Draft, Turn
from reconciler.model.application import DELETION_APPROVED, Application, Destination, Sources, convert
from reconciler.model.conditions import Condition, ConditionType, with_conditions
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import dig
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.model.render import Render
from reconciler.model.repo_urls import redacted
from reconciler.model.times import parse_time
from reconciler.sync import autosync, holds, record
from reconciler.sync.autosync import Drift
from reconciler.sync.hooks import releases
from reconciler.sync.plan import SYNC_PHASES
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot
from reconciler.sync.teardown import finalizers_for, hook_phases, is_being_deleted

_COMPARE_IN_THREAD_FROM = 1000  # objects


def _condition_for(error: LockstepError) -> Condition:
    is_spec = isinstance(error, InvalidSpecError)
    return Condition(ConditionType.INVALID_SPEC if is_spec else ConditionType.COMPARISON, str(error))


def _take_refresh_request(runtime: Runtime, draft: Draft, now: float) -> None:
    request = draft.stored.refresh_request
    if request and request != runtime.refresh_request:
        runtime.target.refresh(hard=request[0] == "hard")
    if request and request[0] == "hard":
        draft.app = status.without_lost_objects(draft.app, now)
    runtime.refresh_request = request


async def refresh_without_context(runtime: Runtime, stored: Application, problem: LockstepError) -> Turn | None:
    """For an app that has no destination that it may use. Its objects are left as they are."""
    now = runtime.shared.config.clock()
    app, attempt = current_attempt(runtime, stored, now)
    draft = Draft(
        runtime, stored, status.not_compared(app, [_condition_for(problem)], now, keep_health=False), compared=True
    )
    _take_refresh_request(runtime, draft, now)
    if attempt or is_being_deleted(app):
        blind = Unknown(str(problem), lasting=True)
        hooks = {result.id.key: blind for result in attempt.progress.running_hooks()} if attempt else {}
        return Turn(runtime, Snapshot(now, "", hooks), draft, problem=problem)
    draft.app = with_conditions(draft.app, OPERATION_CONDITIONS, [], now)
    await draft.save(now)
    return None


class Refresh:
    def __init__(self, runtime: Runtime, stored: Application, context: AppContext, cluster: Cluster) -> None:
        self._runtime = runtime
        self._context = context
        self._cluster = cluster
        self._now = runtime.shared.config.clock()
        self._draft = Draft(runtime, stored, stored)
        self._view, self._verdicts = runtime.settle_in(stored, context, cluster)
        self._error: LockstepError | None = None  # why there is no target to compare with
        self._render: Render | None = None
        self._answered = False  # no request for a newer render is open

    async def run(self) -> Turn | None:
        runtime, draft, now = self._runtime, self._draft, self._now
        _take_refresh_request(runtime, draft, now)
        target = await self._target()
        draft.app, _ = current_attempt(runtime, draft.app, now)
        if self._only_awaits_render():
            self._view.warm_up(listed_scopes(draft.app, self._context))
            return None
        work = await self._attempt_work() or self._deletion_work(target)
        found = await survey(runtime, draft.app, filter(None, (target, work.prepared if work else None)), work, now)
        self._follow_hold(found.snapshot)
        drift = await self._compare(target, found)
        is_idle = work is None and draft.app.deleted_at is None
        if drift and target:
            drift = await self._without_held(drift, target, found.snapshot, is_idle)
        if drift and target and is_idle and (self._carry_out_answers(drift) or self._start_auto_sync(drift)):
            work = await self._attempt_work()
            if target.desired.hooks:  # these were not looked up under the names that they get in this attempt
                found = await survey(runtime, draft.app, [target], work, now)
        self._arrange_next_pass(found)
        if work:
            return Turn(runtime, await self._with_verdicts(found.snapshot, work), draft, work.prepared, drift)
        draft.app = with_conditions(draft.app, OPERATION_CONDITIONS, [], now)
        if releases(None, found.snapshot):
            return Turn(runtime, found.snapshot, draft)
        runtime.cleanup = None
        await draft.save(now)
        return None

    async def compare_only(self) -> tuple[Draft, Drift | None, Snapshot]:
        """For shadow mode: the status that a refresh would draft. It starts no operation, and nothing is saved."""
        _take_refresh_request(self._runtime, self._draft, self._now)
        target = await self._target()
        found = await survey(self._runtime, self._draft.app, filter(None, [target]), None, self._now)
        drift = await self._compare(target, found)
        self._arrange_next_pass(found)
        return self._draft, drift, found.snapshot

    def _only_awaits_render(self) -> bool:
        """Until its first render wakes it, an app with no operation and no hooks has nothing to show or to do."""
        runtime, app = self._runtime, self._draft.app
        if self._error or runtime.target.has_outcome or runtime.attempt or runtime.hooks or app.deleted_at is not None:
            return False
        return not any(entry.get("hook") for entry in app.listed_resources)

    def _arrange_next_pass(self, found: Survey) -> None:
        self._runtime.wake_at(found.seen.recheck_at)
        if found.seen.needs_retry:
            self._runtime.shared.retry(self._runtime.key)

    async def _target(self) -> Prepared | None:
        runtime, app, discovery = self._runtime, self._draft.app, self._cluster.discovery
        target = runtime.target
        try:
            if isinstance(discovery, Unknown):
                if discovery.lasting:
                    raise LockstepError(discovery.reason)
                return None
            self._context.check_sources(app.sources)
        except LockstepError as error:
            self._error, self._answered = error, True
            return None
        compared_to = Sources.within(dig(app.status, "sync", "comparedTo"))
        is_news = dig(app.status, "sync", "status") in (None, "Unknown") or not compared_to.same_as(app.sources)
        request = self._context.request_for(app.sources, discovery.capabilities)
        target.advance(request, self._context.settings, is_news=is_news)
        self._error, self._answered, self._render = target.error, target.settled, target.render
        try:
            return await self._prepare(self._render) if self._render else None
        except LockstepError as error:
            self._error = self._error or error
            return None

    async def _prepare(self, render: Render) -> Prepared:
        prepared = await self._runtime.prepared(render)
        if any(self._cluster.lacks(*kind) for kind in prepared.desired.kinds):
            await self._cluster.rediscover()  # its CRD may have come a moment ago
            prepared = await self._runtime.prepared(render)
        return prepared

    async def _attempt_work(self) -> Work | None:
        runtime, app, attempt = self._runtime, self._draft.app, self._runtime.attempt
        if attempt is None:
            return None
        try:
            operation = Operation.parse(app.operation_state.get("operation") or {})
        except InvalidSpecError:
            return Work(attempt.progress, run_of(app, attempt), None, (), self._context.options)
        prepared, discovery = None, self._cluster.discovery
        if record.retry_due_at(app, operation.retry) is None and not isinstance(discovery, Unknown):
            obtain_render(runtime, app, operation, self._context, discovery.capabilities, self._now)
            try:
                prepared = await self._prepare(attempt.render) if attempt.render else None
            except LockstepError as error:
                attempt.error = error
        options = Options.parse(operation.sync.sync_options, of_app=True)
        phases = SYNC_PHASES if operation.sync.runs_hooks else ()
        return Work(attempt.progress, run_of(app, attempt), prepared, phases, options, attempt.inherited)

    def _deletion_work(self, target: Prepared | None) -> Work | None:
        app, runtime = self._draft.app, self._runtime
        if not is_being_deleted(app):
            return None
        run = deletion_run(app)
        runtime.deletion = runtime.deletion or Deletion(Progress(run.attempt, self._now, stage_since=self._now))
        phases = hook_phases(app.finalizers)
        return Work(runtime.deletion.progress, run, target, phases, self._context.options, inherited=True)

    async def _compare(self, target: Prepared | None, found: Survey) -> Drift | None:
        """Drafts the status, unless the picture is about to change. Gives the drift only if it may be acted on."""
        runtime, draft, now = self._runtime, self._draft, self._now
        snapshot, seen, render = found.snapshot, found.seen, self._render
        comparison = None
        if target and not is_pending((*seen.objects.values(), *seen.blind_spots.values())):
            verdicts = await self._verdicts.judge(target.desired.resources.values(), snapshot.objects)
            seen.needs_retry |= any(isinstance(verdict, Unknown) for verdict in verdicts.values())
            if runtime.verdict_patience.is_exhausted(is_pending(verdicts.values()), now):
                verdicts = as_lasting(verdicts)
            if not is_pending(verdicts.values()):
                work = partial(compare, self._subject(target, snapshot), snapshot, verdicts, seen.blind_spots)
                is_large = len(snapshot.objects) >= _COMPARE_IN_THREAD_FROM
                comparison = await anyio.to_thread.run_sync(work) if is_large else work()
        draft.comparison_pending = target is not None and comparison is None
        if self._error:
            self._report_move()
            app = status.with_health(draft.app, comparison.health, now) if comparison else draft.app
            draft.app = status.not_compared(app, [_condition_for(self._error)], now, keep_health=comparison is not None)
            draft.compared = self._answered
            return None
        if comparison is None or target is None or render is None:
            return None
        self._report_move()
        self._show(comparison, target, found, render)
        if not (self._answered and runtime.target.settled):
            return None
        draft.compared = True
        draft.app = runtime.shared.orphans.noted_on(draft.app, self._context, self._cluster, now)
        metadata = autosync.namespace_metadata_changed(draft.app)
        return Drift(
            render.revisions,
            target.desired.digest,
            comparison.changed,
            comparison.prunable,
            metadata,
            corrected=runtime.target.corrected,
        )

    def _subject(self, target: Prepared, snapshot: Snapshot) -> Subject:
        context, listed = self._context, self._draft.app.listed_resources
        origins = origins_of(self._runtime, target.desired, snapshot.unserved)
        return Subject(target.desired, context.options, context.itself, target.refused, listed, origins)

    def _show(self, comparison: Comparison, target: Prepared, found: Survey, render: Render) -> None:
        draft, seen = self._draft, found.seen
        app = draft.app
        asked = Options.parse(dig(app.operation_state, "operation", "sync", "syncOptions") or (), of_app=True)
        is_manual = not dig(app.operation_state, "operation", "initiatedBy", "automated")
        warnings = [*self._context.options.warnings, *(asked.warnings if is_manual else ()), sync_timeout(app, 0)[1]]
        comparison.conditions.extend(Condition(ConditionType.BAD_SETTING, warning) for warning in warnings if warning)
        comparison.conditions.extend(Condition(ConditionType.COMPARISON, error) for error in sorted(seen.errors))
        if autosync.namespace_metadata_changed(app):
            comparison = replace(comparison, sync_status=OUT_OF_SYNC)
        app = status.compared(app, comparison, render, seen.images, seen.urls, self._now)
        app = app.with_status(controllerNamespace=self._runtime.shared.config.namespace)
        if app.deleted_at is None:
            app = app.with_metadata(finalizers=finalizers_for(app.finalizers, target.desired))
        if not comparison.changed and not comparison.prunable:
            app = with_conditions(app, {ConditionType.SYNC}, [], self._now)
        draft.app, draft.kept, draft.lists_everything = app, comparison.kept, True

    def _report_move(self) -> None:
        app = self._draft.app
        with suppress(InvalidSpecError):
            before = convert(dig(app.status, "sync", "comparedTo", "destination") or {}, Destination, "destination")
            named = before.server or before.name
            if (
                named
                and before != app.spec.destination
                and self._context.cluster not in self._context.settings.clusters_for(before)
            ):
                self._draft.app = status.with_leftovers(app, redacted(named), self._now)

    def _follow_hold(self, snapshot: Snapshot) -> None:
        draft = self._draft
        held = holds.still_there(
            draft.held, snapshot, self._context.may_be_extra, deleting=draft.app.deleted_at is not None
        )
        held = held.with_annotation(parse_time(draft.app.annotations.get(DELETION_APPROVED)))
        draft.hold(held.with_answers_recorded(), self._now)

    async def _without_held(self, drift: Drift, target: Prepared, snapshot: Snapshot, is_idle: bool) -> Drift:
        """Auto-sync leaves alone what is held, until the reason has gone."""
        runtime, draft, held = self._runtime, self._draft, self._draft.held
        if is_idle:
            held = holds.still_due(held, target.desired, set(drift.changed), self._context.options)
            due = [each for each in held.waiting if each.is_explained and not holds.is_pinned(held)]
            if prunes := [live for each in due if isinstance(live := snapshot.lookup(each.key), Live)]:
                assert self._render
                synced = Synced(draft.app.sources, self._render, target.desired)
                question = Asker(runtime, draft.stored, held, snapshot).for_forecast(prunes, synced, None)
                verdicts, held = await runtime.checker.review(question, question.requests, self._now, None)
                automated = draft.app.spec.automated
                held = holds.after_recheck(held, verdicts, prunes_by_itself=bool(automated and automated.prune))
            else:
                runtime.checker.close()
            draft.hold(held, self._now)
        if not held or holds.is_pinned(held):
            return drift
        left_alone = {each.key for each in held.objects if each.codes and not each.blocks_sync}
        return replace(
            drift,
            changed=[key for key in drift.changed if key not in left_alone],
            prunable=[] if held.unlisted else [key for key in drift.prunable if key not in left_alone],
            no_longer_held={each.key for each in held.objects if not each.codes},
        )

    def _carry_out_answers(self, drift: Drift) -> bool:
        draft, now = self._draft, self._now
        if not draft.held.answered:
            return False
        operation, sources, revisions = holds.follow_up(draft.held, draft.app, drift.revisions)
        started = record.pin(record.begin(draft.app.replacing(operation=operation), now), sources, revisions)
        draft.app, _ = current_attempt(self._runtime, started, now)
        return True

    def _start_auto_sync(self, drift: Drift) -> bool:
        runtime, draft, now = self._runtime, self._draft, self._now
        advice = autosync.advise(draft.app, drift, now)
        if advice.operation and self._context.sync_refusal:
            advice = autosync.Advice(error=f"The app is not synced, because {self._context.sync_refusal}")
        errors = [Condition(ConditionType.SYNC, advice.error)] if advice.error else []
        draft.app = with_conditions(draft.app, {ConditionType.SYNC}, errors, now)
        runtime.wake_at(advice.not_before)
        if advice.operation is None:
            return False
        if block := self._context.window_block(manual=False, now=now):
            runtime.wake_at(block.recheck_at)
            return False
        draft.app, _ = current_attempt(runtime, autosync.start(draft.app, advice.operation, drift, now), now)
        return True

    async def _with_verdicts(self, snapshot: Snapshot, work: Work) -> Snapshot:
        """Adds which objects of the attempt's render need no write."""
        if work.prepared is None or self._runtime.attempt is None:
            return snapshot
        ignoring = work.options.on("RespectIgnoreDifferences") or work.options.on("ApplyOutOfSyncOnly")
        done = {id.key for id, result in self._runtime.attempt.progress.results.items() if not result.hook}
        manifests = (each for key, each in work.prepared.desired.resources.items() if key not in done)
        verdicts = await self._verdicts.judge(manifests, snapshot.objects, exact=not ignoring)
        return replace(snapshot, unchanged={key for key, verdict in verdicts.items() if verdict is True})
