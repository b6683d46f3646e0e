"""What the other apps of a cluster render, so that no app deletes an object that another wants.

An app's status lists what it renders. But an object can move between two apps, and the first to notice may be the one
that loses it. So the sources of every app that could have gained it are resolved, and an app whose status is
behind them is rendered. Apps of the same repository or namespace are waited for, as are those with no status yet, and
those that a parent is about to create. Any other counts if its repository answers in time. A partial render would hide
the object just as well, so an app whose folder has changed, or that uses a plugin, is rendered past every cache.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import anyio

from cache.store import Unknown
from queues.rounds import Rounds
from queues.tasks import for_each
from reconciler.cluster.applications import Applications, AppRecord
from reconciler.cluster.context import AppContext, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.controllers.application.app_summary import Summary, may_deploy_anywhere, namespace_in, namespaces_of
from reconciler.controllers.application.other_renders import Round, Search, SearchCache
from reconciler.deletion.cascade import holds_data
from reconciler.deletion.evidence import AppInfo, OtherApp
from reconciler.diff.desired import Desired
from reconciler.model.application import IN_CLUSTER_SERVER, AppKey, Application, listed_key
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APP_PROJECT, APPLICATION, CRD, NAMESPACE, ObjectKey
from reconciler.model.sharing import shared
from reconciler.settings import ClusterSpec
from reconciler.sources.renderer import Renderer

_MOST_NAMES = 20  # beyond this many, reading every app is cheaper than searching each for the names
_YIELD_EVERY = 200


class _Indexed(NamedTuple):
    version: int
    summary: Summary
    namespaces: frozenset[str]  # that it deploys to; "" for the cluster's scope
    is_anywhere: bool  # nothing says where that is
    size: int

    @classmethod
    def of(cls, record: AppRecord) -> "_Indexed":
        app = record.open()
        size = sum(not entry.get("hook") for entry in app.listed_resources)
        return cls(record.version, shared(Summary.of(app)), shared(namespaces_of(app)), may_deploy_anywhere(app), size)


class _Deletion(NamedTuple):
    """The objects that are about to be deleted, in the terms by which other apps are picked."""

    keys: Collection[ObjectKey]
    cluster: ClusterSpec
    repositories: Collection[str]
    namespaces: Set[str]
    namespaces_with_data: Set[str]
    quoted_names: Set[bytes]

    @classmethod
    def of(cls, keys: Collection[ObjectKey], context: AppContext, repositories: Collection[str]) -> "_Deletion":
        namespaces = {key.namespace for key in keys} | {key.name for key in keys if key.group_kind == NAMESPACE}
        if "" in namespaces:  # a cluster-scoped object has the neighbours of its app
            namespaces.add(context.placement.namespace)
        return cls(
            keys,
            context.cluster,
            repositories,
            namespaces,
            {key.namespace for key in keys if holds_data(key)},
            {f'"{key.name.partition(".")[2] if key.group_kind == CRD else key.name}"'.encode() for key in keys},
        )

    def is_here(self, record: AppRecord) -> bool:
        return self.cluster.is_at(record.destination)

    def is_related(self, record: AppRecord, indexed: _Indexed) -> bool:
        summary = indexed.summary
        is_neighbour = self.is_here(record) and (indexed.is_anywhere or bool(self.namespaces & indexed.namespaces))
        return is_neighbour or not summary.compared or any(name in self.repositories for name, _ in summary.targets)

    def may_be_listed_by(self, record: AppRecord) -> bool:
        names = self.quoted_names
        return self.is_here(record) and (len(names) > _MOST_NAMES or any(map(record.body.__contains__, names)))


class OtherApps:
    """Without a renderer, it goes by statuses alone."""

    def __init__(self, applications: Applications, control_namespace: str, renderer: Renderer | None) -> None:
        self.applications = applications
        self.namespace = control_namespace
        self._cache = SearchCache()
        self._renderer = renderer
        self._index: dict[AppKey, _Indexed] = {}
        self._rounds = Rounds(Round)

    def exists(self, instance: str) -> bool | Unknown:
        namespace, _, name = instance.rpartition("_")
        key = AppKey(namespace or self.namespace, name)
        return self.applications.doubt or self.applications.last_seen(key) is not None

    async def overview(self) -> Mapping[ObjectKey, AppInfo]:
        return {
            ObjectKey(*APPLICATION, *key): AppInfo(
                ObjectKey(*APP_PROJECT, self.namespace, indexed.summary.project), indexed.size, record.terminating
            )
            for key, record, indexed in await self._indexed()
        }

    async def wanting(
        self,
        keys: Collection[ObjectKey],
        reader: DirectReader,
        desired: Desired | None,
        since: Mapping[str, str],
        held: Mapping[str, Set[ObjectKey]],
        *,
        is_app_deletion: bool,
    ) -> Sequence[OtherApp] | Unknown:
        """At least the apps that want one of these objects of the reader's app, or something in it.

        `desired` is that app's render, which may have children. `since` gives, for each of its repositories, the
        revision at which it still had the objects, or "". `held` has the objects that wait for each broken app.

        An outage that keeps one of the apps from rendering makes the answer Unknown. For an app's deletion it is
        reported for that app instead, since no person could end a wait for a repository that is gone.
        """
        # Searches at different commits of one repository would each render its apps, and fall ever further behind.
        async with self._rounds.join(frozenset(since)) as ours:
            if doubt := self.applications.doubt:
                return Unknown(f"the other apps cannot be seen: {doubt.reason}")
            deletion = _Deletion.of(keys, reader.context, since)
            if self._renderer is None:
                return [other for _, other in sorted((await self._find(deletion, reader, None)).items())]
            search = Search(
                self.applications,
                self.namespace,
                self._renderer,
                self._cache,
                ours,
                reader,
                held,
                since,
                is_app_deletion,
            )
            await self._find(deletion, reader, search)
            await search.render_coming_children(desired)
            return search.result()

    async def _find(
        self, deletion: _Deletion, reader: DirectReader, search: Search | None
    ) -> Mapping[AppKey, OtherApp]:
        found, held = (search.found, search.held) if search else ({}, {})

        def is_waited_for(key: AppKey) -> bool:
            return bool(held) and key.instance(self.namespace) in held

        async def look_at(item: tuple[AppKey, AppRecord, _Indexed]) -> None:
            key, record, indexed = item
            is_candidate = is_waited_for(key) or deletion.is_related(record, indexed) or key in unrelated_candidates
            # An empty render is never trusted, and where data is at stake no earlier one is.
            afresh = not indexed.size or not deletion.namespaces_with_data.isdisjoint(indexed.namespaces)
            if search and is_candidate and not record.terminating:
                if await search.supersedes(key, record, indexed.summary, afresh=afresh):
                    return
            if deletion.may_be_listed_by(record):
                listed = self._from_status(record.open(), reader)
                found[key] = listed._replace(wants=listed.wants | found[key].wants) if key in found else listed

        # A parent in the controller's cluster may be about to create an app in this one.
        places = (deletion.cluster.server, deletion.cluster.name, IN_CLUSTER_SERVER, "in-cluster")
        apps = [
            (key, record, indexed)
            for key, record, indexed in await self._indexed()
            if key != reader.app.key and (record.destination.rstrip("/") in places or is_waited_for(key))
        ]
        unrelated = [
            (key, record, indexed.summary)
            for key, record, indexed in apps
            if deletion.is_here(record) and not deletion.is_related(record, indexed)
        ]
        unrelated_candidates = await search.worth_rendering(unrelated, deletion.keys) if search else set()
        await for_each(apps, look_at, at_once=8)
        return found

    async def _indexed(self) -> list[tuple[AppKey, AppRecord, _Indexed]]:
        records, index = list(self.applications.records()), self._index
        for count, (key, record) in enumerate(records, 1):
            if key not in index or index[key].version != record.version:
                index[key] = _Indexed.of(record)
                if count % _YIELD_EVERY == 0:
                    await anyio.lowlevel.checkpoint()
        self._index = {key: index[key] for key, _ in records}
        self._cache.keep_only(self._index)
        return [(key, record, index[key]) for key, record in records]

    def _from_status(self, app: Application, reader: DirectReader) -> OtherApp:
        entries = (each for each in app.listed_resources if not each.get("requiresPruning") and not each.get("hook"))
        wants, context = set(map(listed_key, entries)), reader.context
        with suppress(LockstepError):  # once its spec is mended, it may well want them all again
            refuse = resolve_context(app, context.settings, self.namespace).refuse
            wants = {key for key in wants if not refuse(key)}
        instance = app.key.instance(self.namespace)
        placement = replace(context.placement, namespace=namespace_in(app.raw.get("spec")), instance=instance)
        return OtherApp(placement, wants, leaving=app.deleted_at is not None)
