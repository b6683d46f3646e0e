"""The ApplicationSets: read through a cache, and written only at the version that was read."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from anyio.abc import TaskGroup

from cache.informer import Informer, ListWatchError
from cache.store import Store, Unknown
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.resource import APPLICATION_SETS
from reconciler.kube.unreadable import is_too_deep
from reconciler.kube.watch import ListWatch
from reconciler.model.application import AppKey
from reconciler.model.application_set import SET_REFRESH, ApplicationSet
from reconciler.model.objects import STATUS_MANAGER, Obj
from reconciler.model.project import namespace_listed

_WRITER = {"fieldManager": STATUS_MANAGER}


class _Record(msgspec.Struct, frozen=True):
    uid: str
    version: int
    terminating: bool
    appset: ApplicationSet


def _decode(raw: bytes | msgspec.Raw) -> tuple[AppKey, _Record]:
    appset = ApplicationSet(msgspec.json.decode(raw))
    if is_too_deep(appset.raw.get("spec")):
        raise RecursionError
    metadata = appset.raw["metadata"]
    metadata.pop("managedFields", None)
    return appset.key, _Record(appset.uid, int(metadata["resourceVersion"]), "deletionTimestamp" in metadata, appset)


class ApplicationSets:
    """`on_change(key)` is called for every change. Writes raise KubeError."""

    def __init__(
        self, client: KubeClient, namespace: str, tasks: TaskGroup, on_change: Callable[[AppKey], None]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._tasks = tasks
        self._on_change = on_change
        self._list_watch = ListWatch(client, APPLICATION_SETS, _decode)
        self._other_namespaces: Sequence[str] = ()
        self._home = self._watch(self._list_watch.narrowed(namespace))
        self._elsewhere: Store[AppKey, _Record] | None = None

    def _watch(self, feed: ListWatch[AppKey, _Record]) -> Store[AppKey, _Record]:
        store = Store[AppKey, _Record](lambda key, *_: self._on_change(key))
        self._tasks.start_soon(Informer("ApplicationSet", feed, store, self._announce_all).run)
        return store

    def _announce_all(self, _: ListWatchError | None = None) -> None:
        for store in self.stores():
            for key, _record in store.items():
                self._on_change(key)

    def stores(self) -> list[Store[AppKey, _Record]]:
        return [self._home] if self._elsewhere is None else [self._home, self._elsewhere]

    @property
    def doubt(self) -> Unknown | None:
        return next((store.doubt for store in self.stores() if store.doubt), None)

    def include_namespaces(self, patterns: Sequence[str]) -> None:
        self._other_namespaces = patterns
        if patterns and self._elsewhere is None:
            self._elsewhere = self._watch(
                self._list_watch.narrowed("", fieldSelector=f"metadata.namespace!={self._namespace}")
            )
        self._announce_all()

    def __iter__(self) -> Iterator[ApplicationSet]:
        return (each.appset for store in self.stores() for key, each in store.items() if self._store_for(key) is store)

    def current(self, key: AppKey) -> ApplicationSet | Unknown | None:
        """After Unknown, `on_change` follows when the watch is back."""
        store = self._store_for(key)
        found = None if store is None else store.lookup(key)
        return found.appset if isinstance(found, _Record) else found

    async def read(self, key: AppKey) -> ApplicationSet | Unknown | None:
        """Directly. Raises ListWatchError."""
        if (store := self._store_for(key)) is not None:
            await self._list_watch.read_into(store, key, *key)
        return self.current(key)

    async def save_status(self, appset: ApplicationSet, status: Obj) -> ApplicationSet:
        path = APPLICATION_SETS.path(*appset.key, "status")
        return self._keep(await self._client.request("PUT", path, params=_WRITER, body=appset.raw | {"status": status}))

    async def patch_metadata(self, appset: ApplicationSet, metadata: Obj) -> ApplicationSet:
        return await self._patch(appset.key, metadata | {"resourceVersion": appset.raw["metadata"]["resourceVersion"]})

    async def request_refresh(self, key: AppKey) -> None:
        """The value tells one request from the next."""
        await self._patch(key, {"annotations": {SET_REFRESH: datetime.now(UTC).isoformat()}})

    async def _patch(self, key: AppKey, metadata: Obj) -> ApplicationSet:
        path, body = APPLICATION_SETS.path(*key), {"metadata": metadata}
        return self._keep(
            await self._client.request("PATCH", path, params=_WRITER, body=body, content_type=MERGE_PATCH)
        )

    def _keep(self, reply: bytes) -> ApplicationSet:
        key, record = _decode(reply)
        if (store := self._store_for(key)) is not None:
            store.put(key, record)
        return record.appset

    def _store_for(self, key: AppKey) -> Store[AppKey, _Record] | None:
        if key.namespace == self._namespace:
            return self._home
        return self._elsewhere if namespace_listed(self._other_namespaces, key.namespace) else None
