"""The Applications: read through a cache that has seen our own writes, and written only at the version that was read.

So two writers never overwrite each other, and a successful write proves that the pass went by the present spec.
"""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from http import HTTPStatus

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from cache.barrier import Barrier, Unsure
from cache.index import Multimap
from cache.informer import Informer, ListWatchError
from cache.packing import pack, unpack
from cache.store import Store, Unknown
from reconciler.cluster.facts import AppFacts, facts_of
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import APPLICATIONS
from reconciler.kube.unreadable import is_too_deep
from reconciler.kube.watch import ListWatch
from reconciler.model.application import REFRESH, AppKey, Application, Sources
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import Condition, ConditionType, with_conditions
from reconciler.model.errors import LockstepError
from reconciler.model.objects import STATUS_MANAGER, UNREADABLE, Obj, annotations_of, dig
from reconciler.model.project import namespace_listed

log = structlog.get_logger()

_ECHO_TIMEOUT = 0.5


class _SpecOnly(msgspec.Struct):
    spec: Obj | None = None


class AppRecord(msgspec.Struct, frozen=True, gc=False):
    uid: str
    version: int
    terminating: bool
    packed: bytes
    destination: str
    has_request: bool
    facts: AppFacts

    @property
    def body(self) -> bytes:
        return unpack(self.packed)

    def open(self) -> Application:
        return Application(msgspec.json.decode(self.body))

    def sources(self) -> Sources:
        """Much quicker than `open`, since it skips the status."""
        return Application({"spec": msgspec.json.decode(self.body, type=_SpecOnly).spec}).sources


def destination_of(obj: Obj) -> str:
    """The server or the name of its cluster, even if the spec is invalid."""
    return str(dig(obj, "spec", "destination", "server") or dig(obj, "spec", "destination", "name"))


def _decode(raw: bytes | msgspec.Raw) -> tuple[AppKey, AppRecord]:
    obj: Obj = msgspec.json.decode(raw)
    if is_too_deep([obj.get("spec"), obj.get("operation")]):
        raise RecursionError
    metadata = obj["metadata"]
    metadata.pop("managedFields", None)  # a write that leaves them out keeps them
    record = AppRecord(
        metadata["uid"],
        int(metadata["resourceVersion"]),
        "deletionTimestamp" in metadata,
        pack(msgspec.json.encode(obj)),
        destination_of(obj),
        "operation" in obj or REFRESH in annotations_of(obj),
        facts_of(Application(obj)),
    )
    return AppKey(metadata["namespace"], metadata["name"]), record


class ChangeStream:
    """Yields the keys that changed since it last did. However slow its reader, it holds each key once."""

    def __init__(self) -> None:
        self._keys: set[AppKey] = set()
        self._news = anyio.Event()

    def add(self, key: AppKey) -> None:
        self._keys.add(key)
        self._news.set()

    def __aiter__(self) -> "ChangeStream":
        return self

    async def __anext__(self) -> set[AppKey]:
        await self._news.wait()
        keys, self._keys, self._news = self._keys, set(), anyio.Event()
        return keys


class Applications:
    """`on_change(key)` is called for every change but our own writes, and `on_saved(before, after, app)` for those."""

    def __init__(
        self,
        client: KubeClient,
        namespace: str,
        tasks: TaskGroup,
        on_change: Callable[[AppKey], None],
        on_saved: Callable[[AppFacts, AppFacts, Application], None] = lambda *_: None,
    ) -> None:
        self.client = client
        self._namespace = namespace
        self._tasks = tasks
        self._on_change = on_change
        self._on_saved = on_saved
        self._list_watch = ListWatch(client, APPLICATIONS, _decode)
        self._barrier: Barrier[AppKey] = Barrier(grace_period=0)
        self._quiet: set[AppKey] = set()
        self._deferred: set[AppKey] = set()
        self._by_owner: Multimap[str, AppKey] = Multimap()  # by the UID of their ApplicationSet
        self._dependents: Multimap[AppKey, AppKey] = Multimap()
        self.on_member: Callable[[AppKey], None] = lambda _: None  # gets the key of the set whose app has changed
        self._streams: set[ChangeStream] = set()
        self._home: Store[AppKey, AppRecord] = Store(self._note_change)
        self._elsewhere: Store[AppKey, AppRecord] | None = None
        self._other_namespaces: Sequence[str] = ()
        self._list_watches = {self._home: self._list_watch.narrowed(namespace)}
        self._writes: dict[Store[AppKey, AppRecord], tuple[float, int]] = {}  # the last to each: its time and version
        tasks.start_soon(Informer("Application", self._list_watches[self._home], self._home, self._note_state).run)

    @property
    def doubt(self) -> Unknown | None:
        return next((store.doubt for store in self.stores() if store.doubt), None)

    def doubt_for(self, key: AppKey) -> Unknown | None:
        """For an app that has to wait for a view of the others. `on_change` follows when that is back."""
        if doubt := self.doubt:
            self._deferred.add(key)
        return doubt

    def stores(self) -> list[Store[AppKey, AppRecord]]:
        return [self._home, self._elsewhere] if self._elsewhere is not None and self._other_namespaces else [self._home]

    def include_namespaces(self, patterns: Sequence[str]) -> None:
        before, self._other_namespaces = set(self.keys()), patterns
        if patterns and self._elsewhere is None:
            self._elsewhere = Store(self._note_change)
            feed = self._list_watch.narrowed("", fieldSelector=f"metadata.namespace!={self._namespace}")
            self._list_watches[self._elsewhere] = feed
            self._tasks.start_soon(Informer("Application elsewhere", feed, self._elsewhere, self._note_state).run)
        for key in before ^ set(self.keys()):
            self._publish(key)
            self._on_change(key)

    def keys(self) -> Iterator[AppKey]:
        return (key for key, _ in self.records())

    def records(self) -> Iterator[tuple[AppKey, AppRecord]]:
        yield from self._home.items()
        if self._elsewhere is not None:
            yield from (item for item in self._elsewhere.items() if self._store_for(item[0]) is not None)

    def covers(self, key: AppKey) -> bool:
        """Whether an app of that name would be this controller's."""
        return self._store_for(key) is not None

    def last_seen(self, key: AppKey) -> AppRecord | None:
        store = self._store_for(key)
        return None if store is None else store.last_seen(key)

    def owned_by(self, appset: ApplicationSet) -> dict[str, Application]:
        records = {
            key.name: self.last_seen(key) for key in self._by_owner[appset.uid] if key.namespace == appset.key.namespace
        }
        return {name: record.open() for name, record in records.items() if record}

    def dependents_of(self, key: AppKey) -> Set[AppKey]:
        return self._dependents[key]

    @contextmanager
    def changes(self) -> Iterator[ChangeStream]:
        """Follows what anyone changes, this process included."""
        feed = ChangeStream()
        self._streams.add(feed)
        try:
            yield feed
        finally:
            self._streams.remove(feed)

    def distrust(self, key: AppKey) -> None:
        """The next `current` reads the app directly."""
        self._barrier.expect(key, Unsure(), anyio.current_time())

    async def current(self, key: AppKey) -> Application | Unknown | None:
        """After Unknown, `on_change` follows when the watch is back. Raises ListWatchError if a direct read fails."""
        store = self._store_for(key)
        if store is None:
            return None
        if store.doubt is None and self._barrier.is_overdue(key, anyio.current_time()):
            await self._read(store, key)
            self._barrier.settle(key)
        found = self._barrier.lookup(key, store)
        if isinstance(found, Unknown):
            self._deferred.add(key)
        return found.open() if isinstance(found, AppRecord) else found

    async def is_current(self, app: Application) -> bool:
        """By a direct read. Raises ListWatchError."""
        if (store := self._store_for(app.key)) is None:
            return False
        await self._read(store, app.key)
        record = store.last_seen(app.key)
        return record is not None and str(record.version) == app.raw["metadata"]["resourceVersion"]

    async def read(self, key: AppKey) -> Application | None:
        """Directly, for another controller than the app's. Raises ListWatchError."""
        if (store := self._store_for(key)) is None:
            return None
        await self._list_watch.read_into(store, key, *key)
        return record.open() if (record := store.last_seen(key)) else None

    async def write(self, app: Application) -> None:
        """Creates or updates it, for another controller than the app's. Raises KubeError."""
        key, is_new = app.key, "uid" not in app.raw["metadata"]
        method, path = ("POST", APPLICATIONS.path(key.namespace)) if is_new else ("PUT", APPLICATIONS.path(*key))
        reply = await self.client.request(method, path, params={"fieldManager": STATUS_MANAGER}, body=app.raw)
        if (store := self._store_for(key)) is not None:
            store.put(*_decode(reply))

    async def _read(self, store: Store[AppKey, AppRecord], key: AppKey) -> None:
        """The caller gets the news, so it enqueues nothing. Otherwise a save that keeps failing would never rest."""
        self._quiet.add(key)
        try:
            await self._list_watch.read_into(store, key, *key)
        finally:
            self._quiet.discard(key)

    async def catch_up(self, since: float) -> None:
        """Returns once the cache shows every app as it was at that time, or later. Raises LockstepError.

        The event of a write of ours proves that, and costs no request.
        """
        for store in self.stores():
            with anyio.move_on_after(_ECHO_TIMEOUT if store is self._home else 0):
                while not self._has_echoed(store, since):
                    await anyio.sleep(0.005)
            if not self._has_echoed(store, since):
                await self._relist(store)

    def _has_echoed(self, store: Store[AppKey, AppRecord], since: float) -> bool:
        began, version = self._writes.get(store, (-math.inf, 0))
        return began >= since and store.position >= version

    async def _relist(self, store: Store[AppKey, AppRecord]) -> None:
        listed: dict[AppKey, AppRecord] = {}
        began, version = anyio.current_time(), 0
        try:
            async for page in self._list_watches[store].pages_for(store):
                listed.update(page.items)
                version = page.version
        except ListWatchError as error:
            raise LockstepError(f"the other apps cannot be seen: {error}") from None
        if store.doubt is None:
            store.replace(listed, version)
            self._writes[store] = began, version

    async def save(self, app: Application) -> bool:
        """False if it may not have been saved, such as when the app has changed since it was read."""
        key, store = app.key, self._store_for(app.key)
        if store is None or UNREADABLE in app.raw:
            return False
        before = store.last_seen(key)
        self._quiet.add(key)
        began = anyio.current_time()
        try:
            params = {"fieldManager": STATUS_MANAGER}
            reply = await self.client.request("PUT", APPLICATIONS.path(*key), params=params, body=app.raw)
            _, record = _decode(reply)
            store.put(key, record)
            self._writes[store] = max(self._writes.get(store, (began, 0)), (began, record.version))
        except KubeError as error:
            raced = isinstance(error, ApiError) and error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
            (log.debug if raced else log.warning)("cannot save the status", error=str(error))
            self.distrust(key)
            if store.last_seen(key) is not before:
                self._on_change(key)
            return False
        finally:
            self._quiet.discard(key)
        if before:
            self._on_saved(before.facts, record.facts, app)
        if record.terminating and not app.finalizers:
            self.distrust(key)  # the write that lets an app go is answered with the app as it was
        latest = store.last_seen(key)
        if latest is None or latest.version != record.version:
            self._on_change(key)
        return True

    async def report_failure(self, key: AppKey, message: str, now: float) -> bool:
        """For an app whose pass cannot get as far as a status. It writes nothing else, and enqueues nothing."""
        store, record = self._store_for(key), self.last_seen(key)
        if store is None or record is None:
            return True
        app = record.open()
        failed = with_conditions(app, {ConditionType.UNKNOWN}, [Condition(ConditionType.UNKNOWN, message)], now)
        if failed is app:
            return True
        unknown = {"status": "Unknown"}
        status = {"conditions": failed.status["conditions"], "sync": unknown, "health": unknown}
        patch = {"metadata": {"resourceVersion": str(record.version)}, "status": status}
        self._quiet.add(key)
        try:
            params = {"fieldManager": STATUS_MANAGER}
            reply = await self.client.request(
                "PATCH", APPLICATIONS.path(*key), params=params, body=patch, content_type=MERGE_PATCH
            )
            store.put(*self._list_watch.decoded(msgspec.Raw(reply)))
        except KubeError as error:
            log.debug("cannot report the failure", error=str(error))
            return False
        finally:
            self._quiet.discard(key)
        return True

    def _store_for(self, key: AppKey) -> Store[AppKey, AppRecord] | None:
        if key.namespace == self._namespace:
            return self._home
        return self._elsewhere if namespace_listed(self._other_namespaces, key.namespace) else None

    def _note_change(self, key: AppKey, old: AppRecord | None, new: AppRecord | None) -> None:
        for record, index in ((old, Multimap.discard), (new, Multimap.add)):
            if record and record.facts.owner:
                index(self._by_owner, record.facts.owner[1], key)
            for dependency in record.facts.depends_on if record else ():
                index(self._dependents, dependency, key)
        if self._store_for(key) is not None:
            self._publish(key)
            if key not in self._quiet:
                self._on_change(key)
            self.tell_neighbours(key, old)

    def tell_neighbours(self, key: AppKey, old: AppRecord | None = None) -> None:
        """Enqueues the app's set, the apps that depend on it, and those whose deletion may wait for it."""
        versions = [record.facts for record in (old, self.last_seen(key)) if record]
        for name, _ in {facts.owner for facts in versions if facts.owner}:
            self.on_member(AppKey(key.namespace, name))
        needed = {each for facts in versions for each in facts.depends_on}
        leaving = {each for each in needed if (record := self.last_seen(each)) and record.terminating}
        waiting, news = set[AppKey](), {key}
        while news := {each for app in news for each in self._dependents[app]} - waiting:
            waiting |= news  # through others too, which may have nothing to show for it
        for each in sorted((leaving | waiting) - {key}):
            self._on_change(each)

    def _publish(self, key: AppKey) -> None:
        for feed in self._streams:
            feed.add(key)

    def _note_state(self, _: ListWatchError | None) -> None:
        deferred, self._deferred = self._deferred, set()
        for key in deferred:
            self._on_change(key)
