"""Finds out which kinds a cluster serves.

A group that fails to answer keeps its last known kinds and is marked as failed, and a server that is still starting is
not believed. Otherwise an outage would look as if those kinds had been removed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from reconciler.kube.client import JSON, KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource, api_root, join_api_version
from reconciler.model.objects import GroupKind, split_api_version
from reconciler.model.render import Capabilities

T = TypeVar("T")

_AGGREGATED = ",".join(
    [*(f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")), JSON]
)
_GROUP_TIMEOUT = 10


@dataclass(frozen=True)
class GroupVersion:
    group: str
    version: str
    resources: tuple[ApiResource, ...] = ()
    failed: bool = False  # then `resources` are the last that were known

    @property
    def api_version(self) -> str:
        return join_api_version(self.group, self.version)


class _Listing(NamedTuple):
    etag: str
    versions: tuple[GroupVersion, ...]  # within a group, the best comes first


@dataclass(frozen=True)
class Discovery:
    """A kind that is not found is absent only if its group is not in `failed_groups`. Otherwise it is unknown."""

    kube_version: str
    versions: tuple[GroupVersion, ...]
    # What /api and /apis last said: a cache for the next `discover`, and no part of the value.
    _listings: dict[str, _Listing] = field(default_factory=dict, compare=False, repr=False)

    def preferred(self, group_kind: GroupKind) -> ApiResource | None:
        return self._preferred.get(group_kind)

    def resource(self, api_version: str, kind: str) -> ApiResource | None:
        return self._exact.get((api_version, kind))

    def lacks(self, api_version: str, kind: str) -> bool:
        """True only if the cluster is known not to serve it."""
        return self.resource(api_version, kind) is None and split_api_version(api_version)[0] not in self.failed_groups

    def is_namespaced(self, kind: GroupKind) -> bool | None:
        resource = self.preferred(kind)
        return resource.namespaced if resource else None

    def resources(self) -> Sequence[ApiResource]:
        """The preferred version of each kind."""
        return tuple(self._preferred.values())

    @cached_property
    def failed_groups(self) -> frozenset[str]:
        return frozenset(version.group for version in self.versions if version.failed)

    @cached_property
    def capabilities(self) -> Capabilities:
        """As in Argo CD, only kinds that can be watched count, so that charts render the same."""
        watchable = [each for each in self._exact.values() if "list" in each.verbs and "watch" in each.verbs]
        names = {name for each in watchable for name in (each.api_version, f"{each.api_version}/{each.kind}")}
        names.update(version.api_version for version in self.versions if version.failed and not version.resources)
        return Capabilities(self.kube_version, tuple(sorted(names)))

    @cached_property
    def _exact(self) -> Mapping[tuple[str, str], ApiResource]:
        found: dict[tuple[str, str], ApiResource] = {}
        for version in self.versions:
            # Two resources can share a kind. The one that can be watched is the one that stores it.
            for resource in sorted(version.resources, key=lambda resource: "watch" not in resource.verbs):
                found.setdefault((resource.api_version, resource.kind), resource)
        return found

    @cached_property
    def _preferred(self) -> Mapping[GroupKind, ApiResource]:
        found: dict[GroupKind, ApiResource] = {}
        for resource in self._exact.values():
            found.setdefault(resource.group_kind, resource)
        return found


async def discover(client: KubeClient, previous: Discovery | None = None) -> Discovery:
    """Returns `previous` itself if nothing has changed."""
    cached = previous._listings if previous else {}
    kube_version = _kube_version(await client.request("GET", "/version"))
    # In this order: with /version answered, the server has begun to let us in, so a 403 does not mean "too early".
    await _refuse_while_starting(client)
    listings = {root: await _list(client, root, cached.get(root)) for root in ("/api", "/apis")}
    listed = [version for listing in listings.values() for version in listing.versions]
    found = Discovery(kube_version, _with_last_known(listed, previous), listings)
    if previous is None or found != previous:
        return found
    cached.update(listings)
    return previous


async def _refuse_while_starting(client: KubeClient) -> None:
    """For its first moments a server answers discovery without its CRDs, and without a sign that any are missing."""
    try:
        await client.request("GET", "/readyz", accept="*/*")
    except ApiError as error:
        if error.transient:
            raise
        if b"[-]poststarthook/" in error.body or b"[-]autoregister-completion" in error.body:
            raise ApiError(503, "ServiceUnavailable", "the API server is still starting") from None
        # Any other reason to be unready, or a gateway that hides the path, says nothing against discovery.


def _with_last_known(versions: Iterable[GroupVersion], previous: Discovery | None) -> tuple[GroupVersion, ...]:
    known = {version.api_version: version.resources for version in previous.versions} if previous else {}
    return tuple(
        replace(version, resources=known.get(version.api_version, version.resources)) if version.failed else version
        for version in versions
    )


class _Kind(msgspec.Struct):
    kind: str = ""


class _Resource(msgspec.Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: _Kind | None = None
    verbs: list[str] | None = None


class _Version(msgspec.Struct):
    version: str
    resources: list[_Resource] | None = None
    freshness: str = ""


class _Name(msgspec.Struct):
    name: str = ""


class _Group(msgspec.Struct, rename="camel"):
    """In either form: the aggregated one has `metadata`, the older one `name` and `preferredVersion`."""

    metadata: _Name = msgspec.field(default_factory=_Name)
    name: str = ""
    versions: list[_Version] | None = None
    preferred_version: _Version | None = None


class _Root(msgspec.Struct):
    kind: str
    items: list[_Group] | None = None  # APIGroupDiscoveryList
    groups: list[_Group] | None = None  # APIGroupList
    versions: list[str] | None = None  # APIVersions


class _OldResource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool = False
    verbs: list[str] | None = None


class _OldResources(msgspec.Struct):
    resources: list[_OldResource] | None


class _ServerVersion(msgspec.Struct, rename="camel"):
    git_version: str


def _decode(body: bytes, kind: type[T], path: str) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except ValueError as error:
        raise KubeError(f"the reply to GET {path} is not that of a Kubernetes API server: {error}") from None


def _kube_version(body: bytes) -> str:
    """Without a vendor's suffix, which a chart's version constraint would take for a prerelease."""
    numbers = re.search(r"\d+\.\d+\.\d+", _decode(body, _ServerVersion, "/version").git_version)
    return numbers[0] if numbers else ""


async def _list(client: KubeClient, path: str, cached: _Listing | None) -> _Listing:
    reply = await client.get_if_changed(path, cached.etag if cached else "", accept=_AGGREGATED)
    if cached and reply.status == HTTPStatus.NOT_MODIFIED:
        return cached
    root = _decode(reply.body, _Root, path)
    if root.kind == "APIGroupDiscoveryList":
        versions = [_aggregated(g.metadata.name, version) for g in root.items or () for version in g.versions or ()]
        listing = _Listing(reply.headers.get("ETag", ""), tuple(versions))
    else:
        listing = _Listing("", await _ask_each(client, _named_versions(root)))
    if not listing.versions:  # taken at its word, it would make every kind absent
        raise KubeError(f"the reply to GET {path} lists no API groups")
    return listing


def _aggregated(group: str, version: _Version) -> GroupVersion:
    resources = [
        ApiResource(group, version.version, r.response_kind.kind, r.resource, r.scope == "Namespaced", r.verbs or ())
        for r in version.resources or ()
        if r.response_kind and r.response_kind.kind  # without one, it only has subresources
    ]
    return GroupVersion(group, version.version, _in_order(resources), failed=version.freshness == "Stale")


def _named_versions(root: _Root) -> list[tuple[str, str]]:
    names = [("", version) for version in root.versions or ()]
    for group in root.groups or ():
        best_first = [group.preferred_version, *(group.versions or ())]
        names += [(group.name, version.version) for version in best_first if version]
    return list(dict.fromkeys(names))


async def _ask_each(client: KubeClient, names: Sequence[tuple[str, str]]) -> tuple[GroupVersion, ...]:
    found = {name: GroupVersion(*name, failed=True) for name in names}

    async def ask(group: str, version: str) -> None:
        path = api_root(group, version)
        with suppress(KubeError):
            listed = _decode(await client.request("GET", path, timeout=_GROUP_TIMEOUT), _OldResources, path)
            resources = [
                ApiResource(group, version, r.kind, r.name, r.namespaced, r.verbs or ())
                for r in listed.resources or ()
                if "/" not in r.name
            ]
            found[group, version] = GroupVersion(group, version, _in_order(resources))

    async with anyio.create_task_group() as tasks:
        for name in names:
            tasks.start_soon(ask, *name)
    return tuple(found.values())


def _in_order(resources: Iterable[ApiResource]) -> tuple[ApiResource, ...]:
    """Servers list custom resources in no fixed order, which must not look like a change."""
    return tuple(sorted(resources, key=lambda resource: resource.plural))
