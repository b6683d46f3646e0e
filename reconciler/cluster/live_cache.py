"""The live cache of one cluster, fed by informers. An event enqueues the apps that the index names for it.

Only the kinds that some app needs are watched. The objects of this replica's apps are kept as compressed JSON, and
all others as slim records.
A kind that cannot be seen reads as Unknown, never as empty, so that nothing is created or pruned on a guess.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from itertools import groupby
from sys import intern

import anyio
import msgspec
from anyio.abc import TaskGroup

from cache.index import Multimap
from cache.informer import Informer, ListWatchError
from cache.packing import pack, unpack
from cache.store import Store, Unknown
from queues.rate_limit import Backoff
from queues.tasks import for_each
from reconciler.cluster.dependents import DEPENDENT_KINDS, Dependents, Owner, owner_uid
from reconciler.cluster.index import AppIndex, Below, Owned, Selected, Topic
from reconciler.health.rollout import ROLLOUT_KINDS
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import KubeError
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import MOST_SINGLE_READS, ListWatch
from reconciler.model.application import AppKey
from reconciler.model.objects import HOOK_FINALIZER, JOB, POD, REPLICA_SET, GroupKind, Obj, ObjectKey, Scope, dig
from reconciler.model.pods import PodFacts, RevisionFacts
from reconciler.model.tracking import INSTALLATION_ID, TRACKING_ID, Tracking
from reconciler.settings import ClusterScope

_REVISION_KINDS = frozenset(filter(None, ROLLOUT_KINDS.values()))
_CHILD_KINDS = frozenset({*DEPENDENT_KINDS, REPLICA_SET, JOB})
_BATCH_PERIODS = {POD: 0.1, REPLICA_SET: 0.1}  # seconds. Most events are of these, and few of them decide anything
_OWNER_READS, _OWNER_RETRY = 10, Backoff(first=0.5, limit=60)
_SHARDS_SETTLE = 0.1  # seconds; they often move together


class _Marks(msgspec.Struct, gc=False):
    tracking_id: str = msgspec.field(default="", name=TRACKING_ID)
    installation_id: str = msgspec.field(default="", name=INSTALLATION_ID)


class _Manager(msgspec.Struct, gc=False):
    manager: str = ""


class Metadata(msgspec.Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    deletion_timestamp: str | None = None
    finalizers: list[str] | None = None
    annotations: _Marks | None = None
    owner_references: msgspec.Raw = msgspec.Raw(b"null")
    # Decoded only under label tracking.
    labels: msgspec.Raw = msgspec.Raw(b"null")
    managed_fields: msgspec.Raw = msgspec.Raw(b"null")


class _Head(msgspec.Struct):
    metadata: Metadata


_decode_head = msgspec.json.Decoder(_Head).decode


def metadata_of(raw: bytes | msgspec.Raw) -> Metadata:
    return _decode_head(raw).metadata


class Cached(msgspec.Struct, frozen=True, gc=False):
    uid: str
    version: int
    terminating: bool
    tracked_by: str = ""
    packed: bytes | None = None
    facts: PodFacts | RevisionFacts | None = None
    owner: Owner | None = None  # of a Pod or a workload that a custom resource has made
    parent: str = ""  # the UID of its owner of any kind, if children are kept

    @classmethod
    def of(cls, metadata: Metadata, packed: bytes | None = None) -> "Cached":
        return cls(metadata.uid, int(metadata.resource_version), bool(metadata.deletion_timestamp), packed=packed)

    def body(self, resource: ApiResource) -> Obj | None:
        if self.packed is None:
            return None
        obj: Obj = msgspec.json.decode(unpack(self.packed))
        return {"apiVersion": resource.api_version, "kind": resource.kind} | obj


IsOurs = Callable[[str], bool]  # whether the app that tracking marks name is this replica's


def every_app(_: str) -> bool:
    return True


@dataclass(frozen=True)
class Decoder:
    resource: ApiResource
    tracking: Tracking
    is_wanted: Callable[[ObjectKey], bool]
    keeps_children: bool = False
    is_ours: IsOurs = every_app

    def __call__(self, raw: bytes | msgspec.Raw) -> tuple[ObjectKey, Cached]:
        metadata, kind = metadata_of(raw), self.resource.group_kind
        key = ObjectKey(*kind, intern(metadata.namespace), metadata.name)
        tracked_by = intern(self._tracked_by(key, metadata))
        is_ours = tracked_by and self.is_ours(tracked_by)
        managed = is_ours or HOOK_FINALIZER in (metadata.finalizers or ()) or self.is_wanted(key)
        owner = Owner.among(metadata.owner_references) if kind in DEPENDENT_KINDS else None
        parent = owner_uid(metadata.owner_references) if self.keeps_children and kind in _CHILD_KINDS else ""
        packed = pack(raw) if managed or parent or (owner and kind != POD) else None
        facts = PodFacts.decode(raw) if kind == POD else RevisionFacts.decode(raw) if kind in _REVISION_KINDS else None
        version, terminating = int(metadata.resource_version), bool(metadata.deletion_timestamp)
        return key, Cached(metadata.uid, version, terminating, tracked_by, packed, facts, owner, parent)

    def _tracked_by(self, key: ObjectKey, metadata: Metadata) -> str:
        if self.tracking.method == "label":
            labels = msgspec.json.decode(metadata.labels) or {}
            entries = msgspec.json.decode(metadata.managed_fields, type=list[_Manager] | None) or ()
            return self.tracking.tracked_by(key, labels, {}, (entry.manager for entry in entries))
        marks = metadata.annotations
        if marks is None or not marks.tracking_id:
            return ""
        return self.tracking.tracked_by(
            key, {}, {TRACKING_ID: marks.tracking_id, INSTALLATION_ID: marks.installation_id}, ()
        )


LiveStore = Store[ObjectKey, Cached]
OnChange = Callable[[ObjectKey, Cached | None, Cached | None], None]


@dataclass(frozen=True)
class _Watch:
    store: LiveStore
    scope: anyio.CancelScope


class KindWatch:
    def __init__(
        self,
        list_watch: ListWatch[ObjectKey, Cached],
        tasks: TaskGroup,
        on_change: OnChange,
        on_state: Callable[[ListWatchError | None], None],
        *,
        by_namespace: bool,
    ) -> None:
        self.list_watch = list_watch
        self._tasks = tasks
        self._on_change = on_change
        self._on_state = on_state
        self._by_namespace = by_namespace and list_watch.resource.namespaced
        self._watches: dict[str, _Watch] = {}

    def store_for(self, namespace: str) -> LiveStore:
        """Starts the watch if there is none yet."""
        name = namespace if self._by_namespace else ""
        if name not in self._watches:
            watch = self._watches[name] = _Watch(Store(self._on_change), anyio.CancelScope())
            self._tasks.start_soon(self._run, name, watch)
        return self._watches[name].store

    def stores(self) -> Iterator[LiveStore]:
        return (watch.store for watch in self._watches.values())

    def list_watches(self) -> list[tuple[ListWatch[ObjectKey, Cached], LiveStore]]:
        return [(self.list_watch.narrowed(name), watch.store) for name, watch in self._watches.items()]

    def stop_unless(self, is_needed: Callable[[str], bool]) -> None:
        """Stops the watches on single namespaces that are no longer needed."""
        for name in [name for name in self._watches if name and not is_needed(name)]:
            self._stop(name)

    def stop(self) -> None:
        for name in list(self._watches):
            self._stop(name)

    def _stop(self, name: str) -> None:
        watch = self._watches.pop(name)
        watch.scope.cancel()
        watch.store.close(Unknown("its watch has ended"))

    async def _run(self, namespace: str, watch: _Watch) -> None:
        def on_state(error: ListWatchError | None) -> None:
            if (
                error
                and error.status == HTTPStatus.FORBIDDEN
                and not self._by_namespace
                and self.list_watch.resource.namespaced
            ):
                self._by_namespace = True
                self._stop(namespace)
            self._on_state(error)

        name = f"{self.list_watch.resource.group_kind} in {namespace or self.list_watch.client.connection.server}"
        with watch.scope:
            await Informer(name, self.list_watch.narrowed(namespace), watch.store, on_state).run()


async def _swap_bodies(list_watch: ListWatch[ObjectKey, Cached], store: LiveStore) -> None:
    async for page in list_watch.pages_for(store):
        for key, record in page.items:
            if (old := store.last_seen(key)) and (old.packed is None) != (record.packed is None):
                store.put(key, record, read_at=page.version)


class LiveCache:
    def __init__(
        self,
        client: KubeClient,
        tracking: Tracking,
        scope: ClusterScope,
        tasks: TaskGroup,
        enqueue: Callable[[AppKey], None],
        on_child: Callable[[str], None] | None = None,
        is_ours: IsOurs = every_app,
    ) -> None:
        """With `on_child`, Pods and workloads that have an owner are kept whole, and it gets that owner's UID."""
        self._on_child = on_child
        self._is_ours = is_ours
        self._relisting, self._is_relist_due = anyio.Lock(), False
        self._children: Multimap[str, ObjectKey] = Multimap()
        self.index = AppIndex()
        self.discovery: Discovery | Unknown = Unknown("the cluster has not answered yet")
        self.events: Counter[GroupKind] = Counter()
        self.barrier_waits = 0  # observations that found a receipt unmet
        self._client = client
        self._tracking = tracking
        self._scope = scope
        self._tasks = tasks
        self._enqueue = enqueue
        self.dependents = Dependents(self._owner_of, tasks, lambda uid: self._enqueue_all(self._above(uid)))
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
            if isinstance(discovery, Unknown) or discovery.preferred(kind) != watch.list_watch.resource:
                self._kinds.pop(kind).stop()
        self._enqueue_all(self.index.everyone())

    def stop_unneeded_watches(self) -> None:
        for kind, watch in list(self._kinds.items()):
            if kind not in self.index:
                self._kinds.pop(kind).stop()
            else:
                watch.stop_unless(partial(self._is_needed, kind))

    def _is_needed(self, kind: GroupKind, namespace: str) -> bool:
        return Scope(kind, namespace) in self.index

    def store_for(self, scope: Scope) -> LiveStore | Unknown | None:
        """None if there can be no such objects. Starts the watch, so declare an interest in the scope first."""
        if (watch := self._kinds.get(scope.kind)) and not self._scope.namespaces:  # it has passed the checks below
            return (
                watch.store_for(scope.namespace)
                if watch.list_watch.resource.namespaced == bool(scope.namespace)
                else None
            )
        if isinstance(self.discovery, Unknown):
            return self.discovery
        resource = self.discovery.preferred(scope.kind)
        if resource is None:
            failed = scope.kind.group in self.discovery.failed_groups
            return Unknown(f"the API group {scope.kind.group} does not answer", lasting=True) if failed else None
        if resource.namespaced != bool(scope.namespace):
            return None
        if refusal := self._scope.refusal(scope.namespace):
            return Unknown(refusal, lasting=True)
        if "list" not in resource.verbs:
            return Unknown(f"{scope.kind} cannot be listed", lasting=True)
        if scope.kind not in self._kinds:
            decoder = Decoder(
                resource, self._tracking, self.index.__contains__, self._on_child is not None, self._keeps
            )
            list_watch = ListWatch(self._client, resource, decoder, batch_period=_BATCH_PERIODS.get(scope.kind, 0))
            on_state = partial(self._on_state, scope.kind)
            by_namespace = bool(self._scope.namespaces)
            self._kinds[scope.kind] = KindWatch(
                list_watch, self._tasks, self._on_change, on_state, by_namespace=by_namespace
            )
        return self._kinds[scope.kind].store_for(scope.namespace)

    def _keeps(self, instance: str) -> bool:
        return Owned(instance) in self.index or self._is_ours(instance)

    def follow_shards(self) -> None:
        """Gets the objects of apps that have come with a shard in one list for each kind, and drops those that left."""
        if not self._is_relist_due and self._kinds:
            self._is_relist_due = True
            self._tasks.start_soon(self._relist_tracked)

    async def _relist_tracked(self) -> None:
        async with self._relisting:
            await anyio.sleep(_SHARDS_SETTLE)
            self._is_relist_due = False
            for list_watch, store in [each for watch in self._kinds.values() for each in watch.list_watches()]:
                if store.doubt is None and any(record.tracked_by for _, record in store.items()):
                    with suppress(ListWatchError):  # an app reads what it lacks directly
                        await _swap_bodies(list_watch, store)

    def owned_by(self, instance: str) -> Set[ObjectKey]:
        return self._owned[instance]

    def children_of(self, uid: str) -> set[ObjectKey]:
        """Custom resources in between are skipped."""
        return {*self._children[uid], *self.dependents.of(uid)}

    def last_seen(self, key: ObjectKey) -> Cached | None:
        """From a watch that runs anyway."""
        watch = self._kinds.get(key.group_kind)
        return next(filter(None, (store.last_seen(key) for store in watch.stores())), None) if watch else None

    def body_of(self, key: ObjectKey, record: Cached) -> Obj | None:
        watch = self._kinds.get(key.group_kind)
        return record.body(watch.list_watch.resource) if watch else None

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
            if reply.get("apiVersion") == watch.list_watch.resource.api_version:
                store.put(*watch.list_watch.decoded(msgspec.Raw(msgspec.json.encode(reply))))

    async def read(self, keys: Iterable[ObjectKey]) -> dict[ObjectKey, str]:
        """Reads these objects directly into the cache. Returns why, for those that could not be read."""
        failures: dict[ObjectKey, str] = {}

        async def read_some(some: list[ObjectKey]) -> None:
            try:
                await self._read(some)
            except (ListWatchError, KubeError) as error:
                failures.update(dict.fromkeys(some, str(error)))

        scopes = [list(members) for _, members in groupby(sorted(keys), key=Scope.of)]
        singles = [[key] for members in scopes if len(members) <= MOST_SINGLE_READS for key in members]
        await for_each([*singles, *(members for members in scopes if len(members) > MOST_SINGLE_READS)], read_some)
        return failures

    async def _read(self, keys: list[ObjectKey]) -> None:
        first = keys[0]
        store, list_watch = self._readable(Scope.of(first))
        if len(keys) == 1:
            await list_watch.read_into(store, first, first.namespace, first.name)
            return
        missing, version = set(keys), 0
        async for page in list_watch.narrowed(first.namespace).pages_for(store):
            version = page.version
            for key, record in page.items:
                store.put(key, record, read_at=version)
                missing.discard(key)
        for key in missing:
            store.remove(key, version)

    async def read_selected(self, kind: GroupKind, selected: Selected) -> None:
        """Makes `select` as current as a consistent read. Raises ListWatchError."""
        store, list_watch = self._readable(Scope(kind, selected.namespace))
        listed = set()
        async for page in list_watch.narrowed(selected.namespace, labelSelector=selected.selector.query).pages_for(
            store
        ):
            for key, record in page.items:
                store.put(key, record, read_at=page.version)
                listed.add(key)
        # Each of these is gone, or has other labels now.
        if failures := await self.read([key for key, _ in self._matching(store, kind, selected) if key not in listed]):
            raise ListWatchError(next(iter(failures.values())), transient=True)

    def _readable(self, scope: Scope) -> tuple[LiveStore, ListWatch[ObjectKey, Cached]]:
        store = self.store_for(scope)
        if store is None or isinstance(store, Unknown):
            raise ListWatchError(
                store.reason if store else f"the cluster no longer serves {scope.kind}", transient=False
            )
        return store, self._kinds[scope.kind].list_watch

    def _on_state(self, kind: GroupKind, _: ListWatchError | None) -> None:
        self._enqueue_all(self.index.following([kind]))

    def _on_change(self, key: ObjectKey, old: Cached | None, new: Cached | None) -> None:
        self.events[key.group_kind] += 1
        topics: list[Topic] = [key]
        facts_changed = (old and old.facts) != (new and new.facts)
        for record, file_under, label in (
            (old, self._owned.discard, self._labelled.discard),
            (new, self._owned.add, self._labelled.add),
        ):
            if record and record.tracked_by:
                file_under(record.tracked_by, key)
                topics.append(Owned(record.tracked_by))
            if record and record.facts and facts_changed:
                scope = Scope.of(key)
                for anchor in (None, *record.facts.labels.items()):
                    label((scope, anchor), key)
                topics += self.index.selecting(key.namespace, record.facts.labels)
            if record and record.owner and (facts_changed or not record.facts):
                self._enqueue_all(self._above(record.owner.uid))
        self.dependents.move(key, old.owner if old else None, new.owner if new else None)
        for record, file_child in ((old, self._children.discard), (new, self._children.add)):
            if record and record.parent and self._on_child:
                file_child(record.parent, key)
                for uid in self.dependents.lineage(record.parent):
                    self._on_child(uid)
        self._enqueue_all(self.index.following(topics))

    def _above(self, uid: str) -> set[AppKey]:
        return self.index.following(map(Below, self.dependents.lineage(uid)))

    async def _owner_of(self, owner: Owner, namespace: str) -> Owner | None:
        """None also if it may not be read."""
        for failures in range(1, _OWNER_READS + 1):
            resource = self.discovery.preferred(owner.kind) if isinstance(self.discovery, Discovery) else None
            try:
                if resource:
                    obj = await self._client.json("GET", resource.path(namespace, owner.name))
                    return Owner.among(msgspec.json.encode(dig(obj, "metadata", "ownerReferences")))
            except KubeError as error:
                if not error.transient:
                    break
            await anyio.sleep(_OWNER_RETRY.delay(failures))
        return None

    def _enqueue_all(self, apps: Iterable[AppKey]) -> None:
        for app in apps:
            self._enqueue(app)
