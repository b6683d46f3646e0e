import time

import pytest
from structlog.testing import capture_logs

from reconciler.model.times import format_time
from tests.support.controller import ARGO, config_map, open_world
from tests.support.deleting import (
    CASCADING,
    answer,
    codes,
    deleted,
    existing,
    held,
    helm_kept,
    intact,
    maps,
    owner_of,
    secret,
)
from tests.support.syncing import (
    completed,
    definition,
    gone,
    hook,
    namespace,
    placed,
    set_project,
    steer_pods,
    written_names,
)
from tests.support.waiting import eventually


async def test_without_the_finalizer_the_objects_stay(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    await app.delete()
    await deleted(app)
    await (await world.app(name="other", automated=None)).refresh()
    assert await world.names("ConfigMap") == {"a"}


async def test_hooks_and_waves_go_in_order_and_what_is_to_stay_stays(world):
    crd = definition()
    helm_kept = config_map("helm-kept")
    helm_kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    objects = [
        config_map("low", sync_wave=-1),
        config_map("high", sync_wave=1),
        config_map("kept", sync_options="Delete=false"),
        helm_kept,
        crd,
        hook("before", "PreDelete", outcome="run", hook_delete_policy="HookSucceeded"),
        config_map("after", hook="PostDelete"),
    ]
    app = await world.app({"all.yaml": objects}, metadata=CASCADING)
    await app.synced()
    world.proxy.clear()
    await app.delete()
    await app.until(lambda status: "PreDelete hook Job" in status["health"]["message"])
    await world.controller.restart()
    assert not world.writes(method="DELETE")
    await steer_pods(world, "before", outcome="succeed")
    await deleted(app)

    made_or_deleted = written_names(world, when=lambda each: each.method in ("POST", "DELETE"))
    assert made_or_deleted == ["before", "high", "low", "after", "before"]
    assert await world.names("ConfigMap") == {"kept", "helm-kept", "after"}
    assert "finalizers" not in (await world.get("ConfigMap", "after"))["metadata"]
    assert await world.kube.get("CustomResourceDefinition", crd["metadata"]["name"])


async def test_a_failed_pre_delete_hook_is_a_condition_and_is_run_again(world):
    app = await world.app(
        {"a.yaml": config_map("a"), "h.yaml": hook("before", "PreDelete", outcome="fail")}, metadata=CASCADING
    )
    await app.synced()
    await app.delete()
    await app.condition("DeletionError", "Job")
    assert await world.names("ConfigMap") == {"a"}
    await app.push({"h.yaml": hook("before", "PreDelete")})
    await world.pass_time(301, app)
    await deleted(app)
    assert await world.names("ConfigMap") == set()


async def test_the_warning_about_a_stuck_deletion_counts_from_its_start_through_a_restart(world):
    stuck = config_map("a")
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    app = await world.app({"a.yaml": stuck}, metadata=CASCADING)
    await app.synced()
    await world.controller.stop()
    await app.delete()
    world.clock.offset += 301
    await world.controller.start()
    await app.condition("LongWaitWarning", "example.com/never")


async def test_delete_confirm_waits_for_approval(world):
    app = await world.app({"a.yaml": config_map("a", sync_options="Delete=confirm")}, metadata=CASCADING)
    await app.synced()
    await app.delete()
    await app.until(lambda status: "approval to delete" in status["health"]["message"])
    await app.patch({"metadata": {"annotations": {ARGO + "deletion-approved": format_time(time.time())}}})
    await deleted(app)
    assert await world.names("ConfigMap") == set()


async def test_a_namespace_that_two_apps_declare_stays_when_one_is_deleted(world):
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": world.namespace}}
    files = {"one/all.yaml": [space], "two/all.yaml": [space, config_map("b")]}
    other = await world.app(files, name="other", source={"path": "one"}, automated=None)
    await other.sync()
    app = await world.app(source={"path": "two"}, metadata=CASCADING)
    await app.synced()
    await app.delete()
    await deleted(app)
    assert "deletionTimestamp" not in (await world.kube.get("Namespace", world.namespace))["metadata"]
    assert await world.names("ConfigMap") == set()


async def owner_and_tenant(world, *objects):
    """One app has the Namespace, and another has these objects in it. The owner's controller has seen both."""
    space = f"{world.namespace}-own"
    files = {"one/space.yaml": namespace(space), "two/all.yaml": [placed(obj, space) for obj in objects]}
    owner = await world.app(files, source={"path": "one"}, metadata=CASCADING)
    await owner.synced()
    tenant = await world.app(name="tenant", source={"path": "two"}, metadata=CASCADING)
    await tenant.synced()
    await tenant.refresh()
    return owner, tenant, space


async def waits_for_deletion_of(app, text):
    await app.until(lambda status: text in status["health"].get("message", ""))


@pytest.mark.slow
async def test_a_namespace_goes_after_an_app_in_it_that_is_being_deleted(world):
    world.clock.freeze()
    owner, tenant, space = await owner_and_tenant(world, config_map("a", sync_options="Delete=confirm"))
    await tenant.delete()
    await owner.delete()
    await waits_for_deletion_of(owner, f"the app {tenant.name}")
    assert not world.proxy.writes(method="DELETE")
    await tenant.patch({"metadata": {"annotations": {ARGO + "deletion-approved": format_time(time.time() + 1)}}})
    await deleted(owner)
    assert await world.kube.get("Namespace", space) is None


async def test_a_namespace_stays_if_an_app_in_it_does_not_go(world):
    owner, tenant, space = await owner_and_tenant(world, config_map("a", sync_options="Delete=confirm"))
    await tenant.delete()
    await owner.delete()
    await waits_for_deletion_of(owner, f"the app {tenant.name}")
    with capture_logs() as logs:
        await world.pass_time(301)
        await deleted(owner)
        await eventually(lambda: any(space in line.get("reason", "") for line in logs))
    assert not world.proxy.writes(method="DELETE")


@pytest.mark.parametrize("mark", [{ARGO + "sync-options": "Delete=false"}, {"helm.sh/resource-policy": "keep"}])
async def test_a_namespace_stays_with_what_a_deleted_app_kept_in_it(world, mark):
    precious = config_map("precious")
    precious["metadata"]["annotations"] = mark
    owner, tenant, space = await owner_and_tenant(world, precious)
    await tenant.delete()
    await deleted(tenant)
    await owner.delete()
    await deleted(owner)
    assert not world.proxy.writes(method="DELETE")
    assert await world.kube.get("ConfigMap", "precious", space)


@pytest.mark.slow
async def test_a_namespace_waits_while_its_contents_cannot_be_listed(world):
    space = f"{world.namespace}-own"
    app = await world.app({"space.yaml": namespace(space)}, metadata=CASCADING)
    await app.synced()
    with world.proxy.fail(503, path=f"/{space}/persistentvolumeclaims$"):
        await app.delete()
        await waits_for_deletion_of(app, "PersistentVolumeClaim")
        assert not world.proxy.writes(method="DELETE")
    await deleted(app)
    assert await world.kube.get("Namespace", space) is None


async def test_a_namespace_stays_if_its_contents_may_not_be_listed(world):
    space = f"{world.namespace}-own"
    app = await world.app({"all.yaml": [namespace(space), config_map("a")]}, metadata=CASCADING)
    await app.synced()
    kept = await world.kube.create(helm_kept(secret("password")), space)
    world.proxy.fail(403, path=f"/{space}/secrets$")
    await app.delete()
    await deleted(app)
    await intact(world, kept, await world.kube.get("Namespace", space))
    assert await world.get("ConfigMap", "a") is None


async def test_a_finished_hook_that_the_cache_never_saw_keeps_no_finalizer(world):
    files = {"one/all.yaml": [hook("one"), config_map("a")], "two/all.yaml": [hook("two"), config_map("b")]}
    with world.proxy.hold_events(path="/jobs$"):
        cascading = await world.app(files, source={"path": "one"}, metadata=CASCADING)
        bare = await world.app(name="bare", source={"path": "two"})
        await completed(world, "one")
        await completed(world, "two")
        await cascading.delete()
        await bare.delete()
        await deleted(cascading)
        await gone(world, "Job", "one")

        async def released():
            assert "finalizers" not in (await world.get("Job", "two"))["metadata"]

        await eventually(released)


async def test_with_redis_and_git_down_an_app_is_deleted_once_approved(kube, own_git_server, fault_proxy, redis_server):
    repo = own_git_server.create("apps")
    async with open_world(kube, repo, fault_proxy, redis_url=redis_server.url) as world:
        app = await world.app({"a/a.yaml": config_map("a")}, source={"path": "a"}, metadata=CASCADING)
        neighbour = await world.app({"b/b.yaml": config_map("b")}, name="neighbour", source={"path": "b"})
        await app.synced()
        await neighbour.synced()
        await redis_server.stop()
        await own_git_server.stop()
        await world.controller.restart()
        await app.delete()
        assert codes((await held(app, "a"))["a"]) == {"NoRender"}
        await answer(app)
        await deleted(app)
        assert await world.names("ConfigMap") == {"b"}


async def test_a_deletion_in_an_outage_heeds_what_was_pushed_meanwhile(kube, own_git_server, fault_proxy):
    repo = own_git_server.create("apps")
    async with open_world(kube, repo, fault_proxy) as world:
        app = await world.app({"a/a.yaml": maps(["goes", "marked", "moved"])}, source={"path": "a"}, metadata=CASCADING)
        taker = await world.app({"b/b.yaml": maps("b")}, name="taker", source={"path": "b"})
        await app.synced()
        await taker.synced()
        marked, moved = await existing(world, *maps(["marked", "moved"]))
        await own_git_server.stop()
        left = [config_map("goes"), config_map("marked", sync_options="Delete=false")]
        repo.commit({"a/a.yaml": left, "b/b.yaml": maps(["b", "moved"])})
        await app.delete()
        await held(app, "goes", "marked", "moved")
        await own_git_server.start()
        await deleted(app)
        await intact(world, marked, moved)
        assert await owner_of(world, moved) == taker.name
        assert await world.names("ConfigMap") == {"b", "marked", "moved"}


async def test_an_outage_that_only_a_neighbour_notices_holds_the_deletion(kube, own_git_server, fault_proxy):
    repo = own_git_server.create("apps")
    pinned = {"path": "a", "targetRevision": repo.commit({"a/a.yaml": maps("a"), "b/b.yaml": maps("b")})}
    async with open_world(kube, repo, fault_proxy) as world:
        app = await world.app(source=pinned, metadata=CASCADING)
        neighbour = await world.app(name="neighbour", source={"path": "b"})
        await app.synced()
        await neighbour.synced()
        await own_git_server.stop()
        await app.delete()
        assert codes((await held(app, "a"))["a"]) == {"NoRender"}
        await answer(app)
        await deleted(app)


async def test_a_source_whose_branch_is_gone_hides_no_outage_of_the_next(world, own_git_server):
    second = own_git_server.create("second")
    second.commit({"b/b.yaml": maps("b")})
    world.repo.commit({"a/a.yaml": maps("a")}, branch="feature")
    sources = [
        {"repoURL": world.repo.url, "path": "a", "targetRevision": "feature"},
        {"repoURL": second.url, "path": "b", "targetRevision": "main"},
    ]
    app = await world.app(sources=sources, metadata=CASCADING)
    await app.synced()
    await own_git_server.stop()
    world.repo.git("update-ref", "-d", "refs/heads/feature")
    await app.delete()
    assert codes((await held(app, "a", "b"))["b"]) == {"NoRender"}


async def test_after_an_outage_only_what_has_another_reason_stays_held(kube, own_git_server, fault_proxy):
    async with open_world(kube, own_git_server.create("apps"), fault_proxy) as world:
        objects = [config_map("plain"), config_map("asks", sync_options="Delete=confirm")]
        app = await world.app({"a.yaml": objects}, metadata=CASCADING)
        await app.synced()
        await own_git_server.stop()
        await app.delete()
        await held(app, "plain", "asks")
        await own_git_server.start()
        assert codes((await held(app, "asks"))["asks"]) == {"Confirm"}


async def test_hooks_that_an_outage_keeps_from_running_name_the_way_out(kube, own_git_server, fault_proxy):
    async with open_world(kube, own_git_server.create("apps"), fault_proxy) as world:
        app = await world.app({"a.yaml": [config_map("a"), config_map("h", hook="PreDelete")]}, metadata=CASCADING)
        await app.synced()
        await own_git_server.stop()
        await world.controller.restart()
        await app.delete()
        await app.until(lambda status: "take off the finalizer pre-delete-finalizer" in status["health"]["message"])
        await app.patch({"metadata": CASCADING})
        await held(app, "a")
        await answer(app)
        await deleted(app)


async def test_an_unknown_cluster_lets_the_app_go_and_a_missing_project_does_not(world):
    lost = await world.app({"a.yaml": config_map("a")}, destination={"name": "nowhere"}, metadata=CASCADING)
    blocked = await world.app(name="blocked", project="nope", metadata=CASCADING)
    await lost.delete()
    await blocked.delete()
    await deleted(lost)
    await blocked.condition("DeletionError", "project nope")


async def test_a_kind_that_cannot_be_seen_stops_the_deletion_and_says_so(world):
    app = await world.app({"a.yaml": config_map("a")}, metadata=CASCADING)
    await app.synced()
    with world.proxy.fail(403, method="GET", path=f"^/api/v1/(namespaces/{world.namespace}/)?configmaps$"):
        await world.controller.restart()
        await app.delete()
        await app.condition("DeletionError", "ConfigMap cannot be seen")


async def test_deletion_hooks_do_not_get_round_a_project_that_refuses_syncs(world):
    await set_project(world, signatureKeys=[{"keyID": "4AEE18F83AFDEB23"}])
    files = {"h.yaml": config_map("unsigned", hook="PreDelete")}
    app = await world.app(files, project="team", automated=None, metadata=CASCADING)
    await app.until(lambda status: status["sync"]["status"] == "Synced")
    await app.delete()
    await app.condition("DeletionError", "signatureKeys")
    assert not world.writes()


async def test_a_deleted_project_stays_until_its_last_app_has_gone(world):
    await set_project(world)
    await world.kube.patch("AppProject", "team", world.home, {"metadata": CASCADING})
    app = await world.app({"a.yaml": config_map("a")}, project="team", metadata=CASCADING)
    await app.synced()
    await world.kube.delete("AppProject", "team", world.home)
    await app.delete()
    await deleted(app)

    async def is_gone():
        return await world.kube.get("AppProject", "team", world.home) is None

    await eventually(is_gone)
    assert await world.names("ConfigMap") == set()
