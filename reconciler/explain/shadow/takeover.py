"""What Lockstep would do with an app, were it to take over now. Each line follows the word "would". Pure."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from reconciler.cluster.observe import Observed
from reconciler.deletion.hold import HeldSet
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.objects import ObjectKey
from reconciler.model.operation import Operation, SyncRequest
from reconciler.model.rollback import rollback_of
from reconciler.sync import autosync, rollback
from reconciler.sync.autosync import Drift
from reconciler.sync.plan import Run
from reconciler.sync.preflight import Forecast, forecast


@dataclass(frozen=True)
class Takeover:
    app: Application  # with the status that Lockstep would write
    observed: Observed
    drift: Drift
    unproven: Set[ObjectKey]
    held: HeldSet  # by a sync that prunes
    dependency: str = ""  # what an automated sync has to wait for

    def lines(self) -> Iterator[str]:
        if sure := self._automatic(self.drift):
            yield sure
        doubtful = replace(self.drift, changed=[*self.drift.changed, *sorted(self.unproven)])
        if (maybe := self._automatic(doubtful)) != sure:
            yield f"{maybe}, if the unproven objects do differ"
        if problems := self._forecast(SyncRequest(sync_options=self.app.spec.sync_policy.sync_options)).problems:
            yield f"fail a full sync: {some_of(dict.fromkeys(problems.values()), 3)}"
        if self.held:
            prune = f"the prune of {some_of(each.key for each in self.held.objects)}"
            what = "a sync that prunes" if self.held.stops_sync else prune
            yield f"hold {what}, because {'; and '.join(self.held.reasons[:3])}"

    def _forecast(self, request: SyncRequest) -> Forecast:
        target, snapshot = self.observed.target, self.observed.snapshot
        assert target
        run = Run("shadow", target.render.revisions[0], snapshot.now)
        return forecast(target.desired, request, run, snapshot, None, self.observed.context.refuse)

    def _automatic(self, drift: Drift) -> str:
        app = rollback.without_ended(self.app, drift, self.observed.snapshot.now)
        if rollback_of(app):
            return "stay rolled back, until a commit changes the render"
        advice = autosync.advise(app, drift, self.observed.snapshot.now)
        if advice.error:
            return f"not try again by itself: {advice.error}"
        if advice.not_before:
            advice = autosync.advise(app, drift, advice.not_before)
        if advice.operation is None:
            return ""
        request = Operation.parse(advice.operation).sync
        found = self._forecast(request)
        hooks = dict.fromkeys(task.manifest.key for task in found.plan.tasks() if task.manifest and task.is_hook)
        steps = {
            "apply": drift.changed,
            "prune": [live.key for live in found.prunes],
            "run the hooks": list(hooks),
        }
        listed = "; ".join(f"{verb} {some_of(keys)}" for verb, keys in steps.items() if keys)
        block = self.observed.context.window_block(manual=False, now=self.observed.snapshot.now)
        when = " once its sync windows permit" if block else ""
        action = "self-heal" if request.auto_heal_attempts_count else "sync"
        first = f"wait for {self.dependency}, and then " if self.dependency else ""
        return f"{first}{action}{when}: {listed or 'update the metadata of its namespace'}"
