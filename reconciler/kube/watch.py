"""Lists and watches one resource type, for an informer.

Objects stay raw bytes until the caller's `decode` picks what it needs. Every failure becomes a `ListWatchError`, and a
watch that has gone silent is ended, so that a dead connection never passes for a quiet kind.
"""

import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Generic, Self

import msgspec
import structlog

from cache.informer import Bookmark, Changed, ExpiredError, History, ListWatchError, Page, Removed, UnwatchableError
from cache.store import REWOUND, K, R, Store
from reconciler.kube import unreadable
from reconciler.kube.client import JSON, KubeClient
from reconciler.kube.errors import ApiError, CredentialError, KubeError, SilenceError
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import Obj

log = structlog.get_logger()

MOST_SINGLE_READS = 20  # beyond this many objects of a kind in a namespace, one list is cheaper
_PAGE_SIZE = 250
_LIST_TIMEOUT = 60
# Both as multiples of `watch_seconds`. Bookmarks come once a minute.
_LONG_WATCH = 6
_LONGEST_SILENCE = 0.8
_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1," + JSON
# A kind that has just been added or removed, and credentials that are being renewed.
_TRANSIENT_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED)


class _Versioned(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_token: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: _Versioned
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_list = msgspec.json.Decoder(_List).decode
_decode_event = msgspec.json.Decoder(_Event).decode


@dataclass
class ListWatch(Generic[K, R]):
    """`decode` makes a key and a record of one object. The items of a list may lack `apiVersion` and `kind`.

    The server is asked to end a watch after `watch_seconds` or so. A quiet kind may send no heartbeat, so only
    a watch that outlasts this is known to be dead. After a watch whose bookmarks did advance, the next is a long one.
    That ends early if it falls silent or its bookmarks stand still. Either may be a stuck server, or just a quiet one.
    """

    client: KubeClient
    resource: ApiResource
    decode: Callable[[msgspec.Raw], tuple[K, R]]
    namespace: str = ""
    selectors: Mapping[str, str] = field(default_factory=dict)
    metadata_only: bool = False
    watch_seconds: float = 90
    batch_period: float = 0  # seconds for which an event may wait for others, if it closely follows one
    _bookmarks_advanced: bool = field(default=False, init=False, compare=False)  # in the last watch

    @property
    def history(self) -> History:
        return self.client.history

    def narrowed(self, namespace: str, **selectors: str) -> Self:
        return replace(self, namespace=namespace, selectors=selectors)

    async def page(self, token: str) -> Page[K, R]:
        with self._failures():
            listed = await self._list({"limit": str(_PAGE_SIZE)} | ({"continue": token} if token else {}))
            items = [self.decoded(item) for item in listed.items or ()]
            return Page(items, int(listed.metadata.resource_version or 0), listed.metadata.next_token)

    async def _list(self, params: Mapping[str, str]) -> _List:
        accept, path = _METADATA.format("List") if self.metadata_only else JSON, self.resource.path(self.namespace)
        body = await self.client.request(
            "GET", path, params={**self.selectors, **params}, accept=accept, timeout=_LIST_TIMEOUT
        )
        try:
            return _decode_list(body)
        except RecursionError:
            items = [msgspec.Raw(item) for item in unreadable.values_at(body, 3)]
            return _List(_decode_list(unreadable.cut(body, 2)).metadata, items)

    def decoded(self, raw: msgspec.Raw) -> tuple[K, R]:
        try:
            return self.decode(raw)
        except Exception as error:
            key, record = self.decode(unreadable.stand_in(raw, error))
            log.warning("an object cannot be read", kind=self.resource.kind, key=str(key), error=type(error).__name__)
            return key, record

    async def pages(self) -> AsyncIterator[Page[K, R]]:
        page = await self.page("")
        yield page
        while page.next_token:
            yield (page := await self.page(page.next_token))

    async def pages_for(self, store: Store[K, R]) -> AsyncIterator[Page[K, R]]:
        """For a direct read. If it shows that the store is of a history that the server has lost, it fails."""
        heard_of = store.newest
        async for page in self.pages():
            version = page.version_after(heard_of)
            if store.is_rewound(page.items, version, heard_of):
                store.suspect_rewind()
                raise ExpiredError(REWOUND.reason)
            yield replace(page, version=version)

    async def read_into(self, store: Store[K, R], key: K, namespace: str, name: str) -> None:
        """A direct read. It is a list of one name, because a list tells as of when an object is absent."""
        escaped = name.translate({ord(special): f"\\{special}" for special in "\\,="})
        pages = [
            page async for page in self.narrowed(namespace, fieldSelector=f"metadata.name={escaped}").pages_for(store)
        ]
        if (record := dict(item for page in pages for item in page.items).get(key)) is None:
            store.remove(key, pages[0].version)
        else:
            store.put(key, record, read_at=pages[0].version)

    @asynccontextmanager
    async def watch(self, version: int) -> AsyncIterator[AsyncIterator[Changed[K, R] | Removed[K] | Bookmark]]:
        if self.resource.verbs and "watch" not in self.resource.verbs:
            raise UnwatchableError
        is_long, self._bookmarks_advanced = self._bookmarks_advanced, False
        seconds = max(1, round(self.watch_seconds * (_LONG_WATCH if is_long else 1) * random.uniform(0.7, 1)))
        idle_timeout = self.watch_seconds * _LONGEST_SILENCE if is_long else seconds * 1.1 + 2
        params = {
            **self.selectors,
            "watch": "true",
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        accept = _METADATA.format("") if self.metadata_only else JSON
        with self._failures(watching=True):
            path = self.resource.path(self.namespace)
            async with (
                self.client.stream(
                    path, params, accept=accept, idle_timeout=idle_timeout, batch_period=self.batch_period
                ) as lines,
                aclosing(self._events(lines, version, is_long=is_long)) as events,
            ):
                try:
                    yield events
                except SilenceError:
                    self._bookmarks_advanced = False
                    if not is_long:
                        raise
                    log.info("replacing a watch that fell silent", path=path)
                    raise ExpiredError("it fell silent for long enough to hide a restart") from None

    async def _events(
        self, lines: AsyncIterator[bytes], marked: int, *, is_long: bool
    ) -> AsyncGenerator[Changed[K, R] | Removed[K] | Bookmark]:
        async for line in lines:
            try:
                event = _decode_event(line)
            except RecursionError:
                event = _Event(_decode_event(unreadable.cut(line, 1)).type, msgspec.Raw(*unreadable.values_at(line, 2)))
            if event.type == "ERROR":
                raise ApiError.from_status(msgspec.json.decode(event.object))
            if event.type == "BOOKMARK":
                version = int(_decode_list(event.object).metadata.resource_version)
                if version > marked:
                    self._bookmarks_advanced, marked = True, version
                    yield Bookmark(version)
                elif is_long:
                    self._bookmarks_advanced = False
                    return
                continue
            key, record = self.decoded(event.object)
            yield Removed(key, record.version) if event.type == "DELETED" else Changed(key, record)

    @contextmanager
    def _failures(self, *, watching: bool = False) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            # The second is what a server says whose history was rewound.
            if error.status == HTTPStatus.GONE or "Too large resource version" in error.message:
                raise ExpiredError(error.message) from None
            if watching and error.status == HTTPStatus.METHOD_NOT_ALLOWED:
                raise UnwatchableError from None
            transient = error.transient or error.status in _TRANSIENT_STATUSES
            raise ListWatchError(str(error), transient=transient, status=error.status) from None
        except KubeError as error:
            raise ListWatchError(str(error), transient=error.transient or isinstance(error, CredentialError)) from None
        except (ValueError, msgspec.MsgspecError):
            problem = f"the server's {self.resource.group_kind} objects are malformed, or their versions are no numbers"
            raise ListWatchError(problem, transient=False) from None


class _Raw(msgspec.Struct):
    json: Obj
    uid: str = ""
    version: int = 0
    terminating: bool = False


async def list_metadata(client: KubeClient, resource: ApiResource, namespace: str) -> AsyncIterator[Obj]:
    """A consistent list of objects that have only their metadata. Raises ListWatchError."""
    feed = ListWatch(
        client, resource, lambda raw: (None, _Raw(msgspec.json.decode(raw))), namespace, metadata_only=True
    )
    async for page in feed.pages():
        for _, item in page.items:
            yield item.json
