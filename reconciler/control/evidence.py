"""Gathers the evidence for deletions, and asks `deletion.authorize` with it.

What takes Git or many reads is gathered by a background job. Such findings are fresh only for the pass that collects
them, so whatever happens between preflight and a DELETE, such as a hook or a revert, is followed by new ones. A Permit
also takes a direct read of the Application and of the object.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import NamedTuple, Protocol

import anyio
from anyio.abc import TaskGroup

from cache.store import Unknown
from queues.backoff import Backoff
from queues.fanout import for_each
from reconciler.compare.desired import Desired, Manifest
from reconciler.control.cascades import CascadeFinder, Locate
from reconciler.control.jobs import Job
from reconciler.control.other_apps import OtherApps
from reconciler.control.site import Site
from reconciler.deletion.authorize import UNCHECKED, UNCONFIRMED, Hold, Review, Wait, is_unconfirmed, review
from reconciler.deletion.baseline import Baseline, Verification
from reconciler.deletion.evidence import Evidence, Findings, Newest, Refusal, Request
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import Code, because
from reconciler.kube.apply import create
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import DELETION_APPROVED, Application, Sources, listed_key
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.live import Live
from reconciler.model.objects import CRD, Obj, ObjectKey
from reconciler.model.options import Options
from reconciler.model.render import Render, RenderRequest
from reconciler.model.times import parse_time
from reconciler.sync.executor import apply_options

# A renderer that works only now and then would pass one check by chance, given enough tries.
IN_A_ROW = 3
_FRESH_FOR = 10
_WHILE_HELD = Backoff(first=1, limit=120)
_WHILE_WAITING = Backoff(first=0.5, limit=5)


class Renders(Protocol):
    async def render(
        self, request: RenderRequest, revisions: Sequence[str], *, fresh: bool = False, store: bool = True
    ) -> Render: ...

    async def folder_id(self, request: RenderRequest, source: Obj, revision: str) -> object: ...


class Synced(NamedTuple):
    """The render that a sync goes by."""

    sources: Sources
    render: Render
    desired: Desired

    @property
    def uses_plugin(self) -> bool:
        return any(source.source_type == "Plugin" for source in self.render.sources)


@dataclass(frozen=True)
class Verifier:
    """Renders the baseline and then the synced revision again, past every cache."""

    site: Site
    renders: Renders
    synced: Synced
    load_baseline: Callable[[], Awaitable[Baseline | None]]

    async def verify(self, keys: Sequence[ObjectKey], times: int, *, again: bool) -> tuple[Verification, Render]:
        """Also gives the last render. Without `again`, a second render is taken to agree with the first."""
        sources, render, desired = self.synced
        found = await self._with_baseline(Verification.assumed(desired, sources), times)
        # After the baseline, which then shows that a fault was over before these began.
        for _ in range(times if again else 0):
            try:
                render = await self._afresh(sources, render.revisions)
                found = replace(found, second=await self.site.prepare(render))
            except LockstepError as error:
                return replace(found, second=str(error)), render
            if found.disproof(keys) or not found.renders_agree:
                break
        return found, render

    async def _with_baseline(self, found: Verification, times: int) -> Verification:
        baseline = None
        try:
            if (baseline := await self.load_baseline()) is None:
                return found
            self.site.context.check_sources(baseline.sources)
            for _ in range(times):
                render = await self._afresh(baseline.sources, baseline.revisions)
                if baseline.doubt(again := await self.site.prepare(render)):
                    break
            unchanged = {
                index for index in range(len(render.sources)) if await self._is_unchanged(baseline, render, index)
            }
        except RepositoryUnavailableError:
            raise
        except LockstepError as error:
            if isinstance(error, KubeError) and error.transient:
                raise
            return replace(found, baseline=baseline, baseline_render=str(error))
        return replace(found, baseline=baseline, baseline_render=again, unchanged_plugins=unchanged)

    async def _is_unchanged(self, baseline: Baseline, render: Render, index: int) -> bool:
        """Whether this source of the baseline is a plugin that gets the same folder and parameters now."""
        if render.sources[index].source_type != "Plugin":
            return False
        before, (sources, now, _) = baseline.sources.items[index], self.synced
        request = self.site.request_for(sources)
        for source, revision in zip(sources.items, now.revisions, strict=False):
            if revision and Sources((source | {"targetRevision": ""},)).same_as(
                Sources((before | {"targetRevision": ""},))
            ):
                ids = [
                    await self.renders.folder_id(request, source, each)
                    for each in (baseline.revisions[index], revision)
                ]
                return ids[0] == ids[1]
        return False

    async def _afresh(self, sources: Sources, revisions: Sequence[str]) -> Render:
        return await self.renders.render(self.site.request_for(sources), revisions, fresh=True, store=False)


@dataclass(frozen=True)
class Collector:
    """The findings that come from the cluster and from the other apps."""

    app: Application
    site: Site
    other_apps: OtherApps
    locate: Locate

    async def collect(
        self,
        requests: Sequence[Request],
        desired: Desired | None,
        verification: Verification | None,
        newest: Callable[[], Awaitable[Newest]],
        creations: Sequence[tuple[Manifest, Options]],
    ) -> Findings:
        """What can change quickest is read last."""
        site, keys = self.site, [request.live.key for request in requests]
        refusals = await self._refusals(creations, keys)
        names = {key.name.partition(".")[2] if key.group_kind == CRD else key.name for key in keys}
        others = await self.other_apps.beside(self.app, site, desired, names)
        target = await newest()
        finder = CascadeFinder(site, self.locate, {listed_key(entry).group_kind for entry in self.app.listed_resources})
        cascades = {request.live.uid: await finder.of(request) for request in requests if request.needs_findings}
        apps = await self.other_apps.overview() if site.context.itself else {}
        return Findings(verification, target, others, apps, cascades, refusals)

    async def _refusals(
        self, creations: Sequence[tuple[Manifest, Options]], going: Sequence[ObjectKey]
    ) -> Mapping[ObjectKey, Refusal]:
        found: dict[ObjectKey, Refusal] = {}

        async def try_out(creation: tuple[Manifest, Options]) -> None:
            manifest, options = creation
            # One refusal is enough to put off every prune. An object that is recreated needs its own answer.
            if manifest.key in going or all(each.conflict for each in found.values()):
                if refusal := await self._refusal(manifest, options, going):
                    found[manifest.key] = refusal

        await for_each(creations, try_out)
        return found

    async def _refusal(self, manifest: Manifest, options: Options, going: Sequence[ObjectKey]) -> Refusal | None:
        key, resource = manifest.key, self.site.discovery.resource(manifest.api_version, manifest.key.kind)
        if resource is None:
            return Refusal("its kind is not served", transient=False, conflict=False)
        try:
            await create(self.site.writer, resource, manifest.decode(), replace(apply_options(options), dry_run=True))
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                return None  # the name is checked last
            alike = [each for each in going if each.group_kind == key.group_kind]
            return Refusal(str(error), error.transient, any(_is_in_the_way(each, key, str(error)) for each in alike))
        return None


def _is_in_the_way(old: ObjectKey, new: ObjectKey, refusal: str) -> bool:
    """The API server and admission webhooks have no code for these."""
    uses_quota = old.namespace == new.namespace and "exceeded quota" in refusal
    return uses_quota or "already allocated" in refusal or (old != new and f"{old.namespace}/{old.name}" in refusal)


class Question(NamedTuple):
    """Deletions of one app, with all that it takes to review them."""

    app: Application
    requests: Sequence[Request]  # all that findings are needed for
    evidence: Evidence  # without findings
    basis: object  # findings hold only as long as this stays the same
    gather: Callable[[], Awaitable[Findings]]


Reread = Callable[[Application, Sequence[ObjectKey], bool], Awaitable[Mapping[ObjectKey, Live] | Unknown]]


class DeletionChecker:
    """For one app. `wake(delay)` asks for the next pass."""

    def __init__(self, tasks: TaskGroup, wake: Callable[[float], None]) -> None:
        self.findings: Findings | None = None
        self._tasks = tasks
        self._wake = wake
        self._about: tuple[object, Set[tuple[Cause, str]]] = None, frozenset()
        self._job: Job[tuple[Findings, float]] | None = None
        self._failure = ""
        self._fresh_until = 0.0
        self._rounds = 0
        self._last_round_at = 0.0
        self._paused_until = 0.0

    def close(self) -> None:
        if self._job:
            self._job.cancel()
        self.findings = self._job = None
        self._about, self._failure, self._rounds = (None, frozenset()), "", 0

    def expire(self) -> None:
        """Called when a pass begins."""
        self._fresh_until = 0

    def pause(self, seconds: float) -> None:
        self.close()
        self._paused_until = anyio.current_time() + seconds

    async def review(self, question: Question, asked: Sequence[Request], now: float, reread: Reread | None) -> Review:
        """Never waits for Git. Without `reread` it is a forecast, which permits nothing."""
        self._collect(question)
        approved_at = parse_time(question.app.annotations.get(DELETION_APPROVED))
        evidence = replace(question.evidence, findings=self.findings)
        verdicts, held = review(asked, evidence, now, approved_at)
        due = [request for request in asked if is_unconfirmed(verdicts[request.id])] if reread else []
        verdicts = {**verdicts, **{request.id: UNCONFIRMED for request in due}}
        is_fresh = anyio.current_time() < self._fresh_until
        if reread and (ready := [request for request in due if is_fresh or not request.needs_findings]):
            found = await reread(
                question.app, [each.live.key for each in ready], any(each.needs_findings for each in ready)
            )
            if isinstance(found, Unknown):
                verdicts = {**verdicts, **{each.id: Wait(because(Code.UNKNOWN, found.reason)) for each in ready}}
            else:
                present = [replace(each, live=found[each.live.key]) for each in ready if each.live.key in found]
                confirmed, held = review(present, replace(evidence, held=held, fresh=True), now, approved_at)
                verdicts = {**verdicts, **confirmed}
        if self._failure:
            failure = Wait(because(Code.UNKNOWN, self._failure))
            verdicts = {id: failure if each == UNCHECKED else each for id, each in verdicts.items()}
        needy = [verdicts[request.id] for request in asked if request.needs_findings]
        if not is_fresh and any(request.needs_findings for request in due):
            self._start(question)
        elif any(isinstance(verdict, Wait) and verdict != UNCONFIRMED for verdict in needy):
            self._repeat(question, _WHILE_WAITING)
        elif any(isinstance(verdict, Hold) for verdict in needy):
            self._repeat(question, _WHILE_HELD)
        return Review(verdicts, held)

    def _collect(self, question: Question) -> None:
        basis, ids = self._about
        if basis != question.basis or not all(request.id in ids for request in question.requests):
            self.close()
            self._about = question.basis, {each.id for each in question.requests}
        elif self._job and (outcome := self._job.outcome) is not None:
            self._job, self._rounds, self._last_round_at = None, self._rounds + 1, anyio.current_time()
            if isinstance(outcome, LockstepError):
                self.findings, self._failure = None, str(outcome)
            else:
                self.findings, self._fresh_until, self._failure = outcome[0], outcome[1] + _FRESH_FOR, ""

    def _repeat(self, question: Question, backoff: Backoff) -> None:
        if self._job:
            return
        due = max(self._paused_until, self._last_round_at + backoff.delay(self._rounds))
        if (delay := due - anyio.current_time()) > 0:
            self._wake(delay)
        else:
            self._start(question)

    def _start(self, question: Question) -> None:
        async def work() -> tuple[Findings, float]:
            return await question.gather(), anyio.current_time()

        self._job = self._job or Job(self._tasks, work, lambda: self._wake(0))
