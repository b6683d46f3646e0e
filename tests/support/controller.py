"""Fixtures that run the controller against the sandbox, and drive it as a user would."""

import time
import uuid
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import pytest
import structlog

from reconciler.kube.config import load_connection
from reconciler.manager.config import Config
from reconciler.manager.manager import Manager
from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.faultproxy import FaultProxy
from tests.support.waiting import eventually

ARGO = "argocd.argoproj.io/"
AUTO = {"prune": True, "selfHeal": True}
CASCADE = "resources-finalizer.argocd.argoproj.io"


def annotated(obj, **annotations):
    """`annotated(obj, sync_wave=1, hook="PreSync")` sets Argo CD's annotations."""
    named = {ARGO + name.replace("_", "-"): str(value) for name, value in annotations.items()}
    metadata = obj["metadata"]
    return obj | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | named}}


def config_map(name, value="1", **annotations):
    obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}
    return annotated(obj, **annotations) if annotations else obj


class Clock:
    """The controller's wall clock, which a test can move forward."""

    def __init__(self):
        self.offset = 0
        self._frozen_at = None

    def __call__(self):
        return (self._frozen_at or time.time()) + self.offset

    def freeze(self):
        """From now on only `offset` moves it, so that a slow machine runs into no limit."""
        self._frozen_at = time.time()


class Controller:
    """Runs in the test's own event loop. `stop` is as abrupt as a crash: nothing is saved or sent after it."""

    def __init__(self, tasks, config):
        self.config = config
        self.manager = None
        self._tasks = tasks

    async def start(self, **changes):
        self.config = replace(self.config, **changes)
        await self._tasks.start(self._run)

    async def stop(self):
        if self.manager:
            self._scope.cancel()
            await self._stopped.wait()

    async def restart(self, **changes):
        await self.stop()
        await self.start(**changes)

    async def _run(self, task_status):
        self._stopped = anyio.Event()
        try:
            with anyio.CancelScope() as self._scope:
                async with Manager(self.config) as self.manager:
                    task_status.started()
                    await anyio.sleep_forever()
        finally:
            self.manager = None
            self._stopped.set()


class App:
    def __init__(self, world, name):
        self.name = name
        self._world = world
        self._kube = world.kube

    async def get(self):
        return await self._kube.get("Application", self.name, self._world.home)

    async def status(self):
        return (await self.get()).get("status", {})

    async def patch(self, patch):
        return await self._kube.patch("Application", self.name, self._world.home, patch)

    async def delete(self):
        await self._kube.delete("Application", self.name, self._world.home)

    async def until(self, holds):
        """Waits for `holds(status)`, and returns that status."""

        async def check():
            status = await self.status()
            try:
                assert holds(status), status
            except (LookupError, TypeError) as error:
                raise AssertionError(f"{error!r} in {status}") from None
            return status

        return await eventually(check)

    async def refresh(self, kind="normal"):
        """Returns the status once the refresh has been answered."""
        await self.patch({"metadata": {"annotations": {ARGO + "refresh": kind}}})

        async def answered():
            app = await self.get()
            assert ARGO + "refresh" not in app["metadata"].get("annotations", {}), app.get("status")
            return app["status"]

        return await eventually(answered)

    async def push(self, files):
        """Commits, has the app notice, and returns the commit."""
        revision = self._world.repo.commit(files)
        await self.refresh()
        return revision

    async def request_sync(self, retry=None, **sync):
        operation = {"initiatedBy": {"username": "test"}, "sync": sync} | ({"retry": retry} if retry else {})
        await self.patch({"operation": operation, "status": {"operationState": None}})

    async def sync(self, **sync):
        """Returns the final operationState."""
        await self.request_sync(**sync)
        return await self.finished()

    async def finished(self, revision=None):
        def is_over(status):
            state = status["operationState"]
            return state["phase"] not in ("Running", "Terminating") and (
                revision is None or state["syncResult"]["revision"] == revision
            )

        return (await self.until(is_over))["operationState"]

    async def terminate(self):
        await self.patch({"status": {"operationState": {"phase": "Terminating"}}})

    async def synced(self, revision=None):
        """Waits until it is Synced and Healthy, with no operation under way."""
        return await self.until(
            lambda status: (
                (status["sync"]["status"], status["health"]["status"]) == ("Synced", "Healthy")
                and revision in (None, status["sync"].get("revision"))
                and status.get("operationState", {}).get("phase") not in ("Running", "Terminating")
            )
        )

    async def waiting_for(self, text):
        def waits(status):
            state = status["operationState"]
            return state["phase"] == "Running" and text in state["message"]

        return (await self.until(waits))["operationState"]

    async def condition(self, kind, text=""):
        """Waits for such a condition, and returns its message."""

        def messages(status):
            return [c["message"] for c in status["conditions"] if c["type"] == kind and text in c["message"]]

        return messages(await self.until(messages))[0]


class World:
    """A controller with a control namespace (`home`), a destination `namespace` and a repository of its own."""

    def __init__(self, kube, home, namespace, repo, proxy, controller, clock):
        self.kube = kube
        self.home = home
        self.namespace = namespace
        self.repo = repo
        self.proxy = proxy
        self.controller = controller
        self.clock = clock

    async def app(self, files=None, *, name="", automated=AUTO, options=(), source=None, metadata=None, **spec):
        """Commits the files, and creates an Application for the repository. Names differ between tests."""
        if files is not None:
            self.repo.commit(files)
        name = f"{name or 'app'}-{self.home[-8:]}"
        policy = {"syncOptions": list(options), **spec.pop("syncPolicy", {})}
        if "sources" not in spec:
            spec["source"] = {"repoURL": self.repo.url, "path": ".", "targetRevision": "main", **(source or {})}
        defaults = {
            "project": "default",
            "destination": {"server": IN_CLUSTER_SERVER, "namespace": self.namespace},
            "syncPolicy": policy if automated is None else policy | {"automated": automated},
        }
        head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        await self.kube.create(
            head | {"metadata": {"name": name, **(metadata or {})}, "spec": defaults | spec}, self.home
        )
        return App(self, name)

    async def get(self, kind, name):
        return await self.kube.get(kind, name, self.namespace)

    async def names(self, kind):
        found = {obj["metadata"]["name"] for obj in await self.kube.list(kind, self.namespace)}
        return found - {"kube-root-ca.crt"}

    async def configure(self, data, name="argocd-cm"):
        await self.kube.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}, self.home
        )
        if name == "argocd-cm" and self.controller.manager:
            await eventually(
                lambda: (settings := self.controller.manager.settings) is not None and settings.config == data
            )

    def writes(self, path="", **match):
        """The controller's writes in the destination namespace."""
        return self.proxy.writes(path=f"/namespaces/{self.namespace}/{path}", **match)

    async def pass_time(self, seconds, *apps):
        self.clock.offset += seconds
        for app in apps:
            await app.patch({"metadata": {"annotations": {"test/clock": str(self.clock.offset)}}})


@asynccontextmanager
async def open_world(kube, repo, proxy, *, start=True, **config):
    """Fails the test if a pass crashed, which the controller itself survives."""
    suffix = uuid.uuid4().hex[:8]
    home = f"home-{suffix}"
    await kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
    namespace = await kube.create_namespace(f"apps-{suffix}")
    clock = Clock()
    crashes = []

    def note_crash(_, level, event):
        if level in ("error", "exception"):
            crashes.append(event["event"])
        return event

    processors = structlog.get_config()["processors"]
    processors.insert(0, note_crash)
    try:
        async with anyio.create_task_group() as tasks:
            controller = Controller(tasks, Config(load_connection(proxy.kubeconfig), home, clock=clock, **config))
            if start:
                await controller.start()
            yield World(kube, home, namespace, repo, proxy, controller, clock)
            await controller.stop()
    finally:
        processors.remove(note_crash)
    assert not crashes


@pytest.fixture
async def world(kube, git_repo, fault_proxy):
    async with open_world(kube, git_repo, fault_proxy) as opened:
        yield opened


@pytest.fixture
async def own_world(own_sandbox, own_kube, git_repo):
    """On a control plane of its own, which the test may break or fill."""
    with FaultProxy(own_sandbox) as proxy:
        async with open_world(own_kube, git_repo, proxy) as opened:
            yield opened
