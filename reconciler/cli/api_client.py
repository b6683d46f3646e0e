"""The app commands' client for `--server`: it talks only to Lockstep's API."""

import random
from collections.abc import AsyncIterator, Mapping, Sequence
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
from reconciler.explain.results import Emit, Events, Explanation, History, LogEnd, LogMessage, Preview, SetSummary, Tree
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.model.application import AppKey, Application, Part
from reconciler.model.application_set import PREFIX, ApplicationSet, names_set
from reconciler.model.objects import Obj
from reconciler.web.rest.acting import Request, SetRequest, verb_of
from reconciler.web.rest.messages import Heartbeat, ObjectChanges, SetList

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

    def inspect(
        self, app: Application | ApplicationSet, options: LocalOptions
    ) -> AbstractAsyncContextManager[AppInspector]:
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

    async def read_set(self, key: AppKey) -> ApplicationSet:
        return ApplicationSet(await self._call(key, "object", Obj))

    async def list_sets(self, namespace: str) -> Sequence[SetSummary]:
        with suppress_status(HTTPStatus.NOT_FOUND):  # an older server
            listed = await self._http.call("applicationsets", {}, SetList, None)
            return [each for each in listed.application_sets if namespace in ("", each.namespace)]
        return []

    async def act_on_set(self, key: AppKey, request: SetRequest) -> None:
        await self._call(key, verb_of(request), _Written, request)

    async def set_tree(self, appset: ApplicationSet) -> Tree:
        return await self._call(appset.command_key, "tree", Tree)

    async def set_why(self, appset: ApplicationSet) -> Explanation:
        return await self._call(appset.command_key, "why", Explanation)

    async def set_diff(self, appset: ApplicationSet, *, revision: str = "", local: Path | None = None) -> Preview:
        assert local is None, "the command refuses it"
        return await self._call(appset.command_key, "diff", Preview, revision=revision)

    async def _call(self, key: AppKey, what: str, reply: type[T], body: object = None, **query: str) -> T:
        path = f"{'applicationsets' if names_set(key) else 'applications'}/{key.name.removeprefix(PREFIX)}/{what}"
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
