"""Passes a webhook on to the replicas that own its apps, through the annotation that any client would set."""

from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NoReturn

import anyio
import structlog

from queues.backoff import Backoff
from queues.fanout import for_each
from reconciler.control.applications import APPLICATIONS, STATUS_MANAGER, Applications
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import REFRESH, REFRESH_TIMESTAMP, AppKey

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
        # A hard refresh that is pending stays hard, so the patch is guarded by the version that this is read from.
        kind = record.open().annotations.get(REFRESH, "normal")
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata = {"resourceVersion": str(record.version), "annotations": {REFRESH: kind, REFRESH_TIMESTAMP: stamp}}
        try:
            await self._client.request(
                "PATCH",
                APPLICATIONS.path(*key),
                params={"fieldManager": STATUS_MANAGER},
                body={"metadata": metadata},
                content_type="application/merge-patch+json",
            )
        except KubeError as error:
            if error.transient or (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                failed.append(key)
            else:
                log.warning("cannot pass a webhook on to the app's replica", app=str(key), error=str(error))
