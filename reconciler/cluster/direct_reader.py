"""Reads an app's objects straight from the API server, for one question. What its project forbids is never returned."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from http import HTTPStatus

import anyio.to_thread
import msgspec

from cache.informer import ListWatchError
from cache.store import Unknown
from queues.tasks import for_each
from reconciler.cluster.context import AppContext
from reconciler.cluster.differ import Diff, DiffConfig, Differ, InSync, is_proven, not_compared
from reconciler.cluster.live_cache import Cached, Decoder
from reconciler.cluster.observe import Lookup, Reading, Rendered
from reconciler.diff.desired import Manifest
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.kube.validation import Validator
from reconciler.kube.watch import MOST_SINGLE_READS, ListWatch
from reconciler.model.application import Application, Sources
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey, Scope
from reconciler.model.render import Render, RenderRequest

_AT_ONCE = 8


@dataclass(frozen=True)
class DirectReader:
    app: Application
    context: AppContext
    client: KubeClient
    discovery: Discovery
    unreadable: dict[Scope, str] = field(default_factory=dict)  # with the reason
    bodies: dict[ObjectKey, Obj] = field(default_factory=dict)  # of what `read` found
    diffs: dict[ObjectKey, Diff | LockstepError] = field(default_factory=dict)  # of what `diff` could not prove equal

    @property
    def writer(self) -> KubeClient:
        return self.context.writer(self.client)

    @cached_property
    def differ(self) -> Differ:
        return Differ(DiffConfig.of(self.app, self.context), self.writer, self.discovery, Validator(self.client))

    @property
    def notes(self) -> list[str]:
        return [f"Cannot read {_describe(scope)}: {why}" for scope, why in sorted(self.unreadable.items(), key=str)]

    def request_for(self, sources: Sources) -> RenderRequest:
        return self.context.request_for(sources, self.discovery.capabilities)

    async def prepare(self, sources: Sources, render: Render) -> Rendered:
        return await Rendered.of(sources, render, self.context, self.discovery)

    def lacks(self, api_version: str, kind: str) -> bool:
        return self.discovery.lacks(api_version, kind)

    async def read(self, lookup: Lookup, now: float) -> Reading:
        """With no health, and with no more of the app's objects than its status lists."""
        seen, tracking = Reading(), self.context.settings.tracking
        for key, obj in (await self.get_all({*lookup.keys, *lookup.listed})).items():
            if isinstance(obj, dict):
                self.bodies[key] = obj
            seen.objects[key] = Live.of(key, obj["apiVersion"], obj, tracking) if isinstance(obj, dict) else obj
        return seen

    async def diff(self, pairs: Iterable[tuple[Manifest, Live]]) -> dict[ObjectKey, InSync | Unknown]:
        found: dict[ObjectKey, InSync | Unknown] = {}

        async def compare(manifest: Manifest) -> None:
            key, live = manifest.key, self.bodies[manifest.key]
            if await anyio.to_thread.run_sync(is_proven, manifest, live):
                found[key] = InSync(True, True)
            elif isinstance(diff := await self.diff_one(manifest), Diff):
                found[key] = diff.in_sync
            else:
                found[key] = replace(not_compared(diff), lasting=True)

        await for_each((manifest for manifest, _ in pairs), compare, at_once=_AT_ONCE)
        return found

    def limit_wait(self, diffs: dict[ObjectKey, InSync | Unknown], now: float) -> None:
        """None of its answers is pending."""

    async def diff_one(self, manifest: Manifest) -> Diff | LockstepError:
        if manifest.key not in self.diffs:
            try:
                self.diffs[manifest.key] = await self.differ.diff(manifest, self.bodies.get(manifest.key))
            except LockstepError as error:
                self.diffs[manifest.key] = error
        return self.diffs[manifest.key]

    async def get_all(self, keys: Iterable[ObjectKey]) -> dict[ObjectKey, Obj | Unknown | None]:
        """Leaves out hidden keys."""
        visible = {key for key in keys if not self.context.hides(key)}
        sizes = Counter(map(Scope.of, visible))
        crowded = {scope for scope, size in sizes.items() if size > MOST_SINGLE_READS}
        found: dict[ObjectKey, Obj | Unknown | None] = {}

        async def read_one(key: ObjectKey) -> None:
            found[key] = await self._get(key)

        async def read_many(scope: Scope) -> None:
            listed = await self.select(scope, only=visible)
            absent = Unknown(self.unreadable[scope], lasting=True) if scope in self.unreadable else None
            found.update((key, listed.get(key, absent)) for key in visible if Scope.of(key) == scope)

        await for_each([key for key in visible if Scope.of(key) not in crowded], read_one, at_once=_AT_ONCE)
        await for_each(list(crowded), read_many, at_once=_AT_ONCE)
        return found

    async def select(
        self, scope: Scope, labels: str = "", *, only: Collection[ObjectKey] | None = None
    ) -> dict[ObjectKey, Obj]:
        """A failure gives nothing, and is noted in `unreadable`."""
        resource = self._resource(scope)
        if resource is None:
            return {}
        decode = Decoder(resource, self.context.placement.tracking, lambda key: only is None or key in only)
        found = {}
        try:
            feed: ListWatch[ObjectKey, Cached] = ListWatch(self.client, resource, decode)
            async for page in feed.narrowed(scope.namespace, labelSelector=labels).pages():
                for key, record in page.items:
                    if decode.is_wanted(key) and not self.context.hides(key) and (obj := record.body(resource)):
                        found[key] = obj
        except (ListWatchError, msgspec.MsgspecError) as error:
            self.unreadable[scope] = str(error)
            return {}
        return found

    async def _get(self, key: ObjectKey) -> Obj | Unknown | None:
        scope = Scope.of(key)
        try:
            if resource := self._resource(scope):
                return await self.client.json("GET", resource.path(key.namespace, key.name))
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND:
                return None
            self.unreadable[scope] = str(error)
        return Unknown(self.unreadable[scope], lasting=True) if scope in self.unreadable else None

    def _resource(self, scope: Scope) -> ApiResource | None:
        resource = self.discovery.preferred(scope.kind)
        if refusal := self.context.cluster.scope.refusal(scope.namespace):
            self.unreadable[scope] = refusal
        elif resource is None and scope.kind.group in self.discovery.failed_groups:
            self.unreadable[scope] = f"the API group {scope.kind.group} does not answer"
        # A status can list anything, and a key of the wrong scope would get around the project's rules.
        elif resource and resource.namespaced == bool(scope.namespace):
            return resource
        return None


def _describe(scope: Scope) -> str:
    return f"{scope.kind} in {scope.namespace}" if scope.namespace else str(scope.kind)
