"""The Helm chart: what real Helm renders, and what its releases do to a real API server."""

import functools
import json
import os
import shutil
import subprocess
import tomllib
import uuid

import pytest
import yaml
from anyio import to_thread

from reconciler.kube import crds
from reconciler.sources.tools.plugin_config import installed
from tests.support.containers import ROOT
from tests.support.marks import first_and_slow
from tests.support.waiting import eventually
from tests.support.workloads import workload

CHART = ROOT / "deploy/chart"
CRDS = {crd["metadata"]["name"]: crd for crd in crds.manifests()}
NAME = "app.kubernetes.io/name"
LIKE_KUSTOMIZE = {
    "base": {},
    "overlays/ha": {"replicas": 3},
    "overlays/beside-argocd": {"besideArgoCD": True},
    "overlays/shadow": {"shadow": True},
    "overlays/single-namespace": {"singleNamespace": True},
}
PLUGIN = {"spec": {"generate": {"command": ["say.sh"]}}, "files": {"say.sh": '#!/bin/sh\necho "{} <&> $WORD"\n'}}
EVERYTHING = {
    "image": {"repository": "registry.example.com/lockstep", "tag": "1", "pullPolicy": "Never"},
    "imagePullSecrets": [{"name": "registry"}],
    "replicas": 2,
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "role"}},
    "podLabels": {"azure.workload.identity/use": "true"},
    "podAnnotations": {"eks.amazonaws.com/skip-containers": ""},
    "controller": {
        "extraArgs": ["--sync-timeout=1h"],
        "extraEnv": [{"name": "LOCKSTEP_LOG_LEVEL", "value": "debug"}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    },
    "renderer": {"image": "registry.example.com/renderer:1", "resources": {"limits": {"memory": "1Gi"}}},
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "plugins": {"config": {"say": PLUGIN}, "env": [{"name": "WORD", "value": "hello"}]},
    "healthScripts": {"inline": {"_.example.com/Database": 'return {status = "Healthy"}\n'}},
    "ingress": {"enabled": True, "host": "cd.example.com", "className": "web", "annotations": {"a": "b"}},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
}


def by_name(text):
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj}


def pod_of(objects, name="lockstep"):
    return objects["Deployment", name]["spec"]["template"]


class RefusedError(Exception):
    pass


@pytest.fixture(scope="module")
def helm(binaries, tmp_path_factory):
    """It sees no cluster but the one whose kubeconfig it is given."""
    home = tmp_path_factory.mktemp("helm")

    def helm(*arguments, values=None, kubeconfig=os.devnull):
        given = [] if values is None else ["--values=-"]
        done = subprocess.run(
            [binaries.helm, *arguments, *given, f"--kubeconfig={kubeconfig}"],
            input=json.dumps({"image": {"repository": "lockstep"}} | (values or {})),
            env={"HOME": str(home), "GOMAXPROCS": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RefusedError(done.stderr)
        return done.stdout

    return helm


@pytest.fixture(scope="module")
def render(helm):
    def render(values, *flags, release="lockstep"):
        return by_name(helm("template", release, CHART, "--namespace=argocd", *flags, values=values))

    return render


@pytest.fixture
def home():
    return f"home-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def release(helm, home):
    """Its name is its own, since a sandbox is shared and ClusterRoles have no namespace."""

    async def release(kube, verb, values=None, *flags, chart=CHART):
        arguments = [verb, f"lockstep-{home}", *([] if values is None else [chart]), f"--namespace={home}", *flags]
        await to_thread.run_sync(functools.partial(helm, *arguments, values=values, kubeconfig=kube.sandbox.kubeconfig))

    release.name = f"lockstep-{home}"
    return release


def test_the_chart_has_the_packages_version_and_true_copies_of_the_crds_and_alerts():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    copies = {CHART / "files/crds" / file.name: file for file in (ROOT / "reconciler/kube/crds").glob("*.yaml")}
    copies[CHART / "files/alerts.yaml"] = ROOT / "deploy/monitoring/alerts.yaml"
    assert set(CHART.glob("files/**/*.yaml")) == set(copies)
    for copy, original in copies.items():
        assert copy.read_bytes() == original.read_bytes(), f"run: cp {original} {copy}"


@pytest.mark.parametrize("folder", ["base", *(f"overlays/{p.name}" for p in sorted(ROOT.glob("deploy/overlays/*")))])
def test_the_chart_renders_what_kustomize_builds(binaries, render, folder):
    built = by_name(subprocess.check_output([binaries.kustomize, "build", ROOT / "deploy" / folder]))
    rendered = render(LIKE_KUSTOMIZE[folder])

    # The differences: Helm creates the Namespace itself, and the chart brings the password and the CRDs.
    built.pop(("Namespace", "argocd"), None)
    if folder != "overlays/shadow":
        del rendered["Secret", "lockstep-redis"]
    if folder not in ("overlays/shadow", "overlays/beside-argocd"):
        for name, crd in CRDS.items():
            own = rendered.pop(("CustomResourceDefinition", name))
            assert own["spec"] == crd["spec"]
            assert own["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    for (kind, _), obj in built.items():
        # Kustomize puts the shadow's name label on every object, and lets a RoleBinding imply its subject's namespace.
        if folder == "overlays/shadow" and kind not in ("Deployment", "Service"):
            del obj["metadata"]["labels"][NAME]
        for subject in obj.get("subjects", ()):
            subject.setdefault("namespace", "argocd")

    assert rendered == built


@pytest.mark.slow
def test_three_replicas_leave_most_of_three_small_nodes_free_even_in_a_rollout(render):
    objects = render({"replicas": 3})
    pods = [pod_of(objects)] * 4 + [pod_of(objects, "lockstep-redis")]
    requests = [container["resources"]["requests"] for pod in pods for container in pod["spec"]["containers"]]
    assert sum(int(each["cpu"].removesuffix("m")) for each in requests) < 3 * 2000 / 2
    assert sum(int(each["memory"].removesuffix("Mi")) for each in requests) < 3 * 4096 / 2


def test_a_gitops_render_is_repeatable_and_leaves_the_clusters_crds_alone(render):
    served = [f"--api-versions=argoproj.io/v1alpha1/{kind}" for kind in ("Application", "ApplicationSet", "AppProject")]
    first, second = (render({"redis": {"existingSecret": "mine"}}, "--include-crds", *served) for _ in range(2))
    assert first == second
    assert not {kind for kind, _ in first} & {"Secret", "CustomResourceDefinition"}
    for name in ("lockstep", "lockstep-redis"):
        password = next(v for v in pod_of(first, name)["spec"]["containers"][0]["env"] if v["name"] == "REDIS_PASSWORD")
        assert password["valueFrom"]["secretKeyRef"] == {"name": "mine", "key": "password"}


@pytest.mark.parametrize(
    "redis", first_and_slow({"mode": "external", "existingSecret": "mine"}, {"mode": "none"}), ids=str
)
def test_an_outside_redis_or_none_and_an_existing_account(render, redis):
    objects = render({"redis": redis, "serviceAccount": {"existing": "cloud"}}, release="cd")
    assert not [key for key in objects if key[0] == "ServiceAccount" or "redis" in key[1]]
    pod = pod_of(objects, "cd-lockstep")["spec"]
    url = {"name": "LOCKSTEP_REDIS_URL", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "url"}}}
    assert pod["containers"][0]["env"][1:] == ([url] if redis["mode"] == "external" else [])
    subjects = {subject["name"] for obj in objects.values() for subject in obj.get("subjects", ())}
    assert subjects == {pod["serviceAccountName"]} == {"cloud"}


def test_the_options_reach_their_objects(render, tmp_path):
    monitoring = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = render(EVERYTHING | {"serviceMonitor": monitoring, "prometheusRule": monitoring})
    pod = pod_of(objects)
    controller, renderer = pod["spec"]["containers"]
    assert (controller["image"], renderer["image"]) == (
        "registry.example.com/lockstep:1",
        "registry.example.com/renderer:1",
    )
    assert controller["args"][-3:] == ["--shards=4", "--health-scripts=/etc/lockstep/health", "--sync-timeout=1h"]
    assert renderer["env"] == [{"name": "LOCKSTEP_PLUGIN_ENV_WORD", "value": "hello"}]
    assert [mount["name"] for mount in renderer["volumeMounts"]] == ["socket", "renderer-work", "plugins"]
    assert pod["metadata"]["annotations"].keys() >= {"checksum/plugins", "checksum/health-scripts"}
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert pod["metadata"]["annotations"]["azure.workload.identity/skip-containers"] == "renderer"
    assert pod["metadata"]["annotations"]["eks.amazonaws.com/skip-containers"] == ""
    assert objects["ServiceAccount", "lockstep"]["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": "role"}
    for name in ("lockstep", "lockstep-redis"):
        for field in ("imagePullSecrets", "nodeSelector", "tolerations"):
            assert pod_of(objects, name)["spec"][field] == EVERYTHING[field]
    assert objects["Ingress", "lockstep"]["spec"]["tls"] == [
        {"hosts": ["cd.example.com"], "secretName": "lockstep-tls"}
    ]
    rule, monitor = objects["PrometheusRule", "lockstep"], objects["ServiceMonitor", "lockstep"]
    assert rule["spec"] == yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())
    assert rule["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == {NAME: "lockstep"}

    for volume in pod["spec"]["volumes"]:  # as the kubelet lays them out
        for item in volume.get("configMap", {}).get("items", ()):
            (file := tmp_path / volume["name"] / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(objects["ConfigMap", volume["configMap"]["name"]]["data"][item["key"]])
    (plugin,) = installed(tmp_path / "plugins").plugins
    assert (plugin.name, plugin.settings.generate.command) == ("say", ("say.sh",))
    assert (tmp_path / "plugins/say/say.sh").read_text() == PLUGIN["files"]["say.sh"]
    assert "Healthy" in (tmp_path / "health-scripts/_.example.com/Database/health.lua").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "shards"), [({}, 3), ({"replicas": 2}, 12), ({"replicas": 20}, 64), ({"replicas": 2, "shards": 3}, 3)]
)
def test_workers_get_enough_shards(render, values, shards):
    controller, _ = pod_of(render(values | {"controller": {"workers": 3}}))["spec"]["containers"]
    assert controller["args"][-2:] == [f"--shards={shards}", "--workers=3"]


def test_a_changed_plugin_or_script_changes_the_pod(render):
    def pod(plugin, script):
        plugins = {"config": {"say": PLUGIN | {"files": {"say.sh": plugin}}}}
        return pod_of(render({"plugins": plugins, "healthScripts": {"inline": {"example.com/Database": script}}}))

    assert pod("new", "old") != pod("old", "old") != pod("old", "new")


@pytest.mark.parametrize(
    ("setting", "detected", "fixed"), [("auto", True, False), (False, True, True), (True, False, False)]
)
def test_openshift_chooses_the_ids(render, setting, detected, fixed):
    objects = render({"openshift": setting}, *["--api-versions=security.openshift.io/v1"] * detected)
    for name in ("lockstep", "lockstep-redis"):
        context = pod_of(objects, name)["spec"]["securityContext"]
        assert context["runAsNonRoot"]
        assert bool(context.keys() & {"runAsUser", "runAsGroup", "fsGroup"}) == fixed


@pytest.mark.parametrize(
    "case",
    first_and_slow(
        ({"besideArgoCD": True, "applicationSets": True}, True),
        ({"applicationSets": False}, False),
        ({"shadow": True, "applicationSets": True}, False),
    ),
    ids=str,
)
def test_a_value_overrides_whether_sets_are_generated(render, case):
    values, is_on = case
    text = json.dumps([obj for (kind, _), obj in render(values).items() if kind in ("Deployment", "Role")])
    assert ("--application-sets" in text) == ("applicationsets/status" in text) == is_on


def test_a_shadow_only_reads_whatever_the_rules_say(render):
    rules = [{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]}]
    values = {"shadow": True, "singleNamespace": True, "rbac": {"deployerRules": rules}}
    objects = render(values, release="lockstep-shadow")
    assert {key: obj["rules"] for key, obj in objects.items() if "rules" in obj} == {
        ("Role", "lockstep-deployer-shadow"): [rules[0] | {"verbs": ["get", "list", "watch"]}]
    }


REFUSALS = {
    "set image.repository": {"image": {}},
    "'replica' not allowed": {"replica": 3},
    "'mod' not allowed": {"redis": {"mod": "none"}},
    "/shards": {"shards": 65},
    "needs a shard": {"shards": 2, "controller": {"workers": 3}},
    "leave controller.workers alone": {"shadow": True, "controller": {"workers": 2}},
    "cannot have --workers: set controller.workers": {"controller": {"extraArgs": ["--workers=2"]}},
    "app.kubernetes.io/name": {"podLabels": {NAME: "other"}},
    "'items'": {"healthScripts": {"volume": {"configMap": {"name": "flat"}}}},
    "leave replicas and shards alone": {"shadow": True, "replicas": 2},
    "turn ingress.enabled off": {"shadow": True, "ingress": {"enabled": True, "host": "cd.example.com"}},
    "turn prometheusRule.enabled off": {"shadow": True, "prometheusRule": {"enabled": True}},
    "a shadow uses no Redis": {"shadow": True, "redis": {"mode": "external", "existingSecret": "mine"}},
    "external needs redis.existingSecret": {"redis": {"mode": "external"}},
    "has no use with redis.mode=none": {"redis": {"mode": "none", "existingSecret": "mine"}},
    "existingSecretKey needs": {"redis": {"existingSecretKey": "key"}},
    "annotate it yourself": {"serviceAccount": {"existing": "cloud", "annotations": {"a": "b"}}},
    "healthScripts.volume, not both": {"healthScripts": {"inline": {"a/B": "x"}, "volume": {"emptyDir": {}}}},
    "needs ingress.host": {"ingress": {"enabled": True}},
    "needs ingress.tls": {"ingress": {"tls": False, "tlsSecret": "certificate"}},
    "cannot have --shards: set shards": {"controller": {"extraArgs": ["--shards=2"]}},
    "set applicationSets, which": {"controller": {"extraArgs": ["--application-sets"]}},
    "renderer.extraArgs, not both": {
        "plugins": {"config": {"say": PLUGIN}},
        "renderer": {"extraArgs": ["--plugins=/p"]},
    },
}


@pytest.mark.parametrize("message", first_and_slow(*REFUSALS))
def test_what_cannot_work_is_refused(render, message):
    with pytest.raises(RefusedError, match=message):
        render(REFUSALS[message])


async def test_a_release_keeps_its_password_and_leaves_crds_apps_and_their_objects(kube, release, home):
    async def crd_versions():
        return [(await kube.get("CustomResourceDefinition", name))["metadata"]["generation"] for name in CRDS]

    async def password():
        return (await kube.get("Secret", f"{release.name}-redis", home))["data"]["password"]

    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    await kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": restricted}})
    before = await crd_versions()
    await release(kube, "install", {})
    first = await password()
    app = await kube.create(application(), home)
    deployed = await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "deployed"}}, home)

    await release(kube, "upgrade", EVERYTHING)
    assert await password() == first
    await eventually(lambda: kube.list("Pod", home, labels="azure.workload.identity/use"))

    await release(kube, "uninstall")
    assert await kube.get("ClusterRoleBinding", f"{release.name}-deployer") is None
    assert await kube.get("Application", "shop", home) == app
    assert await kube.get("ConfigMap", "deployed", home) == deployed
    assert await crd_versions() == before
    for name in CRDS:
        assert "helm" not in json.dumps((await kube.get("CustomResourceDefinition", name))["metadata"])


def application():
    spec = {"project": "default", "destination": {"name": "in-cluster"}, "source": {"repoURL": "/nowhere"}}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}, "spec": spec}


@pytest.mark.slow
async def test_the_crds_are_installed_upgraded_and_kept_until_argo_cds_replace_them(own_kube, release, home, tmp_path):
    kube, name = own_kube, "applications.argoproj.io"

    async def short_names():
        return (await kube.get("CustomResourceDefinition", name))["spec"]["names"]["shortNames"]

    newer = shutil.copytree(CHART, tmp_path / "chart")
    file = newer / "files/crds/application.yaml"
    file.write_text(file.read_text().replace("[app, apps]", "[newer]"))
    await kube.kubectl("delete", "crd", *CRDS)

    await release(kube, "install", {}, "--create-namespace")
    await kube.kubectl("wait", "--for=condition=Established", "crd", *CRDS)
    app = await kube.create(application(), home)
    await release(kube, "uninstall")
    await release(kube, "install", {})
    await kube.kubectl("delete", "crd", "applicationsets.argoproj.io")  # as under a chart that had none
    await release(kube, "upgrade", {}, chart=newer)
    assert await kube.get("CustomResourceDefinition", "applicationsets.argoproj.io")
    assert await short_names() == ["newer"]

    argo_cds = {"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}}
    await kube.patch("CustomResourceDefinition", name, "", argo_cds)
    await release(kube, "upgrade", {})
    await release(kube, "upgrade", {"crds": {"install": False}})
    await release(kube, "uninstall")
    assert await short_names() == ["newer"]
    assert await kube.get("CustomResourceDefinition", "appprojects.argoproj.io")
    assert await kube.get("Application", "shop", home) == app


@pytest.mark.slow
async def test_only_a_shadow_is_installed_while_argo_cds_controller_runs(kube, release, home):
    await kube.create_namespace(home)
    controller = workload("StatefulSet", "argo-application-controller")
    controller["metadata"]["labels"] = {NAME: "argocd-application-controller"}
    await kube.create(controller, home)
    with pytest.raises(RefusedError, match="scale the StatefulSet argo-application-controller to 0"):
        await release(kube, "install", {"besideArgoCD": True})
    await release(kube, "install", {"shadow": True})

    await kube.patch("StatefulSet", "argo-application-controller", home, {"spec": {"replicas": 0}})
    sets_controller = workload("Deployment", "argo-sets")
    sets_controller["metadata"]["labels"] = {NAME: "argocd-applicationset-controller"}
    await kube.create(sets_controller, home)
    with pytest.raises(RefusedError, match="scale the Deployment argo-sets to 0, or set applicationSets=false"):
        await release(kube, "upgrade", {"besideArgoCD": True, "applicationSets": True})
    await release(kube, "upgrade", {"besideArgoCD": True})
    assert await kube.get("Deployment", release.name, home)
    await release(kube, "uninstall")


@pytest.mark.slow
async def test_an_upgrade_restarts_the_pods_if_an_existing_configmap_of_scripts_has_changed(kube, release, home):
    await kube.create_namespace(home)
    items = [{"key": "database", "path": "example.com/Database/health.lua"}]
    values = {"healthScripts": {"volume": {"configMap": {"name": "scripts", "items": items}}}}
    pods = []
    for script in ("old", "old", "new"):
        scripts = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scripts"}}
        await kube.apply(scripts | {"data": {"database": script}}, home)
        await release(kube, "upgrade", values, "--install")
        pods.append((await kube.get("Deployment", release.name, home))["spec"]["template"])
    assert pods[0] == pods[1] != pods[2]
    await release(kube, "uninstall")
