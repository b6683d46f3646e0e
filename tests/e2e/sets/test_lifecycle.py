"""A set creates, updates and removes its apps, as its policy and its template say."""

from aiohttp import web

from tests.support.admission import mutating
from tests.support.controller import ARGO, CASCADE, config_map
from tests.support.deleting import deleted, existing, intact, vanished
from tests.support.providers import Plugin
from tests.support.sets import AppSet, app_writes, create_set, directories, elements, folders, set_manifest
from tests.support.waiting import eventually

BY_FOLDER = "{{path.basename}}"


async def test_the_apps_follow_the_folders_in_git_and_an_idle_set_writes_nothing(set_world):
    world = set_world
    world.repo.commit(folders("a", "b"))
    fleet = await create_set(world, directories(world), name=BY_FOLDER)
    first, _ = await fleet.deployed("a", "b")
    assert first["metadata"]["finalizers"] == [CASCADE]
    assert first["metadata"]["ownerReferences"][0]["uid"] == (await fleet.get())["metadata"]["uid"]

    world.repo.commit(folders("c") | folders("b", value=None))
    await fleet.refresh()
    await fleet.deployed("a", "c")
    await vanished(world, config_map("b"))
    status = await fleet.until(lambda status: [each["status"] for each in status["resources"]] == ["Synced"] * 2)
    assert (status["health"]["status"], status["resourcesCount"]) == ("Healthy", 2)

    await fleet.app("a").refresh()
    world.proxy.clear()
    await world.controller.restart()
    await fleet.refresh()
    assert [each.method for each in world.proxy.writes(path="/application")] == ["PATCH"]  # of the annotation


async def test_an_edit_of_an_app_is_undone_but_for_what_the_set_preserves_or_ignores(set_world):
    world = set_world
    world.repo.commit(folders("a"))
    fleet = await create_set(
        world,
        elements("a"),
        preservedFields={"labels": ["owner"]},
        ignoreApplicationDifferences=[{"jsonPointers": ["/spec/syncPolicy"]}],
    )
    await fleet.deployed("a")
    metadata = {"labels": {"owner": "ann", "other": "1"}, "annotations": {"notified.notifications.argoproj.io": "{}"}}
    await fleet.app("a").patch({"metadata": metadata, "spec": {"syncPolicy": None, "source": {"path": "wrong"}}})

    async def is_undone():
        app = await fleet.app("a").get()
        return app["spec"]["source"]["path"] == "apps/a" and app

    app = await eventually(is_undone)
    assert (app["metadata"]["labels"], app["metadata"]["annotations"]) == ({"owner": "ann"}, metadata["annotations"])
    assert "syncPolicy" not in app["spec"]

    uid = app["metadata"]["uid"]
    await fleet.app("a").delete()

    async def is_back():
        return (await fleet.app("a").get())["metadata"]["uid"] != uid

    await eventually(is_back)


async def test_a_set_and_apps_that_argo_cd_left_are_adopted_with_no_write(world):
    world.repo.commit(folders("a"))
    await world.controller.stop()
    manifest = set_manifest(world, elements("a"), automated={"prune": False})
    manifest["spec"]["template"]["spec"]["source"] |= {"helm": {}, "directory": {"recurse": False}}
    stored = await world.kube.create(manifest)
    owner = {"apiVersion": stored["apiVersion"], "kind": "ApplicationSet", "name": "fleet"}
    owner |= {"uid": stored["metadata"]["uid"], "controller": True, "blockOwnerDeletion": True}
    metadata = {"ownerReferences": [owner], "finalizers": [CASCADE], "annotations": {ARGO + "skip-reconcile": "true"}}
    app = await world.app(name="a", source={"path": "apps/a"}, automated={}, metadata=metadata)
    fleet = AppSet(world)
    await fleet.patch({"spec": {"preservedFields": {"annotations": [ARGO + "skip-reconcile"]}}})
    reasons = {
        ("ErrorOccurred", "False"): "ApplicationSetUpToDate",
        ("ParametersGenerated", "True"): "ParametersGenerated",
        ("ResourcesUpToDate", "True"): "ApplicationSetUpToDate",
    }
    conditions = [{"type": t, "status": s, "reason": reason, "message": "theirs"} for (t, s), reason in reasons.items()]
    await fleet.patch({"status": {"conditions": conditions, "resources": [{"name": app.name, "health": {}}]}})

    await world.controller.start(application_sets=True)
    await fleet.refresh()
    assert [each.method for each in world.proxy.writes(path="/application")] == ["PATCH"]  # of the annotation


async def test_a_policy_that_forbids_updates_and_deletions_leaves_the_apps_even_when_the_set_goes(set_world):
    world = set_world
    world.repo.commit(folders("a", "b", "c"))
    fleet = await create_set(world, elements("a", "b"), syncPolicy={"applicationsSync": "create-only"})
    await fleet.patch({"metadata": {"finalizers": [CASCADE]}})
    before = await fleet.deployed("a", "b")
    template = {"metadata": {"labels": {"new": "1"}}}
    await fleet.patch({"spec": {"generators": [elements("a", "c")], "template": template}})
    apps = await fleet.has("a", "b", "c")
    assert [name for name, app in apps.items() if "labels" in app["metadata"]] == ["c"]
    assert fleet.app("b").name in await fleet.condition("LeftoverResourcesWarning", "create-only")

    await fleet.delete()
    await deleted(fleet)
    await intact(world, *before)
    assert not [app for app in (await fleet.apps()).values() if "ownerReferences" in app["metadata"]]


async def test_preserved_resources_stay_when_their_app_goes(set_world):
    world = set_world
    world.repo.commit(folders("a", "b"))
    fleet = await create_set(world, elements("a", "b"), syncPolicy={"preserveResourcesOnDeletion": True})
    await fleet.deployed("a", "b")
    objects = await existing(world, config_map("b"))
    await fleet.generate_from(elements("a"))
    await deleted(fleet.app("b"))
    await intact(world, *objects)


async def test_an_app_that_cannot_be_made_is_named_and_holds_up_only_removals(set_world):
    world = set_world
    world.repo.commit(folders("a", "b", "c", "d"))
    entries = [{"name": name, "project": "default"} for name in "ab"]
    fleet = await create_set(world, {"list": {"elements": entries}}, app={"project": "{{project}}"})
    before = await fleet.deployed("a", "b")
    entries = [entries[0], {"name": "c", "project": "absent"}, {"name": "d", "project": "default"}]
    await fleet.generate_from({"list": {"elements": entries}})
    assert (await fleet.error("the project absent does not exist"))["reason"] == "ApplicationValidationError"
    assert await fleet.held("b") == {"Uncreated"}
    await fleet.has("a", "b", "d")
    await intact(world, *before)

    await fleet.generate_from({"list": {"elements": [each | {"project": "default"} for each in entries]}})
    await fleet.has("a", "c", "d")


async def test_a_stale_set_writes_nothing(set_world):
    world = set_world
    world.repo.commit(folders("a", "b"))
    fleet = await create_set(world, elements("a", "b"))
    await fleet.deployed("a", "b")
    await world.proxy.watching(path="/applicationsets$")
    with world.proxy.hold_events(path="/applicationsets$"):
        await fleet.generate_from(elements("a"))
        world.proxy.clear()
        await fleet.app("b").delete()
        await deleted(fleet.app("b"))
        await fleet.until(lambda status: status["resourcesCount"] == 1)
    assert not app_writes(world)


async def test_sets_in_other_namespaces_need_both_settings_and_their_apps_stay_there(set_world):
    world = set_world
    world.repo.commit(folders("a"))
    manifest = set_manifest(world, elements("a"), metadata={"namespace": world.home})
    await world.kube.create(manifest | {"metadata": {"name": "fleet", "namespace": world.namespace}})
    params = {"applicationsetcontroller.namespaces": world.namespace}
    await world.configure(params, "argocd-cmd-params-cm")

    async def message():
        return (await world.get("ApplicationSet", "fleet"))["status"]["health"]["message"]

    assert "application.namespaces lacks" in await eventually(message)
    await world.configure(params | {"application.namespaces": world.namespace}, "argocd-cmd-params-cm")
    await eventually(lambda: world.names("Application"))
    assert not await world.kube.list("Application", world.home)


async def test_a_parent_that_prunes_a_set_leaves_the_apps_that_its_policy_keeps(set_world):
    world = set_world
    manifest = set_manifest(world, elements("a"), syncPolicy={"applicationsSync": "create-only"})
    manifest["metadata"]["finalizers"] = [CASCADE]
    files = folders("a") | {"root/set.yaml": manifest, "root/other.yaml": config_map("other")}
    root, fleet = await world.app(files, name="root", source={"path": "root"}), AppSet(world)
    before = [*await fleet.deployed("root", "a"), *await existing(world, config_map("a"))]
    await root.push({"root/set.yaml": None})
    await deleted(fleet)
    await intact(world, *before)


async def test_resources_are_preserved_by_the_same_edit_that_drops_their_app(set_world):
    world = set_world
    world.repo.commit(folders("a", "b"))
    fleet = await create_set(world, elements("a", "b"))
    await fleet.deployed("a", "b")
    objects = await existing(world, config_map("b"))
    await fleet.patch({"spec": {"generators": [elements("a")], "syncPolicy": {"preserveResourcesOnDeletion": True}}})
    await deleted(fleet.app("b"))
    await intact(world, *objects)


async def test_a_set_takes_a_name_once_another_owner_lets_go_of_it(set_world):
    world = set_world
    owner = await world.kube.create(config_map("owner"), world.home)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}
    theirs = await world.app(folders("a"), name="a", metadata={"ownerReferences": [reference | {"controller": True}]})
    fleet = await create_set(world, elements("a"))
    await fleet.error("it belongs to the ConfigMap owner")
    await theirs.synced()
    await theirs.delete()
    await fleet.until(lambda status: (status["health"]["status"], status["resourcesCount"]) == ("Healthy", 1))


async def test_a_write_that_keeps_failing_shows_in_the_status_until_it_works(set_world):
    world = set_world
    world.repo.commit(folders("a"))
    with world.proxy.fail(500, method="POST", path="/applications$", message="the webhook is down"):
        fleet = await create_set(world, elements("a"))
        await fleet.error("the webhook is down")
    await fleet.until(lambda status: (status["health"]["status"], status["resourcesCount"]) == ("Healthy", 1))


async def test_an_app_that_moves_to_another_set_keeps_its_objects(set_world):
    world = set_world
    world.repo.commit(folders("a", "b", "c"))
    first = await create_set(world, elements("a", "b"))
    _, before = await first.deployed("a", "b")
    theirs = set_manifest(world, elements("c"))
    theirs["metadata"]["name"] = "other"
    await world.kube.create(theirs, world.home)
    second = AppSet(world, "other")
    await second.until(lambda status: status.get("resourcesCount") == 1)

    await second.generate_from(elements("b", "c"))
    await first.generate_from(elements("a"))

    await second.until(lambda status: (status["health"]["status"], status["resourcesCount"]) == ("Healthy", 2))
    assert (await second.app("b").get())["metadata"]["uid"] == before["metadata"]["uid"]
    assert not world.writes(method="DELETE")


async def test_an_app_moves_to_a_plugins_set_which_is_asked_only_about_names_that_fit(set_world):
    world = set_world
    world.repo.commit(folders("a", "b", "team-a", "team-b"))
    first = await create_set(world, elements("a", "b", "team-b"))
    *_, before = await first.deployed("a", "b", "team-b")
    async with Plugin().serve() as plugin:
        for obj in plugin.objects():
            await world.kube.create(obj, world.home)
        plugin.parameters = [{"name": "a"}]
        theirs = set_manifest(world, {"plugin": {"configMapRef": {"name": "plugin"}}}, name="team-{{name}}")
        theirs["metadata"]["name"] = "other"
        await world.kube.create(theirs, world.home)
        second = AppSet(world, "other")
        await second.until(lambda status: status.get("resourcesCount") == 1)

        asked = len(plugin.requests)
        await first.generate_from(elements("a", "team-b"))
        await first.until(lambda status: status["resourcesCount"] == 2)
        assert len(plugin.requests) == asked

        plugin.fail(lambda _: web.Response(status=503))
        await first.generate_from(elements("a"))
        await first.until(lambda status: "while the set other cannot be generated" in str(status["conditions"]))

        plugin.parameters = [{"name": "a"}, {"name": "b"}]
        plugin.heal()
        await second.until(lambda status: status["resourcesCount"] == 2)
    assert (await second.app("team-b").get())["metadata"]["uid"] == before["metadata"]["uid"]


async def test_no_app_is_deleted_while_another_set_of_its_repository_cannot_be_generated(set_world):
    world = set_world
    world.repo.commit(folders("a", "b"))
    fleet = await create_set(world, directories(world), name=BY_FOLDER)
    await fleet.deployed("a", "b")
    broken = set_manifest(world, {"git": directories(world)["git"] | {"revision": "no-such-branch"}}, name=BY_FOLDER)
    broken["metadata"]["name"] = "other"
    await world.kube.create(broken, world.home)
    other = AppSet(world, "other")
    await other.error("no-such-branch")

    world.repo.commit(folders("b", value=None))
    await fleet.refresh()
    await fleet.until(lambda status: "while the set other cannot be generated" in str(status["conditions"]))
    assert not app_writes(world, "DELETE")
    await other.delete()
    await fleet.has("a")


async def test_what_admission_puts_back_on_an_app_is_no_reason_to_write_for_ever(set_world, tmp_path):
    world = set_world
    world.repo.commit(folders("a", "b"))

    def add_label(obj):
        obj["metadata"].setdefault("labels", {})["team"] = "shop"

    rule = {"apiGroups": ["argoproj.io"], "apiVersions": ["*"], "resources": ["applications"]}
    async with mutating(world.kube, world.home, tmp_path, rule, add_label):
        fleet = await create_set(world, elements("a", "b"))
        await fleet.deployed("a", "b")

        async def in_force():
            return "labels" in (await fleet.app("a").patch({"metadata": {"labels": None}}))["metadata"]

        await eventually(in_force)
        await fleet.generate_from(elements("a"))
        await deleted(fleet.app("b"))  # which waits until the set has nothing left to write
        await fleet.refresh()
        world.proxy.clear()
        await fleet.refresh()
        assert not app_writes(world, "PUT")
        await fleet.app("a").patch({"spec": {"source": {"path": "wrong"}}})

        async def is_undone():
            return (await fleet.app("a").get())["spec"]["source"]["path"] == "apps/a"

        await eventually(is_undone)
