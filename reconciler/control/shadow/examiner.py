"""Takes the place of a refresh: compares one app, and keeps a report in place of a status."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyio.to_thread

from reconciler.compare.diff import changes, normalize
from reconciler.compare.diff.merge import merged
from reconciler.compare.diff.ownership import ownership_of
from reconciler.control import status
from reconciler.control.comparison import OUT_OF_SYNC, UNKNOWN
from reconciler.control.context import AppContext
from reconciler.control.evidence import Synced
from reconciler.control.jobs import Job
from reconciler.control.live.cluster import Cluster
from reconciler.control.questions import Asker
from reconciler.control.refresh import Refresh
from reconciler.control.runtime import Prepared, Runtime
from reconciler.control.shadow import contrast
from reconciler.control.shadow.app_settings import remarks_on_app
from reconciler.control.shadow.forecast import Forecast
from reconciler.control.shadow.report import AppReport, Verdict
from reconciler.control.turn import Draft
from reconciler.deletion.authorize import UNCHECKED
from reconciler.deletion.hold import HeldSet
from reconciler.model.application import AppKey, Application, revisions_within
from reconciler.model.conditions import Condition, ConditionType
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.render import Render
from reconciler.sync.autosync import Drift
from reconciler.sync.snapshot import Snapshot

# Argo CD's status trails the cluster, so anything but agreement is reported only once it has lasted this long.
GRACE = 5


@dataclass
class _Memory:
    verdict: Verdict | None = None
    since: float = 0
    their_render: tuple[object, Job[Render]] | None = None  # with what it was asked for
    their_revisions: tuple[str, ...] = ()


class Shadow:
    """The examiner of `Config.shadow`. `on_report` is told of each report that is unlike the app's last one."""

    def __init__(self, on_report: Callable[[AppReport], None] = lambda _: None) -> None:
        self.reports: dict[AppKey, AppReport] = {}
        self._on_report = on_report
        self._memories: dict[AppKey, _Memory] = {}

    def forget(self, key: AppKey) -> None:
        self.reports.pop(key, None)
        self._memories.pop(key, None)

    async def examine(
        self, runtime: Runtime, app: Application, found: tuple[AppContext, Cluster] | LockstepError
    ) -> None:
        now, revisions = runtime.shared.config.clock(), revisions_within(app.status.get("sync"))
        memory = self._memories.get(app.key)
        render = runtime.target.render
        if memory is None or (render and revisions not in (memory.their_revisions, render.revisions)):
            runtime.target.refresh()  # Argo CD may know of a newer commit; and only a request shows errors at once
        memory = self._memories.setdefault(app.key, _Memory())
        memory.their_revisions = revisions
        if isinstance(found, LockstepError):
            ours = status.not_compared(app, [Condition(ConditionType.INVALID_SPEC, str(found))], now, keep_health=False)
            report: AppReport | None = _without_render(app, ours)
        else:
            report = await _Pass(runtime, app, *found, memory, now).run()
        if report is None:
            return
        if report.verdict != memory.verdict:
            memory.verdict, memory.since = report.verdict, now
        if report.verdict != Verdict.SAME and now < memory.since + GRACE:
            runtime.wake_at(memory.since + GRACE)
        elif report != self.reports.get(app.key):
            self.reports[app.key] = report
            self._on_report(report)


def _without_render(theirs: Application, ours: Application) -> AppReport:
    would = tuple(f"leave it alone: {error}" for error in contrast.errors_of(ours))
    if not contrast.sync_of(theirs):
        return AppReport(str(theirs.key), Verdict.NOT_COMPARED, contrast.why_incomparable(theirs), would=would)
    found = contrast.differences(theirs, ours, compared=False, unproven=set(), fields={})
    verdict, health = contrast.verdict_on(found, ()), contrast.health_of(ours.status)
    return AppReport(str(theirs.key), verdict, "", UNKNOWN, health, found, would=() if found else would)


@dataclass(frozen=True)
class _Pass:
    runtime: Runtime
    theirs: Application
    context: AppContext
    cluster: Cluster
    memory: _Memory
    now: float

    async def run(self) -> AppReport | None:
        """None while something is awaited that will wake the app."""
        runtime, theirs = self.runtime, self.theirs
        draft, drift, snapshot = await Refresh(runtime, theirs, self.context, self.cluster).compare_only()
        ours, render = draft.app, runtime.target.render
        if runtime.view_patience.ends_at is not None:
            return None  # a slow list would make the status Unknown, which says nothing about the app
        if drift is None or render is None:
            return _without_render(theirs, ours) if draft.compared else None
        reason = contrast.why_incomparable(theirs) or self._why_behind(render)
        if reason is None:
            return None
        target = await runtime.prepared(render)
        held = await self._held(draft, Synced(ours.sources, render, target.desired), drift, snapshot)
        if held is None:
            return None
        statuses = {key: entry["status"] for key, entry in contrast.entries_of(ours).items()}
        fields = await self._fields(target, [key for key, said in statuses.items() if said in (OUT_OF_SYNC, UNKNOWN)])
        doubted = {key for key in fields if statuses[key] == UNKNOWN}
        found = () if reason else contrast.differences(theirs, ours, compared=True, unproven=doubted, fields=fields)
        unproven = contrast.unproven_objects(theirs, doubted, fields)
        return AppReport(
            str(theirs.key),
            Verdict.NOT_COMPARED if reason else contrast.verdict_on(found, unproven),
            reason or (contrast.why_unproven(ours) if unproven else ""),
            contrast.sync_of(ours),
            contrast.health_of(ours.status),
            found,
            unproven,
            ()
            if _is_busy(ours)
            else tuple(Forecast(ours, self.context, target, drift, doubted, held, self.now).lines()),
            tuple(remarks_on_app(ours, self.context, target.desired, runtime.shared.judge.has_script)),
        )

    def _why_behind(self, render: Render) -> str | None:
        """Two revisions that render the same, as most do in a monorepo, are as good as one. None: not known yet."""
        runtime, memory = self.runtime, self.memory
        revisions, request = memory.their_revisions, runtime.target.request
        if revisions == render.revisions or contrast.sync_of(self.theirs) == UNKNOWN or request is None:
            return ""
        if len(revisions) == len(render.revisions):
            if memory.their_render is None or memory.their_render[0] != (request, revisions):
                work = partial(runtime.shared.renderer.render, request, revisions)
                memory.their_render = (request, revisions), Job(runtime.shared.tasks, work, runtime.wake)
            if (outcome := memory.their_render[1].outcome) is None:
                return None
            if isinstance(outcome, Render) and outcome.digest == render.digest:
                return ""
        theirs, ours = (", ".join(each[:12] for each in side) for side in (revisions, render.revisions))
        return f"Argo CD's status is for revision {theirs or 'none'}, and Lockstep has found {ours}"

    async def _fields(self, target: Prepared, keys: list[ObjectKey]) -> dict[ObjectKey, list[str]]:
        """Where a local merge of each manifest changes its live object. Defaults and webhooks can mislead it."""
        view, verdicts, found = self.runtime.view, self.runtime.verdicts, {}
        assert view
        assert verdicts
        for key in keys:
            manifest = target.desired.resources.get(key)
            if manifest and key in target.keys and (live := view.body(key)):
                guess = merged(normalize(manifest.decode()), live, ownership_of(live))
                try:
                    listed = await anyio.to_thread.run_sync(changes, live, guess, verdicts.yardstick.rules_for(key))
                except LockstepError:
                    continue  # a malformed rule, which the status reports
                found[key] = [change.path for change in listed]
        return found

    async def _held(self, draft: Draft, synced: Synced, drift: Drift, snapshot: Snapshot) -> HeldSet | None:
        """What a sync that prunes would hold. None while that is being checked."""
        prunes = [live for key in drift.prunable if isinstance(live := snapshot.lookup(key), Live)]
        if not prunes or _is_busy(draft.app):
            self.runtime.checker.close()
            return HeldSet()
        question = Asker(self.runtime, self.theirs, HeldSet(), snapshot).for_forecast(prunes, synced, draft.kept)
        verdicts, held = await self.runtime.checker.review(question, question.requests, self.now, None)
        return None if UNCHECKED in verdicts.values() else held


def _is_busy(app: Application) -> bool:
    return app.operation_in_progress or app.requested_operation is not None or app.deleted_at is not None
