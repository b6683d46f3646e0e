import subprocess
import sys
import time

import anyio
import pytest

from reconciler.model.times import format_time
from reconciler.sandbox.errors import SandboxError
from tests.support.controller import ARGO, AUTO, annotated, config_map, open_world
from tests.support.deleting import codes, doomed, existing, held, intact, takes
from tests.support.syncing import (
    FlakyPlugin,
    definition,
    gone,
    namespace,
    placed,
    results,
    widget,
    widget_kind,
    written_names,
)
from tests.support.waiting import eventually

HELD = "PruneHeldWarning"


def maps(names):
    return {"all.yaml": [config_map(name) for name in names]}


def account(name, **metadata):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, **metadata}}


async def approve(world, app):
    options = ["--kubeconfig", world.kube.sandbox.kubeconfig, "-n", world.home]
    command = [sys.executable, "-m", "reconciler.cli", "approve", app.name, *options]
    return await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)


async def test_an_empty_render_is_never_cached_and_prunes_nothing_until_approved(
    kube, git_repo, fault_proxy, redis_server
):
    async with open_world(kube, git_repo, fault_proxy, redis_url=redis_server.url) as world:
        app = await world.app(maps("ab"))
        await app.synced()
        cache = world.controller.manager.manifests
        assert (await approve(world, app)).returncode != 0

        revision = await app.push({"all.yaml": "# nothing"})
        await app.condition(HELD, "has no objects")
        assert cache.stats.stored == 1
        assert not world.writes(method="DELETE")

        await world.controller.restart()
        approved = await approve(world, app)
        assert f"ConfigMap {world.namespace}/a" in approved.stdout.decode()
        assert "conditions" not in await app.synced(revision)
        assert await world.names("ConfigMap") == set()


async def test_allow_empty_lets_an_empty_render_through(world):
    app = await world.app(maps("abcdefgh"), automated=AUTO | {"allowEmpty": True})
    await app.synced()
    await app.synced(await app.push({"all.yaml": "# nothing"}))
    assert await world.names("ConfigMap") == set()


async def test_a_shrink_is_held_a_rename_is_not_and_a_revert_ends_the_hold(world):
    app = await world.app(maps("abcdefgh"))
    await app.synced()
    await app.synced(await app.push(maps("stuvwxyz")))

    await app.push(maps("xyz"))
    await app.condition(HELD, "shrink from 8 objects to 3")
    status = await app.synced(await app.push(maps("stuvwxyz")))
    assert (status["operationState"]["phase"], "conditions" in status) == ("Succeeded", False)

    await app.push(maps("xyz"))
    await app.condition(HELD)
    await app.patch({"spec": {"syncPolicy": {"syncOptions": ["PruneGuard=false"]}}})
    await app.synced()
    assert await world.names("ConfigMap") == set("xyz")


async def test_an_approval_counts_only_for_the_set_that_was_held_before_it(world):
    future = {"annotations": {ARGO + "deletion-approved": format_time(time.time() + 3600)}}
    app = await world.app(maps("ab"), metadata=future)
    await app.synced()
    await app.push({"all.yaml": "# nothing"})
    await app.condition(HELD)
    await app.refresh()
    assert not world.writes(method="DELETE")

    await world.controller.stop()
    await app.patch({"metadata": {"annotations": {ARGO + "deletion-approved": format_time(time.time() + 1)}}})
    mark = {ARGO + "tracking-id": f"{app.name}:/ConfigMap:{world.namespace}/late"}
    await world.kube.create(config_map("late") | {"metadata": {"name": "late", "annotations": mark}}, world.namespace)
    await world.controller.start()
    await app.condition(HELD, "/late")
    await app.refresh()
    assert not world.writes(method="DELETE")

    await app.patch({"metadata": {"annotations": {ARGO + "deletion-approved": format_time(time.time() + 60)}}})
    await app.synced()
    assert await world.names("ConfigMap") == set()


async def test_a_selective_sync_that_lists_everything_passes_the_same_guard(world):
    app = await world.app(maps("ab"), automated=None)
    await app.sync()
    await app.push({"all.yaml": "# nothing"})
    await app.request_sync(prune=True, resources=[{"kind": "ConfigMap", "name": name} for name in "ab"])
    await app.condition(HELD)
    await app.terminate()
    assert (await app.finished())["phase"] == "Failed"
    assert "conditions" not in await app.refresh()

    assert "In a real run: The sync is held" in (await app.sync(prune=True, dryRun=True))["message"]
    assert not world.writes(method="DELETE")


async def test_one_source_of_several_that_runs_dry_is_held(world):
    files = {"one/a.yaml": config_map("a"), "two/b.yaml": config_map("b"), "two/README": "", "none/README": ""}
    sources = [{"repoURL": world.repo.url, "path": path} for path in ("one", "two", "none")]
    app = await world.app(files | {"one/c.yaml": config_map("c")}, sources=sources)
    await app.synced()
    await app.push({"one/c.yaml": None})
    await gone(world, "ConfigMap", "c")
    await app.synced()
    await app.push({"two/b.yaml": None})
    await app.condition(HELD, "source 2 now renders no objects")


async def test_the_control_survives_a_restart_and_a_client_that_nulls_the_state(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app(
            {f"{name}.yaml": config_map(name) for name in "abc"}, source=plugin.source, automated=None
        )
        await app.sync()
        plugin.limit_to("a.yaml b.yaml")
        assert (await app.refresh("hard"))["sync"]["status"] == "OutOfSync"
        await world.controller.restart()
        await app.request_sync(prune=True)
        await app.condition(HELD, "only 2 of 3 ConfigMap")


async def test_a_cached_partial_render_is_disproved_by_the_second_one(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app(
            {f"{name}.yaml": config_map(name) for name in "abc"}, source=plugin.source, automated=None
        )
        await app.sync()
        plugin.limit_to("a.yaml b.yaml")
        await app.refresh("hard")
        plugin.limit_to("*.yaml")
        assert (await app.sync(prune=True))["phase"] == "Succeeded"
        await app.synced()
        assert not world.writes(method="DELETE")


@pytest.mark.parametrize("bad_runs", [2, 3, 4])
async def test_a_renderer_may_recover_between_any_two_renders(kube, git_repo, fault_proxy, tmp_path, bad_runs):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app({f"{name}.yaml": config_map(name) for name in "abc"}, source=plugin.source)
        await app.synced()
        plugin.play(*["a.yaml"] * bad_runs)
        await app.synced(await app.push({"a.yaml": config_map("a", "2")}))
        assert not world.writes(method="DELETE")


@pytest.mark.parametrize("meanwhile", ["nothing", "a restart", "a commit"])
async def test_one_whole_control_does_not_lift_a_hold(kube, git_repo, fault_proxy, tmp_path, meanwhile):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app({f"{name}.yaml": config_map(name) for name in "abc"}, source=plugin.source)
        accepted = (await app.synced())["sync"]["revision"]
        plugin.limit_to("a.yaml")
        world.clock.freeze()  # so that no further check begins by itself
        await app.push({"a.yaml": config_map("a", "2")})
        await app.condition(HELD, "only 1 of 3")
        runs = plugin.runs(accepted)
        plugin.play("*.yaml", revision=accepted)
        if meanwhile == "a restart":
            await world.controller.restart()
        elif meanwhile == "a commit":
            await app.push({"a.yaml": config_map("a", "3")})
        else:
            await world.pass_time(2, app)
        await eventually(lambda: plugin.runs(accepted) >= runs + 2 or world.writes(method="DELETE"))
        assert not world.writes(method="DELETE")


async def test_a_real_removal_goes_ahead_once_the_control_stays_whole(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app({f"{name}.yaml": config_map(name) for name in "abc"}, source=plugin.source)
        accepted = (await app.synced())["sync"]["revision"]
        runs = plugin.runs(accepted)
        plugin.play("a.yaml", revision=accepted)
        await app.synced(await app.push({"c.yaml": None}))
        assert await world.names("ConfigMap") == {"a", "b"}
        assert plugin.runs(accepted) >= runs + 4


async def test_a_namespace_that_another_app_uses_is_held(world):
    files = {"one/space.yaml": namespace(world.namespace), "one/x.yaml": definition(), "two/b.yaml": config_map("b")}
    owner = await world.app(files, source={"path": "one"})
    tenant = await world.app(name="tenant", source={"path": "two"})
    await owner.synced()
    await tenant.synced()
    await owner.push({"one/space.yaml": None})
    entry = (await held(owner, world.namespace))[world.namespace]
    assert (codes(entry), takes(entry)) == ({"InUse"}, {"b": {"OtherApp"}})
    assert not world.proxy.writes(method="DELETE")


async def test_a_namespace_stays_while_another_app_has_yet_to_prune_what_is_in_it(world):
    files = {"one/space.yaml": namespace(world.namespace), "one/x.yaml": definition(), "two/b.yaml": config_map("b")}
    files["two/y.yaml"] = definition()
    owner = await world.app(files, source={"path": "one"})
    tenant = await world.app(name="tenant", source={"path": "two"}, automated=None)
    await owner.synced()
    await tenant.sync()
    await tenant.push({"two/b.yaml": None})  # to the owner, this looks the same as a partial render
    await tenant.until(lambda status: any(entry.get("requiresPruning") for entry in status["resources"]))
    await owner.push({"one/space.yaml": None})
    assert takes((await held(owner, world.namespace))[world.namespace]) == {"b": {"OtherApp"}}
    assert not world.proxy.writes(method="DELETE")


@pytest.mark.slow
async def test_a_namespace_is_renamed_though_its_tenant_prunes_last(world):
    old, new = f"{world.namespace}-old", f"{world.namespace}-new"
    files = {"one/space.yaml": namespace(old), "two/b.yaml": placed(config_map("b"), old)}
    owner = await world.app(files, source={"path": "one"})
    await owner.synced()
    tenant = await world.app(name="tenant", source={"path": "two"}, automated=None)
    await tenant.sync()
    await tenant.push({"one/space.yaml": namespace(new), "two/b.yaml": placed(config_map("b"), new)})
    assert f'"{new}" not found' in (await tenant.sync(prune=True, syncOptions=["PruneLast=true"]))["message"]
    await owner.refresh()
    await held(owner, old)
    assert await world.kube.get("ConfigMap", "b", old)
    assert (await tenant.sync(prune=True))["phase"] == "Succeeded"
    assert await world.kube.get("ConfigMap", "b", new)
    await doomed(world, namespace(old))


async def test_a_namespace_that_is_a_hook_is_not_replaced_under_what_left_the_render(world):
    own = f"{world.namespace}-own"
    files = {"space.yaml": annotated(namespace(own), hook="PreSync"), "b.yaml": placed(config_map("b"), own)}
    app = await world.app(maps("a") | files, automated={"prune": False})
    await app.synced()
    state = await app.finished(await app.push({"b.yaml": None, "all.yaml": config_map("a", "2")}))
    assert state["phase"] == "Succeeded"
    assert not world.proxy.writes(method="DELETE")


async def test_a_tracked_crd_with_other_instances_is_held(world):
    crd = definition()
    app = await world.app({"crd.yaml": crd, "a.yaml": config_map("a")})
    await app.synced()
    await world.kube.create(widget(crd, "foreign"), world.namespace)
    name = crd["metadata"]["name"]
    mark = {ARGO + "tracking-id": f"{app.name}:apiextensions.k8s.io/CustomResourceDefinition:{world.namespace}/{name}"}
    await world.kube.patch("CustomResourceDefinition", name, "", {"metadata": {"annotations": mark}})
    await app.push({"crd.yaml": None})
    assert takes((await held(app, name))[name]) == {"foreign": {"Untracked"}}
    assert await world.get(widget_kind(crd), "foreign")


@pytest.mark.parametrize("method", ["annotation", "label"])
async def test_a_copy_with_our_labels_and_annotations_is_never_pruned(world, method):
    await world.configure({"application.resourceTrackingMethod": method})
    app = await world.app(maps("ab"))
    await app.synced()
    original = (await world.get("ConfigMap", "a"))["metadata"]
    marks = {part: original.get(part, {}) for part in ("labels", "annotations")}
    await world.kube.create(config_map("copy") | {"metadata": {"name": "copy", **marks}}, world.namespace)
    await app.synced(await app.push(maps("a")))
    assert await world.names("ConfigMap") == {"a", "copy"}


async def test_an_object_that_another_app_took_over_is_not_pruned_from_a_stale_cache(world):
    app = await world.app(maps("ab"))
    await app.synced()
    with world.proxy.hold_events(path="^/api/v1/configmaps$"):
        mark = {ARGO + "tracking-id": f"other:/ConfigMap:{world.namespace}/b"}
        await world.kube.patch("ConfigMap", "b", world.namespace, {"metadata": {"annotations": mark}})
        status = await app.synced(await app.push(maps("a")))
    assert "belongs to the app other" in results(status["operationState"])["Sync", "b"]["message"]
    assert not world.writes(method="DELETE")


async def test_a_prune_that_a_policy_denies_is_tracked_until_it_is_gone(world):
    app = await world.app(maps("ab"))
    await app.synced()
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": world.namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"request.namespace != '{world.namespace}'", "message": "not today"}],
    }
    binding = {"policyName": world.namespace, "validationActions": ["Deny"]}
    await world.kube.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    await world.kube.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    async def in_force():
        try:
            await world.kube.kubectl("delete", "configmap", "b", "-n", world.namespace, "--dry-run=server")
        except SandboxError as error:
            return "not today" in str(error)
        return False

    await eventually(in_force)
    revision = await app.push(maps("a"))
    await app.waiting_for("not today")
    await world.controller.restart()
    assert [entry["name"] for entry in (await app.refresh())["resources"] if entry.get("requiresPruning")] == ["b"]
    await world.kube.delete("ValidatingAdmissionPolicyBinding", world.namespace)
    await app.synced(revision)
    assert await world.names("ConfigMap") == {"a"}


async def test_prunes_go_in_mirrored_waves_and_follow_their_options(world):
    old = [
        config_map("first", sync_wave=1),
        config_map("second", sync_wave=2),
        config_map("last", sync_options="PruneLast=true", sync_wave=2),
        config_map("kept", sync_options="Prune=false", compare_options="IgnoreExtraneous"),
        config_map("asked", sync_options="Prune=confirm"),
    ]
    stay = [config_map(name) for name in "abcd"]
    app = await world.app({"stay.yaml": stay, "old.yaml": old}, options=["PrunePropagationPolicy=background"])
    await app.synced()
    revision = await app.push({"old.yaml": None})
    await app.waiting_for("approval to delete ConfigMap")
    assert (await approve(world, app)).returncode == 0
    await app.synced(revision)
    assert written_names(world, method="DELETE") == ["second", "first", "asked", "last"]
    for each in world.writes(method="DELETE"):
        assert each.json["propagationPolicy"] == "Background"
        assert each.json["preconditions"].keys() == {"uid", "resourceVersion"}
    assert await world.get("ConfigMap", "kept")


@pytest.mark.parametrize("option", ["false", "confirm"])
async def test_a_namespace_does_not_take_a_protected_object_along(world, option):
    space = namespace(f"{world.namespace}-own")
    precious = config_map("precious", sync_options=f"Prune={option}")
    precious["metadata"]["namespace"] = space["metadata"]["name"]
    app = await world.app(maps("a") | {"own.yaml": [space, precious]})
    await app.synced()
    before = await existing(world, space, precious)
    await app.push({"own.yaml": None})
    await app.condition(HELD, f"Prune={option}")
    await intact(world, *before)


async def test_a_misspelt_kind_prunes_nothing_even_where_missing_kinds_are_expected(world):
    app = await world.app(maps("ab"), options=["SkipDryRunOnMissingResource=true"], syncPolicy={"retry": {"limit": 0}})
    await app.synced()
    world.clock.freeze()
    await app.push({"all.yaml": [config_map("a"), config_map("b") | {"kind": "ConfgMap"}]})
    await app.waiting_for("the cluster to serve ConfgMap")
    await world.pass_time(31, app)
    await app.condition("SyncError", "does not serve ConfgMap")
    assert not world.writes(method="DELETE")


async def test_a_namespace_does_not_take_along_what_cannot_be_seen(world):
    own = f"{world.namespace}-own"
    app = await world.app(maps("a") | {"own.yaml": [namespace(own), account("hidden", namespace=own)]})
    await app.synced()
    with world.proxy.fail(403, method="GET", path="/serviceaccounts"):
        await world.controller.restart()
        await app.push({"own.yaml": None})
        await app.condition(HELD, "cannot be listed: ServiceAccount")
    assert not world.proxy.writes(method="DELETE")


async def test_what_cannot_be_seen_counts_towards_a_shrink(world):
    old = [*map(account, "wxyz"), *map(config_map, "wxyz")]
    app = await world.app(maps("a") | {"old.yaml": old})
    await app.synced()
    with world.proxy.fail(403, method="GET", path="/serviceaccounts"):
        await world.controller.restart()
        await app.push({"old.yaml": None})
        await app.condition(HELD, "shrink from 9 objects to 1")
    assert not world.writes(method="DELETE")


async def test_a_prune_that_could_not_be_seen_is_reported_and_made_up_for(world):
    app = await world.app(maps("a") | {"old.yaml": account("old")}, automated={"prune": True})
    await app.synced()
    with world.proxy.fail(403, method="GET", path="/serviceaccounts$"):
        await world.controller.restart()
        state = await app.finished(await app.push({"old.yaml": None, "all.yaml": config_map("a", "2")}))
        assert results(state)["Sync", "old"]["status"] == "PruneSkipped"
    await world.controller.restart()
    await gone(world, "ServiceAccount", "old")
