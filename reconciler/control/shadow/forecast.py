"""What Lockstep would do with an app, were it to take over now. Each line follows the word "would". Pure."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from reconciler.control.context import AppContext
from reconciler.control.runtime import Prepared
from reconciler.deletion.hold import HeldSet
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.objects import ObjectKey
from reconciler.model.operation import Operation
from reconciler.sync import autosync
from reconciler.sync.autosync import Drift
from reconciler.sync.plan import SYNC_PHASES


@dataclass(frozen=True)
class Forecast:
    app: Application  # with the status that Lockstep would write
    context: AppContext
    target: Prepared
    drift: Drift
    unproven: Set[ObjectKey]
    held: HeldSet  # by a sync that prunes
    now: float

    def lines(self) -> Iterator[str]:
        if sure := self._automatic(self.drift):
            yield sure
        doubtful = replace(self.drift, changed=[*self.drift.changed, *sorted(self.unproven)])
        if (maybe := self._automatic(doubtful)) != sure:
            yield f"{maybe}, if the unproven objects do differ"
        if refusals := self.target.refused:
            yield f"fail a full sync: {some_of(refusals.values(), 3)}"
        if self.held:
            what = (
                "a sync that prunes"
                if self.held.stops_sync
                else f"the prune of {some_of(each.key for each in self.held.objects)}"
            )
            yield f"hold {what}, because {'; and '.join(self.held.reasons[:3])}"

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
