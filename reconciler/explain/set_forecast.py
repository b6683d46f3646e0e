"""What a set's controller would do with a generation, by that controller's own plan and checks. Pure.

A second generation is taken to agree with the first. `diff` and shadow mode share it.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from reconciler.deletion.authorize import Keep, review
from reconciler.deletion.hold import HeldSet, held_set_of
from reconciler.explain.set_summary import is_member
from reconciler.model.application import Application
from reconciler.sets.plan import Generation, Plan, Planner
from reconciler.sets.removals import evidence_of, removal_of, request_for


@dataclass(frozen=True)
class SetForecast:
    plan: Plan
    unchanged: int
    removals: list[Application]  # held or not
    held: HeldSet
    kept: list[Application]  # no longer generated, and never deleted
    moved: list[Application] = field(default_factory=list)  # handed over to another set, once any hold is answered
    unasked: Set[str] = frozenset()  # the names of other sets that may take some of the removals over

    def handing_over(self, names: Set[str], unasked: Set[str]) -> "SetForecast":
        """`names` are those that other sets generate."""
        moved = [app for app in self.removals if app.key.name in names]
        removals = [app for app in self.removals if app.key.name not in names]
        return replace(self, removals=removals, moved=moved, unasked=unasked if removals else frozenset())

    @property
    def let_go(self) -> set[str]:
        """The names of the apps that leave the set without a hold."""
        held = {each.uid for each in self.held.waiting}
        return {app.key.name for app in (*self.removals, *self.moved) if app.uid not in held}


def forecast_set(planner: Planner, generation: Generation, live: Mapping[str, Application], now: float) -> SetForecast:
    """`live` has the set's apps and all those of a generated name. Raises InvalidSpecError."""
    appset, plan = planner.appset, planner.plan(generation, live)
    unchanged = len(generation.names) - len(plan.creations) - len(plan.updates) - len(plan.invalid)
    members = {name: app for name, app in live.items() if is_member(app, appset) and app.deleted_at is None}
    extra = {app.uid: app for name, app in sorted(members.items()) if name not in generation.names}
    if not appset.may_delete(planner.params):
        return SetForecast(plan, unchanged, [], HeldSet(), list(extra.values()))
    uncreated = {name: problem for name, problem in plan.invalid.items() if name not in members}
    removal = removal_of(appset, members, generation, uncreated=uncreated)
    stored = held_set_of(appset).where(lambda each: each.uid in extra).with_answer(None, extra)
    requests = [request_for(app) for app in extra.values()]
    verdicts, held = review(requests, evidence_of(removal, stored, fresh=False), now, None)
    kept = [extra.pop(each.live.uid) for each in requests if isinstance(verdicts[each.id], Keep)]
    return SetForecast(plan, unchanged, list(extra.values()), held, kept)
