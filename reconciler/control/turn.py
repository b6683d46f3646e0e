"""What a finished refresh hands to an operation worker, and how either saves the Application."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace

import structlog

from reconciler.control import status
from reconciler.control.evidence import Question
from reconciler.control.questions import Asker
from reconciler.control.runtime import Prepared, Runtime
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import HeldSet, held_set_of, with_held_set
from reconciler.kube.errors import KubeError
from reconciler.model.application import Application
from reconciler.model.conditions import Condition, ConditionType
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ARGO, ObjectKey
from reconciler.model.times import format_time
from reconciler.sync.actions import absorb
from reconciler.sync.autosync import Drift
from reconciler.sync.decision import Decision
from reconciler.sync.executor import Executor
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot

log = structlog.get_logger()

LONG_WAIT = 300
_REREAD_EVERY = 10
_MOST_REREADS = 20
_MIGRATION_MANAGER = ARGO + "client-side-apply-migration-manager"


@dataclass
class Draft:
    """The Application as a pass would have it."""

    runtime: Runtime
    stored: Application
    app: Application
    compared: bool = False  # its status shows this pass's comparison with a settled target
    comparison_pending: bool = False  # it shows an earlier one, and the next is expected shortly
    lists_everything: bool = False
    kept: Set[ObjectKey] = field(default_factory=frozenset)

    @property
    def held(self) -> HeldSet:
        return held_set_of(self.app)

    @property
    def explained(self) -> Set[ObjectKey]:
        """The objects outside the render that do not keep its revision from being the baseline."""
        return self.kept | self.held.explained

    def hold(self, held: HeldSet, now: float) -> None:
        self.app = with_held_set(self.app, held, now)

    async def save(self, now: float) -> bool:
        """Writes only if something changed. After False, another pass is due."""
        runtime, app = self.runtime, self.app
        answered = runtime.refresh_request is not None and self.compared
        if answered:
            app = status.without_refresh_request(app)
        if answered or (self.compared and status.is_due_a_timestamp(self.stored, app)):
            app = app.with_status(reconciledAt=max(format_time(now), app.operation_state.get("finishedAt", "")))
        fitted = status.fitted(app, now, lists_everything=self.lists_everything)
        if fitted.raw == self.stored.raw:
            return True
        try:
            await runtime.baselines.preserve(self.stored, app, fitted, self.explained)
            saved = await runtime.shared.applications.save(fitted)
        except KubeError as error:
            log.warning("cannot save the prune guard's baseline", error=str(error))
            saved = False
        if saved:
            runtime.verified = True
            runtime.refresh_request = None if answered else runtime.refresh_request
        else:
            runtime.shared.retry(runtime.key)
        return saved


@dataclass(frozen=True)
class Turn:
    """The right to one step. Only a refresh makes one."""

    runtime: Runtime
    snapshot: Snapshot
    draft: Draft | None  # None once the Application is gone
    prepared: Prepared | None = None  # the attempt's render, or for a deletion the target's
    drift: Drift | None = None
    problem: LockstepError | None = None  # why the app has no context or no render

    async def act(self, decision: Decision) -> Progress:
        """Runs the decision's actions, and arranges the next pass."""
        runtime, now = self.runtime, self.snapshot.now
        if not decision.actions:
            runtime.wake_at(decision.recheck_at)
            self._reread_awaited([wait.key for wait in decision.waits if wait.key], now)
            return decision.progress
        assert runtime.view
        assert runtime.verdicts
        manager = self.draft.app.annotations.get(_MIGRATION_MANAGER, "") if self.draft else ""
        outcomes = await Executor(
            runtime.verdicts.client, runtime.view, runtime.verdicts, runtime.view.cluster.tracking, manager
        ).run(decision.actions)
        runtime.reread_at = now + _REREAD_EVERY
        runtime.renew_patience()
        runtime.wake()
        return absorb(decision.progress, outcomes, runtime.shared.config.clock())

    async def decide(
        self, step: Callable[[Snapshot], Decision], question_for: Callable[[Asker, Sequence[Request]], Question]
    ) -> tuple[Decision, Snapshot]:
        """Runs the step, and again with a verdict on each deletion that it asks for."""
        assert self.draft
        snapshot, draft = self.snapshot, self.draft
        while True:
            decision = step(snapshot)
            if all(request.id in snapshot.verdicts for request in decision.requests):
                return decision, snapshot
            asker = Asker(self.runtime, draft.stored, draft.held, snapshot)
            asked = [request for request in decision.requests if request.id not in snapshot.verdicts]
            question = question_for(asker, decision.requests)
            verdicts, held = await self.runtime.checker.review(question, asked, snapshot.now, asker.reread)
            draft.hold(held, snapshot.now)
            snapshot = replace(snapshot, verdicts={**snapshot.verdicts, **verdicts})

    def _reread_awaited(self, keys: Sequence[ObjectKey], now: float) -> None:
        """Events end a wait. This is for a watch that has died without a sign."""
        runtime = self.runtime
        if not keys or runtime.view is None:
            return
        if runtime.reread_at and now >= runtime.reread_at:
            runtime.view.distrust(keys[:_MOST_REREADS])
            runtime.wake()
        if now >= runtime.reread_at:
            runtime.reread_at = now + _REREAD_EVERY
        runtime.wake_at(runtime.reread_at)

    def long_wait(self, decision: Decision) -> list[Condition]:
        if not decision.waits or decision.progress.held_since:
            return []
        due = decision.progress.stage_since + LONG_WAIT
        if self.snapshot.now < due:
            self.runtime.wake_at(due)
            return []
        return [Condition(ConditionType.LONG_WAIT, f"For over {LONG_WAIT // 60} minutes: {decision.message}")]
