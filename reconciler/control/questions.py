"""Puts a sync's, a deletion's or a hold's requests to the app's DeletionChecker, with the evidence that each has."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import anyio

from cache.informer import FeedError
from cache.store import Unknown
from reconciler.compare.desired import Desired
from reconciler.control.evidence import IN_A_ROW, Collector, Question, Synced, Verifier
from reconciler.control.runtime import Runtime
from reconciler.control.site import Site
from reconciler.deletion.baseline import Verification
from reconciler.deletion.evidence import Evidence, Findings, Newest, Request, SyncScope
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.kube.errors import KubeError
from reconciler.model.application import DELETION_APPROVED, Application, listed_key
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.operation import Operation
from reconciler.model.options import Options
from reconciler.model.times import parse_time
from reconciler.sync import admission
from reconciler.sync.moves import prune_request
from reconciler.sync.plan import Plan
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Snapshot

_LIST_TIMEOUT = 30  # after this long, what cannot be listed holds a prune in place of delaying the sync
_NAMESPACE_TIMEOUT = 300  # likewise for the deletion of an app, which then leaves the Namespace


@dataclass(frozen=True)
class Asker:
    runtime: Runtime
    app: Application  # as stored
    held: HeldSet
    snapshot: Snapshot

    def for_hooks(self, requests: Sequence[Request]) -> Question:
        """It needs no render, so that a sync can be terminated with Git down."""

        async def gather() -> Findings:
            return await (await self._collector(catch_up=True)).collect(requests, None, None, _no_newest, ())

        return Question(self.app, requests, self._evidence(), "hooks", gather)

    def for_sync(
        self,
        asked: Sequence[Request],
        operation: Operation,
        synced: Synced,
        plan: Plan,
        progress: Progress,
        explained: Set[ObjectKey],
    ) -> Question:
        """The findings are for every prune that is left, since the size check needs them all."""
        runtime, snapshot, desired = self.runtime, self.snapshot, synced.desired
        results = progress.results
        open_tasks = [task for task in plan.tasks() if task.id not in results or not results[task.id].final]
        left = [snapshot.lookup(task.key) for task in open_tasks if task.manifest is None]
        prunes = [live for live in left if isinstance(live, Live) and not live.terminating]
        requests = list(
            {each.id: each for each in (*asked, *(prune_request(live, plan.options) for live in prunes))}.values()
        )
        creations = admission.creations(plan, progress, snapshot) if prunes else []
        recreated = {request.live.key for request in asked if request.cause == Cause.RECREATE}
        tried = [task for task in (*creations, *(t for t in open_tasks if t.key in recreated)) if task.manifest]
        automated, policy = self.app.spec.automated, self.app.spec.sync_policy.automated
        scope = SyncScope(
            prunes,
            [live for live in snapshot.owned() if not live.terminating],
            sum(snapshot.lookup(task.key) is None for task in creations),
            progress.size_before,
            allow_empty=bool(policy and policy.allow_empty),
            pruning=not operation.automated or bool(automated and automated.prune),
        )
        evidence = replace(
            self._evidence(),
            options=self._options_now(plan.options, operation),
            desired=desired,
            scope=scope,
            confirmed=self._is_confirmed(plan.run.started_at),
            overdue=snapshot.now >= progress.stage_since + _LIST_TIMEOUT,
        )
        is_chosen = operation.names_a_revision and not progress.follows_target

        async def gather() -> Findings:
            collector = await self._collector(catch_up=True)
            site, keys = collector.site, [live.key for live in prunes]
            verification = await self._verify(site, operation, synced, keys, explained) if prunes else None
            manifests = [(task.manifest, plan.options_of(task)) for task in tried if task.manifest]
            newest = (lambda: self._newest(site, synced, is_chosen)) if prunes else _no_newest
            return await collector.collect(requests, desired, verification, newest, manifests)

        target = runtime.target.render
        basis = progress.attempt, self.app.raw.get("spec"), desired.digest, target and target.digest
        return Question(self.app, requests, evidence, basis, gather)

    def for_app_deletion(self, requests: Sequence[Request], desired: Desired | None) -> Question:
        began = self.app.deleted_at or 0
        evidence = replace(
            self._evidence(),
            desired=desired,
            listed={listed_key(entry): entry for entry in self.app.listed_resources},
            confirmed=self._is_confirmed(began),
            overdue=self.snapshot.now >= began + _NAMESPACE_TIMEOUT,
        )

        async def gather() -> Findings:
            collector = await self._collector(catch_up=True)
            return await collector.collect(requests, None, None, lambda: self._newest(collector.site, None, False), ())

        basis = "deletion", self.app.raw.get("spec"), self.app.finalizers
        return Question(self.app, requests, evidence, basis, gather)

    def for_forecast(self, prunes: Sequence[Live], synced: Synced, explained: Set[ObjectKey] | None) -> Question:
        """What a sync of the target would do with these. Without `explained`, their removal is verified already."""
        assert self.runtime.context
        options = self.runtime.context.options
        requests = [prune_request(live, options) for live in prunes]
        scope = admission.forecast_scope(self.app, synced.desired, prunes, self.snapshot)

        async def gather() -> Findings:
            collector = await self._collector(catch_up=False)
            verification = Verification.assumed(synced.desired, synced.sources)
            if explained is not None:
                verification = await self._verify(
                    collector.site, None, synced, [each.key for each in prunes], explained
                )
            return await collector.collect(requests, synced.desired, verification, _no_newest, ())

        evidence = replace(self._evidence(), desired=synced.desired, scope=scope)
        return Question(
            self.app, requests, evidence, ("forecast", self.app.raw.get("spec"), synced.desired.digest), gather
        )

    async def reread(
        self, app: Application, keys: Sequence[ObjectKey], with_app: bool
    ) -> Mapping[ObjectKey, Live] | Unknown:
        """Those that are still there, as they are now."""
        runtime = self.runtime
        assert runtime.view
        try:
            is_current = not with_app or await runtime.shared.applications.is_current(app)
            found = await runtime.view.reread(keys) if is_current else {}
        except (KubeError, FeedError) as error:
            runtime.shared.retry(runtime.key)
            return Unknown(str(error))
        if len(found) < len(keys):
            runtime.wake()
        return found

    def _evidence(self) -> Evidence:
        context = self.runtime.context
        assert context
        return Evidence(
            instance=context.placement.instance,
            itself=context.itself,
            options=context.options,
            desired=None,
            listed={},
            scope=None,
            app_exists=self.runtime.shared.other_apps.exists,
            held=self.held,
            confirmed=False,
            overdue=False,
            findings=None,
            fresh=False,
        )

    def _is_confirmed(self, since: float) -> bool:
        approved_at = parse_time(self.app.annotations.get(DELETION_APPROVED))
        return approved_at is not None and approved_at >= int(since)

    def _options_now(self, asked: Options, operation: Operation) -> Options:
        """A Prune option that the spec has gained since the operation was requested counts too."""
        assert self.runtime.context
        careful = self.runtime.context.options.get("Prune")
        is_overruled = asked.off("Prune") or (asked.get("Prune") and not operation.automated)
        return (
            Options({"Prune": careful}).over(asked) if careful in ("false", "confirm") and not is_overruled else asked
        )

    async def _collector(self, *, catch_up: bool) -> Collector:
        runtime, shared = self.runtime, self.runtime.shared
        assert runtime.context
        assert runtime.view
        context, cluster, began = runtime.context, runtime.view.cluster, anyio.current_time()
        await cluster.rediscover()
        if catch_up:
            await shared.applications.catch_up(began)
        return Collector(self.app, Site.on(context, cluster), shared.other_apps, shared.locate)

    async def _verify(
        self,
        site: Site,
        operation: Operation | None,
        synced: Synced,
        keys: Sequence[ObjectKey],
        explained: Set[ObjectKey],
    ) -> Verification:
        runtime, renderer = self.runtime, self.runtime.shared.renderer
        attempt = runtime.attempt
        if attempt and attempt.verification and attempt.verification.first is synced.desired:
            return attempt.verification
        verifier = Verifier(site, renderer, synced, lambda: runtime.baselines.load(self.app, explained))
        is_doubted = runtime.render_doubts or any(each.doubts_render for each in self.held.objects)
        times = IN_A_ROW if is_doubted or synced.uses_plugin else 1
        is_given = operation is not None and bool(operation.sync.manifests)
        verification, second = await verifier.verify(keys, times, again=not is_given)
        if verification.disproof(keys) or not verification.renders_agree or verification.baseline_doubt:
            runtime.render_doubts += 1
            runtime.second_render = second
            await renderer.distrust(synced.render)
        elif attempt:
            runtime.render_doubts, attempt.verification = 0, verification
        return verification

    async def _newest(self, site: Site, synced: Synced | None, is_chosen: bool) -> Newest:
        runtime, sources = self.runtime, self.app.sources
        renderer, request = runtime.shared.renderer, site.request_for(sources)
        try:
            site.context.check_sources(sources)
            revisions = await renderer.resolve(request, not_before=anyio.current_time())
            if synced and synced.sources.same_as(sources) and revisions == synced.render.revisions:
                return Newest([synced.desired], "", unavailable=False)
            if is_chosen:
                return await _no_newest()
            if synced is None:
                return Newest([await site.prepare(await renderer.render(request, revisions))], "", unavailable=False)
            times = IN_A_ROW if synced.uses_plugin else 1
            renders = [await renderer.render(request, revisions, fresh=True, store=False) for _ in range(times)]
            known = runtime.target.render
            if known is None or known.revisions != revisions:
                runtime.target.refresh()
            return Newest([await site.prepare(each) for each in renders], "", unavailable=False)
        except LockstepError as error:
            is_outage = isinstance(error, RepositoryUnavailableError)
            return await _no_newest() if is_chosen and not is_outage else Newest((), str(error), is_outage)


async def _no_newest() -> Newest:
    return Newest((), "", unavailable=False)
