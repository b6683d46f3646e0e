"""Reads and watches Applications straight from the cluster."""

import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import msgspec

from cache.informer import Informer, ListWatchError
from cache.store import Store
from queues.tasks import background_tasks
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, TransportError, suppress_status
from reconciler.kube.resource import APPLICATIONS
from reconciler.kube.watch import ListWatch
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import PREFIX, names_set
from reconciler.model.errors import LockstepError
from reconciler.model.label_query import parse_selector
from reconciler.model.objects import Obj, labels_of

NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")  # RBAC takes any text as a name, such as `*`


class NoSuchAppError(LockstepError):
    """There is no Application or ApplicationSet of that name."""

    def __init__(self, key: AppKey) -> None:
        kind = "ApplicationSet" if names_set(key) else "app"
        super().__init__(f"there is no {kind} {key.name.removeprefix(PREFIX)} in the namespace {key.namespace}")


async def read_app(client: KubeClient, key: AppKey) -> Application:
    try:
        return Application(await client.json("GET", APPLICATIONS.path(*key)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise NoSuchAppError(key) from None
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


def _failure(error: ListWatchError | LockstepError) -> LockstepError:
    if isinstance(error, LockstepError):
        return error
    if error.status == HTTPStatus.NOT_FOUND:
        return LockstepError("the cluster has no Application CRD: is this the right context?")
    return TransportError(str(error)) if error.transient else LockstepError(str(error))


def names_in_rules(review_status: Obj) -> frozenset[str]:
    """The Applications that a SelfSubjectRulesReview names, with whatever verb."""
    return frozenset(
        name
        for rule in review_status.get("resourceRules") or ()
        if {APPLICATIONS.plural, "*"}.intersection(rule.get("resources") or ())
        and {APPLICATIONS.group, "*"}.intersection(rule.get("apiGroups") or ())
        for name in rule.get("resourceNames") or ()
        if NAME.fullmatch(name)
    )


async def _names_instead(client: KubeClient, namespace: str, error: ListWatchError) -> list[str]:
    """A role with `resourceNames` allows no list of the namespace, but its apps can be asked for one by one."""
    if error.status == HTTPStatus.FORBIDDEN and namespace:
        with suppress(ApiError):
            path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
            review = await client.json("POST", path, body={"spec": {"namespace": namespace}})
            if names := names_in_rules(review.get("status") or {}):
                return sorted(names)
    raise _failure(error) from None


async def list_apps(
    client: KubeClient, namespace: str, labels: str, *, whole: bool = False
) -> AsyncIterator[Application]:
    """An empty namespace stands for all. With `whole`, those that a role names will not do."""
    try:
        async for page in ListWatch(client, APPLICATIONS, _decode, namespace, {"labelSelector": labels}).pages():
            for _, record in page.items:
                yield record.open()
    except ListWatchError as error:
        if whole:
            raise _failure(error) from None
        for name in await _names_instead(client, namespace, error):
            with suppress(NoSuchAppError), suppress_status(HTTPStatus.FORBIDDEN):
                app = await read_app(client, AppKey(namespace, name))
                if parse_selector(labels).matches(labels_of(app.raw)):
                    yield app


class AppWatch:
    """Every version of the selected apps, in order, starting with the present ones. It outlasts a lost connection.

    Each of its `sources` calls `add` and `note_state`.
    """

    def __init__(self, sources: int = 1) -> None:
        self.outage = ""  # why the apps cannot be seen at the moment
        self.error: ListWatchError | LockstepError | None = None  # why the watch has ended
        self._changes: deque[tuple[AppKey, bytes | None]] = deque()
        self._changed = anyio.Event()
        self._unlisted = set(range(sources))

    @property
    def has_news(self) -> bool:
        return bool(self._changes)

    def add(self, key: AppKey, body: bytes | None) -> None:
        self._changes.append((key, body))
        self._changed.set()

    def note_state(
        self, error: ListWatchError | LockstepError | None, *, transient: bool = False, source: int = 0
    ) -> None:
        """None says that the source has added all that there is."""
        self.outage = str(error or "")
        if error is None:
            self._unlisted.discard(source)
        elif self._unlisted or not transient:
            self.error = error
        self._changed.set()

    async def listed(self) -> None:
        while self._unlisted:
            await self._await_change()

    def drain(self) -> list[tuple[AppKey, Application | None]]:
        return [self._take() for _ in range(len(self._changes))]

    async def next(self) -> tuple[AppKey, Application | None]:
        """None for an app that is gone."""
        while not self._changes:
            await self._await_change()
        return self._take()

    def _take(self) -> tuple[AppKey, Application | None]:
        key, body = self._changes.popleft()
        return key, Application(msgspec.json.decode(body)) if body else None

    async def _await_change(self) -> None:
        if self.error:
            raise _failure(self.error)
        await self._changed.wait()
        self._changed = anyio.Event()


@asynccontextmanager
async def watch_apps(
    client: KubeClient, namespace: str, *, labels: str = "", name: str = ""
) -> AsyncIterator[AppWatch]:
    async def inform(watch: AppWatch, source: int, name: str) -> None:
        def note_state(error: ListWatchError | None) -> None:
            if store.doubt is None:
                watch.note_state(None, source=source)
            if error:
                watch.note_state(error, transient=error.transient)

        store: Store[AppKey, _Record] = Store(lambda key, _, new: watch.add(key, new.body if new else None))
        selectors = {"labelSelector": labels, "fieldSelector": f"metadata.name={name}" if name else ""}
        await Informer(
            "Application", ListWatch(client, APPLICATIONS, _decode, namespace, selectors), store, note_state
        ).run()

    names = [name]
    while True:
        watch = AppWatch(len(names))
        async with background_tasks() as tasks:
            for source, each in enumerate(names):
                tasks.start_soon(inform, watch, source, each)
            try:
                await watch.listed()
            except LockstepError:
                if names != [""] or not isinstance(watch.error, ListWatchError):
                    raise
                names = await _names_instead(client, namespace, watch.error)
            else:
                yield watch
                return
