"""ActiveReconciles a webhook on to the replicas that own its apps, through the annotation that any client would set."""

from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NoReturn

import anyio
import structlog

from queues.rate_limit import Backoff
from queues.tasks import for_each
from reconciler.cluster.applications import Applications
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, AppKey
from reconciler.model.objects import STATUS_MANAGER, Obj, annotations_of

log = structlog.get_logger()

_RETRY = Backoff(first=0.2, limit=10)


class RefreshRelay:
    def __init__(self, client: KubeClient, applications: Applications) -> None:
        self._client = client
        self._applications = applications
        self._due: set[AppKey] = set()
        self._asked = anyio.Event()

    def ask(self, key: AppKey) -> None:
        self._due.add(key)
        self._asked.set()

    async def run(self) -> NoReturn:
        failed_rounds = 0
        while True:
            await self._asked.wait()
            keys, self._due, self._asked = list(self._due), set(), anyio.Event()
            failed: list[AppKey] = []
            await for_each(keys, partial(self._annotate, failed))
            failed_rounds = failed_rounds + 1 if failed else 0
            if failed:
                await anyio.sleep(_RETRY.delay(failed_rounds))
                for key in failed:
                    self.ask(key)

    async def _annotate(self, failed: list[AppKey], key: AppKey) -> None:
        if (record := self._applications.last_seen(key)) is None:
            return
        try:
            try:
                await self._patch(key, record.open().raw)
            except KubeError as error:
                if not _is_conflict(error):
                    raise
                await self._patch(key, await self._client.json("GET", APPLICATIONS.path(*key)))
        except KubeError as error:
            if error.transient or _is_conflict(error):
                failed.append(key)
            else:
                log.warning("cannot pass a webhook on to the app's replica", app=str(key), error=str(error))

    async def _patch(self, key: AppKey, app: Obj) -> None:
        """Guarded by the version, so that a hard refresh that is pending stays hard."""
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        annotations = {REFRESH: annotations_of(app).get(REFRESH, "normal"), REFRESH_TIMESTAMP: stamp}
        await self._client.request(
            "PATCH",
            APPLICATIONS.path(*key),
            params={"fieldManager": STATUS_MANAGER},
            body={"metadata": {"resourceVersion": app["metadata"]["resourceVersion"], "annotations": annotations}},
            content_type="application/merge-patch+json",
        )


def _is_conflict(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
