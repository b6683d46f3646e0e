"""What Lockstep would do with an app, were it to take over now. Each line follows the word "would". Pure."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from reconciler.control.context import AppContext
from reconciler.control.runtime import Prepared
from reconciler.control.shadow.contrast import entries_of, health_of
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.objects import ObjectKey
from reconciler.model.operation import Operation
from reconciler.sync import autosync, guard
from reconciler.sync.autosync import Drift
from reconciler.sync.plan import SYNC_PHASES


@dataclass(frozen=True)
class Forecast:
    app: Application  # with the status that Lockstep would write
    context: AppContext
    target: Prepared
    drift: Drift
    unproven: Set[ObjectKey]
    cascades: Mapping[ObjectKey, str]
    now: float

    def lines(self) -> Iterator[str]:
        if sure := self._automatic(self.drift):
            yield sure
        doubtful = replace(self.drift, changed=[*self.drift.changed, *sorted(self.unproven)])
        if (maybe := self._automatic(doubtful)) != sure:
            yield f"{maybe}, if the unproven objects do differ"
        if refusals := self.target.refused:
            yield f"fail a full sync: {some_of(refusals.values(), 3)}"
        if held := self._hold():
            yield f"hold a sync that prunes, because {'; and '.join(held.reasons)}"

    def _automatic(self, drift: Drift) -> str:
        advice = autosync.advise(self.app, drift, self.now)
        if advice.error:
            return f"not try again by itself: {advice.error}"
        if advice.not_before:
            advice = autosync.advise(self.app, drift, advice.not_before)
        if advice.operation is None:
            return ""
        request = Operation.parse(advice.operation).sync
        hooks = [hook.key for hook in self.target.desired.hooks if hook.traits.phases.intersection(SYNC_PHASES)]
        steps = {
            "apply": drift.changed,
            "prune": drift.prunable if request.prune else (),
            "run the hooks": hooks if request.runs_hooks else (),
        }
        listed = "; ".join(f"{verb} {some_of(keys)}" for verb, keys in steps.items() if keys)
        block = self.context.window_block(manual=False, now=self.now)
        when = " once its sync windows permit" if block else ""
        action = "self-heal" if request.auto_heal_attempts_count else "sync"
        return f"{action}{when}: {listed or 'update the metadata of its namespace'}"

    def _hold(self) -> guard.Held | None:
        """The holds that need no second render. The control, and a render that disagrees, cannot be foreseen."""
        if not self.drift.prunable:
            return None
        entries, policy = entries_of(self.app).values(), self.app.spec.sync_policy.automated
        missing = sum(health_of(entry) == "Missing" for entry in entries)
        case = guard.Case(
            self.target.desired,
            self.app.sources,
            self.drift.prunable,
            size_before=len(entries) - missing,
            creations=missing,
            allow_empty=bool(policy and policy.allow_empty),
            guarded=not self.context.options.off("PruneGuard"),
        )
        verdict = guard.judge(case, guard.Evidence(self.target.desired, cascades=self.cascades))
        return verdict if isinstance(verdict, guard.Held) else None
