"""Lockstep as the chart installs it, with apps whose Pods really run."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass

import pytest

from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitRepository, run_git
from tests.support.containers import ROOT, run
from tests.support.controller import App, World, annotated, config_map
from tests.support.kube import connect
from tests.support.syncing import present
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

HOME, BUSYBOX, GIT_PORT = "lockstep", "busybox:1.37", 8418


def running(obj, script, **more):
    """The object with a real container."""
    container = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script], **more}
    obj["spec"]["template"]["spec"]["containers"] = [container]
    return obj


def until_released(name):
    """A script that ends once `release` has been called for its Pod."""
    return f"until [ -e /tmp/{name} ]; do sleep 0.2; done"


@pytest.fixture(scope="module")
def helm(binaries, kind, image):
    """Installs the chart, and upgrades it with each call."""

    def install(tag, *settings):
        repository = image.partition(":")[0]
        run("docker", "tag", image, f"{repository}:{tag}")
        run("kind", "load", "docker-image", f"--name={kind.name}", f"{repository}:{tag}")
        values = ",".join([f"--set=image.repository={repository}", f"image.tag={tag}", *settings])
        place = f"--kubeconfig={kind.kubeconfig}", f"--namespace={HOME}", "--create-namespace"
        run(binaries.helm, "upgrade", "--install", "lockstep", ROOT / "deploy/chart", *place, values, "--wait")

    install("first")
    yield install
    run(binaries.helm, "uninstall", "lockstep", f"--kubeconfig={kind.kubeconfig}", f"--namespace={HOME}", "--wait")


@dataclass
class Repository:
    """A branch of its own, on a Git server that the cluster reaches at `url`, and the test at `published`."""

    url: str
    published: str
    local: GitRepository

    def commit(self, files):
        revision = self.local.commit(files)
        self.local.git("push", "--force", self.published, f"main:{self.local.path.name}")
        return revision


@pytest.fixture(scope="module")
def git_urls(kind, image):
    command = (
        "-m",
        "reconciler.cli.stack",
        "git",
        "--host=0.0.0.0",
        f"--port={GIT_PORT}",
        "--webhook=http://127.0.0.1:1",
    )
    options = "--detach", "--network=kind", f"--publish=127.0.0.1::{GIT_PORT}", "--entrypoint=python"
    container = run("docker", "run", *options, image, *command)
    try:
        network = json.loads(run("docker", "inspect", container))[0]["NetworkSettings"]
        port, address = network["Ports"][f"{GIT_PORT}/tcp"][0]["HostPort"], network["Networks"]["kind"]["IPAddress"]
        yield f"http://{address}:{GIT_PORT}/apps.git", f"http://127.0.0.1:{port}/apps.git", container
    finally:
        run("docker", "rm", "--force", container)


class Cluster(World):
    async def app(self, files):
        return await super().app(files, name=self.namespace, source={"targetRevision": self.repo.local.path.name})

    async def pods(self, name):
        return await self.kube.list("Pod", self.namespace, labels=f"app={name}")

    async def running_pod(self, name):
        async def find():
            pods = await self.pods(name)
            return next((pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"), None)

        return await eventually(find)

    async def release(self, pod, name):
        await self.kube.kubectl("exec", f"--namespace={self.namespace}", pod, "--", "touch", f"/tmp/{name}")

    async def in_lockstep(self, container, *command):
        place = f"--namespace={HOME}", f"--container={container}"
        return await self.kube.kubectl("exec", *place, "deployment/lockstep", "--", *command)

    async def controllers(self):
        pods = await self.kube.list("Pod", HOME, labels="app.kubernetes.io/name=lockstep")
        return {pod["metadata"]["name"] for pod in pods}


@pytest.fixture
async def cluster(kind, helm, git_urls, tmp_path):
    url, published, container = git_urls
    await eventually(lambda: "sample apps" in run("docker", "logs", container))
    name = f"apps-{uuid.uuid4().hex[:6]}"
    run_git("init", "--quiet", "--bare", str(tmp_path / name))
    repository = Repository(url, published, GitRepository(tmp_path / name, ""))
    async with connect(kind) as kube:
        yield Cluster(kube, HOME, await kube.create_namespace(name), repository, None, None, None)
        print(await kube.kubectl("logs", f"--namespace={HOME}", "deployment/lockstep", "--tail=40"))


async def test_post_sync_waits_for_an_old_pod_with_a_slow_pre_stop(cluster):
    def version(number):
        pre_stop = {"preStop": {"exec": {"command": ["sh", "-c", until_released("stop")]}}}
        web = running(workload("Deployment", "web"), f"trap exit TERM; sleep 999{number} & wait", lifecycle=pre_stop)
        web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 600
        check = annotated(running(job(f"check-{number}"), "true"), hook="PostSync")
        return {"all.yaml": [web, check], "kustomization.yaml": {"resources": ["all.yaml"]}}

    app = await cluster.app(version(1))
    await app.synced()
    old = await cluster.running_pod("web")
    revision = await app.push(version(2))
    await app.waiting_for(f"old Pods to stop: {old}")
    assert (await cluster.get("Deployment", "web"))["status"]["replicas"] == 1  # Kubernetes calls it done
    assert await cluster.names("Job") == {"check-1"}
    await cluster.release(old, "stop")
    assert (await app.finished(revision))["phase"] == "Succeeded"
    assert await cluster.names("Job") == {"check-1", "check-2"}


async def test_why_explains_a_crash_loop(cluster):
    chart = {"apiVersion": "v2", "name": "web", "version": "1.0.0"}
    web = running(workload("Deployment", "web"), "echo out of luck; exit 42")
    app = await cluster.app({"Chart.yaml": chart, "templates/web.yaml": web})

    async def explained():
        said = await cluster.in_lockstep("controller", "lockstep", "why", app.name, f"--namespace={HOME}")
        assert "42" in said and "lockstep logs" in said, said
        logs = "lockstep", "logs", app.name, "deployment/web", f"--namespace={HOME}"
        assert "out of luck" in await cluster.in_lockstep("controller", *logs)

    await app.until(lambda status: status["health"]["status"] == "Progressing")
    await eventually(explained)


@pytest.mark.parametrize("mishap", ["killed", "upgraded"])
async def test_a_hook_runs_once_though_lockstep_is_replaced_meanwhile(cluster, helm, mishap):
    migrate = annotated(running(job("migrate"), until_released("done")), hook="PreSync")
    app = await cluster.app({"all.yaml": [migrate, config_map("after")]})
    pod, before = await cluster.running_pod("migrate"), await cluster.controllers()
    if mishap == "killed":
        with suppress(SandboxError):  # the shell may go down with the container
            await cluster.in_lockstep("controller", "sh", "-c", "kill -KILL -1")  # so it cannot release its Lease
        await cluster.kube.delete("Pod", *before, HOME, grace=0)
    else:
        helm("second")

    async def is_replaced():
        return (now := await cluster.controllers()) and now.isdisjoint(before)

    await eventually(is_replaced)
    await app.refresh()
    assert await cluster.names("ConfigMap") == set()
    await cluster.release(pod, "done")
    assert (await app.finished())["phase"] == "Succeeded"
    await present(cluster, "ConfigMap", "after")
    assert [each["metadata"]["name"] for each in await cluster.pods("migrate")] == [pod]


async def test_the_renderer_has_no_token_and_the_controller_reaches_redis(cluster):
    await (await cluster.app({"a.yaml": config_map("a")})).synced()
    assert await cluster.in_lockstep("renderer", "find", "/run/", "-name", "token") == ""
    keys = 'redis-cli --no-auth-warning -a "$REDIS_PASSWORD" dbsize'
    counted = await cluster.kube.kubectl(
        "exec", f"--namespace={HOME}", "deployment/lockstep-redis", "--", "sh", "-c", keys
    )
    assert int(counted) > 0


async def test_two_workers_hold_a_shard_each_and_deploy_the_app_of_a_set(cluster, helm):
    helm("first", "controller.workers=2")

    async def shards_are_spread():
        leases = {each["metadata"]["name"]: each["spec"] for each in await cluster.kube.list("Lease", HOME)}
        holders = {leases[f"lockstep-shard-{number}-of-2"]["holderIdentity"] for number in (1, 2)}
        assert len(holders) == 2 and all(holders)

    await eventually(shards_are_spread)
    cluster.repo.commit({"a.yaml": config_map("a")})
    app = {
        "project": "default",
        "source": {"repoURL": cluster.repo.url, "path": ".", "targetRevision": cluster.repo.local.path.name},
        "destination": {"name": "in-cluster", "namespace": cluster.namespace},
        "syncPolicy": {"automated": {}},
    }
    name = '{{ regexReplaceAll "[0-9]+" (slugify .team) "red" }}'
    spec = {
        "goTemplate": True,
        "generators": [{"list": {"elements": [{"team": "Team 22"}]}}],
        "template": {"metadata": {"name": name}, "spec": app},
    }
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": "teams"}}
    await cluster.kube.create(head | {"spec": spec}, HOME)
    await present(cluster, "ConfigMap", "a")
    await App(cluster, "team-red").synced()
