"""`lockstep run --shadow`, with no more than the rights to get, list and watch."""

import base64
import json
import sys

import anyio
import msgspec
import pytest

from queues.tasks import background_tasks
from reconciler.controllers.ownership import GRACE
from reconciler.explain.shadow.app_settings import argocd_has_script
from reconciler.explain.shadow.reconciler import Shadow
from reconciler.explain.shadow.report import AppReport, Remark, Report, Verdict
from reconciler.explain.shadow.rounds import TIMEOUT, full_report, keep_reporting
from reconciler.kube.config import load_connection
from reconciler.model.objects import GroupKind
from tests.support.argocd import entry, grant, set_project, set_secret, synced_by_argocd
from tests.support.controller import ARGO, config_map
from tests.support.deleting import existing, held, intact
from tests.support.sets import create_set, elements, folders, set_manifest
from tests.support.syncing import namespace, placed
from tests.support.transport import custom_resource_definition
from tests.support.waiting import eventually
from tests.support.workloads import workload


@pytest.fixture
async def reader(before):
    await grant(before.kube, "reader", before.home, ["get", "list", "watch"], everywhere=True)
    return await before.kube.kubeconfig_for("reader", before.home, url=before.proxy.url)


async def observe(world, kubeconfig, count):
    """Returns the reports by folder, and all of it. Moves the clock, so as not to wait out the grace."""
    shadow = Shadow()
    await world.controller.restart(connection=load_connection(kubeconfig), shadow=shadow)
    service = world.controller.manager

    def reported():
        world.clock.offset += GRACE / 10
        for key in service.applications.keys():  # noqa: SIM118
            service.controller.enqueue(key)
        return len(shadow.reports) == count

    await eventually(reported)
    report = await full_report(service, shadow)
    assert not world.proxy.writes()
    return {app.name.partition("/")[2].rpartition("-")[0]: app for app in report.apps}, report


def said(app):
    return {(each.subject.partition(" ")[0], each.aspect, each.argocd, each.lockstep) for each in app.differences}


async def test_differences_in_sync_health_prunes_and_tools_are_named(before, reader):
    world = before
    await synced_by_argocd(world, [config_map("same"), config_map("hook", hook="PreSync")], name="same")
    await synced_by_argocd(world, [config_map("gone"), config_map("job", hook="PostSync")], name="missing")
    await world.kube.delete("ConfigMap", "gone", world.namespace)
    await synced_by_argocd(world, [workload("Deployment", "web", outcome="never-ready")], name="sick")
    many = [config_map(f"c{number}") for number in range(7)]
    shrunk = await synced_by_argocd(world, many, name="shrunk")
    revision = world.repo.commit({"shrunk/all.yaml": many[:1]})
    await shrunk.patch({"status": {"sync": {"revision": revision}, "sourceType": "Plugin"}})
    named = await synced_by_argocd(world, [config_map("plugged")], name="named")
    source = {"source": {"plugin": {"name": "sops"}}}
    await named.patch({"spec": source, "status": {"sync": {"comparedTo": source}}})

    apps, report = await observe(world, reader, 5)
    assert apps["same"] == AppReport(apps["same"].name, Verdict.SAME, sync="Synced", health="Healthy")
    assert said(apps["missing"]) >= {
        ("app", "sync", "Synced", "OutOfSync"),
        ("ConfigMap", "sync", "Synced", "OutOfSync"),
    }
    assert apps["missing"].would == (
        f"sync: apply ConfigMap {world.namespace}/gone; run the hooks ConfigMap {world.namespace}/job",
    )
    assert said(apps["sick"]) == {("app", "health", "Healthy", "Progressing")}
    assert said(apps["shrunk"]) >= {
        ("ConfigMap", "prune", "wanted", "extra"),
        ("source", "source type", "Plugin", "Directory"),
    }
    assert apps["shrunk"].would[-1].startswith("hold a sync that prunes")  # Argo CD had 7 objects at this revision
    assert apps["shrunk"].would[-1].endswith("the app would shrink from 7 objects to 1")
    assert "sops" in apps["named"].differences[0].detail
    assert report.exit_code == 1
    assert list(report.lines())[-1].startswith("Apps: 4 different, 1 same.")


async def test_the_forecast_has_the_hold_that_the_real_sync_makes(before, reader):
    world, own = before, f"{before.namespace}-own"
    objects = [namespace(own), placed(config_map("precious", sync_options="Prune=false"), own)]
    app = await world.app({"app/a.yaml": config_map("a"), "app/own.yaml": objects}, source={"path": "app"})
    await world.controller.start()
    await app.synced()
    standing, writer = await existing(world, *objects), world.controller.config.connection
    await world.controller.stop()
    world.repo.commit({"app/own.yaml": None})
    world.proxy.clear()

    apps, _ = await observe(world, reader, 1)
    await world.controller.restart(connection=writer, shadow=None)
    await app.refresh()
    await held(app, own)
    hold, _, reason = apps["app"].would[-1].partition(", because ")
    assert hold == f"hold the prune of Namespace {own}"
    assert reason in await app.condition("PruneHeldWarning", "Prune=false")
    await intact(world, *standing)


@pytest.mark.slow
async def test_an_argocd_that_is_behind_or_busy_is_no_difference(before, reader):
    world = before
    await synced_by_argocd(world, [config_map("a")], name="behind")
    world.repo.commit({"behind/all.yaml": [config_map("b")]})
    busy = await synced_by_argocd(world, [config_map("c")], name="busy")
    await busy.patch({"status": {"sync": {"status": "OutOfSync"}, "operationState": {"phase": "Running"}}})
    edited = await synced_by_argocd(world, [config_map("d")], name="edited")
    await edited.patch({"spec": {"source": {"path": "busy"}}})
    await world.app(name="skipped", metadata={"annotations": {ARGO + "skip-reconcile": "true"}})
    await world.app(name="new", project="none")

    apps, report = await observe(world, reader, 4)
    assert {name: (app.verdict, app.reason.partition(" revision")[0]) for name, app in apps.items()} == {
        "behind": (Verdict.NOT_COMPARED, "Argo CD's status is for"),
        "busy": (Verdict.NOT_COMPARED, "Argo CD is in the middle of an operation"),
        "edited": (Verdict.NOT_COMPARED, "Argo CD has yet to compare the present spec"),
        "new": (Verdict.NOT_COMPARED, "Argo CD has written no status yet"),
        "skipped": (Verdict.SKIPPED, ""),
    }
    assert apps["behind"].would == (f"sync: apply ConfigMap {world.namespace}/b; prune ConfigMap {world.namespace}/a",)
    assert report.exit_code == 3


@pytest.mark.slow
async def test_what_takes_a_dry_run_is_unproven_and_shows_fields_but_no_values(before, reader):
    world = before
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "in-git"}}
    app = await synced_by_argocd(world, [secret])
    await world.kube.patch("Secret", "s", world.namespace, {"stringData": {"key": "in-cluster"}})

    apps, report = await observe(world, reader, 1)
    assert (apps["app"].verdict, apps["app"].reason, report.exit_code) == (Verdict.UNPROVEN, "", 3)
    assert [each.fields for each in apps["app"].unproven] == [("data.key",)]
    assert apps["app"].would == (f"self-heal: apply Secret {world.namespace}/s, if the unproven objects do differ",)
    shown = "\n".join(report.lines()) + msgspec.json.encode(report).decode()
    for value in ("in-git", "in-cluster"):
        assert value not in shown
        assert base64.b64encode(value.encode()).decode() not in shown

    apps, _ = await observe(world, world.proxy.kubeconfig, 1)
    assert [each.detail for each in apps["app"].differences] == ["", "in data.key"]

    resources = [entry(secret, world.namespace, status="OutOfSync")]
    await app.patch({"status": {"sync": {"status": "OutOfSync"}, "resources": resources}})
    apps, _ = await observe(world, reader, 1)
    assert apps["app"].verdict == Verdict.SAME
    assert apps["app"].unproven


async def test_settings_that_are_unsupported_or_treated_differently_are_named(before, reader):
    world = before
    await world.kube.apply(custom_resource_definition("flagger.app", "Canary"))
    await world.kube.resource("Canary")
    config = {"url": "https://cd.example.com", "resource.respectRBAC": "normal", "resource.exclusion": "[]"}
    await world.configure(config | {"resource.customizations.knownTypeFields.a.io_B": "[]"})
    await world.configure(
        {"controller.sync.wave.delay.seconds": "9", "server.insecure": "true"}, "argocd-cmd-params-cm"
    )
    await set_secret(world, "cloud", "repository", url="https://git.example.com/a", gcpServiceAccountKey="hunter2")
    await set_secret(world, "edge", "cluster", server="https://edge.example.com", shard="1")
    await set_project(world, signatureKeys=[{"keyID": "4AEE18F83AFDEB23"}])
    canary = {"apiVersion": "flagger.app/v1", "kind": "Canary", "metadata": {"name": "web"}}
    await synced_by_argocd(world, [canary], options=["PruneLater=true"])

    apps, report = await observe(world, reader, 1)
    assert {(each.setting, each.unsupported) for each in report.settings} == {
        ("AppProject default", True),
        ("Secret cloud: gcpServiceAccountKey", True),
        ("Secret edge: shard", False),
        ("argocd-cm", False),
        ("argocd-cm: resource.exclusion", False),
        ("argocd-cm: resource.respectRBAC", False),
        ("argocd-cmd-params-cm: controller.sync.wave.delay.seconds", False),
    }
    expected = ["project default", "an option or annotation", "the health of Canary.flagger.app"]
    assert [each.setting for each in apps["app"].settings] == expected
    assert (apps["app"].verdict, report.exit_code) == (Verdict.SAME, 1)
    assert "hunter2" not in "\n".join(report.lines())


async def test_each_change_is_told_once_and_a_commit_that_argocd_saw_first_is_followed(before, reader):
    world, told = before, []
    app = await synced_by_argocd(world, [config_map("a")])
    await world.controller.start(connection=load_connection(reader), shadow=Shadow(told.append))
    await eventually(lambda: told)
    revision = world.repo.commit({"app/all.yaml": [config_map("a"), config_map("b")]})
    resources = [entry(config_map("a"), world.namespace), entry(config_map("b"), world.namespace, status="OutOfSync")]
    await app.patch({"status": {"sync": {"status": "OutOfSync", "revision": revision}, "resources": resources}})
    await eventually(lambda: told[-1].sync == "OutOfSync")
    assert [(each.verdict, len(each.would)) for each in told] == [(Verdict.SAME, 0), (Verdict.SAME, 1)]


async def test_a_slow_list_is_waited_for_and_is_no_difference(before, reader):
    world, told = before, []
    app = await synced_by_argocd(world, [config_map("a")])
    with world.proxy.hold(path="^/api/v1/configmaps$") as held:
        await world.controller.start(connection=load_connection(reader), shadow=Shadow(told.append))
        await held.wait()
        for _ in range(10):
            await world.pass_time(GRACE, app)
    await eventually(lambda: told)
    assert [each.verdict for each in told] == [Verdict.SAME]


async def test_an_app_that_gets_no_answer_does_not_pass_for_equal(before, reader):
    world, shadow = before, Shadow()
    await synced_by_argocd(world, [config_map("a")])
    world.proxy.hold(path="^/apis?$")
    await world.controller.start(connection=load_connection(reader), shadow=shadow)
    await eventually(lambda: not world.controller.manager.not_ready)

    async def let_time_pass():
        world.clock.offset += TIMEOUT

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(let_time_pass)
        report = await full_report(world.controller.manager, shadow)
    assert "gave no answer" in report.apps[0].reason
    assert report.exit_code == 3


async def test_the_command_prints_a_report_exits_by_it_and_sends_nothing_but_reads(before, reader):
    world = before
    await synced_by_argocd(world, [config_map("a")])
    command = [sys.executable, "-m", "reconciler.cli", "run", "--shadow", "--once", "--kubeconfig", reader]
    command += ["--namespace", world.home, "--redis-url", world.kube.sandbox.redis_url]
    result = await anyio.run_process(command, check=False)
    assert (result.returncode, result.stdout) == (0, b"Apps: 1 same. Settings that are not supported: 0.\n")

    await set_project(world, signatureKeys=[{"keyID": "4AEE18F83AFDEB23"}])
    result = await anyio.run_process([*command, "-o", "json"], check=False)
    assert result.returncode == 1
    assert json.loads(result.stdout)["settings"][0]["unsupported"]
    assert {request.method for request in world.proxy.requests()} == {"GET"}


def test_a_note_alone_is_no_failure():
    assert Report((AppReport("a", Verdict.SAME),), (Remark("otlp.address", "not read"),)).exit_code == 0


def test_finding_no_app_does_not_pass_for_agreement():
    assert Report((), ()).exit_code == 3


def test_kinds_that_argocd_has_scripts_for_are_known_by_name_and_by_pattern():
    assert argocd_has_script(GroupKind("argoproj.io", "Rollout"))
    assert argocd_has_script(GroupKind("s3.aws.upbound.io", "Bucket"))
    assert not argocd_has_script(GroupKind("argoproj.io", "Application"))


@pytest.mark.slow
async def test_sets_are_reported_with_what_their_controller_would_do(before, reader):
    world, suffix = before, before.home[-8:]
    world.repo.commit(folders("a", "b", "c"))
    await world.controller.restart(application_sets=True)
    fleet = await create_set(world, elements("a", "b"), automated=None)
    await fleet.has("a", "b")
    await world.controller.stop()
    await fleet.generate_from(elements("a", "c"))
    await fleet.app("a").patch({"spec": {"source": {"path": "apps/b"}}})
    for name, generator in {"idle": elements(), "odd": {"clusterDecisionResource": {}}}.items():
        await world.kube.create(set_manifest(world, generator) | {"metadata": {"name": name, "namespace": world.home}})
    world.proxy.clear()

    _, report = await observe(world, reader, 2)
    changed, idle, odd = report.sets
    assert changed.would == (f"create c-{suffix}", f"change spec.source.path of a-{suffix}", f"delete b-{suffix}")
    assert idle == AppReport(f"{world.home}/appset/idle", Verdict.SAME)
    assert "not supported" in str(*odd.settings)
    assert "clusterDecisionResource" in str(*odd.settings)
    told = []
    async with background_tasks() as tasks:  # as without --once
        tasks.start_soon(keep_reporting, Shadow(told.append), world.controller.manager)
        await eventually(lambda: tuple(told) == report.sets)
    same = (AppReport("app", Verdict.SAME),)
    assert [Report(same, (), report.sets, takes).exit_code for takes in (False, True)] == [0, 1]


@pytest.mark.slow
async def test_the_forecast_for_an_app_waits_for_its_dependencies(before, reader):
    app = await synced_by_argocd(before, [config_map("gone")], name="web")
    await before.kube.delete("ConfigMap", "gone", before.namespace)
    database = await before.app({"db/all.yaml": config_map("db")}, name="db", source={"path": "db"}, automated=None)
    await app.patch({"metadata": {"annotations": {"lockstep/depends-on": database.name}}})

    apps, _ = await observe(before, reader, 2)
    assert apps["web"].would[0].startswith(f"wait for {database.name}, which has not been compared")


@pytest.mark.slow
async def test_the_forecast_for_an_app_respects_a_standing_rollback(before, reader):
    annotated = {"annotations": {"lockstep/auto-rollback": "true"}}
    app = await before.app({"a.yaml": config_map("a")}, name="web", metadata=annotated)
    await before.controller.start()
    await app.synced()
    await app.until(lambda status: status["health"]["status"] == "Healthy")
    before.repo.commit({"a.yaml": config_map("a", "2"), "b.yaml": workload("Deployment", "b", outcome="never-ready")})
    await app.refresh()
    await app.until(lambda status: len(status["history"]) == 2)
    before.clock.offset += 601
    await app.refresh()
    await app.until(lambda status: len(status["history"]) == 3 and status["sync"]["status"] == "OutOfSync")
    await before.controller.stop()
    before.proxy.clear()

    apps, _ = await observe(before, reader, 1)
    assert apps["web"].would == ("stay rolled back, until a commit changes the render",)
