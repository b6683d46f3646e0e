"""Asks apps to look for new commits, whichever replica has them, through the annotation that clients set."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from http import HTTPStatus

import anyio
import structlog
from cachetools import TTLCache

from queues.controller import RETRY, Controller, Done, Result
from reconciler.cluster.applications import Applications
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, AppKey, Application, revisions_within
from reconciler.model.objects import STATUS_MANAGER, Obj, annotations_of

log = structlog.get_logger()

_MOST_ASKED = 100_000
_ANSWER_LASTS = 600


class RefreshRelay:
    def __init__(self, client: KubeClient, applications: Applications) -> None:
        self._client = client
        self._applications = applications
        self._controller: Controller[AppKey, None] = Controller(workers=16)
        self._asked: TTLCache[tuple[str, tuple[str, ...]], float] = TTLCache(
            _MOST_ASKED, _ANSWER_LASTS, anyio.current_time
        )
        # When the last request of an app was sent, and the version that it made.
        self._sent: TTLCache[AppKey, tuple[float, int]] = TTLCache(_MOST_ASKED, _ANSWER_LASTS, anyio.current_time)

    def ask(self, key: AppKey) -> None:
        self._controller.enqueue(key)

    def has_fetched(self, app: Application, commits: tuple[str, ...]) -> bool:
        """Whether the app has looked at its repository since these were seen there. If not, it is asked to.

        Its status is then for a commit that is no older, with no need to compare histories.
        """
        question = app.uid, (*commits, *revisions_within(app.status.get("sync")))
        if question not in self._asked:
            self._asked[question] = anyio.current_time()
            self.ask(app.key)
        sent_at, version = self._sent.get(app.key, (-math.inf, 0))
        is_later = int(app.raw["metadata"]["resourceVersion"]) > version
        return sent_at >= self._asked[question] and is_later and app.refresh_request is None

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.run, self._annotate)
            with self._applications.changes() as changes:
                async for keys in changes:
                    self._tell_indirect_dependents(keys)

    def _tell_indirect_dependents(self, keys: Iterable[AppKey]) -> None:
        """They wait for the app too, though the apps between may have nothing to show for it."""
        dependents_of = self._applications.dependents_of
        between = {each for key in keys for each in dependents_of(key)}
        waiting = list(between)
        for key in waiting:
            if dependents := dependents_of(key):
                self._applications.tell_neighbours(key)
                waiting += dependents - between
                between |= dependents

    async def _annotate(self, key: AppKey) -> Result:
        if (record := self._applications.last_seen(key)) is None:
            return Done()
        try:
            with suppress_status(HTTPStatus.CONFLICT):  # the cache is behind
                await self._patch(key, record.open().raw)
                return Done()
            await self._patch(key, await self._client.json("GET", APPLICATIONS.path(*key)))
        except KubeError as error:
            if error.transient or (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                return RETRY
            log.warning("cannot request a refresh", app=str(key), error=str(error))
        return Done()

    async def _patch(self, key: AppKey, app: Obj) -> None:
        """Guarded by the version, so that a hard refresh that is pending stays hard."""
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        annotations = {REFRESH: annotations_of(app).get(REFRESH, "normal"), REFRESH_TIMESTAMP: stamp}
        began = anyio.current_time()
        reply = await self._client.json(
            "PATCH",
            APPLICATIONS.path(*key),
            params={"fieldManager": STATUS_MANAGER},
            body={"metadata": {"resourceVersion": app["metadata"]["resourceVersion"], "annotations": annotations}},
            content_type=MERGE_PATCH,
        )
        self._sent[key] = began, int(reply["metadata"]["resourceVersion"])
        self._applications.tell_neighbours(key)  # the answer may have come before the reply
        self._tell_indirect_dependents([key])
