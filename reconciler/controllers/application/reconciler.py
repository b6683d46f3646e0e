"""Reconciles Applications, in two stages.

`refresh` reads the Application and observes its objects. If nothing is to be done, it saves the status and the pass
ends. Otherwise `operate` takes one step on that observation: it decides, saves what it has decided, and only then
writes to the cluster. The next step needs a new refresh, which has seen those writes. So no step acts on a view that
is older than the step before it, and a crash at any point leaves a record to go on from.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import structlog

from cache.informer import ListWatchError
from queues.controller import AT_ONCE, RETRY, Done, Result, Stalled, requeue_at, soonest
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.context import AppContext, is_skipped
from reconciler.cluster.observe import Observed
from reconciler.controllers.application import finalize, operation
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.executor import Executor
from reconciler.controllers.application.refresh import begin_requested, refresh, until_due
from reconciler.controllers.application.state import (
    Attempt,
    Finalizing,
    Idle,
    ManagedApp,
    Rendering,
    State,
    Step,
    state_for,
)
from reconciler.controllers.logs import log_for
from reconciler.controllers.ownership import LeaseTerm
from reconciler.model.application import SKIP_RECONCILE, AppKey, Application
from reconciler.model.conditions import ConditionType
from reconciler.model.errors import LockstepError, internal_error
from reconciler.model.objects import UNREADABLE
from reconciler.sets.rollout import is_requested_by_argo_cd
from reconciler.sync.actions import absorb
from reconciler.sync.hooks import releases
from reconciler.sync.status import StatusPatch, build_status

log = structlog.get_logger()


class ApplicationReconciler:
    def __init__(self, dependencies: Dependencies) -> None:
        self.dependencies = dependencies
        self.apps: dict[AppKey, ManagedApp] = {}

    async def refresh(self, key: AppKey) -> Result | Observed:
        term = self.dependencies.ownership.term_for(key)
        if (known := self.apps.get(key)) and known.term is not term:
            self.forget(key)  # another replica may have had the app meanwhile
            if known.reader:
                known.reader.cluster.live.follow_shards()
        if term is None:
            return Done()
        if known:
            known.deletions.begin_pass()
        async with self._on_behalf_of(key, term):
            try:
                stored = await self.dependencies.applications.current(key)
            except ListWatchError as error:
                log.debug("cannot read the app", error=str(error))
                return RETRY
            if isinstance(stored, Application):
                return await self._refresh(stored, term)
            if (app := self.apps.get(key)) is None:
                return Done()
            if stored is None:
                return await self._app_is_gone(app)
            if app.reader:  # the watch enqueues the app when it is back
                app.reader.reset_grace_periods()
            return Done()

    async def operate(self, observed: Observed) -> Result:
        app = self.in_charge_of(observed.app.key)
        if app is None:
            return Done()
        async with self._on_behalf_of(app.key, app.term):
            match app.state:
                case Attempt() as attempt:
                    step = await operation.step(app, attempt, observed)
                case Finalizing() as finalizing:
                    step = await finalize.step(app, finalizing, observed)
                case Idle() as idle:
                    step = finalize.release_hooks(idle, observed.snapshot, observed.patch)
            return soonest(await self._carry_out(app, step, observed.app), self._next_pass(app, observed))

    @asynccontextmanager
    async def _on_behalf_of(self, key: AppKey, term: LeaseTerm) -> AsyncIterator[None]:
        log_for(key, partial(self._attempt_id, key))
        with term.fenced():
            try:
                yield
            except Exception as error:  # the controller logs it and tries again; the app must not look fine meanwhile
                message = internal_error(error)
                await self.dependencies.applications.report_failure(key, message, self.dependencies.clock())
                raise

    async def _carry_out(self, app: ManagedApp, step: Step, stored: Application) -> Result:
        now, announce = self.dependencies.clock, self.dependencies.before_answering_refresh
        if announce and stored.refresh_request and step.patch and step.patch.is_current:
            await announce(build_status(stored, step.patch, self.dependencies.namespace, now()))
        if step.patch and not await app.status.save(stored, step.patch, now()):
            return RETRY
        self._enter(app, step.state)
        if not step.actions:
            return step.result
        executor = Executor(app.cached_reader, self.dependencies.renderer, stored, step.state.progress.contended)
        outcomes = await executor.run(step.actions)
        self._enter(app, replace(step.state, progress=absorb(step.state.progress, outcomes, now())))
        app.cached_reader.reset_grace_periods()
        return AT_ONCE

    async def _refresh(self, stored: Application, term: LeaseTerm) -> Result | Observed:
        key, now = stored.key, self.dependencies.clock()
        if is_skipped(stored, self.dependencies.settings()):
            self.forget(key)  # whoever handles it meanwhile may write for it
            return Stalled(f"it or its cluster has {SKIP_RECONCILE}")
        if reason := stored.raw.get(UNREADABLE):
            self.forget(key)
            message = f"The Application cannot be read: {reason}"
            return Stalled(reason) if await self.dependencies.applications.report_failure(key, message, now) else RETRY
        if key not in self.apps or self.apps[key].uid != stored.uid:
            self.forget(key)
            self.apps[key] = ManagedApp.of(stored, term, self.dependencies)
        app = self.apps[key]
        # Argo CD's RollingSync asks again and again, until a sync has begun in a later second than it first asked in.
        app.begins_at = (app.begins_at or math.floor(now) + 1) if is_requested_by_argo_cd(stored) else 0
        if now < app.begins_at:
            return requeue_at(app.begins_at, now)
        app.status.take_request(stored, app.target)
        try:
            self._connect(app, stored, *await self.dependencies.locate(stored))
        except LockstepError as problem:
            return await self.without_destination(app, stored, problem, now)
        return await self.with_destination(app, stored, now)

    async def with_destination(self, app: ManagedApp, stored: Application, now: float) -> Result | Observed:
        state, observed = await refresh(app, stored, now)
        self._enter(app, state)
        if observed is None:
            return app.target.next_pass()
        if isinstance(state, Idle) and not releases(None, observed.snapshot):
            patch = observed.patch
            step = Step(Idle(), patch.with_condition(ConditionType.LONG_WAIT), result=until_due(app, observed))
            return soonest(await self._carry_out(app, step, stored), self._next_pass(app, observed))
        return observed if _may_act(app, state) else self._reread(app)

    async def without_destination(
        self, app: ManagedApp, stored: Application, problem: LockstepError, now: float
    ) -> Result:
        """Nothing in its cluster may be read or written, so all that can change is its status."""
        patch = replace(StatusPatch.of(begin_requested(stored, now)), error=problem, is_current=True)
        self._enter(app, state := state_for(patch.app, app.state, now))
        if not isinstance(state, Idle) and not _may_act(app, state):
            return self._reread(app)
        match state:
            case Attempt():
                step = operation.step_without_destination(app, state, stored, patch, now)
            case Finalizing():
                step = finalize.step_without_destination(app, state, patch)
            case Idle():
                step = Step(state, patch.with_condition(ConditionType.LONG_WAIT), result=Stalled(str(problem)))
        return await self._carry_out(app, step, stored)

    def _reread(self, app: ManagedApp) -> Result:
        app.status.read_directly(app.key)
        self._enter(app, Idle())
        return AT_ONCE

    def _connect(self, app: ManagedApp, stored: Application, context: AppContext, cluster: Cluster) -> None:
        if app.reader and app.reader.cluster is cluster:
            app.reader.rebind(stored, context)
            return
        reader = CachedReader(stored, context, cluster, self.dependencies.health)
        if app.reader:
            app.reader.close()
        elif not stored.operation_in_progress:
            reader.trust_health_in(stored)
        app.reader = reader
        if isinstance(app.state, Attempt):  # the receipts of its writes went with the old reader
            self._enter(app, replace(app.state, inherited=True))

    def _enter(self, app: ManagedApp, state: State) -> None:
        job = app.state.job if isinstance(app.state, Rendering) else None
        if job and not (isinstance(state, Rendering) and state.job is job):
            job.cancel()
        app.state = state

    def _next_pass(self, app: ManagedApp, observed: Observed) -> Result:
        now = self.dependencies.clock()
        recheck = replace(requeue_at(observed.recheck_at, now), failed=observed.failed)
        put_off = app.status.next_pass(observed.snapshot.now, now)
        return soonest(recheck, put_off, app.target.next_pass(), app.deletions.next_pass())

    async def _app_is_gone(self, app: ManagedApp) -> Result:
        """Its hooks stay, but must not keep our finalizer."""
        if not isinstance(app.state, Idle):
            self._enter(app, Idle())
        result = await finalize.release_last_hooks(app)
        if result == Done():
            self.forget(app.key)
        return result

    def in_charge_of(self, key: AppKey) -> ManagedApp | None:
        """None unless the app is this replica's, and has had a pass since it became so."""
        app = self.apps.get(key)
        return app if app and app.term.open else None

    def forget(self, key: AppKey) -> None:
        if app := self.apps.pop(key, None):
            self._enter(app, Idle())
            self.dependencies.orphans.counts.pop(key, None)
            app.close()

    def _attempt_id(self, key: AppKey) -> str:
        state = self.apps[key].state if key in self.apps else None
        return state.progress.attempt if isinstance(state, Attempt) else ""


def _may_act(app: ManagedApp, state: State) -> bool:
    """Another process may have written the app since our watch last heard of it. A save would show that."""
    saves_first = isinstance(state, Attempt) and state.saved is None
    return app.status.is_verified or saves_first
