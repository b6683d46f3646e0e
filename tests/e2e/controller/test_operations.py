"""Sync options, retries, deadlines, and the replacement of a stuck sync."""

import json

import pytest

from tests.support.controller import ARGO, annotated, config_map, open_world
from tests.support.syncing import (
    FlakyPlugin,
    definition,
    hook,
    results,
    set_project,
    steer_pods,
    widget,
    widget_kind,
    written_names,
)
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

QUICK_RETRIES = {"limit": 2, "backoff": {"duration": "10ms"}}
STUCK = [workload("Deployment", "web", outcome="never-ready"), config_map("later", sync_wave=1)]


def invalid():
    return workload("Deployment", "web", replicas=-1)


async def test_a_dry_run_writes_nothing_and_a_selective_sync_runs_no_hooks(world):
    objects = [config_map("a"), config_map("b"), config_map("note", hook="PreSync")]
    app = await world.app({"all.yaml": objects}, automated=None)
    state = await app.sync(dryRun=True)
    assert results(state)["Sync", "a"]["message"].endswith("created (dry run)")
    assert not world.writes()

    await app.sync(resources=[{"kind": "ConfigMap", "name": "b"}])
    assert written_names(world) == ["b"]
    assert "history" not in await app.status()
    await app.sync(syncStrategy={"apply": {}})
    assert written_names(world) == ["b", "a"]


async def test_an_operation_may_name_a_revision_a_source_or_its_own_manifests(world):
    first = world.repo.commit({"a.yaml": config_map("a"), "old/b.yaml": config_map("b")})
    app = await world.app({"a.yaml": config_map("a", "2")}, automated=None)
    assert (await app.sync(revision=first[:10]))["syncResult"]["revision"] == first
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}

    source = {"repoURL": world.repo.url, "path": "old"}
    assert (await app.sync(revision=first, source=source))["syncResult"]["source"] == source
    assert (await app.sync(manifests=[json.dumps(config_map("local"))]))["phase"] == "Succeeded"
    assert await world.names("ConfigMap") == {"a", "b", "local"}


async def test_each_retry_is_a_new_attempt_until_the_limit(world):
    app = await world.app(
        {"all.yaml": [config_map("note", hook="PreSync"), invalid()]}, syncPolicy={"retry": QUICK_RETRIES}
    )
    state = await app.finished()
    assert (state["phase"], state["retryCount"]) == ("Failed", 2)
    assert "retried 2 times" in state["message"]
    assert len({each.body for each in world.writes("configmaps", method="POST")}) == 3


async def test_a_retry_with_refresh_takes_the_newest_commit(world):
    broken = world.repo.commit({"web.yaml": invalid()})
    app = await world.app(automated=None)
    await app.request_sync(revision=broken, retry={"limit": 1, "refresh": True, "backoff": {"duration": "1m"}})
    await app.waiting_for("Retrying attempt #1")
    fix = world.repo.commit({"web.yaml": workload("Deployment", "web")})
    await world.pass_time(121, app)
    assert (await app.finished(fix))["phase"] == "Succeeded"


async def test_a_fix_replaces_a_sync_that_waits_to_retry(world):
    world.clock.freeze()
    app = await world.app({"web.yaml": invalid()}, syncPolicy={"retry": {"limit": -1, "backoff": {"duration": "1m"}}})
    state = await app.waiting_for("Retrying attempt #1")
    assert "finishedAt" in state
    assert (await app.refresh())["operationState"]["retryCount"] == 1
    await app.push({"README.md": "changes no object"})
    assert (await app.status())["operationState"]["syncResult"] == state["syncResult"]
    status = await app.synced(await app.push({"web.yaml": workload("Deployment", "web")}))
    assert len(status["history"]) == 1


async def test_a_newer_commit_replaces_a_sync_after_a_minute_of_waiting_for_health(world):
    world.clock.freeze()
    first = world.repo.commit({"all.yaml": STUCK})
    app = await world.app()
    await app.waiting_for("to become healthy")
    fix = await app.push({"all.yaml": [workload("Deployment", "web"), config_map("later", sync_wave=1)]})
    assert (await app.refresh())["operationState"]["syncResult"]["revision"] == first
    await world.pass_time(61, app)
    await app.synced(fix)


async def test_a_running_hook_is_never_replaced_and_a_long_wait_becomes_a_condition(world):
    first = world.repo.commit({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]})
    app = await world.app()
    await app.waiting_for("PreSync hook")
    newer = await app.push({"all.yaml": [config_map("app", "2")]})
    await world.pass_time(301, app)
    assert "PreSync hook Job" in await app.condition("LongWaitWarning")
    assert (await app.refresh())["operationState"]["syncResult"]["revision"] == first
    await steer_pods(world, "migrate", outcome="succeed")
    assert "conditions" not in await app.synced(newer)


async def test_the_apps_deadline_beats_the_default_one(kube, git_repo, fault_proxy):
    async with open_world(kube, git_repo, fault_proxy, sync_timeout=600) as world:
        files = {"plain/all.yaml": STUCK, "patient/all.yaml": [hook("migrate", outcome="run"), config_map("app")]}
        plain = await world.app(files, source={"path": "plain"})
        deadline = {"annotations": {"lockstep/sync-timeout": "1h"}}
        patient = await world.app(name="patient", source={"path": "patient"}, metadata=deadline)
        await plain.waiting_for("to become healthy")
        await patient.waiting_for("PreSync hook")

        await world.pass_time(601, plain, patient)
        state = await plain.finished()
        assert state["phase"] == "Failed"
        assert "deadline of 600 s" in state["message"]
        assert "Deployment" in state["message"]
        assert (await patient.refresh())["operationState"]["phase"] == "Running"
        await world.pass_time(3000, patient)
        assert "deadline of 3600 s" in (await patient.finished())["message"]


async def test_an_attempt_that_cannot_get_its_render_back_is_retried_as_a_new_one(
    kube, git_repo, fault_proxy, tmp_path
):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        plugin.limit_to("a.yaml hook.yaml")
        files = {"a.yaml": config_map("a"), "b.yaml": config_map("b"), "hook.yaml": hook("migrate", outcome="run")}
        app = await world.app(files, source=plugin.source, automated=None)
        await app.request_sync()
        await app.waiting_for("PreSync hook")
        plugin.limit_to("a.yaml b.yaml")
        await world.controller.restart()
        await app.refresh()
        assert await world.names("ConfigMap") == set()
        await steer_pods(world, "migrate", outcome="succeed")
        state = await app.finished()
        assert (state["phase"], results(state).keys()) == ("Succeeded", {("Sync", "a"), ("Sync", "b")})


async def test_replace_and_force_are_written_even_when_nothing_changed(world):
    objects = [
        config_map("plain"),
        config_map("replaced", sync_options="Replace=true"),
        annotated(job("rerun"), sync_options="Replace=true,Force=true"),
    ]
    app = await world.app({"all.yaml": objects}, automated=None)
    await app.sync()
    uid = (await world.get("Job", "rerun"))["metadata"]["uid"]
    world.proxy.clear()
    assert (await app.sync())["phase"] == "Succeeded"
    assert [(each.method, each.path.split("/")[-1]) for each in world.writes("configmaps")] == [("PUT", "replaced")]
    assert (await world.get("Job", "rerun"))["metadata"]["uid"] != uid

    await world.controller.restart()  # the next process does not know the Job for its own write, and asks a dry run
    world.proxy.clear()
    await app.sync(syncOptions=["ApplyOutOfSyncOnly=true"])
    assert not world.writes()


async def test_an_immutable_field_changes_only_with_force(world):
    app = await world.app({"a.yaml": config_map("a") | {"immutable": True}}, automated=None)
    await app.sync()
    world.repo.commit({"a.yaml": config_map("a", "2") | {"immutable": True}})
    assert "immutable" in (await app.sync())["message"]
    assert (await app.sync(syncStrategy={"hook": {"force": True}}))["phase"] == "Succeeded"
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "2"}


async def test_create_namespace_makes_it_untracked_and_keeps_its_metadata_in_step(world):
    space = f"{world.namespace}-new"
    app = await world.app(
        {"all.yaml": [config_map("a"), config_map("note", hook="PreSync", sync_wave=-3)]},
        options=["CreateNamespace=true"],
        destination={"name": "in-cluster", "namespace": space},
        syncPolicy={"managedNamespaceMetadata": {"labels": {"team": "one"}}},
    )
    await app.synced()
    assert ARGO + "tracking-id" not in (await world.kube.get("Namespace", space))["metadata"].get("annotations", {})

    await app.patch({"spec": {"syncPolicy": {"managedNamespaceMetadata": {"labels": {"team": None, "tier": "two"}}}}})
    await app.until(lambda status: len(status["history"]) == 2)
    await app.synced()
    assert (await world.kube.get("Namespace", space))["metadata"]["labels"] == {
        "tier": "two",
        "kubernetes.io/metadata.name": space,
    }

    await app.patch({"spec": {"syncPolicy": {"managedNamespaceMetadata": None}}})
    status = await app.refresh()
    assert (status["sync"]["status"], len(status["history"])) == ("Synced", 2)


async def test_a_shared_object_is_a_warning_and_fails_the_sync_if_asked(world):
    owner = await world.app({"a.yaml": config_map("a")})
    await owner.synced()
    second = await world.app(name="second", automated=None)
    await second.condition("SharedResourceWarning", owner.name)
    state = await second.sync(syncOptions=["FailOnSharedResource=true"])
    assert (state["phase"], owner.name in state["message"]) == ("Failed", True)
    assert len(world.writes()) == 1


async def test_ignored_fields_are_synced_unless_they_are_to_be_respected(world):
    ignored = [{"kind": "ConfigMap", "jsonPointers": ["/data/value"]}]
    app = await world.app({"a.yaml": config_map("a")}, automated=None, ignoreDifferences=ignored)
    await app.sync()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "theirs"}})
    await app.synced(await app.push({"README.md": ""}))
    world.repo.commit({"a.yaml": annotated(config_map("a"), sync_wave=1)})
    await app.sync(syncOptions=["RespectIgnoreDifferences=true"])
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "theirs"}
    await app.sync()
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}


@pytest.mark.parametrize("options", [[], ["Replace=true"]])
async def test_a_respected_field_keeps_a_value_that_is_written_just_before_the_apply(world, options):
    ignored = [{"kind": "ConfigMap", "jsonPointers": ["/data/value"]}]
    app = await world.app({"a.yaml": config_map("a")}, automated=None, ignoreDifferences=ignored)
    await app.sync()
    await app.push({"a.yaml": annotated(config_map("a"), sync_wave=1)})
    with world.proxy.hold(write=True, path="/configmaps/a$") as applying:
        await app.request_sync(syncOptions=["RespectIgnoreDifferences=true", *options])
        await applying.wait()
        await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "theirs"}})
    assert (await app.finished())["phase"] == "Succeeded"
    live = await world.get("ConfigMap", "a")
    assert (live["data"], live["metadata"]["annotations"][ARGO + "sync-wave"]) == ({"value": "theirs"}, "1")


async def test_an_object_with_nothing_to_respect_is_applied_whatever_its_version(world):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    await app.sync()
    await app.push({"a.yaml": config_map("a", "2")})
    await app.sync(syncOptions=["RespectIgnoreDifferences=true"])
    assert ["resourceVersion" in write.json["metadata"] for write in world.writes("configmaps")] == [False, False]


async def test_a_kind_that_something_else_will_install_is_waited_for(world):
    world.clock.freeze()
    crd = definition()
    app = await world.app({"thing.yaml": widget(crd, "thing")}, options=["SkipDryRunOnMissingResource=true"])
    await app.waiting_for("the cluster to serve Widget")
    await world.kube.create(crd)
    await app.synced()
    assert await world.get(widget_kind(crd), "thing")


async def test_a_dry_run_sets_off_no_real_sync(world):
    app = await world.app({"a.yaml": config_map("a")}, automated={})
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "hotfix"}})
    await app.until(lambda status: status["sync"]["status"] == "OutOfSync")
    await app.sync(dryRun=True, syncOptions=["Valdate=false"])
    assert (await app.refresh())["operationState"]["operation"]["sync"]["dryRun"]
    assert len(world.writes()) == 1
    await app.condition("InvalidSettingWarning", "Valdate")


async def test_succeeded_never_stands_beside_the_health_from_before_the_sync(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    revision = await app.push({"web.yaml": workload("Deployment", "web", outcome="never-ready")})
    await app.finished(revision)
    reported = [each.json["status"] for each in world.proxy.writes(path="/applications/")]
    ended = [each for each in reported if each.get("history", [{}])[-1].get("revision") == revision]
    assert {each["health"]["status"] for each in ended} == {"Progressing"}


async def test_create_namespace_needs_no_permission_where_the_namespace_exists(world):
    await set_project(world)
    await (await world.app({"a.yaml": config_map("a")}, project="team", options=["CreateNamespace=true"])).synced()


async def test_a_project_that_refuses_every_sync_starts_none(world):
    await set_project(world, signatureKeys=[{"keyID": "4AEE18F83AFDEB23"}])
    app = await world.app({"a.yaml": config_map("a")}, project="team")
    await app.condition("SyncError", "signatureKeys")
    assert "operationState" not in await app.refresh()
    await set_project(world)
    await app.synced()


async def test_a_kind_that_is_forbidden_during_a_sync_ends_it(world):
    await set_project(world)
    app = await world.app({"all.yaml": STUCK}, project="team", automated=None)
    await eventually(lambda: (settings := world.controller.manager.settings) and "team" in settings.projects)
    await app.request_sync()
    await app.waiting_for("to become healthy")
    await set_project(world, namespaceResourceBlacklist=[{"group": "", "kind": "ConfigMap"}])
    assert "not permitted" in (await app.finished())["message"]


async def test_an_endless_backoff_is_cut_to_a_year(world):
    backoff = {"duration": "99999999h", "maxDuration": "99999999h"}
    app = await world.app({"web.yaml": invalid()}, syncPolicy={"retry": {"limit": 1, "backoff": backoff}})
    assert (await app.waiting_for("Retrying attempt #1"))["retryCount"] == 1
