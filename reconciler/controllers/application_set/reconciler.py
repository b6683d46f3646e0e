"""Reconciles ApplicationSets: generate, create and update the apps, remove those that are left, and report.

A pass acts only on a complete generation of the present spec, and a direct read of the set comes before its writes.
Removals come last and need a permit each, so the apps that replace them exist by then.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus

import anyio
import msgspec
import structlog
from anyio import to_thread

from cache.informer import ListWatchError
from cache.store import Unknown
from queues.controller import AT_ONCE, RETRY, Done, Result, Stalled, soonest
from queues.tasks import for_each
from reconciler.cluster.application_sets import ApplicationSets
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application_set.generations import Generate, Generations
from reconciler.controllers.application_set.hand_over import Takers, find_takers
from reconciler.controllers.application_set.remove import Remover
from reconciler.controllers.ownership import LeaseTerm
from reconciler.deletion.hold import held_set_of
from reconciler.generators.generate import planner_for
from reconciler.generators.templates import TemplateError
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import RESOURCES_FINALIZER, AppKey, Application
from reconciler.model.application_set import SET_REFRESH, ApplicationSet, set_param
from reconciler.model.decoding import parse_bool
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import UNREADABLE
from reconciler.sets import status
from reconciler.sets.plan import Generation, Plan, name_of
from reconciler.sets.removals import preserving
from reconciler.sets.rollout import Rollout, roll_out
from reconciler.sets.status import Failure, Report
from reconciler.settings import Settings

log = structlog.get_logger()

_WRITES_AT_ONCE = 16
_WRITTEN_METADATA = ("uid", "labels", "annotations", "finalizers", "ownerReferences")
_PLANNED_INLINE = 200  # apps; more would hold up the event loop


@dataclass(eq=False)
class _ManagedSet:
    """What is remembered between passes. Losing it costs time, never a wrong write."""

    uid: str
    term: LeaseTerm
    generations: Generations
    request: tuple[str | None, float] = (None, 0)  # the refresh annotation, and when it was first seen
    revisions: tuple[object, float] = (None, 0)  # those that a rollout is about to sync, likewise
    # By name, an update that changed nothing, as when a mutating webhook puts back what it takes out.
    futile: dict[str, int] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # why its last removals were put off


@dataclass(frozen=True)
class SetReconciler:
    dependencies: Dependencies
    sets: ApplicationSets
    generate: Generate
    enqueue: Callable[[AppKey], None]
    on_saved: Callable[[ApplicationSet, ApplicationSet], None]
    managed: dict[AppKey, _ManagedSet] = field(default_factory=dict)

    async def reconcile(self, key: AppKey) -> Result:
        term, appset, known = self.dependencies.ownership.term_for(key), self.sets.current(key), self.managed.get(key)
        if isinstance(appset, Unknown):
            return Done()
        if known and (appset is None or (known.uid, known.term) != (appset.uid, term)):
            self.managed.pop(key).generations.close()
        if term is None or appset is None:
            return Done()
        if parse_bool(set_param(self.dependencies.settings().params, "dryrun")):
            return Stalled("applicationsetcontroller.dryrun is set")
        if self.dependencies.applications.doubt:
            return RETRY
        if key not in self.managed:
            generations = Generations(self.generate, self.dependencies.tasks, partial(self.enqueue, key))
            self.managed[key] = _ManagedSet(appset.uid, term, generations)
        structlog.contextvars.bind_contextvars(applicationset=str(key))
        with term.fenced():
            try:
                return await _Pass(self, self.managed[key], appset, self.dependencies.settings()).run()
            except (KubeError, ListWatchError) as error:
                (log.debug if _is_race(error) else log.warning)("cannot reconcile the set", error=str(error))
                return RETRY


def _is_race(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)


@dataclass
class _Pass:
    reconciler: SetReconciler
    state: _ManagedSet
    appset: ApplicationSet
    settings: Settings
    result: Result = field(default_factory=Done)
    retried: dict[str, str] = field(default_factory=dict)  # by name, why a write failed that may work next time

    @property
    def _dependencies(self) -> Dependencies:
        return self.reconciler.dependencies

    async def run(self) -> Result:
        appset, generations = self.appset, self.state.generations
        try:
            self._check()
            if appset.deleted_at is not None:
                generations.close()
                return await self._remover().finalize()
            if appset.deletes_in_reverse(self.settings.params) and RESOURCES_FINALIZER not in appset.finalizers:
                await self.reconciler.sets.patch_metadata(
                    appset, {"finalizers": [*appset.finalizers, RESOURCES_FINALIZER]}
                )
                return AT_ONCE
            if appset.refresh_request not in (None, self.state.request[0]):
                self.state.request = appset.refresh_request, anyio.current_time()
                generations.refresh()
            generations.advance(appset, self.settings)
            match generations.latest:
                case Generation() as generation:
                    await self._follow(generation)
                case LockstepError() as error:
                    await self._report_failure(error)
        except InvalidSpecError as error:
            generations.close()
            await self._report_failure(error)
            return Stalled(str(error))
        if self.result != AT_ONCE and not generations.is_confirming:  # or else a hold may be about to appear
            await self._answer_refresh()
        return soonest(self.result, generations.next_pass())

    def _check(self) -> None:
        key = self.appset.key
        if reason := self.appset.raw.get(UNREADABLE):
            raise InvalidSpecError(f"it cannot be read: {reason}")
        if not self._dependencies.applications.covers(key):
            raise InvalidSpecError(f"its apps would be ignored, since application.namespaces lacks {key.namespace}")

    async def _follow(self, generation: Generation) -> None:
        live = self._apps(generation.names)
        planning = partial(planner_for(self.appset, self.settings).plan, generation, live)
        is_slow = len(generation.apps) > _PLANNED_INLINE or self.appset.spec.ignore_application_differences
        plan = await to_thread.run_sync(planning) if is_slow else planning()
        futile = {
            name: change
            for app in plan.updates
            if (name := app.key.name) in self.state.futile
            if (change := _fingerprint(live[name], app)) == self.state.futile[name]
        }
        self.state.futile, plan.updates = futile, [app for app in plan.updates if app.key.name not in futile]
        rollout = self._roll_out(generation, plan, live)
        preserved = preserving(self.appset, self.settings.params, generation, self._members())
        writes = [*plan.creations, *plan.updates, *preserved, *(rollout.syncs if rollout else ())]
        if writes and not await self._is_current():
            return
        refused = await self._write(writes, live)
        problems = plan.invalid | refused
        members = self._members()
        if live.keys() - members.keys():
            self.result = soonest(self.result, RETRY)  # no event tells this set when another owner lets go of a name
        if all(name in generation.names or app.deleted_at for name, app in members.items()):
            self.state.generations.accepted, self.state.doubts = generation, []
        remover = self._remover()
        decided = await remover.decide(
            self.state.generations, members, problems, is_settled=len(refused) == len(writes)
        )
        takers, sets = Takers(), self.reconciler.sets
        if decided.cleared:
            dropped = [app.key.name for app in decided.cleared]
            takers = await find_takers(self.appset, dropped, sets, self.reconciler.generate, self.settings)
            self.state.doubts = takers.doubts
        failure = _failure(status.INVALID_APP if plan.invalid else status.WRITE_FAILED, problems | self.retried)
        await self._save(Report(members, decided.held, failure, rollout, decided.notes + self.state.doubts))
        if takers.doubts:
            self.result = soonest(self.result, RETRY)
            return
        self.result = soonest(self.result, await remover.carry_out(replace(decided, moved=takers.by_name.keys())))
        for taker in {takers.by_name[app.key.name] for app in decided.cleared if app.key.name in takers.by_name}:
            await sets.request_refresh(taker)

    def _roll_out(self, generation: Generation, plan: Plan, live: Mapping[str, Application]) -> Rollout | None:
        if (steps := self.appset.steps(self.settings.params)) is None:
            return None
        unsettled = plan.invalid.keys() | {app.key.name for app in plan.updates}
        settled = {name: app for name, app in live.items() if name not in unsettled}
        generated = {name_of(app): app for app in generation.apps}
        rollout = roll_out(steps, generated, settled, self._dependencies.refreshes.has_fetched)
        # The commit that is about to be synced may also have changed what the generators give for earlier steps.
        revisions = {rollout.positions[app.key.name].revisions for app in rollout.syncs}
        if revisions and revisions != self.state.revisions[0] and "git" in dict(self.appset.leaves()):
            self.state.revisions = revisions, anyio.current_time()
            self.state.generations.refresh()
        return rollout if self.state.generations.began >= self.state.revisions[1] else replace(rollout, syncs=[])

    async def _write(self, apps: Sequence[Application], live: Mapping[str, Application]) -> dict[str, str]:
        """By name, why the API server refused an app."""
        refused: dict[str, str] = {}

        async def write(app: Application) -> None:
            try:
                await self._dependencies.applications.write(app)
            except KubeError as error:
                self.result = RETRY
                if _is_race(error):
                    await self._dependencies.applications.read(app.key)
                else:
                    (self.retried if error.transient else refused)[app.key.name] = str(error)
                return
            stored, before = self._dependencies.applications.last_seen(app.key), live.get(app.key.name)
            if stored and before and str(stored.version) == before.raw["metadata"]["resourceVersion"]:
                self.state.futile[app.key.name] = _fingerprint(before, app)

        await for_each(apps, write, at_once=_WRITES_AT_ONCE)
        if len(refused) < len(apps):
            log.info("wrote apps", count=len(apps) - len(refused))
            self.result = self.result if self.result == RETRY else AT_ONCE
        return refused

    async def _is_current(self) -> bool:
        """The watch may be behind an edit, or a deletion of the set. If so, the news enqueues it."""
        found = await self.reconciler.sets.read(self.appset.key)
        return isinstance(found, ApplicationSet) and found.raw == self.appset.raw

    async def _report_failure(self, error: LockstepError) -> None:
        reason = status.TEMPLATE_FAILED if isinstance(error, TemplateError) else status.GENERATOR_FAILED
        failure = Failure(reason, f"No app is created, changed or deleted, because {error}")
        await self._save(Report(self._members(), held_set_of(self.appset), failure))

    async def _save(self, report: Report) -> None:
        before = self.appset
        if (built := status.build_status(before, report, self._dependencies.clock())) is not before.status:
            self.appset = await self.reconciler.sets.save_status(before, built)
            self.reconciler.on_saved(before, self.appset)

    async def _answer_refresh(self) -> None:
        request, since = self.state.request
        if request is not None and request == self.appset.refresh_request and self.state.generations.began >= since:
            await self.reconciler.sets.patch_metadata(self.appset, {"annotations": {SET_REFRESH: None}})
            self.state.request = None, 0

    def _remover(self) -> Remover:
        applications, now = self._dependencies.applications, self._dependencies.clock()
        return Remover(self.appset, self.settings.params, self.reconciler.sets, applications, now)

    def _members(self) -> dict[str, Application]:
        return self._dependencies.applications.owned_by(self.appset)

    def _apps(self, names: frozenset[str]) -> dict[str, Application]:
        records = {
            name: self._dependencies.applications.last_seen(AppKey(self.appset.key.namespace, name)) for name in names
        }
        return {name: record.open() for name, record in records.items() if record}


def _fingerprint(before: Application, after: Application) -> int:
    """Of an update. A change of the app's status leaves it the same."""
    parts = [(app.raw.get("spec"), *map(app.raw["metadata"].get, _WRITTEN_METADATA)) for app in (before, after)]
    return hash(msgspec.json.encode(parts, order="sorted"))


def _failure(reason: str, problems: Mapping[str, str]) -> Failure | None:
    if not problems:
        return None
    (name, problem), more = min(problems.items()), len(problems) - 1
    message = f"The app {name} is left as it is: {problem}" if name else problem
    return Failure(reason, message + (f" (and {more} more)" if more else ""))
