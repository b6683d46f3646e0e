"""Direct reads of an app's destination, for one question. What the app's project forbids is never returned."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import anyio.to_thread
import msgspec

from cache.informer import FeedError
from cache.store import Unknown
from queues.fanout import for_each
from reconciler.compare.desired import Desired, prepare
from reconciler.control.context import AppContext
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.interests import Scope
from reconciler.control.live.records import Cached, Decoder
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import KubeFeed
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError
from reconciler.model.objects import GroupKind, Obj, ObjectKey
from reconciler.model.render import Render, RenderRequest

_MOST_SINGLE_READS = 20  # beyond this many objects of a kind in a namespace, one list is cheaper
_AT_ONCE = 8
_PREPARE_IN_THREAD_FROM = 200_000  # bytes of manifests


@dataclass(frozen=True)
class Site:
    context: AppContext
    client: KubeClient
    discovery: Discovery
    blind: dict[Scope, str] = field(default_factory=dict)  # what could not be read, and why

    @classmethod
    def on(cls, context: AppContext, cluster: Cluster) -> "Site":
        if isinstance(cluster.discovery, Unknown):
            raise LockstepError(cluster.discovery.reason)
        return cls(context, cluster.client, cluster.discovery)

    @property
    def writer(self) -> KubeClient:
        """As whom a sync writes."""
        return self.client.impersonating(self.context.acts_as) if self.context.acts_as else self.client

    def request_for(self, sources: Sources) -> RenderRequest:
        return self.context.request_for(sources, self.discovery.capabilities)

    async def prepare(self, render: Render) -> Desired:
        return await prepare_for(render, self.context, self.is_namespaced)

    @property
    def notes(self) -> list[str]:
        return [f"Cannot read {_describe(scope)}: {why}" for scope, why in sorted(self.blind.items(), key=str)]

    def is_namespaced(self, kind: GroupKind) -> bool | None:
        resource = self.discovery.preferred(kind)
        return resource.namespaced if resource else None

    async def read(self, keys: Iterable[ObjectKey]) -> dict[ObjectKey, Obj | Unknown | None]:
        """Leaves out hidden keys."""
        visible = {key for key in keys if not self.context.hides(key)}
        sizes = Counter(map(Scope.of, visible))
        crowded = {scope for scope, size in sizes.items() if size > _MOST_SINGLE_READS}
        found: dict[ObjectKey, Obj | Unknown | None] = {}

        async def read_one(key: ObjectKey) -> None:
            found[key] = await self._get(key)

        async def read_many(scope: Scope) -> None:
            listed = await self.select(scope, only=visible)
            absent = Unknown(self.blind[scope], lasting=True) if scope in self.blind else None
            found.update((key, listed.get(key, absent)) for key in visible if Scope.of(key) == scope)

        await for_each([key for key in visible if Scope.of(key) not in crowded], read_one, at_once=_AT_ONCE)
        await for_each(list(crowded), read_many, at_once=_AT_ONCE)
        return found

    async def select(
        self, scope: Scope, labels: str = "", *, only: Collection[ObjectKey] | None = None
    ) -> dict[ObjectKey, Obj]:
        """A failure gives nothing, and is noted in `blind`."""
        resource = self._resource(scope)
        if resource is None:
            return {}
        decode = Decoder(resource, self.context.placement.tracking, lambda key: only is None or key in only)
        found = {}
        try:
            feed: KubeFeed[ObjectKey, Cached] = KubeFeed(self.client, resource, decode)
            async for page in feed.narrowed(scope.namespace, labelSelector=labels).pages():
                for key, record in page.items:
                    if decode.is_wanted(key) and not self.context.hides(key) and (obj := record.body(resource)):
                        found[key] = obj
        except (FeedError, msgspec.MsgspecError) as error:
            self.blind[scope] = str(error)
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
            self.blind[scope] = str(error)
        return Unknown(self.blind[scope], lasting=True) if scope in self.blind else None

    def _resource(self, scope: Scope) -> ApiResource | None:
        resource = self.discovery.preferred(scope.kind)
        if refusal := self.context.cluster.reach.refusal(scope.namespace):
            self.blind[scope] = refusal
        elif resource is None and scope.kind.group in self.discovery.failed_groups:
            self.blind[scope] = f"the API group {scope.kind.group} does not answer"
        # A status can list anything, and a key of the wrong scope would get around the project's rules.
        elif resource and resource.namespaced == bool(scope.namespace):
            return resource
        return None


def _describe(scope: Scope) -> str:
    return f"{scope.kind} in {scope.namespace}" if scope.namespace else str(scope.kind)


async def prepare_for(
    render: Render, context: AppContext, is_namespaced: Callable[[GroupKind], bool | None]
) -> Desired:
    is_excluded = partial(context.settings.kinds.excludes, server=context.cluster.server)
    work = partial(prepare, render, context.placement, is_namespaced, is_excluded)
    size = sum(len(manifest) for source in render.sources for manifest in source.manifests)
    return await anyio.to_thread.run_sync(work) if size >= _PREPARE_IN_THREAD_FROM else work()
