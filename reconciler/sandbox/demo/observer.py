"""What the tour sees, all of it read from the API server."""

import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import anyio

from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import Application
from reconciler.model.conditions import some_of
from reconciler.model.objects import Obj, dig, labels_of
from reconciler.sandbox.cluster import CONTROL_NAMESPACE
from reconciler.sandbox.errors import SandboxError

_TIMEOUT = 90  # under the interval of polling, so only the webhook can announce a push in time
_HOOKS = {"migrate": "PreSync", "smoke-test": "PostSync"}


def deployed(app: Application, revision: str) -> bool:
    seen = dig(app.status, "sync", "revision"), dig(app.status, "sync", "status"), dig(app.status, "health", "status")
    return seen == (revision, "Synced", "Healthy") and not (app.operation_in_progress or app.requested_operation)


class Observer:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def until(self, name: str, goal: str, reached: Callable[[Application], object]) -> Application:
        """Raises as soon as the app reports an error."""
        state = "nothing was read"
        with anyio.move_on_after(_TIMEOUT):
            while not reached(app := await self._application(name)):
                if problem := _problem(app):
                    raise SandboxError(f"{name} did not {goal}: {problem}")
                state = _state(app)
                await anyio.sleep(0.05)
            return app
        raise SandboxError(f"{name} did not {goal} within {_TIMEOUT} s: {state}")

    @asynccontextmanager
    async def changes(self, path: str, since: Obj, goal: str) -> AsyncIterator[AsyncIterator[tuple[str, Obj]]]:
        """The events of a collection after the version of `since`. Raises unless the block ends in time."""

        async def events(lines: AsyncIterator[bytes]) -> AsyncIterator[tuple[str, Obj]]:
            async for event in (json.loads(line) async for line in lines):
                if event["type"] == "ERROR":
                    raise ApiError.from_status(event["object"])
                yield event["type"], event["object"]
            raise SandboxError(f"the watch ended before {goal}")

        params = {"watch": "true", "resourceVersion": since["metadata"]["resourceVersion"]}
        with anyio.move_on_after(_TIMEOUT) as scope:
            async with self._client.stream(path, params) as lines:
                yield events(lines)
        if scope.cancelled_caught:
            raise SandboxError(f"{_TIMEOUT} s passed before {goal}")

    async def _application(self, name: str) -> Application:
        return Application(await self._client.json("GET", APPLICATIONS.path(CONTROL_NAMESPACE, name)))


def _problem(app: Application) -> str:
    if app.operation_state.get("phase") in ("Failed", "Error"):
        return f"its sync failed: {app.operation_state.get('message')}"
    return "; ".join(each["message"] for each in app.status.get("conditions", ()) if each["type"].endswith("Error"))


def _state(app: Application) -> str:
    sync, health = (dig(app.status, part, "status") or "Unknown" for part in ("sync", "health"))
    return f"it is {sync} and {health}; {app.operation_state.get('message') or 'no sync has started'}"


class Rollout:
    """Describes the shop's rollout from its Pods' events. They come from one watch, so their order is the true one."""

    def __init__(self, pods_before: Iterable[Obj]) -> None:
        pods = list(pods_before)
        self.old = {pod["metadata"]["name"] for pod in pods if labels_of(pod).get("app") == "web"}
        self.finished = False
        self._told = {pod["metadata"]["name"] for pod in pods}

    def tell(self, event_type: str, pod: Obj) -> str:
        """The news in this event, if any. Raises if PostSync began too early."""
        name, job = pod["metadata"]["name"], labels_of(pod).get("job-name", "")
        if event_type == "DELETED" and name in self.old:
            self.old.remove(name)
            return f"Old Pod {name} is gone"
        if name in self._told:
            return ""
        phase = _HOOKS.get(job)
        if phase == "PostSync" and self.old:
            raise SandboxError(f"the PostSync Job started while old Pods still ran: {some_of(sorted(self.old))}")
        if dig(pod, "status", "phase") != ("Succeeded" if phase else "Running"):
            return ""
        self._told.add(name)
        self.finished = phase == "PostSync"
        return f"{phase} Job {job} succeeded" if phase else f"New Pod {name} is running"
