"""What a set's controller would do with a generation, by that controller's own plan and checks. Pure.

A second generation is taken to agree with the first. `diff` and shadow mode share it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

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
