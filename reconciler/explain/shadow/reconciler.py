"""Refreshes apps as the controller does, and keeps a report in place of each status. It has no operate stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import anyio.to_thread

from queues.controller import Done, Result, requeue_at, soonest
from queues.work_queue import Priority
from reconciler.cluster.differ import estimate
from reconciler.cluster.observe import Observed, Rendered, observe
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.depends_on import wait_of
from reconciler.controllers.application.evidence import forecast_query
from reconciler.controllers.application.reconciler import ApplicationReconciler
from reconciler.controllers.application.refresh import follow_target
from reconciler.controllers.application.state import ManagedApp
from reconciler.controllers.jobs import Job
from reconciler.deletion.authorize import UNCHECKED
from reconciler.deletion.hold import HeldSet
from reconciler.diff import changes
from reconciler.explain.shadow import contrast
from reconciler.explain.shadow.app_settings import remarks_on_app
from reconciler.explain.shadow.report import AppReport, Verdict
from reconciler.explain.shadow.takeover import Takeover
from reconciler.model.application import AppKey, Application, listed_key, revisions_within
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.render import Render
from reconciler.sync.autosync import Drift
from reconciler.sync.comparison import OUT_OF_SYNC, UNKNOWN
from reconciler.sync.status import StatusPatch, build_status

# Argo CD's status trails the cluster, so anything but agreement is reported only once it has lasted this long.
GRACE = 5


@dataclass
class _Memory:
    verdict: Verdict | None = None
    since: float = 0
    their_render: tuple[object, Job[Render]] | None = None  # with what it was asked for
    their_revisions: tuple[str, ...] = ()


class Shadow:
    """For `Config.shadow`. `on_report` is told of each report that is unlike the app's last one."""

    def __init__(self, on_report: Callable[[AppReport], None] = lambda _: None) -> None:
        self.reports: dict[AppKey, AppReport] = {}
        self.on_report = on_report

    def reconciler(self, dependencies: Dependencies) -> ApplicationReconciler:
        return _ShadowReconciler(dependencies, self)


class _ShadowReconciler(ApplicationReconciler):
    def __init__(self, dependencies: Dependencies, shadow: Shadow) -> None:
        super().__init__(dependencies)
        self._shadow = shadow
        self._memories: dict[AppKey, _Memory] = {}

    def forget(self, key: AppKey) -> None:
        super().forget(key)
        self._shadow.reports.pop(key, None)
        self._memories.pop(key, None)

    async def _app_is_gone(self, app: ManagedApp) -> Result:
        self.forget(app.key)
        return Done()

    async def with_destination(self, app: ManagedApp, stored: Application, now: float) -> Result:
        memory = self._follow_argo_cd(app, stored)
        patch, target = await follow_target(app, StatusPatch.of(stored))
        if not (patch.error or app.target.has_outcome):
            app.cached_reader.warm_up(map(listed_key, patch.resources))
            return app.target.next_pass()
        observed = await observe(app.cached_reader, stored, patch, target, None, {}, now)
        ours = build_status(stored, observed.patch, self.dependencies.namespace, now)
        report = await _Pass(app, observed, ours, memory).run()
        return soonest(self._publish(app.key, report, now), self._next_pass(app, observed))

    async def without_destination(
        self, app: ManagedApp, stored: Application, problem: LockstepError, now: float
    ) -> Result:
        self._follow_argo_cd(app, stored)
        ours = build_status(stored, replace(StatusPatch.of(stored), error=problem), self.dependencies.namespace, now)
        return self._publish(app.key, _without_render(stored, ours), now)

    def _follow_argo_cd(self, app: ManagedApp, stored: Application) -> _Memory:
        revisions, memory, render = (
            revisions_within(stored.status.get("sync")),
            self._memories.get(app.key),
            app.target.render,
        )
        if memory is None or (render and revisions not in (memory.their_revisions, render.revisions)):
            app.target.refresh()  # Argo CD may know of a newer commit; and only a request shows errors at once
        memory = self._memories.setdefault(app.key, _Memory())
        memory.their_revisions = revisions
        return memory

    def _publish(self, key: AppKey, report: AppReport | None, now: float) -> Result:
        memory = self._memories[key]
        if report is None:
            return Done()
        if report.verdict != memory.verdict:
            memory.verdict, memory.since = report.verdict, now
        if report.verdict != Verdict.SAME and now < memory.since + GRACE:
            return requeue_at(memory.since + GRACE, now)
        if report != self._shadow.reports.get(key):
            self._shadow.reports[key] = report
            self._shadow.on_report(report)
        return Done()


def _without_render(theirs: Application, ours: Application) -> AppReport:
    would = tuple(f"leave it alone: {error}" for error in contrast.errors_of(ours))
    if not contrast.sync_of(theirs):
        return AppReport(str(theirs.key), Verdict.NOT_COMPARED, contrast.why_incomparable(theirs), would=would)
    found = contrast.differences(theirs, ours, compared=False, unproven=set(), fields={})
    verdict, health = contrast.verdict_on(found, ()), contrast.health_of(ours.status)
    return AppReport(str(theirs.key), verdict, "", UNKNOWN, health, found, would=() if found else would)


@dataclass(frozen=True)
class _Pass:
    app: ManagedApp
    observed: Observed
    ours: Application  # with the status that Lockstep would write
    memory: _Memory

    async def run(self) -> AppReport | None:
        """None while something is awaited that will enqueue the app."""
        observed, theirs, ours = self.observed, self.observed.app, self.ours
        drift, target = observed.drift, observed.target
        if self.app.cached_reader.is_waiting_for_lists:
            return None  # a slow list would make the status Unknown, which says nothing about the app
        if drift is None or target is None:
            return _without_render(theirs, ours) if observed.patch.error and observed.patch.is_current else None
        reason = contrast.why_incomparable(theirs) or self._why_behind(target.render)
        drift = self.app.last_synced.drift(observed, self.app.target.request)
        if reason is None or drift is None or (held := await self._held(drift)) is None:
            return None
        statuses = {key: entry["status"] for key, entry in contrast.entries_of(ours).items()}
        fields = await self._fields(target, [key for key, said in statuses.items() if said in (OUT_OF_SYNC, UNKNOWN)])
        doubted = {key for key in fields if statuses[key] == UNKNOWN}
        found = () if reason else contrast.differences(theirs, ours, compared=True, unproven=doubted, fields=fields)
        unproven = contrast.unproven_objects(theirs, doubted, fields)
        wait = wait_of(ours, ours.sources, (), self.app.dependencies)  # with revisions, it would request refreshes
        return AppReport(
            str(theirs.key),
            Verdict.NOT_COMPARED if reason else contrast.verdict_on(found, unproven),
            reason or (contrast.why_unproven(ours, doubted, self.app.cached_reader.diffs.denied) if unproven else ""),
            contrast.sync_of(ours),
            contrast.health_of(ours.status),
            found,
            unproven,
            () if _is_busy(ours) else tuple(Takeover(ours, observed, drift, doubted, held, wait).lines()),
            tuple(remarks_on_app(ours, observed.context, target.desired, self.app.dependencies.health.has_script)),
        )

    def _why_behind(self, render: Render) -> str | None:
        """Two revisions that render the same, as most do in a monorepo, are as good as one. None: not known yet."""
        dependencies, memory = self.app.dependencies, self.memory
        revisions, request = memory.their_revisions, self.app.target.request
        if revisions == render.revisions or contrast.sync_of(self.observed.app) == UNKNOWN or request is None:
            return ""
        if len(revisions) == len(render.revisions):
            if memory.their_render is None or memory.their_render[0] != (request, revisions):
                work = partial(dependencies.renderer.render, request, revisions)
                memory.their_render = (
                    (request, revisions),
                    Job(dependencies.tasks, work, partial(dependencies.enqueue, self.app.key, Priority.EVENT, 0)),
                )
            if (outcome := memory.their_render[1].outcome) is None:
                return None
            if isinstance(outcome, Render) and outcome.digest == render.digest:
                return ""
        theirs, ours = (", ".join(each[:12] for each in side) for side in (revisions, render.revisions))
        return f"Argo CD's status is for revision {theirs or 'none'}, and Lockstep has found {ours}"

    async def _fields(self, target: Rendered, keys: list[ObjectKey]) -> dict[ObjectKey, list[str]]:
        """Where a local merge of each manifest changes its live object. Defaults and webhooks can mislead it."""
        reader, found = self.app.cached_reader, {}
        for key in keys:
            manifest = target.desired.resources.get(key)
            if manifest and key in target.keys and (live := reader.body(key)):
                try:
                    listed = await anyio.to_thread.run_sync(
                        changes, live, estimate(manifest, live), reader.diffs.config.rules_for(key)
                    )
                except LockstepError:
                    continue  # a malformed rule, which the status reports
                found[key] = [change.path for change in listed]
        return found

    async def _held(self, drift: Drift) -> HeldSet | None:
        """What a sync that prunes would hold. None while that is being checked."""
        prunes = [live for key in drift.prunable if isinstance(live := self.observed.snapshot.lookup(key), Live)]
        if not prunes or _is_busy(self.ours):
            self.app.deletions.close()
            return HeldSet()
        query = forecast_query(self.observed, prunes, is_verified=False)
        verdicts, held = await self.app.deletions.review(self.app.cached_reader, query, query.requests)
        return None if UNCHECKED in verdicts.values() else held


def _is_busy(app: Application) -> bool:
    return app.operation_in_progress or app.requested_operation is not None or app.deleted_at is not None
