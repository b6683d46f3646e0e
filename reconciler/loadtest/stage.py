"""Sets up a trial on a cluster, and takes it down."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from queues.tasks import background_tasks
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.loadtest import peer
from reconciler.loadtest.api import KINDS, Api
from reconciler.loadtest.catalogue import PEERS, Plan, Side, Sizes
from reconciler.loadtest.clusters import Cluster
from reconciler.loadtest.controllers import Controller, Surroundings, lockstep
from reconciler.loadtest.errors import TimedOutError
from reconciler.loadtest.namespaces import Namespaces, own_identity
from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.requests import FlowMetrics
from reconciler.loadtest.tools import Tools
from reconciler.loadtest.trial import PROJECT, Trial
from reconciler.loadtest.watches import Watch
from reconciler.loadtest.workloads import LABEL, manifest
from reconciler.manager.startup import check_access
from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.git import GitServer
from reconciler.sandbox.processes import Workspace
from reconciler.sandbox.redis import RedisServer

_LIST_PATIENCE = 60


@dataclass(frozen=True)
class Kit:
    """What is the same for every turn of a run."""

    binaries: Binaries
    sizes: Sizes
    peer: Path | None = None


@asynccontextmanager
async def staged(plan: Plan, cluster: Cluster, kit: Kit, say: Callable[[str], None]) -> AsyncIterator[Trial]:
    """The side is ready, and has no app yet."""
    async with AsyncExitStack() as stack:
        workspace = stack.enter_context(Workspace())
        api = Api(await stack.enter_async_context(KubeClient(load_connection(cluster.kubeconfig))))
        namespaces = Namespaces(api)
        await check_access(api.client, f"{namespaces.prefix}-home", leases=True)
        if not cluster.sandbox:
            stack.push_async_callback(_clear, namespaces, say)
        home = await namespaces.make("home")
        git, redis = await _servers(cluster, workspace, kit.binaries)
        repo = git.create(namespaces.prefix)
        await _configure(api, home, namespaces.prefix, repo.url, plan.side)

        proxy = stack.enter_context(Proxy(cluster.sandbox)) if cluster.sandbox and plan.setup == "faults" else None
        kubeconfig = proxy.kubeconfig if proxy else cluster.kubeconfig
        if cluster.disposable:
            kubeconfig = await own_identity(api, home, kubeconfig, workspace.folder / "kubeconfig")
        bare = Api(await stack.enter_async_context(KubeClient(load_connection(kubeconfig))))
        counter = cluster.audit or (FlowMetrics(api.client, home) if cluster.disposable else None)
        tools = Tools(workspace.folder / "tools", kit.binaries.folder)
        controller = _controller(plan.side, kit, Surroundings(workspace, kubeconfig, home, redis.url, tools.path))

        apps = Watch(api.client, KINDS["Application"], home)
        others = [Watch(api.client, KINDS[kind], labelSelector=LABEL) for kind in ("ConfigMap", "Job", "Deployment")]
        watches = [apps, *(others[:2] if controller else others)]
        tasks = await stack.enter_async_context(background_tasks())
        for watch in watches:
            tasks.start_soon(watch.run)
        if controller:
            stack.push_async_callback(controller.stop)
            tasks.start_soon(controller.keep_sampling)
            await controller.start()
            say("started " + ", ".join(f"{each.name} (pid {each.pid})" for each in controller.components))
        await _listed(watches)
        yield Trial(
            *(plan.side, kit.sizes, say, cluster, api, bare, namespaces, home, repo, tools, counter, controller),
            proxy=proxy,
            apps=apps,
            config_maps=others[0],
            jobs=others[1],
            deployments=others[2],
        )


async def _servers(cluster: Cluster, workspace: Workspace, binaries: Binaries) -> tuple[GitServer, RedisServer]:
    if cluster.sandbox:
        return cluster.sandbox.git, cluster.sandbox.redis
    git, redis = GitServer(workspace), RedisServer(workspace, binaries.redis_server)
    await git.start()
    await redis.start()
    return git, redis


async def _configure(api: Api, home: str, prefix: str, repo_url: str, side: Side) -> None:
    """The project permits nothing outside the turn's own namespaces."""
    spec = {"sourceRepos": [repo_url], "destinations": [{"server": IN_CLUSTER_SERVER, "namespace": f"{prefix}-*"}]}
    await api.create(manifest("argoproj.io/v1alpha1", "AppProject", PROJECT, spec=spec), home)
    for obj in peer.settings_objects() if side in PEERS else ():
        await api.create(obj, home)


def _controller(side: Side, kit: Kit, around: Surroundings) -> Controller | None:
    if side in PEERS:
        assert kit.peer
        return peer.argocd(kit.peer, around, tuned=side is Side.TUNED)
    return lockstep(around) if side is Side.LOCKSTEP else None


async def _listed(watches: list[Watch]) -> None:
    with anyio.move_on_after(_LIST_PATIENCE):
        while not all(watch.listed for watch in watches):
            await anyio.sleep(0.02)
        return
    raise TimedOutError("cannot watch ConfigMaps, Jobs and Deployments in all namespaces")


async def _clear(namespaces: Namespaces, say: Callable[[str], None]) -> None:
    say(f"deleting {len(namespaces.made)} namespaces")
    if left := await namespaces.remove():
        say(f"warning: these namespaces are left, and can be deleted: {' '.join(left)}")
