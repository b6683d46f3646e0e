"""The four scenes of the demo. Each acts as a user would, says what it sees, and raises if that is wrong."""

import time
from functools import partial

import anyio
from anyio import to_thread

from reconciler.kube.client import KubeClient
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import Application
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.objects import Obj
from reconciler.sandbox import samples
from reconciler.sandbox.cluster import CONTROL_NAMESPACE
from reconciler.sandbox.demo.narrator import Narrator
from reconciler.sandbox.demo.observer import Observer, Rollout, deployed
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import WorkTree

_SHOP = "shop"
_CORE, _APPS = f"/api/v1/namespaces/{_SHOP}", f"/apis/apps/v1/namespaces/{_SHOP}"
_OLD_IMAGE, _NEW_IMAGE = "nginx:1.27-alpine", "nginx:1.28-alpine"
_TOO_MANY = 5


class Tour:
    def __init__(self, client: KubeClient, clone: WorkTree, narrator: Narrator) -> None:
        self._client = client
        self._clone = clone
        self._narrator = narrator
        self._say = narrator.event
        self._observer = Observer(client)
        self._revision = clone.git("rev-parse", "HEAD")

    async def play(self) -> None:
        scenes = {
            "The first sync": self._first_sync,
            "A commit rolls out, and PostSync waits for the old Pods": self._roll_out,
            "A change by hand is undone": self._heal_drift,
            "An emptied folder is held, not pruned": self._empty_folder,
        }
        for number, (title, scene) in enumerate(scenes.items(), 1):
            self._narrator.heading(f"{number}. {title}")
            await scene()

    async def _first_sync(self) -> None:
        async def deploy(manifest: Obj) -> None:
            await self._client.json("POST", APPLICATIONS.path(CONTROL_NAMESPACE), body=manifest)
            app = await self._deployed(manifest["metadata"]["name"])
            size = sum(not entry.get("hook") for entry in app.listed_resources)
            self._say(f"{app.key.name} is Synced and Healthy: {size} objects from a {app.status['sourceType']} source")

        async with anyio.create_task_group() as tasks:
            for manifest in samples.applications(self._clone.git("remote", "get-url", "origin")):
                tasks.start_soon(deploy, manifest)

    async def _roll_out(self) -> None:
        before = await self._client.json("GET", f"{_CORE}/pods")
        rollout = Rollout(before["items"])
        web = self._clone.folder / _SHOP / "web.yaml"
        web.write_text(web.read_text().replace(_OLD_IMAGE, _NEW_IMAGE))
        await self._push(f"Run the shop on {_NEW_IMAGE}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_pods, rollout, before)
            await self._quote_wait_for(set(rollout.old))
            await self._deployed(_SHOP)
        self._say(f"{_SHOP} is Synced and Healthy at {self._revision[:7]}")

    async def _follow_pods(self, rollout: Rollout, before: Obj) -> None:
        async with self._observer.changes(f"{_CORE}/pods", before, "the PostSync Job succeeded") as events:
            while not rollout.finished:
                if news := rollout.tell(*await anext(events)):
                    self._say(news)

    async def _quote_wait_for(self, pods: set[str]) -> None:
        def waits(app: Application) -> bool:
            return any(pod in app.operation_state.get("message", "") for pod in pods)

        app = await self._observer.until(_SHOP, "roll out", lambda app: waits(app) or deployed(app, self._revision))
        if waits(app):
            self._say(f'Lockstep says: "{app.operation_state["message"]}"')

    async def _heal_drift(self) -> None:
        path = f"{_APPS}/deployments"
        wanted = (await self._client.json("GET", f"{path}/web"))["spec"]["replicas"]
        started = time.monotonic()
        scaled = await self._client.json(
            "PATCH",
            f"{path}/web/scale",
            body={"spec": {"replicas": _TOO_MANY}},
            content_type="application/merge-patch+json",
        )
        self._say(f"Scaled the Deployment web from {wanted} replicas to {_TOO_MANY}, as `kubectl scale` would")
        async with self._observer.changes(path, scaled, "the Deployment web was scaled back") as events:
            while (await anext(events))[1]["spec"]["replicas"] != wanted:
                pass
        self._say(f"It is back at {wanted}, {(time.monotonic() - started) * 1000:.0f} ms later")
        await self._deployed(_SHOP)

    async def _empty_folder(self) -> None:
        def holds(app: Application) -> list[str]:
            return messages_of(app.status, ConditionType.PRUNE_HELD)

        before = await self._shop_objects()
        self._clone.git("rm", f"{_SHOP}/*.yaml")
        await self._push("Delete the shop's manifests by mistake")
        held = await self._observer.until(_SHOP, "hold its deletions", holds)
        self._say(f'Lockstep says: "{holds(held)[0]}"')

        self._clone.git("revert", "--no-commit", "HEAD")
        await self._push("Bring them back")
        await self._observer.until(_SHOP, "recover", lambda app: deployed(app, self._revision) and not holds(app))
        if lost := before.items() - (await self._shop_objects()).items():
            raise SandboxError(f"the hold did not keep {some_of(sorted(name for name, _ in lost))}")
        self._say(f"{_SHOP} is Synced and Healthy again, and none of its objects was deleted")

    async def _shop_objects(self) -> dict[str, str]:
        """Their UIDs, which would change if they were deleted and created anew."""
        paths = f"{_APPS}/deployments", f"{_APPS}/statefulsets", f"{_CORE}/services", f"{_CORE}/configmaps"
        return {
            f"{path}/{item['metadata']['name']}": item["metadata"]["uid"]
            for path in paths
            for item in (await self._client.json("GET", path))["items"]
        }

    async def _push(self, message: str) -> None:
        self._revision = await to_thread.run_sync(self._clone.push, message)
        self._say(f'Pushed {self._revision[:7]} "{message}"')

    async def _deployed(self, name: str) -> Application:
        return await self._observer.until(name, "become Synced and Healthy", partial(deployed, revision=self._revision))
