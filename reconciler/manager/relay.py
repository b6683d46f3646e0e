"""Passes a webhook on to the replicas that own its apps, through the annotation that any client would set."""

from datetime import UTC, datetime
from http import HTTPStatus

import structlog

from queues.controller import RETRY, Controller, Done, Result
from reconciler.cluster.applications import Applications
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, AppKey
from reconciler.model.objects import STATUS_MANAGER, Obj, annotations_of

log = structlog.get_logger()


class RefreshRelay:
    def __init__(self, client: KubeClient, applications: Applications) -> None:
        self._client = client
        self._applications = applications
        self._controller: Controller[AppKey, None] = Controller(workers=16)

    def ask(self, key: AppKey) -> None:
        self._controller.enqueue(key)

    async def run(self) -> None:
        await self._controller.run(self._annotate)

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
            log.warning("cannot pass a webhook on to the app's replica", app=str(key), error=str(error))
        return Done()

    async def _patch(self, key: AppKey, app: Obj) -> None:
        """Guarded by the version, so that a hard refresh that is pending stays hard."""
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        annotations = {REFRESH: annotations_of(app).get(REFRESH, "normal"), REFRESH_TIMESTAMP: stamp}
        await self._client.request(
            "PATCH",
            APPLICATIONS.path(*key),
            params={"fieldManager": STATUS_MANAGER},
            body={"metadata": {"resourceVersion": app["metadata"]["resourceVersion"], "annotations": annotations}},
            content_type=MERGE_PATCH,
        )
