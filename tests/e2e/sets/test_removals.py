"""No fault of a generator deletes an app. The first tests are the ways in which Argo CD's users have lost theirs."""

from itertools import count

import pytest

from tests.support.controller import CASCADE, config_map
from tests.support.deleting import annotate_approval, answer, codes, deleted, existing, held, intact, vanished
from tests.support.providers import GitHub, Plugin
from tests.support.sets import AppSet, app_writes, create_set, directories, elements, folders, set_manifest
from tests.support.waiting import eventually

BY_FOLDER = "{{path.basename}}"


def cluster_secret(name):
    labels = {"argocd.argoproj.io/secret-type": "cluster", "env": "production"}
    data = {"name": name, "server": f"https://{name}.invalid"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": data}


async def test_git_that_is_down_for_one_of_two_generators_changes_nothing(set_world, own_git_server):
    """argo-cd 18212."""
    world, other = set_world, own_git_server.create("other")
    world.repo.commit(folders("a") | {"apps/b/all.yaml": config_map("b"), "apps/c/all.yaml": config_map("c")})
    other.commit({"b/config.json": '{"name": "b"}'})
    files = {"git": {"repoURL": other.url, "revision": "main", "files": [{"path": "*/config.json"}]}}
    fleet = await create_set(world, elements("a"), files)
    before = await fleet.deployed("a", "b")
    await own_git_server.stop()
    world.proxy.clear()
    await fleet.generate_from(elements("a", "c"), files)
    assert (await fleet.error("generators[1]"))["reason"] == "ApplicationGenerationFromParamsError"
    assert not app_writes(world)
    await own_git_server.start()
    await fleet.refresh()
    await fleet.has("a", "b", "c")
    await intact(world, *before)


@pytest.mark.parametrize("changes", [{}, {"apps/new/all.yaml": config_map("new")}])
async def test_a_refresh_is_answered_only_once_a_removal_has_been_judged(set_world, changes):
    world = set_world
    world.repo.commit(folders("a"))
    marked = {"annotations": {"argocd.argoproj.io/sync-options": "Prune=false"}}
    fleet = await create_set(world, directories(world), name="{{path.basename}}", metadata=marked)
    await fleet.has("a")
    world.repo.commit(folders("a", value=None) | changes)
    await fleet.refresh()
    assert "DeletionHeld" in str((await fleet.get())["status"]["conditions"])


async def test_clusters_that_cannot_be_listed_are_not_taken_for_gone(set_world):
    """argo-cd 18480."""
    world = set_world
    world.repo.commit(folders("east", "west"))
    for name in ("east", "west"):
        await world.kube.create(cluster_secret(name), world.home)
    fleet = await create_set(world, {"clusters": {"selector": {"matchLabels": {"env": "production"}}}})
    before = await fleet.deployed("east", "west")
    with world.proxy.fail(500, method="GET", path="/secrets$", watch=False):
        await world.kube.delete("Secret", "west", world.home)
        await fleet.error("injected")
        await intact(world, *before)
    await fleet.refresh()
    await fleet.has("east")


@pytest.mark.parametrize("generator", ["scmProvider", "pullRequest"])
async def test_a_provider_that_fails_changes_nothing(set_world, generator):
    """argo-cd 14318."""
    world = set_world
    world.repo.commit(folders("a", "b"))
    async with GitHub().serve() as github:
        for number, name in enumerate("ab", 1):
            github.add_repository(name)
            github.repositories["a"].open(number, name)
        spec = github.scm_provider_spec() if generator == "scmProvider" else github.pull_request_spec("a")
        fleet = await create_set(
            world, {generator: spec}, name="{{repository}}" if generator == "scmProvider" else "{{branch}}"
        )
        before = await fleet.deployed("a", "b")
        for fault in ("maintenance page", "404", "500", "null"):
            github.fail(fault)
            await fleet.refresh()
            await fleet.error("generators[0]")
        await intact(world, *before)
    assert not app_writes(world, "DELETE")


async def test_an_answer_that_a_second_one_contradicts_deletes_nothing(set_world):
    world, calls = set_world, count()
    world.repo.commit(folders("a", "b"))
    async with Plugin().serve() as plugin:
        for each in plugin.objects():
            await world.kube.create(each, world.home)
        plugin.parameters = whole = [{"name": "a"}, {"name": "b"}]
        fleet = await create_set(world, {"plugin": {"configMapRef": {"name": "plugin"}}})
        before = await fleet.deployed("a", "b")
        plugin.parameters = lambda _: whole if next(calls) else whole[:1]
        asked = len(plugin.requests)
        await fleet.refresh()
        await eventually(lambda: len(plugin.requests) >= asked + 2)
        await fleet.refresh()
    await intact(world, *before)


async def test_an_empty_set_is_held_until_its_apps_are_back_or_a_person_answers(set_world):
    world = set_world
    world.repo.commit(folders("a", "b") | {"README.md": "text"})
    fleet = await create_set(world, directories(world), name=BY_FOLDER)
    before = await fleet.deployed("a", "b")
    objects = await existing(world, config_map("a"), config_map("b"))
    wrong = directories(world)
    wrong["git"]["directories"] = [{"path": "aps/*"}]
    await fleet.generate_from(wrong)
    assert await fleet.held("a", "b") == {"SetEmpty"}
    assert "lockstep approve appset/fleet" in await fleet.condition("PruneHeldWarning")
    await fleet.generate_from(directories(world))
    await fleet.until(lambda status: all(each["type"] != "lockstep/hold" for each in status["conditions"]))
    await intact(world, *before, *objects)

    await fleet.generate_from(wrong)
    await fleet.held("a", "b")
    await answer(fleet, fleet.app("a").name, action="Keep")
    await answer(fleet, fleet.app("b").name)
    await deleted(fleet.app("b"))
    await vanished(world, objects[1])
    await fleet.until(lambda status: "resources" not in status)
    await intact(world, before[0], objects[0])

    async def reasons():
        events = await world.kube.list("Event", world.home, fields="involvedObject.kind=ApplicationSet")
        assert {each["reason"] for each in events} == {"DeletionHeld", "DeletionApproved", "ObjectsKept"}

    await eventually(reasons)


async def test_a_mass_removal_is_held_and_approving_a_part_lets_no_more_through(set_world):
    world, names = set_world, list("abcdef")
    fleet = await create_set(world, elements(*names), automated=None)
    await fleet.has(*names)
    await fleet.generate_from(elements("a"))
    assert await fleet.held(*"bcdef") == {"ManyApps"}
    await answer(fleet, fleet.app("b").name, fleet.app("c").name)
    await fleet.has(*"adef")
    await fleet.refresh()
    assert await fleet.held(*"def") == {"ManyApps"}
    await annotate_approval(fleet)
    await fleet.has("a")


async def test_the_last_preview_goes_but_not_all_at_once(set_world):
    world = set_world
    world.repo.commit(folders("1x", "1y", "2x", "2y"))
    async with GitHub().serve() as github:
        shop = github.add_repository("shop")
        shop.open(1), shop.open(2)
        matrix = {"matrix": {"generators": [{"pullRequest": github.pull_request_spec("shop")}, elements("x", "y")]}}
        fleet = await create_set(world, matrix, name="{{number}}{{name}}")
        await fleet.deployed("1x", "1y", "2x", "2y")
        shop.close(1), shop.close(2)
        await fleet.refresh()
        assert await fleet.held("1x", "1y", "2x", "2y") == {"SetEmpty"}
        shop.open(1)
        await fleet.refresh()
        await fleet.has("1x", "1y")
        shop.close(1)
        await fleet.refresh()
        await fleet.has()


async def dropped_by_argo_cd(world, *names):
    """A set that Lockstep does not reconcile, and its apps."""
    world.repo.commit(folders(*names))
    stored = await world.kube.create(set_manifest(world, elements(*names)))
    owner = {"apiVersion": stored["apiVersion"], "kind": "ApplicationSet", "name": "fleet", "controller": True}
    metadata = {"ownerReferences": [owner | {"uid": stored["metadata"]["uid"]}], "finalizers": [CASCADE]}
    for name in names:
        await (await world.app(name=name, source={"path": f"apps/{name}"}, metadata=metadata)).synced()
    return AppSet(world), await existing(world, *map(config_map, names))


async def test_objects_of_apps_that_another_controller_drops_go_only_if_a_generation_of_ours_agrees(world):
    fleet, objects = await dropped_by_argo_cd(world, *"abcd")
    await fleet.app("a").delete()
    assert codes((await held(fleet.app("a"), "a"))["a"]) == {"StillGenerated"}
    await answer(fleet.app("a"), action="Keep")
    await deleted(fleet.app("a"))

    await fleet.generate_from(elements("c", "d"))
    await fleet.app("b").delete()
    await vanished(world, objects[1])

    await fleet.generate_from({"git": {"repoURL": world.repo.url, "revision": "absent", "files": [{"path": "*"}]}})
    await fleet.app("c").delete()
    assert codes((await held(fleet.app("c"), "c"))["c"]) == {"SetFails"}

    await fleet.generate_from(elements())
    await fleet.app("d").delete()
    assert codes((await held(fleet.app("d"), "d"))["d"]) == {"SetEmpty"}
    await intact(world, objects[0], objects[2], objects[3])

    await fleet.delete()  # a person asks for all of it to go
    await vanished(world, *objects[2:])
