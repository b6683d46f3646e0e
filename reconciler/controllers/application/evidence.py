"""Gathers the evidence for deletions that takes Git or many reads. `deletions` runs this in a job.

The renders are verified first, and what can change quickest is read last.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Protocol

from queues.tasks import for_each
from reconciler.cluster.cascades import CascadeFinder, Locate
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Rendered
from reconciler.controllers.application.other_apps import OtherApps
from reconciler.deletion.baseline import Baseline, Verification
from reconciler.deletion.evidence import Findings, Newest, Refusal, Request
from reconciler.diff.desired import Desired, Manifest
from reconciler.kube.apply import apply_options, create
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import Application, Sources, listed_key, revisions_within
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import CRD, GroupKind, Obj, ObjectKey, dig, mappings
from reconciler.model.options import Options
from reconciler.model.render import Render, RenderRequest

_SERVICE = GroupKind("", "Service")


class Renders(Protocol):
    async def render(
        self, request: RenderRequest, revisions: Sequence[str], *, fresh: bool = False, store: bool = True
    ) -> Render: ...

    async def folder_id(self, request: RenderRequest, source: Obj, revision: str) -> object: ...


@dataclass(frozen=True)
class Verifier:
    """Renders the baseline and then the synced revision again, past every cache."""

    reader: DirectReader
    renders: Renders
    synced: Rendered
    load_baseline: Callable[[], Awaitable[Baseline | None]]

    async def verify(self, keys: Sequence[ObjectKey], times: int, *, again: bool) -> tuple[Verification, Render]:
        """Also gives the last render. Without `again`, a second render is taken to agree with the first."""
        sources, render, desired = self.synced.sources, self.synced.render, self.synced.desired
        found = await self._with_baseline(Verification.assumed(desired, sources), times)
        # After the baseline, which then shows that a fault was over before these began.
        for _ in range(times if again else 0):
            try:
                render = await self._afresh(sources, render.revisions)
                found = replace(found, second=(await self.reader.prepare(sources, render)).desired)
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
            self.reader.context.check_sources(baseline.sources)
            for _ in range(times):
                render = await self._afresh(baseline.sources, baseline.revisions)
                if baseline.doubt(again := (await self.reader.prepare(baseline.sources, render)).desired):
                    break
            unchanged = {
                index for index in range(len(render.sources)) if await self._is_unchanged(baseline, render, index)
            }
        except LockstepError as error:
            # An outage may pass, but a repository that the app has left may be gone for good.
            if (
                isinstance(error, RepositoryUnavailableError)
                and baseline
                and _urls(baseline.sources) <= _urls(self.synced.sources)
            ):
                raise
            if isinstance(error, KubeError) and error.transient:
                raise
            return replace(found, baseline=baseline, baseline_render=str(error))
        return replace(found, baseline=baseline, baseline_render=again, unchanged_plugins=unchanged)

    async def _is_unchanged(self, baseline: Baseline, render: Render, index: int) -> bool:
        """Whether this source of the baseline is a plugin that gets the same folder and parameters now."""
        if render.sources[index].source_type != "Plugin":
            return False
        before, sources, now = baseline.sources.items[index], self.synced.sources, self.synced.render
        request = self.reader.request_for(sources)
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
        return await self.renders.render(self.reader.request_for(sources), revisions, fresh=True, store=False)


def _urls(sources: Sources) -> set[str]:
    return {source.get("repoURL", "") for source in sources.items}


@dataclass(frozen=True)
class Collector:
    """The findings that come from the cluster and from the other apps."""

    reader: DirectReader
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
        reader, keys = self.reader, [request.live.key for request in requests]
        refusals = await self._refusals(creations, keys)
        names = {key.name.partition(".")[2] if key.group_kind == CRD else key.name for key in keys}
        since = _last_deployed(reader.app, verification.baseline if verification else None)
        others = await self.other_apps.beside(reader, desired, names, since)
        target = await newest()
        finder = CascadeFinder(
            reader, self.locate, {listed_key(entry).group_kind for entry in reader.app.listed_resources}
        )
        cascades = {request.live.uid: await finder.of(request) for request in requests if request.needs_findings}
        apps = await self.other_apps.overview() if reader.context.itself else {}
        return Findings(verification, target, others, apps, cascades, refusals)

    async def _refusals(
        self, creations: Sequence[tuple[Manifest, Options]], going: Sequence[ObjectKey]
    ) -> Mapping[ObjectKey, Refusal]:
        found: dict[ObjectKey, Refusal] = {}
        kinds = {key.group_kind for key in going}

        async def try_out(creation: tuple[Manifest, Options]) -> None:
            manifest, options = creation
            # One refusal is enough to put off every prune. What may replace an object needs its own answer.
            if manifest.key.group_kind in kinds or not found:
                if refusal := await self._refusal(manifest, options, going):
                    found[manifest.key] = refusal

        await for_each(creations, try_out)
        return found

    async def _refusal(self, manifest: Manifest, options: Options, going: Sequence[ObjectKey]) -> Refusal | None:
        key, resource = manifest.key, self.reader.discovery.resource(manifest.api_version, manifest.key.kind)
        if resource is None:
            return Refusal("its kind is not served", transient=False, in_the_way=frozenset())
        try:
            await create(self.reader.writer, resource, manifest.decode(), replace(apply_options(options), dry_run=True))
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                return None  # the name is checked last
            alike = [each for each in going if each.group_kind == key.group_kind]
            bodies = await self.reader.get_all(alike) if key.group_kind == _SERVICE else {}
            return Refusal(
                str(error),
                error.transient,
                {each for each in alike if _is_in_the_way(each, bodies.get(each), key, str(error))},
            )
        return None


def _last_deployed(app: Application, baseline: Baseline | None) -> tuple[Sources, Sequence[str]]:
    """The sources and revisions at which the app still had the objects. Empty if that is not known."""
    if baseline:
        return baseline.sources, baseline.revisions
    last_sync = None if app.operation_in_progress else app.operation_state.get("syncResult")
    deployed = (app.status.get("history") or [last_sync])[-1]
    return Sources.within(deployed), revisions_within(deployed)


def _is_in_the_way(old: ObjectKey, body: object, new: ObjectKey, refusal: str) -> bool:
    """The API server and admission webhooks have no code for these."""
    uses_quota = old.namespace == new.namespace and "exceeded quota" in refusal
    ports = (port.get("nodePort") for port in mappings(body, "spec", "ports"))
    allocated = {
        *map(str, filter(None, (*ports, dig(body, "spec", "healthCheckNodePort"), dig(body, "spec", "clusterIP"))))
    }
    has_address = "already allocated" in refusal and not allocated.isdisjoint(
        re.findall(r"\d[\d.]*\d|\w*:\w*:[\w:]*\w", refusal)
    )
    return uses_quota or has_address or (old != new and f"{old.namespace}/{old.name}" in refusal)


async def no_newest() -> Newest:
    """For a deletion that does not depend on the app's target."""
    return Newest((), "", unavailable=False)
