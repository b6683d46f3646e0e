"""Deletes the apps that a set no longer generates, and those of a deleted set, each with a permit.

The Application is all that goes here. Its objects are judged by its own deletion, which holds their data.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import anyio
import structlog

from queues.controller import AT_ONCE, Done, Result
from queues.tasks import for_each
from reconciler.cluster.application_sets import ApplicationSets
from reconciler.cluster.applications import Applications
from reconciler.controllers.application_set.generations import Generations
from reconciler.deletion.authorize import UNCHECKED, Keep, Permit, Verdict, authorize, is_unconfirmed, review
from reconciler.deletion.hold import Cause, HeldSet, held_set_of
from reconciler.deletion.removal import Removal
from reconciler.kube.delete import delete
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import RESOURCES_FINALIZER, Application
from reconciler.model.application_set import ApplicationSet, owning_set
from reconciler.model.conditions import some_of
from reconciler.model.objects import mappings
from reconciler.sets.plan import Generation
from reconciler.sets.removals import evidence_of, removal_of, request_for
from reconciler.sets.rollout import step_of

log = structlog.get_logger()


@dataclass(frozen=True)
class Decision:
    held: HeldSet
    notes: list[str] = field(default_factory=list)
    cleared: Sequence[Application] = ()  # nothing speaks against these, and they lack only the last check
    removal: Removal | None = None
    moved: Set[str] = frozenset()  # the names of apps that another set generates, which takes them over


@dataclass(frozen=True)
class Remover:
    """For one pass. Raises KubeError and ListWatchError."""

    appset: ApplicationSet
    params: Mapping[str, str]
    sets: ApplicationSets
    applications: Applications
    now: float

    async def decide(
        self,
        generations: Generations,
        members: Mapping[str, Application],
        problems: Mapping[str, str],
        *,
        is_settled: bool,
    ) -> Decision:
        """`is_settled` says that no write of this pass is left to be seen, or to be tried again."""
        generation = generations.latest
        assert isinstance(generation, Generation)
        present = {name: app for name, app in members.items() if app.deleted_at is None}
        extra = [app for name, app in sorted(present.items()) if name not in generation.names]
        if extra and not self.appset.may_delete(self.params):
            policy, names = self.appset.policy(self.params), some_of(app.key.name for app in extra)
            return Decision(HeldSet(), [f"The policy {policy} keeps apps that are no longer generated: {names}."])
        uids = {app.uid for app in extra}
        held = held_set_of(self.appset).where(lambda each: each.uid in uids)
        held = held.with_annotation(self.appset.approved_at).with_answers_recorded()
        if not extra or not is_settled:
            return Decision(held)
        uncreated = {name: problem for name, problem in problems.items() if name not in members}
        removal = removal_of(self.appset, present, generation, accepted=generations.accepted, uncreated=uncreated)
        requests = {app.uid: request_for(app) for app in extra}
        evidence = evidence_of(removal if generations.is_confirmed else None, held, fresh=False)
        verdicts, held = review(list(requests.values()), evidence, self.now, self.appset.approved_at)
        cleared = [app for app in extra if is_unconfirmed(verdicts[requests[app.uid].id])]
        if UNCHECKED in verdicts.values() or (cleared and not generations.is_fresh):
            generations.confirm()
            return Decision(held)
        leaving = [app for name, app in members.items() if name not in present]
        return Decision(held, [], self._next_to_go(cleared, leaving), removal)

    async def carry_out(self, decision: Decision, cause: Cause = Cause.SET_REMOVAL) -> Result:
        if not decision.cleared or decision.removal is None:
            return Done()
        appset = await self.sets.read(self.appset.key)
        if not isinstance(appset, ApplicationSet) or _essentials(appset) != _essentials(self.appset):
            return Done()  # the news enqueues it
        evidence = evidence_of(decision.removal, held_set_of(appset), fresh=True)

        async def remove(seen: Application) -> None:
            app = await self.applications.read(seen.key)
            if app is None or app.deleted_at is not None or _decided_on(app) != _decided_on(seen):
                return
            if app.key.name in decision.moved:
                await self._release(app)
            else:
                await self._act(app, authorize(request_for(app, cause), evidence))

        await for_each(decision.cleared, remove, at_once=8)
        return Done()  # each deletion enqueues the set

    async def _act(self, app: Application, verdict: Verdict) -> None:
        if isinstance(verdict, Permit):
            log.info("deleting an app", app=str(app.key), approved_by=verdict.approved_by)
            await delete(self.applications.client, APPLICATIONS, verdict)
            await self.applications.read(app.key)
        elif isinstance(verdict, Keep) and verdict.disown:
            await self._release(app)

    async def _release(self, app: Application) -> None:
        owners = [each for each in mappings(app.raw, "metadata", "ownerReferences") if each["uid"] != self.appset.uid]
        log.info("releasing an app", app=str(app.key))
        await self.applications.write(app.with_metadata(ownerReferences=owners))

    async def finalize(self) -> Result:
        """For a set that is being deleted. Kubernetes deletes the apps that it still owns at the end."""
        appset = self.appset
        if RESOURCES_FINALIZER not in appset.finalizers:
            return Done()
        await self.applications.catch_up(anyio.current_time())
        members = self.applications.owned_by(appset)
        if not appset.may_delete(self.params) or "orphan" in appset.finalizers:
            await for_each(members.values(), self._release)
        elif members and appset.deletes_in_reverse(self.params):
            present = [app for app in members.values() if app.deleted_at is None]
            due = self._next_to_go(present, [app for app in members.values() if app.deleted_at is not None])
            removal = removal_of(appset, members, Generation([]))
            return await self.carry_out(Decision(HeldSet(), [], due, removal), Cause.SET_DELETION)
        await self.sets.patch_metadata(
            appset, {"finalizers": [each for each in appset.finalizers if each != RESOURCES_FINALIZER]}
        )
        return AT_ONCE

    def _next_to_go(self, apps: Sequence[Application], leaving: Sequence[Application]) -> Sequence[Application]:
        """In reverse order, a step's apps wait until those of later steps, and of none, have gone."""
        steps = self.appset.steps(self.params)
        if not (steps and apps and self.appset.deletes_in_reverse(self.params)):
            return apps
        ranks = {app.uid: step_of(app.raw, steps) % (len(steps) + 2) for app in (*apps, *leaving)}
        last = max(ranks.values())
        return [app for app in apps if ranks[app.uid] == last]


def _essentials(appset: ApplicationSet) -> object:
    return appset.uid, appset.raw.get("spec"), appset.deleted_at


def _decided_on(app: Application) -> object:
    return app.uid, owning_set(app.raw), app.finalizers, app.raw.get("spec")
