"""`python -m reconciler.sandbox.kubelet.driver KUBECONFIG` watches Pods, and does what `lifecycle` decides.

It shares no informer or queue with the controller, so that a fault in those cannot hide in both at once.
"""

import asyncio
import math
import sys
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import anyio
import msgspec
import structlog

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.objects import Obj
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.sandbox.kubelet.lifecycle import Bind, Remove, Report, Timeline, Wait, next_action
from reconciler.sandbox.kubelet.status import node_manifest

log = structlog.get_logger()

_PODS = "/api/v1/pods"
_WORKERS = 16
_RETRY_DELAY = 0.25


@dataclass(slots=True)
class _Record:
    timeline: Timeline
    pod: Obj | None = None  # kept only while there is something to do, so that settled Pods cost almost nothing
    timer: asyncio.TimerHandle | None = None
    queued: bool = False


class Kubelet:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._records: dict[str, _Record] = {}
        self._due: asyncio.Queue[_Record] = asyncio.Queue()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(_WORKERS):
                tasks.start_soon(self._work)
            while True:
                try:
                    await self._register()
                    await self._watch(await self._list())
                except KubeError as error:
                    log.warning("lost track of the Pods, starting over", error=str(error))
                    await anyio.sleep(_RETRY_DELAY)

    async def _register(self) -> None:
        try:
            await self._client.request("POST", "/api/v1/nodes", body=node_manifest(time.time()))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    async def _list(self) -> str:
        gone, token = set(self._records), ""
        while True:
            page = await self._client.json("GET", _PODS, params={"limit": "500", "continue": token})
            for pod in page["items"]:
                gone.discard(pod["metadata"]["uid"])
                self._observe(pod)
            if not (token := page["metadata"].get("continue")):
                break
        for uid in gone:
            self._forget(uid)
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> None:
        while True:
            params = {
                "watch": "true",
                "resourceVersion": version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": "300",
            }
            async with self._client.stream(_PODS, params) as lines:
                async for line in lines:
                    event = msgspec.json.decode(line)
                    match event["type"], event["object"]:
                        case "ERROR", status:
                            raise ApiError.from_status(status)
                        case "DELETED", pod:
                            self._forget(pod["metadata"]["uid"])
                        case "ADDED" | "MODIFIED", pod:
                            self._observe(pod)
                    version = event["object"]["metadata"]["resourceVersion"]

    def _observe(self, pod: Obj) -> None:
        now = time.time()
        record = self._records.setdefault(pod["metadata"]["uid"], _Record(Timeline(seen=now)))
        record.timeline = record.timeline.observe(pod, now)
        pod["metadata"].pop("managedFields", None)
        record.pod = pod
        self._enqueue(record)

    def _forget(self, uid: str) -> None:
        if record := self._records.pop(uid, None):
            record.pod = None

    def _enqueue(self, record: _Record) -> None:
        if not record.queued:
            record.queued = True
            self._due.put_nowait(record)

    async def _work(self) -> None:
        while True:
            record = await self._due.get()
            record.queued = False
            if (pod := record.pod) is None:
                continue
            delay = await self._advance(pod, record.timeline)
            if record.pod is not pod:
                continue  # a newer version has come, and is queued
            if record.timer:
                record.timer.cancel()
            if delay == math.inf:
                record.pod = record.timer = None
            else:
                record.timer = asyncio.get_running_loop().call_later(delay, self._enqueue, record)

    async def _advance(self, pod: Obj, timeline: Timeline) -> float:
        """Returns how soon to look at this version of the Pod again. A write brings a new version by itself."""
        metadata, now = pod["metadata"], time.time()
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        try:
            match next_action(pod, timeline, now):
                case Wait(until):
                    return until - now
                case Bind():
                    identity = {"name": metadata["name"], "uid": metadata["uid"]}
                    body: Obj = {"metadata": identity, "target": {"kind": "Node", "name": NODE_NAME}}
                    await self._client.request("POST", f"{path}/binding", body=body)
                case Report(status):
                    body = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
                    merge = "application/merge-patch+json"
                    await self._client.request("PATCH", f"{path}/status", body=body, content_type=merge)
                case Remove():
                    body = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                    await self._client.request("DELETE", path, body=body)
        except KubeError as error:
            outdated = isinstance(error, ApiError) and error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
            if not outdated:
                log.warning("cannot update a Pod", pod=path, error=str(error))
                return _RETRY_DELAY if error.transient else 10 * _RETRY_DELAY
        return math.inf


async def main(kubeconfig: Path) -> None:
    async with KubeClient(load_connection(kubeconfig)) as client:
        await Kubelet(client).run()


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), backend_options={"use_uvloop": True})
