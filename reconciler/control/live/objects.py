"""The live cache of one cluster. It watches only the kinds that some app needs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import msgspec
from anyio.abc import TaskGroup

from cache.informer import FeedError
from cache.store import Unknown
from queues.fanout import for_each
from reconciler.control.live.interests import Interests, Multimap, Owned, Scope, Selected, Topic
from reconciler.control.live.kinds import KindWatch, LiveStore
from reconciler.control.live.records import Cached, Decoder
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import KubeError
from reconciler.kube.watch import KubeFeed
from reconciler.model.application import AppKey
from reconciler.model.objects import GroupKind, Obj, ObjectKey
from reconciler.model.pods import PodFacts, RevisionFacts
from reconciler.model.tracking import Tracking

_MOST_SINGLE_READS = 20  # beyond this many objects of a kind in a namespace, one list is cheaper


@dataclass(frozen=True)
class Reach:
    """What a cluster Secret limits the controller to."""

    namespaces: frozenset[str] = frozenset()  # empty: all
    cluster_resources: bool = True

    def refusal(self, namespace: str) -> str:
        if not self.namespaces or namespace in self.namespaces or (not namespace and self.cluster_resources):
            return ""
        place = f"namespace {namespace}" if namespace else "cluster-scoped objects"
        return f"the cluster's Secret does not let Lockstep manage {place}"


class LiveCache:
    def __init__(
        self, client: KubeClient, tracking: Tracking, reach: Reach, tasks: TaskGroup, wake: Callable[[AppKey], None]
    ) -> None:
        self.interests = Interests()
        self.discovery: Discovery | Unknown = Unknown("the cluster has not answered yet")
        self.events: Counter[GroupKind] = Counter()
        self.barrier_waits = 0  # observations that found a receipt unmet
        self._client = client
        self._tracking = tracking
        self._reach = reach
        self._tasks = tasks
        self._wake = wake
        self._kinds: dict[GroupKind, KindWatch] = {}
        self._owned: Multimap[str, ObjectKey] = Multimap()
        self._labelled: Multimap[tuple[Scope, tuple[str, str] | None], ObjectKey] = Multimap()

    def stores(self) -> Iterator[tuple[GroupKind, LiveStore]]:
        return ((kind, store) for kind, watch in self._kinds.items() for store in watch.stores())

    def follow(self, discovery: Discovery | Unknown) -> None:
        if discovery == self.discovery:
            return
        self.discovery = discovery
        for kind, watch in list(self._kinds.items()):
            if isinstance(discovery, Unknown) or discovery.preferred(kind) != watch.feed.resource:
                self._kinds.pop(kind).stop()
        self._wake_all(self.interests.everyone())

    def stop_unneeded_watches(self) -> None:
        for kind, watch in list(self._kinds.items()):
            if kind not in self.interests:
                self._kinds.pop(kind).stop()
            else:
                watch.stop_unless(partial(self._is_needed, kind))

    def _is_needed(self, kind: GroupKind, namespace: str) -> bool:
        return Scope(kind, namespace) in self.interests

    def store_for(self, scope: Scope) -> LiveStore | Unknown | None:
        """None if there can be no such objects. Starts the watch, so declare an interest in the scope first."""
        if (watch := self._kinds.get(scope.kind)) and not self._reach.namespaces:  # it has passed the checks below
            return watch.store_for(scope.namespace) if watch.feed.resource.namespaced == bool(scope.namespace) else None
        if isinstance(self.discovery, Unknown):
            return self.discovery
        resource = self.discovery.preferred(scope.kind)
        if resource is None:
            failed = scope.kind.group in self.discovery.failed_groups
            return Unknown(f"the API group {scope.kind.group} does not answer", lasting=True) if failed else None
        if resource.namespaced != bool(scope.namespace):
            return None
        if refusal := self._reach.refusal(scope.namespace):
            return Unknown(refusal, lasting=True)
        if not {"list", "watch"} <= set(resource.verbs):
            return Unknown(f"{scope.kind} cannot be listed and watched", lasting=True)
        if scope.kind not in self._kinds:
            feed = KubeFeed(self._client, resource, Decoder(resource, self._tracking, self.interests.__contains__))
            on_state = partial(self._on_state, scope.kind)
            by_namespace = bool(self._reach.namespaces)
            self._kinds[scope.kind] = KindWatch(feed, self._tasks, self._on_change, on_state, by_namespace=by_namespace)
        return self._kinds[scope.kind].store_for(scope.namespace)

    def owned_by(self, instance: str) -> Set[ObjectKey]:
        return self._owned[instance]

    def body_of(self, key: ObjectKey, record: Cached) -> Obj | None:
        watch = self._kinds.get(key.group_kind)
        return record.body(watch.feed.resource) if watch else None

    def select(self, kind: GroupKind, selected: Selected) -> list[PodFacts | RevisionFacts] | Unknown:
        store = self.store_for(Scope(kind, selected.namespace))
        if store is None or isinstance(store, Unknown):
            return store or []
        return store.doubt or [facts for _, facts in self._matching(store, kind, selected)]

    def _matching(
        self, store: LiveStore, kind: GroupKind, selected: Selected
    ) -> Iterator[tuple[ObjectKey, PodFacts | RevisionFacts]]:
        scope = Scope(kind, selected.namespace)
        anchors: Sequence[tuple[str, str] | None] = selected.selector.required or [None]
        for key in min((self._labelled[scope, anchor] for anchor in anchors), key=len):
            record = store.last_seen(key)
            if record and record.facts and selected.selector.matches(record.facts.labels):
                yield key, record.facts

    def take_reply(self, key: ObjectKey, reply: Obj) -> None:
        """The reply to a write is as good as its event, and comes sooner."""
        store, watch = self.store_for(Scope.of(key)), self._kinds.get(key.group_kind)
        if watch and store is not None and not isinstance(store, Unknown):
            if reply.get("apiVersion") == watch.feed.resource.api_version:
                store.put(*watch.feed.decode(msgspec.Raw(msgspec.json.encode(reply))))

    async def read(self, keys: Iterable[ObjectKey]) -> dict[ObjectKey, str]:
        """Reads these objects directly into the cache. Returns why, for those that could not be read."""
        failures: dict[ObjectKey, str] = {}

        async def read_some(some: list[ObjectKey]) -> None:
            try:
                await self._read(some)
            except (FeedError, KubeError) as error:
                failures.update(dict.fromkeys(some, str(error)))

        scopes = [list(members) for _, members in groupby(sorted(keys), key=Scope.of)]
        singles = [[key] for members in scopes if len(members) <= _MOST_SINGLE_READS for key in members]
        await for_each([*singles, *(members for members in scopes if len(members) > _MOST_SINGLE_READS)], read_some)
        return failures

    async def _read(self, keys: list[ObjectKey]) -> None:
        first = keys[0]
        store, feed = self._readable(Scope.of(first))
        if len(keys) == 1:
            await feed.read_into(store, first, first.namespace, first.name)
            return
        missing, version = set(keys), 0
        async for page in feed.narrowed(first.namespace).pages():
            version = page.version
            for key, record in page.items:
                store.put(key, record, read_at=version)
                missing.discard(key)
        for key in missing:
            store.remove(key, version)

    async def read_selected(self, kind: GroupKind, selected: Selected) -> None:
        """Makes `select` as current as a consistent read. Raises FeedError."""
        store, feed = self._readable(Scope(kind, selected.namespace))
        listed = set()
        async for page in feed.narrowed(selected.namespace, labelSelector=selected.selector.query).pages():
            for key, record in page.items:
                store.put(key, record, read_at=page.version)
                listed.add(key)
        # Each of these is gone, or has other labels now.
        if failures := await self.read([key for key, _ in self._matching(store, kind, selected) if key not in listed]):
            raise FeedError(next(iter(failures.values())), transient=True)

    def _readable(self, scope: Scope) -> tuple[LiveStore, KubeFeed[ObjectKey, Cached]]:
        store = self.store_for(scope)
        if store is None or isinstance(store, Unknown):
            raise FeedError(store.reason if store else f"the cluster no longer serves {scope.kind}", transient=False)
        return store, self._kinds[scope.kind].feed

    def _on_state(self, kind: GroupKind, _: FeedError | None) -> None:
        self._wake_all(self.interests.following([kind]))

    def _on_change(self, key: ObjectKey, old: Cached | None, new: Cached | None) -> None:
        self.events[key.group_kind] += 1
        topics: list[Topic] = [key]
        facts_changed = (old and old.facts) != (new and new.facts)
        for record, file_under, label in (
            (old, self._owned.discard, self._labelled.discard),
            (new, self._owned.add, self._labelled.add),
        ):
            if record and record.claimant:
                file_under(record.claimant, key)
                topics.append(Owned(record.claimant))
            if record and record.facts and facts_changed:
                scope = Scope.of(key)
                for anchor in (None, *record.facts.labels.items()):
                    label((scope, anchor), key)
                topics += self.interests.selecting(key.namespace, record.facts.labels)
        self._wake_all(self.interests.following(topics))

    def _wake_all(self, apps: Iterable[AppKey]) -> None:
        for app in apps:
            self._wake(app)
