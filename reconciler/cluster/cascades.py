"""Lists what would go with an object, by direct reads of metadata. `deletion` judges what is found.

Kubernetes keeps no index from an owner to its dependents. So the search goes the other way: it lists every kind where
dependents may be, and follows the owner references of those that matter upwards.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import NamedTuple, TypeAlias

from cache.informer import ListWatchError
from queues.tasks import for_each
from reconciler.cluster.context import UnknownClusterError
from reconciler.cluster.direct_reader import DirectReader
from reconciler.deletion.cascade import (
    BOOKKEEPING_KINDS,
    Cascade,
    Descendant,
    ListFailure,
    holds_data,
    is_automatic,
    is_cascading_app,
    is_made_by_stateful_set,
    survives_its_app,
)
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause
from reconciler.kube.errors import KubeError
from reconciler.kube.watch import list_metadata
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.application import Application, listed_key
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import (
    APPLICATION,
    CRD,
    NAMESPACE,
    POD,
    PV,
    PVC,
    SECRET,
    STATEFUL_SET,
    GroupKind,
    Obj,
    ObjectKey,
    annotations_of,
    group_kind,
    is_custom,
)
from reconciler.model.options import NO_OPTIONS, Options
from reconciler.model.tracking import TRACKING_ID

Locate = Callable[[Application], Awaitable[DirectReader]]  # raises LockstepError

# An owner of a built-in kind waits for lists of these alone, or one broken conversion webhook would stop all deletions.
_MUST_BE_SEEN = frozenset({PVC, PV, APPLICATION, NAMESPACE, CRD, SECRET, GroupKind("", "ConfigMap")})


class _Listed(NamedTuple):
    live: Live
    owners: Sequence[tuple[GroupKind, str]]  # with their UIDs
    automatic: bool
    of_stateful_set: bool

    @property
    def is_notable(self) -> bool:
        """Whether it matters even as a dependent."""
        live, options = self.live, self.live.annotations.options
        is_marked = live.annotations.helm_keep or bool(options.get("Prune") or options.get("Delete"))
        takes_more = is_cascading_app(live) or live.key.group_kind in (NAMESPACE, CRD)
        return is_marked or takes_more or holds_data(live.key) or bool(live.tracked_by)


_Dependents: TypeAlias = tuple[dict[str, list[_Listed]], dict[GroupKind, ListFailure]]


@dataclass
class _Search:
    enters_apps: bool
    found: dict[str, Descendant] = field(default_factory=dict)
    failures: dict[ListFailure, None] = field(default_factory=dict)


class CascadeFinder:
    """For one moment in one cluster: it lists each kind in each namespace once."""

    def __init__(self, reader: DirectReader, locate: Locate) -> None:
        self._reader = reader
        self._locate = locate
        self._lists: dict[tuple[GroupKind, str], dict[str, _Listed] | ListFailure] = {}
        self._dependents: dict[str, _Dependents] = {}
        self._elsewhere: dict[str, CascadeFinder] = {}  # by server. With itself among them, it would be a cycle

    async def of(self, request: Request) -> Cascade:
        # When a person deletes an app, each child app's own deletion decides about that child's objects.
        search = _Search(enters_apps=request.cause != Cause.APP_DELETION or self._reader.app.is_generated)
        await self._descend(request.live, None, search, orphans=request.propagation == "Orphan")
        search.found.pop(request.live.uid, None)
        return Cascade(list(search.found.values()), list(search.failures))

    async def _descend(self, live: Live, options: Options | None, search: _Search, *, orphans: bool = False) -> None:
        kind = live.key.group_kind
        if kind == NAMESPACE:
            await self._add_contents(live.key.name, options, search)
        elif kind == CRD:
            await self._add_instances(live.key.name, options, search)
        elif is_cascading_app(live) and search.enters_apps:
            await self._add_objects_of_app(live.key, search)
        if not orphans:
            is_operated = is_custom(kind) and kind.group != APPLICATION.group  # an operator may make anything for it
            by_owner, failures = await self._dependents_in(live.key.namespace)
            may_own_claims = is_custom(kind) or kind == STATEFUL_SET
            for failed, failure in failures.items():
                if (
                    (failed == PVC and may_own_claims)
                    if failure.forbidden
                    else (is_operated or failed in _MUST_BE_SEEN)
                ):
                    search.failures[failure] = None
            for each in by_owner.get(live.uid, ()):
                await self._add(Descendant(each.live, True, options), search)

    async def _add(self, descendant: Descendant, search: _Search, *, descend: bool = True) -> None:
        live, options = descendant.live, descendant.child_options
        survives = options is not None and not descendant.has_owner and survives_its_app(live, options)
        if not (live.terminating or survives or live.uid in search.found):
            search.found[live.uid] = descendant
            if descend:
                await self._descend(live, options, search)

    async def _add_contents(self, namespace: str, options: Options | None, search: _Search) -> None:
        discovery = self._reader.discovery
        for group in sorted(discovery.failed_groups):
            if not group.endswith("metrics.k8s.io"):
                search.failures[ListFailure(f"the API group {group} does not answer", forbidden=False)] = None
        for each in await self._list_all([(kind, namespace) for kind in self._kinds(namespaced=True)], search):
            has_owner = each.of_stateful_set or any(
                self._reader.discovery.is_namespaced(kind) is not False for kind, _ in each.owners
            )
            if each.is_notable or not (has_owner or each.automatic):
                await self._add(Descendant(each.live, has_owner, options), search, descend=is_cascading_app(each.live))

    def _kinds(self, *, namespaced: bool) -> set[GroupKind]:
        served = self._reader.discovery.resources()
        return {each.group_kind for each in served if each.namespaced == namespaced} - BOOKKEEPING_KINDS

    async def _add_instances(self, crd: str, options: Options | None, search: _Search) -> None:
        plural, _, group = crd.partition(".")
        served = {
            each.group_kind
            for each in self._reader.discovery.resources()
            if (each.plural, each.group) == (plural, group)
        }
        if not served:
            search.failures[ListFailure(f"the cluster serves no version of {crd}", forbidden=True)] = None
        for each in await self._list_all([(kind, "") for kind in served], search):
            await self._add(Descendant(each.live, False, options), search)

    async def _add_objects_of_app(self, key: ObjectKey, search: _Search) -> None:
        resource = self._reader.discovery.preferred(APPLICATION)
        assert resource
        try:
            child = Application(await self._reader.client.json("GET", resource.path(key.namespace, key.name)))
        except KubeError as error:
            search.failures[ListFailure(f"{key}: {error}", forbidden=False)] = None
            return
        keys = [listed_key(entry) for entry in child.listed_resources]
        try:
            reader = await self._locate(child) if self._reader.context.itself else None
        except UnknownClusterError:
            return  # its deletion leaves its objects
        except LockstepError:
            reader = None
        if reader is None:  # another controller's, or out of reach: its status is all that there is to go by
            for each in keys:
                guess = Live(each, "", f"{key.name}:{each}", 0, tracked_by=key.name)
                await self._add(Descendant(guess, False, NO_OPTIONS), search, descend=False)
            return
        context, finder = reader.context, self
        if context.cluster.server != self._reader.context.cluster.server:
            finder = self._elsewhere.setdefault(context.cluster.server, CascadeFinder(reader, self._locate))
        for found in await finder._list_all({(each.group_kind, each.namespace) for each in keys}, search):
            if found.live.belongs_to(context.placement.instance):
                await finder._add(Descendant(found.live, False, context.options), search)

    async def _dependents_in(self, namespace: str) -> _Dependents:
        """The notable objects under each owner's UID, at any depth, and the kinds that could not be listed."""
        if namespace not in self._dependents:
            by_owner, failures = self._dependents[namespace] = {}, {}
            scopes = await self._list_scopes_of_dependents(namespace)
            for scope in scopes:
                if isinstance(listed := self._lists[scope], ListFailure):
                    failures[scope[0]] = listed
                    continue
                for each in listed.values():
                    for uid in await self._ancestors(each, failures) if each.owners and each.is_notable else ():
                        by_owner.setdefault(uid, []).append(each)
        return self._dependents[namespace]

    async def _list_scopes_of_dependents(self, namespace: str) -> list[tuple[GroupKind, str]]:
        """A cluster-scoped owner may have some anywhere. What is not listed everywhere is in the app's namespace."""
        namespaced, home = self._kinds(namespaced=True), self._reader.context.placement.namespace
        kinds = namespaced if namespace else (namespaced - {POD}) | self._kinds(namespaced=False)
        scopes = sorted((kind, namespace) for kind in kinds)
        await for_each(scopes, lambda scope: self._list(*scope), at_once=8)
        seen = {kind for kind, place in scopes if not isinstance(self._lists[kind, place], ListFailure)}
        at_home = sorted((kind, home) for kind in namespaced - seen if home and not namespace)
        await for_each(at_home, lambda scope: self._list(*scope), at_once=8)
        return scopes + at_home

    async def _ancestors(self, dependent: _Listed, failures: dict[GroupKind, ListFailure]) -> set[str]:
        uids, unvisited = set(), [dependent]
        while unvisited:
            current = unvisited.pop()
            for kind, uid in current.owners:
                if uid in uids:
                    continue
                uids.add(uid)
                listed = await self._list(
                    kind, current.live.key.namespace if self._reader.discovery.is_namespaced(kind) else ""
                )
                if isinstance(listed, ListFailure):
                    failures[kind] = listed
                elif uid in listed:
                    unvisited.append(listed[uid])
        return uids

    async def _list_all(self, scopes: Iterable[tuple[GroupKind, str]], search: _Search) -> list[_Listed]:
        scopes = sorted(scopes)
        await for_each(scopes, lambda scope: self._list(*scope), at_once=8)
        lists = [self._lists[scope] for scope in scopes]
        search.failures |= dict.fromkeys(each for each in lists if isinstance(each, ListFailure))
        return [item for each in lists if not isinstance(each, ListFailure) for item in each.values()]

    async def _list(self, kind: GroupKind, namespace: str) -> dict[str, _Listed] | ListFailure:
        """By UID."""
        if (kind, namespace) not in self._lists:
            try:
                self._lists[kind, namespace] = await self._read(kind, namespace)
            except ListWatchError as error:
                self._lists[kind, namespace] = ListFailure(f"{kind}: {error}", error.status == HTTPStatus.FORBIDDEN)
        return self._lists[kind, namespace]

    async def _read(self, kind: GroupKind, namespace: str) -> dict[str, _Listed]:
        context, resource = self._reader.context, self._reader.discovery.preferred(kind)
        if resource is None or not {"list", "delete"} <= set(resource.verbs):  # such as metrics, which are not stored
            return {}

        def decode(obj: Obj) -> tuple[str, _Listed]:
            metadata = obj["metadata"]
            key = ObjectKey(*kind, metadata.get("namespace", ""), metadata["name"])
            live = Live.of(key, resource.api_version, obj, context.settings.tracking)
            if live.dependent and not live.tracked_by and TRACKING_ID in annotations_of(obj):
                live = replace(live, annotations=SyncAnnotations())  # its controller copied the owner's annotations
            references = metadata.get("ownerReferences") or ()
            owners = [(group_kind(each["apiVersion"], each["kind"]), each["uid"]) for each in references]
            return live.uid, _Listed(live, owners, is_automatic(key, obj), is_made_by_stateful_set(key, obj))

        permitted = context.cluster.scope.namespaces if resource.namespaced and not namespace else ()
        found: dict[str, _Listed] = {}
        for place in sorted(permitted) or [namespace]:
            found.update([decode(obj) async for obj in list_metadata(self._reader.client, resource, place)])
        return found
