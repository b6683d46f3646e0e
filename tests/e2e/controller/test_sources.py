"""Each kind of source, through the whole service."""

import hmac
import json
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from reconciler.sandbox.processes import LOOPBACK
from reconciler.sources.credentials import SECRET_TYPE_LABEL
from reconciler.web.server import listen, serving
from tests.support.controller import ARGO, config_map, open_world
from tests.support.gitservers import HttpsGit, basic
from tests.support.replicas import Endpoints
from tests.support.waiting import eventually

CHART = {
    "chart/Chart.yaml": {"apiVersion": "v2", "name": "chart", "version": "1.0.0"},
    "chart/templates/map.yaml": """{{- if .Values.broken }}{{ fail "choose a region" }}{{ end }}
{{- if .Values.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}
data:
  value: {{ .Release.Namespace }}
{{- end }}
""",
}


def secret(name, data, **labels):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": data}


async def value_of(world, name):
    return (await world.get("ConfigMap", name))["data"]["value"]


async def test_each_tool_deploys_and_its_empty_render_is_held_and_never_cached(
    kube, git_repo, git_server, fault_proxy, redis_server
):
    values = git_server.create(f"values-{git_repo.path.stem}")
    values.commit({"prod.yaml": {"name": "ref"}})
    git_repo.commit(
        CHART
        | {
            "chart/prod.yaml": {"name": "helm"},
            "base/kustomization.yaml": {"resources": ["map.yaml"]},
            "base/map.yaml": config_map("ize"),
            "overlay/kustomization.yaml": {"resources": ["../base"]},
            "jsonnet/main.jsonnet": "[import '../base.libsonnet']",
            "base.libsonnet": json.dumps(config_map("jsonnet")),
        }
    )
    with_ref = [
        {"repoURL": git_repo.url, "path": "chart", "helm": {"valueFiles": ["$values/prod.yaml"]}},
        {"repoURL": values.url, "ref": "values"},
    ]
    async with open_world(kube, git_repo, fault_proxy, redis_url=redis_server.url) as world:
        apps = [
            await world.app(name="helm", source={"path": "chart", "helm": {"valueFiles": ["prod.yaml"]}}),
            await world.app(name="kustomize", source={"path": "overlay", "kustomize": {"namePrefix": "kustom"}}),
            await world.app(name="jsonnet", source={"path": "jsonnet"}),
            await world.app(name="ref", sources=with_ref),
        ]
        statuses = [await app.synced() for app in apps]
        assert [status.get("sourceType") for status in statuses[:3]] == ["Helm", "Kustomize", "Directory"]
        assert statuses[3]["sync"]["revisions"] == [repo.git("rev-parse", "main") for repo in (git_repo, values)]
        assert await world.names("ConfigMap") == {"helm", "kustomize", "jsonnet", "ref"}
        assert await value_of(world, "helm") == world.namespace
        stats = world.controller.manager.manifests.stats
        stored = stats.stored
        assert stored >= len(apps)

        values.commit({"prod.yaml": {"name": ""}})
        git_repo.commit({"chart/prod.yaml": "", "base/map.yaml": "# nothing", "jsonnet/main.jsonnet": "[]"})
        # Before a prune, apps that are behind are rendered too, and "ref" with its old values would not be empty.
        for app in reversed(apps):
            await app.refresh()
            await app.condition("PruneHeldWarning", "no objects")
        assert stats.stored == stored
        assert not world.writes(method="DELETE")


@pytest.fixture
async def endpoints(world):
    with listen(LOOPBACK, 0) as listener:
        async with serving(world.controller.manager, listener):
            yield Endpoints(listener.getsockname()[1])


async def test_a_private_repository_works_once_its_secret_is_right_and_no_password_shows(
    world, endpoints, git_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", LOOPBACK)
    passwords = ["wrong-password", "right-password"]
    async with HttpsGit(tmp_path, git_server).serve() as server:
        url = server.private(world.repo, basic("deploy", passwords[1]))

        async def log_in(password):
            data = {"url": url, "username": "deploy", "password": password}
            await world.kube.apply(secret("private", data, **{SECRET_TYPE_LABEL: "repository"}), world.home)

        with capture_logs() as logs:
            await world.configure({LOOPBACK: server.ca}, "argocd-tls-certs-cm")
            await eventually(lambda: (s := world.controller.manager.settings) is not None and s.credentials.tls_certs)
            app = await world.app({"a.yaml": config_map("a")}, source={"repoURL": url})
            shown = [await app.condition("ComparisonError", "it needs credentials")]
            await log_in(passwords[0])
            shown.append(await app.condition("ComparisonError", "Authentication failed"))
            await log_in(passwords[1])
            shown.append(await app.synced())
    metrics = await endpoints.metrics()
    assert metrics.total("argocd_git_request_total", repo=url, request_type="fetch") == 1
    assert logs
    everything = repr([shown, logs, metrics.text, await world.kube.list("Event", world.home)])
    for password in passwords:
        assert password not in everything
        assert basic("deploy", password).split()[1] not in everything


async def test_a_signed_webhook_deploys_a_push_and_a_wrongly_signed_one_does_not(world, endpoints):
    async def deliver(key):
        body = json.dumps({"ref": "refs/heads/main", "repository": {"clone_url": world.repo.url}}).encode()
        signature = hmac.new(key, body, "sha256").hexdigest()
        headers = {"X-GitHub-Event": "push", "X-Hub-Signature-256": f"sha256={signature}"}
        return await endpoints.ask("/api/webhook", "POST", data=body, headers=headers)

    service = world.controller.manager
    await world.configure({"timeout.reconciliation": "0"})
    await world.kube.create(secret("argocd-secret", {"webhook.github.secret": "shared"}), world.home)
    await eventually(lambda: service.settings.webhook_secrets)
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    revision, listings = world.repo.commit({"a.yaml": config_map("a", "2")}), service.renderer.stats.ls_remotes

    assert (await deliver(b"guessed"))[0] == 401
    assert await value_of(world, "a") == "1"
    assert await deliver(b"shared") == (200, '{"refreshed": 1}')
    await app.synced(revision)
    assert await value_of(world, "a") == "2"
    assert service.renderer.stats.ls_remotes == listings + 1


async def test_a_failing_or_hung_renderer_is_a_condition_of_its_own_app(
    kube, git_repo, fault_proxy, tmp_path, monkeypatch
):
    (tmp_path / "script").mkdir()
    plugin = {"metadata": {"name": "script"}, "spec": {"generate": {"command": ["sh", "run.sh"]}}}
    (tmp_path / "script/plugin.yaml").write_text(json.dumps(plugin | {"kind": "ConfigManagementPlugin"}))
    files = {"script/run.sh": "cat map.yaml", "script/map.yaml": config_map("script"), "other/a.yaml": config_map("a")}
    git_repo.commit(CHART | files | {"chart/values.yaml": {"name": "helm"}})
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        failing = await world.app(name="failing", source={"path": "chart"})
        hanging = await world.app(name="hanging", source={"path": "script", "plugin": {"name": "script"}})
        other = await world.app(name="other", source={"path": "other"})
        for app in (failing, hanging, other):
            await app.synced()

        await failing.push({"chart/values.yaml": {"broken": True}})
        assert "chart/templates/map.yaml:1" in await failing.condition("ComparisonError", "choose a region")
        git_repo.commit({"script/run.sh": f"touch {tmp_path}/hangs; sleep 600"})
        await hanging.patch({"metadata": {"annotations": {ARGO + "refresh": "normal"}}})
        await eventually((tmp_path / "hangs").exists)
        await other.synced(await other.push({"other/a.yaml": config_map("a", "2")}))
        assert "conditions" not in await hanging.status()

        monkeypatch.setenv("ARGOCD_EXEC_TIMEOUT", "200ms")
        await world.controller.restart()
        await hanging.condition("ComparisonError", "plugin script: generate: sh did not finish within 0.2 s")
        assert await world.names("ConfigMap") == {"helm", "script", "a"}
        assert not world.writes(method="DELETE")


async def test_a_commit_to_one_app_of_a_monorepo_costs_one_fetch_and_one_render(world, endpoints):
    names = [f"part{number}" for number in range(10)]
    world.repo.commit({f"{name}/map.yaml": config_map(name) for name in names})
    apps = [await world.app(name=name, source={"path": name}) for name in names]
    for app in apps:
        await app.synced()
    stats = world.controller.manager.renderer.stats
    before = replace(stats)

    revision = world.repo.commit({"part3/map.yaml": config_map("part3", "2")})
    assert await endpoints.push(world.repo) == len(apps)
    for app in apps:
        await app.synced(revision)
    assert await value_of(world, "part3") == "2"
    assert (stats.fetches - before.fetches, stats.renders - before.renders) == (1, 1)
