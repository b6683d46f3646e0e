"""An object that may have moved to another app stays. No other broken app holds a prune."""

import os
import signal
from contextlib import contextmanager

import pytest

from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.controller import config_map
from tests.support.deleting import (
    BROKEN,
    app_of,
    child_app,
    codes,
    existing,
    held,
    intact,
    maps,
    owner_of,
    vanished,
)
from tests.support.engine import submodules
from tests.support.syncing import placed

ELSEWHERE = {"destination": {"server": IN_CLUSTER_SERVER, "namespace": "elsewhere"}, "automated": None}


@contextmanager
def silenced(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


async def test_an_object_is_handed_to_an_app_of_another_repository_that_has_not_polled_yet(world, git_server):
    theirs = git_server.create(f"other-{world.home}")
    theirs.commit({"all.yaml": maps("b")})
    giver = await world.app({"all.yaml": maps(["a", "moved"])})
    taker = await world.app(name="taker", source={"repoURL": theirs.url})
    await giver.synced()
    await taker.synced()
    [moved] = await existing(world, config_map("moved"))
    theirs.commit({"all.yaml": maps(["b", "moved"])})
    await giver.synced(await giver.push({"all.yaml": maps("a")}))
    await intact(world, moved)
    assert await owner_of(world, moved) == taker.name


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
async def test_silent_repositories_do_not_hide_a_move_to_an_app_of_another_namespace(
    world, git_server, own_git_server, is_broken
):
    repositories = [*(own_git_server.create(f"silent-{n}") for n in range(10)), git_server.create(world.home + "-2")]
    for n, repository in enumerate(repositories):
        repository.commit({"all.yaml": BROKEN if is_broken else maps("b")})
        taker = await world.app(name=f"other-{n:02}", source={"repoURL": repository.url}, **ELSEWHERE)
        await taker.until(lambda status: status["sync"]["comparedTo"])
    giver = await world.app({"all.yaml": maps(["a", "moved"])})
    await giver.synced()
    [moved] = await existing(world, config_map("moved"))
    repositories[-1].commit({"moved.yaml": placed(config_map("moved"), world.namespace)})
    with silenced(own_git_server):
        revision = await giver.push({"all.yaml": maps("a")})
        await (held(giver, "moved") if is_broken else giver.synced(revision))
    await intact(world, moved)
    assert await owner_of(world, moved) == (giver if is_broken else taker).name


@pytest.mark.slow
async def test_a_broken_app_that_is_slow_to_read_hides_no_move_to_another_of_its_repository(
    world, git_server, own_git_server
):
    library, theirs = own_git_server.create("library"), git_server.create(f"other-{world.home}")
    theirs.commit({"all.yaml": maps("b")})
    theirs.commit(submodules({"part": (library.url, "1" * 40)}), branch="preview")
    preview = await world.app(name="pr", source={"repoURL": theirs.url, "targetRevision": "preview"}, **ELSEWHERE)
    await preview.condition("ComparisonError")
    taker = await world.app(name="taker", source={"repoURL": theirs.url}, **ELSEWHERE)
    await taker.until(lambda status: status["sync"]["comparedTo"])
    giver = await world.app({"all.yaml": maps(["a", "moved"])})
    await giver.synced()
    [moved] = await existing(world, config_map("moved"))
    theirs.commit({"moved.yaml": placed(config_map("moved"), world.namespace)})
    theirs.commit(submodules({"part": (library.url, library.commit({"c.yaml": maps("c")}))}), branch="preview")
    with silenced(own_git_server):
        await giver.synced(await giver.push({"all.yaml": maps("a")}))
    await intact(world, moved)
    assert await owner_of(world, moved) == taker.name


async def test_a_child_app_and_its_folder_go_in_one_commit(world):
    stays, goes = child_app(world, "stays"), child_app(world, "goes")
    files = {"root/all.yaml": [stays, goes], "stays/a.yaml": config_map("a"), "goes/b.yaml": config_map("b")}
    root = await world.app(files, source={"path": "root"})
    await existing(world, *maps("ab"))
    for app in (root, app_of(world, stays), app_of(world, goes)):
        await app.synced()
    await root.push({"root/all.yaml": stays, "goes/b.yaml": None})
    await vanished(world, goes, config_map("b"))


async def test_a_broken_preview_branch_does_not_stop_the_sync_of_main(world):
    app = await world.app({"web/all.yaml": maps("ab")}, source={"path": "web"})
    await app.synced()
    world.repo.commit({"web/typo.yaml": BROKEN}, branch="feature")
    elsewhere = {"server": "https://kubernetes.default.svc", "namespace": "preview"}
    preview = await world.app(name="pr", source={"path": "web", "targetRevision": "feature"}, destination=elsewhere)
    await preview.condition("ComparisonError")
    await app.push({"web/all.yaml": maps("a", "2")})
    await vanished(world, config_map("b"))


async def test_an_object_stays_if_it_moves_to_a_new_app_that_does_not_render(world):
    giver = child_app(world, "giver")
    root = await world.app({"root/a.yaml": giver, "giver/all.yaml": maps(["a", "moved"])}, source={"path": "root"})
    [moved] = await existing(world, config_map("moved"))
    await root.synced()
    await app_of(world, giver).synced()
    files = {"root/b.yaml": child_app(world, "new"), "new/all.yaml": config_map("moved"), "new/typo.yaml": BROKEN}
    await app_of(world, giver).push(files | {"giver/all.yaml": maps("a")})
    await held(app_of(world, giver), "moved", idle=False)
    await intact(world, moved)


async def test_a_child_app_that_is_renamed_with_a_slip_in_its_path_keeps_its_objects(world):
    old = child_app(world, "old", "web")
    root = await world.app({"root/a.yaml": old, "web/all.yaml": maps("abc")}, source={"path": "root"})
    before = await existing(world, *maps("abc"))
    await root.synced()
    await app_of(world, old).synced()
    await root.push({"root/a.yaml": child_app(world, "new", "wbe")})
    await held(root, old["metadata"]["name"], idle=False)
    await intact(world, *before)


async def test_an_object_stays_if_it_moves_into_a_kustomize_base_that_it_breaks(world):
    files = {
        "a/all.yaml": maps(["a", "moved"]),
        "b/base/kustomization.yaml": "resources: [b.yaml]",
        "b/base/b.yaml": config_map("b"),
        "b/prod/kustomization.yaml": "resources: [../base]",
    }
    giver = await world.app(files, source={"path": "a"})
    taker = await world.app(name="taker", source={"path": "b/prod"})
    await giver.synced()
    await taker.synced()
    [moved] = await existing(world, config_map("moved"))
    slip = {"b/base/moved.yaml": config_map("moved"), "b/base/kustomization.yaml": "resources: [b.yaml, moved.yml]"}
    await giver.push({"a/all.yaml": maps("a")} | slip)
    await held(giver, "moved", idle=False)
    await intact(world, moved)


async def test_an_object_stays_if_the_commit_that_moves_it_breaks_the_app_that_gets_it(world):
    giver = await world.app({"a/all.yaml": maps(["a", "moved"]), "b/all.yaml": maps("b")}, source={"path": "a"})
    taker = await world.app(name="taker", source={"path": "b"})
    await giver.synced()
    await taker.synced()
    moved = await world.get("ConfigMap", "moved")
    await giver.push(
        {
            "a/all.yaml": maps("a"),
            "b/all.yaml": maps(["b", "moved"]),
            "b/typo.yaml": BROKEN,
        }
    )
    assert codes((await held(giver, "moved", idle=False))["moved"]) == {"OtherAppFails"}
    await intact(world, moved)

    await giver.synced(await giver.push({"b/typo.yaml": "# nothing"}))
    await intact(world, moved)
    assert await owner_of(world, moved) == taker.name


async def test_the_objects_of_another_installations_app_of_the_same_name_stay(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    elsewhere = await world.kube.create_namespace(f"{world.namespace}-other")
    theirs = {"version": "v1", "kind": "ConfigMap", "namespace": elsewhere, "name": "theirs"}
    namesake = {name: (await app.get())[name] for name in ("apiVersion", "kind", "spec")}
    status = {"controllerNamespace": elsewhere, "resources": [theirs]}
    await world.kube.create(namesake | {"metadata": {"name": app.name}, "status": status}, elsewhere)
    await app.push({"a.yaml": [config_map("a"), placed(config_map("ours"), elsewhere)]})  # so that it looks there
    await app.synced()
    await world.kube.create(config_map("theirs", tracking_id=f"{app.name}:/ConfigMap:{elsewhere}/theirs"), elsewhere)
    await app.waiting_for("give each an installationID")
    assert not world.proxy.writes(method="DELETE")
