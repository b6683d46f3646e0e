"""/metrics, and the dashboard, alerts and manual that go with it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from reconciler import installed_version
from reconciler.cluster.facts import public_url
from reconciler.manager.meters import verb_and_resource
from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.controller import config_map
from tests.support.syncing import hook
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]
MONITORING = ROOT / "deploy" / "monitoring"
ALERTS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
MANUAL = (ROOT / "docs" / "how-to" / "monitoring.md").read_text()

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, of Prometheus, is not installed")


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, cwd=MONITORING)
    return done.returncode, done.stdout + done.stderr


async def test_an_app_is_reported_as_argo_cd_reports_it_until_it_is_gone(world, endpoints):
    app = await world.app({"all.yaml": [config_map("app")]})
    await app.synced()
    await app.patch({"spec": {"syncPolicy": {"automated": {"enabled": False}}}})
    await app.push({"hook.yaml": hook("check", outcome="fail")})
    await app.sync()
    await app.refresh()

    found = await endpoints.metrics()
    names = {"namespace": world.home, "name": app.name, "project": "default", "dest_server": IN_CLUSTER_SERVER}
    (info,) = found.find("argocd_app_info")
    assert info.labels == names | {
        "autosync_enabled": "false",
        "repo": world.repo.url.removesuffix(".git"),
        "dest_namespace": world.namespace,
        "sync_status": "Synced",
        "health_status": "Healthy",
        "operation": "",
    }
    for phase in ("Succeeded", "Failed"):
        assert found.total("argocd_app_sync_total", **names, phase=phase, dry_run="false") == 1
    assert found.total("argocd_app_reconcile_count", dest_server=IN_CLUSTER_SERVER) > 0
    assert found.total("argocd_app_k8s_request_total", project="default", verb="Create", resource_kind="jobs") == 1
    assert found.total("argocd_git_request_total", request_type="fetch") >= 2
    assert found.total("argocd_cluster_connection_status", server=IN_CLUSTER_SERVER) == 1
    assert found.total("argocd_cluster_events_total", group="batch", kind="Job") > 0
    assert found.total("lockstep_build_info", version=installed_version()) == 1

    await app.delete()

    async def unreported():
        assert app.name not in (await endpoints.metrics()).text
        assert not world.controller.manager.meters.syncs

    await eventually(unreported)


async def test_a_watch_that_falls_behind_shows_as_lag_and_as_barrier_waits(world, endpoints):
    app = await world.app({"all.yaml": [config_map("app"), config_map("old")]})
    await app.synced()

    async def lag():
        return (await endpoints.metrics()).total("lockstep_watch_lag_seconds", kind="ConfigMap")

    async def caught_up():
        assert await lag() == 0

    with world.proxy.hold_events(path="^/api/v1/configmaps$"):
        await app.synced(await app.push({"all.yaml": [config_map("app", "2")]}))
        await eventually(lag)
        assert (await endpoints.metrics()).total("lockstep_barrier_waits_total") > 0
    await eventually(caught_up)


async def test_no_label_shows_a_credential(world, endpoints):
    closed = f"127.0.0.1:{world.kube.sandbox.workspace.reserve_port()}"
    app = await world.app(source={"repoURL": f"http://robot:hunter2@{closed}/r.git"})
    await world.app(name="lost", destination={"server": f"https://robot:hunter2@{closed}"})
    await endpoints.reports(1, "argocd_app_condition", name=app.name, condition="ComparisonError")

    found = await endpoints.metrics()
    assert found.find("argocd_git_request_total")
    assert not re.search("hunter2|robot", found.text)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@example.com/r", "https://example.com/r"),
        ("https://user:pass/word@example.com/r", "https://example.com/r"),
        ("https://example.com/r?token=secret", "https://example.com/r"),
        ("git@example.com:r.git", "git@example.com:r.git"),
    ],
)
def test_a_url_in_a_label_loses_its_credentials(url, shown):
    assert public_url(url) == shown


@pytest.mark.parametrize(
    ("request_line", "labels"),
    [
        ("GET /api/v1/namespaces/shop", ("Get", "namespaces")),
        ("GET /apis/apps/v1/namespaces/shop/deployments", ("List", "deployments")),
        ("PATCH /api/v1/namespaces/shop/secrets/key", ("Patch", "secrets")),
        ("GET /openapi/v3/apis/apps/v1", ("Get", "")),
    ],
)
def test_a_request_is_counted_under_no_name_of_an_object(request_line, labels):
    assert verb_and_resource(*request_line.split()) == labels


async def test_every_query_names_metrics_that_exist_and_the_manual_names_them_all(endpoints):
    exported = set(re.findall(r"^# TYPE (\w+)", (await endpoints.metrics()).text, re.MULTILINE))
    queries = " ".join([*QUERIES, *(rule["expr"] for rule in ALERTS)])
    used = re.findall(r"\b(?:argocd|lockstep|workqueue|process)_\w+", queries)
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in used} <= exported
    named = [*(name for name in exported if not name.startswith("process_")), *(rule["alert"] for rule in ALERTS)]
    assert [name for name in named if f"`{name}`" not in MANUAL] == []


@needs_promtool
async def test_promtool_accepts_the_metrics(world, endpoints):
    await (await world.app({"all.yaml": [config_map("app")]})).synced()
    code, said = promtool("check", "metrics", stdin=(await endpoints.metrics()).text)
    # Argo CD gave this gauge a suffix that is meant for histograms.
    assert [line for line in said.splitlines() if "argocd_app_orphaned_resources_count" not in line] == []
    assert code in (0, 3)


@needs_promtool
def test_promtool_accepts_the_dashboard_and_each_alert_fires_when_it_should(tmp_path):
    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "5m")} for query in QUERIES]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    for command in (
        ["check", "rules", "alerts.yaml"],
        ["check", "rules", "--lint=none", tmp_path / "panels.yaml"],
        ["test", "rules", "alerts_test.yaml"],
    ):
        code, said = promtool(*command)
        assert code == 0, said
    tests = (MONITORING / "alerts_test.yaml").read_text()
    assert all(f"alertname: {rule['alert']}\n" in tests for rule in ALERTS)
