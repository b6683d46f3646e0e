"""Lockstep starts on a cluster that Argo CD has been managing."""

import time

import pytest

from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.model.times import format_time
from tests.support.applying import Applier
from tests.support.argocd import INSTANCE_LABEL, LONG_AGO, set_secret, synced_by_argocd, tracked
from tests.support.controller import ARGO, CASCADE, App, annotated, config_map
from tests.support.transport import custom_resource_definition
from tests.support.waiting import eventually
from tests.support.workloads import workload

HOOK = config_map("migration", hook="PreSync")


def shop(*keys):
    web = workload("Deployment", "web", image="web:latest")
    web["metadata"]["labels"] = dict.fromkeys(keys, "x")
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 0.5}}
    ports = [{"name": key, "port": ord(key)} for key in keys]
    return [
        web,
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": ports}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}, "stringData": dict.fromkeys(keys, "x")},
        *map(config_map, keys),
        HOOK,
    ]


@pytest.mark.parametrize(
    ("method", "installation"), [("annotation", ""), ("annotation+label", "blue"), ("label", "")], ids=str
)
async def test_a_synced_app_gets_no_write_and_what_git_drops_later_goes(before, method, installation):
    world, applier = before, Applier(before.kube, before.namespace)
    await world.configure({"application.resourceTrackingMethod": method, "installationID": installation})
    app = await synced_by_argocd(world, shop("a", "b"), method=method, installation=installation)
    inherited = await app.status()
    template = (await world.get("Deployment", "web"))["spec"]["template"]

    await world.controller.start()
    await app.refresh()
    status = await app.synced()
    assert not world.writes()
    assert (status["history"], status["operationState"]) == (inherited["history"], inherited["operationState"])
    assert status["reconciledAt"] > LONG_AGO
    assert "resourceHealthSource" not in status
    assert (await app.get())["metadata"]["finalizers"] == [CASCADE]

    status = await app.synced(await app.push({"app/all.yaml": shop("a")}))
    assert [each["id"] for each in status["history"]] == [7, 8]
    web = await world.get("Deployment", "web")
    assert "b" not in web["metadata"]["labels"]
    assert web["spec"]["template"] == template
    assert [port["name"] for port in (await world.get("Service", "web"))["spec"]["ports"]] == ["a"]
    assert list((await world.get("Secret", "web"))["data"]) == ["a"]
    assert await world.names("ConfigMap") == {"a", "migration"}

    await world.controller.stop()
    await applier.kubectl_apply(tracked(shop()[0], app.name, world.namespace, method, installation))
    web = await world.get("Deployment", "web")
    assert "a" not in web["metadata"].get("labels", {})
    assert web["spec"]["template"] == template


def of_release(obj, release):
    return obj | {"metadata": obj["metadata"] | {"labels": {INSTANCE_LABEL: release}}}


async def test_marks_that_are_no_drift_to_argocd_cause_no_write(before):
    world = before
    definition = custom_resource_definition(f"{world.home}.example.com", "Thing")
    definition["metadata"]["namespace"] = world.namespace
    released = [of_release(config_map("b"), "release"), HOOK]
    apps = [
        await synced_by_argocd(world, [config_map("a")], name="relabelled", method="annotation+label"),
        await synced_by_argocd(world, released, name="installed-by-helm", method="none"),
        await synced_by_argocd(world, [definition], name="marked-crd"),
    ]
    await world.controller.start()
    for app in apps:
        status = await app.refresh()
        assert (status["sync"]["status"], status["operationState"]["startedAt"]) == ("Synced", LONG_AGO), app.name
    assert not world.writes()
    assert not world.proxy.writes(path="/customresourcedefinitions")

    await apps[0].synced(await apps[0].push({"relabelled/all.yaml": [of_release(config_map("a"), "other")]}))
    assert (await world.get("ConfigMap", "a"))["metadata"]["labels"] == {INSTANCE_LABEL: "other"}


async def test_a_managed_namespace_with_the_apps_marks_is_not_pruned(before):
    world = before
    app = await synced_by_argocd(world, [config_map("a"), config_map("b")], options=["CreateNamespace=true"])
    marks = {"annotations": {ARGO + "tracking-id": f"{app.name}:/Namespace:/{world.namespace}"}}
    await world.kube.patch("Namespace", world.namespace, "", {"metadata": marks})
    listed = {"version": "v1", "kind": "Namespace", "name": world.namespace, "status": "Synced"}
    managed = {"managedNamespaceMetadata": marks}
    status = {"resources": [*(await app.status())["resources"], listed], "operationState": {"syncResult": managed}}
    await app.patch({"spec": {"syncPolicy": managed}, "status": status})
    await world.controller.start()
    status = await app.refresh()
    assert (status["sync"]["status"], status["operationState"]["startedAt"]) == ("Synced", LONG_AGO)

    await app.synced(await app.push({"app/all.yaml": [config_map("a")]}))
    assert await world.names("ConfigMap") == {"a"}


async def test_objects_of_another_installation_are_not_pruned_and_an_inherited_finalizer_cascades(before):
    world = before
    await world.configure({"installationID": "blue"})
    app = await synced_by_argocd(world, [config_map("ours")], installation="blue")
    await world.kube.create(tracked(config_map("theirs"), app.name, world.namespace, installation="green"))
    await world.controller.start()
    assert [each["name"] for each in (await app.refresh())["resources"]] == ["ours"]

    await app.delete()

    async def gone():
        assert await app.get() is None

    await eventually(gone)
    assert await world.names("ConfigMap") == {"theirs"}


async def test_drift_in_an_inherited_revision_is_healed_without_its_hooks(before):
    world = before
    app = await synced_by_argocd(world, [config_map("a"), HOOK])
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "drifted"}})
    await world.controller.start()
    await app.until(lambda status: status["operationState"]["startedAt"] > LONG_AGO)
    assert len((await app.synced())["history"]) == 1
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}
    assert {write.path.rpartition("/")[2] for write in world.writes()} == {"a"}


async def test_a_fix_by_hand_outlives_commits_to_other_paths_but_not_one_to_its_own(before):
    world, names = before, ("fixed", "behind", "rewritten")
    apps = [await synced_by_argocd(world, [config_map(name)], name=name, automated={}) for name in names]
    fixed, behind, rewritten = apps
    revision = world.repo.commit({"behind/all.yaml": [config_map("behind", "2")]})
    for name, app in zip(names, apps, strict=True):
        await world.kube.patch("ConfigMap", name, world.namespace, {"data": {"value": "by hand"}})
        metadata = {"annotations": {ARGO + "manifest-generate-paths": "."}}
        await app.patch({"metadata": metadata, "status": {"sync": {"status": "OutOfSync", "revision": revision}}})
    await rewritten.patch({"status": {"operationState": {"syncResult": {"revision": "0123" * 10}}}})

    await world.controller.start()
    status = await fixed.refresh()
    assert (status["sync"]["status"], status["operationState"]["startedAt"]) == ("OutOfSync", LONG_AGO)
    await behind.synced(revision)
    await rewritten.synced(revision)  # nothing shows that the lost commit rendered the same
    await world.controller.restart()
    await fixed.push({"README.md": "elsewhere"})
    assert (await fixed.refresh())["operationState"]["startedAt"] == LONG_AGO
    assert not world.writes("configmaps/fixed")

    await fixed.synced(await fixed.push({"fixed/all.yaml": [config_map("fixed", "2")]}))
    assert (await world.get("ConfigMap", "fixed"))["data"] == {"value": "2"}


async def test_settings_without_effect_are_named_on_the_app(world):
    config = {"BearerToken": "", "token": "hunter2"}
    await set_secret(world, "home", "cluster", server=IN_CLUSTER_SERVER, config=config)
    app = await world.app(
        {"a.yaml": config_map("a", sync_options="PruneLast=false")},
        options=["PruneLast=true"],
        metadata={"annotations": {ARGO + "skip-reconcile": "yes"}},
    )
    for text in ("Secret home: config: token", "skip-reconcile", "PruneLast=false"):
        await app.condition("InvalidSettingWarning", text)
    assert "hunter2" not in str(await app.synced())

    await set_secret(world, "home", "cluster", server=IN_CLUSTER_SERVER, config={})
    await app.until(lambda status: len(status["conditions"]) == 2)


async def test_a_sync_that_failed_under_argocd_is_not_tried_again(before):
    world = before
    app = await synced_by_argocd(world, [config_map("a"), HOOK])
    await world.kube.delete("ConfigMap", "a", world.namespace)
    await app.patch({"status": {"operationState": {"phase": "Failed", "message": "the migration failed"}}})
    await world.controller.start()
    await app.condition("SyncError", "the migration failed")
    assert not world.writes()


def application(world, name, path, **metadata):
    spec = {
        "project": "default",
        "source": {"repoURL": world.repo.url, "path": path, "targetRevision": "main"},
        "destination": {"name": "in-cluster", "namespace": world.namespace},
        "syncPolicy": {"automated": {"prune": True, "selfHeal": True}},
    }
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
    return head | {"metadata": {"name": name, "namespace": world.home, **metadata}, "spec": spec}


async def test_an_app_of_apps_deploys_its_children_in_waves_and_prunes_them(world):
    script = 'return {status = obj.status and obj.status.health and obj.status.health.status or "Progressing"}'
    await world.configure({"resource.customizations.health.argoproj.io_Application": script})
    await eventually(lambda: world.controller.manager.settings.config)
    first = application(world, f"first-{world.home}", "first")
    second = annotated(application(world, f"second-{world.home}", "second", finalizers=[CASCADE]), sync_wave=1)
    files = {"first/a.yaml": config_map("a"), "second/b.yaml": config_map("b"), "root/apps.yaml": [first, second]}
    root = await world.app(files, source={"path": "root"})
    children = [App(world, each["metadata"]["name"]) for each in (first, second)]
    for child in children:
        await eventually(child.get)
        await child.synced()
    assert (await root.synced())["summary"]["isAppOfApps"]
    assert [write.path.rpartition("/")[2] for write in world.writes("configmaps")] == ["a", "b"]

    # What the controller writes on a child is no drift of the parent.
    await children[0].refresh()
    await children[0].sync()
    status = await root.refresh()
    assert status["sync"]["status"] == "Synced"
    assert "autoHealAttemptsCount" not in status["operationState"]["operation"]["sync"]

    await root.synced(await root.push({"root/apps.yaml": [first]}))
    assert await children[1].get() is None
    assert await world.names("ConfigMap") == {"a"}


async def test_an_owner_may_reset_annotations_and_request_operations_without_clearing_the_last(world):
    owner = await world.kube.create(config_map("set"), world.home)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "set", "uid": owner["metadata"]["uid"]}
    metadata = {"ownerReferences": [reference | {"controller": True}]}
    app = await world.app({"all.yaml": [config_map("a"), HOOK]}, automated=None, metadata=metadata)
    operation = {"initiatedBy": {"username": "applicationset-controller", "automated": True}, "sync": {"prune": True}}
    stamps = set()
    for count in (1, 2):
        revision = await app.push({"all.yaml": [config_map("a", str(count)), HOOK]})
        with world.proxy.hold(method="PATCH", path="/configmaps/a$", dry_run=False) as held:
            await app.patch({"operation": operation})
            await held.wait()
            await app.patch([{"op": "add", "path": "/metadata/annotations", "value": {"set": str(count)}}])
        status = await app.until(lambda status, count=count: len(status["history"]) == count)
        assert status["operationState"]["syncResult"]["revision"] == revision
        stamps.add((await world.get("ConfigMap", "migration"))["metadata"]["uid"])
    status = await app.until(lambda status: status["reconciledAt"] >= status["operationState"]["finishedAt"])
    stored = await app.get()
    assert (len(stamps), len(world.writes("configmaps", method="POST"))) == (2, 2)
    assert stored["metadata"]["annotations"] == {"set": "2"}
    assert stored["metadata"]["ownerReferences"] == metadata["ownerReferences"]
    assert "operation" not in stored
    assert (await world.get("ConfigMap", "a"))["metadata"]["annotations"][ARGO + "tracking-id"].startswith(app.name)


async def test_a_sync_for_argo_cds_rolling_sync_begins_in_a_later_second_so_that_it_is_asked_for_once(world):
    app = await world.app({"all.yaml": [config_map("a"), HOOK]}, automated=None)
    await app.refresh()
    asked_at = format_time(time.time())
    initiator = {"username": "applicationset-controller", "automated": True}
    await app.patch({"operation": {"initiatedBy": initiator, "sync": {}}})
    status = await app.synced()
    assert status["operationState"]["startedAt"] > asked_at
    assert status["reconciledAt"] > asked_at
