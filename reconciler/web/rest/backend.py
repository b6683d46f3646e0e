"""What the endpoints share: the apps as this replica sees them, and who may see and change them."""

import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import msgspec

from reconciler.explain.apps import NoSuchAppError, read_app
from reconciler.explain.results import AppSummary
from reconciler.explain.set_inspector import SetInspector
from reconciler.explain.sets import is_ours, read_set
from reconciler.explain.summary import history, hold_of, summarize
from reconciler.explain.timeline import timeline
from reconciler.kube.client import KubeClient
from reconciler.manager.manager import Manager
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import ApplicationSet, names_set
from reconciler.settings import Settings
from reconciler.web.common import HttpError
from reconciler.web.rest.access import Access, Scope, User
from reconciler.web.rest.acting import Request, perform
from reconciler.web.rest.messages import AppDetail, Refusals, Written
from reconciler.web.rest.rights import Right

_SLICE = 0.005  # seconds of work between two turns of the event loop


class Backend:
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.access = Access(manager.client)
        self.inspector = SetInspector(
            manager.client,
            manager.config.namespace,
            settings=self.settings,
            renderer=manager.renderer,
            health=manager.health,
            applications=manager.applications,
            http=manager.generators.http,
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
            raise NoSuchAppError(key)
        return record.open()

    def require_ours(self, key: AppKey) -> None:
        """An app in a namespace that is not ours is another controller's."""
        is_listed = is_ours(key, self.manager.config.namespace, self.settings()) or not names_set(key)
        if not (is_listed and self.manager.applications.covers(key)):
            raise NoSuchAppError(key)

    async def read_set(self, key: AppKey) -> ApplicationSet:
        self.require_ours(key)
        return await read_set(self.manager.client, key)

    async def scope(self, user: User) -> Scope:
        self.settings()
        namespaces = {key.namespace for key, _ in self.manager.applications.records()}
        return await self.access.scope(user, namespaces | {self.manager.config.namespace})

    async def why_not_act(self, user: User, right: Right, key: AppKey) -> str:
        if self.manager.config.shadow:
            return "Lockstep runs with --shadow, and writes nothing"
        return await self.access.why_not(user, right, key)

    async def refusals(self, user: User, key: AppKey) -> Refusals:
        return Refusals(
            sync=await self.why_not_act(user, Right.SYNC, key),
            approve=await self.why_not_act(user, Right.APPROVE, key),
            log=await self.access.why_not(user, Right.LOG, key),
        )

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
class UserRights:
    """To the apps and sets around the one that a request names."""

    backend: Backend
    user: User

    async def read(self, key: AppKey) -> Application:
        await self.backend.access.require_reading(self.user, key)
        return self.backend.app(key)

    async def read_set(self, key: AppKey) -> ApplicationSet:
        await self.backend.access.require_reading(self.user, key)
        return await self.backend.read_set(key)

    async def readable(self, keys: Collection[AppKey]) -> Collection[AppKey]:
        return await self.backend.access.readable(self.user, keys)

    async def may_sync(self, key: AppKey) -> bool:
        return not await self.backend.access.why_not(self.user, Right.SYNC, key)

    async def may_read_logs(self, key: AppKey) -> bool:
        return not await self.backend.access.why_not(self.user, Right.LOG, key)

    async def may_edit(self, key: AppKey) -> bool:
        return await self.backend.access.may_edit(self.user, key)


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
    def rights(self) -> UserRights:
        return UserRights(self.backend, self.user)

    @property
    def client(self) -> KubeClient:
        return self.backend.manager.client

    async def read(self) -> Application:
        """Past the cache, which may lag behind a write through another replica."""
        self.backend.require_ours(self.key)
        return await read_app(self.client, self.key)

    async def revision(self) -> str:
        """Of a diff. Whoever can push a branch could otherwise have it rendered with the controller's rights."""
        revision = self.query.get("revision", "")
        if revision and (refusal := await self.backend.access.why_not(self.user, Right.SYNC, self.key)):
            raise HttpError(HTTPStatus.FORBIDDEN, f"{refusal}, which a diff at another revision takes")
        return revision

    async def detail(self, app: Application) -> AppDetail:
        refusals = await self.backend.refusals(self.user, app.key)
        read_only = refusals.approve and refusals.sync
        return AppDetail(summarize(app), timeline(app), history(app), hold_of(app), read_only, refusals)

    async def act(self, request: Request) -> Written:
        app = await perform(self.client, self.key, request, self.user.name)
        return Written(**msgspec.structs.asdict(await self.detail(app)), object=app.raw)
