"""A mark counts even if the next commit removes its object, and if no poll ever saw it."""

import json

import pytest

from reconciler.controllers.application import history_search
from tests.support.controller import ARGO, annotated, config_map, open_world
from tests.support.deleting import (
    BROKEN,
    CASCADING,
    answer,
    app_of,
    child_app,
    claim,
    codes,
    deleted,
    existing,
    held,
    held_in,
    helm_kept,
    intact,
    maps,
    no_hold,
    secret,
    takes,
    vanished,
)
from tests.support.history import CHART, KEPT, deployed, prune_goes_through, prune_is_held, with_values
from tests.support.marks import first_and_slow
from tests.support.syncing import FlakyPlugin, namespace, placed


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


@pytest.mark.parametrize("meanwhile", [{"shop/b.yaml": maps("b")}, {"shop/old.yaml": None}], ids=["other", "same"])
async def test_a_mark_counts_on_a_merged_branch(world, tmp_path, meanwhile):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT}, branch="release")
    world.repo.commit({"shop/old.yaml": None}, branch="release")
    world.repo.commit(meanwhile)
    checkout = world.repo.clone(tmp_path / "checkout")
    checkout.git("merge", "--no-edit", "origin/release")
    checkout.git("push")
    await prune_is_held(world, app, old)


@pytest.mark.parametrize(("base", "code"), [("../base", "Marked"), ("../bsae", "UnreadableHistory")])
async def test_a_mark_counts_in_a_base_that_the_overlay_has_dropped(world, base, code):
    files = {
        "base/kustomization.yaml": {"resources": ["old.yaml"]},
        "base/old.yaml": config_map("old"),
        "shop/kustomization.yaml": {"resources": ["a.yaml", "../base"]},
        "shop/a.yaml": config_map("a"),
    }
    app, old = await deployed(world, files)
    world.repo.commit({"base/old.yaml": KEPT, "shop/kustomization.yaml": {"resources": ["a.yaml", base]}})
    world.repo.commit({"shop/kustomization.yaml": {"resources": ["a.yaml"]}})
    world.repo.commit({"base/old.yaml": config_map("old")})
    await prune_is_held(world, app, old, code)


@pytest.mark.parametrize("is_marked", first_and_slow(True, False))
async def test_a_mark_counts_that_values_in_another_repository_made(world, own_git_server, is_marked):
    values = own_git_server.create("values")
    values.commit({"shop.yaml": {"enabled": True}})
    app, old = await deployed(world, CHART, sources=with_values(world, values))
    if is_marked:
        values.commit({"shop.yaml": {"enabled": True, "precious": True}})
    values.commit({"shop.yaml": {"enabled": False}})
    for number in range(9):
        values.commit({"shop.yaml": {"number": number}})
        world.repo.commit({"chart/templates/b.yaml": maps("b", str(number))})
    await app.sync(prune=True)
    await (prune_is_held(world, app, old) if is_marked else vanished(world, old))


@pytest.mark.parametrize(("typo", "code"), [(None, "Marked"), (BROKEN, "UnreadableHistory")], ids=["sound", "broken"])
async def test_a_mark_counts_in_the_folder_that_the_app_has_left(world, typo, code):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT, "shop/typo.yaml": typo, "next/a.yaml": config_map("a")})
    await app.patch({"spec": {"source": {"path": "next"}}})
    await prune_is_held(world, app, old, code)


async def test_a_mark_counts_in_the_namespace_that_the_app_has_left(world):
    app, old = await deployed(world)
    await app.push({"shop/old.yaml": KEPT})
    await app.patch({"spec": {"destination": {"namespace": await world.kube.create_namespace(f"{world.namespace}-2")}}})
    await prune_is_held(world, app, old)


@pytest.mark.parametrize("is_deleted", first_and_slow(False, True))
async def test_a_mark_counts_between_two_pinned_revisions(world, is_deleted):
    first = world.repo.commit({"shop/a.yaml": config_map("a"), "shop/old.yaml": config_map("old")})
    app, old = await deployed(world, {"README.md": "Docs"}, source={"path": "shop", "targetRevision": first})
    world.repo.commit({"shop/old.yaml": KEPT})
    await app.patch({"spec": {"source": {"targetRevision": world.repo.commit({"shop/old.yaml": None})}}})
    if is_deleted:
        await app.delete()
        await deleted(app)
        await intact(world, old)
    else:
        await prune_is_held(world, app, old)


async def test_a_mark_counts_between_two_pins_where_the_values_follow_a_branch_of_the_same_repository(world):
    def sources(pin):
        chart, values = with_values(world, world.repo)
        return [chart | {"targetRevision": pin}, values]

    first = world.repo.commit(CHART | {"shop.yaml": {"enabled": True}})
    world.repo.commit({"chart/templates/old.yaml": KEPT})
    second = world.repo.commit({"chart/templates/old.yaml": None})
    app, old = await deployed(world, {"README.md": "Docs"}, sources=sources(first))
    await app.patch({"spec": {"sources": sources(second)}})
    await prune_is_held(world, app, old)


async def test_a_hold_keeps_its_marks_and_stands_in_the_way_of_nothing(world, monkeypatch):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 3)
    app, old = await deployed(
        world, {"shop/old.yaml": config_map("old"), "shop/a.yaml": maps("a"), "next/b.yaml": maps("b")}
    )
    await (await world.app(name="next", source={"path": "next"})).synced()
    world.repo.commit({"shop/old.yaml": KEPT})
    world.repo.commit({"shop/old.yaml": None})
    await prune_is_held(world, app, old)
    for number in range(5):
        world.repo.commit({"shop/a.yaml": maps("a", f"v{number}"), "next/typo.yaml": BROKEN})
    await world.controller.restart()
    await prune_is_held(world, app, old)
    assert (await world.get("ConfigMap", "a"))["data"]["value"] == "v4"
    await app.delete()
    await deleted(app)
    await intact(world, old)


async def pause_prunes(world, app):
    await app.patch({"spec": {"syncPolicy": {"syncOptions": ["Prune=false"]}}})
    await held(app)
    await app.patch({"spec": {"syncPolicy": {"syncOptions": None}}})


async def hold_a_rollback(world, app):
    before = world.repo.git("rev-parse", "main")
    await app.push({"shop/data.yaml": claim("data")})
    await app.sync()
    await app.sync(prune=True, revision=before)
    await held(app, "old", "data")


@pytest.mark.parametrize("end_the_hold", first_and_slow(pause_prunes, hold_a_rollback))
async def test_marks_outlast_their_hold_and_their_commit_until_the_object_is_in_git_again(world, end_the_hold):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT})
    world.repo.commit({"shop/old.yaml": None})
    await prune_is_held(world, app, old)
    world.repo.git("update-ref", "refs/heads/main", "main~2")
    await app.push({"shop/old.yaml": None, "README.md": "The two commits, squashed"})
    await end_the_hold(world, app)
    await prune_is_held(world, app, old)
    await app.push({"shop/old.yaml": config_map("old")})
    await no_hold(app)
    await app.push({"shop/old.yaml": None})
    await prune_goes_through(world, app, old)


@pytest.mark.parametrize("in_git", [False, True])
async def test_a_leftover_goes_once_its_live_mark_is_off_unless_git_had_that_too(world, in_git):
    app, old = await deployed(world, {"shop/a.yaml": maps("a"), "shop/old.yaml": KEPT if in_git else maps(["old"])})
    for mark in ("Prune=false", None):
        patch = {"metadata": {"annotations": {ARGO + "sync-options": mark}}}
        await world.controller.stop()
        await world.kube.patch("ConfigMap", "old", world.namespace, patch)
        await world.controller.start()
        await app.push({"shop/old.yaml": None})
        assert (await app.sync(prune=True))["phase"] == "Succeeded"
    if in_git:
        assert codes((await held(app, "old"))["old"]) == {"Marked"}
        await answer(app)
    await vanished(world, old)


async def test_a_namespace_stays_held_for_the_last_mark_of_an_object_in_it(world):
    space = namespace(name := f"{world.namespace}-own")
    inner = placed(config_map("inner"), name)
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/own.yaml": [space, inner]})
    before = await existing(world, space, inner)
    world.repo.commit({"shop/own.yaml": [space, helm_kept(inner)]})
    await app.push({"shop/own.yaml": None})
    await app.sync(prune=True)
    stranger = await world.kube.create(secret("stranger"), name)
    await app.until(lambda status: "stranger" in takes(held_in(status).get(name, {})))  # so it has been checked again
    assert takes((await held(app, name, "inner"))[name])["inner"] == {"Marked"}
    await intact(world, *before, stranger)


async def test_a_move_to_another_namespace_takes_no_search(world, monkeypatch):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 4)
    app, old = await deployed(world)
    for number in range(6):
        world.repo.commit({"shop/a.yaml": config_map("a", str(number))})
    await app.sync()
    await app.synced(world.repo.git("rev-parse", "main"))
    await app.patch({"spec": {"destination": {"namespace": await world.kube.create_namespace(f"{world.namespace}-2")}}})
    await app.sync(prune=True)
    await vanished(world, old)


async def test_a_pruned_child_app_is_held_for_a_mark_that_only_git_had(world):
    child = child_app(world, "shop", automated=None)
    files = {"root/a.yaml": maps("a"), "root/shop.yaml": child, "shop/old.yaml": config_map("old")}
    parent = await world.app(files, name="parent", source={"path": "root"})
    await existing(world, child)
    await (app := app_of(world, child)).sync()
    [old] = await existing(world, config_map("old"))
    world.repo.commit({"shop/old.yaml": config_map("old", sync_options="Prune=false")})
    await parent.push({"root/shop.yaml": None, "shop/old.yaml": None})
    assert codes((await held(app, "old"))["old"]) == {"PruneDisabled"}
    await answer(app, action="Keep")
    await deleted(app)
    await intact(world, old)


async def test_a_plugin_that_falters_once_hides_no_mark(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app, old = await deployed(world, source=plugin.source | {"path": "shop"})
        await world.controller.stop()
        plugin.play("a.yaml", revision=world.repo.commit({"shop/old.yaml": KEPT}))
        world.repo.commit({"shop/old.yaml": None})
        await world.controller.start()
        await prune_is_held(world, app, old)


async def test_a_rollback_heeds_a_mark_in_a_commit_that_no_poll_saw(world):
    first = world.repo.commit({"shop/a.yaml": config_map("a")})
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT})
    await prune_is_held(world, app, old, revision=first)


@pytest.mark.parametrize(("marks", "is_held"), [(True, True), (False, False)])
async def test_a_commit_that_never_rendered_holds_the_prune_only_if_it_spells_a_mark(world, marks, is_held):
    app, old = await deployed(world)
    world.repo.commit({"shop/typo.yaml": "# keep this sorted\n" + BROKEN} | ({"shop/old.yaml": KEPT} if marks else {}))
    world.repo.commit({"shop/typo.yaml": None, "shop/old.yaml": None})
    if is_held:
        await prune_is_held(world, app, old, "UnreadableHistory")
    else:
        await app.sync(prune=True)
        await vanished(world, old)


@pytest.mark.parametrize("was_there", [True, False])
async def test_a_chart_that_did_not_render_holds_the_prune_of_an_object_that_was_still_there(world, was_there):
    values = "chart/values.yaml"
    app, old = await deployed(world, CHART | {values: {"enabled": True}}, source={"path": "chart"})
    world.repo.commit({values: {"enabled": was_there}})
    for typo in ("{{ one", "{{ two"):
        world.repo.commit({values: {"enabled": was_there, "precious": True}, "chart/templates/typo.yaml": typo})
    world.repo.commit({values: {"enabled": False}, "chart/templates/typo.yaml": None})
    await (prune_is_held(world, app, old, "UnreadableHistory") if was_there else prune_goes_through(world, app, old))


async def test_a_typo_in_a_kustomization_holds_no_generated_config_map(world):
    def kustomization(value, resource="old.yaml"):
        generator = [{"name": "settings", "literals": [f"value={value}"]}]
        return {"shop/kustomization.yaml": {"resources": [resource], "configMapGenerator": generator}}

    app, _ = await deployed(world, kustomization(1) | {"shop/old.yaml": KEPT})
    [generated] = await world.names("ConfigMap") - {"old"}
    for files in (kustomization(2, "old.yml"), kustomization(2)):
        world.repo.commit(files)
    await prune_goes_through(world, app, config_map(generated))


def kustomized(**fields):
    return {"shop/kustomization.yaml": {"resources": ["a.yaml", "old.yaml"]} | fields}


def patch_for(name, annotations=KEPT["metadata"]["annotations"]):
    patch = [{"op": "add", "path": "/metadata/annotations", "value": annotations}]
    return {"patch": json.dumps(patch), "target": {"name": name}}


def inflated(**values):
    chart = {"name": "chart", "valuesInline": {"enabled": True} | values}
    return kustomized(resources=["a.yaml"], helmGlobals={"chartHome": "."}, helmCharts=[chart])


COMPONENT = {"protect/kustomization.yaml": {"kind": "Component", "patches": [patch_for("old")]}}
LOCAL_CHART = {f"shop/{path}": content for path, content in CHART.items() if "/a." not in path}
LOCAL_CHART["shop/chart/values.yaml"] = {"precious": False}
JSONNET = f"if import 'flag.libsonnet' then {json.dumps(KEPT)} else {json.dumps(config_map('old'))}"
WITH_EXAMPLE = ["a.yaml", "old.yaml", "example.yaml"]
COPY_OF_MARKS = {
    "source": {"name": "example", "fieldPath": "metadata.annotations"},
    "targets": [{"select": {"name": "old"}, "fieldPaths": ["metadata.annotations"], "options": {"create": True}}],
}
SWITCHES = {  # the files before the edit, and the edit
    "component": (kustomized() | COMPONENT, kustomized(components=["../protect"])),
    "unreadable kustomization": (kustomized() | COMPONENT, {"shop/kustomization.yaml": "components: [../protect"}),
    "patch target": (kustomized(patches=[patch_for("none")]), kustomized(patches=[patch_for("old")])),
    "other manifest": (kustomized() | {"shop/kept.yaml": KEPT}, kustomized(resources=["a.yaml", "kept.yaml"])),
    "replacement": (
        kustomized(resources=WITH_EXAMPLE) | {"shop/example.yaml": config_map("example", sync_options="Prune=false")},
        kustomized(resources=WITH_EXAMPLE, replacements=[COPY_OF_MARKS]),
    ),
    "dropped patch": (
        kustomized(patches=[patch_for("old", {})]) | {"shop/old.yaml": KEPT},
        kustomized(),
    ),
    "helmCharts": (inflated() | LOCAL_CHART, inflated(precious=True)),
    "Jsonnet": (
        {"shop/old.yaml": None, "shop/old.jsonnet": JSONNET, "shop/flag.libsonnet": "false"},
        {"shop/flag.libsonnet": "true"},
    ),
}


@pytest.mark.parametrize("switch", first_and_slow(*SWITCHES))
async def test_a_broken_commit_that_switches_on_a_mark_without_spelling_it_holds_the_prune(world, switch):
    await world.configure({"kustomize.buildOptions": "--enable-helm"})
    files, edit = SWITCHES[switch]
    app, old = await deployed(world, {"shop/a.yaml": config_map("a"), "shop/old.yaml": config_map("old")} | files)
    world.repo.commit(edit | {"shop/a.yaml": BROKEN})
    world.repo.commit(dict.fromkeys([*files, "shop/old.yaml"]) | {"shop/a.yaml": config_map("a")})
    await prune_is_held(world, app, old, "UnreadableHistory")


@pytest.mark.slow
async def test_commits_that_lack_the_values_file_of_a_later_release_hold_nothing(world):
    first = world.repo.commit(CHART | {"chart/values.yaml": {"enabled": True}})
    app, old = await deployed(world, {"README.md": "Docs"}, source={"path": "chart", "targetRevision": first})
    for files in ({"chart/templates/b.yaml": maps("b")}, {"chart/values.yaml": None}, {"chart/prod.yaml": {"size": 1}}):
        last = world.repo.commit(files)
    await app.patch({"spec": {"source": {"targetRevision": last, "helm": {"valueFiles": ["prod.yaml"]}}}})
    await prune_goes_through(world, app, old)


async def test_only_changes_to_the_apps_own_files_count_towards_the_limit(world, monkeypatch):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 4)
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


async def test_an_object_with_a_random_name_is_not_sought_before_the_baseline(world, monkeypatch):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 4)
    named = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: job-{{ randNumeric 12 }} }\n"
    for number in range(6):
        world.repo.commit(CHART | {"chart/templates/b.yaml": maps("b", str(number))})
    app = await world.app({"chart/templates/job.yaml": named}, source={"path": "chart"}, metadata=CASCADING)
    await app.synced()
    [first] = await world.names("ConfigMap") - {"a", "b"}
    await app.patch({"spec": {"syncPolicy": {"automated": None}}})
    await app.push({"chart/templates/b.yaml": maps("b")})
    await world.controller.restart()  # so the baseline is read back
    await app.sync(prune=True)
    await vanished(world, config_map(first))
    await app.delete()
    await deleted(app)
    assert await world.names("ConfigMap") == set()


@pytest.mark.parametrize(
    "suffix", first_and_slow("randNumeric 12", ".Values.tag | default 0"), ids=["random", "parameter"]
)
async def test_an_object_that_no_commit_explains_goes_after_a_sync_without_pruning(world, monkeypatch, suffix):
    async def sync_with(tag, **sync):
        await app.patch({"spec": {"source": {"helm": {"parameters": [{"name": "tag", "value": tag}]}}}})
        await app.sync(**sync)

    monkeypatch.setattr(history_search, "MOST_CHANGES", 3)
    named = {"chart/templates/job.yaml": f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: job-{{{{ {suffix} }}}}"}
    for number in range(5):
        world.repo.commit(CHART | named | {"chart/templates/b.yaml": maps("b", str(number))})
    app, _ = await deployed(world, {"chart/values.yaml": {"enabled": True}}, source={"path": "chart"})
    first = await world.names("ConfigMap")
    await sync_with("1")
    [second] = await world.names("ConfigMap") - first
    await sync_with("2", prune=True)
    await vanished(world, config_map(second))


async def test_a_baseline_that_was_stored_without_keys_still_serves(world):
    app, old = await deployed(world)
    revision = world.repo.git("rev-parse", "main")
    await app.push({"shop/old.yaml": None})
    await world.controller.stop()
    found = await app.get()
    stored = {"sources": [found["spec"]["source"]], "plural": False, "revisions": [revision]}
    data = {"baseline.v1.json": json.dumps(stored | {"census": [["", "ConfigMap", 2]]})}
    await world.kube.patch("ConfigMap", f"lockstep-baseline-{found['metadata']['uid']}", world.home, {"data": data})
    await world.controller.start()
    await app.sync(prune=True)
    await vanished(world, old)


@pytest.mark.parametrize("removed", [["shop/old.yaml"], ["shop/old.yaml", "shop/a.yaml"]], ids=["object", "folder"])
@pytest.mark.parametrize("is_polled", first_and_slow(False, True))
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
    """Its namesake in the app's own namespace is another object."""
    volume = placed(claim("data"), await world.kube.create_namespace(f"{world.namespace}-2"))
    app, _ = await deployed(world, {"shop/all.yaml": [config_map("old"), claim("data")], "shop/data.yaml": volume})
    [data] = await existing(world, volume)
    world.repo.commit({"shop/data.yaml": annotated(volume, sync_options="Delete=false")})
    world.repo.commit({"shop/data.yaml": None})
    await app.sync(prune=True)
    assert codes((await held(app, "data"))["data"]) == {"Data"}
    await app.delete()
    await deleted(app)
    await intact(world, data)


@pytest.mark.parametrize("is_marked", [False, True])
async def test_a_held_volume_that_the_spec_dropped_goes_with_its_app_unless_git_marks_it(world, monkeypatch, is_marked):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 3)
    for number in range(5):
        world.repo.commit({"next/a.yaml": maps("a", str(number))})
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/data.yaml": claim("data")})
    [data] = await existing(world, claim("data"))
    await app.push({"shop/data.yaml": claim("data", sync_options="Delete=false" if is_marked else "Validate=true")})
    await app.patch({"spec": {"source": {"path": "next"}}})
    await app.sync(prune=True)
    assert codes((await held(app, "data"))["data"]) == {"Data"}
    await app.patch({"status": {"history": None}})  # as after ten more syncs
    for number in range(5):
        world.repo.commit(
            {"next/first.yaml": config_map("first", str(number), sync_wave="1")}
        )  # it goes a round earlier
    await app.sync()
    await world.controller.restart()
    await app.delete()
    await deleted(app)
    await (intact(world, data) if is_marked else vanished(world, data))


async def test_an_app_whose_newest_commit_is_broken_is_held_until_it_is_mended(world):
    app, old = await deployed(world)
    world.repo.commit({"shop/old.yaml": KEPT, "shop/typo.yaml": BROKEN})
    await app.delete()
    assert codes((await held(app, "a", "old"))["old"]) == {"BrokenCommit"}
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
    world.repo.commit({"chart/templates/a.yaml": config_map("a", "2")})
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
