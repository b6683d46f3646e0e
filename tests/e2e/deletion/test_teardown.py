"""The deletion of an app ends, in an order that works, and leaves what is marked or wanted."""

import pytest

from tests.support.controller import App, config_map
from tests.support.deleting import (
    CASCADING,
    GENERATED,
    answer,
    app_of,
    child_app,
    claim,
    codes,
    deleted,
    existing,
    held,
    helm_kept,
    intact,
    maps,
    owned_by,
    owner_of,
    read,
    vanished,
)
from tests.support.syncing import hook, namespace, placed, set_project, steer_pods
from tests.support.waiting import eventually
from tests.support.workloads import pod, steer


async def test_marks_count_whether_they_are_live_or_only_in_git(world):
    live = [config_map("asks", sync_options="Prune=confirm"), claim("data"), config_map("plain")]
    app = await world.app({"all.yaml": [*live, *maps(["late", "stays"])]}, automated=None, metadata=CASCADING)
    await app.sync()
    asks, data, plain, late, stays = await existing(world, *live, *maps(["late", "stays"]))
    unsynced = [config_map("late", sync_options="Delete=confirm"), helm_kept(config_map("stays"))]
    world.repo.commit({"all.yaml": [*live, *unsynced]})
    await app.delete()
    entries = await held(app, "asks", "late")
    assert {(each["cause"], *codes(each)) for each in entries.values()} == {("AppDeletion", "Confirm")}
    await intact(world, asks, data, plain, late, stays)

    await answer(app, "asks")
    await held(app, "late")
    await intact(world, late)
    await answer(app, "late", action="Keep")
    await deleted(app)
    await vanished(world, asks, data, plain)
    await intact(world, late, stays)
    assert await owner_of(world, late) == ""


async def test_what_another_app_wants_or_a_marked_object_needs_outlives_the_app(world):
    own = f"{world.namespace}-own"
    precious = placed(claim("precious", sync_options="Delete=false"), own)
    objects = [namespace(own), precious, claim("moved"), config_map("owner")]
    files = {"one/all.yaml": [*objects, config_map("plain")], "two/all.yaml": config_map("b")}
    app = await world.app(files, source={"path": "one"}, metadata=CASCADING)
    heir = await world.app(name="heir", source={"path": "two"}, automated=None)
    await app.synced()
    await heir.refresh()
    before = await existing(world, *objects)
    dependent = await world.kube.create(owned_by(helm_kept(claim("dependent")), before[-1]), world.namespace)
    world.repo.commit({"two/moved.yaml": claim("moved")})
    await app.delete()
    await deleted(app)
    await intact(world, *before, dependent)
    assert await owner_of(world, claim("moved")) == heir.name
    assert await read(world, config_map("plain")) is None


async def test_delete_hooks_do_not_run_without_the_resources_finalizer(world):
    app = await world.app({"all.yaml": [config_map("a"), hook("before", "PreDelete"), hook("after", "PostDelete")]})
    await app.synced()
    before = await world.get("ConfigMap", "a")
    world.proxy.clear()
    await app.delete()
    await deleted(app)
    assert not world.writes()
    await intact(world, before)


@pytest.mark.slow
async def test_the_namespace_of_a_post_delete_hook_goes_after_the_hook(world):
    own = f"{world.namespace}-own"
    inside = [config_map("a"), hook("after", "PostDelete", outcome="run")]
    app = await world.app({"all.yaml": [namespace(own), *(placed(each, own) for each in inside)]}, metadata=CASCADING)
    await app.synced()
    [space] = await existing(world, namespace(own))
    await app.delete()
    [running] = await eventually(lambda: world.kube.list("Pod", own))
    await intact(world, space)
    assert await world.kube.get("ConfigMap", "a", own) is None
    await world.kube.patch(
        "Pod", running["metadata"]["name"], own, {"metadata": {"annotations": steer(outcome="succeed")}}
    )
    await deleted(app)
    assert await read(world, space) is None


@pytest.mark.parametrize("cause", ["the parent's deletion", "a prune"])
async def test_a_project_outlasts_the_child_app_in_it(world, cause):
    anywhere = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject"}
    project = head | {"metadata": {"name": "team", "namespace": world.home}, "spec": anywhere}
    child, slow = child_app(world, "child", project="team"), pod("slow", shutdown_time="forever")
    files = {"root/team.yaml": [project, child], "root/a.yaml": config_map("a"), "child/all.yaml": slow}
    root = await world.app(files, source={"path": "root"}, metadata=CASCADING)
    team, _ = await existing(world, project, slow)
    await App(world, child["metadata"]["name"]).synced()
    await root.synced()
    await (root.push({"root/team.yaml": None}) if cause == "a prune" else root.delete())

    async def is_stopping():
        return "deletionTimestamp" in (await read(world, slow))["metadata"]

    await eventually(is_stopping)
    await intact(world, team)
    await steer_pods(world, "slow", shutdown_time="0")
    await (root.synced() if cause == "a prune" else deleted(root))
    assert [await read(world, each) for each in (slow, child, project)] == [None] * 3


async def test_a_parents_namespace_goes_after_the_child_app_in_it(world):
    own, child = f"{world.namespace}-own", child_app(world, "child")
    inside = placed(config_map("a"), own)
    files = {"root/all.yaml": [namespace(own), child], "child/all.yaml": inside}
    root = await world.app(files, source={"path": "root"}, metadata=CASCADING)
    await existing(world, inside)
    await App(world, child["metadata"]["name"]).synced()
    await root.synced()
    await root.delete()

    async def is_over():
        space = await read(world, namespace(own))
        return space is None or "deletionTimestamp" in space["metadata"] or await root.get() is None

    await eventually(is_over)
    assert await read(world, child) is None
    space = await read(world, namespace(own))
    assert space is None or "deletionTimestamp" in space["metadata"]


async def test_data_that_someone_has_just_chosen_to_keep_outlives_the_app(world):
    app = await world.app({"a.yaml": config_map("a"), "data.yaml": claim("data")}, metadata=CASCADING)
    await app.synced()
    [data] = await existing(world, claim("data"))
    await app.push({"data.yaml": None})
    await held(app, "data")
    await world.controller.stop()
    await answer(app, action="Keep")
    await app.delete()
    await world.controller.start()
    await deleted(app)
    await intact(world, data)


async def test_an_app_whose_project_no_longer_permits_its_destination_goes_without_its_objects(world):
    await set_project(world)
    app = await world.app({"a.yaml": config_map("a")}, project="team", metadata=CASCADING)
    await app.synced()
    before = await world.get("ConfigMap", "a")
    await set_project(world, destinations=[{"server": "*", "namespace": "elsewhere"}])
    await app.condition("InvalidSpecError")
    await app.delete()
    await deleted(app)
    await intact(world, before)


async def test_the_data_of_an_app_that_its_application_set_drops_waits_for_approval(world):
    app = await world.app({"all.yaml": [config_map("a"), claim("data")]}, metadata=CASCADING)
    await app.synced()
    before = await existing(world, config_map("a"), claim("data"))
    await app.patch({"metadata": GENERATED})
    await app.delete()
    await held(app, "data")
    await intact(world, *before)
    await answer(app)
    await deleted(app)
    await vanished(world, *before)


async def test_the_data_of_a_child_of_an_app_that_its_application_set_drops_waits_for_approval(world):
    child = child_app(world, "db")
    files = {"root/all.yaml": child, "db/all.yaml": claim("data")}
    root = await world.app(files, source={"path": "root"}, metadata=CASCADING | GENERATED)
    [data] = await existing(world, claim("data"))
    await app_of(world, child).synced()
    await root.synced()
    await root.delete()
    await held(root, child["metadata"]["name"])
    await intact(world, data)


async def test_no_uninstaller_runs_while_an_app_that_its_application_set_drops_is_held(world):
    files = {"all.yaml": [claim("data"), hook("uninstall", "PreDelete")]}
    app = await world.app(files, metadata=CASCADING | GENERATED)
    await app.synced()
    await app.delete()
    await held(app, "data")
    assert not world.writes("jobs", method="POST")
    await answer(app)
    await deleted(app)
    assert world.writes("jobs", method="POST")
