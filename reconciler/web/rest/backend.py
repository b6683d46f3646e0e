"""What the endpoints share: the apps as this replica sees them, and who may see and change them."""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

import anyio

from reconciler.explain.apps import NoSuchAppError
from reconciler.explain.inspector import Inspector
from reconciler.explain.results import AppSummary
from reconciler.explain.summary import history, hold_of, summarize
from reconciler.explain.timeline import timeline
from reconciler.kube.client import KubeClient
from reconciler.manager.manager import Manager
from reconciler.model.application import AppKey, Application
from reconciler.settings import Settings
from reconciler.web.common import HttpError
from reconciler.web.rest.access import Access, Scope, User
from reconciler.web.rest.messages import AppDetail

_SLICE = 0.005  # seconds of work between two turns of the event loop


class Backend:
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.access = Access(manager.client)
        self.inspector = Inspector(
            manager.client,
            manager.config.namespace,
            settings=self.settings,
            renderer=manager.renderer,
            health=manager.health,
        )
        self._summarizing = anyio.Lock()

    def settings(self) -> Settings:
        """Raises unless the apps can be seen as they are: an old or partial list must not pass for the truth."""
        if self.manager.settings is None or self.manager.applications.doubt:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, self.manager.not_ready)
        return self.manager.settings

    def app(self, key: AppKey) -> Application:
        self.settings()
        if (record := self.manager.applications.last_seen(key)) is None:
            raise NoSuchAppError(f"there is no app {key.name} in the namespace {key.namespace}")
        return record.open()

    async def scope(self, user: User) -> Scope:
        self.settings()
        namespaces = {key.namespace for key, _ in self.manager.applications.records()}
        return await self.access.scope(user, namespaces | {self.manager.config.namespace})

    async def why_read_only(self, user: User, key: AppKey) -> str:
        if self.manager.config.shadow:
            return "Lockstep runs with --shadow, and writes nothing"
        return await self.access.why_not_change(user, key)

    async def summaries(self, keys: Iterable[AppKey]) -> AsyncIterator[tuple[AppSummary, ...]]:
        """In small batches. However many ask, the controller has a turn after each. Apps that are gone are left out."""
        pending = sorted(keys, reverse=True)
        while pending:
            batch: list[AppSummary] = []
            async with self._summarizing:
                until = time.perf_counter() + _SLICE
                while pending and (not batch or time.perf_counter() < until):
                    if record := self.manager.applications.last_seen(pending.pop()):
                        batch.append(summarize(record.open()))
            yield tuple(batch)


@dataclass(frozen=True)
class Call:
    """A request whose user is known, and has the right that its endpoint asks for."""

    backend: Backend
    user: User
    key: AppKey  # its name is empty where the path has none
    query: Mapping[str, str]

    @property
    def app(self) -> Application:
        return self.backend.app(self.key)

    @property
    def client(self) -> KubeClient:
        return self.backend.manager.client

    async def detail(self, app: Application) -> AppDetail:
        read_only = await self.backend.why_read_only(self.user, app.key)
        return AppDetail(summarize(app), timeline(app), history(app), hold_of(app), read_only)
