"""A mark counts even if the next commit removes its object, and if no poll ever saw it."""

import pytest

from reconciler.controllers.application import history
from tests.support.controller import config_map
from tests.support.deleting import (
    BROKEN,
    CASCADING,
    answer,
    claim,
    codes,
    deleted,
    existing,
    held,
    intact,
    maps,
    no_hold,
    owner_of,
    vanished,
)

KEPT = config_map("old", sync_options="Prune=false,Delete=false")
TEMPLATE = """\
{{- if .Values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: old
  annotations: {helm.sh/resource-policy: "{{ if .Values.precious }}keep{{ end }}"}
{{- end }}
"""
CHART = {
    "chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
    "chart/templates/a.yaml": config_map("a"),
    "chart/templates/old.yaml": TEMPLATE,
}


async def deployed(world, files=None, **spec):
    """An app that does not sync by itself, with the objects `a` and `old`. Also gives the live `old`."""
    files = files or {"shop/a.yaml": config_map("a"), "shop/old.yaml": config_map("old")}
    spec = spec if "sources" in spec else {"source": {"path": "shop"}} | spec
    app = await world.app(files, automated=None, metadata=CASCADING, **spec)
    await app.sync()
    await app.synced()
    return app, *await existing(world, config_map("old"))


def with_values(world, repo):
    chart = {"repoURL": world.repo.url, "path": "chart", "helm": {"valueFiles": ["$values/shop.yaml"]}}
    return [source | {"targetRevision": "main"} for source in (chart, {"repoURL": repo.url, "ref": "values"})]


async def prune_is_held(world, app, old, code="Marked", **sync):
    assert (await app.sync(prune=True, **sync))["phase"] == "Succeeded"
    assert codes((await held(app, "old"))["old"]) == {code}
    await intact(world, old)


async def test_a_mark_that_no_poll_saw_holds_the_prune_until_an_answer(world):
    app, old = await deployed(world)
    for files in ({"shop/old.yaml": KEPT}, {"README.md": "Docs"}, {"shop/old.yaml": None}, {"shop/b.yaml": maps("b")}):
        world.repo.commit(files)
    await prune_is_held(world, app, old)
    await world.controller.restart()
    await app.push({"shop/c.yaml": maps("c")})
    await prune_is_held(world, app, old)
    await answer(app)
    await vanished(world, old)


async def test_a_mark_that_was_taken_back_holds_nothing(world):
    app, old = await deployed(world)
    for content in (KEPT, config_map("old"), None):
        world.repo.commit({"shop/old.yaml": content})
    await app.sync(prune=True)
    await vanished(world, old)


async def test_a_mark_counts_on_a_merged_branch(world, tmp_path):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT}, branch="release")
    world.repo.commit({"shop/old.yaml": None}, branch="release")
    world.repo.commit({"shop/b.yaml": maps("b")})
    checkout = world.repo.clone(tmp_path / "checkout")
    checkout.git("merge", "--no-edit", "origin/release")
    checkout.git("push")
    await prune_is_held(world, app, old)


async def test_a_mark_counts_in_a_base_that_the_overlay_has_dropped(world):
    files = {
        "base/kustomization.yaml": {"resources": ["old.yaml"]},
        "base/old.yaml": config_map("old"),
        "shop/kustomization.yaml": {"resources": ["a.yaml", "../base"]},
        "shop/a.yaml": config_map("a"),
    }
    app, old = await deployed(world, files)
    world.repo.commit({"base/old.yaml": KEPT})
    world.repo.commit({"shop/kustomization.yaml": {"resources": ["a.yaml"]}})
    world.repo.commit({"base/old.yaml": config_map("old")})
    await prune_is_held(world, app, old)


async def test_a_mark_counts_that_values_in_another_repository_made(world, own_git_server):
    values = own_git_server.create("values")
    values.commit({"shop.yaml": {"enabled": True}})
    app, old = await deployed(world, CHART, sources=with_values(world, values))
    values.commit({"shop.yaml": {"enabled": True, "precious": True}})
    values.commit({"shop.yaml": {"enabled": False}})
    world.repo.commit({"chart/templates/b.yaml": maps("b")})
    await prune_is_held(world, app, old)


async def test_a_mark_counts_in_the_folder_that_the_app_has_left(world):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT, "next/a.yaml": config_map("a")})
    await app.patch({"spec": {"source": {"path": "next"}}})
    await prune_is_held(world, app, old)


async def test_a_rollback_heeds_a_mark_in_a_commit_that_no_poll_saw(world):
    first = world.repo.commit({"shop/a.yaml": config_map("a")})
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT})
    await prune_is_held(world, app, old, revision=first)


@pytest.mark.parametrize(("marks", "is_held"), [(True, True), (False, False)])
async def test_a_commit_that_never_rendered_holds_the_prune_only_if_it_spells_a_mark(world, marks, is_held):
    app, old = await deployed(world)
    world.repo.commit({"shop/typo.yaml": BROKEN} | ({"shop/old.yaml": KEPT} if marks else {}))
    world.repo.commit({"shop/typo.yaml": None, "shop/old.yaml": None})
    if is_held:
        await prune_is_held(world, app, old, "UnreadCommit")
    else:
        await app.sync(prune=True)
        await vanished(world, old)


async def test_only_changes_to_the_apps_own_files_count_towards_the_limit(world, monkeypatch):
    monkeypatch.setattr(history, "MOST_CHANGES", 4)
    app, old = await deployed(world, {"shop/all.yaml": maps(["a", "old", "recent"])})
    for number in range(6):
        world.repo.commit({"shop/all.yaml": maps(["a", "recent"], str(number))})
    world.repo.commit({"shop/all.yaml": maps("a")})
    for number in range(6):
        world.repo.commit({"README.md": str(number)})
    await prune_is_held(world, app, old, "LongHistory")
    await vanished(world, config_map("recent"))
    await prune_is_held(world, app, old, "LongHistory")
    await answer(app)
    await vanished(world, old)


async def test_an_object_that_no_commit_has_is_not_sought_before_its_own_sync(world, monkeypatch):
    monkeypatch.setattr(history, "MOST_CHANGES", 4)
    named = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: job-{{ randNumeric 12 }} }\n"
    for number in range(6):
        world.repo.commit(CHART | {"chart/templates/b.yaml": maps("b", str(number))})
    app = await world.app({"chart/templates/job.yaml": named}, source={"path": "chart"}, metadata=CASCADING)
    await app.synced()
    await app.delete()
    await deleted(app)
    assert await world.names("ConfigMap") == set()


@pytest.mark.parametrize("removed", [["shop/old.yaml"], ["shop/old.yaml", "shop/a.yaml"]], ids=["object", "folder"])
@pytest.mark.parametrize("is_polled", [False, True])
async def test_an_object_outlives_its_app_for_a_mark_that_it_had_when_it_left_git(world, removed, is_polled):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT})
    world.repo.commit(dict.fromkeys(removed))
    if is_polled:
        await app.refresh()
        await world.controller.restart()
    await app.delete()
    await deleted(app)
    await intact(world, old)
    assert await world.names("ConfigMap") == {"old"}


async def test_a_volume_whose_prune_is_held_outlives_its_app_for_its_last_mark(world):
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/data.yaml": claim("data")})
    [data] = await existing(world, claim("data"))
    world.repo.commit({"shop/data.yaml": claim("data", sync_options="Delete=false")})
    world.repo.commit({"shop/data.yaml": None})
    await app.sync(prune=True)
    assert codes((await held(app, "data"))["data"]) == {"Data"}
    await app.delete()
    await deleted(app)
    await intact(world, data)


async def test_an_app_whose_newest_commit_is_broken_is_held_until_it_is_mended(world):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT, "shop/typo.yaml": BROKEN})
    await app.delete()
    assert codes((await held(app, "a", "old"))["old"]) == {"UnreadCommit"}
    world.repo.commit({"shop/typo.yaml": None})
    await deleted(app)
    await intact(world, old)
    assert await world.names("ConfigMap") == {"old"}


async def test_an_app_whose_newest_commit_is_broken_goes_once_approved(world):
    app, old = await deployed(world)
    await app.push({"shop/typo.yaml": BROKEN})
    await app.delete()
    await held(app, "a", "old")
    await answer(app)
    await deleted(app)
    await vanished(world, old)


async def test_an_app_goes_whose_values_file_has_left_git(world):
    app, _ = await deployed(world, CHART | {"shop.yaml": {"enabled": True}}, sources=with_values(world, world.repo))
    await app.push({"shop.yaml": None, "another.yaml": {"precious": True}})
    await world.controller.restart()
    await app.delete()
    await deleted(app)
    assert await world.names("ConfigMap") == set()


async def test_a_source_whose_branch_is_gone_hides_no_mark_of_the_next(world):
    world.repo.commit({"one/a.yaml": config_map("a")}, branch="feature")
    sources = [
        {"repoURL": world.repo.url, "path": "one", "targetRevision": "feature"},
        {"repoURL": world.repo.url, "path": "two", "targetRevision": "main"},
    ]
    app, old = await deployed(world, {"two/old.yaml": config_map("old")}, sources=sources)
    world.repo.git("update-ref", "-d", "refs/heads/feature")
    world.repo.commit({"two/old.yaml": KEPT})
    await app.delete()
    await deleted(app)
    await intact(world, old)
    assert await world.names("ConfigMap") == {"old"}


@pytest.mark.parametrize("is_synced", [False, True])
async def test_a_move_to_an_app_that_does_not_render_holds_the_deletion(world, is_synced):
    app, old = await deployed(world)
    taker = await world.app({"taker/b.yaml": maps("b")}, name="taker", source={"path": "taker"})
    await taker.synced()
    world.repo.commit({"shop/old.yaml": None, "taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    if is_synced:
        await app.sync()
    await app.delete()
    assert codes((await held(app, "a", "old"))["old"]) == {"UnreadCommit"}
    world.repo.commit({"taker/typo.yaml": None})
    await deleted(app)
    await intact(world, old)
    assert await owner_of(world, old) == taker.name


async def test_a_neighbour_that_broke_for_reasons_of_its_own_holds_no_deletion(world):
    app, old = await deployed(world)
    neighbour = await world.app({"next/b.yaml": maps("b")}, name="neighbour", source={"path": "next"})
    await neighbour.synced()
    await neighbour.push({"next/typo.yaml": BROKEN})
    await app.delete()
    await deleted(app)
    await vanished(world, old)
    await no_hold(neighbour)
