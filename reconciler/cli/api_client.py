"""The app commands' client for `--server`: it talks only to Lockstep's API."""

import random
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from queues.tasks import background_tasks
from reconciler.cli.api_http import ApiHttp
from reconciler.cli.client import AppInspector, LocalOptions
from reconciler.explain.apps import AppWatch, version_of
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import Emit, Events, Explanation, History, LogEnd, LogMessage, Preview, Tree
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import AppKey, Application, Part
from reconciler.model.objects import Obj
from reconciler.web.rest.acting import Request, verb_of
from reconciler.web.rest.messages import Heartbeat, ObjectChanges

T = TypeVar("T")

_FIRST_DELAY, _MAX_DELAY = 0.1, 5.0  # seconds before a lost stream is opened again


class _Written(Part, frozen=True):
    object: Obj


class ApiAppClient:
    def __init__(self, http: ApiHttp) -> None:
        self._http = http

    async def read(self, key: AppKey) -> Application:
        return Application(await self._call(key, "object", Obj))

    async def list(self, namespace: str, labels: str) -> AsyncIterator[Application]:
        query = {"namespace": namespace, "labelSelector": labels, "watch": "false"}
        async with self._http.stream("objects", query, ObjectChanges) as messages:
            async for message in messages:
                for raw in message.changed:
                    yield Application(msgspec.json.decode(raw))
                if message.complete:
                    return

    @asynccontextmanager
    async def watch(self, namespace: str, *, labels: str = "", name: str = "") -> AsyncIterator[AppWatch]:
        watch, path = AppWatch(), f"applications/{name}/object" if name else "objects"
        async with background_tasks() as tasks:
            tasks.start_soon(self._feed, watch, path, {"namespace": namespace, "labelSelector": labels})
            await watch.listed()
            yield watch

    def inspect(self, app: Application, options: LocalOptions) -> AbstractAsyncContextManager[AppInspector]:
        return nullcontext(self)

    async def act(self, key: AppKey, request: Request) -> Application:
        return Application((await self._call(key, verb_of(request), _Written, request)).object)

    async def tree(self, app: Application) -> Tree:
        return await self._call(app.key, "tree", Tree)

    async def events(self, app: Application) -> Events:
        return await self._call(app.key, "events", Events)

    async def history(self, app: Application) -> History:
        return await self._call(app.key, "history", History)

    async def why(self, app: Application) -> Explanation:
        return await self._call(app.key, "why", Explanation)

    async def logs(self, app: Application, query: LogQuery, emit: Emit) -> None:
        """A lost stream is not opened again, since that would repeat or skip lines."""
        fields = msgspec.structs.asdict(query) | {"namespace": app.key.namespace}
        asked = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in fields.items()}
        async with self._http.stream(f"applications/{app.key.name}/logs", asked, LogMessage | Heartbeat) as messages:
            async for message in messages:
                if not isinstance(message, Heartbeat):
                    await emit(message)
                if isinstance(message, LogEnd):
                    return

    async def diff(
        self, app: Application, *, revision: str = "", local: Path | None = None, children: bool = True
    ) -> Preview:
        assert local is None, "the command refuses it"
        return await self._call(app.key, "diff", Preview, revision=revision, children="" if children else "false")

    async def _call(self, key: AppKey, what: str, reply: type[T], body: object = None, **query: str) -> T:
        path = f"applications/{key.name}/{what}"
        return await self._http.call(path, query | {"namespace": key.namespace}, reply, body)

    async def _feed(self, watch: AppWatch, path: str, query: Mapping[str, str]) -> None:
        """Each stream starts with every app, so what a new one lacks was deleted while there was none."""
        known: dict[str, tuple[AppKey, int]] = {}
        delay = _FIRST_DELAY
        while True:
            missing, was_open = set(known), False
            try:
                async with self._http.stream(path, query, ObjectChanges | Heartbeat) as messages:
                    async for message in messages:
                        if isinstance(message, Heartbeat):
                            continue
                        for raw in message.changed:
                            app = Application(msgspec.json.decode(raw))
                            missing.discard(name := str(app.key))
                            if known.get(name) != (seen := (app.key, version_of(app))):
                                known[name] = seen
                                watch.add(app.key, bytes(raw))
                        for name in known.keys() & {*message.removed, *(missing if message.complete else ())}:
                            watch.add(known.pop(name)[0], None)
                        if message.complete:
                            watch.note_state(None)
                            delay, was_open = _FIRST_DELAY, True
            except KubeError as error:
                # The token of an open stream expires in the end, and its file may have a new one by then.
                expired = was_open and isinstance(error, ApiError) and error.status == HTTPStatus.UNAUTHORIZED
                watch.note_state(error, transient=error.transient or expired)
            await anyio.sleep(random.uniform(delay / 2, delay))
            delay = min(delay * 2, _MAX_DELAY)
