"""Reads and watches Applications straight from the cluster."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import msgspec

from cache.informer import Informer, ListWatchError
from cache.store import Store
from queues.tasks import background_tasks
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import APPLICATIONS
from reconciler.kube.watch import ListWatch
from reconciler.model.application import AppKey, Application
from reconciler.model.errors import LockstepError


class NoSuchAppError(LockstepError):
    """There is no Application of that name."""


async def read_app(client: KubeClient, key: AppKey) -> Application:
    try:
        return Application(await client.json("GET", APPLICATIONS.path(*key)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise NoSuchAppError(f"there is no app {key.name} in the namespace {key.namespace}") from None
        raise


def version_of(app: Application) -> int:
    return int(app.raw["metadata"]["resourceVersion"])


@dataclass(frozen=True, slots=True)
class _Record:
    uid: str
    version: int
    terminating: bool
    body: bytes

    def open(self) -> Application:
        return Application(msgspec.json.decode(self.body))


def _decode(raw: msgspec.Raw) -> tuple[AppKey, _Record]:
    app = Application(msgspec.json.decode(raw))
    return app.key, _Record(app.uid, version_of(app), app.deleted_at is not None, bytes(raw))


def _failure(error: ListWatchError) -> LockstepError:
    if error.status == HTTPStatus.NOT_FOUND:
        return LockstepError("the cluster has no Application CRD: is this the right context?")
    return LockstepError(str(error))


async def list_apps(client: KubeClient, namespace: str, labels: str) -> AsyncIterator[Application]:
    """An empty namespace stands for all."""
    try:
        async for page in ListWatch(client, APPLICATIONS, _decode, namespace, {"labelSelector": labels}).pages():
            for _, record in page.items:
                yield record.open()
    except ListWatchError as error:
        raise _failure(error) from None


class AppWatch:
    """Every version of the selected apps, in order, starting with the present ones. It outlasts a lost connection."""

    def __init__(self) -> None:
        self.store: Store[AppKey, _Record] = Store(self._note_change)
        self.outage = ""  # why the cluster cannot be seen at the moment
        self._changes: deque[tuple[AppKey, _Record | None]] = deque()
        self._changed = anyio.Event()
        self._error: ListWatchError | None = None
        self._listed = False

    def _note_change(self, key: AppKey, _: _Record | None, new: _Record | None) -> None:
        self._changes.append((key, new))
        self._changed.set()

    def note_state(self, error: ListWatchError | None) -> None:
        self._listed = self._listed or self.store.doubt is None
        self.outage = str(error or "")
        if error and not (error.transient and self._listed):
            self._error = error
        self._changed.set()

    async def listed(self) -> None:
        while not self._listed:
            await self._await_change()

    def drain(self) -> list[tuple[AppKey, Application | None]]:
        return [self._take() for _ in range(len(self._changes))]

    async def next(self) -> tuple[AppKey, Application | None]:
        """None for an app that is gone."""
        while not self._changes:
            await self._await_change()
        return self._take()

    def _take(self) -> tuple[AppKey, Application | None]:
        key, record = self._changes.popleft()
        return key, record.open() if record else None

    async def _await_change(self) -> None:
        if self._error:
            raise _failure(self._error)
        await self._changed.wait()
        self._changed = anyio.Event()


@asynccontextmanager
async def watch_apps(
    client: KubeClient, namespace: str, *, labels: str = "", name: str = ""
) -> AsyncIterator[AppWatch]:
    selectors = {"labelSelector": labels, "fieldSelector": f"metadata.name={name}" if name else ""}
    watch, source = AppWatch(), ListWatch(client, APPLICATIONS, _decode, namespace, selectors)
    async with background_tasks() as tasks:
        tasks.start_soon(Informer("Application", source, watch.store, watch.note_state).run)
        await watch.listed()
        yield watch
