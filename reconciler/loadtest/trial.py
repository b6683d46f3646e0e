"""One side's run of one set-up on one cluster. Scenarios act, wait and measure through its `Trial`."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import anyio
from anyio import to_thread

from queues.tasks import background_tasks, for_each
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.loadtest import peer
from reconciler.loadtest.api import Api
from reconciler.loadtest.catalogue import PEERS, Plan, Side, Sizes
from reconciler.loadtest.clusters import Cluster, start_git_and_redis
from reconciler.loadtest.controllers import Controller, Launch, lockstep
from reconciler.loadtest.errors import LoadTestError, TimedOutError
from reconciler.loadtest.metering import FlowMetrics, Meter
from reconciler.loadtest.namespaces import Namespaces, own_identity
from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.tools import Tools
from reconciler.loadtest.watches import Predicate, Wait, Watch, operation_ended
from reconciler.loadtest.workloads import LABEL, App
from reconciler.manager.startup import check_access
from reconciler.model.application import GENERATE_PATHS, IN_CLUSTER_SERVER, REFRESH
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.manifests import KINDS, application, manifest, with_metadata
from reconciler.sandbox.processes import Workspace

_PROJECT = "loadtest"
_PROGRESS_EVERY = 10
_LIST_TIMEOUT = 60
_ONE_APP_TIMEOUT = 240  # more than the longest time between two polls


@dataclass(frozen=True)
class RunConfig:
    """What is the same for every trial of a run."""

    binaries: Binaries
    sizes: Sizes
    crd_files: Sequence[Path]
    peer: Path | None


class Trial(anyio.AsyncContextManagerMixin):
    """Within `async with`, the side is ready and has no app yet. The floor has no `controller`."""

    def __init__(self, plan: Plan, cluster: Cluster, config: RunConfig, say: Callable[[str], None]) -> None:
        self.cluster = cluster
        self.sizes = config.sizes
        self.say = say
        self.fleet: list[App] = []
        self._plan = plan
        self._config = config

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        cluster, sandbox, binaries = self.cluster, self.cluster.sandbox, self._config.binaries
        async with AsyncExitStack() as stack:
            workspace = stack.enter_context(Workspace())
            self.api = Api(await stack.enter_async_context(KubeClient(load_connection(cluster.kubeconfig))))
            self.namespaces = Namespaces(self.api)
            self.home = self.namespaces.home
            await check_access(self.api.client, self.home, sets=False, leases=True)
            if not sandbox:
                stack.push_async_callback(self._remove_namespaces)
            await self.namespaces.make("home")
            git, redis = (sandbox.git, sandbox.redis) if sandbox else await start_git_and_redis(workspace, binaries)
            self.repo = git.create(self.namespaces.prefix)
            await self._create_settings()

            self.proxy = stack.enter_context(Proxy(sandbox)) if sandbox and self._plan.setup == "faults" else None
            kubeconfig = self.proxy.kubeconfig if self.proxy else cluster.kubeconfig
            if cluster.disposable:
                kubeconfig = await own_identity(self.api, self.home, kubeconfig, workspace.folder / "kubeconfig")
            self.floor_api = Api(await stack.enter_async_context(KubeClient(load_connection(kubeconfig))))
            self.tools = Tools(workspace.folder / "tools", binaries.folder)
            self.controller = self._controller(Launch(workspace, kubeconfig, self.home, redis.url, self.tools.path))
            counter = cluster.audit or (FlowMetrics(self.api.client, self.home) if cluster.disposable else None)
            self.meter = Meter(self.controller, counter, sandbox, self.tools, self.namespaces)
            await self._start(stack)
            yield self

    async def _create_settings(self) -> None:
        """The project permits nothing outside the trial's own namespaces."""
        destination = {"server": IN_CLUSTER_SERVER, "namespace": self.name("*")}
        project = manifest("AppProject", _PROJECT, spec={"sourceRepos": [self.repo.url], "destinations": [destination]})
        for obj in (project, *(peer.settings_objects() if self._plan.side in PEERS else ())):
            await self.api.create(obj, self.home)

    def _controller(self, launch: Launch) -> Controller | None:
        if (side := self._plan.side) in PEERS:
            assert self._config.peer
            return peer.argocd(self._config.peer, launch, tuned=side is Side.TUNED)
        return lockstep(launch) if side is Side.LOCKSTEP else None

    async def _start(self, stack: AsyncExitStack) -> None:
        self.apps = Watch(self.api.client, KINDS["Application"], self.home)
        self.config_maps = Watch(self.api.client, KINDS["ConfigMap"], labelSelector=LABEL)
        self.jobs = Watch(self.api.client, KINDS["Job"], labelSelector=LABEL)
        self.deployments = Watch(self.api.client, KINDS["Deployment"], labelSelector=LABEL)  # for the floor only
        watches = [self.apps, self.config_maps, self.jobs, *([] if self.controller else [self.deployments])]
        tasks = await stack.enter_async_context(background_tasks())
        for watch in watches:
            tasks.start_soon(watch.run)
        if controller := self.controller:
            stack.push_async_callback(controller.stop)
            tasks.start_soon(controller.keep_sampling)
            await controller.start()
            self.say("started " + ", ".join(f"{each.name} (pid {each.pid})" for each in controller.components))
        with anyio.move_on_after(_LIST_TIMEOUT):
            while not all(watch.listed for watch in watches):
                await anyio.sleep(0.02)
            return
        raise TimedOutError("cannot watch ConfigMaps, Jobs and Deployments in all namespaces")

    async def _remove_namespaces(self) -> None:
        self.say(f"deleting {len(self.namespaces.made)} namespaces")
        if left := await self.namespaces.remove():
            self.say(f"warning: these namespaces are left, and can be deleted: {' '.join(left)}")

    @property
    def running(self) -> Controller:
        assert self.controller
        return self.controller

    def name(self, suffix: str) -> str:
        return f"{self.namespaces.prefix}-{suffix}"

    async def commit(self, *apps: App) -> str:
        def work() -> str:
            return self.repo.commit({path: content for app in apps for path, content in app.files().items()})

        return await to_thread.run_sync(work)

    async def create(self, app: App) -> None:
        tuned = self._plan.side is Side.TUNED
        obj = application(app.name, self.repo.url, app.name, app.namespace, *(peer.TUNED_SYNC_OPTIONS if tuned else ()))
        obj["spec"]["project"] = _PROJECT
        obj["spec"]["source"]["targetRevision"] = "refs/heads/main"
        if not app.automated:
            del obj["spec"]["syncPolicy"]
        hints = {GENERATE_PATHS: "."} if tuned else {}
        await self.api.create(with_metadata(obj, "annotations", hints), self.home)

    async def refresh(self, app: App, how: str = "normal") -> int:
        return await self.api.patch("Application", self.home, app.name, {"metadata": {"annotations": {REFRESH: how}}})

    async def request_sync(self, app: App, revision: str = "") -> Wait:
        """As Argo CD's command line does. The wait is for the end of that operation."""
        operation = {"initiatedBy": {"username": "loadtest"}, "sync": {"revision": revision} if revision else {}}
        patch = {"operation": operation, "status": {"operationState": None}}
        version = await self.api.patch("Application", self.home, app.name, patch)
        return self.apps.expect([app.name], lambda seen: seen.version > version and operation_ended(seen))

    async def until_apps(self, apps: Iterable[App], test: Predicate, goal: str, *, lengthy: bool = False) -> float:
        return await self.finish(self.apps.expect([app.name for app in apps], test), goal, lengthy=lengthy)

    async def finish(self, wait: Wait, goal: str, *, lengthy: bool = False) -> float:
        """Returns the time at which the wait's last event arrived. A `lengthy` one is for a whole fleet."""
        bound = self.sizes.timeout if lengthy else min(self.sizes.timeout, _ONE_APP_TIMEOUT)
        if not await self.ends_within(wait, bound, goal):
            raise TimedOutError(f"{wait.progress()} {goal} after {bound:g} s; {wait.describe_pending()}")
        return wait.at

    async def ends_within(self, wait: Wait, seconds: float, goal: str = "") -> bool:
        began = told = anyio.current_time()
        while wait.pending and (left := began + seconds - anyio.current_time()) > 0:
            with anyio.move_on_after(min(1, left)):
                await wait.over.wait()
            if self.controller:
                self.controller.check()
            if goal and anyio.current_time() - told >= _PROGRESS_EVERY:
                told = anyio.current_time()
                self.say(f"{wait.progress()} {goal} after {told - began:.0f} s")
        return not wait.pending

    async def verify(self, apps: Sequence[App]) -> dict[tuple[str, str], str]:
        """Checks by direct reads that the apps' objects are as in Git, and returns the UID and version of each."""
        wanted = {(obj["kind"], obj["metadata"]["name"]): obj for app in apps for obj in app.objects()}
        places = {(obj["kind"], app.namespace) for app in apps for obj in app.contents}
        versions = {}

        async def read(place: tuple[str, str]) -> None:
            for live in await self.api.list(*place, labels=LABEL):
                metadata = live["metadata"]
                if desired := wanted.get(key := (place[0], metadata["name"])):
                    if not contains(live | {"kind": key[0], "apiVersion": KINDS[key[0]].api_version}, desired):
                        raise LoadTestError(f"wrong result: {' '.join(key)} differs from Git")
                    versions[key] = f"{metadata['uid']} {metadata.get('generation') or metadata['resourceVersion']}"

        await for_each(places, read)
        if missing := sorted(wanted.keys() - versions.keys()):
            raise LoadTestError(f"wrong result: {len(missing)} objects are missing, such as {' '.join(missing[0])}")
        return versions


def contains(live: object, desired: object) -> bool:
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(contains(live.get(key), value) for key, value in desired.items())
    if isinstance(desired, list):
        return isinstance(live, list) and len(live) == len(desired) and all(map(contains, live, desired))
    return live == desired
