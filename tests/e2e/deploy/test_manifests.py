"""The Kustomize base and overlays on the real API server, and their containers' own commands under their own rights."""

import functools
import json
import re
import secrets
import subprocess
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import yaml
from redis import AuthenticationError, Redis

from reconciler.sandbox.processes import LOOPBACK, Workspace, answers
from tests.support.chartservers import chart_files
from tests.support.containers import ROOT, Host
from tests.support.controller import World, annotated
from tests.support.deleting import deleted
from tests.support.marks import first_and_slow
from tests.support.sets import create_set, elements, folders
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

OVERLAYS = sorted(f"overlays/{path.name}" for path in (ROOT / "deploy/overlays").iterdir())
PASSWORD = secrets.token_hex(24)
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


@pytest.fixture(scope="module")
def build(binaries, tmp_path_factory):
    @functools.cache
    def build(name, namespace="argocd"):
        folder = tmp_path_factory.mktemp("kustomization")
        (folder / "deploy").symlink_to(ROOT / "deploy")
        (folder / "kustomization.yaml").write_text(
            json.dumps({"namespace": namespace, "resources": [f"deploy/{name}"]})
        )
        done = subprocess.run([binaries.kustomize, "build", folder], capture_output=True, check=True)
        assert not done.stderr
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(done.stdout)}

    return build


@pytest.fixture
def home():
    return f"home-{uuid.uuid4().hex[:8]}"


async def install(kube, objects, home):
    """Returns one Pod of each Deployment, as the API server admitted it."""
    await kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": RESTRICTED}})
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects.values())})
    await kube.kubectl("apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-f", "-", stdin=listed)
    wanted = {name: obj["spec"]["replicas"] for (kind, name), obj in objects.items() if kind == "Deployment"}

    async def created():
        pods = await kube.list("Pod", home)
        names = [pod["metadata"]["labels"]["app.kubernetes.io/name"] for pod in pods]
        assert {name: names.count(name) for name in names} == wanted
        return dict(zip(names, pods, strict=True))

    return await eventually(created)


def as_process(host, pod, name, **more_variables):
    """Does what the kubelet and the image's entry point would."""
    container = next(each for each in pod["spec"]["containers"] if each["name"] == name)
    known = {"metadata.namespace": pod["metadata"]["namespace"], ("lockstep-redis", "password"): PASSWORD}
    known["argocd-redis", "auth"] = PASSWORD
    variables = {}

    def expanded(text):
        return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)

    for variable in container.get("env", ()):
        match variable.get("valueFrom"):
            case {"fieldRef": field}:
                variables[variable["name"]] = known[field["fieldPath"]]
            case {"secretKeyRef": secret}:
                variables[variable["name"]] = known[secret["name"], secret["key"]]
            case None:
                variables[variable["name"]] = expanded(variable["value"])
    command = [*container.get("command", ["lockstep"]), *map(expanded, container["args"])]
    assert PASSWORD not in " ".join(command)
    mounts = {mount["mountPath"]: mount["name"] for mount in container.get("volumeMounts", ())}
    process = host.container(name, command, variables | more_variables, mounts)

    async def is_ready():
        return (await host.get(8082, container["readinessProbe"]["httpGet"]["path"]))[0] == 200

    match container.get("readinessProbe") or container["livenessProbe"]:
        case {"exec": probe}:
            process.probe = probe["command"]
        case {"httpGet": _}:
            process.probe = is_ready
        case {"tcpSocket": _}:
            process.probe = lambda: answers(host.ports[6379], b"PING\r\n", b"-NOAUTH")
    return process


@asynccontextmanager
async def running(kube, binaries, pods):
    """The service account's token comes in a kubeconfig, and not by its mount."""
    pod = pods.get("lockstep") or pods["lockstep-shadow"]
    kubeconfig = await kube.kubeconfig_for(pod["spec"]["serviceAccountName"], pod["metadata"]["namespace"])
    with Workspace() as workspace:
        on_loopback = {
            "@lockstep-redis": f"@{LOOPBACK}",
            "@argocd-redis": f"@{LOOPBACK}",
            "bind * -::*": f"bind {LOOPBACK}",
        }
        host = Host(workspace, binaries, [8082, 6379], **on_loopback)
        # The link keeps the kubeconfig's own path from being taken for one within a mount.
        (workspace.folder / "kubeconfig").symlink_to(kubeconfig)
        processes = [as_process(host, pods["lockstep-redis"], "redis")] if "lockstep-redis" in pods else []
        processes += [
            as_process(host, pod, "renderer"),
            as_process(host, pod, "controller", LOCKSTEP_KUBECONFIG="kubeconfig"),
        ]
        for process in processes:
            process.launch()
        for process in processes:
            await process.start()
        host.log = processes[-1].log
        yield host
        assert (await host.get(8082, pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"]))[0] == 200
        assert "argocd_app_info" in (await host.get(8082, "/metrics"))[1]
        for process in processes:
            assert PASSWORD not in process.log.read_text() + Path(f"/proc/{process.pid}/cmdline").read_text()
        assert '"level": "error"' not in host.log.read_text()


def restricted(obj):
    obj["spec"]["template"]["spec"]["securityContext"] = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = obj["spec"]["template"]["spec"]["containers"][0]
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return obj


async def create_app(kube, repo, home, destination):
    hook = annotated(restricted(job("migrate")), hook="PreSync")
    files = chart_files("app") | {"templates/all.yaml": [hook, restricted(workload("Deployment", "web"))]}
    world = World(kube, home, destination, repo, None, None, None)
    return world, await world.app(files)


@pytest.mark.parametrize("name", ["base", *OVERLAYS])
def test_only_the_controller_gets_credentials_and_every_container_is_bounded(build, name):
    objects = build(name)
    assert not [key for key in objects if key[0] in ("Secret", "CustomResourceDefinition")]
    pods = [obj["spec"]["template"] for (kind, _), obj in objects.items() if kind == "Deployment"]
    for pod in pods:
        assert pod["spec"]["automountServiceAccountToken"] is False
        for container in pod["spec"]["containers"]:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"]["memory"] and container["livenessProbe"]
    controller, renderer = pods[0]["spec"]["containers"]
    assert not renderer.keys() & {"env", "envFrom"}
    assert [mount["name"] for mount in renderer["volumeMounts"]] == ["socket", "renderer-work"]
    assert "renderer-work" not in [mount["name"] for mount in controller["volumeMounts"]]

    for (kind, own_name), obj in objects.items():
        if own_name == "lockstep-to-argocd-redis":
            assert obj["spec"]["podSelector"] == {"matchLabels": {"app.kubernetes.io/name": "argocd-redis"}}
        elif kind in ("Service", "NetworkPolicy", "PodDisruptionBudget"):
            selector = obj["spec"].get("selector") or obj["spec"]["podSelector"]
            selected = [
                p for p in pods if selector.get("matchLabels", selector).items() <= p["metadata"]["labels"].items()
            ]
            assert selected == [objects["Deployment", own_name]["spec"]["template"]]


def test_the_overlays_for_argo_cds_namespace_clash_neither_with_it_nor_with_each_other(build):
    beside, shadow = build("overlays/beside-argocd"), build("overlays/shadow")
    assert not beside.keys() & shadow.keys()
    assert all(name.startswith("lockstep") for _, name in beside | shadow)


@pytest.mark.parametrize("name", ["base", *OVERLAYS])
def test_sets_are_generated_except_beside_argo_cd_and_only_then_may_apps_be_deleted(build, name):
    objects, is_on = build(name), name not in ("overlays/beside-argocd", "overlays/shadow")
    deployment = objects.get(("Deployment", "lockstep")) or objects["Deployment", "lockstep-shadow"]
    assert ("--application-sets" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]) == is_on
    if role := objects.get(("Role", "lockstep")):
        rights = {(verb, each) for rule in role["rules"] for verb in rule["verbs"] for each in rule["resources"]}
        assert ("get", "applicationsets") in rights
        assert (("delete", "applications") in rights) == (("patch", "applicationsets") in rights) == is_on


def test_the_image_has_the_version_of_the_package(build):
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    containers = build("base")["Deployment", "lockstep"]["spec"]["template"]["spec"]["containers"]
    assert {container["image"] for container in containers} == {f"lockstep:{version}"}


async def test_the_base_is_admitted_under_restricted_pod_security_with_one_token_mount(kube, build, home):
    pods = await install(kube, build("base", home), home)
    assert (await kube.get("Namespace", home))["metadata"]["labels"].items() >= RESTRICTED.items()
    with_token = [
        container["name"]
        for pod in pods.values()
        for container in pod["spec"]["containers"]
        if any("serviceaccount" in mount["mountPath"] for mount in container.get("volumeMounts", ()))
    ]
    assert with_token == ["controller"]


@pytest.mark.parametrize(
    "case", first_and_slow("ha", "beside-argocd", "single-namespace", "single-namespace, deploying next door")
)
async def test_an_overlay_syncs_an_app_with_its_own_arguments_and_rights(
    kube, binaries, build, git_repo, home, namespace, case
):
    objects = build(f"overlays/{case.partition(',')[0]}", home)
    destination = home if case == "single-namespace" else namespace
    if "next door" in case:  # which leaves the controller nothing but the Role `lockstep` at home
        for kind in ("Role", "RoleBinding"):
            objects[kind, "lockstep-deployer"]["metadata"]["namespace"] = destination
        objects["RoleBinding", "lockstep-deployer"]["subjects"][0]["namespace"] = home
    pods = await install(kube, objects, home)
    async with running(kube, binaries, pods) as host:
        world, app = await create_app(kube, git_repo, home, destination)
        status = await app.synced()
        results = {each["name"]: each for each in status["operationState"]["syncResult"]["resources"]}
        assert (results["migrate"]["hookPhase"], results["web"]["status"]) == ("Succeeded", "Synced")
        await app.synced(await app.push({"templates/config.yaml": None}))
        assert await world.get("ConfigMap", "app") is None

        if case != "beside-argocd":
            git_repo.commit(folders("a", "b"))
            appset = await create_set(world, elements("a", "b"))
            await appset.until(lambda status: len(status["resources"]) == 2)
            await appset.app("b").synced()
            await appset.generate_from(elements("a"))
            await appset.refresh()
            await deleted(appset.app("b"))

        shards = 6 if case == "ha" else 1
        leases = {lease["metadata"]["name"] for lease in await kube.list("Lease", home)}
        assert f"lockstep-shard-{shards}-of-{shards}" in leases
        await eventually(lambda: kube.list("Event", home, fields=f"involvedObject.name={app.name}"))
        code, body = await host.get(8082, "/api/v1/applications", kube.sandbox.api_server.token)
        assert code == 200 and app.name in body
        with Redis(LOOPBACK, host.ports[6379], password=PASSWORD) as redis:
            assert redis.dbsize()
        with Redis(LOOPBACK, host.ports[6379], retry=None) as redis, pytest.raises(AuthenticationError):
            redis.dbsize()

    as_controller = functools.partial(kube.kubectl, f"--as=system:serviceaccount:{home}:lockstep")
    baseline = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lockstep-baseline-x", "namespace": home}}
    await as_controller("apply", "--server-side", "--validate=false", "-f", "-", stdin=json.dumps(baseline))
    elsewhere = await as_controller("auth", "can-i", "--list", "--namespace=default")
    assert bool(re.search(r"^\*\.\*", elsewhere, re.MULTILINE)) == ("single-namespace" not in case)


@pytest.mark.slow
async def test_the_shadow_reports_on_an_app_with_the_right_to_read_only(
    kube, binaries, build, git_repo, home, namespace
):
    objects = build("overlays/shadow", home)
    assert {verb for obj in objects.values() for rule in obj.get("rules", ()) for verb in rule["verbs"]} == {
        "get",
        "list",
        "watch",
    }
    pods = await install(kube, objects, home)
    _, app = await create_app(kube, git_repo, home, namespace)
    async with running(kube, binaries, pods) as host:
        await eventually(
            lambda: [
                line for line in host.log.read_text().splitlines() if "shadow report" in line and "OutOfSync" in line
            ]
        )
        assert "forbidden" not in host.log.read_text()
    assert await app.status() == {}
